//! One change as the instructions that the firmware issues, and what those cost it.

use std::collections::BTreeSet;
use std::sync::Arc;

use aie_arch::{Channel, ChannelStatus, Machine, Register, Tile};
use aie_image::{Op, Write};

/// Its patches are all of the changes' packets.
#[derive(Debug)]
pub struct Change {
    pub ops: Arc<[Op]>,
    /// How many of `ops` can run while the run before is still at work.
    pub early: usize,
    /// Where it waits for packets, if it does. The next run's descriptors are written then.
    pub pause: Option<Pause>,
    /// An estimate, on the chip's default machine.
    pub cycles: u64,
}

#[derive(Debug)]
pub struct Pause {
    /// How many of the change's instructions are left when it waits for the memory tiles, and when for the cores.
    pub rests: [usize; 2],
    /// The queues of the channels that can start in between, and by how many cycles that is sooner.
    pub open_queues: BTreeSet<u32>,
    pub head_start: u64,
    /// The shims' words that the packets still use.
    pub unready: BTreeSet<u32>,
    /// For how long the instruction stream would only wait.
    pub slack: u64,
}

/// For how long the firmware works on `ops`, waits aside.
pub fn issue_cycles(machine: &Machine, ops: &[Op]) -> u64 {
    let cost = |op: &Op| match op {
        Op::Write(Write::Block { words, .. }) => machine.block_write(words.len()),
        Op::Patch(_) => machine.patch(),
        _ => machine.register_write,
    };
    ops.iter().map(|op| cost(op).0).sum()
}

/// Waits until at most one task is queued behind the one that a shim's channel runs. A poll cannot ask for two or fewer.
pub fn until_short(shim: Tile, channel: Channel) -> Op {
    let address = Register::ChannelStatus(channel).address(shim).expect("a channel that has a queue has a status");
    Op::Poll { address, value: 0, mask: ChannelStatus::QUEUED_TASKS.bits(0b110) }
}

/// Waits until a channel has finished all its tasks, as AMD's own streams do.
pub fn until_idle(tile: Tile, channel: Channel) -> Op {
    let busy = [
        ChannelStatus::QUEUED_TASKS,
        ChannelStatus::RUNNING,
        ChannelStatus::WAITS_FOR_LOCK,
        ChannelStatus::WAITS_FOR_STREAM,
    ];
    let address = Register::ChannelStatus(channel).address(tile).expect("a channel that has a queue has a status");
    Op::Poll { address, value: 0, mask: busy.iter().map(|field| field.mask()).sum() }
}
