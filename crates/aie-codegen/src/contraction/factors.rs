//! Brings micro tiles from memory into the form that one multiply takes.

use std::collections::HashMap;

use aie_isa::names::Mnemonic;
use aie_isa::names::common::class::{R, X, Y};
use aie_isa::names::common::mnemonic::{VBCST_16, VEXTBCST_16, VLDA, VLDA_CONV_FP32_BF16, VLDB, VMUL_F, VSHUFFLE};

use super::fifo::Fifo;
use super::recipe::{Feed, Recipe};
use super::shape::SCRATCH;
use crate::kernel::{Builder, Cursor, Operand, Touch, Variable};
use crate::target::Inputs;
use crate::vector_op::{Shuffle, VECTOR_BYTES};

/// The shuffles that gather the even 16-bit lanes of two vectors, and the odd ones.
pub const HALVES: [Shuffle; 2] = [Shuffle::EvenHalves, Shuffle::OddHalves];
/// The shuffle that transposes, in one vector, a matrix of elements of these bytes, rows and columns.
const TRANSPOSES: [((i64, [u32; 2]), Shuffle); 6] = [
    ((1, [8, 8]), Shuffle::Bytes8x8),
    ((1, [8, 4]), Shuffle::Bytes8x4),
    ((1, [4, 8]), Shuffle::Bytes4x8),
    ((2, [8, 4]), Shuffle::Halves8x4),
    ((2, [4, 8]), Shuffle::Halves4x8),
    ((2, [4, 4]), Shuffle::Halves4x4),
];
/// The configuration that multiplies 64 bf16 lanes one by one.
const ELEMENTWISE: i64 = 60;
const BF16_ONE: i64 = 0x3f80;

/// The load units for each side, the preferred one first.
const LOADS: [&[Mnemonic]; 2] = [&[VLDA, VLDB], &[VLDB, VLDA]];

/// Piece `index` of the micro tile that lies `offset` bytes from the iteration's origin in one factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Piece {
    pub side: usize,
    pub offset: i64,
    pub index: usize,
}

/// Remembers what it has fetched, so that the multiplies of one step share it.
pub struct Factors<'a> {
    recipe: &'a Recipe,
    ones: Option<Variable>,
    /// Where both factors come from, if they are blocks already.
    fifos: Option<[Fifo; 2]>,
    /// Vectors as they are in memory, by side and offset.
    loaded: HashMap<(usize, i64), Variable>,
    inputs: HashMap<Piece, Variable>,
    /// The slice that `inputs` belong to.
    slice: u32,
}

impl<'a> Factors<'a> {
    /// A vector of ones, which widens floats by multiplying them.
    pub fn ones(builder: &mut Builder) -> Variable {
        let (one, ones) = (builder.constant(R, BF16_ONE), builder.variable(Y));
        (0..2).for_each(|half| builder.op(VBCST_16, &[ones.part(half, 2), one.into()]));
        ones
    }

    pub fn new(recipe: &'a Recipe, ones: Option<Variable>, fifos: Option<[Fifo; 2]>) -> Self {
        Factors { recipe, ones, fifos, loaded: HashMap::new(), inputs: HashMap::new(), slice: 0 }
    }

    pub fn forget(&mut self) {
        self.loaded.clear();
        self.inputs.clear();
    }

    pub fn input(&mut self, builder: &mut Builder, cursor: &mut Cursor, piece: Piece, slice: u32) -> Variable {
        if slice != std::mem::replace(&mut self.slice, slice) {
            self.inputs.clear();
            if slice == 0 {
                self.loaded.clear();
            }
        }
        if let Some(&known) = self.inputs.get(&piece) {
            return known;
        }
        let Piece { side, offset, .. } = piece;
        let input = match (&mut self.fifos, self.recipe.mode.inputs) {
            (Some(fifos), _) => fifos[side].pop(builder, cursor, offset),
            (_, Inputs::Tiles) => self.tile(builder, cursor, piece),
            (_, Inputs::Slices) => self.spread(builder, cursor, piece, slice),
            (_, Inputs::Blocks { class, convert }) => {
                let floats = self.widened(builder, cursor, side, offset);
                builder.value(class, convert, &[floats.into()])
            }
        };
        self.inputs.insert(piece, input);
        input
    }

    fn touch(&self, side: usize) -> Touch {
        let touch = Touch::anywhere(if self.recipe.is_staged(side) { SCRATCH } else { side as u8 });
        if self.recipe.alternates { Touch { bank: 0, ..touch } } else { touch }
    }

    /// Up to one `x` register of memory. The lanes beyond `bytes` stay as they were.
    fn load(&mut self, builder: &mut Builder, cursor: &mut Cursor, side: usize, offset: i64, bytes: i64) -> Variable {
        let touch = self.touch(side);
        *self.loaded.entry((side, offset)).or_insert_with(|| {
            let (vector, width) = (builder.variable(X), builder.machine().target.vector_bytes.min(bytes));
            for part in 0..bytes.min(VECTOR_BYTES) / width {
                let address = cursor.at(builder, side, offset + part * width);
                builder.memory(
                    LOADS[side],
                    &[vector.part(part as usize, (VECTOR_BYTES / width) as usize)],
                    address,
                    touch,
                );
            }
            vector
        })
    }

    fn tile(&mut self, builder: &mut Builder, cursor: &mut Cursor, Piece { side, offset, index }: Piece) -> Variable {
        let (recipe, bytes) = (self.recipe, self.recipe.tile_bytes(side));
        let mut tile = self.load(builder, cursor, side, offset, bytes);
        if recipe.feeds[side] == Feed::Halves {
            let rest = self.load(builder, cursor, side, offset + bytes - VECTOR_BYTES, bytes);
            tile = builder.apply(HALVES[index], &[tile, rest]);
        }
        if recipe.transposed[side] {
            let [rows, columns] = recipe.tile_shape(side);
            let known = TRANSPOSES.iter().find(|row| row.0 == (recipe.mode.element.bytes(), [columns, rows]));
            tile = builder.apply(known.expect("every mode's tiles have a transposing shuffle").1, &[tile; 2]);
        }
        tile
    }

    /// Each half of the result belongs to one row of the sum: that row's element of a left tile, or a right tile's row.
    fn spread(
        &mut self,
        builder: &mut Builder,
        cursor: &mut Cursor,
        Piece { side, offset, .. }: Piece,
        slice: u32,
    ) -> Variable {
        let ([rows, _, depth], spread) = (self.recipe.mode.micro, builder.variable(Y));
        for row in 0..rows {
            let half = spread.part(row as usize, rows as usize);
            if side == 0 {
                let tile = self.load(builder, cursor, side, offset, self.recipe.tile_bytes(side));
                let lane = if self.recipe.transposed[side] { slice * rows + row } else { row * depth + slice };
                builder.op(VEXTBCST_16, &[half, tile.into(), Operand::Immediate(lane.into())]);
            } else {
                let address = cursor.at(builder, side, offset + i64::from(slice) * VECTOR_BYTES);
                builder.memory(LOADS[side], &[half], address, self.touch(side));
            }
        }
        spread
    }

    /// Blocks are made from floats in an accumulator. Load unit A widens on the way there, and serves the left factor
    /// unless that needs a shuffle. Anything else is widened by a multiplication by one.
    pub fn widened(&mut self, builder: &mut Builder, cursor: &mut Cursor, side: usize, offset: i64) -> Variable {
        let (floats, touch) = (builder.variable(self.recipe.mode.accumulator), self.touch(side));
        let needs_shuffle = self.recipe.needs_shuffle(side);
        let mut load_halves = |builder: &mut Builder, mnemonic: &[Mnemonic], whole: Variable| {
            for half in 0..2 {
                let address = cursor.at(builder, side, offset + half as i64 * VECTOR_BYTES);
                builder.memory(mnemonic, &[whole.part(half, 2)], address, touch);
            }
        };
        match self.ones.filter(|_| side == 1 || needs_shuffle) {
            None => load_halves(builder, &[VLDA_CONV_FP32_BF16], floats),
            Some(ones) => {
                let tile = builder.variable(Y);
                if needs_shuffle {
                    let halves =
                        [0, 1].map(|half| self.load(builder, cursor, side, offset + half * VECTOR_BYTES, VECTOR_BYTES));
                    for (half, shuffle) in [Shuffle::Halves8x8Low, Shuffle::Halves8x8High].into_iter().enumerate() {
                        let mode = builder.constant(R, shuffle as i64);
                        builder.op(VSHUFFLE, &[tile.part(half, 2), halves[0].into(), halves[1].into(), mode.into()]);
                    }
                } else {
                    load_halves(builder, LOADS[side], tile);
                }
                let configuration = builder.constant(R, ELEMENTWISE);
                builder.op(VMUL_F, &[floats.into(), tile.into(), ones.into(), configuration.into()]);
            }
        }
        floats
    }
}
