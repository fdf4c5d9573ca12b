// Three launches: a ragged product that the host stages, with a constant bias and a clamp fused in; a reduction of
// its result; and a product whose row count is known only at run time.
func.func @main(%a: tensor<21x35xi8>, %b: tensor<35x13xi8>, %x: tensor<?x32xbf16>, %w: tensor<32x32xbf16>)
    -> (tensor<21x13xi32>, tensor<21xi32>, tensor<?x32xf32>) {
  %zero = arith.constant 0 : i32
  %bias = arith.constant dense<[-6000, 500, -40, 3, -2, 1, 0, 7000, -800, 90, -10, 1100, -12]> : tensor<13xi32>
  %empty = tensor.empty() : tensor<21x13xi32>
  %zeros = linalg.fill ins(%zero : i32) outs(%empty : tensor<21x13xi32>) -> tensor<21x13xi32>
  %product = linalg.matmul ins(%a, %b : tensor<21x35xi8>, tensor<35x13xi8>) outs(%zeros : tensor<21x13xi32>)
      -> tensor<21x13xi32>
  %clamped = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : tensor<21x13xi32>, tensor<13xi32>) outs(%empty : tensor<21x13xi32>) {
  ^bb0(%element: i32, %offset: i32, %unused: i32):
    %sum = arith.addi %element, %offset : i32
    %positive = arith.maxsi %sum, %zero : i32
    linalg.yield %positive : i32
  } -> tensor<21x13xi32>

  %apart = util.optimization_barrier %clamped : tensor<21x13xi32>
  %column = tensor.empty() : tensor<21xi32>
  %start = linalg.fill ins(%zero : i32) outs(%column : tensor<21xi32>) -> tensor<21xi32>
  %sums = linalg.reduce { arith.addi } ins(%apart : tensor<21x13xi32>) outs(%start : tensor<21xi32>) dimensions = [1]

  %first = arith.constant 0 : index
  %nothing = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %first : tensor<?x32xbf16>
  %tall = tensor.empty(%rows) : tensor<?x32xf32>
  %cleared = linalg.fill ins(%nothing : f32) outs(%tall : tensor<?x32xf32>) -> tensor<?x32xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x32xbf16>, tensor<32x32xbf16>) outs(%cleared : tensor<?x32xf32>)
      -> tensor<?x32xf32>
  return %clamped, %sums, %y : tensor<21x13xi32>, tensor<21xi32>, tensor<?x32xf32>
}
