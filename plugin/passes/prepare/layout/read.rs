//! Reads ops on tensors into a network.

use std::collections::HashMap;

use aie_ir::body::{Body, NodeId, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Scalar};
use aie_plan::{Options, Precision};

use super::channels::{self, Convolution};
use super::network::{Kind, Network, ONE, Part, Reduction, Size, Tensor, natural};
use super::quantized::{self, Product};
use super::term::{Id, Index, Read, Term};
use crate::ir::body::read_generic;
use crate::ir::scalar;
use crate::mlir::{Attr, DYNAMIC, Op, Value};

/// A term is a tree, so a body whose nodes have many uses each is left to IREE.
const MAX_TERM_NODES: usize = 512;

/// Why an op is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// It may be a convolution or a pooling, with which a network starts.
    Starts,
    /// It uses a tensor of the network.
    Follows,
    /// The network uses its result.
    Feeds,
}

pub struct Reader<'c> {
    pub network: Network<'c>,
    known: HashMap<Value<'c>, Id>,
    precision: Precision,
}

/// The sizes of `tensor`, of which `model` has the dynamic ones.
fn sizes_of<'c>(tensor: Value<'c>, model: Option<Value<'c>>) -> Option<Vec<Size<'c>>> {
    let size = |(dim, size)| match size {
        DYNAMIC => Some(Size::Of(model?, dim, 0)),
        _ => (size > 0).then_some(Size::Fixed(size)),
    };
    tensor.r#type().shape().filter(|_| !tensor.r#type().has_encoding())?.into_iter().enumerate().map(size).collect()
}

fn static_list(op: Op, name: &str) -> Option<Vec<i64>> {
    op.attr(name)?.integers().filter(|list| list.iter().all(|&entry| entry >= 0))
}

fn groups(op: Op) -> Option<Vec<Vec<usize>>> {
    let dims = |group: Attr| Some(group.integers()?.into_iter().map(|dim| dim as usize).collect());
    op.attr("reassociation")?.array()?.into_iter().map(dims).collect()
}

/// The index into a dimension that is made of `dims`.
fn joined(dims: &[usize], sizes: &[Size]) -> Option<Index> {
    let (mut index, mut step) = (Index::default(), Some(1));
    for &dim in dims.iter().rev().filter(|&&dim| sizes[dim] != ONE || dims.len() == 1) {
        index.steps.insert(dim, step?);
        step = step.zip(sizes[dim].fixed()).map(|(step, size)| step * size);
    }
    // A single channel is still a channel.
    index.steps.extend(dims.last().filter(|_| index.steps.is_empty()).map(|&dim| (dim, 1)));
    Some(index)
}

fn tree(body: &Body, root: NodeId, arguments: &mut impl FnMut(usize) -> Option<Term>) -> Option<Term> {
    let node = body.node(root);
    match &node.source {
        Source::Argument(position) => arguments(*position),
        Source::Constant(bits) => Some(Term::Constant(Scalar { element: node.element, bits: *bits })),
        Source::Index(_) => None,
        Source::Apply(op, operands) => {
            let operands = operands.iter().map(|&operand| tree(body, operand, arguments)).collect::<Option<_>>()?;
            Some(Term::Apply(node.element, *op, operands)).filter(|term| term.nodes().len() <= MAX_TERM_NODES)
        }
    }
}

impl<'c> Reader<'c> {
    pub fn new(anchor: Op<'c>, options: &Options) -> Self {
        Reader { network: Network::new(anchor, options.device), known: HashMap::new(), precision: options.precision }
    }

    /// The tensor that `op` gives, if a network can hold it.
    pub fn take(&mut self, op: Op<'c>, reason: Reason) -> Option<Id> {
        self.network.anchor = op;
        let id = self.op(op, reason)?;
        self.known.insert(op.result().ok()?, id);
        Some(id)
    }

    /// An operand. Its producer joins the network unless that would compute it twice.
    fn tensor(&mut self, value: Value<'c>) -> Option<Id> {
        if let Some(&id) = self.known.get(&value) {
            return Some(id);
        }
        let producer = value.defining_op().filter(|op| op.shares_block_with(self.network.anchor));
        let is_cheap = |network: &Network, id: Id| {
            let is_view = matches!(network[id].kind, Kind::Map(Term::Read(_) | Term::Constant(_)));
            is_view || network.constant[id] || network.widening(id).is_some()
        };
        let produced = producer.and_then(|op| self.op(op, Reason::Feeds));
        let id = match produced.filter(|&id| value.users().len() == 1 || is_cheap(&self.network, id)) {
            Some(id) => id,
            None => {
                let (element, sizes) = (value.r#type().element()?, sizes_of(value, Some(value))?);
                (!value.r#type().element_type().is_index()).then_some(())?;
                self.network.add(Tensor { element, order: natural(sizes.len()), sizes, kind: Kind::Given(value) })
            }
        };
        self.known.insert(value, id);
        Some(id)
    }

    fn element(&mut self, value: Value<'c>, indices: Vec<Index>) -> Option<Term> {
        indices.iter().all(|index| index.steps.values().all(|&step| step > 0)).then_some(())?;
        let tensor = self.tensor(value)?;
        Some(self.network.read(tensor, indices))
    }

    fn op(&mut self, op: Op<'c>, reason: Reason) -> Option<Id> {
        let [result] = op.results()[..] else { return None };
        result.r#type().element().filter(|_| !result.r#type().element_type().is_index())?;
        match op.name() {
            name if name.starts_with("linalg.") && op.region_count() == 1 => self.structured(op, reason),
            _ if reason == Reason::Starts => None,
            "arith.constant" => {
                let value = op.attr("value")?.splat()?;
                Some(self.network.map(sizes_of(result, None)?, Term::Constant(value)))
            }
            "iree_linalg_ext.quantize_affine" | "iree_linalg_ext.dequantize_affine" => self.quantization(op, result),
            "tensor.pad" => self.pad(op, result),
            "tensor.insert_slice" => self.insertion(op, result),
            "tensor.concat" => self.concatenation(op, result),
            "tensor.extract_slice" => self.slice(op, result),
            "tensor.expand_shape" => self.expansion(op, result),
            "tensor.collapse_shape" => self.collapse(op),
            _ => None,
        }
    }

    fn structured(&mut self, op: Op<'c>, reason: Reason) -> Option<Id> {
        let generic: Generic<Value> = read_generic(op).ok()?;
        let [output] = &generic.outputs[..] else { return None };
        let sizes = sizes_of(output.value, Some(output.value))?;
        let is_window = |own: &aie_ir::Subscript| own.coefficients.iter().filter(|&&step| step != 0).count() > 1;
        let has_windows = generic.inputs.iter().flat_map(|input| &input.subscripts).any(is_window);
        let reduces = generic.loops.contains(&LoopKind::Reduction);
        match reason {
            Reason::Starts if !(has_windows && reduces) => return None,
            Reason::Feeds if reduces => return None,
            _ => {}
        }
        // The result's dimensions become the first loops.
        let (mut loops, mut over) = (Vec::new(), Vec::new());
        for (own, kind) in generic.loops.iter().enumerate() {
            let dim = |operand: &aie_ir::Operand<Value>| operand.dim_along(own);
            loops.push(Index::of(match kind {
                LoopKind::Parallel => dim(output)?,
                LoopKind::Reduction => {
                    let extent =
                        |input: &aie_ir::Operand<Value>| input.value.r#type().shape()?.get(dim(input)?).copied();
                    over.push(generic.inputs.iter().filter_map(extent).find(|&extent| extent > 0)?);
                    sizes.len() + over.len() - 1
                }
            }));
        }
        let is_written = |dim: usize| sizes[dim] == ONE || loops.contains(&Index::of(dim));
        (0..sizes.len()).all(is_written).then_some(())?;

        let (body, root, running) = (&generic.body, *generic.body.results.first()?, generic.inputs.len());
        let mut argument = |position: usize| {
            let operand = generic.operands().nth(position).filter(|_| position < running || !reduces)?;
            let indices = operand.subscripts.iter().map(|subscript| Index::from_subscript(subscript).at(&loops));
            self.element(operand.value, indices.collect())
        };
        if !reduces {
            let term = tree(body, root, &mut argument)?;
            return Some(self.map(sizes, term));
        }
        let (op, term) = body.reduction(root, running)?;
        let term = tree(body, term, &mut argument)?;
        let initial = self.element(output.value, Index::all(sizes.len()))?;
        let (start, bias) = match initial {
            Term::Constant(start) if start.bits == 0 || !matches!(op, Plain::AddF | Plain::AddI) => (start, None),
            _ if matches!(op, Plain::AddF | Plain::AddI) => (Scalar::zero(term.element()), Some(initial)),
            _ => return None,
        };
        let mut reduction = Reduction { op, start, term, over };
        if generic.is_contraction() {
            return self.product(sizes, reduction, bias, reason);
        }
        // A norm or a softmax is better off as IREE forms it.
        let kept = sizes.iter().filter(|&&size| size != ONE).count();
        (has_windows || (reduction.over.len() > 1 && kept <= 2)).then_some(())?;
        if reason == Reason::Starts {
            reduction.term = channels::pooled(&mut self.network, &reduction.term)?;
        }
        let id = quantized::maximum(&mut self.network, &sizes, &reduction).unwrap_or_else(|| {
            let order = self.network.inherited_order(&sizes, &reduction.term);
            self.network.add(Tensor { element: start.element, sizes, order, kind: Kind::Reduce(reduction) })
        });
        Some(self.biased(id, op, bias))
    }

    fn biased(&mut self, id: Id, op: Plain, bias: Option<Term>) -> Id {
        let Some(bias) = bias else { return id };
        self.network.map(self.network[id].sizes.clone(), self.network.whole(id).with(op, bias))
    }

    fn product(&mut self, sizes: Vec<Size<'c>>, own: Reduction, bias: Option<Term>, reason: Reason) -> Option<Id> {
        let (network, Reduction { op, start, term, over }) = (&mut self.network, own);
        let factors: [Term; 2] = term.parts()?.1.to_vec().try_into().ok()?;
        let product = Product::of(network, sizes.len(), &factors, &over);
        if let Some(product) = product.filter(|own| own.is_scaled() == start.element.is_float()) {
            let (factors, start) = (product.factors(), Scalar::zero(Element::I32));
            let is_plain = factors.iter().all(|own| term.nodes().contains(&own));
            let sums = match Convolution::of(&sizes, &factors, &over) {
                Some(own) if reason == Reason::Starts && is_plain && !own.needs_work(network, false) => return None,
                Some(own) => own.sums(network, Plain::AddI, start, true),
                None => {
                    let [a, b] = factors;
                    let (term, over) = (a.with(Plain::MulI, b), over.clone());
                    let kind = Kind::Reduce(Reduction { op: Plain::AddI, start, term, over });
                    network.add(Tensor {
                        element: Element::I32,
                        sizes: sizes.clone(),
                        order: natural(sizes.len()),
                        kind,
                    })
                }
            };
            let term = product.finish(network, sums, &over, bias, self.precision == Precision::Fast);
            return Some(network.map(sizes, term));
        }
        let mut convolution = Convolution::of(&sizes, &factors.map(|own| network.before_widening(&own)), &over)?;
        let rounds = self.precision != Precision::Exact && start.element == Element::F32;
        (reason != Reason::Starts || convolution.needs_work(network, rounds)).then_some(())?;
        if rounds {
            convolution.round(network);
        }
        // An infinite pixel would make a NaN of a tap whose weight is zero.
        let sums = convolution.sums(network, op, start, rounds || op == Plain::AddI);
        Some(self.biased(sums, op, bias))
    }

    /// A map of a collapsed result, as follows a grouped convolution, is done before the collapse.
    fn map(&mut self, sizes: Vec<Size<'c>>, term: Term) -> Id {
        let network = &mut self.network;
        let collapse = |read: &Read| match &network[read.tensor].kind {
            Kind::Alias(source, Some(groups)) if read.indices == Index::all(sizes.len()) => {
                let is_computed = network[*source].term().is_some() && network[read.tensor].sizes == sizes;
                let loops = groups.iter().map(|group| joined(group, &network[*source].sizes));
                let loops = loops.collect::<Option<Vec<_>>>().filter(|_| is_computed)?;
                Some((read.clone(), *source, groups.clone(), loops))
            }
            _ => None,
        };
        let is_narrowing = |(read, ..): &(Read, _, _, _)| read.element.bytes() >= term.element().bytes();
        let found = term.reads().into_iter().find_map(collapse).filter(is_narrowing);
        let Some((collapsed, source, groups, loops)) = found.filter(|_| term.parts().is_some()) else {
            return network.map(sizes, term);
        };
        let term = term.replace_reads(&mut |read| match *read == collapsed {
            true => network.whole(source),
            false => Term::Read(read.at(&loops)),
        });
        let expanded = network.map(network[source].sizes.clone(), term);
        network.collapsed(expanded, &groups, sizes)
    }

    fn quantization(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let (operands, maps) = (op.operands(), op.attr("indexing_maps")?.array()?);
        let (&start, inputs) = operands.split_last()?;
        let sizes = sizes_of(result, Some(start))?;
        let indices = |position: usize| crate::ir::body::subscripts(*maps.get(position)?, sizes.len());
        let indices = |position| Some(Vec::from_iter(indices(position)?.iter().map(Index::from_subscript)));
        (indices(inputs.len())? == Index::all(sizes.len())).then_some(())?;
        let mut terms = inputs.iter().enumerate().map(|(position, &input)| match input.defining_op() {
            _ if input.r#type().shape().is_some() => self.element(input, indices(position)?),
            Some(extract) if extract.name() == "tensor.extract" && extract.operands().len() == 1 => {
                self.element(extract.operand(0).ok()?, Vec::new())
            }
            _ => scalar::constant(input).map(Term::Constant),
        });
        let (value, scale) = (terms.next()??, terms.next()??);
        let zero = terms.next().map_or(Some(None), |zero| zero.map(Some))?;
        let extension = |flag: &str| if op.attr(flag).is_some() { Plain::ExtUI } else { Plain::ExtSI };
        let zero = zero.map(|zero| zero.resized(extension("zp_unsigned"), Element::I32));
        let (element, float) = (result.r#type().element()?, Element::F32);
        if element.is_float() {
            let is_short = value.element().bits() < 32 || (zero.is_none() && op.attr("input_unsigned").is_none());
            (element == float && scale.element() == float && is_short && value.element() != Element::I64)
                .then_some(())?;
            let codes = value.resized(extension("input_unsigned"), Element::I32);
            let codes = zero.into_iter().fold(codes, |codes, zero| codes.with(Plain::SubI, zero));
            return Some(self.map(sizes, codes.cast(Plain::SIToFP, float).with(Plain::MulF, scale)));
        }
        (value.element() == float && scale.element() == float && element.bits() <= 16).then_some(())?;
        let may_rescale = self.precision == Precision::Fast && inputs[0].users().len() == 1;
        let rescaled = may_rescale.then(|| quantized::rescaled(&mut self.network, &sizes, &value, &scale)).flatten();
        let mut steps = rescaled.unwrap_or(value.with(Plain::DivF, scale)).cast(Plain::RoundEven, float);
        match zero {
            Some(Term::Constant(zero)) => steps = steps.with(Plain::AddF, Term::float(scalar::signed(zero) as f32)),
            Some(zero) => steps = steps.with(Plain::AddF, zero.cast(Plain::SIToFP, float)),
            None => {}
        }
        for (limit, name) in [(Plain::MaxNumF, "quant_min"), (Plain::MinNumF, "quant_max")] {
            steps = steps.with(limit, Term::float(op.attr(name)?.integer()? as f32));
        }
        let cast = if op.attr("storage_unsigned").is_some() { Plain::FPToUI } else { Plain::FPToSI };
        Some(self.map(sizes, steps.cast(cast, element)))
    }

    fn bordered(&mut self, sizes: Vec<Size<'c>>, part: Part, around: Scalar) -> Id {
        quantized::pad(&mut self.network, &sizes, &part, around)
            .unwrap_or_else(|| self.network.assembly(sizes, vec![part], Some(around)))
    }

    fn pad(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let around = scalar::constant(op.children().pop()?.operand(0).ok()?)?;
        let (offsets, high) = (static_list(op, "static_low")?, static_list(op, "static_high")?);
        let tensor = self.tensor(op.operand(0).ok()?)?;
        let inner = self.network[tensor].sizes.iter().enumerate();
        let sizes: Vec<Size> = inner.map(|(dim, size)| size.plus(offsets[dim] + high[dim])).collect();
        sizes.iter().map(|size| size.spelt()).eq(result.r#type().shape()?).then_some(())?;
        if sizes == self.network[tensor].sizes {
            return Some(tensor);
        }
        Some(self.bordered(sizes, Part { tensor, steps: vec![1; offsets.len()], offsets }, around))
    }

    /// A tensor that is spread among zeros, as for a transposed convolution.
    fn insertion(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let (source, sizes) = (op.operand(0).ok()?, sizes_of(result, None)?);
        let (offsets, steps) = (static_list(op, "static_offsets")?, static_list(op, "static_strides")?);
        (source.r#type().shape()? == static_list(op, "static_sizes")?).then_some(())?;
        let Term::Constant(around) = self.element(op.operand(1).ok()?, Index::all(sizes.len()))? else { return None };
        let part = Part { tensor: self.tensor(source)?, offsets, steps };
        Some(self.bordered(sizes, part, around))
    }

    fn concatenation(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let (dim, sizes) = (op.attr("dim")?.integer()? as usize, sizes_of(result, None)?);
        let (mut parts, mut offsets) = (Vec::new(), vec![0; sizes.len()]);
        for operand in op.operands() {
            let length = sizes_of(operand, None)?[dim].fixed()?;
            parts.push(Part { tensor: self.tensor(operand)?, offsets: offsets.clone(), steps: vec![1; sizes.len()] });
            offsets[dim] += length;
        }
        Some(self.network.assembly(sizes, parts, None))
    }

    fn slice(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let (source, sizes) = (op.operand(0).ok()?, sizes_of(result, None)?);
        let (offsets, steps) = (static_list(op, "static_offsets")?, static_list(op, "static_strides")?);
        (sizes_of(source, None)?.len() == sizes.len()).then_some(())?;
        let index = |dim: usize| Index { steps: [(dim, steps[dim])].into(), constant: offsets[dim] };
        let term = self.element(source, (0..sizes.len()).map(index).collect())?;
        Some(self.network.map(sizes, term))
    }

    fn expansion(&mut self, op: Op<'c>, result: Value<'c>) -> Option<Id> {
        let (source, groups, shape) = (self.tensor(op.operand(0).ok()?)?, groups(op)?, result.r#type().shape()?);
        let mut sizes: Vec<Size> = shape.iter().map(|&size| Size::Fixed(size)).collect();
        for (group, &size) in groups.iter().zip(&self.network[source].sizes) {
            if let Some(&dim) = group.iter().find(|&&dim| shape[dim] == DYNAMIC) {
                group.iter().all(|&other| other == dim || shape[other] == 1).then_some(())?;
                sizes[dim] = size;
            }
        }
        let indices = groups.iter().map(|group| joined(group, &sizes)).collect::<Option<_>>()?;
        Some(self.network.map(sizes, self.network.read(source, indices)))
    }

    fn collapse(&mut self, op: Op<'c>) -> Option<Id> {
        let (source, groups) = (self.tensor(op.operand(0).ok()?)?, groups(op)?);
        let own = self.network[source].clone();
        let size = |group: &Vec<usize>| match own.long(group)[..] {
            [dim] => Some(own.sizes[dim]),
            ref dims => dims.iter().map(|&dim| own.sizes[dim].fixed()).product::<Option<i64>>().map(Size::Fixed),
        };
        let sizes = groups.iter().map(size).collect::<Option<Vec<_>>>()?;
        if groups.iter().any(|group| own.long(group).len() > 1) {
            return Some(self.network.collapsed(source, &groups, sizes));
        }
        let mut indices = vec![Index::fixed(0); own.sizes.len()];
        for (position, group) in groups.iter().enumerate() {
            indices[own.long(group).first().copied().unwrap_or(group[0])] = Index::of(position);
        }
        Some(self.network.map(sizes, self.network.read(source, indices)))
    }
}
