//! Brings micro tiles from memory into the form that one multiply takes.

use std::collections::HashMap;

use super::SCRATCH;
use super::modes::Inputs;
use super::recipe::{Feed, Recipe};
use crate::kernel::{Builder, Cursor, Operand, Touch, Variable};

/// The shuffle that gathers the even 16-bit lanes of two vectors. The next one gathers the odd lanes.
pub const EVEN_HALVES: i64 = 2;
/// The shuffle that gives the first half of a transposed 8x8 matrix of 16-bit lanes. The next one gives the second.
const TRANSPOSE_PAIR: i64 = 52;
/// The shuffle that transposes, in one vector, a matrix of elements of these bytes, rows and columns.
const TRANSPOSES: [((i64, [u32; 2]), i64); 6] =
    [((1, [8, 8]), 35), ((1, [8, 4]), 46), ((1, [4, 8]), 47), ((2, [8, 4]), 28), ((2, [4, 8]), 29), ((2, [4, 4]), 39)];
/// The configuration that multiplies 64 bf16 lanes one by one.
const ELEMENTWISE: i64 = 60;
const BF16_ONE: i64 = 0x3f80;
const X_BYTES: i64 = 64;

/// The load units for each side, the preferred one first.
const LOADS: [&str; 2] = ["vlda|vldb", "vldb|vlda"];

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
    /// Vectors as they are in memory, by side and offset.
    loaded: HashMap<(usize, i64), Variable>,
    inputs: HashMap<Piece, Variable>,
    /// The slice that `inputs` belong to.
    slice: u32,
}

impl<'a> Factors<'a> {
    /// A vector of ones, if the recipe widens floats by multiplying them.
    pub fn ones(builder: &mut Builder, recipe: &Recipe) -> Option<Variable> {
        (recipe.mode.inputs == Inputs::Blocks).then(|| {
            let (one, ones) = (builder.constant("r", BF16_ONE), builder.variable("y"));
            (0..2).for_each(|half| builder.op("vbcst.16", &[ones.part(half, 2), one.into()]));
            ones
        })
    }

    pub fn new(recipe: &'a Recipe, ones: Option<Variable>) -> Self {
        Factors { recipe, ones, loaded: HashMap::new(), inputs: HashMap::new(), slice: 0 }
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
        let input = match self.recipe.mode.inputs {
            Inputs::Tiles => self.tile(builder, cursor, piece),
            Inputs::Slices => self.spread(builder, cursor, piece, slice),
            Inputs::Blocks => self.blocks(builder, cursor, piece),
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
            let (vector, width) = (builder.variable("x"), builder.machine().facts.vector_bytes.min(bytes));
            for part in 0..bytes.min(X_BYTES) / width {
                let address = cursor.at(builder, side, offset + part * width);
                builder.memory(LOADS[side], &[vector.part(part as usize, (X_BYTES / width) as usize)], address, touch);
            }
            vector
        })
    }

    fn tile(&mut self, builder: &mut Builder, cursor: &mut Cursor, Piece { side, offset, index }: Piece) -> Variable {
        let (recipe, bytes) = (self.recipe, self.recipe.tile_bytes(side));
        let mut tile = self.load(builder, cursor, side, offset, bytes);
        if recipe.feeds[side] == Feed::Halves {
            let rest = self.load(builder, cursor, side, offset + bytes - X_BYTES, bytes);
            tile = shuffled(builder, [tile, rest], EVEN_HALVES + index as i64);
        }
        if recipe.transposed[side] {
            let [rows, columns] = recipe.tile_shape(side);
            let known = TRANSPOSES.iter().find(|row| row.0 == (recipe.mode.element.bytes(), [columns, rows]));
            tile = shuffled(builder, [tile; 2], known.expect("every mode's tiles have a transposing shuffle").1);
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
        let ([rows, _, depth], spread) = (self.recipe.mode.micro, builder.variable("y"));
        for row in 0..rows {
            let half = spread.part(row as usize, rows as usize);
            if side == 0 {
                let tile = self.load(builder, cursor, side, offset, self.recipe.tile_bytes(side));
                let lane = if self.recipe.transposed[side] { slice * rows + row } else { row * depth + slice };
                builder.op("vextbcst.16", &[half, tile.into(), Operand::Immediate(lane.into())]);
            } else {
                let address = cursor.at(builder, side, offset + i64::from(slice) * X_BYTES);
                builder.memory(LOADS[side], &[half], address, self.touch(side));
            }
        }
        spread
    }

    /// Blocks are made from floats in an accumulator. Load unit A widens on the way there, and serves the left factor
    /// unless that needs a shuffle. Anything else is widened by a multiplication by one.
    fn blocks(&mut self, builder: &mut Builder, cursor: &mut Cursor, Piece { side, offset, .. }: Piece) -> Variable {
        let (floats, touch) = (builder.variable("dm"), self.touch(side));
        let needs_shuffle = self.recipe.transposed[side] == (side == 0);
        let mut load_halves = |builder: &mut Builder, mnemonic: &str, whole: Variable| {
            for half in 0..2 {
                let address = cursor.at(builder, side, offset + half as i64 * X_BYTES);
                builder.memory(mnemonic, &[whole.part(half, 2)], address, touch);
            }
        };
        match self.ones.filter(|_| side == 1 || needs_shuffle) {
            None => load_halves(builder, "vlda.conv.fp32.bf16", floats),
            Some(ones) => {
                let tile = builder.variable("y");
                if needs_shuffle {
                    let halves = [0, 1].map(|half| self.load(builder, cursor, side, offset + half * X_BYTES, X_BYTES));
                    for half in 0..2 {
                        let mode = builder.constant("r", TRANSPOSE_PAIR + half as i64);
                        builder.op("vshuffle", &[tile.part(half, 2), halves[0].into(), halves[1].into(), mode.into()]);
                    }
                } else {
                    load_halves(builder, LOADS[side], tile);
                }
                let configuration = builder.constant("r", ELEMENTWISE);
                builder.op("vmul.f", &[floats.into(), tile.into(), ones.into(), configuration.into()]);
            }
        }
        builder.value("ex", "vconv.bfp16ebs8.fp32", &[floats.into()])
    }
}

pub fn shuffled(builder: &mut Builder, [low, high]: [Variable; 2], mode: i64) -> Variable {
    let mode = builder.constant("r", mode);
    builder.value("x", "vshuffle", &[low.into(), high.into(), mode.into()])
}
