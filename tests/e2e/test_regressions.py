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


UPDATED = """
func.func @main(%a: tensor<16x8xi32>, %b: tensor<2x8xi32>, %c: tensor<2x1xi32>, %w: tensor<8x8xi32>)
    -> (tensor<16x8xi32>, tensor<16x8xi32>) {
  %x = arith.addi %a, %a : tensor<16x8xi32>
  %rows = arith.muli %b, %b : tensor<2x8xi32>
  %once = tensor.insert_slice %rows into %x[0, 0] [2, 8] [1, 1] : tensor<2x8xi32> into tensor<16x8xi32>
  %column = arith.addi %c, %c : tensor<2x1xi32>
  %twice = tensor.insert_slice %column into %once[0, 0] [2, 1] [1, 1] : tensor<2x1xi32> into tensor<16x8xi32>
  %zeros = arith.constant dense<0> : tensor<16x8xi32>
  %y = linalg.matmul ins(%twice, %w : tensor<16x8xi32>, tensor<8x8xi32>)
    outs(%zeros : tensor<16x8xi32>) -> tensor<16x8xi32>
  return %x, %y : tensor<16x8xi32>, tensor<16x8xi32>
}"""


def test_a_result_does_not_hold_a_later_update(tmp_path):
    """llvm-cpu's does, so the reference is NumPy."""
    program = Program(tmp_path, UPDATED)
    program.compile()
    program.draw_inputs()
    a, b, c, w = (own.read(tmp_path / f"in{at}.bin").reshape(own.shape) for at, own in enumerate(program.inputs))
    updated = np.vstack([np.hstack([2 * c, (b * b)[:, 1:]]), 2 * a[2:]])
    np.testing.assert_array_equal(program.run("aie"), [(2 * a).ravel(), (updated @ w).ravel()])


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
