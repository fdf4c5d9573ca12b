"""Resizes along dimensions that are dynamic, or too long for a search."""

import onnx_models
import pytest
from harness import compare
from onnx_models import normal, parsed

pytestmark = pytest.mark.usefixtures("each_device")

LENGTHS = (3, 128, 141)

RESIZE = """
func.func @main(%x: tensor<3x?xf32>) -> tensor<3x?xf32> {
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %scale = arith.constant SCALE : f32
  %size = tensor.dim %x, %c1 : tensor<3x?xf32>
  %whole = arith.index_cast %size : index to i64
  %real = arith.sitofp %whole : i64 to f32
  %scaled = arith.mulf %real, %scale : f32
  %floor = math.floor %scaled : f32
  %rounded = arith.fptosi %floor : f32 to i64
  %length = arith.index_cast %rounded : i64 to index
  %y = math.tanh %x : tensor<3x?xf32>
  %empty = tensor.empty(%length) : tensor<3x?xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<3x?xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %k = arith.index_cast %j : index to i64
    %to = arith.sitofp %k : i64 to f32
    %from = arith.divf %to, %scale : f32
    %last = arith.subf %real, %one : f32
    %inside = arith.minimumf %from, %last : f32
    %place = arith.fptosi %inside : f32 to i64
    %at = arith.index_cast %place : i64 to index
    %value = tensor.extract %y[%i, %at] : tensor<3x?xf32>
    linalg.yield %value : f32
  } -> tensor<3x?xf32>
  return %r : tensor<3x?xf32>
}"""


@pytest.mark.parametrize(("scale", "way"), [(2.0, "broadcast"), (3.0, "broadcast"), (1.5, "window"), (2.001, "search")])
def test_a_resize_by_a_whole_factor_is_a_broadcast(tmp_path, scale, way):
    outcome = compare(tmp_path, RESIZE.replace("SCALE", str(scale)), extents=LENGTHS)
    assert outcome.program.profile()["commands"] == 1
    assert all(own["kind"] in ("map", "copy") for own in outcome.dispatches) == (way != "search")
    assert (len(outcome.dispatches) <= 2) == (way == "broadcast")


def test_a_static_dimension_may_be_resized_beside_a_dynamic_one(tmp_path):
    source = RESIZE.replace("SCALE", "2.0").replace("3x?", "6x?")
    halved = "%two = arith.constant 2 : index  %row = linalg.index 0 : index  %i = arith.divui %row, %two : index"
    outcome = compare(tmp_path, source.replace("%i = linalg.index 0 : index", halved), extents=LENGTHS)
    assert all(own["kind"] in ("map", "copy") for own in outcome.dispatches)


def test_a_resize_that_is_clamped_far_out_is_no_broadcast(tmp_path):
    source = RESIZE.replace("SCALE", "2.0").replace("arith.subf %real, %one", "arith.constant 70000.0")
    outcome = compare(tmp_path, source, extents=[45])
    assert any(own["kind"] not in ("map", "copy") for own in outcome.dispatches)


def resize(scales, attributes):
    graph = f"""g (float[1, 2, h, w] x) => (float[1, 2, p, q] y) <float[4] scales = {{1, 1, {scales}}}> {{
        y = Resize<{attributes}>(x, , scales)
    }}"""
    return parsed(graph)


NEAREST = 'mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
RESIZES = {
    "bilinear": ("2, 2", 'mode = "linear"'),
    "corners": ("2, 3", 'mode = "linear", coordinate_transformation_mode = "align_corners"'),
    "smaller": ("0.5, 0.25", 'mode = "linear"'),
    "nearest": ("1.5, 0.5", NEAREST),
}


@pytest.mark.parametrize("name", RESIZES)
def test_a_picture_of_any_size_is_resized_without_a_search(tmp_path, name):
    calls = [[normal(1, 2, *sizes)] for sizes in [(4, 5), (37, 70)]]
    dispatches, profiles = onnx_models.compare(tmp_path, resize(*RESIZES[name]), calls)
    assert {own["kind"] for own in dispatches} <= {"map", "copy"}
    assert [own["commands"] for own in profiles] == [1, 1]


def test_a_resized_picture_is_padded_on_the_npu(tmp_path):
    """Its size is rounded from a float, which no dispatch can do."""
    graph = """g (float[b, 2, h, w] x, float[b, 1, p, q] skip) => (float[b, 4, p, q] y)
        <float[4] scales = {1, 1, 2, 2}, float[b, 2, p, q] large> {
        large = Resize<mode = "linear">(x, , scales)
        both = Concat<axis = 1>(large, skip)
        y = Conv<pads = [1, 1, 1, 1]>(both, filters)
    }"""
    calls = [[normal(1, 2, 9, 11), normal(1, 1, 18, 22)]]
    _, [profile] = onnx_models.compare(tmp_path, parsed(graph, filters=normal(4, 3, 3, 3)), calls)
    assert profile["commands"] == 1


def test_a_long_row_is_resized_without_a_search(tmp_path):
    source = RESIZE.replace("SCALE", "1.5").replace("tensor.empty(%length)", "tensor.empty()")
    head, tail = source.split("%empty =")
    head = head.replace("-> tensor<3x?", "-> tensor<3x150001").replace("3x?", "3x100001")
    tail = tail.replace("%at] : tensor<3x?", "%at] : tensor<3x100001").replace("3x?", "3x150001")
    assert {own["kind"] for own in compare(tmp_path, f"{head}%empty ={tail}").dispatches} <= {"map", "copy"}
