//! Floats of 8 bits or fewer. Cores have none, so a body computes in f32 and converts from and to their bits.

use super::formula::is_arithmetic;
use super::formula::site::{Site, Size};
use super::kinds::loose_ops;
use super::storage;
use crate::error::Result;
use crate::ir::text;
use crate::mlir::{Op, Passes, Type, Value};

/// The conversions are those that llvm-cpu makes.
const CONVERT_BITS: &str = "iree-convert-unsupported-float-arith{enable-ext-trunc-emulation}";
/// A power of two, whose bits are an f32's exponent. That pass gives wrong values for it.
const SCALE: &str = "f8E8M0FNU";
const FROM_SCALE: &str = "
    %byte = arith.bitcast %arg0 : f8E8M0FNU to i8  %word = arith.extui %byte : i8 to i32
    %mantissa = arith.constant 23 : i32  %bits = arith.shli %word, %mantissa : i32
    %last = arith.constant 255 : i32  %is_nan = arith.cmpi eq, %word, %last : i32  %nan = arith.constant -1 : i32
    %chosen = arith.select %is_nan, %nan, %bits : i32  %r = arith.bitcast %chosen : i32 to f32";
const TO_SCALE: &str = "
    %bits = arith.bitcast %arg0 : f32 to i32  %mantissa = arith.constant 23 : i32
    %word = arith.shrui %bits, %mantissa : i32  %byte = arith.trunci %word : i32 to i8
    %r = arith.bitcast %byte : i8 to f8E8M0FNU";

/// The integer that has the bits of such a float.
fn integer(value: Value) -> Option<String> {
    value.r#type().element_type().float_bits().filter(|&bits| bits <= 8).map(|bits| format!("i{bits}"))
}

pub fn touches(op: &Op) -> bool {
    op.operands().into_iter().chain(op.results()).any(|value| integer(value).is_some())
}

pub fn as_integers(function: Op) -> Result<()> {
    let has_them = |op: &Op| op.name() == "linalg.generic" && op.walk().iter().any(touches);
    let generics = || loose_ops(function).into_iter().filter(has_them);
    if generics().next().is_none() {
        return Ok(());
    }
    generics().flat_map(scalar_ops).try_for_each(compute_in_f32)?;
    Passes::run_apart(function, CONVERT_BITS)?;
    generics()
        .filter(|op| scalar_ops(*op).all(only_moves))
        .try_for_each(|op| Site(op).replace_by_bits(bits_of, retype))?;
    Passes::run_apart(function, "canonicalize")
}

/// Gives a dispatch that only copies floats of 8 bits, or fills with one, bytes in their place.
pub fn move_as_bytes(function: Op) -> Result<()> {
    let is_scalar_constant = |op: &Op| op.name() == "arith.constant" && op.results()[0].r#type().shape().is_none();
    let (constants, ops): (Vec<Op>, Vec<Op>) =
        function.walk().into_iter().filter(touches).partition(is_scalar_constant);
    let computes = |op: &Op| op.name().starts_with("iree_linalg_ext.") || is_arithmetic(*op);
    if ops.is_empty() || ops.iter().any(computes) {
        return Ok(());
    }
    for user in ops {
        for (at, constant) in user.operands().into_iter().enumerate().filter(|own| constants.contains(&own.1.owner())) {
            user.set_operand(at, bits_of(constant, Site(user))?);
        }
    }
    let values = function.walk().into_iter().filter(|op| !constants.contains(op)).flat_map(Op::values);
    values.filter(|own| own.r#type().to_string().contains("f8E")).try_for_each(|own| storage::retype(own, "i8"))
}

/// Those of a body that have such floats.
fn scalar_ops(generic: Op) -> impl Iterator<Item = Op> {
    generic.walk().into_iter().skip(1).filter(touches)
}

fn only_moves(op: Op) -> bool {
    ["arith.bitcast", "arith.select", "tensor.extract", "linalg.yield"].contains(&op.name())
}

/// A float in another type, by way of f32.
fn converted<'c>(value: Value<'c>, to: &str, before: Op<'c>) -> Result<Value<'c>> {
    let cast = |op: &str, value: Value<'c>, to: &str| match (value.r#type().to_string().as_str(), to) {
        (from, _) if from == to => Ok(value),
        (SCALE, _) => text::insert(before, &[value], FROM_SCALE, "%r", to),
        (_, SCALE) => text::insert(before, &[value], TO_SCALE, "%r", to),
        _ => Site(before).op(to, |names| format!("arith.{op} {} to {to}", names.typed(value))),
    };
    cast("truncf", cast("extf", value, "f32")?, to)
}

fn compute_in_f32(op: Op) -> Result<()> {
    let &[result] = &op.results()[..] else { return Ok(()) };
    let is_f64 = |value: Value| value.r#type().float_bits() == Some(64);
    let has_own_rule = op.operands().is_empty() || op.region_count() > 0 || op.attr("roundingmode").is_some();
    if only_moves(op) || has_own_rule || op.operands().into_iter().chain([result]).any(is_f64) {
        return Ok(());
    }
    let of = result.r#type().to_string();
    let widen = |own| if Value::r#type(own).float_bits().is_some() { converted(own, "f32", op) } else { Ok(own) };
    let operands = op.operands().into_iter().map(widen).collect::<Result<Vec<_>>>()?;
    let scaled = |name: &str| {
        // Only a scale's exponent counts.
        let scale = match integer(op.operand(1)?) {
            Some(_) => operands[1],
            None => converted(converted(operands[1], SCALE, op)?, "f32", op)?,
        };
        text::insert(op, &[operands[0], scale], &format!("%r = arith.{name} %arg0, %arg1 : f32"), "%r", "f32")
    };
    let wide = match op.name() {
        "arith.extf" | "arith.truncf" => operands[0],
        "arith.scaling_extf" => scaled("mulf")?,
        "arith.scaling_truncf" => scaled("divf")?,
        _ => {
            let copy = op.insert_before(op.cloned());
            copy.set_operands(&operands);
            if result.r#type().float_bits().is_some() {
                copy.result()?.set_type(Type::parse(op.context(), "f32").unwrap_or(result.r#type()));
            }
            copy.result()?
        }
    };
    result.replace_uses(if result.r#type().float_bits().is_some() { converted(wide, &of, op)? } else { wide });
    op.erase();
    Ok(())
}

fn bits_of<'c>(value: Value<'c>, site: Site<'c>) -> Result<Value<'c>> {
    let (Some(bits), sizes) = (integer(value), Size::all_of(value)) else { return Ok(value) };
    match value.owner().name() {
        // The host has no such float either.
        "tensor.extract" => {
            let extract = value.owner();
            let (tensor, copy) = (bits_of(extract.operand(0)?, site)?, site.0.insert_before(extract.cloned()));
            copy.set_operand(0, tensor);
            storage::retype(copy.result()?, bits).and_then(|()| copy.result())
        }
        _ if value.r#type().shape().is_none() => {
            site.op(&bits, |names| format!("arith.bitcast {} to {bits}", names.typed(value)))
        }
        "tensor.empty" => site.empty(&sizes, bits),
        _ => site.recast("bitcast", value, &sizes, bits),
    }
}

fn retype(copy: Op) -> Result<()> {
    let mut values = copy.walk().into_iter().flat_map(Op::values);
    values.try_for_each(|value| integer(value).map_or(Ok(()), |bits| storage::retype(value, bits)))
}
