"""Compiles and runs modules in child processes, which may crash or hang."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import harness
import iree.runtime as runtime

from .numbers import DTYPES

COMPILER = harness.IREE / "compiler/_mlir_libs/iree-compile"
# A child that takes more processor time has hung. One that waits ten times as long has too.
CPU_SECONDS = 60
QUICK = ["--mlir-disable-threading", "--iree-llvmcpu-link-ukernel-bitcode=false", "--iree-llvmcpu-debug-symbols=false"]
# Nearly scalar code on one thread compiles fastest. The host's own f16 conversions keep denormals.
REFERENCE = [
    f"--iree-llvmcpu-{x}"
    for x in ("target-vector-width-in-bytes=8", "disable-vector-peeling", "disable-distribution", "target-cpu=host")
]
REFERENCE += ["--verify=false", "--iree-hal-memoization=false", "--iree-hal-indirect-command-buffers=false"]
# What the plugin gives llvm-cpu by default.
FALLBACK = ["--iree-llvmcpu-target-cpu=generic"]


class Failure(Exception):
    pass


class OutOfTime(Failure):
    pass


@dataclass
class Run:
    results: list
    launches: list
    skipped: list


def _limit_time():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Tools:
    def __init__(self, directory):
        """Works in `directory`, on copies of the plugins, so that a build does not disturb a long run."""
        self.directory = Path(directory)
        self.plugins = {name: shutil.copy(harness.library(name), self.directory) for name in ("compiler", "runtime")}
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("AMDAIE_", "IREE_"))}

    def _compile(self, text, flags):
        command = [COMPILER, "-", "-o", "-", *QUICK, *flags]
        limits = {"preexec_fn": _limit_time, "timeout": 10 * CPU_SECONDS}
        try:
            done = subprocess.run(command, input=text.encode(), capture_output=True, env=self.environment, **limits)
        except subprocess.TimeoutExpired:
            raise Failure("the compiler hangs") from None
        errors = done.stderr.decode(errors="replace")
        if done.returncode or "panicked" in errors:
            cause = next((line for line in errors.splitlines() if "error" in line or "panicked" in line), "")
            raise Failure(f"the compiler exits with {done.returncode}: {cause[:400]}\n{errors[:3000]}")
        return done.stdout

    def compile_for_cpu(self, text, flags, options=REFERENCE):
        """llvm-cpu often fails on a pad in a dispatch, so no flag may keep one."""
        flags = [flag for flag in flags if "amdaie" not in flag and "-pad" not in flag]
        return self._compile(text, ["--iree-hal-target-backends=llvm-cpu", *options, *flags])

    def compile(self, text, flags):
        """The module, and the report's dispatches."""
        report = self.directory / "report.json"
        fixed = [harness.AMD_AIE, f"--iree-load-plugin={self.plugins['compiler']}", f"--iree-amdaie-report={report}"]
        return self._compile(text, [*fixed, *flags]), json.loads(report.read_text())["dispatches"]

    def is_beyond_the_cpu(self, text, flags):
        """Whether llvm-cpu cannot compile a program without the plugin either."""
        try:
            self.compile_for_cpu(text, flags, FALLBACK)
        except Failure:
            return True
        return False

    def run(self, module, functions, environment):
        """Calls each function in one process, so each launch finds the array as the one before left it."""
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=self._serve, args=(module, functions, environment, sender))
        child.start()
        sender.close()
        try:
            if receiver.poll(10 * CPU_SECONDS):
                return receiver.recv()
        except EOFError:
            child.join()
        finally:
            child.kill()
            child.join()
        if child.exitcode == -signal.SIGXCPU:
            raise OutOfTime(f"the run takes more than {CPU_SECONDS} s")
        errors = (self.directory / "errors.txt").read_text(errors="replace")
        raise Failure(f"the run exits with {child.exitcode}: {errors[:3000]}")

    def _serve(self, module, functions, environment, sender):
        _limit_time()
        os.dup2(os.open(self.directory / "errors.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        profile = self.directory / "profile.json"
        profile.unlink(missing_ok=True)
        os.environ.clear()
        os.environ.update(
            self.environment | environment, AMDAIE_DEVICE="sim", AMDAIE_CHECK="1", AMDAIE_PROFILE=str(profile)
        )
        runtime.flags.parse_flags(f"--executable_plugin={self.plugins['runtime']}")
        loaded = runtime.load_vm_flatbuffer(module, driver="local-sync")
        runs, seen = [], 0
        for function in functions:
            results = loaded[function.name](*(x.numbers.value.astype(DTYPES[x.element]) for x in function.arguments))
            results = [x.to_host().copy() for x in (results if len(function.results) > 1 else [results])]
            record = json.loads(profile.read_text()) if profile.exists() else {"launches": [], "skipped": []}
            runs.append(Run(results, [launch["name"] for launch in record["launches"][seen:]], record["skipped"]))
            seen = len(record["launches"])
        sender.send(runs)
