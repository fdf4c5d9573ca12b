"""Compiles a program with amd-aie and with llvm-cpu, runs both with the stock tools, and compares the results.

    outcome = compare(tmp_path, matmul(64, 64, 64, "i8", "i32"), "--iree-amdaie-tile-pipeline=pack")

Inputs are seeded, signed and real-valued. CPU fallback is off and the simulator's strict checker is on, unless a test
says otherwise.
"""

import json
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sys.executable).parent
IREE = Path(next(iter(find_spec("iree").submodule_search_locations)))
# The tools themselves start faster than their launchers in SCRIPTS.
TOOL_DIRECTORIES = [IREE / "compiler/_mlir_libs", IREE / "_runtime_libs", SCRIPTS]

STORAGE = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4", "bf16": "u2"}
# The allowed error, as a share of the largest expected value. Integers must match exactly.
TOLERANCE = {"f32": 2e-5, "f16": 2**-10, "bf16": 2**-7}

AMD_AIE = "--iree-hal-target-backends=amd-aie"
LLVM_CPU = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
DEVICES = ["npu1_4col", "npu4"]
# Set by the each_device fixture.
device_flags = []


def tool(name, *arguments, env=None, stdin=None, status=0):
    """Runs a stock tool or amdaie, free of the caller's own settings, and checks its exit status."""
    program = next((d / name for d in TOOL_DIRECTORIES if (d / name).is_file()), name)
    inherited = {k: v for k, v in os.environ.items() if k == "AMDAIE_USAGE" or not k.startswith(("AMDAIE_", "IREE_"))}
    environment = inherited | {name: str(value) for name, value in (env or {}).items()}
    command = [str(word) for word in (program, *arguments)]
    done = subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, f"{' '.join(command)} exited {done.returncode}:\n{done.stderr[-4000:]}"
    return done


@cache
def library(name):
    return tool("amdaie", "path", name).stdout.strip()


def with_plugin(name, *arguments, **options):
    """Runs iree-compile or iree-opt with the plugin loaded."""
    return tool(name, f"--iree-load-plugin={library('compiler')}", *device_flags, *arguments, **options)


def matmul(m, n, k, element, result):
    a, b, c = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}x{result}>"
    return f"""
func.func @main(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant {"0" if result.startswith("i") else "0.0"} : {result}
  %empty = tensor.empty() : {c}
  %init = linalg.fill ins(%zero : {result}) outs(%empty : {c}) -> {c}
  %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%init : {c}) -> {c}
  return %c : {c}
}}"""


@dataclass
class Tensor:
    shape: list
    element: str

    @staticmethod
    def all_in(text, extent):
        specs = [spec.split("x") for spec in re.findall(r"tensor<([^>]+)>", text)]
        return [Tensor([extent if size == "?" else int(size) for size in s[:-1]], s[-1]) for s in specs]

    def __str__(self):
        return "x".join([*map(str, self.shape), self.element])

    def random(self, rng, bounds=None):
        """Its raw elements. Integers take their type's whole range, unless `bounds` narrows it."""
        count, storage = math.prod(self.shape), STORAGE[self.element]
        if self.element.startswith("i"):
            low, high = bounds or (np.iinfo(storage).min, np.iinfo(storage).max + 1)
            return rng.integers(low, high, count, dtype=storage)
        values = rng.standard_normal(count, dtype=np.float32)
        return (values.view("u4") >> 16).astype(storage) if self.element == "bf16" else values.astype(storage)

    def read(self, path):
        raw = np.fromfile(path, STORAGE[self.element])
        return (raw.astype("u4") << 16).view("f4") if self.element == "bf16" else raw

    def assert_close(self, got, want, tolerance=None):
        if tolerance is None and self.element not in TOLERANCE:
            np.testing.assert_array_equal(got, want)
            return
        share = TOLERANCE[self.element] if tolerance is None else tolerance
        largest = np.abs(want[np.isfinite(want)].astype("f8")).max(initial=0)
        np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol=0, atol=share * largest)


class Program:
    """The first function of an MLIR text. Its files are in `directory`: NAME.vmfb, in0.bin, NAME.out0.bin and so on."""

    def __init__(self, directory, text):
        self.directory = Path(directory)
        self.source = self.directory / "program.mlir"
        self.source.write_text(text)
        signature = re.search(r"func\.func\s+@([\w$]+)\(([^{]*?)\)\s*->([^{]*)\{", text)
        self.function, self.arguments, self.returns = signature.groups()

    def compile(self, *flags, name="aie", fallback=False):
        """Compiles with amd-aie, and returns the report's dispatches."""
        report = self.directory / f"{name}.report.json"
        fixed = [AMD_AIE, f"--iree-amdaie-cpu-fallback={str(fallback).lower()}", f"--iree-amdaie-report={report}"]
        with_plugin("iree-compile", self.source, "-o", self.directory / f"{name}.vmfb", *fixed, *flags)
        return json.loads(report.read_text())["dispatches"]

    def compile_for_cpu(self, *flags, name="cpu"):
        tool("iree-compile", self.source, "-o", self.directory / f"{name}.vmfb", *LLVM_CPU, *flags)

    def draw_inputs(self, extent=1, bounds=None):
        """Writes the inputs, with `extent` for each dynamic size. `bounds` maps an input's position to (low, high)."""
        self.inputs, self.results = Tensor.all_in(self.arguments, extent), Tensor.all_in(self.returns, extent)
        rng = np.random.default_rng(1)
        for i, tensor in enumerate(self.inputs):
            tensor.random(rng, (bounds or {}).get(i)).tofile(self.directory / f"in{i}.bin")

    def launch(self, name, *flags, env=None, status=0):
        """Runs a compiled module under the runtime plugin, and returns the process."""
        profile = self.directory / f"{name}.profile.json"
        profile.unlink(missing_ok=True)
        return tool(
            "iree-run-module",
            f"--module={self.directory}/{name}.vmfb",
            f"--function={self.function}",
            f"--executable_plugin={library('runtime')}",
            *(f"--input={tensor}=@{self.directory}/in{i}.bin" for i, tensor in enumerate(self.inputs)),
            *(f"--output=@{self.directory}/{name}.out{i}.bin" for i in range(len(self.results))),
            *flags,
            env={"AMDAIE_DEVICE": "sim", "AMDAIE_CHECK": 1, "AMDAIE_PROFILE": profile} | (env or {}),
            status=status,
        )

    def run(self, name, *flags, env=None, is_stored=False):
        """Runs a compiled module, and returns its flat results. Only a stored one may draw the checker's warnings."""
        errors = self.launch(name, *flags, env=env).stderr
        assert is_stored or "disputed behaviour" not in errors, errors
        return [tensor.read(self.directory / f"{name}.out{i}.bin") for i, tensor in enumerate(self.results)]

    def report(self, name="aie"):
        return json.loads((self.directory / f"{name}.report.json").read_text())

    def profile(self, name="aie"):
        path = self.directory / f"{name}.profile.json"
        return json.loads(path.read_text()) if path.exists() else {"launches": []}


@dataclass
class Outcome:
    program: Program
    dispatches: list
    launches: list

    def assert_unstaged(self):
        """One command, for which the host copies only the caller's tensors."""
        directory, profile = self.program.directory, self.program.profile()
        own = sum(path.stat().st_size for name in ("in*.bin", "aie.out*.bin") for path in directory.glob(name))
        assert profile["commands"] == 1 and profile["host_copied_bytes"] <= own + 4096


def compare(
    directory, text, *flags, fallback=False, env=None, extents=(1, 45), bounds=None, tolerance=None, reference=None
):
    """Asserts that amd-aie under `flags` agrees with llvm-cpu, which is given `reference` if there is one.

    Dynamic sizes take each of `extents` in turn.
    """
    Program(directory, reference or text).compile_for_cpu()
    program = Program(directory, text)
    dispatches = program.compile(*flags, fallback=fallback)
    for extent in extents if "?" in program.arguments else extents[:1]:
        program.draw_inputs(extent, bounds)
        for tensor, got, want in zip(program.results, program.run("aie", env=env), program.run("cpu"), strict=True):
            tensor.assert_close(got, want, tolerance)
    launches = program.profile()["launches"]
    on_npu = {dispatch["name"] for dispatch in dispatches if dispatch["placement"] == "npu"}
    assert fallback or on_npu, "the program has no dispatch"
    assert {launch["name"] for launch in launches}.union(program.profile().get("skipped", [])) == on_npu
    return Outcome(program, dispatches, launches)
