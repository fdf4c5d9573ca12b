//! Gives a scatter with a dynamic number of updates its dimensions back.
//!
//! ONNX's importer lists the updates in one row, and finds each one's coordinates by dividing its number. A static loop
//! is split where its indices' values say, but a dynamic one only by how they are spelled.

use std::collections::HashMap;

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain, Source};

use super::given::leads_to_position;
use crate::mlir::Value;
use crate::passes::prepare::formula::Formula;
use crate::passes::prepare::formula::site::Size;

/// A loop for each digit of the only one of `loops`, and an update's places and value in terms of those.
pub fn unflattened(
    f: &Formula<'_>,
    loops: &[usize],
    places: &[NodeId],
    value: NodeId,
) -> Option<(Vec<usize>, Vec<NodeId>, NodeId)> {
    let &[flat] = loops else { return None };
    let list = f.reads_of(&[value]).pop().map(|own| own.1.source.owner());
    let Size::Computed(count) = f.extent(flat).traced() else { return None };
    let inlined = |&term: &NodeId| f.inlined(term, |op| Some(op) == list || leads_to_position(op));
    let mut terms = Vec::from_iter(places.iter().map(inlined));
    terms.push(f.inlined(value, |op| Some(op) == list));

    let (all, mut digits, mut loops) = (f.cone(&terms, |_| false), Vec::new(), Vec::new());
    let of = |op: Plain, dividend: NodeId| {
        all.iter().find_map(|&own| f.operands_of(op, own).filter(|both| both[0] == dividend).map(|both| (own, both[1])))
    };
    let mut rest = Some(f.index(flat));
    while let Some(number) = rest {
        let (digit, base) = of(Plain::RemSI, number)?;
        let given =
            || f.as_read(base).filter(|own| own.source.r#type().is_index()).map(|own| Size::Computed(own.source));
        loops.insert(0, f.add_loop(f.known(base).map(Size::Fixed).or_else(given)?));
        digits.push((digit, f.index(loops[0])));
        rest = of(Plain::DivSI, number).filter(|own| own.1 == base).map(|own| own.0);
    }
    let mut terms = Vec::from_iter(terms.into_iter().map(|term| f.substitute(term, &digits)));
    let is_whole = factors(f, f.extents(&loops)) == factors(f, vec![Size::Computed(count)]);
    (is_whole && !f.loops_of(&terms).contains(&flat)).then_some(())?;
    terms.pop().map(|value| (loops, terms.into_iter().map(|place| plain_place(f, place)).collect(), value))
}

/// A place without its lookups in constants that only count, and without counting from the end where it cannot.
pub fn plain_place(f: &Formula<'_>, place: NodeId) -> NodeId {
    let counted = |id: NodeId| {
        let read = f.as_read(id).filter(|read| read.indices.len() == 1 && f.element(id) == Element::I64)?;
        let all = f.loops_over(read.source);
        let linear = f.linear(f.read(read.source, &f.indices(&all)))?;
        Some(f.apply_by(
            Plain::AddI,
            f.apply_by(Plain::MulI, read.indices[0], *linear.steps.get(&all[0])?),
            linear.constant,
        ))
    };
    let place = f.rewrite(place, |_, id| counted(id).unwrap_or(id));
    let is_natural = |id: NodeId| match (f.node(id).source, f.as_read(id)) {
        // A slice's offsets and sizes are never negative.
        (_, Some(read)) => {
            read.indices.is_empty()
                && read.source.r#type().is_index()
                && read.source.users().iter().any(|user| user.name() == "tensor.extract_slice")
        }
        (Source::Apply(op, _), _) => {
            matches!(op, Apply::Plain(Plain::AddI | Plain::MulI)) && f.element(id).bits() == 64
        }
        (source, _) => matches!(source, Source::Index(_)) || f.known(id).is_some_and(|value| value >= 0),
    };
    f.rewrite(place, |_, id| match f.node(id).source {
        Source::Apply(Apply::CompareInt(IntPredicate::Slt), both)
            if f.known(both[1]) == Some(0) && f.cone(&both[..1], |_| false).into_iter().all(is_natural) =>
        {
            f.integer(Element::I1, 0)
        }
        _ => id,
    })
}

/// The static part of a product, and how often each dynamic size is in it.
fn factors<'c>(f: &Formula<'c>, mut sizes: Vec<Size<'c>>) -> (i64, HashMap<Value<'c>, usize>) {
    let (mut fixed, mut dynamic) = (1i64, HashMap::new());
    while let Some(size) = sizes.pop() {
        match size {
            Size::Computed(own) if own.owner().name() == "arith.muli" => {
                sizes.extend(own.owner().operands().into_iter().map(Size::Computed))
            }
            Size::Computed(own) => match f.scalar(own).and_then(|term| f.known(term)) {
                Some(constant) => fixed = fixed.saturating_mul(constant),
                None => *dynamic.entry(own).or_default() += 1,
            },
            _ => fixed = fixed.saturating_mul(size.fixed().unwrap_or(0)),
        }
    }
    (fixed, dynamic)
}
