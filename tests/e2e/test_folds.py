"""Reductions that are more, or less, than one op on each term."""

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph, Tensor

pytestmark = pytest.mark.usefixtures("each_device")


@pytest.mark.parametrize(
    "choice",
    ["ogt, %sum, %a : f32  %r = arith.select %c, %sum, %a", "ult, %a, %sum : f32  %r = arith.select %c, %a, %sum"],
    ids=["max", "min"],
)
@pytest.mark.parametrize("length", [40, "?"])
def test_a_nan_that_wins_and_then_loses_hides_the_terms_before_it(tmp_path, choice, length):
    graph = Graph()
    result = graph.generic("ij->i", f"%c = arith.cmpf {choice} : f32", graph.input(f"64x{length}xf32"))
    program = Program(tmp_path, graph.source(result))
    program.compile()
    program.compile_for_cpu()
    program.draw_inputs(40)
    x = program.inputs[0].read(tmp_path / "in0.bin").reshape(64, 40)
    x[np.arange(40), np.arange(40)] = x[20:50, 7] = np.nan
    x.tofile(tmp_path / "in0.bin")
    np.testing.assert_array_equal(program.run("aie"), program.run("cpu"))


@pytest.mark.parametrize(
    ("op", "element"),
    [("addf", "f32"), ("mulf", "f32"), ("addi", "i32"), ("muli", "i16"), ("xori", "i32"), ("maxsi", "i32")],
)
@pytest.mark.parametrize("length", [6, "?"])
def test_a_term_that_is_always_the_same_counts_each_time(tmp_path, op, element, length):
    graph = Graph()
    shape, terms, starts = graph.input(f"{length}x16xf32"), graph.input(f"16x{element}"), graph.input(f"16x{element}")
    result = graph.generic("ki,i->i", f"%r = arith.{op} %sum, %b : {element}", shape, terms, element=element)
    head, _, tail = graph.source(result).rpartition("outs(")
    compare(tmp_path, f"{head}outs({starts.name} {tail.partition(' ')[2]}", extents=(1, 6, 7))


def test_nans_may_lie_along_two_dynamic_dimensions(tmp_path):
    graph = Graph()
    body = """%root = math.sqrt %a : f32  %c = arith.cmpf ogt, %sum, %root : f32
        %r = arith.select %c, %sum, %root : f32"""
    compare(tmp_path, graph.source(graph.generic("ikj->k", body, graph.input("?x64x?xf32"))), extents=(1, 5))


def test_a_sum_of_ones_reads_nothing(tmp_path):
    """llvm-cpu gives 4."""
    graph = Graph()
    graph.input("?xf32")
    ones = graph.fill(["?", 16], "f32", 1)
    program = Program(tmp_path, graph.source(graph.generic("ij->i", "%r = arith.addf %sum, %a : f32", ones)))
    program.compile()
    program.draw_inputs(5)
    assert program.run("aie")[0].tolist() == [16] * 5


@pytest.mark.parametrize(("element", "kind", "terms"), [("f32", "f", "3x3"), ("i32", "i", "8x8"), ("i16", "i", "1x7")])
def test_horners_rule_keeps_its_order(tmp_path, element, kind, terms):
    graph = Graph()
    body = f"%p = arith.mul{kind} %sum, %b : {element}  %r = arith.add{kind} %p, %a : {element}"
    inputs = graph.input(f"40x{terms}x{element}"), graph.input(f"40x{element}")
    outcome = compare(tmp_path, graph.source(graph.generic("ijk,i->i", body, *inputs, element=element)))
    assert outcome.program.profile()["commands"] == 1


WELFORD = """
func.func @main(%x: tensor<12x?xf32>, %m: tensor<?xf32>, %s: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %r:2 = linalg.generic {iterator_types = ["reduction", "parallel"],
      indexing_maps = [affine_map<(k, i) -> (k, i)>, affine_map<(k, i) -> (i)>, affine_map<(k, i) -> (i)>]}
      ins(%x : tensor<12x?xf32>) outs(%m, %s : tensor<?xf32>, tensor<?xf32>) {
  ^bb0(%a: f32, %mean: f32, %squares: f32):
    %k = linalg.index 0 : index  %one = arith.constant 1 : index  %next = arith.addi %k, %one : index
    %whole = arith.index_cast %next : index to i32  %count = arith.sitofp %whole : i32 to f32
    %before = arith.subf %a, %mean : f32  %step = arith.divf %before, %count : f32
    %new = arith.addf %mean, %step : f32  %after = arith.subf %a, %new : f32
    %square = arith.mulf %before, %after : f32  %sum = arith.addf %squares, %square : f32
    linalg.yield %new, %sum : f32, f32
  } -> (tensor<?xf32>, tensor<?xf32>)
  return %r#0, %r#1 : tensor<?xf32>, tensor<?xf32>
}"""


def test_results_may_depend_on_each_other(tmp_path):
    compare(tmp_path, WELFORD)


@pytest.mark.parametrize("inclusive", ["true", "false"])
@pytest.mark.parametrize(
    "body",
    [
        "%r = arith.subf %a, %b : f32",
        "%half = arith.constant 0.5 : f32  %d = arith.mulf %a, %half : f32  %r = arith.addf %d, %b : f32",
    ],
    ids=["difference", "decay"],
)
def test_a_scan_keeps_its_order(tmp_path, body, inclusive):
    graph = Graph()
    x, start = graph.input("8x20xf32"), graph.input("8xf32")
    empty = graph.empty(x.shape, "f32")
    graph.lines.append(f"""%scanned:2 = iree_linalg_ext.scan dimension(1) inclusive({inclusive})
        ins({x.name} : {x.type}) outs({empty.name}, {start.name} : {empty.type}, {start.type}) {{
      ^bb0(%a: f32, %b: f32):
        {body}  iree_linalg_ext.yield %r : f32
      }} -> {empty.type}, {start.type}""")
    compare(tmp_path, graph.source(Tensor("%scanned#0", x.shape, "f32")))
