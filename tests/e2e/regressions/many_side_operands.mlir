// A window with six side operands has descriptors enough only on fewer rows of cores.
// flags --iree-amdaie-target-device=npu1_4col --iree-amdaie-tile-pipeline=auto --iree-amdaie-precision=exact
// AMDAIE_JITTER=1 AMDAIE_RELOAD=0 AMDAIE_NO_PACKETS=0
func.func @main(%arg0: tensor<1x8x12x6xf32>, %arg1: tensor<2x5x6xf32>, %arg2: tensor<1x8x8x6xf32>, %arg3: tensor<1x8x8x6xf32>, %arg4: tensor<12x1xf32>, %arg5: tensor<1x8x8x6xf32>, %arg6: tensor<1x8x8x6xf32>, %arg7: tensor<1x8x8x6xf32>) -> (tensor<1x8x8x6xf32>) {
  %0 = tensor.extract_slice %arg1[1, 0, 0] [1, 5, 6] [1, 1, 1] : tensor<2x5x6xf32> to tensor<1x5x6xf32>
  %6 = linalg.generic {iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction"],
      indexing_maps = [affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d1 + d4, d2 + d5, d3)>, affine_map<(d0, d1, d2, d3, d4, d5) -> (d4, d5, d3)>, affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d1, d2, d3)>]}
      ins(%arg0, %0 : tensor<1x8x12x6xf32>, tensor<1x5x6xf32>) outs(%arg2 : tensor<1x8x8x6xf32>) {
  ^bb0(%1: f32, %2: f32, %3: f32):
    %4 = arith.mulf %1, %2 : f32
    %5 = arith.addf %3, %4 : f32
    linalg.yield %5 : f32
  } -> (tensor<1x8x8x6xf32>)
  %10 = tensor.extract_slice %arg4[4, 0] [8, 1] [1, 2] : tensor<12x1xf32> to tensor<8x1xf32>
  %19 = tensor.empty() : tensor<1x8x8x6xf32>
  %21 = linalg.generic {iterator_types = ["parallel", "parallel", "parallel", "parallel"],
      indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d2, d0)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>]}
      ins(%6, %arg3, %10, %arg5, %arg6, %arg7 : tensor<1x8x8x6xf32>, tensor<1x8x8x6xf32>, tensor<8x1xf32>, tensor<1x8x8x6xf32>, tensor<1x8x8x6xf32>, tensor<1x8x8x6xf32>) outs(%19 : tensor<1x8x8x6xf32>) {
  ^bb0(%7: f32, %8: f32, %11: f32, %13: f32, %15: f32, %17: f32, %20: f32):
    %9 = arith.addf %7, %8 : f32
    %12 = arith.addf %9, %11 : f32
    %14 = arith.addf %12, %13 : f32
    %16 = arith.addf %14, %15 : f32
    %18 = arith.addf %16, %17 : f32
    linalg.yield %18 : f32
  } -> (tensor<1x8x8x6xf32>)
  return %21 : tensor<1x8x8x6xf32>
}
