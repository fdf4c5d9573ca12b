//! Parts a convolution with a large window and few filters, whose cores would wait for their streams.
//!
//! A stream carries each pixel once for each tap. So each row of the window becomes a filter of its own, and a second
//! dispatch adds the rows' sums.

use aie_arch::Device;
use aie_ir::Scalar;
use aie_ir::body::Plain;
use aie_plan::stream_cycles;

use super::{Convolution, WORD_BYTES, products};
use crate::passes::prepare::layout::network::{Kind, Network, Reduction, Size, Tensor};
use crate::passes::prepare::layout::term::{Id, Index};

/// With more, the rows' sums cost DRAM about what the streams save, and their tiles run short of descriptors.
const MAX_FILTERS: i64 = 12;
/// What one more dispatch takes to load and to start.
const DISPATCH_CYCLES: f64 = 60_000.0;
/// Two dispatches lose more to ragged tiles and short runs than one does.
const PARTED_OVERHEAD: f64 = 1.25;

/// The loops of a window's outermost dimension.
#[derive(Clone, Copy)]
pub struct Rows {
    pixel: usize,
    tap: usize,
    /// How far the last tap is from the first.
    reach: i64,
}

impl<'c> Convolution<'c> {
    /// The rows of the window, if it is faster to sum each by itself.
    pub(super) fn rows_to_part(&self, device: Device) -> Option<Rows> {
        let ([image, weights], rank) = (&self.reads, self.sizes.len());
        let window = image.indices.iter().find(|index| self.is_window(index))?;
        let [(&pixel, &1), (&tap, &dilation)] = Vec::from_iter(&window.steps)[..] else { return None };
        let indices = self.factors[0].reads().into_iter().flat_map(|read| &read.indices);
        let users = indices.filter(|index| index.loops().any(|own| own == pixel || own == tap));
        let is_separable = users.count() == 1 && !self.factors[1].loops().contains(&pixel);
        (is_separable && self.factors[0].element().bytes() == WORD_BYTES).then_some(())?;

        let filter_loops = &weights.loops() - &image.loops();
        let filters = filter_loops.iter().map(|&own| self.extent(own)).product::<Option<i64>>()?;
        let taps = self.taps().into_iter().map(|own| self.over[own - rank]).product::<i64>();
        let terms = self.over.iter().product::<i64>();
        // A depthwise convolution's cores cut their own windows.
        let is_depthwise = filters == 1 && terms == taps;
        (filters <= MAX_FILTERS && !is_depthwise).then_some(())?;

        let (chip, cores) = (device.chip(), device.cores().count() as f64);
        let streams = |bytes: i64| stream_cycles(chip, bytes) / cores;
        let dram = |bytes: i64| bytes as f64 / chip.default_machine().dram_bytes_per_cycle();
        let (rows, window_bytes) = (self.over[tap - rank], terms * image.element.bytes());
        let sums_bytes = rows * filters * WORD_BYTES;
        // Cycles for one pixel.
        let whole = streams(window_bytes);
        let row_sums = streams(window_bytes / rows).max(dram(window_bytes / taps + sums_bytes));
        let parted = PARTED_OVERHEAD * (row_sums + dram(sums_bytes + filters * WORD_BYTES));

        let (height, reach) = (self.extent(pixel)?, (rows - 1) * dilation);
        let others = (0..rank).filter(|own| *own != pixel && !filter_loops.contains(own));
        let width = others.filter_map(|own| self.extent(own)).product::<i64>() as f64;
        let saved = width * (height as f64 * whole - (height + reach) as f64 * parted);
        (saved > DISPATCH_CYCLES).then_some(Rows { pixel, tap, reach })
    }

    pub(super) fn sums_by_rows(self, network: &mut Network<'c>, op: Plain, start: Scalar, rows: Rows) -> Id {
        let (Rows { pixel, tap, reach }, rank) = (rows, self.sizes.len());
        let (count, order) = (self.over[tap - rank], self.order());
        let loops = |row: Index| {
            let moved = |own: usize| Index::of(if self.is_reduced(own) { own + 1 } else { own });
            Vec::from_iter((0..rank + self.over.len()).map(|own| if own == tap { row.clone() } else { moved(own) }))
        };
        let factors = [self.factors[0].at(&loops(Index::fixed(0))), self.factors[1].at(&loops(Index::of(rank)))];
        let (mut sizes, mut over) = (self.sizes.clone(), self.over.clone());
        (sizes[pixel], over[tap - rank]) = (sizes[pixel].plus(reach), 1);
        sizes.push(Size::Fixed(count));
        // With the rows outermost, the second dispatch adds whole pictures.
        let rows_order = [&[rank], &order[..]].concat();
        let kind = Kind::Reduce(products(op, start, factors, over));
        let row_sums = network.add(Tensor { element: start.element, sizes, order: rows_order, kind });

        let mut indices = Index::all(rank + 1);
        indices[pixel].steps.insert(rank, reach / (count - 1));
        let term = network.read(row_sums, indices);
        let kind = Kind::Reduce(Reduction { op, start, term, over: vec![count] });
        network.add(Tensor { element: start.element, sizes: self.sizes, order, kind })
    }
}
