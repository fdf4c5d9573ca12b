// RUN: iree-opt %S/Inputs/matmul.mlir %lowered | FileCheck %s \
// RUN:   --implicit-check-not="{{addresses|lock_id|channel|bd_id|aie.switchbox|code =|memref.alloc|linalg}}"

// CHECK:      "aie.device"() ({
// CHECK-NEXT:   %[[SHIM:.+]] = "aie.tile"() {col = 0 : i8, row = 0 : i8}
// CHECK-NEXT:   %[[MEMORY:.+]] = "aie.tile"() {col = 0 : i8, row = 1 : i8}
// CHECK-NEXT:   %[[CORE:.+]] = "aie.tile"() {col = 0 : i8, row = 2 : i8}
// CHECK-DAG:    "aie.buffer"(%[[CORE]]) {slots = 2 : i64} : (index) -> memref<1024xi8>
// CHECK-DAG:    "aie.buffer"(%[[MEMORY]]) {{.*}} -> memref<4096xi8>
// CHECK-DAG:    "aie.lock"(%[[CORE]]) {init = 2 : i8}
// CHECK-DAG:    "aie.dma"(%[[SHIM]])

// Each of the three tensors makes two hops.
// CHECK-COUNT-6: "aie.flow"

// CHECK:      "aie.core"(%[[CORE]],
// CHECK-NEXT:   "aie.loop"() ({
// CHECK:          "aie.use_lock"({{.*}}) {action = "Acquire"}
// CHECK:          "aie.compute"
// CHECK:            arith.muli
// CHECK:          "aie.use_lock"({{.*}}) {action = "Release"}
// CHECK:          "aie.advance"

// CHECK:      "aie.runtime_sequence"() ({
// CHECK-NEXT:   %[[WORD:.+]] = hal.interface.constant.load {{.*}} ordinal(0)
// CHECK-NEXT:   %[[OFFSET:.+]] = arith.index_castui %[[WORD]]
// CHECK-NEXT:   "aie.tensor"(%[[OFFSET]]) {binding = 0 : i64, byte_offset = "?", element_bytes = 1 : i64, sizes = [32, 64], strides = [64, 1]}
// CHECK:        %[[RESULT:.+]] = "aie.tensor"() {binding = 2 : i64, {{.*}} written}
// CHECK:        "aie.transfer"(%{{.+}}, %[[RESULT]]
// CHECK:        %[[MACS:.+]] = arith.constant 65536 : index
// CHECK-NEXT:   "aie.macs"(%[[MACS]])
// CHECK:      {device = "npu1_1col_1row"}

// RUN: iree-opt %S/Inputs/matmul.mlir %tiled | sed '0,/linalg.pack/{//d}' \
// RUN:   | not iree-opt --iree-amdaie-lower-to-aie 2>&1 | FileCheck %s --check-prefix=UNFILLED
// UNFILLED: <stdin>:{{[0-9:]+}} error: a memory-tile buffer is never moved to or from host memory

// A core's scratch buffer holds the stack that the flag asks for, and a little more.
// RUN: iree-opt %S/Inputs/matmul.mlir %lowered --iree-amdaie-stack-size=20000 | FileCheck %s --check-prefix=STACK
// STACK: "aie.core"({{.*}}
// STACK: }) : (index, memref<2{{[0-9][0-9][0-9][0-9]}}xi8>) -> ()
