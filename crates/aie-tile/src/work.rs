//! What a core does with one tile: the graph cut into operations, each of which becomes a generic.

use std::collections::{BTreeMap, BTreeSet};

use aie_codegen::is_costly;
use aie_ir::body::{Body, IntPredicate, NodeId, Op, Plain, Source};
use aie_ir::{Element, Error, Scalar, does_not_fit};

use crate::Precision;
use crate::graph::contraction::Contraction;
use crate::graph::{Graph, LoopSet, Role, Value, identity};
use crate::limits::MAX_MASKED_TERMS;

/// With more terms, a chain that serves an operand between the steps of a plain reduction has too many descriptors.
const MAX_MULTIPLEXED_TERMS: i64 = 1 << 15;

/// When an operation runs or an operand arrives, relative to the steps of the reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Before,
    During,
    After,
}

/// Which of a plan's choices apply to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Arrives at each step, for the left factor or, without a multiplier, for some of the results.
    Lhs,
    /// The same for the right factor, or for all of the results.
    Rhs,
    /// Arrives once for each tile of the result.
    Side(Phase),
    Output,
    Temporary,
}

impl Class {
    pub fn arrives_each_step(self) -> bool {
        matches!(self, Class::Lhs | Class::Rhs)
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Fill(Scalar),
    /// The body takes the inputs, then the outputs.
    Compute(Body),
    Multiply(Body),
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub phase: Phase,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub struct Work {
    pub graph: Graph,
    pub operations: Vec<Operation>,
    /// The values that the operations use, in the order of a launch's buffers.
    pub used: Vec<(usize, Class)>,
    /// For each value of a factor, its side: 0 or 1.
    pub sides: BTreeMap<usize, usize>,
    /// The value of a factor that lies in block floating point.
    pub blocks: Option<usize>,
    /// The values that tell a reduced loop from its padding.
    pub masks: Vec<usize>,
}

impl Work {
    /// `padded` holds the loops that run past their extents, over zeros.
    pub fn new(
        graph: &Graph,
        contraction: Option<&Contraction>,
        padded: &LoopSet,
        precision: Precision,
    ) -> Result<Work, Error> {
        let (operations, used, sides) = Default::default();
        let mut work = Work { graph: graph.clone(), operations, used, sides, blocks: None, masks: Vec::new() };
        let mut kept = BTreeMap::new();
        let terms = (0..graph.extents.len()).filter(|&index| !graph.is_parallel(index));
        let terms = terms.filter_map(|index| graph.extents[index].constant()).fold(1, i64::saturating_mul);
        let is_countable = !graph.has_open_end() && (contraction.is_some() || terms <= MAX_MULTIPLEXED_TERMS);
        let multiplexes = graph.streams_reductions() && is_countable;
        work.reduce_into_outputs();
        match contraction {
            Some(contraction) => work.add_product(contraction, padded)?,
            None => work.add_reductions(padded, precision, &mut kept)?,
        }
        if graph.streams_reductions() && !multiplexes {
            work.keep_epilogue_operands(&mut kept);
        }
        let mut by_loops: BTreeMap<LoopSet, Vec<(usize, NodeId)>> = BTreeMap::new();
        for &(value, term) in &work.graph.outputs {
            if work.graph.terms.node(term).source != Source::Argument(value) {
                by_loops.entry(work.graph.values[value].loops()).or_default().push((value, term));
            }
        }
        for results in by_loops.values() {
            work.add_operation(Phase::After, results, &kept);
        }
        work.classify(multiplexes);
        Ok(work)
    }

    /// Whether any value of an operation varies with a loop.
    pub fn has_loop(&self, operation: &Operation, index: usize) -> bool {
        operation.inputs.iter().chain(&operation.outputs).any(|&value| self.graph.values[value].has(index))
    }

    /// A reduction whose result is stored as it is needs no buffer of its own.
    fn reduce_into_outputs(&mut self) {
        let graph = &mut self.graph;
        for reduction in &mut graph.reductions {
            let read = Source::Argument(reduction.result);
            let stores = |&&(value, term): &&(usize, NodeId)| {
                graph.terms.node(term).source == read
                    && graph.values[value].loops() == graph.values[reduction.result].loops()
            };
            if let Some(&(output, term)) = graph.outputs.iter().find(stores) {
                graph.terms.nodes[term.0].source = Source::Argument(output);
                reduction.result = output;
            }
        }
    }

    /// A memory tile cannot multiplex an operand between steps that are uncounted or too many. So the epilogue's operands arrive
    /// with every step, and the core keeps a copy.
    fn keep_epilogue_operands(&mut self, kept: &mut BTreeMap<NodeId, usize>) {
        let graph = &self.graph;
        let is_operand = |id: &NodeId| {
            matches!(graph.terms.node(*id).source, Source::Argument(value)
                if matches!(graph.values[value].role, Role::Input { .. } | Role::Constant(_)))
        };
        let read = graph.outputs.iter().flat_map(|&(_, term)| graph.reachable(term, |id| kept.contains_key(&id)));
        for id in read.filter(is_operand).collect::<BTreeSet<_>>() {
            let mut loops = self.graph.loops_of(id);
            // A kernel needs a loop.
            loops
                .extend((0..self.graph.extents.len()).find(|&index| loops.is_empty() && self.graph.is_parallel(index)));
            let (copy, _) = self.graph.add_value(Value::temporary(self.graph.terms.node(id).element, &loops));
            self.add_operation(Phase::During, &[(copy, id)], kept);
            kept.insert(id, copy);
        }
    }

    fn add_fill(&mut self, value: usize, scalar: Scalar) {
        let action = Action::Fill(scalar);
        self.operations.push(Operation { phase: Phase::Before, inputs: Vec::new(), outputs: vec![value], action });
    }

    fn add_product(&mut self, contraction: &Contraction, padded: &LoopSet) -> Result<(), Error> {
        let reduction = self.graph.reductions[0].clone();
        self.add_fill(reduction.result, reduction.start);
        let mut factors = contraction.factors;
        for &index in reduction.over.intersection(padded) {
            // One zero factor is enough for integers, but zero times infinity is not zero.
            let live: Vec<usize> = (0..2).filter(|&side| !self.vanishes(factors[side], index)).collect();
            let spared = usize::from(!contraction.sum.is_float());
            for &side in live.iter().skip(spared) {
                factors[side] = self.masked(factors[side], index, Scalar::zero(contraction.types[side].element))?;
            }
        }
        let mut inputs = Vec::new();
        for (side, factor) in factors.into_iter().enumerate() {
            self.sides.extend(self.graph.reads(factor).into_iter().map(|value| (value, side)));
            inputs.push(match self.graph.terms.node(factor).source {
                Source::Argument(value) => value,
                _ => self.add_temporary(Phase::During, factor, &BTreeMap::new()),
            });
            self.sides.insert(inputs[side], side);
        }
        self.blocks = contraction.product().side_in_blocks().map(|side| inputs[side]);
        let action = Action::Multiply(contraction.product().body());
        self.operations.push(Operation { phase: Phase::During, inputs, outputs: vec![reduction.result], action });
        Ok(())
    }

    fn add_reductions(
        &mut self,
        padded: &LoopSet,
        precision: Precision,
        kept: &mut BTreeMap<NodeId, usize>,
    ) -> Result<(), Error> {
        let reductions = self.graph.reductions.clone();
        for reduction in &reductions {
            self.add_fill(reduction.result, reduction.start);
        }
        for (position, reduction) in reductions.iter().enumerate() {
            let later_terms = reductions[position + 1..].iter().map(|later| later.term);
            let later_terms = later_terms.chain(self.graph.outputs.iter().map(|&(_, term)| term));
            let later: Vec<NodeId> = later_terms.flat_map(|term| self.graph.reachable(term, |_| false)).collect();
            for id in self.graph.reachable(reduction.term, |id| kept.contains_key(&id)) {
                let costly = matches!(self.graph.terms.node(id).source, Source::Apply(op, _) if is_costly(op));
                if costly && later.contains(&id) && !kept.contains_key(&id) && !self.graph.loops_of(id).is_empty() {
                    let value = self.add_temporary(Phase::During, id, kept);
                    kept.insert(id, value);
                }
            }
            let element = reduction.start.element;
            let neutral = identity(reduction.op, element).expect("the graph holds only reductions with an identity");
            let mut term = reduction.term;
            if let Some(factors) = self.graph.reused_factors(reduction).filter(|_| precision != Precision::Fast) {
                let pieces = factors.map(|factor| self.add_pieces(factor));
                term = self.graph.product_of_pieces(pieces);
            }
            for &index in reduction.over.intersection(padded) {
                if neutral.bits != 0 || !self.vanishes(term, index) {
                    term = self.masked(term, index, neutral)?;
                }
            }
            let running = self.graph.terms.add(element, Source::Argument(reduction.result));
            let combined = self.graph.terms.apply(element, Op::Plain(reduction.op), &[running, term]);
            self.add_operation(Phase::During, &[(reduction.result, combined)], kept);
        }
        Ok(())
    }

    /// Cuts a tile of f32 values into bf16 pieces, and gives the terms that read those.
    fn add_pieces(&mut self, value: usize) -> [NodeId; 3] {
        let piece = Value { element: Element::Bf16, role: Role::Temporary, ..self.graph.values[value].clone() };
        let pieces = self.graph.pieces(value).map(|term| (self.graph.add_value(piece.clone()), term));
        self.add_operation(Phase::During, &pieces.map(|((value, _), term)| (value, term)), &BTreeMap::new());
        pieces.map(|((_, read), _)| read)
    }

    /// Whether the term is zero where loop `index` is in its padding.
    fn vanishes(&self, root: NodeId, index: usize) -> bool {
        use Plain::{AddF, AddI, ExtF, ExtSI, ExtUI, MulF, MulI, SIToFP, SubF, SubI, TruncF, TruncI, UIToFP};
        let mut zero: BTreeMap<NodeId, bool> = BTreeMap::new();
        for id in self.graph.reachable(root, |_| false) {
            let vanishes = match &self.graph.terms.node(id).source {
                Source::Argument(value) => {
                    let value = &self.graph.values[*value];
                    let is_padded = value.has(index) && !self.graph.is_window(value, index);
                    is_padded && matches!(value.role, Role::Input { .. } | Role::Constant(_))
                }
                Source::Apply(Op::Plain(MulI), operands) => operands.iter().any(|operand| zero[operand]),
                Source::Apply(
                    Op::Plain(
                        AddF | AddI | SubF | SubI | MulF | ExtF | ExtSI | ExtUI | TruncF | TruncI | SIToFP | UIToFP,
                    ),
                    operands,
                ) => operands.iter().all(|operand| zero[operand]),
                _ => false,
            };
            zero.insert(id, vanishes);
        }
        zero[&root]
    }

    /// The term within the extent of loop `index`, and `otherwise` in its padding.
    fn masked(&mut self, term: NodeId, index: usize, otherwise: Scalar) -> Result<NodeId, Error> {
        let extent = self.graph.extents[index].constant().unwrap_or(0);
        if extent > MAX_MASKED_TERMS {
            let limit = MAX_MASKED_TERMS.ilog2();
            does_not_fit!(
                "a reduction of {extent} terms needs a mask for its last step, and the limit for that is 2^{limit}"
            );
        }
        let mut ones = Value::along(index, (0..extent).map(|_| 1));
        if self.graph.is_open_ended(index) {
            ones.role = Role::Mask;
        }
        // Several reductions share a mask; the two factors of a single one each need their own.
        let known = self.graph.values.iter().position(|value| *value == ones);
        let mask = match known {
            Some(value) if self.graph.reductions.len() > 1 => {
                self.graph.terms.add(Element::I32, Source::Argument(value))
            }
            _ => {
                let (value, term) = self.graph.add_value(ones);
                self.masks.push(value);
                term
            }
        };
        let terms = &mut self.graph.terms;
        let (zero, otherwise_term) = (terms.constant(Scalar::zero(Element::I32)), terms.constant(otherwise));
        let inside = terms.apply(Element::I1, Op::CompareInt(IntPredicate::Ne), &[mask, zero]);
        Ok(terms.apply(otherwise.element, Op::Plain(Plain::Select), &[inside, term, otherwise_term]))
    }

    fn add_temporary(&mut self, phase: Phase, term: NodeId, kept: &BTreeMap<NodeId, usize>) -> usize {
        let temporary = Value::temporary(self.graph.terms.node(term).element, &self.graph.loops_of(term));
        let (value, _) = self.graph.add_value(temporary);
        self.add_operation(phase, &[(value, term)], kept);
        value
    }

    /// An operation that computes `results`, reading each node of `kept` from its value.
    fn add_operation(&mut self, phase: Phase, results: &[(usize, NodeId)], kept: &BTreeMap<NodeId, usize>) {
        let graph = &self.graph;
        let mut nodes: Vec<NodeId> =
            results.iter().flat_map(|&(_, term)| graph.reachable(term, |id| kept.contains_key(&id))).collect();
        nodes.sort();
        nodes.dedup();
        let value_of = |id: NodeId| match graph.terms.node(id).source {
            Source::Argument(value) if !kept.contains_key(&id) => Some(value),
            _ => kept.get(&id).copied(),
        };
        let outputs: Vec<usize> = results.iter().map(|&(value, _)| value).collect();
        let inputs: Vec<usize> =
            nodes.iter().filter_map(|&id| value_of(id)).filter(|value| !outputs.contains(value)).collect();
        let (mut body, mut copies) = (Body::default(), BTreeMap::new());
        for id in nodes {
            let node = graph.terms.node(id);
            let position = value_of(id).and_then(|value| inputs.iter().chain(&outputs).position(|&own| own == value));
            let source = match (position, &node.source) {
                (Some(position), _) => Source::Argument(position),
                (None, Source::Apply(op, operands)) => {
                    Source::Apply(*op, operands.iter().map(|id| copies[id]).collect())
                }
                (None, source) => source.clone(),
            };
            copies.insert(id, body.add(node.element, source));
        }
        body.results = results.iter().map(|(_, term)| copies[term]).collect();
        self.operations.push(Operation { phase, inputs, outputs, action: Action::Compute(body) });
    }

    fn classify(&mut self, multiplexes: bool) {
        let graph = &self.graph;
        let is_static = graph.streams_reductions() && !graph.has_open_end();
        let is_shared = |value: &Value| !value.strides.keys().any(|&own| graph.is_parallel(own));
        for (index, value) in graph.values.iter().enumerate() {
            let uses = |operation: &&Operation| operation.inputs.contains(&index) || operation.outputs.contains(&index);
            let Some(first) = self.operations.iter().find(uses) else { continue };
            let class = match value.role {
                Role::Temporary => Class::Temporary,
                Role::Output { .. } => Class::Output,
                _ if multiplexes && value.strides.keys().all(|&own| graph.is_parallel(own)) => {
                    Class::Side(if first.phase == Phase::After { Phase::After } else { Phase::Before })
                }
                _ if self.sides.get(&index) == Some(&1) => Class::Rhs,
                _ if is_static && self.sides.is_empty() && is_shared(value) => Class::Rhs,
                _ => Class::Lhs,
            };
            self.used.push((index, class));
        }
        self.used.sort_by_key(|&(index, _)| match graph.values[index].role {
            Role::Input { binding, .. } => (0, binding),
            Role::Constant(_) | Role::Mask => (1, 0),
            Role::Output { binding, .. } => (2, binding),
            Role::Temporary => (3, 0),
        });
    }
}
