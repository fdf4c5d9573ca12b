"""The tile pipelines of iree-amd-aie's scripts, each on the work that it is for. test_matmul.py has the others."""

import pytest
from harness import ROOT, compare, matmul

CONVOLUTION = """
func.func @main(%x: tensor<1x10x10x16xi8>, %w: tensor<3x3x16x16xi8>) -> tensor<1x8x8x16xi32> {
  %zeros = arith.constant dense<0> : tensor<1x8x8x16xi32>
  %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x10x10x16xi8>, tensor<3x3x16x16xi8>)
      outs(%zeros : tensor<1x8x8x16xi32>) -> tensor<1x8x8x16xi32>
  return %y : tensor<1x8x8x16xi32>
}"""
PROGRAMS = {
    "pack-peel-4-level-tiling": matmul(256, 512, 128, "i8", "i32"),
    "conv-decompose": CONVOLUTION,
    "general-copy": (ROOT / "tests/e2e/cases/softmax_ragged.mlir").read_text(),
}


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize("pipeline", PROGRAMS)
def test_it_is_honoured_and_gives_the_right_result(tmp_path, pipeline):
    [dispatch] = compare(tmp_path, PROGRAMS[pipeline], f"--iree-amdaie-tile-pipeline={pipeline}").dispatches
    assert dispatch["plan"]["pipeline"] == pipeline
