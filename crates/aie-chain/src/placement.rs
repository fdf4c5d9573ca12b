//! Follows the bytes through a chain, to find the least that the host must copy.
//!
//! The host sends what the chain reads before it writes it, and fetches what the chain leaves for others. A tensor that
//! the array needs in another layout is rearranged in that same copy. One that is on the device by then is rearranged by
//! the shims or, if they cannot address it, by the host between two commands.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use aie_arch::{Channel, Device};
use aie_image::payload::{Chain, Payload, Role, Staging, Step};
use rangemap::RangeSet;

use crate::memory::{Memory, roles};
use crate::mover::{self, PATTERN_WORDS};
use crate::steps::{Use, overlap};
use crate::tasks::{Expansion, Operand, Origin, Task};
use crate::{Area, Arguments, Dispatch, HostAddress, HostCopy, Kept, Literal, Place, Run, Tensor, overrun, repeats};

/// What an unaligned fill may have, since the host spells it out.
const MAX_SPELT_FILL: usize = 1 << 30;

type Bytes = RangeSet<HostAddress>;

pub enum Action {
    Host(HostCopy),
    Run(Run),
}

pub struct Placed {
    pub kept: Vec<Kept>,
    pub work_bytes: usize,
    pub actions: Vec<Action>,
}

/// What the tasks after one do with an operand's bytes.
#[derive(Clone, Copy)]
struct Later {
    uses: bool,
    writes: bool,
    reads_as_it_is: bool,
}

struct Placer {
    device: Device,
    memory: Memory,
    /// The bytes that earlier tasks may have used, and those that they may have written.
    used: Bytes,
    written: Bytes,
    /// The bytes that several readers want, in parts or in layouts of their own.
    shared: Bytes,
    /// The bytes whose mirrors are known to be right.
    present: Bytes,
    /// Before the first command, in this order.
    to_send: Bytes,
    sends: Vec<HostCopy>,
    forwards: Vec<HostCopy>,
    actions: Vec<Action>,
    /// After the last one, in this order.
    to_fetch: Bytes,
    gapped_fetches: Vec<HostCopy>,
    fetches: Vec<HostCopy>,
}

pub fn place(chain: &Chain, arguments: &Arguments, tasks: &mut [Task]) -> Result<Placed, String> {
    let roles = roles(chain, arguments);
    overrun::allow(&roles, tasks);
    let mut placer = Placer {
        device: chain.device,
        memory: Memory::new(roles, arguments, tasks),
        used: Bytes::new(),
        written: Bytes::new(),
        shared: repeats::sent_repeatedly(tasks),
        present: Bytes::new(),
        to_send: Bytes::new(),
        sends: Vec::new(),
        forwards: Vec::new(),
        actions: Vec::new(),
        to_fetch: Bytes::new(),
        gapped_fetches: Vec::new(),
        fetches: Vec::new(),
    };
    for (task, later) in tasks.iter().zip(futures(tasks)) {
        let results = task.operands().into_iter().filter(|own| own.written).filter_map(Operand::hull);
        if results.into_iter().any(|hull| *placer.memory.role(hull.start) == Role::Constant) {
            return Err("it writes a constant".into());
        }
        match task {
            Task::Dispatch { design, expansion, operands, cycles } => {
                placer.dispatch(design, expansion, operands, *cycles, &later);
            }
            Task::Fill { target, pattern, is_fixed } => placer.fill(target, *pattern, *is_fixed)?,
            Task::Copy { source, target } => placer.copy(source, target, &later),
        }
        note(task, &mut placer.used, &mut placer.written);
    }
    Ok(placer.finish())
}

fn note(task: &Task, used: &mut Bytes, written: &mut Bytes) {
    for operand in task.operands() {
        used.extend(operand.hull());
        written.extend(operand.hull().filter(|_| operand.written));
    }
}

fn touches(bytes: &Bytes, operand: &Operand) -> bool {
    operand.hull().is_some_and(|hull| bytes.overlaps(&hull))
}

fn futures(tasks: &[Task]) -> Vec<Vec<Later>> {
    let (mut used, mut written, mut unstaged, mut futures) = (Bytes::new(), Bytes::new(), Bytes::new(), Vec::new());
    for task in tasks.iter().rev() {
        let later = |own: &Operand| Later {
            uses: touches(&used, own),
            writes: touches(&written, own),
            reads_as_it_is: own.hull().is_some_and(|hull| unstaged.gaps(&hull).next().is_none()),
        };
        futures.push(task.operands().into_iter().map(later).collect());
        for operand in task.operands() {
            match operand.hull() {
                Some(hull) if operand.written => unstaged.remove(hull),
                hull => unstaged.extend(hull.filter(|_| operand.staging.is_none() && !operand.own.pads())),
            }
        }
        note(task, &mut used, &mut written);
    }
    futures.reverse();
    futures
}

fn sent_bytes(design: &Payload, operands: &[Operand], channel: Channel) -> u64 {
    let tensors = design.sequence.steps.iter().filter_map(|step| match step {
        Step::Transfer(own) if design.channels.get(own.channel as usize)?.channel == channel => {
            Some(own.tensor as usize)
        }
        _ => None,
    });
    BTreeSet::from_iter(tensors).into_iter().filter_map(|at| Some(operands.get(at)?.own.moved_bytes())).sum()
}

fn send(tensor: Tensor, copy: Place, layout: Staging, zeroes_rest: bool) -> HostCopy {
    HostCopy { tensor, copy, layout, returns: false, zeroes_rest }
}

fn fetch(tensor: Tensor, copy: Place, layout: Staging) -> HostCopy {
    HostCopy { tensor, copy, layout, returns: true, zeroes_rest: false }
}

impl Placer {
    /// The parts of `hull` that cross between the host and the device in one direction.
    fn crossing(&self, hull: &Range<HostAddress>, returns: bool) -> Vec<Range<HostAddress>> {
        let at =
            |offset: u64| HostAddress::new(hull.start.region(), offset.min(HostAddress::REGION_BYTES as u64) as usize);
        match self.memory.role(hull.start) {
            Role::Caller => vec![hull.clone()],
            Role::Constant | Role::State { .. } => Vec::new(),
            Role::Intermediate { incoming, outgoing } => {
                let ranges = if returns { outgoing } else { incoming };
                ranges.iter().filter_map(|range| overlap(hull, &(at(range.start)..at(range.end)))).collect()
            }
        }
    }

    /// Makes the operand's mirror hold it.
    fn read(&mut self, operand: &Operand, hull: Range<HostAddress>) -> Place {
        let place = self.memory.mirror(hull.start);
        let parts = self.crossing(&hull, false);
        let missing: Vec<_> = parts.iter().flat_map(|part| self.present.gaps(part)).collect();
        let missing_bytes: usize = missing.iter().map(|part| part.end.bytes_after(part.start)).sum();
        if operand.own.moved_bytes() < missing_bytes as u64 * 7 / 8 && !self.shared.overlaps(&hull) {
            let own = send(Tensor::Host(hull.start), place, operand.own.clone(), false);
            self.sends.extend((!self.sends.contains(&own)).then_some(own));
        } else {
            self.to_send.extend(missing.iter().cloned());
            self.present.extend(missing);
        }
        place
    }

    /// Notes that the operand's mirror is written.
    fn write(&mut self, operand: &Operand, hull: Range<HostAddress>) -> Place {
        let (place, parts) = (self.memory.mirror(hull.start), self.crossing(&hull, true));
        if !operand.own.pads() {
            self.to_fetch.extend(parts);
            self.present.insert(hull);
        } else if !parts.is_empty() {
            let own = fetch(Tensor::Host(hull.start), place, operand.own.clone());
            self.gapped_fetches.extend((!self.gapped_fetches.contains(&own)).then_some(own));
        }
        place
    }

    /// Whether the host still has the operand's present value.
    fn is_on_host(&self, operand: &Operand, hull: &Range<HostAddress>) -> bool {
        !matches!(self.memory.role(hull.start), Role::State { .. }) && !touches(&self.written, operand)
    }

    /// Whether another task needs the operand too, so that the shims can stage it and the host sends it only once.
    fn crosses_anyway(&self, operand: &Operand, hull: &Range<HostAddress>, later: Later) -> bool {
        let place = Place { area: Area::Work, offset: hull.start.offset() };
        let shims_can = |layout: &Staging| mover::copy(self.device, place, place, layout, false).is_some();
        *self.memory.role(hull.start) != Role::Constant
            && (later.reads_as_it_is || self.shared.overlaps(hull) || self.present.gaps(hull).next().is_none())
            && operand.staging.as_ref().is_some_and(shims_can)
    }

    /// Whether a result's only use is the host's.
    fn only_returns(&self, hull: &Range<HostAddress>, later: Later) -> bool {
        !later.uses && !matches!(self.memory.role(hull.start), Role::State { .. })
    }

    /// Sends an operand that the host has, in `layout`, unless it is on the device already.
    fn send_as(&mut self, operand: &Operand, start: HostAddress, layout: Staging) -> Place {
        if self.memory.keeps(operand) {
            return self.memory.constant(start, layout);
        }
        let is_same = |own: &&HostCopy| own.zeroes_rest == layout.pads() && own.tensor == Tensor::Host(start);
        if let Some(known) = self.sends.iter().filter(is_same).find(|own| own.layout == layout && layout.pads()) {
            return known.copy;
        }
        let (place, pads) = (self.memory.work(layout.copy_bytes), layout.pads());
        self.sends.push(send(Tensor::Host(start), place, layout, pads));
        place
    }

    fn pattern(&mut self, pattern: u32, is_fixed: bool) -> Place {
        let bytes: Arc<[u8]> = pattern.to_le_bytes().repeat(PATTERN_WORDS as usize).into();
        let layout = Staging::plain(bytes.len());
        if is_fixed {
            return self.memory.literal(Literal::Pattern(pattern), bytes, layout);
        }
        let place = self.memory.work(bytes.len());
        self.sends.push(send(Tensor::Bytes(bytes), place, layout, false));
        place
    }

    /// Copies between two places on the device. Gives whether the host has to.
    fn rearrange(&mut self, tensor: Place, copy: Place, layout: &Staging, returns: bool) -> bool {
        let (device, zeroes_rest) = (self.device, !returns && layout.pads());
        let Some(moved) = mover::copy(device, tensor, copy, layout, returns) else {
            let (tensor, layout) = (Tensor::Device(tensor), layout.clone());
            self.actions.push(Action::Host(HostCopy { tensor, copy, layout, returns, zeroes_rest }));
            return true;
        };
        if zeroes_rest {
            let zeros = mover::fill(device, || self.pattern(0, true), copy, layout.copy_bytes);
            self.actions.push(Action::Run(zeros.expect("a padded copy is whole words")));
        }
        self.actions.push(Action::Run(moved));
        false
    }

    /// The layout of the copy that the array must be given in place of `operand`, if any.
    fn copy_layout(operand: &Operand, all: &[Operand]) -> Option<Staging> {
        let Some(hull) = operand.hull() else { return operand.staging.clone() };
        let overwrites = |other: &Operand| {
            other.written && other.staging.is_none() && other.hull().is_some_and(|own| overlap(&own, &hull).is_some())
        };
        let needs_copy = !hull.start.offset().is_multiple_of(4) || (!operand.written && all.iter().any(overwrites));
        let as_it_is = || if operand.written { operand.own.clone() } else { Staging::plain(operand.own.copy_bytes) };
        operand.staging.clone().or_else(|| needs_copy.then(as_it_is))
    }

    fn dispatch(&mut self, design: &Arc<Payload>, launch: &Expansion, all: &[Operand], cycles: u64, later: &[Later]) {
        let layouts: Vec<_> = all.iter().map(|operand| Placer::copy_layout(operand, all)).collect();
        let is_temporary = |index: usize, hull: &Range<HostAddress>| match all[index].written {
            true => !self.only_returns(hull, later[index]),
            false => !self.is_on_host(&all[index], hull) || self.crosses_anyway(&all[index], hull, later[index]),
        };
        let size = |index: usize| {
            let hull = all[index].hull().filter(|hull| is_temporary(index, hull));
            hull.and(layouts[index].as_ref()).map_or(0, |layout| layout.copy_bytes)
        };
        let sizes: Vec<usize> = (0..all.len()).map(size).collect();
        let temporaries = self.memory.temporaries(&sizes);
        let reach = |(operand, layout): (&Operand, &Option<Staging>)| {
            let seen = layout.as_ref().unwrap_or(&operand.own);
            let written = if seen.pads() { Use::Writes } else { Use::Overwrites };
            (seen.copy_bytes, if operand.written { written } else { Use::Reads })
        };
        let reaches = all.iter().zip(&layouts).map(reach).collect();

        let (mut places, mut results, mut host_staged_bytes) = (Vec::new(), Vec::new(), 0);
        for (index, (operand, layout)) in all.iter().zip(layouts).enumerate() {
            let staged_bytes = operand.staging.as_ref().map_or(0, Staging::moved_bytes);
            places.push(match (&operand.origin, operand.hull(), layout) {
                (Origin::Literal(name, bytes), _, layout) => {
                    self.memory.literal(*name, bytes.clone(), layout.unwrap_or(Staging::plain(bytes.len())))
                }
                (&Origin::Binding(start), None, layout) if !operand.written => {
                    self.send_as(operand, start, layout.unwrap_or(Staging::plain(0)))
                }
                (_, None, layout) => self.memory.work(layout.map_or(0, |own| own.copy_bytes)),
                (_, Some(hull), None) if operand.written => {
                    results.push((index, hull.clone(), None));
                    self.memory.mirror(hull.start)
                }
                (_, Some(hull), None) if self.memory.has_mirror(operand) => self.read(operand, hull),
                (_, Some(hull), None) => self.send_as(operand, hull.start, Staging::plain(operand.own.copy_bytes)),
                (_, Some(hull), Some(layout)) if sizes[index] > 0 && operand.written => {
                    results.push((index, hull, Some(layout)));
                    temporaries[index]
                }
                (_, Some(hull), Some(layout)) if sizes[index] > 0 => {
                    let tensor = self.read(operand, hull);
                    let on_host = self.rearrange(tensor, temporaries[index], &layout, false);
                    host_staged_bytes += if on_host { staged_bytes } else { 0 };
                    temporaries[index]
                }
                (_, Some(hull), Some(layout)) if operand.written => {
                    let place = self.memory.work(layout.copy_bytes);
                    if !self.crossing(&hull, true).is_empty() {
                        host_staged_bytes += staged_bytes;
                        self.fetches.push(fetch(Tensor::Host(hull.start), place, layout));
                    }
                    place
                }
                (_, Some(hull), Some(layout)) => {
                    host_staged_bytes += if self.memory.keeps(operand) { 0 } else { staged_bytes };
                    self.send_as(operand, hull.start, layout)
                }
            });
        }

        let position = self.actions.len();
        for (index, hull, layout) in results {
            let tensor = self.write(&all[index], hull);
            if layout.is_some_and(|layout| self.rearrange(tensor, places[index], &layout, true)) {
                host_staged_bytes += all[index].staging.as_ref().map_or(0, Staging::moved_bytes);
            }
        }
        let dispatch = Some(Dispatch { macs: launch.macs, host_staged_bytes });
        let sent_bytes = [0, 1].map(|index| sent_bytes(design, all, Channel::mm2s(index)));
        let (design, transfers, constants) = (design.clone(), launch.transfers.clone(), launch.constants.clone());
        let (readers, is_tied) = (Vec::new(), false);
        let run = Run { design, transfers, places, reaches, constants, readers, is_tied, cycles, sent_bytes, dispatch };
        self.actions.insert(position, Action::Run(run));
    }

    fn fill(&mut self, target: &Operand, pattern: u32, is_fixed: bool) -> Result<(), String> {
        let Some(hull) = target.hull() else { return Ok(()) };
        let (place, bytes) = (self.write(target, hull), target.own.copy_bytes);
        if let Some(run) = mover::fill(self.device, || self.pattern(pattern, is_fixed), place, bytes) {
            self.actions.push(Action::Run(run));
            return Ok(());
        }
        if bytes > MAX_SPELT_FILL {
            return Err(format!("it fills {bytes} bytes that are not whole words, more than the limit of 1 GiB"));
        }
        let spelt = Tensor::Bytes(pattern.to_le_bytes().into_iter().cycle().take(bytes).collect());
        let copy = send(spelt, place, Staging::plain(bytes), false);
        match touches(&self.used, target) {
            true => self.actions.push(Action::Host(copy)),
            false => self.forwards.push(copy),
        }
        Ok(())
    }

    fn copy(&mut self, source: &Operand, target: &Operand, later: &[Later]) {
        let Some((from, to)) = source.hull().zip(target.hull()) else { return };
        let layout = source.own.clone();
        let is_sent_anyway = self.present.gaps(&from).next().is_none();
        let is_on_host = self.is_on_host(source, &from) && !self.memory.keeps(source) && !is_sent_anyway;
        if is_on_host && !touches(&self.used, target) {
            let place = self.write(target, to);
            return self.forwards.push(send(Tensor::Host(from.start), place, layout, false));
        }
        let place = match self.memory.has_mirror(source) {
            true => self.read(source, from),
            false => self.send_as(source, from.start, layout.clone()),
        };
        if self.only_returns(&to, later[1]) && !later[0].writes {
            if !self.crossing(&to, true).is_empty() {
                self.to_fetch.remove(to.clone());
                self.fetches.push(fetch(Tensor::Host(to.start), place, layout));
            }
        } else {
            let target = self.write(target, to);
            self.rearrange(place, target, &layout, false);
        }
    }

    fn finish(mut self) -> Placed {
        let mut whole = |range: &Range<HostAddress>| {
            let layout = Staging::plain(range.end.bytes_after(range.start));
            (Tensor::Host(range.start), self.memory.mirror(range.start), layout)
        };
        let [sent, fetched] = [&self.to_send, &self.to_fetch].map(|bytes| Vec::from_iter(bytes.iter().map(&mut whole)));
        let is_fetched_anyway = |own: &HostCopy| matches!(own.tensor, Tensor::Host(at) if self.to_fetch.gaps(&(at..at + own.layout.copy_bytes)).next().is_none());
        self.gapped_fetches.retain(|own| !is_fetched_anyway(own));
        let before = sent.into_iter().map(|(tensor, copy, layout)| send(tensor, copy, layout, false));
        let before = before.chain(self.sends).chain(self.forwards).map(Action::Host);
        let after = fetched.into_iter().map(|(tensor, copy, layout)| fetch(tensor, copy, layout));
        let after = after.chain(self.gapped_fetches).chain(self.fetches).map(Action::Host);
        let actions = before.chain(self.actions).chain(after).collect();
        Placed { kept: self.memory.kept, work_bytes: self.memory.work_bytes, actions }
    }
}
