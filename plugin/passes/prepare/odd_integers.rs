//! Has a generic's body keep each integer of a width that cores lack in the next wider one.
//!
//! The bits above its width mean nothing until an op extends it, so a sum stays one op on its running value.

use std::collections::HashMap;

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
    value
        .r#type()
        .element_type()
        .integer_bits()
        .filter(|bits| (2..64).contains(bits) && ![8, 16, 32].contains(bits))
        .map(i64::from)
}

fn container_bits(bits: i64) -> i64 {
    (bits as u64).next_power_of_two().max(8) as i64
}

fn container(bits: i64) -> String {
    format!("i{}", container_bits(bits))
}

fn contain(value: Value) -> Result<()> {
    width(value).map_or(Ok(()), |bits| retype(value, container(bits)))
}

/// A scalar or a tensor in its container, with its sign extended.
fn extended<'c>(value: Value<'c>, user: Op<'c>) -> Result<Value<'c>> {
    let Some(element) = width(value).map(container) else { return Ok(value) };
    let of = if value.r#type().shape().is_some() { tensor_type(&Size::all_of(value), element) } else { element };
    Site(user).op(&of, |names| format!("arith.extsi {} to {of}", names.typed(value)))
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

/// Does so for a whole dispatch, where no byte holds several of an integer. IREE stores each in its container, and casts
/// the tensors that it loads and stores. Says whether there were any.
pub fn widen_unpacked(function: Op) -> Result<bool> {
    let is_odd = |value: &Value| width(*value).is_some_and(|bits| 8 % bits != 0);
    let is_constant = |op: Op| op.name() == "arith.constant";
    let touches = |op: &Op| {
        !is_constant(*op) && op.walk().iter().any(|own| own.operands().iter().chain(&own.results()).any(is_odd))
    };
    let ops = Vec::from_iter(function.children().into_iter().filter(touches));
    let is_known = |op: &Op| match op.name() {
        "linalg.generic" => admits(*op) && op.results().iter().all(|own| is_odd(own) || width(*own).is_none()),
        name => name.starts_with("tensor.") && op.region_count() == 0,
    };
    if ops.is_empty() || !ops.iter().all(is_known) {
        return Ok(false);
    }
    let is_fill = |op: &Op| {
        let inputs = op.children().into_iter().flat_map(Op::operands).map(Value::owner).filter(|own| own != op);
        let given = op.segment(0).unwrap_or_default().into_iter().map(Value::owner);
        op.children().len() == 1 && inputs.chain(given).all(is_constant)
    };
    let fills = Vec::from_iter(ops.iter().copied().filter(is_fill));
    for op in ops {
        let operands = op.operands();
        for (at, &own) in operands.iter().enumerate().filter(|own| is_odd(own.1) && is_constant(own.1.owner())) {
            op.set_operand(at, extended(own, op)?);
        }
        if let Ok(body) = op.body() {
            let is_signed = |own: Value| is_constant(own.owner()) || fills.contains(&own.owner());
            let upper =
                |(own, argument)| is_odd(&argument).then(|| if is_signed(own) { Upper::Sign } else { Upper::Any });
            widen(op, &Vec::from_iter(operands.into_iter().zip(body.arguments()).map(upper)))?;
        }
        op.results().into_iter().try_for_each(|own| if is_odd(&own) { contain(own) } else { Ok(()) })?;
    }
    Ok(true)
}

/// What a container holds above its integer.
#[derive(Clone, Copy, PartialEq)]
pub enum Upper {
    Sign,
    Any,
}

/// `contained` has an entry for each operand that will arrive in containers.
pub fn widen(generic: Op, contained: &[Option<Upper>]) -> Result<()> {
    let (ops, arguments) = (generic.children(), generic.body()?.arguments());
    let widths: HashMap<Value, i64> =
        ops.iter().flat_map(|op| op.operands()).filter_map(|value| Some((value, width(value)?))).collect();
    let given = arguments.iter().zip(contained).filter(|own| own.1.is_some()).map(|own| *own.0);
    given.chain(ops.iter().flat_map(|op| op.results())).try_for_each(contain)?;

    let inputs = generic.segment(0)?.len();
    let ends = ops.last().map(|end| end.operands()).unwrap_or_default();
    let stays_extended = |value: Value| {
        let at = arguments.iter().position(|&own| own == value).filter(|&at| contained[at] == Some(Upper::Sign));
        at.is_some_and(|at| at < inputs || EXTREMA.contains(&mnemonic(ends[at - inputs].owner())))
    };
    for &op in &ops {
        for (at, operand) in op.operands().into_iter().enumerate() {
            let Some(&bits) = widths.get(&operand) else { continue };
            let (wide, of) = (extended(operand, op)?, container(bits));
            let extension = match mnemonic(op) {
                name if UNSIGNED.contains(&name) => {
                    format!("%c = arith.constant {} : {of}  %r = arith.andi %arg0, %c : {of}", (1u64 << bits) - 1)
                }
                name if WRAPPING.contains(&name) || wide != operand || stays_extended(operand) => String::new(),
                _ => format!(
                    "%c = arith.constant {} : {of}  %s = arith.shli %arg0, %c : {of}  %r = arith.shrsi %s, %c : {of}",
                    container_bits(bits) - bits
                ),
            };
            op.set_operand(
                at,
                if extension.is_empty() { wide } else { text::insert(op, &[wide], &extension, "%r", of)? },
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
