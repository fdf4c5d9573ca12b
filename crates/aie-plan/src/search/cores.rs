//! The tile that each core takes.

use aie_arch::TileKind;
use aie_ir::{Error, does_not_fit};

use super::grids::spreads;
use crate::cost::cores::fits_core;
use aie_tile::geometry::Geometry;
use aie_tile::layout::{Layout, Operand, ceil_div, round_up};
use aie_tile::plan::{Bottleneck, Buffering, Plan};
use aie_tile::{Options, TilePipeline};

const MAX_PRODUCT_TILE: i64 = 512;
const SHORT_LOOP: i64 = 64;
const MAX_VECTOR_TILE: i64 = 8192;
const SMALL_TILE: i64 = 512;
/// The rows of a wide picture that a tile may take, so that its windows share most of theirs.
const ROWS_OF_WINDOWS: i64 = 4;
const MAX_BOX_HEIGHT: i64 = 14;
/// A reduction is padded rather than taken in steps shorter than this.
const MIN_EXACT_STEP: i64 = 32;
const MAX_OPEN_ENDED_REFILL: i64 = 128;
/// A dynamic loop that has taken in others may have longer refills, if it has this many.
const LEAST_LONG_REFILLS: i64 = 16;
/// The deepest steps that fit are the only ones worth pricing.
const DEPTHS_TRIED: usize = 3;
/// About this many tile shapes are priced for each way of sharing the loops.
const SHAPE_BUDGET: usize = 1200;

/// Every tiling worth pricing, each streaming its operands one step at a time.
pub fn tilings(layout: &Layout, options: &Options) -> Result<Vec<Plan>, Error> {
    let spreads = spreads(layout, options);
    let mut tilings = Vec::new();
    for &(rows, columns) in &spreads {
        let streamed = Buffering::plain(1, 2, 2);
        let mut plan = Plan {
            pipeline: pipeline(layout, options),
            vector_loops: layout.vector_loops.clone(),
            core_tile: layout.granule.clone(),
            tiles_per_block: vec![1; layout.extents.len()],
            block_loops: Vec::new(),
            rows,
            columns,
            lhs: streamed,
            rhs: streamed,
            result: Buffering::plain(0, 1, 2),
            tables: None,
            banded: options.switches,
            predicted_cycles: 0,
            bottleneck: Bottleneck::Cores,
        };
        match (&layout.multiplier, options.core_tile) {
            (Some(_), Some(tile)) => tilings.extend(forced_tile(layout, plan, tile, options)?),
            (Some(_), None) => {
                let starts = with_companions(layout, &plan);
                let sizes_each = (SHAPE_BUDGET / spreads.len() / starts.len()).isqrt().max(4);
                for mut plan in starts {
                    product_tiles(layout, &mut plan, sizes_each, options, &mut tilings);
                }
            }
            (None, _) => vector_tiles(layout, &mut plan, options, &mut tilings),
        }
    }
    Ok(tilings)
}

fn pipeline(layout: &Layout, options: &Options) -> TilePipeline {
    match options.pipeline {
        _ if layout.multiplier.is_none() => TilePipeline::GeneralCopy,
        TilePipeline::Auto | TilePipeline::GeneralCopy => TilePipeline::Pack,
        asked => asked,
    }
}

/// Tile sizes for a parallel loop, largest first: for each count of tiles, the least size that covers the extent.
fn parallel_sizes(layout: &Layout, plan: &Plan, index: usize, limit: i64, at_most: usize) -> Vec<i64> {
    let (extent, granule) = (layout.extents[index], layout.granule[index]);
    let slice = ceil_div(extent, plan.sharers(index));
    // A tile wider than its tensor would have to be staged, unless it is the only one.
    let whole = if plan.sharers(index) == 1 { round_up(extent, granule) } else { extent / granule * granule };
    let widest = round_up(slice, granule).min(limit).min(whole).max(granule);
    let least_for_its_count =
        |&size: &i64| size == widest || round_up(ceil_div(slice, ceil_div(slice, size)), granule) == size;
    let mut sizes: Vec<i64> =
        (1..=widest / granule).rev().map(|count| count * granule).filter(least_for_its_count).collect();
    // Too many: drop those that differ least from the one before, sparing exact divisors.
    while sizes.len() > at_most {
        let gap = |at: usize| sizes[at - 1] * 1000 / sizes[at] + if slice % sizes[at] == 0 { 400 } else { 0 };
        let closest = (1..sizes.len()).min_by_key(|&at| gap(at)).unwrap_or(0);
        sizes.remove(closest);
    }
    sizes
}

/// A dynamic extent is padded to whole refills, which are therefore short.
pub fn longest_refill(layout: &Layout, index: usize) -> i64 {
    if layout.open_ended[index] {
        MAX_OPEN_ENDED_REFILL.max(layout.extents[index] / LEAST_LONG_REFILLS)
    } else {
        i64::MAX
    }
}

/// Step sizes for a reduced loop, largest first.
fn step_sizes(layout: &Layout, index: usize, limit: i64, min_steps: i64) -> Vec<i64> {
    let (extent, granule) = (layout.extents[index], layout.granule[index]);
    let padded = round_up(extent, granule);
    let widest = (padded / min_steps).min(limit).min(longest_refill(layout, index)).max(granule);
    let all = || (1..=widest / granule).rev().map(move |count| count * granule);
    let exact: Vec<i64> = all().filter(|size| padded % size == 0).collect();
    if padded == extent && exact.iter().any(|&size| size >= MIN_EXACT_STEP.min(widest) && size <= 4 * MIN_EXACT_STEP) {
        return exact;
    }
    all().filter(|&size| round_up(ceil_div(extent, ceil_div(extent, size)), granule) == size).collect()
}

fn fits(layout: &Layout, plan: &Plan, options: &Options) -> bool {
    fits_core(Geometry { layout, plan }, options.stack_size)
}

/// Adds the plan with each of the largest sizes along a loop that fit.
fn add_largest(layout: &Layout, plan: &mut Plan, index: usize, sizes: &[i64], options: &Options, to: &mut Vec<Plan>) {
    let too_large = sizes.partition_point(|&size| {
        plan.core_tile[index] = size;
        !fits(layout, plan, options)
    });
    for &size in sizes[too_large..].iter().take(DEPTHS_TRIED) {
        plan.core_tile[index] = size;
        to.push(plan.clone());
    }
}

/// Whether it is a thin product with quantized weights.
pub fn streams_codes(layout: &Layout) -> bool {
    layout.is_thin() && layout.operands.iter().any(|own| layout.is_table(own)) && !layout.has_open_end()
}

/// A short vector loop makes a small tile, so another loop of its role joins it: an image's rows, a window's,
/// or the groups of quantized weights.
fn with_companions(layout: &Layout, plan: &Plan) -> Vec<Plan> {
    let mut plans = vec![plan.clone()];
    for (&own, loops) in layout.vector_loops.iter().zip(&layout.roles) {
        let companion = loops.iter().copied().filter(|&index| index != own).max_by_key(|&index| layout.extents[index]);
        let Some(index) = companion else { continue };
        let limit = match layout.extents[own] {
            short if short < SHORT_LOOP => 2 * SHORT_LOOP / short,
            _ if layout.parallel[index] && window_loops(layout, |_| true).contains(&index) => ROWS_OF_WINDOWS,
            _ => continue,
        };
        let sizes = match layout.parallel[index] {
            true => parallel_sizes(layout, plan, index, limit, 4),
            false if layout.open_ended[index] => Vec::new(),
            false => {
                let divisors = |limit: i64| (1..=limit).rev().filter(|size| layout.extents[index] % size == 0);
                // A narrow tile of codes needs more of their groups.
                let deep = divisors(4 * limit).take(2).filter(|&size| size > limit && streams_codes(layout));
                deep.chain(divisors(limit).take(2)).collect()
            }
        };
        for (mut plan, size) in
            plans.clone().into_iter().flat_map(|plan| sizes.iter().map(move |&size| (plan.clone(), size)))
        {
            if size > plan.core_tile[index] {
                plan.core_tile[index] = size;
                plans.push(plan);
            }
        }
    }
    plans
}

fn product_tiles(layout: &Layout, plan: &mut Plan, sizes_each: usize, options: &Options, to: &mut Vec<Plan>) {
    let &[m, n, k] = layout.vector_loops.as_slice() else { return };
    // Peeling needs a first and a last step.
    let mut depths = step_sizes(layout, k, MAX_PRODUCT_TILE, if plan.pipeline.peels() { 2 } else { 1 });
    let divides_block =
        |role: usize, size: &i64| options.memory_tile.is_none_or(|block| i64::from(block[role]) % size == 0);
    depths.retain(|size| divides_block(2, size));
    let several_tiles = plan.pipeline == TilePipeline::PackPeel4LevelTiling;
    let sizes = |index: usize, role: usize| {
        let limit = if several_tiles { ceil_div(layout.extents[index], 2 * plan.sharers(index)) } else { i64::MAX };
        let mut sizes = parallel_sizes(layout, plan, index, limit.min(MAX_PRODUCT_TILE), sizes_each);
        sizes.retain(|size| divides_block(role, size));
        sizes
    };
    let (heights, widths) = (sizes(m, 0), sizes(n, 1));
    for (&height, &width) in heights.iter().flat_map(|height| widths.iter().map(move |width| (height, width))) {
        (plan.core_tile[m], plan.core_tile[n]) = (height, width);
        for result_depth in [2, 1] {
            plan.result.core_depth = result_depth;
            add_largest(layout, plan, k, &depths, options, to);
        }
    }
}

fn forced_tile(layout: &Layout, mut plan: Plan, tile: [u32; 3], options: &Options) -> Result<Vec<Plan>, Error> {
    const WAY_OUT: &str = "drop --iree-amdaie-core-tile to let the planner choose";
    let ([m, n, k], loops) = (tile, &layout.vector_loops);
    for (&index, size) in loops.iter().zip(tile.map(i64::from)) {
        plan.core_tile[index] = size;
        if size == 0 || size % layout.granule[index] != 0 {
            let [gm, gn, gk] = [0, 1, 2].map(|role| layout.granule[loops[role]]);
            does_not_fit!("tile {m}x{n}x{k} is not a multiple of {gm}x{gn}x{gk}, which these types need; {WAY_OUT}");
        }
    }
    let with_depth = |core_depth| Plan { result: Buffering { core_depth, ..plan.result }, ..plan.clone() };
    let fitting: Vec<Plan> = [2, 1].map(with_depth).into_iter().filter(|plan| fits(layout, plan, options)).collect();
    if fitting.is_empty() {
        let needed = Geometry { layout, plan: &with_depth(1) }.core_bytes();
        let (device, memory) = (options.device, TileKind::Core.limits().data_memory.0);
        does_not_fit!(
            "tile {m}x{n}x{k} needs {needed} bytes of core memory and a stack; {device} has {memory}; {WAY_OUT}"
        );
    }
    Ok(fitting)
}

/// Where two loops are too short to make a tile that is worth its transfers, a third joins them.
fn add_third_loops(layout: &Layout, plan: Plan, tiled: [usize; 2], options: &Options, to: &mut Vec<Plan>) {
    let results: i64 =
        layout.loops().filter(|&index| layout.parallel[index]).map(|index| plan.core_tile[index]).product();
    for third in
        layout.loops().filter(|index| results < SMALL_TILE && layout.parallel[*index] && !tiled.contains(index))
    {
        let mut sizes = parallel_sizes(layout, &plan, third, MAX_VECTOR_TILE / results, 10);
        sizes.retain(|&size| size > plan.core_tile[third]);
        add_largest(layout, &mut plan.clone(), third, &sizes, options, to);
    }
}

/// The parallel loops along which the windows of the chosen operands overlap.
fn window_loops(layout: &Layout, chosen: fn(&&Operand) -> bool) -> Vec<usize> {
    let dimensions = layout.operands.iter().filter(chosen).flat_map(|own| own.windows.iter().flatten());
    let loops = dimensions.filter(|own| own.loops.len() > 1).flat_map(|own| own.loops.iter().map(|&(index, _)| index));
    loops.filter(|&index| layout.parallel[index]).collect()
}

/// A box of windows is less of a rim if it is wide both ways. These are sizes along the way that `tiled` is not.
fn heights(layout: &Layout, plan: &Plan, tiled: usize) -> Vec<(usize, i64)> {
    let loops = window_loops(layout, |own| own.boxed);
    match loops.iter().rfind(|&&index| index != tiled).filter(|_| loops.contains(&tiled)) {
        Some(&other) => {
            parallel_sizes(layout, plan, other, MAX_BOX_HEIGHT, 3).into_iter().map(|size| (other, size)).collect()
        }
        None => vec![(tiled, 1)],
    }
}

/// Work without a multiplier tiles its vector loop and one other, and takes reduced loops whole where they fit.
fn vector_tiles(layout: &Layout, plan: &mut Plan, options: &Options, to: &mut Vec<Plan>) {
    let along = layout.vector_loops[0];
    let mut smallest = layout.granule.clone();
    for index in layout.reduced_loops() {
        smallest[index] = round_up(layout.extents[index], layout.granule[index]);
    }
    let longest = layout.reduced_loops().max_by_key(|&index| (layout.open_ended[index], layout.extents[index]));
    let stepped = longest.filter(|_| layout.work.graph.streams_reductions());
    let sizes = |plan: &Plan, index: usize| match layout.parallel[index] {
        true => parallel_sizes(layout, plan, index, MAX_VECTOR_TILE, 10),
        false if stepped == Some(index) => step_sizes(layout, index, MAX_VECTOR_TILE, 1),
        false => vec![smallest[index]],
    };
    let found = to.len();
    // Single buffers are a last resort, for rows that a core can barely hold, or for many operands.
    for core_depth in [2, 1].into_iter().skip(options.single_buffers.into()) {
        (plan.lhs.core_depth, plan.result.core_depth) = (core_depth, core_depth);
        let seconds =
            layout.loops().filter(|&index| index != along && (layout.parallel[index] || stepped == Some(index)));
        for second in seconds.map(Some).chain([None]) {
            for length in sizes(plan, along).into_iter().take(12) {
                let (index, choices) = second.map_or((along, vec![length]), |second| (second, sizes(plan, second)));
                for (third, height) in heights(layout, plan, index) {
                    plan.core_tile.clone_from(&smallest);
                    (plan.core_tile[third], plan.core_tile[along]) = (height.max(smallest[third]), length);
                    let before = to.len();
                    add_largest(layout, plan, index, &choices, options, to);
                    let is_widest =
                        |own: &&Plan| second.is_some() && third == index && own.core_tile[index] == choices[0];
                    if let Some(widest) = to.get(before).filter(is_widest) {
                        add_third_loops(layout, widest.clone(), [along, index], options, to);
                    }
                }
            }
        }
        if to.len() > found {
            return;
        }
    }
}
