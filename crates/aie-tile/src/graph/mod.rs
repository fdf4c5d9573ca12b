//! A dispatch as one scalar expression over one set of loops.
//!
//! Every generic that only maps is inlined into its users, and every tensor is described by a stride for each loop. A
//! transposed operand, a broadcast and a convolution's window then differ only in their strides, and what remains to
//! tell dispatches apart is their reductions.

mod blocks;
mod build;
mod coalesce;
pub mod contraction;

pub use build::MAX_INDEX_EXTENT;
mod pieces;
mod range;

use std::collections::{BTreeMap, BTreeSet};

use aie_ir::body::{Body, NodeId, Plain, Source};
use aie_ir::{Element, Expr, Scalar};

pub type LoopSet = BTreeSet<usize>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub extents: Vec<Expr>,
    pub values: Vec<Value>,
    /// `Source::Argument(i)` is the element of `values[i]` at the present point of the loops.
    pub terms: Body,
    /// Each comes after those whose results it reads.
    pub reductions: Vec<Reduction>,
    pub outputs: Vec<(usize, NodeId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub element: Element,
    /// In elements, for each loop that it varies with. A temporary's are all zero, unless it mirrors a tensor.
    pub strides: BTreeMap<usize, Expr>,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Input {
        binding: u32,
        byte_offset: Expr,
    },
    Constant(Vec<u8>),
    Output {
        binding: u32,
        byte_offset: Expr,
    },
    Temporary,
    /// Ones within the dynamic extent of its one loop, and zeros beyond.
    Mask,
}

/// `values[result]` starts at `start` and combines `term` by `op` at every point of the loops `over`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub result: usize,
    pub start: Scalar,
    pub op: Plain,
    pub term: NodeId,
    pub over: LoopSet,
}

impl Value {
    pub fn temporary(element: Element, loops: &LoopSet) -> Value {
        Value { element, strides: loops.iter().map(|&index| (index, Expr::Const(0))).collect(), role: Role::Temporary }
    }

    /// A constant vector of i32 along one loop.
    pub fn along(index: usize, elements: impl Iterator<Item = i32>) -> Value {
        let role = Role::Constant(elements.flat_map(i32::to_le_bytes).collect());
        Value { element: Element::I32, strides: BTreeMap::from([(index, Expr::Const(1))]), role }
    }

    pub fn has(&self, index: usize) -> bool {
        self.strides.contains_key(&index)
    }

    pub fn has_strides(&self) -> bool {
        self.strides.values().any(|stride| stride.constant() != Some(0))
    }

    pub fn loops(&self) -> LoopSet {
        self.strides.keys().copied().collect()
    }
}

impl Graph {
    /// Adds a value, and gives the term that reads it.
    pub fn add_value(&mut self, value: Value) -> (usize, NodeId) {
        let (index, element) = (self.values.len(), value.element);
        self.values.push(value);
        (index, self.terms.add(element, Source::Argument(index)))
    }

    pub fn constant_bytes(&self) -> usize {
        self.values.iter().map(|value| if let Role::Constant(data) = &value.role { data.len() } else { 0 }).sum()
    }

    pub fn add_loop(&mut self, extent: Expr) -> usize {
        self.extents.push(extent);
        self.extents.len() - 1
    }

    /// The nodes that `root` needs, itself included, without looking behind those for which `stop` holds.
    pub fn reachable(&self, root: NodeId, stop: impl Fn(NodeId) -> bool) -> BTreeSet<NodeId> {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![root]);
        while let Some(id) = pending.pop() {
            if seen.insert(id)
                && !stop(id)
                && let Source::Apply(_, operands) = &self.terms.node(id).source
            {
                pending.extend(operands);
            }
        }
        seen
    }

    /// The values that a term reads.
    pub fn reads(&self, term: NodeId) -> Vec<usize> {
        let argument = |id: NodeId| match self.terms.node(id).source {
            Source::Argument(value) => Some(value),
            _ => None,
        };
        self.reachable(term, |_| false).into_iter().filter_map(argument).collect()
    }

    /// The loops that a term varies with.
    pub fn loops_of(&self, term: NodeId) -> LoopSet {
        self.reads(term).into_iter().flat_map(|value| self.values[value].loops()).collect()
    }

    /// The values that the dispatch computes.
    fn results(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|&(value, _)| value).chain(self.reductions.iter().map(|reduction| reduction.result))
    }

    /// Whether every result varies with the loop, so that its iterations can go to different cores.
    pub fn is_parallel(&self, index: usize) -> bool {
        self.results().all(|value| self.values[value].has(index))
    }

    /// Whether a loop runs along a window of a value, so that its neighbours' elements lie beyond its end.
    pub fn is_window(&self, value: &Value, index: usize) -> bool {
        let stride = |at: usize| value.strides.get(&at)?.constant().filter(|&stride| stride > 0);
        let Some((own, extent)) = stride(index).zip(self.extents[index].constant()) else { return false };
        let moves = |&&at: &&usize| self.is_parallel(at) && self.extents[at].constant() != Some(1);
        let mut others = value.strides.keys().filter(moves).filter_map(|&at| stride(at));
        others.any(|other| (own..own.saturating_mul(extent)).contains(&other))
    }

    /// Whether the loop is a reduced one whose extent is known only at launch.
    pub fn is_open_ended(&self, index: usize) -> bool {
        self.extents[index].constant().is_none() && !self.is_parallel(index)
    }

    pub fn has_open_end(&self) -> bool {
        (0..self.extents.len()).any(|index| self.is_open_ended(index))
    }

    /// Whether the other loops can be taken in steps: no result has one, and every reduction runs over them all.
    pub fn streams_reductions(&self) -> bool {
        let inner: LoopSet = (0..self.extents.len()).filter(|&index| !self.is_parallel(index)).collect();
        let reads_result = |term| self.reads(term).iter().any(|&value| self.values[value].role == Role::Temporary);
        !self.reductions.is_empty()
            && self.results().all(|value| self.values[value].loops().is_disjoint(&inner))
            && self.reductions.iter().all(|reduction| reduction.over == inner && !reads_result(reduction.term))
    }

    /// Adds a loop of one iteration that the results and `inputs` vary with.
    fn add_unit_loop(&mut self, inputs: &[usize]) -> usize {
        let index = self.add_loop(Expr::Const(1));
        for value in self.results().chain(inputs.iter().copied()).collect::<Vec<_>>() {
            let stride = i64::from(self.values[value].role != Role::Temporary);
            self.values[value].strides.insert(index, Expr::Const(stride));
        }
        index
    }

    /// Copies a term with each node for which `replace` gives one replaced.
    fn rewrite(&mut self, root: NodeId, mut replace: impl FnMut(&mut Graph, NodeId) -> Option<NodeId>) -> NodeId {
        let mut copies = BTreeMap::new();
        for id in self.reachable(root, |_| false) {
            let copy = replace(self, id).unwrap_or_else(|| match self.terms.node(id).clone() {
                aie_ir::body::Node { element, source: Source::Apply(op, operands) } => {
                    let operands: Vec<NodeId> = operands.iter().map(|operand| copies[operand]).collect();
                    self.terms.apply(element, op, &operands)
                }
                _ => id,
            });
            copies.insert(id, copy);
        }
        copies[&root]
    }
}

/// The value that `op` leaves others unchanged by, if a reduction may take its terms in any order.
pub fn identity(op: Plain, element: Element) -> Option<Scalar> {
    let ones = u64::MAX >> (64 - element.bits());
    let sign = ones - (ones >> 1);
    let (one, infinity) = match element {
        Element::F32 => (0x3f80_0000, 0x7f80_0000),
        Element::Bf16 => (0x3f80, 0x7f80),
        Element::F16 => (0x3c00, 0x7c00),
        _ => (1, 0),
    };
    let bits = match op {
        Plain::AddI | Plain::AddF | Plain::Or | Plain::Xor | Plain::MaxUI => 0,
        Plain::MulI | Plain::MulF => one,
        Plain::And | Plain::MinUI => ones,
        Plain::MaxSI => sign,
        Plain::MinSI => ones >> 1,
        Plain::MaximumF | Plain::MaxNumF => sign | infinity,
        Plain::MinimumF | Plain::MinNumF => infinity,
        _ => return None,
    };
    Some(Scalar { element, bits })
}
