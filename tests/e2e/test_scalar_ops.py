"""The ops of `math` and `arith` reach the cores, and the fast mode keeps to its bounds."""

import numpy as np
import pytest
from harness import Program, compare

pytestmark = pytest.mark.usefixtures("each_device")


def elementwise(element, result, body):
    """A map of `%a` and `%b` to `%r`, in whose body `T` is their type."""
    source, target = f"tensor<16x64x{element}>", f"tensor<16x64x{result}>"
    same = "affine_map<(i, j) -> (i, j)>"
    return f"""func.func @f(%x: {source}, %y: {source}) -> {target} {{
      %e = tensor.empty() : {target}
      %z = linalg.generic {{indexing_maps = [{same}, {same}, {same}], iterator_types = ["parallel", "parallel"]}}
          ins(%x, %y : {source}, {source}) outs(%e : {target}) {{
      ^bb0(%a: {element}, %b: {element}, %o: {result}):
        {body.replace(": T", f": {element}")}
        linalg.yield %r : {result}
      }} -> {target}
      return %z : {target}
    }}"""


@pytest.mark.parametrize(
    ("element", "body"),
    [
        ("f32", "%s = math.sin %a : T  %c = math.cos %b : T  %r = arith.mulf %s, %c : T"),
        ("f32", "%t = math.atan2 %a, %b : T  %r = math.expm1 %t : T"),
        ("f32", "%m = math.absf %a : T  %l = math.log1p %m : T  %r = math.copysign %l, %b : T"),
        ("i32", "%l, %h = arith.mulsi_extended %a, %b : T  %n = math.ctlz %l : T  %r = arith.addi %h, %n : T"),
        ("i16", "%s, %c = arith.addui_extended %a, %b : T, i1  %r = arith.select %c, %a, %s : T"),
        ("i64", "%l, %h = arith.mulsi_extended %a, %b : T  %r = arith.xori %h, %l : T"),
        ("i64", "%l, %r = arith.mului_extended %a, %b : T"),
    ],
    ids=["sin-cos", "atan2-expm1", "log1p-copysign", "mulsi_extended-ctlz", "addui_extended", "mulsi", "mului"],
)
def test_ops_agree_with_the_cpu(tmp_path, element, body):
    compare(tmp_path, elementwise(element, element, body))


def run_on(tmp_path, source, *inputs):
    program = Program(tmp_path, source)
    program.compile()
    program.draw_inputs()
    for at, values in enumerate(inputs):
        values.tofile(tmp_path / f"in{at}.bin")
    return program.run("aie")[0]


@pytest.mark.parametrize("constant", [None, 11, -3])
def test_a_power_wraps_in_64_bits(tmp_path, constant):
    """llvm-cpu cannot compile it."""
    rng = np.random.default_rng(3)
    bases, exponents = rng.integers(-(2**63), 2**63, (2, 1024)) >> rng.integers(0, 64, (2, 1024))
    bases[bases == 0] = 1
    body = "%r = math.ipowi %a, %b : T"
    if constant:
        body, exponents[:] = f"%n = arith.constant {constant} : T  %r = math.ipowi %a, %n : T", constant
    got = run_on(tmp_path, elementwise("i64", "i64", body), bases, exponents)
    pairs = zip(bases.tolist(), exponents.tolist(), strict=True)
    assert got.view("u8").tolist() == [pow(a, abs(n), 2**64) * (n >= 0 or abs(a) == 1) for a, n in pairs]


@pytest.mark.parametrize("mode", ["downward", "upward", "toward_zero", "to_nearest_away"])
@pytest.mark.parametrize("narrow", ["bf16", "f16"])
def test_narrowing_rounds_as_it_is_told(tmp_path, narrow, mode):
    """llvm-cpu leaves the mode to the processor, so the reference is a search among all narrow floats."""
    infinity = 0x7F80 if narrow == "bf16" else 0x7C00
    codes = np.arange(infinity + 1, dtype="u2")
    floats = ((codes.astype("u4") << 16).view("f4") if narrow == "bf16" else codes.view("f2")).astype("f8")
    rng = np.random.default_rng(4)
    below = rng.integers(0, infinity - 1, 1024)
    sizes = floats[below] + rng.choice([0, 0.01, 0.5, 0.99], 1024) * (floats[below + 1] - floats[below])
    sizes[:4] = np.inf, np.finfo("f4").max, 1e-45, 0
    x = (sizes * rng.choice([-1, 1], 1024)).astype("f4")
    sizes = np.abs(x).astype("f8")
    inner, outer = floats[np.searchsorted(floats, sizes, "right") - 1], floats[np.searchsorted(floats, sizes)]
    is_outer = {"downward": x < 0, "upward": x > 0, "toward_zero": False}.get(mode)
    if is_outer is None:
        is_outer = (2 * sizes >= inner + outer) | np.isinf(outer)
    got = run_on(tmp_path, elementwise("f32", narrow, f"%r = arith.truncf %a {mode} : T to {narrow}"), x)
    np.testing.assert_array_equal(got, np.copysign(np.where(is_outer, outer, inner), x))


def test_a_fast_gelu_is_within_a_percent_and_takes_less_time(tmp_path):
    gelu = """%h = arith.constant 0.5 : T  %k = arith.constant 0.70710678 : T  %one = arith.constant 1.0 : T
        %s = arith.addf %a, %b : T  %u = arith.mulf %s, %k : T  %f = math.erf %u : T  %p = arith.addf %f, %one : T
        %q = arith.mulf %s, %h : T  %r = arith.mulf %q, %p : T"""
    source, one_core = elementwise("f32", "f32", gelu), ["--iree-amdaie-num-rows=1", "--iree-amdaie-num-cols=1"]
    exact = compare(tmp_path, source, *one_core)
    fast = compare(tmp_path, source, *one_core, "--iree-amdaie-precision=fast", tolerance=0.01)
    assert 2 * fast.launches[0]["cycles"] < exact.launches[0]["cycles"]
