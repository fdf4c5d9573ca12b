//! Compresses what a memory-tile channel does in one period into a short cyclic chain of descriptors.
//!
//! The visits are folded into strided patterns and cut to the descriptors' limits. Then the shortest cycle is found in
//! which each descriptor differs from pass to pass only as its iteration dimension can make it. A slot that lives for
//! several passes, such as a resident operand, is counted on its locks: each pass takes one of its tokens.

use std::collections::BTreeMap;

use aie_arch::{Limits, TileKind};
use aie_image::payload::pattern::{Pattern, Span, fold, offsets, volume};
use aie_ir::{Unsupported, unsupported};

use crate::design::BufferRef;

/// A chain this short is kept unrolled, without the iteration dimension.
const PLAIN_CHAIN: usize = 4;
const MAX_EXECUTIONS: i64 = 1 << 20;

/// What a visit does, beside its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Visit {
    pub buffer: BufferRef,
    /// How many slots the buffer has, or 0 if no lock guards it.
    pub depth: u32,
    /// Counts the times that a slot of the buffer has been filled.
    pub lifetime: u32,
    pub packet: Option<u8>,
}

pub struct Entry {
    pub visit: Visit,
    pub pattern: Pattern,
    pub iteration: Option<Span>,
    pub acquires: bool,
    pub releases: bool,
}

pub struct Chain {
    pub entries: Vec<Entry>,
    /// For each guarded buffer, the passes for which one slot lives.
    pub passes: BTreeMap<BufferRef, u8>,
}

/// `one_pass` asks for a chain in which no slot outlives a pass, since only one side of a lock can count.
pub fn compress(visits: Vec<(Visit, Pattern)>, one_pass: bool) -> Result<Chain, Unsupported> {
    if visits.is_empty() {
        unsupported!("a memory tile has a buffer that is never filled, or never emptied");
    }
    let mut executions = Vec::new();
    for (visit, pattern) in fold(visits, Visit::eq, |_| true) {
        let (outer, spans) = pattern.split(TileKind::Memory);
        if executions.len() as i64 + volume(&outer) > MAX_EXECUTIONS {
            unsupported!("a transfer in a memory tile breaks into more than {MAX_EXECUTIONS} pieces");
        }
        executions.extend(
            offsets(&outer).map(|offset| (visit, Pattern { offset: pattern.offset + offset, spans: spans.clone() })),
        );
    }
    let most = TileKind::Memory.descriptors_of(aie_arch::Channel::mm2s(0)).len();
    let lengths = (1..=most).filter(|length| executions.len().is_multiple_of(*length));
    let cycles = lengths.filter_map(|length| cycle(&executions, length));
    let mut chains: Vec<Chain> =
        cycles.filter(|chain| !one_pass || chain.passes.values().all(|&passes| passes == 1)).collect();
    let is_plain = |chain: &Chain| {
        chain.entries.len() <= PLAIN_CHAIN && chain.entries.iter().all(|entry| entry.iteration.is_none())
    };
    match chains.iter().position(is_plain) {
        _ if chains.is_empty() => {
            unsupported!("a memory tile's channel needs more than the {most} descriptors that it can use")
        }
        plain => Ok(chains.swap_remove(plain.unwrap_or(0))),
    }
}

/// The executions as passes over `length` descriptors, if they can be.
fn cycle(executions: &[(Visit, Pattern)], length: usize) -> Option<Chain> {
    let mut entries = Vec::new();
    for (position, (visit, pattern)) in executions[..length].iter().enumerate() {
        let passes = || executions[position..].iter().step_by(length);
        let alike = |(other, its): &(Visit, Pattern)| {
            (other.buffer, other.packet, &its.spans) == (visit.buffer, visit.packet, &pattern.spans)
        };
        passes().all(alike).then_some(())?;
        let iteration = iteration(&passes().map(|(_, its)| its.offset - pattern.offset).collect::<Vec<_>>())?;
        let iteration = Some(iteration).filter(|span| span.size > 1);
        entries.push(Entry { visit: *visit, pattern: pattern.clone(), iteration, acquires: false, releases: false });
    }

    let mut passes = BTreeMap::new();
    for first in executions[..length].iter().map(|(visit, _)| visit).filter(|visit| visit.depth > 0) {
        if passes.contains_key(&first.buffer) {
            continue;
        }
        let lifetimes: Vec<u32> = executions
            .iter()
            .filter(|(visit, _)| visit.buffer == first.buffer)
            .map(|(visit, _)| visit.lifetime)
            .collect();
        let per_slot = lifetimes.iter().take_while(|&&lifetime| lifetime == lifetimes[0]).count();
        lifetimes.chunk_by(u32::eq).all(|slot| slot.len() == per_slot).then_some(())?;
        let mut own: Vec<&mut Entry> = entries.iter_mut().filter(|entry| entry.visit.buffer == first.buffer).collect();
        let group = per_slot.min(own.len());
        (per_slot.is_multiple_of(group) && own.len().is_multiple_of(group)).then_some(())?;
        for held in own.chunks_mut(group) {
            held[0].acquires = true;
            held[group - 1].releases = true;
        }
        let count = per_slot / group;
        (count * first.depth as usize <= Limits::MAX_LOCK_VALUE.into()).then_some(())?;
        passes.insert(first.buffer, count as u8);
    }
    Some(Chain { entries, passes })
}

/// The iteration dimension that gives these offsets, which start at zero.
fn iteration(offsets: &[i64]) -> Option<Span> {
    let size = offsets.iter().skip(1).position(|&offset| offset == 0).map_or(offsets.len(), |at| at + 1);
    let stride = if size > 1 { offsets[1] } else { 1 };
    let is_legal = size <= Limits::MAX_ITERATION_WRAP as usize
        && (1..=TileKind::Memory.limits().max_step.0.into()).contains(&stride);
    let repeats = offsets.iter().enumerate().all(|(pass, &offset)| offset == (pass % size) as i64 * stride);
    (is_legal && repeats && offsets.len().is_multiple_of(size)).then_some(Span { size: size as i64, stride })
}
