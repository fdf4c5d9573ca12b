// The main program spills its counters, and its epilogue has a frame that is deeper than a scalar load reaches.
// flags --iree-amdaie-target-device=npu4 --iree-amdaie-tile-pipeline=auto --iree-amdaie-precision=exact --iree-amdaie-core-tile=32x16x32 --iree-amdaie-memory-tile=32x32x64
// AMDAIE_JITTER=396 AMDAIE_RELOAD=0 AMDAIE_NO_PACKETS=0
// extents 16 41
func.func @main(%arg0: tensor<16x?xi8>, %arg1: tensor<?x?xi8>) -> (tensor<?x16xf16>) {
  %0 = arith.constant 1 : index
  %1 = tensor.dim %arg0, %0 : tensor<16x?xi8>
  %2 = arith.constant 1 : index
  %3 = tensor.dim %arg1, %2 : tensor<?x?xi8>
  %16 = arith.constant 0 : i32
  %17 = tensor.empty(%3) : tensor<?x16xi32>
  %18 = linalg.fill ins(%16 : i32) outs(%17 : tensor<?x16xi32>) -> tensor<?x16xi32>
  %22 = linalg.generic {iterator_types = ["parallel", "parallel", "reduction"],
      indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d1, d0)>]}
      ins(%arg0, %arg1 : tensor<16x?xi8>, tensor<?x?xi8>) outs(%18 : tensor<?x16xi32>) {
  ^bb0(%4: i8, %14: i8, %19: i32):
    %5 = arith.extsi %4 : i8 to i32
    %6 = arith.sitofp %5 : i32 to f32
    %7 = arith.constant 8.00000000e+00 : f32
    %8 = arith.mulf %6, %7 : f32
    %9 = arith.constant -1.28000000e+02 : f32
    %10 = arith.maximumf %8, %9 : f32
    %11 = arith.constant 1.27000000e+02 : f32
    %12 = arith.minimumf %10, %11 : f32
    %13 = arith.fptosi %12 : f32 to i32
    %15 = arith.extsi %14 : i8 to i32
    %20 = arith.muli %13, %15 : i32
    %21 = arith.addi %19, %20 : i32
    linalg.yield %21 : i32
  } -> (tensor<?x16xi32>)
  %29 = arith.constant dense<"0xCA337A386539D4360AB438BEDF325A3500B81AB5EEBB60B945B86F3515B81ABC"> : tensor<16xf16>
  %32 = tensor.empty(%3) : tensor<?x16xf16>
  %34 = linalg.generic {iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>]}
      ins(%22, %29 : tensor<?x16xi32>, tensor<16xf16>) outs(%32 : tensor<?x16xf16>) {
  ^bb0(%23: i32, %30: f16, %33: f16):
    %24 = arith.trunci %23 : i32 to i8
    %25 = arith.sitofp %24 : i8 to f16
    %26 = arith.constant 2.00000000e+00 : f16
    %27 = arith.subf %25, %26 : f16
    %28 = math.erf %27 : f16
    %31 = arith.mulf %28, %30 : f16
    linalg.yield %31 : f16
  } -> (tensor<?x16xf16>)
  return %34 : tensor<?x16xf16>
}
