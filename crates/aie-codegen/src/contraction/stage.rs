//! Converts a factor's tiles once, into scratch memory, when the multiply unit cannot take them as they are.
//!
//! Each piece gets a plane with the factor's own layout, so the multiply loop keeps its strides.

use aie_isa::names::common::class::{L, R, X};
use aie_isa::names::common::mnemonic::{VBNEG_LTZ_S8, VLDA, VLDB, VSEL_8, VST};

use super::factors::HALVES;
use super::recipe::{Feed, Recipe};
use super::shape::SCRATCH;
use super::split;
use crate::kernel::{Address, Builder, Touch, Variable};
use crate::target::Target;
use crate::vector_op::{Common, Shuffle};

/// The cycles that converting this many micro tiles takes.
pub fn cycles(recipe: &Recipe, side: usize, tiles: i64, target: &Target) -> u64 {
    let stores = (recipe.staged_bytes(side, tiles) / target.vector_bytes) as u64;
    let transposing = if recipe.transposes_first(side) { 3 * stores + 30 } else { 0 };
    transposing
        + match recipe.feeds[side] {
            Feed::Direct | Feed::Halves | Feed::Blocks | Feed::Converted => 0,
            Feed::Widened => 2 * stores + 20,
            Feed::Split(_) => split::cycles(recipe, side, stores, target),
        }
}

/// Converts `tiles` micro tiles. The pointer `from` is used up.
pub fn write(builder: &mut Builder, recipe: &Recipe, side: usize, tiles: i64, from: Variable, to: Variable) {
    let pointers = [from, builder.copy(to)];
    match recipe.feeds[side] {
        Feed::Direct | Feed::Halves | Feed::Blocks | Feed::Converted => {
            return transpose(builder, recipe, tiles, pointers, side as u8);
        }
        Feed::Widened => widen(builder, recipe, side, tiles, pointers),
        Feed::Split(_) => split::write(builder, recipe, side, tiles, pointers),
    }
    if recipe.transposes_first(side) {
        let pointers = [builder.copy(to), builder.copy(to)];
        transpose(builder, recipe, tiles * recipe.feeds[side].pieces() as i64, pointers, SCRATCH);
    }
}

/// Interleaves bytes with their extensions.
fn widen(builder: &mut Builder, recipe: &Recipe, side: usize, tiles: i64, [from, to]: [Variable; 2]) {
    let width = builder.machine().target.vector_bytes;
    let parts = (64 / width) as usize;
    let [zero, ones] = [0, -1].map(|value| {
        let scalar = builder.constant(R, value);
        builder.apply(Common::Splat, &[scalar])
    });
    builder.repeat(((tiles * recipe.tile_elements(side)) as u32).div_ceil(width as u32), |builder| {
        let bytes = builder.variable(X);
        builder.memory([VLDA, VLDB], &[bytes.part(0, parts)], Address::Step(from, width), Touch::anywhere(side as u8));
        let extension = if recipe.factors[side].unsigned {
            zero
        } else {
            let negative = builder.variable(L);
            let flipped = builder.variable(X);
            builder.op(VBNEG_LTZ_S8, &[flipped.into(), negative.into(), bytes.into()]);
            builder.value(X, VSEL_8, &[zero.into(), ones.into(), negative.into()])
        };
        for (half, zip) in [Shuffle::ZipLowBytes, Shuffle::ZipHighBytes].into_iter().enumerate().take(2 / parts) {
            let words = builder.apply(zip, &[bytes, extension]);
            for part in 0..parts {
                let touch = Touch::streaming(SCRATCH, (half * parts + part) as u32);
                builder.memory(VST, &[words.part(part, parts)], Address::Step(to, width), touch);
            }
        }
    });
}

/// Turns right tiles that lie by columns into rows. Each round of shuffles halves the distance along a row.
fn transpose(builder: &mut Builder, recipe: &Recipe, tiles: i64, [from, to]: [Variable; 2], region: u8) {
    let [rows, _] = recipe.tile_shape(1);
    let row_bytes = recipe.piece_bytes(1) / i64::from(rows);
    builder.repeat(tiles as u32, |builder| {
        let load = |cell| {
            let vector = builder.variable(X);
            builder.memory(
                [VLDA, VLDB],
                &[vector.into()],
                Address::Step(from, row_bytes),
                Touch::streaming(region, cell),
            );
            vector
        };
        let mut vectors: Vec<Variable> = (0..rows).map(load).collect();
        for _ in 0..rows.ilog2() {
            let pairs = vectors.chunks(2).map(|pair| HALVES.map(|halves| builder.apply(halves, pair)));
            let (evens, odds): (Vec<_>, Vec<_>) = pairs.map(|[even, odd]| (even, odd)).unzip();
            vectors = [evens, odds].concat();
        }
        for (cell, vector) in (0..).zip(vectors) {
            builder.memory(VST, &[vector.into()], Address::Step(to, row_bytes), Touch::streaming(SCRATCH, cell));
        }
    });
}
