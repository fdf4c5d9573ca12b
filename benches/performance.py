"""Modelled times of products and convolutions beside their targets, rooflines and peers. Every result is checked.

cargo xtask bench [WORD...] [--plot FILE.svg]    runs the rows whose names hold every WORD

The words `kernel` and `growth` name the two other tables. With AMDAIE_FOREIGN_DIR set, a hand-written design runs too.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from roofline import Point, plot
from works import Work, convolution, draw, matmul, matvec, read, spec

TOOLS = Path(sys.executable).parent
# A compile is timed this often, and the least time counts.
TIMINGS = 3


@dataclass(frozen=True)
class Machine:
    device: str
    cores: int
    ghz: float
    dram_gb_per_s: float
    # One core's multiply-adds in a cycle, by multiplier.
    peaks: dict[str, int]


NPU1_PEAKS = {"i8": 256, "i16": 64, "bf16": 128}
MACHINES = {
    "phoenix": Machine("npu1", 16, 1.0, 15, NPU1_PEAKS),
    "hawk-point": Machine("npu1", 16, 1.6, 27, NPU1_PEAKS),
    "strix": Machine("npu4", 32, 1.8, 60, {"i8": 512, "bf16": 64, "bfp16": 512}),
}


@dataclass(frozen=True)
class Row:
    name: str
    machine: str
    works: tuple[Work, ...]
    target: str
    peer: str = ""
    bfp16: bool = False


LAYERS = tuple(convolution(56 >> level, 64 << level) for level in range(4))
ROWS = [
    Row("i8 1024x1024x1024", "hawk-point", (matmul("i8", 1024, 1024, 1024),), "25% of peak"),
    Row("bf16 1024x1024x1024", "hawk-point", (matmul("bf16", 1024, 1024, 1024),), "25% of peak"),
    Row("i8 2048x2048x2048", "strix", (matmul("i8", 2048, 2048, 2048),), "25% of peak"),
    Row("i16 512x512x512", "phoenix", (matmul("i16", 512, 512, 512),), "200 us"),
    Row("bf16 512x4096x512", "hawk-point", (matmul("bf16", 512, 4096, 512),), "640 us", "1293 us"),
    Row("bf16 512x512x4096", "hawk-point", (matmul("bf16", 512, 512, 4096),), "600 us", "1727 us"),
    Row(
        "i8 4096x4096x4096, B transposed",
        "phoenix",
        (matmul("i8", 4096, 4096, 4096, transposed=True),),
        "5.6 TOPS",
        "4.57 TOPS",
    ),
    Row("i8 512x4096x512", "strix", (matmul("i8", 512, 4096, 512),), "260 us", "842 us"),
    Row(
        "i8 4096x4096x4096, B transposed",
        "strix",
        (matmul("i8", 4096, 4096, 4096, transposed=True),),
        "31 TOPS",
        "25.3 TOPS",
    ),
    Row(
        "bfp16 1024x6144x1536", "strix", (matmul("bf16", 1024, 6144, 1536, narrows=True),), "18 TOPS", "16.9 TOPS", True
    ),
    *(
        Row(f"{element} matrix-vector 4096x4096", machine, (matvec(element, 4096),), "80% of roofline")
        for machine in ("hawk-point", "strix")
        for element in ("i8", "bf16")
    ),
    *(
        Row("i8 3x3 convolutions, four layers", machine, LAYERS, "40% of roofline")
        for machine in ("hawk-point", "strix")
    ),
]

KERNEL_TILE = "--iree-amdaie-core-tile=64x64x64"
KERNELS = [
    Row("kernel i8", "hawk-point", (matmul("i8", 256, 256, 1024),), "85%"),
    Row("kernel bf16", "hawk-point", (matmul("bf16", 256, 256, 1024),), "90%", "33% generated, 71% Chess, 89% by hand"),
    Row("kernel i8", "strix", (matmul("i8", 256, 512, 1024),), "90%", "46% generated"),
    Row("kernel bfp16", "strix", (matmul("bf16", 256, 512, 1024),), "90%", "96% by hand, from bfp16 inputs", True),
]
GROWTH = [
    Row(f"growth i8 {size}x{size}x1024", "hawk-point", (matmul("i8", size, size, 1024),), "")
    for size in (512, 2048, 8192)
]
HAND_WRITTEN = Row("i16 512x512x512, gemm-512-4col", "phoenix", (matmul("i16", 512, 512, 512),), "")


def call(tool: str, *arguments: str, **variables: str) -> str:
    done = subprocess.run([TOOLS / tool, *arguments], env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{tool} failed:\n{done.stderr}")
    return done.stdout.strip()


def compile_cost(*arguments: str) -> tuple[float, float]:
    """The processor seconds of all its threads, which other load hardly changes, and its peak megabytes."""
    costs = []
    for _ in range(TIMINGS):
        process = subprocess.Popen([TOOLS / "iree-compile", *arguments], stderr=subprocess.PIPE, text=True)
        errors = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"iree-compile failed:\n{errors}")
        costs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(costs)


def build(row: Row, work: Work, directory: Path, *flags: str) -> tuple[float, float]:
    """Leaves m.vmfb, and gives the compile's time over llvm-cpu's and its megabytes."""
    (directory / "m.mlir").write_text(work.source())
    files = [f"{directory}/m.mlir", "-o", f"{directory}/m.vmfb"]
    on_cpu = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
    on_npu = [
        f"--iree-load-plugin={call('amdaie', 'path', 'compiler')}",
        "--iree-hal-target-backends=amd-aie",
        "--iree-amdaie-cpu-fallback=false",
        f"--iree-amdaie-target-device={MACHINES[row.machine].device}",
        f"--iree-amdaie-precision={'bfp16' if row.bfp16 else 'exact'}",
        *flags,
    ]
    # A child's peak memory starts at its parent's size, so a fresh process starts the compiler.
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        (cpu_seconds, _), (seconds, megabytes) = fresh.starmap(compile_cost, [files + on_cpu, files + on_npu])
    return seconds / cpu_seconds, megabytes


def launch(row: Row, work: Work, directory: Path) -> Any:
    """Runs m.vmfb, or the hand-written design, checks the result, and gives the profile of its one launch."""
    module, profile, result = (directory / name for name in ("m.vmfb", "profile.json", "c.bin"))
    rng = np.random.default_rng(1)
    a, b = (draw(work.shapes[side], work.element, directory / f"{side}.bin", rng) for side in (0, 1))
    inputs = [f"--input={spec(work.shapes[side], work.element)}=@{directory}/{side}.bin" for side in (0, 1)]
    files = [f"--module={module}", f"--executable_plugin={call('amdaie', 'path', 'runtime')}", f"--output=@{result}"]
    if row is HAND_WRITTEN:
        design = Path(os.environ["AMDAIE_FOREIGN_DIR"]) / "gemm-512-4col"
        np.zeros(work.shapes[2], np.int32).tofile(directory / "2.bin")
        buffers = ["--buffer", *(f"{directory}/{side}.bin" for side in range(3)), f"--output=2={result}"]
        options = [f"--machine={row.machine}", f"--profile={profile}"]
        call("amdaie", "sim", f"{design}.xclbin", f"{design}.insts.txt", *buffers, *options)
    else:
        variables = {"AMDAIE_DEVICE": "sim", "AMDAIE_MACHINE": row.machine, "AMDAIE_PROFILE": str(profile)}
        call("iree-run-module", *files, *inputs, **variables)

    expected = work.expected(a, b).ravel()
    error = np.abs(read(work.types[2], result) - expected).max() / np.abs(expected).max()
    if not error <= (0.02 if row.bfp16 else 2e-5 if work.element == "bf16" else 0):
        sys.exit(f"{row.name} on {row.machine} is wrong by {error:.1e} of its largest value")
    [only] = json.loads(profile.read_text())["launches"]
    return only


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def begin(*heads: str) -> None:
    print()
    show(*heads)
    print(f"|{'---|' * len(heads)}")


def run(row: Row, directory: Path) -> Point:
    machine = MACHINES[row.machine]
    macs_per_us = machine.cores * machine.peaks["bfp16" if row.bfp16 else row.works[0].element] * machine.ghz * 1e3
    bytes_per_us = machine.dram_gb_per_s * 1e3
    costs, launches = [], []
    for work in row.works:
        costs += [] if row is HAND_WRITTEN else [build(row, work, directory)]
        launches.append(launch(row, work, directory))
    us, macs = sum(each["time_us"] for each in launches), sum(work.macs for work in row.works)
    roofline = sum(max(work.macs / macs_per_us, work.least_traffic / bytes_per_us) for work in row.works)
    rates = [f"{us:.0f}", f"{2 * macs / us / 1e6:.2f}", f"{macs / macs_per_us / us:.0%}", f"{roofline / us:.0%}"]
    staged = sum(each["host_staged_bytes"] for each in launches)
    compiling = f"{max(ratio for ratio, _ in costs):.1f}x, {max(size for _, size in costs):.0f} MB" if costs else ""
    show(row.name, row.machine, *rates, row.target, row.peer, str(staged), compiling)
    traffic_us = sum(work.least_traffic for work in row.works) / bytes_per_us
    return Point(f"{row.name}, {row.machine}", macs / macs_per_us / traffic_us, macs / macs_per_us / us)


def run_kernel(row: Row, directory: Path) -> None:
    build(row, row.works[0], directory, KERNEL_TILE)
    show(row.name, row.machine, f"{launch(row, row.works[0], directory)['kernel_mac_share']:.1%}", row.target, row.peer)


def run_growth(row: Row, directory: Path) -> None:
    [work], dumps = row.works, directory / row.name
    ratio, megabytes = build(row, work, directory, f"--iree-hal-dump-executable-files-to={dumps}")
    sizes = [str(next(dumps.glob(pattern)).stat().st_size) for pattern in ("*.pdi", "*.insts.bin")]
    blocks = work.macs // GROWTH[0].works[0].macs
    show(row.name, f"{blocks}x", f"{ratio:.1f}x, {megabytes:.0f} MB", *sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--plot", type=Path, help="where to write the roofline plot, as SVG")
    arguments = parser.parse_args()
    rows, kernels, growth = (
        [row for row in table if all(word in f"{row.name} {row.machine}" for word in arguments.words)]
        for table in (ROWS + [HAND_WRITTEN] * ("AMDAIE_FOREIGN_DIR" in os.environ), KERNELS, GROWTH)
    )
    if not rows + kernels + growth:
        sys.exit(f"no row holds {arguments.words}")
    compiling = "compile time over llvm-cpu's, and memory"
    with tempfile.TemporaryDirectory() as scratch:
        if rows:
            rates = ["modelled us", "TOPS", "of peak", "of roofline"]
            begin("work (MxNxK)", "machine", *rates, "target", "peer", "staged bytes", compiling)
        points = [run(row, Path(scratch)) for row in rows]
        if arguments.plot:
            arguments.plot.write_text(plot(points))
        if kernels:
            begin("64x64x64 core tile", "machine", "`kernel_mac_share`", "target", "peers")
        for row in kernels:
            run_kernel(row, Path(scratch))
        if growth:
            begin("work", "result's size", compiling, "image bytes", "instruction bytes")
        for row in growth:
            run_growth(row, Path(scratch))


if __name__ == "__main__":
    main()
