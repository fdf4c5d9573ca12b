"""What exporters send for a decoder runs in one command, and a position out of range writes nothing.

The fuzzer's `rewrite` kind checks the values of many more such programs.
"""

import re

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph, Tensor

NPU4 = "--iree-amdaie-target-device=npu4"


def sliced(graph, x, offsets, shape):
    return graph.op(
        f"tensor.extract_slice {x.name}{offsets} {shape} {[1] * len(shape)} : {x.type} to", shape, x.element
    )


def joined(graph, dim, a, b):
    shape = [size + other * (at == dim) for at, (size, other) in enumerate(zip(a.shape, b.shape, strict=True))]
    return graph.op(f"tensor.concat dim({dim}) {a.name}, {b.name} : ({a.type}, {b.type}) ->", shape, a.element)


def written(graph, cache, rows, position):
    """`cache[:, position] = rows`."""
    scalar = graph.define(f"tensor.extract {position.name}[] : {position.type}")
    at = graph.define(f"arith.index_cast {scalar} : i32 to index")
    window = f"[0, {at}, 0] [{cache.shape[0]}, 1, {cache.shape[2]}] [1, 1, 1]"
    return graph.op(f"tensor.insert_slice {rows.name} into {cache.name}{window} : {rows.type} into", cache.shape, "f32")


def test_a_decoding_step_is_one_command(tmp_path):
    graph = Graph()
    table, token, position, cache, queries = map(graph.input, ["50x64xf32", "1xi64", "i32", "2x24x32xf32", "6x32xf32"])
    lookup = f"""%i = arith.index_cast %a : i64 to index  %j = linalg.index 1 : index
        %r = tensor.extract {table.name}[%i, %j] : {table.type}"""
    x = graph.generic("i,j->ij", lookup, token, graph.empty([64], "f32"))
    x = graph.op(f"tensor.collapse_shape {x.name} [[0, 1]] : {x.type} into", [64], "f32")
    x = graph.op(f"tensor.expand_shape {x.name} [[0, 1]] output_shape [2, 32] : {x.type} into", [2, 32], "f32")
    high = graph.elementwise("%r = arith.negf %a : f32", sliced(graph, x, [0, 16], [2, 16]))
    keys = graph.map("arith.addf", x, joined(graph, 1, high, sliced(graph, x, [0, 0], [2, 16])))
    cache = written(graph, cache, keys, position)
    copies = graph.generic("gtd,h->ghtd", "%r = arith.bitcast %a : f32 to f32", cache, graph.empty([3], "f32"))
    copies = graph.op(
        f"tensor.collapse_shape {copies.name} [[0, 1], [2], [3]] : {copies.type} into", [6, 24, 32], "f32"
    )
    scores = graph.contract("hd,htd->ht", queries, copies)
    best, at = graph.fill([6], "f32", -1000), graph.fill([6], "i32")
    graph.lines.append(
        f"""%best, %at = iree_linalg_ext.arg_compare dimension(1) ins({scores.name} : {scores.type})
            outs({best.name}, {at.name} : {best.type}, {at.type}) {{
        ^bb0(%new: f32, %old: f32):
          %wins = arith.cmpf ogt, %new, %old : f32
          iree_linalg_ext.yield %wins : i1
        }} -> {best.type}, {at.type}"""
    )
    outcome = compare(tmp_path, graph.source(Tensor("%at", [6], "i32")), NPU4, bounds={1: (0, 50), 2: (0, 24)})
    assert outcome.program.profile()["commands"] == 1
    assert not any("broadcast" in dispatch["name"] for dispatch in outcome.dispatches)


def run_at(program, position, status=0):
    program.draw_inputs()
    np.array(position, "i4").tofile(program.directory / "in2.bin")
    return program.launch("aie", status=status)


def test_a_given_position_out_of_range_is_an_error(tmp_path):
    graph = Graph()
    program = Program(tmp_path, graph.source(written(graph, *map(graph.input, ["2x8x16xf32", "2x16xf32", "i32"]))))
    program.compile("--iree-opt-strip-assertions")
    run_at(program, 7)
    for position in (8, -1):
        assert "a position lies outside the tensor" in run_at(program, position, status=1).stderr


def test_a_computed_position_out_of_range_writes_nothing(tmp_path):
    graph = Graph()
    cache, rows, parts = map(graph.input, ["2x8x16xf32", "2x16xf32", "2xi32"])
    position = graph.generic("k->", "%r = arith.addi %sum, %a : i32", parts, element="i32")
    program = Program(tmp_path, graph.source(written(graph, cache, rows, position)))
    program.compile()
    for position in (5, 8, -1):
        run_at(program, [position - 3, 3])
        want = np.fromfile(tmp_path / "in0.bin", "f4").reshape(2, 8, 16)
        want[:, np.arange(8) == position] = np.fromfile(tmp_path / "in1.bin", "f4").reshape(2, 1, 16)
        np.testing.assert_array_equal(np.fromfile(tmp_path / "aie.out0.bin", "f4"), want.ravel())
        assert program.profile()["commands"] == 1


def test_a_cache_that_grows_is_copied_once(tmp_path):
    graph = Graph()
    cache, row = graph.input("3x16x32xf32"), graph.elementwise("%r = arith.negf %a : f32", graph.input("3x1x32xf32"))
    outcome = compare(tmp_path, graph.source(joined(graph, 1, cache, row)))
    assert len(outcome.dispatches) == 1
    assert outcome.program.profile()["host_copied_bytes"] <= 2 * 3 * 17 * 32 * 4


def test_thin_products_of_one_input_are_one_dispatch(tmp_path):
    graph = Graph()
    x = graph.input("1x32xf32")
    wide, narrow = (graph.contract("mk,kn->mn", x, graph.weights(32, width)) for width in (48, 16))
    source = graph.source(graph.map("arith.subf", sliced(graph, wide, [0, 32], [1, 16]), narrow))
    assert [dispatch["kind"] for dispatch in compare(tmp_path, source, NPU4).dispatches] == ["contraction", "map"]


def test_the_biases_of_thin_products_are_joined_too(tmp_path):
    graph = Graph()
    x = graph.input("1x32xf32")
    gate, up = (
        graph.map("arith.addf", graph.contract("mk,kn->mn", x, graph.weights(32, 48)), graph.weights(48)) for _ in "ab"
    )
    outcome = compare(tmp_path, graph.source(joined(graph, 1, up, gate)), NPU4)
    assert [dispatch["kind"] for dispatch in outcome.dispatches] == ["contraction", "map"]


@pytest.mark.parametrize("is_known", [True, False])
def test_a_lookup_in_a_computed_mask_cuts_no_chain(tmp_path, is_known):
    """Exporters index a mask by a range, which is a constant or, in a large model, a parameter."""
    graph = Graph()
    mask = graph.elementwise("%r = math.absf %a : f32", graph.input("64xf32"))
    places = graph.constant(np.arange(64)) if is_known else graph.input("64xi64")
    places = graph.elementwise("%r = math.absi %a : i64", places, element="i64")
    lookup = f"%i = arith.index_cast %a : i64 to index  %r = tensor.extract {mask.name}[%i] : {mask.type}"
    scores = graph.contract("mk,kn->mn", graph.input("16x32xf32"), graph.input("32x64xf32"))
    source = graph.source(graph.map("arith.addf", scores, graph.elementwise(lookup, places)))
    outcome = compare(tmp_path, source, NPU4, fallback=True, bounds=None if is_known else {1: (0, 64)})
    assert {dispatch["placement"] for dispatch in outcome.dispatches} == {"npu"}
    assert len(outcome.dispatches) == 1 or not is_known


def test_interleaved_norms_are_a_dispatch_each(tmp_path):
    graph = Graph()
    rows = [graph.input("4x128xf32"), graph.input("2x128xf32")]
    squares = [graph.map("arith.mulf", x, x) for x in rows]
    sums = [graph.generic("ij->i", "%r = arith.addf %sum, %a : f32", x) for x in squares]
    scale = "%root = math.rsqrt %b : f32  %r = arith.mulf %a, %root : f32"
    normed = [graph.generic("ij,i->ij", scale, *pair) for pair in zip(rows, sums, strict=True)]
    outcome = compare(tmp_path, graph.source(graph.contract("mk,nk->mn", *normed)), NPU4)
    assert [dispatch["kind"] for dispatch in outcome.dispatches] == ["reduction", "reduction", "contraction"]


def test_two_statistics_of_one_row_may_scale_it(tmp_path):
    """As ONNX's DynamicQuantizeLinear."""
    graph = Graph()
    x = graph.input("4x128xf32")
    high, low = (graph.generic("ij->i", f"%r = arith.{op} %sum, %a : f32", x) for op in ("maximumf", "minimumf"))
    scale = graph.map("arith.subf", high, low)
    shift = graph.map("arith.divf", low, scale)
    body = "%scaled = arith.divf %a, %b : f32  %r = arith.subf %scaled, %c : f32"
    outcome = compare(tmp_path, graph.source(graph.generic("ij,i,i->ij", body, x, scale, shift)), NPU4)
    assert outcome.program.profile()["commands"] == 1


@pytest.mark.parametrize(("low", "expected"), [(1, [7, 1]), (-1, [2, 3]), (-4, [7, 7]), (3, [7, 7])])
def test_a_negative_border_cuts(tmp_path, low, expected):
    source = """
func.func @main(%x: tensor<3xi32>, %borders: tensor<2xi32>) -> tensor<2xi32> {
  %first = arith.constant 0 : index  %second = arith.constant 1 : index  %seven = arith.constant 7 : i32
  %a = tensor.extract %borders[%first] : tensor<2xi32>  %low = arith.index_cast %a : i32 to index
  %b = tensor.extract %borders[%second] : tensor<2xi32>  %high = arith.index_cast %b : i32 to index
  %r = tensor.pad %x low[%low] high[%high] {
  ^bb0(%i: index):
    tensor.yield %seven : i32
  } : tensor<3xi32> to tensor<2xi32>
  return %r : tensor<2xi32>
}"""
    program = Program(tmp_path, source)
    program.compile(NPU4)
    program.draw_inputs(1, None)
    for at, values in enumerate([[1, 2, 3], [low, -1 - low]]):
        np.array(values, "i4").tofile(tmp_path / f"in{at}.bin")
    assert program.run("aie")[0].tolist() == expected


def test_a_sample_outside_its_picture_is_zero(tmp_path):
    """As ONNX's GridSample is imported. The CPU would read whatever lies there."""
    graph = Graph()
    picture, places = graph.input("24xf32"), graph.input("40xf32")
    body = f"""%scale = arith.constant 16.0 : f32  %place = arith.mulf %a, %scale : f32
        %whole = arith.fptosi %place : f32 to i32  %at = arith.index_cast %whole : i32 to index
        %r = tensor.extract {picture.name}[%at] : {picture.type}"""
    program = Program(tmp_path, graph.source(graph.elementwise(body, places)))
    assert {own["placement"] for own in program.compile(NPU4, fallback=True)} == {"npu"}
    program.draw_inputs()
    pixels, at = (tensor.read(tmp_path / f"in{at}.bin") for at, tensor in enumerate(program.inputs))
    at = (16 * at).astype(int)
    np.testing.assert_array_equal(program.run("aie")[0], np.where((at >= 0) & (at < 24), pixels[at % 24], 0))


def test_a_lookup_in_a_strided_slice_compiles(tmp_path):
    """llvm-cpu cannot compile it."""
    graph = Graph()
    table, ids = graph.input("47xf32"), graph.input("40xi32")
    evens = graph.op(f"tensor.extract_slice {table.name}[0] [24] [2] : {table.type} to", [24], "f32")
    body = f"%at = arith.index_cast %a : i32 to index  %r = tensor.extract {evens.name}[%at] : {evens.type}"
    program = Program(tmp_path, graph.source(graph.elementwise(body, ids, element="f32")))
    assert {own["placement"] for own in program.compile(NPU4, fallback=True)} == {"npu"}
    program.draw_inputs(bounds={1: (0, 24)})
    table, ids = (tensor.read(tmp_path / f"in{at}.bin") for at, tensor in enumerate(program.inputs))
    np.testing.assert_array_equal(program.run("aie")[0], table[2 * ids])


def resource():
    graph = Graph()
    bias = graph.op("arith.constant dense_resource<bias> :", [16], "f16")
    data = np.arange(-8, 8, dtype="f2").tobytes().hex()
    source = graph.source(graph.map("arith.addf", graph.input("4x16xf16"), bias))
    return source + f'{{-# dialect_resources: {{ builtin: {{ bias: "0x02000000{data}" }} }} #-}}'


def causal_mask():
    graph = Graph()
    body = """%i = linalg.index 0 : index  %j = linalg.index 1 : index  %seen = arith.cmpi sle, %j, %i : index
        %zero = arith.constant 0.0 : f32  %r = arith.select %seen, %a, %zero : f32"""
    return graph.source(graph.elementwise(body, graph.input("?x?xf32")))


def start_from_a_scalar():
    graph = Graph()
    x, start = graph.input("1x2x8x32xf32"), graph.input("f32")
    scalar = graph.define(f"tensor.extract {start.name}[] : {start.type}")
    source = graph.source(graph.max_pool(x))
    return re.sub(r"linalg.fill ins\(%\w+", f"linalg.fill ins({scalar}", source)


def product_of_f16_scalars():
    """As the scales of ONNX's QLinearMatMul."""
    graph = Graph()
    x, *scales = map(graph.input, ["8x32xf32", "f16", "f16"])
    halves = [graph.define(f"tensor.extract {scale.name}[] : {scale.type}") for scale in scales]
    left, right = (graph.define(f"arith.extf {half} : f16 to f32") for half in halves)
    scale = graph.define(f"arith.mulf {left}, {right} : f32")
    return graph.source(graph.elementwise(f"%r = arith.mulf %a, {scale} : f32", x))


def scan_of_constants():
    """As the strides of ONNX's NonZero."""
    graph = Graph()
    sizes, ones, one = graph.fill([2], "i64", 2), graph.fill([2], "i64", 1), graph.fill([], "i64", 1)
    graph.lines.append(f"""%strides:2 = iree_linalg_ext.scan dimension(0) inclusive(true)
        ins({sizes.name} : {sizes.type}) outs({ones.name}, {one.name} : {ones.type}, {one.type}) {{
      ^bb0(%a: i64, %b: i64):
        %product = arith.muli %a, %b : i64
        iree_linalg_ext.yield %product : i64
      }} -> {ones.type}, {one.type}""")
    return graph.source(graph.map("arith.addi", graph.input("8x2xi64"), Tensor("%strides#0", [2], "i64")))


def only_a_fill():
    graph = Graph()
    x, ones = graph.input("8x32xi32"), graph.fill([8, 16], "i32", 7)
    insert = f"tensor.insert_slice {ones.name} into {x.name}[0, 4] [8, 16] [1, 1] : {ones.type} into"
    return graph.source(graph.op(insert, x.shape, "i32"))


def scattered_rows(positions, body):
    graph = Graph()
    x, rows, places = graph.input("8x16xf32"), graph.input("3x16xf32"), graph.constant(np.array(positions))
    scatter = f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices({str(len(set(positions)) == 3).lower()})
        ins({rows.name}, {places.name} : {rows.type}, {places.type}) outs({x.name} : {x.type}) {{
      ^bb0(%new: f32, %old: f32):
        {body} : f32
      }} ->"""
    return graph.source(graph.op(scatter, x.shape, "f32"))


def assigned_rows():
    """`x[1:6:2] = rows`, as ONNX has it."""
    return scattered_rows([1, 3, 5], "iree_linalg_ext.yield %new")


def counted_places():
    """As the divisor of ONNX's ScatterElements with a mean."""
    count = "%one = arith.constant 1.0 : f32  %r = arith.addf %old, %one : f32"
    return scattered_rows([1, 6, 1], f"{count}  iree_linalg_ext.yield %r")


def split_reduction():
    graph = Graph()
    source = graph.source(graph.generic("mk->m", "%r = arith.addf %sum, %a : f32", graph.input("4x1000xf32")))
    return source.replace("{indexing_maps", "{iree_linalg_ext.split_reduction = [128], indexing_maps")


def many_operands():
    """As the gates of an LSTM, after a product."""
    graph = Graph()
    x = graph.contract("mk,kn->mn", graph.input("8x32xf32"), graph.input("32x48xf32"))
    for at in range(20):
        x = graph.map("arith.addf" if at % 2 else "arith.maximumf", x, graph.input("8x48xf32"))
    return graph.source(x)


def much_code():
    graph = Graph()
    x = graph.input("?x48xf32")
    for name in ["sin", "tanh", "atan", "erf", "cos", "sinh", "asinh", "expm1"] * 2:
        x = graph.elementwise(f"%r = math.{name} %a : f32", x)
    return graph.source(x)


def first_match():
    """As the indices of a pooling."""
    graph = Graph()
    x, start = graph.input("8x5x5xf32"), graph.fill([8], "i64", -1)
    best = graph.generic("cij->c", "%r = arith.maximumf %sum, %a : f32", x)
    return graph.source(
        graph.op(
            f"""linalg.generic {{iterator_types = ["parallel", "reduction", "reduction"], indexing_maps = [
            affine_map<(c, i, j) -> (c, i, j)>, affine_map<(c, i, j) -> (c)>, affine_map<(c, i, j) -> (c)>]}}
            ins({x.name}, {best.name} : {x.type}, {best.type}) outs({start.name} : {start.type}) {{
        ^bb0(%a: f32, %b: f32, %at: i64):
          %none = arith.constant -1 : i64  %j = linalg.index 2 : index  %here = arith.index_cast %j : index to i64
          %matches = arith.cmpf oeq, %a, %b : f32  %new = arith.select %matches, %here, %at : i64
          %is_open = arith.cmpi eq, %at, %none : i64  %r = arith.select %is_open, %new, %at : i64
          linalg.yield %r : i64
        }} ->""",
            [8],
            "i64",
        )
    )


def complex_numbers():
    graph = Graph()
    real, imaginary = graph.input("8x24xf32"), graph.input("8x24xf32")
    z = graph.elementwise("%r = complex.create %a, %b : complex<f32>", real, imaginary, element="complex<f32>")
    z = graph.op(f"iree_tensor_ext.compute_barrier.end {z.name} : {z.type} ->", z.shape, z.element)
    body = """%c = complex.constant [0.5 : f32, -2.0 : f32] : complex<f32>  %p = complex.mul %a, %c : complex<f32>
        %x = complex.re %p : complex<f32>  %y = complex.im %a : complex<f32>  %r = arith.subf %x, %y : f32"""
    return graph.source(graph.elementwise(body, z, element="f32"))


def complex_numbers_backwards():
    graph = Graph()
    real, imaginary = graph.input("24xf32"), graph.input("24xf32")
    z = graph.elementwise("%r = complex.create %a, %b : complex<f32>", real, imaginary, element="complex<f32>")
    c = graph.define("complex.constant [0.5 : f32, -2.0 : f32] : complex<f32>")
    body = f"""%i = linalg.index 0 : index  %last = arith.constant 23 : index  %j = arith.subi %last, %i : index
        %z = tensor.extract {z.name}[%j] : {z.type}  %zero = arith.constant 0.0 : f32
        %holds = arith.cmpf ogt, %a, %zero : f32  %r = arith.select %holds, %z, {c} : complex<f32>"""
    turned = graph.elementwise(body, real, element="complex<f32>")
    return graph.source(graph.elementwise("%r = complex.im %a : complex<f32>", turned))


def masked_gather():
    graph = Graph()
    x, old, places = graph.input("8x16xf32"), graph.input("3x16xf32"), graph.constant(np.array([5, 0, 2], "i4"))
    mask = graph.op("util.unfoldable_constant dense<[true, false, true]> :", [3], "i1")
    ins = f"ins({x.name}, {places.name}, {mask.name} : {x.type}, {places.type}, {mask.type})"
    gather = f"iree_linalg_ext.gather dimension_map = [0] {ins} outs({old.name} : {old.type}) ->"
    return graph.source(graph.op(gather, old.shape, "f32"))


def index_of_a_long_loop():
    graph = Graph()
    body = "%i = linalg.index 0 : index  %j = arith.index_cast %i : index to i32  %r = arith.xori %a, %j : i32"
    return graph.source(graph.elementwise(body, graph.input(f"{2**20 + 40}xi32"), element="i32"))


def large_triangle():
    """IREE would merge its rows and columns into one loop."""
    graph = Graph()
    body = """%i = linalg.index 0 : index  %j = linalg.index 1 : index  %zero = arith.constant 0.0 : f32
        %is_kept = arith.cmpi sle, %j, %i : index  %r = arith.select %is_kept, %a, %zero : f32"""
    return graph.source(graph.elementwise(body, graph.input("1100x1000xf32")))


def long_ramp():
    graph = Graph()
    body = "%i = linalg.index 0 : index  %r = arith.index_cast %i : index to i32"
    ramp = graph.elementwise(body, graph.empty([2**20 + 40], "i32"), element="i32")
    return graph.source(graph.map("arith.xori", graph.input(f"{2**20 + 40}xi32"), ramp))


def long_reversal():
    """It is cut twice, and leaves out both ends."""
    graph = Graph()
    x = graph.input("2x100003xf16")
    body = f"""%i = linalg.index 0 : index  %j = linalg.index 1 : index  %last = arith.constant 100000 : index
        %k = arith.subi %last, %j : index  %r = tensor.extract {x.name}[%i, %k] : {x.type}"""
    return graph.source(graph.elementwise(body, graph.empty([2, 99990], "f16"), element="f16"))


def sum_of_sizes():
    """As ONNX counts the terms of a variance."""
    graph = Graph()
    x = graph.input("?x16xi64")
    rows, width = (
        graph.define(f"arith.index_cast {graph.rows()} : index to i64"),
        graph.define("arith.constant 16 : i64"),
    )
    sizes = graph.op(f"tensor.from_elements {rows}, {width} :", [2], "i64")
    total = graph.generic("k->", "%r = arith.addi %sum, %a : i64", sizes, element="i64")
    return graph.source(graph.map("arith.muli", x, total))


def mask_that_grows():
    """As a decoder's, which gains a constant for each token."""
    graph = Graph()
    mask = graph.elementwise("%r = math.absi %a : i64", graph.input("1x30xi64"), element="i64")
    for shape, value in ([1, 1], 1), ([1, 1], 5), ([1, 100], 7):
        mask = joined(graph, 1, mask, graph.fill(shape, "i64", value))
    return graph.source(mask)


def sum_of_zeros():
    graph = Graph()
    body = "%zero = arith.xori %a, %a : i32  %r = arith.addi %sum, %zero : i32"
    sums = graph.generic("mk->m", body, graph.input("16x40xi32"), element="i32")
    return graph.source(graph.elementwise("%r = arith.subi %a, %b : i32", sums, graph.input("16xi32"), element="i32"))


def choice_of_tensors():
    """As ONNX's If."""
    graph = Graph()
    x, y, flag = map(graph.input, ["8x24xf32", "8x24xf32", "i32"])
    scalar, zero = graph.define(f"tensor.extract {flag.name}[] : {flag.type}"), graph.define("arith.constant 0 : i32")
    holds = graph.define(f"arith.cmpi slt, {scalar}, {zero} : i32")
    return graph.source(graph.op(f"arith.select {holds}, {x.name}, {y.name} :", x.shape, "f32"))


def test_two_scalars_of_64_bits_keep_their_own_values(tmp_path):
    graph = Graph()
    x = graph.input("24xi64")
    one, five = (graph.op(f"util.unfoldable_constant dense<{value}> :", [], "i64") for value in (1, 5))
    body = "%t = arith.muli %a, %b : i64  %r = arith.addi %t, %c : i64"
    compare(tmp_path, graph.source(graph.elementwise(body, x, one, five, element="i64")))


def test_one_element_is_replaced(tmp_path):
    """llvm-cpu replaces a whole row's worth."""
    graph = Graph()
    x, value, at = graph.input("8x24xf32"), graph.input("f32"), graph.define("arith.constant 3 : index")
    scalar = graph.define(f"tensor.extract {value.name}[] : {value.type}")
    result = graph.op(f"tensor.insert {scalar} into {x.name}[{at}, {at}] :", x.shape, "f32")
    program = Program(tmp_path, graph.source(result))
    program.compile(NPU4)
    program.draw_inputs()
    want, [want[3 * 24 + 3]] = (np.fromfile(tmp_path / f"in{at}.bin", "f4") for at in (0, 1))
    np.testing.assert_array_equal(program.run("aie")[0], want)


WRAPPINGS = {
    "select": "%wrapped = arith.addi %start, %rows : i64  %chosen = arith.select %is_negative, %wrapped, %start : i64",
    "sign": """%sign = arith.extsi %is_negative : i1 to i64  %back = arith.muli %sign, %rows : i64
        %sum = arith.subi %start, %back : i64  %chosen = arith.maxsi %sum, %zero : i64""",
}


@pytest.mark.parametrize(("start", "wrapping"), [(-5, "select"), (0, "select"), (3, "select"), (-5, "sign")])
def test_a_negative_start_counts_from_the_end(tmp_path, start, wrapping):
    """The dispatch is formed by hand, since IREE would leave this arithmetic with the host."""
    source = """
!whole = !iree_tensor_ext.dispatch.tensor<readonly:tensor<8x16xi32>>
!part = !iree_tensor_ext.dispatch.tensor<writeonly:tensor<2x16xi32>>
func.func @main(%x: tensor<8x16xi32>, %given: tensor<i64>) -> tensor<2x16xi32> {
  %scalar = flow.tensor.load %given : tensor<i64>
  %r = flow.dispatch.workgroups(%x, %scalar) : (tensor<8x16xi32>, i64) -> tensor<2x16xi32> =
      (%from: !whole, %start: i64, %to: !part) {
    %zero = arith.constant 0 : i64  %rows = arith.constant 8 : i64
    %is_negative = arith.cmpi slt, %start, %zero : i64
    WRAPPING
    %at = arith.index_cast %chosen : i64 to index
    %part = iree_tensor_ext.dispatch.tensor.load %from, offsets = [%at, 0], sizes = [2, 16], strides = [1, 1]
        : !whole -> tensor<2x16xi32>
    %empty = tensor.empty() : tensor<2x16xi32>
    %squares = linalg.map { arith.muli } ins(%part, %part : tensor<2x16xi32>, tensor<2x16xi32>)
        outs(%empty : tensor<2x16xi32>)
    iree_tensor_ext.dispatch.tensor.store %squares, %to, offsets = [0, 0], sizes = [2, 16], strides = [1, 1]
        : tensor<2x16xi32> -> !part
    flow.return
  }
  return %r : tensor<2x16xi32>
}"""
    compare(tmp_path, source.replace("WRAPPING", WRAPPINGS[wrapping]), NPU4, bounds={1: (start, start + 1)})


@pytest.mark.parametrize(
    "source",
    [
        many_operands,
        much_code,
        first_match,
        complex_numbers,
        complex_numbers_backwards,
        masked_gather,
        index_of_a_long_loop,
        large_triangle,
        long_ramp,
        long_reversal,
        sum_of_sizes,
        mask_that_grows,
        sum_of_zeros,
        choice_of_tensors,
        counted_places,
        resource,
        causal_mask,
        start_from_a_scalar,
        product_of_f16_scalars,
        scan_of_constants,
        only_a_fill,
        assigned_rows,
        split_reduction,
    ],
)
def test_it_runs_on_the_npu_in_one_command(tmp_path, source):
    assert compare(tmp_path, source(), NPU4).program.profile()["commands"] == 1
