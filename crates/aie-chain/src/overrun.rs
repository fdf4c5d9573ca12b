//! Lets a result that is padded only at its end run over that end, where nothing lives yet. That spares a copy of it.

use aie_image::payload::{Role, Staging};
use rangemap::RangeSet;

use crate::HostAddress;
use crate::memory::Memory;
use crate::tasks::{Operand, Task};

pub fn allow(memory: &Memory, tasks: &mut [Task]) {
    let mut used = RangeSet::new();
    for task in tasks {
        if let Task::Dispatch { operands, .. } = task {
            for index in 0..operands.len() {
                if let Some(bytes) = room(memory, &used, operands, index) {
                    (operands[index].own, operands[index].staging) = (Staging::plain(bytes), None);
                }
            }
        }
        used.extend(task.operands().into_iter().filter_map(Operand::hull));
    }
}

/// The padded size of a result that may have it in its own place.
fn room(memory: &Memory, used: &RangeSet<HostAddress>, operands: &[Operand], index: usize) -> Option<usize> {
    let result = &operands[index];
    let (hull, padded) = (result.hull()?, result.staging.as_ref().filter(|own| own.run_count() == 1)?);
    let Role::Intermediate { incoming, outgoing } = memory.role(hull.start) else { return None };
    let end = hull.start.offset() + padded.copy_bytes;
    (result.written && padded.pads() && end < HostAddress::REGION_BYTES).then_some(())?;
    let spare = hull.end..hull.start + padded.copy_bytes;
    let mut crossing = incoming.iter().chain(outgoing);
    let crosses = crossing.any(|own| own.start < end as u64 && own.end > spare.start.offset() as u64);
    let mut others = operands.iter().enumerate().filter(|&(at, _)| at != index).filter_map(|(_, own)| own.hull());
    let is_shared = others.any(|own| own.start < spare.end && hull.start < own.end);
    (!crosses && !is_shared && !used.overlaps(&spare)).then_some(padded.copy_bytes)
}
