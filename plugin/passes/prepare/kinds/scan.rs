//! Running sums, products, minima and maxima, and short scans by any other body.
//!
//! Each result is a reduction of the elements before it. A long row is cut into blocks, whose totals are scanned in
//! turn, so that the work for an element does not grow with the row.

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain};
use aie_tile::graph::identity;

use super::recurrence::MAX_STEPS;
use super::sources::is_fixed;
use super::{Budget, or_leave};
use crate::error::{Error, Result};
use crate::mlir::{Attr, Op, Value};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, Statement, is_plain};

/// A row up to this length takes one dispatch.
const SHORT_ROW: i64 = 256;
const BLOCK: i64 = 64;
/// A dynamic row is cut this often, which leaves 4,096 totals of 2^24 elements.
const DYNAMIC_CUTS: usize = 2;

struct Scan<'f, 'c> {
    formula: &'f Formula<'c>,
    op: Plain,
    dim: usize,
    neutral: aie_ir::Scalar,
}

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let is_scan = op.name() == "iree_linalg_ext.scan" && op.operands().into_iter().all(is_plain);
    let &[input, _, start] = &op.operands()[..] else { return Ok(None) };
    // IREE evaluates a scan of constants itself, and llvm-cpu cannot compile every masked reduction of them.
    or_leave!((!is_fixed(input.owner()) || !is_fixed(start.owner())).then_some(()));
    let (f, dim) =
        (&Formula::before(op), or_leave!(op.attr("dimension").and_then(Attr::integer).filter(|_| is_scan)) as usize);
    let is_inclusive = op.get("inclusive", Attr::boolean)?;
    let every = f.loops_over(input);
    let (all, mut loops) = (f.indices(&every), every.clone());
    let along = loops.remove(dim);
    let first = (!is_inclusive).then(|| f.read(start, &f.indices(&loops)));
    let result = match combiner(f, op) {
        Some(combine) => in_any_order(f, combine, input, first, &every, dim)?,
        None => or_leave!(in_order(f, op, first, &every, dim)?),
    };
    // The second result is the last element, unless the row has only one.
    let last = match f.extent(along).fixed() {
        _ if op.results()[1].users().is_empty() => None,
        Some(1) => Some(start),
        Some(length) => {
            Some(f.map(&loops, f.substitute(f.read(result, &all), &[(all[dim], f.integer(Element::I64, length - 1))]))?)
        }
        None => return Ok(None),
    };
    f.site.replace(&[Some(result), last]).map(Some)
}

/// The commutative op that is all of the body.
fn combiner<'c>(f: &Formula<'c>, op: Op<'c>) -> Option<Plain> {
    let [term, place] = [f.read(op.operand(0).ok()?, &[]), f.running(op.operand(2).ok()?, &[])];
    let statement = Statement { place, term: f.yielded(op, &[place, term], &[])?[0], over: Vec::new() };
    f.fold(&statement).filter(|own| own.1 == term).map(|own| own.0)
}

/// `first` is what a scan that is not inclusive starts from.
fn in_any_order<'c>(
    f: &Formula<'c>,
    op: Plain,
    input: Value<'c>,
    first: Option<NodeId>,
    loops: &[usize],
    dim: usize,
) -> Result<Value<'c>> {
    let all = f.indices(loops);
    let element = f.element(f.read(input, &all));
    // A sum of 16-bit floats is rounded once.
    let wide = if matches!(op, Plain::AddF | Plain::MulF) { Element::F32 } else { element };
    let convert =
        |op: Plain, term: NodeId, to| if wide == element { term } else { f.typed(to, Apply::Plain(op), &[term]) };
    let neutral = identity(op, wide).ok_or_else(|| Error::internal("a scan has no identity"))?;
    let terms = f.map(loops, convert(Plain::ExtF, f.read(input, &all), wide))?;
    let total = f.read(Scan { formula: f, op, dim, neutral }.of(terms, first.is_none(), DYNAMIC_CUTS)?, &all);
    let total = first.map_or(total, |first| f.apply(op, convert(Plain::ExtF, first, wide), total));
    f.map(loops, convert(Plain::TruncF, total, element))
}

/// Any other body, as a reduction that skips the steps beyond its own place.
fn in_order<'c>(
    f: &Formula<'c>,
    op: Op<'c>,
    first: Option<NodeId>,
    loops: &[usize],
    dim: usize,
) -> Result<Option<Value<'c>>> {
    let length = or_leave!(f.points(&loops[dim..=dim]).filter(|length| (2..=MAX_STEPS).contains(length)));
    let (input, step) = (op.operand(0)?, f.add_loop(Size::Fixed(length - 1)));
    let at =
        |index| f.read_part(input, &[&f.indices(&loops[..dim])[..], &[index], &f.indices(&loops[dim + 1..])].concat());
    let new = at(f.apply_by(Plain::AddI, f.index(step), first.is_none().into()));
    or_leave!(f.yielded(op, &[new, new], &[]));
    let place = f.running(f.map(loops, first.unwrap_or_else(|| at(f.integer(Element::I64, 0))))?, loops);
    let next = or_leave!(f.yielded(op, &[place, new], &[]))[0];
    let [own, other] = [loops[dim], step].map(|at| f.cast(f.index(at), Element::I32));
    let term = f.select(f.compare(IntPredicate::Slt, other, own), next, place);
    f.write(&Statement { place, term, over: vec![step] }).map(Some)
}

impl<'c> Scan<'_, 'c> {
    fn of(&self, input: Value<'c>, is_inclusive: bool, cuts: usize) -> Result<Value<'c>> {
        let (f, site, dim) = (self.formula, self.formula.site, self.dim);
        if Size::all_of(input)[dim].fixed().map_or(cuts == 0, |length| length <= SHORT_ROW) {
            let loops = f.loops_over(input);
            return f.map(&loops, self.within(input, &loops, dim, is_inclusive)?);
        }

        let (cut, groups) = site.in_blocks(input, dim, Size::Fixed(BLOCK), self.neutral)?;
        let loops: Vec<usize> = groups.concat().into_iter().map(|size| f.add_loop(size)).collect();
        let outer = [&loops[..=dim], &loops[dim + 2..]].concat();
        let totals = f.reduce(&outer, self.op, f.read(cut, &f.indices(&loops)), &[loops[dim + 1]])?;
        let before = self.of(f.map(&outer, totals)?, false, cuts.saturating_sub(1))?;
        let term =
            f.apply(self.op, f.read(before, &f.indices(&outer)), self.within(cut, &loops, dim + 1, is_inclusive)?);
        site.slice(site.collapse(f.map(&loops, term)?, &groups)?, &Span::all_of(input))
    }

    /// The scan along one dimension, as one reduction.
    fn within(&self, input: Value<'c>, loops: &[usize], dim: usize, is_inclusive: bool) -> Result<NodeId> {
        let f = self.formula;
        let (mut indices, earlier) = (f.indices(loops), f.add_loop(f.extent(loops[dim])));
        let [own, other] = [loops[dim], earlier].map(|at| f.cast(f.index(at), Element::I32));
        indices[dim] = f.index(earlier);
        let counts = f.compare(if is_inclusive { IntPredicate::Sle } else { IntPredicate::Slt }, other, own);
        f.reduce(loops, self.op, f.select(counts, f.read(input, &indices), f.constant(self.neutral)), &[earlier])
    }
}
