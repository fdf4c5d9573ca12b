//! Moves the host's checks, and its reads of the caller's tensors, to the front of a function.
//!
//! IREE ends a command buffer at each of them, so one between two layers would cut the chain.

use std::collections::HashSet;

use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::is_arithmetic;
use crate::passes::prepare::formula::site::Site;

const CHECKS: [&str; 2] = ["cf.assert", "util.status.check_ok"];
const READS: [&str; 3] = ["hal.tensor.import", "tensor.dim", "flow.tensor.load"];
const SCALAR_WORK: [&str; 2] = ["hal.buffer_view.", "util.optimization_barrier"];

pub fn has_checks(function: Op) -> bool {
    function.children().iter().any(|op| CHECKS.contains(&op.name()))
}

pub fn gather_checks(function: Op) {
    let Some(&entry) = function.blocks().first() else { return };
    let (mut in_front, mut first_work) = (HashSet::<Value>::from_iter(entry.arguments()), None);
    for op in entry.ops() {
        let is_scalar = op.results().iter().all(|result| result.r#type().shape().is_none());
        let is_host_work = CHECKS.contains(&op.name())
            || READS.contains(&op.name())
            || (is_scalar && (is_arithmetic(op) || SCALAR_WORK.iter().any(|stem| op.name().starts_with(stem))));
        if is_host_work && op.region_count() == 0 && op.operands().iter().all(|operand| in_front.contains(operand)) {
            in_front.extend(op.results());
            first_work.into_iter().for_each(|work| op.move_before(work));
        } else if op.name().ends_with(".call") {
            // A callee may write the caller's tensors.
            return;
        } else {
            first_work.get_or_insert(op);
        }
    }
}

/// Moves all that a tensor is computed from to the front, and ends a command buffer there. Gives the tensor after that.
pub fn run_first<'c>(tensor: Value<'c>) -> Result<Option<Value<'c>>> {
    let last = tensor.owner();
    let function = last.parent().filter(|parent| parent.name().ends_with(".func") && parent.blocks().len() == 1);
    let ops = function.map(Op::children).unwrap_or_default();
    let (mut needed, mut others) = (HashSet::from([last.address()]), Vec::new());
    for &op in ops.iter().rev() {
        if !needed.contains(&op.address()) {
            others.push(op);
        } else if op.name().ends_with(".call") {
            return Ok(None);
        } else {
            needed.extend(op.walk().into_iter().flat_map(Op::operands).map(|operand| operand.owner().address()));
        }
    }
    let Some(&first) = others.last() else { return Ok(None) };
    let late = ops.iter().skip_while(|&&op| op != first).filter(|op| needed.contains(&op.address()));
    late.for_each(|op| op.move_before(first));
    let of = tensor.r#type();
    let after = Site(first).ops(of, |names| {
        let shaped = names.shaped(tensor);
        format!(
            "%after = util.optimization_barrier {}\n%result = flow.tensor.tie_shape %after : {shaped}",
            names.typed(tensor)
        )
    })?;
    Ok(Some(after))
}
