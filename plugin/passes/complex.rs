//! Gives each `complex<f32>` of a dispatch the type `i64`, with the real part in its low word, as memory has it.

use crate::error::Result;
use crate::ir::text;
use crate::mlir::{Op, Type, Value, dense_literal};
use crate::passes::Runner;

const COMPLEX: &str = "complex<f32>";

fn values<'c>(op: Op<'c>) -> impl Iterator<Item = Value<'c>> {
    op.results().into_iter().chain(op.blocks().into_iter().flat_map(|block| block.arguments()))
}

fn is_complex(value: Value) -> bool {
    value.r#type().element_type().is_complex() && value.r#type().to_string().contains(COMPLEX)
}

/// The ops that stand for one that makes, parts or bitcasts a number, and define `%r`.
fn in_words(op: Op) -> Option<String> {
    let part = |shift: u32| {
        format!(
            "%by = arith.constant {shift} : i64  %low = arith.shrui %arg0, %by : i64
             %word = arith.trunci %low : i64 to i32  %r = arith.bitcast %word : i32 to f32"
        )
    };
    let join = |real: &str, imaginary: &str| {
        format!(
            "%a = arith.bitcast {real} : f32 to i32  %b = arith.bitcast {imaginary} : f32 to i32
             %low = arith.extui %a : i32 to i64  %c = arith.extui %b : i32 to i64
             %by = arith.constant 32 : i64  %high = arith.shli %c, %by : i64  %r = arith.ori %low, %high : i64"
        )
    };
    Some(match op.name() {
        "complex.re" => part(0),
        "complex.im" => part(32),
        "complex.create" => join("%arg0", "%arg1"),
        "complex.bitcast" => {
            format!("%r = arith.bitcast %arg0 : {} to {}", op.operand(0).ok()?.r#type(), op.result().ok()?.r#type())
        }
        "complex.constant" => {
            let [real, imaginary] = op.attr("value")?.array()?[..] else { return None };
            format!("%x = arith.constant {real}  %y = arith.constant {imaginary}  {}", join("%x", "%y"))
        }
        _ => return None,
    })
}

pub fn as_integers(function: Op, runner: Runner) -> Result<()> {
    if !function.walk().into_iter().flat_map(values).any(is_complex) {
        return Ok(());
    }
    runner.run(function, "convert-complex-to-standard, canonicalize")?;
    let ops = Vec::from_iter(function.walk().into_iter().filter(|&op| values(op).chain(op.operands()).any(is_complex)));
    let is_known = |op: &Op| match op.name() {
        "arith.constant" => op.attr("value").is_some_and(|value| value.complex_bytes().is_some()),
        name => !name.starts_with("complex.") || in_words(*op).is_some(),
    };
    // The reader refuses what is left complex.
    if !ops.iter().all(is_known) {
        return Ok(());
    }
    for value in function.walk().into_iter().flat_map(values) {
        let spelling = value.r#type().to_string().replace(COMPLEX, "i64");
        value.set_type(Type::parse(function.context(), &spelling).unwrap_or(value.r#type()));
    }
    for op in ops {
        if op.name() == "arith.constant" {
            let bytes = op.get("value", |value| value.complex_bytes())?;
            let constant = format!("%r = arith.constant {} : {}", dense_literal(&bytes), op.result()?.r#type());
            text::replace(op, &[], &constant, "%r")?;
        } else if let Some(ops) = in_words(op) {
            text::replace(op, &op.operands(), &ops, "%r")?;
        }
    }
    Ok(())
}
