//! Reads bodies, scalars and structured ops into terms.

use std::collections::{HashMap, HashSet};

use aie_ir::body::{Body, NodeId, Plain, Source};
use aie_ir::{Counter, Element, Expr, LoopKind, Operator};

use super::site::Size;
use super::{Formula, Read, Role, Statement, is_plain};
use crate::error::{Error, Result};
use crate::ir::body::{loop_kinds, read_terms};
use crate::ir::index::apply_map;
use crate::mlir::{Op, Value};

/// Bounds the recursion. No core has room for a longer body.
const MAX_OPERATIONS: usize = 512;

impl<'c> Formula<'c> {
    /// What the region of `op` yields, given terms for its arguments and for `linalg.index`.
    pub fn yielded(&self, op: Op<'c>, arguments: &[NodeId], loops: &[NodeId]) -> Option<Vec<NodeId>> {
        let block = op.body().ok()?;
        let known = block.arguments().into_iter().zip(arguments.iter().copied()).collect();
        self.terms_of(&block.ops().pop()?.operands(), Some(op), known, loops, is_worth_following)
    }

    pub fn scalar(&self, value: Value<'c>) -> Option<NodeId> {
        self.terms_of(&[value], None, HashMap::new(), &[], is_worth_following)?.pop()
    }

    /// The same, with the host's arithmetic spelled out too.
    pub fn spelled(&self, value: Value<'c>) -> Option<NodeId> {
        self.terms_of(&[value], None, HashMap::new(), &[], is_arithmetic)?.pop()
    }

    pub fn size(&self, size: Size<'c>) -> Option<NodeId> {
        match size {
            Size::Fixed(size) => Some(self.integer(Element::I64, size)),
            Size::Computed(value) => self.scalar(value),
            Size::Of(..) => None,
        }
    }

    /// The number of points of these loops.
    pub fn count(&self, loops: &[usize]) -> Result<NodeId> {
        let count = self.site.product(self.extents(loops))?;
        self.size(count).ok_or_else(|| Error::internal("a product of sizes is no scalar"))
    }

    fn terms_of(
        &self,
        roots: &[Value<'c>],
        region: Option<Op<'c>>,
        known: HashMap<Value<'c>, NodeId>,
        loops: &[NodeId],
        follows: fn(Op) -> bool,
    ) -> Option<Vec<NodeId>> {
        let (mut leaves, mut wanted) = (Vec::new(), roots.to_vec());
        let (mut pending, mut seen) = (roots.to_vec(), HashSet::new());
        while let Some(value) = pending.pop() {
            if !seen.insert(value) {
                continue;
            }
            (seen.len() < MAX_OPERATIONS && is_plain(value)).then_some(())?;
            let is_inside = |op: &Op<'c>| op.ancestors().any(|around| Some(around) == region);
            match value.defining_op() {
                Some(op) if op.name() == "tensor.extract" => {
                    is_plain(op.operand(0).ok()?).then_some(())?;
                    leaves.push(value);
                    wanted.extend(&op.operands()[1..]);
                    pending.extend(&op.operands()[1..]);
                }
                Some(op) if is_inside(&op) || follows(op) => {
                    let yields = op.blocks().into_iter().filter_map(|block| block.terminator());
                    pending.extend(yields.chain([op]).flat_map(Op::operands));
                }
                None if is_inside(&value.owner()) => return None,
                _ => leaves.push(value),
            }
        }
        let (body, ids) = read_terms(&leaves, &wanted).ok()?;
        let ids = wanted.into_iter().zip(ids).collect();
        let mut loader = Loader { formula: self, body: &body, leaves, ids, known, loops, copies: HashMap::new() };
        roots.iter().map(|root| loader.copy(loader.ids[root])).collect()
    }

    /// The indices at which a structured op takes each operand.
    pub(super) fn subscripts(&self, op: Op<'c>, loops: &[NodeId]) -> Option<Vec<Vec<NodeId>>> {
        let subscripts = |exprs: Vec<Expr>| exprs.iter().map(|expr| self.expression(expr, loops)).collect();
        maps(op)?.into_iter().map(subscripts).collect()
    }

    fn expression(&self, expr: &Expr, loops: &[NodeId]) -> Option<NodeId> {
        let (op, a, b) = match expr {
            Expr::Const(value) => return Some(self.integer(Element::I64, *value)),
            Expr::Counter(counter) => return loops.get(counter.0 as usize).copied(),
            Expr::Binary(Operator::Add, a, b) => (Plain::AddI, a, b),
            Expr::Binary(Operator::Mul, a, b) => (Plain::MulI, a, b),
            Expr::Binary(Operator::FloorDiv, a, b) => (Plain::FloorDivSI, a, b),
            _ => return None,
        };
        Some(self.apply(op, self.expression(a, loops)?, self.expression(b, loops)?))
    }

    /// An operand's element, or the operand itself if it is a scalar.
    pub(super) fn operand(&self, source: Value<'c>, indices: Vec<NodeId>, role: Role) -> Option<NodeId> {
        is_plain(source).then_some(())?;
        if source.r#type().shape().is_none() {
            self.scalar(source)
        } else {
            Some(self.add_read(Read { source, indices, role }))
        }
    }

    /// One for each result of a structured op.
    pub fn statements(&self, op: Op<'c>) -> Option<Vec<Statement>> {
        let (kinds, operands, maps) = (loop_kinds(op, &op.indexing_maps()?), op.operands(), maps(op)?);
        let inputs = operands.len().checked_sub(op.results().len()).filter(|_| op.result().is_ok())?;
        let new_loop = |at: usize| {
            let sizes =
                operands.iter().zip(&maps).rev().flat_map(|(&value, map)| Size::all_of(value).into_iter().zip(map));
            let sizes = sizes.filter(|(_, expr)| **expr == Counter(at as u32).into()).map(|(size, _)| size);
            Some(self.add_loop(sizes.min_by_key(|size| size.fixed().is_none())?))
        };
        let loops = (0..kinds.len()).map(new_loop).collect::<Option<Vec<_>>>()?;
        let indices = self.indices(&loops);
        let argument = |(at, subscripts): (usize, Vec<NodeId>)| {
            self.operand(operands[at], subscripts, at.checked_sub(inputs).map_or(Role::Whole, Role::Running))
        };
        let arguments =
            self.subscripts(op, &indices)?.into_iter().enumerate().map(argument).collect::<Option<Vec<_>>>()?;
        let statement = |(&place, term): (&NodeId, NodeId)| {
            let (kept, needed) = (self.loops_of(&[place]), self.loops_of(&[term]));
            let is_running = self.needs(term, place);
            let over: Vec<usize> =
                loops.iter().copied().filter(|at| !kept.contains(at) && (is_running || needed.contains(at))).collect();
            let is_reduced =
                |at: &usize| kinds[at - loops[0]] == LoopKind::Reduction || self.extent(*at) == Size::Fixed(1);
            let is_plain = |index: &NodeId| !matches!(self.node(*index).source, Source::Apply(..));
            let sizes = self.as_read(place).map(|read| Size::all_of(read.source)).unwrap_or_default();
            let covers = kept.len() >= sizes.iter().filter(|size| size.fixed() != Some(1)).count();
            (covers && over.iter().all(is_reduced) && self.operands(place).iter().all(is_plain)).then_some(Statement {
                place,
                term,
                over,
            })
        };
        arguments[inputs..].iter().zip(self.yielded(op, &arguments, &indices)?).map(statement).collect()
    }
}

/// For each operand of a structured op, its subscripts in terms of counters that stand for the loops.
pub(super) fn maps(op: Op) -> Option<Vec<Vec<Expr>>> {
    let exprs = |map: crate::mlir::Attr| {
        let map = map.affine_map()?;
        apply_map(map, &Vec::from_iter((0..map.dim_count() as u32).map(|at| Counter(at).into())))
    };
    op.indexing_maps()?.into_iter().map(exprs).collect()
}

pub fn is_arithmetic(op: Op) -> bool {
    ["arith.", "math.", "affine."].iter().any(|dialect| op.name().starts_with(dialect))
}

/// Whether an op outside a body is arithmetic on constants, or on elements of tensors, which the host must not fetch.
fn is_worth_following(op: Op) -> bool {
    let (mut pending, mut seen, mut is_constant) = (vec![op], HashSet::new(), true);
    while let Some(inner) = pending.pop() {
        if inner.name() == "tensor.extract" {
            return true;
        }
        if !is_arithmetic(inner) {
            is_constant = false;
        } else if seen.insert(inner.address()) {
            pending.extend(inner.operands().into_iter().map(Value::owner));
        }
    }
    is_constant
}

/// Copies a body into a formula.
struct Loader<'a, 'c> {
    formula: &'a Formula<'c>,
    body: &'a Body,
    /// What each of the body's arguments stands for.
    leaves: Vec<Value<'c>>,
    /// The nodes of the roots and of the leaves' indices.
    ids: HashMap<Value<'c>, NodeId>,
    known: HashMap<Value<'c>, NodeId>,
    loops: &'a [NodeId],
    copies: HashMap<NodeId, NodeId>,
}

impl Loader<'_, '_> {
    fn copy(&mut self, id: NodeId) -> Option<NodeId> {
        if let Some(&copy) = self.copies.get(&id) {
            return Some(copy);
        }
        let (formula, node) = (self.formula, self.body.node(id));
        let copy = match &node.source {
            Source::Index(at) => *self.loops.get(*at)?,
            Source::Constant(_) => formula.terms.borrow_mut().add(node.element, node.source.clone()),
            Source::Apply(op, operands) => {
                let operands = operands.iter().map(|&operand| self.copy(operand)).collect::<Option<Vec<_>>>()?;
                formula.typed(node.element, *op, &operands)
            }
            Source::Argument(at) => match (self.leaves[*at], self.leaves[*at].owner()) {
                (leaf, _) if self.known.contains_key(&leaf) => self.known[&leaf],
                (_, extract) if extract.name() == "tensor.extract" => {
                    let operands = extract.operands();
                    let indices = operands[1..].iter().map(|index| self.copy(self.ids[index]));
                    formula.read_part(operands[0], &indices.collect::<Option<Vec<_>>>()?)
                }
                (scalar, _) => formula.read(scalar, &[]),
            },
        };
        self.copies.insert(id, copy);
        Some(copy)
    }
}
