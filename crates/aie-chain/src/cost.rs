//! What a call costs on a modelled machine.

use std::ops::AddAssign;

use aie_arch::{Cycles, Device, Machine};
use aie_image::Op;
use aie_image::payload::Chain;
use aie_image::payload::pattern::{Pattern, WORD_BYTES};

use crate::change::issue_cycles;
use crate::{Call, HostCopy, Step, Tensor};

const CACHE_LINE: u64 = 64;

/// What the host does with tensors and instruction streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostWork {
    pub copied_bytes: u64,
    pub zeroed_bytes: u64,
    /// The separate stretches that the copied bytes are in.
    pub runs: u64,
    pub flushed_bytes: u64,
}

impl HostWork {
    /// One stretch, into or out of a buffer of the NPU's.
    pub fn plain(bytes: usize) -> HostWork {
        HostWork { copied_bytes: bytes as u64, zeroed_bytes: 0, runs: 1, flushed_bytes: bytes as u64 }
    }

    pub fn microseconds(&self, machine: &Machine) -> f64 {
        let copying = (self.copied_bytes + self.zeroed_bytes) as f64 / machine.host_copy_gb_per_s;
        let flushing = self.flushed_bytes as f64 / machine.host_flush_gb_per_s;
        (copying + flushing + self.runs as f64 * machine.host_run_ns) / 1e3
    }
}

impl AddAssign for HostWork {
    fn add_assign(&mut self, other: HostWork) {
        self.copied_bytes += other.copied_bytes;
        self.zeroed_bytes += other.zeroed_bytes;
        self.runs += other.runs;
        self.flushed_bytes += other.flushed_bytes;
    }
}

impl HostCopy {
    pub fn work(&self) -> HostWork {
        let (layout, whole) = (&self.layout, self.layout.copy_bytes as u64);
        // Lines that are written only in part are flushed before as well as after.
        let flushes = if layout.pads() && !self.returns && !self.zeroes_rest { 2 } else { 1 };
        let lines = layout.run_count() * (layout.run_bytes as u64).next_multiple_of(CACHE_LINE);
        let mut work = HostWork {
            copied_bytes: layout.moved_bytes(),
            zeroed_bytes: if self.zeroes_rest { whole } else { 0 },
            runs: layout.run_count(),
            flushed_bytes: if self.is_sparse() { lines } else { flushes * whole },
        };
        // A tensor on the device passes through the host's own memory, and a result's gaps with it.
        if let Tensor::Device(_) = self.tensor {
            (0..=u8::from(self.returns)).for_each(|_| work += HostWork::plain(layout.source_bytes()));
        }
        work
    }
}

/// The time of a warm call, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prediction {
    pub commands: u64,
    pub work_us: f64,
    pub change_us: f64,
    pub command_us: f64,
    pub host_us: f64,
}

impl Prediction {
    /// On the chip's default machine, in a process that runs only the chain's module.
    pub fn of(chain: &Chain, call: &Call) -> Prediction {
        let (machine, mut total) = (chain.device.chip().default_machine(), Prediction::default());
        let is_loaded = chain.has_only_design && call.only_design().is_some();
        for step in &call.steps {
            match step {
                Step::Host(copy) => total.host_us += copy.work().microseconds(machine),
                Step::Command(command) => {
                    let changes = command.changes.all.iter().filter(|_| !is_loaded).map(|change| change.cycles);
                    total.commands += 1;
                    total.command_us += machine.launch_us;
                    total.change_us += machine.microseconds(Cycles(changes.sum()));
                    // A run whose descriptors were patched before it gains about a quarter of those patches. One
                    // with a head start gains about half of that, since its memory tiles fill up.
                    for (run, change) in command.runs.iter().zip(&command.changes.all) {
                        let channels =
                            if command.changes.relocations.is_empty() { 0 } else { run.design.channels.len() as u64 };
                        let head_start = change.pause.as_ref().map_or(0, |pause| pause.head_start);
                        let saved = (channels * machine.patch().0 / 4 + head_start / 2).min(run.cycles / 3);
                        total.work_us += machine.microseconds(Cycles(run.cycles - saved));
                    }
                }
            }
        }
        total
    }

    pub fn total_us(&self) -> f64 {
        self.work_us + self.change_us + self.command_us + self.host_us
    }

    /// Adds `other`, as often as it runs.
    pub fn add(&mut self, other: &Prediction, times: u64) {
        self.commands = self.commands.saturating_add(other.commands.saturating_mul(times));
        self.work_us += other.work_us * times as f64;
        self.change_us += other.change_us * times as f64;
        self.command_us += other.command_us * times as f64;
        self.host_us += other.host_us * times as f64;
    }
}

/// For a copy by the shims: their instructions, then the slower of the streams and DRAM.
pub fn mover_cycles(device: Device, columns: i64, pieces: &[[Pattern; 2]], transfers: &[Op]) -> u64 {
    let machine = device.chip().default_machine();
    let in_dram = |pattern: &Pattern| {
        let run = pattern.spans.last().filter(|span| span.stride == 1).map_or(1, |span| span.size);
        let rate = machine.dram_bytes_per_cycle() * machine.dram_efficiency((run * WORD_BYTES) as u64);
        (pattern.words() * WORD_BYTES) as f64 / rate
    };
    let dram: f64 = pieces.iter().flatten().map(in_dram).sum();
    let words: i64 = pieces.iter().map(|[_, target]| target.words()).sum();
    issue_cycles(machine, transfers) + machine.shim_read_restart.0 + (dram as u64).max((words / columns) as u64)
}
