"""The binding to the stock compiler: loading, other backends, wrong releases and bad flags."""

import json
import re
import shutil
import sys
from collections import defaultdict

import pytest
from harness import AMD_AIE, IREE, LLVM_CPU, ROOT, SCRIPTS, library, matmul, tool, with_plugin

COMPILER = IREE / "compiler/_mlir_libs/libIREECompiler.so"
MATMUL = matmul(64, 64, 64, "i8", "i32")

# Constant evaluation picks a backend of its own, which a careless plugin would displace.
FOLDABLE = """
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %weights = arith.constant dense<[[1.5, -2.0, 3.0], [0.25, 5.0, -6.0]]> : tensor<2x3xf32>
  %scaled = math.exp %weights : tensor<2x3xf32>
  %sum = arith.addf %x, %scaled : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}"""


def placements(report):
    return [(dispatch["placement"], dispatch["device"]) for dispatch in json.loads(report.read_text())["dispatches"]]


@pytest.mark.parametrize(
    "flags",
    [LLVM_CPU, (*LLVM_CPU, "--iree-opt-level=O3"), ["--iree-hal-target-backends=vmvx"]],
    ids=["llvm-cpu", "llvm-cpu-O3", "vmvx"],
)
def test_loading_changes_no_other_backend(tmp_path, flags):
    source = FOLDABLE + MATMUL.replace("@main", "@other")
    tool("iree-compile", "-", *flags, "-o", tmp_path / "stock.vmfb", stdin=source)
    with_plugin("iree-compile", "-", *flags, "-o", tmp_path / "loaded.vmfb", stdin=source)
    assert (tmp_path / "stock.vmfb").read_bytes() == (tmp_path / "loaded.vmfb").read_bytes()


def test_the_environment_of_amdaie_env_serves_the_wheels_launcher(tmp_path):
    report = tmp_path / "report.json"
    script = f'eval "$("$0" env)" && "$1" - {AMD_AIE} --iree-amdaie-report="$2" -o /dev/null'
    done = tool("sh", "-c", script, SCRIPTS / "amdaie", SCRIPTS / "iree-compile", report, stdin=MATMUL)
    summary = "amd-aie: 1 of 1 dispatches run on the NPU, with 100.0% of the multiply-adds; main takes 1 command and "
    assert re.fullmatch(re.escape(summary) + r"\d+ us \(modelled\)\n", done.stderr)
    assert placements(report) == [("npu", "npu1_4col")]


def test_python_sessions_have_their_own_flags(tmp_path):
    script = f"""
import sys
from iree.compiler.api import Output, Session, Source
text = sys.stdin.read().encode()
sessions = [Session(), Session()]
for columns, session in enumerate(sessions, 1):
    session.set_flags("{AMD_AIE}", f"--iree-amdaie-num-cols={{columns}}")
    session.set_flags(f"--iree-amdaie-report={tmp_path}/{{columns}}")
sessions[1].set_flags("--iree-amdaie-target-device=npu4")
for session in sessions:
    invocation = session.invocation()
    invocation.enable_console_diagnostics()
    assert invocation.parse_source(Source.wrap_buffer(session, text)) and invocation.execute()
    invocation.output_vm_bytecode(Output.open_membuffer())
"""
    tool(sys.executable, "-c", script, stdin=MATMUL, env={"IREE_LOAD_PLUGINS": library("compiler")})
    assert placements(tmp_path / "1") == [("npu", "npu1_1col")]
    assert placements(tmp_path / "2") == [("npu", "npu4_2col")]


def test_a_sessions_failure_undoes_only_its_own_compilation(tmp_path):
    script = f"""
import json, sys
from iree.compiler.api import Session, Source
good, session = sys.stdin.read(), Session()
session.set_flags("{AMD_AIE}", "--iree-amdaie-cpu-fallback=false", "--iree-amdaie-report={tmp_path}/report")
for text in [good, "nonsense", good.replace("i32", "i128"), good.replace("@main", "@later")]:
    invocation = session.invocation()
    print(invocation.parse_source(Source.wrap_buffer(session, text.encode())) and invocation.execute())
    print(json.load(open("{tmp_path}/report"))["dispatches"][0]["executable"])
"""
    done = tool(sys.executable, "-c", script, stdin=MATMUL, env={"IREE_LOAD_PLUGINS": library("compiler")})
    first, later = "main_dispatch_0", "later_dispatch_0"
    assert done.stdout.split() == ["True", first, "False", first, "False", first, "True", later]


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize(
    "flags",
    [
        ["--iree-hal-target-device=amdxdna"],
        ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=amd-aie"],
    ],
    ids=["amdxdna", "local"],
)
def test_a_device_flag_selects_the_backend_too(tmp_path, flags):
    with_plugin("iree-compile", "-", AMD_AIE, "-o", tmp_path / "backend.vmfb", stdin=MATMUL)
    with_plugin("iree-compile", "-", *flags, "-o", tmp_path / "device.vmfb", stdin=MATMUL)
    assert b"AMDAIEPL" in (tmp_path / "device.vmfb").read_bytes()
    assert (tmp_path / "backend.vmfb").read_bytes() == (tmp_path / "device.vmfb").read_bytes()


def test_another_release_is_refused_by_name(tmp_path):
    revision = re.search(r"version (.* @ \w+)", tool("iree-compile", "--version").stdout)[1].encode()
    other = b"9" + revision[1:]
    (tmp_path / COMPILER.name).write_bytes(COMPILER.read_bytes().replace(revision, other))
    shutil.copy(COMPILER.with_name("iree-compile"), tmp_path)
    try:
        done = with_plugin(tmp_path / "iree-compile", "-", AMD_AIE, stdin=MATMUL, status=1)
    finally:
        (tmp_path / COMPILER.name).unlink()
    assert other.decode() in done.stderr
    assert "pip install iree-base-compiler==3.14.0" in done.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("target-device=npu9", "unknown device `npu9`; the devices are npu1,"),
        ("target-device=xcvc1902", "Versal parts are not supported"),
        ("num-rows=5", "has 1 to 4 rows of cores, not 5"),
        ("num-cols=-1", "expected a whole number"),
        ("tile-pipeline=peel", "pad-pack"),
        ("precision=fp8", "bfp16"),
        ("precision=bfp16", "needs npu4"),
        ("core-tile=32x32", "expected MxNxK"),
        ("memory-tile=32x0x32", "expected MxNxK"),
        ("stack-size=70000", "a core has 65536 bytes"),
        ("device-hal=cuda", "expected local, amdxdna or xrt"),
        ("lower-to-aie-pipeline=none", "expected objectFifo or air"),
        ("call-replication=2", "any other value changes results"),
    ],
)
def test_a_bad_flag_value_is_named(flag, message):
    done = with_plugin("iree-compile", "-", AMD_AIE, f"--iree-amdaie-{flag}", stdin=MATMUL, status=1)
    assert f"error: --iree-amdaie-{flag}: " in done.stderr
    assert message in done.stderr


def test_a_report_that_cannot_be_written_is_an_error(tmp_path):
    flag = f"--iree-amdaie-report={tmp_path}/absent/report.json"
    assert "cannot write the report" in with_plugin("iree-compile", "-", AMD_AIE, flag, stdin=MATMUL, status=1).stderr


def test_llvm_cpu_is_needed_but_not_beside_amd_aie():
    beside = with_plugin("iree-compile", "-", AMD_AIE, *LLVM_CPU, stdin=MATMUL, status=1)
    assert "name amd-aie alone" in beside.stderr
    without = with_plugin("iree-compile", "-", AMD_AIE, "--iree-plugin=-hal_target_llvm_cpu", stdin=MATMUL, status=1)
    assert "amd-aie needs IREE's llvm-cpu backend" in without.stderr


def test_flags_without_effect_are_accepted_and_listed(tmp_path):
    listed = re.findall(r"(--[\w-]+)(=<string>)? +- No effect", with_plugin("iree-opt", "--help").stdout)
    values = {"lower-to-aie-pipeline": "air", "vectorization-passes": "false", "chess-for-ukernel": "false"}
    flags = [
        f"{name}={next((values[end] for end in values if name.endswith(end)), 'None' if is_text else 'true')}"
        for name, is_text in listed
    ]
    assert len(flags) >= 22
    report = tmp_path / "report.json"
    with_plugin("iree-compile", "-", AMD_AIE, "-o", tmp_path / "plain.vmfb", stdin=MATMUL)
    arguments = [AMD_AIE, *flags, f"--iree-amdaie-report={report}", "-o", tmp_path / "flagged.vmfb"]
    with_plugin("iree-compile", "-", *arguments, stdin=MATMUL)
    assert sorted(json.loads(report.read_text())["ignored_flags"]) == sorted(flags)
    assert (tmp_path / "plain.vmfb").read_bytes() == (tmp_path / "flagged.vmfb").read_bytes()


def test_every_flag_and_pass_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    listed = with_plugin("iree-opt", "--help").stdout
    names = set(re.findall(r"--((?:iree-amd-?aie|aie2xclbin)-[\w-]+)", listed))
    assert len(names) > 40
    assert [name for name in sorted(names) if name not in manual and "-test-" not in name] == []


def virtual_functions(path, classes):
    """For each class, the names that each slot of its virtual table goes by. A linker may fold equal functions."""
    names, tables = defaultdict(set), {}
    for line in tool("nm", "--print-size", "--defined-only", "--no-sort", path).stdout.splitlines():
        address, size, *_, name = line.split()
        names[int(address, 16)].add(name)
        if name.startswith("_ZTVN") and name.endswith(classes) and "Sp_counted" not in name:
            tables[next(filter(name.endswith, classes))] = (int(address, 16), int(size, 16))
    rows = re.findall(r"^(\w+) +\w+ R_X86_64_RELATIVE +(\w+)", tool("readelf", "-rW", path).stdout, re.MULTILINE)
    targets = {int(place, 16): int(target, 16) for place, target in rows}
    # Two words come before the functions, and the two destructors first among them.
    slots = [range(tables[name][0] + 32, sum(tables[name]), 8) for name in classes]
    return [[names[targets.get(slot)] for slot in table] for table in slots]


def test_the_shims_virtual_tables_match_the_hosts():
    hosts = ("LLVMCPUSession12RegistrationE", "14LLVMCPUSessionE", "20LLVMCPUTargetBackendE", "11LocalDeviceE")
    ours = ("_112RegistrationE", "_113PluginSessionE", "_17BackendE", "_16DeviceE")
    tables = zip(virtual_functions(COMPILER, hosts), virtual_functions(library("compiler"), ours), strict=True)

    def methods(symbols):
        return set(re.findall(r"::(\w+)(?:\[abi:\w+\])?\((?!anonymous)", tool("c++filt", "_", *symbols).stdout))

    for host_table, our_table in tables:
        assert 3 <= len(host_table) <= len(our_table)
        for host_slot, our_slot in zip(host_table, our_table, strict=False):
            assert methods(host_slot) & methods(our_slot), (host_slot, our_slot)
