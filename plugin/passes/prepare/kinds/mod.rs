//! Rewrites each kind of op that no dispatch on the NPU could hold into maps, reductions and contractions that one can.

mod argmax;
mod concat;
mod digits;
mod fft;
mod fills;
mod folds;
mod front;
mod gather;
mod given;
mod idle;
mod interleave;
mod joins;
mod odd_rows;
mod positions;
mod recurrence;
mod repeats;
mod resample;
mod reversal;
mod scan;
mod scatter;
mod siblings;
mod sources;
mod stretch;
mod tiles;
mod trials;
mod updates;
mod windows;
mod winograd;

use aie_ir::LoopKind;
pub use fills::spell_elements;
pub use idle::skip_idle_results;
pub use siblings::{is_alone, turn_weights};
pub use sources::is_fixed;

use super::formula::Formula;
use super::formula::site::Site;
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::Op;
use crate::passes::Unit;

/// The array makes this many comparisons in about the time of a command.
const CHEAP_SEARCH: i64 = 1 << 22;
/// With more comparisons than this for each element, the CPU's gather is the faster.
const SHORT_SEARCH: i64 = 64;
/// This many take a tenth of a second.
const LONGEST_SEARCH: i64 = 1 << 33;
/// What a dynamic number of elements is taken to be.
const NOMINAL_POINTS: i64 = 1 << 20;

#[derive(Clone, Copy)]
struct Budget {
    has_cpu: bool,
}

impl Budget {
    /// Whether `points` searches of this length may run on the NPU. `None` is a dynamic number.
    fn allows(self, points: Option<i64>, length: Option<i64>) -> bool {
        let work = length.map(|length| length.saturating_mul(points.unwrap_or(NOMINAL_POINTS)));
        work.map_or(!self.has_cpu, |work| work <= LONGEST_SEARCH) || length.is_some_and(|length| length <= SHORT_SEARCH)
    }

    /// Whether they also cost less than a cut in the chain and the CPU's time.
    fn favours(self, points: Option<i64>, length: Option<i64>) -> bool {
        let is_cheap = |length: i64| {
            length <= SHORT_SEARCH || points.is_some_and(|points| points.saturating_mul(length) <= CHEAP_SEARCH)
        };
        self.allows(points, length) && (!self.has_cpu || length.is_some_and(is_cheap))
    }
}

/// Gives `None` for an op that it leaves alone. It may erase the op and those before it, but none after it.
type Rewrite = for<'c> fn(Op<'c>, Budget) -> Result<Option<()>>;

/// Each looks through ops that the later ones would rewrite.
const REWRITES: [Rewrite; 21] = [
    tiles::rewrite,
    winograd::rewrite,
    scatter::rewrite,
    fills::rewrite,
    fills::generalize_pooling,
    positions::rewrite,
    odd_rows::rewrite,
    interleave::take_lane,
    interleave::join_lanes,
    concat::choose_parts,
    concat::copy_runs,
    repeats::rewrite,
    argmax::rewrite,
    scan::rewrite,
    folds::rewrite,
    fft::rewrite,
    reversal::rewrite,
    stretch::rewrite,
    resample::rewrite,
    windows::rewrite,
    gather::rewrite,
];

/// Leaves a rewrite without a change, where an option is empty.
macro_rules! or_leave {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}
use or_leave;

pub fn rewrite(function: Op, unit: &Unit) -> Result<()> {
    let (budget, mut changed) = (Budget { has_cpu: unit.options.cpu_fallback }, false);
    let checks =
        || function.children_named("cf.assert").into_iter().try_for_each(|op| positions::assert_on_host(op).map(drop));
    checks()?;
    for rewrite in REWRITES {
        for op in loose_ops(function) {
            changed |= rewrite(op, budget)?.is_some();
        }
    }
    // A size may have passed through a scatter.
    checks()?;
    if changed || front::has_checks(function) {
        unit.runner.run(function, "resolve-shaped-type-result-dims, canonicalize")?;
        front::gather_checks(function);
    }
    if function.region_count() == 1 && !function.blocks().is_empty() {
        unit.runner.run(function, "cse")?;
        siblings::join(function)?;
    }
    Ok(())
}

/// Rewrites a reduction that lanes and steps cannot take: one with an idle loop, or whose order matters.
pub fn spell_reduction(op: Op) -> Result<()> {
    if op.name() != "linalg.generic" || !read_generic(op).is_ok_and(|own| own.loops.contains(&LoopKind::Reduction)) {
        return Ok(());
    }
    // IREE can then fold what reads its initial value.
    if skip_idle_results(op) && op.is_unused() {
        return Site(op).replace(&[]);
    }
    let f = &Formula::before(op);
    let Some(statements) = f.statements(op) else { return Ok(()) };
    match idle::drop_idle_loops(f, &statements)? {
        Some(()) => Ok(()),
        None => recurrence::write_out(f, &statements),
    }
}

/// The ops on tensors that IREE has yet to put into dispatches.
pub fn loose_ops(parent: Op) -> Vec<Op> {
    let own = |op| match op {
        op if ["scf.for", "scf.if", "scf.while", "scf.index_switch"].contains(&Op::name(op)) => loose_ops(op),
        op if op.results().iter().any(|result| result.r#type().shape().is_some()) => vec![op],
        _ => Vec::new(),
    };
    parent.children().into_iter().flat_map(own).collect()
}
