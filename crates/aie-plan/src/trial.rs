//! Compiles the search's plans on trial, and prices each again with the cycles of its compiled code.

use std::collections::BTreeSet;

use aie_codegen::CALL_CYCLES;
use aie_compile::Compiled;
use aie_ir::Error;
use aie_ir::program::Step;
use aie_tile::usual::NOMINAL_EXTENT;
use aie_tile::{Analysis, Plan};

use crate::cost::Detail;
use crate::search::{Candidate, Search};

/// The plans that may be compiled, and their core tiles, each of which needs its own kernels.
const MAX_COMPILED: usize = 10;
const MAX_KERNELS: usize = 4;
/// The same for plans that turn out not to fit, before the dispatch goes to the CPU.
const MAX_FAILED: usize = 128;
const MAX_FAILED_KERNELS: usize = 16;
/// Once a plan compiles, another is tried only if it promises to take at most this share of the time.
const WORTH_A_TRIAL: f64 = 0.98;

/// The cycles of a core for each tile of the result.
fn tile_cycles(Compiled { design, notes, .. }: &Compiled) -> f64 {
    let (core, (_, code)) = (&design.cores[0], &notes.programs[0]);
    let steps = core.executions();
    let calls = steps.iter().filter(|(step, _)| matches!(step, Step::Compute(_))).zip(&code.compute_cycles);
    let calls = calls.filter(|&(_, &cycles)| cycles > 0);
    let busy: f64 = calls.map(|((_, executions), cycles)| executions * (cycles + CALL_CYCLES) as f64).sum();
    let result = design.dmas.iter().find(|dma| dma.tile == core.tile && dma.direction == aie_arch::Direction::Mm2s);
    let is_result = |buffer| result.is_some_and(|dma| dma.chain[0].buffer == buffer);
    let tiles = steps.iter().filter(|(step, _)| matches!(step, Step::Advance(buffer) if is_result(*buffer)));
    (busy + notes.stalls) / tiles.map(|(_, executions)| executions).sum::<f64>()
}

/// The vector loops and the core tile of each plan that has been tried.
#[derive(Default)]
struct Tried(Vec<(Vec<usize>, Vec<i64>)>);

impl Tried {
    fn add(&mut self, plan: &Plan) {
        self.0.push((plan.vector_loops.clone(), plan.core_tile.clone()));
    }

    fn kernels_with(&self, plan: &Plan) -> usize {
        let tiles = self.0.iter().map(|(loops, tile)| (loops, tile));
        BTreeSet::from_iter(tiles.chain([(&plan.vector_loops, &plan.core_tile)])).len()
    }
}

/// The predicted cycles, in proportion for dynamic extents that are all nominal. A chain scales them from there.
fn nominal_cycles(Candidate { layout, plan, .. }: &Candidate) -> u64 {
    let dynamic = layout.loops().filter(|&index| layout.work.graph.extents[index].constant().is_none());
    let scale: f64 = dynamic.map(|index| NOMINAL_EXTENT as f64 / layout.extents[index] as f64).product();
    (plan.predicted_cycles as f64 * scale).ceil() as u64
}

pub fn choose(analysis: &Analysis) -> Result<Plan, Error> {
    let mut search = Search::new(analysis)?;
    let (mut compiled, mut failed) = (Tried::default(), Tried::default());
    let (mut best, mut first_refusal) = (None::<Candidate>, None);
    let mut has_tried = true;
    while best.is_none() && std::mem::take(&mut has_tried) {
        for mut own in search.next_round()? {
            let is_beaten = best.as_ref().is_some_and(|best| own.rank > best.rank * WORTH_A_TRIAL);
            if is_beaten || compiled.0.len() == MAX_COMPILED || failed.0.len() == MAX_FAILED {
                break;
            }
            if compiled.kernels_with(&own.plan) > MAX_KERNELS || failed.kernels_with(&own.plan) > MAX_FAILED_KERNELS {
                continue;
            }
            has_tried = true;
            match aie_compile::compile(analysis, &own.plan, "trial") {
                Ok(result) => {
                    compiled.add(&own.plan);
                    own.core = own.core.corrected(own.geometry(), tile_cycles(&result));
                    let launch = aie_array::static_launch(&result.design, &result.payload);
                    own.traffic.iter_mut().for_each(|traffic| traffic.correct(analysis.options.device.chip(), &launch));
                    own.estimate(analysis, Detail::EachColumn);
                    log::debug!("compiled {}: {} cycles", own.plan, own.plan.predicted_cycles);
                    best = best.filter(|best| best.rank <= own.rank).or(Some(own));
                }
                Err(Error::DoesNotFit(reason)) => {
                    log::debug!("rejected {}: {reason}", own.plan);
                    failed.add(&own.plan);
                    first_refusal.get_or_insert(reason);
                }
                Err(Error::Unsupported(_)) if best.is_some() => break,
                Err(error) => return Err(error),
            }
        }
    }
    match (best, first_refusal) {
        (Some(best), _) => Ok(Plan { predicted_cycles: nominal_cycles(&best), ..best.plan }),
        (None, Some(reason)) => Err(Error::DoesNotFit(reason)),
        (None, None) => search.failure(),
    }
}
