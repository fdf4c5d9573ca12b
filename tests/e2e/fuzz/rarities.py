"""Types, scalar ops and orders that cores lack, and that are spelt with those that they have."""

import ml_dtypes
import numpy as np

from .function import Extent, Generic, Value, listed
from .numbers import DTYPES, Numbers, is_float
from .rewrites import Rewrites

FORMS = {"ordered": 3, "forgetful": 2, "small_floats": 2, "long_products": 2, "directed": 1, "assigned": 2}
FORMS |= {"idle": 1, "pooled": 2, "odd_widths": 2}
ALONG_ANY = {"forgetful", "small_floats", "long_products", "directed", "idle", "pooled", "odd_widths"}
SMALL_FLOATS = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
UNORDERED = {"ugt": lambda a, b: ~(a <= b), "uge": lambda a, b: ~(a < b)}
UNORDERED |= {"ult": lambda a, b: ~(a >= b), "ule": lambda a, b: ~(a > b)}


class Rarities(Rewrites):
    forms, along_any = FORMS, ALONG_ANY

    def ordered(self, choices):
        """A short reduction whose terms cannot be reordered."""
        element, extents = (
            "i32" if is_float(self.element) else self.element,
            self.along(Extent(choices.number("steps", 2, 20))),
        )
        generic = Generic(self.function, extents)
        x, start = (
            generic.read(self.function.argument(extents, element)),
            self.function.argument(self.across(), element),
        )
        total = start.numbers.value
        for new in np.moveaxis(x.numbers.value, self.axis, 0):
            total = (total * 3) ^ new
        ops = [f"arith.muli TOTAL, {generic.constant(3, element).name}", f"arith.xori LAST, {x.name}"]
        return [generic.spelt(start, ops, Numbers.exactly(element, np.expand_dims(total, self.axis)))]

    def forgetful(self, choices):
        """The greatest or the least float, by a comparison that a NaN wins and then loses."""
        return self.extreme(choices, UNORDERED)

    def idle(self, choices):
        """A reduction whose term does not vary along the axis. Only an unused operand has that loop."""
        element, generic = "i32" if is_float(self.element) else self.element, Generic(self.function, self.extents)
        generic.read(self.function.argument(self.extents, "i8"))
        x, start = (self.function.argument(self.across(), element) for _ in "xs")
        return generic.fold((f"arith.{choices.pick('op', ['addi', 'xori', 'muli', 'maxsi'])}", generic.read(x), start))

    def pooled(self, choices):
        """Sums over a few windows that share a dynamic dimension among them, as in adaptive pooling."""
        function, count = self.function, Extent(choices.number("windows", 2, 7))
        whole = Extent(self.extents[self.axis].size + count.size, dynamic=True)
        x, steps = function.argument(self.along(whole), "i32"), Extent(whole.size // count.size, dynamic=True)
        parts = function.emit(f"arith.constant {count.size} : index")
        function.sizes[steps] = function.emit(f"arith.divui {function.size(whole)}, {parts} : index")
        generic = Generic(function, [*self.along(count), steps])
        generic.read(function.empty([steps], "i8"))
        generic.lines.append(
            f"%window = linalg.index {self.axis} : index  %step = linalg.index {len(x.extents)} : index"
        )
        generic.lines.append(f"%far = arith.muli %window, {function.size(whole)} : index")
        generic.lines.append(f"%start = arith.divui %far, {parts} : index  %at = arith.addi %start, %step : index")
        generic.lines += [f"%i{at} = linalg.index {at} : index" for at in range(len(x.extents))]
        indices = listed("%at" if at == self.axis else f"%i{at}" for at in range(len(x.extents)))
        generic.lines.append(f"%term = tensor.extract {x.name}[{indices}] : {x.type}")
        places = (np.arange(count.size) * whole.size // count.size)[:, None] + np.arange(steps.size)
        term = x.numbers.moved(lambda x: np.moveaxis(np.take(x, places, self.axis), self.axis + 1, -1))
        op = choices.pick("op", ["arith.addi", "arith.maxsi"])
        return generic.fold((op, Value("%term", term), function.filled(self.along(count), "i32", 5)))

    def spelt_map(self, inputs, ops, element, want):
        """`ops` compute %end from A and B, and `want` does the same with the inputs' values."""
        generic = Generic(self.function, inputs[0].extents)
        scalars = [generic.read(x) for x in inputs]
        for letter, x in zip("AB", scalars, strict=False):
            ops = ops.replace(f"%{letter}", x.name)
        generic.lines.append(ops)
        result = Numbers.exactly(element, want(*(x.numbers.value for x in scalars)))
        return generic.store(inputs[0].extents, Value("%end", result))

    def small_floats(self, choices):
        """The lesser of a byte's float and a rounded one."""
        small = choices.pick("small", list(SMALL_FLOATS))
        self.function.has_specials = False
        codes, x = (self.function.argument(self.extents, element) for element in ("i8", "f32"))
        # IREE's conversion gives 0 for what rounds up to the least normal float.
        is_denormal = np.abs(x.numbers.value) < ml_dtypes.finfo(SMALL_FLOATS[small]).smallest_normal
        x.numbers.value[is_denormal] /= 2
        ops = f"""%a = arith.bitcast %A : i8 to {small}  %b = arith.truncf %B : f32 to {small}
            %least = arith.minimumf %a, %b : {small}  %end = arith.extf %least : {small} to f32"""

        def want(codes, x):
            a, b = codes.astype("i1").view(SMALL_FLOATS[small]), x.astype(SMALL_FLOATS[small])
            return np.minimum(a.astype("f8"), b.astype("f8"))

        return self.spelt_map([codes, x], ops, "f32", want)

    def odd_widths(self, choices):
        """An op on a square that wraps at a width which cores lack."""
        bits = choices.pick("bits", [3, 7, 9, 12, 24, 31, 33, 48, 63])
        op, wide = choices.pick("op", ["subi", "maxsi", "minui"]), "i32" if bits < 32 else "i64"
        is_signed = choices.pick("extension", ["extsi", "extui"]) == "extsi"
        ops = f"""%a = arith.trunci %A : {wide} to i{bits}  %b = arith.trunci %B : {wide} to i{bits}
            %square = arith.muli %a, %a : i{bits}  %odd = arith.{op} %square, %b : i{bits}
            %end = arith.ext{"s" if is_signed else "u"}i %odd : i{bits} to {wide}"""

        def wrapped(x, has_sign):
            return (x + has_sign * 2 ** (bits - 1)) % 2**bits - has_sign * 2 ** (bits - 1)

        def want(a, b):
            a, b = (wrapped(x, op == "maxsi") for x in (int(a) ** 2, int(b)))
            return wrapped({"subi": a - b, "maxsi": max(a, b), "minui": min(a, b)}[op], is_signed)

        inputs = [self.function.argument(self.extents, wide) for _ in "ab"]
        return self.spelt_map(inputs, ops, wide, np.vectorize(want, "q"))

    def long_products(self, choices):
        """A power of 64-bit integers, or the high half of their product."""
        x, y = (self.function.argument(self.extents, "i64") for _ in "xy")
        op = choices.pick("op", ["mulsi_extended", "mului_extended", "ipowi"])
        if op == "ipowi":
            y.numbers = Numbers.exactly("i64", y.numbers.value % 2 ** choices.pick("bits", [3, 20, 62]))
        exact = {
            "mulsi_extended": lambda a, b: a * b >> 64,
            "mului_extended": lambda a, b: (a % 2**64) * (b % 2**64) >> 64,
            "ipowi": lambda a, b: pow(a, b, 2**64),
        }[op]
        ops = "%end = math.ipowi %A, %B : i64" if op == "ipowi" else f"%low, %end = arith.{op} %A, %B : i64"
        return self.spelt_map([x, y], ops, "i64", np.vectorize(lambda a, b: exact(int(a), int(b)) % 2**64, "Q"))

    def directed(self, choices):
        """A narrowing that rounds one way."""
        narrow, mode = choices.pick("narrow", ["bf16", "f16"]), choices.pick("mode", ["downward", "upward"])
        end = DTYPES[narrow](np.inf if mode == "upward" else -np.inf)

        def want(x):
            nearest = x.astype(DTYPES[narrow])
            overshoots = nearest.astype("f8") < x if mode == "upward" else nearest.astype("f8") > x
            return np.where(overshoots, np.nextafter(nearest, end), nearest)

        ops = f"%end = arith.truncf %A {mode} : f32 to {narrow}"
        return self.spelt_map([self.function.argument(self.extents, "f32")], ops, narrow, want)

    def assigned(self, choices):
        """A slice of any length that is assigned by a scatter to a range, as ONNX has it."""
        function, count = self.function, Extent(self.extents[0].size % 40 + 1, dynamic=True)
        start, step = choices.number("start", 0, 5), choices.pick("step", {1: 3, 2: 1})
        x = self.input(choices, [Extent(start + 40 * step), *self.extents[1:]])
        updates = self.input(choices / "updates", [count, *self.extents[1:]])
        generic = Generic(function, [count])
        [places] = generic.store(
            [count], generic.op("arith.addi", generic.op("arith.muli", generic.index(count), step), start)
        )
        return [self.scattered(x, updates, places, adds=False)]
