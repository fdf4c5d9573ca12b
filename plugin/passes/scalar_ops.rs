//! Spells the scalar ops that a body does not have with those that it has.

use aie_ir::Element;

use crate::error::Result;
use crate::ir::{scalar, text};
use crate::mlir::{Attr, Op, Value};

/// Both halves of a product of 64-bit integers, from those of their words.
const LONG_PRODUCT: &str = "
    %word = arith.constant 32 : T  %mask = arith.constant 0xFFFFFFFF : T  %r0 = arith.muli %arg0, %arg1 : T
    %a0 = arith.andi %arg0, %mask : T  %a1 = arith.shrui %arg0, %word : T
    %b0 = arith.andi %arg1, %mask : T  %b1 = arith.shrui %arg1, %word : T
    %p00 = arith.muli %a0, %b0 : T  %p10 = arith.muli %a1, %b0 : T
    %p01 = arith.muli %a0, %b1 : T  %p11 = arith.muli %a1, %b1 : T
    %carry0 = arith.shrui %p00, %word : T  %first = arith.addi %p10, %carry0 : T
    %kept = arith.andi %first, %mask : T  %second = arith.addi %p01, %kept : T
    %carry1 = arith.shrui %first, %word : T  %carry2 = arith.shrui %second, %word : T
    %carries = arith.addi %carry1, %carry2 : T  %unsigned = arith.addi %p11, %carries : T";
/// Read without its sign, a negative factor is 2^64 too large.
const SIGN_CORRECTION: &str = "
    %top = arith.constant 63 : T  %s0 = arith.shrsi %arg0, %top : T  %s1 = arith.shrsi %arg1, %top : T
    %e0 = arith.andi %s0, %arg1 : T  %e1 = arith.andi %s1, %arg0 : T
    %excess = arith.addi %e0, %e1 : T  %r1 = arith.subi %unsigned, %excess : T";
/// After this many squarings an odd number is `1 + u` with `u * u = 0` in 64 bits, so its n-th power is `1 + n * u`.
const SQUARINGS: u32 = 30;

/// The ops define `%r0` and `%r1` from `%arg0` and so on. `T` is the type of `%arg0`.
pub fn expand(op: Op) -> Result<()> {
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
        "arith.mului_extended" => LONG_PRODUCT.replace("%unsigned", "%r1"),
        "arith.mulsi_extended" => format!("{LONG_PRODUCT} {SIGN_CORRECTION}"),
        "math.ipowi" if element == Element::I64 => long_power(op.operand(1)?),
        "arith.truncf" => match directed_narrowing(op, element) {
            Some(ops) => ops,
            None => return Ok(()),
        },
        _ => return Ok(()),
    };
    let ops = ops.replace(": T", &format!(": {scalar}"));
    for (position, result) in op.results().into_iter().enumerate().filter(|own| !own.1.users().is_empty()) {
        result.replace_uses(text::insert(op, &op.operands(), &ops, &format!("%r{position}"), result.r#type())?);
    }
    op.erase();
    Ok(())
}

/// No core has room for all of this, but `prepare` can part it once it is spelt out.
fn long_power(exponent: Value) -> String {
    let bits = match (scalar::constant(exponent), exponent.owner()) {
        (Some(constant), _) => 64 - scalar::signed(constant).max(1).leading_zeros(),
        (_, op) if op.name().starts_with("arith.ext") => op.operands()[0].r#type().element().map_or(64, Element::bits),
        _ => 64,
    };
    let steps = bits.min(SQUARINGS);
    let step = |at: u32| {
        format!(
            "%bit{at} = arith.constant {} : i32  %masked{at} = arith.andi %low, %bit{at} : i32
             %takes{at} = arith.cmpi eq, %masked{at}, %bit{at} : i32
             %factor{at} = arith.select %takes{at}, %square{at}, %one : T
             %power{next} = arith.muli %power{at}, %factor{at} : T
             %square{next} = arith.muli %square{at}, %square{at} : T\n",
            1u32 << at,
            next = at + 1
        )
    };
    let rest = match steps < bits {
        true => format!(
            "%done = arith.constant {steps} : T  %n = arith.shrui %arg1, %done : T
             %u = arith.subi %square{steps}, %one : T  %nu = arith.muli %n, %u : T  %of_odd = arith.addi %nu, %one : T
             %is_done = arith.cmpi eq, %n, %zero : T  %of_even = arith.extui %is_done : i1 to i64
             %is_odd = arith.trunci %arg0 : T to i1  %rest = arith.select %is_odd, %of_odd, %of_even : T"
        ),
        false => "%rest = arith.constant 1 : T".into(),
    };
    format!(
        "%zero = arith.constant 0 : T  %one = arith.constant 1 : T  %low = arith.trunci %arg1 : T to i32
         {} {rest} %power = arith.muli %power{steps}, %rest : T
         %magnitude = math.absi %arg0 : T  %is_unit = arith.cmpi eq, %magnitude, %one : T
         %inverse = arith.select %is_unit, %power, %zero : T  %inverts = arith.cmpi slt, %arg1, %zero : T
         %r0 = arith.select %inverts, %inverse, %power : T",
        String::from_iter((0..steps).map(step)).replace("%square0", "%arg0").replace("%power0", "%one"),
    )
}

/// Cores round to nearest even. Any other mode gives that float or its neighbour, whose bits differ by one.
fn directed_narrowing(op: Op, wide: Element) -> Option<String> {
    let narrow = op.result().ok()?.r#type().element().filter(|_| wide == Element::F32)?;
    let mode = op.attr("roundingmode").and_then(Attr::integer)?;
    let stepped = |overshoots: &str, [if_positive, if_negative]: [i32; 2]| {
        format!(
            "%nearest = arith.truncf %arg0 : T to {narrow}  %back = arith.extf %nearest : {narrow} to f32
             %bits = arith.bitcast %nearest : {narrow} to i16  %zero = arith.constant 0 : i16  {overshoots}
             %up = arith.constant {if_positive} : i16  %down = arith.constant {if_negative} : i16
             %is_negative = arith.cmpi slt, %bits, %zero : i16  %step = arith.select %is_negative, %down, %up : i16
             %next = arith.addi %bits, %step : i16  %chosen = arith.select %overshoots, %next, %bits : i16
             %r0 = arith.bitcast %chosen : i16 to {narrow}"
        )
    };
    const DOWNWARD: i64 = 1;
    const UPWARD: i64 = 2;
    const TOWARD_ZERO: i64 = 3;
    const NEAREST_AWAY: i64 = 4;
    let is_larger = "%m = math.absf %back : T  %n = math.absf %arg0 : T  %overshoots = arith.cmpf ogt, %m, %n : T";
    Some(match mode {
        DOWNWARD => stepped("%overshoots = arith.cmpf ogt, %back, %arg0 : T", [-1, 1]),
        UPWARD => stepped("%overshoots = arith.cmpf olt, %back, %arg0 : T", [1, -1]),
        TOWARD_ZERO => stepped(is_larger, [-1, -1]),
        // A set last bit takes a tie past the middle, and takes nothing else across it.
        NEAREST_AWAY => format!(
            "%bits = arith.bitcast %arg0 : T to i32  %one = arith.constant 1 : i32
             %odd = arith.ori %bits, %one : i32  %nudged = arith.bitcast %odd : i32 to f32
             %was_infinite = arith.cmpf uno, %nudged, %nudged : T
             %kept = arith.select %was_infinite, %arg0, %nudged : T  %r0 = arith.truncf %kept : T to {narrow}"
        ),
        _ => return None,
    })
}
