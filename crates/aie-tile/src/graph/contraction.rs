//! Fits a contraction to the matrix multiplier, and gives its factors the narrowest types that lose nothing.

use aie_ir::body::{NodeId, Op, Plain, Source};
use aie_ir::product::{Factor, Product};
use aie_ir::{Element, Scalar};

use super::range::Range;
use super::{Graph, LoopSet, Value};
use crate::{Options, Precision};

/// Below this many terms a product with one row or column is cheaper as a plain reduction than padded into tiles.
const MIN_VECTOR_PRODUCT_DEPTH: i64 = 32;
const MIN_CHANNELS: i64 = 4;

/// The graph's only reduction sums `factors[0] * factors[1]`. The factors share no value with each other or the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub factors: [NodeId; 2],
    pub types: [Factor; 2],
    pub sum: Element,
    /// For each factor, the parallel loops that only it varies with.
    pub own_loops: [LoopSet; 2],
    /// The reduction loops that both vary with.
    pub depth_loops: LoopSet,
}

impl Contraction {
    /// The same contraction with the factor that varies with loop `m` on the left.
    pub fn with_rows_along(&self, m: usize) -> Contraction {
        let mut oriented = self.clone();
        if !self.own_loops[0].contains(&m) {
            oriented.factors.reverse();
            oriented.types.reverse();
            oriented.own_loops.reverse();
        }
        oriented
    }

    pub fn product(&self) -> Product {
        Product { lhs: self.types[0], rhs: self.types[1], sum: self.sum }
    }
}

impl Graph {
    /// The graph rewritten for a matrix multiplier, if that suits it.
    pub fn as_contraction(&self, options: &Options) -> Option<(Graph, Contraction)> {
        let in_blocks = self.with_blocks().filter(|_| options.multiplies_blocks());
        let in_blocks = in_blocks.and_then(|(graph, blocks)| graph.for_multiplier(options.precision, Some(blocks)));
        // Vectors keep up with DRAM too, and do not round the weights a second time, to blocks.
        let may_avoid_blocks = options.precision == Precision::Fast && options.multiplies_blocks();
        let is_forced = options.core_tile.is_some() || options.memory_tile.is_some();
        let suits_vectors = may_avoid_blocks && !is_forced && self.is_vector_times_codes();
        in_blocks.or_else(|| self.for_multiplier(options.precision, None).filter(|_| !suits_vectors))
    }

    /// Whether it multiplies one row of floats by weights that it makes from integers.
    fn is_vector_times_codes(&self) -> bool {
        let [reduction] = self.reductions.as_slice() else { return false };
        let Some(factors) = self.terms.factors(reduction.op, reduction.term) else { return false };
        let is_vector = |factor: NodeId| self.loops_of(factor).is_subset(&reduction.over);
        let has_codes = |factor: NodeId| self.reads(factor).iter().any(|&own| !self.values[own].element.is_float());
        reduction.op == Plain::AddF && (0..2).any(|side| is_vector(factors[side]) && has_codes(factors[1 - side]))
    }

    /// `blocks` is the factor that lies in block floating point.
    fn for_multiplier(&self, precision: Precision, blocks: Option<NodeId>) -> Option<(Graph, Contraction)> {
        let [reduction] = self.reductions.as_slice() else { return None };
        let factors = self.terms.factors(reduction.op, reduction.term)?;
        let [left, right] = factors.map(|factor| self.loops_of(factor));
        let parallel = self.values[reduction.result].loops();
        let mut own_loops = [&(&left - &right) & &parallel, &(&right - &left) & &parallel];
        let depth_loops = &(&left & &right) & &reduction.over;
        let extent = |&at: &usize| self.extents[at].constant().unwrap_or(i64::MAX);
        let depth = reduction.over.iter().map(extent).fold(1, i64::saturating_mul);
        let missing = own_loops.iter().filter(|loops| loops.is_empty()).count();
        // A depthwise convolution has a matrix only in its windows, and its vectors run along the channels.
        let is_depthwise = (&(&left & &right) & &parallel).iter().any(|channels| extent(channels) >= MIN_CHANNELS)
            && self.reads(reduction.term).into_iter().all(|value| self.reuses(reduction, value));
        let suits = self.streams_reductions()
            && !depth_loops.is_empty()
            && parallel.is_subset(&(&left | &right))
            && (missing == 0 || (missing == 1 && depth >= MIN_VECTOR_PRODUCT_DEPTH && !is_depthwise));
        suits.then_some(())?;

        let (mut graph, side_in_blocks) = (self.clone(), factors.iter().position(|&factor| Some(factor) == blocks));
        let factors = factors.map(|factor| graph.with_own_values(factor));
        for side in (0..2).filter(|&side| own_loops[side].is_empty()).collect::<Vec<_>>() {
            let deep = |value: &usize| !graph.values[*value].loops().is_disjoint(&reduction.over);
            let inputs: Vec<usize> = graph.reads(factors[side]).into_iter().filter(deep).collect();
            own_loops[side].insert(graph.add_unit_loop(&inputs));
        }
        let (mut types, sum) = if reduction.op == Plain::AddF {
            (graph.float_types(factors, precision), Element::F32)
        } else {
            (graph.integer_types(factors, depth)?, Element::I32)
        };
        side_in_blocks.into_iter().for_each(|side| types[side] = Factor::BLOCKS);
        let factors = [0, 1].map(|side| graph.converted(factors[side], types[side].element));
        graph.widen_sum(sum);
        Some((graph, Contraction { factors, types, sum, own_loops, depth_loops }))
    }

    /// A tensor that is on both sides, or in the epilogue too, is tiled differently for each use.
    fn with_own_values(&mut self, factor: NodeId) -> NodeId {
        self.rewrite(factor, |graph, id| match graph.terms.node(id).source {
            Source::Argument(value) => Some(graph.add_value(graph.values[value].clone()).1),
            _ => None,
        })
    }

    /// The operand of an extension, with the extension.
    fn unextended(&self, id: NodeId) -> Option<(Plain, NodeId)> {
        match &self.terms.node(id).source {
            Source::Apply(Op::Plain(op @ (Plain::ExtF | Plain::ExtSI | Plain::ExtUI)), operands) => {
                Some((*op, operands[0]))
            }
            _ => None,
        }
    }

    fn float_types(&self, factors: [NodeId; 2], precision: Precision) -> [Factor; 2] {
        let is_bf16 =
            |id: NodeId| self.terms.node(self.unextended(id).map_or(id, |(_, narrow)| narrow)).element == Element::Bf16;
        let narrow = precision != Precision::Exact || factors.into_iter().all(is_bf16);
        [Factor::of(if narrow { Element::Bf16 } else { Element::F32 }); 2]
    }

    /// `None` if the sum needs more than 32 bits.
    fn integer_types(&self, factors: [NodeId; 2], depth: i64) -> Option<[Factor; 2]> {
        let ranges = factors.map(|factor| self.range(factor));
        let total = ranges[0].times(ranges[1]).times(Range(0, depth.into()));
        (total.within(Range::signed(Element::I32)) || self.sum_is_read_modulo_a_word()).then_some(())?;
        let both = |element| ranges.iter().all(|range| range.within(Range::signed(element)));
        let bytes =
            ranges.map(|range| (range.within(Range::signed(Element::I8)), range.within(Range::unsigned(Element::I8))));
        if bytes.iter().all(|&(signed, unsigned)| signed || unsigned) {
            return Some(bytes.map(|(signed, _)| Factor { unsigned: !signed, ..Factor::of(Element::I8) }));
        }
        Some([Factor::of(if both(Element::I16) { Element::I16 } else { Element::I32 }); 2])
    }

    fn sum_is_read_modulo_a_word(&self) -> bool {
        let sum = self.reductions[0].result;
        let truncates = |id: NodeId| {
            matches!(&self.terms.node(id).source, Source::Apply(Op::Plain(Plain::TruncI), operands)
                if self.terms.node(operands[0]).source == Source::Argument(sum))
        };
        let reads_whole = |&(_, term): &(usize, NodeId)| {
            self.reachable(term, truncates).iter().any(|&id| self.terms.node(id).source == Source::Argument(sum))
        };
        self.values[sum].element.bits() <= 32 || !self.outputs.iter().any(reads_whole)
    }

    /// The term in another type of its kind. Integers keep their low bits, so narrowing moves into sums and products.
    fn converted(&mut self, id: NodeId, target: Element) -> NodeId {
        let node = self.terms.node(id).clone();
        if node.element == target {
            return id;
        }
        if let Some((extension, narrow)) = self.unextended(id) {
            let narrow_element = self.terms.node(narrow).element;
            if narrow_element.bits() < target.bits() {
                return self.terms.apply(target, Op::Plain(extension), &[narrow]);
            }
            return self.converted(narrow, target);
        }
        let widens = node.element.bits() < target.bits();
        let cast = match (&node.source, target.is_float(), widens) {
            (Source::Apply(op @ Op::Plain(Plain::AddI | Plain::SubI), operands), _, false) if self.is_shallow(id) => {
                let operands: Vec<NodeId> = operands.iter().map(|&operand| self.converted(operand, target)).collect();
                return self.terms.apply(target, *op, &operands);
            }
            (Source::Constant(bits), false, false) => {
                return self
                    .terms
                    .constant(Scalar { element: target, bits: bits & (u64::MAX >> (64 - target.bits())) });
            }
            (_, false, true) => Plain::ExtSI,
            (_, false, false) => Plain::TruncI,
            (_, true, true) => Plain::ExtF,
            // f16 and bf16 are equally wide, and convert through f32.
            (_, true, false) if node.element != Element::F32 => {
                let wide = self.terms.apply(Element::F32, Op::Plain(Plain::ExtF), &[id]);
                return self.terms.apply(target, Op::Plain(Plain::TruncF), &[wide]);
            }
            (_, true, false) => Plain::TruncF,
        };
        self.terms.apply(target, Op::Plain(cast), &[id])
    }

    /// Bounds the recursion of `converted`, which does not share its results.
    fn is_shallow(&self, id: NodeId) -> bool {
        self.reachable(id, |_| false).len() <= 16
    }

    /// Keeps the sum in `element`, and converts it where the epilogue reads it.
    fn widen_sum(&mut self, element: Element) {
        let old = self.reductions[0].result;
        let (result, read) = self.add_value(Value { element, ..self.values[old].clone() });
        (self.reductions[0].result, self.reductions[0].start) = (result, Scalar::zero(element));
        for index in 0..self.outputs.len() {
            self.outputs[index].1 = self.rewrite(self.outputs[index].1, |graph, id| {
                let node = graph.terms.node(id).clone();
                let is_sum = |id: NodeId| graph.terms.node(id).source == Source::Argument(old);
                let truncates = matches!(&node.source, Source::Apply(Op::Plain(Plain::TruncI), of) if is_sum(of[0]));
                (is_sum(id) || truncates).then(|| graph.converted(read, node.element))
            });
        }
    }
}
