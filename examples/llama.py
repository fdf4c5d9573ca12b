"""A decoder of the Llama family as an ordinary ONNX graph, with 4-bit weights and a cache of a fixed length.

It takes `ids` and `positions`, one for each of `tokens`, and gives the `logits` after the last. Each layer's keys and
values come in as `past.N` and go out as `present.N`, with the new rows written.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

GROUP = 32
END = 1 << 30
TOKENS = "tokens"
Array = NDArray[Any]


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    key_heads: int
    head_size: int
    length: int
    rope_theta: float = 1e4
    epsilon: float = 1e-5
    # Whether attention stops at the last position, or reads the whole cache and masks the rest.
    stops_early: bool = False


def quantized(weights: Array) -> tuple[Array, Array]:
    """Codes from 0 to 15 around 8, and a scale for each group, which takes its largest weight to -8."""
    groups = weights.astype(np.float32).reshape(len(weights), -1, GROUP)
    largest = np.take_along_axis(groups, np.abs(groups).argmax(-1)[..., None], -1)
    scales = np.where(largest == 0, 1, largest / -8).astype(np.float32)
    return np.clip(np.rint(groups / scales) + 8, 0, 15).astype(np.uint8), scales[..., 0]


class _Builder:
    def __init__(self, weights: Mapping[str, Array], shape: Shape) -> None:
        self.weights, self.shape = weights, shape
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.typed: list[onnx.ValueInfoProto] = []
        positions = self.op("Cast", self.reshape("positions", -1, 1, 1), to=TensorProto.FLOAT)
        frequencies = shape.rope_theta ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        angles = self.op("Mul", positions, np.tile(frequencies, 2).astype(np.float32))
        self.cosines, self.sines = self.op("Cos", angles), self.op("Sin", angles)
        rows = self.reshape("positions", -1, 1)
        self.places = self.op("Expand", rows, np.array([shape.key_heads, 1, shape.head_size]))
        self.used = self.op("Add", self.slice("positions", 0, -1, END), np.array([1])) if shape.stops_early else None
        is_past = self.op("LessOrEqual", self.used_part(np.arange(shape.length), 0), rows)
        self.mask = self.op("Where", is_past, np.array(0, np.float32), np.array(-np.inf, np.float32))

    def op(self, kind: str, *inputs: str | Array, result: str | None = None, **attributes: Any) -> str:
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(each, f"c{len(self.constants)}"))
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [result or f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def reshape(self, x: str, *sizes: int) -> str:
        return self.op("Reshape", x, np.array(sizes))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, np.array([start]), np.array([end]), np.array([axis]))

    def used_part(self, x: str | Array, axis: int) -> str | Array:
        return self.op("Slice", x, np.array([0]), self.used, np.array([axis])) if self.used else x

    def linear(self, x: str, *names: str, rows: int | str = TOKENS) -> str:
        """Several layers of one input are packed side by side."""
        weights = np.concatenate([self.weights[name] for name in names])
        (width, depth), (codes, scales) = weights.shape, quantized(weights)
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": GROUP}
        y = self.op("MatMulNBits", x, packed, scales, domain="com.microsoft", **sizes)
        self.typed.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, [rows, width]))
        return y

    def norm(self, x: str, name: str) -> str:
        mean = self.op("ReduceMean", self.op("Mul", x, x), axes=[-1])
        root = self.op("Sqrt", self.op("Add", mean, np.array(self.shape.epsilon, np.float32)))
        return self.op("Mul", self.op("Mul", x, self.op("Reciprocal", root)), self.weights[name].astype(np.float32))

    def rotated(self, x: str) -> str:
        half = self.shape.head_size // 2
        swapped = self.op("Concat", self.op("Neg", self.slice(x, 2, half, 2 * half)), self.slice(x, 2, 0, half), axis=2)
        return self.op("Add", self.op("Mul", x, self.cosines), self.op("Mul", swapped, self.sines))

    def cached(self, x: str, number: int, order: list[int]) -> str:
        """The cache with the new rows, for each key head and each query head of its group."""
        rows = self.op("Cast", self.op("Transpose", x, perm=[1, 0, 2]), to=TensorProto.BFLOAT16)
        cache = self.op("ScatterElements", f"past.{number}", self.places, rows, axis=1, result=f"present.{number}")
        wide = self.op("Cast", self.used_part(cache, 1), to=TensorProto.FLOAT)
        sizes = [self.shape.key_heads, "used" if self.used else self.shape.length, self.shape.head_size]
        self.typed.append(helper.make_tensor_value_info(wide, TensorProto.FLOAT, sizes))
        return self.op("Unsqueeze", self.op("Transpose", wide, perm=order), np.array([1]))

    def attention(self, x: str, layer: int, prefix: str) -> str:
        shape, size = self.shape, self.shape.head_size
        turning, heads = shape.heads + shape.key_heads, shape.heads + 2 * shape.key_heads
        packed = self.reshape(self.linear(x, *(f"{prefix}.{part}_proj.weight" for part in "qkv")), -1, heads, size)
        query, key = (self.rotated(self.slice(packed, 1, *ends)) for ends in [(0, shape.heads), (shape.heads, turning)])
        grouped = self.reshape(query, -1, shape.key_heads, shape.heads // shape.key_heads, size)
        keys = self.cached(key, 2 * layer, [0, 2, 1])
        values = self.cached(self.slice(packed, 1, turning, heads), 2 * layer + 1, [0, 1, 2])
        scores = self.op("MatMul", self.op("Transpose", grouped, perm=[1, 2, 0, 3]), keys)
        scores = self.op("Add", self.op("Mul", scores, np.array(size**-0.5, np.float32)), self.mask)
        mixed = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores, axis=-1), values), perm=[2, 0, 1, 3])
        return self.linear(self.reshape(mixed, -1, shape.heads * size), f"{prefix}.o_proj.weight")

    def layer(self, x: str, layer: int) -> str:
        prefix = f"model.layers.{layer}"
        x = self.op(
            "Add", x, self.attention(self.norm(x, f"{prefix}.input_layernorm.weight"), layer, f"{prefix}.self_attn")
        )
        normed = self.norm(x, f"{prefix}.post_attention_layernorm.weight")
        names = [f"{prefix}.mlp.{part}_proj.weight" for part in ("gate", "up")]
        packed, width = self.linear(normed, *names), len(self.weights[names[0]])
        gate, up = self.slice(packed, 1, 0, width), self.slice(packed, 1, width, 2 * width)
        hidden = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("Add", x, self.linear(hidden, f"{prefix}.mlp.down_proj.weight"))


def state(shape: Shape) -> dict[str, str]:
    return {f"past.{number}": f"present.{number}" for number in range(2 * shape.layers)}


def graph(weights: Mapping[str, Array], shape: Shape) -> onnx.ModelProto:
    """`weights` has the names that the Hugging Face Hub's checkpoints use."""
    builder, table = _Builder(weights, shape), "model.embed_tokens.weight"
    x = builder.op("Cast", builder.op("Gather", weights[table].astype(ml_dtypes.bfloat16), "ids"), to=TensorProto.FLOAT)
    for layer in range(shape.layers):
        x = builder.layer(x, layer)
    last = builder.norm(builder.slice(x, 0, -1, END), "model.norm.weight")
    builder.op(
        "Identity",
        builder.linear(last, "lm_head.weight" if "lm_head.weight" in weights else table, rows=1),
        result="logits",
    )

    value, cache = helper.make_tensor_value_info, [shape.key_heads, shape.length, shape.head_size]
    inputs = [value(name, TensorProto.INT64, [TOKENS]) for name in ("ids", "positions")]
    results = [value("logits", TensorProto.FLOAT, [1, len(weights[table])])]
    for past, present in state(shape).items():
        inputs.append(value(past, TensorProto.BFLOAT16, cache))
        results.append(value(present, TensorProto.BFLOAT16, cache))
    whole = helper.make_graph(builder.nodes, "decoder", inputs, results, builder.constants, value_info=builder.typed)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=8)
