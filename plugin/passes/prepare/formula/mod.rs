//! Tensors as scalar terms of loop indices, in which the rewrites of `kinds` are written.
//!
//! A term may read a tensor at any other terms, so one form holds a generic, a gather, a reshape and a slice. Terms
//! never change, and a rewrite that gives up has left no trace. `write` turns a term back into generics whose operands
//! a DMA can follow.

mod evaluate;
mod linear;
mod load;
mod produce;
mod ramp;
mod search;
pub mod site;
mod write;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use aie_ir::body::{Body, IntPredicate, Node, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};
use aie_tile::graph::identity;
pub use evaluate::{Evaluator, from_float, to_float};
pub use load::is_arithmetic;
pub use produce::is_map;
use site::{Site, Size};

use crate::ir::scalar;
use crate::mlir::{Op, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A loop that is a whole index runs over all of that dimension.
    Whole,
    /// It may stop short.
    Part,
    /// The running value of the result at this position.
    Running(usize),
}

/// An element of a tensor, or a scalar that the host has.
#[derive(Clone, PartialEq)]
pub struct Read<'c> {
    pub source: Value<'c>,
    pub indices: Vec<NodeId>,
    pub role: Role,
}

impl Read<'_> {
    pub fn is_running(&self) -> bool {
        matches!(self.role, Role::Running(_))
    }
}

/// `place = term`, at each point of the loops of `place` and of `over`.
#[derive(Clone)]
pub struct Statement {
    /// The read of the running value.
    pub place: NodeId,
    pub term: NodeId,
    pub over: Vec<usize>,
}

struct Loop<'c> {
    extent: Size<'c>,
    /// Loops nest in the order of these. The halves of a split loop extend their parent's.
    path: Vec<usize>,
}

pub struct Formula<'c> {
    pub site: Site<'c>,
    loops: RefCell<Vec<Loop<'c>>>,
    /// `Source::Argument(i)` is `reads[i]`.
    terms: RefCell<Body>,
    reads: RefCell<Vec<Read<'c>>>,
}

impl<'c> Formula<'c> {
    /// What it writes goes before `op`.
    pub fn before(op: Op<'c>) -> Formula<'c> {
        Formula { site: Site(op), loops: RefCell::default(), terms: RefCell::default(), reads: RefCell::default() }
    }

    pub fn add_loop(&self, extent: Size<'c>) -> usize {
        let at = self.loops.borrow().len();
        self.loops.borrow_mut().push(Loop { extent, path: vec![at] });
        at
    }

    /// A new loop for each dimension.
    pub fn loops_over(&self, tensor: Value<'c>) -> Vec<usize> {
        Size::all_of(tensor).into_iter().map(|size| self.add_loop(size)).collect()
    }

    pub fn extent(&self, at: usize) -> Size<'c> {
        self.loops.borrow()[at].extent
    }

    pub fn extents(&self, loops: &[usize]) -> Vec<Size<'c>> {
        loops.iter().map(|&at| self.extent(at)).collect()
    }

    /// The number of points, if it is static.
    pub fn points(&self, loops: &[usize]) -> Option<i64> {
        loops.iter().try_fold(1i64, |points, &at| points.checked_mul(self.extent(at).fixed()?))
    }

    pub fn index(&self, at: usize) -> NodeId {
        self.terms.borrow_mut().add(Element::I64, Source::Index(at))
    }

    pub fn indices(&self, loops: &[usize]) -> Vec<NodeId> {
        loops.iter().map(|&at| self.index(at)).collect()
    }

    pub fn constant(&self, value: Scalar) -> NodeId {
        self.terms.borrow_mut().constant(value)
    }

    pub fn integer(&self, element: Element, value: i64) -> NodeId {
        self.constant(scalar::integer(element, value))
    }

    pub fn add_read(&self, read: Read<'c>) -> NodeId {
        let element = read.source.r#type().element().expect("a formula reads only what `is_plain` admits");
        let mut reads = self.reads.borrow_mut();
        let position = reads.iter().position(|known| *known == read).unwrap_or_else(|| {
            reads.push(read);
            reads.len() - 1
        });
        self.terms.borrow_mut().add(element, Source::Argument(position))
    }

    pub fn read(&self, source: Value<'c>, indices: &[NodeId]) -> NodeId {
        self.add_read(Read { source, indices: indices.to_vec(), role: Role::Whole })
    }

    pub fn read_part(&self, source: Value<'c>, indices: &[NodeId]) -> NodeId {
        self.add_read(Read { source, indices: indices.to_vec(), role: Role::Part })
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.terms.borrow().node(id).clone()
    }

    pub fn element(&self, id: NodeId) -> Element {
        self.terms.borrow().node(id).element
    }

    pub fn as_read(&self, id: NodeId) -> Option<Read<'c>> {
        if let Source::Argument(at) = self.node(id).source { Some(self.reads.borrow()[at].clone()) } else { None }
    }

    pub fn typed(&self, element: Element, op: Apply, operands: &[NodeId]) -> NodeId {
        self.terms.borrow_mut().apply(element, op, operands)
    }

    pub fn apply(&self, op: Plain, a: NodeId, b: NodeId) -> NodeId {
        self.typed(self.element(a), Apply::Plain(op), &[a, b])
    }

    /// `op` with a constant integer on its right.
    pub fn apply_by(&self, op: Plain, a: NodeId, b: i64) -> NodeId {
        match (op, b) {
            (Plain::AddI | Plain::ShL | Plain::ShRU, 0) | (Plain::MulI | Plain::DivSI, 1) => a,
            _ => self.apply(op, a, self.integer(self.element(a), b)),
        }
    }

    pub fn compare(&self, predicate: IntPredicate, a: NodeId, b: NodeId) -> NodeId {
        self.typed(Element::I1, Apply::CompareInt(predicate), &[a, b])
    }

    pub fn select(&self, condition: NodeId, chosen: NodeId, otherwise: NodeId) -> NodeId {
        match self.node(condition).source {
            Source::Constant(0) => otherwise,
            Source::Constant(_) => chosen,
            _ if chosen == otherwise => chosen,
            _ => self.typed(self.element(chosen), Apply::Plain(Plain::Select), &[condition, chosen, otherwise]),
        }
    }

    pub fn all(&self, conditions: impl IntoIterator<Item = NodeId>) -> NodeId {
        let is_open = |&condition: &NodeId| self.node(condition).source != Source::Constant(1);
        let all = conditions.into_iter().filter(is_open).reduce(|a, b| self.apply(Plain::And, a, b));
        all.unwrap_or_else(|| self.integer(Element::I1, 1))
    }

    /// A signed integer in another width.
    pub fn cast(&self, id: NodeId, target: Element) -> NodeId {
        match self.node(id) {
            Node { element, .. } if element == target => id,
            Node { source: Source::Apply(Apply::Plain(Plain::ExtSI), narrow), .. } => self.cast(narrow[0], target),
            Node { element, .. } if element.bits() < target.bits() => {
                self.typed(target, Apply::Plain(Plain::ExtSI), &[id])
            }
            _ => self.typed(target, Apply::Plain(Plain::TruncI), &[id]),
        }
    }

    /// The same bits as another type. They lose their highest, or gain zeros there.
    pub fn bits_as(&self, id: NodeId, target: Element) -> NodeId {
        let integer = |element: Element| match element {
            Element::F32 => Element::I32,
            Element::Bf16 | Element::F16 => Element::I16,
            own => own,
        };
        let convert = |op: Plain, id: NodeId, target: Element| match self.element(id) == target {
            true => id,
            false => self.typed(target, Apply::Plain(op), &[id]),
        };
        let own = self.element(id);
        if own == target {
            return id;
        }
        let resize = if own.bits() < target.bits() { Plain::ExtUI } else { Plain::TruncI };
        convert(Plain::Bitcast, convert(resize, convert(Plain::Bitcast, id, integer(own)), integer(target)), target)
    }

    /// What a term is computed from. For a read, that is its indices.
    pub fn operands(&self, id: NodeId) -> Vec<NodeId> {
        match self.node(id).source {
            Source::Apply(_, operands) => operands,
            Source::Argument(at) => self.reads.borrow()[at].indices.clone(),
            Source::Constant(_) | Source::Index(_) => Vec::new(),
        }
    }

    /// The two operands of a term, if it applies `op`.
    pub fn operands_of(&self, op: Plain, id: NodeId) -> Option<[NodeId; 2]> {
        let Source::Apply(applied, operands) = self.node(id).source else { return None };
        operands.try_into().ok().filter(|_| applied == Apply::Plain(op))
    }

    /// The terms that `roots` need, operands first, without looking behind those for which `stop` holds.
    pub fn cone(&self, roots: &[NodeId], stop: impl Fn(NodeId) -> bool) -> BTreeSet<NodeId> {
        let (mut seen, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if seen.insert(id) && !stop(id) {
                pending.extend(self.operands(id));
            }
        }
        seen
    }

    /// The outermost terms of which `find` makes something, with that, operands first.
    pub fn frontier<T>(&self, root: NodeId, find: impl Fn(NodeId) -> Option<T>) -> BTreeMap<NodeId, T> {
        let found = RefCell::new(BTreeMap::new());
        self.cone(&[root], |id| find(id).map(|own| found.borrow_mut().insert(id, own)).is_some());
        found.into_inner()
    }

    pub fn needs(&self, term: NodeId, part: NodeId) -> bool {
        self.cone(&[term], |_| false).contains(&part)
    }

    pub fn reads_of(&self, roots: &[NodeId]) -> Vec<(NodeId, Read<'c>)> {
        self.cone(roots, |_| false).into_iter().filter_map(|id| Some((id, self.as_read(id)?))).collect()
    }

    /// Whether a statement needs no running value but its own.
    pub fn stands_alone(&self, statement: &Statement) -> bool {
        self.reads_of(&[statement.term]).iter().all(|(id, read)| *id == statement.place || !read.is_running())
    }

    /// The op and the new term of a statement that lanes and steps may reorder.
    pub fn fold(&self, statement: &Statement) -> Option<(Plain, NodeId)> {
        let Source::Apply(Apply::Plain(op), operands) = self.node(statement.term).source else { return None };
        identity(op, self.element(statement.term))?;
        let term = operands.iter().copied().find(|&own| !self.needs(own, statement.place))?;
        (operands.contains(&statement.place) && self.stands_alone(statement)).then_some((op, term))
    }

    /// The loops that the terms vary with, outermost first.
    pub fn loops_of(&self, roots: &[NodeId]) -> Vec<usize> {
        let index = |id| if let Source::Index(at) = self.node(id).source { Some(at) } else { None };
        let mut loops: Vec<usize> = self.cone(roots, |_| false).into_iter().filter_map(index).collect();
        loops.sort_by_key(|&at| self.loops.borrow()[at].path.clone());
        loops
    }

    /// Copies a term, operands first. `change` gets each node and its copy, and gives what stands for it.
    pub fn try_rewrite<E>(
        &self,
        root: NodeId,
        mut change: impl FnMut(NodeId, NodeId) -> Result<NodeId, E>,
    ) -> Result<NodeId, E> {
        let mut copies = HashMap::new();
        for id in self.cone(&[root], |_| false) {
            let operands: Vec<NodeId> = self.operands(id).iter().map(|operand| copies[operand]).collect();
            let copy = match (self.node(id).source, self.as_read(id)) {
                (_, Some(read)) => self.add_read(Read { indices: operands, ..read }),
                (Source::Apply(Apply::Plain(Plain::Select), _), _) => {
                    self.select(operands[0], operands[1], operands[2])
                }
                (Source::Apply(op, _), _) => self.typed(self.element(id), op, &operands),
                _ => id,
            };
            copies.insert(id, change(id, copy)?);
        }
        Ok(copies[&root])
    }

    pub fn rewrite(&self, root: NodeId, mut change: impl FnMut(NodeId, NodeId) -> NodeId) -> NodeId {
        let Ok(copy) = self.try_rewrite::<std::convert::Infallible>(root, |id, copy| Ok(change(id, copy)));
        copy
    }

    /// The term with the second of each pair in place of the first.
    pub fn substitute(&self, root: NodeId, pairs: &[(NodeId, NodeId)]) -> NodeId {
        self.rewrite(root, |id, copy| pairs.iter().find(|pair| pair.0 == id).map_or(copy, |pair| pair.1))
    }

    /// The position of `digits` in row-major order. Each of `sizes` but the first is fixed or computed.
    pub fn linearize(&self, digits: &[NodeId], sizes: &[Size<'c>]) -> Option<NodeId> {
        let mut digits = digits.iter().zip(sizes).filter(|(_, size)| size.fixed() != Some(1));
        let Some((&first, _)) = digits.next() else { return Some(self.integer(Element::I64, 0)) };
        digits.try_fold(first, |high, (&digit, &size)| {
            let scaled = match size.fixed() {
                Some(size) => self.apply_by(Plain::MulI, high, size),
                None => self.apply(Plain::MulI, high, self.size(size)?),
            };
            Some(self.apply(Plain::AddI, scaled, digit))
        })
    }

    /// The inverse of [`Formula::linearize`].
    pub fn delinearize(&self, mut position: NodeId, sizes: &[Size]) -> Option<Vec<NodeId>> {
        let mut digits = vec![self.integer(Element::I64, 0); sizes.len()];
        let dims: Vec<usize> = (0..sizes.len()).filter(|&dim| sizes[dim].fixed() != Some(1)).collect();
        let Some((&first, others)) = dims.split_first() else { return Some(digits) };
        for &dim in others.iter().rev() {
            digits[dim] = self.apply_by(Plain::RemSI, position, sizes[dim].fixed()?);
            position = self.apply_by(Plain::DivSI, position, sizes[dim].fixed()?);
        }
        digits[first] = position;
        Some(digits)
    }
}

/// Whether a formula can read it: a scalar, or a ranked tensor that is not empty, of a type that cores have.
pub fn is_plain(value: Value) -> bool {
    let of = value.r#type();
    let is_plain_tensor = || {
        let is_stored_as_it_is = !of.is_memref() && !of.has_encoding() && !of.element_type().is_index();
        is_stored_as_it_is && of.shape().is_some_and(|sizes| !sizes.contains(&0))
    };
    of.element().is_some_and(|element| element.stored_bits() >= 8) && (of.element_type() == of || is_plain_tensor())
}
