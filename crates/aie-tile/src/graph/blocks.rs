//! Finds the factor of a product that lies in memory in block floating point, and makes it one value.

use aie_ir::body::{NodeId, Source};
use aie_ir::{Expr, blocks};

use super::{Graph, Role, Value};

impl Graph {
    /// The graph with a value for a factor's mantissas and exponents together, and the term that reads it.
    ///
    /// The loops over the blocks and within one become one loop, whose stride in that value is from block to block.
    pub(super) fn with_blocks(&self) -> Option<(Graph, NodeId)> {
        let [reduction] = self.reductions.as_slice() else { return None };
        let factors = self.terms.factors(reduction.op, reduction.term)?;
        let decoded = |&factor: &NodeId| Some((factor, blocks::operands(&self.terms, factor)?));
        let (factor, [mantissas, exponents]) = factors.iter().find_map(decoded)?;
        let (mantissa, exponent) = (&self.values[mantissas], &self.values[exponents]);
        let Role::Input { binding, byte_offset } = exponent.role.clone() else { return None };
        (mantissa.role == Role::Input { binding, byte_offset: byte_offset + 1 }).then_some(())?;
        let [term] = Vec::from_iter(&mantissa.loops() - &exponent.loops())[..] else { return None };
        let [block] = Vec::from_iter(&exponent.loops() & &reduction.over)[..] else { return None };
        let [own] = Vec::from_iter(&exponent.loops() - &reduction.over)[..] else { return None };
        let mut strides = exponent.strides.clone();
        strides.insert(term, Expr::Const(1));
        let is_dense = strides == mantissa.strides && strides[&own].constant() == Some(blocks::BYTES);
        (is_dense && self.extents[term].constant() == Some(blocks::TERMS)).then_some(())?;

        let mut graph = self.clone();
        strides.extend([(term, strides[&block].clone()), (block, strides[&block].clone() * blocks::TERMS)]);
        graph.values[mantissas] = Value { strides, ..exponent.clone() };
        graph.values[exponents].strides.clear();
        let read = graph.terms.add(mantissa.element, Source::Argument(mantissas));
        graph.reductions[0].term = graph.rewrite(reduction.term, |_, id| (id == factor).then_some(read));
        graph.coalesce();
        (graph.reductions[0].over.len() == 1).then_some((graph, read))
    }
}
