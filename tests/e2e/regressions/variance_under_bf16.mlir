// A lossy precision rounds only a contraction's factors. The row sum here is multiplied, but is not one.
// flags --iree-amdaie-precision=bf16
func.func @main(%x: tensor<32x64xf32>, %sums: tensor<32xf32>) -> tensor<32xf32> {
  %zero = arith.constant dense<0.0> : tensor<32xf32>
  %squares = linalg.generic {iterator_types = ["parallel", "reduction"],
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}
      ins(%x, %sums : tensor<32x64xf32>, tensor<32xf32>) outs(%zero : tensor<32xf32>) {
  ^bb0(%element: f32, %sum: f32, %total: f32):
    %share = arith.constant 0.5 : f32
    %mean = arith.mulf %sum, %share : f32
    %centred = arith.subf %element, %mean : f32
    %square = arith.mulf %centred, %centred : f32
    %next = arith.addf %total, %square : f32
    linalg.yield %next : f32
  } -> tensor<32xf32>
  return %squares : tensor<32xf32>
}
