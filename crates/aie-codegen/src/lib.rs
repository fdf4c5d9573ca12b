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
use aie_ir::product::Product;
use aie_ir::program::{Program, Step};
pub use body::{body_cycles, is_costly};
use calls::Calls;
pub use compute::Options;
pub use contraction::{CALL_CYCLES, Load, Multiplier, multiplier, product_load};
pub use driver::Code;
use machine::Machine;

/// The program memory, less a main program.
const KERNEL_ROOM: usize = 15 << 10;
/// At a much higher price, the kernels of an attention lose more time than its parts would.
const CROWDED_KILOBYTE_CYCLES: u32 = 4096;

/// The size of `Program::scratch` that these steps need, from a 64-byte aligned start.
pub fn scratch_bytes<B: PartialEq, L>(chip: Chip, steps: &[Step<B, L>], options: Options) -> Result<u32, Error> {
    Ok(driver::ScratchLayout::of(&Calls::new(chip, affordable(chip, steps, options)?, steps, true)?).total_bytes)
}

fn products<B, L>(steps: &[Step<B, L>]) -> usize {
    let count = |step: &Step<B, L>| match step {
        Step::Forever(body) | Step::Repeat(_, body) | Step::RepeatBy { body, .. } => products(body),
        Step::Compute(compute) => Product::of(&compute.body).iter().count(),
        _ => 0,
    };
    steps.iter().map(count).sum()
}

/// The options, with a higher price on code if the kernels of several products would not fit the program memory.
fn affordable<B: PartialEq, L>(chip: Chip, steps: &[Step<B, L>], options: Options) -> Result<Options, Error> {
    let bytes = |calls: Calls<B, L>| calls.kernels.iter().map(|own| own.1.code.bytes()).sum::<usize>();
    let is_crowded = products(steps) > 1 && bytes(Calls::new(chip, options, steps, false)?) > KERNEL_ROOM;
    Ok(if is_crowded { Options { kilobyte_cycles: CROWDED_KILOBYTE_CYCLES, ..options } } else { options })
}

/// Compiles a core's program.
pub fn compile(program: &Program, chip: Chip, options: Options) -> Result<Code, Error> {
    let (machine, options) = (Machine::of(chip), affordable(chip, &program.steps, options)?);
    let attempt = |fuse| driver::compile(machine, program, &Calls::new(chip, options, &program.steps, fuse)?);
    // Fusing a fill takes a second copy of a contraction, which may not fit the program memory.
    match attempt(true) {
        Err(Error::DoesNotFit(_)) => attempt(false),
        fused => fused,
    }
}
