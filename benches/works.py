"""The products and convolutions that are benchmarked: their programs, their inputs and their right answers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
BYTES = {"i8": 1, "i16": 2, "bf16": 2, "i32": 4, "f32": 4}


@dataclass(frozen=True)
class Work:
    """A linalg op on two row-major operands. With an image, it is a 3x3 NHWC convolution."""

    element: str
    shapes: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
    op: str
    macs: int
    narrows: bool = False

    @property
    def types(self) -> tuple[str, str, str]:
        total = "i32" if self.element.startswith("i") else "f32"
        return self.element, self.element, "bf16" if self.narrows else total

    @property
    def least_traffic(self) -> int:
        return sum(math.prod(shape) * BYTES[element] for shape, element in zip(self.shapes, self.types, strict=True))

    def source(self) -> str:
        total = "i32" if self.element.startswith("i") else "f32"
        a, b, result = (f"tensor<{spec(*pair)}>" for pair in zip(self.shapes, self.types, strict=True))
        c = f"tensor<{spec(self.shapes[2], total)}>"
        return f"""func.func @main(%a: {a}, %b: {b}) -> {result} {{
          %zero = arith.constant {"0" if total == "i32" else "0.0"} : {total}
          %empty = tensor.empty() : {c}
          %init = linalg.fill ins(%zero : {total}) outs(%empty : {c}) -> {c}
          %c = linalg.{self.op} ins(%a, %b : {a}, {b}) outs(%init : {c}) -> {c}
          {f"%narrow = arith.truncf %c : {c} to {result}" if self.narrows else ""}
          return {"%narrow" if self.narrows else "%c"} : {result}
        }}"""

    def expected(self, a: Values, b: Values) -> Values:
        if self.op.startswith("conv"):
            windows = np.lib.stride_tricks.sliding_window_view(a, (3, 3), axis=(1, 2))
            return np.tensordot(windows, b, axes=([4, 5, 3], [0, 1, 2]))
        return a @ (b.T if "indexing_maps" in self.op else b)


def spec(shape: tuple[int, ...], element: str) -> str:
    return "x".join([*map(str, shape), element])


def matmul(element: str, m: int, n: int, k: int, transposed: bool = False, narrows: bool = False) -> Work:
    maps = ", ".join(f"affine_map<(m, n, k) -> ({subscripts})>" for subscripts in ["m, k", "n, k", "m, n"])
    op = f"matmul indexing_maps = [{maps}]" if transposed else "matmul"
    return Work(element, ((m, k), (n, k) if transposed else (k, n), (m, n)), op, m * n * k, narrows)


def matvec(element: str, size: int) -> Work:
    return Work(element, ((size, size), (size,), (size,)), "matvec", size * size)


def convolution(size: int, channels: int) -> Work:
    shapes = (1, size + 2, size + 2, channels), (3, 3, channels, channels), (1, size, size, channels)
    return Work("i8", shapes, "conv_2d_nhwc_hwcf", size * size * channels * channels * 9)


def draw(shape: tuple[int, ...], element: str, path: Path, rng: np.random.Generator) -> Values:
    if element == "bf16":
        halves = rng.standard_normal(shape, dtype=np.float32).view(np.uint32) >> 16
        halves.astype(np.uint16).tofile(path)
        return (halves << 16).view(np.float32).astype(np.float64)
    integers = rng.integers(-128, 128, shape).astype(f"i{BYTES[element]}")
    integers.tofile(path)
    return integers.astype(np.float64)


def read(element: str, path: Path) -> Values:
    if element == "bf16":
        return (np.fromfile(path, np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    return np.fromfile(path, np.int32 if element == "i32" else np.float32).astype(np.float64)
