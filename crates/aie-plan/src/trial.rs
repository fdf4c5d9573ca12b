//! Lowers the search's plans on trial, and prices each again with the cycles of its compiled code.

use std::collections::BTreeSet;

use aie_array::Design;
use aie_codegen::CALL_CYCLES;
use aie_image::Op;
use aie_ir::Unsupported;
use aie_ir::dispatch::Dispatch;
use aie_ir::program::Step;

use crate::cost::cores::CoreCost;
use crate::cost::{Cost, Detail};
use crate::geometry::Geometry;
use crate::graph::LoopSet;
use crate::layout::Layout;
use crate::search::{Effort, Ranked, search};
use crate::{Options, Plan, analyse, assign_resources, compile_cores, limits, lower, tile};

/// Plans lowered on trial before a dispatch goes to the CPU, those of them that may be compiled, and their core tiles.
const MAX_TRIALS: usize = 128;
const MAX_PLACED: usize = 10;
const MAX_KERNELS: usize = 4;
/// Once a plan compiles, another is tried only if it promises to take at most this share of the time.
const WORTH_A_TRIAL: f64 = 0.98;

/// A plan's design, up to routing.
pub struct Placed {
    pub design: Design,
    stalls: f64,
}

impl Placed {
    pub fn new(dispatch: &Dispatch, plan: &Plan, options: &Options) -> Result<Placed, Unsupported> {
        let mut design = lower(&tile(dispatch, plan, options)?, options)?;
        limits::check_launch(&design.sequence)?;
        let stalls = assign_resources(&mut design, options)?;
        aie_array::route(&mut design)?;
        Ok(Placed { design, stalls })
    }

    /// Compiles the design, and gives the cycles of a core for each tile of the result and a launch's instructions.
    fn finish(mut self, options: &Options) -> Result<(f64, Vec<Op>), Unsupported> {
        let programs = compile_cores(&mut self.design, options)?;
        let transfers = aie_array::emit(&self.design, "trial")?.static_transfers();
        let (core, (_, code)) = (&self.design.cores[0], &programs[0]);
        let steps = core.executions();
        let calls = steps.iter().filter(|(step, _)| matches!(step, Step::Compute(_))).zip(&code.compute_cycles);
        let calls = calls.filter(|&(_, &cycles)| cycles > 0);
        let busy: f64 = calls.map(|((_, executions), cycles)| executions * (cycles + CALL_CYCLES) as f64).sum();
        let result =
            self.design.dmas.iter().find(|dma| dma.tile == core.tile && dma.direction == aie_arch::Direction::Mm2s);
        let is_result = |buffer| result.is_some_and(|dma| dma.chain[0].buffer == buffer);
        let tiles = steps.iter().filter(|(step, _)| matches!(step, Step::Advance(buffer) if is_result(*buffer)));
        Ok(((busy + self.stalls) / tiles.map(|(_, executions)| executions).sum::<f64>(), transfers))
    }
}

pub fn choose(dispatch: &Dispatch, options: &Options, effort: Effort) -> Result<Plan, Unsupported> {
    let ((graph, contraction), chip) = (analyse(dispatch, options)?, options.device.chip());
    let (mut best, mut first_refusal) = (None::<Ranked>, None);
    let trials = MAX_TRIALS * if effort == Effort::Thorough { 3 } else { 1 };
    // The tiles whose kernels have been compiled, once for each plan that was placed.
    let mut placed_tiles = Vec::new();
    for (promise, plan) in search(&graph, contraction.as_ref(), options, effort)?.into_iter().take(trials) {
        let tile = (plan.vector_loops.clone(), plan.core_tile.clone());
        if best.as_ref().is_some_and(|(rank, _)| promise > rank * WORTH_A_TRIAL) || placed_tiles.len() == MAX_PLACED {
            break;
        }
        if BTreeSet::from_iter(placed_tiles.iter().chain([&tile])).len() > MAX_KERNELS {
            continue;
        }
        let placed = Placed::new(dispatch, &plan, options).inspect(|_| placed_tiles.push(tile));
        match placed.and_then(|placed| placed.finish(options)) {
            Ok((tile_cycles, transfers)) => {
                let layout = Layout::new(&graph, contraction.as_ref(), &plan.vector_loops, &LoopSet::new(), options)?;
                let geometry = Geometry { layout: &layout, plan: &plan };
                let core = CoreCost::new(geometry, chip, true).corrected(geometry, tile_cycles);
                let cost = Cost::new(geometry, chip, core).with_transfers(&transfers);
                let (cycles, bottleneck) = (cost.cycles(Detail::EachColumn), cost.bottleneck());
                let rank = cost.rank(cycles, options);
                if best.as_ref().is_none_or(|&(known, _)| rank < known) {
                    best = Some((rank, Plan { predicted_cycles: cycles as u64, bottleneck, ..plan }));
                }
            }
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    best.map(|(_, plan)| plan).ok_or_else(|| first_refusal.unwrap_or(Unsupported("the search found no plan".into())))
}
