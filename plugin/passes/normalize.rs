//! `iree-amdaie-normalize`: leaves loads, generics and stores, with reshapes only beside the loads and stores.

use aie_ir::Element;

use super::generalize_pack::generalize;
use super::{Runner, Unit, complex};
use crate::error::Result;
use crate::ir::text;
use crate::mlir::{Op, Value};

const GENERALIZE: &str = "iree-codegen-decompose-softmax,convert-elementwise-to-linalg,linalg-generalize-named-ops";
const CLEAN_UP: &str = "resolve-shaped-type-result-dims,canonicalize,cse";

pub fn run(unit: &Unit) -> Result<()> {
    unit.each_function(|function| normalize(function, unit.runner))
}

fn normalize(function: Op, runner: Runner) -> Result<()> {
    let types = function.walk().into_iter().flat_map(Op::results).map(Value::r#type);
    let encoded: Vec<String> = types.filter(|of| of.has_encoding()).map(|of| of.to_string()).collect();
    // Packed bits are no layout that could be dropped. The reader refuses them.
    if encoded.iter().any(|of| of.contains("packed_storage")) {
        return Ok(());
    }
    if !encoded.is_empty() {
        runner.run(function, "iree-codegen-materialize-device-encoding")?;
    }
    let packs = function.walk().into_iter().filter(|op| matches!(op.name(), "linalg.pack" | "linalg.unpack"));
    packs.collect::<Vec<_>>().into_iter().try_for_each(generalize)?;
    runner.run(function, &format!("{GENERALIZE},{CLEAN_UP}"))?;
    if function.walk().into_iter().filter(|&op| skip_idle_results(op)).count() > 0 {
        runner.run(function, CLEAN_UP)?;
    }
    complex::as_integers(function, runner)?;
    function.walk().into_iter().try_for_each(expand_scalar_op)?;
    if function.walk().into_iter().any(reshapes_between_generics) {
        runner.run(function, &format!("iree-codegen-propagate-reshapes-by-expansion,{CLEAN_UP}"))?;
    }
    Ok(())
}

/// Gives each result of a generic that only keeps its running value, as a sum of zeros does, its initial value.
fn skip_idle_results(op: Op) -> bool {
    let Some(body) = op.body().ok().filter(|_| op.name() == "linalg.generic") else { return false };
    let ends = body.terminator().map(Op::operands).unwrap_or_default().into_iter().zip(op.results());
    let starts = body.arguments().into_iter().zip(op.operands());
    let idle = ends.rev().zip(starts.rev()).filter(|((end, _), (running, _))| end == running);
    idle.clone().for_each(|((_, result), (_, start))| result.replace_uses(start));
    idle.count() > 0
}

/// Spells a scalar op that has several results, or a result of another type, with ops that a body has.
fn expand_scalar_op(op: Op) -> Result<()> {
    let Some(scalar) = op.operand(0).ok().map(Value::r#type).filter(|of| of.element_type() == *of) else {
        return Ok(());
    };
    let Some(element) = scalar.element() else { return Ok(()) };
    let [least_normal, infinity] = match element {
        Element::F32 => ["0x00800000", "0x7F800000"],
        Element::Bf16 => ["0x0080", "0x7F80"],
        _ => ["0x0400", "0x7C00"],
    };
    let magnitude = |predicate: &str| {
        format!(
            "%c = arith.constant {infinity} : T  %m = math.absf %arg0 : T  %r0 = arith.cmpf {predicate}, %m, %c : T"
        )
    };
    let wide_product = |extension: &str| {
        format!(
            "%a = arith.{extension} %arg0 : T to i64  %b = arith.{extension} %arg1 : T to i64
             %p = arith.muli %a, %b : i64  %c = arith.constant {} : i64  %h = arith.shrui %p, %c : i64
             %r0 = arith.muli %arg0, %arg1 : T  %r1 = arith.trunci %h : i64 to {scalar}",
            element.bits()
        )
    };
    let ops = match op.name() {
        "math.isnan" => magnitude("uno"),
        "math.isinf" => magnitude("oeq"),
        "math.isfinite" => magnitude("olt"),
        "math.isnormal" => format!(
            "{}  %d = arith.constant {least_normal} : T  %n = arith.cmpf oge, %m, %d : T  %r0 = arith.andi %f, %n : i1",
            magnitude("olt").replace("%r0", "%f")
        ),
        "math.clampf" => "%m = arith.minimumf %arg0, %arg2 : T  %r0 = arith.maximumf %m, %arg1 : T".into(),
        "math.sincos" => "%r0 = math.sin %arg0 : T  %r1 = math.cos %arg0 : T".into(),
        "arith.addui_extended" => "%r0 = arith.addi %arg0, %arg1 : T  %r1 = arith.cmpi ult, %r0, %arg0 : T".into(),
        "arith.mulsi_extended" if element.bits() <= 32 => wide_product("extsi"),
        "arith.mului_extended" if element.bits() <= 32 => wide_product("extui"),
        _ => return Ok(()),
    };
    let ops = ops.replace(": T", &format!(": {scalar}"));
    for (position, result) in op.results().into_iter().enumerate() {
        result.replace_uses(text::insert(op, &op.operands(), &ops, &format!("%r{position}"), result.r#type())?);
    }
    op.erase();
    Ok(())
}

fn reshapes_between_generics(op: Op) -> bool {
    let is_generic = |op: Op| op.name() == "linalg.generic";
    matches!(op.name(), "tensor.expand_shape" | "tensor.collapse_shape")
        && op.operand(0).ok().and_then(Value::defining_op).is_some_and(is_generic)
        && op.results().into_iter().any(|result| result.users().into_iter().any(is_generic))
}
