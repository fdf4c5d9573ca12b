// Two results of one reduction are equally long, though IREE passes each its own size.
// flags --iree-amdaie-target-device=npu1_4col --iree-amdaie-tile-pipeline=general-copy --iree-amdaie-precision=exact
// AMDAIE_JITTER=753 AMDAIE_RELOAD=0 AMDAIE_NO_PACKETS=0
// extents 16 41
func.func @main(%arg0: tensor<2x?x?xi8>, %arg1: tensor<2x?xi8>, %arg2: tensor<2x?xi8>) -> (tensor<2x?xi8>, tensor<2x?xi8>) {
  %0 = arith.constant 1 : index
  %1 = tensor.dim %arg0, %0 : tensor<2x?x?xi8>
  %2 = arith.constant 2 : index
  %3 = tensor.dim %arg0, %2 : tensor<2x?x?xi8>
  %5 = arith.constant 0 : i8
  %6 = tensor.empty(%1) : tensor<2x?xi8>
  %7 = linalg.fill ins(%5 : i8) outs(%6 : tensor<2x?xi8>) -> tensor<2x?xi8>
  %12, %13 = linalg.generic {iterator_types = ["parallel", "parallel", "reduction"],
      indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>]}
      ins(%arg0 : tensor<2x?x?xi8>) outs(%arg1, %7 : tensor<2x?xi8>, tensor<2x?xi8>) {
  ^bb0(%4: i8, %8: i8, %10: i8):
    %9 = arith.muli %8, %4 : i8
    %11 = arith.addi %10, %4 : i8
    linalg.yield %9, %11 : i8, i8
  } -> (tensor<2x?xi8>, tensor<2x?xi8>)
  %14 = tensor.insert_slice %13 into %arg2[0, 0] [2, %1] [1, 1] : tensor<2x?xi8> into tensor<2x?xi8>
  return %12, %14 : tensor<2x?xi8>, tensor<2x?xi8>
}
