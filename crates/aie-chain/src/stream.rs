//! A command's instruction stream, in parts, so that a later call rewrites only those that differ.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use aie_arch::{Register, SHIM_HOST_OFFSET, Task};
use aie_image::payload::Payload;
use aie_image::{Encoded, Op, Patch, Write};

use crate::change::descriptors::{self, MAX_LEAD, Relocation};
use crate::change::{Changes, Pause, until_idle, until_short};
use crate::{Array, Command, Place};

/// A run's parts, after one for each earlier run during which its descriptors can be written.
const WHILE_MEMORY_LOADS: usize = MAX_LEAD;
const WHILE_CORES_LOAD: usize = MAX_LEAD + 1;
const QUEUEING: usize = MAX_LEAD + 2;
const WAITS: usize = MAX_LEAD + 3;

/// What a command finds in its context. The firmware may also have replayed the image just now.
#[derive(Clone)]
pub struct Start {
    pub image: Arc<Payload>,
    /// Whether the last command left the image's design running. Any other leaves the array cleared.
    pub runs_image: bool,
}

/// Consecutive instructions with one purpose.
#[derive(Clone, Copy, PartialEq)]
pub struct Stretch {
    /// The position of the run that it belongs to.
    pub run: usize,
    /// Whether it changes the design. Otherwise the run is at work.
    pub is_change: bool,
    pub instructions: usize,
}

/// Which of the command's buffers holds a place, and at what offset.
type Located = (u32, usize);

/// A change or a run, with its patches pointed at their places. Other instructions go between its parts.
#[derive(Clone)]
struct Patched {
    ops: Arc<[Op]>,
    places: Vec<Located>,
    is_last: bool,
    parts: Vec<Arc<Encoded>>,
}

pub struct Stream {
    pub parts: Vec<Arc<Encoded>>,
    pub stretches: Vec<Stretch>,
    /// Whether it leaves the image's design running.
    pub leaves_image: bool,
    /// What clears the image's design.
    prologue: (Arc<Payload>, Arc<Encoded>),
    made_for: Arc<Changes>,
    changes: Vec<Patched>,
    runs: Vec<Patched>,
}

impl Stream {
    /// Parts that are as in the `earlier` stream are shared with it.
    pub fn new(
        command: &Command,
        start: &Start,
        locate: impl Fn(Place) -> Located,
        earlier: Option<&Stream>,
    ) -> Stream {
        let leaves_image = command.only_design().is_some_and(|design| design.has_design_of(&start.image));
        let is_loaded = leaves_image && start.runs_image;
        let prologue = earlier.map(|own| own.prologue.clone()).filter(|(image, _)| Arc::ptr_eq(image, &start.image));
        let prologue =
            prologue.unwrap_or_else(|| (start.image.clone(), Arc::new(Encoded::new(&Array::clear(&start.image)))));
        let patch = |known: Option<&Patched>,
                     ops: &Arc<[Op]>,
                     places: &[Place],
                     is_last,
                     split: &dyn Fn(&mut Vec<Op>) -> Vec<usize>| {
            let places: Vec<Located> = places.iter().copied().map(&locate).collect();
            let known =
                known.filter(|own| Arc::ptr_eq(&own.ops, ops) && own.places == places && own.is_last == is_last);
            known.cloned().unwrap_or_else(|| {
                let mut redirected = redirected(ops, &places);
                let ends = split(&mut redirected);
                let bounds = [vec![0], ends, vec![redirected.len()]].concat();
                let parts = bounds.windows(2).map(|own| Arc::new(Encoded::new(&redirected[own[0]..own[1]]))).collect();
                Patched { ops: ops.clone(), places, is_last, parts }
            })
        };
        let earlier = earlier.filter(|own| Arc::ptr_eq(&own.made_for, &command.changes));
        let (mut changes, mut runs) = (Vec::new(), Vec::new());
        for (index, change) in command.changes.all.iter().enumerate().filter(|_| !is_loaded) {
            let known = earlier.and_then(|own| own.changes.get(index));
            let pauses = change.pause.as_ref().map_or([0; 2], |pause| pause.rests).map(|rest| change.ops.len() - rest);
            let ends = [&[change.early], &pauses[..]].concat();
            changes.push(patch(known, &change.ops, command.packets.as_slice(), false, &|_| ends.clone()));
        }
        for (index, run) in command.runs.iter().enumerate() {
            let is_last = leaves_image && index + 1 == command.runs.len();
            let known = earlier.and_then(|own| own.runs.get(index));
            let pause = command.changes.all[index].pause.as_ref();
            let split = |ops: &mut Vec<Op>| {
                let relocation = command.changes.relocations.get(index);
                let mut ends = relocation.map_or(vec![0; QUEUEING], |own| descriptors_first(ops, own, pause));
                ends.push(last_waits(ops, !is_last).max(ends[WHILE_CORES_LOAD]));
                if relocation.is_some() {
                    poll_for_room(&mut ops[..ends[QUEUEING]]);
                }
                ends
            };
            runs.push(patch(known, &run.transfers, &run.places, is_last, &split));
        }

        let made_for = command.changes.clone();
        let mut stream =
            Stream { parts: Vec::new(), stretches: Vec::new(), leaves_image, prologue, made_for, changes, runs };
        stream.lay_out(is_loaded);
        stream
    }

    fn lay_out(&mut self, is_loaded: bool) {
        let mut parts = Vec::new();
        let changes = &self.changes
            [..if self.leaves_image { self.runs.len().min(self.changes.len()) } else { self.changes.len() }];
        let change = |index: usize, part: usize| changes.get(index).map(|change| &change.parts[part]);
        let first = [Some(&self.prologue.1).filter(|_| !is_loaded), change(0, 0)];
        parts.extend(first.into_iter().flatten().map(|part| (part, 0, true)));
        for (index, run) in self.runs.iter().enumerate() {
            let [queueing, waits] = [QUEUEING, WAITS].map(|part| &run.parts[part]);
            let ahead =
                [WHILE_MEMORY_LOADS, WHILE_CORES_LOAD].map(|at| Some(&run.parts[at]).filter(|own| own.count > 0));
            let changing = [change(index, 1), ahead[0], change(index, 2), ahead[1], change(index, 3)];
            parts.extend(changing.into_iter().flatten().map(|part| (part, index, true)));
            let early = (1..=MAX_LEAD).filter_map(|lead| Some(&self.runs.get(index + lead)?.parts[MAX_LEAD - lead]));
            let working = [queueing].into_iter().chain(change(index + 1, 0)).chain(early.filter(|own| own.count > 0));
            parts.extend(working.chain([waits]).map(|part| (part, index, false)));
        }
        let last = [1, 2, 3].map(|part| change(self.runs.len(), part));
        parts.extend(last.into_iter().flatten().map(|part| (part, self.runs.len() - 1, true)));
        for alike in parts.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let instructions = alike.iter().map(|(part, ..)| part.count).sum();
            self.stretches.push(Stretch { run: alike[0].1, is_change: alike[0].2, instructions });
        }
        self.parts = parts.into_iter().map(|(part, ..)| part.clone()).collect();
    }
}

/// Moves a run's descriptors to their places, and the first use of each as far ahead as it can go. Gives the ends of
/// what is done during each earlier run, and before and after the change's wait for the memory tiles.
fn descriptors_first(ops: &mut Vec<Op>, relocation: &Relocation, pause: Option<&Pause>) -> Vec<usize> {
    relocation.apply(ops);
    // A descriptor is used again only after a wait.
    let first_wait = ops.iter().position(|op| matches!(op, Op::Sync(_) | Op::Poll { .. })).unwrap_or(0);
    let task = |op: &Op| match *op {
        Op::Write(Write::Word { address, value }) => Some((address, descriptors::queued(address, value)?)),
        _ => None,
    };
    let is_ready = |place: &u32| pause.is_some_and(|pause| !pause.unready.contains(place));
    let (mut open, mut started) = (pause.map(|own| own.open_queues.clone()).unwrap_or_default(), BTreeSet::new());
    for (queue, place) in ops[..first_wait].iter().filter_map(task) {
        // A channel's tasks keep their order.
        _ = if is_ready(&place) && open.contains(&queue) { started.insert(place) } else { open.remove(&queue) };
    }
    // The second number puts a head start's tasks first in their part.
    let part = |op: &Op| match (descriptors::target(op), task(op)) {
        (Some(place), _) if relocation.leads.contains_key(&place) => (MAX_LEAD - relocation.leads[&place], 0),
        (Some(place), _) if started.contains(&place) => (WHILE_MEMORY_LOADS, 0),
        (_, Some((_, place))) if started.contains(&place) => (WHILE_CORES_LOAD, 0),
        (Some(place), _) if is_ready(&place) => (WHILE_CORES_LOAD, 1),
        _ => (QUEUEING, 0),
    };
    ops[..first_wait].sort_by_key(part);
    (0..QUEUEING).map(|last| ops[..first_wait].partition_point(|op| part(op).0 <= last)).collect()
}

/// Points each patch of a tensor at that tensor's place.
fn redirected(ops: &[Op], places: &[Located]) -> Vec<Op> {
    let translation = |buffer: u32| if buffer < Patch::TRANSLATED_BUFFERS { 0 } else { SHIM_HOST_OFFSET };
    let redirect = |op: &Op| match *op {
        Op::Patch(Patch { address, buffer: tensor, offset }) => {
            let (buffer, start) = places[tensor as usize];
            let offset = offset - translation(tensor) + start as u64 + translation(buffer);
            Op::Patch(Patch { address, buffer, offset })
        }
        _ => op.clone(),
    };
    ops.iter().map(redirect).collect()
}

/// Gives the position of a run's waits for its results. With `polls` they ask the channels, and take no token, which
/// would reach the firmware 5 us later.
fn last_waits(ops: &mut [Op], polls: bool) -> usize {
    let is_queueing = |op: &Op| matches!(op, Op::Patch(_) | Op::Write(Write::Word { .. }));
    let first = ops.iter().rposition(is_queueing).map_or(0, |last| last + 1);
    let (tasks, waits) = ops.split_at_mut(first);
    for wait in waits.iter_mut().filter(|_| polls) {
        let Op::Sync(sync) = *wait else { continue };
        let queue = Register::ChannelQueue(sync.channel).address(sync.tile);
        let mut values = tasks.iter_mut().rev().filter_map(|op| match op {
            Op::Write(Write::Word { address, value }) if Some(*address) == queue => Some(value),
            _ => None,
        });
        if let Some((value, Ok(task))) = values.next().map(|value| {
            let task = Task { issue_token: false, ..Task::decode(*value) }.encode();
            (value, task)
        }) {
            (*value, *wait) = (task, until_idle(sync.tile, sync.channel));
        }
    }
    first
}

/// Has the waits for a free descriptor ask the channel too. Each was for the token of that channel's oldest task.
fn poll_for_room(ops: &mut [Op]) {
    let mut with_tokens = HashMap::<u32, VecDeque<(usize, Task)>>::new();
    for at in 0..ops.len() {
        match ops[at] {
            Op::Write(Write::Word { address, value }) if Task::decode(value).issue_token => {
                with_tokens.entry(address).or_default().push_back((at, Task::decode(value)));
            }
            Op::Sync(sync) => {
                let Some(address) = Register::ChannelQueue(sync.channel).address(sync.tile) else { continue };
                let Some((queued, task)) = with_tokens.get_mut(&address).and_then(VecDeque::pop_front) else {
                    continue;
                };
                if let Ok(value) = (Task { issue_token: false, ..task }).encode() {
                    (ops[queued], ops[at]) =
                        (Write::Word { address, value }.into(), until_short(sync.tile, sync.channel));
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use aie_arch::{Channel, DescriptorId, Tile};

    use super::*;

    #[test]
    fn only_an_open_channel_whose_descriptor_is_free_gets_a_head_start() {
        let at = |register: Register| register.address(Tile::shim(0)).unwrap();
        let place = |id: u8| at(Register::Descriptor(DescriptorId(id), 0));
        let queue = |index: u8| at(Register::ChannelQueue(Channel::mm2s(index)));
        let task = |index: u8, id: u8| {
            let value = Task { first: DescriptorId(id), runs: 1, issue_token: false }.encode().unwrap();
            let patch = Op::Patch(Patch { address: place(id) + 4, buffer: 0, offset: 0 });
            [patch, Write::Word { address: queue(index), value }.into()]
        };
        // The packets have channel 0 and descriptor 2, and a task may not overtake one that waits for that.
        let (open_queues, unready) = ([queue(1)].into(), [place(2)].into());
        let pause = Pause { rests: [0; 2], open_queues, head_start: 0, unready, slack: 0 };
        let mut ops = [task(0, 0), task(1, 1), task(1, 2), task(1, 3)].concat();
        ops.push(until_idle(Tile::shim(0), Channel::s2mm(0)));
        let ends = descriptors_first(&mut ops, &Relocation::default(), Some(&pause));
        let early = ops[..ends[WHILE_CORES_LOAD]].iter().filter(|op| !matches!(op, Op::Patch(_)));
        assert!(early.eq([&task(1, 1)[1]]));
    }
}
