"""Odd programs get an answer or a located error, a failure leaves no files, and names stay text."""

import json
import re
from xml.etree import ElementTree

import pytest
from harness import AMD_AIE, ROOT, Program, compare, matmul, tool, with_plugin

MATMUL = matmul(32, 32, 32, "i8", "i32")


COMPLEX = """
func.func @main(%a: tensor<64xcomplex<f16>>, %b: tensor<64xf16>) -> tensor<64xf16> {
  %real = linalg.map { complex.re } ins(%a : tensor<64xcomplex<f16>>) outs(%b : tensor<64xf16>)
  return %real : tensor<64xf16>
}"""


def square(element):
    operation, tensor = "arith.muli" if element.startswith("i") else "arith.mulf", f"tensor<64x{element}>"
    return f"""
func.func @main(%a: {tensor}) -> {tensor} {{
  %square = {operation} %a, %a : {tensor}
  return %square : {tensor}
}}"""


def refusal(text, *flags):
    """The first error, which must be at a line of the source."""
    flags = (AMD_AIE, "--iree-amdaie-cpu-fallback=false", "--iree-input-demote-f64-to-f32=false", *flags)
    errors = with_plugin("iree-compile", "-", *flags, "-o", "/dev/null", stdin=text, status=1).stderr
    first = next(line for line in errors.splitlines() if "error: " in line)
    assert re.match(r"<stdin>:\d+:\d+: error: ", first) and "internal error" not in errors, errors
    return first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (square("f64"), "f64"),
        (matmul(32, 32, 32, "i128", "i128"), "i128"),
        (COMPLEX, "complex"),
        (matmul(32, 32, 32, "i256", "i256"), "i256"),
        (matmul(32, 32, 32, "f64", "f64"), "f64"),
    ],
    ids=["f64", "i128", "complex", "i256", "f64-matmul"],
)
def test_an_unsupported_type_is_named(text, cause):
    assert cause in refusal(text).partition("cannot run on the NPU")[2]


@pytest.mark.parametrize("extents", [(0, 8, 8), (8, 0, 8), (8, 8, 0)], ids=["m", "n", "k"])
def test_a_product_with_a_zero_extent_is_its_initial_value(tmp_path, extents):
    program = Program(tmp_path, matmul(*extents, "i8", "i32").replace("constant 0", "constant -7"))
    program.compile()
    program.draw_inputs()
    assert program.run("aie")[0].tolist() == [-7] * extents[0] * extents[1]


@pytest.mark.usefixtures("each_device")
def test_an_extent_may_turn_out_zero(tmp_path):
    compare(tmp_path, (ROOT / "tests/e2e/cases/runtime_rows.mlir").read_text(), extents=(0, 3))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["core-tile=512x512x512"], "core-tile"),
        (["core-tile=3x5x7"], "core-tile"),
        (["core-tile=4294967295x4294967295x4294967295"], "core-tile"),
        (["memory-tile=64x64x65536"], "memory-tile"),
        (["memory-tile=4294967295x4294967295x4294967295"], "memory-tile"),
        (["core-tile=32x32x32", "memory-tile=48x48x16"], "memory-tile"),
        (["stack-size=65500"], "stack"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else "",
)
def test_a_flag_that_no_plan_meets_is_named(flags, cause):
    assert cause in refusal(matmul(256, 256, 65536, "i8", "i32"), *(f"--iree-amdaie-{flag}" for flag in flags))


def contents(directory):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("second", "flags"),
    [
        ("nonsense", []),
        (square("f64"), ["--iree-amdaie-cpu-fallback=false"]),
        (matmul(33, 35, 37, "i8", "i32"), ["--iree-amdaie-device-hal=amdxdna"]),
        (square("i32"), ["--iree-llvmcpu-embedded-linker-path=/bin/false"]),
    ],
    ids=["parsing", "planning", "emitting", "linking"],
)
@pytest.mark.parametrize("threads", ["--mlir-disable-threading=true", "--mlir-disable-threading=false"])
def test_a_failure_adds_no_file_and_changes_none(tmp_path, second, flags, threads):
    def compile_into(directory, text, *flags, status):
        report, dumps = f"--iree-amdaie-report={directory}/report.json", f"{directory}/dumps/deep"
        fixed = [AMD_AIE, threads, report, f"--iree-hal-dump-executable-files-to={dumps}"]
        arguments = [*fixed, *flags, "--iree-input-demote-f64-to-f32=false", "-o", directory / "m.vmfb"]
        with_plugin("iree-compile", "-", *arguments, stdin=text, status=status)

    def ours():
        suffixes = (".json", ".pdi", ".insts.bin", ".vmfb")
        return {
            path: file
            for path, file in contents(tmp_path).items()
            if path.name.endswith(suffixes) or ".core_" in path.name
        }

    broken = MATMUL + second.replace("@main", "@other")
    compile_into(tmp_path, broken, *flags, status=1)
    assert ours() == {}

    compile_into(tmp_path, MATMUL, "--iree-amdaie-target-device=npu4", status=0)
    # IREE itself truncates the module's file before it starts.
    (tmp_path / "m.vmfb").unlink()
    before = ours()
    compile_into(tmp_path, broken, *flags, status=1)
    assert len(before) >= 5 and ours() == before


def test_a_program_without_dispatches_has_a_report(tmp_path):
    program = Program(tmp_path, "func.func @main(%a: tensor<4xi8>) -> tensor<4xi8> { return %a : tensor<4xi8> }")
    assert program.compile() == []


NAMES = ["../../up", "a/b", "a_b", "..", "-rf", '<b>&amp;"q"\\', "line\nbreak\x1b[2J", "é" * 300, "é" * 301]


def symbol(name):
    return '@"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def test_names_stay_text_in_the_report_and_in_dumped_files(tmp_path):
    template = (ROOT / "tests/lit/Inputs/matmul.mlir").read_text()
    head, executable = template.split("hal.executable private @dispatch")
    executables = (
        f"hal.executable private @e{i}{executable.replace('@matmul', symbol(name))}" for i, name in enumerate(NAMES)
    )
    dumps, report = tmp_path / "a/b/dumps", tmp_path / "report.json"
    flags = [f"--iree-hal-dump-executable-files-to={dumps}", f"--iree-amdaie-report={report}"]
    with_plugin("iree-opt", "--iree-amdaie-pipeline", *flags, stdin=head + "".join(executables))

    assert sorted(entry["name"] for entry in json.loads(report.read_text())["dispatches"]) == sorted(NAMES)
    table = tool("amdaie", "explain", report).stdout
    assert table.count("\n") == 1 + len(NAMES) and "\x1b" not in table
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path != report]
    assert len(files) == 4 * len(NAMES)
    assert all(path.parent == dumps and re.fullmatch(r"[\w$][\w$.-]*", path.name, re.ASCII) for path in files)


def test_a_name_stays_text_in_the_profile_and_the_picture(tmp_path):
    name = '</text><script>"&\\'
    program = Program(tmp_path, MATMUL)
    [dispatch] = program.compile()
    sources = with_plugin("iree-compile", program.source, AMD_AIE, "--compile-to=executable-sources").stdout
    renamed = sources.replace(f"@{dispatch['name']}", symbol(name))
    with_plugin("iree-compile", "-", "--compile-from=executable-sources", "-o", tmp_path / "aie.vmfb", stdin=renamed)
    program.draw_inputs()
    program.run("aie")
    assert program.profile()["launches"][0]["name"] == name
    tool("amdaie", "explain", tmp_path / "aie.profile.json", "--svg", tmp_path / "array.svg")
    assert name in [element.text for element in ElementTree.parse(tmp_path / "array.svg").iter()]


@pytest.mark.parametrize("length", [200, 20000])
def test_an_offset_too_deep_for_a_payload_or_the_stack_is_refused(length):
    steps = "".join(f"%o{i + 1} = arith.{['ori', 'muli'][i % 2]} %o{i}, %offset : index\n" for i in range(length))
    chain = f"%o0 = arith.constant 3 : index\n{steps}%lhs ="
    text = (ROOT / "tests/lit/Inputs/matmul.mlir").read_text().replace("%lhs =", chain)
    text = text.replace("offset(%offset)", f"offset(%o{length})")
    flags = ["--iree-amdaie-pipeline", "--iree-amdaie-cpu-fallback=false"]
    assert "a chain of more than" in with_plugin("iree-opt", *flags, stdin=text, status=1).stderr
