//! The moves between host memory, the memory tiles and the cores.

use aie_image::payload::pattern::Span;
use aie_ir::nest::{Interval, Layout, Move, Packing, Spread, Statement, View};
use aie_ir::{Dim, Expr};

use super::buffers::{core_packing, core_shape, memory_packing, memory_shape, shape, slice_strides, trailing, whole};
use super::{Position, Tiler};
use crate::geometry::Holding;
use crate::graph::Role;
use crate::layout::{Dimension, Operand};
use crate::supply::Supply;
use crate::work::Class;

/// A move towards the cores, or for a result the same move backwards.
fn between(operand: &Operand, outer: View, inner: View, packing: Option<Packing>) -> Statement {
    Statement::Move(match operand.class {
        Class::Output => Move { source: inner, target: outer, layout: packing.map_or(Layout::Copy, Layout::Unpack) },
        _ => Move { source: outer, target: inner, layout: packing.map_or(Layout::Copy, Layout::Pack) },
    })
}

impl Tiler<'_> {
    /// The memory tile and the slot in it that hold a core's slice of an operand.
    fn place(&self, operand: &Operand, row: &Expr, column: &Expr) -> [Interval; 2] {
        let (rows, columns) = (self.geometry.plan.rows.count, self.geometry.plan.columns.count);
        let per_tile = self.geometry.slices(operand).0;
        let together = self.geometry.supply(operand).coalesced.map_or(1, |group| group.count);
        let (column, slot) = match self.geometry.holding(operand) {
            Holding::Row if per_tile == 1 && (together == 1 || columns < 2 * rows) => {
                (row.clone() * (columns / rows), 0.into())
            }
            Holding::Row if per_tile == 1 => {
                let first = row.clone().floor_div(together) * (together * (columns / rows));
                (first + row.clone().modulo(together), 0.into())
            }
            Holding::Row => (row.clone().floor_div(per_tile), row.clone().modulo(per_tile)),
            Holding::Column => (column.clone(), 0.into()),
            Holding::Core => (column.clone(), row.clone()),
        };
        [Interval::at(column), Interval::at(slot)]
    }

    /// Where along a loop a slice starts in host memory.
    fn host_offset(&self, index: usize, at: &Position, row: &Expr, column: &Expr) -> Expr {
        let (geometry, plan) = (self.geometry, self.geometry.plan);
        let (round, tile) = (at.round[index].clone(), at.tile[index].clone());
        if !geometry.layout.parallel[index] {
            return round * geometry.stretch(index);
        }
        let mut sharer = Expr::Const(0);
        for (spread, id) in
            [(plan.columns, column), (plan.rows, row)].into_iter().filter(|(spread, _)| spread.along == index)
        {
            sharer = sharer * spread.count + id.clone();
        }
        let (unit, tile_size) = (geometry.unit(index), plan.core_tile[index]);
        let (units_before, within) = match unit == tile_size {
            true => (round * plan.tiles_per_block[index] + tile, Expr::Const(0)),
            false => (round, tile * tile_size),
        };
        if geometry.is_banded(index) {
            let (rows, band) = (plan.sharers(index) / plan.columns.count, geometry.padded(index) / plan.columns.count);
            return column.clone() * band
                + (units_before * rows + if rows > 1 { row.clone() } else { 0.into() }) * unit
                + within;
        }
        let start = (units_before * plan.sharers(index) + sharer.clone()) * unit;
        if !geometry.is_drawn_back(index) {
            return start + within;
        }
        let together = geometry.coalesced_sharers(index);
        let last = geometry.padded_extent(index) - together * unit;
        start.min(if together == 1 { last } else { last + sharer.modulo(together) * unit }) + within
    }

    /// Every memory tile's move of an operand from or to host memory.
    pub(super) fn host_move(&mut self, operand: &Operand, at: &Position) -> Statement {
        let (geometry, holding) = (self.geometry, self.geometry.holding(operand));
        let supply = geometry.supply(operand);
        let parts = supply.parts.map(|parts| self.new_loop(parts.count));
        let together = supply.coalesced.map_or(1, |group| group.count);
        let [rows_coalesced, columns_coalesced] =
            if holding == Holding::Column { [1, together] } else { [together, 1] };
        let columns = (holding != Holding::Row).then(|| self.new_loop(geometry.plan.columns.count / columns_coalesced));
        let rows = (holding != Holding::Column).then(|| self.new_loop(geometry.plan.rows.count / rows_coalesced));
        let halves = (supply.halves() > 1).then(|| self.new_loop(supply.halves()));
        let [part, column, row, half] =
            [&parts, &columns, &rows, &halves].map(|own| own.as_ref().map_or(Expr::Const(0), |own| own.counter.into()));
        let (column, row) = (column * columns_coalesced, row * rows_coalesced);

        // Which of its slice's pieces the transfer is, along a loop.
        let piece = |index: usize| {
            let part = if supply.parts.is_some_and(|parts| parts.along == index) { part.clone() } else { 0.into() };
            if supply.halved == Some(index) { part * 2 + half.clone() } else { part }
        };
        let start = |index: usize| {
            let start = self.host_offset(index, at, &row, &column) + piece(index) * supply.piece(index);
            match geometry.layout.value(operand).role {
                Role::Mask => {
                    (start + geometry.stretch(index) - geometry.layout.work.graph.extents[index].clone()).max(0)
                }
                _ => start,
            }
        };
        let interval = |own: &Dimension| Interval::range(own.offset(start), own.size(|index| supply.reach(index)));
        let word = trailing(operand).map(|size| Interval::range(0, size));
        let intervals = supply.dimensions.iter().map(interval).chain(word);
        let host = View::new(self.buffers.host[&operand.value], intervals);
        let (intervals, packing) = self.piece_in_slice(operand, supply, self.place(operand, &row, &column), piece);
        let statement = between(operand, host, View::new(self.buffers.memory[&operand.value], intervals), packing);
        let loops = [columns, rows, halves].into_iter().flatten().collect();
        let statement = Statement::Forall(Spread::MemoryTiles, loops, vec![statement]);
        match parts {
            Some(parts) => Statement::For(parts, vec![statement]),
            None => statement,
        }
    }

    /// The intervals of a memory-tile buffer that one transfer covers, and how it packs them.
    fn piece_in_slice(
        &self,
        operand: &Operand,
        supply: Supply,
        place: [Interval; 2],
        piece: impl Fn(usize) -> Expr,
    ) -> (Vec<Interval>, Option<Packing>) {
        let (mut intervals, tile) = (place.to_vec(), |index: usize| self.geometry.plan.core_tile[index]);
        let Some(mut packing) = memory_packing(self.geometry, operand) else {
            let start = |index: usize| piece(index) * supply.piece(index);
            let interval = |own: &Dimension| Interval::range(own.offset(start), own.size(|index| supply.piece(index)));
            intervals.extend(supply.dimensions.iter().map(interval).chain(whole(trailing(operand).as_slice())));
            return (intervals, None);
        };
        let is_coalesced =
            |dim: usize| supply.coalesced.is_some_and(|group| operand.axes.get(dim) == Some(&group.along));
        intervals.extend(packing.outer_dims_perm.iter().map(|&dim| match operand.axes.get(dim) {
            _ if is_coalesced(dim) => Interval::at(0),
            Some(&index) => {
                let tiles = (supply.piece(index) / tile(index)).max(1);
                Interval::range(piece(index) * tiles, tiles)
            }
            None => Interval::range(0, 1),
        }));
        packing.inner_tiles = shape(operand, |index| tile(index).min(supply.piece(index)));
        intervals.extend(whole(&packing.inner_tiles));
        // The group's slices stand in for the tiles along its loop.
        if let Some(group) = supply.coalesced {
            intervals[usize::from(supply.halved.is_none())].size = Some(group.count.into());
            packing.outer_dims_perm.sort_by_key(|&dim| !is_coalesced(dim));
        }
        (intervals, Some(packing))
    }

    /// Which of the core tiles that a memory tile holds along a loop is the present one.
    fn tile_in_slice(&self, operand: &Operand, index: usize, at: &Position) -> Expr {
        let plan = self.geometry.plan;
        match self.geometry.span(operand, index) / plan.core_tile[index] {
            1 => Expr::Const(0),
            held if held == plan.tiles_per_block[index] => at.tile[index].clone(),
            _ => at.round[index].clone() * plan.tiles_per_block[index] + at.tile[index].clone(),
        }
    }

    pub(super) fn core_view(&self, operand: &Operand) -> View {
        View::new(self.buffers.core[&operand.value], whole(&core_shape(self.geometry, operand)))
    }

    /// A buffer with a dimension for each loop, where its own has one for a window's loops together.
    fn window(&self, operand: &Operand) -> Vec<Dim> {
        let geometry = self.geometry;
        let (elements, slots) = (memory_shape(geometry, operand).iter().product(), geometry.slices(operand).0);
        let places = [
            Span { size: geometry.plan.columns.count, stride: slots * elements },
            Span { size: slots, stride: elements },
        ];
        let span = |(&index, [stride, _]): (&usize, [i64; 2])| Span { size: geometry.span(operand, index), stride };
        let spans = places.into_iter().chain(operand.axes.iter().zip(slice_strides(geometry, operand)).map(span));
        spans.map(|span| Dim { size: span.size.into(), stride: span.stride.into() }).collect()
    }

    /// One core's move of a tile from or to its memory tile.
    pub(super) fn core_move(&self, operand: &Operand, at: &Position, row: &Expr, column: &Expr) -> Statement {
        let tile = shape(operand, |index| self.geometry.plan.core_tile[index]);
        let which =
            |dim: usize| operand.axes.get(dim).map_or(Expr::Const(0), |&index| self.tile_in_slice(operand, index, at));
        let mut intervals = self.place(operand, row, column).to_vec();
        let core_box = self.geometry.core_box(operand);
        match memory_packing(self.geometry, operand) {
            Some(packing) => intervals
                .extend(packing.outer_dims_perm.iter().map(|&dim| Interval::at(which(dim))).chain(whole(&tile))),
            None if core_box.is_some() => {
                let size = |index: usize| self.geometry.plan.core_tile[index];
                let start = |index: usize| self.tile_in_slice(operand, index, at) * size(index);
                intervals.extend(
                    core_box.into_iter().flatten().map(|own| Interval::range(own.offset(start), own.size(size))),
                );
            }
            None => {
                intervals.extend(tile.iter().enumerate().map(|(dim, &size)| Interval::range(which(dim) * size, size)))
            }
        }
        let window = self.geometry.windows(operand).filter(|_| core_box.is_none()).map(|_| self.window(operand));
        let memory = View { buffer: self.buffers.memory[&operand.value], window, intervals };
        between(operand, memory, self.core_view(operand), core_packing(self.geometry, operand))
    }
}
