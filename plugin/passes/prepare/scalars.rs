//! Hands a generic the run-time scalars of its body as tensors of rank 0.
//!
//! IREE would read such a scalar back to the host and send it as a push constant, which no DMA can bring to a core.

use std::collections::HashSet;

use aie_ir::Element;

use super::formula::site::Site;
use super::formula::{Formula, is_arithmetic, is_plain};
use crate::error::Result;
use crate::ir::scalar;
use crate::ir::text::{self, list};
use crate::mlir::{Attr, Op, Value, dense_literal};

const MAX_SPELT_ELEMENTS: i64 = 64;

pub fn pass_as_tensors(op: Op) -> Result<()> {
    let inside = op.walk();
    // A gather stays on the CPU.
    if op.name() != "linalg.generic" || has_extract(op) {
        return Ok(());
    }
    let is_run_time_scalar = |value: &Value| {
        let is_scalar = value.r#type().element().is_some() && value.r#type().element_type() == value.r#type();
        is_scalar && !inside.contains(&value.owner()) && !is_constant(*value)
    };
    for (input, argument) in op.segment(0)?.into_iter().zip(op.body()?.arguments()) {
        if is_run_time_scalar(&input) {
            argument.replace_uses(input);
        }
    }
    let (mut scalars, mut seen) =
        (inside[1..].iter().flat_map(|inner| inner.operands()).collect::<Vec<_>>(), HashSet::new());
    scalars.retain(|value| is_run_time_scalar(value) && seen.insert(*value));
    for scalar in scalars {
        let element = pass(scalar, op, inside[1])?;
        inside[1..].iter().for_each(|inner| inner.replace_operand(scalar, element));
    }
    Ok(())
}

/// Leaves a size that is rounded from a float, as a resize's is, to the host. IREE would copy the cast into dispatches.
pub fn round_sizes_on_host(function: Op) -> Result<()> {
    let is_on_host =
        |op: &Op| op.ancestors().take_while(|&own| own != function).all(|own| own.name().starts_with("scf."));
    for cast in function.walk().into_iter().filter(|op| op.name() == "arith.index_cast" && is_on_host(op)) {
        let rounded = cast.operand(0)?;
        if ["arith.fptosi", "arith.fptoui"].contains(&rounded.owner().name()) && !is_constant(rounded) {
            let hidden = Site(cast)
                .op(rounded.r#type(), |names| format!("util.optimization_barrier {}", names.typed(rounded)))?;
            cast.set_operand(0, hidden);
        }
    }
    Ok(())
}

/// Replaces a fill whose halves may differ. The shims repeat one word, and IREE would fill by a loop on the CPU.
pub fn generalize_wide_fill(op: Op) -> Result<()> {
    let splat = op.attr("value").and_then(Attr::splat);
    let (constant, like) = match (op.name(), &op.operands()[..]) {
        ("linalg.fill", &[value, start]) => (scalar::constant(value), start),
        ("arith.constant", _) if splat.is_some() => (splat, op.result()?),
        _ => return Ok(()),
    };
    let is_one_word = constant.is_some_and(|own| own.bits >> 32 == own.bits & u64::from(u32::MAX));
    let is_wide = is_plain(like) && like.r#type().element() == Some(Element::I64);
    // A dispatch takes in the fill that it reads or starts from.
    let takes_it_in = |user: &Op| user.region_count() > 0 || user.name() == "tensor.extract";
    if !is_wide || is_one_word || op.result()?.users().iter().all(takes_it_in) {
        return Ok(());
    }
    let f = Formula::before(op);
    let loops = f.loops_over(like);
    let filled = match (constant, f.points(&loops)) {
        // IREE would join maps of one constant element into a dispatch, and then take its results for equal.
        (Some(value), Some(count @ ..=MAX_SPELT_ELEMENTS)) => {
            let of = format!("tensor<{}xi32>", 2 * count);
            let words = dense_literal(&value.bits.to_le_bytes().repeat(count as usize));
            let words = f.site.op(&of, |_| format!("arith.constant {words} : {of}"))?;
            f.site.recast("bitcast", words, &f.extents(&loops), Element::I64)?
        }
        _ => f.map(&loops, constant.map_or_else(|| f.read(op.operands()[0], &[]), |own| f.constant(own)))?,
    };
    f.site.replace(&[Some(filled)])
}

pub fn has_extract(op: Op) -> bool {
    op.walk().iter().any(|inner| inner.name() == "tensor.extract")
}

/// Whether IREE will fold `value`.
fn is_constant(value: Value) -> bool {
    value.defining_op().filter(|&op| is_arithmetic(op)).is_some_and(|op| op.operands().into_iter().all(is_constant))
}

/// Whether `value` is a float of up to 16 bits, or is computed from one.
fn comes_from_shorts(value: Value) -> bool {
    value.r#type().float_bits().is_some_and(|bits| bits <= 16)
        || value
            .defining_op()
            .filter(|&op| is_arithmetic(op))
            .is_some_and(|op| op.operands().into_iter().any(comes_from_shorts))
}

/// Adds inputs that hold `scalar`, and returns it as the body reads it from them, ahead of its op `before`.
fn pass<'c>(scalar: Value<'c>, op: Op<'c>, before: Op<'c>) -> Result<Value<'c>> {
    let extract = scalar.defining_op().filter(|op| op.name() == "tensor.extract");
    if let Some(&[tensor]) = extract.map(Op::operands).as_deref() {
        return add_input(op, tensor, None);
    }
    let of = scalar.r#type();
    // IREE's host code has no such floats, so the body does the arithmetic on those.
    if let Some(source) = scalar.defining_op().filter(|own| is_arithmetic(*own) && comes_from_shorts(scalar)) {
        let operand = |value: Value<'c>| if is_constant(value) { Ok(value) } else { pass(value, op, before) };
        let operands = source.operands().into_iter().map(operand).collect::<Result<Vec<_>>>()?;
        let copy = before.insert_before(source.cloned());
        copy.set_operands(&operands);
        return copy.result();
    }
    let splat = |ops: &str, value: &str, element: &str| {
        let ops = format!("{ops} %tensor = flow.tensor.splat {value} : tensor<{element}>");
        add_input(op, text::insert(op, &[scalar], &ops, "%tensor", format!("tensor<{element}>"))?, None)
    };
    // The shims fill only whole words, and the host would have to step in for less.
    if of.element().is_some_and(|element| !element.is_float() && element.bits() < 32) {
        let word = splat(&format!("%word = arith.extui %arg0 : {of} to i32"), "%word", "i32")?;
        return text::insert(before, &[word], &format!("%narrow = arith.trunci %arg0 : i32 to {of}"), "%narrow", of);
    }
    if of.element() != Some(Element::I64) {
        return splat("", "%arg0", &of.to_string());
    }

    // IREE fills a buffer with 32 bits by itself, but with 64 by a dispatch that takes them as push constants.
    let (narrow, widen) = if of.is_index() { ("index_castui", "index_castui") } else { ("trunci", "extui") };
    let word = |shift: u32| {
        let ops = format!(
            "%shift = arith.constant {shift} : {of}  %shifted = arith.shrui %arg0, %shift : {of}
             %word = arith.{narrow} %shifted : {of} to i32"
        );
        splat(&ops, "%word", "i32")
    };
    let join = format!(
        "%low = arith.{widen} %arg0 : i32 to {of}  %high = arith.{widen} %arg1 : i32 to {of}
         %shift = arith.constant 32 : {of}  %shifted = arith.shli %high, %shift : {of}
         %whole = arith.ori %low, %shifted : {of}"
    );
    text::insert(before, &[word(0)?, word(32)?], &join, "%whole", of)
}

/// Makes a tensor of rank 0, or one `along` a loop, the generic's last input, and returns its element in the body.
pub fn add_input<'c>(op: Op<'c>, tensor: Value<'c>, along: Option<usize>) -> Result<Value<'c>> {
    let (inputs, outputs) = (op.segment(0)?, op.segment(1)?);
    let dims = list((0..op.get("iterator_types", Attr::array)?.len()).map(|dim| format!("d{dim}")));
    let mut maps: Vec<String> = op.get("indexing_maps", Attr::array)?.iter().map(Attr::to_string).collect();
    maps.insert(inputs.len(), format!("affine_map<({dims}) -> ({})>", list(along.map(|dim| format!("d{dim}")))));
    let sizes = format!("array<i32: {}, {}>", inputs.len() + 1, outputs.len());
    op.set_attr("indexing_maps", Attr::parse(op.context(), &format!("[{}]", list(maps)))?);
    op.set_attr("operandSegmentSizes", Attr::parse(op.context(), &sizes)?);
    op.set_operands(&[&inputs[..], &[tensor], &outputs].concat());
    Ok(op.body()?.insert_argument(inputs.len(), tensor.r#type().element_type(), op))
}
