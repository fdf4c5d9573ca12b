"""Functions of many small steps on shared tensors, which become chains with fills, copies and CPU dispatches."""

import numpy as np

from .bodies import cast
from .function import Extent, Generic, Value
from .numbers import Numbers
from .operands import source

STEPS = {"product": 5, "sum": 4, "transpose": 2, "slice": 3, "insert": 4, "pad": 3, "fold": 2, "gather": 1.5}


class Graph:
    """Integers keep every result exact, however many steps lead to it."""

    types, steps, returned = {"i32": 3, "i8": 3, "i16": 1}, STEPS, 0.3
    # Rows of whole words need no host, so most graphs have only those.
    multiples, widths = {4: 3, 16: 1, 1: 1}, (1, 48)

    def __init__(self, function, choices, rows):
        self.function, self.element = function, choices.pick("type", self.types)
        self.step = choices.pick("multiple", self.multiples)
        self.tensors = [source(function, choices, [rows, self.extent(choices, "width")], self.element)]

    def extent(self, choices, name):
        return Extent(self.step * choices.number(name, *(-(-width // self.step) for width in self.widths)))

    def stored(self, generic, extents, scalar):
        return generic.store(extents, cast(generic, scalar, self.element))[0]

    def like(self, choices, extents):
        """An earlier tensor of these extents, or a new one."""
        known = [x for x in self.tensors if x.extents == extents]
        if known and choices.chance("earlier", 0.7):
            return choices.pick("other", known)
        return source(self.function, choices, extents, self.element)

    def product(self, choices, x):
        (m, k), n = x.extents, choices.pick("n", [x.extents[1], self.extent(choices, "width")])
        k = k if k is not m else Extent(k.size)
        n = n if n is not k else Extent(n.size)
        generic = Generic(self.function, [m, n, k])
        factors = generic.read(x, [m, k]), generic.read(self.like(choices, [k, n]))
        total = generic.contract(*(cast(generic, x, "i32") for x in factors), self.function.filled([m, n], "i32", 0))
        generic = Generic(self.function, [m, n])
        return self.stored(generic, [m, n], generic.op("arith.shrsi", generic.read(total), 3))

    def sum(self, choices, x):
        generic = Generic(self.function, x.extents)
        total = generic.op("arith.addi", generic.read(x), generic.read(self.like(choices, x.extents)))
        return self.stored(generic, x.extents, total)

    def transpose(self, choices, x):
        generic = Generic(self.function, x.extents)
        return self.stored(generic, x.extents[::-1], generic.read(x))

    def fold(self, choices, x):
        generic = Generic(self.function, x.extents)
        [total] = generic.fold(("arith.addi", generic.read(x), self.function.filled(x.extents[:1], self.element, 0)))
        generic = Generic(self.function, x.extents)
        return self.stored(generic, x.extents, generic.op("arith.xori", generic.read(x), generic.read(total)))

    def window(self, choices, x):
        """The extents and offsets of a part of `x`. Whole rows make a plain copy."""
        extents, offsets = [], []
        for dim, whole in enumerate(x.extents):
            own, units = choices / dim, whole.size // self.step
            is_whole = whole.dynamic or units < 2 or own.chance("whole", 0.3 + 0.4 * dim)
            size = whole.size if is_whole else self.step * own.number("size", 1, units - 1)
            extents.append(whole if is_whole else Extent(size))
            offsets.append(0 if is_whole else self.step * own.number("offset", 0, (whole.size - size) // self.step))
        return extents, offsets

    def slice(self, choices, x):
        return self.function.sliced(x, *self.window(choices, x), [1, 1])

    def insert(self, choices, x):
        extents, offsets = self.window(choices, x)
        return self.function.inserted(self.sum(choices, self.like(choices / "part", extents)), x, offsets, [1, 1])

    def pad(self, choices, x):
        low = [self.step * choices.number(f"low{dim}", 0, 1) for dim in range(2)]
        extents = [Extent(own.size + 2 * before) if before else own for own, before in zip(x.extents, low, strict=True)]
        return self.function.padded(x, extents, low)

    def gather(self, choices, x):
        """Each element chooses another of its row. That stays on the CPU if the caller gives the tensor."""
        generic = Generic(self.function, x.extents)
        width = x.extents[1].size
        column = generic.op("arith.remui", cast(generic, generic.read(x), "i32", unsigned=True), width)
        row, position, value = (self.function.fresh() for _ in range(3))
        generic.lines += [
            f"{row} = linalg.index 0 : index",
            f"{position} = arith.index_cast {column.name} : i32 to index",
            f"{value} = tensor.extract {x.name}[{row}, {position}] : {x.type}",
        ]
        taken = np.take_along_axis(x.numbers.value, column.numbers.value, 1)
        self.function.has_gather = True
        return self.stored(generic, x.extents, Value(value, Numbers.exactly(self.element, taken)))

    def results(self, choices):
        for at in range(choices.number("steps", 2, 10)):
            own = choices / f"step{at}"
            x = self.tensors[-1] if own.chance("latest", 0.7) else own.pick("from", self.tensors)
            name = own.pick("step", self.steps)
            needs_static = name in ("pad", "transpose") and any(extent.dynamic for extent in x.extents)
            self.tensors.append(getattr(self, "sum" if needs_static else name)(own, x))
        others = [x for at, x in enumerate(self.tensors[1:-1]) if choices.chance(f"returns{at}", self.returned)]
        return others + self.tensors[-1:]


class Layers(Graph):
    """Its tensors are large enough to stay in the memory tiles."""

    types, steps, returned = {"i8": 3, "i16": 2}, STEPS | {"product": 16, "fold": 4, "gather": 0.3}, 0.1
    multiples, widths = {32: 3, 16: 1}, (64, 160)
