"""Quantized weights stay as narrow in DRAM as the model has them, and give the product of their dequantized values."""

from pathlib import Path

import numpy as np
import pytest
from harness import DEVICES, Program, Tensor, compare

FAST = "--iree-amdaie-precision=fast"


def torch_type(array: np.ndarray) -> str:
    return f"!torch.vtensor<[{','.join(map(str, array.shape))}],{element(array)}>"


def element(array: np.ndarray) -> str:
    return "f32" if array.dtype == np.float32 else "ui8"


def literal(name: str, array: np.ndarray) -> str:
    builtin = f"tensor<{'x'.join(map(str, array.shape))}x{element(array)}>"
    return f'%{name} = torch.vtensor.literal(dense<"0x{array.tobytes().hex()}"> : {builtin}) : {torch_type(array)}'


def matmul_nbits(x: np.ndarray, columns: int, group: int, bits: int, has_zeros: bool) -> tuple[str, np.ndarray]:
    """ONNX's operator on constant weights, and its result."""
    rng, depth = np.random.default_rng(2), x.shape[-1]
    codes = rng.integers(0, 1 << bits, (columns, depth // group, group), np.uint8)
    scales = rng.uniform(-1, 1, codes.shape[:2]).astype(np.float32)
    zeros = rng.integers(0, 1 << bits, scales.shape, np.uint8) if has_zeros else np.full(scales.shape, 1 << bits - 1)
    result = x @ ((codes - zeros[..., None].astype(np.float32)) * scales[..., None]).reshape(columns, depth).T

    def packed(values: np.ndarray) -> np.ndarray:
        return values if bits == 8 else values[..., ::2] | values[..., 1::2] << 4

    weights = {"codes": packed(codes), "scales": scales} | ({"zeros": packed(zeros)} if has_zeros else {})
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": group}
    literals = "\n".join(literal(name, array) for name, array in weights.items())
    text = f"""
func.func @main(%x: {torch_type(x)}) -> {torch_type(result)} attributes {{
    torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 18 : si64,
    torch.onnx_meta.opset_versions = {{com.microsoft = 1 : si64}}}} {{
  {literals}
  %y = torch.operator "onnx.MatMulNBits"(%x, {", ".join(f"%{name}" for name in weights)})
    {{{", ".join(f"torch.onnx.{name} = {size} : si64" for name, size in sizes.items())}}}
    : ({", ".join(map(torch_type, [x, *weights.values()]))}) -> {torch_type(result)}
  return %y : {torch_type(result)}
}}"""
    return text, result


@pytest.mark.parametrize(
    ("device", "rows", "group", "bits", "has_zeros", "precision"),
    [
        (DEVICES[0], 1, 32, 4, False, "fast"),
        (DEVICES[1], 1, 64, 4, True, "fast"),
        (DEVICES[1], 2, 32, 4, False, "fast"),
        (DEVICES[1], 20, 32, 8, True, "fast"),
        (DEVICES[0], 3, 128, 4, True, "exact"),
        (DEVICES[1], 20, 16, 4, False, "fast"),
    ],
)
def test_matmul_nbits(
    tmp_path: Path, device: str, rows: int, group: int, bits: int, has_zeros: bool, precision: str
) -> None:
    # Many a vocabulary is odd.
    columns, depth = 511 if rows == 2 else 512, 512
    x = np.random.default_rng(1).standard_normal((1, rows, depth), np.float32)
    text, want = matmul_nbits(x, columns, group, bits, has_zeros)
    program = Program(tmp_path, text)
    *_, product = program.compile(f"--iree-amdaie-target-device={device}", f"--iree-amdaie-precision={precision}")
    # The scales of a thin product move apart from its codes.
    assert "tables" in product["plan"] or (device, rows) != (DEVICES[0], 1)
    program.inputs, program.results = [Tensor(list(x.shape), "f32")], [Tensor(list(want.shape), "f32")]
    x.tofile(tmp_path / "in0.bin")
    (got,) = program.run("aie")
    # One row is not rounded to blocks.
    tolerance = None if precision == "exact" else 0.005 if rows == 1 else 0.02
    program.results[0].assert_close(got, want.ravel(), tolerance)
    code_bytes = columns * depth * bits // 8
    assert (tmp_path / "aie.vmfb").stat().st_size < 1.25 * code_bytes + 100_000
    if rows <= 3:
        assert sum(launch["dram_bytes"] for launch in program.profile()["launches"]) < 1.5 * code_bytes


GENERICS = """
#w = affine_map<(n, g, k) -> (n, g, k)>
#g = affine_map<(n, g, k) -> (n, g)>
func.func @main(%packed: tensor<96x4x32xi8>, %scales: tensor<96x4xf32>, %offsets: tensor<96x4xf32>,
                %x: tensor<5x256xf32>) -> tensor<5x96xf32> {
  %codes = iree_tensor_ext.bitcast %packed : tensor<96x4x32xi8> -> tensor<96x4x64xi4>
  %empty = tensor.empty() : tensor<96x4x64xf32>
  %grouped = linalg.generic {indexing_maps = [#w, #g, #g, #w], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%codes, %scales, %offsets : tensor<96x4x64xi4>, tensor<96x4xf32>, tensor<96x4xf32>)
      outs(%empty : tensor<96x4x64xf32>) {
  ^bb0(%code: i4, %scale: f32, %offset: f32, %old: f32):
    %wide = arith.extsi %code : i4 to i32
    %float = arith.sitofp %wide : i32 to f32
    %scaled = arith.mulf %float, %scale : f32
    %weight = arith.addf %scaled, %offset : f32
    linalg.yield %weight : f32
  } -> tensor<96x4x64xf32>
  %weights = tensor.collapse_shape %grouped [[0], [1, 2]] : tensor<96x4x64xf32> into tensor<96x256xf32>
  %zeros = arith.constant dense<0.0> : tensor<5x96xf32>
  %y = linalg.matmul
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
    ins(%x, %weights : tensor<5x256xf32>, tensor<96x256xf32>) outs(%zeros : tensor<5x96xf32>) -> tensor<5x96xf32>
  return %y : tensor<5x96xf32>
}"""


@pytest.mark.parametrize("device", DEVICES)
def test_signed_codes_as_arguments(tmp_path: Path, device: str) -> None:
    outcome = compare(tmp_path, GENERICS, f"--iree-amdaie-target-device={device}", FAST, tolerance=0.02)
    assert any("xi4x" in dispatch["name"] for dispatch in outcome.dispatches)
