//! What the moves between host memory and the memory tiles cost, for each FIFO.

use aie_arch::{Chip, Limits};
use aie_array::StaticLaunch;
use aie_image::payload::pattern::WORD_BYTES;
use aie_ir::nest::Channel;
use aie_schedule::{FifoId, Role, Schedule, Step};
use aie_tile::geometry::{Geometry, Holding};
use aie_tile::layout::Operand;
use aie_tile::usual::Usual;
use aie_tile::work::{Class, Phase};
use aie_tile::{Options, TilePipeline};

use super::rates::shim_cycles;
use super::transfers::Transfers;

/// A shim's two sending channels, and its receiving one.
pub const CHANNELS: usize = 3;
const GUESSED_PARTS: i64 = 4;

/// When the cores move a FIFO's tiles.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    EachStep,
    /// Once for each tile of the result, before its steps or after them.
    Before,
    After,
    Result,
}

pub struct Traffic {
    pub timing: Timing,
    tensor: usize,
    /// The shims', and the cores' own.
    pub channel: usize,
    pub core_channel: usize,
    pub depth: u32,
    /// In a launch, and the parts of each.
    pub moves: f64,
    pub parts: u64,
    /// The cycles of one move, if the shims' streams or the DRAM set its pace.
    pub shim: f64,
    pub dram: f64,
    /// The shims that take part, and the slices that each serves one after another.
    pub shims: f64,
    pub turns: u64,
    /// Each shim's tasks in a launch.
    pub tasks: f64,
    /// The instruction stream's cycles for queuing one task.
    pub issue: f64,
    /// Whether its slices go to other columns' cores, and how many columns fetch each.
    pub crosses: bool,
    pub halves: usize,
}

/// A task takes a patch and a write to the queue. A share of them need a descriptor too: the rest come with the image.
fn issue_cycles(chip: Chip, fresh_share: f64) -> f64 {
    let machine = chip.default_machine();
    (machine.patch() + machine.register_write).0 as f64 + fresh_share * machine.block_write(8).0 as f64
}

fn timing(schedule: &Schedule, id: FifoId) -> Timing {
    let Some(cores) = &schedule.fifo(id).consumer.cores else { return Timing::Result };
    let mut first = None;
    Step::walk(&schedule.stage(cores.stage).steps, &mut |step| match *step {
        Step::Receive(own) if own == id || !schedule.fifo(own).consumer.is_multiplexed() => {
            _ = first.get_or_insert(own)
        }
        _ => {}
    });
    match cores.multiplexed {
        false => Timing::EachStep,
        true if first == Some(id) => Timing::Before,
        true => Timing::After,
    }
}

impl Traffic {
    /// For each FIFO with the host at one end, in the order of their tensors.
    pub fn of(schedule: &Schedule, usual: &Usual) -> Vec<Traffic> {
        let fifos = (0..schedule.fifos.len()).map(FifoId);
        let mut all: Vec<_> = fifos.filter_map(|id| Traffic::of_fifo(schedule, id, usual)).collect();
        all.sort_by_key(|own| own.tensor);
        all
    }

    fn of_fifo(schedule: &Schedule, id: FifoId, usual: &Usual) -> Option<Traffic> {
        let (fifo, chip) = (schedule.fifo(id), schedule.device.chip());
        let (role, other) = if fifo.producer.cores.is_none() {
            (Role::Producer, &fifo.consumer)
        } else {
            (Role::Consumer, &fifo.producer)
        };
        let (end, machine, halves) = (fifo.end(role), chip.default_machine(), fifo.coalescing.halves());
        let shims: Vec<_> = fifo.columns.chunk_by(u8::eq).collect();
        let in_tile = shims.iter().map(|slices| slices.len()).max()?;
        let turns = in_tile.div_ceil(fifo.coalescing.slices);
        let transfers = Transfers::of(schedule, id, turns as i64, usual)?;
        let bytes = end.pattern.words() * end.moves_in_slot() * halves as i64 * WORD_BYTES;
        let sharing = fifo.coalescing.shims_for_column();
        let moves = transfers.count / end.moves_in_slot() as f64;

        // Another FIFO's moves on the channel keep this one's apart, so only the loops within a move fold.
        let is_shared = schedule.on(fifo.port(role)).count() > 1;
        let apart = if is_shared { transfers.loops.len().saturating_sub(end.walk.len() + 1) } else { 0 };
        let loops: Vec<_> =
            transfers.loops[apart..].iter().copied().filter(|own| own.span.size > 1 || own.ragged).collect();
        let tasks = transfers.tasks(&loops) * if is_shared { moves } else { 1.0 };
        let efficiency = machine.dram_efficiency(transfers.run_bytes(&loops) as u64);
        let changes = tasks > Limits::QUEUE_DEPTH as f64 && (is_shared || loops.iter().any(|own| own.drawn_back));
        let crosses = other.cores.as_ref().is_some_and(|cores| {
            schedule
                .stage(cores.stage)
                .region
                .cores()
                .zip(&cores.slices)
                .any(|(core, &slice)| core.column != fifo.columns[slice])
        });
        Some(Traffic {
            timing: timing(schedule, id),
            tensor: transfers.tensor,
            channel: if role == Role::Producer { end.channel.into() } else { CHANNELS - 1 },
            core_channel: other.channel.into(),
            depth: fifo.depth,
            moves,
            parts: fifo.parts.size as u64,
            shim: shim_cycles(chip, bytes * in_tile as i64 / sharing as i64),
            dram: bytes as f64 * fifo.columns.len() as f64 / (machine.dram_bytes_per_cycle() * efficiency),
            shims: (shims.len() * sharing) as f64,
            turns: turns as u64,
            tasks,
            issue: issue_cycles(chip, if changes { 0.5 } else { 0.0 }),
            crosses,
            halves,
        })
    }

    /// A guess that is quick enough to make for every plan, as if it got the coalescing and the parts that it might.
    pub fn guess(geometry: Geometry, options: &Options) -> Vec<Traffic> {
        let channels = geometry.channels().into_iter();
        channels.map(|(operand, channel)| Traffic::guess_one(geometry, options, operand, channel)).collect()
    }

    fn guess_one(geometry: Geometry, options: &Options, operand: &Operand, channel: Channel) -> Traffic {
        let (chip, may_coalesce) = (options.device.chip(), options.pipeline == TilePipeline::Auto);
        let (machine, buffering, supply) =
            (chip.default_machine(), geometry.buffering(operand), geometry.supply(operand));
        let (bytes, (in_tile, in_array)) = (supply.bytes(|index| supply.piece(index)), geometry.slices(operand));
        let together = supply.side_by_side().filter(|_| may_coalesce).map_or(1, |group| group.count);
        let (mut run, mut is_whole, mut sizes) = (1i64, true, 0);
        for (position, dimension) in supply.dimensions.iter().rev().enumerate() {
            let size = dimension.size(|index| supply.piece(index)) * if position == 0 { together } else { 1 };
            run = run.saturating_mul(if is_whole { size } else { 1 });
            sizes += usize::from(!is_whole && size > 1);
            is_whole &= size == dimension.size(|index| geometry.padded(index));
        }
        let moves = geometry.executions(buffering.level);
        let efficiency = machine.dram_efficiency(operand.bytes(run) as u64);
        Traffic {
            timing: match operand.class {
                Class::Output => Timing::Result,
                Class::Side(Phase::After) => Timing::After,
                Class::Side(_) => Timing::Before,
                _ => Timing::EachStep,
            },
            tensor: 0,
            channel: if operand.class == Class::Output { CHANNELS - 1 } else { channel.shim.into() },
            core_channel: channel.index.into(),
            depth: buffering.memory_depth,
            moves,
            parts: geometry.divisible(operand).map_or(1, |most| most.count.min(GUESSED_PARTS) as u64),
            shim: shim_cycles(chip, bytes.saturating_mul(in_tile)),
            dram: bytes as f64 * (in_array * supply.halves()) as f64 / (machine.dram_bytes_per_cycle() * efficiency),
            shims: geometry.plan.columns.count as f64,
            turns: in_tile as u64,
            // A task has a run and three more dimensions. Any to spare take the loops around a move.
            tasks: if sizes + usize::from(in_tile > together) < 3 { 1.0 } else { moves },
            issue: issue_cycles(chip, 0.0),
            crosses: geometry.holding(operand) == Holding::Row,
            halves: 1,
        }
    }

    /// The instruction stream's cycles for all its tasks.
    pub fn instructions(&self, chip: Chip) -> f64 {
        let waits = (self.tasks - Limits::QUEUE_DEPTH as f64).max(0.0);
        self.shims * (self.tasks * self.issue + waits * chip.default_machine().register_write.0 as f64)
    }

    /// Takes the counts of tasks and of descriptors from the launch's real instruction stream.
    pub fn correct(&mut self, chip: Chip, launch: &StaticLaunch) {
        if let Some(own) = launch.tasks.get(self.tensor).filter(|own| own.count > 0) {
            let tasks = own.count as f64;
            (self.tasks, self.issue) = (tasks / self.shims, issue_cycles(chip, own.with_descriptor as f64 / tasks));
        }
    }
}
