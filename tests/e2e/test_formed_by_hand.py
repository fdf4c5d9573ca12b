"""Packs, and dispatches that the user has formed, run on the NPU."""

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")


def in_region(graph, result, count=""):
    inside = "\n".join(graph.lines)
    region = f"flow.dispatch.region -> ({result.type}) {{ {inside}\n flow.return {result.name} : {result.type} }}"
    graph.lines = [f"%formed = {region} {count}"]
    result.name = "%formed"
    return graph.source(result)


def test_a_pack_may_pad(tmp_path):
    graph = Graph()
    x, seven = graph.input("13x21xf32"), graph.define("arith.constant 7.0 : f32")
    tiles = graph.empty([2, 6, 8, 4], "f32")
    pack = f"linalg.pack {x.name} padding_value({seven} : f32) inner_dims_pos = [0, 1] inner_tiles = [8, 4]"
    compare(tmp_path, in_region(graph, graph.op(f"{pack} into {tiles.name} : {x.type} ->", tiles.shape, "f32")))


def test_a_softmax_may_be_long(tmp_path):
    graph = Graph()
    count = """count() -> (index, index, index) {
        %n = arith.constant 1 : index  flow.return %n, %n, %n : index, index, index }"""
    compare(tmp_path, in_region(graph, graph.softmax(graph.input("1x40000xf32")), count))


def test_operands_may_be_many(tmp_path):
    graph = Graph()
    x = graph.input("8x48xf32")
    for at in range(30):
        x = graph.map("arith.addf" if at % 2 else "arith.maximumf", x, graph.input("8x48xf32"))
    compare(tmp_path, in_region(graph, x))


def test_a_region_that_fits_stays_one_dispatch(tmp_path):
    graph = Graph()
    x = graph.softmax(graph.map("arith.addf", graph.input("8x64xf32"), graph.input("8x64xf32")))
    source = in_region(graph, x).replace("return %formed", f"%y = math.tanh %formed : {x.type}  return %y")
    assert len(compare(tmp_path, source).dispatches) == 2


DYNAMIC_TILES = """
func.func @main(%x: tensor<13x21xi32>, %like: tensor<?xi32>) -> (tensor<13x21xi32>, tensor<4xi32>) {
  %first = arith.constant 0 : index  %rows = arith.constant 13 : index  %seven = arith.constant 7 : i32
  %tile = tensor.dim %like, %first : tensor<?xi32>  %count = arith.ceildivui %rows, %tile : index
  %tiles = tensor.empty(%count, %tile) : tensor<?x6x?x4xi32>
  %packed = linalg.pack %x padding_value(%seven : i32) inner_dims_pos = [0, 1] inner_tiles = [%tile, 4]
      into %tiles : tensor<13x21xi32> -> tensor<?x6x?x4xi32>
  %kept = iree_tensor_ext.compute_barrier.end %packed : tensor<?x6x?x4xi32>{%count, %tile} -> tensor<?x6x?x4xi32>
  %zeros = arith.constant dense<0> : tensor<4xi32>
  %sums = linalg.reduce { arith.addi } ins(%kept : tensor<?x6x?x4xi32>) outs(%zeros : tensor<4xi32>)
      dimensions = [0, 1, 2]
  %empty = tensor.empty() : tensor<13x21xi32>
  %back = linalg.unpack %kept inner_dims_pos = [0, 1] inner_tiles = [%tile, 4]
      into %empty : tensor<?x6x?x4xi32> -> tensor<13x21xi32>
  return %back, %sums : tensor<13x21xi32>, tensor<4xi32>
}"""


def test_inner_tiles_may_be_dynamic(tmp_path):
    """llvm-cpu cannot compile it."""
    program = Program(tmp_path, DYNAMIC_TILES)
    program.compile()
    for tile in (1, 8, 16):
        program.draw_inputs(tile)
        x = program.inputs[0].read(tmp_path / "in0.bin")
        padded = np.pad(x.reshape(13, 21), [(0, -13 % tile), (0, 3)], constant_values=7)
        back, sums = program.run("aie")
        np.testing.assert_array_equal(back, x)
        np.testing.assert_array_equal(sums, padded.reshape(-1, 4).sum(0, dtype="i4"))


@pytest.mark.parametrize("flag", ["--iree-opt-data-tiling", "--iree-dispatch-creation-data-tiling"])
def test_data_tiling_leaves_a_product_on_the_npu(tmp_path, flag):
    graph = Graph()
    factors = [graph.input("13x21xf32"), graph.input("21x37xf32")]
    compare(tmp_path, graph.source(graph.named("matmul", factors, graph.fill([13, 37], "f32"))), flag)
