"""run_at_once.py MODULE DRIVER SIZE...: eight threads, each with its own inputs, call a module of square matmuls."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import iree.runtime
import numpy as np

import amdaie

THREADS = 8

amdaie.enable()
binary, sizes = Path(sys.argv[1]).read_bytes(), list(map(int, sys.argv[3:]))
start = threading.Barrier(THREADS)


def check(seed):
    module, rng = iree.runtime.load_vm_flatbuffer(binary, driver=sys.argv[2]), np.random.default_rng(seed)
    pairs = [rng.integers(-128, 128, (2, size, size), dtype="i1") for size in sizes]
    start.wait(timeout=300)
    results = module.main(*(factor for pair in pairs for factor in pair))
    for (a, b), result in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(result.to_host(), a.astype("i4") @ b)


with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(check, range(THREADS)))
