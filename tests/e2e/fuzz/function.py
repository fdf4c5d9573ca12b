"""Writes an MLIR function and evaluates it at once, so every value has both a name and its expected numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from . import numbers
from .numbers import DTYPES, Numbers, is_float


@dataclass(frozen=True, eq=False)
class Extent:
    """A size, which the IR shows as `?` if it is dynamic. It also names a loop, so it is equal only to itself."""

    size: int
    dynamic: bool = False


@dataclass
class Value:
    name: str
    numbers: Numbers
    # None for a scalar.
    extents: list | None = None
    # The numbers of a float product's operands.
    factors: tuple = ()

    @property
    def element(self):
        return self.numbers.element

    @property
    def type(self):
        return self.element if self.extents is None else tensor_type(self.extents, self.element)


def tensor_type(extents, element):
    return f"tensor<{''.join('?x' if x.dynamic else f'{x.size}x' for x in extents)}{element}>"


def listed(items):
    return ", ".join(map(str, items))


def literal(value, element):
    if not is_float(element):
        return str(int(value))
    raw = np.array(value, DTYPES[element])
    return f"{float(raw):.8e}" if math.isfinite(value) else f"0x{int(raw.view(f'u{raw.itemsize}')):X}"


class Function:
    def __init__(self, name, seed, precision, coarse):
        """With `coarse`, float inputs are sixteenths, of which a lossy `precision` loses nothing."""
        self.name, self.seed, self.precision, self.coarse = name, seed, precision, coarse
        self.arguments, self.results, self.lines, self.count = [], [], [], 0
        # Where each dynamic extent can be read.
        self.sizes = {}
        self.has_narrow_sum = False
        # Whether large inputs hold an infinity and a NaN, which must not reach results that do not depend on them.
        self.has_specials = False
        # Whether the offsets of slices are known only at run time.
        self.hides_offsets = False
        self.has_gather = False
        # Whether the user has put all ops into one dispatch.
        self.is_formed = False

    def fresh(self):
        self.count += 1
        return f"%{self.count - 1}"

    def emit(self, text):
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def text(self, may_form=True):
        parameters = listed(f"{x.name}: {x.type}" for x in self.arguments)
        types = listed(x.type for x in self.results)
        lines = [*self.lines, f"return {listed(x.name for x in self.results)} : {types}"]
        if may_form and self.is_formed and "?" not in types:
            names = listed(f"%formed{at}" for at in range(len(self.results)))
            region = [f"{names} = flow.dispatch.region -> ({types}) {{", *lines[:-1], f"flow.{lines[-1]}", "}"]
            lines = [*region, f"return {names} : {types}"]
        body = "\n  ".join(lines)
        return f"func.func @{self.name}({parameters}) -> ({types}) {{\n  {body}\n}}\n"

    def random(self, extents, element):
        shape, rng = [x.size for x in extents], np.random.default_rng([self.seed, self.count, len(self.arguments)])
        if is_float(element):
            values = rng.standard_normal(shape)
            values = np.rint(values * 16).clip(-63, 63) / 16 if self.coarse else values
            if self.has_specials and values.size > 100 and self.precision != "bfp16":
                values.flat[[rng.integers(values.size), rng.choice([0, -1])]] = rng.permutation([np.inf, np.nan])
            return Numbers.exactly(element, values)
        return Numbers.exactly(element, rng.integers(*((0, 2) if element == "i1" else (-(2**63), 2**63)), shape))

    def argument(self, extents, element):
        value = Value(f"%arg{len(self.arguments)}", self.random(extents, element), list(extents))
        self.arguments.append(value)
        for dim, extent in enumerate(extents):
            if extent.dynamic and extent not in self.sizes:
                position = self.emit(f"arith.constant {dim} : index")
                self.sizes[extent] = self.emit(f"tensor.dim {value.name}, {position} : {value.type}")
        return value

    def weights(self, extents, element):
        values = self.random(extents, element)
        data = values.value.astype(DTYPES[element]).tobytes().hex().upper()
        return Value(self.emit(f'arith.constant dense<"0x{data}"> : {tensor_type(extents, element)}'), values, extents)

    def size(self, extent):
        if extent.dynamic and extent not in self.sizes:
            self.argument([extent], "i8")
        return self.sizes[extent] if extent.dynamic else extent.size

    def reach(self, steps):
        """The extent that windows cover, given the step of each of their loops."""
        size = 1 + sum((x.size - 1) * by for x, by in steps.items())
        return Extent(size, any(x.dynamic for x in steps))

    def empty(self, extents, element):
        sizes = listed([self.size(x) for x in extents if x.dynamic])
        name = self.emit(f"tensor.empty({sizes}) : {tensor_type(extents, element)}")
        return Value(name, Numbers.exactly(element, np.zeros([x.size for x in extents])), extents)

    def filled(self, extents, element, value):
        scalar, empty = self.emit(f"arith.constant {literal(value, element)} : {element}"), self.empty(extents, element)
        name = self.emit(f"linalg.fill ins({scalar} : {element}) outs({empty.name} : {empty.type}) -> {empty.type}")
        return Value(name, Numbers.exactly(element, np.full(empty.numbers.value.shape, value)), extents)

    def _opaque(self, number):
        return self.emit(f"util.optimization_barrier {self.emit(f'arith.constant {number} : index')} : index")

    def _window(self, extents, offsets, strides):
        """An offset is a number, or a value of the program."""
        shown = [
            x.name if isinstance(x, Value) else self._opaque(x) if x and self.hides_offsets else x for x in offsets
        ]
        offsets = [int(x.numbers.value) if isinstance(x, Value) else x for x in offsets]
        text = f"[{listed(shown)}] [{listed([self.size(x) for x in extents])}] [{listed(strides)}]"
        return text, tuple(
            slice(o, o + (x.size - 1) * s + 1, s) for x, o, s in zip(extents, offsets, strides, strict=True)
        )

    def sliced(self, whole, extents, offsets, strides):
        text, window = self._window(extents, offsets, strides)
        name = self.emit(
            f"tensor.extract_slice {whole.name}{text} : {whole.type} to {tensor_type(extents, whole.element)}"
        )
        return Value(name, whole.numbers.moved(lambda x: x[window]), extents)

    def inserted(self, part, whole, offsets, strides):
        text, window = self._window(part.extents, offsets, strides)
        name = self.emit(f"tensor.insert_slice {part.name} into {whole.name}{text} : {part.type} into {whole.type}")
        result = whole.numbers.moved(np.array)
        result.value[window], result.error[window] = part.numbers.value, part.numbers.error
        return Value(name, result, whole.extents)

    def padded(self, inner, extents, low):
        """`inner` inside a border of zeros."""
        high = [outer.size - x.size - before for outer, x, before in zip(extents, inner.extents, low, strict=True)]
        zero = self.emit(f"arith.constant {literal(0, inner.element)} : {inner.element}")
        indices = listed(f"{self.fresh()}: index" for _ in extents)
        name = self.emit(
            f"tensor.pad {inner.name} low{low} high{high} {{\n  ^bb0({indices}):\n    tensor.yield {zero} : "
            f"{inner.element}\n  }} : {inner.type} to {tensor_type(extents, inner.element)}"
        )
        return Value(name, inner.numbers.moved(lambda x: np.pad(x, list(zip(low, high, strict=True)))), extents)

    def flattened(self, x):
        extents = [Extent(x.numbers.value.size)]
        groups = [list(range(len(x.extents)))]
        name = self.emit(f"tensor.collapse_shape {x.name} {groups} : {x.type} into {tensor_type(extents, x.element)}")
        return Value(name, x.numbers.moved(np.ravel), extents)

    def expanded(self, x, extents):
        shape, groups = [x.size for x in extents], [list(range(len(extents)))]
        types = f"{x.type} into {tensor_type(extents, x.element)}"
        name = self.emit(f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {types}")
        return Value(name, x.numbers.moved(lambda x: x.reshape(shape)), extents)

    def packed(self, x, tiles):
        """A matrix in tiles, which divide its extents."""
        shape = [extent.size // tile for extent, tile in zip(x.extents, tiles, strict=True)] + tiles
        empty = self.empty([*map(Extent, shape)], x.element)
        layout = f"inner_dims_pos = [0, 1] inner_tiles = {tiles}"
        name = self.emit(f"linalg.pack {x.name} {layout} into {empty.name} : {x.type} -> {empty.type}")
        split = [shape[0], tiles[0], shape[1], tiles[1]]
        return Value(name, x.numbers.moved(lambda x: x.reshape(split).transpose(0, 2, 1, 3)), empty.extents)

    def named(self, op, inputs, result_of):
        """A named op on `inputs`, with the output and the numbers of the generic that would compute the same."""
        output, expected = result_of
        ins = f"ins({listed(x.name for x in inputs)} : {listed(x.type for x in inputs)})"
        return Value(
            self.emit(f"{op} {ins} outs({output.name} : {output.type}) -> {output.type}"), expected, output.extents
        )


class Generic:
    """One `linalg.generic`. Its scalars' numbers have one axis for each loop, of length 1 where they do not vary."""

    def __init__(self, function, loops):
        self.function, self.loops = function, list(loops)
        self.inputs, self.outputs, self.lines = [], [], []

    def _operand(self, side, tensor, subscripts):
        """A subscript is a loop, or a dictionary from loops to their factors."""
        subscripts = [s if isinstance(s, dict) else {s: 1} for s in subscripts]
        places = tuple(sum(self._counter(loop) * factor for loop, factor in s.items()) for s in subscripts)
        seen = tensor.numbers.moved(lambda x: x[places] if places else x.reshape([1] * len(self.loops)))
        scalar = Value(self.function.fresh(), seen)
        terms = [[f"d{self.loops.index(x)}" + f" * {by}" * (by != 1) for x, by in s.items()] for s in subscripts]
        dims = listed(f"d{at}" for at in range(len(self.loops)))
        side.append((tensor, scalar, f"affine_map<({dims}) -> ({listed(map(' + '.join, terms))})>"))
        return scalar

    def _counter(self, loop):
        return np.arange(loop.size).reshape([loop.size if other is loop else 1 for other in self.loops])

    def _emit(self, text, result):
        name = self.function.fresh()
        self.lines.append(f"{name} = {text}")
        return Value(name, result)

    def read(self, tensor, subscripts=None):
        return self._operand(self.inputs, tensor, tensor.extents if subscripts is None else subscripts)

    def running(self, start):
        return self._operand(self.outputs, start, start.extents)

    def constant(self, value, element):
        result = Numbers.exactly(element, np.full([1] * len(self.loops), value))
        return self._emit(f"arith.constant {literal(value, element)} : {element}", result)

    def index(self, loop):
        counter = self._emit(f"linalg.index {self.loops.index(loop)} : index", None)
        return self._emit(
            f"arith.index_cast {counter.name} : index to i32", Numbers.exactly("i32", self._counter(loop))
        )

    def op(self, op, *operands, to=None):
        """A number among the operands is a constant of the first one's type."""
        operands = [x if isinstance(x, Value) else self.constant(x, operands[0].element) for x in operands]
        source = operands[-1].element
        result = numbers.apply(op, to or ("i1" if "cmp" in op else source), *(x.numbers for x in operands))
        value = self._emit(f"{op} {listed(x.name for x in operands)} : {source}{f' to {to}' if to else ''}", result)
        return replace(value, factors=tuple(x.numbers for x in operands)) if op == "arith.mulf" else value

    def store(self, extents, *scalars):
        """Ends a generic without reductions."""
        for scalar in scalars:
            self._operand(self.outputs, self.function.empty(extents, scalar.element), extents)
        return self.finish(scalars)

    def fold(self, *folds):
        """Ends a reduction, with an operation, a term and a start for each result."""
        totals = []
        for op, term, start in folds:
            total = self.running(start)
            summed = term.numbers
            # A body that happens to end in a product makes a contraction, whose inputs a lossy precision rounds.
            if op == "arith.addf" and term.factors and len(folds) == 1 and len({x for *_, x in self.inputs}) > 1:
                factors = (numbers.as_factor(x, self.function.precision) for x in term.factors)
                summed = numbers.apply("arith.mulf", term.element, *factors)
            terms = summed.moved(lambda x: np.broadcast_to(x, [loop.size for loop in self.loops]))
            result = numbers.fold(op, terms, self._reduced(), total.numbers)
            totals.append(self._emit(f"{op} {total.name}, {term.name} : {term.element}", result))
            self.function.has_narrow_sum |= op == "arith.addf" and term.element != "f32"
        return self.finish(totals)

    def spelt(self, start, ops, result):
        """Ends a reduction with these ops, in which TOTAL is the running value and LAST the op before."""
        total = last = self.running(start)
        for op in ops:
            last = self._emit(f"{op.replace('LAST', last.name)} : {start.element}", result)
        self.lines = [line.replace("TOTAL", total.name) for line in self.lines]
        return self.finish([last])[0]

    def contract(self, a, b, start, named=None):
        """Ends a contraction. `named` is the op that means the same, to be written in its place."""
        total = self.running(start)
        result = numbers.contract(a.numbers, b.numbers, self._reduced(), total.numbers, self.function.precision)
        self.function.has_narrow_sum |= start.element in ("bf16", "f16")
        if named:
            return self.function.named(named, [x for x, _, _ in self.inputs], (start, self._stored(result, start)))
        kind = "f" if is_float(start.element) else "i"
        product = self._emit(f"arith.mul{kind} {a.name}, {b.name} : {start.element}", None)
        return self.finish([self._emit(f"arith.add{kind} {total.name}, {product.name} : {start.element}", result)])[0]

    def _reduced(self):
        return tuple(at for at, loop in enumerate(self.loops) if loop not in self.outputs[0][0].extents)

    def _stored(self, result, output):
        full = [loop.size if loop in output.extents else 1 for loop in self.loops]
        order = [*map(self.loops.index, output.extents), *self._reduced()]
        return result.moved(lambda x: np.broadcast_to(x, full).transpose(order).reshape(output.numbers.value.shape))

    def finish(self, scalars):
        def clause(word, side):
            return f"{word}({listed(x.name for x, _, _ in side)} : {listed(x.type for x, _, _ in side)}) " * bool(side)

        operands, outputs = self.inputs + self.outputs, [x for x, _, _ in self.outputs]
        kinds = listed('"reduction"' if at in self._reduced() else '"parallel"' for at in range(len(self.loops)))
        names = [self.function.fresh() for _ in scalars]
        last = f"linalg.yield {listed(x.name for x in scalars)} : {listed(x.element for x in scalars)}"
        self.function.lines += [
            f"{listed(names)} = linalg.generic {{iterator_types = [{kinds}],",
            f"    indexing_maps = [{listed(indexing for _, _, indexing in operands)}]}}",
            f"    {clause('ins', self.inputs)}{clause('outs', self.outputs)}{{",
            f"^bb0({listed(f'{x.name}: {x.element}' for _, x, _ in operands)}):",
            *(f"  {line}" for line in [*self.lines, last]),
            f"}} -> ({listed(x.type for x in outputs)})",
        ]
        results = zip(names, scalars, outputs, strict=True)
        return [Value(name, self._stored(x.numbers, output), output.extents) for name, x, output in results]
