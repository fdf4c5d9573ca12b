//! Machine code for a core: selection, software pipelining, register allocation and bundling.
//!
//! A generator writes each compute of a program as a routine in the `kernel` IR, the backend turns each routine into
//! bundles, and a main program calls them. docs/codegen.md explains the stages.

mod backend;
mod body;
mod cache;
mod calls;
mod compute;
mod contraction;
mod driver;
mod kernel;
mod library;
mod machine;
pub mod relocate;
mod target;
mod transfer;
mod vector_op;

use aie_arch::Chip;
use aie_ir::Error;
use aie_ir::program::{Program, Step};
pub use body::{body_cycles, is_costly};
use calls::Calls;
pub use compute::Options;
pub use contraction::{CALL_CYCLES, Load, Multiplier, multiplier, product_load};
pub use driver::Code;
use machine::Machine;

/// The size of `Program::scratch` that these steps need, from a 64-byte aligned start.
pub fn scratch_bytes<B: PartialEq, L>(chip: Chip, steps: &[Step<B, L>], options: Options) -> Result<u32, Error> {
    Ok(driver::ScratchLayout::of(&Calls::new(chip, options, steps, true)?).total_bytes)
}

/// Compiles a core's program.
pub fn compile(program: &Program, chip: Chip, options: Options) -> Result<Code, Error> {
    let machine = Machine::of(chip);
    let attempt = |fuse| driver::compile(machine, program, &Calls::new(chip, options, &program.steps, fuse)?);
    // Fusing a fill takes a second copy of a contraction, which may not fit the program memory.
    match attempt(true) {
        Err(Error::DoesNotFit(_)) => attempt(false),
        fused => fused,
    }
}
