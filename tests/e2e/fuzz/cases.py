"""The generator: a case's flags, and its function of one of several kinds."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from .bodies import body, cast
from .choices import Choices
from .function import Extent, Function, Generic
from .graphs import Graph, Layers
from .numbers import bits, is_float
from .operands import ELEMENTS, deliver, source
from .rarities import Rarities
from .rewrites import Rewrites

# This many cases in a row have the same flags, so that one module holds them.
GROUP = 10
# The multiply-adds of a case whose types the cores multiply directly.
FAST_PRODUCTS = 4_000_000

# The types of a contraction's two factors and its sum.
PRODUCTS = {("i8", "i8", "i32"): 10, ("bf16", "bf16", "f32"): 10, ("f32", "f32", "f32"): 6, ("i16", "i16", "i32"): 2}
PRODUCTS |= {("i32", "i32", "i32"): 2, ("f16", "f16", "f32"): 1, ("bf16", "bf16", "bf16"): 1, ("i8", "i8", "i8"): 1}
PRODUCTS |= dict.fromkeys(
    [("i16", "i8", "i32"), ("i8", "i32", "i32"), ("bf16", "i8", "f32"), ("f32", "bf16", "f32")], 0.7
)
PRODUCTS |= dict.fromkeys([("i8", "i8", "i16"), ("f16", "f16", "f16"), ("i16", "i16", "i64")], 0.3)
FOLDS = {
    True: {"addf": 5, "maximumf": 2, "minimumf": 1, "maxnumf": 1},
    False: {"addi": 6, "maxsi": 2, "minsi": 1, "maxui": 1, "minui": 1, "xori": 1, "andi": 0.5, "ori": 0.5, "muli": 0.5},
}
PIPELINES = {"auto": 10, "pack": 1, "pad-pack": 2, "pack-peel": 2, "pack-peel-4-level-tiling": 2}
PIPELINES |= {"conv-decompose": 1, "general-copy": 1}
KEEP_PADS = [f"--iree-dispatch-creation-enable-fuse-padding-into-linalg-{x}-ops" for x in ("consumer", "producer")]
KEEP_PADS += ["--iree-flow-enable-pad-handling"]
SHORT_BODY, LONG_BODY = {0: 6, 1: 2, 2: 1, 3: 1}, {0: 1, 1: 4, 2: 4, 3: 3, 5: 2, 8: 1, 12: 0.3}


def settings(choices):
    """The values of `--iree-amdaie-*` flags."""
    device = choices.pick("device", {"npu1_4col": 8, "npu4": 10, "npu1_1col": 1, "npu1_2col": 1, "npu1_3col": 1})
    flags = {"target-device": device, "tile-pipeline": choices.pick("pipeline", PIPELINES)}
    flags["precision"] = choices.pick("precision", {"exact": 6, "bf16": 1} | ({"bfp16": 2} if device == "npu4" else {}))
    if choices.chance("fewer rows", 0.4):
        flags["num-rows"] = choices.number("rows", 1, 3)
    if choices.chance("fewer columns", 0.4):
        flags["num-cols"] = choices.number("columns", 1, 7 if device == "npu4" else int(device[5]))
    if choices.chance("core tile", 0.2):
        sizes = {"m": {16: 3, 32: 2, 8: 1}, "n": {32: 4, 16: 1 if device == "npu4" else 6}, "k": {16: 3, 32: 2, 48: 1}}
        tile = [choices.pick(f"tile {role}", sizes[role]) for role in "mnk"]
        flags["core-tile"] = "x".join(map(str, tile))
        if choices.chance("memory tile", 0.5):
            counts = [choices.number(f"block {role}", 1, 3) for role in "mnk"]
            flags["memory-tile"] = "x".join(str(size * count) for size, count in zip(tile, counts, strict=True))
    if choices.chance("stack", 0.03):
        flags["stack-size"] = choices.pick("stack size", [1024, 4096, 20000])
    return flags


def products_budget(types):
    """The multiply-adds of a case. Wide factors take many instructions for each."""
    return FAST_PRODUCTS if types[0] == types[1] in ("i8", "i16", "bf16") and types[2] != "i64" else 500_000


class Writer:
    """Writes one case. Its `run`s have the same text, and differ in their dynamic extents."""

    def __init__(self, function, run):
        self.function, self.run = function, run

    def extents(self, choices, names, budget, large, dynamic, may_be_huge=False):
        """An extent for each letter, with a product up to `budget`. Those in `large` carry most of the work."""
        # Only a huge product overfills the memory tiles, and makes the planner choose what stays in them.
        scale = choices.pick("scale", {"small": 5, "medium": 4, "long": 1, "huge": 0.6 * may_be_huge})
        budget *= 30 if scale == "huge" else 1
        longest = choices.pick("longest", large) if large and scale in ("long", "huge") else None
        open_ended = scale != "huge" and choices.chance("dynamic", 0.15)
        sizes, is_dynamic = {}, {}
        for name in names:
            own = choices / name
            most = 5000 if name == longest else 6 if name not in large else {"medium": 300, "huge": 1200}.get(scale, 72)
            step = own.pick("multiple", {1: 5, 4: 1, 8: 1, 16: 2, 32: 1, 64: 1}) if name in large else 1
            most = 4 if own.chance("tiny", 0.08) else most
            sizes[name] = step * own.number("size", 1, max(most // step, 1))
            if len(sizes) > 1 and own.chance("square", 0.1):
                sizes[name] = list(sizes.values())[-2]
            # Every dynamic extent may be padded to a long tile, and several such take minutes to simulate.
            is_open = open_ended and sum(is_dynamic.values()) < (2 if len(names) < 4 else 1)
            is_dynamic[name] = is_open and own.chance("dynamic", 0.6 if name in dynamic else 0.02)
        # Depth fills the memory tiles, while a shallow product of this size would only have a vast result.
        sizes |= {name: sizes[name] + 128 for name in sizes if name == "k" and scale == "huge"}
        while math.prod(sizes.values()) > budget:
            name = max(sizes, key=lambda name: sizes[name] / (16 if name == longest else 1))
            sizes[name] = (sizes[name] + 1) // 2
        for name in names:
            if is_dynamic[name] and self.run:
                sizes[name] = (choices / name).number("other size", 1, sizes[name])
        return {name: Extent(sizes[name], is_dynamic[name]) for name in names}

    def mapped(self, choices, x, lengths, transposes=0.15):
        """A generic of its own over `x`, which IREE may fuse with its neighbours."""
        generic = Generic(self.function, x.extents)
        values = body(generic, choices, generic.read(x), x.extents, lengths)
        return generic.store(choices.shuffled("result order", x.extents, transposes), values[-1])[0]

    def epilogue(self, choices, x, probability):
        return self.mapped(choices / "epilogue", x, LONG_BODY) if choices.chance("epilogue", probability) else x

    def start(self, choices, extents, element, identity=0):
        way = choices.pick("start", {"identity": 12, "tensor": 3, "constant": 1, "bias": 1})
        if way == "tensor":
            return source(self.function, choices / "start", extents, element)
        if way == "bias" and extents:
            generic = Generic(self.function, extents)
            return generic.store(extents, generic.read(self.function.argument(extents[-1:], element)))[0]
        return self.function.filled(extents, element, 3 if way == "constant" else identity)

    def product(self, choices, loops, factors, result, types, named=None):
        """The sum of products of two `factors`, each a tensor and its subscripts."""
        generic, scalars = Generic(self.function, loops), []
        is_plain = choices.chance("named", 0.6) if named else False
        for at, (tensor, subscripts) in enumerate(factors):
            own = choices / f"factor{at}"
            x = generic.read(tensor, subscripts)
            if not is_plain and own.chance("prologue", 0.15):
                x = cast(generic, x, types[2]) if own.chance("widened", 0.5) else x
                x = body(generic, own, x, [s for s in subscripts if isinstance(s, Extent)], {1: 3, 2: 2, 3: 1})[-1]
            scalars.append(cast(generic, x, types[2], not is_plain and own.chance("unsigned", 0.15)))
        return generic.contract(*scalars, self.start(choices, result, types[2]), named if is_plain else None)

    def contraction(self, choices):
        forms = {"mk,kn,mn": 10, "mk,nk,mn": 4, "bmk,bkn,bmn": 3, "bmk,kn,bmn": 2, "mk,k,m": 2, "k,kn,n": 2}
        forms |= {"bmk,bk,bm": 1, "MKmk,NKnk,MNmn": 1, "mKk,Kkn,mn": 1, "bcmk,bcnk,bcmn": 1, "k,k,": 0.3}
        form, types = choices.pick("form", forms), choices.pick("types", PRODUCTS)
        names = sorted(set(form) - {","}, key=lambda name: (name in "Kk", "bcMNmnKk".index(name)))
        budget = 60_000 if len(names) < 3 or form == "bmk,bk,bm" else products_budget(types)
        extents = self.extents(
            choices, names, budget, [x for x in names if x in "mnk"], "bcMmnk", budget == FAST_PRODUCTS
        )
        plain = [[extents[name] for name in part] for part in form.split(",")]
        a, b, result = (choices.shuffled(f"order{at}", part, 0.2) for at, part in enumerate(plain))
        named = {"mk,kn,mn": "matmul", "bmk,bkn,bmn": "batch_matmul", "mk,k,m": "matvec", "k,kn,n": "vecmat"}.get(form)
        named = named and [a, b, result] == plain and f"linalg.{named}"
        factors = [(source(self.function, choices / f"input{at}", x, types[at]), x) for at, x in enumerate([a, b])]
        loops = choices.shuffled("loop order", extents.values(), 0.1)
        return [self.epilogue(choices, self.product(choices, loops, factors, result, types, named), 0.45)]

    def convolution(self, choices):
        forms = {"bhwc,yxcf,bhwf": 5, "bchw,fcyx,bfhw": 3, "bhwc,fyxc,bhwf": 1, "bhwc,yxc,bhwc": 2, "bwc,xcf,bwf": 1}
        forms |= {"bchw,cyx,bchw": 1, "bhwgc,yxgcf,bhwgf": 0.5, "bhwc,yx,bhwc": 1}
        form, types = choices.pick("form", forms), choices.pick("types", PRODUCTS)
        parts = form.split(",")
        names = [*parts[2], *(name for name in "yxc" if name in parts[1] and name not in parts[2])]
        taps = {name: Extent(choices.pick(name, {1: 2, 2: 1, 3: 6, 5: 1})) for name in "yx" if name in names}
        budget = (products_budget(types) // 4 if "f" in form else 100_000) // math.prod(x.size for x in taps.values())
        free = [name for name in names if name not in taps]
        extents = (
            self.extents(
                choices,
                free,
                budget,
                [name for name in free if name in "hwcf"],
                "bhw",
                "f" in form and products_budget(types) == FAST_PRODUCTS,
            )
            | taps
        )
        stride, dilation = choices.pick("stride", {1: 6, 2: 3, 3: 0.5}), choices.pick("dilation", {1: 6, 2: 1})
        windows = {x: {extents[x]: stride, taps[tap]: dilation} for x, tap in ("hy", "wx") if x in names}
        subscripts = [windows.get(name, extents[name]) for name in parts[0]]
        shape = [self.function.reach(s) if isinstance(s, dict) else s for s in subscripts]
        low = [int(name in windows and x.size > 2) for name, x in zip(parts[0], shape, strict=True)]
        if choices.chance("padded", 0.2) and not any(x.dynamic for x in shape):
            inner = [Extent(x.size - 2 * before) for x, before in zip(shape, low, strict=True)]
            image = self.function.padded(self.function.argument(inner, types[0]), shape, low)
        else:
            image = source(self.function, choices / "image", shape, types[0])
        loops, (window, result) = [extents[x] for x in names], ([extents[x] for x in part] for part in parts[1:])
        if form == "bhwc,yx,bhwc":
            generic = Generic(self.function, loops)
            term = generic.read(image, subscripts)
            generic.read(self.function.empty(window, "f32"))
            return [self.epilogue(choices, generic.fold(self.fold(choices, term, result))[0], 0.3)]
        factors = [(image, subscripts), (source(self.function, choices / "filter", window, types[1]), window)]
        named = {"bhwc,yxcf,bhwf": "conv_2d_nhwc_hwcf", "bchw,fcyx,bfhw": "conv_2d_nchw_fchw"}
        named |= {"bhwc,yxc,bhwc": "depthwise_conv_2d_nhwc_hwc", "bhwc,fyxc,bhwf": "conv_2d_nhwc_fhwc"}
        steps = f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<{dilation}> : tensor<2xi64>}}"
        op = form in named and f"linalg.{named[form]} {steps}"
        return [self.epilogue(choices, self.product(choices, loops, factors, result, types, op), 0.4)]

    def loops(self, choices, ranks, budget):
        names = "abcde"[: choices.pick("rank", ranks)]
        large = choices.shuffled("large", names, 0.5)[-2:]
        return list(self.extents(choices, names, budget, large, names).values())

    def map(self, choices):
        loops = self.loops(choices, {1: 3, 2: 8, 3: 4, 4: 2, 5: 0.5, 0: 0.2}, 60_000)
        generic = Generic(self.function, loops)
        x = source(self.function, choices, choices.shuffled("order", loops, 0.25), choices.pick("type", ELEMENTS))
        values = body(generic, choices, generic.read(x), loops, LONG_BODY)
        results = [values[-1]]
        if choices.chance("second result", 0.15):
            results.append(choices.pick("which", values))
        if choices.chance("flags", 0.04):
            results[0] = generic.op(
                "arith.cmpf olt," if is_float(results[0].element) else "arith.cmpi slt,", results[0], 0
            )
        return generic.store(loops, *results)

    def fold(self, choices, term, extents):
        op = choices.pick("fold", FOLDS[is_float(term.element)])
        top = math.inf if is_float(term.element) else 2 ** (bits(term.element) - 1) - 1
        identity = {"max": 0 if op == "maxui" else -top - 1, "min": -1 if op == "minui" else top, "and": -1, "mul": 1}
        return f"arith.{op}", term, self.start(choices, extents, term.element, identity.get(op[:3], 0))

    def reduction(self, choices):
        loops = self.loops(choices, {2: 8, 1: 2, 3: 5, 4: 2}, 80_000)
        reduced = choices.shuffled("reduced", loops, 0.5)[-choices.pick("reduced count", {1: 5, 2: 2, 3: 0.5}) :]
        kept = choices.shuffled("result order", [x for x in loops if x not in reduced], 0.15)
        generic = Generic(self.function, loops)
        x = source(self.function, choices, choices.shuffled("order", loops, 0.15), choices.pick("type", ELEMENTS))
        values = body(generic, choices, generic.read(x), loops, SHORT_BODY)
        terms = [values[-1], values[0]][: 1 + choices.chance("second result", 0.15)]
        results = generic.fold(*(self.fold(choices / at, term, kept) for at, term in enumerate(terms)))
        return [self.epilogue(choices, results[0], 0.3), *results[1:]]

    def rows(self, choices):
        """Softmax and the norms, which read a row again after they have reduced it."""
        loops = self.loops(choices, {2: 8, 1: 1, 3: 4}, 30_000)
        x = source(self.function, choices, loops, choices.pick("type", {"f32": 6, "bf16": 2, "f16": 1}))
        return [self.epilogue(choices, self.normalized(choices, x), 0.4)]

    def normalized(self, choices, x):
        function, loops = self.function, x.extents
        axis = len(loops) - 1 - (choices.number("axis", 0, len(loops) - 1) if choices.chance("other axis", 0.25) else 0)
        kept = loops[:axis] + loops[axis + 1 :]

        def over(tensors, compute, op=None, identity=0):
            generic = Generic(function, loops)
            scalar = compute(generic.op, *(cast(generic, generic.read(tensor), "f32") for tensor in tensors))
            folded = op and generic.fold((op, scalar, function.filled(kept, "f32", identity)))
            return (folded or generic.store(loops, cast(generic, scalar, x.element)))[0]

        def exp(op, value, top):
            return op("math.exp", op("arith.subf", value, top))

        def centred(op, value, total=None):
            return op("arith.subf", value, op("arith.mulf", total, share)) if total else value

        def scaled(op, squares, *rest):
            scale = op("math.rsqrt", op("arith.addf", op("arith.mulf", squares, share), 0.01))
            return op("arith.mulf", centred(op, *rest), scale)

        share = 1 / 64 if loops[axis].dynamic else 1 / loops[axis].size
        form = choices.pick("norm", {"softmax": 2, "named softmax": 3, "rms": 2, "layer": 3})
        if form in ("rms", "layer"):
            tensors = [x, over([x], lambda op, value: value, "arith.addf")] if form == "layer" else [x]
            squares = over(tensors, lambda op, *rest: op("arith.mulf", *[centred(op, *rest)] * 2), "arith.addf")
            return over([squares, *tensors], scaled)
        mark = len(function.lines)
        top = over([x], lambda op, value: value, "arith.maximumf", -math.inf)
        total = over([x, top], exp, "arith.addf")
        result = over([x, top, total], lambda op, value, top, total: op("arith.divf", exp(op, value, top), total))
        if form == "softmax" or x.element != "f32":
            return result
        del function.lines[mark:]
        return function.named(f"linalg.softmax dimension({axis})", [x], (function.empty(loops, "f32"), result.numbers))

    def chain(self, choices):
        """Several dispatches, whose tensors lie at offsets in a shared buffer."""
        types = choices.pick("types", PRODUCTS)
        m, *widths = self.extents(choices, "mabc", 2_000_000, "mabc", "m").values()
        x = source(self.function, choices, [m, widths[0]], types[0])
        for at, (k, n) in enumerate([widths[:2], widths[1:]]):
            own = choices / f"layer{at}"
            factors = [(x, x.extents), (source(self.function, own, [k, n], types[1]), [k, n])]
            x = self.product(own, [m, n, k], factors, [m, n], types, "linalg.matmul")
            if x.element == "f32" and own.chance("normalized", 0.4):
                x = self.normalized(own, x)
            generic = Generic(self.function, [m, n])
            x = generic.store(
                [m, n], cast(generic, body(generic, own, generic.read(x), [m, n], SHORT_BODY)[-1], types[0])
            )[0]
        return [x]

    def graph(self, choices):
        [rows] = self.extents(choices, "m", 64, "m", "m").values()
        return Graph(self.function, choices, rows).results(choices)

    def layers(self, choices):
        rows = choices.pick("multiple", {128: 5, 32: 1, 4: 1})
        rows *= choices.number("rows", 256 // rows, 512 // rows)
        return Layers(self.function, choices / "graph", Extent(rows, choices.chance("dynamic", 0.1))).results(choices)

    def rewrite(self, choices):
        return Rewrites(self.function, choices, self.loops(choices, {2: 6, 1: 2, 3: 4}, 6000)).results()

    def rarity(self, choices):
        return Rarities(self.function, choices, self.loops(choices, {2: 6, 1: 2, 3: 4}, 6000)).results()


KINDS = {"map": 18, "reduction": 17, "contraction": 38, "convolution": 15, "rows": 8, "chain": 4, "graph": 12}
KINDS |= {"rewrite": 20, "layers": 3, "rarity": 4}


@dataclass
class Case:
    number: int
    kind: str
    flags: list
    environment: dict
    # The function once for each set of dynamic extents.
    runs: list
    choices: dict

    @property
    def name(self):
        return self.runs[0].name

    def text(self, may_form=True):
        return self.runs[0].text(may_form)


def generate(seed, number, fixed=None, only=None):
    choices = Choices(f"{seed}/{number}", fixed)
    shared = choices.reseeded(f"{seed}/group {number // GROUP}") / "flags"
    own = settings(shared)
    flags = [f"--iree-amdaie-{name}={value}" for name, value in own.items()]
    flags += ["--iree-dispatch-creation-enable-aggressive-fusion"] * shared.chance("fusion", 0.15)
    flags += [shared.pick("pads", KEEP_PADS)] if shared.chance("keeps pads", 0.1) else []
    flags += ["--iree-amdaie-chain=false"] * shared.chance("unchained", 0.1)
    environment = {"AMDAIE_JITTER": str(number // GROUP), "AMDAIE_RELOAD": str(int(shared.chance("reload", 0.1)))}
    environment["AMDAIE_NO_PACKETS"] = str(int(shared.chance("no packets", 0.1)))
    # A forced tile applies only to products.
    kind = choices.pick("kind", {"contraction": 3, "convolution": 1} if "core-tile" in own else KINDS)
    if only:
        kind, choices.made["kind"] = only, list(KINDS).index(only)
        flags = [
            flag for flag in flags if not flag.startswith(("--iree-amdaie-core-tile", "--iree-amdaie-memory-tile"))
        ]
    coarse = own["precision"] != "exact" and not choices.chance("fine inputs", 0.3)
    runs = []
    while not runs or (len(runs) == 1 and runs[0].sizes):
        function = Function(f"case{number}", zlib.crc32(choices.seed.encode()), own["precision"], coarse)
        function.has_specials = choices.chance("infinities", 0.08)
        function.hides_offsets = choices.chance("run-time offsets", 0.3)
        function.is_formed = choices.chance("formed", 0.04)
        with np.errstate(all="ignore"):
            for at, result in enumerate(getattr(Writer(function, len(runs)), kind)(choices / kind)):
                deliver(function, choices / f"result{at}", result)
        runs.append(function)
    return Case(number, kind, flags, environment, runs, choices.made)
