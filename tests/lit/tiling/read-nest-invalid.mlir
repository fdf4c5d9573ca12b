// RUN: iree-opt --iree-amdaie-test-rewrite-nest --split-input-file --verify-diagnostics %s

#layout = #hal.pipeline.layout<constants = 3, bindings = [
  #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer>]>
func.func @f() {
  // expected-error @+1 {{not tiled: run iree-amdaie-tile-and-pack first}}
  %0 = hal.interface.binding.subspan layout(#layout) binding(0) : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4xi8>>
  return
}

// -----

// expected-error @+1 {{holds no tiled work}}
func.func @f() {
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs `amdaie.spread`}}
  scf.forall (%i) in (4) {
  }
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  // expected-error @+1 {{memory space must be 1}}
  %a = memref.alloc() : memref<8xi32, 3>
  linalg.fill ins(%zero : i32) outs(%a : memref<8xi32, 3>)
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  // expected-error @+1 {{must be a positive}}
  %a = memref.alloc() {amdaie.depth = 0} : memref<8xi32, 2>
  linalg.fill ins(%zero : i32) outs(%a : memref<8xi32, 2>)
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  %n = arith.constant 8 : index
  // expected-error @+1 {{must have a static shape}}
  %a = memref.alloc(%n) : memref<?xi32, 2>
  linalg.fill ins(%zero : i32) outs(%a : memref<?xi32, 2>)
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  // expected-error @+1 {{dense and row-major}}
  %a = memref.alloc() : memref<8xi32, strided<[2]>, 2>
  linalg.fill ins(%zero : i32) outs(%a : memref<8xi32, strided<[2]>, 2>)
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  %a = memref.alloc() : memref<8xi32, 2>
  // expected-error @+1 {{unit strides}}
  %b = memref.subview %a[0] [4] [2] : memref<8xi32, 2> to memref<4xi32, strided<[2]>, 2>
  linalg.fill ins(%zero : i32) outs(%b : memref<4xi32, strided<[2]>, 2>)
  return
}

// -----

func.func @f() {
  %a = memref.alloc() : memref<8xi32, 2>
  %b = memref.alloc() : memref<8xi8, 1>
  // expected-error @+1 {{cannot change the element type}}
  linalg.copy ins(%a : memref<8xi32, 2>) outs(%b : memref<8xi8, 1>)
  return
}

// -----

func.func @f() {
  %a = memref.alloc() : memref<8xi32, 2>
  %b = memref.alloc() : memref<3x3xi32, 1>
  // expected-error @+1 {{whole tiles of a static size}}
  linalg.unpack %b inner_dims_pos = [0] inner_tiles = [3] into %a : memref<3x3xi32, 1> -> memref<8xi32, 2>
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : i32
  %a = memref.alloc() : memref<8xi32, 2>
  %i = arith.constant 0 : index
  // expected-error @+1 {{cannot hold `memref.store`}}
  memref.store %zero, %a[%i] : memref<8xi32, 2>
  return
}

// -----

// expected-error @+1 {{must be a binding, a constant or an allocation}}
func.func @f(%a: memref<8xi32>) {
  memref.copy %a, %a : memref<8xi32> to memref<8xi32>
  return
}

// -----

func.func @f() {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  // expected-error @+1 {{run at least once}}
  scf.for %i = %zero to %zero step %one {
  }
  return
}

// -----

// expected-error @+1 {{must be computed from this dispatch's push constants}}
func.func @f() attributes {amdaie.macs = [{Push = 7}]} {
  %a = memref.alloc() : memref<8xi32, 2>
  memref.copy %a, %a : memref<8xi32, 2> to memref<8xi32, 2>
  return
}
