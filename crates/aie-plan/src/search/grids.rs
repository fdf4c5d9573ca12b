//! How many cores work, and which loops their rows and columns share.

use crate::cost::{rates::shim_cycles, switch};
use aie_tile::Options;
use aie_tile::layout::{Layout, Operand, ceil_div};
use aie_tile::plan::Spread;
use aie_tile::work::{Class, Operation};

const NARROW_PRODUCT: i64 = 64;
/// The elements that DRAM gives at nearly its full rate, even if they are bytes.
const LONG_RUN: i64 = 256;
/// The sizes of array that are searched for a design that is loaded at each launch.
const GRIDS_TRIED: usize = 3;
/// The share of its peak that a multiplier is guessed to reach.
const GUESSED_SHARE: f64 = 0.8;

/// The choices of a loop for the rows and one for the columns that are worth tiling.
pub fn spreads(layout: &Layout, options: &Options) -> Vec<(Spread, Spread)> {
    let whole = [options.device.rows(), options.device.columns()].map(i64::from);
    // In a thin product, fewer cores with wider tiles give the DRAM longer runs.
    let grids = match layout.is_thin() {
        _ if options.switches => cheapest_grids(layout, options, whole),
        // A pair of columns can fetch a narrow factor's whole rows.
        true if layout.own_points().iter().all(|&points| points <= NARROW_PRODUCT) => {
            halvings(whole[0]).flat_map(|rows| halvings(whole[1]).map(move |columns| [rows, columns])).collect()
        }
        is_thin if is_thin || sums_short_rows(layout, whole) => {
            halvings(whole[0]).map(|rows| [rows, whole[1]]).collect()
        }
        _ => vec![whole],
    };
    let mut choices = Vec::new();
    for choice in grids.into_iter().flat_map(|grid| fullest(layout, options, grid)) {
        choices.extend((!choices.contains(&choice)).then_some(choice));
    }
    choices
}

/// Whether it reduces down the columns of a matrix whose rows are too short to give each core a long run.
fn sums_short_rows(layout: &Layout, [rows, columns]: [i64; 2]) -> bool {
    let mut parallel = layout.loops().filter(|&index| layout.parallel[index]);
    let is_short = |index: usize| index == layout.vector_loops[0] && layout.extents[index] < LONG_RUN * rows * columns;
    layout.multiplier.is_none() && layout.reduced_loops().next().is_some() && parallel.all(is_short)
}

fn halvings(count: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(count), |&count| (count > 1).then(|| ceil_div(count, 2)))
}

/// The grids for which loading the design and a first guess at its work add up to least.
fn cheapest_grids(layout: &Layout, options: &Options, [rows, columns]: [i64; 2]) -> Vec<[i64; 2]> {
    let chip = options.device.chip();
    let points =
        |loops: &mut dyn Iterator<Item = usize>| loops.map(|index| layout.extents[index] as f64).product::<f64>();
    let operation_cycles = |(operation, cycles): (&Operation, &f64)| {
        cycles / 16.0 * points(&mut layout.loops().filter(|&index| layout.work.has_loop(operation, index)))
    };
    let products = layout.multiplier.as_ref().map_or(0.0, |own| points(&mut layout.loops()) / f64::from(own.peak));
    let work = products / GUESSED_SHARE
        + layout.work.operations.iter().zip(&layout.body_cycles).map(operation_cycles).sum::<f64>();
    let moved = || layout.operands.iter().filter(|operand| operand.class != Class::Temporary);
    let bytes = |operand: &Operand| {
        let shared_by: i64 = operand.dimensions.iter().map(|own| own.shared_by).product();
        points(&mut operand.axes.iter().copied()) * operand.moved_bits() as f64 / (8 * shared_by) as f64
    };
    let stream = shim_cycles(chip, moved().map(bytes).fold(0.0, f64::max) as i64);
    let dram = moved().map(bytes).sum::<f64>() / chip.default_machine().dram_bytes_per_cycle();
    let guess = |&[rows, columns]: &[i64; 2]| {
        let busiest = (work / (rows * columns) as f64).max(stream / columns as f64).max(dram);
        busiest + switch::cycles(layout, chip, rows, columns)
    };
    let mut grids: Vec<_> =
        halvings(rows).flat_map(|rows| halvings(columns).map(move |columns| [rows, columns])).collect();
    grids.sort_by(|a, b| guess(a).total_cmp(&guess(b)));
    grids.truncate(GRIDS_TRIED);
    grids
}

/// Each choice of loops that keeps the most cores of a grid busy.
fn fullest(layout: &Layout, options: &Options, [most_rows, most_columns]: [i64; 2]) -> Vec<(Spread, Spread)> {
    let parallel = || layout.loops().filter(|&index| layout.parallel[index]);
    let forced = |index: usize| {
        let role = layout.vector_loops.iter().position(|&own| own == index).filter(|_| layout.multiplier.is_some());
        options.core_tile.zip(role).map(|(tile, role)| i64::from(tile[role]).max(1))
    };
    let tiles = |index: usize| ceil_div(layout.extents[index], forced(index).unwrap_or(layout.granule[index]));
    let mut choices = Vec::new();
    for (row_loop, column_loop) in parallel().flat_map(|row| parallel().map(move |column| (row, column))) {
        let columns = tiles(column_loop).min(most_columns);
        let left = if row_loop == column_loop { ceil_div(tiles(row_loop), columns) } else { tiles(row_loop) };
        choices.push((
            Spread { along: row_loop, count: left.min(most_rows) },
            Spread { along: column_loop, count: columns },
        ));
    }
    let cores = |(rows, columns): &(Spread, Spread)| rows.count * columns.count;
    let most = choices.iter().map(cores).max().unwrap_or(0);
    choices.retain(|choice| cores(choice) == most);
    choices
}
