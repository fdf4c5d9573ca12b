// A reshape must pass a generic that has a constant for a subscript.
func.func @case153(%arg0: tensor<2x16x5xi8>, %arg1: tensor<2x5xi8>) -> (tensor<1x5x2x1xi8>) {
  %5 = linalg.generic {iterator_types = ["parallel", "reduction", "parallel"],
      indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d2)>]}
      ins(%arg0 : tensor<2x16x5xi8>) outs(%arg1 : tensor<2x5xi8>) {
  ^bb0(%0: i8, %2: i8):
    %1 = arith.constant 3 : i8
    %3 = arith.muli %2, %1 : i8
    %4 = arith.xori %3, %0 : i8
    linalg.yield %4 : i8
  } -> (tensor<2x5xi8>)
  %6 = tensor.empty() : tensor<1x5x2x1xi8>
  %7 = linalg.pack %5 inner_dims_pos = [0, 1] inner_tiles = [2, 1] into %6 : tensor<2x5xi8> -> tensor<1x5x2x1xi8>
  return %7 : tensor<1x5x2x1xi8>
}
