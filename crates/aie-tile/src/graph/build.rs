//! Builds the graph by following each store back to the loads that it needs.

use std::collections::{BTreeMap, HashMap};

use aie_ir::body::{Node, NodeId, Op, Plain, Source};
use aie_ir::dispatch::{Dispatch, Origin, Store, ValueId, dense_strides};
use aie_ir::{Element, Error, Expr, Generic, LoopKind, Scalar, Subscript, unsupported};

use super::{Graph, LoopSet, Reduction, Role, Value, identity};

/// The longest loop whose index a body may read, since the indices travel as a constant.
pub const MAX_INDEX_EXTENT: i64 = 1 << 20;

/// An index into one dimension: `constant + sum(coefficient * loop)` over the graph's loops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Index {
    coefficients: BTreeMap<usize, i64>,
    constant: i64,
}

impl Index {
    fn of_loop(index: usize) -> Index {
        Index { coefficients: BTreeMap::from([(index, 1)]), constant: 0 }
    }

    /// `subscript`, with `loops` standing for its generic's loops.
    fn compose(subscript: &Subscript, loops: &[Index]) -> Result<Index, Error> {
        let mut result = Index { constant: subscript.constant, ..Index::default() };
        for (&factor, index) in subscript.coefficients.iter().zip(loops).filter(|(factor, _)| **factor != 0) {
            if factor < 0 {
                unsupported!("an operand is read backwards, and a DMA only steps forwards");
            }
            result.constant += factor * index.constant;
            for (&own, coefficient) in &index.coefficients {
                *result.coefficients.entry(own).or_default() += factor * coefficient;
            }
        }
        Ok(result)
    }
}

struct Builder<'a> {
    dispatch: &'a Dispatch,
    graph: Graph,
    known: HashMap<(ValueId, Vec<Index>), NodeId>,
}

impl Graph {
    pub fn of(dispatch: &Dispatch) -> Result<Graph, Error> {
        let mut sizes = dispatch.values.iter().flat_map(|value| &value.shape);
        if sizes.any(|size| size.constant().is_some_and(|size| size <= 0)) {
            unsupported!("a tensor has an extent of zero");
        }
        let mut builder = Builder { dispatch, graph: Graph::default(), known: HashMap::new() };
        let mut stores: Vec<&Store> = dispatch.stores.iter().collect();
        if stores.is_empty() {
            unsupported!("the dispatch stores nothing");
        }
        // The widest result defines the loops that the others share.
        stores.sort_by_key(|store| std::cmp::Reverse(dispatch.value(store.value).shape.len()));
        for store in stores {
            builder.store(store)?;
        }
        let mut graph = builder.graph;
        graph.coalesce();
        if !(0..graph.extents.len()).any(|index| graph.is_parallel(index)) {
            graph.add_unit_loop(&[]);
        }
        Ok(graph)
    }
}

impl Builder<'_> {
    /// IREE may pass a size twice. Results of one generic along one loop are still equally long.
    fn are_equal(&self, a: &Expr, b: &Expr) -> bool {
        let has_both = |generic: &Generic<ValueId>| {
            let sizes =
                generic.outputs.iter().flat_map(|own| own.subscripts.iter().zip(&self.dispatch.value(own.value).shape));
            let along = |size: &Expr| {
                Vec::from_iter(sizes.clone().filter(|own| own.1 == size).filter_map(|own| own.0.as_loop()))
            };
            along(a).iter().any(|own| along(b).contains(own))
        };
        a == b || (a.constant().or(b.constant()).is_none() && self.dispatch.generics.iter().any(has_both))
    }

    /// A loop of this extent outside `taken`. Sharing a loop is always correct, and lets two results share a tile.
    fn claim_loop(&mut self, extent: &Expr, taken: &mut LoopSet) -> Index {
        if extent.constant() == Some(1) {
            return Index::default();
        }
        let extents = &self.graph.extents;
        let shared =
            (0..extents.len()).find(|index| self.are_equal(&extents[*index], extent) && !taken.contains(index));
        let index = shared.unwrap_or_else(|| self.graph.add_loop(extent.clone()));
        taken.insert(index);
        Index::of_loop(index)
    }

    fn store(&mut self, store: &Store) -> Result<(), Error> {
        let value = self.dispatch.value(store.value);
        let visited = self.known.keys().filter(|(id, _)| *id == store.value).map(|(_, indices)| indices);
        let visited = visited.filter(|indices| self.covers(indices, &value.shape));
        let indices = match visited.min() {
            Some(indices) => indices.clone(),
            None => {
                let mut taken = LoopSet::new();
                value.shape.iter().map(|extent| self.claim_loop(extent, &mut taken)).collect()
            }
        };
        if value.element == Element::I4 {
            unsupported!("cores read i4 elements, and do not write them");
        }
        let term = self.term(store.value, &indices)?;
        let (offset, strides) = locate(&indices, &store.place.strides);
        let byte_offset = store.place.byte_offset.clone() + offset * value.element.bytes();
        let role = Role::Output { binding: store.place.binding, byte_offset };
        self.graph.outputs.push((self.graph.values.len(), term));
        self.graph.values.push(Value { element: value.element, strides, role });
        Ok(())
    }

    /// Whether the indices visit each element of a tensor exactly once.
    fn covers(&self, indices: &[Index], shape: &[Expr]) -> bool {
        let mut taken = LoopSet::new();
        indices.iter().zip(shape).all(|(index, size)| match index.coefficients.keys().next() {
            Some(&own) => {
                *index == Index::of_loop(own) && self.are_equal(&self.graph.extents[own], size) && taken.insert(own)
            }
            None => size.constant() == Some(1),
        })
    }

    /// The term for one element of a tensor.
    fn term(&mut self, id: ValueId, indices: &[Index]) -> Result<NodeId, Error> {
        if let Some(&term) = self.known.get(&(id, indices.to_vec())) {
            return Ok(term);
        }
        let value = self.dispatch.value(id);
        let element = value.element;
        let term = match &value.origin {
            Origin::Load(place) => {
                let (offset, strides) = locate(indices, &place.strides);
                let Some(skipped) = element.bytes_of(offset) else { unsupported!("an operand starts within a byte") };
                let byte_offset = place.byte_offset.clone() + skipped;
                self.input(Value { element, strides, role: Role::Input { binding: place.binding, byte_offset } })
            }
            Origin::Constant(data) => {
                let (offset, strides) = locate(indices, &dense_strides(&value.shape));
                let skipped = offset.constant().and_then(|offset| usize::try_from(offset * element.bytes()).ok());
                let Some(data) = skipped.and_then(|skipped| data.get(skipped..)) else {
                    unsupported!("a constant is read outside its bounds");
                };
                self.input(Value { element, strides, role: Role::Constant(data.to_vec()) })
            }
            Origin::Splat(scalar) => self.graph.terms.constant(*scalar),
            Origin::Empty => self.graph.terms.constant(Scalar::zero(element)),
            Origin::Result { generic, output } => self.result(&self.dispatch.generics[*generic], *output, indices)?,
        };
        self.known.insert((id, indices.to_vec()), term);
        Ok(term)
    }

    fn input(&mut self, value: Value) -> NodeId {
        match self.graph.values.iter().position(|known| *known == value) {
            Some(index) => self.graph.terms.add(value.element, Source::Argument(index)),
            None => self.graph.add_value(value).1,
        }
    }

    fn result(&mut self, generic: &Generic<ValueId>, output: usize, indices: &[Index]) -> Result<NodeId, Error> {
        let Some(extents) = self.dispatch.extents(generic) else { unsupported!("a loop's extent is not stated") };
        let mut bound: Vec<Option<Index>> = vec![None; extents.len()];
        for (subscript, index) in generic.outputs[output].subscripts.iter().zip(indices) {
            match subscript.as_loop() {
                Some(own) if bound[own].is_none() => bound[own] = Some(index.clone()),
                None if *index == Index::default() => {}
                _ => unsupported!("a result's indexing map is not a permutation of its loops"),
            }
        }
        let kept: LoopSet = indices.iter().flat_map(|index| index.coefficients.keys().copied()).collect();
        let mut taken = kept.clone();
        let mut loops = Vec::new();
        for (own, index) in bound.into_iter().enumerate() {
            if index.is_none() && generic.loops[own] == LoopKind::Parallel && extents[own].constant() != Some(1) {
                unsupported!("a parallel loop writes one element many times");
            }
            loops.push(index.unwrap_or_else(|| self.claim_loop(&extents[own], &mut taken)));
        }
        let over: LoopSet = taken.difference(&kept).copied().collect();
        let root = generic.body.results[output];
        if over.is_empty() {
            return self.inline(generic, &loops, root, &mut HashMap::new());
        }

        let (op, term) = combiner(generic, output)?;
        let stored = generic.body.node(root).element;
        // However many steps it takes, a sum of 16-bit floats is rounded once.
        let element = if matches!(op, Plain::AddF | Plain::MulF) { Element::F32 } else { stored };
        let Some(neutral) = identity(op, element) else {
            unsupported!("a reduction combines by {}, whose order matters", op.name());
        };
        let term = self.inline(generic, &loops, term, &mut HashMap::new())?;
        let term = self.widened(term, element);
        if !over.is_subset(&self.graph.loops_of(term)) {
            unsupported!("a reduction has a loop that none of its inputs varies with");
        }
        let initial = self.term(generic.outputs[output].value, indices)?;
        let is_zero = self.graph.terms.node(initial).source == Source::Constant(0);
        let initial =
            if is_zero { self.graph.terms.constant(Scalar::zero(element)) } else { self.widened(initial, element) };
        let (result, read) = self.graph.add_value(Value::temporary(element, &kept));
        // Sums start from zero, which a multiplier gives for free; whatever else they start from is added last.
        let (start, read) = match self.graph.terms.node(initial).source {
            Source::Constant(bits) if bits == neutral.bits || neutral.bits != 0 => (Scalar { element, bits }, read),
            _ => (neutral, self.graph.terms.apply(element, Op::Plain(op), &[initial, read])),
        };
        self.graph.reductions.push(Reduction { result, start, op, term, over });
        Ok(if element == stored { read } else { self.graph.terms.apply(stored, Op::Plain(Plain::TruncF), &[read]) })
    }

    /// A float term in a wider type. A product is formed in that type, as a multiplier forms it.
    fn widened(&mut self, term: NodeId, wide: Element) -> NodeId {
        let (terms, extend) = (&mut self.graph.terms, Op::Plain(Plain::ExtF));
        match terms.node(term).clone() {
            Node { element, .. } if element == wide => term,
            Node { source: Source::Apply(op @ Op::Plain(Plain::MulF), factors), .. } => {
                let factors: Vec<NodeId> = factors.iter().map(|&factor| terms.apply(wide, extend, &[factor])).collect();
                terms.apply(wide, op, &factors)
            }
            _ => terms.apply(wide, extend, &[term]),
        }
    }

    /// Copies a node of a generic's body into the graph.
    fn inline(
        &mut self,
        generic: &Generic<ValueId>,
        loops: &[Index],
        id: NodeId,
        copies: &mut HashMap<NodeId, NodeId>,
    ) -> Result<NodeId, Error> {
        if let Some(&copy) = copies.get(&id) {
            return Ok(copy);
        }
        let node = generic.body.node(id);
        let copy = match &node.source {
            Source::Argument(position) => {
                let Some(operand) = generic.operands().nth(*position) else { unsupported!("a body lacks an operand") };
                let indices = operand.subscripts.iter().map(|subscript| Index::compose(subscript, loops));
                self.term(operand.value, &indices.collect::<Result<Vec<_>, _>>()?)?
            }
            Source::Constant(bits) => self.graph.terms.add(node.element, Source::Constant(*bits)),
            Source::Index(own) => self.index_term(&loops[*own])?,
            Source::Apply(op, operands) => {
                let operands = operands.iter().map(|&operand| self.inline(generic, loops, operand, copies));
                let operands = operands.collect::<Result<Vec<_>, _>>()?;
                self.graph.terms.apply(node.element, *op, &operands)
            }
        };
        copies.insert(id, copy);
        Ok(copy)
    }

    /// A core does not know which tile it holds, so a loop's index reaches it as one more operand.
    fn index_term(&mut self, index: &Index) -> Result<NodeId, Error> {
        let mut sum = None;
        for (&own, &coefficient) in &index.coefficients {
            let Some(extent) = self.graph.extents[own].constant().filter(|&extent| extent <= MAX_INDEX_EXTENT) else {
                unsupported!("the body reads the index of a loop that is dynamic or longer than {MAX_INDEX_EXTENT}");
            };
            let base = if sum.is_none() { index.constant } else { 0 };
            let part = self.input(Value::along(own, (0..extent).map(|at| (base + at * coefficient) as i32)));
            let add = |sum| self.graph.terms.apply(Element::I32, Op::Plain(Plain::AddI), &[sum, part]);
            sum = Some(sum.map_or(part, add));
        }
        Ok(match sum {
            Some(sum) => self.graph.terms.apply(Element::I64, Op::Plain(Plain::ExtSI), &[sum]),
            None => self.graph.terms.add(Element::I64, Source::Constant(index.constant as u64)),
        })
    }
}

/// The offset and the stride of each loop, in elements.
fn locate(indices: &[Index], dim_strides: &[Expr]) -> (Expr, BTreeMap<usize, Expr>) {
    let (mut offset, mut strides) = (Expr::Const(0), BTreeMap::new());
    for (index, stride) in indices.iter().zip(dim_strides) {
        offset = offset + stride.clone() * index.constant;
        for (&own, &coefficient) in &index.coefficients {
            let before = strides.remove(&own).unwrap_or(Expr::Const(0));
            strides.insert(own, before + stride.clone() * coefficient);
        }
    }
    (offset, strides)
}

/// Splits a reduction's body into `op(running result, term)`.
fn combiner(generic: &Generic<ValueId>, output: usize) -> Result<(Plain, NodeId), Error> {
    let body = &generic.body;
    let mut reads_result = Vec::new();
    for node in &body.nodes {
        reads_result.push(match &node.source {
            Source::Argument(position) => *position >= generic.inputs.len(),
            Source::Apply(_, operands) => operands.iter().any(|operand| reads_result[operand.0]),
            Source::Constant(_) | Source::Index(_) => false,
        });
    }
    if let Some((op, term)) = body.reduction(body.results[output], generic.inputs.len() + output)
        && !reads_result[term.0]
    {
        return Ok((op, term));
    }
    unsupported!("a reduction's body is not one operation between its running result and a new term")
}
