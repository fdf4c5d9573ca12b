//! Commands: the runs that go to the NPU in one submission, and the changes of design between them.
//!
//! The firmware may replay a context's image between any two commands, and says nothing. So a command assumes nothing
//! of earlier ones, and writes differences only against what it has itself written.

use std::sync::Arc;

use aie_arch::Machine;
use aie_image::payload::Payload;
use aie_image::{Op, Write};

use crate::change::Changes;
use crate::{Place, Run, stays};

/// The NPU's clocks start low and take seconds to rise, so a command aims at this share of the driver's timeout.
const SHARE_OF_TIMEOUT: f64 = 0.25;
/// A quarter of the driver's heap.
const MAX_STREAM_BYTES: usize = 16 << 20;
/// No instruction is longer, a block's words aside.
const OP_BYTES: usize = 48;

/// Where a chain is cut into several commands, and how those change designs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cuts {
    pub max_cycles: u64,
    pub max_stream_bytes: usize,
    /// Gives each design a command, for contexts whose images hold them.
    pub at_each_design: bool,
    /// Whether control packets may change designs. Otherwise the instruction stream writes every word.
    pub uses_packets: bool,
}

impl Cuts {
    pub fn on(machine: &Machine) -> Cuts {
        let max_cycles = machine.cycles(SHARE_OF_TIMEOUT * machine.timeout_us).0;
        Cuts { max_cycles, max_stream_bytes: MAX_STREAM_BYTES, at_each_design: false, uses_packets: true }
    }
}

#[derive(Debug)]
pub struct Command {
    /// There is at least one.
    pub runs: Vec<Run>,
    pub(crate) changes: Arc<Changes>,
    /// Where the changes' packets are.
    pub(crate) packets: Option<Place>,
}

impl Command {
    /// The design of all its runs, if they have one.
    pub fn only_design(&self) -> Option<&Arc<Payload>> {
        let first = &self.runs[0].design;
        self.runs.iter().all(|run| run.design.has_design_of(first)).then_some(first)
    }

    /// Cuts `runs` into commands. An `earlier` one with the same designs lends its stores and changes.
    pub(crate) fn all(runs: Vec<Run>, cuts: Cuts, earlier: &[&Command]) -> Vec<Command> {
        let (mut groups, mut cycles): (Vec<Vec<Run>>, u64) = (Vec::new(), 0);
        for run in runs {
            cycles = cycles.saturating_add(run.cycles);
            let continues = |group: &&mut Vec<Run>| {
                cycles <= cuts.max_cycles && (!cuts.at_each_design || group[0].design.has_design_of(&run.design))
            };
            match groups.last_mut().filter(continues) {
                Some(group) => group.push(run),
                None => {
                    cycles = run.cycles;
                    groups.push(vec![run]);
                }
            }
        }
        groups.into_iter().flat_map(|runs| Command::fitting(runs, cuts, earlier)).collect()
    }

    /// One command, or more if its stream or its changes of design would be too long.
    fn fitting(mut plain: Vec<Run>, cuts: Cuts, earlier: &[&Command]) -> Vec<Command> {
        // Stores and their designs' changes take the host hundreds of times as long as they save a call.
        let runs = match earlier {
            [] => stays::keep(&plain),
            _ => earlier.iter().find_map(|own| stays::keep_as(&plain, &own.runs)).unwrap_or_else(|| plain.clone()),
        };
        let changes = Changes::among(earlier.iter().map(|own| &own.changes), &runs, cuts.uses_packets);
        let ops = changes.all.iter().map(|own| &own.ops).chain(runs.iter().map(|run| &run.transfers));
        let descriptors = changes.relocations.iter().flat_map(|own| &own.writes);
        let words = |op: &Op| if let Op::Write(Write::Block { words, .. }) = op { words.len() } else { 0 };
        let bytes: usize = ops.flat_map(|ops| ops.iter()).chain(descriptors).map(|op| OP_BYTES + 4 * words(op)).sum();
        let cycles = changes.all.iter().map(|own| own.cycles).chain(runs.iter().map(|run| run.cycles));
        if runs.len() == 1 || (bytes <= cuts.max_stream_bytes && cycles.fold(0, u64::saturating_add) <= cuts.max_cycles)
        {
            return vec![Command { runs, changes, packets: None }];
        }
        let second = plain.split_off(runs.len() / 2);
        [plain, second].into_iter().flat_map(|half| Command::fitting(half, cuts, earlier)).collect()
    }
}
