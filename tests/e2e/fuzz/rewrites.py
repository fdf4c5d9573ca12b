"""The kinds of op that are rewritten before dispatches are formed: gathers, scatters, scans, argmax and their kin."""

import math
from dataclasses import replace

import numpy as np

from .bodies import PREDICATES, body, cast
from .function import Extent, Generic, Value, listed, literal, tensor_type
from .numbers import Numbers, apply, bits, fold, is_float
from .operands import ELEMENTS, source

FORMS = {"gather": 6, "lookup": 3, "window": 4, "scatter": 5, "halves": 2, "lanes": 3, "repeats": 2}
FORMS |= {"argmax": 5, "scan": 4, "folded": 3, "matched": 3, "butterflies": 2, "crowd": 2, "pixels": 2}
FORMS |= {"extreme": 1, "ranked": 1, "tiles": 2, "subbytes": 2, "winograd": 1, "mirrored": 1, "ones": 1}
FORMS |= {"triangle": 0.5, "backwards": 1, "spread": 1, "stretched": 1.5, "resampled": 2, "numbered": 1}
# The forms whose axis may be dynamic.
ALONG_ANY = {"argmax", "scan", "folded", "matched", "crowd", "extreme", "ones", "stretched", "resampled"}
# For a float and for an integer: how the new value must compare with the best so far.
ORDERS = {
    True: {"ogt": np.greater, "oge": np.greater_equal, "olt": np.less, "ole": np.less_equal},
    False: {"sgt": np.greater, "sge": np.greater_equal, "slt": np.less, "ugt": np.greater, "ule": np.less_equal},
}


class Rewrites:
    """Each form starts from `x`, and works along its dimension `axis`, which is static unless it says otherwise."""

    forms, along_any = FORMS, ALONG_ANY

    def __init__(self, function, choices, extents):
        self.function, self.choices = function, choices
        self.axis = choices.number("axis", 0, len(extents) - 1)
        self.form = choices.pick("form", self.forms)
        self.element = choices.pick("type", ELEMENTS)
        self.extents = list(extents)
        if self.form not in self.along_any and extents[self.axis].dynamic:
            self.extents[self.axis] = Extent(24)

    def results(self):
        return getattr(self, self.form)(self.choices / self.form)

    def along(self, extent):
        return [extent if at == self.axis else own for at, own in enumerate(self.extents)]

    def computed(self, choices, x):
        """`x` or a function of it, which then comes from the NPU."""
        if not choices.chance("computed", 0.5):
            return x
        generic = Generic(self.function, x.extents)
        term = generic.op("arith.negf", generic.read(x)) if is_float(x.element) else generic.read(x)
        return generic.store(x.extents, term if is_float(x.element) else generic.op("arith.xori", term, 5))[0]

    def input(self, choices, extents=None):
        return self.computed(choices, source(self.function, choices, extents or self.extents, self.element))

    def positions(self, choices, extents, limit):
        """A tensor of integers below `limit`, which the caller gives or the NPU computes."""
        element = choices.pick("index type", ["i32", "i64"])
        if choices.chance("computed", 0.5):
            generic = Generic(self.function, [*extents, k := Extent(4)])
            start = self.function.filled(extents, element, 0)
            [sums] = generic.fold(("arith.addi", generic.read(self.function.argument([*extents, k], element)), start))
            generic = Generic(self.function, extents)
            return generic.store(extents, generic.op("arith.remui", generic.read(sums), limit))[0]
        given = self.function.argument(extents, element)
        given.numbers = Numbers.exactly(element, given.numbers.value % limit)
        return given

    def extracted(self, generic, x, index):
        """The element of `x` at the generic's own indices, but at `index` along the axis."""
        names = [self.function.fresh() for _ in range(len(x.extents) + 1)]
        for at, name in enumerate(names[:-1]):
            op = f"arith.index_cast {index.name} : {index.element} to index" if at == self.axis else None
            generic.lines.append(f"{name} = {op or f'linalg.index {at} : index'}")
        generic.lines.append(f"{names[-1]} = tensor.extract {x.name}[{listed(names[:-1])}] : {x.type}")
        return Value(names[-1], x.numbers.moved(lambda x: np.take_along_axis(x, index.numbers.value, self.axis)))

    def gather(self, choices):
        """Places that follow from the loop alone."""
        x, size = self.input(choices), self.extents[self.axis].size
        way = choices.pick("way", ["reverse", "repeat", "roll", "swap", "clamp", "resize", "tile"])
        factor = choices.number("factor", 2, 3)
        count = {"repeat": size * factor, "tile": size * factor, "clamp": size + 3, "resize": size * 3 // 2 + 1}
        extents = self.along(Extent(count.get(way, size)))
        generic = Generic(self.function, extents)
        op, i = generic.op, generic.index(extents[self.axis])
        index = {
            "reverse": lambda: op("arith.addi", op("arith.muli", i, -1), size - 1),
            "repeat": lambda: op("arith.divsi", i, factor),
            "roll": lambda: op("arith.remsi", op("arith.addi", i, size // factor), size),
            "tile": lambda: op("arith.remsi", i, size),
            "swap": lambda: op("arith.xori", i, 1),
            "clamp": lambda: op("arith.maxsi", op("arith.subi", i, 2), 0),
            "resize": lambda: op(
                "arith.fptosi", op("arith.mulf", op("arith.addf", cast(generic, i, "f32"), 0.5), 0.5), to="i32"
            ),
        }[way]()
        value = self.extracted(generic, x, op("arith.minsi", index, size - 1))
        return generic.store(extents, body(generic, choices, value, extents, {0: 3, 1: 1, 2: 1})[-1])

    def lookup(self, choices):
        x, extents = self.input(choices), self.along(Extent(choices.number("count", 1, 40)))
        varying = extents if choices.chance("each element", 0.3) else [extents[self.axis]]
        generic = Generic(self.function, extents)
        index = generic.read(self.positions(choices / "index", varying, self.extents[self.axis].size))
        self.function.has_gather = True
        return generic.store(extents, self.extracted(generic, x, index))

    def window(self, choices):
        """A slice that is read or written at a position that a tensor holds."""
        function, x, size = self.function, self.input(choices), self.extents[self.axis].size
        extents = self.along(Extent(choices.number("length", 1, size) if choices.chance("long", 0.4) else 1))
        position = self.positions(choices / "index", [], size - extents[self.axis].size + 1)
        scalar = function.emit(f"tensor.extract {position.name}[] : {position.type}")
        offset = Value(function.emit(f"arith.index_cast {scalar} : {position.element} to index"), position.numbers)
        offsets, ones = [offset if at == self.axis else 0 for at in range(len(extents))], [1] * len(extents)
        if choices.chance("writes", 0.6):
            return [function.inserted(self.input(choices / "part", extents), x, offsets, ones)]
        return [function.sliced(x, extents, offsets, ones)]

    def scatter(self, choices):
        extents = [Extent(24) if self.extents[0].dynamic else self.extents[0], *self.extents[1:]]
        count = Extent(choices.pick("count", {1: 4, 2: 1, 5: 1, 32: 2}), choices.chance("dynamic count", 0.15))
        x, updates = self.input(choices, extents), self.input(choices / "updates", [count, *extents[1:]])
        places = self.positions(choices / "index", [count], extents[0].size)
        return [self.scattered(x, updates, places, adds=not is_float(self.element) and choices.chance("adds", 0.4))]

    def scattered(self, x, updates, places, adds):
        result = x.numbers.moved(np.array)
        for at, place in enumerate(places.numbers.value):
            result.value[place] = updates.numbers.value[at] + (result.value[place] if adds else 0)
            result.error[place] = updates.numbers.error[at]
        new, old, total = (self.function.fresh() for _ in range(3))
        name = self.function.emit(
            f"iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins({updates.name}, {places.name} : "
            f"{updates.type}, {places.type}) outs({x.name} : {x.type}) {{\n  ^bb0({new}: {x.element}, {old}: "
            f"{x.element}):\n    {f'{total} = arith.addi {new}, {old} : {x.element}' * adds}\n    "
            f"iree_linalg_ext.yield {total if adds else new} : {x.element}\n  }} -> {x.type}"
        )
        return Value(name, Numbers.exactly(x.element, result.value) if adds else result, x.extents)

    def joined(self, parts):
        extents = [*parts[0].extents[:-1], Extent(sum(x.extents[-1].size for x in parts))]
        types = f"({listed(x.type for x in parts)}) -> {tensor_type(extents, parts[0].element)}"
        name = self.function.emit(f"tensor.concat dim({len(extents) - 1}) {listed(x.name for x in parts)} : {types}")
        whole = [x.numbers.moved(np.asarray) for x in parts]
        value, error = (np.concatenate([getattr(x, side) for x in whole], -1) for side in ("value", "error"))
        return Value(name, Numbers(parts[0].element, value, error), extents)

    def mapped(self, choices, x):
        generic = Generic(self.function, x.extents)
        values = body(generic, choices, generic.read(x), x.extents, {0: 1, 1: 2, 2: 1})
        return generic.store(x.extents, cast(generic, values[-1], x.element))[0]

    def halves(self, choices):
        *outer, _ = self.extents
        half = Extent(choices.pick("half", [32, 16, 4, 3]))
        x, zeros = self.input(choices, [*outer, Extent(2 * half.size)]), [0] * len(outer)
        low, high = (
            self.function.sliced(x, [*outer, half], [*zeros, at], [1] * len(x.extents)) for at in (0, half.size)
        )
        return [self.mapped(choices / "whole", self.joined([self.computed(choices / "high", high), low]))]

    def lanes(self, choices):
        """Every second or fourth element is taken out, changed and put back."""
        *outer, _ = self.extents
        count, row = choices.pick("lanes", {2: 4, 4: 1, 3: 1}), Extent(choices.pick("row", [32, 8, 5]))
        x, zeros = self.input(choices, [*outer, Extent(count * row.size)]), [0] * len(outer)
        strides = [1] * len(outer) + [count]
        parts = [self.function.sliced(x, [*outer, row], [*zeros, at], strides) for at in range(count)]
        result = self.function.empty(x.extents, x.element)
        for at, part in enumerate(reversed(parts)):
            result = self.function.inserted(self.mapped(choices / at, part), result, [*zeros, at], strides)
        return [result]

    def repeats(self, choices):
        """Each matrix on the right serves a group of those on the left."""
        function, element = self.function, choices.pick("factors", ["f32", "i8", "bf16"])
        total = "i32" if element == "i8" else "f32"
        groups, each, n, k = (
            Extent(choices.number(x, 1, most)) for x, most in zip("ghnk", (3, 3, 40, 40), strict=True)
        )
        m, batch = self.extents[0] if self.extents[0].dynamic else Extent(7), Extent(groups.size * each.size)
        generic = Generic(function, [groups, each, k, n])
        [copies] = generic.store(generic.loops, generic.read(function.argument([groups, k, n], element)))
        name = function.emit(
            f"tensor.collapse_shape {copies.name} [[0, 1], [2], [3]] : {copies.type} "
            f"into {tensor_type([batch, k, n], element)}"
        )
        right = Value(name, copies.numbers.moved(lambda x: x.reshape(-1, k.size, n.size)), [batch, k, n])
        generic = Generic(function, [batch, m, n, k])
        factors = [generic.read(function.argument([batch, m, k], element)), generic.read(right)]
        start = function.filled([batch, m, n], total, 0)
        return [generic.contract(*(cast(generic, x, total) for x in factors), start, "linalg.batch_matmul")]

    def across(self):
        return [own for at, own in enumerate(self.extents) if at != self.axis]

    def folded(self, choices):
        """A sum that its body spells as a difference, as a chain, or under a condition."""
        element = "f32" if is_float(self.element) else self.element
        kind, generic = "f" if is_float(element) else "i", Generic(self.function, self.extents)
        x, y = (generic.read(self.function.argument(self.extents, element)) for _ in "xy")
        way = choices.pick("way", ["difference", "chain", "condition"])
        zero, holds = generic.constant(0, element), generic.op(f"arith.{PREDICATES[kind == 'f'][0]}", y, 0)
        term = {
            "difference": lambda: generic.op(f"arith.sub{kind}", zero, x),
            "chain": lambda: generic.op(f"arith.add{kind}", x, y),
            "condition": lambda: generic.op("arith.select", holds, x, zero),
        }[way]()
        if way == "chain" and kind == "f":
            # Either addend may meet the running sum first.
            term.numbers.error += 2.0**-22 * (abs(x.numbers.value) + abs(y.numbers.value))
        spelling = {
            "difference": [f"arith.sub{kind} TOTAL, {x.name}"],
            "chain": [f"arith.add{kind} TOTAL, {x.name}", f"arith.add{kind} {y.name}, LAST"],
            "condition": [f"arith.add{kind} TOTAL, {x.name}", f"arith.select {holds.name}, LAST, TOTAL"],
        }[way]
        start = self.function.argument(self.across(), element)
        first = start.numbers.moved(lambda x: np.expand_dims(x, self.axis))
        return [generic.spelt(start, spelling, fold(f"arith.add{kind}", term.numbers, (self.axis,), first))]

    def matched(self, choices):
        """The first or the last element for which a condition holds."""
        function, is_first = self.function, choices.chance("first", 0.5)
        element, generic = "i32" if is_first else self.element, Generic(function, self.extents)
        x = generic.read(function.argument(self.extents, element))
        holds = generic.op("arith.cmpi sge,", generic.read(function.argument(self.extents, "i8")), 100)
        start = function.filled(self.across(), element, choices.pick("start", [-1, -1, 3]))
        kept = start.numbers.value
        for new, chosen in zip(*(np.moveaxis(own.numbers.value, self.axis, 0) for own in (x, holds)), strict=True):
            kept = np.where((chosen != 0) & ((kept == -1) | (not is_first)), new, kept)
        lines = [f"arith.select {holds.name}, {x.name}, TOTAL"]
        if is_first:
            generic.lines.append(f"%blank = arith.cmpi eq, TOTAL, {generic.constant(-1, element).name} : {element}")
            lines += ["arith.select %blank, LAST, TOTAL"]
        return [generic.spelt(start, lines, Numbers.exactly(element, np.expand_dims(kept, self.axis)))]

    def butterflies(self, choices):
        """One stage of an FFT."""
        function, stage = self.function, choices.number("stage", 1, 5)
        half, blocks = 2 ** (stage - 1), choices.pick("blocks", [1, 2, 8])
        extents = [*self.extents[:-1][:2], Extent(2 * half * blocks)]
        parts = [function.argument(extents, "f32") for _ in "ri"]
        twiddles = [function.argument([Extent(half)], "f32") for _ in "ri"] * choices.chance("twiddles", 0.7)
        cosine, sine = [x.numbers for x in twiddles] or [
            Numbers.exactly("f32", of(-np.pi * np.arange(half) / half)) for of in (np.cos, np.sin)
        ]
        (a, c), (b, d) = (
            [x.numbers.moved(lambda x, at=at: x.reshape(-1, 2, half)[:, at]) for at in (0, 1)] for x in parts
        )

        def op(name, *operands):
            return apply(f"arith.{name}", "f32", *operands)

        turned = [op("subf", op("mulf", cosine, c), op("mulf", sine, d))]
        turned += [op("addf", op("mulf", cosine, d), op("mulf", sine, c))]
        names, ins = [function.fresh() for _ in parts], [function.emit(f"arith.constant {stage} : index")]
        types, shape = listed(x.type for x in parts), [x.size for x in extents]
        ins = f"{listed(ins + [x.name for x in twiddles])} : {listed(['index'] + [x.type for x in twiddles])}"
        outs = f"{listed(x.name for x in parts)} : {types}"
        function.lines.append(f"{listed(names)} = iree_linalg_ext.fft ins({ins}) outs({outs}) : {types}")
        results = []
        for name, first, second in zip(names, (a, b), turned, strict=True):
            sides = [op(own, first, second).moved(np.asarray) for own in ("addf", "subf")]
            value, error = (np.stack([getattr(x, of) for x in sides], 1).reshape(shape) for of in ("value", "error"))
            results.append(Value(name, Numbers("f32", value, error), extents))
        return results

    def crowd(self, choices):
        """A body with more operands, or more code, than a core has room for."""
        generic = Generic(self.function, self.extents)
        x = generic.read(self.input(choices))
        return generic.store(self.extents, body(generic, choices, x, self.extents, {20: 2, 40: 1})[-1])

    def pixels(self, choices):
        """The caller's narrow tensor with short, odd rows, which are read across."""
        element = choices.pick("narrow", ["i8", "bf16", "i16"])
        extents = [Extent(choices.number("count", 30, 70)), Extent(choices.number("width", 48, 64))]
        extents += [Extent(choices.pick("row", [3, 5, 7]))]
        generic = Generic(self.function, turned := choices.shuffled("order", extents, 0.9))
        x = generic.read(self.function.argument(extents, element))
        return generic.store(turned, body(generic, choices, x, turned, {0: 1, 1: 1})[-1])

    def tied(self, choices):
        """An input with many equal values, and perhaps NaNs and infinities."""
        x = self.function.argument(self.extents, self.element)
        values = np.rint(x.numbers.value * 2) + 0 if is_float(x.element) else x.numbers.value % 9 - 4
        if is_float(x.element) and choices.chance("specials", 0.5):
            values = np.select([values == 4, values == -4, values == -3], [np.nan, np.inf, -np.inf], values)
        x.numbers = Numbers.exactly(x.element, values)
        return x

    def extreme(self, choices, orders=ORDERS[True]):
        """The greatest or the least float. A NaN never wins one of the default `orders`."""
        self.element = self.element if is_float(self.element) else "f32"
        order, generic = choices.pick("order", list(orders)), Generic(self.function, self.extents)
        x, start = generic.read(self.tied(choices)), self.function.argument(self.across(), self.element)
        best = start.numbers.value
        for new in np.moveaxis(x.numbers.value, self.axis, 0):
            best = np.where(orders[order](new, best), new, best)
        generic.lines.append(f"%wins = arith.cmpf {order}, {x.name}, TOTAL : {x.element}")
        result = Numbers.exactly(x.element, np.expand_dims(best, self.axis))
        return [generic.spelt(start, [f"arith.select %wins, {x.name}, TOTAL"], result)]

    def ranked(self, choices):
        """An argmax whose indices are data, of which the least or the greatest settles a tie."""
        self.element, op = "i32", choices.pick("ties", ["minsi", "maxsi", "minui", "maxui"])
        generic, kept = Generic(self.function, self.extents), self.across()
        x, ranks = generic.read(self.tied(choices)), generic.read(self.function.argument(self.extents, "i32"))
        best, at = (generic.running(self.function.filled(kept, "i32", start)) for start in (-2, 7))
        top, where = best.numbers.value, at.numbers.value
        for position in range(self.extents[self.axis].size):
            new, rank = (np.take(own.numbers.value, [position], self.axis) for own in (x, ranks))
            settled = apply(f"arith.{op}", "i32", Numbers.exactly("i32", rank), Numbers.exactly("i32", where)).value
            top, where = np.maximum(new, top), np.select([new == top, new > top], [settled, rank], where)
        wins, ties = (generic.op(f"arith.cmpi {order},", x, best) for order in ("sge", "eq"))
        otherwise = generic.op("arith.select", wins, ranks, at)
        ends = [generic.op("arith.select", wins, x, best)]
        ends += [generic.op("arith.select", ties, generic.op(f"arith.{op}", ranks, at), otherwise)]
        return generic.finish(
            [Value(a.name, Numbers.exactly("i32", b)) for a, b in zip(ends, (top, where), strict=True)]
        )

    def tiles(self, choices):
        """A pack that pads, and an unpack of it that cuts."""
        function, size = self.function, self.extents[self.axis].size
        x, tile = self.input(choices), choices.pick("tile", [8, 4, 16, 3])
        count, zero = -(-size // tile), function.emit(f"arith.constant {literal(0, x.element)} : {x.element}")
        empty = function.empty([*self.along(Extent(count)), Extent(tile)], x.element)
        layout = f"inner_dims_pos = [{self.axis}] inner_tiles = [{tile}]"
        pack = f"linalg.pack {x.name} padding_value({zero} : {x.element}) {layout} into {empty.name}"

        def tiled(x):
            x = np.moveaxis(x, self.axis, -1)
            x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count * tile - size)])
            return np.moveaxis(x.reshape(*x.shape[:-1], count, tile), -2, self.axis)

        def plain(x):
            x = np.moveaxis(x, self.axis, -2)
            return np.moveaxis(x.reshape(*x.shape[:-2], -1)[..., :size], -1, self.axis)

        packed = Value(function.emit(f"{pack} : {x.type} -> {empty.type}"), x.numbers.moved(tiled), empty.extents)
        if choices.chance("only packs", 0.5):
            return [packed]
        packed, empty = self.mapped(choices, packed), function.empty(x.extents, x.element)
        name = function.emit(f"linalg.unpack {packed.name} {layout} into {empty.name} : {packed.type} -> {x.type}")
        return [Value(name, packed.numbers.moved(plain), x.extents)]

    def subbytes(self, choices):
        """A map on packed bits, `i2` or `i4`, whose bytes the caller gives and gets."""
        function, width = self.function, choices.pick("bits", [1, 4, 2])
        rows, columns = 8 * choices.number("rows", 1, 5), choices.pick("columns", [8, 64, 5, 36])
        of = f"tensor<{rows}x{columns}xi{width}{', #iree_encoding.packed_storage' * (width == 1)}>"
        x, y = (function.argument([Extent(rows * columns * width // 8)], "i8") for _ in "xy")
        op, result = choices.pick("op", ["xori", "andi"] + ["addi", "muli"] * (width > 1)), 0
        for shift in range(0, 8, width):
            a, b = (Numbers.exactly("i32", own.numbers.value >> shift) for own in (x, y))
            result |= (apply(f"arith.{op}", "i32", a, b).value & (2**width - 1)) << shift
        a, b = (function.emit(f"flow.tensor.bitcast {own.name} : {own.type} -> {of}") for own in (x, y))
        empty = function.emit(f"tensor.empty() : {of}")
        name = function.emit(f"linalg.map {{ arith.{op} }} ins({a}, {b} : {of}, {of}) outs({empty} : {of})")
        name = function.emit(f"flow.tensor.bitcast {name} : {of} -> {x.type}")
        return [Value(name, Numbers.exactly("i8", result), x.extents)]

    def winograd(self, choices):
        """A 3x3 convolution of each channel by itself, through Winograd's three transforms."""
        function, first = self.function, choices.chance("channels first", 0.5)
        if function.precision != "exact":
            return self.ones(choices)
        height, width, depth = (choices.number(name, 3, 20) for name in ("height", "width", "channels"))
        counts, sides = [-(-(side - 2) // 6) for side in (height, width)], [2, 3] if first else [1, 2]

        def ordered(*sizes):
            return [sizes[at] for at in ([0, 3, 1, 2] if first else range(4))]

        def transform(stage, dims, x, shape):
            empty = function.empty([*map(Extent, shape)], "f32")
            op = f"iree_linalg_ext.winograd.{stage}_transform output_tile_size(6) kernel_size(3) {dims}"
            return replace(empty, name=function.named(op, [x], (empty, None)).name)

        shapes = ordered(1, height, width, depth), [3, 3, depth, 1]
        function.has_specials = False
        x, w = (function.argument([*map(Extent, shape)], "f32") for shape in shapes)
        tiles = transform("input", f"image_dimensions({sides})", x, [8, 8, 1, *counts, depth])
        filters = transform("filter", "kernel_dimensions([0, 1])", w, [8, 8, depth, 1])
        generic, (a, b, one, _, _, c) = Generic(function, tiles.extents), tiles.extents
        product = generic.op("arith.mulf", generic.read(tiles), generic.read(filters, [a, b, c, one]))
        shape = ordered(1, *(6 * count for count in counts), depth)
        result = transform("output", f"image_dimensions({sides})", generic.store(tiles.extents, product)[0], shape)
        picture = np.moveaxis(x.numbers.value, 1, 3) if first else x.numbers.value
        picture = np.pad(picture, [(0, 0), (0, 6 * counts[0] + 2 - height), (0, 6 * counts[1] + 2 - width), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(picture, (3, 3), (1, 2))
        want = np.einsum("nhwcij,ijc->nchw" if first else "nhwcij,ijc->nhwc", windows, w.numbers.value[..., 0])
        # The transforms' entries reach 32, and their terms cancel.
        return [replace(result, numbers=Numbers("f32", want, np.full(want.shape, 2e-3)))]

    def mirrored(self, _):
        """Complex numbers that are read backwards."""
        function, size = self.function, self.extents[self.axis].size
        generic = Generic(function, self.extents)
        parts = [function.argument(self.extents, "f32") for _ in "ri"]
        pairs = tensor_type(self.extents, "complex<f32>")
        sizes = listed(function.size(own) for own in self.extents if own.dynamic)
        empty = function.emit(f"tensor.empty({sizes}) : {pairs}")
        ins = f"ins({listed(x.name for x in parts)} : {listed(x.type for x in parts)})"
        joined = function.emit(f"linalg.map {{ complex.create }} {ins} outs({empty} : {pairs})")
        index = generic.op("arith.addi", generic.op("arith.muli", generic.index(self.extents[self.axis]), -1), size - 1)
        real, imaginary = (self.extracted(generic, x, index) for x in parts)
        for x, value, part in zip(parts, (real, imaginary), ("re", "im"), strict=True):
            old = next(line for line in generic.lines if line.startswith(f"{value.name} = "))
            new = old.replace(value.name, f"%{part}", 1).replace(f"{x.name}[", f"{joined}[").replace(x.type, pairs)
            generic.lines[generic.lines.index(old)] = f"{new}  {value.name} = complex.{part} %{part} : complex<f32>"
        return generic.store(self.extents, generic.op("arith.subf", real, imaginary))

    def triangle(self, choices):
        """A mask over more elements than a table of indices holds."""
        extents = [Extent(choices.number("rows", 1030, 1100)), Extent(choices.number("columns", 1020, 1100))]
        generic = Generic(self.function, extents)
        x = generic.read(self.function.argument(extents, self.element))
        is_kept = generic.op("arith.cmpi sge,", *map(generic.index, extents))
        return generic.store(extents, generic.op("arith.select", is_kept, x, generic.constant(0, self.element)))

    def backwards(self, choices):
        """A part of a long dimension, from its end."""
        size = choices.number("length", 257, 20000)
        last = size - 1 - choices.number("skipped", 0, 3)
        self.axis, across = choices.number("axis", 0, 1), Extent(choices.number("across", 1, 12))
        self.extents = [across, across]
        x = self.input(choices, self.along(Extent(size)))
        extents = self.along(Extent(last + 1 - choices.number("left", 0, 3)))
        generic = Generic(self.function, extents)
        index = generic.op("arith.addi", generic.op("arith.muli", generic.index(extents[self.axis]), -1), last)
        return generic.store(extents, self.extracted(generic, x, index))

    def stretched(self, choices):
        """A dynamic dimension that is resized to the nearest neighbours, by a whole factor."""
        function, factor = self.function, choices.number("factor", 2, 4)
        short = Extent(self.extents[self.axis].size, dynamic=True)
        x, long = self.input(choices, self.along(short)), Extent(short.size * factor, dynamic=True)
        by = function.emit(f"arith.constant {factor} : index")
        function.sizes[long] = function.emit(f"arith.muli {function.size(short)}, {by} : index")
        generic = Generic(function, self.along(long))
        op, i = generic.op, generic.index(long)
        if choices.chance("in floats", 0.6):
            centre = op("arith.addf", cast(generic, i, "f32"), 0.5)
            index = op("arith.fptosi", op("arith.divf", centre, factor), to="i32")
        else:
            index = op("arith.divsi", i, factor)
        value = self.extracted(generic, x, index)
        return generic.store(generic.loops, body(generic, choices, value, generic.loops, {0: 3, 1: 1})[-1])

    def resampled(self, choices):
        """A dimension that is dynamic or long is resized by a ratio, to the nearest neighbours or from two."""
        function, (up, down) = self.function, choices.pick("ratio", [(3, 2), (1, 2), (2, 3), (2, 1), (5, 4), (1, 3)])
        dynamic = choices.chance("dynamic", 0.7)
        old = (
            Extent(self.extents[self.axis].size + down, True) if dynamic else Extent(choices.number("length", 65, 1500))
        )
        x, new = self.input(choices, self.along(old)), Extent(old.size * up // down, dynamic)
        last = old.size - 1
        if dynamic:
            times, parts, one = (function.emit(f"arith.constant {own} : index") for own in (up, down, 1))
            product = function.emit(f"arith.muli {function.size(old)}, {times} : index")
            function.sizes[new] = function.emit(f"arith.divui {product}, {parts} : index")
            index = function.emit(f"arith.subi {function.size(old)}, {one} : index")
            last = Value(function.emit(f"arith.index_cast {index} : index to i32"), Numbers.exactly("i32", last))
        generic = Generic(function, self.along(new))
        op, i = generic.op, generic.index(new)
        index = op("arith.divsi", op("arith.muli", i, down), up)
        value = self.extracted(generic, x, index)
        if choices.chance("from two", 0.5):
            other = self.extracted(generic, x, op("arith.minsi", op("arith.addi", index, 1), last))
            value = op("arith.subf" if is_float(self.element) else "arith.xori", value, other)
        return generic.store(generic.loops, body(generic, choices, value, generic.loops, {0: 3, 1: 1})[-1])

    def numbered(self, choices):
        """The indices of a dynamic loop that may be longer than their table."""
        long = Extent(choices.number("length", 1500, 9000), dynamic=True)
        extents = [Extent(choices.number("across", 1, 5))]
        extents.insert(choices.number("axis", 0, 1), long)
        generic = Generic(self.function, extents)
        x = generic.read(self.function.argument(extents, "i32"))
        return generic.store(extents, generic.op("arith.subi", x, generic.index(long)))

    def spread(self, choices):
        """A long sum over two loops, of differences from a value for each result."""
        element = "f32" if is_float(self.element) else "i32"
        kind, kept = "f" if is_float(element) else "i", Extent(choices.pick("results", [1, 3, 12]))
        extents = [Extent(choices.number(name, 60, 260)) for name in ("rows", "columns")]
        extents.insert(choices.number("kept", 0, 2), kept)
        generic = Generic(self.function, extents)
        x, centre = (generic.read(self.function.argument(own, element)) for own in (extents, [kept]))
        term = generic.op(f"arith.sub{kind}", x, centre)
        return generic.fold((f"arith.add{kind}", term, self.function.filled([kept], element, 0)))

    def ones(self, choices):
        """A fill of 64 bits, which is no word repeated."""
        return [self.function.filled(self.extents, "i64", choices.pick("value", [1, -2, 2**40 + 5]))]

    def argmax(self, choices):
        function, x, element = self.function, self.tied(choices), self.element
        order = choices.pick("order", list(ORDERS[is_float(element)]))
        style = choices.pick("style", ["compare", "select"] + ["extreme", "nan wins"] * is_float(element))
        kept, index = self.across(), "i32"
        start = choices.pick("start", [-math.inf if "g" in order else math.inf, 1] if is_float(element) else [-3, 2])
        starts = [function.filled(kept, element, start), function.filled(kept, index, 0)]
        best, at = (own.numbers.value for own in starts)
        mask = np.uint64(2 ** bits(element) - 1)
        key = (lambda x: np.asarray(x).astype("u8") & mask) if order[0] == "u" else np.asarray
        for position, new in enumerate(np.moveaxis(x.numbers.value, self.axis, 0)):
            wins = ORDERS[is_float(element)][order](key(new), key(best))
            wins = wins | (np.isnan(new) & ~np.isnan(best)) if style == "nan wins" else wins
            best, at = np.where(wins | (np.isnan(new) & (style == "extreme")), new, best), np.where(wins, position, at)

        kind, names = "f" if is_float(element) else "i", [function.fresh() for _ in starts]
        lines = [f"%wins = arith.cmp{kind} {order}, %new, %best : {element}"]
        if style == "nan wins":
            lines = [lines[0].replace("%wins", "%beats"), f"%nan = arith.cmpf uno, %new, %new : {element}"]
            lines += [f"%number = arith.cmpf ord, %best, %best : {element}", "%first = arith.andi %nan, %number : i1"]
            lines += ["%wins = arith.ori %beats, %first : i1"]
        types = listed(own.type for own in starts)
        operands = f"ins({x.name} : {x.type}) outs({listed(own.name for own in starts)} : {types})"
        if style == "compare":
            head, arguments = f"iree_linalg_ext.arg_compare dimension({self.axis})", ""
            lines += ["iree_linalg_ext.yield %wins : i1"]
        else:
            dims = [f"d{at}" for at in range(len(x.extents))]
            maps = [dims, *[dims[: self.axis] + dims[self.axis + 1 :]] * 2]
            maps = listed(f"affine_map<({listed(dims)}) -> ({listed(own)})>" for own in maps)
            kinds = listed('"reduction"' if at == self.axis else '"parallel"' for at in range(len(dims)))
            head, arguments = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}", ", %at: i32"
            choice = f"{'max' if 'g' in order else 'min'}imumf" if style == "extreme" else "select %wins,"
            lines += [f"%index = linalg.index {self.axis} : index", "%here = arith.index_cast %index : index to i32"]
            lines += [f"%top = arith.{choice} %new, %best : {element}", "%where = arith.select %wins, %here, %at : i32"]
            lines, types = [*lines, f"linalg.yield %top, %where : {element}, i32"], f"({types})"
        function.lines += [
            f"{listed(names)} = {head} {operands} {{",
            f"^bb0(%new: {element}, %best: {element}{arguments}):",
        ]
        function.lines += [*(f"  {line}" for line in lines), f"}} -> {types}"]
        results = [Numbers.exactly(element, best), Numbers.exactly(index, at)]
        results = [Value(name, numbers, kept) for name, numbers in zip(names, results, strict=True)]
        return results if choices.chance("both", 0.5) else results[1:]

    def scan(self, choices):
        function, x = self.function, self.input(choices)
        op = choices.pick(
            "op", {"addf": 3, "maximumf": 1} if is_float(x.element) else {"addi": 3, "minsi": 1, "muli": 1}
        )
        inclusive = choices.chance("inclusive", 0.7)
        start = function.argument(self.across(), x.element)
        first = start.numbers.moved(lambda x: np.expand_dims(x, self.axis))
        neutral = {"addf": 0, "addi": 0, "muli": 1, "maximumf": -math.inf, "minsi": 2 ** (bits(x.element) - 1) - 1}[op]
        first = Numbers.exactly(x.element, np.full(first.value.shape, neutral)) if inclusive else first

        def upto(end):
            terms = x.numbers.moved(lambda x: np.take(x, range(end), self.axis))
            return (fold(f"arith.{op}", terms, (self.axis,), first) if end else first).moved(np.asarray)

        ends = [upto(end + inclusive) for end in range(x.extents[self.axis].size)]
        value, error = (np.concatenate([getattr(x, side) for x in ends], self.axis) for side in ("value", "error"))
        function.has_narrow_sum |= op == "addf" and x.element != "f32"
        empty, a, b, c = function.empty(x.extents, x.element), *(function.fresh() for _ in range(3))
        names = function.fresh(), function.fresh()
        function.lines += [
            f"{listed(names)} = iree_linalg_ext.scan dimension({self.axis}) inclusive({str(inclusive).lower()})",
            f"    ins({x.name} : {x.type}) outs({empty.name}, {start.name} : {x.type}, {start.type}) {{",
            f"^bb0({a}: {x.element}, {b}: {x.element}):",
            f"  {c} = arith.{op} {a}, {b} : {x.element}",
            f"  iree_linalg_ext.yield {c} : {x.element}",
            f"}} -> {x.type}, {start.type}",
        ]
        # Two levels of blocks round a narrow sum twice more.
        numbers = Numbers(x.element, value, error * 3)
        return [Value(names[0], numbers, x.extents)]
