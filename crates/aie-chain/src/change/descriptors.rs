//! Moves each run's descriptors to those of the shims that the runs before it leave free.
//!
//! Writing and patching them takes the instruction stream longer than the rest of a change. In free places, that can be
//! done while an earlier run is still at work. A descriptor is known here by the address of its first word.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aie_arch::{DescriptorId, Machine, Register, Task, Tile, TileKind};
use aie_image::payload::{Block, Payload};
use aie_image::{Op, Patch, Write};

use super::issue::{Change, issue_cycles};
use super::seats::Shift;
use crate::Run;

/// A short run has no time to spare, so a descriptor may be prepared so many runs ahead.
pub const MAX_LEAD: usize = 8;
const WORDS: usize = 8;
/// A patch is of a descriptor's second word.
const PATCH_OFFSET: u32 = 4;

/// The descriptors that come with a design.
pub type Preloaded = BTreeMap<u32, Vec<u32>>;

fn address(shim: Tile, id: u8) -> u32 {
    Register::Descriptor(DescriptorId(id), 0).address(shim).expect("a shim has this descriptor")
}

fn id_at(address: u32) -> Option<DescriptorId> {
    let is_in_shim = Tile::split_address(address).0.kind() == TileKind::Shim;
    if let Some(Register::Descriptor(id, 0)) = Register::at_address(address).filter(|_| is_in_shim) {
        Some(id)
    } else {
        None
    }
}

/// The descriptor that `op` writes or patches.
pub fn target(op: &Op) -> Option<u32> {
    let address = match *op {
        Op::Write(Write::Block { address, .. }) => address,
        Op::Patch(Patch { address, .. }) => address.wrapping_sub(PATCH_OFFSET),
        _ => return None,
    };
    id_at(address).map(|_| address)
}

/// The descriptor that a write of this word queues.
pub fn queued(address: u32, value: u32) -> Option<u32> {
    matches!(Register::at_address(address), Some(Register::ChannelQueue(_))).then_some(())?;
    Register::Descriptor(Task::decode(value).first, 0).address(Tile::split_address(address).0)
}

pub fn in_use(run: &Run) -> BTreeSet<u32> {
    run.transfers.iter().filter_map(target).collect()
}

/// The design without its shims' descriptors, and those. There is none if the design does more with them than hold them.
pub fn parted(design: &Payload) -> Option<(Payload, Preloaded)> {
    let is_of_shim = |block: &Block| block.tile().kind() == TileKind::Shim;
    (!design.start.iter().any(is_of_shim)).then_some(())?;
    let (mut configuration, mut preloaded) = (Vec::new(), Preloaded::new());
    for mut block in design.configuration.iter().cloned() {
        // A channel's registers follow the last descriptor, so one block may have both.
        while block.words.len() >= WORDS && id_at(block.address).is_some() {
            preloaded.insert(block.address, block.words.drain(..WORDS).collect());
            block.address += 4 * WORDS as u32;
        }
        let has_part = is_of_shim(&block) && block.addressed().any(|(at, _)| design.is_in_shim_descriptor(at));
        (!has_part).then_some(())?;
        configuration.extend((!block.words.is_empty()).then_some(block));
    }
    Some((Payload { configuration, ..design.clone() }, preloaded))
}

pub fn shifted(preloaded: &Preloaded, shift: Shift) -> Preloaded {
    preloaded.iter().map(|(&address, words)| (shift.address(address), words.clone())).collect()
}

/// What a run's instructions need in order to use their new places.
#[derive(Debug, Default)]
pub struct Relocation {
    shift: Shift,
    places: BTreeMap<u32, u32>,
    /// The design's descriptors that the shims do not hold yet.
    pub writes: Vec<Op>,
    /// For each place that is prepared during an earlier run, by how many runs that is earlier.
    pub leads: BTreeMap<u32, usize>,
}

impl Relocation {
    pub fn taken(&self) -> BTreeSet<u32> {
        self.places.values().copied().collect()
    }

    pub fn apply(&self, ops: &mut Vec<Op>) {
        for op in ops.iter_mut() {
            self.shift.apply(op);
            match (target(op).and_then(|own| self.places.get(&own)), op) {
                (Some(&place), Op::Write(Write::Block { address, .. })) => *address = place,
                (Some(&place), Op::Patch(patch)) => patch.address = place + PATCH_OFFSET,
                (_, Op::Write(Write::Word { address, value })) => {
                    *value = self.task(*address, *value).unwrap_or(*value)
                }
                _ => {}
            }
        }
        ops.splice(..0, self.writes.iter().cloned());
    }

    /// The new value of a write that queues a shim's task.
    fn task(&self, queue: u32, value: u32) -> Option<u32> {
        let place = self.places.get(&queued(queue, value)?)?;
        Task { first: id_at(*place)?, ..Task::decode(value) }.encode().ok()
    }
}

/// What the shims' descriptors are up to, from one run to the next.
pub struct Shims {
    machine: &'static Machine,
    /// Those of the last run.
    pub busy: BTreeSet<u32>,
    /// For each run so far, the cycles in which the instruction stream only waits for it.
    idle: Vec<u64>,
    /// The first run during which each can be written.
    free_from: HashMap<u32, usize>,
    held: HashMap<u32, Vec<u32>>,
}

impl Shims {
    pub fn new(machine: &'static Machine) -> Shims {
        Shims { machine, busy: BTreeSet::new(), idle: Vec::new(), free_from: HashMap::new(), held: HashMap::new() }
    }

    fn free_from(&self, place: u32) -> usize {
        self.free_from.get(&place).copied().unwrap_or(0).max(self.idle.len().saturating_sub(MAX_LEAD))
    }

    /// Chooses the places for a run. Control packets count theirs from the lowest, so these count from the highest.
    pub fn place(&self, used: &BTreeSet<u32>, preloaded: &Preloaded, shift: Shift) -> Relocation {
        let wanted = BTreeSet::from_iter(used.iter().map(|&own| shift.address(own)).chain(preloaded.keys().copied()));
        let idle_from = |run: usize| self.idle[run..].iter().fold(0, |sum: u64, &own| sum.saturating_add(own));
        let patches = wanted.len() as u64 * self.machine.patch().0;
        let is_in_time = |place: u32| idle_from(self.free_from(place)) >= patches.min(idle_from(self.free_from(0)));
        let (mut places, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for must_hold in [true, false] {
            for &own in wanted.iter().filter(|own| !must_hold || preloaded.contains_key(own)) {
                let shim = Tile::split_address(own).0;
                let all = (0..TileKind::Shim.limits().descriptors).rev().map(|id| address(shim, id));
                let suits = |place: &u32| {
                    let holds = || self.held.get(place) == preloaded.get(&own) && is_in_time(*place);
                    !places.contains_key(&own) && !taken.contains(place) && (!must_hold || holds())
                };
                if let Some(place) = all.filter(suits).min_by_key(|&place| self.free_from(place)) {
                    places.insert(own, place);
                    taken.insert(place);
                }
            }
        }
        Relocation { shift, places, ..Relocation::default() }
    }

    /// Settles what is written when, now that the `change` before the run is known, and adds the cost to that.
    pub fn prepare(&mut self, run: &Run, preloaded: &Preloaded, relocation: &mut Relocation, change: &mut Change) {
        let (machine, now) = (self.machine, self.idle.len());
        for &lent in change.pause.iter().flat_map(|pause| &pause.unready) {
            self.held.remove(&lent);
            self.free_from.insert(lent, now);
        }
        if let Some(idle) = self.idle.last_mut() {
            *idle = idle.saturating_sub(issue_cycles(machine, &change.ops[..change.early]));
        }
        let mut slack = change.pause.as_ref().map_or(0, |pause| pause.slack);
        for (own, &place) in &relocation.places {
            let words = preloaded.get(own);
            let is_held = self.held.remove(&place).is_some_and(|held| Some(&held) == words);
            let cycles = machine.patch().0 + if is_held { 0 } else { machine.block_write(WORDS).0 };
            if let Some(during) = (self.free_from(place)..now).find(|&during| self.idle[during] >= cycles) {
                self.idle[during] -= cycles;
                relocation.leads.insert(place, now - during);
            } else {
                change.cycles += cycles.saturating_sub(slack);
                slack = slack.saturating_sub(cycles);
            }
            self.free_from.insert(place, now + 1);
            if let Some(words) = words {
                self.held.insert(place, words.clone());
                let write = Write::Block { address: place, words: words.clone() };
                relocation.writes.extend((!is_held).then(|| write.into()));
            }
        }
        let queueing = relocation.places.len() as u64 * (machine.patch() + machine.register_write).0;
        self.idle.push(run.cycles.saturating_sub(queueing).min(run.cycles / 2));
        self.busy = relocation.taken();
    }
}
