"""Activations that stay in the memory tiles from one layer to the next."""

import numpy as np
import pytest
from harness import compare
from networks import Graph

ROWS, WIDTH, HIDDEN = 128, 128, 256
HIDDEN_BYTES = 4 * ROWS * HIDDEN


def linear(graph, x, width):
    product = graph.contract("mk,kn->mn", x, graph.weights(x.shape[1], width, fan_in=x.shape[1]))
    return graph.map("arith.addf", product, graph.weights(width))


def hidden_layer(graph, x):
    return graph.elementwise("%r = math.tanh %a : f32", linear(graph, x, HIDDEN))


def dram_bytes(program):
    return sum(launch["dram_bytes"] for launch in program.profile()["launches"] if not launch["is_setup"])


def spared_bytes(program):
    """Against a command for each design, under which every tensor crosses DRAM and gives the same bits."""
    stayed, joined = program.run("aie"), dram_bytes(program)
    for environment in ({"AMDAIE_JITTER": 3}, {"AMDAIE_NO_PACKETS": 1}, {"AMDAIE_RELOAD": 1}):
        np.testing.assert_array_equal(program.run("aie", env=environment), stayed)
    return dram_bytes(program) - joined


@pytest.mark.usefixtures("each_device")
def test_layers_with_biases_and_residuals_hand_their_rows_on(tmp_path):
    graph = Graph()
    x = graph.input(f"{ROWS}x{WIDTH}xf32")
    for _ in range(2):
        x = graph.softmax(x)
        x = graph.map("arith.addf", linear(graph, hidden_layer(graph, x), WIDTH), x)
    program = compare(tmp_path, graph.source(x)).program
    assert spared_bytes(program) >= 4 * HIDDEN_BYTES
    [main] = program.report()["functions"]
    program.run("aie")
    assert main["predicted_us"] == pytest.approx(program.profile()["warm_us"], rel=0.15)


def test_a_result_that_is_also_returned_reaches_dram(tmp_path):
    graph = Graph()
    hidden = hidden_layer(graph, graph.input(f"{ROWS}x{WIDTH}xf32"))
    result = linear(graph, hidden, HIDDEN)
    text = graph.source(result).replace(f"-> {result.type} {{\n", f"-> ({result.type}, {hidden.type}) {{\n", 1)
    text = text.replace(f"return {result.name} : ", f"return {result.name}, {hidden.name} : {result.type}, ")
    assert spared_bytes(compare(tmp_path, text).program) // HIDDEN_BYTES == 0


@pytest.mark.parametrize(("subscripts", "crossings_spared"), [("mk,nk->mn", 3), ("km,kn->mn", 0)])
def test_a_result_stays_only_if_its_readers_share_its_rows_alike(tmp_path, subscripts, crossings_spared):
    graph = Graph()
    hidden = hidden_layer(graph, graph.input(f"{ROWS}x{WIDTH}xf32"))
    program = compare(tmp_path, graph.source(graph.contract(subscripts, hidden, hidden))).program
    assert spared_bytes(program) // HIDDEN_BYTES == crossings_spared
