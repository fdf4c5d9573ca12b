//! Reads that run backwards along a long dimension.
//!
//! A search would pass over all of it for each element. So the dimension is cut into blocks: each block is reversed,
//! and then their order.

use aie_ir::body::Plain;
use aie_ir::{Element, Scalar};

use super::gather::crooked_map;
use super::sources::is_fixed;
use super::{Budget, or_leave};
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, Read, Role, Statement};

/// A search up to this length is faster than the passes that a cut adds.
const SHORT_ROW: i64 = 256;
const BLOCK: i64 = 64;

/// A dimension of `length` that loop `along` reads from its end, but for the `skipped` elements there.
struct Backwards {
    dim: usize,
    along: usize,
    length: i64,
    skipped: i64,
}

pub fn rewrite(op: Op, budget: Budget) -> Result<Option<()>> {
    let f = &Formula::before(op);
    let (statement, reads) = or_leave!(crooked_map(f, op).filter(|_| !(budget.has_cpu && is_fixed(op))));
    let turns = or_leave!(reads.iter().map(|(_, read)| backward_dims(f, read)).collect::<Option<Vec<_>>>());
    or_leave!(f.search_length(statement.term).filter(|&length| length > SHORT_ROW));

    let mut pairs = Vec::new();
    for ((id, read), turns) in reads.into_iter().zip(turns) {
        let mut turned = Read { source: f.in_words(read.source)?, role: Role::Part, ..read };
        for Backwards { dim, along, length, skipped } in turns {
            turned.source = reversed(f, turned.source, dim, length)?;
            turned.indices[dim] = f.apply_by(Plain::AddI, f.index(along), skipped);
        }
        pairs.push((id, f.bits_as(f.add_read(turned), f.element(id))));
    }
    let term = f.substitute(statement.term, &pairs);
    f.site.replace(&[Some(f.write(&Statement { term, ..statement })?)]).map(Some)
}

/// The dimensions that no DMA can follow, if all of them are static and only count down.
fn backward_dims<'c>(f: &Formula<'c>, read: &Read<'c>) -> Option<Vec<Backwards>> {
    let (walks, sizes) = (f.walks(read), Size::all_of(read.source));
    let backwards = |dim: usize| {
        let (length, (least, most)) = (sizes[dim].fixed()?, f.range(read.indices[dim])?);
        let &[(along, -1)] = &Vec::from_iter(f.linear(read.indices[dim])?.steps)[..] else { return None };
        (least >= 0 && most < length).then_some(Backwards { dim, along, length, skipped: length - 1 - most })
    };
    (0..walks.len()).filter(|&dim| walks[dim].is_none()).map(backwards).collect()
}

fn reversed<'c>(f: &Formula<'c>, tensor: Value<'c>, dim: usize, length: i64) -> Result<Value<'c>> {
    if length <= SHORT_ROW {
        let loops = f.loops_over(tensor);
        let mut indices = f.indices(&loops);
        indices[dim] = f.apply(Plain::SubI, f.integer(Element::I64, length - 1), indices[dim]);
        return f.map(&loops, f.read_part(tensor, &indices));
    }
    let zero = Scalar::zero(f.element(f.read(tensor, &[])));
    let (cut, groups) = f.site.in_blocks(tensor, dim, Size::Fixed(BLOCK), zero)?;
    let blocks = (length + BLOCK - 1) / BLOCK;
    let turned = reversed(f, reversed(f, cut, dim + 1, BLOCK)?, dim, blocks)?;
    let mut spans = Span::all_of(tensor);
    spans[dim].offset = Size::Fixed(blocks * BLOCK - length);
    f.site.slice(f.site.collapse(turned, &groups)?, &spans)
}
