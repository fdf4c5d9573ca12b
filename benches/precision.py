"""The error of each precision mode on npu4, for a 256x256x1024 product of f32 inputs: python benches/precision.py"""

import tempfile
from pathlib import Path

import numpy as np
from performance import call
from works import matmul


def main(directory: Path) -> None:
    work, rng = matmul("f32", 256, 256, 1024), np.random.default_rng(0)
    draws = {
        "normal": [rng.standard_normal(shape) for shape in work.shapes[:2]],
        "heavy-tailed": [rng.standard_t(2, shape) for shape in work.shapes[:2]],
    }
    source, module, result = (directory / name for name in ("m.mlir", "m.vmfb", "c.npy"))
    source.write_text(work.source())
    target = ["--iree-hal-target-backends=amd-aie", "--iree-amdaie-target-device=npu4"]
    target += ["--iree-amdaie-cpu-fallback=false", f"--iree-load-plugin={call('amdaie', 'path', 'compiler')}"]
    files = [f"--module={module}", f"--executable_plugin={call('amdaie', 'path', 'runtime')}", f"--output=@{result}"]
    print("| mode | inputs | relative error in the 2-norm | largest error over largest value |\n|---|---|---|---|")
    for mode in ("exact", "bf16", "bfp16"):
        call("iree-compile", str(source), "-o", str(module), *target, f"--iree-amdaie-precision={mode}")
        for name, factors in draws.items():
            a, b = (factor.astype(np.float32) for factor in factors)
            np.save(directory / "a.npy", a)
            np.save(directory / "b.npy", b)
            call("iree-run-module", *files, *(f"--input=@{directory}/{side}.npy" for side in "ab"), AMDAIE_DEVICE="sim")
            expected = a.astype(np.float64) @ b
            error = np.load(result) - expected
            in_norm, largest = np.linalg.norm(error) / np.linalg.norm(expected), abs(error).max() / abs(expected).max()
            print(f"| `{mode}` | {name} | {in_norm:.1e} | {largest:.1e} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
