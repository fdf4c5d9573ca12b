//! The sizes and counts that follow from a plan, which the cost model prices and the tiler builds.

use aie_ir::Expr;

use crate::graph::{LoopSet, Role};
use crate::layout::{Layout, Operand, ceil_div, round_up};
use crate::plan::{Buffering, Plan, Tables};
use crate::work::Class;

/// Core buffers start on this boundary.
pub const BUFFER_ALIGNMENT: i64 = 64;

#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    pub layout: &'a Layout,
    pub plan: &'a Plan,
}

/// Which memory tiles hold an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// Each row's slice lies in one memory tile, which sends it along that row.
    Row,
    /// Each column's memory tile holds one slice for all its cores.
    Column,
    /// Each column's memory tile holds a slice for each of its cores.
    Core,
}

impl<'a> Geometry<'a> {
    pub fn moved(self) -> impl Iterator<Item = &'a Operand> {
        self.layout.operands.iter().filter(|operand| operand.class != Class::Temporary)
    }

    pub fn buffering(&self, operand: &Operand) -> Buffering {
        let of_class = self.plan.buffering(operand.class);
        self.apart(operand).map_or(of_class, |Tables { level, memory_depth }| Buffering {
            level,
            memory_depth,
            parts: 1,
            ..of_class
        })
    }

    /// How a table moves, if not with the rest of its factor.
    pub fn apart(&self, operand: &Operand) -> Option<Tables> {
        self.plan.tables.filter(|_| self.layout.is_table(operand))
    }

    pub fn holding(&self, operand: &Operand) -> Holding {
        let Plan { rows, columns, .. } = self.plan;
        let by_row = |operand: &Operand| operand.axes.contains(&rows.along) && rows.count > 1;
        let along_rows = |operand: &&Operand| {
            let factor = self.layout.work.sides.contains_key(&operand.value) && operand.class.arrives_each_step();
            factor && !operand.axes.contains(&columns.along) && operand.axes.contains(&rows.along)
        };
        // A core has one channel to spare for a stream from another column. The operands of one factor take turns on it.
        match self.layout.operands.iter().find(along_rows) {
            Some(chosen) if chosen.class == operand.class && along_rows(&operand) && columns.count > 1 => Holding::Row,
            _ if by_row(operand) || operand.class == Class::Output => Holding::Core,
            _ => Holding::Column,
        }
    }

    /// Whether it is sent along rows in turn with another operand, whose slices must then be in the same memory tiles.
    pub fn shares_row_stream(&self, operand: &Operand) -> bool {
        let is_by_rows = |own: &Operand| self.holding(own) == Holding::Row;
        let mut fellows = self.moved().filter(|own| own.class == operand.class && own.value != operand.value);
        fellows.any(is_by_rows) && is_by_rows(operand)
    }

    /// The slices of an operand in one memory tile, and in the whole array.
    pub fn slices(&self, operand: &Operand) -> (i64, i64) {
        let (rows, columns) = (self.plan.rows.count, self.plan.columns.count);
        match self.holding(operand) {
            Holding::Row => (ceil_div(rows, columns), rows),
            Holding::Column => (1, columns),
            Holding::Core => (rows, rows * columns),
        }
    }

    /// Whether one move of the operand covers a whole L2 tile along a parallel loop.
    pub fn spans_l2_tile(&self, operand: &Operand, index: usize) -> bool {
        let position = self.plan.block_loops.iter().position(|&own| own == index);
        position.is_some_and(|position| self.buffering(operand).level <= position) && operand.axes.contains(&index)
    }

    /// How much of a loop one move between host memory and a memory tile covers.
    pub fn span(&self, operand: &Operand, index: usize) -> i64 {
        let l2_tile = self.plan.core_tile[index] * self.plan.tiles_per_block[index];
        match self.layout.parallel[index] {
            true if self.spans_l2_tile(operand, index) => l2_tile,
            true => self.plan.core_tile[index],
            false if self.buffering(operand).level == self.plan.streamed_level() => l2_tile,
            false => self.padded(index),
        }
    }

    /// The widest move along a parallel loop. The last one is drawn back to end at the edge.
    pub fn unit(&self, index: usize) -> i64 {
        let tiles = self.plan.tiles_per_block[index];
        let moves_all = tiles > 1 && self.moved().any(|operand| self.spans_l2_tile(operand, index));
        self.plan.core_tile[index] * if moves_all { tiles } else { 1 }
    }

    /// How much of a loop one outer tile or one refill covers.
    pub fn stretch(&self, index: usize) -> i64 {
        self.plan.core_tile[index] * self.plan.tiles_per_block[index] * self.plan.sharers(index)
    }

    /// The outer tiles or refills along a loop.
    pub fn rounds(&self, index: usize) -> i64 {
        ceil_div(self.layout.extents[index], self.stretch(index))
    }

    /// The refills along a reduced loop, whose extent may be dynamic.
    pub fn refills(&self, index: usize) -> Expr {
        self.layout.work.graph.extents[index].clone().ceil_div(self.stretch(index)).max(1)
    }

    /// Whether a loop is shorter than the least tile along it, whose rest then holds whatever the memory tile did.
    fn is_clipped(&self, index: usize) -> bool {
        let (layout, tile) = (self.layout, self.plan.core_tile[index]);
        let is_short = |extent: i64| extent < tile && tile == round_up(extent, layout.granule[index]);
        layout.parallel[index]
            && layout.work.graph.extents[index].constant().is_some_and(is_short)
            && self.stretch(index) == tile
    }

    /// Whether the last tiles along a loop may overlap those before them, in place of padding.
    fn overlaps(&self, index: usize) -> bool {
        self.layout.parallel[index] && !self.layout.in_place
    }

    /// Whether some of them do.
    pub fn is_drawn_back(&self, index: usize) -> bool {
        let is_static = self.layout.work.graph.extents[index].constant().is_some();
        let is_exact = is_static && self.padded(index) % self.stretch(index) == 0;
        self.overlaps(index) && !self.is_clipped(index) && !is_exact
    }

    /// What a loop's extent is rounded up to a multiple of, and the least that it may be.
    fn padding(&self, index: usize) -> (i64, i64) {
        match self.overlaps(index) {
            _ if self.is_clipped(index) => (self.layout.alignment[index], 0),
            true => (self.layout.alignment[index], self.unit(index)),
            false if self.layout.parallel[index] => (self.stretch(index), 0),
            // Even an empty reduction has one refill, which brings the epilogue's operands.
            false => (self.stretch(index), self.stretch(index)),
        }
    }

    /// The extent that the array sees.
    pub fn padded_extent(&self, index: usize) -> Expr {
        let (multiple, least) = self.padding(index);
        (self.layout.work.graph.extents[index].clone().ceil_div(multiple) * multiple).max(least)
    }

    /// The same, with a stand-in for a dynamic extent.
    pub fn padded(&self, index: usize) -> i64 {
        let (multiple, least) = self.padding(index);
        round_up(self.layout.extents[index], multiple).max(least)
    }

    pub fn is_padded(&self, index: usize) -> bool {
        self.layout.open_ended[index] || self.padded(index) != self.layout.extents[index]
    }

    pub fn padded_reductions(&self) -> LoopSet {
        self.layout.reduced_loops().filter(|&index| self.is_padded(index)).collect()
    }

    /// Whether the host must copy the operand at every launch. A constant is laid out when it is compiled.
    pub fn is_always_staged(&self, operand: &Operand) -> bool {
        !matches!(self.layout.value(operand).role, Role::Constant(_) | Role::Mask)
            && (operand.relaid || operand.axes.iter().any(|&index| self.is_padded(index)))
    }

    pub fn tile_elements(&self, operand: &Operand) -> i64 {
        let sizes = self.core_dimensions(operand).iter().map(|own| own.size(|index| self.plan.core_tile[index]));
        sizes.fold(1, i64::saturating_mul)
    }

    pub fn tile_bytes(&self, operand: &Operand) -> i64 {
        operand.bytes(self.tile_elements(operand))
    }

    /// The buffers of one core, without its scratch memory.
    pub fn core_bytes(&self) -> i64 {
        let bytes = |operand: &Operand| {
            round_up(self.tile_bytes(operand).min(1 << 40), BUFFER_ALIGNMENT)
                * i64::from(self.buffering(operand).core_depth)
        };
        self.layout.operands.iter().map(bytes).sum()
    }

    /// The reduction steps for one tile of the result.
    pub fn steps(&self) -> i64 {
        self.layout.reduced_loops().map(|index| self.rounds(index) * self.plan.tiles_per_block[index]).product()
    }

    /// How often the statements at a level run.
    pub fn executions(&self, level: usize) -> f64 {
        let rounds = |parallel: bool| {
            let loops = self.layout.loops().filter(move |&index| self.layout.parallel[index] == parallel);
            loops.map(|index| self.rounds(index) as f64).product::<f64>()
        };
        let blocks = self.plan.block_loops.iter().take(level).map(|&index| self.plan.tiles_per_block[index] as f64);
        rounds(true) * blocks.product::<f64>() * if level == self.plan.streamed_level() { rounds(false) } else { 1.0 }
    }
}
