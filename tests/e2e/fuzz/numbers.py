"""What a program should compute, in NumPy: each element's value in f64 or i64, and how far a result may be from it.

A float operation is evaluated at the corners of its operands' intervals, and adds its own rounding. So the bound stays
near an ulp where nothing cancels, and widens only for the few elements that sit on a `floor` or a comparison's edge.
"""

import math
from dataclasses import dataclass
from itertools import product

import ml_dtypes
import numpy as np

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16, "i1": np.bool_}
DTYPES |= {f"i{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
# One rounding's relative error. That of f32 covers the adder of docs/numerics.md.
ROUNDING = {"f32": 2.0**-22, "f16": 2.0**-11, "bf16": 2.0**-8}
SMALLEST = {"f32": 1e-30, "f16": 2.0**-24, "bf16": 1e-30}
# The error of a polynomial, in either backend.
APPROXIMATION = 2e-6


def is_float(element):
    return element in ROUNDING


def bits(element):
    return int(element.lstrip("bfi"))


@dataclass
class Numbers:
    element: str
    value: np.ndarray
    error: np.ndarray

    @staticmethod
    def exactly(element, values):
        value = np.asarray(values).astype(DTYPES[element]).astype("f8" if is_float(element) else "i8")
        return Numbers(element, value, np.where(np.isnan(value), np.inf, 0))

    def moved(self, move):
        """The same elements in other places."""
        return Numbers(self.element, move(self.value), move(np.broadcast_to(self.error, self.value.shape)))

    def unsigned(self):
        return self.value.astype("u8") & np.uint64(2 ** bits(self.element) - 1)

    def rounded(self, element):
        """IREE may drop a narrowing that is widened again, so the value stays and the bound grows."""
        size = np.abs(self.value) + self.error
        error = self.error + ROUNDING[element] * size + SMALLEST[element]
        fits = size < float(ml_dtypes.finfo(DTYPES[element]).max)
        return Numbers(element, self.value, np.where(fits, error, np.inf))


def _divide(a, b):
    return (a - np.fmod(a, b)) // b


# Operations that round nothing, and those that do.
EXACT = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "arith.extf": np.positive,
    "arith.minimumf": np.minimum,
    "arith.maximumf": np.maximum,
    "arith.minnumf": np.minimum,
    "arith.maxnumf": np.maximum,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.roundeven": np.rint,
    "math.round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "arith.fptosi": np.trunc,
    "arith.fptoui": np.trunc,
    "arith.cmpf olt,": np.less,
    "arith.cmpf oge,": np.greater_equal,
    "arith.cmpf ugt,": np.greater,
    "arith.cmpf ule,": np.less_equal,
}
ROUNDED = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.truncf": np.positive,
}
APPROXIMATED = {
    "math.exp": np.exp,
    "math.log": np.log,
    "math.powf": np.power,
    "math.tanh": np.tanh,
    "math.erf": np.vectorize(math.erf, otypes="d"),
    "math.sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "math.rsqrt": lambda x: x**-0.5,
}
SIGNED = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.divsi": _divide,
    "arith.remsi": np.fmod,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "math.absi": np.abs,
    "arith.extsi": np.positive,
    "arith.trunci": np.positive,
    "arith.sitofp": np.positive,
    "arith.cmpi slt,": np.less,
    "arith.cmpi sge,": np.greater_equal,
    "arith.cmpi eq,": np.equal,
}
UNSIGNED = {
    "arith.minui": np.minimum,
    "arith.maxui": np.maximum,
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.shrui": np.right_shift,
    "arith.extui": np.positive,
    "arith.uitofp": np.positive,
    "arith.cmpi ugt,": np.greater,
    "arith.cmpi ule,": np.less_equal,
}


def apply(op, element, *operands):
    """The result, of type `element`, of one scalar operation."""
    if op == "arith.select":
        condition, a, b = operands
        error = np.where(condition.error > 0, np.inf, np.where(condition.value, a.error, b.error))
        return Numbers(element, np.where(condition.value, a.value, b.value), error)
    if op == "math.fma":
        return apply("arith.addf", element, apply("arith.mulf", element, *operands[:2]), operands[2])
    if op in SIGNED or op in UNSIGNED:
        value = (
            SIGNED[op](*(x.value for x in operands)) if op in SIGNED else UNSIGNED[op](*map(Numbers.unsigned, operands))
        )
        error = np.where(sum(x.error for x in operands) > 0, np.inf, 0)
        if is_float(element):
            return Numbers(element, value.astype("f8"), error).rounded(element)
        return Numbers(element, Numbers.exactly(element, value).value, error)

    function = (EXACT | ROUNDED | APPROXIMATED)[op]
    value = np.asarray(function(*(x.value for x in operands)), "f8")
    error = np.zeros(value.shape)
    for corner in product(*([x.value - x.error, x.value + x.error] if x.error.any() else [x.value] for x in operands)):
        error = np.maximum(error, np.abs(function(*corner) - value))
    error = np.where(np.isfinite(error + sum(x.error for x in operands)), error, np.inf)
    # The corners say nothing of a pole between them.
    if op == "arith.divf":
        error = np.where(np.abs(operands[1].value) <= operands[1].error, np.inf, error)
    if op == "math.powf":
        base, exponent = operands
        error = np.where((np.abs(base.value) <= base.error) & (exponent.value < 0), np.inf, error)
    if not is_float(element):
        return Numbers(element, Numbers.exactly(element, value.astype("i8")).value, error)
    if op in ("arith.addf", "arith.subf"):
        error = error + ROUNDING["f32"] * np.maximum(*(np.abs(x.value) for x in operands))
    if op in APPROXIMATED:
        error = error + APPROXIMATION * (np.abs(value) + (op in ("math.log", "math.tanh", "math.erf")))
    result = Numbers(element, value, error)
    return result if op in EXACT else result.rounded(element)


def _summed(value, error, magnitude, count, start):
    """A float sum of `count` terms in any order. Roundings to nearest grow as a random walk does."""
    drift = ROUNDING["f32"] * (3 + math.sqrt(count) / 2) * (magnitude + np.abs(start.value))
    return Numbers("f32", value + start.value, error + start.error + drift).rounded(start.element)


def fold(op, terms, axes, start):
    """Combines `terms` along `axes` with `start`, which has length 1 along them."""

    def along(function, array):
        return function.reduce(array, axes, keepdims=True)

    if op == "arith.addf":
        count = math.prod(terms.value.shape[axis] for axis in axes)
        return _summed(*(along(np.add, x) for x in (terms.value, terms.error, np.abs(terms.value))), count, start)
    value = along(UNSIGNED[op], terms.unsigned()) if op in UNSIGNED else along((SIGNED | EXACT)[op], terms.value)
    value = value if is_float(terms.element) else Numbers.exactly(terms.element, value).value
    return apply(op, start.element, Numbers(terms.element, value, along(np.maximum, terms.error)), start)


def as_factor(x, precision):
    """Adds what a lossy precision may take from a contraction's input. Sixteenths below 4 lose nothing."""
    if precision == "exact" or (
        not x.error.any() and np.array_equal(x.value * 16, np.rint(x.value * 16).clip(-63, 63))
    ):
        return x
    if precision == "bf16":
        return x.rounded("bf16")
    return Numbers(x.element, x.value, x.error + np.max(np.abs(x.value) + x.error) / 64)


def contract(a, b, axes, start, precision):
    """The sum along `axes` of `a * b`, without holding every product."""
    shape = np.broadcast_shapes(a.value.shape, b.value.shape)
    kept = [axis for axis, size in enumerate(shape) if axis not in axes and size > 1]

    def dot(x, y):
        x, y = ([z.squeeze(), [axis for axis, size in enumerate(z.shape) if size > 1]] for z in (x, y))
        total = np.einsum(*x, *y, kept, optimize=True)
        return total.reshape([size if axis in kept else 1 for axis, size in enumerate(shape)])

    a, b = a.moved(np.asarray), b.moved(np.asarray)
    if not is_float(start.element):
        is_sure = not (a.error.any() or b.error.any())
        total = Numbers.exactly(start.element, dot(a.value, b.value))
        return apply(
            "arith.addi", start.element, Numbers(total.element, total.value, total.error + (not is_sure)), start
        )
    a, b = as_factor(a, precision), as_factor(b, precision)
    magnitude = dot(np.abs(a.value), np.abs(b.value))
    error = dot(np.abs(a.value) + a.error, np.abs(b.value) + b.error) - magnitude
    # A product of narrow floats may be rounded to their type.
    error = np.where(np.isfinite(error), np.abs(error), np.inf) + ROUNDING[a.element] * magnitude
    return _summed(dot(a.value, b.value), error, magnitude, math.prod(shape[axis] for axis in axes), start)
