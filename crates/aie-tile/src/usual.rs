//! What the planner takes a dispatch's dynamic sizes to be.

use aie_ir::dispatch::Dispatch;
use aie_ir::{Counter, Expr, Operator};

use crate::graph::Graph;

/// What a dynamic dimension of the caller's is taken to be.
pub const NOMINAL_EXTENT: i64 = 256;
/// About what a sentence gives a layer of a small model. A loop that has taken in others is planned for no more.
pub const USUAL_POINTS: i64 = 1 << 17;
/// A plan for less work would leave most cores idle when the sizes grow.
const LEAST_POINTS: i64 = 1 << 15;
const LEAST_EXTENT: i64 = 4;

/// Sizes with their values. Any other is nominal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usual(Vec<(Expr, i64)>);

/// The sizes to which [`Options::usual_sizes`](crate::Options::usual_sizes) gives values, in its order.
pub fn dynamic_sizes(dispatch: &Dispatch) -> impl Iterator<Item = &Expr> {
    dispatch.values.iter().flat_map(|value| &value.shape).filter(|size| size.constant().is_none())
}

impl Usual {
    pub(crate) fn of(dispatch: &Dispatch, graph: &Graph, values: &[i64]) -> Usual {
        // A difference of two sizes is zero only because both are nominal.
        let sizes =
            Usual(dynamic_sizes(dispatch).cloned().zip(values.iter().copied()).filter(|own| own.1 > 0).collect());
        let modest = |extent: &Expr| extent.constant().unwrap_or(sizes.value(extent, &[]).min(NOMINAL_EXTENT)).max(1);
        let points = graph.extents.iter().map(modest).fold(1, i64::saturating_mul);
        let planned = |extent: &Expr| {
            let others = points / modest(extent);
            // A dynamic reduction must be planned with several refills.
            let is_reduced = (0..graph.extents.len()).any(|at| graph.extents[at] == *extent && !graph.is_parallel(at));
            let least =
                if is_reduced { NOMINAL_EXTENT } else { (LEAST_POINTS / others).clamp(LEAST_EXTENT, NOMINAL_EXTENT) };
            let size = sizes.value(extent, &[]).clamp(least, (USUAL_POINTS / others).max(NOMINAL_EXTENT));
            // Tiles that were fitted to an odd guess would suit no real size.
            (extent.clone(), 1 << (size + size / 3).ilog2())
        };
        let dynamic = graph.extents.iter().filter(|extent| extent.constant().is_none());
        Usual(dynamic.map(planned).chain(sizes.0.iter().cloned()).collect())
    }

    /// With each of the loops' extents nominal, whatever it is made of.
    pub(crate) fn nominal(graph: &Graph) -> Usual {
        Usual(graph.extents.iter().map(|extent| (extent.clone(), NOMINAL_EXTENT)).collect())
    }

    /// A counter that is not listed is zero.
    pub fn value(&self, expr: &Expr, counters: &[(Counter, i64)]) -> i64 {
        let known = || self.0.iter().find(|(own, _)| own == expr).map(|&(_, value)| value);
        match expr {
            Expr::Const(value) => *value,
            Expr::Counter(counter) => counters.iter().find(|(own, _)| own == counter).map_or(0, |&(_, value)| value),
            // `Or` joins the two push constants of one size.
            Expr::Binary(operator, a, b) if *operator != Operator::Or => {
                known().unwrap_or_else(|| operator.apply(self.value(a, counters), self.value(b, counters)).unwrap_or(0))
            }
            _ => known().unwrap_or(NOMINAL_EXTENT),
        }
    }
}
