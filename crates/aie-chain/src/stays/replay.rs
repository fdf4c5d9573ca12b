//! Follows a tensor's words between a shim and the cores, through the buffers and locks of a memory tile.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use aie_arch::{Bytes, Channel, Descriptor, DescriptorId, Direction, Neighbour, Register, Tile, TileKind};
use aie_image::payload::pattern::{Pattern, WORD_BYTES};
use aie_image::payload::{Move, Payload};
use rangemap::RangeSet;

use crate::memory_tiles::{Chains, chains, starts};

const KIND: TileKind = TileKind::Memory;
pub const TILE_WORDS: i64 = KIND.limits().data_memory.0 as i64 / WORD_BYTES;
/// Bounds the time and the memory of one channel's replay.
const MAX_WORDS: usize = 1 << 20;
const NOTHING: u32 = u32::MAX;

/// The descriptors of a channel that move the tensor.
pub struct Part {
    pub channel: Channel,
    pub chain: Vec<(DescriptorId, Descriptor)>,
    /// Where each of their turns in a launch ends, and for one that faces the cores the tensor's words that it moves.
    pub ends: Vec<usize>,
    pub words: Vec<u32>,
}

/// One memory tile's share in moving a tensor.
pub struct Replay {
    pub tile: Tile,
    pub shim: Part,
    pub cores: Vec<Part>,
}

/// The state of a replay.
struct Memory {
    locks: BTreeMap<u8, i32>,
    /// What each word holds: a word of the tensor, or a position in the stream of one of the cores.
    words: Vec<(usize, u32)>,
}

/// The address of a memory tile's own first word, as its descriptors count.
pub fn own_first_word() -> i64 {
    KIND.dma_address(Neighbour::Own, Bytes(0)).unwrap_or(0) as i64 / WORD_BYTES
}

/// From the first word that a descriptor may move to the last.
fn hull(own: &Descriptor) -> Range<i64> {
    let iterated = i64::from(own.iteration.step.0) * i64::from(own.iteration.wrap.saturating_sub(1));
    let hull = Pattern::of_descriptor(own).and_then(|pattern| Some(pattern.offset..pattern.end()? + iterated));
    hull.unwrap_or(0..i64::MAX)
}

/// The words at the bottom of each memory tile that a design may use.
pub fn footprint(design: &Payload) -> i64 {
    let end = |(_, own): &(_, Descriptor)| hull(own).end - hull(own).start / TILE_WORDS * TILE_WORDS;
    let zeros = starts(design).filter_map(|(_, register, words)| match register {
        Register::Data(offset) => Some(i64::from(offset.0) / WORD_BYTES + words.len() as i64),
        _ => None,
    });
    chains(design).values().flatten().map(end).chain(zeros).max().unwrap_or(0)
}

fn locks_of(own: &Descriptor) -> impl Iterator<Item = u8> {
    own.acquire.into_iter().chain(own.release).map(|lock| lock.selector)
}

impl Part {
    fn new(channel: Channel, chain: impl Iterator<Item = (DescriptorId, Descriptor)>) -> Part {
        Part { channel, chain: chain.collect(), ends: Vec::new(), words: Vec::new() }
    }

    /// The descriptor that it runs in a turn.
    pub fn descriptor(&self, turn: usize) -> &Descriptor {
        &self.chain[turn % self.chain.len()].1
    }

    /// The addresses of its next turn, unless that must wait or is one too many.
    fn step(&mut self, locks: &mut BTreeMap<u8, i32>) -> Option<Vec<usize>> {
        let (turn, moved) = (self.ends.len(), self.ends.last().copied().unwrap_or(0));
        let own = *self.descriptor(turn);
        let pattern = Pattern::of_descriptor(&own).filter(|_| moved < MAX_WORDS)?;
        if let Some(taken) = own.acquire {
            let lock = locks.get_mut(&taken.selector)?;
            *lock = Some(*lock + i32::from(taken.value)).filter(|&left| left >= 0)?;
        }
        own.release.into_iter().for_each(|freed| *locks.entry(freed.selector).or_default() += i32::from(freed.value));
        self.ends.push(moved + pattern.words() as usize);
        let round = (turn / self.chain.len()) as i64 % i64::from(own.iteration.wrap.max(1));
        let shift = round * i64::from(own.iteration.step.0) - own_first_word();
        Some(pattern.addresses().map(|word| (word + shift) as usize).collect())
    }
}

impl Replay {
    /// `moves` are all those of the shim's channel that `outer` faces. There is none if a word leaves the tile by
    /// another way, or if the cores move one that is not the tensor's.
    pub fn of(
        design: &Payload,
        chains: &Chains,
        (tile, outer): (Tile, Channel),
        moves: &[&Move],
        tensor: u32,
    ) -> Option<Replay> {
        let shim = Part::new(outer, descriptors_for(chains.get(&(tile, outer))?, moves, tensor)?.into_iter());
        let buffers = RangeSet::from_iter(shim.chain.iter().map(|(_, own)| hull(own)));
        let guards = BTreeSet::from_iter(shim.chain.iter().flat_map(|(_, own)| locks_of(own)));
        let mut cores = Vec::new();
        for (&(_, channel), chain) in chains.iter().filter(|(key, _)| key.0 == tile && key.1 != outer) {
            let (own, others): (Vec<_>, Vec<_>) = chain.iter().partition(|(_, own)| buffers.overlaps(&hull(own)));
            others.iter().flat_map(|(_, own)| locks_of(own)).all(|lock| !guards.contains(&lock)).then_some(())?;
            cores.extend((!own.is_empty()).then(|| Part::new(channel, own.into_iter())));
        }
        let initial = starts(design).filter_map(|(own, register, words)| match (register, words) {
            (Register::Lock(id), &[value]) if own == tile => Some((KIND.dma_lock(Neighbour::Own, id)?, value as i32)),
            _ => None,
        });
        let initial = BTreeMap::from_iter(initial.filter(|(lock, _)| guards.contains(lock)));
        let own = || moves.iter().filter(|own| own.buffer == tensor).map(|own| &own.pattern);
        let count = own().map(Pattern::words).fold(0, i64::saturating_add);
        (!shim.chain.is_empty() && count <= MAX_WORDS as i64).then_some(())?;

        let mut replay = Replay { tile, shim, cores };
        let mut memory = Memory { locks: initial.clone(), words: vec![(0, NOTHING); TILE_WORDS as usize] };
        replay.run(&mut memory, &Vec::from_iter(own().flat_map(Pattern::addresses).map(|word| word as u32)))?;
        let is_whole = |own: &Part| (1..MAX_WORDS).contains(&own.words.len()) && !own.words.contains(&NOTHING);
        (memory.locks == initial && !replay.cores.is_empty() && replay.cores.iter().all(is_whole)).then_some(replay)
    }

    /// The cores would write for ever, so they move only what the shim waits for.
    fn run(&mut self, memory: &mut Memory, mut words: &[u32]) -> Option<()> {
        let fills = self.shim.channel.direction == Direction::S2mm;
        while !words.is_empty() {
            let awaited = self.shim.descriptor(self.shim.ends.len()).acquire.map(|own| own.selector);
            let Some(addresses) = self.shim.step(&mut memory.locks) else {
                let frees = |(_, own): &(_, Descriptor)| own.release.map(|own| own.selector) == awaited;
                self.step_cores(memory, |part| part.chain.iter().any(frees))?.then_some(())?;
                continue;
            };
            for (&address, &word) in addresses.iter().zip(words.split_off(..addresses.len())?) {
                match memory.words.get_mut(address)? {
                    held if fills => held.1 = word,
                    &mut (core, position) => *self.cores.get_mut(core)?.words.get_mut(position as usize)? = word,
                }
            }
        }
        while fills && self.step_cores(memory, |_| true)? {}
        Some(())
    }

    /// Gives whether any of the chosen channels could move.
    fn step_cores(&mut self, memory: &mut Memory, is_chosen: impl Fn(&Part) -> bool) -> Option<bool> {
        let mut has_moved = false;
        for (core, own) in self.cores.iter_mut().enumerate().filter(|(_, own)| is_chosen(own)) {
            for address in own.step(&mut memory.locks).into_iter().flatten() {
                let held = memory.words.get_mut(address)?;
                match own.channel.direction {
                    Direction::Mm2s => own.words.push(held.1),
                    Direction::S2mm => {
                        *held = (core, own.words.len() as u32);
                        own.words.push(NOTHING);
                    }
                }
                has_moved = true;
            }
        }
        Some(has_moved)
    }
}

/// Those of a chain that take `tensor`, if the tensors take turns on it as in `moves`.
fn descriptors_for(
    chain: &[(DescriptorId, Descriptor)],
    moves: &[&Move],
    tensor: u32,
) -> Option<Vec<(DescriptorId, Descriptor)>> {
    let (mut moves, mut left, mut buffer, mut found) = (moves.iter().cycle(), 0, tensor, Vec::new());
    for own in chain {
        while left < own.1.length.0.into() {
            let next = moves.next().filter(|next| next.pattern.words() > 0 && (left == 0 || next.buffer == buffer))?;
            (left, buffer) = (left + next.pattern.words(), next.buffer);
        }
        left -= i64::from(own.1.length.0);
        found.extend((buffer == tensor).then_some(*own));
    }
    Some(found)
}
