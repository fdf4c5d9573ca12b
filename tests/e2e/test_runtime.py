"""The runtime plugin under the stock iree-run-module."""

import json

import numpy as np
import pytest
from harness import DEVICES, Program, compare, matmul, tool

MAGIC = b"AMDAIEPL"
# For each device: one of its machines, and one of the other's.
MACHINES = {"npu1_4col": ("phoenix", "strix"), "npu4": ("strix", "phoenix")}


def independent_matmuls(sizes):
    """Dispatches with no dependence between them, which local-task issues from several threads at once."""
    parameters, lines, types = [], [], []
    for i, size in enumerate(sizes):
        factor, result = f"tensor<{size}x{size}xi8>", f"tensor<{size}x{size}xi32>"
        parameters += [f"%a{i}: {factor}", f"%b{i}: {factor}"]
        types.append(result)
        lines.append(f"%zero{i} = arith.constant dense<0> : {result}")
        lines.append(
            f"%c{i} = linalg.matmul ins(%a{i}, %b{i} : {factor}, {factor}) outs(%zero{i} : {result}) -> {result}"
        )
    lines.append(f"return {', '.join(f'%c{i}' for i in range(len(sizes)))} : {', '.join(types)}")
    return f"func.func @main({', '.join(parameters)}) -> ({', '.join(types)}) {{\n" + "\n".join(lines) + "\n}"


@pytest.fixture(scope="module", params=DEVICES)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def program(tmp_path_factory, target):
    flag = f"--iree-amdaie-target-device={target}"
    return compare(tmp_path_factory.mktemp("runtime"), matmul(64, 64, 128, "bf16", "f32"), flag).program


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize("device", ["local-task", "local-sync"])
def test_launches_take_turns_on_one_array(tmp_path, device):
    program = Program(tmp_path, independent_matmuls([32, 64, 32, 96, 64, 32]))
    program.compile()
    program.compile_for_cpu()
    program.draw_inputs()
    results = program.run("aie", f"--device={device}", "--task_topology_group_count=4")
    for got, want in zip(results, program.run("cpu"), strict=True):
        np.testing.assert_array_equal(got, want)
    assert (len(program.profile()["launches"]), program.profile()["image_loads"]) == (6, 1)

    np.testing.assert_array_equal(program.run("aie", f"--device={device}", env={"AMDAIE_RELOAD": 1})[3], results[3])
    assert program.profile()["image_loads"] >= 3


def test_the_profile_counts_the_work(program, target):
    machine, other = MACHINES[target]
    assert f"the program is for {target}" in program.launch("aie", env={"AMDAIE_MACHINE": other}, status=1).stderr
    program.run("aie", env={"AMDAIE_MACHINE": machine})
    profile = program.profile()
    [launch] = profile["launches"]
    assert (profile["device"], profile["machine"]) == (target, machine)
    assert (launch["macs"], launch["host_staged_bytes"]) == (64 * 64 * 128, 0)
    assert launch["dram_bytes"] >= 2 * 2 * 64 * 128 + 4 * 64 * 64
    assert 0 < launch["kernel_mac_share"] <= 1
    assert profile["total_us"] > launch["time_us"] > 0


def test_jitter_changes_times_and_not_results(program):
    steady, steady_cycles = program.run("aie"), program.profile()["launches"][0]["cycles"]
    np.testing.assert_array_equal(program.run("aie", env={"AMDAIE_JITTER": 7}), steady)
    assert program.profile()["launches"][0]["cycles"] != steady_cycles


def test_a_trace_is_written(program, tmp_path):
    program.run("aie", env={"AMDAIE_TRACE": tmp_path / "trace.json"})
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_only_an_unasked_simulator_is_announced(program):
    assert program.launch("aie").stderr == ""
    assert program.launch("aie", env={"AMDAIE_DEVICE": ""}).stderr.count("simulator") == 1


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AMDAIE_DEVICE", "gpu", "it must be auto, npu or sim"),
        ("AMDAIE_MACHINE", "pentium", "hawk-point"),
        ("AMDAIE_JITTER", "much", "AMDAIE_JITTER"),
        ("AMDAIE_PROFILE", "/dev/null/profile.json", "cannot write"),
        ("AMDAIE_TRACE", "/dev/null/trace.json", "cannot write"),
    ],
)
def test_a_bad_setting_fails_the_run_with_its_cause(program, name, value, message):
    assert message in program.launch("aie", env={name: value}, status=1).stderr


def test_a_payload_of_a_later_version_is_refused(program):
    module = (program.directory / "aie.vmfb").read_bytes()
    start = module.index(MAGIC) + len(MAGIC)
    (program.directory / "later.vmfb").write_bytes(module[:start] + b"\xff" + module[start + 1 :])
    assert "has version 255" in program.launch("later", status=1).stderr


def test_without_the_plugin_the_module_does_not_run(program):
    inputs = [f"--input={tensor}=1" for tensor in program.inputs]
    done = tool("iree-run-module", f"--module={program.directory}/aie.vmfb", *inputs, status=1)
    assert "no executable loader registered" in done.stderr
