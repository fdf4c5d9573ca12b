//! Opens each `flow.dispatch.region` of the user's that no dispatch on the NPU could hold, so that it can be rewritten.

use std::collections::HashSet;

use super::oversize::MAX_OPERANDS;
use super::rows;
use crate::ir::body::read_generic;
use crate::mlir::Op;

pub fn open_unfit(function: Op) {
    let is_unfit = |region: &Op| region.name() == "flow.dispatch.region" && is_unfit(*region);
    function.walk().into_iter().filter(is_unfit).collect::<Vec<_>>().into_iter().for_each(open);
}

fn is_unfit(region: Op) -> bool {
    let inside = region.walk();
    let tensors = inside.iter().flat_map(|op| op.operands()).filter(|own| own.r#type().shape().is_some());
    let inputs: HashSet<_> = tensors.filter(|own| !inside.contains(&own.owner())).collect();
    inputs.len() + region.results().len() > MAX_OPERANDS || region.children().into_iter().any(needs_rewrite)
}

fn needs_rewrite(op: Op) -> bool {
    match op.name() {
        "linalg.pack" => op.operands().len() > 2,
        "linalg.unpack" | "tensor.pad" | "tensor.concat" => true,
        _ if rows::is_structured(op) => read_generic(op).is_err() || rows::reread_results(op).next().is_some(),
        name => name.starts_with("iree_linalg_ext.") || rows::is_long_softmax(op),
    }
}

fn open(region: Op) {
    // Any later block counts the workgroups.
    let mut ops = region.blocks().first().map(|block| block.ops()).unwrap_or_default();
    let Some(ends) = ops.pop().filter(|end| end.name() == "flow.return").map(Op::operands) else { return };
    ops.into_iter().for_each(|op| op.move_before(region));
    region.results().into_iter().zip(ends).for_each(|(result, end)| result.replace_uses(end));
    region.erase();
}
