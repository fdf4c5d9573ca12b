//! Gives each `complex<f32>` of a dispatch the type `i64`, with the real part in its low word, as memory has it.

use crate::error::Result;
use crate::ir::text;
use crate::mlir::{Op, Type, Value, dense_literal};
use crate::passes::Runner;
use crate::passes::prepare::formula::site::{Site, Size};
use crate::passes::prepare::loose_ops;

const COMPLEX: &str = "complex<f32>";
/// Leaves only ops that make, part or bitcast a number.
const IN_PARTS: &str = "convert-complex-to-standard, canonicalize";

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
    if !function.walk().into_iter().flat_map(Op::values).any(is_complex) {
        return Ok(());
    }
    runner.run(function, IN_PARTS)?;
    // The reader refuses what is left complex.
    let ops = Vec::from_iter(function.walk().into_iter().filter(|&op| touches(op)));
    if ops.iter().all(is_known) { retype(function, ops) } else { Ok(()) }
}

/// Does the same to each generic that gathers complex numbers, so that `prepare` can rewrite it.
pub fn gather_integers<'c>(function: Op<'c>, runner: Runner) -> Result<()> {
    let gathers = |op: &Op| op.children_named("tensor.extract").into_iter().flat_map(Op::results).any(is_complex);
    let generics = || loose_ops(function).into_iter().filter(|op| op.name() == "linalg.generic" && gathers(op));
    if generics().next().is_some() {
        runner.run(function, IN_PARTS)?;
    }
    for op in generics().filter(|op| op.walk().iter().all(is_known)) {
        let inside = op.walk();
        let mut outer = Vec::from_iter(inside.iter().flat_map(|inner| inner.operands()));
        outer.retain(|&value| is_complex(value) && !inside.contains(&value.owner()));
        // IREE's host code could not bitcast any other scalar.
        if outer.iter().any(|own| own.r#type().shape().is_none() && own.owner().name() != "complex.constant") {
            continue;
        }
        let integer = |value: Value<'c>, site: Site<'c>| match value.owner().name() {
            _ if !is_complex(value) => Ok(value),
            "tensor.empty" => site.empty(&Size::all_of(value), "i64"),
            "complex.constant" => text::insert(site.0, &[], &in_words(value.owner()).unwrap_or_default(), "%r", "i64"),
            _ => site.recast("bitcast", value, &Size::all_of(value), "i64"),
        };
        let changed =
            |copy: Op<'c>| copy.walk().into_iter().zip(&inside).filter(|own| touches(*own.1)).map(|own| own.0);
        Site(op).replace_by_bits(integer, |copy| retype(copy, changed(copy).collect()))?;
    }
    Ok(())
}

fn touches(op: Op) -> bool {
    op.values().into_iter().chain(op.operands()).any(is_complex)
}

fn is_known(op: &Op) -> bool {
    match op.name() {
        _ if !touches(*op) => true,
        "arith.constant" => op.attr("value").is_some_and(|value| value.complex_bytes().is_some()),
        name => !name.starts_with("complex.") || in_words(*op).is_some(),
    }
}

/// `ops` are those within `root` that had a complex operand or result.
fn retype<'c>(root: Op<'c>, ops: Vec<Op<'c>>) -> Result<()> {
    for value in root.walk().into_iter().flat_map(Op::values) {
        let spelling = value.r#type().to_string().replace(COMPLEX, "i64");
        value.set_type(Type::parse(root.context(), &spelling).unwrap_or(value.r#type()));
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
