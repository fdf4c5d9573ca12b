"""What exporters send with dynamic sizes is planned for them, and moves no more than it must."""

import math

import onnx_models
import pytest
from harness import compare
from networks import Graph
from onnx_models import normal, parsed

pytestmark = pytest.mark.usefixtures("each_device")


def test_a_loop_that_has_taken_in_others_gets_every_core(tmp_path):
    graph = Graph()
    source = graph.source(graph.elementwise("%r = math.erf %a : f32", graph.input("?x16x256xf32")))
    [dispatch] = compare(tmp_path, source, extents=(1, 3)).dispatches
    assert dispatch["plan"]["rows"]["count"] * dispatch["plan"]["columns"]["count"] >= 16
    assert math.prod(dispatch["plan"]["core_tile"]) > 64


@pytest.mark.parametrize("attributes", ["pads = [1, 1, 1, 1]", "strides = [2, 2]", "dilations = [2, 3]"])
def test_windows_are_shared_in_a_picture_of_any_size(tmp_path, attributes):
    graph = f"g (float[1, 8, h, w] x) => (float[1, 16, p, q] y) {{ y = Conv<{attributes}>(x, filters) }}"
    calls = [[normal(1, 8, *sizes)] for sizes in [(5, 7), (21, 150)]]
    dispatches, _ = onnx_models.compare(tmp_path, parsed(graph, filters=normal(16, 8, 3, 3)), calls)
    assert any(dispatches[-1]["plan"][side]["windowed"] for side in ("lhs", "rhs"))


def test_position_embeddings_are_not_sent_with_each_call(tmp_path):
    graph = Graph()
    x, table = graph.input("?x32xf32"), graph.weights(200, 32)
    used = graph.op(
        f"tensor.extract_slice {table.name}[0, 0] [{graph.rows()}, 32] [1, 1] : {table.type} to", x.shape, "f32"
    )
    outcome = compare(tmp_path, graph.source(graph.map("arith.addf", x, used)), extents=(200, 150))
    assert outcome.program.profile()["host_copied_bytes"] == 2 * 4 * 150 * 32


def assignment(length, step):
    """`x[:, 3 : 3 + step * m : step] = y`, as PyTorch exports it."""
    return parsed(f"""g (float[2, {length}, 16] x, float[2, m, 16] y) => (float[2, {length}, 16] z)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] first = {{3}}, int64[1] step = {{{step}}},
         int64[1] axis = {{0}}, int64[1] two = {{2}}, int64[1] unit = {{1}}, int64[2] around = {{0, 2}},
         int64[2, 1, 1] rows = {{0, 1}}, int64[n] all, int64[m] columns, int64[2, m, 1] i, int64[2, m, 1] j> {{
        sizes = Shape(x)
        n = Gather(sizes, one)
        m = Shape<start = 1, end = 2>(y)
        all = Range(zero, n, one)
        span = Mul(m, step)
        end = Add(span, first)
        columns = Slice(all, first, end, axis, step)
        column = Unsqueeze(columns, around)
        shape = Concat<axis = 0>(two, m, unit)
        i = Expand(rows, shape)
        j = Expand(column, shape)
        places = Concat<axis = 2>(i, j)
        z = ScatterND(x, places, y)
    }}""")


@pytest.mark.parametrize(("length", "step"), [("n", 1), (90, 1), ("n", 2)])
def test_a_slice_of_any_length_is_assigned_in_place(tmp_path, length, step):
    calls = [[normal(2, 90, 16), normal(2, count, 16)] for count in (1, 41)]
    dispatches, profiles = onnx_models.compare(tmp_path, assignment(length, step), calls)
    assert {own["kind"] for own in dispatches} <= {"map", "copy"}
    assert [own["commands"] for own in profiles] == [1, 1]


ADAPTIVE_POOL = """
func.func @main(%x: tensor<2x8xHEIGHTx?xf32>) -> tensor<2x8x7x3xf32> {
  %picture = torch_c.from_builtin_tensor %x : tensor<2x8xHEIGHTx?xf32> -> !torch.vtensor<[2,8,HEIGHT,?],f32>
  %rows = torch.constant.int 7
  %columns = torch.constant.int 3
  %sizes = torch.prim.ListConstruct %rows, %columns : (!torch.int, !torch.int) -> !torch.list<int>
  %means = torch.aten.adaptive_avg_pool2d %picture, %sizes
      : !torch.vtensor<[2,8,HEIGHT,?],f32>, !torch.list<int> -> !torch.vtensor<[2,8,7,3],f32>
  %y = torch_c.to_builtin_tensor %means : !torch.vtensor<[2,8,7,3],f32> -> tensor<2x8x7x3xf32>
  return %y : tensor<2x8x7x3xf32>
}"""


@pytest.mark.parametrize("height", ["?", "13", "14"])
def test_a_picture_of_any_size_is_pooled_adaptively(tmp_path, height):
    """With a CPU to fall back on, a search would go there."""
    source = ADAPTIVE_POOL.replace("HEIGHT", height)
    outcome = compare(tmp_path, source, fallback=True, extents=(1, 5, 21, 45))
    assert {own["placement"] for own in outcome.dispatches} == {"npu"} and outcome.program.profile()["commands"] == 1
