//! Writes terms as generics, with slices and reshapes in place of offsets and strides, or as the host's scalar code.

use std::collections::HashMap;

use aie_ir::body::{Body, NodeId, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Operand, Subscript};
use aie_tile::graph::{MAX_INDEX_EXTENT, identity};

use super::linear::Linear;
use super::site::{Size, Span};
use super::{Formula, Read, Role, Statement};
use crate::error::{Error, Result};
use crate::ir::text::{Shaped, Text, list};
use crate::mlir::Value;

/// A tensor as a generic takes it.
struct View<'c> {
    value: Value<'c>,
    subscripts: Vec<Linear>,
    /// What each dimension was expanded into.
    groups: Vec<Vec<Size<'c>>>,
}

impl<'c> Formula<'c> {
    /// A new tensor of `term`, with a dimension for each of `loops`.
    pub fn map(&self, loops: &[usize], term: NodeId) -> Result<Value<'c>> {
        let is_all = |read: &Read| read.role == Role::Whole && read.indices == self.indices(loops);
        if let Some(read) = self.as_read(term).filter(|read| is_all(read) && read.source.r#type().shape().is_some()) {
            return Ok(read.source);
        }
        let source = self.site.empty(&self.extents(loops), self.element(term))?;
        self.write(&Statement { place: self.running(source, loops), term, over: Vec::new() })
    }

    /// The tensor with elements of at least 32 bits, so that it may be padded by any number: a DMA starts only on a word.
    pub fn in_words(&self, tensor: Value<'c>) -> Result<Value<'c>> {
        let all = self.loops_over(tensor);
        let element = self.read(tensor, &self.indices(&all));
        self.map(&all, if self.element(element).bits() < 32 { self.bits_as(element, Element::I32) } else { element })
    }

    /// The same term, read from a tensor of its own.
    pub fn keep(&self, term: NodeId) -> Result<NodeId> {
        let loops = self.loops_of(&[term]);
        Ok(self.read(self.map(&loops, term)?, &self.indices(&loops)))
    }

    /// The terms along `over` combined by `op`, read from a new tensor with a dimension for each of `loops`.
    pub fn reduce(&self, loops: &[usize], op: Plain, term: NodeId, over: &[usize]) -> Result<NodeId> {
        // IREE would have llvm-cpu evaluate it, which fails on a loop that only an index needs.
        if let Some(table) = self.reduced_table(term, loops, op, over) {
            return self.stored(&table, loops, Element::I32);
        }
        let start = identity(op, self.element(term)).ok_or_else(|| Error::internal("a reduction has no identity"))?;
        let place = self.running(self.site.filled(&self.extents(loops), start)?, loops);
        let statement = Statement { place, term: self.apply(op, place, term), over: over.to_vec() };
        Ok(self.read(self.write(&statement)?, &self.indices(loops)))
    }

    /// What the running value `place` starts from.
    pub fn initial(&self, place: NodeId) -> NodeId {
        let start = self.as_read(place).map_or(place, |read| self.read(read.source, &read.indices));
        self.inlined(start, |op| op.name() == "linalg.fill")
    }

    /// A new tensor of `term`, indexed as the running value `place` is.
    pub fn overwrite(&self, place: NodeId, term: NodeId) -> Result<Value<'c>> {
        let place = self.as_read(place).ok_or_else(|| Error::internal("a running value is no read"))?;
        let source = self.site.empty(&Size::all_of(place.source), self.element(term))?;
        self.write(&Statement { place: self.add_read(Read { source, ..place }), term, over: Vec::new() })
    }

    pub fn running(&self, source: Value<'c>, loops: &[usize]) -> NodeId {
        self.add_read(Read { source, indices: self.indices(loops), role: Role::Running(0) })
    }

    pub fn write(&self, statement: &Statement) -> Result<Value<'c>> {
        let Statement { place, term, over } = self.split_statement(statement);
        let term = self.counted(self.walked(self.folded(term))?)?;
        let is_read = |id: NodeId| self.as_read(id).is_some();
        let reads = self.cone(&[term], is_read).into_iter().filter(|&id| is_read(id) && id != place);
        let mut arguments: Vec<NodeId> = reads.collect();
        let mut views = arguments.iter().map(|&id| self.view(id)).collect::<Result<Vec<_>>>()?;
        let output = self.view(place)?;

        // A generic takes its loops' extents from its operands.
        let loops = [self.loops_of(&[place]), over.clone()].concat();
        let is_stated = |at: usize| {
            views.iter().chain([&output]).flat_map(|view| &view.subscripts).any(|index| index.as_loop() == Some(at))
        };
        let (units, unstated): (Vec<usize>, Vec<usize>) =
            loops.iter().filter(|&&at| !is_stated(at)).partition(|&&at| self.extent(at) == Size::Fixed(1));
        if !unstated.is_empty() {
            let shape = self.read(self.site.empty(&self.extents(&unstated), Element::I32)?, &self.indices(&unstated));
            views.push(self.view(shape)?);
            arguments.push(shape);
        }
        let loops: Vec<usize> = loops.into_iter().filter(|at| !units.contains(at)).collect();
        arguments.push(place);

        let of = output.value.r#type();
        let result = self.site.ops(of, |names| {
            let mut operand = |view: &View<'c>| {
                let (spelling, element) = (view.value.r#type(), view.value.r#type().element().unwrap_or(Element::I64));
                let subscript = |index: &Linear| Subscript {
                    coefficients: loops.iter().map(|at| index.steps.get(at).copied().unwrap_or(0)).collect(),
                    constant: index.constant,
                };
                let value = Shaped { name: names.of(view.value), spelling: spelling.to_string(), element };
                Operand { value, subscripts: view.subscripts.iter().map(subscript).collect() }
            };
            let (inputs, outputs) = (views.iter().map(&mut operand).collect(), vec![operand(&output)]);
            let kind = |at: &usize| if over.contains(at) { LoopKind::Reduction } else { LoopKind::Parallel };
            let (body, mut text) = (self.body(term, &arguments, &loops), Text::new(None));
            text.generic(&Generic { loops: loops.iter().map(kind).collect(), inputs, outputs, body }, Some("%result"));
            text.finish()
        })?;
        self.site.collapse(result, &output.groups)
    }

    /// Drops the choices that always go one way, with the reads that only they needed.
    fn folded(&self, term: NodeId) -> NodeId {
        self.rewrite(term, |_, id| match self.element(id) {
            Element::I1 => self.known(id).map_or(id, |value| self.integer(Element::I1, value)),
            _ => id,
        })
    }

    /// The loops whose indices the body itself needs, and which are dynamic or too long for a table.
    pub fn counted_loops(&self, term: NodeId) -> Vec<usize> {
        let index = |id| if let Source::Index(at) = self.node(id).source { Some(at) } else { None };
        let loops = self.cone(&[term], |id| self.as_read(id).is_some()).into_iter().filter_map(index);
        loops.filter(|&at| self.extent(at).fixed().is_none_or(|extent| extent > MAX_INDEX_EXTENT)).collect()
    }

    /// A core does not know which tile it holds, so the indices of such a loop must reach it as a tensor.
    fn counted(&self, term: NodeId) -> Result<NodeId> {
        let mut pairs = Vec::new();
        for at in self.counted_loops(term) {
            let index = self.read(self.count_to(self.extent(at))?, &[self.index(at)]);
            pairs.push((self.index(at), self.cast(index, Element::I64)));
        }
        pairs.extend(self.reads_of(&[term]).into_iter().map(|(id, _)| (id, id)));
        Ok(self.substitute(term, &pairs))
    }

    fn view(&self, id: NodeId) -> Result<View<'c>> {
        let read = self.as_read(id).ok_or_else(|| Error::internal("an operand is no read"))?;
        if read.source.r#type().is_index() {
            let value = self.site.op("i64", |names| format!("arith.index_cast {} to i64", names.typed(read.source)))?;
            return Ok(View { value, subscripts: Vec::new(), groups: Vec::new() });
        }
        let (mut spans, mut subscripts, mut groups) = (Span::all_of(read.source), Vec::new(), Vec::new());
        for (span, walk) in spans.iter_mut().zip(self.walks(&read)) {
            let walk = walk.ok_or_else(|| Error::internal("an operand's index is not linear"))?;
            let mut steps: Vec<(usize, i64)> = walk.steps.iter().map(|(&at, &step)| (at, step)).collect();
            steps.retain(|&(at, _)| walk.steps.len() == 1 || self.extent(at) != Size::Fixed(1));
            steps.sort_by_key(|&(_, step)| std::cmp::Reverse(step));
            let loops: Vec<usize> = steps.iter().map(|&(at, _)| at).collect();
            let continues = |pair: &[(usize, i64)]| self.points(&[pair[1].0]).map(|n| n * pair[1].1) == Some(pair[0].1);
            let size = match loops[..] {
                [at] => Some(self.extent(at)),
                _ => self.points(&loops).filter(|_| steps.windows(2).all(continues)).map(Size::Fixed),
            };
            // The loops of a window overlap or leave gaps, which only an indexing map can say.
            let Some(size) = size else {
                groups.push(vec![span.size]);
                subscripts.push(walk);
                continue;
            };
            if read.role == Role::Part || walk.as_loop().is_none() || size.fixed().and(span.size.fixed()).is_some() {
                let step = Size::Fixed(steps.last().map_or(1, |&(_, step)| step));
                *span = Span { step, ..Span::new(walk.constant, size) };
            }
            groups.push(if loops.len() > 1 { self.extents(&loops) } else { vec![span.size] });
            subscripts.extend(loops.iter().map(|&at| Linear { steps: [(at, 1)].into(), constant: 0 }));
            subscripts.extend(loops.is_empty().then(Linear::default));
        }
        Ok(View { value: self.site.expand(self.site.slice(read.source, &spans)?, &groups)?, subscripts, groups })
    }

    /// The index of a loop that is not among `loops` is 0.
    fn body(&self, term: NodeId, arguments: &[NodeId], loops: &[usize]) -> Body {
        let (mut body, mut copies) = (Body::default(), HashMap::new());
        for id in self.cone(&[term], |id| arguments.contains(&id)) {
            let source = match (arguments.iter().position(|&own| own == id), self.node(id).source) {
                (Some(position), _) => Source::Argument(position),
                (_, Source::Index(at)) => {
                    loops.iter().position(|&own| own == at).map_or(Source::Constant(0), Source::Index)
                }
                (_, Source::Apply(op, operands)) => Source::Apply(op, operands.iter().map(|id| copies[id]).collect()),
                (_, source) => source,
            };
            copies.insert(id, body.add(self.element(id), source));
        }
        Body { results: vec![copies[&term]], ..body }
    }

    /// Has the host compute an integer, if it needs only scalars and single elements of tensors that `is_given` admits.
    pub fn on_host(&self, term: NodeId, is_given: impl Fn(Value<'c>) -> bool) -> Result<Option<Value<'c>>> {
        let term = self.rewrite(term, |_, id| match self.element(id) {
            element if element.is_float() => id,
            element => self.known(id).map_or(id, |value| self.integer(element, value)),
        });
        let is_simple = |id: &NodeId| match (self.node(*id).source, self.as_read(*id)) {
            _ if self.element(*id).is_float() => false,
            (_, Some(read)) if read.source.r#type().shape().is_some() => {
                is_given(read.source) && self.is_walk(&read) && self.loops_of(&[*id]).is_empty()
            }
            (Source::Apply(op, _), _) => op.name().starts_with("arith."),
            (source, _) => !matches!(source, Source::Index(_)),
        };
        if !self.cone(&[term], |_| false).iter().all(is_simple) {
            return Ok(None);
        }
        let (arguments, reads): (Vec<NodeId>, Vec<Read>) = self.reads_of(&[term]).into_iter().unzip();
        let element = self.element(term);
        let result = self.site.ops(element, |names| {
            let mut text = Text::new(None);
            let load = |read: &Read<'c>| {
                let (source, of) = (names.of(read.source), read.source.r#type());
                let indices = read.indices.iter().map(|&index| Size::Fixed(self.known(index).unwrap_or(0)));
                let indices = format!("[{}]", list(indices.map(|index| names.index(index)))).replace("[]", "");
                let shaped = names.shaped(read.source);
                match of.shape() {
                    Some(_) => text.define(format!("flow.tensor.load {source}{indices} : {shaped}")),
                    None if of.is_index() => text.define(format!("arith.index_cast {source} : index to i64")),
                    None => source,
                }
            };
            let loaded: Vec<String> = reads.iter().map(load).collect();
            let results = text.nodes(&self.body(term, &arguments, &[]), &loaded, "linalg");
            text.line(format!("%result = util.optimization_barrier {} : {element}", results[0]));
            text.finish()
        })?;
        Ok(Some(result))
    }
}
