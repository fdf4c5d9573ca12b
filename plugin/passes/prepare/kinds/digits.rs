//! Gives a scatter with a dynamic number of updates its dimensions back.
//!
//! ONNX's importer lists the updates in one row, and finds each one's coordinates by dividing its number. A static loop
//! is split where its indices' values say, but a dynamic one only by how they are spelled.

use std::collections::HashMap;

use aie_ir::body::{NodeId, Op as Apply, Plain, Source};

use super::given::leads_to_position;
use crate::ir::scalar::{self, signed};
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
        let is_it = |own: &&NodeId| match f.node(**own).source {
            Source::Apply(applied, operands) => applied == Apply::Plain(op) && operands[0] == dividend,
            _ => false,
        };
        all.iter().find(is_it).map(|&own| (own, f.operands(own)[1]))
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
    let is_whole = factors(f.extents(&loops)) == factors(vec![Size::Computed(count)]);
    (is_whole && !f.loops_of(&terms).contains(&flat)).then_some(())?;
    terms.pop().map(|value| (loops, terms, value))
}

/// The static part of a product, and how often each dynamic size is in it.
fn factors(mut sizes: Vec<Size>) -> (i64, HashMap<Value, usize>) {
    let (mut fixed, mut dynamic) = (1i64, HashMap::new());
    while let Some(size) = sizes.pop() {
        match size {
            Size::Computed(own) if own.owner().name() == "arith.muli" => {
                sizes.extend(own.owner().operands().into_iter().map(Size::Computed))
            }
            Size::Computed(own) => match scalar::constant(own) {
                Some(constant) => fixed = fixed.saturating_mul(signed(constant)),
                None => *dynamic.entry(own).or_default() += 1,
            },
            _ => fixed = fixed.saturating_mul(size.fixed().unwrap_or(0)),
        }
    }
    (fixed, dynamic)
}
