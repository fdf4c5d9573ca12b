"""Reductions whose length is known only at launch run on the NPU, and one module serves every length."""

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")

# Less than a step, a whole number of refills, and several with a part of one.
LENGTHS = (3, 128, 141)


def product(element, total):
    graph = Graph()
    extend, multiply, add = ("extsi", "muli", "addi") if total == "i32" else ("extf", "mulf", "addf")
    body = f"""%x = arith.{extend} %a : {element} to {total}  %y = arith.{extend} %b : {element} to {total}
               %t = arith.{multiply} %x, %y : {total}  %r = arith.{add} %sum, %t : {total}"""
    a, b = graph.input(f"?x24x{element}"), graph.input(f"?x40x{element}")
    sums = graph.generic("km,kn->mn", body, a, b, element=total)
    bias = graph.input(f"40x{total}")
    return graph.source(graph.generic("mn,n->mn", f"%r = arith.{add} %a, %b : {total}", sums, bias, element=total))


def attention_values():
    """All of the rows, the reduction and the strides are dynamic."""
    graph = Graph()
    return graph.source(graph.contract("mk,kn->mn", graph.input("?x?xf32"), graph.input("?x16xf32")))


def sum_of_exponentials():
    """The padding's zeros would each add one."""
    graph = Graph()
    body = "%t = math.exp %a : f32  %r = arith.addf %sum, %t : f32"
    return graph.source(graph.generic("kn->n", body, graph.input("?x20xf32")))


def mean():
    graph = Graph()
    sums = graph.generic("kn->n", "%r = arith.addf %sum, %a : f32", graph.input("?x20xf32"))
    body = f"""%count = arith.index_cast {graph.rows()} : index to i32  %t = arith.sitofp %count : i32 to f32
               %r = arith.divf %a, %t : f32"""
    return graph.source(graph.generic("n->n", body, sums))


def softmax(spec):
    graph = Graph()
    return graph.source(graph.softmax(graph.input(spec)))


def rms_norm():
    graph = Graph()
    x = graph.input("?x?xf32")
    squares = graph.generic("mk->m", "%t = arith.mulf %a, %a : f32  %r = arith.addf %sum, %t : f32", x)
    scales = graph.generic("m->m", "%r = math.rsqrt %a : f32", squares)
    return graph.source(graph.generic("mk,m->mk", "%r = arith.mulf %a, %b : f32", x, scales))


def centred():
    """The mean's body has a run-time scalar, and lies between the sum and its row."""
    graph = Graph()
    x = graph.input("?x20xf32")
    sums = graph.generic("kn->n", "%r = arith.addf %sum, %a : f32", x)
    count = graph.define(f"arith.index_cast {graph.rows()} : index to i32")
    means = graph.elementwise(f"%t = arith.sitofp {count} : i32 to f32  %r = arith.divf %a, %t : f32", sums)
    return graph.source(graph.map("arith.subf", x, means))


SOURCES = {
    "rows less their mean": centred(),
    "i8 product with a bias": product("i8", "i32"),
    "bf16 product with a bias": product("bf16", "f32"),
    "attention's values": attention_values(),
    "masked sum": sum_of_exponentials(),
    "mean": mean(),
    "softmax": softmax("?x?xf32"),
    "norm": rms_norm(),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_dynamic_reduction_agrees_with_the_cpu(tmp_path, name):
    compare(tmp_path, SOURCES[name], extents=LENGTHS, env={"AMDAIE_JITTER": 3})


def test_a_row_longer_than_a_cores_memory_is_taken_in_steps(tmp_path):
    """The cores share the maximum and the sum, each of which then takes a second dispatch."""
    assert len(compare(tmp_path, softmax("2x20001xf32")).dispatches) == 5


def numbered():
    graph = Graph()
    body = "%i = linalg.index 0 : index  %t = arith.index_cast %i : index to i32  %r = arith.subi %a, %t : i32"
    return graph.source(graph.elementwise(body, graph.input("?xi32"), element="i32"))


def test_a_dynamic_loop_knows_its_indices(tmp_path):
    """Each further digit of the indices takes a dispatch, which a shorter loop leaves out."""
    program, launches = Program(tmp_path, numbered()), []
    program.compile()
    for length in 1, 2048, 2049, 2**22 + 3:
        program.draw_inputs(length)
        expected = program.inputs[0].read(tmp_path / "in0.bin") - np.arange(length, dtype="i4")
        np.testing.assert_array_equal(program.run("aie")[0], expected)
        assert program.profile()["commands"] == 1
        launches.append((len(program.profile()["launches"]), len(program.profile()["skipped"])))
    assert launches == [(1, 2), (1, 2), (2, 1), (3, 0)]
