//! Turns a launch's moves into the shims' tasks, and those into an instruction stream.
//!
//! Each channel's moves are folded into as few tasks as its descriptors allow. Tasks are queued in the order of their
//! first moves, and before a channel's descriptor is used again the stream waits for the task that had it. That task's
//! moves all come earlier in the sequence than the new one's, so everything that it needs has been queued.

use aie_arch::{
    Descriptor, DescriptorId, Direction, Iteration, Limits, Register, SHIM_HOST_OFFSET, Task, Tile, TileKind, Words,
};

use super::pattern::{Pattern, Span, descriptor, fold, volume};
use super::{Payload, ShimChannel};
use crate::{Op, Patch, Sync, Write};

const MAX_TASKS: i64 = 1 << 24;
/// AxCACHE "modifiable", as other toolchains set it.
const CACHE: u8 = 2;

pub struct Move {
    pub channel: usize,
    pub buffer: u32,
    pub pattern: Pattern,
}

/// A sequence with its loops run.
#[derive(Default)]
pub struct Unrolled {
    pub moves: Vec<Move>,
    /// Each with the number of moves before it.
    pub writes: Vec<(usize, Write)>,
    /// Whether a loop has no trips. The results then need not wait for every core.
    pub has_empty_loop: bool,
}

/// What one descriptor and one entry of a queue can do.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub spans: Vec<Span>,
    pub iteration: Option<Span>,
    pub runs: u32,
}

impl Shape {
    /// The tasks in which a tile of this kind moves `pattern`, each with its first word.
    pub fn tasks(pattern: &Pattern, kind: TileKind) -> impl Iterator<Item = (i64, Shape)> + use<> {
        let (spans, shape) = largest_shape(pattern, kind);
        Pattern { offset: pattern.offset, spans }.addresses().map(move |first| (first, shape.clone()))
    }

    pub fn descriptor(&self, kind: TileKind, address: u64) -> Descriptor {
        let iteration = |span: Span| Iteration { step: Words(span.stride as u32), wrap: span.size as u32, current: 0 };
        Descriptor {
            iteration: self.iteration.map_or(Iteration::NONE, iteration),
            ..descriptor(kind, address, &self.spans)
        }
    }
}

struct ShimTask {
    /// The position of its first move in the sequence.
    order: usize,
    channel: usize,
    buffer: u32,
    offset: i64,
    shape: Shape,
}

/// The largest shape that repeats to give `pattern`, after the spans that must repeat it as separate tasks.
fn largest_shape(pattern: &Pattern, kind: TileKind) -> (Vec<Span>, Shape) {
    let (mut outer, spans) = pattern.split(kind);
    let max_step = i64::from(kind.limits().max_step.0);
    let mut take = |steps: bool, limit: u32| {
        let span = outer.pop_if(|span| if steps { (1..=max_step).contains(&span.stride) } else { span.stride == 0 })?;
        let size = (1..=span.size.min(limit.into())).rev().find(|size| span.size % size == 0)?;
        outer.extend((size < span.size).then(|| Span { size: span.size / size, stride: span.stride * size }));
        Some(Span { size, ..span }).filter(|_| size > 1)
    };
    let iteration = take(true, Limits::MAX_ITERATION_WRAP);
    let steps = iteration.map_or(1, |span| span.size as u32);
    let runs = steps * take(false, Limits::MAX_RUNS / steps).map_or(1, |span| span.size as u32);
    (outer, Shape { spans, iteration, runs })
}

/// The tasks that one channel needs for a pattern.
pub fn task_count(pattern: &Pattern) -> i64 {
    volume(&largest_shape(pattern, TileKind::Shim).0)
}

fn tasks(payload: &Payload, moves: Vec<Move>) -> Result<Vec<ShimTask>, String> {
    let mut by_channel = vec![Vec::new(); payload.channels.len()];
    for (order, own) in moves.into_iter().enumerate() {
        by_channel.get_mut(own.channel).ok_or("a transfer has no channel")?.push(((order, own.buffer), own.pattern));
    }
    let mut tasks = Vec::new();
    for (channel, moves) in by_channel.into_iter().enumerate() {
        for ((order, buffer), pattern) in fold(moves, |a, b| a.1 == b.1, |pattern| task_count(pattern) == 1) {
            if task_count(&pattern).saturating_add(tasks.len() as i64) > MAX_TASKS {
                return Err(format!("its transfers break into more than {MAX_TASKS} tasks"));
            }
            let task = |(offset, shape)| ShimTask { order, channel, buffer, offset, shape };
            tasks.extend(Shape::tasks(&pattern, TileKind::Shim).map(task));
        }
    }
    tasks.sort_by_key(|task| task.order);
    Ok(tasks)
}

pub fn schedule(payload: &Payload, Unrolled { moves, writes, has_empty_loop }: Unrolled) -> Result<Vec<Op>, String> {
    if let Some(outside) = payload.channels.iter().find(|own| !payload.device.contains(Tile::shim(own.column))) {
        return Err(format!("{} has no column {}", payload.device, outside.column));
    }
    let tasks = tasks(payload, moves)?;
    let mut totals = vec![0; payload.channels.len()];
    tasks.iter().for_each(|task| totals[task.channel] += 1);
    let (mut queued, mut ops) = (vec![0; totals.len()], Vec::new());
    let mut loaded: Vec<[Option<&Shape>; Limits::QUEUE_DEPTH]> = vec![[None; Limits::QUEUE_DEPTH]; totals.len()];
    let sync = |own: ShimChannel| Op::Sync(Sync::one(Tile::shim(own.column), own.channel));

    let core_waits = Vec::from_iter(writes.iter().filter(|_| has_empty_loop).filter_map(|(_, own)| until_taken(own)));
    let mut writes = writes.into_iter().peekable();
    for task in &tasks {
        ops.extend(
            std::iter::from_fn(|| writes.next_if(|(before, _)| *before <= task.order)).map(|(_, own)| own.into()),
        );
        let (own, number) = (payload.channels[task.channel], queued[task.channel]);
        queued[task.channel] += 1;
        let address = |register: Register| {
            register.address(Tile::shim(own.column)).ok_or(format!("a shim has no {}", own.channel))
        };
        let queue = address(Register::ChannelQueue(own.channel))?;
        let turn = number % Limits::QUEUE_DEPTH;
        let id = DescriptorId(TileKind::Shim.channel_position(own.channel) * Limits::QUEUE_DEPTH as u8 + turn as u8);
        if number >= Limits::QUEUE_DEPTH {
            ops.push(sync(own));
        }
        // The patch sets the address, so a descriptor of the same shape stays as it is.
        if loaded[task.channel][turn].replace(&task.shape) != Some(&task.shape) {
            let descriptor = shim_descriptor(payload.device.chip(), task.shape.descriptor(TileKind::Shim, 0));
            let words = descriptor.encode(TileKind::Shim).map_err(|error| error.to_string())?;
            ops.push(Write::Block { address: address(Register::Descriptor(id, 0))?, words }.into());
        }
        let base = if task.buffer < Patch::TRANSLATED_BUFFERS { 0 } else { SHIM_HOST_OFFSET };
        let offset = base + task.offset as u64 * 4;
        ops.push(Op::Patch(Patch { address: address(Register::Descriptor(id, 1))?, buffer: task.buffer, offset }));
        // Operands have all been read once the results are written.
        let is_last_result = own.channel.direction == Direction::S2mm && number + 1 == totals[task.channel];
        let issue_token = is_last_result || number + Limits::QUEUE_DEPTH < totals[task.channel];
        let value =
            Task { first: id, runs: task.shape.runs, issue_token }.encode().map_err(|error| error.to_string())?;
        ops.push(Write::Word { address: queue, value }.into());
    }
    ops.extend(writes.map(|(_, write)| write.into()));
    let results = payload
        .channels
        .iter()
        .zip(totals)
        .filter(|(own, total)| own.channel.direction == Direction::S2mm && *total > 0);
    ops.extend(results.map(|(&own, _)| sync(own)));
    ops.extend(core_waits);
    Ok(ops)
}

/// If `write` gives a core the tokens for its run, the wait until the core has taken the last.
fn until_taken(write: &Write) -> Option<Op> {
    let &Write::Word { address, .. } = write else { return None };
    let is_lock = matches!(Register::at_address(address), Some(Register::Lock(_)));
    is_lock.then_some(Op::Poll { address, value: 0, mask: Limits::MAX_LOCK_VALUE.into() })
}

/// `descriptor`, with the way in which a shim asks for DRAM.
pub fn shim_descriptor(chip: aie_arch::Chip, descriptor: Descriptor) -> Descriptor {
    Descriptor { burst: chip.longest_burst(), cache: CACHE, ..descriptor }
}
