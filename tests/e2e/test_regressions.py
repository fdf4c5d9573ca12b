"""Programs that the fuzzer found faults with."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import Program, compare
from networks import Graph

CASES = sorted((Path(__file__).parent / "regressions").glob("*.mlir"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_regression(tmp_path, case):
    """A case's comments give its `flags`, its variables, the `extents` of a dynamic size, and a `tolerance`."""
    text = case.read_text()

    def words(key):
        return " ".join(re.findall(rf"^// {key} (.*)", text, re.MULTILINE)).split()

    environment = dict(re.findall(r"(AMDAIE_\w+)=(\S+)", text))
    extents, tolerance = list(map(int, words("extents"))) or [1], next(map(float, words("tolerance")), None)
    compare(tmp_path, text, *words("flags"), env=environment, extents=extents, tolerance=tolerance)


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize(("element", "rounding"), [("bf16", 2**-8), ("f16", 2**-11)])
def test_a_narrow_sum_in_many_steps_is_rounded_once(tmp_path, element, rounding):
    """llvm-cpu rounds at every term, so the reference is NumPy."""
    graph = Graph()
    total = graph.generic(
        "ij->j", f"%r = arith.addf %sum, %a : {element}", graph.input(f"4096x32x{element}"), element=element
    )
    program = Program(tmp_path, graph.source(total))
    program.compile()
    program.draw_inputs()
    terms = program.inputs[0].read(tmp_path / "in0.bin").astype("f8").reshape(4096, 32)
    np.testing.assert_allclose(program.run("aie")[0], terms.sum(0), rtol=rounding, atol=1e-3)
