// The sum keeps its initial value, so the map of it reads nothing.
func.func @main(%x: tensor<28x24xi32>) -> tensor<28xi8> {
  %start = arith.constant dense<-259> : tensor<28xi32>
  %sums = linalg.reduce ins(%x : tensor<28x24xi32>) outs(%start : tensor<28xi32>) dimensions = [1]
    (%term: i32, %sum: i32) {
      %zero = arith.xori %term, %term : i32
      %next = arith.addi %sum, %zero : i32
      linalg.yield %next : i32
    }
  %bytes = arith.trunci %sums : tensor<28xi32> to tensor<28xi8>
  return %bytes : tensor<28xi8>
}
