//! Has a generic's body keep each integer of 2 to 7 bits in a byte.
//!
//! The bits above its width mean nothing until an op extends it, so a sum stays one op on its running value.

use std::collections::HashMap;

use aie_ir::Element;

use super::formula::site::Site;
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

/// `is_unpacked` says which operands will be bytes, with their signs extended.
pub fn widen(generic: Op, is_unpacked: impl Fn(usize) -> bool) -> Result<()> {
    let (ops, arguments) = (generic.children(), generic.body()?.arguments());
    let widths: HashMap<Value, i64> =
        ops.iter().flat_map(|op| op.operands()).filter_map(|value| Some((value, width(value)?))).collect();
    let unpacked = arguments.iter().enumerate().filter(|own| is_unpacked(own.0)).map(|own| *own.1);
    let results = ops.iter().flat_map(|op| op.results()).filter(|&own| width(own).is_some());
    unpacked.clone().chain(results).try_for_each(|value| retype(value, Element::I8))?;

    let running = &arguments[generic.segment(0)?.len()..];
    let ends = ops.last().map(|end| end.operands()).unwrap_or_default();
    let stays_extended = |value: Value| match running.iter().position(|&own| own == value) {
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
