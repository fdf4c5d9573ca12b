//! How an operand passes between host memory and the memory tiles.
//!
//! A plan asks for windows, parts, halves and coalesced transfers by class of operand. Each operand gets those that its
//! layout allows.

use aie_arch::TileKind;

use crate::geometry::{Geometry, Holding};
use crate::layout::{Dimension, Operand};

/// Kept free in each memory tile for the zeros that pad a shared channel.
const MEMORY_TILE_RESERVE: i64 = 2048;

/// Slices that lie side by side in host memory and move together, in longer runs.
#[derive(Clone, Copy, Debug)]
pub struct Coalesced {
    pub along: usize,
    pub count: i64,
}

/// A resident operand arrives in `count` stretches of a reduced loop.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    pub along: usize,
    pub count: i64,
}

#[derive(Clone, Copy)]
pub struct Supply<'a> {
    geometry: Geometry<'a>,
    operand: &'a Operand,
    /// The dimensions of the tensor, and of a slice of it.
    pub dimensions: &'a [Dimension],
    pub is_windowed: bool,
    pub parts: Option<Parts>,
    pub coalesced: Option<Coalesced>,
    /// Two neighbouring memory tiles each move half of this reduced loop, of one slice or of a coalesced pair.
    pub halved: Option<usize>,
}

impl<'a> Geometry<'a> {
    pub fn supply(self, operand: &'a Operand) -> Supply<'a> {
        let (asked, windows) = (self.buffering(operand), self.windows(operand));
        let dimensions = windows.unwrap_or(&operand.dimensions);
        let mut supply = Supply {
            geometry: self,
            operand,
            dimensions,
            is_windowed: windows.is_some(),
            parts: None,
            coalesced: None,
            halved: None,
        };
        if asked.parts > 1 && !supply.is_windowed {
            supply.parts = self.divisible(operand).filter(|most| most.count % asked.parts == 0);
            supply.parts = supply.parts.map(|most| Parts { count: asked.parts, ..most });
        }
        if asked.halved && supply.has_idle_neighbour() {
            supply.halved = supply.halvable();
        } else if asked.pooled
            && let Some(group) = supply.side_by_side()
        {
            let is_in_one_tile = self.holding(operand) == Holding::Core;
            supply.halved = if is_in_one_tile { None } else { supply.halvable() };
            supply.coalesced = (is_in_one_tile || supply.halved.is_some()).then_some(group);
        }
        supply
    }

    /// The dimensions of an operand whose overlapping windows the memory tiles keep only once.
    pub fn windows(self, operand: &'a Operand) -> Option<&'a [Dimension]> {
        let windows = operand.windows.as_deref().filter(|_| self.buffering(operand).windowed || operand.boxed)?;
        // Beyond its extent a loop meets its neighbour's elements, which only a product masks.
        let Geometry { layout, .. } = self;
        let is_masked =
            |index| layout.multiplier.is_some() && layout.work.graph.is_window(layout.value(operand), index);
        let mut merged = windows.iter().filter(|own| own.loops.len() > 1).flat_map(|own| &own.loops);
        merged
            .all(|&(index, _)| layout.parallel[index] || !self.is_padded(index) || is_masked(index))
            .then_some(windows)
    }

    /// The same, if the cores too keep them only once.
    pub fn core_box(self, operand: &'a Operand) -> Option<&'a [Dimension]> {
        operand.boxed.then(|| self.windows(operand)).flatten()
    }

    /// The dimensions of a core's tile, in the order of host memory.
    pub fn core_dimensions(self, operand: &'a Operand) -> &'a [Dimension] {
        self.core_box(operand).unwrap_or(&operand.dimensions)
    }

    /// The most parts into which the outermost loop of the reduction can cut a resident operand.
    pub fn divisible(self, operand: &Operand) -> Option<Parts> {
        let is_factor = self.layout.multiplier.is_some() && operand.class.arrives_each_step();
        (is_factor && self.buffering(operand).level < self.plan.streamed_level()).then_some(())?;
        let steps = |index: usize| self.rounds(index) * self.plan.tiles_per_block[index];
        let mut stepped = self.layout.reduced_loops().filter(|&index| steps(index) > 1);
        let along = stepped.next().filter(|index| operand.axes.contains(index))?;
        let is_interrupted = stepped.any(|index| self.rounds(index) > 1);
        Some(Parts { along, count: if is_interrupted { self.rounds(along) } else { steps(along) } })
    }

    pub fn fits_memory_tile(&self) -> bool {
        let bytes = |operand: &Operand| {
            let copies = self.slices(operand).0 * i64::from(self.buffering(operand).memory_depth);
            let supply = self.supply(operand);
            let tiles_sharing = if supply.coalesced.is_none() { supply.halves() } else { 1 };
            supply.slice_bytes().min(1 << 40) * copies / tiles_sharing
        };
        self.moved().map(bytes).sum::<i64>() + MEMORY_TILE_RESERVE <= TileKind::Memory.limits().data_memory.0.into()
    }

    /// Whether each column takes one band of a loop.
    pub fn is_banded(self, index: usize) -> bool {
        let is_even = self.layout.work.graph.extents[index].constant().is_some() && !self.is_drawn_back(index);
        let pairs_columns =
            |operand: &Operand| self.holding(operand) == Holding::Column && self.supply(operand).coalesced.is_some();
        let is_asked = self.plan.banded && self.plan.columns.along == index && index == 0;
        is_asked && is_even && !self.moved().any(pairs_columns)
    }

    /// How many sharers of a loop must stay side by side when the last tiles are drawn back from the edge.
    pub fn coalesced_sharers(self, index: usize) -> i64 {
        let groups = self.moved().filter_map(|operand| self.supply(operand).coalesced);
        groups.filter(|group| group.along == index).map(|group| group.count).fold(1, i64::max)
    }
}

impl Supply<'_> {
    /// The slices that lie side by side, whether or not two memory tiles could halve them.
    pub fn side_by_side(&self) -> Option<Coalesced> {
        let (geometry, operand) = (self.geometry, self.operand);
        let Geometry { layout, plan } = geometry;
        let (along, holding) = (*operand.axes.last().filter(|_| self.is_packed())?, geometry.holding(operand));
        let spread = if holding == Holding::Column { plan.columns } else { plan.rows };
        let count = if holding == Holding::Core { spread.count } else { 2 };
        let (tile, extent) = (plan.core_tile[along], layout.work.graph.extents[along].constant()?);
        let is_side_by_side = spread.along == along && geometry.unit(along) == tile && extent >= count * tile;
        (is_side_by_side && count > 1 && spread.count % count == 0).then_some(Coalesced { along, count })
    }

    /// Whether its slices are packed, and free to be spread over memory tiles.
    fn is_packed(&self) -> bool {
        self.geometry.plan.pipeline.packs_in_memory_tile()
            && !self.operand.widened
            && !self.is_windowed
            && !self.geometry.shares_row_stream(self.operand)
    }

    /// Whether the column beside each slice's holds none, so that its shim has a channel to spare.
    fn has_idle_neighbour(&self) -> bool {
        let plan = self.geometry.plan;
        self.geometry.holding(self.operand) == Holding::Row && plan.columns.count >= 2 * plan.rows.count
    }

    /// The loop along which two memory tiles could share a slice.
    fn halvable(&self) -> Option<usize> {
        let (geometry, operand) = (self.geometry, self.operand);
        let Geometry { layout, plan } = geometry;
        // Each half must be one stretch of the slice.
        let tiles = |index: usize| self.piece(index) / plan.core_tile[index];
        let mut several = layout.loops().filter(|&index| operand.axes.contains(&index) && tiles(index) > 1);
        let halved = several.next().filter(|&index| !layout.parallel[index] && tiles(index) % 2 == 0)?;
        let is_alone = geometry.slices(operand).0 == 1 && several.all(|index| !layout.parallel[index]);
        (is_alone && self.is_packed()).then_some(halved)
    }

    pub fn part_count(&self) -> i64 {
        self.parts.map_or(1, |parts| parts.count)
    }

    /// How many memory tiles fetch a piece of each slice.
    pub fn halves(&self) -> i64 {
        if self.halved.is_some() { 2 } else { 1 }
    }

    /// How much of a loop one transfer brings to one slice.
    pub fn piece(&self, index: usize) -> i64 {
        let parts = self.parts.filter(|parts| parts.along == index).map_or(1, |parts| parts.count);
        let halves = if self.halved == Some(index) { 2 } else { 1 };
        self.geometry.span(self.operand, index).min(self.geometry.padded(index)) / (parts * halves)
    }

    /// How much of a loop one transfer covers in host memory.
    pub fn reach(&self, index: usize) -> i64 {
        self.piece(index) * self.coalesced.filter(|group| group.along == index).map_or(1, |group| group.count)
    }

    /// The bytes of a box with a size along each loop.
    pub fn bytes(&self, size: impl Fn(usize) -> i64) -> i64 {
        self.operand.bytes(self.dimensions.iter().map(|own| own.size(&size)).fold(1, i64::saturating_mul))
    }

    /// The bytes of one slice in a memory tile.
    pub fn slice_bytes(&self) -> i64 {
        self.bytes(|index| self.geometry.span(self.operand, index))
    }
}
