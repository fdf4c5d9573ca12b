//! Finds out what a resize's index does along a dynamic dimension, by computing it for many sizes.
//!
//! Exporters spell that index in floats, each in its own way. Only arithmetic that cannot single out a size or an element
//! is tried: a chain of steps that each rise or fall with the loop, whose constants are small.

use aie_ir::body::{NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};

use crate::ir::scalar::signed;
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Evaluator, Formula, Read, to_float};

/// A larger constant could be a bound that no trial reaches.
pub const MAX_CONSTANT: i64 = 1024;
/// An index is tried with each size up to this, and with the long ones.
const SHORT_SIZE: u64 = 64;
const LONG_SIZES: [u64; 4] = [1000, 4099, 1 << 16, 1 << 20];
/// It is tried for this many elements at each end, unless there are more than an `f32` counts.
const ENDS: i64 = 2 * MAX_CONSTANT;
const EXACT_IN_FLOATS: i64 = 1 << 24;

/// An index of one loop, with the host's arithmetic spelled out.
pub struct Trials {
    pub along: usize,
    pub index: NodeId,
    /// The one dynamic size that the index and the loop's extent follow from.
    size: Option<NodeId>,
    /// The sizes to try, each with the extent that it gives.
    pub extents: Vec<(u64, i64)>,
}

impl Trials {
    pub fn new<'c>(f: &Formula<'c>, index: NodeId) -> Option<Trials> {
        let &[along] = &f.loops_of(&[index])[..] else { return None };
        let extent = match f.extent(along).traced() {
            Size::Fixed(extent) => return Some(Trials { along, index, size: None, extents: vec![(0, extent)] }),
            Size::Computed(extent) => f.spelled(extent)?,
            Size::Of(..) => return None,
        };
        let spelled = |(id, read): (NodeId, Read<'c>)| Some((id, f.spelled(read.source)?));
        let index = f.substitute(index, &f.reads_of(&[index]).into_iter().map(spelled).collect::<Option<Vec<_>>>()?);
        let [(size, _)] = f.reads_of(&[index, extent])[..] else { return None };
        let is_plain = f.cone(&[extent], |_| false).into_iter().all(|id| is_smooth(f, id));
        let mut extent = f.evaluator(extent, &[size]).filter(|_| is_plain && f.element(size) == Element::I64)?;
        let with_extent = |size: u64| Some((size, signed(extent.at(&[size])?)));
        let mut extents = (1..=SHORT_SIZE).chain(LONG_SIZES).map(with_extent).collect::<Option<Vec<_>>>()?;
        extents.retain(|&(_, extent)| extent <= EXACT_IN_FLOATS);
        Some(Trials { along, index, size: Some(size), extents })
    }

    /// Computes the index, or a variant of it, from a size and a position. `None` if the trials would not cover it.
    pub fn evaluator(&self, f: &Formula<'_>, index: NodeId) -> Option<Places> {
        let is_covered = self.size.is_none() || f.cone(&[index], |_| false).into_iter().all(|id| is_smooth(f, id));
        let unused = || f.integer(Element::I1, 0);
        let given = [self.size.unwrap_or_else(unused), f.index(self.along)];
        f.evaluator(index, &given).filter(|_| is_covered).map(Places)
    }

    /// Each size with each position to try. A static loop is tried whole.
    pub fn points(&self) -> impl Iterator<Item = (u64, i64)> {
        let ends = if self.size.is_some() { ENDS } else { i64::MAX };
        self.extents.iter().flat_map(move |&(size, extent)| {
            (0..extent.min(ends)).chain(ends.max(extent - ends)..extent).map(move |at| (size, at))
        })
    }
}

pub struct Places(Evaluator);

impl Places {
    pub fn at(&mut self, (size, position): (u64, i64)) -> Option<i64> {
        self.0.at(&[size, position as u64]).map(signed)
    }
}

fn is_smooth(f: &Formula<'_>, id: NodeId) -> bool {
    use Plain::{AddF, AddI, CeilDivSI, DivF, DivSI, DivUI, FloorDivSI, MulF, MulI, SubF, SubI};
    use Plain::{Ceil, ExtSI, FPToSI, Floor, MaxSI, MaximumF, MinSI, MinimumF, SIToFP, TruncI};
    let constant = |id: NodeId| f.evaluator(id, &[]).map(|mut own| own.at(&[]).map_or(f64::NAN, number));
    if constant(id).is_some_and(|value| value.is_nan() || value.abs() > MAX_CONSTANT as f64) {
        return false;
    }
    let Source::Apply(op, operands) = f.node(id).source else { return true };
    let moving = operands.iter().filter(|&&own| !f.loops_of(&[own]).is_empty()).count();
    let computes = [AddF, AddI, CeilDivSI, DivF, DivSI, DivUI, FloorDivSI, MulF, MulI, SubF, SubI];
    let rounds = [Ceil, ExtSI, FPToSI, Floor, MaxSI, MaximumF, MinSI, MinimumF, SIToFP, TruncI];
    match op {
        // Aligned corners make an exception of a single element.
        Apply::CompareFloat(_) => moving == 0 && constant(operands[1]).is_some_and(|with| with.abs() <= 1.0),
        Apply::Plain(Plain::Select) => moving == 0,
        Apply::Plain(op) => {
            moving < 2 && (computes.contains(&op) || rounds.contains(&op)) && f.element(id).bits() >= 32
        }
        Apply::CompareInt(_) => false,
    }
}

fn number(value: Scalar) -> f64 {
    if value.element.is_float() { to_float(value) } else { signed(value) as f64 }
}
