//! From a routine on variables to bundles: spill, allocate, pipeline, compact, lay out.

mod allocate;
mod compact;
mod dead_code;
mod dependences;
mod layout;
mod liveness;
mod lower;
mod modulo;
mod pipelining;
mod pools;
mod random;
mod search;
mod spill;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use aie_ir::{Error, does_not_fit};
use aie_isa::Reg;
pub use layout::{Compiled, link};
use liveness::Liveness;
pub use spill::Frame;

use crate::kernel::{Item, Routine};

/// Compiles a routine, whose spills go into `frame`.
pub fn compile(mut routine: Routine, mut frame: Frame) -> Result<Compiled, Error> {
    dead_code::remove(&mut routine);
    let (liveness, mut registers) = allocate_with_spills(&mut routine, &mut frame)?;
    let observed = routine.observed_cells(Item::ops(&routine.items).into_iter().map(|op| &op.footprint));
    let mut pipelines = Vec::new();
    Item::walk(&routine.items, &mut |item| {
        if let Item::Pipeline { id, count, ops } = item {
            pipelines.push((*id, *count, ops.as_slice()));
        }
    });
    let mut schedules = HashMap::new();
    for pipeline in pipelines {
        schedules.insert(pipeline.0, pipelining::pipeline(&routine, pipeline, &liveness, &observed, &mut registers)?);
    }
    let lowered = lower::lower(&routine, &schedules, &registers)?;
    let parameters = routine.parameters.iter().map(|parameter| registers[parameter.index()]).collect();
    let code = layout::lay_out(routine.machine.isa, lowered.lines)?;
    Ok(Compiled { code, parameters, clobbers: lowered.clobbers, frame_bytes: frame.bytes, cycles: lowered.cycles })
}

/// Registers that do if operations run one at a time.
fn allocate_with_spills(routine: &mut Routine, frame: &mut Frame) -> Result<(Liveness, Vec<Reg>), Error> {
    let chosen = routine.variables.iter().filter(|info| info.is_on_stack).map(|info| info.variable).collect();
    spill::spill(routine, &chosen, frame)?;
    loop {
        let liveness = Liveness::of(routine);
        let mut victims = spill::victims(routine, &liveness);
        if victims.is_empty() {
            let crowd = match allocate::allocate(routine, &liveness) {
                Ok(registers) => return Ok((liveness, registers)),
                Err(crowd) => crowd,
            };
            let Some(victim) = spill::victim_among(routine, &liveness, &crowd) else {
                does_not_fit!("an instruction needs more registers than the core has");
            };
            victims.insert(victim);
        }
        spill::spill(routine, &victims, frame)?;
    }
}
