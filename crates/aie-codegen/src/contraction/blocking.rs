//! Chooses what one iteration of the multiply loop does: a block of sums, and a run of reduction steps on it.
//!
//! Each iteration loads its sums, runs its steps unrolled and stores them, and the pipeliner hides the loads and stores
//! behind the multiplies of its neighbours. So a long reduction is just more iterations. Extents that the block does not
//! divide leave remainders, each with a nest of its own.

use aie_ir::blocks::TILE_BYTES;

use super::fifo::Run;
use super::recipe::{Feed, Recipe};
use super::shape::{Axis, Shape};
use crate::target::{Inputs, Target};

/// The most multiplies in one iteration, which bounds code size and scheduling time.
const MOST_MULTIPLIES: u32 = 128;
/// The most levels in one pipelined loop.
pub const FLATTENED_LEVELS: usize = 3;
/// The cycles from a pipeline's first load to its first multiply, and from its last multiply to a store.
const FILL_CYCLES: u32 = 18;
/// For a micro tile. Only load unit A widens, half a tile at a time.
const CYCLES_TO_CONVERT: u64 = 2;
/// The usual size of a multiply loop's bundles.
const BUNDLE_BYTES: u64 = 10;

/// A stretch of one loop: `count` iterations that each cover `unrolled` of its steps, from step `start` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub axis: Axis,
    pub start: u32,
    pub unrolled: u32,
    pub count: u32,
}

impl Stretch {
    fn whole(axis: Axis, unrolled: u32) -> Stretch {
        Stretch { axis, start: 0, unrolled, count: axis.extent / unrolled }
    }

    fn with_remainder(axis: Axis, unrolled: u32) -> impl Iterator<Item = Stretch> + Clone {
        let rest = axis.extent % unrolled;
        let remainder = Stretch { axis, start: axis.extent - rest, unrolled: rest, count: u32::from(rest > 0) };
        [Stretch::whole(axis, unrolled), remainder].into_iter().filter(|stretch| stretch.count > 0)
    }
}

/// One loop nest of a kernel.
#[derive(Clone, Debug)]
pub struct Nest {
    pub rows: Stretch,
    pub columns: Stretch,
    /// The other parallel loops, not unrolled.
    pub others: Vec<Stretch>,
    pub reductions: Vec<Stretch>,
    /// Whether its sums start from zero instead of from memory.
    pub fresh: bool,
}

impl Nest {
    pub fn blocks(&self) -> u32 {
        self.rows.count * self.columns.count * self.others.iter().map(|other| other.count).product::<u32>()
    }

    pub fn runs(&self) -> u32 {
        self.reductions.iter().map(|reduction| reduction.count).product()
    }

    /// Its loops, outermost first.
    pub fn stretches(&self) -> impl DoubleEndedIterator<Item = &Stretch> {
        self.reductions.iter().chain(&self.others).chain([&self.rows, &self.columns])
    }

    pub fn steps(&self) -> u32 {
        self.reductions.iter().map(|reduction| reduction.unrolled).product()
    }

    /// How an iteration reads a factor in blocks.
    pub fn run(&self, recipe: &Recipe, side: usize) -> Run {
        let own = [self.rows, self.columns][side];
        if recipe.feeds[side] == Feed::Converted {
            let tiles = self.steps() * own.unrolled;
            return Run::new(tiles, i64::from(tiles) * TILE_BYTES);
        }
        let tiles = if own.axis.strides[side] == 1 { own.unrolled } else { 1 };
        let others = self.stretches().filter(|other| **other != own).map(|other| other.axis.strides[side]);
        let starts = others.chain([own.start, tiles].map(|count| i64::from(count) * own.axis.strides[side]));
        Run::new(tiles, starts.fold(0, |all, start| all | (start * TILE_BYTES)))
    }

    /// The bytes of scratch memory by which each of its stretches moves through the converted factor, and all of them.
    pub fn scratch_strides(&self, side: usize) -> (Vec<i64>, i64) {
        let mut bytes = i64::from(self.steps() * [self.rows, self.columns][side].unrolled) * TILE_BYTES;
        let moving = self.stretches().rev().map(|own| (own.axis.strides[side] != 0).then_some(i64::from(own.count)));
        let mut strides = Vec::new();
        for count in moving {
            strides.insert(0, count.map_or(0, |_| bytes));
            bytes *= count.unwrap_or(1);
        }
        (strides, bytes)
    }

    /// The accesses of one iteration to the left factor, to the right one and to the sums.
    fn accesses(&self, recipe: &Recipe, target: &Target) -> [u32; 3] {
        let block = [self.rows.unrolled, self.columns.unrolled];
        let vectors = |bytes: i64| (bytes as u32).div_ceil(target.vector_bytes as u32);
        let [lhs, rhs] = [0, 1].map(|side| {
            let fetches = match (recipe.mode.inputs, recipe.feeds[side]) {
                (_, Feed::Blocks | Feed::Converted) => {
                    return self.run(recipe, side).loads(block[side] * self.steps());
                }
                // A row is loaded once for each row of the sum.
                (Inputs::Slices, _) => recipe.terms() * [1, recipe.mode.micro[0]][side],
                (_, Feed::Halves) => recipe.passes.len() as u32,
                (_, feed) => feed.pieces() as u32,
            };
            block[side] * self.steps() * fetches * vectors(recipe.tile_bytes(side))
        });
        [lhs, rhs, self.stores(recipe, target) * if self.fresh { 1 } else { 2 }]
    }

    fn stores(&self, recipe: &Recipe, target: &Target) -> u32 {
        self.rows.unrolled * self.columns.unrolled * (recipe.sum_bytes() / target.vector_bytes) as u32
    }

    /// The cycles of one iteration: those of its busiest unit.
    fn interval(&self, recipe: &Recipe, target: &Target) -> u32 {
        let ([lhs, rhs, sums], stores) = (self.accesses(recipe, target), self.stores(recipe, target));
        let chain = self.steps() * recipe.multiplies() + u32::from(recipe.passes.len() > 1 && !self.fresh);
        let multiplies = chain * (self.rows.unrolled * self.columns.unrolled).max(recipe.mode.latency);
        let inputs = if recipe.converted_side().is_some() { Inputs::Tiles } else { recipe.mode.inputs };
        let converting = match inputs {
            Inputs::Tiles => 0,
            Inputs::Slices => chain * self.rows.unrolled * recipe.mode.micro[0],
            Inputs::Blocks { .. } => (multiplies + rhs / 2).max(lhs + sums - stores),
        };
        let shared_bank = if recipe.is_staged(0) && recipe.is_staged(1) { lhs + rhs } else { 0 };
        let interval = [lhs, rhs, sums, converting, shared_bank, (lhs + rhs + sums - stores).div_ceil(2)]
            .into_iter()
            .fold(multiplies, u32::max);
        let interval = interval * inputs.scheduled_percent(recipe.terms()) / 100;
        // A block's next run has to wait for its stores.
        if self.runs() > 1 { interval.max((interval + FILL_CYCLES + stores) / self.blocks()) } else { interval }
    }

    fn iterations(&self) -> u64 {
        u64::from(self.blocks()) * u64::from(self.runs())
    }

    /// Whether one bank could serve both factors without slowing it.
    pub fn has_time_for_both(&self, recipe: &Recipe, target: &Target) -> bool {
        let [lhs, rhs, _] = self.accesses(recipe, target);
        lhs + rhs <= self.interval(recipe, target)
    }

    /// The same accesses, in the whole nest.
    pub fn all_accesses(&self, recipe: &Recipe, target: &Target) -> [u64; 3] {
        self.accesses(recipe, target).map(|count| self.iterations() * u64::from(count))
    }

    pub fn cycles(&self, recipe: &Recipe, target: &Target) -> u64 {
        let counts = self.stretches().rev().map(|stretch| stretch.count);
        let fills: u32 = counts.filter(|&count| count > 1).skip(FLATTENED_LEVELS).product();
        self.iterations() * u64::from(self.interval(recipe, target))
            + u64::from(fills) * u64::from(FILL_CYCLES + self.stores(recipe, target))
            + self.conversion_cycles(recipe)
    }

    /// Those of its cycles that come before the multiply loop.
    pub fn conversion_cycles(&self, recipe: &Recipe) -> u64 {
        let tiles = |side: usize| (self.scratch_strides(side).1 / TILE_BYTES) as u64;
        recipe.converted_side().map_or(0, |side| CYCLES_TO_CONVERT * tiles(side) + u64::from(FILL_CYCLES * self.runs()))
    }

    /// Its cycles, with allowances for the size of its code and for the stalls that busy banks invite.
    fn cost(&self, recipe: &Recipe, target: &Target) -> u64 {
        let ([lhs, rhs, sums], interval) = (self.accesses(recipe, target), self.interval(recipe, target));
        let period = target.dma_period as u32;
        let crowds_dma =
            |accesses: u32| u32::from(accesses * period > interval * (period - 1) || !interval.is_multiple_of(period));
        // The right factor's slots are the ones that get banks of their own, so it is the one to load most.
        let risk = sums + 4 * lhs * crowds_dma(lhs) + rhs * crowds_dma(rhs);
        let bundles = interval + 2 * (FILL_CYCLES + self.stores(recipe, target));
        let loading = u64::from(bundles) * BUNDLE_BYTES * u64::from(recipe.kilobyte_cycles) / 1024;
        self.cycles(recipe, target) + self.iterations() * u64::from(risk) / 32 + u64::from(interval) / 2 + loading
    }
}

/// Every way to unroll `axes` by divisors of their extents, to at most `limit` steps.
fn even_unrollings(axes: &[Axis], limit: u32) -> Vec<Vec<Stretch>> {
    let Some((&axis, rest)) = axes.split_first() else { return vec![Vec::new()] };
    let divisors = (1..=limit.min(axis.extent)).filter(|unrolled| axis.extent % unrolled == 0);
    let with = |unrolled: u32| {
        even_unrollings(rest, limit / unrolled)
            .into_iter()
            .map(move |rest| [vec![Stretch::whole(axis, unrolled)], rest].concat())
    };
    divisors.flat_map(with).collect()
}

/// The nests that cover a contraction at the least cost.
pub fn nests(recipe: &Recipe, shape: &Shape, target: &Target) -> Vec<Nest> {
    let without = |axes: &[Axis], index: usize| [&axes[..index], &axes[index + 1..]].concat();
    let longest = (0..shape.reductions.len()).max_by_key(|&index| shape.reductions[index].extent).unwrap_or(0);
    let (depth, windows) = (shape.reductions[longest], without(&shape.reductions, longest));
    let mut best: (u64, Vec<Nest>) = (u64::MAX, Vec::new());
    for (row, column) in (0..shape.rows.len()).flat_map(|row| (0..shape.columns.len()).map(move |column| (row, column)))
    {
        let others = [shape.batches.clone(), without(&shape.rows, row), without(&shape.columns, column)].concat();
        let others: Vec<Stretch> = others.into_iter().map(|axis| Stretch::whole(axis, 1)).collect();
        let (rows, columns) = (shape.rows[row], shape.columns[column]);
        // Single sums leave no remainders, which take code.
        let single = (recipe.kilobyte_cycles > 0).then_some(&[1, 1]);
        // A thin product needs as many sums in flight.
        let wide = recipe.converted_side().map(|side| &[[1, 4], [4, 1]][side]);
        for block in recipe.mode.blocks.iter().chain(single).chain(wide) {
            let [height, width] = [block[0].min(rows.extent), block[1].min(columns.extent)];
            let most_steps = (MOST_MULTIPLIES / (height * width * recipe.multiplies())).clamp(1, 24);
            for window in even_unrollings(&windows, most_steps) {
                let most_depth =
                    (most_steps / window.iter().map(|stretch| stretch.unrolled).product::<u32>()).min(depth.extent);
                // Of the lengths that leave a remainder, one long one is enough to try.
                for steps in
                    (1..=most_depth).filter(|steps| depth.extent % steps == 0 || *steps == most_depth.div_ceil(3) * 2)
                {
                    let mut nests = Vec::new();
                    for depth in Stretch::with_remainder(depth, steps) {
                        for rows in Stretch::with_remainder(rows, height) {
                            for columns in Stretch::with_remainder(columns, width) {
                                let reductions = [window.as_slice(), &[depth]].concat();
                                nests.push(Nest { rows, columns, others: others.clone(), reductions, fresh: false });
                            }
                        }
                    }
                    let cost =
                        nests.iter().map(|nest| nest.cost(recipe, target)).sum::<u64>() * (63 + nests.len() as u64);
                    if cost < best.0 {
                        best = (cost, nests);
                    }
                }
            }
        }
    }
    best.1
}

/// The same nests with each sum's first run starting from zero, unless that takes many more of them.
pub fn from_zero(nests: &[Nest]) -> Option<Vec<Nest>> {
    let mut peeled = Vec::new();
    for nest in nests {
        if nest.reductions.iter().any(|reduction| reduction.start > 0) {
            peeled.push(nest.clone());
            continue;
        }
        let mut repeated = (0..nest.reductions.len()).filter(|&index| nest.reductions[index].count > 1);
        let (mut first, mut rest) = (Nest { fresh: true, ..nest.clone() }, None);
        if let Some(index) = repeated.next() {
            first.reductions[index].count = 1;
            let later = &mut rest.insert(nest.clone()).reductions[index];
            (later.start, later.count) = (later.unrolled, later.count - 1);
        }
        if repeated.next().is_some() {
            return None;
        }
        peeled.extend([first].into_iter().chain(rest));
    }
    Some(peeled)
}
