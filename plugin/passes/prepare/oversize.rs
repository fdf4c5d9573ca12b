//! Parts a generic that IREE's fusion has left with more operands or more code than a core has room for.

use std::collections::{BTreeSet, HashMap};

use aie_ir::body::{Body, NodeId, Source};
use aie_ir::{Generic, LoopKind};
use aie_plan::{Options, body_cycles};

use super::formula::{Formula, Statement};
use super::rows::{behind_barrier, is_structured};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Op, Value};

/// A core has 16 descriptors, and the operands that it takes at every step need two each.
pub const MAX_OPERANDS: usize = 12;
/// A part has fewer inputs, so that the memory tiles have the descriptors for all rows of cores.
pub const PART_INPUTS: usize = 7;
/// A body that takes this long for a vector may fill the program memory. Another trip through DRAM costs far less.
pub const MAX_CYCLES: f64 = 700.0;
const MODEST_POINTS: i64 = 1 << 24;

pub fn cycles(body: &Body, options: &Options) -> f64 {
    body_cycles(options.device.chip(), body, options.codegen())
}

pub fn part(op: Op, options: &Options) -> Result<()> {
    let Some(generic) = read_generic(op).ok().filter(|generic| !generic.is_contraction()) else { return Ok(()) };
    let cycles = |body: &Body| cycles(body, options);
    let indices = generic.body.nodes.iter().filter(|node| matches!(node.source, Source::Index(_))).count();
    let operands = generic.operands().count() + indices;
    if operands > MAX_OPERANDS || cycles(&generic.body) > MAX_CYCLES {
        return write_in_parts(op, cycles);
    }
    // IREE would make it the epilogue of the reduction that it reads.
    for input in generic.inputs.iter().map(|input| input.value) {
        if reduction(input).is_some_and(|own| operands + own.inputs.len() - 1 > MAX_OPERANDS) {
            op.replace_operand(input, behind_barrier(input, op)?);
        }
    }
    Ok(())
}

fn reduction(result: Value) -> Option<Generic<Value>> {
    let generic = read_generic(result.defining_op().filter(|&op| is_structured(op))?).ok()?;
    generic.loops.contains(&LoopKind::Reduction).then_some(generic)
}

fn write_in_parts(op: Op, cycles: impl Fn(&Body) -> f64) -> Result<()> {
    let formula = Formula::before(op);
    let is_plain = |own: &Statement| formula.only_walks(&[own.term]) && formula.stands_alone(own);
    let Some(statements) = formula.statements(op).filter(|all| all.iter().all(is_plain)) else { return Ok(()) };
    let mut parts = Parts { formula: &formula, cycles, stored: HashMap::new() };
    let write = |(statement, result): (Statement, Value)| {
        (!result.users().is_empty()).then(|| parts.write(statement)).transpose()
    };
    let results = statements.into_iter().zip(op.results()).map(write).collect::<Result<Vec<_>>>()?;
    formula.site.replace(&results)
}

struct Parts<'f, 'c, F> {
    formula: &'f Formula<'c>,
    cycles: F,
    /// The read that stands for each term that has a tensor of its own.
    stored: HashMap<NodeId, NodeId>,
}

impl<'c, F: Fn(&Body) -> f64> Parts<'_, 'c, F> {
    fn write(&mut self, statement: Statement) -> Result<Value<'c>> {
        let f = self.formula;
        let term = f.with_tables(statement.term, |_| true)?;
        for id in f.cone(&[term], |id| f.as_read(id).is_some()) {
            while self.load(id) > 1.0
                && let Some(heaviest) = (f.operands(id).into_iter())
                    .filter(|own| !self.is_input(*own) && self.load(*own) > 0.0 && self.may_store(*own, &statement))
                    .max_by(|a, b| self.load(*a).total_cmp(&self.load(*b)))
            {
                let loops = f.loops_of(&[heaviest]);
                let tensor = f.site.barrier(f.map(&loops, self.apart(heaviest)?)?)?;
                self.stored.insert(heaviest, f.read(tensor, &f.indices(&loops)));
            }
        }
        f.write(&Statement { term: self.apart(term)?, ..statement })
    }

    /// A term that varies with all loops of a reduction may have far more elements than any of its operands.
    fn may_store(&self, term: NodeId, statement: &Statement) -> bool {
        let (f, loops) = (self.formula, self.formula.loops_of(&[term]));
        let mut tensors = f.reads_of(&[term, statement.place]).into_iter().map(|(id, _)| f.loops_of(&[id]));
        let is_modest = f.points(&loops).is_some_and(|points| points <= MODEST_POINTS)
            || tensors.any(|own| loops.iter().all(|at| own.contains(at)));
        is_modest && !f.needs(term, statement.place)
    }

    fn is_input(&self, id: NodeId) -> bool {
        self.stored.contains_key(&id) || matches!(self.formula.node(id).source, Source::Argument(_) | Source::Index(_))
    }

    /// What is still to be computed of a term, and its inputs.
    fn rest(&self, term: NodeId) -> BTreeSet<NodeId> {
        self.formula.cone(&[term], |id| self.is_input(id))
    }

    /// The share of a core that the rest of a term needs.
    fn load(&self, term: NodeId) -> f64 {
        let (inputs, others): (Vec<NodeId>, Vec<NodeId>) = self.rest(term).iter().partition(|&&id| self.is_input(id));
        let cycles: f64 = others.into_iter().map(|id| self.own_cycles(id)).sum();
        (inputs.len() as f64 / PART_INPUTS as f64).max(cycles / MAX_CYCLES)
    }

    fn own_cycles(&self, id: NodeId) -> f64 {
        let (node, mut body) = (self.formula.node(id), Body::default());
        let Source::Apply(op, operands) = node.source else { return 0.0 };
        let operand = |(position, &id): (usize, &NodeId)| match self.formula.node(id) {
            own if matches!(own.source, Source::Constant(_)) => body.add(own.element, own.source),
            own => body.add(own.element, Source::Argument(position)),
        };
        let operands = Vec::from_iter(operands.iter().enumerate().map(operand));
        body.results = vec![body.apply(node.element, op, &operands)];
        (self.cycles)(&body).min(MAX_CYCLES)
    }

    /// The rest of a term, which IREE will not join with the reductions that it reads.
    fn apart(&self, term: NodeId) -> Result<NodeId> {
        let (f, mut pairs) = (self.formula, Vec::new());
        for id in self.rest(term) {
            if let Some(&stored) = self.stored.get(&id) {
                pairs.push((id, stored));
            } else if let Some(mut read) =
                f.as_read(id).filter(|own| !own.is_running() && reduction(own.source).is_some())
            {
                read.source = f.site.barrier(read.source)?;
                pairs.push((id, f.add_read(read)));
            }
        }
        Ok(f.substitute(term, &pairs))
    }
}
