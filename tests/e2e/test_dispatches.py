"""The kinds of dispatch that real models send, on both devices."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import compare
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")

CASES = sorted((Path(__file__).parent / "cases").glob("*.mlir"))


def multiply_add(factor, total, extend=None):
    kind = "i" if total.startswith("i") else "f"
    widen = extend or ("extsi" if kind == "i" else "extf")
    if factor == total:
        return f"%p = arith.mul{kind} %a, %b : {total}  %r = arith.add{kind} %sum, %p : {total}"
    widened = "".join(f"%{wide} = arith.{widen} %{narrow} : {factor} to {total}  " for wide, narrow in ["xa", "yb"])
    return f"{widened}%p = arith.mul{kind} %x, %y : {total}  %r = arith.add{kind} %sum, %p : {total}"


def sum_type(element):
    return "i32" if element.startswith("i") else "f32"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(tmp_path, case):
    """A case's comments bound an input (`input 1 in 0..20`) or set the floats' error (`tolerance 0`)."""
    text = case.read_text()
    bounds = {int(i): (int(low), int(high)) for i, low, high in re.findall(r"// input (\d+) in (\d+)\.\.(\d+)", text)}
    tolerance = next(map(float, re.findall(r"// tolerance (\S+)", text)), None)
    gathers = "tensor.extract" in text
    outcome = compare(tmp_path, text, fallback=gathers, bounds=bounds, tolerance=tolerance)
    assert all(dispatch["placement"] == "npu" or dispatch["kind"] == "gather" for dispatch in outcome.dispatches)


@pytest.mark.parametrize(
    ("subscripts", "lhs", "rhs", "extend"),
    [
        ("km,nk->mn", "64x48xi8", "40x64xi8", None),
        ("mk,nk->nm", "36x72xbf16", "52x72xbf16", None),
        ("mk,kn->mn", "33x41xi8", "41x19xi8", "extui"),
        ("mk,k->m", "300x256xi16", "256xi16", None),
        ("mbk,kbn->bmn", "24x3x32xf32", "32x3x40xf32", None),
        ("MKmk,NKkn->MNmn", "3x4x8x16xi8", "5x4x16x8xi8", None),
        ("mk,kn->mn", "3x70001xi8", "70001x5xi8", None),
        ("k,k->", "1000xf32", "1000xf32", None),
    ],
    ids=str,
)
def test_a_contraction_in_any_layout(tmp_path, subscripts, lhs, rhs, extend):
    graph = Graph()
    x, y = graph.input(lhs), graph.input(rhs)
    total = sum_type(x.element)
    result = graph.generic(subscripts, multiply_add(x.element, total, extend), x, y, element=total)
    outcome = compare(tmp_path, graph.source(result))
    # The longest is split among the cores.
    assert [dispatch["kind"] for dispatch in outcome.dispatches] == ["contraction"] * (1 + ("70001" in lhs))


@pytest.mark.parametrize(
    ("op", "image", "filters", "result", "stride", "dilation"),
    [
        ("conv_2d_nhwc_hwcf", "2x14x14x32xi8", "3x3x32x64xi8", [2, 12, 12, 64], 1, 1),
        ("conv_2d_nhwc_hwcf", "1x21x21x3xbf16", "5x5x3x16xbf16", [1, 9, 9, 16], 2, 1),
        ("conv_2d_nchw_fchw", "1x16x20x20xf32", "24x16x3x3xf32", [1, 24, 16, 16], 1, 2),
        ("depthwise_conv_2d_nhwc_hwc", "1x16x16x64xi8", "3x3x64xi8", [1, 12, 12, 64], 1, 2),
    ],
    ids=str,
)
def test_a_convolution(tmp_path, op, image, filters, result, stride, dilation):
    graph = Graph()
    x, w = graph.input(image), graph.input(filters)
    steps = f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<{dilation}> : tensor<2xi64>}}"
    compare(tmp_path, graph.source(graph.named(f"{op} {steps}", [x, w], graph.fill(result, sum_type(x.element)))))


def test_an_epilogue_with_eight_operands_and_a_constant(tmp_path):
    graph = Graph()
    x, w = graph.input("64x96xbf16"), graph.input("96x128xbf16")
    product = graph.generic("mk,kn->mn", multiply_add("bf16", "f32"), x, w)
    others = [graph.input(spec) for spec in ["128xf32", "64xf32", "128x64xf32", "f32", "64x128xi8"]]
    body = """%0 = arith.addf %a, %b : f32  %1 = arith.mulf %0, %c : f32  %2 = arith.subf %1, %d : f32
        %3 = arith.mulf %2, %e : f32  %zero = arith.constant 0 : i8  %keep = arith.cmpi sgt, %f, %zero : i8
        %r = arith.select %keep, %3, %g : f32"""
    constant = graph.constant(np.linspace(-1, 1, 128, dtype="f4"))
    result = graph.generic("mn,n,m,nm,,mn,n->mn", body, product, *others, constant)
    assert len(compare(tmp_path, graph.source(result)).dispatches) == 1


@pytest.mark.parametrize(("spec", "scalars"), [("96x64xf32", 7), ("?x64xf32", 8), ("96x64xf32", 10)])
def test_a_map_with_many_run_time_scalars(tmp_path, spec, scalars):
    graph = Graph()
    x, others = graph.input(spec), [graph.input("f32") for _ in range(scalars)]
    values = ["a", *(f"t{at}" for at in range(1, scalars)), "r"]
    steps = [
        f"%{values[at + 1]} = arith.{['addf', 'mulf'][at % 2]} %{values[at]}, %{letter} : f32"
        for at, letter in enumerate("bcdefghijk"[:scalars])
    ]
    compare(tmp_path, graph.source(graph.elementwise("  ".join(steps), x, *others)))


@pytest.mark.parametrize(
    ("subscripts", "spec"),
    [("ij->i", "70x333xf32"), ("ij->j", "333x70xf32"), ("i->", "50021xf32"), ("ijk->j", "5x40x9xf32")],
    ids=str,
)
def test_a_sum_whose_padding_must_be_masked(tmp_path, subscripts, spec):
    graph = Graph()
    body = "%one = arith.constant 1.0 : f32  %t = arith.addf %a, %one : f32  %r = arith.addf %sum, %t : f32"
    compare(tmp_path, graph.source(graph.generic(subscripts, body, graph.input(spec))))


def test_a_map_that_transposes_and_reads_its_indices(tmp_path):
    graph = Graph()
    body = """%i = linalg.index 0 : index  %j = linalg.index 1 : index  %below = arith.cmpi ult, %j, %i : index
        %r = arith.select %below, %a, %b : i32"""
    result = graph.generic("ji,j->ij", body, graph.input("80x50xi32"), graph.input("80xi32"), element="i32")
    compare(tmp_path, graph.source(result))


def test_a_dynamic_batch_is_staged_only_when_it_is_too_small(tmp_path):
    graph = Graph()
    x, w = graph.input("?x32x64xi8"), graph.input("64x64xi8")
    result = graph.generic("bmk,kn->bmn", multiply_add("i8", "i32"), x, w, element="i32")
    assert compare(tmp_path, graph.source(result), extents=(1, 37)).launches[0]["host_staged_bytes"] == 0


def test_a_channels_first_convolution_with_a_batch_norm_and_a_residual(tmp_path):
    graph = Graph()
    convolved = graph.convolution(graph.input("1x128x9x9xf32"), graph.input("64x128x3x3xf32"))
    others = [graph.input(spec) for spec in ["64xf32", "64xf32", "64xf32", "1x64x7x7xf32"]]
    body = """%0 = arith.subf %a, %b : f32  %1 = arith.mulf %0, %c : f32  %2 = arith.addf %1, %d : f32
        %r = arith.addf %2, %e : f32"""
    compare(tmp_path, graph.source(graph.generic("nfhw,f,f,f,nfhw->nfhw", body, convolved, *others)))
