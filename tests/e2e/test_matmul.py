"""Plain products, from the stock compiler to the stock runtime."""

import pytest
from harness import compare, matmul

TYPES = [("i8", "i32"), ("i16", "i32"), ("i32", "i32"), ("bf16", "f32")]


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize("pipeline", ["pack", "pad-pack", "pack-peel"])
@pytest.mark.parametrize(
    ("extents", "types"),
    [((64, 64, 64), TYPES[0]), ((64, 64, 64), TYPES[2]), ((64, 64, 64), TYPES[3]), ((64, 64, 4096), TYPES[3])],
    ids=str,
)
def test_each_pipeline(tmp_path, pipeline, extents, types):
    outcome = compare(tmp_path, matmul(*extents, *types), f"--iree-amdaie-tile-pipeline={pipeline}")
    assert outcome.dispatches[0]["plan"]["pipeline"] == pipeline


@pytest.mark.parametrize(
    ("types", "extents"),
    list(zip(TYPES, [(544, 992, 352), (32, 64, 32), (96, 160, 64), (352, 288, 96)], strict=True)),
    ids=str,
)
def test_multiples_of_32_use_every_core_and_no_staging(tmp_path, types, extents, each_device):
    (launch,) = compare(tmp_path, matmul(*extents, *types)).launches
    assert (launch["cores"], launch["host_staged_bytes"]) == (32 if each_device == "npu4" else 16, 0)
    assert launch["macs"] == extents[0] * extents[1] * extents[2]


@pytest.mark.parametrize(
    ("device", "narrowing", "cores"),
    [
        ("npu1_1col", [], 4),
        ("npu1_2col", [], 8),
        ("npu1_3col", ["--iree-amdaie-num-rows=3"], 9),
        ("npu4", ["--iree-amdaie-num-rows=1", "--iree-amdaie-num-cols=5"], 5),
    ],
    ids=str,
)
def test_a_narrower_partition(tmp_path, device, narrowing, cores):
    outcome = compare(tmp_path, matmul(96, 160, 64, "i8", "i32"), f"--iree-amdaie-target-device={device}", *narrowing)
    assert outcome.launches[0]["cores"] == cores


def test_bfp16_is_coarser_and_the_report_says_what_it_gains(tmp_path):
    source, npu4 = matmul(256, 512, 512, "bf16", "f32"), "--iree-amdaie-target-device=npu4"
    exact = compare(tmp_path, source, npu4)
    blocks = compare(tmp_path, source, npu4, "--iree-amdaie-precision=bfp16", tolerance=0.02)
    assert exact.dispatches[0]["bfp16_predicted_cycles"] == blocks.dispatches[0]["predicted_cycles"]
    assert "--iree-amdaie-precision=bfp16" in exact.dispatches[0]["hint"]
    # The multiplies that only convert a tile are not useful ones.
    [launch] = blocks.launches
    busy = sum(core["busy_cycles"] for core in launch["core_use"])
    assert launch["kernel_mac_share"] == pytest.approx(launch["macs"] / 512 / busy)
    assert blocks.dispatches[0]["hint"] is None
    assert blocks.launches[0]["cycles"] < exact.launches[0]["cycles"]
