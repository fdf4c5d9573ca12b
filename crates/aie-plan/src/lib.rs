//! The search over tilings, and its cost model.
//!
//! [`plan`] searches a dispatch's tilings, and hands on the best one that `aie-compile` can compile.

mod attention;
mod cost;
mod memo;
mod offload;
mod search;
mod trial;

use aie_attention::Attention;
pub use aie_codegen::body_cycles;
use aie_compile::Compiled;
use aie_ir::Error;
use aie_ir::dispatch::Dispatch;
use aie_tile::Analysis;
pub use aie_tile::graph::identity;
pub use aie_tile::plan::{Bottleneck, Buffering, Plan, Spread};
pub use aie_tile::summary::{Kind, Summary, summarize};
pub use aie_tile::usual::{NOMINAL_EXTENT, dynamic_sizes};
pub use aie_tile::{Options, Precision, TilePipeline};
pub use cost::rates::stream_cycles;
pub use offload::require_profit;

use crate::search::Search;

/// Plans for a dispatch, best first by the cost model. Not all of them compile.
pub fn candidates(dispatch: &Dispatch, options: &Options) -> Result<Vec<Plan>, Error> {
    Ok(Search::new(&Analysis::of(dispatch, options)?)?.next_round()?.into_iter().map(|own| own.plan).collect())
}

/// The best plan that compiles, with its cycles predicted from its compiled code.
pub fn plan(dispatch: &Dispatch, options: &Options) -> Result<Plan, Error> {
    if let Some(attention) = Attention::of(dispatch) {
        return attention::plan(&attention, options);
    }
    let analysis = Analysis::of(dispatch, options)?;
    match plan_on_most_rows(dispatch, &analysis) {
        // Operands of different sizes cannot share a core's descriptors.
        Err(Error::DoesNotFit(reason)) if analysis.contraction.is_none() => {
            plan_again(dispatch, &Options { single_buffers: true, ..options.clone() }, reason)
        }
        other => other,
    }
}

fn plan_on_most_rows(dispatch: &Dispatch, analysis: &Analysis) -> Result<Plan, Error> {
    let options = &analysis.options;
    memo::plan_once(analysis, || match trial::choose(analysis) {
        // Each row of cores takes descriptors and channels of the memory tiles.
        Err(Error::DoesNotFit(reason)) => match options.device.with_rows(u32::from(options.device.rows() / 2)) {
            Ok(device) if options.device.rows() > 1 => {
                plan_again(dispatch, &Options { device, ..options.clone() }, reason)
            }
            _ => Err(Error::DoesNotFit(reason)),
        },
        other => other,
    })
}

/// Plans with more modest options. If they do not fit either, the first attempt's `reason` is the one to give.
fn plan_again(dispatch: &Dispatch, options: &Options, reason: String) -> Result<Plan, Error> {
    match Analysis::of(dispatch, options).and_then(|analysis| plan_on_most_rows(dispatch, &analysis)) {
        Err(Error::DoesNotFit(_)) => Err(Error::DoesNotFit(reason)),
        other => other,
    }
}

/// Compiles a dispatch by one of its plans, without MLIR.
pub fn compile(dispatch: &Dispatch, plan: &Plan, options: &Options, name: &str) -> Result<Compiled, Error> {
    aie_compile::compile(&Analysis::of(dispatch, options)?, plan, name)
}

/// The predicted cycles of a float contraction in block floating point, if the device has that and it is not in use.
///
/// It fails only for a bug.
pub fn cycles_with_bfp16(dispatch: &Dispatch, options: &Options) -> Result<Option<u64>, Error> {
    let lossy = Options { precision: Precision::Bfp16, ..options.clone() };
    let is_float = |analysis: Analysis| analysis.contraction.is_some_and(|own| own.sum.is_float());
    let applies = options.device.chip().has_block_floats()
        && !options.codegen().bfp16
        && Analysis::of(dispatch, &lossy).is_ok_and(is_float);
    match applies.then(|| plan(dispatch, &lossy)) {
        Some(Ok(plan)) => Ok(Some(plan.predicted_cycles)),
        Some(Err(bug @ Error::Bug(_))) => Err(bug),
        _ => Ok(None),
    }
}

/// The [`Options::passes`] with which a plan was compiled on trial.
pub fn passes(dispatch: &Dispatch, plan: &Plan, options: &Options) -> Option<u32> {
    match Attention::of(dispatch) {
        Some(_) => options.switches.then_some(1),
        None => Analysis::of(dispatch, options).ok()?.passes(plan),
    }
}
