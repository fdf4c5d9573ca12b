//! Keeps a tensor's readers ahead of the op that overwrites it.
//!
//! IREE groups ops that may run at once, and can then leave a reader behind the group that holds the writer.

use crate::mlir::{Attr, Op, Value};

/// The ops that write their first operand.
const WRITERS: [&str; 3] = ["stream.async.update", "stream.async.fill", "stream.async.copy"];

fn overwritten(op: Op<'_>) -> Vec<Value<'_>> {
    match op.name() {
        "stream.async.dispatch" => {
            let (operands, ties) =
                (op.segment(1).unwrap_or_default(), op.attr("tied_operands").and_then(Attr::integers));
            ties.into_iter().flatten().filter_map(|tie| operands.get(usize::try_from(tie).ok()?).copied()).collect()
        }
        name => Vec::from_iter(op.operand(0).ok().filter(|_| WRITERS.contains(&name))),
    }
}

/// Has IREE group nothing in a function where that could happen. The NPU takes one op after another in any case.
pub fn keep_order(function: Op) {
    let has_other_users = |op: Op| overwritten(op).into_iter().flat_map(Value::users).any(|user| user != op);
    if function.walk().into_iter().any(has_other_users)
        && let Ok(ungrouped) = Attr::parse(function.context(), r#"#stream.partitioning_config<"debug">"#)
    {
        function.set_attr("stream.partitioning", ungrouped);
    }
}
