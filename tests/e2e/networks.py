"""Writes small networks as linalg on tensors, in the forms that importers leave."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Tensor:
    name: str
    # None for a scalar.
    shape: list | None
    element: str

    @property
    def type(self):
        return self.element if self.shape is None else f"tensor<{'x'.join([*map(str, self.shape), self.element])}>"


class Graph:
    """Each method adds ops and returns their result. A subscript is a string with a letter for each dimension."""

    def __init__(self):
        self.inputs, self.lines = [], []
        self.rng = np.random.default_rng(2)

    def source(self, result):
        arguments = ", ".join(f"{tensor.name}: {tensor.type}" for tensor in self.inputs)
        body = "\n  ".join([*self.lines, f"return {result.name} : {result.type}"])
        return f"func.func @main({arguments}) -> {result.type} {{\n  {body}\n}}\n"

    def define(self, op):
        self.lines.append(f"%v{len(self.lines)} = {op}")
        return f"%v{len(self.lines) - 1}"

    def op(self, text, shape, element):
        """Adds an op whose text ends in its result's type."""
        result = Tensor("", shape, element)
        result.name = self.define(f"{text} {result.type}")
        return result

    def input(self, spec):
        *shape, element = spec.split("x")
        self.inputs.append(Tensor(f"%in{len(self.inputs)}", [s if s == "?" else int(s) for s in shape], element))
        return self.inputs[-1]

    def constant(self, array):
        element = f"{array.dtype.kind}{8 * array.itemsize}"
        return self.op(f'arith.constant dense<"0x{array.tobytes().hex()}"> :', array.shape, element)

    def weights(self, *shape, fan_in=1):
        return self.constant((self.rng.standard_normal(shape) / math.sqrt(fan_in)).astype("f4"))

    def empty(self, shape, element):
        """A dynamic size is the first input's first."""
        sizes = [self.rows() for size in shape if size == "?"]
        return self.op(f"tensor.empty({', '.join(sizes)}) :", shape, element)

    def rows(self):
        first = self.define("arith.constant 0 : index")
        return self.define(f"tensor.dim {self.inputs[0].name}, {first} : {self.inputs[0].type}")

    def fill(self, shape, element, value=0):
        scalar = self.define(f"arith.constant {value if element[0] == 'i' else float(value)} : {element}")
        empty = self.empty(shape, element)
        return self.op(f"linalg.fill ins({scalar} : {element}) outs({empty.name} : {empty.type}) ->", shape, element)

    def generic(self, subscripts, body, *inputs, element="f32"):
        """`body` computes %r from %a, %b and so on, and in a reduction from %sum, which starts at zero."""
        *reads, written = subscripts.replace("->", ",").split(",")
        loops = list(dict.fromkeys(written + "".join(reads)))
        sizes = dict(pair for read, x in zip(reads, inputs, strict=True) for pair in zip(read, x.shape, strict=True))
        shape = [sizes[loop] for loop in written]
        start = (self.fill if len(loops) > len(written) else self.empty)(shape, element)
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in [*reads, written])
        kinds = ", ".join('"parallel"' if loop in written else '"reduction"' for loop in loops)
        arguments = "".join(f"%{letter}: {x.element}, " for letter, x in zip("abcdefghijkl", inputs, strict=False))
        return self.op(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {operands(inputs, start)} {{"
            f"\n  ^bb0({arguments}%sum: {element}):\n    {body}\n    linalg.yield %r : {element}\n  }} ->",
            shape,
            element,
        )

    def elementwise(self, body, *inputs, element="f32"):
        """Inputs of a lower rank are broadcast along the leading dimensions."""
        loops = "ijkl"[: len(inputs[0].shape)]
        reads = ",".join(loops[len(loops) - len(x.shape) :] for x in inputs)
        return self.generic(f"{reads}->{loops}", body, *inputs, element=element)

    def map(self, op, x, y):
        return self.elementwise(f"%r = {op} %a, %b : {x.element}", x, y, element=x.element)

    def contract(self, subscripts, x, y):
        return self.generic(subscripts, "%p = arith.mulf %a, %b : f32  %r = arith.addf %sum, %p : f32", x, y)

    def named(self, op, inputs, start):
        return self.op(f"linalg.{op} {operands(inputs, start)} ->", start.shape, start.element)

    def softmax(self, x):
        return self.named(f"softmax dimension({len(x.shape) - 1})", [x], self.empty(x.shape, x.element))

    def pad(self, x):
        zero = self.define("arith.constant 0.0 : f32")
        region = f"{{\n  ^bb0(%n: index, %c: index, %h: index, %w: index):\n    tensor.yield {zero} : f32\n  }}"
        shape = [*x.shape[:2], *(size + 2 for size in x.shape[2:])]
        return self.op(f"tensor.pad {x.name} low[0, 0, 1, 1] high[0, 0, 1, 1] {region} : {x.type} to", shape, "f32")

    def windowed(self, op, x, window, channels, stride, start):
        sizes = [(size - taps) // stride + 1 for size, taps in zip(x.shape[2:], window.shape[-2:], strict=True)]
        attributes = f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}}"
        return self.named(f"{op} {attributes}", [x, window], self.fill([x.shape[0], channels, *sizes], "f32", start))

    def convolution(self, x, filters, stride=1):
        return self.windowed("conv_2d_nchw_fchw", x, filters, filters.shape[0], stride, 0)

    def max_pool(self, x):
        return self.windowed("pooling_nchw_max", x, self.empty([2, 2], "f32"), x.shape[1], 2, -1000)


def operands(inputs, output):
    names, types = ", ".join(x.name for x in inputs), ", ".join(x.type for x in inputs)
    return f"ins({names} : {types}) outs({output.name} : {output.type})"
