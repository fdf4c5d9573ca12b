//! Replaces a read with the term by which its tensor's producer computes that element.

use aie_ir::body::{NodeId, Plain};
use aie_ir::{Counter, Element, Expr, LoopKind};

use super::load::maps;
use super::site::{Size, Span};
use super::{Formula, Read, Role, is_plain};
use crate::ir::body::loop_kinds;
use crate::ir::place::{kept_dims, reassociation};
use crate::mlir::{DYNAMIC, Op, Value};

/// How many producers one term may take in.
const MAX_PRODUCERS: usize = 64;

/// Whether the op is a structured one without a reduction.
pub fn is_map(op: Op) -> bool {
    let maps = op.indexing_maps().filter(|_| op.name().starts_with("linalg.") && op.region_count() == 1);
    maps.is_some_and(|maps| !loop_kinds(op, &maps).contains(&LoopKind::Reduction))
}

impl<'c> Formula<'c> {
    /// The term with the producers that `admit` takes in place of their results, and theirs in turn.
    pub fn inlined(&self, mut root: NodeId, admit: impl Fn(Op<'c>) -> bool) -> NodeId {
        for _ in 0..MAX_PRODUCERS {
            let admitted = self.reads_of(&[root]).into_iter().filter(|(_, read)| admit(read.source.owner()));
            let Some(pair) = admitted.rev().find_map(|(id, read)| Some((id, self.produced(&read)?))) else { break };
            root = self.substitute(root, &[pair]);
        }
        root
    }

    /// A read, and then the same element in each tensor from which ops have only moved it.
    pub fn origins(&self, read: NodeId) -> impl Iterator<Item = NodeId> {
        let origin = |&id: &NodeId| self.produced(&self.as_read(id)?).filter(|&id| self.as_read(id).is_some());
        std::iter::successors(Some(read), origin).take(MAX_PRODUCERS)
    }

    pub fn produced(&self, read: &Read<'c>) -> Option<NodeId> {
        let (op, position) = read.source.definition().filter(|_| !read.is_running())?;
        let indices = &read.indices;
        let from = |operand: usize, indices: Vec<NodeId>, role| self.operand(op.operand(operand).ok()?, indices, role);
        match op.name() {
            "arith.constant" => Some(self.constant(op.attr("value")?.splat()?)),
            "tensor.cast" => from(0, indices.clone(), read.role),
            "tensor.from_elements" => {
                let at = self.known(self.linearize(indices, &Size::all_of(read.source))?)?;
                from(usize::try_from(at).ok()?, Vec::new(), read.role)
            }
            "tensor.expand_shape" => {
                let sizes = Size::all_of(read.source);
                let join = |group: Vec<usize>| {
                    let dims = group[0]..group[0] + group.len();
                    self.linearize(&indices[dims.clone()], &sizes[dims])
                };
                from(0, reassociation(op).ok()?.into_iter().map(join).collect::<Option<_>>()?, read.role)
            }
            "tensor.collapse_shape" => {
                let sizes = Size::all_of(op.operand(0).ok()?);
                let mut digits = vec![self.integer(Element::I64, 0); sizes.len()];
                for (group, &index) in reassociation(op).ok()?.iter().zip(indices) {
                    let dims = group[0]..group[0] + group.len();
                    digits[dims.clone()].copy_from_slice(&self.delinearize(index, &sizes[dims])?);
                }
                from(0, digits, read.role)
            }
            "tensor.extract_slice" => from(0, self.within(&Span::read(op)?, read.source, indices)?, Role::Part),
            "tensor.concat" => {
                let (dim, mut start) = (op.attr("dim")?.integer()? as usize, 0);
                let (least, most) = self.range(indices[dim])?;
                for (operand, part) in op.operands().into_iter().enumerate() {
                    let end = start + Size::all_of(part)[dim].fixed()?;
                    if start <= least && most < end {
                        let mut indices = indices.clone();
                        indices[dim] = self.apply_by(Plain::AddI, indices[dim], -start);
                        return from(operand, indices, Role::Part);
                    }
                    start = end;
                }
                None
            }
            "tensor.insert_slice" => {
                let spans = Span::read(op)?;
                let is_outside = |(span, &index): (&Span, &NodeId)| {
                    let ((least, most), offset) = (self.range(index)?, span.offset.fixed()?);
                    Some(most < offset || least > offset + (span.size.fixed()? - 1) * span.step.fixed()?)
                };
                if spans.iter().zip(indices).any(|pair| is_outside(pair) == Some(true)) {
                    return from(1, indices.clone(), read.role);
                }
                let inside = self.inside(&spans, read)?;
                from(0, kept(&spans, op.operand(0).ok()?)?.into_iter().map(|dim| inside[dim]).collect(), Role::Part)
            }
            "tensor.pad" => {
                let (lows, sizes) = (op.attr("static_low")?.integers()?, Size::all_of(op.operand(0).ok()?));
                let span = |(low, size)| (low != DYNAMIC).then(|| Span::new(low, size));
                let spans = lows.into_iter().zip(sizes).map(span).collect::<Option<Vec<_>>>()?;
                from(0, self.inside(&spans, read)?, Role::Part)
            }
            _ if is_map(op) => self.mapped(op, position, read),
            _ => None,
        }
    }

    fn mapped(&self, op: Op<'c>, position: usize, read: &Read<'c>) -> Option<NodeId> {
        let (operands, maps) = (op.operands(), maps(op)?);
        let written = &maps[operands.len() - op.results().len() + position];
        let is_whole = |(expr, size): (&Expr, Size)| matches!(expr, Expr::Counter(_)) || size == Size::Fixed(1);
        written.iter().zip(Size::all_of(read.source)).all(is_whole).then_some(())?;
        let index = |at: usize| Some(read.indices[written.iter().position(|expr| *expr == Counter(at as u32).into())?]);
        let loops = (0..loop_kinds(op, &op.indexing_maps()?).len()).map(index).collect::<Option<Vec<_>>>()?;
        let arguments = operands.into_iter().zip(self.subscripts(op, &loops)?);
        let arguments = arguments.map(|(source, indices)| self.operand(source, indices, read.role));
        self.yielded(op, &arguments.collect::<Option<Vec<_>>>()?, &loops)?.get(position).copied()
    }

    /// The sizes of a slice, from its spans.
    pub fn kept_sizes(&self, spans: &[Span<'c>], slice: Value<'c>) -> Option<Vec<Size<'c>>> {
        Some(kept(spans, slice)?.into_iter().map(|dim| spans[dim].size).collect())
    }

    /// Where the element of a slice at `indices` lies in the whole.
    pub fn within(&self, spans: &[Span<'c>], slice: Value<'c>, indices: &[NodeId]) -> Option<Vec<NodeId>> {
        let mut places = spans.iter().map(|span| self.size(span.offset)).collect::<Option<Vec<_>>>()?;
        for (dim, &index) in kept(spans, slice)?.into_iter().zip(indices) {
            let steps = self.apply_by(Plain::MulI, index, spans[dim].step.fixed()?);
            places[dim] = spans[dim].offset.fixed().map_or_else(
                || self.apply(Plain::AddI, steps, places[dim]),
                |offset| self.apply_by(Plain::AddI, steps, offset),
            );
        }
        Some(places)
    }

    /// A read's indices relative to a box, if they never leave it.
    fn inside(&self, spans: &[Span<'c>], read: &Read<'c>) -> Option<Vec<NodeId>> {
        let relative = |((span, &index), size): ((&Span<'c>, &NodeId), Size<'c>)| {
            if size.fixed().is_none() && *span == Span::new(0, size.traced()) {
                return Some(index);
            }
            let ((least, most), offset) = (self.range(index)?, span.offset.fixed()?);
            (span.step == Size::Fixed(1) && offset <= least && most < offset + span.size.fixed()?)
                .then(|| self.apply_by(Plain::AddI, index, -offset))
        };
        spans.iter().zip(&read.indices).zip(Size::all_of(read.source)).map(relative).collect()
    }
}

/// The spans that are dimensions of `slice`, which may lack some of size 1.
fn kept(spans: &[Span], slice: Value) -> Option<Vec<usize>> {
    let shape = slice.r#type().shape().filter(|_| is_plain(slice))?;
    let sizes: Vec<i64> = spans.iter().map(|span| span.size.fixed().unwrap_or(DYNAMIC)).collect();
    let exprs: Vec<Expr> = sizes.iter().map(|&size| size.into()).collect();
    kept_dims(&exprs, shape.len(), &|dim, kept| sizes[dim] == shape[kept])
}
