"""Constant weights lie in DRAM in block floating point, and give what weights that the cores convert give."""

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

FLAGS = "--iree-amdaie-target-device=npu4", "--iree-amdaie-precision=bfp16"
DEPTH, WIDTH = 256, 512


def layer(subscripts, rows, depth=DEPTH, width=WIDTH):
    graph, sizes = Graph(), {"m": rows, "k": depth, "n": width}
    inputs = subscripts.split("->")[0].split(",")
    factors = [
        graph.input("x".join([*(str(sizes[loop]) for loop in own), "f32"]))
        if "m" in own
        else graph.weights(*(sizes[loop] for loop in own), fan_in=depth)
        for own in inputs
    ]
    return graph.source(graph.contract(subscripts, *factors))


def module_bytes(directory):
    return (directory / "aie.vmfb").stat().st_size


@pytest.mark.parametrize(
    ("subscripts", "rows"), [("mk,kn->mn", 64), ("mk,nk->mn", 37), ("nk,km->nm", 48), ("mk,kn->mn", "?")]
)
def test_literals_take_nine_bytes_for_eight_weights(tmp_path, subscripts, rows):
    compare(tmp_path, layer(subscripts, rows), *FLAGS, tolerance=0.02)
    assert module_bytes(tmp_path) < 1.75 * DEPTH * WIDTH


@pytest.mark.parametrize(("depth", "width"), [(32, 48), (160, 80), (40, 48), (96, 24)])
def test_extents_that_do_and_do_not_suit_blocks(tmp_path, depth, width):
    compare(tmp_path, layer("mk,kn->mn", 24, depth, width), *FLAGS, tolerance=0.02)


def test_the_cpu_reads_packed_weights_too(tmp_path):
    flags = *FLAGS, "--iree-amdaie-offload=profitable"
    outcome = compare(tmp_path, layer("mk,kn->mn", 24, 64, 48), *flags, fallback=True, tolerance=0.02)
    assert any("xi8x" in own["name"] and own["placement"] == "cpu" for own in outcome.dispatches)


def test_parameters_are_packed_at_set_up_as_the_compiler_packs_literals(tmp_path):
    weights = np.random.default_rng(2).standard_normal((DEPTH, WIDTH), "f4")
    # A block whose largest mantissa rounds up past its range, one of zeros, and one of very different sizes.
    weights[:8, 0], weights[:8, 1], weights[0, 2] = 2 - 2**-7, 0, 1e6
    archive = pytest.importorskip("iree.runtime").ParameterIndex()
    archive.add_buffer("w", weights)
    archive.create_archive_file(str(tmp_path / "w.irpa"))
    kind, results = f"tensor<{DEPTH}x{WIDTH}xf32>", []
    for is_literal in (True, False):
        graph = Graph()
        x = graph.input(f"64x{DEPTH}xf32")
        own = graph.constant(weights) if is_literal else graph.op("util.global.load @w :", weights.shape, "f32")
        parameter = "" if is_literal else f'util.global private @w = #flow.parameter.named<"m"::"w"> : {kind}\n'
        program = Program(tmp_path, parameter + graph.source(graph.contract("mk,kn->mn", x, own)))
        program.compile(*FLAGS)
        program.draw_inputs()
        (got,) = program.run("aie", f"--parameters=m={tmp_path}/w.irpa")
        results.append((got, [own["dram_bytes"] for own in program.profile()["launches"] if not own["is_setup"]]))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    want = program.inputs[0].read(tmp_path / "in0.bin").reshape(64, DEPTH) @ weights
    assert (np.abs(got.reshape(want.shape) - want).max(axis=0) <= 0.03 * np.abs(want).max(axis=0)).all()
