//! Reads that repeat each element of a dynamic dimension, as a nearest-neighbour resize by a whole factor does.
//!
//! A search would pass over all of that dimension for each element. A broadcast gives the same.

use aie_ir::body::NodeId;

use super::gather::crooked_map;
use super::trials::{MAX_CONSTANT, Trials};
use super::{Budget, or_leave};
use crate::error::Result;
use crate::mlir::Op;
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, Read, Role, Statement};

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let f = &Formula::before(op);
    let (statement, mut reads) = or_leave!(crooked_map(f, op));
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
fn stretch(f: &Formula<'_>, index: NodeId) -> Option<(usize, i64)> {
    let trials = Trials::new(f, index).filter(|own| f.extent(own.along).fixed().is_none())?;
    let (mut places, &(long, _)) = (trials.evaluator(f, trials.index)?, trials.extents.last()?);
    let factor = (1..=MAX_CONSTANT).find(|&at| places.at((long, at)) != Some(0)).filter(|&factor| factor > 1)?;
    let is_even = trials.extents.iter().all(|(_, extent)| extent % factor == 0);
    let repeats = is_even && trials.points().all(|point| places.at(point) == Some(point.1 / factor));
    repeats.then_some((trials.along, factor))
}

/// Fails the call where floats have rounded the extent, which takes over 2^24 elements.
pub fn quotient<'c>(f: &Formula<'c>, extent: Size<'c>, factor: i64) -> Result<Size<'c>> {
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
