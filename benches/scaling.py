"""How compile time and peak memory grow with the job: its extents, and its number of dispatches.

.venv/bin/python benches/scaling.py [extents] [dispatches]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from iree.compiler.tools import binaries

import amdaie


def layers(sizes: list[int], rows: int) -> str:
    """A chain of bf16 products with `rows` rows, from each size to the next."""

    def tensor(*shape: int) -> str:
        return f"tensor<{'x'.join(map(str, shape))}xbf16>"

    arguments, lines = [f"%x0: {tensor(rows, sizes[0])}"], []
    for at, (k, n) in enumerate(pairwise(sizes)):
        result = tensor(rows, n)
        arguments.append(f"%w{at}: {tensor(k, n)}")
        lines.append(f"%zero{at} = arith.constant dense<0.0> : {result}")
        factors = f"%x{at}, %w{at} : {tensor(rows, k)}, {tensor(k, n)}"
        lines.append(f"%x{at + 1} = linalg.matmul ins({factors}) outs(%zero{at} : {result}) -> {result}")
    lines.append(f"return %x{len(sizes) - 1} : {tensor(rows, sizes[-1])}")
    return f"func.func @main({', '.join(arguments)}) -> {tensor(rows, sizes[-1])} {{\n" + "\n".join(lines) + "\n}"


def distinct_layers(count: int) -> str:
    """No two have the same shape, so IREE merges none, and their sizes stay alike however many there are."""
    steps = [(at // 2) % 17 if at % 2 else (at // 2) % 19 for at in range(count + 1)]
    return layers([256 + 32 * step + (640 if at % 2 else 0) for at, step in enumerate(steps)], 128)


# Each job at a scale of 1 or 10.
JOBS: dict[str, Callable[[int], str]] = {
    "extents: 1024 cubed, each times": lambda scale: layers([1024 * scale] * 2, 1024 * scale),
    "extents: 1024 cubed, K times": lambda scale: layers([1024 * scale, 1024], 1024),
    "extents: 1x4096x4096, N and K times": lambda scale: layers([4096 * scale] * 2, 1),
    "dispatches: 20, times": lambda scale: distinct_layers(20 * scale),
}


def measure(source: str, directory: Path) -> tuple[float, float, float]:
    """Processor seconds, peak MiB of memory and KiB of module."""
    (directory / "job.mlir").write_text(source)
    flags = ["--iree-hal-target-backends=amd-aie", "--iree-amdaie-cpu-fallback=false", "--mlir-disable-threading"]
    flags += [f"--iree-load-plugin={amdaie.COMPILER_PLUGIN}", "--iree-amdaie-report=report.json"]
    command = [binaries.find_tool("iree-compile"), "job.mlir", "-o", "job.vmfb", *flags]
    with open(directory / "errors.txt", "w") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=directory, stderr=errors).pid, 0)
    if status:
        sys.exit((directory / "errors.txt").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, (directory / "job.vmfb").stat().st_size / 1024


def main() -> None:
    print("| job | processor seconds | peak memory, MiB | module, KiB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name, job in JOBS.items():
            for scale in (1, 10) if name.startswith(tuple(sys.argv[1:]) or "") else ():
                seconds, memory, size = measure(job(scale), Path(directory))
                print(f"| {name} {scale} | {seconds:.1f} | {memory:.0f} | {size:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
