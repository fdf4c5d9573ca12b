"""Convolutional networks, and tensors that a DMA cannot address as they lie: one command, and nothing staged."""

import math

import numpy as np
import pytest
from harness import DEVICES, Program, compare
from networks import Graph, Tensor, operands

NPU4 = "--iree-amdaie-target-device=npu4"
RELU = "%zero = arith.constant 0.0 : f32  %r = arith.maximumf %a, %zero : f32"


class Network(Graph):
    """Channels first, as importers leave it."""

    def pad(self, x, value="0.0"):
        rank, around = len(x.shape), self.define(f"arith.constant {value} : {x.element}")
        indices, sides = ", ".join(f"%i{dim}: index" for dim in range(rank)), [0, 0, *[1] * (rank - 2)]
        region = f"{{\n  ^bb0({indices}):\n    tensor.yield {around} : {x.element}\n  }}"
        shape = [*x.shape[:2], *(size + 2 for size in x.shape[2:])]
        return self.op(f"tensor.pad {x.name} low{sides} high{sides} {region} : {x.type} to", shape, x.element)

    def slide(self, op, x, window, channels, stride=1, start=None, rank=2):
        sizes = [(size - taps) // stride + 1 for size, taps in zip(x.shape[-rank:], window.shape[-rank:], strict=True)]
        steps = f"{{strides = dense<{stride}> : tensor<{rank}xi64>, dilations = dense<1> : tensor<{rank}xi64>}}"
        shape = [x.shape[0], *channels, *sizes]
        return self.named(f"{op} {steps}", [x, window], start(shape) if start else self.fill(shape, "f32"))

    def recode(self, op, x, scale, zero, element):
        """`scale` is a number, or a tensor along the first dimension."""
        dims = ", ".join("ijkl"[: len(x.shape)])
        if not isinstance(scale, Tensor):
            scale = self.op(f"arith.constant {scale} :", None, "f32")
        inputs = [x, scale, *([self.op(f"arith.constant {zero} :", None, "i64")] if zero else [])]
        reads = [dims, "i" if scale.shape else "", *[""] * bool(zero), dims]
        maps = ", ".join(f"affine_map<({dims}) -> ({read})>" for read in reads)
        most = 2**31 - 1 if x.element == "i32" else 127
        head = f"iree_linalg_ext.{op}_affine <indexing_maps = [{maps}], quant_min = {-most - 1}, quant_max = {most}>"
        return self.op(f"{head} {operands(inputs, self.empty(x.shape, element))} ->", x.shape, element)

    def requantized(self, x, scale, zero):
        return self.recode("dequantize", self.recode("quantize", x, scale, zero, "i8"), scale, zero, "f32")

    def quantized_layer(self, op, x, shape, stride=1):
        scales = (self.rng.uniform(1, 2, shape[0]) / 128 / math.sqrt(math.prod(shape[1:]))).astype("f4")
        codes, biases = self.rng.integers(-127, 128, shape, "i1"), self.rng.integers(-500, 500, shape[0], "i4")
        weights = self.recode("dequantize", self.constant(codes), self.constant(scales), 0, "f32")
        bias = self.recode("dequantize", self.constant(biases), self.constant(scales / 32), 0, "f32")

        def start(sizes):
            head = f"linalg.broadcast {operands([bias], self.empty(sizes, 'f32'))} dimensions = [0, 2, 3]"
            return Tensor(self.define(head), sizes, "f32")

        return self.slide(op, self.pad(x) if shape[-1] > 1 else x, weights, shape[:1], stride, start)


# A step of the result is 1.5% of its largest value.
@pytest.mark.parametrize(("flag", "steps"), [("--iree-amdaie-precision=fast", 2), (NPU4, 1)], ids=["fast", "exact"])
def test_a_quantized_network_has_a_dispatch_for_each_layer(tmp_path, flag, steps):
    graph = Network()
    x = graph.requantized(graph.input("1x3x18x18xf32"), 0.03125, 5)
    x = graph.requantized(graph.quantized_layer("conv_2d_nchw_fchw", x, [24, 3, 3, 3]), 0.02, -100)

    def lowest(shape):
        least = graph.op("arith.constant 0xFF800000 :", None, "f32")
        return graph.named("fill", [least], graph.empty(shape, "f32"))

    pooled = graph.slide("pooling_nchw_max", graph.pad(x, "0xFF800000"), graph.empty([3, 3], "f32"), [24], 2, lowest)
    x = graph.requantized(pooled, 0.02, -100)
    y = graph.requantized(graph.quantized_layer("depthwise_conv_2d_nchw_chw", x, [24, 3, 3]), 0.04, 9)
    y = graph.requantized(graph.quantized_layer("conv_2d_nchw_fchw", y, [24, 24, 1, 1]), 0.04, -7)
    source = graph.source(graph.requantized(graph.map("arith.addf", x, y), 0.06, -20))
    outcome = compare(tmp_path, source, flag, tolerance=0.016 * steps)
    outcome.assert_unstaged()
    assert len(outcome.launches) == 5 and not any(launch["host_staged_bytes"] for launch in outcome.launches)


def test_grouped_and_transposed_convolutions_and_a_concatenation(tmp_path):
    graph = Network()
    x = graph.pad(graph.input("1x16x7x7xf32"))
    x = graph.op(
        f"tensor.expand_shape {x.name} [[0], [1, 2], [3], [4]] output_shape [1, 2, 8, 9, 9] : {x.type} into",
        [1, 2, 8, 9, 9],
        "f32",
    )
    x = graph.slide("conv_2d_ngchw_gfchw", x, graph.weights(2, 8, 8, 3, 3, fan_in=72), [2, 8])
    x = graph.op(f"tensor.collapse_shape {x.name} [[0], [1, 2], [3], [4]] : {x.type} into", [1, 16, 7, 7], "f32")
    x = graph.elementwise(RELU, x)
    x = graph.op(f"tensor.concat dim(1) {x.name}, %in0 : ({x.type}, {x.type}) ->", [1, 32, 7, 7], "f32")
    zeros = graph.fill([1, 32, 15, 15], "f32")
    place = "[0, 0, 1, 1] [1, 32, 7, 7] [1, 1, 2, 2]"
    x = graph.op(f"tensor.insert_slice {x.name} into {zeros.name}{place} : {x.type} into", zeros.shape, "f32")
    source = graph.source(graph.convolution(x, graph.weights(5, 32, 2, 2, fan_in=32)))
    compare(tmp_path, source, NPU4, "--iree-amdaie-precision=bf16", tolerance=0.02).assert_unstaged()


def test_a_volume_of_three_channels_in_a_dynamic_batch(tmp_path):
    graph = Network()
    x, filters = graph.pad(graph.input("?x3x4x5x7xf32")), graph.weights(8, 3, 3, 3, 3, fan_in=81)
    source = graph.source(graph.slide("conv_3d_ncdhw_fcdhw", x, filters, [8], rank=3))
    compare(tmp_path, source, "--iree-amdaie-precision=bf16", tolerance=0.02, extents=(1, 3)).assert_unstaged()


def test_an_odd_picture_is_transposed_without_a_second_copy(tmp_path):
    graph = Network()
    x, filters = graph.input("1x16x37x45xbf16"), graph.input("16x3x3xbf16")
    outcome = compare(tmp_path, graph.source(graph.slide("depthwise_conv_2d_nchw_chw", x, filters, [16])))
    profile = outcome.program.profile()
    launches = sum(launch["time_us"] for launch in outcome.launches)
    assert profile["work_us"] + profile["change_us"] == pytest.approx(launches, rel=0.01)


def test_a_depthwise_convolution_is_exact_with_extreme_pixels(tmp_path):
    graph = Network()
    x, filters = graph.input("1x16x12x13xf32"), graph.input("16x5x5xf32")
    program = Program(tmp_path, graph.source(graph.slide("depthwise_conv_2d_nchw_chw", x, filters, [16])))
    program.compile_for_cpu()
    [dispatch] = program.compile()
    program.draw_inputs()
    pixels = np.fromfile(tmp_path / "in0.bin", "f4")
    pixels[[20, 400, 900, 1500]] = [np.inf, -np.inf, np.nan, 1e37]
    pixels.tofile(tmp_path / "in0.bin")
    np.testing.assert_allclose(*program.run("aie"), *program.run("cpu"), rtol=1e-5, atol=1e-5)
    assert not dispatch["staged_bytes"]


@pytest.mark.parametrize(("element", "flags"), [("i8", []), ("f16", [NPU4])])
def test_cores_transpose_narrow_elements(tmp_path, element, flags):
    graph = Graph()
    body = f"%r = arith.bitcast %a : {element} to {element}"
    source = graph.source(graph.generic("bij->bji", body, graph.input(f"3x36x100x{element}"), element=element))
    [launch] = compare(tmp_path, source, *flags, tolerance=0).launches
    assert launch["host_staged_bytes"] == 0


def test_an_intermediate_with_odd_rows_does_not_cut_the_chain(tmp_path):
    graph = Graph()
    narrow = graph.elementwise("%r = arith.trunci %a : i32 to i8", graph.input("21x37xi32"), element="i8")
    narrow.name = graph.define(f"iree_tensor_ext.compute_barrier.end {narrow.name} : {narrow.type} -> {narrow.type}")
    sums = graph.generic(
        "ij->i", "%0 = arith.extui %a : i8 to i32  %r = arith.addi %0, %sum : i32", narrow, element="i32"
    )
    both = f"{narrow.type}, {sums.type}"
    source = graph.source(sums).replace(f"-> {sums.type} {{", f"-> ({both}) {{")
    source = source.replace(f"return {sums.name} : {sums.type}", f"return {narrow.name}, {sums.name} : {both}")
    compare(tmp_path, source).assert_unstaged()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("subscripts", "left", "right", "widen", "sums"),
    [
        ("mk,kn->mn", "1x256xbf16", "256x2051xbf16", "extf", "f32"),
        ("kn,km->nm", "512x2053xi8", "512x4xi8", "extsi", "i32"),
        ("k,kn->n", "512xi8", "512x2050xi8", "extsi", "i32"),
    ],
)
def test_a_thin_product_reads_odd_rows_in_place(tmp_path, device, subscripts, left, right, widen, sums):
    graph, kind = Graph(), sums[0]
    left, right = graph.input(left), graph.input(right)
    body = f"""%0 = arith.{widen} %a : {left.element} to {sums}  %1 = arith.{widen} %b : {right.element} to {sums}
        %2 = arith.mul{kind} %0, %1 : {sums}  %r = arith.add{kind} %2, %sum : {sums}"""
    source = graph.source(graph.generic(subscripts, body, left, right, element=sums))
    outcome = compare(tmp_path, source, f"--iree-amdaie-target-device={device}")
    outcome.assert_unstaged()
    assert not any(launch["host_staged_bytes"] for launch in outcome.launches)


def test_a_long_reduction_is_shared_among_the_cores(tmp_path):
    graph = Graph()
    body = "%0 = arith.muli %a, %b : i32  %r = arith.addi %0, %sum : i32"
    source = graph.source(
        graph.generic("ik,k->i", body, graph.input("2x30011xi32"), graph.input("30011xi32"), element="i32")
    )
    outcome = compare(tmp_path, source)
    outcome.assert_unstaged()
    assert max(own["plan"]["rows"]["count"] * own["plan"]["columns"]["count"] for own in outcome.dispatches) > 2


def test_dynamic_extents_get_tiles_that_a_short_run_fills(tmp_path):
    source = """func.func @main(%a: tensor<12x?x64xbf16>, %b: tensor<12x64x?xbf16>, %c: tensor<12x?x?xf32>)
        -> tensor<12x?x?xf32> {
      %r = linalg.batch_matmul ins(%a, %b : tensor<12x?x64xbf16>, tensor<12x64x?xbf16>)
          outs(%c : tensor<12x?x?xf32>) -> tensor<12x?x?xf32>
      return %r : tensor<12x?x?xf32>
    }"""
    [dispatch] = Program(tmp_path, source).compile()
    plan = dispatch["plan"]
    for loop in (1, 2):
        sharers = math.prod(plan[side]["count"] for side in ("rows", "columns") if plan[side]["along"] == loop)
        assert plan["core_tile"][loop] * plan["tiles_per_block"][loop] * sharers <= 128


@pytest.mark.usefixtures("each_device")
def test_a_window_that_fills_no_multiply_is_read_once_and_masked(tmp_path):
    """A row of the window has 12 terms, and the 4 after it are the next pixel's, which may be infinite."""
    graph = Network()
    image, filters = graph.input("1x3x40x70xbf16"), graph.input("8x3x3x3xbf16")
    program = compare(tmp_path, graph.source(graph.slide("conv_2d_nchw_fchw", image, filters, [8]))).program
    pixels = np.fromfile(tmp_path / "in0.bin", "u2")
    pixels[20 * 70 + 30] = 0x7F80
    pixels.tofile(tmp_path / "in0.bin")
    [got], [want] = program.run("aie"), program.run("cpu")
    program.results[0].assert_close(got, want)
    assert np.isinf(got).sum() == 8 * 9
    assert program.profile()["launches"][-1]["dram_bytes"] < got.nbytes + 6 * pixels.nbytes


def layer_with_few_filters(kind):
    graph = Network()
    if kind == "quantized":
        x = graph.requantized(graph.input("1x64x70x70xf32"), 0.03125, 5)
        return graph.source(graph.quantized_layer("conv_2d_nchw_fchw", x, [2, 64, 7, 7]))
    x = graph.pad(graph.input("?x32x110x95xf32"))
    return graph.source(graph.convolution(x, graph.weights(3, 32, 5, 5, fan_in=800)))


@pytest.mark.parametrize(("kind", "precision", "tolerance"), [("quantized", "exact", None), ("rounded", "bf16", 0.01)])
def test_a_large_window_with_few_filters_is_summed_by_rows(tmp_path, kind, precision, tolerance):
    flag = f"--iree-amdaie-precision={precision}"
    outcome = compare(tmp_path, layer_with_few_filters(kind), flag, tolerance=tolerance, extents=(2,))
    assert outcome.program.profile()["commands"] == 1
    assert "conv" in outcome.launches[-2]["name"] and "reduction" in outcome.launches[-1]["name"]


def test_the_host_does_not_part_the_channels_of_an_rgb_picture(tmp_path):
    graph = Network()
    x, filters = graph.input("1x40x40x3xi8"), graph.constant(graph.rng.integers(-127, 128, [3, 3, 3, 16], "i1"))
    steps = "{strides = dense<1> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
    result = graph.named(f"conv_2d_nhwc_hwcf {steps}", [x, filters], graph.fill([1, 38, 38, 16], "i32"))
    outcome = compare(tmp_path, graph.source(result))
    outcome.assert_unstaged()
    assert not any(launch["host_staged_bytes"] for launch in outcome.launches if not launch["is_setup"])


def test_the_rows_that_a_stride_skips_are_not_transposed(tmp_path):
    graph = Network()
    x, filters = graph.input("1x3x31x44xbf16"), graph.input("8x3x1x1xbf16")
    outcome = compare(tmp_path, graph.source(graph.slide("conv_2d_nchw_fchw", x, filters, [8], stride=2)))
    outcome.assert_unstaged()
    assert "x16x44x" in outcome.dispatches[0]["name"]


@pytest.mark.parametrize(
    ("subscripts", "shape", "dispatches"),
    [("mk,m->m", "12x151936", 1), ("mhw,m->m", "3x200x300", 2), ("hwm,m->m", "100x101x32", 2)],
)
def test_a_long_sum_takes_a_value_for_each_result(tmp_path, subscripts, shape, dispatches):
    """As a softmax over a vocabulary does, and a picture's variance."""
    graph = Graph()
    x = graph.input(f"{shape}xi32")
    centres = graph.input(f"{x.shape[subscripts.index('m')]}xi32")
    body = "%t = arith.xori %a, %b : i32  %r = arith.addi %sum, %t : i32"
    source = graph.source(graph.generic(subscripts, body, x, centres, element="i32"))
    assert len(compare(tmp_path, source).dispatches) == dispatches
