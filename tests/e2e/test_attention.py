"""Attention is one dispatch, however it is written, and gives what llvm-cpu gives."""

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")

FAST = "--iree-amdaie-precision=fast"


def joined(outcome, macs):
    """Asserts that one launch made both products, and that the call was one command."""
    assert [launch["macs"] for launch in outcome.launches if launch["macs"]] == [macs]
    assert outcome.program.profile()["commands"] == 1


def test_grouped_heads_over_a_ragged_number_of_keys(tmp_path):
    graph = Graph()
    query, key, value = (graph.input(spec) for spec in ("2x3x16xf32", "2x45x16xf32", "2x45x24xf32"))
    scores = graph.contract("hgd,hkd->hgk", query, key)
    body = "%c = arith.constant 0.25 : f32  %t = arith.mulf %a, %c : f32  %r = arith.addf %t, %b : f32"
    weights = graph.softmax(graph.generic("hgk,k->hgk", body, scores, graph.input("45xf32")))
    source = graph.source(graph.contract("hgk,hkw->hgw", weights, value))
    joined(compare(tmp_path, source, "--iree-amdaie-precision=bf16", tolerance=0.02), 2 * 3 * 45 * 40)


def test_dynamic_lengths(tmp_path):
    graph = Graph()
    query, key, value = (graph.input("?x2x16xf32") for _ in range(3))
    weights = graph.softmax(graph.contract("qhd,khd->hqk", query, key))
    source = graph.source(graph.contract("hqk,khw->qhw", weights, value))
    joined(compare(tmp_path, source, FAST, extents=(1, 7, 128, 150), tolerance=0.06), 2 * 150 * 150 * 32)


def test_the_op_with_a_mask_and_keys_by_columns(tmp_path):
    maps = ", ".join(
        f"affine_map<(b, m, d, k, n) -> ({each})>" for each in ("b, m, d", "b, d, k", "b, k, n", "", "m, k")
    )
    query, key, value = "tensor<2x50x32xbf16>", "tensor<2x32x72xbf16>", "tensor<2x72x32xbf16>"
    source = f"""
func.func @main(%q: {query}, %k: {key}, %v: {value}, %mask: tensor<50x72xf32>) -> {query} {{
  %scale = arith.constant 0.125 : bf16
  %empty = tensor.empty() : {query}
  %r = iree_linalg_ext.attention <indexing_maps = [{maps}, affine_map<(b, m, d, k, n) -> (b, m, n)>]>
      ins(%q, %k, %v, %scale, %mask : {query}, {key}, {value}, bf16, tensor<50x72xf32>) outs(%empty : {query}) {{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }} -> {query}
  return %r : {query}
}}"""
    joined(compare(tmp_path, source, tolerance=0.02), 2 * 50 * 72 * 64)


@pytest.mark.parametrize("flags", [[], [FAST]], ids=["exact", "fast"])
def test_masked_rows(tmp_path, flags):
    """A causal row with no key gives zeros here, and one whose keys all have the lowest f32 gives their mean."""
    graph = Graph()
    query, key, value = (graph.input("40x16xf32") for _ in range(3))
    causal = """%i = linalg.index 0 : index  %j = linalg.index 1 : index  %past = arith.cmpi ult, %j, %i : index
                %t = arith.addf %a, %b : f32  %none = arith.constant 0xFF800000 : f32
                %r = arith.select %past, %t, %none : f32"""
    scores = graph.generic("qk,q->qk", causal, graph.contract("qd,kd->qk", query, key), graph.input("40xf32"))
    safe = "%nan = arith.cmpf uno, %a, %a : f32  %z = arith.constant 0.0 : f32  %r = arith.select %nan, %z, %a : f32"
    weights = graph.elementwise(safe, graph.softmax(scores))
    program = Program(tmp_path, graph.source(graph.contract("qk,kw->qw", weights, value)))
    program.compile(*flags)
    program.compile_for_cpu()
    program.draw_inputs()
    np.where(np.arange(40) % 5 == 2, np.finfo("f4").min, 0).astype("f4").tofile(tmp_path / "in3.bin")
    (got,), (want,) = program.run("aie"), program.run("cpu")
    assert not got[:16].any()
    program.results[0].assert_close(got, want, 0.06 if flags else None)
    assert len(program.profile()["launches"]) == 1


def test_weights_that_are_returned_stay_in_memory(tmp_path):
    graph = Graph()
    query, key, value = (graph.input("16x16xf32") for _ in range(3))
    weights = graph.softmax(graph.contract("qd,kd->qk", query, key))
    outcome = compare(
        tmp_path, graph.source(graph.map("arith.addf", graph.contract("qk,kw->qw", weights, value), weights))
    )
    assert [launch["macs"] for launch in outcome.launches if launch["macs"]] == [16**3] * 2


def test_exact_products_take_smaller_kernels_to_share_a_core(tmp_path):
    graph = Graph()
    query, key, value = (graph.input("12x128x32xf32") for _ in range(3))
    scale = "%c = arith.constant 0.125 : f32  %r = arith.mulf %a, %c : f32"
    weights = graph.softmax(graph.elementwise(scale, graph.contract("hqd,hkd->hqk", query, key)))
    source = graph.source(graph.contract("hqk,hkd->hqd", weights, value))
    assert len(compare(tmp_path, source, "--iree-amdaie-target-device=npu4").launches) == 1


def test_wide_heads_take_keys_and_values_through_one_buffer(tmp_path, each_device):
    graph = Graph()
    query, key, value = (graph.input(spec) for spec in ("32x224xf32", "96x224xf32", "96x224xf32"))
    scale = "%c = arith.constant 0.08 : f32  %r = arith.mulf %a, %c : f32"
    weights = graph.softmax(graph.elementwise(scale, graph.contract("qd,kd->qk", query, key)))
    source = graph.source(graph.contract("qk,kw->qw", weights, value))
    one_core = ["--iree-amdaie-num-cols=1", "--iree-amdaie-num-rows=1"]
    outcome = compare(tmp_path, source, FAST, *one_core, tolerance=0.06, env={"AMDAIE_JITTER": 1})
    # npu4 is better off with smaller tiles here.
    depths = [own["plan"]["rhs"]["core_depth"] for own in outcome.dispatches if own["macs"]]
    assert each_device == "npu4" or depths == [1]
