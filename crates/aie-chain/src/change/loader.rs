//! The instructions that have the shims send a change's control packets.
//!
//! Between two runs the shims' channels are idle, so each lends one. Its descriptors are written while the run before
//! is still at work, and the shim's own registers while the packets are on their way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aie_arch::{Descriptor, DescriptorId, Direction, Iteration, Limits, Register, Task, Tile, TileKind, Words};
use aie_image::payload::{Block, Payload, ShimChannel, shim_descriptor};
use aie_image::{Op, Patch, Write};

use super::array::{Delta, Setting, ops};
use super::crossings::is_of;
use super::issue::{Change, Pause, issue_cycles, until_idle};
use super::overlay::{Overlay, word};
use super::packets::{Batch, COLUMN_IS_READY, Column, MEMORY_TILE_IS_READY, SENTINEL};
use crate::routes::Routes;

#[derive(Default)]
pub struct Loader {
    /// Every batch so far, and the position of each distinct one's first word.
    words: Vec<u32>,
    positions: HashMap<Batch, usize>,
    columns: BTreeSet<u8>,
}

/// The runs on either side of a change, by their descriptors. The one before also has its cycles.
pub struct Neighbours<'a> {
    pub before: Option<(u64, &'a BTreeSet<u32>)>,
    pub after: BTreeSet<u32>,
    /// Those of the run after.
    pub channels: Vec<ShimChannel>,
}

/// A change's instructions, by when they run.
#[derive(Default)]
struct Phases {
    early: Vec<Op>,
    before: Vec<Op>,
    /// For each round of tasks, what queues them.
    rounds: Vec<Vec<Op>>,
    meanwhile: Vec<Op>,
    /// For the memory tiles, and for the cores.
    waits: [Vec<Op>; 2],
    after: Vec<Op>,
    unready: BTreeSet<u32>,
    open_queues: BTreeSet<u32>,
}

/// A design's switch settings in one shim. An absent one is zero.
fn shim_routes(design: Option<&Payload>, shim: Tile) -> BTreeMap<u32, u32> {
    design.iter().flat_map(|own| &own.routes).filter(|block| block.tile() == shim).flat_map(Block::addressed).collect()
}

/// Joins the shim's channel to the packets' lane alone, and afterwards to what `new` has. Gives those registers.
fn lend_channel(overlay: Overlay, shim: Tile, old: Option<&Payload>, new: &Payload, phases: &mut Phases) -> Vec<u32> {
    let (old, new) = (shim_routes(old, shim), shim_routes(Some(new), shim));
    let value = |routes: &BTreeMap<u32, u32>, address: u32| routes.get(&address).copied().unwrap_or(0);
    let [(mux, bits), slave, (lane, from_channel)] = overlay.shim_settings(shim);
    let is_fed = |&(&address, &value): &(&u32, &u32)| {
        value == from_channel && address != lane && matches!(Register::at_address(address), Some(Register::Master(_)))
    };
    let fed = BTreeSet::from_iter(old.iter().chain(&new).filter(is_fed).map(|(&address, _)| address));
    // An output that passes to the other channel must be ready for its head start.
    let meanwhile = |address: u32| Some(value(&new, address)).filter(|&own| own != from_channel).unwrap_or(0);
    let mut lent: Vec<(u32, u32)> = fed.into_iter().map(|address| (address, meanwhile(address))).collect();
    lent.extend([(mux, value(&new, mux) | bits), slave, (lane, from_channel)]);
    let write = |address, value| Op::from(Write::Word { address, value });
    let to_change = lent.iter().filter(|&&(address, own)| own != value(&old, address));
    phases.before.extend(to_change.map(|&(address, own)| write(address, own)));
    let to_restore = lent.iter().rev().filter(|&&(address, own)| own != value(&new, address));
    phases.after.extend(to_restore.map(|&(address, _)| write(address, value(&new, address))));
    lent.into_iter().map(|(address, _)| address).collect()
}

impl Loader {
    /// The packets' words, and the writes that set their routes up and take them down, unless there are none.
    pub fn finish(self, overlay: Overlay) -> Option<(Vec<u32>, [Vec<Op>; 2])> {
        let routes: Vec<Block> = self.columns.iter().flat_map(|&column| overlay.routes(column)).collect();
        let zeros = routes.iter().map(|block| Block { address: block.address, words: vec![0; block.words.len()] });
        let take_down = ops(zeros).collect();
        (!routes.is_empty()).then(|| (self.words, [ops(routes).collect(), take_down]))
    }

    /// The change by packets, if it takes fewer than `limit` cycles.
    pub fn load(
        &mut self,
        overlay: Overlay,
        delta: &Delta,
        design: &Payload,
        neighbours: &Neighbours,
        limit: u64,
    ) -> Option<Change> {
        let Overlay { device, channel, .. } = overlay;
        let (mut phases, mut columns) = (Phases::default(), BTreeMap::<u8, Column>::new());
        (!delta.settings.is_empty() || !delta.start.is_empty()).then_some(())?;
        // Columns are not in step, so the instruction stream holds a crossing channel in reset before any lock changes.
        for block in &delta.stop {
            if block.tile().kind() == TileKind::Shim || (is_of(&delta.crossings[0], block) && block.words != [0]) {
                phases.before.extend(ops([block.clone()]));
            } else {
                columns.entry(block.tile().column).or_default().stop.push(block);
            }
        }
        let (of_shims, of_others): (Vec<&Setting>, _) =
            delta.settings.iter().partition(|own| own.block.tile().kind() == TileKind::Shim);
        of_others.into_iter().for_each(|own| columns.entry(own.block.tile().column).or_default().settings.push(own));
        // Where each packet is a transfer, a second round of them would hold the instruction stream up.
        let routes = Routes::of(design);
        let can_start = |own: &&ShimChannel| device.chip().joins_control_packets() && routes.can_start(**own, channel);
        let open = Vec::from_iter(neighbours.channels.iter().filter(can_start));
        let queue = |own: &&ShimChannel| word(Tile::shim(own.column), Register::ChannelQueue(own.channel), 0).address;
        phases.open_queues.extend(open.iter().map(queue));
        let is_filled =
            |column: u8| open.iter().any(|own| own.column == column && own.channel.direction == Direction::Mm2s);
        let mut late_starts = Vec::new();
        for block in &delta.start {
            let sends_away = is_filled(block.tile().column) && routes.starts_sending_away(block);
            if block.tile().kind() == TileKind::Shim || is_of(&delta.crossings[1], block) || sends_away {
                late_starts.push(block.clone());
            } else {
                columns.entry(block.tile().column).or_default().start.push(block);
            }
        }
        columns.retain(|_, column| !column.is_empty());

        let (known_words, mut longest, mut lent, mut for_cores) = (self.words.len(), 0, BTreeSet::new(), 0);
        for (&column, own) in &columns {
            let shim = Tile::shim(column);
            let is_filled = is_filled(column);
            let (batches, late_words) = own.batches(device.chip(), overlay.top(column), is_filled);
            for_cores = for_cores.max(late_words);
            longest = longest.max(batches.iter().map(|batch| batch.words.len()).sum());
            lent.extend(lend_channel(
                overlay,
                shim,
                delta.replaced.get(&column).map(AsRef::as_ref),
                design,
                &mut phases,
            ));
            self.send(overlay, shim, batches, neighbours, &mut phases);
            let address = word(overlay.top(column), SENTINEL, 0).address;
            let clear = Write::Word { address, value: 0 }.into();
            if neighbours.before.is_some() { &mut phases.early } else { &mut phases.before }.push(clear);
            let wait = |bit: u32| Op::Poll { address, value: bit, mask: bit };
            phases.waits[0].extend(is_filled.then(|| wait(MEMORY_TILE_IS_READY)));
            phases.waits[1].push(wait(COLUMN_IS_READY));
        }
        for Setting { block, differs } in of_shims {
            // A block that is partly lent has those words put right afterwards.
            let words: Vec<_> = block.addressed().zip(differs).collect();
            for run in words.split(|((address, _), _)| lent.contains(address)).filter(|run| !run.is_empty()) {
                let block = Block { address: run[0].0.0, words: run.iter().map(|((_, word), _)| *word).collect() };
                let part = Setting { block, differs: run.iter().map(|(_, differs)| **differs).collect() };
                phases.meanwhile.extend(ops(part.blocks()));
            }
        }
        phases.after.extend(ops(late_starts));

        let change =
            phases.into_change(overlay, [longest, for_cores], neighbours.before.map_or(0, |(cycles, _)| cycles));
        if change.cycles >= limit {
            self.words.truncate(known_words);
            self.positions.retain(|_, position| *position < known_words);
            return None;
        }
        self.columns.extend(columns.keys());
        Some(change)
    }

    /// Queues `batches`, in rounds if the shim has too few descriptors for all.
    fn send(
        &mut self,
        overlay: Overlay,
        shim: Tile,
        batches: Vec<Batch>,
        neighbours: &Neighbours,
        phases: &mut Phases,
    ) {
        let at = |id: u8, index: u8| word(shim, Register::Descriptor(DescriptorId(id), index), 0).address;
        let is_busy = |id: u8| neighbours.before.is_none_or(|(_, busy)| busy.contains(&at(id, 0)));
        let mut ids = Vec::from_iter(0..TileKind::Shim.limits().descriptors);
        ids.sort_by_key(|&id| (is_busy(id), neighbours.after.contains(&at(id, 0))));

        let (mut round, mut tasks, mut used, mut most_used) = (0, 0, 0, 0);
        for batch in batches {
            if tasks == Limits::QUEUE_DEPTH || used + batch.descriptors > ids.len() {
                (round, tasks, used) = (round + 1, 0, 0);
            }
            phases.rounds.resize_with(phases.rounds.len().max(round + 1), Vec::new);
            phases.rounds[round].extend((round > 0 && tasks == 0).then(|| until_idle(shim, overlay.channel)));
            let Batch { transfer_words, descriptors, .. } = batch;
            let runs = (batch.words.len() / transfer_words / descriptors) as u32;
            let position = *self.positions.entry(batch).or_insert_with_key(|batch| {
                self.words.extend(&batch.words);
                self.words.len() - batch.words.len()
            });
            let own = &ids[used..used + descriptors];
            for (index, &id) in own.iter().enumerate() {
                let descriptor = Descriptor {
                    iteration: Iteration { step: Words((descriptors * transfer_words) as u32), wrap: runs, current: 0 },
                    next: own.get(index + 1).map(|&next| DescriptorId(next)),
                    ..shim_descriptor(overlay.device.chip(), Descriptor::linear(0, Words(transfer_words as u32)))
                };
                let words = descriptor.encode(TileKind::Shim).expect("a batch is within a descriptor's limits");
                let offset = 4 * (position + index * transfer_words) as u64;
                let list = if round == 0 && !is_busy(id) { &mut phases.early } else { &mut phases.rounds[round] };
                list.push(Write::Block { address: at(id, 0), words }.into());
                list.push(Op::Patch(Patch { address: at(id, 1), buffer: 0, offset }));
            }
            let task = Task { first: DescriptorId(own[0]), runs, issue_token: false }.encode();
            phases.rounds[round].extend(ops([word(
                shim,
                Register::ChannelQueue(overlay.channel),
                task.expect("so is its task"),
            )]));
            (tasks, used) = (tasks + 1, used + descriptors);
            most_used = most_used.max(used);
        }
        phases.unready.extend(ids[..most_used].iter().map(|&id| at(id, 0)));
    }
}

impl Phases {
    /// `words` are the most that a column gets, `late_words` those after its memory tile is ready, and `hidden` the
    /// cycles of the run before.
    fn into_change(self, overlay: Overlay, [words, late_words]: [usize; 2], hidden: u64) -> Change {
        let machine = overlay.device.chip().default_machine();
        let (cost, rounds) = (|ops: &[Op]| issue_cycles(machine, ops), self.rounds.concat());
        let streaming = machine.shim_read_restart.0 + machine.control_word.0 * words as u64;
        let waits = self.waits.concat();
        let meanwhile = cost(&self.meanwhile) + cost(&waits);
        let cycles = cost(&self.early).saturating_sub(hidden)
            + cost(&self.before)
            + cost(&rounds)
            + streaming.max(meanwhile)
            + cost(&self.after);
        let (early, slack) = (self.early.len(), streaming.saturating_sub(meanwhile));
        let rests = [waits.len(), self.waits[1].len()].map(|waits| waits + self.after.len());
        let head_start =
            if late_words > 0 { machine.control_word.0 * late_words as u64 + cost(&self.after) } else { 0 };
        let pause = Some(Pause { rests, open_queues: self.open_queues, head_start, unready: self.unready, slack });
        Change {
            ops: [self.early, self.before, rounds, self.meanwhile, waits, self.after].concat().into(),
            early,
            pause,
            cycles,
        }
    }
}
