//! A network of tensors, each with the order in which its dimensions would be stored.
//!
//! Indices always name a tensor's dimensions as the program does, so an order changes nothing but memory.

use aie_arch::Device;
use aie_ir::body::Plain;
use aie_ir::{Element, Scalar};

use super::term::{Id, Index, Read, Term};
use crate::mlir::{DYNAMIC, Op, Value};

/// The most nodes of a term that is computed again by each of its readers.
const MAX_WIDENING_NODES: usize = 12;
/// How many ops in a row may lead from constants to a weight.
const MAX_CONSTANT_DEPTH: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Size<'c> {
    Fixed(i64),
    /// A dimension of one of the program's tensors, and so many more.
    Of(Value<'c>, usize, i64),
}

pub const ONE: Size = Size::Fixed(1);

impl Size<'_> {
    pub fn fixed(self) -> Option<i64> {
        if let Size::Fixed(size) = self { Some(size) } else { None }
    }

    /// As a type has it.
    pub fn spelt(self) -> i64 {
        self.fixed().unwrap_or(DYNAMIC)
    }

    pub fn plus(self, more: i64) -> Self {
        match self {
            Size::Fixed(size) => Size::Fixed(size + more),
            Size::Of(tensor, dim, added) => Size::Of(tensor, dim, added + more),
        }
    }
}

/// The loops of its term are the result's dimensions, and then those that it runs `over`.
#[derive(Clone, PartialEq)]
pub struct Reduction {
    pub op: Plain,
    pub start: Scalar,
    pub term: Term,
    pub over: Vec<i64>,
}

/// A tensor inside a larger one.
#[derive(Clone, PartialEq)]
pub struct Part {
    pub tensor: Id,
    pub offsets: Vec<i64>,
    pub steps: Vec<i64>,
}

#[derive(Clone, PartialEq)]
pub enum Kind<'c> {
    Given(Value<'c>),
    Map(Term),
    /// A map that must be stored, for the sake of its order.
    Relaid(Term),
    Reduce(Reduction),
    /// A pad or a concatenation, with what lies around its parts.
    Assembly(Vec<Part>, Option<Scalar>),
    /// The bytes of another tensor. For a collapse: the dimensions there that each of its own stands for.
    Alias(Id, Option<Vec<Vec<usize>>>),
}

#[derive(Clone, PartialEq)]
pub struct Tensor<'c> {
    pub element: Element,
    pub sizes: Vec<Size<'c>>,
    /// Its dimensions, outermost first.
    pub order: Vec<usize>,
    pub kind: Kind<'c>,
}

impl Tensor<'_> {
    pub fn term(&self) -> Option<&Term> {
        match &self.kind {
            Kind::Map(term) | Kind::Relaid(term) | Kind::Reduce(Reduction { term, .. }) => Some(term),
            _ => None,
        }
    }

    pub fn sources(&self) -> Vec<Id> {
        match &self.kind {
            Kind::Assembly(parts, _) => parts.iter().map(|part| part.tensor).collect(),
            Kind::Alias(source, _) => vec![*source],
            _ => self.term().into_iter().flat_map(Term::reads).map(|read| read.tensor).collect(),
        }
    }

    /// Those of `dims` that have more than one element.
    pub fn long(&self, dims: &[usize]) -> Vec<usize> {
        dims.iter().copied().filter(|&dim| self.sizes[dim] != ONE).collect()
    }

    pub fn is_static(&self) -> bool {
        self.sizes.iter().all(|size| size.fixed().is_some())
    }
}

/// Each tensor comes after its sources.
pub struct Network<'c> {
    tensors: Vec<Tensor<'c>>,
    /// For each tensor: whether it depends only on constants, and the op before which it can be computed.
    pub constant: Vec<bool>,
    pub anchors: Vec<Op<'c>>,
    /// The op that is being read.
    pub anchor: Op<'c>,
    pub device: Device,
}

impl<'c> std::ops::Index<Id> for Network<'c> {
    type Output = Tensor<'c>;
    fn index(&self, id: Id) -> &Tensor<'c> {
        &self.tensors[id]
    }
}

pub fn natural(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

impl<'c> Network<'c> {
    pub fn new(anchor: Op<'c>, device: Device) -> Self {
        Network { tensors: Vec::new(), constant: Vec::new(), anchors: Vec::new(), anchor, device }
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.tensors.len()
    }

    /// Adds a tensor, or finds its twin.
    pub fn add(&mut self, tensor: Tensor<'c>) -> Id {
        self.tensors.iter().rposition(|known| *known == tensor).unwrap_or_else(|| {
            self.constant.push(match tensor.kind {
                Kind::Given(value) => is_known(value, MAX_CONSTANT_DEPTH),
                _ => tensor.sources().iter().all(|&source| self.constant[source]) && tensor.is_static(),
            });
            self.anchors.push(self.anchor);
            self.tensors.push(tensor);
            self.tensors.len() - 1
        })
    }

    /// An element of a tensor, from wherever that was copied or broadcast.
    pub fn read(&self, tensor: Id, indices: Vec<Index>) -> Term {
        match &self[tensor].kind {
            Kind::Map(term @ (Term::Read(_) | Term::Constant(_))) => term.at(&indices),
            _ => Term::Read(Read { tensor, element: self[tensor].element, indices }),
        }
    }

    pub fn whole(&self, tensor: Id) -> Term {
        self.read(tensor, Index::all(self[tensor].sizes.len()))
    }

    pub fn is_constant(&self, term: &Term) -> bool {
        term.reads().iter().all(|read| self.constant[read.tensor])
    }

    /// The order of a result that follows the largest tensor that its term reads, and the latest of several.
    pub fn inherited_order(&self, sizes: &[Size], term: &Term) -> Vec<usize> {
        let reach = |read: &&Read| {
            let dims = read.loops().into_iter().filter(|&own| sizes.get(own).is_some_and(|size| *size != ONE));
            (dims.count(), !self.constant[read.tensor], !self[read.tensor].order.is_sorted())
        };
        let mut order = natural(sizes.len());
        if let Some(read) = term.reads().into_iter().max_by_key(reach) {
            order.sort_by_key(|own| {
                let steps = self[read.tensor].order.iter().map(|&dim| read.indices[dim].steps.get(own));
                steps.enumerate().find_map(|(position, step)| Some((position, -step?)))
            });
        }
        order
    }

    pub fn map(&mut self, sizes: Vec<Size<'c>>, term: Term) -> Id {
        let narrow = self.before_widening(&term);
        let term = if widened_read(&narrow).is_some() { narrow } else { term };
        let order = self.inherited_order(&sizes, &term);
        self.add(Tensor { element: term.element(), sizes, order, kind: Kind::Map(term) })
    }

    /// The term of a map that does no more than widen one tensor, as a dequantization does.
    pub fn widening(&self, id: Id) -> Option<(&Term, &Read)> {
        let Kind::Map(term) = &self[id].kind else { return None };
        Some((term, widened_read(term)?))
    }

    /// The term over the narrow tensors that its own were widened from.
    pub fn before_widening(&self, term: &Term) -> Term {
        term.replace_reads(&mut |read| match self.widening(read.tensor) {
            Some((term, _)) => term.at(&read.indices),
            None => Term::Read(read.clone()),
        })
    }

    /// Computes a term once for each element of the dimensions that it varies with, and reads that table.
    pub fn tabulated(&mut self, sizes: &[Size<'c>], term: Term) -> Term {
        let (sizes, indices) = varying(sizes, &term);
        let table = self.map(sizes, term);
        self.read(table, indices)
    }

    /// A vector of these constants.
    pub fn table(&mut self, values: &[Term]) -> Id {
        let part = |(value, at): (&Term, i64)| Part {
            tensor: self.map(vec![ONE], value.clone()),
            offsets: vec![at],
            steps: vec![1],
        };
        let parts = values.iter().zip(0..).map(part).collect();
        self.assembly(vec![Size::Fixed(values.len() as i64)], parts, None)
    }

    /// Whether a loop takes a read along its tensor's innermost dimension.
    pub fn runs_along(&self, read: &Read, own: usize) -> bool {
        let tensor = &self[read.tensor];
        tensor.long(&tensor.order).last().is_some_and(|&dim| read.indices[dim].steps.contains_key(&own))
    }

    /// Applies `change` to a tensor or, if that has a border, to what lies within it.
    pub fn within_border(
        &mut self,
        id: Id,
        border: &impl Fn(Scalar) -> Scalar,
        change: &impl Fn(&mut Self, Id) -> Id,
    ) -> Id {
        let Kind::Assembly(parts, Some(around)) = self[id].kind.clone() else { return change(self, id) };
        let parts = parts.into_iter().map(|part| Part { tensor: change(self, part.tensor), ..part }).collect();
        self.assembly(self[id].sizes.clone(), parts, Some(border(around)))
    }

    /// It takes the order of its last part that is no constant.
    pub fn assembly(&mut self, sizes: Vec<Size<'c>>, parts: Vec<Part>, around: Option<Scalar>) -> Id {
        let model = parts.iter().map(|part| part.tensor).max_by_key(|&own| !self.constant[own]);
        let Tensor { element, order, .. } = self[model.expect("an assembly has a part")].clone();
        let parts = parts.into_iter().map(|part| Part { tensor: self.in_order(part.tensor, &order), ..part }).collect();
        self.add(Tensor { element, sizes, order, kind: Kind::Assembly(parts, around) })
    }

    /// The tensor with `around` beyond its end, as far as `size` along one dimension, unless it has a border already.
    pub fn extended(&mut self, id: Id, dim: usize, size: i64) -> Id {
        let Tensor { element, mut sizes, kind, .. } = self[id].clone();
        if sizes[dim].fixed().is_none_or(|own| own >= size) {
            return id;
        }
        sizes[dim] = Size::Fixed(size);
        let whole = Part { tensor: id, offsets: vec![0; sizes.len()], steps: vec![1; sizes.len()] };
        match kind {
            Kind::Assembly(parts, Some(around)) if around.bits == 0 || !self.constant[id] => {
                self.assembly(sizes, parts, Some(around))
            }
            _ => self.assembly(sizes, vec![whole], Some(Scalar::zero(element))),
        }
    }

    /// The same tensor, stored in this order.
    pub fn in_order(&mut self, id: Id, order: &[usize]) -> Id {
        let own = self[id].clone();
        match own.kind {
            _ if own.long(&own.order) == own.long(order) => id,
            Kind::Assembly(parts, around @ Some(_)) => {
                let parts = parts.into_iter().map(|part| Part { tensor: self.in_order(part.tensor, order), ..part });
                let kind = Kind::Assembly(parts.collect(), around);
                self.add(Tensor { order: order.to_vec(), kind, ..own })
            }
            _ => self.add(Tensor { order: order.to_vec(), kind: Kind::Relaid(self.whole(id)), ..own }),
        }
    }

    /// Joins each group of dimensions into one of `sizes`.
    pub fn collapsed(&mut self, source: Id, groups: &[Vec<usize>], sizes: Vec<Size<'c>>) -> Id {
        let own = &self[source];
        let mut order = natural(groups.len());
        let position = |dim: &usize| own.order.iter().position(|other| other == dim);
        order.sort_by_key(|&group| own.long(&groups[group]).first().map(position));
        let source = self.in_order(source, &Vec::from_iter(order.iter().flat_map(|&group| groups[group].clone())));
        let kind = Kind::Alias(source, Some(groups.to_vec()));
        self.add(Tensor { element: self[source].element, sizes, order, kind })
    }
}

/// The sizes with a one for each dimension that a term does not vary with, and the indices into such a tensor.
pub fn varying<'c>(sizes: &[Size<'c>], term: &Term) -> (Vec<Size<'c>>, Vec<Index>) {
    let loops = term.loops();
    let dim = |(dim, &size)| if loops.contains(&dim) { (size, Index::of(dim)) } else { (ONE, Index::fixed(0)) };
    sizes.iter().enumerate().map(dim).unzip()
}

fn widened_read(term: &Term) -> Option<&Read> {
    use Plain::{AddI, ExtF, ExtSI, ExtUI, MulF, SIToFP, SubF, SubI, TruncI, UIToFP};
    let (nodes, main) = (term.nodes(), term.main_read()?);
    let is_cheap = |node: &&Term| {
        !matches!(node, Term::Apply(..))
            || matches!(
                node.parts(),
                Some((AddI | ExtF | ExtSI | ExtUI | MulF | SIToFP | SubF | SubI | TruncI | UIToFP, _))
            )
    };
    let is_alone = term.reads().into_iter().all(|read| read == main || read.loops().len() < main.loops().len());
    let widens = main.element.bytes() < term.element().bytes();
    (widens && is_alone && nodes.len() <= MAX_WIDENING_NODES && nodes.iter().all(is_cheap)).then_some(main)
}

/// Whether IREE will work a value out before the program runs.
fn is_known(value: Value, depth: usize) -> bool {
    let Some(op) = value.defining_op() else { return false };
    let is_inner = |used: Value| used.owner() == op || used.owner().ancestors().any(|outer| outer == op);
    let mut used = op.walk().into_iter().flat_map(Op::operands).filter(|&used| !is_inner(used));
    match op.name().split('.').next() {
        Some("arith" | "linalg" | "tensor") => used.all(|used| depth > 0 && is_known(used, depth - 1)),
        _ => op.attr("is_immutable").is_some(),
    }
}
