//! Reads that repeat each element of a dynamic dimension, as a nearest-neighbour resize by a whole factor does.
//!
//! A search would pass over all of that dimension for each element. A broadcast gives the same.

use aie_ir::body::{NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};

use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::scalar::signed;
use crate::mlir::Op;
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, Read, Role, Statement, to_float};
use crate::passes::prepare::scalars::has_extract;

const MAX_FACTOR: i64 = 1024;
/// An index is tried with each size up to this, and with the long ones.
const SHORT_SIZE: u64 = 64;
const LONG_SIZES: [u64; 3] = [1000, 4099, 1 << 16];
/// It is tried for this many elements at each end, unless there are more than an `f32` counts.
const ENDS: i64 = 2 * MAX_FACTOR;
const EXACT_IN_FLOATS: i64 = 1 << 24;

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    or_leave!((op.name() == "linalg.generic" && has_extract(op)).then_some(()));
    let f = &Formula::before(op);
    let [statement] = or_leave!(f.statements(op).and_then(|all| <[Statement; 1]>::try_from(all).ok()));
    let mut reads = f.reads_of(&[statement.term]);
    reads.retain(|(_, read)| !f.is_walk(read));
    let (id, read) = or_leave!(reads.pop().filter(|_| reads.is_empty()));
    let stretches = Vec::from_iter(read.indices.iter().map(|&index| stretch(f, index)));
    let straight = |(own, &index): (&Option<(usize, i64)>, &NodeId)| own.map_or(index, |(along, _)| f.index(along));
    let indices = Vec::from_iter(stretches.iter().zip(&read.indices).map(straight));
    let rest = f.add_read(Read { indices: indices.clone(), ..read });
    or_leave!((indices != read.indices && f.only_walks(&f.split_loops(&[rest], 0))).then_some(()));

    let group = |(own, size): (&Option<(usize, i64)>, _)| match *own {
        Some((along, factor)) => Ok(vec![quotient(f, f.extent(along), factor)?, Size::Fixed(factor)]),
        None => Ok(vec![size]),
    };
    let groups = stretches.iter().zip(Size::all_of(read.source)).map(group).collect::<Result<Vec<_>>>()?;
    let loops = Vec::from_iter(groups.iter().map(|group| Vec::from_iter(group.iter().map(|&size| f.add_loop(size)))));
    let element = f.read_part(read.source, &Vec::from_iter(loops.iter().map(|own| f.index(own[0]))));
    let source = f.site.collapse(f.map(&loops.concat(), element)?, &groups)?;
    // Any other dynamic loop or dimension may be longer than its partner, and then needs a slice.
    let is_static = |dim: usize| groups[dim][0].fixed().and(f.points(&f.loops_of(&[indices[dim]]))).is_some();
    let is_whole = (0..groups.len()).all(|dim| stretches[dim].is_some() || is_static(dim));
    let role = if is_whole { Role::Whole } else { read.role };
    let term = f.substitute(statement.term, &[(id, f.add_read(Read { source, indices, role }))]);
    f.site.replace(&[Some(f.write(&Statement { term, ..statement })?)]).map(Some)
}

/// The dynamic loop and the factor, if the index is the first divided by the second.
///
/// Exporters spell that in floats, each in its own way. So the index is tried out, if it has no choice in it that could
/// single out a size or an element.
fn stretch<'c>(f: &Formula<'c>, index: NodeId) -> Option<(usize, i64)> {
    let &[along] = &f.loops_of(&[index])[..] else { return None };
    let Size::Computed(extent) = f.extent(along).traced() else { return None };
    let spelled = |(id, read): (NodeId, Read<'c>)| Some((id, f.spelled(read.source)?));
    let index = f.substitute(index, &f.reads_of(&[index]).into_iter().map(spelled).collect::<Option<Vec<_>>>()?);
    let extent = f.spelled(extent)?;
    let [(size, _)] = f.reads_of(&[index, extent])[..] else { return None };
    let is_smooth = f.cone(&[index, extent], |_| false).into_iter().all(|id| has_no_choice(f, id));
    (is_smooth && f.element(size) == Element::I64).then_some(())?;

    let (mut index, mut extent) = (f.evaluator(index, &[size, f.index(along)])?, f.evaluator(extent, &[size])?);
    let mut place = |size: u64, at: i64| index.at(&[size, at as u64]).map(signed);
    let factor = (1..=MAX_FACTOR).find(|&at| place(LONG_SIZES[0], at) != Some(0)).filter(|&factor| factor > 1)?;
    let repeats = |size: u64| {
        extent.at(&[size]).map(signed).is_some_and(|extent| {
            let mut ends = (0..extent.min(ENDS)).chain(ENDS.max(extent - ENDS)..extent);
            extent > EXACT_IN_FLOATS || (extent % factor == 0 && ends.all(|at| place(size, at) == Some(at / factor)))
        })
    };
    (1..=SHORT_SIZE).chain(LONG_SIZES).all(repeats).then_some((along, factor))
}

fn has_no_choice(f: &Formula<'_>, id: NodeId) -> bool {
    use Plain::{AddF, AddI, CeilDivSI, DivF, DivSI, DivUI, FloorDivSI, MulF, MulI, SubF, SubI};
    use Plain::{Ceil, ExtSI, FPToSI, Floor, MaxSI, MaximumF, MinSI, MinimumF, SIToFP, TruncI};
    // A large constant could be a bound that no trial reaches.
    let is_small = |own: Scalar| {
        let value = if own.element.is_float() { to_float(own) } else { signed(own) as f64 };
        value.abs() <= MAX_FACTOR as f64
    };
    if f.evaluator(id, &[]).is_some_and(|mut constant| !constant.at(&[]).is_some_and(is_small)) {
        return false;
    }
    let Source::Apply(op, _) = f.node(id).source else { return true };
    let computes = [AddF, AddI, CeilDivSI, DivF, DivSI, DivUI, FloorDivSI, MulF, MulI, SubF, SubI];
    let rounds = [Ceil, ExtSI, FPToSI, Floor, MaxSI, MaximumF, MinSI, MinimumF, SIToFP, TruncI];
    computes.into_iter().chain(rounds).any(|own| op == Apply::Plain(own)) && f.element(id).bits() >= 32
}

/// Fails the call where floats have rounded the extent, which takes over 2^24 elements.
fn quotient<'c>(f: &Formula<'c>, extent: Size<'c>, factor: i64) -> Result<Size<'c>> {
    let quotient = f.site.ops("index", |names| {
        let [extent, factor] = [extent, Size::Fixed(factor)].map(|size| names.index(size));
        format!(
            "%result = arith.divui {extent}, {factor} : index
             %product = arith.muli %result, {factor} : index
             %is_whole = arith.cmpi eq, %product, {extent} : index
             cf.assert %is_whole, \"a resized dimension is too long for the floats that give its size\""
        )
    })?;
    Ok(Size::Computed(quotient))
}
