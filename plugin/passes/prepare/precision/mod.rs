//! Rounds a contraction's f32 inputs to bf16 in ops of their own, which fold into constants and fuse into producers.
//!
//! Under `fast`, what a dispatch computes is left to `stored`, which rounds it where it is stored.

mod blocks;
mod encode;
mod stored;
mod weights;

use aie_ir::{Element, Generic, LoopKind, Operand, Subscript};
use aie_tile::layout::THIN_PRODUCT;
pub use blocks::{may_pack, pack_weights};
pub use stored::narrow_intermediates;

use crate::error::Result;
use crate::ir::text::{self, Text, list};
use crate::mlir::{Attr, DYNAMIC, Op, Type, Value};

/// The ops that may lie between a weight and its use.
const MAX_DISTANCE: usize = 12;

/// `factors` are the positions of the inputs that the summed product takes as they are.
pub fn round_inputs(op: Op, generic: &Generic<Value>, factors: &[usize], fast: bool) -> Result<()> {
    for (position, (input, argument)) in op.segment(0)?.into_iter().zip(op.body()?.arguments()).enumerate() {
        let is_factor = factors.contains(&position) && argument.users().len() == 1;
        let is_tensor = input.r#type().shape().is_some() && !input.r#type().has_encoding();
        let is_due = || !fast || is_rounded_ahead(generic, input);
        if is_factor && is_tensor && input.r#type().element() == Some(Element::F32) && is_due() {
            op.set_operand(position, rounded(input, op)?);
            read_narrow(op, position)?;
        }
    }
    Ok(())
}

/// How many points the loops of this kind have along an operand.
fn points(generic: &Generic<Value>, operand: &Operand<Value>, kind: LoopKind) -> i64 {
    let dims = operand.value.r#type().shape().unwrap_or_default().into_iter().zip(&operand.subscripts);
    let own = dims.filter(|(_, own)| own.as_loop().is_some_and(|at| generic.loops[at] == kind));
    own.map(|(size, _)| if size == DYNAMIC { i64::MAX } else { size }).fold(1, i64::saturating_mul)
}

/// Whether a factor is rounded ahead of its product under `fast`. Cores round any other as they read it.
fn is_rounded_ahead(generic: &Generic<Value>, factor: Value) -> bool {
    let sums_loops = |own: &Subscript| own.coefficients.iter().filter(|&&coefficient| coefficient != 0).count() > 1;
    if generic.inputs.iter().flat_map(|input| &input.subscripts).any(sums_loops) {
        return true;
    }
    // One term for each result, as in positions times frequencies, needs no multiplier and may need all its bits.
    let is_outer = generic.inputs.iter().all(|input| points(generic, input, LoopKind::Reduction) == 1);
    // It takes less time than a dispatch that rounds its inputs.
    let is_thin = generic.inputs.iter().any(|input| points(generic, input, LoopKind::Parallel) < THIN_PRODUCT);
    !is_outer && (is_constant(factor) || (!is_thin && is_callers(factor)))
}

fn is_callers(tensor: Value) -> bool {
    match tensor.defining_op().map(|op| (op, op.name())) {
        Some((op, "tensor.expand_shape" | "tensor.collapse_shape" | "tensor.cast")) => {
            op.operand(0).is_ok_and(is_callers)
        }
        other => other.is_none_or(|(_, name)| name == "hal.tensor.import"),
    }
}

/// Whether a value is the same in every call, so that IREE computes it once.
pub fn is_constant(value: Value) -> bool {
    fn within(value: Value, distance: usize) -> bool {
        let Some(op) = value.defining_op().filter(|_| distance > 0) else { return false };
        match op.name() {
            "util.global.load" => fixed_global(op).is_some(),
            "util.unfoldable_constant" | "util.optimization_barrier" | "util.call" | "func.call" => false,
            // It lists none of what it reads.
            "flow.dispatch.region" => false,
            _ => op.operands().into_iter().all(|operand| within(operand, distance - 1)),
        }
    }
    within(value, MAX_DISTANCE)
}

/// The global that an op loads, unless it is mutable.
fn fixed_global(load: Op) -> Option<Op> {
    let name = load.attr("global").and_then(Attr::symbol_names)?.first().copied();
    let mut globals = load.ancestors().last()?.children_named("util.global").into_iter();
    globals.find(|global| global.symbol().ok() == name).filter(|global| global.attr("is_mutable").is_none())
}

/// Makes a structured op's body widen an input that has become bf16.
fn read_narrow(op: Op, position: usize) -> Result<()> {
    let body = op.body()?;
    let argument = body.arguments()[position];
    let (users, wide) = (argument.users(), argument.r#type());
    if wide.element() == Some(Element::F32) {
        argument.set_type(op.operand(position)?.r#type().element_type());
        let extended =
            text::insert(body.ops()[0], &[argument], "%wide = arith.extf %arg0 : bf16 to f32", "%wide", wide)?;
        users.into_iter().for_each(|user| user.replace_operand(argument, extended));
    }
    Ok(())
}

/// `tensor` in bf16, computed before `user`.
fn rounded<'c>(tensor: Value<'c>, user: Op<'c>) -> Result<Value<'c>> {
    let sizes = tensor.r#type().shape().unwrap_or_default();
    let narrow = format!("tensor<{}>", text::dimensions(sizes.iter().copied(), Element::Bf16));

    if let Some(constant) = weights::rounded(tensor, user)? {
        return Ok(constant);
    }

    // Padding is a dispatch of its own, so rounding after it would be another.
    if let Some(pad) = tensor.defining_op().filter(|op| op.name() == "tensor.pad" && tensor.users().len() == 1)
        && let (Some(end), Some(narrow)) = (pad.children().pop(), Type::parse(user.context(), &narrow))
    {
        let round = "%narrow = arith.truncf %arg0 : f32 to bf16";
        end.set_operand(0, text::insert(end, &end.operands(), round, "%narrow", Element::Bf16)?);
        pad.set_operand(0, rounded(pad.operand(0)?, pad)?);
        tensor.set_type(narrow);
        return Ok(tensor);
    }

    let mut text = Text::new(None);
    let empty = text.empty_like("%arg0", tensor.r#type(), Element::Bf16);
    let dims = list((0..sizes.len()).map(|dim| format!("d{dim}")));
    let (map, kinds) = (format!("affine_map<({dims}) -> ({dims})>"), list(sizes.iter().map(|_| "\"parallel\"")));
    let result = text.define(format!(
        "linalg.generic {{indexing_maps = [{map}, {map}], iterator_types = [{kinds}]}}
           ins(%arg0 : {}) outs({empty} : {narrow}) {{
         ^bb0(%wide: f32, %old: bf16):
           %narrow = arith.truncf %wide : f32 to bf16
           linalg.yield %narrow : bf16
         }} -> {narrow}",
        tensor.r#type()
    ));
    text::insert(user, &[tensor], &text.finish(), &result, narrow)
}
