//! The changes of design within a command.
//!
//! The instruction stream writes a word in 13 cycles and a register in 100, to one tile at a time. Control packets go
//! to all of a column's cores at once, and to every column in parallel, but take a few microseconds to set going. Each
//! change takes the way that is predicted to be faster.

mod array;
mod crossings;
pub mod descriptors;
mod issue;
mod loader;
mod overlay;
mod packets;
mod seats;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use aie_image::payload::Payload;
pub use array::Array;
use descriptors::{Preloaded, Relocation, Shims};
pub use issue::{Change, Pause, issue_cycles, until_idle, until_short};
use loader::{Loader, Neighbours};
use overlay::Overlay;
use seats::{Seat, Shift};

use crate::{Kept, Literal, Run, idle_design};

#[derive(Debug)]
pub struct Changes {
    /// One before each run, from a cleared array, and a last one that clears it again.
    pub all: Vec<Change>,
    /// One for each run, unless all have one design, which then holds their descriptors.
    pub relocations: Vec<Relocation>,
    pub packets: Option<Kept>,
    /// What they were made for: each run's design, and the descriptors that it may use.
    runs: Vec<(Arc<Payload>, Used)>,
}

type Used = BTreeSet<u32>;

/// Each design of a command, parted from its shims' descriptors.
type Parted = HashMap<*const Payload, (Arc<Payload>, Preloaded)>;

fn parted(runs: &[Run]) -> Option<Parted> {
    runs.iter().any(|run| !run.design.has_design_of(&runs[0].design)).then_some(())?;
    let mut all = Parted::new();
    for run in runs {
        if let Entry::Vacant(entry) = all.entry(Arc::as_ptr(&run.design)) {
            let (design, preloaded) = descriptors::parted(&run.design)?;
            entry.insert((Arc::new(design), preloaded));
        }
    }
    Some(all)
}

impl Changes {
    /// Any that were made for these designs and leave room for the runs' descriptors, or else new ones. Those
    /// also leave room for what the others did, so that a dynamic model soon has changes that suit all its sizes.
    pub fn among<'a>(known: impl Iterator<Item = &'a Arc<Changes>>, runs: &[Run], uses_packets: bool) -> Arc<Changes> {
        let needed = Vec::from_iter(runs.iter().map(descriptors::in_use));
        let mut used = needed.clone();
        for own in known.filter(|own| own.runs.len() == runs.len()) {
            if own.runs.iter().zip(runs).all(|((design, _), run)| design.has_design_of(&run.design)) {
                if own.relocations.is_empty() || own.runs.iter().zip(&needed).all(|(run, own)| own.is_subset(&run.1)) {
                    return own.clone();
                }
                used.iter_mut().zip(&own.runs).for_each(|(used, run)| used.extend(&run.1));
            }
        }
        Arc::new(Changes::new(runs, &used, uses_packets))
    }

    fn new(runs: &[Run], used: &[Used], uses_packets: bool) -> Changes {
        let parted = parted(runs);
        let overlay = (uses_packets && parted.is_some()).then(|| Overlay::beside(runs.iter().map(|run| &run.design)));
        match overlay.flatten().map(|overlay| Changes::by(runs, used, parted.as_ref(), Some(overlay))) {
            Some((changes, saved)) if saved > 0 => changes,
            _ => Changes::by(runs, used, parted.as_ref(), None).0,
        }
    }

    /// Also gives the cycles that the loader saves.
    fn by(runs: &[Run], used: &[Used], parted: Option<&Parted>, overlay: Option<Overlay>) -> (Changes, i64) {
        let device = runs[0].design.device;
        let (machine, idle) = (device.chip().default_machine(), Arc::new(idle_design(device)));
        let known = runs.iter().map(|run| run.design.clone()).zip(used.iter().cloned()).collect();
        let (mut array, mut shims) = (Array::default(), Shims::new(machine));
        let (mut all, mut relocations, mut saved) = (Vec::new(), Vec::new(), 0);
        let (mut loader, mut joined) = (Loader::default(), HashMap::new());
        let parts = |run: &Run| parted.and_then(|parted| parted.get(&Arc::as_ptr(&run.design)));
        let designs = Vec::from_iter(runs.iter().map(|run| parts(run).map_or(&run.design, |(design, _)| design)));
        let alone = |design: &Arc<Payload>| Seat { shift: Shift::default(), whole: design.clone() };
        // Writes reach one tile after another, so they gain nothing from loading designs together.
        let seats = match overlay {
            Some(_) => seats::side_by_side(&designs, |index| runs[index].is_tied),
            None => designs.into_iter().map(alone).collect(),
        };
        let mut lane = overlay;
        for (index, Seat { shift, whole }) in seats.iter().chain([&alone(&idle)]).enumerate() {
            let run = runs.get(index);
            if index == 0 || seats.get(index).is_none_or(|_| !Arc::ptr_eq(whole, &seats[index - 1].whole)) {
                lane = overlay.map(|overlay| run.map_or(overlay, |run| overlay.before(run)));
            }
            let with_lane = || lane.map_or(whole.clone(), |lane| Arc::new(lane.joined_to(whole)));
            let design = joined.entry((Arc::as_ptr(whole), lane.map(|own| own.channel))).or_insert_with(with_lane);
            let preloaded = run.and_then(parts).map(|(_, preloaded)| descriptors::shifted(preloaded, *shift));
            let relocation = preloaded.as_ref().map(|preloaded| shims.place(&used[index], preloaded, *shift));
            let neighbours = Neighbours {
                before: index.checked_sub(1).map(|before| (runs[before].cycles, &shims.busy)),
                after: relocation.as_ref().map(Relocation::taken).unwrap_or_default(),
                channels: run.iter().flat_map(|run| &run.design.channels).map(|&own| shift.channel(own)).collect(),
            };
            let delta = array.delta(design);
            let written = delta.writes();
            let cycles = issue_cycles(machine, &written);
            let loaded = lane.and_then(|lane| loader.load(lane, &delta, design, &neighbours, cycles));
            saved += loaded.as_ref().map_or(0, |own| cycles as i64 - own.cycles as i64);
            let mut change = loaded.unwrap_or(Change { ops: written.into(), early: 0, pause: None, cycles });
            if let Some((preloaded, mut relocation)) = preloaded.as_ref().zip(relocation) {
                shims.prepare(&runs[index], preloaded, &mut relocation, &mut change);
                relocations.push(relocation);
            }
            all.push(change);
        }
        let mut packets = None;
        if let Some((words, [set_up, take_down])) = overlay.and_then(|overlay| loader.finish(overlay)) {
            for (change, before, after) in [(0, &set_up[..], &[][..]), (runs.len(), &[], &take_down[..])] {
                let cycles = issue_cycles(machine, before) + issue_cycles(machine, after);
                let change = &mut all[change];
                (change.ops, change.cycles) = ([before, &change.ops, after].concat().into(), change.cycles + cycles);
                change.pause.iter_mut().for_each(|pause| pause.rests.iter_mut().for_each(|rest| *rest += after.len()));
                saved -= cycles as i64;
            }
            let (bytes, mut hasher) =
                (Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())), DefaultHasher::new());
            bytes.hash(&mut hasher);
            let layout = aie_image::payload::Staging::plain(bytes.len());
            packets = Some(Kept::Literal { name: Literal::Packets(hasher.finish()), bytes: bytes.into(), layout });
        }
        (Changes { all, relocations, packets, runs: known }, saved)
    }
}
