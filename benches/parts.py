"""The modelled speed of the parts of a transformer, in bf16 under `fast`: python benches/parts.py"""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from performance import KERNEL_TILE, MACHINES, begin, call, show
from works import Values, draw, read, spec

ONE_CORE = ["--iree-amdaie-num-rows=1", "--iree-amdaie-num-cols=1"]
ROWS = (256, 512)
GROUP = 32
GELU = """linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]} ins(%x0 : !t) outs(%empty : !t) {
  ^bb0(%in: bf16, %out: bf16):
    %half = arith.constant 0.5 : f32  %one = arith.constant 1.0 : f32  %root = arith.constant 0.70710678 : f32
    %x = arith.extf %in : bf16 to f32  %scaled = arith.mulf %x, %root : f32  %erf = math.erf %scaled : f32
    %gate = arith.addf %erf, %one : f32  %halved = arith.mulf %x, %half : f32  %y = arith.mulf %halved, %gate : f32
    %narrow = arith.truncf %y : f32 to bf16
    linalg.yield %narrow : bf16
  }"""
SOFTMAX = "linalg.softmax dimension(1) ins(%x0 : !t) outs(%empty : !t)"
MAPS = ", ".join(
    f"affine_map<(b, m, d, k, n) -> ({each})>" for each in ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n")
)
ATTENTION = f"""iree_linalg_ext.attention <indexing_maps = [{MAPS}]>
    ins(%x0, %x1, %x2, %scale : !t, !t, !t, bf16) outs(%empty : !t) {{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }}"""


def gelu(x: Values) -> Values:
    return np.asarray(x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2)


def softmax(x: Values) -> Values:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def attention(queries: Values, keys: Values, values: Values) -> Values:
    return softmax(queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[-1])) @ values


def launches(
    source: str, expected: Callable[..., Values], shapes: Sequence[tuple[int, ...]], machine: str, flags: Sequence[str]
) -> tuple[list[Any], str]:
    """The launches of a function of bf16 tensors, and its largest error as a share of the largest value."""
    rng = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "m.mlir").write_text(source)
        target = [f"--iree-amdaie-target-device={MACHINES[machine].device}", "--iree-amdaie-precision=fast", *flags]
        target += ["--iree-hal-target-backends=amd-aie", "--iree-amdaie-cpu-fallback=false"]
        plugin = f"--iree-load-plugin={call('amdaie', 'path', 'compiler')}"
        call("iree-compile", f"{folder}/m.mlir", "-o", f"{folder}/m.vmfb", plugin, *target)
        want = expected(*(draw(shape, "bf16", folder / f"{at}.bin", rng) for at, shape in enumerate(shapes))).ravel()
        files = [f"--input={spec(shape, 'bf16')}=@{folder}/{at}.bin" for at, shape in enumerate(shapes)]
        files += [f"--module={folder}/m.vmfb", f"--output=@{folder}/y.bin", "--function=main"]
        variables = {"AMDAIE_DEVICE": "sim", "AMDAIE_MACHINE": machine, "AMDAIE_PROFILE": f"{folder}/p.json"}
        call("iree-run-module", f"--executable_plugin={call('amdaie', 'path', 'runtime')}", *files, **variables)
        warm = [own for own in json.loads((folder / "p.json").read_text())["launches"] if not own["is_setup"]]
        return warm, f"{np.abs(read('bf16', folder / 'y.bin') - want).max() / np.abs(want).max():.1%}"


def measure(
    op: str, expected: Callable[..., Values], shape: tuple[int, ...], machine: str, flags: Sequence[str] = ()
) -> tuple[int, str]:
    """The cycles and the error of an op whose tensors all have one shape."""
    count = expected.__code__.co_argcount
    source = f"""!t = tensor<{spec(shape, "bf16")}>
        func.func @main({", ".join(f"%x{at}: !t" for at in range(count))}) -> !t {{
          %scale = arith.constant {shape[-1] ** -0.5} : bf16  %empty = tensor.empty() : !t
          %result = {op} -> !t
          return %result : !t
        }}"""
    warm, error = launches(source, expected, [shape] * count, machine, flags)
    return sum(launch["cycles"] for launch in warm), error


def literal(array: NDArray[Any], element: str) -> str:
    return f'arith.constant dense<"0x{array.tobytes().hex()}"> : tensor<{spec(array.shape, element)}>'


def linear(rows: int, weights: Values, definition: str, machine: str, flags: Sequence[str] = ()) -> tuple[Any, str]:
    """The one launch, and the error, of a product with constant weights. `definition` makes %w of them."""
    width, depth = weights.shape
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "n, k", "m, n"))
    source = f"""!x = tensor<{rows}x{depth}xf32>  !w = tensor<{width}x{depth}xf32>  !y = tensor<{rows}x{width}xf32>
        func.func @main(%narrow: tensor<{rows}x{depth}xbf16>) -> tensor<{rows}x{width}xbf16> {{
          {definition}
          %x = arith.extf %narrow : tensor<{rows}x{depth}xbf16> to !x  %zeros = arith.constant dense<0.0> : !y
          %y = linalg.matmul indexing_maps = [{maps}] ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y
          %result = arith.truncf %y : !y to tensor<{rows}x{width}xbf16>
          return %result : tensor<{rows}x{width}xbf16>
        }}"""
    [only], error = launches(source, lambda x: x @ weights.T, [(rows, depth)], machine, flags)
    return only, error


def packed_product(rows: int, width: int, depth: int, flags: Sequence[str] = ()) -> tuple[Any, str]:
    weights = np.random.default_rng(2).standard_normal((width, depth), np.float32)
    return linear(rows, weights.astype(np.float64), f"%w = {literal(weights, 'f32')}", "strix", flags)


def four_bit_product(size: int, machine: str) -> tuple[float, str]:
    """The share of DRAM's rate at which the codes and their bf16 scales arrive, and the error."""
    rng, groups = np.random.default_rng(2), size // GROUP
    codes, scales = rng.integers(0, 16, (size, groups, GROUP), np.uint8), rng.random((size, groups), np.float32)
    grouped, all_three = f"{size}x{groups}x{GROUP}", "affine_map<(n, g, k) -> (n, g, k)>"
    definition = f"""%bytes = {literal(codes[..., ::2] | codes[..., 1::2] << 4, "i8")}
        %scales = {literal(scales, "f32")}
        %codes = iree_tensor_ext.bitcast %bytes : tensor<{size}x{groups}x{GROUP // 2}xi8> -> tensor<{grouped}xi4>
        %empty = tensor.empty() : tensor<{grouped}xf32>
        %groups = linalg.generic {{indexing_maps = [{all_three}, affine_map<(n, g, k) -> (n, g)>, {all_three}],
            iterator_types = ["parallel", "parallel", "parallel"]}}
            ins(%codes, %scales : tensor<{grouped}xi4>, tensor<{size}x{groups}xf32>)
            outs(%empty : tensor<{grouped}xf32>) {{
        ^bb0(%code: i4, %scale: f32, %old: f32):
          %middle = arith.constant 8.0 : f32  %wide = arith.extui %code : i4 to i32
          %float = arith.uitofp %wide : i32 to f32  %steps = arith.subf %float, %middle : f32
          %weight = arith.mulf %steps, %scale : f32
          linalg.yield %weight : f32
        }} -> tensor<{grouped}xf32>
        %w = tensor.collapse_shape %groups [[0], [1, 2]] : tensor<{grouped}xf32> into !w"""
    launch, error = linear(1, ((codes - 8.0) * scales[..., None]).reshape(size, size), definition, machine)
    own = MACHINES[machine]
    return (codes.size / 2 + 2 * scales.size) * own.ghz / launch["cycles"] / own.dram_gb_per_s, error


def main() -> None:
    begin("part", "modelled", "target", "error")
    for name, op, expected, target in [("GELU", GELU, gelu, "1.7"), ("softmax", SOFTMAX, softmax, "1.8")]:
        cycles, error = measure(op, expected, ROWS, "hawk-point", ONE_CORE)
        show(
            f"{name} over 256x512 on one npu1 core", f"{cycles / math.prod(ROWS):.2f} cycles an element", target, error
        )
    for (heads, length, size), target in [((12, 1024, 64), "4"), ((8, 2048, 128), "9")]:
        cycles, error = measure(ATTENTION, attention, (heads, length, size), "strix")
        rate = 4 * heads * length**2 * size * MACHINES["strix"].ghz / cycles / 1e3
        show(f"attention, {heads}x{length}x{size} on `strix`", f"{rate:.1f} TFLOPS", target, error)
    launch, error = packed_product(1024, 6144, 1536)
    rate = 2 * launch["macs"] * MACHINES["strix"].ghz / launch["cycles"] / 1e3
    show("1024x6144x1536 with constant weights on `strix`", f"{rate:.1f} TFLOPS", "25", error)
    launch, error = packed_product(256, 512, 1024, [KERNEL_TILE])
    show("`kernel_mac_share` with constant weights on `strix`", f"{launch['kernel_mac_share']:.1%}", "85%", error)
    for machine in ("strix", "hawk-point"):
        share, error = four_bit_product(4096, machine)
        show(f"4096x4096 4-bit weights times a vector on `{machine}`", f"{share:.0%} of DRAM's rate", "85%", error)


if __name__ == "__main__":
    main()
