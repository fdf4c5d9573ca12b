//! Products with a factor that lies in memory in block floating point.
//!
//! A micro tile of blocks has 72 bytes, so it passes through a FIFO, which moves one aligned line for each instruction.
//! Before each nest, the other factor is converted into scratch memory, in the order in which the nest reads it.

use aie_ir::blocks::{BYTES, TERMS};
use aie_isa::names::aie2p::class::{EX, LF0, LF1, M, R, R24, R25, R26, SF};
use aie_isa::names::aie2p::mnemonic::*;
use aie_isa::names::{ClassName, Mnemonic};

use super::blocking::{FILL_CYCLES, Nest};
use super::factors::Factors;
use super::recipe::{Feed, Recipe};
use super::shape::SCRATCH;
use crate::kernel::{Address, Builder, Cursor, Level, Operand, Touch, Variable};
use crate::vector_op::Common;

pub const TILE_BYTES: i64 = TERMS * BYTES;
const LINE: i64 = 64;
/// A FIFO reads up to this far past its last tile.
pub const SPARE_BYTES: i64 = 2 * LINE;
/// Only load unit A widens, half a tile at a time.
const CYCLES_TO_CONVERT: u64 = 2;

/// Each side's FIFO: the classes of its buffer and its count, and its instructions, the preferred load unit first.
const FIFOS: [[ClassName; 2]; 2] = [[LF0, R24], [LF1, R25]];
const POPS: [Mnemonic; 2] = [VLDB_POP_576, VLDA_POP_576];
const FILLS: [Mnemonic; 2] = [VLDA_FILL_512, VLDB_FILL_512];

/// The tiles of one factor that an iteration reads one after another. A FIFO starts afresh for each such run.
#[derive(Clone, Copy)]
pub struct Run {
    tiles: u32,
    /// The fewest bytes of its first line that belong to it.
    first_bytes: i64,
}

impl Run {
    pub fn of(recipe: &Recipe, nest: &Nest, side: usize) -> Run {
        let own = [nest.rows, nest.columns][side];
        let alignment = |bytes: i64| 1 << (bytes | LINE).trailing_zeros();
        if recipe.feeds[side] == Feed::Converted {
            let tiles = nest.steps() * own.unrolled;
            return Run { tiles, first_bytes: alignment(i64::from(tiles) * TILE_BYTES) };
        }
        let tiles = if own.axis.strides[side] == 1 { own.unrolled } else { 1 };
        let others = nest.stretches().filter(|other| **other != own).map(|other| other.axis.strides[side]);
        let starts = others.chain([own.start, tiles].map(|count| i64::from(count) * own.axis.strides[side]));
        Run { tiles, first_bytes: alignment(starts.fold(0, |all, start| all | (start * TILE_BYTES))) }
    }

    /// The lines that must have been fetched to give this many of its tiles.
    fn lines(self, tiles: u32) -> u32 {
        ((i64::from(tiles) * TILE_BYTES + LINE - self.first_bytes) as u32).div_ceil(LINE as u32)
    }

    /// The loads that this many tiles take.
    pub fn loads(self, tiles: u32) -> u32 {
        tiles / self.tiles * self.lines(self.tiles)
    }
}

/// The buffer and the count of an empty FIFO.
fn emptied(builder: &mut Builder, [buffer, count]: [ClassName; 2]) -> [Operand; 2] {
    let count = builder.variable(count);
    builder.set(count, 0);
    [builder.only(buffer), count.into()]
}

/// The reading end of one factor.
#[derive(Clone, Copy)]
pub struct Fifo {
    side: usize,
    run: Run,
    is_converted: bool,
    state: [Operand; 2],
    /// The tiles that the iteration has taken, and the pointer of their run.
    taken: u32,
    pointer: Option<Variable>,
}

impl Fifo {
    pub fn new(builder: &mut Builder, recipe: &Recipe, nest: &Nest, side: usize) -> Fifo {
        let state = emptied(builder, FIFOS[side]);
        let (run, is_converted) = (Run::of(recipe, nest, side), recipe.feeds[side] == Feed::Converted);
        Fifo { side, run, is_converted, state, taken: 0, pointer: None }
    }

    /// The next tile, which lies `offset` bytes from the iteration's origin unless it was converted.
    pub fn pop(&mut self, builder: &mut Builder, cursor: &mut Cursor, offset: i64) -> Variable {
        let touch = Touch::anywhere(if self.is_converted { SCRATCH } else { self.side as u8 });
        let offset = if self.is_converted { i64::from(self.taken) * TILE_BYTES } else { offset };
        let before = self.taken % self.run.tiles;
        self.taken += 1;
        let pointer = *self.pointer.get_or_insert_with(|| cursor.at(builder, self.side, offset).pointer());
        let mut operands = [&[pointer.into()], &self.state[..]].concat();
        if before == 0 || self.run.lines(before + 1) > self.run.lines(before) + 1 {
            builder.queued(FILLS, &operands, touch);
        }
        if before + 1 == self.run.tiles {
            operands.push(match cursor.at(builder, self.side, offset + TILE_BYTES) {
                Address::StepBy(_, step) => step.into(),
                Address::Step(_, bytes) | Address::Offset(_, bytes) => builder.constant(M, bytes).into(),
            });
            self.pointer = None;
        }
        let tile = builder.variable(EX);
        builder.queued(POPS, &[&[tile.into()], &operands[..]].concat(), touch);
        tile
    }
}

/// The bytes of scratch memory by which each of a nest's stretches moves through the converted factor, and all of them.
pub fn scratch_strides(nest: &Nest, side: usize) -> (Vec<i64>, i64) {
    let mut bytes = i64::from(nest.steps() * [nest.rows, nest.columns][side].unrolled) * TILE_BYTES;
    let moving = nest.stretches().rev().map(|own| (own.axis.strides[side] != 0).then_some(i64::from(own.count)));
    let mut strides = Vec::new();
    for count in moving {
        strides.insert(0, count.map_or(0, |_| bytes));
        bytes *= count.unwrap_or(1);
    }
    (strides, bytes)
}

pub fn conversion_cycles(nest: &Nest, side: usize) -> u64 {
    let tiles = (scratch_strides(nest, side).1 / TILE_BYTES) as u64;
    CYCLES_TO_CONVERT * tiles + u64::from(FILL_CYCLES * nest.runs())
}

/// Converts the tiles of one factor that a nest reads. Both pointers are used up.
pub fn convert(builder: &mut Builder, recipe: &Recipe, nest: &Nest, side: usize, [from, to]: [Variable; 2]) {
    let (own, touch) = ([nest.rows, nest.columns][side], Touch::anywhere(SCRATCH));
    let bytes = |tiles: u32, stride: i64| i64::from(tiles) * stride * recipe.piece_bytes(side);
    let moving = || nest.stretches().filter(|stretch| stretch.axis.strides[side] != 0);
    builder.advance(from, moving().map(|stretch| bytes(stretch.start, stretch.axis.strides[side])).sum());
    let outer = moving().map(|stretch| (stretch.count, bytes(stretch.unrolled, stretch.axis.strides[side])));
    let steps = nest.reductions.iter().map(|stretch| (stretch.unrolled, bytes(1, stretch.axis.strides[side])));
    let levels = Vec::from_iter(outer.chain(steps).map(|(count, stride)| Level { count, strides: vec![stride; 2] }));

    if Run::of(recipe, nest, side).first_bytes < LINE {
        // The last run reads whole lines, and none may be unwritten.
        let (end, zero) = (scratch_strides(nest, side).1 / LINE * LINE, builder.constant(R, 0));
        let zeros = builder.apply(Common::Splat, &[zero]);
        for line in (end..end + SPARE_BYTES).step_by(LINE as usize) {
            builder.memory(VST, &[zeros.into()], Address::Offset(to, line), touch);
        }
    }
    let [buffer, count] = emptied(builder, [SF, R26]);
    let fifo = [to.into(), buffer, count];
    let ones = recipe.needs_shuffle(side).then(|| Factors::ones(builder));
    builder.walk(&levels, &[from; 2], 2, |builder, cursor| {
        let mut factors = Factors::new(recipe, ones, None);
        for tile in 0..own.unrolled {
            let floats = factors.widened(builder, cursor, side, bytes(tile, own.axis.strides[side]));
            builder.queued(VST_PUSH_576_CONV_BFP16EBS8_FP32, &[&[floats.into()], &fifo[..]].concat(), touch);
        }
        builder.queued(VST_FLUSH_512_CONV, &fifo, touch);
    });
    builder.queued(VST_FLUSH_512_CONV, &fifo, touch);
}
