"""Where a case's tensors come from and go to: arguments, constants, slices, reshapes and borders."""

import math

from .function import Extent, Generic
from .numbers import is_float

ELEMENTS = {"f32": 8, "i32": 4, "i8": 5, "bf16": 5, "i16": 2, "f16": 2, "i64": 1}
LARGEST_CONSTANT = 2048


def _surroundings(choices, extents):
    """A larger shape, and the offsets and strides at which `extents` lie in it."""
    shape, offsets, strides = [], [], []
    for dim, extent in enumerate(extents):
        own = choices / dim
        offset, after = (own.pick(name, {0: 6, 1: 2, 2: 1, 3: 1, 4: 1, 8: 1}) for name in ("offset", "after"))
        stride = own.pick("stride", {1: 10, 2: 2, 3: 1})
        if extent.dynamic or math.prod(50 if x.dynamic else x.size for x in [*shape, *extents[dim:]]) > 200_000:
            offset, after, stride = 0, 0, 1
        shape.append(extent if extent.dynamic else Extent(offset + (extent.size - 1) * stride + 1 + after))
        offsets.append(offset)
        strides.append(stride)
    return shape, offsets, strides


def source(function, choices, extents, element):
    way = choices.pick("source", {"argument": 32, "slice": 6, "constant": 2, "reshape": 1})
    count, is_static = math.prod(x.size for x in extents), not any(x.dynamic for x in extents)
    if way == "slice" and extents:
        shape, offsets, strides = _surroundings(choices, extents)
        return function.sliced(function.argument(shape, element), extents, offsets, strides)
    if way == "constant" and is_static and count <= LARGEST_CONSTANT and element != "i1":
        return function.weights(extents, element)
    if way == "reshape" and is_static and len(extents) > 1:
        return function.expanded(function.argument([Extent(count)], element), extents)
    return function.argument(extents, element)


def _added_in_place(function, choices, term):
    shape, offsets, strides = _surroundings(choices, term.extents)
    whole = function.argument(shape, term.element)
    generic = Generic(function, term.extents)
    operands = generic.read(function.sliced(whole, term.extents, offsets, strides)), generic.read(term)
    [total] = generic.store(
        term.extents, generic.op("arith.addf" if is_float(term.element) else "arith.addi", *operands)
    )
    return function.inserted(total, whole, offsets, strides)


def deliver(function, choices, result):
    way = choices.pick("sink", {"result": 30, "slice": 4, "border": 1, "reshape": 1, "pack": 2, "update": 2})
    is_static = not any(x.dynamic for x in result.extents)
    if way in ("slice", "border") and result.extents:
        shape, offsets, strides = _surroundings(choices, result.extents)
        if way == "border" and is_static:
            result = function.padded(result, shape, offsets)
        else:
            result = function.inserted(result, function.argument(shape, result.element), offsets, strides)
    elif way == "reshape" and is_static and len(result.extents) > 1:
        result = function.flattened(result)
    elif way == "pack" and is_static and len(result.extents) == 2:
        tiles = [math.gcd(x.size, choices.pick(f"tile{dim}", [8, 4, 16, 6])) for dim, x in enumerate(result.extents)]
        result = function.packed(result, tiles)
    elif way == "update" and result.extents and result.element != "i1":
        result = _added_in_place(function, choices, result)
    function.results.append(result)
