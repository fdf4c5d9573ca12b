//! Carries channels-last through a convolutional network, and forms its dispatches.
//!
//! A network starts at each convolution or pooling of narrow or quantized tensors, and takes in the maps, pads, poolings
//! and reshapes around it. `read` brings those into a `network`, by way of `quantized` and `channels`. `fuse` chooses
//! the tensors to store, and `write` puts a `kernel` for each in place of the old ops.

mod channels;
mod fuse;
mod kernel;
mod network;
mod ops;
mod quantized;
mod read;
mod term;
mod write;

use std::collections::HashSet;

use self::network::natural;
use self::read::{Reader, Reason};
use crate::error::Result;
use crate::mlir::{Block, Op};
use crate::passes::Unit;

/// Takes sizes from the tensors that they came from, and drops the ops that nothing uses.
const TIDY: &str = "resolve-ranked-shaped-type-result-dims, canonicalize";

pub fn run<'c>(unit: &Unit<'c>, function: Op<'c>) -> Result<()> {
    let mut is_changed = false;
    for block in function.blocks() {
        is_changed |= rewrite(unit, function, block)?;
    }
    if is_changed { unit.runner.run(function, TIDY) } else { Ok(()) }
}

/// Whether an op is in a dispatch already, which other rewrites must leave as it is.
pub fn is_in_dispatch(op: Op) -> bool {
    op.ancestors().any(|outer| outer.name() == "flow.dispatch.region")
}

fn rewrite<'c>(unit: &Unit<'c>, function: Op<'c>, block: Block<'c>) -> Result<bool> {
    let mut reader = Reader::new(function, &unit.options.plan);
    let (mut taken, mut leading) = (Vec::new(), HashSet::new());
    for op in block.ops() {
        let follows = op.operands().iter().any(|operand| leading.contains(operand));
        let Some(id) = reader.take(op, if follows { Reason::Follows } else { Reason::Starts }) else { continue };
        let (result, tensor) = (op.result()?, &reader.network[id]);
        taken.push((result, id));
        // A transformer's residual stream would draw in every later layer, for no gain.
        let reduces =
            |user: Op| user.attr("iterator_types").is_some_and(|kinds| kinds.to_string().contains("reduction"));
        let users = result.users();
        if !(tensor.long(&tensor.order).is_sorted() && users.len() > 1 && users.into_iter().any(reduces)) {
            leading.insert(result);
        }
    }
    let inside: HashSet<usize> = taken.iter().map(|(value, _)| value.owner().address()).collect();
    let mut results = Vec::new();
    for (value, id) in taken {
        if value.users().iter().any(|user| !inside.contains(&user.address()) && user.name() != "tensor.dim") {
            let network = &mut reader.network;
            network.anchor = value.owner();
            results.push((value, network.in_order(id, &natural(network[id].sizes.len()))));
        }
    }
    write::write(&reader.network, function, &results)?;
    Ok(!results.is_empty())
}
