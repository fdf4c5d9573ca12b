//! The one form of every op that writes at places which terms give.

use aie_ir::body::{NodeId, Plain};

use crate::mlir::Value;

/// `whole[places] = combine(value, whole[places])`, at each point of `loops` where `mask` holds.
pub struct Scatter<'c> {
    pub whole: Value<'c>,
    pub loops: Vec<usize>,
    /// Those that are known to run through a whole dimension, even a dynamic one.
    pub whole_loops: Vec<usize>,
    pub places: Vec<NodeId>,
    pub value: NodeId,
    pub mask: NodeId,
    /// `None` overwrites.
    pub combine: Option<Plain>,
}
