//! Lets a result that is padded only at its end run over that end, where nothing lives yet. That spares a copy of it.

use aie_image::payload::{Role, Staging};
use rangemap::RangeSet;

use crate::HostAddress;
use crate::steps::overlap;
use crate::tasks::{Operand, Task};

pub fn allow(roles: &[Role], tasks: &mut [Task]) {
    let mut used = RangeSet::new();
    for task in tasks {
        if let Task::Dispatch { operands, .. } = task {
            for index in 0..operands.len() {
                if let Some(bytes) = room(roles, &used, operands, index) {
                    (operands[index].own, operands[index].staging) = (Staging::plain(bytes), None);
                }
            }
        }
        used.extend(task.operands().into_iter().filter_map(Operand::hull));
    }
}

/// The padded size of a result that may have it in its own place.
fn room(roles: &[Role], used: &RangeSet<HostAddress>, operands: &[Operand], index: usize) -> Option<usize> {
    let result = &operands[index];
    let (hull, padded) = (result.hull()?, result.staging.as_ref().filter(|own| own.run_count() == 1)?);
    let Role::Intermediate { incoming, outgoing } = &roles[hull.start.region()] else { return None };
    let end = hull.start.offset() + padded.copy_bytes;
    (result.written && padded.pads() && end < HostAddress::REGION_BYTES).then_some(())?;
    let spare = hull.end..hull.start + padded.copy_bytes;
    let mut crossing = incoming.iter().chain(outgoing);
    let crosses = crossing.any(|own| overlap(own, &(spare.start.offset() as u64..end as u64)).is_some());
    let mut others = operands.iter().enumerate().filter(|&(at, _)| at != index).filter_map(|(_, own)| own.hull());
    let is_shared = others.any(|own| overlap(&own, &(hull.start..spare.end)).is_some());
    (!crosses && !is_shared && !used.overlaps(&spare)).then_some(padded.copy_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::{Origin, Varies};

    fn operand(offset: usize, padded: Option<usize>) -> Operand {
        Operand {
            origin: Origin::Binding(HostAddress::new(0, offset)),
            written: padded.is_some(),
            own: Staging::plain(100),
            staging: padded.map(|copy_bytes| Staging { copy_bytes, ..Staging::plain(100) }),
            varies: Varies::Nothing,
        }
    }

    #[test]
    fn a_result_runs_over_only_bytes_that_hold_nothing() {
        let scratch = |outgoing| Role::Intermediate { incoming: Vec::new(), outgoing: Vec::from_iter(outgoing) };
        let room = |role: Role, used: Option<usize>, input: usize| {
            let used = RangeSet::from_iter(used.and_then(|offset| operand(offset, None).hull()));
            room(&[role], &used, &[operand(0, Some(128)), operand(input, None)], 0)
        };
        assert_eq!(room(scratch(Some(128..256)), Some(128), 128), Some(128));
        assert_eq!(room(scratch(Some(127..256)), None, 128), None);
        assert_eq!(room(scratch(None), Some(127), 128), None);
        assert_eq!(room(scratch(None), None, 127), None);
        assert_eq!(room(Role::Caller, None, 128), None);
    }
}
