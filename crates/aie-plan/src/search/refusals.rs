//! Remembers the plans for which the memory tiles had no room, to spare their twins a schedule.

use std::collections::HashMap;

use aie_ir::nest::Channel;
use aie_schedule::{Port, Role};
use aie_tile::Plan;
use aie_tile::geometry::Geometry;
use aie_tile::plan::{Buffering, Spread, Tables};
use aie_tile::work::Class;

/// All of a plan's loops: those of vectors, the core tile, the L2 tile, and those that rows and columns share. Then
/// how its tables move.
type Loops = (Vec<usize>, Vec<i64>, Vec<i64>, Vec<usize>, [Spread; 2], Option<Tables>);

/// For each refused plan, how it buffers the operands that were at fault.
#[derive(Default)]
pub struct Refusals(HashMap<Loops, Vec<Vec<(Class, Buffering)>>>);

fn loops(plan: &Plan) -> Loops {
    let Plan { vector_loops, core_tile, tiles_per_block, block_loops, rows, columns, tables, .. } = plan.clone();
    (vector_loops, core_tile, tiles_per_block, block_loops, [rows, columns], tables)
}

/// A memory tile does not know how many buffers a core has.
fn in_memory_tile(plan: &Plan, class: Class) -> Buffering {
    Buffering { core_depth: 0, ..plan.buffering(class) }
}

impl Refusals {
    /// Without a port, all the operands together are at fault.
    pub fn add(&mut self, geometry: Geometry, port: Option<Port>) {
        let mut channels = geometry.channels();
        if let Some(port) = port {
            let is_output = (port.role == Role::Producer) == port.stage.is_some();
            let index = |channel: &Channel| if port.stage.is_some() { channel.index } else { channel.shim };
            channels
                .retain(|(own, channel)| (own.class == Class::Output) == is_output && index(channel) == port.channel);
        }
        let at_fault = channels.iter().map(|(own, _)| (own.class, in_memory_tile(geometry.plan, own.class)));
        self.0.entry(loops(geometry.plan)).or_default().push(at_fault.collect());
    }

    pub fn cover(&self, plan: &Plan) -> bool {
        let mut twins = self.0.get(&loops(plan)).into_iter().flatten();
        twins.any(|at_fault| at_fault.iter().all(|&(class, refused)| refused == in_memory_tile(plan, class)))
    }
}
