//! Where a tensor comes from: constants, the caller, or work on the NPU.

use std::collections::HashSet;

use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::{is_arithmetic, is_map};
use crate::passes::prepare::precision;

/// How many ops may lie between a tensor and its sources.
const MAX_OPS: usize = 128;
pub const MOVES: [&str; 7] = [
    "iree_tensor_ext.bitcast",
    "tensor.cast",
    "tensor.collapse_shape",
    "tensor.concat",
    "tensor.expand_shape",
    "tensor.extract_slice",
    "tensor.reshape",
];

/// Whether the caller supplies the tensor, so that the host can read it before any dispatch.
pub fn is_given(tensor: Value) -> bool {
    tensor.owner().name() == "hal.tensor.import"
}

/// Whether a few maps and moves compute the op's results from constants.
pub fn is_fixed(op: Op) -> bool {
    is_made_of(op, &[])
}

/// Whether they do from constants and from what the caller supplies.
pub fn is_early(op: Op) -> bool {
    is_made_of(op, &["hal.tensor.import", "hal.buffer_view.dim", "tensor.dim", "tensor.from_elements"])
}

fn is_made_of(op: Op, sources: &[&str]) -> bool {
    let (mut pending, mut seen) = (vec![op], HashSet::new());
    while let Some(step) = pending.pop() {
        let name = step.name();
        let is_stored = ["util.global.load", "flow.tensor.constant", "arith.constant"].contains(&name);
        if sources.contains(&name) || (is_stored && step.results().into_iter().all(precision::is_constant)) {
            continue;
        }
        let is_scalar = is_arithmetic(step) || name.starts_with("tensor.extract");
        if seen.len() > MAX_OPS || !(is_scalar || is_map(step) || MOVES.contains(&name) || name == "tensor.empty") {
            return false;
        }
        let inside = step.walk();
        let producers = inside.iter().flat_map(|inner| inner.operands()).map(Value::owner);
        pending.extend(producers.filter(|producer| !inside.contains(producer) && seen.insert(producer.address())));
    }
    true
}
