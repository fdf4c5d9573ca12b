//! Thin products of one input with several constant weights, such as a token's queries, keys and values.
//!
//! Each width or epilogue is a design of its own, and a change of design takes as long as such a product. So the weights
//! and any biases are joined, once, and each result is a slice of one product.

use aie_ir::body::{NodeId, Op as Apply, Plain, Source};
use aie_ir::{Generic, LoopKind, Operand, Subscript};

use super::sources::is_fixed;
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::scalar;
use crate::ir::text::list;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Site, Size, Span, tensor_type};
use crate::passes::prepare::formula::{Formula, is_map};

/// With more rows, a product outlasts a change of design, and its epilogue is worth keeping in its dispatch.
const MAX_ROWS: i64 = 8;
/// DRAM needs runs of 352 bytes for its full rate, and up to eight columns share a row.
const SHORT_ROW_BYTES: i64 = 8 * 352;

struct Product<'c> {
    op: Op<'c>,
    generic: Generic<Value<'c>>,
    input: Value<'c>,
    /// The loop that only the weights and the result have, and its extent.
    along: usize,
    width: i64,
}

/// Whether no other function may read the same weights, which would be held twice if this one rearranged them.
pub fn is_alone(function: Op) -> bool {
    let computes = |other: &Op| *other != function && other.children().iter().any(|op| op.indexing_maps().is_some());
    function.parent().is_some_and(|program| !program.children().iter().any(computes))
}

fn products(function: Op) -> Vec<Product> {
    let is_alone = is_alone(function);
    function.children().into_iter().filter(|_| is_alone).filter_map(Product::of).collect()
}

/// Stores float weights with each result's terms side by side, where a core's part of a row would be a short run.
pub fn turn_weights(function: Op) -> Result<()> {
    for Product { op, generic, along, width, .. } in products(function) {
        let [_, _] = generic.inputs[..] else { continue };
        let is_short = |weights: &&Operand<Value>| {
            let row = weights.value.r#type().element().filter(|own| own.is_float()).map(|own| own.bytes() * width);
            weights.subscripts.last().and_then(Subscript::as_loop) == Some(along)
                && row.is_some_and(|row| row < SHORT_ROW_BYTES)
        };
        let Some(weights) = generic.inputs.iter().find(is_short) else { continue };
        let f = Formula::before(op);
        let Some(mut statement) = f.statements(op).and_then(|mut statements| statements.pop()) else { continue };
        let Some((old, read)) =
            f.reads_of(&[statement.term]).into_iter().find(|(_, read)| read.source == weights.value)
        else {
            continue;
        };
        let mut loops = f.loops_of(&read.indices);
        loops.sort_by_key(|at| statement.over.contains(at));
        // IREE would fold a bare transpose back into the product.
        let turned = f.site.barrier(f.map(&loops, old)?)?;
        statement.term = f.substitute(statement.term, &[(old, f.read(turned, &f.indices(&loops)))]);
        f.site.replace(&[Some(f.write(&statement)?)])?;
    }
    Ok(())
}

pub fn join(function: Op) -> Result<()> {
    let mut families: Vec<Vec<Product>> = Vec::new();
    for product in products(function) {
        match families.iter_mut().find(|family| family[0].is_sibling(&product)) {
            Some(family) => family.push(product),
            None => families.push(vec![product]),
        }
    }
    families.retain(|family| family.len() > 1);
    families.iter().try_for_each(|family| replace(family))
}

impl<'c> Product<'c> {
    fn of(op: Op<'c>) -> Option<Product<'c>> {
        let generic = op.indexing_maps().and_then(|_| read_generic(op).ok()).filter(Generic::is_contraction)?;
        let is_simple = |operand: &Operand<Value>| {
            let is_plain = operand
                .subscripts
                .iter()
                .all(|own| own.as_loop().is_some() || own.coefficients.iter().all(|&by| by == 0));
            let (of, row) = (operand.value.r#type(), Size::all_of(operand.value).pop().and_then(Size::fixed));
            let is_bytes = of.element().is_some_and(|element| row.unwrap_or(8) * element.stored_bits() % 8 == 0);
            is_plain
                && is_bytes
                && !operand.value.r#type().has_encoding()
                && Size::all_of(operand.value).iter().all(|size| size.fixed().is_some())
        };
        (op.results().len() == 1
            && generic.operands().count() == op.operands().len()
            && generic.operands().all(is_simple))
        .then_some(())?;
        let [input] = Vec::from_iter(generic.inputs.iter().filter(|input| !is_fixed(input.value.owner())))[..] else {
            return None;
        };
        let output = &generic.outputs[0];
        let sizes = output.subscripts.iter().zip(output.value.r#type().shape()?);
        let own = sizes.filter_map(|(subscript, size)| {
            Some((subscript.as_loop().filter(|&at| input.dim_along(at).is_none())?, size))
        });
        let (along, width) = own.max_by_key(|&(_, size)| size)?;
        let rows = output.value.r#type().shape()?.iter().product::<i64>() / width.max(1);
        let input = input.value;
        (rows <= MAX_ROWS
            && !generic.body.has_index()
            && generic.loops[along] == LoopKind::Parallel
            && start(output.value).is_some())
        .then_some(Product { op, generic, input, along, width })
    }

    fn is_sibling(&self, other: &Product<'c>) -> bool {
        let (own, others) = (&self.generic, &other.generic);
        let is_alike = |(a, b): (&Operand<Value<'c>>, &Operand<Value<'c>>)| {
            let rest = |operand: &Operand<Value>| {
                let (of, dim) = (operand.value.r#type(), operand.dim_along(self.along));
                (
                    of.element(),
                    Vec::from_iter(of.shape().into_iter().flatten().enumerate().filter(|(at, _)| Some(*at) != dim)),
                )
            };
            a.subscripts == b.subscripts
                && if a.dim_along(self.along).is_some() { rest(a) == rest(b) } else { a.value == b.value }
        };
        (self.input, self.along, self.op.name(), &own.loops, &own.body)
            == (other.input, other.along, other.op.name(), &others.loops, &others.body)
            && own.inputs.len() == others.inputs.len()
            && own.operands().zip(others.operands()).all(is_alike)
            && start(own.outputs[0].value) == start(others.outputs[0].value)
    }
}

fn start(output: Value) -> Option<aie_ir::Scalar> {
    scalar::constant(output.defining_op().filter(|op| op.name() == "linalg.fill")?.operand(0).ok()?)
}

fn replace(family: &[Product]) -> Result<()> {
    let (first, site) = (&family[0], Site(family[0].op));
    let mut operands = Vec::new();
    for (position, operand) in first.generic.inputs.iter().enumerate() {
        let parts: Vec<Value> = family.iter().map(|product| product.generic.inputs[position].value).collect();
        parts.iter().for_each(|&part| bring_before(part, first.op));
        operands.push(operand.dim_along(first.along).map_or(Ok(operand.value), |dim| joined(site, &parts, dim))?);
    }
    let output = &first.generic.outputs[0];
    let (Some(dim), Some(start)) = output.dim_along(first.along).zip(start(output.value)).unzip() else {
        return Ok(());
    };
    let mut sizes = Size::all_of(output.value);
    sizes[dim] = Size::Fixed(family.iter().map(|product| product.width).sum());
    operands.push(site.filled(&sizes, start)?);

    let whole = first.op.insert_before(first.op.cloned());
    whole.set_operands(&operands);
    whole.result()?.set_type(operands[operands.len() - 1].r#type());
    let (mut whole, mut parts) = (whole.result()?, Vec::from_iter(family.iter().map(|product| product.op)));
    if let Some(biases) = family.iter().map(|product| Bias::of(product.op, dim)).collect::<Option<Vec<_>>>() {
        let vectors = Vec::from_iter(biases.iter().map(|bias| bias.vector));
        vectors.iter().for_each(|&vector| bring_before(vector, first.op));
        let f = Formula::before(first.op);
        let loops = f.loops_over(whole);
        let bias = f.read(joined(site, &vectors, 0)?, &[f.index(loops[dim])]);
        whole = f.map(&loops, f.apply(Plain::AddF, f.read(whole, &f.indices(&loops)), bias))?;
        parts = biases.into_iter().map(|bias| bias.op).collect();
    }
    let mut offset = 0;
    for (product, part) in family.iter().zip(parts) {
        let mut spans = Span::all_of(whole);
        spans[dim] = Span::new(offset, Size::Fixed(product.width));
        Site(part).replace(&[Some(Site(part).slice(whole, &spans)?)])?;
        offset += product.width;
    }
    Ok(())
}

/// The op that adds a constant vector to a product.
struct Bias<'c> {
    op: Op<'c>,
    vector: Value<'c>,
}

impl<'c> Bias<'c> {
    fn of(product: Op<'c>, dim: usize) -> Option<Bias<'c>> {
        let sums = product.result().ok()?;
        let [op] = sums.users()[..] else { return None };
        (is_map(op) && op.shares_block_with(product) && op.result().ok()?.r#type() == sums.r#type()).then_some(())?;
        let f = Formula::before(op);
        let statement = f.statements(op)?.pop()?;
        let Source::Apply(Apply::Plain(Plain::AddF), terms) = f.node(statement.term).source else { return None };
        let mut reads = terms.iter().map(|&term| f.as_read(term)).collect::<Option<Vec<_>>>()?;
        reads.sort_by_key(|read| read.source != sums);
        let ([own, vector], place) = (&reads[..], f.as_read(statement.place)?) else { return None };
        let is_aligned = |(&index, &wanted): (&NodeId, &NodeId)| {
            index == wanted || f.known(index).is_some_and(|at| f.known(wanted) == Some(at))
        };
        (own.source == sums && own.indices.iter().zip(&place.indices).all(is_aligned)).then_some(())?;
        (vector.indices == [place.indices[dim]] && is_fixed(vector.source.owner()))
            .then_some(Bias { op, vector: vector.source })
    }
}

/// Moves the ops that compute a constant ahead of `op`.
fn bring_before<'c>(constant: Value<'c>, op: Op<'c>) {
    let owner = constant.defining_op().filter(|owner| owner.shares_block_with(op) && !owner.comes_before(op));
    if let Some(owner) = owner {
        owner.walk().into_iter().flat_map(Op::operands).for_each(|operand| bring_before(operand, op));
        owner.move_before(op);
    }
}

fn joined<'c>(site: Site<'c>, parts: &[Value<'c>], dim: usize) -> Result<Value<'c>> {
    let (mut sizes, element) = (Size::all_of(parts[0]), parts[0].r#type().element_type());
    sizes[dim] = Size::Fixed(parts.iter().filter_map(|&part| Size::all_of(part)[dim].fixed()).sum());
    let of = tensor_type(&sizes, element);
    if element.element().is_none_or(|element| element.stored_bits() >= 8) {
        let types = list(parts.iter().map(|part| part.r#type()));
        return site.op(&of, |names| {
            format!("tensor.concat dim({dim}) {} : ({types}) -> {of}", list(parts.iter().map(|&part| names.of(part))))
        });
    }
    // Codes that share a byte are joined as bytes.
    let last = sizes.len() - 1;
    let bytes = |&part: &Value<'c>| {
        let mut sizes = Size::all_of(part);
        sizes[last] = Size::Fixed(sizes[last].fixed().unwrap_or(0) / 2);
        let of = tensor_type(&sizes, "i8");
        site.op(&of, |names| format!("iree_tensor_ext.bitcast {} -> {of}", names.typed(part)))
    };
    let bytes = joined(site, &parts.iter().map(bytes).collect::<Result<Vec<_>>>()?, dim)?;
    site.op(&of, |names| format!("iree_tensor_ext.bitcast {} -> {of}", names.typed(bytes)))
}
