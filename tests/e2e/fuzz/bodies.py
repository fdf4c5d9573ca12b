"""Random scalar bodies. They avoid what MLIR leaves undefined: zero divisors, wide shifts and casts out of range."""

from .numbers import bits, is_float
from .operands import ELEMENTS, source

FLOAT_STEPS = {"addf": 8, "mulf": 6, "subf": 4, "maximumf": 3, "minimumf": 1, "maxnumf": 1, "minnumf": 1, "negf": 1}
FLOAT_STEPS |= {"cast": 6, "select": 3, "divf": 2, "absf": 1, "exp": 1, "log": 1, "tanh": 1, "erf": 1, "sqrt": 1}
FLOAT_STEPS |= {"rsqrt": 1, "fma": 1, "powf": 0.7, "floor": 0.5, "ceil": 0.5, "round": 0.5, "roundeven": 0.5}
INTEGER_STEPS = {"addi": 8, "muli": 5, "subi": 4, "xori": 2, "andi": 1, "ori": 1, "cast": 7, "select": 3, "absi": 1}
INTEGER_STEPS |= dict.fromkeys(["maxsi", "minsi", "maxui", "minui", "shli", "shrsi", "shrui"], 1)
INTEGER_STEPS |= dict.fromkeys(["divsi", "divui", "remsi", "remui"], 0.4)
PREDICATES = {
    True: ["cmpf olt,", "cmpf oge,", "cmpf ugt,", "cmpf ule,"],
    False: ["cmpi slt,", "cmpi sge,", "cmpi eq,", "cmpi ugt,", "cmpi ule,"],
}


def cast(generic, x, to, unsigned=False):
    sign = "u" if unsigned or x.element == "i1" else "s"
    if x.element == to:
        return x
    if is_float(x.element) and is_float(to):
        if "f32" not in (x.element, to):
            x = cast(generic, x, "f32")
        return generic.op("arith.extf" if to == "f32" else "arith.truncf", x, to=to)
    if is_float(to):
        if to == "f16" and bits(x.element) > 8:
            x = cast(generic, x, "i8")
        return generic.op(f"arith.{sign}itofp", x, to=to)
    if is_float(x.element):
        x = generic.op("arith.maximumf", generic.op("arith.mulf", x, 8), 0 if unsigned else -128)
        return generic.op(f"arith.fpto{sign}i", generic.op("arith.minimumf", x, 255 if unsigned else 127), to=to)
    return generic.op("arith.trunci" if bits(to) < bits(x.element) else f"arith.ext{sign}i", x, to=to)


def read_tensor(generic, choices, loops, element):
    """A new operand that varies with some of `loops`, in any order."""
    if choices.chance("broadcast", 0.5):
        loops = [loop for at, loop in enumerate(loops) if not choices.chance(f"drop{at}", 0.5)]
    return generic.read(source(generic.function, choices, choices.shuffled("transpose", loops, 0.2), element))


def _partner(generic, choices, loops, earlier):
    """The other operand of a binary operation on the last of the `earlier` values."""
    element = earlier[-1].element
    way = choices.pick("with", {"constant": 5, "tensor": 8, "earlier": 2, "converted": 2, "index": 1})
    if way == "tensor":
        return read_tensor(generic, choices, loops, element)
    if way == "converted":
        return cast(generic, read_tensor(generic, choices, loops, choices.pick("type", ELEMENTS)), element)
    if way == "earlier":
        return cast(generic, choices.pick("which", earlier), element)
    if way == "index" and loops:
        return cast(generic, generic.index(choices.pick("loop", loops)), element)
    values = [2, 0.5, -1.25, 0.3, 0, 1, -7.7] if is_float(element) else [3, 1, -1, 0, 8, 127, -128, -37]
    return generic.constant(choices.pick("constant", values), element)


def _step(generic, choices, loops, earlier):
    x, op = earlier[-1], generic.op
    name = choices.pick("op", FLOAT_STEPS if is_float(x.element) else INTEGER_STEPS)

    def partner(part="partner"):
        return _partner(generic, choices / part, loops, earlier)

    def positive(value):
        return op("arith.addf", op("math.absf", value), 0.5)

    match name:
        case "cast":
            return cast(generic, x, choices.pick("to", ELEMENTS), choices.chance("unsigned", 0.25))
        case "select" if choices.chance("mask", 0.25):
            return op("arith.select", read_tensor(generic, choices / "mask", loops, "i1"), x, partner())
        case "select":
            predicate = choices.pick("predicate", PREDICATES[is_float(x.element)])
            return op("arith.select", op(f"arith.{predicate}", x, partner("threshold")), x, partner())
        case "negf":
            return op("arith.negf", x)
        case "absf" | "absi" | "tanh" | "erf" | "floor" | "ceil" | "round" | "roundeven":
            return op(f"math.{name}", x)
        case "exp":
            return op("math.exp", op("arith.maximumf", op("arith.minimumf", x, 4), -40))
        case "log" | "sqrt" | "rsqrt":
            return op(f"math.{name}", positive(x))
        case "fma":
            return op("math.fma", x, partner(), partner("addend"))
        case "powf":
            base = op("arith.minimumf", positive(x), 8)
            return op("math.powf", base, choices.pick("exponent", [2, 3, -1, 0.5, 1.7]))
        case "divf":
            return op("arith.divf", x, positive(partner()))
        case "shli" | "shrsi" | "shrui":
            return op(f"arith.{name}", x, op("arith.andi", partner(), bits(x.element) - 1))
        case "divsi" | "divui" | "remsi" | "remui":
            return op(f"arith.{name}", x, op("arith.addi", op("arith.andi", partner(), 63), 1))
    return op(f"arith.{name}", x, partner())


def body(generic, choices, x, loops, lengths):
    """A chain of operations from `x`, whose other operands vary only with `loops`. Returns each of its values."""
    values = [x]
    for step in range(choices.pick("steps", lengths)):
        if not choices.chance(f"skip{step}", 0.01):
            values.append(_step(generic, choices / f"step{step}", loops, values))
    return values
