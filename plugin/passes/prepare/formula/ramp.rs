//! Makes a tensor of the first so many integers, for a loop whose indices a body needs.

use aie_ir::Element;
use aie_ir::body::Plain;
use aie_tile::graph::MAX_INDEX_EXTENT;

use super::Formula;
use super::site::{Size, Span};
use crate::error::Result;
use crate::mlir::{Value, dense_literal};

/// A long ramp is put together from digits of this base. Three of them reach every `i32`.
const BASE: i64 = 1 << 11;
const DIGITS: usize = 3;

impl<'c> Formula<'c> {
    /// A tensor of the first `count` integers, in `i32`.
    pub fn count_to(&self, count: Size<'c>) -> Result<Value<'c>> {
        self.site.slice(self.ramp(count, DIGITS)?, &[Span::new(0, count)])
    }

    /// At least `count` integers. Cores pad a dynamic loop to hundreds of steps, so each dispatch has only one, and
    /// the first row is a copy: a short ramp then leaves the dispatches empty.
    fn ramp(&self, count: Size<'c>, digits: usize) -> Result<Value<'c>> {
        let (site, base) = (self.site, Size::Fixed(BASE));
        if let Some(count) = count.fixed().filter(|&count| count <= MAX_INDEX_EXTENT) {
            let (of, bytes) = (format!("tensor<{count}xi32>"), (0..count as i32).flat_map(i32::to_le_bytes));
            return site.op(&of, |_| format!("arith.constant {} : {of}", dense_literal(&Vec::from_iter(bytes))));
        }
        let first_row = self.ramp(base, 1)?;
        if digits == 1 {
            return Ok(first_row);
        }
        let rows = site.size("ceildivui", count, base)?;
        let starts = self.ramp(rows, digits - 1)?;
        let rows_from = |first: i64, rows: Size<'c>| {
            let loops = [rows, base].map(|size| self.add_loop(size));
            let high = self.read_part(starts, &[self.apply_by(Plain::AddI, self.index(loops[0]), first)]);
            let low = self.read(first_row, &[self.index(loops[1])]);
            let term = self.apply(Plain::Or, self.apply_by(Plain::ShL, high, BASE.ilog2().into()), low);
            site.collapse(self.map(&loops, term)?, &[vec![rows, base]])
        };
        if rows.fixed().is_some() {
            return rows_from(0, rows);
        }
        let rows = site.size("maxui", rows, Size::Fixed(1))?;
        let others = site.size("subi", rows, Size::Fixed(1))?;
        let all = site.empty(&[site.product([rows, base])?], Element::I32)?;
        let all = site.insert(first_row, all, &[Span::new(0, base)])?;
        site.insert(rows_from(1, others)?, all, &[Span::new(BASE, site.product([others, base])?)])
    }
}
