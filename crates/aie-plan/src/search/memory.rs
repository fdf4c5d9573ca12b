//! What the memory tiles hold, and for how long.

use aie_arch::Limits;
use aie_ir::{Error, does_not_fit};

use aie_schedule::links::LONGEST_CHAIN;
use aie_tile::geometry::{Geometry, Holding};
use aie_tile::layout::{Layout, Operand, ceil_div};
use aie_tile::plan::{Buffering, Plan, Tables};
use aie_tile::work::Class;

use super::cores::{longest_refill, streams_codes};
use aie_tile::{Options, TilePipeline};

/// A resident operand counts its uses on a lock.
const MAX_REUSES: i64 = Limits::MAX_LOCK_VALUE as i64;
/// The first few give the DRAM its longest runs. Deeper refills delay the start, but shorten a multiplexed chain.
const REFILL_DEPTHS: [i64; 5] = [128, 384, 768, 2048, 8192];
/// A reduced loop this long is no window, and a refill may take a part of it.
const LONG_OUTER_LOOP: i64 = 16;

/// Ways to feed a core tiling, the plainest first.
pub fn holdings(layout: &Layout, tiling: &Plan, options: &Options) -> Result<Vec<Plan>, Error> {
    let forced = options.memory_tile.filter(|_| layout.multiplier.is_some());
    let forced = forced.map(|block| forced_counts(layout, tiling, block)).transpose()?;
    let refills = forced.as_ref().map_or_else(|| refills(layout, tiling), |counts| vec![counts.clone()]);
    let mut plans = Vec::new();
    for (block_loops, counts) in blocks(layout, tiling, forced.as_deref()) {
        let mut plan = Plan { block_loops, ..tiling.clone() };
        for (position, steps) in refills.iter().enumerate() {
            plan.tiles_per_block.clone_from(steps);
            for (&index, &count) in plan.block_loops.iter().zip(&counts) {
                plan.tiles_per_block[index] = count;
            }
            let (lhs, rhs) = (bufferings(layout, &plan, Class::Lhs), bufferings(layout, &plan, Class::Rhs));
            for (&lhs, &rhs) in lhs.iter().flat_map(|lhs| rhs.iter().map(move |rhs| (lhs, rhs))) {
                // The depth of a refill matters only if something streams.
                if position == 0 || lhs.level.max(rhs.level) == plan.streamed_level() {
                    let results = bufferings(layout, &plan, Class::Output);
                    plans.extend(results.into_iter().map(|result| Plan { lhs, rhs, result, ..plan.clone() }));
                }
            }
        }
    }
    if streams_codes(layout) && options.pipeline == TilePipeline::Auto {
        plans.extend(Vec::from_iter(plans.iter().flat_map(|plan| with_tables_apart(Geometry { layout, plan }))));
    }
    plans.retain(|plan| {
        let geometry = Geometry { layout, plan };
        has_few_turns(geometry, layout.reduced_loops().map(|index| geometry.rounds(index)).product())
    });
    if tiling.pipeline == TilePipeline::PackPeel4LevelTiling && plans.iter().any(|plan| !plan.block_loops.is_empty()) {
        plans.retain(|plan| !plan.block_loops.is_empty());
    }
    Ok(plans)
}

/// The codes' transfers then fold into one task however short their refills are, and the tables keep their long runs.
fn with_tables_apart(geometry: Geometry) -> Vec<Plan> {
    let Geometry { layout, plan } = geometry;
    let is_free =
        |own: &Operand| geometry.buffering(own).level == plan.streamed_level() && geometry.holding(own) != Holding::Row;
    let may = geometry.moved().filter(|own| layout.is_table(own)).all(is_free);
    let at = |level: usize| Tables { level, memory_depth: if geometry.executions(level) > 1.0 { 2 } else { 1 } };
    (0..=plan.tile_level()).filter(|_| may).map(|level| Plan { tables: Some(at(level)), ..plan.clone() }).collect()
}

/// Bounds the search where a channel is multiplexed. Its chain cannot repeat until a tile of the result is done, and it
/// needs a descriptor at least for each turn to another slot or slice.
pub fn has_few_turns(geometry: Geometry, refills: i64) -> bool {
    if !geometry.moved().any(|operand| matches!(operand.class, Class::Side(_))) {
        return true;
    }
    let channels = geometry.channels();
    let multiplexed = || channels.iter().filter(|(_, channel)| channel.multiplexed);
    let owners = channels.iter().filter(|(operand, channel)| {
        operand.class.arrives_each_step() && multiplexed().any(|(_, other)| other.index == channel.index)
    });
    let turns = owners.map(|(operand, _)| match geometry.holding(operand) {
        Holding::Column if geometry.buffering(operand).level == geometry.plan.streamed_level() => refills,
        Holding::Column => 1,
        Holding::Row | Holding::Core => geometry.steps().saturating_mul(geometry.slices(operand).0),
    });
    turns.chain(multiplexed().map(|(operand, _)| geometry.slices(operand).0)).fold(0, i64::saturating_add)
        <= LONGEST_CHAIN as i64
}

/// The tiling with its operands streamed in refills of a usual depth, by which it can be judged.
pub fn streaming(layout: &Layout, tiling: &Plan) -> Plan {
    Plan { tiles_per_block: refill(layout, tiling, REFILL_DEPTHS[1], true), ..tiling.clone() }
}

fn forced_counts(layout: &Layout, tiling: &Plan, block: [u32; 3]) -> Result<Vec<i64>, Error> {
    let mut counts = tiling.tiles_per_block.clone();
    for (&index, size) in layout.vector_loops.iter().zip(block.map(i64::from)) {
        let tile = tiling.core_tile[index];
        if size == 0 || size % tile != 0 {
            let [m, n, k] = block;
            does_not_fit!(
                "--iree-amdaie-memory-tile={m}x{n}x{k} must hold whole core tiles, and {tile} does not divide {size}"
            );
        }
        counts[index] = size / tile;
    }
    Ok(counts)
}

/// How many tiles of a loop each core takes.
fn tiles(layout: &Layout, tiling: &Plan, index: usize) -> i64 {
    ceil_div(layout.extents[index], tiling.core_tile[index] * tiling.sharers(index))
}

/// The steps in one refill, for each loop: up to `depth` of the longest, and all of a window's if `whole_window`.
fn refill(layout: &Layout, tiling: &Plan, depth: i64, whole_window: bool) -> Vec<i64> {
    let mut counts = tiling.tiles_per_block.clone();
    let longest = || layout.reduced_loops().max_by_key(|&index| layout.extents[index]);
    let Some(k) = layout.vector_loops.get(2).copied().or_else(longest) else { return counts };
    let (steps, depth) = (tiles(layout, tiling, k), depth.min(longest_refill(layout, k)));
    counts[k] = (1..=steps.min(depth / tiling.core_tile[k])).rfind(|count| steps % count == 0).unwrap_or(1);
    // A short loop, such as one over a group of weights, goes on in a long one.
    let is_long = |&outer: &usize| outer != k && layout.extents[outer] >= LONG_OUTER_LOOP;
    if let Some(outer) = layout.reduced_loops().find(is_long).filter(|_| !layout.has_open_end()) {
        let (steps, least) = (tiles(layout, tiling, outer), depth / (layout.extents[k] * tiling.core_tile[outer]));
        counts[outer] = (least.max(1)..=steps).find(|count| steps % count == 0).unwrap_or(steps);
    }
    let mut window: Vec<usize> = layout.reduced_loops().filter(|&index| index != k && whole_window).collect();
    if tiling.pipeline == TilePipeline::ConvDecompose {
        window.drain(..window.len().saturating_sub(1));
    }
    for index in window {
        counts[index] = tiles(layout, tiling, index);
    }
    counts
}

fn refills(layout: &Layout, tiling: &Plan) -> Vec<Vec<i64>> {
    let mut choices = vec![tiling.tiles_per_block.clone()];
    for (depth, whole_window) in REFILL_DEPTHS.into_iter().flat_map(|depth| [(depth, true), (depth, false)]) {
        let counts = refill(layout, tiling, depth, whole_window || tiling.pipeline == TilePipeline::ConvDecompose);
        if !choices.contains(&counts) {
            choices.push(counts);
        }
    }
    choices
}

/// Counts of tiles in an L2 tile that cut a core's slice into even outer tiles, up to `limit`, largest first.
fn block_counts(layout: &Layout, tiling: &Plan, index: usize, limit: i64) -> impl Iterator<Item = i64> {
    let tiles = tiles(layout, tiling, index);
    (1..=tiles.min(limit)).rev().filter(move |&count| ceil_div(tiles, ceil_div(tiles, count)) == count)
}

/// Choices of loops of an L2 tile, outermost first, with their counts.
fn blocks(layout: &Layout, tiling: &Plan, forced: Option<&[i64]>) -> Vec<(Vec<usize>, Vec<i64>)> {
    let mut choices = Vec::new();
    let mut add = |loops: [(usize, i64); 2]| {
        let choice: (Vec<usize>, Vec<i64>) = loops.into_iter().filter(|&(_, count)| count > 1).unzip();
        if !choices.contains(&choice) {
            choices.push(choice);
        }
    };
    let (rows, columns) = (tiling.rows.along, tiling.columns.along);
    if let (Some(counts), &[m, n, _]) = (forced, layout.vector_loops.as_slice()) {
        add([(m, counts[m]), (n, counts[n])]);
        add([(n, counts[n]), (m, counts[m])]);
        return choices;
    }
    add([(rows, 1), (columns, 1)]);
    let pairs = match *layout.vector_loops.as_slice() {
        [m, n, _] if rows == columns => vec![(m, n), (n, m)],
        [_, _, _] => vec![(rows, columns), (columns, rows)],
        _ => Vec::new(),
    };
    for &(outer, inner) in &pairs {
        for inner_count in block_counts(layout, tiling, inner, 16) {
            add([(outer, 1), (inner, inner_count)]);
            for outer_count in block_counts(layout, tiling, outer, MAX_REUSES / inner_count).take(1) {
                add([(outer, outer_count), (inner, inner_count)]);
            }
        }
    }
    if pairs.is_empty() {
        for index in [rows, columns] {
            for count in block_counts(layout, tiling, index, 16) {
                add([(index, count), (index, 1)]);
            }
        }
    }
    choices
}

/// Where a class of operands can be moved and how deeply buffered, the plainest way first.
fn bufferings(layout: &Layout, plan: &Plan, class: Class) -> Vec<Buffering> {
    let members = || layout.operands.iter().filter(move |operand| operand.class == class);
    let core_depth = match class {
        Class::Output => plan.result.core_depth,
        _ => plan.lhs.core_depth,
    };
    let at = |level: usize, memory_depth: u32| Buffering::plain(level, memory_depth, core_depth);
    let varies = |index: usize| members().any(|operand| operand.axes.contains(&index));
    let overlaps = |index: usize| {
        let mut dimensions = members().flat_map(|operand| operand.windows.iter().flatten());
        dimensions.any(|own| own.loops.len() > 1 && own.loops.iter().any(|&(own, _)| own == index))
    };
    if class == Class::Output {
        // A whole row of tiles gives the DRAM longer runs, and the shim fewer tasks.
        let wide = plan.tile_level().checked_sub(1).map(|level| [at(level, 1), at(level, 2)]);
        return [at(plan.tile_level(), 1)].into_iter().chain(wide.into_iter().flatten()).collect();
    }
    let mut choices = vec![at(plan.streamed_level(), 2)];
    for (level, &index) in
        plan.block_loops.iter().enumerate().filter(|_| members().next().is_some() && !layout.has_open_end())
    {
        // Holding an operand across a loop pays if that loop reuses any of it, or, without a multiplier, saves tasks.
        if !varies(index) || overlaps(index) || layout.multiplier.is_none() {
            choices.extend([at(level, 1), at(level, 2)]);
        }
    }
    choices
}
