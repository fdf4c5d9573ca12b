//! Merges a reduction's neighbouring loops, so that one which is long only as a whole can be [split](super::split).

use aie_ir::body::NodeId;

use super::formula::site::Size;
use super::formula::{Formula, Read, Statement};
use super::split;
use crate::error::Result;
use crate::mlir::Op;

/// Fewer may be a norm's, which is one dispatch only while it is whole.
const LEAST_TERMS: i64 = 8193;

pub fn split_merged(op: Op, cores: i64) -> Result<()> {
    if op.name() != "linalg.generic" || !split::has_few_results(op, cores) {
        return Ok(());
    }
    let f = Formula::before(op);
    let Some([Statement { place, term, over }]) = f.statements(op).and_then(|all| <[_; 1]>::try_from(all).ok()) else {
        return Ok(());
    };
    let reads = f.reads_of(&[term]);
    let is_merged = |loops: &&[usize]| {
        f.points(loops).is_some_and(|terms| terms >= LEAST_TERMS)
            && reads.iter().all(|(id, read)| {
                start_of(&f, read, loops).is_some() || !f.loops_of(&[*id]).iter().any(|at| loops.contains(at))
            })
    };
    let runs = (2..=over.len()).rev().flat_map(|length| over.windows(length));
    let Some(loops) = runs.into_iter().find(is_merged).filter(|_| f.only_walks(&[term])) else { return Ok(()) };
    let flat = f.add_loop(f.site.product(f.extents(loops))?);
    let mut pairs: Vec<(NodeId, NodeId)> = Vec::new();
    for (id, mut read) in reads {
        let Some(start) = start_of(&f, &read, loops) else { continue };
        let mut groups: Vec<Vec<Size>> = Size::all_of(read.source).into_iter().map(|size| vec![size]).collect();
        groups.splice(start..start + loops.len(), [f.extents(loops)]);
        read.indices.splice(start..start + loops.len(), [f.index(flat)]);
        pairs.push((id, f.add_read(Read { source: f.site.collapse(read.source, &groups)?, ..read })));
    }
    let over = over.iter().copied().filter(|at| !loops.contains(at)).chain([flat]).collect();
    let merged = f.write(&Statement { place, term: f.substitute(term, &pairs), over })?;
    f.site.replace(&[Some(merged)])?;
    split::split(merged.owner(), cores)
}

/// The first of the dimensions that the loops cover, whole and in this order, if no other index has any of them.
fn start_of<'c>(f: &Formula<'c>, read: &Read<'c>, loops: &[usize]) -> Option<usize> {
    let start = read.indices.windows(loops.len()).position(|own| own == f.indices(loops))?;
    let others = [&read.indices[..start], &read.indices[start + loops.len()..]].concat();
    let is_whole = Size::all_of(read.source)[start..start + loops.len()] == f.extents(loops);
    (is_whole && !f.loops_of(&others).iter().any(|at| loops.contains(at))).then_some(start)
}
