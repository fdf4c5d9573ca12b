//! Reads plain weights here, since IREE would compile and run a program for each shape of them.

use std::cmp::Reverse;

use aie_ir::Element;
use aie_ir::body::{Op as Apply, Plain, Source};
use half::{bf16, f16};

use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Attr, Op, Value};
use crate::passes::prepare::formula::site::{Site, Size, tensor_type};

/// A constant in bf16 before `user`, if `tensor` holds plain weights.
pub fn rounded<'c>(tensor: Value<'c>, user: Op<'c>) -> Result<Option<Value<'c>>> {
    let bytes = |elements: Vec<bf16>| Vec::from_iter(elements.into_iter().flat_map(bf16::to_le_bytes));
    read(tensor).map(|elements| constant(&bytes(elements), &Size::all_of(tensor), Element::Bf16, user)).transpose()
}

pub fn constant<'c>(bytes: &[u8], sizes: &[Size], element: Element, user: Op<'c>) -> Result<Value<'c>> {
    let (of, zero) = (tensor_type(sizes, element), if element.is_float() { "0.0" } else { "0" });
    let constant = Site(user).op(&of, |_| format!("arith.constant dense<{zero}> : {of}"))?;
    let value =
        Attr::dense(constant.r#type(), bytes).ok_or_else(|| user.error("the weights do not fill their type"))?;
    constant.owner().set_attr("value", value);
    Ok(constant)
}

/// The elements of a float tensor, rounded and row by row, if it only rearranges constants that list theirs.
pub fn read(tensor: Value) -> Option<Vec<bf16>> {
    let op = tensor.defining_op()?;
    match op.name() {
        "arith.constant" => listed(op, "value", tensor),
        "util.global.load" => listed(super::fixed_global(op)?, "initial_value", tensor),
        "tensor.expand_shape" | "tensor.collapse_shape" => read(op.operand(0).ok()?),
        "tensor.concat" => joined(op, tensor),
        _ => {
            let ((source, walk), mut moved) = (rearranged(tensor)?, Vec::new());
            gather(&read(source)?, &walk, &mut moved);
            Some(moved)
        }
    }
}

fn listed(holder: Op, name: &str, tensor: Value) -> Option<Vec<bf16>> {
    holder.attr(name).filter(|value| value.splat().is_none())?;
    let element = tensor.r#type().element().filter(|element| element.is_float())?;
    let bytes = holder.tensor_bytes(name)?;
    let (singles, halves) = (bytes.as_chunks().0.iter().copied(), bytes.as_chunks().0.iter().copied());
    Some(match element {
        Element::F32 => singles.map(|own| bf16::from_f32(f32::from_le_bytes(own))).collect(),
        Element::F16 => halves.map(|own| bf16::from_f32(f16::from_le_bytes(own).to_f32())).collect(),
        _ => halves.map(bf16::from_le_bytes).collect(),
    })
}

fn joined(concat: Op, whole: Value) -> Option<Vec<bf16>> {
    let rows: i64 = whole.r#type().shape()?.get(..concat.attr("dim")?.integer()? as usize)?.iter().product();
    let (parts, rows) = (concat.operands().into_iter().map(read).collect::<Option<Vec<_>>>()?, rows as usize);
    let row = |at: usize| parts.iter().flat_map(move |part| &part[at * part.len() / rows..][..part.len() / rows]);
    Some((0..rows).flat_map(row).copied().collect())
}

/// The tensor that another is a cast of, or else that one.
pub fn before_rounding(tensor: Value) -> Value {
    let is_in_order = |(_, walk): &(Value, Walk)| walk.is_sorted_by_key(|&[_, stride]| Reverse(stride));
    rearranged(tensor).filter(is_in_order).map_or(tensor, |(source, _)| source)
}

/// A size and a stride for each dimension of a result.
type Walk = Vec<[usize; 2]>;

/// What a tensor is a transpose or a cast of. Importers also add a batch of one by a generic.
fn rearranged(tensor: Value) -> Option<(Value, Walk)> {
    let generic = read_generic(tensor.defining_op().filter(|op| op.indexing_maps().is_some())?).ok()?;
    let ([input], [output], &[result]) = (&generic.inputs[..], &generic.outputs[..], &generic.body.results[..]) else {
        return None;
    };
    let node = generic.body.node(result);
    let uncast = match &node.source {
        Source::Apply(Apply::Plain(Plain::ExtF), of) => generic.body.node(of[0]),
        Source::Apply(Apply::Plain(Plain::TruncF), of) if node.element == Element::Bf16 => generic.body.node(of[0]),
        _ => node,
    };
    let (from, to) = (input.value.r#type().shape()?, tensor.r#type().shape()?);
    (uncast.source == Source::Argument(0) && from.iter().product::<i64>() == to.iter().product::<i64>())
        .then_some(())?;
    let mut walk = Vec::new();
    for (subscript, &size) in output.subscripts.iter().zip(&to).filter(|(_, size)| **size != 1) {
        let dim = input.dim_along(subscript.as_loop()?).filter(|&dim| from[dim] == size)?;
        walk.push([size, from[dim + 1..].iter().product()].map(|own| own as usize));
    }
    Some((input.value, walk))
}

fn gather(from: &[bf16], walk: &[[usize; 2]], to: &mut Vec<bf16>) {
    match *walk {
        [] => to.extend(from.first()),
        [[size, stride]] => to.extend(from.iter().step_by(stride).take(size)),
        [[size, stride], ref inner @ ..] => (0..size).for_each(|at| gather(&from[at * stride..], inner, to)),
    }
}
