"""The executables for iree-amd-aie's HAL drivers: read by other people's tools, and run on the simulator."""

import json
import os
import shutil
import struct
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import AMD_AIE, DEVICES, Program, matmul, tool, with_plugin

IDENTIFIERS = {"amdxdna": b"PDIR", "xrt": b"XRTR"}
FORMATS = {"amdxdna": b"amdaie-pdi-fb", "xrt": b"amdaie-xclbin-fb"}
M, N, K = 128, 96, 64
ENTRY_POINT = "main_dispatch_0_matmul_128x96x64_i8xi8xi32_0"


class Table:
    """A flatbuffer table whose fields are all offsets."""

    def __init__(self, data, at):
        self.data, self.at = data, at

    def number(self, kind, at):
        return struct.unpack_from(f"<{kind}", self.data, at)[0]

    def vector(self, field):
        """Where the items of a field start, and their number."""
        at = self.at + self.number("H", self.at - self.number("i", self.at) + 4 + 2 * field)
        at += self.number("I", at)
        return at + 4, self.number("I", at)

    def raw(self, field, item_bytes):
        start, count = self.vector(field)
        return self.data[start : start + item_bytes * count]

    def first(self, field):
        start, _ = self.vector(field)
        return Table(self.data, start + self.number("I", start))


@pytest.fixture(scope="module", params=product(IDENTIFIERS, DEVICES), ids="-".join)
def native(request, tmp_path_factory):
    """The driver's name, and a folder with the executable cut out of a compiled module and its parts."""
    hal, device = request.param
    directory = tmp_path_factory.mktemp(hal)
    flags = [f"--iree-amdaie-device-hal={hal}", f"--iree-amdaie-target-device={device}"]
    Program(directory, matmul(M, N, K, "i8", "i32")).compile(*flags)
    module = (directory / "aie.vmfb").read_bytes()
    assert FORMATS[hal] in module and b"amdaie_launch" not in module
    data = module[module.index(IDENTIFIERS[hal]) - 4 :]
    root = Table(data, struct.unpack_from("<I", data)[0])
    (directory / "executable.fb").write_bytes(data)
    (directory / "image").write_bytes(root.first(2).raw(0, 1))
    (directory / "instructions").write_bytes(root.first(4).first(0).raw(0, 4))
    return hal, directory, root


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def assert_multiplies(directory, image):
    rng = np.random.default_rng(1)
    a, b = (rng.integers(-128, 128, shape, dtype="i1") for shape in [(M, K), (K, N)])
    for name, array in zip("abc", [a, b, np.zeros((M, N), "i4")], strict=True):
        array.tofile(directory / name)
    buffers = [directory / name for name in "abc"]
    tool(
        "amdaie", "sim", image, directory / "instructions", "--check", f"--output=2={buffers[2]}", "--buffer", *buffers
    )
    np.testing.assert_array_equal(np.fromfile(buffers[2], "i4").reshape(M, N), a.astype("i4") @ b.astype("i4"))


def test_what_is_extracted_runs(native):
    _, directory, _ = native
    assert_multiplies(directory, directory / "image")


def test_the_patch_table_names_each_descriptor_before_its_patch(native):
    hal, directory, root = native
    if hal == "xrt":
        pytest.skip("only amdxdna's format has the table")
    words = np.fromfile(directory / "instructions", "u4")
    table = np.frombuffer(root.first(7).first(0).raw(0, 4), "u4").reshape(-1, 3)
    assert set(table[:, 1]) == {0, 1, 2}
    for offset, binding, addend in table:
        write, patch = words[offset // 4 - 4 :], words[offset // 4 + 8 :]
        assert (write[0], patch[0], patch[6], patch[8], patch[10]) == (1, 0x81, write[2] + 4, binding, addend)


def test_flatc_reads_it_with_the_drivers_schema(native):
    hal, directory, _ = native
    needs("flatc")
    schema = Path(os.environ.get("AMDAIE_FOREIGN_DIR", ""), f"{'xrt' if hal == 'xrt' else 'pdi'}_executable_def.fbs")
    if not schema.is_file():
        pytest.skip(f"AMDAIE_FOREIGN_DIR has no {schema.name}")
    tool(
        "flatc",
        "--json",
        "--strict-json",
        "--allow-non-utf8",
        "-o",
        directory,
        schema,
        "--",
        directory / "executable.fb",
    )
    text = (directory / "executable.json").read_text(errors="replace")
    executable = json.loads(text.replace("\\\\", "\\u005c").replace("\\x", "\\u00"))
    assert executable["entry_points"] == [ENTRY_POINT]
    assert executable["reconf_data_runlist_indices"] == [-1]
    words = np.fromfile(directory / "instructions", "u4").tolist()
    assert executable["asm_instr_runlists"] == [{"arrays": [{"data": words}]}]


def test_bootgen_reads_the_pdi(native):
    _, directory, _ = native
    needs("bootgen")
    image = (directory / "image").read_bytes()
    (directory / "image.pdi").write_bytes(image[image.index(bytes.fromhex("dd00000044332211")) :])
    headers = tool("bootgen", "-arch", "versal", "-read", directory / "image.pdi").stdout
    assert "aie_image" in headers and "cdo" in headers


def test_xclbinutil_takes_the_xclbin_apart_and_builds_it_again(native, monkeypatch):
    hal, directory, _ = native
    needs("xclbinutil")
    if hal != "xrt":
        pytest.skip("only xrt's format has an xclbin")
    if "Version" not in subprocess.run(["xclbinutil", "--version"], capture_output=True, text=True).stdout:
        pytest.skip("xclbinutil is a launcher without its program, as in Debian 12")
    monkeypatch.chdir(directory)
    names = ["MEM_TOPOLOGY", "AIE_PARTITION", "IP_LAYOUT", "CONNECTIVITY"]
    sections = [f"{name}:JSON:{name}.json" for name in names] + ["EMBEDDED_METADATA:RAW:metadata.xml"]
    tool("xclbinutil", "--input", "image", *(f"--dump-section={section}" for section in sections))

    [kernel] = json.loads(Path("IP_LAYOUT.json").read_text())["ip_layout"]["m_ip_data"]
    assert (kernel["m_subtype"], kernel["m_name"]) == ("DPU", f"{ENTRY_POINT}:IREE")
    [pdi] = json.loads(Path("AIE_PARTITION.json").read_text())["aie_partition"]["PDIs"]
    assert pdi["cdo_groups"][0]["dpu_kernel_ids"] == [kernel["m_kernel_id"]]
    assert_multiplies(directory, pdi["file_name"])
    tool("xclbinutil", "--output", "again.xclbin", *(f"--add-section={section}" for section in sections))
    assert_multiplies(directory, "again.xclbin")


DYNAMIC = """
func.func @main(%a: tensor<?x64xi32>) -> tensor<?x64xi32> {
  %sum = arith.addi %a, %a : tensor<?x64xi32>
  return %sum : tensor<?x64xi32>
}"""
DOUBLES = """
func.func @main(%a: tensor<64xf64>) -> tensor<64xf64> {
  %square = arith.mulf %a, %a : tensor<64xf64>
  return %square : tensor<64xf64>
}"""
SQUARE = "tensor<64x64xi32>"
CHAIN = f"""
func.func @main(%a: {SQUARE}, %b: {SQUARE}) -> {SQUARE} {{
  %zero = arith.constant 0 : i32
  %empty = tensor.empty() : {SQUARE}
  %init = linalg.fill ins(%zero : i32) outs(%empty : {SQUARE}) -> {SQUARE}
  %c = linalg.matmul ins(%a, %b : {SQUARE}, {SQUARE}) outs(%init : {SQUARE}) -> {SQUARE}
  %d = linalg.matmul ins(%c, %b : {SQUARE}, {SQUARE}) outs(%init : {SQUARE}) -> {SQUARE}
  %e = linalg.matmul ins(%d, %c : {SQUARE}, {SQUARE}) outs(%init : {SQUARE}) -> {SQUARE}
  return %e : {SQUARE}
}}"""


def compile_natively(tmp_path, text, *flags, status):
    flags = (AMD_AIE, "--iree-amdaie-device-hal=amdxdna", "-o", tmp_path / "out.vmfb", *flags)
    return with_plugin("iree-compile", "-", *flags, stdin=text, status=status).stderr


@pytest.mark.usefixtures("each_device")
@pytest.mark.parametrize(
    ("text", "reason"),
    [(matmul(33, 35, 37, "i8", "i32"), "the host must pad"), (DYNAMIC, "run time"), (DOUBLES, "cannot run on the NPU")],
    ids=["staging", "dynamic", "fallback"],
)
def test_what_needs_the_launch_stub_is_refused(tmp_path, text, reason):
    assert reason in compile_natively(tmp_path, text, "--iree-input-demote-f64-to-f32=false", status=1)


@pytest.mark.usefixtures("each_device")
def test_the_flag_that_the_refusal_names_helps(tmp_path):
    flag = "--iree-scheduling-optimize-bindings=false"
    assert flag in compile_natively(tmp_path, CHAIN, status=1)
    compile_natively(tmp_path, CHAIN, flag, status=0)
