//! A short reduction whose terms may not be reordered, such as Horner's rule. Its steps are written out as maps.

use aie_ir::Element;
use aie_ir::body::NodeId;

use crate::error::Result;
use crate::passes::prepare::formula::{Formula, Statement};
use crate::passes::prepare::oversize::PART_INPUTS;

/// Every few steps are a dispatch, so a long one is left to the CPU.
pub const MAX_STEPS: i64 = 64;

pub fn write_out(f: &Formula, statements: &[Statement]) -> Result<()> {
    let (over, terms) = (&statements[0].over, Vec::from_iter(statements.iter().map(|own| own.term)));
    let is_ordered = |own: &Statement| own.term != own.place && f.fold(own).is_none();
    let is_due =
        statements.iter().any(is_ordered) && statements.iter().all(|own| own.over == *over) && !over.is_empty();
    let Some(steps) = f.points(over).filter(|&steps| steps <= MAX_STEPS && is_due && f.only_walks(&terms)) else {
        return Ok(());
    };
    let is_stepped = |id: &NodeId| f.loops_of(&[*id]).iter().any(|at| over.contains(at));
    let (stepped, kept): (Vec<NodeId>, Vec<_>) =
        f.reads_of(&terms).into_iter().map(|read| read.0).partition(is_stepped);
    let steps_in_a_map = (PART_INPUTS.saturating_sub(kept.len()) / stepped.len().max(1)).max(1) as i64;

    let in_rows = stepped.iter().map(|&read| Ok((read, with_steps_outermost(f, read, over)?)));
    let in_rows = in_rows.collect::<Result<Vec<_>>>()?;
    let terms = Vec::from_iter(terms.into_iter().map(|term| f.substitute(term, &in_rows)));

    let mut states = Vec::from_iter(statements.iter().map(|own| f.initial(own.place)));
    let mut results = Vec::new();
    for step in 0..steps {
        let places = statements.iter().map(|own| own.place).zip(states);
        let pairs = Vec::from_iter(places.chain(indices_at(f, over, step)));
        states = terms.iter().map(|&term| f.substitute(term, &pairs)).collect();
        if (step + 1) % steps_in_a_map == 0 || step + 1 == steps {
            results.clear();
            for (state, statement) in states.iter_mut().zip(statements) {
                let tensor = f.overwrite(statement.place, *state)?;
                *state = f.read(f.site.barrier(tensor)?, &f.operands(statement.place));
                results.push(Some(tensor));
            }
        }
    }
    f.site.replace(&results)
}

/// A step would otherwise take a column, which gives DRAM runs of one element.
fn with_steps_outermost(f: &Formula, read: NodeId, over: &[usize]) -> Result<NodeId> {
    let is_column = f.operands(read).last().is_some_and(|&last| f.loops_of(&[last]).iter().all(|at| over.contains(at)));
    let (steps, others): (Vec<usize>, Vec<usize>) = f.loops_of(&[read]).into_iter().partition(|at| over.contains(at));
    if !is_column || others.is_empty() {
        return Ok(read);
    }
    let loops = [steps, others].concat();
    Ok(f.read(f.site.barrier(f.map(&loops, read)?)?, &f.indices(&loops)))
}

/// Each loop's index, with its value at this step.
fn indices_at(f: &Formula, loops: &[usize], step: i64) -> Vec<(NodeId, NodeId)> {
    let points = |loops: &[usize]| f.points(loops).unwrap_or(1);
    let value = |at: usize| f.integer(Element::I64, step % points(&loops[at..]) / points(&loops[at + 1..]));
    (0..loops.len()).map(|at| (f.index(loops[at]), value(at))).collect()
}
