//! Packs a product's weights in block floating point, where the cores would otherwise do so at each use.

use std::collections::HashMap;

use aie_ir::blocks::{self, BYTES, DEPTH_GRANULE, TERMS, WIDTH_GRANULE};
use aie_ir::body::{Body, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Operand, Subscript};
use aie_plan::Options;
use half::bf16;

use super::{encode, is_constant, weights};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::text::{self, Shaped, Text};
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Site, Size};
use crate::passes::prepare::sum::copy;

/// IREE moves smaller constants into the dispatch.
const LEAST_WEIGHTS: i64 = 1024;

/// Where a product has its matrix of weights.
struct Matrix {
    side: usize,
    /// Its reduced loop and its own, each with its extent.
    depth: (usize, i64),
    own: (usize, i64),
    /// Whether the terms of one sum lie side by side.
    has_deep_rows: bool,
}

impl Matrix {
    fn of(generic: &Generic<Value>, side: usize) -> Option<Matrix> {
        let ([_, _], [_]) = (&generic.inputs[..], &generic.outputs[..]) else { return None };
        let (weights, other, body) = (&generic.inputs[side], &generic.inputs[1 - side], &generic.body);
        let is_weight = |&id: &NodeId| match &body.node(id).source {
            Source::Apply(Apply::Plain(Plain::ExtF), of) => body.node(of[0]).source == Source::Argument(side),
            source => *source == Source::Argument(side),
        };
        let is_plain =
            |own: &Operand<Value>| !own.value.r#type().has_encoding() && own.value.r#type().shape().is_some();
        (generic.factors(0)?.iter().any(is_weight) && generic.operands().all(is_plain)).then_some(())?;
        let dims = weights.subscripts.iter().zip(weights.value.r#type().shape()?).filter(|&(_, size)| size != 1);
        let dims = dims.map(|(subscript, size)| Some((subscript.as_loop()?, size))).collect::<Option<Vec<_>>>()?;
        let [outer, inner] = dims[..] else { return None };
        let has_deep_rows = generic.loops[inner.0] == LoopKind::Reduction;
        let (depth, own) = if has_deep_rows { (inner, outer) } else { (outer, inner) };
        let reads = |index: usize| other.subscripts.iter().filter(|own| own.coefficients[index] != 0).count();
        let sizes = other.value.r#type().shape()?;
        let is_other_reduction = |(subscript, &size): (&Subscript, &i64)| {
            let is_reduced = |at: usize| at != depth.0 && generic.loops[at] == LoopKind::Reduction;
            size != 1 && subscript.as_loop().is_none_or(is_reduced)
        };
        let is_matrix = [depth.0, own.0].map(|at| generic.loops[at]) == [LoopKind::Reduction, LoopKind::Parallel]
            && [depth.0, own.0].map(reads) == [1, 0]
            && sizes[other.dim_along(depth.0)?] == depth.1
            && !other.subscripts.iter().zip(&sizes).any(is_other_reduction);
        let is_whole = depth.1 % DEPTH_GRANULE == 0 && own.1 % WIDTH_GRANULE == 0 && depth.1 * own.1 >= LEAST_WEIGHTS;
        (is_matrix && is_whole && !body.has_index()).then_some(Matrix { side, depth, own, has_deep_rows })
    }

    /// A row of blocks for each eight steps of the reduction.
    fn packed(&self, weights: &[bf16]) -> Vec<u8> {
        let (depth, width, terms) = (self.depth.1 as usize, self.own.1 as usize, TERMS as usize);
        let [down, across] = if self.has_deep_rows { [1, depth] } else { [width, 1] };
        let block = |first: usize| blocks::encode(std::array::from_fn(|term| weights[first + term * down].to_bits()));
        let row = |step: usize| (0..width).flat_map(move |own| block(step * down + own * across));
        (0..depth).step_by(terms).flat_map(row).collect()
    }
}

/// Whether tiles that the flags force can hold whole lines of blocks.
pub fn may_pack(options: &Options) -> bool {
    let granules = [WIDTH_GRANULE, WIDTH_GRANULE, DEPTH_GRANULE];
    let is_whole = |tile: [u32; 3]| tile.iter().zip(granules).all(|(&size, granule)| i64::from(size) % granule == 0);
    options.multiplies_blocks() && [options.core_tile, options.memory_tile].into_iter().flatten().all(is_whole)
}

/// Ops pack only the weights that no other function may read, since each function would get its own copy.
pub fn pack_weights(op: Op, is_alone: bool) -> Result<()> {
    let Ok(generic) = read_generic(op) else { return Ok(()) };
    let are_constant = |side: usize| generic.inputs.get(side).is_some_and(|input| is_constant(input.value));
    let side = (0..2).find(|&side| are_constant(side) && !are_constant(1 - side));
    let Some(matrix) = side.and_then(|side| Matrix::of(&generic, side)) else { return Ok(()) };
    let (Matrix { side, depth, own, has_deep_rows }, term) = (&matrix, generic.loops.len());
    let (tensor, sizes) = (generic.inputs[*side].value, [depth.1 / TERMS, own.1, BYTES].map(Size::Fixed));
    let packed = match weights::read(tensor) {
        Some(weights) => weights::constant(&matrix.packed(&weights), &sizes, Element::I8, op)?,
        None if is_alone && is_loaded(tensor) => encode::blocks(tensor, [depth.1, own.1], *has_deep_rows, op)?,
        None => return Ok(()),
    };

    let (other, output) = (&generic.inputs[1 - side], &generic.outputs[0]);
    let dim = other.dim_along(depth.0).unwrap_or_default();
    let mut parts = Vec::from_iter(Size::all_of(other.value).into_iter().map(|size| vec![size]));
    parts[dim] = vec![Size::Fixed(depth.1 / TERMS), Size::Fixed(TERMS)];
    let values = [Site(op).expand(other.value, &parts)?, packed, output.value];

    let of_loop = |index: usize| Subscript::of_loop(index, term + 1);
    let extended = |operand: &Operand<Value>| {
        let with_term = |own: &Subscript| Subscript { coefficients: [&own.coefficients[..], &[0]].concat(), ..*own };
        Vec::from_iter(operand.subscripts.iter().map(with_term))
    };
    let operand = |position: usize, subscripts: Vec<Subscript>| {
        let of = values[position].r#type();
        let (name, element) = (format!("%arg{position}"), of.element().unwrap_or(Element::F32));
        Operand { value: Shaped { name, spelling: of.to_string(), element }, subscripts }
    };
    let mut in_terms = extended(other);
    in_terms.insert(dim + 1, of_loop(term));
    let bytes = [Subscript { constant: 1, ..of_loop(term) }, of_loop(term + 1)];
    let [mantissas, exponents] = bytes.map(|byte| operand(1, vec![of_loop(depth.0), of_loop(own.0), byte]));
    let (inputs, outputs) = (vec![operand(0, in_terms), mantissas, exponents], vec![operand(2, extended(output))]);

    let mut body = Body::default();
    let arguments = inputs.iter().chain(&outputs).enumerate();
    let arguments = Vec::from_iter(arguments.map(|(at, own)| body.add(own.value.element, Source::Argument(at))));
    let mut weight = blocks::decode(&mut body, [arguments[1], arguments[2]]);
    if let Some(narrow) = generic.inputs[*side].value.r#type().element().filter(|&own| own != Element::F32) {
        weight = body.apply(narrow, Apply::Plain(Plain::TruncF), &[weight]);
    }
    let mut old = vec![arguments[0], arguments[3]];
    old.insert(*side, weight);
    let sum = copy(&generic.body, generic.body.results[0], &mut body, &old, &mut HashMap::new());
    body.results = vec![sum.ok_or_else(|| op.error("a product reads what is not its operand"))?];

    let mut text = Text::new(None);
    let loops = [&generic.loops[..], &[LoopKind::Reduction]].concat();
    text.generic(&Generic { loops, inputs, outputs, body }, Some("%product"));
    text::replace(op, &values, &text.finish(), "%product")
}

/// Whether a constant is made of a global's value. IREE computes any other at compile time, or within its dispatch.
fn is_loaded(tensor: Value) -> bool {
    tensor.defining_op().is_some_and(|op| op.name() == "util.global.load" || op.operands().into_iter().any(is_loaded))
}
