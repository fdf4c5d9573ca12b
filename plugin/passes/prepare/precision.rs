//! Rounds a contraction's f32 inputs to bf16 in ops of their own, which fold into constants and fuse into producers.

use aie_ir::Element;

use crate::error::Result;
use crate::ir::text::{self, Text, list};
use crate::mlir::{Op, Type, Value};

/// `factors` are the positions of the inputs that the summed product takes as they are.
pub fn round_inputs(op: Op, factors: &[usize]) -> Result<()> {
    let body = op.body()?;
    for (position, (input, argument)) in op.segment(0)?.into_iter().zip(body.arguments()).enumerate() {
        let is_factor = factors.contains(&position) && argument.users().len() == 1;
        let is_tensor = input.r#type().shape().is_some() && !input.r#type().has_encoding();
        if !is_factor || !is_tensor || input.r#type().element() != Some(Element::F32) {
            continue;
        }
        op.set_operand(position, rounded(input, op)?);
        let (users, wide) = (argument.users(), argument.r#type());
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
