//! Finds the bytes that the host would send several times, if it gave each reader the layout that it needs.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rangemap::RangeSet;

use crate::HostAddress;
use crate::tasks::Task;

/// Sending this much again is not worth the shims' time to avoid.
const SLIGHT_BYTES: u64 = 1024;

/// Counts only what is read before the chain writes it.
pub fn sent_repeatedly(tasks: &[Task]) -> RangeSet<HostAddress> {
    let (mut written, mut reads) = (RangeSet::new(), HashSet::new());
    for operands in tasks.iter().map(Task::operands) {
        for own in operands.iter().filter(|own| !own.written) {
            let hull = own.hull().filter(|hull| !written.overlaps(hull));
            reads.extend(hull.map(|hull| (hull, own.staging.as_ref().unwrap_or(&own.own))));
        }
        written.extend(operands.iter().filter(|own| own.written).filter_map(|own| own.hull()));
    }
    // Tensors that only touch stay apart.
    let stretches = RangeSet::from_iter(reads.iter().filter_map(|(hull, _)| inside(hull)));
    let mut sent = HashMap::new();
    for (hull, layout) in &reads {
        if let Some(stretch) = inside(hull).and_then(|own| stretches.get(&own.start)) {
            let (readers, bytes) = sent.entry(stretch).or_insert((0, 0u64));
            (*readers, *bytes) = (*readers + 1, bytes.saturating_add(layout.moved_bytes()));
        }
    }
    let is_repeated = |(stretch, (readers, bytes)): &(&Range<HostAddress>, (usize, u64))| {
        *readers > 1 && *bytes > stretch.end.bytes_after(stretch.start) as u64 * 9 / 8 + SLIGHT_BYTES
    };
    sent.into_iter().filter(is_repeated).map(|(stretch, _)| stretch.clone()).collect()
}

/// All but the first byte.
fn inside(hull: &Range<HostAddress>) -> Option<Range<HostAddress>> {
    Some(hull.start + 1..hull.end).filter(|own| !own.is_empty())
}
