//! Reductions over no elements, on which IREE 3.14 divides by zero when it names their dispatches.

use crate::mlir::{Op, Value};

/// Replaces each structured op that reads an empty tensor with its initial values, since its body never runs.
pub fn skip_empty_loops(function: Op) {
    let is_empty = |value: &Value| value.r#type().shape().is_some_and(|shape| shape.contains(&0));
    let is_structured = |op: &Op| op.name().starts_with("linalg.") && op.region_count() == 1;
    for op in function.walk().into_iter().filter(is_structured).collect::<Vec<_>>() {
        let (operands, results) = (op.operands(), op.results());
        if operands.iter().any(is_empty) && !results.is_empty() {
            let initial = &operands[operands.len() - results.len()..];
            results.iter().zip(initial).for_each(|(result, &initial)| result.replace_uses(initial));
            op.erase();
        }
    }
}
