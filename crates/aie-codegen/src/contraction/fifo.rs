//! Reads a factor that lies in memory in block floating point.
//!
//! A micro tile of blocks has 72 bytes, so it passes through a FIFO, which moves one aligned line for each instruction.

use aie_ir::blocks::TILE_BYTES;
use aie_isa::names::aie2p::class::{EX, LF0, LF1, M, R24, R25};
use aie_isa::names::aie2p::mnemonic::{VLDA_FILL_512, VLDA_POP_576, VLDB_FILL_512, VLDB_POP_576};
use aie_isa::names::{ClassName, Mnemonic};

use super::recipe::{Feed, Recipe};
use super::shape::SCRATCH;
use crate::kernel::{Address, Builder, Cursor, Operand, Touch, Variable};

pub const LINE: i64 = 64;
/// A FIFO reads up to this far past its last tile.
pub const SPARE_BYTES: i64 = 2 * LINE;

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
    /// Each run starts at a multiple of the lowest set bit of `starts`, in bytes.
    pub fn new(tiles: u32, starts: i64) -> Run {
        Run { tiles, first_bytes: 1 << (starts | LINE).trailing_zeros() }
    }

    pub fn is_whole_lines(self) -> bool {
        self.first_bytes == LINE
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
pub fn emptied(builder: &mut Builder, [buffer, count]: [ClassName; 2]) -> [Operand; 2] {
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
    pub fn new(builder: &mut Builder, recipe: &Recipe, run: Run, side: usize) -> Fifo {
        let state = emptied(builder, FIFOS[side]);
        let is_converted = recipe.feeds[side] == Feed::Converted;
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
