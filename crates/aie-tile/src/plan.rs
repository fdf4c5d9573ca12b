//! A plan: every choice that turns a dispatch into a tiled nest.

use std::fmt;

use aie_arch::{Device, TileKind};
use aie_ir::{Error, bug};
use serde::{Deserialize, Serialize};

use crate::TilePipeline;
use crate::graph::Graph;
use crate::graph::contraction::Contraction;
use crate::layout::Layout;
use crate::work::Class;

const STALE: &str = "the plan does not suit this dispatch and these flags; run iree-amdaie-plan again";

/// Loops are numbered as the planner finds them: the result's dimensions in order, then the reduced ones.
///
/// A parallel loop is cut into outer tiles, which the cores share. Each core takes an L2 tile of `tiles_per_block` core
/// tiles. A reduced loop is cut into refills of the memory tiles, each of `tiles_per_block` steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub pipeline: TilePipeline,
    /// The loops of a contraction's micro tile, `[m, n, k]`, or the one loop along which other work is vectorized.
    pub vector_loops: Vec<usize>,
    pub core_tile: Vec<i64>,
    pub tiles_per_block: Vec<i64>,
    /// The parallel loops whose L2 tiles have several tiles, outermost first.
    pub block_loops: Vec<usize>,
    pub rows: Spread,
    pub columns: Spread,
    /// For each factor's operands. Without a multiplier, `rhs` is for those that all results of a reduction share.
    pub lhs: Buffering,
    pub rhs: Buffering,
    pub result: Buffering,
    /// Where a factor's tables, such as the scales of its codes, move apart from it and on the shim's other channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tables: Option<Tables>,
    /// Whether each column takes one band of an even loop, and not a share of each outer tile. Dispatches with different
    /// tiles then agree on which column has which rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub banded: bool,
    pub predicted_cycles: u64,
    pub bottleneck: Bottleneck,
}

/// The fields are as in [`Buffering`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tables {
    pub level: usize,
    pub memory_depth: u32,
}

/// The resource that the cost model finds busiest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bottleneck {
    #[serde(rename = "cores")]
    Cores,
    #[serde(rename = "DRAM")]
    Dram,
    #[serde(rename = "stream")]
    Stream,
    #[serde(rename = "instruction stream")]
    InstructionStream,
}

/// A parallel loop, shared among `count` rows or columns of cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub along: usize,
    pub count: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffering {
    /// How many of `block_loops` enclose the move between host memory and the memory tile: 0 keeps an operand resident
    /// for a whole outer tile. One more than there are streams it, refill by refill.
    pub level: usize,
    pub memory_depth: u32,
    pub core_depth: u32,
    /// Whether the memory tiles keep the elements that a convolution's windows share only once.
    #[serde(default)]
    pub windowed: bool,
    /// Whether slices that lie side by side in host memory move together, which makes the DRAM's runs longer.
    #[serde(default)]
    pub pooled: bool,
    /// Whether two neighbouring memory tiles each fetch half of a slice that is broadcast along a row of cores.
    #[serde(default)]
    pub halved: bool,
    /// The parts in which a resident operand arrives. The cores start on the first.
    #[serde(default = "whole")]
    pub parts: i64,
}

fn whole() -> i64 {
    1
}

impl Buffering {
    pub const fn plain(level: usize, memory_depth: u32, core_depth: u32) -> Buffering {
        Buffering { level, memory_depth, core_depth, windowed: false, pooled: false, halved: false, parts: 1 }
    }
}

impl fmt::Display for Buffering {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "level {}, depths {}/{}", self.level, self.memory_depth, self.core_depth)?;
        let parts = format!(", {} parts", self.parts);
        let options = [
            (self.windowed, ", windowed"),
            (self.pooled, ", coalesced"),
            (self.halved, ", halved"),
            (self.parts > 1, &parts),
        ];
        options.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, text)| formatter.write_str(text))
    }
}

/// One line, for the log.
impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { vector_loops, core_tile, tiles_per_block, block_loops, rows, columns, lhs, rhs, result, .. } = self;
        write!(
            formatter,
            "tile {core_tile:?} along {vector_loops:?} on {}x{} cores along [{}, {}], {tiles_per_block:?} in an L2 tile \
             along {block_loops:?}, lhs ({lhs}), rhs ({rhs}), result ({result})",
            rows.count, columns.count, rows.along, columns.along
        )?;
        self.tables
            .map_or(Ok(()), |own| write!(formatter, ", tables (level {}, depth {})", own.level, own.memory_depth))
    }
}

impl Plan {
    pub fn buffering(&self, class: Class) -> Buffering {
        match class {
            Class::Lhs => self.lhs,
            Class::Rhs => self.rhs,
            Class::Output => self.result,
            // Without a multiplier a tile may have only a few results, and their operands are not worth a transfer.
            Class::Side(_) if self.pipeline == TilePipeline::GeneralCopy && self.result.level < self.tile_level() => {
                Buffering::plain(self.result.level, self.result.memory_depth, 1)
            }
            Class::Side(_) | Class::Temporary => Buffering::plain(self.tile_level(), 1, 1),
        }
    }

    /// The level of a move that happens once for each core tile of the result.
    pub fn tile_level(&self) -> usize {
        self.block_loops.len()
    }

    pub fn streamed_level(&self) -> usize {
        self.tile_level() + 1
    }

    /// How many cores share a loop.
    pub fn sharers(&self, index: usize) -> i64 {
        [self.rows, self.columns].iter().filter(|spread| spread.along == index).map(|spread| spread.count).product()
    }

    /// A plan arrives as an attribute that anyone can edit, so it is checked before it indexes anything.
    pub(crate) fn check_loops(&self, graph: &Graph, contraction: Option<&Contraction>) -> Result<(), Error> {
        let count = graph.extents.len();
        let has_roles = match (contraction, self.vector_loops.as_slice()) {
            (Some(contraction), &[m, n, k]) => {
                let Contraction { own_loops: [left, right], depth_loops, .. } = contraction.with_rows_along(m);
                left.contains(&m) && right.contains(&n) && depth_loops.contains(&k)
            }
            (None, &[along]) => along < count,
            _ => false,
        };
        let mut shared = [&self.rows.along, &self.columns.along].into_iter().chain(&self.block_loops);
        if !has_roles || !shared.all(|&index| index < count && graph.is_parallel(index)) {
            bug!("{STALE}: it names loops that the work does not have in those roles");
        }
        if self.core_tile.len() != count || self.tiles_per_block.len() != count {
            bug!("{STALE}: the work has {count} loops");
        }
        Ok(())
    }

    pub(crate) fn check_sizes(&self, layout: &Layout) -> Result<(), Error> {
        let most = i64::from(TileKind::Core.limits().data_memory.0);
        for index in layout.loops() {
            let (tile, count, granule) = (self.core_tile[index], self.tiles_per_block[index], layout.granule[index]);
            let blocks = self.block_loops.iter().filter(|&&own| own == index).count();
            let is_stepped = !layout.parallel[index] && tile < layout.extents[index];
            if !(1..=most).contains(&tile) || !(1..=most).contains(&count) || tile % granule != 0 {
                bug!("{STALE}: loop {index} has {count} tiles of {tile}, and needs a multiple of {granule}");
            }
            if (layout.parallel[index] && blocks != usize::from(count > 1))
                || (is_stepped && !layout.work.graph.streams_reductions())
            {
                bug!("{STALE}: loop {index} cannot be cut that way");
            }
        }
        let is_sound = |buffering: Buffering, deepest: usize| {
            buffering.level <= deepest
                && [buffering.memory_depth, buffering.core_depth].iter().all(|depth| (1..=4).contains(depth))
        };
        let streams = |buffering: Buffering| buffering.level == self.streamed_level();
        if layout.has_open_end() && !(streams(self.lhs) && streams(self.rhs) && self.tables.is_none()) {
            bug!("{STALE}: no operand can stay resident through a reduction of dynamic length");
        }
        let fits = |spread: Spread, most: u8| (1..=most.into()).contains(&spread.count);
        let is_in_range = is_sound(self.lhs, self.streamed_level())
            && is_sound(self.rhs, self.streamed_level())
            && is_sound(self.result, self.tile_level())
            && self
                .tables
                .is_none_or(|own| is_sound(Buffering::plain(own.level, own.memory_depth, 1), self.tile_level()))
            && fits(self.rows, Device::CORE_ROWS)
            && fits(self.columns, Device::NPU4.columns());
        if !is_in_range {
            bug!("{STALE}: a level, a depth or a count of cores is out of range");
        }
        Ok(())
    }
}
