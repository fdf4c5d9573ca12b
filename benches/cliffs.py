"""A seeded sweep of convolutions, reductions and products with odd extents, each against its roofline.

    python benches/cliffs.py COUNT [--seed N] [--machine NAME] [--predict]

It fails if a result is wrong, or if a case that moves more than 1 MB takes over four times its roofline.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from performance import MACHINES, call
from works import BYTES, Values, draw, read, spec

LARGE_BYTES = 1 << 20
MOST_OVER_ROOFLINE = 4
# Larger cases take minutes to simulate.
MOST_MACS = 1 << 30
PICTURES = [(27, 27), (55, 55), (57, 75), (113, 113), (223, 299), (479, 639), (1080, 1920)]


@dataclass(frozen=True)
class Case:
    """A sum of products. A subscript is a list of dimensions, each a loop's letter or a window such as `h*2+y`."""

    name: str
    element: str
    extents: dict[str, int]
    inputs: list[list[str]]
    result: list[str]

    @property
    def total(self) -> str:
        return "i32" if self.element == "i8" else "f32"

    @property
    def macs(self) -> int:
        return math.prod(self.extents.values())

    def terms(self, dimension: str) -> list[tuple[str, int]]:
        return [(term[0], int(term[2:] or 1)) for term in dimension.split("+")]

    def shape(self, subscript: list[str]) -> tuple[int, ...]:
        return tuple(1 + sum((self.extents[loop] - 1) * step for loop, step in self.terms(dim)) for dim in subscript)

    def least_traffic(self) -> int:
        read_bytes = sum(math.prod(self.shape(own)) for own in self.inputs) * BYTES[self.element]
        return read_bytes + math.prod(self.shape(self.result)) * BYTES[self.total]

    def source(self) -> str:
        loops = [*self.result, *(loop for loop in self.extents if loop not in self.result)]
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(own)})>" for own in [*self.inputs, self.result]
        )
        kinds = ", ".join('"parallel"' if loop in self.result else '"reduction"' for loop in loops)
        types = [f"tensor<{spec(self.shape(own), self.element)}>" for own in self.inputs]
        names, total, sums = "ab"[: len(types)], self.total, f"tensor<{spec(self.shape(self.result), self.total)}>"
        kind, extend, zero = ("i", "extsi", "0") if total == "i32" else ("f", "extf", "0.0")
        wide = " ".join(f"%wide_{own} = arith.{extend} %one_{own} : {self.element} to {total}" for own in names)
        product = f"%term = arith.mul{kind} %wide_a, %wide_b : {total}" if len(names) == 2 else ""
        arguments = ", ".join(f"%{own}: {of}" for own, of in zip(names, types, strict=True))
        return f"""func.func @main({arguments}) -> {sums} {{
          %zero = arith.constant {zero} : {total}
          %empty = tensor.empty() : {sums}
          %start = linalg.fill ins(%zero : {total}) outs(%empty : {sums}) -> {sums}
          %sums = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
              ins({", ".join(f"%{own}" for own in names)} : {", ".join(types)}) outs(%start : {sums}) {{
          ^bb0({"".join(f"%one_{own}: {self.element}, " for own in names)}%old: {total}):
            {wide} {product}
            %new = arith.add{kind} %old, {"%term" if product else "%wide_a"} : {total}
            linalg.yield %new : {total}
          }} -> {sums}
          return %sums : {sums}
        }}"""

    def expected(self, arrays: list[Values]) -> Values:
        views, letters = [], []
        for array, subscript in zip(arrays, self.inputs, strict=True):
            dims = zip(subscript, array.strides, strict=True)
            axes = {loop: step * stride for dim, stride in dims for loop, step in self.terms(dim)}
            sizes = [self.extents[loop] for loop in axes]
            views.append(np.lib.stride_tricks.as_strided(array, sizes, list(axes.values()), writeable=False))
            letters.append("".join(axes))
        return np.asarray(np.einsum(f"{','.join(letters)}->{''.join(self.result)}", *views))


def convolution(rng: np.random.Generator, element: str) -> Case:
    is_last, is_depthwise = rng.integers(2), rng.integers(3) == 0
    (height, width), taps, stride = PICTURES[rng.integers(len(PICTURES))], rng.choice([1, 3, 3, 5]), rng.choice([1, 2])
    channels = int(rng.choice([16, 24, 40, 96] if is_depthwise else [3, 16, 24, 40, 96]))
    taps = max(taps, 3 if is_depthwise else 1)
    extents = {
        "h": (height - taps) // stride + 1,
        "w": (width - taps) // stride + 1,
        "y": taps,
        "x": taps,
        "c": channels,
    }
    extents |= {} if is_depthwise else {"f": rng.choice([8, 24, 40, 72])}
    windows, own = [f"h*{stride}+y", f"w*{stride}+x"], [] if is_depthwise else ["f"]
    image, weights = ([*windows, "c"], [*own, "y", "x", "c"]) if is_last else (["c", *windows], [*own, "c", "y", "x"])
    result = ["h", "w", *(own or "c")] if is_last else [*(own or "c"), "h", "w"]
    name = f"{'depthwise' if is_depthwise else 'convolution'} by {stride}, channels {'last' if is_last else 'first'}"
    return Case(name, element, {loop: int(size) for loop, size in extents.items()}, [image, weights], result)


def generate(rng: np.random.Generator) -> Case:
    def odd(most: int) -> int:
        return int(most ** rng.uniform(0.3, 1)) | 1

    element, kind = str(rng.choice(["i8", "bf16"])), rng.integers(4)
    if kind == 0:
        rows = odd(50_000)
        kept = str(rng.choice(["i", "j"]))
        case = Case(f"sum for each {kept}", element, {"i": rows, "j": (2_000_000 // rows) | 1}, [["i", "j"]], [kept])
    elif kind == 1:
        extents = {"m": odd(3000), "n": odd(3000), "k": odd(6000)}
        case = Case(
            "product", element, extents, [["m", "k"], ["k", "n"] if rng.integers(2) else ["n", "k"]], ["m", "n"]
        )
    else:
        case = convolution(rng, element)
    return case if case.macs <= MOST_MACS and LARGE_BYTES < case.least_traffic() < 64 * LARGE_BYTES else generate(rng)


def simulate(case: Case, machine: str, directory: Path, rng: np.random.Generator) -> float:
    """Checks the result, and gives the array's time in microseconds, with the shims' own copies."""
    arrays, flags = [], []
    for position, shape in enumerate(map(case.shape, case.inputs)):
        arrays.append(draw(shape, case.element, directory / f"{position}.bin", rng))
        flags.append(f"--input={spec(shape, case.element)}=@{directory}/{position}.bin")
    flags += [f"--module={directory}/m.vmfb", f"--output=@{directory}/out.bin"]
    variables = {"AMDAIE_DEVICE": "sim", "AMDAIE_MACHINE": machine, "AMDAIE_PROFILE": f"{directory}/profile.json"}
    call("iree-run-module", *flags, f"--executable_plugin={call('amdaie', 'path', 'runtime')}", **variables)
    want = case.expected(arrays).ravel()
    error = 0 if case.total == "i32" else 1e-4 * np.abs(want).max()
    np.testing.assert_allclose(read(case.total, directory / "out.bin"), want, rtol=0, atol=error)
    profile = json.loads((directory / "profile.json").read_text())
    return float(profile["work_us"] + profile["change_us"])


def main(directory: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--machine", choices=["hawk-point", "strix"], default="hawk-point")
    parser.add_argument("--predict", action="store_true", help="take the compiler's times, and run nothing")
    options = parser.parse_args()
    machine, cliffs = MACHINES[options.machine], 0
    flags = ["--iree-hal-target-backends=amd-aie", f"--iree-amdaie-target-device={machine.device}"]
    flags += ["--iree-amdaie-cpu-fallback=false", f"--iree-amdaie-report={directory}/report.json"]
    flags += [f"--iree-load-plugin={call('amdaie', 'path', 'compiler')}", "-o", f"{directory}/m.vmfb"]
    print("| case | extents | commands | modelled us | predicted | over roofline |\n|---|---|---|---|---|---|")
    for number in range(options.count):
        rng = np.random.default_rng([options.seed, number])
        case = generate(rng)
        (directory / "m.mlir").write_text(case.source())
        call("iree-compile", f"{directory}/m.mlir", *flags)
        [function] = json.loads((directory / "report.json").read_text())["functions"]
        predicted = function["work_us"] + function["change_us"]
        time = predicted if options.predict else simulate(case, options.machine, directory, rng)
        compute = case.macs / (machine.cores * machine.peaks[case.element] * machine.ghz)
        share = 1e3 * time / max(compute, case.least_traffic() / machine.dram_gb_per_s)
        cliffs += share > MOST_OVER_ROOFLINE
        extents = " ".join(f"{loop}={size}" for loop, size in case.extents.items())
        cells = [f"{case.element} {case.name}", extents, function["commands"], f"{time:.0f}", f"{predicted:.0f}"]
        print("| " + " | ".join([*map(str, cells), f"{share:.1f}"]) + " |", flush=True)
    print(f"\n{cliffs} of {options.count} take over {MOST_OVER_ROOFLINE} times their roofline")
    return int(cliffs > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
