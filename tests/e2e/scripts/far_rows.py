"""Multiplies rows that lie up to 6 GiB into a tensor, whose other pages are never touched and so take no memory."""

import mmap

import iree.compiler
import iree.runtime as runtime
import numpy as np

import amdaie

ROWS, COLUMNS = 24576, 1 << 18
WHOLE = f"tensor<{ROWS}x{COLUMNS}xi8>"
# The first row and the step: across the whole tensor, and from an offset beyond 32 bits.
SLICES = {"spread": (5, 384), "far": (20000, 3)}


def function(name, first, step):
    return f"""func.func @{name}(%a: {WHOLE}, %b: tensor<64x64xi8>) -> tensor<64x64xi32> {{
      %rows = tensor.extract_slice %a[{first}, 128] [64, 64] [{step}, 1] : {WHOLE} to tensor<64x64xi8>
      %zero = arith.constant dense<0> : tensor<64x64xi32>
      %c = linalg.matmul ins(%rows, %b : tensor<64x64xi8>, tensor<64x64xi8>) outs(%zero : tensor<64x64xi32>)
          -> tensor<64x64xi32>
      return %c : tensor<64x64xi32>
    }}"""


amdaie.enable()
source = "\n".join(function(name, *place) for name, place in SLICES.items())
binary = iree.compiler.compile_str(source, target_backends=["amd-aie"], extra_args=["--iree-amdaie-cpu-fallback=false"])
config = runtime.Config("local-sync")
module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)

NO_RESERVE = 0x4000
pages = mmap.mmap(-1, ROWS * COLUMNS, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
pages.madvise(mmap.MADV_NOHUGEPAGE)
a, rng = np.frombuffer(pages, "i1").reshape(ROWS, COLUMNS), np.random.default_rng(0)
kind = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
buffer = config.device.allocator.import_host_allocation(a, kind, runtime.BufferUsage.DEFAULT)
view = runtime.HalBufferView(buffer, a.shape, runtime.HalElementType.SINT_8)
for name, (first, step) in SLICES.items():
    rows = a[first : first + 64 * step : step, 128:192]
    rows[:], b = rng.integers(-128, 128, (2, 64, 64), dtype="i1")
    result = module[name](runtime.DeviceArray(config.device, view), b)
    np.testing.assert_array_equal(result.to_host(), rows.astype("i4") @ b)
