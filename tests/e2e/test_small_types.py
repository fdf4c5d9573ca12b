"""Integers of under 8 bits, and floats of up to 8, run on the NPU. Tensors of them come and go as bytes."""

import math

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")


def packed_input(graph, shape, element):
    raw = graph.input(f"{math.ceil(math.prod(shape) * int(element[1]) / 8)}xi8")
    return graph.op(f"flow.tensor.bitcast {raw.name} : {raw.type} ->", shape, element)


def as_bytes(graph, x):
    count = math.ceil(math.prod(x.shape) * int(x.element[1]) / 8)
    return graph.op(f"flow.tensor.bitcast {x.name} : {x.type} ->", [count], "i8")


def codes(raw, bits):
    """The signed integers in some bytes."""
    shifts = np.arange(8 - bits, -1, -bits, dtype="i1")
    return (raw[:, None] << shifts >> 8 - bits).ravel().astype(int)


def run(tmp_path, source):
    """The inputs, and the result."""
    program = Program(tmp_path, source)
    program.compile()
    program.draw_inputs()
    return *(own.read(tmp_path / f"in{at}.bin") for at, own in enumerate(program.inputs)), program.run("aie")[0]


def test_weights_of_two_bits_are_multiplied(tmp_path):
    graph = Graph()
    x, weights = graph.input("16x64xf32"), packed_input(graph, [32, 64], "i2")
    weights = graph.elementwise("%w = arith.extui %a : i2 to i32  %r = arith.uitofp %w : i32 to f32", weights)
    x, raw, got = run(tmp_path, graph.source(graph.contract("mk,nk->mn", x, weights)))
    np.testing.assert_allclose(got, (x.reshape(16, 64) @ (codes(raw, 2) % 4).reshape(32, 64).T).ravel(), atol=1e-4)


@pytest.mark.parametrize("shape", [[8, 16], [3, 7]], ids=str)
@pytest.mark.parametrize("bits", [2, 4])
def test_a_map_wraps_in_its_own_width(tmp_path, bits, shape):
    graph, element, count = Graph(), f"i{bits}", math.prod(shape)
    body = """%s = arith.addi %a, %b : T  %one = arith.constant 1 : T  %h = arith.shrui %s, %one : T
        %less = arith.cmpi slt, %s, %b : T  %r = arith.select %less, %h, %s : T""".replace("T", element)
    result = graph.elementwise(body, *(packed_input(graph, shape, element) for _ in "ab"), element=element)
    a, b, got = (codes(raw, bits)[:count] for raw in run(tmp_path, graph.source(as_bytes(graph, result))))
    unsigned = (a + b) % 2**bits
    signed = unsigned - (unsigned >> bits - 1 << bits)
    np.testing.assert_array_equal(got, np.where(signed < b, unsigned >> 1, signed))


@pytest.mark.parametrize(
    ("op", "fold"), [("addi", np.sum), ("minsi", np.min), ("maxui", lambda x, axis: (x % 16).max(axis))]
)
@pytest.mark.parametrize("rows", [24, 5])
def test_a_reduction_ends_in_four_bits(tmp_path, op, fold, rows):
    graph = Graph()
    body = f"%n = arith.trunci %a : i32 to i4  %r = arith.{op} %sum, %n : i4"
    result = graph.generic("ij->i", body, graph.input(f"{rows}x3xi32"), element="i4")
    x, got = run(tmp_path, graph.source(as_bytes(graph, result)))
    terms = ((x.astype(int) + 8) % 16 - 8).reshape(rows, 3)
    np.testing.assert_array_equal(codes(got, 4)[:rows] % 16, fold(np.pad(terms, [(0, 0), (0, 1)]), axis=1) % 16)


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f4E2M1FN"])
def test_small_floats_convert_as_on_the_cpu(tmp_path, element):
    graph = Graph()
    x, y = packed_input(graph, [16, 64], element), graph.input("16x64xf32")
    body = """%n = arith.truncf %b : f32 to T  %less = arith.cmpf olt, %a, %n : T  %half = arith.constant 0.5 : T
        %c = arith.select %less, %a, %half : T  %r = arith.addf %c, %n : T""".replace("T", element)
    compare(tmp_path, graph.source(as_bytes(graph, graph.elementwise(body, x, y, element=element))))


def test_scaled_floats_of_four_bits_are_multiplied(tmp_path):
    graph = Graph()
    x, weights = graph.input("16x2x32xf32"), packed_input(graph, [32, 2, 32], "f4E2M1FN")
    scales = packed_input(graph, [32, 2], "f8E8M0FNU")
    weights = graph.generic(
        "ngk,ng->ngk", "%r = arith.scaling_extf %a, %b : f4E2M1FN, f8E8M0FNU to f32", weights, scales
    )
    compare(tmp_path, graph.source(graph.contract("mgk,ngk->mn", x, weights)), bounds={2: (120, 128)})


@pytest.mark.parametrize(("element", "result"), [("f8E4M3FNUZ", "f32"), ("i2", "i32"), ("i4", "i4")])
def test_a_named_product_takes_them(tmp_path, element, result):
    graph = Graph()
    factors = [packed_input(graph, shape, element) for shape in ([16, 32], [32, 16])]
    product = graph.named("matmul", factors, graph.fill([16, 16], result))
    source = graph.source(as_bytes(graph, product) if result == "i4" else product)
    compare(tmp_path, source, bounds={0: (-127, 128), 1: (-127, 128)})


@pytest.mark.parametrize("element", ["i2", "i4"])
def test_a_constant_need_not_be_whole_bytes(tmp_path, element):
    graph = Graph()
    x, bias = graph.input("16x3xi32"), graph.op("arith.constant dense<[1, -2, 0]> :", [3], element)
    body = f"%e = arith.extsi %b : {element} to i32  %r = arith.addi %a, %e : i32"
    x, got = run(tmp_path, graph.source(graph.elementwise(body, x, bias, element="i32")))
    np.testing.assert_array_equal(got, (x.reshape(16, 3) + np.array([1, -2, 0])).ravel())


def stored_as(graph, element):
    """Values that fill the type, whose range is wider than that of a drawn input."""
    body = f"""%k = arith.constant 6364136223846793005 : i64  %m = arith.muli %a, %k : i64
        %r = arith.trunci %m : i64 to {element}"""
    stored = graph.elementwise(body, graph.input("16x40xi64"), element=element)
    return graph.op(f"util.optimization_barrier {stored.name} :", stored.shape, element)


def in_long_words(graph, x):
    return graph.source(graph.op(f"arith.extsi {x.name} : {x.type} to", x.shape, "i64"))


@pytest.mark.parametrize("element", ["i3", "i6", "i12", "i24", "i48"])
def test_other_widths_take_the_next_wider_one(tmp_path, element):
    graph = Graph()
    stored = stored_as(graph, element)
    least = graph.op(f"arith.constant dense<{[-3, 0, 1, 2] * 10}> :", [40], element)
    turned = graph.generic("ij,j->ji", f"%r = arith.maxsi %a, %b : {element}", stored, least, element=element)
    compare(tmp_path, in_long_words(graph, turned))


@pytest.mark.parametrize(("element", "op"), [("i6", "maxui"), ("i12", "addi"), ("i24", "maxsi"), ("i48", "minsi")])
def test_other_widths_are_reduced(tmp_path, element, op):
    graph = Graph()
    body = f"%square = arith.muli %a, %a : {element}  %r = arith.{op} %sum, %square : {element}"
    reduced = graph.generic("ij->i", body, stored_as(graph, element), element=element)
    compare(tmp_path, in_long_words(graph, reduced))


def test_weights_of_three_bits_are_multiplied(tmp_path):
    graph = Graph()
    codes = graph.rng.integers(-4, 4, (32, 16))
    x, weights = graph.input("16x32xi8"), graph.op(f"arith.constant dense<{codes.tolist()}> :", [32, 16], "i3")
    x, got = run(tmp_path, graph.source(graph.named("matmul", [x, weights], graph.fill([16, 16], "i32"))))
    np.testing.assert_array_equal(got, (x.reshape(16, 32) @ codes).ravel())


def test_packed_bits_need_not_be_whole_bytes(tmp_path):
    graph, bit = Graph(), "i1, #iree_encoding.packed_storage"
    raw = graph.input("3xi8")
    bits, empty = graph.op(f"flow.tensor.bitcast {raw.name} : {raw.type} ->", [21], bit), graph.empty([21], bit)
    flip = "(%a: i1, %o: i1) { %t = arith.constant true  %r = arith.xori %a, %t : i1  linalg.yield %r : i1 }"
    name = graph.define(f"linalg.map ins({bits.name} : {bits.type}) outs({empty.name} : {bits.type}) {flip}")
    raw, got = run(tmp_path, graph.source(graph.op(f"flow.tensor.bitcast {name} : {bits.type} ->", [3], "i8")))
    np.testing.assert_array_equal(codes(got, 1)[:21], codes(~raw, 1)[:21])


def test_small_floats_are_sliced_and_padded(tmp_path):
    graph = Graph()
    x, one = packed_input(graph, [8, 32], "f8E5M2"), graph.fill([6, 24], "f8E5M2", 1)
    part = graph.op(f"tensor.extract_slice {x.name}[1, 4] [4, 16] [1, 1] : {x.type} to", [4, 16], x.element)
    padded = f"tensor.insert_slice {part.name} into {one.name}[1, 4] [4, 16] [1, 1] : {part.type} into"
    raw, got = run(tmp_path, graph.source(as_bytes(graph, graph.op(padded, one.shape, x.element))))
    want = np.pad(raw.reshape(8, 32)[1:5, 4:20], [(1, 1), (4, 4)], constant_values=0x3C)
    np.testing.assert_array_equal(got, want.ravel())


@pytest.mark.parametrize("bits", [2, 4])
def test_a_slice_may_start_within_a_byte(tmp_path, bits):
    graph = Graph()
    x = packed_input(graph, [8, 32], f"i{bits}")
    part = graph.op(f"tensor.extract_slice {x.name}[1, 5] [3, 7] [1, 1] : {x.type} to", [3, 7], x.element)
    raw, got = run(tmp_path, graph.source(graph.op(f"arith.extsi {part.name} : {part.type} to", part.shape, "i32")))
    np.testing.assert_array_equal(got, codes(raw, bits).reshape(8, 32)[1:4, 5:12].ravel())


@pytest.mark.parametrize(("shape", "index"), [([], ""), ([4], "%one")], ids=["scalar", "element"])
def test_a_small_float_may_be_a_scalar(tmp_path, shape, index):
    graph = Graph()
    x, shifts = graph.input("8x32xf32"), packed_input(graph, shape, "f8E4M3FN")
    graph.lines.append(
        f"%one = arith.constant 1 : index  %small = tensor.extract {shifts.name}[{index}] : {shifts.type}"
    )
    shift = graph.define("arith.extf %small : f8E4M3FN to f32")
    compare(tmp_path, graph.source(graph.elementwise(f"%r = arith.addf %a, {shift} : f32", x)), bounds={1: (48, 80)})
