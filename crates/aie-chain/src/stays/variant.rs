//! A design and its transfers, rewritten to take some detours.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use aie_arch::{Descriptor, DescriptorId, Register, Task, Tile, TileKind};
use aie_image::payload::pattern::WORD_BYTES;
use aie_image::payload::{Block, Launch, Payload, Step};
use aie_image::{Op, Write};

use super::detour::Detour;
use super::replay::own_first_word;
use crate::Run;
use crate::change::until_idle;
use crate::memory_tiles::{Chains, chains, with_chains};

const KIND: TileKind = TileKind::Memory;
/// Of the time that DRAM is spared, this share is taken to shorten a run, and by at most this share of the run.
const SPARED_SHARE: f64 = 0.7;
const MOST_SHARE: f64 = 0.5;

/// A detour, and the first word of its store.
pub type Placed = (Rc<Detour>, i64);

#[derive(Clone)]
pub struct Variant {
    design: Arc<Payload>,
    transfers: Arc<[Op]>,
    spared_words: usize,
}

fn address(word: i64) -> u64 {
    ((own_first_word() + word) * WORD_BYTES) as u64
}

fn edited(design: &Payload, detours: &[Placed]) -> Chains {
    let edit = |tile: Tile, (id, old): (DescriptorId, Descriptor)| {
        let edit = detours.iter().find_map(|(own, first_word)| Some((own.edits.get(&(tile, id))?, *first_word)));
        let Some((new, first_word)) = edit else { return Some((id, old)) };
        new.map(|new| (id, Descriptor { address: address(first_word) + new.address, ..new }))
    };
    let own = chains(design).into_iter();
    own.map(|(key, chain)| (key, chain.into_iter().filter_map(|own| edit(key.0, own)).collect())).collect()
}

impl Variant {
    pub fn new(run: &Run, detours: &[Placed]) -> Option<Variant> {
        let chains = edited(&run.design, detours);
        let mut design = with_chains(&run.design, &chains)?;
        let mut taken = BTreeSet::from_iter(chains.iter().flat_map(|(key, own)| own.iter().map(|own| (key.0, own.0))));
        let (mut tasks, mut waits) = (Vec::new(), Vec::new());
        for (detour, first_word) in detours {
            let steps = &mut design.sequence.steps;
            steps.retain(|step| !matches!(step, Step::Transfer(own) if own.tensor == detour.tensor));
            for (&(tile, lock), &tokens) in &detour.tokens {
                let address = Register::Lock(KIND.split_dma_lock(lock)?.1).address(tile)?;
                steps.insert(0, Step::Write { address, value: i64::from(tokens).into() });
            }
            for (&(tile, channel), own) in &detour.tasks {
                for (offset, shape) in own {
                    let id = KIND.descriptors_of(channel).map(DescriptorId).find(|&id| taken.insert((tile, id)))?;
                    let words = shape.descriptor(KIND, address(first_word + offset)).encode(KIND).ok()?;
                    design.configuration.push(Block { address: Register::Descriptor(id, 0).address(tile)?, words });
                    let value = Task { first: id, runs: shape.runs, issue_token: false }.encode().ok()?;
                    tasks.push(Write::Word { address: Register::ChannelQueue(channel).address(tile)?, value }.into());
                }
                waits.push(until_idle(tile, channel));
            }
        }

        // The result's tasks must come before any wait, and its waits before the shims' descriptors are restored.
        let mut transfers = Launch::new(&design, &run.constants).ok()?.transfers;
        let is_restoring = |op: &&Op| matches!(op, Op::Write(Write::Block { .. }));
        let last = transfers.len() - transfers.iter().rev().take_while(is_restoring).count();
        let first_wait = transfers.iter().position(|op| matches!(op, Op::Sync(_) | Op::Poll { .. })).unwrap_or(last);
        for (at, ops) in [(last, waits), (first_wait, tasks)] {
            transfers.splice(at..at, ops);
        }
        let spared_words = detours.iter().map(|(own, _)| own.words).sum();
        Some(Variant { design: Arc::new(design), transfers: transfers.into(), spared_words })
    }

    pub fn run(self, plain: &Run) -> Run {
        let Variant { design, transfers, spared_words } = self;
        let spared = spared_words as f64 * WORD_BYTES as f64;
        let spared = spared / design.device.chip().default_machine().dram_bytes_per_cycle();
        let cycles = plain.cycles - (SPARED_SHARE * spared).min(MOST_SHARE * plain.cycles as f64) as u64;
        Run { design, transfers, cycles, is_tied: true, ..plain.clone() }
    }
}
