//! Seats the designs of consecutive runs side by side, so that one change loads them all.
//!
//! The compiler puts every design in the westmost columns. All columns are alike, so only its addresses change.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use aie_arch::Tile;
use aie_image::payload::{Block, Payload, ShimChannel, Step};
use aie_image::{Op, Write};

use super::array::columns;

/// How many columns to the east a design runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shift(u8);

impl Shift {
    pub fn address(self, address: u32) -> u32 {
        address.wrapping_add(Tile::shim(self.0).address(0))
    }

    pub fn apply(self, op: &mut Op) {
        match op {
            Op::Write(Write::Word { address, .. } | Write::Masked { address, .. } | Write::Block { address, .. })
            | Op::Poll { address, .. } => *address = self.address(*address),
            Op::Patch(patch) => patch.address = self.address(patch.address),
            Op::Sync(sync) => sync.tile.column += self.0,
            Op::LoadImage(_) => {}
        }
    }

    pub fn channel(self, own: ShimChannel) -> ShimChannel {
        ShimChannel { column: own.column + self.0, ..own }
    }

    /// Adds a design to the `whole`, with those of its steps that write to the array.
    fn add(self, design: &Payload, whole: &mut Payload) {
        let moved = |blocks: &[Block]| {
            Vec::from_iter(
                blocks.iter().map(|own| Block { address: self.address(own.address), words: own.words.clone() }),
            )
        };
        whole.configuration.extend(moved(&design.configuration));
        whole.routes.extend(moved(&design.routes));
        whole.start.extend(moved(&design.start));
        whole.stop.extend(moved(&design.stop));
        whole.channels.extend(design.channels.iter().map(|&own| self.channel(own)));
        whole.sequence.steps.extend(design.sequence.steps.iter().filter_map(|step| match step {
            Step::Write { address, value } => {
                Some(Step::Write { address: self.address(*address), value: value.clone() })
            }
            _ => None,
        }));
    }
}

/// Where a run's design lies, and all that the array then holds.
#[derive(Clone)]
pub struct Seat {
    pub shift: Shift,
    pub whole: Arc<Payload>,
}

/// A seat for each of the runs' designs. That of a run that `is_tied` is in the westmost columns.
pub fn side_by_side(designs: &[&Arc<Payload>], is_tied: impl Fn(usize) -> bool) -> Vec<Seat> {
    let (mut seats, mut known) = (Vec::new(), HashMap::new());
    while seats.len() < designs.len() {
        let (rest, mut seated) = (&designs[seats.len()..], Vec::<(&Arc<Payload>, Range<u8>)>::new());
        let shifts = Vec::from_iter(rest.iter().zip(seats.len()..).map_while(|(&design, index)| {
            if let Some((_, taken)) = seated.iter().find(|(own, _)| own.has_design_of(design)) {
                return (taken.start == 0 || !is_tied(index)).then_some(Shift(taken.start));
            }
            let (start, width) =
                (seated.last().map_or(0, |own| own.1.end), columns(design).last().map_or(0, |last| last + 1));
            (start == 0 || (!is_tied(index) && start.saturating_add(width) <= design.device.columns())).then(|| {
                seated.push((design, start..start + width));
                Shift(start)
            })
        }));
        let key = Vec::from_iter(seated.iter().map(|(design, _)| Arc::as_ptr(design)));
        let whole = known.entry(key).or_insert_with(|| {
            let mut whole = Payload::clone(seated[0].0);
            seated[1..].iter().for_each(|(design, taken)| Shift(taken.start).add(design, &mut whole));
            Arc::new(whole)
        });
        seats.extend(shifts.into_iter().map(|shift| Seat { shift, whole: whole.clone() }));
    }
    seats
}
