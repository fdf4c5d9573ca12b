//! Has a generic's body keep each integer of 2 to 7 bits in a byte.
//!
//! The bits above its width mean nothing until an op extends it, so a sum stays one op on its running value.

use std::collections::HashMap;

use aie_ir::Element;

use super::formula::site::{Site, Size, tensor_type};
use super::storage::retype;
use crate::error::Result;
use crate::ir::text;
use crate::mlir::{Op, Value};

/// The low bits of their results follow from those of their operands.
const WRAPPING: [&str; 9] = ["addi", "subi", "muli", "andi", "ori", "xori", "select", "trunci", "yield"];
/// Extended signs keep the unsigned order too, and their results stay extended.
const EXTREMA: [&str; 4] = ["minsi", "maxsi", "minui", "maxui"];
const UNSIGNED: [&str; 8] = ["extui", "uitofp", "divui", "remui", "ceildivui", "shrui", "index_castui", "ctpop"];
/// Their results depend on the width itself.
const BOUND_TO_WIDTH: [&str; 5] = ["bitcast", "ctlz", "cttz", "extract", "if"];

/// That of such an integer, or of a tensor's.
pub fn width(value: Value) -> Option<i64> {
    value.r#type().element_type().integer_bits().filter(|bits| (2..8).contains(bits)).map(i64::from)
}

fn mnemonic<'c>(op: Op<'c>) -> &'c str {
    op.name().split_once('.').map_or("", |(_, mnemonic)| mnemonic)
}

pub fn admits(generic: Op) -> bool {
    let touches = |op: &Op| op.operands().into_iter().chain(op.results()).any(|value| width(value).is_some());
    let is_known =
        |op: Op| !BOUND_TO_WIDTH.contains(&mnemonic(op)) && op.results().len() < 2 && !op.operands().is_empty();
    generic.walk().into_iter().skip(1).filter(touches).all(|op| op.parent() == Some(generic) && is_known(op))
}

/// Does so for a whole dispatch, where no byte holds several of an integer. IREE stores each in a byte, and casts the
/// tensors that it loads and stores. Says whether there were any.
pub fn widen_unpacked(function: Op) -> Result<bool> {
    let is_odd = |value: &Value| width(*value).is_some_and(|bits| 8 % bits != 0);
    let is_constant = |op: Op| op.name() == "arith.constant";
    let touches = |op: &Op| !is_constant(*op) && op.operands().iter().chain(&op.results()).any(is_odd);
    let ops = Vec::from_iter(function.children().into_iter().filter(touches));
    let is_known = |op: &Op| match op.name() {
        "linalg.generic" => admits(*op) && op.results().iter().all(|own| is_odd(own) || width(*own).is_none()),
        name => name.starts_with("tensor.") && op.region_count() == 0,
    };
    if ops.is_empty() || !ops.iter().all(is_known) {
        return Ok(false);
    }
    for op in ops {
        for (at, own) in
            op.operands().into_iter().enumerate().filter(|own| is_odd(&own.1) && is_constant(own.1.owner()))
        {
            let of = if own.r#type().shape().is_some() { tensor_type(&Size::all_of(own), "i8") } else { "i8".into() };
            op.set_operand(at, Site(op).op(&of, |names| format!("arith.extsi {} to {of}", names.typed(own)))?);
        }
        if let Ok(body) = op.body() {
            let odd = Vec::from_iter(body.arguments().iter().map(is_odd));
            widen(op, |at| odd[at], false)?;
        }
        op.results().into_iter().filter(is_odd).try_for_each(|own| retype(own, Element::I8))?;
    }
    Ok(true)
}

/// `is_unpacked` says which operands will be bytes, and `is_extended` whether their upper bits will be their signs.
pub fn widen(generic: Op, is_unpacked: impl Fn(usize) -> bool, is_extended: bool) -> Result<()> {
    let (ops, arguments) = (generic.children(), generic.body()?.arguments());
    let widths: HashMap<Value, i64> =
        ops.iter().flat_map(|op| op.operands()).filter_map(|value| Some((value, width(value)?))).collect();
    let unpacked = arguments.iter().enumerate().filter(|own| is_unpacked(own.0)).map(|own| *own.1);
    let results = ops.iter().flat_map(|op| op.results()).filter(|&own| width(own).is_some());
    unpacked.clone().chain(results).try_for_each(|value| retype(value, Element::I8))?;

    let running = &arguments[generic.segment(0)?.len()..];
    let ends = ops.last().map(|end| end.operands()).unwrap_or_default();
    let stays_extended = |value: Value| match running.iter().position(|&own| own == value) {
        _ if !is_extended => false,
        Some(at) => EXTREMA.contains(&mnemonic(ends[at].owner())),
        None => unpacked.clone().any(|own| own == value),
    };
    for &op in &ops {
        for (at, operand) in op.operands().into_iter().enumerate() {
            let Some(&bits) = widths.get(&operand) else { continue };
            let byte = match width(operand) {
                Some(_) => Site(op).op("i8", |names| format!("arith.extsi {} to i8", names.typed(operand)))?,
                None => operand,
            };
            let extension = match mnemonic(op) {
                name if UNSIGNED.contains(&name) => {
                    format!("%c = arith.constant {} : i8  %r = arith.andi %arg0, %c : i8", (1 << bits) - 1)
                }
                name if WRAPPING.contains(&name) || byte != operand || stays_extended(operand) => String::new(),
                _ => format!(
                    "%c = arith.constant {} : i8  %s = arith.shli %arg0, %c : i8  %r = arith.shrsi %s, %c : i8",
                    8 - bits
                ),
            };
            op.set_operand(
                at,
                if extension.is_empty() { byte } else { text::insert(op, &[byte], &extension, "%r", "i8")? },
            );
        }
    }
    // A cast to its own type is not valid.
    for cast in ops.into_iter().filter(|&op| ["extsi", "extui", "trunci"].contains(&mnemonic(op))) {
        if cast.operand(0)?.r#type() == cast.result()?.r#type() {
            cast.result()?.replace_uses(cast.operand(0)?);
            cast.erase();
        }
    }
    Ok(())
}
