// IREE would put the constant into the dispatch, where no DMA could slice it.
// extents 1 3
func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %table = arith.constant dense<[[0.5, -1.25], [3.0, 0.75], [-2.5, 7.0], [1.5, -4.0]]> : tensor<4x2xf32>
  %first = arith.constant 0 : index
  %rows = tensor.dim %x, %first : tensor<?x2xf32>
  %part = tensor.extract_slice %table[1, 0] [%rows, 2] [1, 1] : tensor<4x2xf32> to tensor<?x2xf32>
  %sum = arith.addf %x, %part : tensor<?x2xf32>
  return %sum : tensor<?x2xf32>
}
