//! What an array holds within one command, and the least that must be written to run another design on it.
//!
//! A design stays in the columns that the next one leaves alone. It is idle there, and is stopped when they are needed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use aie_arch::Register;
use aie_image::Op;
use aie_image::payload::{Block, Payload, Step};

use super::crossings::{Crossing, crossings};

/// Unchanged words that cost less to write again than a second block write would.
const MAX_GAP: usize = 6;
const PAGE_WORDS: usize = 64;

type Page = [Option<u32>; PAGE_WORDS];

/// It starts with no design running and no route set, and with anything in its memories and descriptors.
#[derive(Default)]
pub struct Array {
    running: Option<Arc<Payload>>,
    /// The design that has each column.
    holders: BTreeMap<u8, Arc<Payload>>,
    crossings: Vec<Crossing>,
    /// The words known to be in a program memory, a descriptor or a switch.
    known: HashMap<u32, Box<Page>>,
}

/// What takes the array from one design to the next, in this order.
#[derive(Default)]
pub struct Delta {
    /// The columns that change hands, each with the design that had it.
    pub replaced: BTreeMap<u8, Arc<Payload>>,
    /// Those of the replaced designs, and those of the new one.
    pub crossings: [Vec<Crossing>; 2],
    pub stop: Vec<Block>,
    pub settings: Vec<Setting>,
    pub start: Vec<Block>,
}

/// Words that the array must hold, and which of them it does not hold yet. Writing the others does no harm.
pub struct Setting {
    pub block: Block,
    pub differs: Vec<bool>,
}

pub fn ops(blocks: impl IntoIterator<Item = Block>) -> impl Iterator<Item = Op> {
    blocks.into_iter().map(|block| block.into_write().into())
}

impl Setting {
    /// The fewest block writes that make it.
    pub fn blocks(&self) -> Vec<Block> {
        let line = self.block.line_words();
        let lines = self.differs.chunks(line).enumerate().filter(|(_, words)| words.contains(&true));
        let starts: Vec<usize> = lines.map(|(index, _)| index * line).collect();
        let part = |run: &[usize]| Block {
            address: self.block.address.wrapping_add(4 * run[0] as u32),
            words: self.block.words[run[0]..run[run.len() - 1] + line].to_vec(),
        };
        starts.chunk_by(|a, b| b - a <= line + MAX_GAP).map(part).collect()
    }
}

impl Delta {
    /// Those of one list of each replaced design that are in its replaced columns.
    fn blocks(&self, list: fn(&Payload) -> &Vec<Block>) -> impl Iterator<Item = &Block> {
        let own =
            move |(&column, old)| list(Arc::as_ref(old)).iter().filter(move |block| block.tile().column == column);
        self.replaced.iter().flat_map(own)
    }

    pub fn writes(&self) -> Vec<Op> {
        let settings = self.settings.iter().flat_map(Setting::blocks);
        ops(self.stop.iter().cloned().chain(settings).chain(self.start.iter().cloned())).collect()
    }
}

impl Array {
    /// Takes an array that may be running `design` back to the starting state.
    pub fn clear(design: &Payload) -> Vec<Op> {
        let zeros = |block: &Block| Block { address: block.address, words: vec![0; block.words.len()] };
        ops(design.stop.iter().cloned().chain(design.routes.iter().map(zeros))).collect()
    }

    /// An array whose image has just started `design`.
    pub fn running(design: &Arc<Payload>) -> Array {
        let mut array = Array::default();
        array.delta(design);
        array
    }

    pub fn change_to(&mut self, design: &Arc<Payload>) -> Vec<Op> {
        self.delta(design).writes()
    }

    pub(super) fn delta(&mut self, design: &Arc<Payload>) -> Delta {
        let mut delta = Delta::default();
        if self.running.as_ref().is_none_or(|running| !running.has_design_of(design)) {
            self.running = Some(design.clone());
            self.hand_over(design, &mut delta);
            delta.stop = delta.blocks(|old| &old.stop).cloned().collect();
            // A core that still ran could start a channel that has just been reset.
            delta.stop.sort_by_key(|block| block.register() != Some(Register::CoreControl));
            let cleared = other_routes(delta.blocks(|old| &old.routes), design);
            for block in cleared.iter().chain(&design.configuration).chain(&design.routes) {
                // Launches write a shim's descriptors too.
                let is_kept = !design.is_in_shim_descriptor(block.address);
                let (block, mut differs) = (block.in_whole_lines(), Vec::with_capacity(block.words.len()));
                self.visit(&block, |known, new| differs.push(known.replace(new) != Some(new) || !is_kept));
                delta.settings.extend(differs.contains(&true).then_some(Setting { block, differs }));
            }
            delta.start = design.start.clone();
            design.start.iter().for_each(|block| self.visit(block, |known, _| *known = None));
        }
        for step in &design.sequence.steps {
            if let Step::Write { address, .. } = *step {
                self.visit(&Block { address, words: vec![0] }, |known, _| *known = None);
            }
        }
        delta
    }

    /// A design without columns clears them all.
    fn hand_over(&mut self, design: &Arc<Payload>, delta: &mut Delta) {
        let taken = columns(design);
        let mut cleared = if taken.is_empty() { self.holders.keys().copied().collect() } else { taken.clone() };
        while let Some(tied) =
            self.crossings.iter().position(|own| cleared.contains(&own.tile.column) || cleared.contains(&own.column))
        {
            let tied = self.crossings.swap_remove(tied);
            cleared.extend([tied.tile.column, tied.column]);
            delta.crossings[0].push(tied);
        }
        delta.replaced = self.holders.extract_if(.., |column, _| cleared.contains(column)).collect();
        self.holders.extend(taken.into_iter().map(|column| (column, design.clone())));
        delta.crossings[1] = crossings(design);
        self.crossings.extend(&delta.crossings[1]);
    }

    /// Calls `each` with what is known of each word that `block` writes, and with that word.
    fn visit(&mut self, block: &Block, mut each: impl FnMut(&mut Option<u32>, u32)) {
        let (mut word, mut rest) = (block.address as usize / 4, &block.words[..]);
        while !rest.is_empty() {
            let page = self.known.entry((word / PAGE_WORDS) as u32).or_insert_with(|| Box::new([None; PAGE_WORDS]));
            let count = rest.len().min(PAGE_WORDS - word % PAGE_WORDS);
            page[word % PAGE_WORDS..].iter_mut().zip(rest).for_each(|(known, &new)| each(known, new));
            (word, rest) = (word + count, &rest[count..]);
        }
    }
}

/// Those that a design has anything to run or to route in.
pub fn columns(design: &Payload) -> BTreeSet<u8> {
    [&design.routes, &design.start].into_iter().flatten().map(|block| block.tile().column).collect()
}

/// Zeros for the `old` switch registers that the new design does not set.
fn other_routes<'a>(old: impl Iterator<Item = &'a Block>, new: &Payload) -> Vec<Block> {
    let kept = BTreeSet::from_iter(new.routes.iter().flat_map(Block::addressed).map(|own| own.0));
    let mut stale = Vec::from_iter(old.flat_map(Block::addressed).map(|own| own.0).filter(|own| !kept.contains(own)));
    stale.sort_unstable();
    let runs = stale.chunk_by(|a, b| a.wrapping_add(4) == *b);
    runs.map(|run| Block { address: run[0], words: vec![0; run.len()] }).collect()
}
