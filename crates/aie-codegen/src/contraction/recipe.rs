//! How each chip multiplies each pair of types: the mode, and the products that make up one step.

use aie_arch::Chip;
use aie_ir::product::{Factor, Product};
use aie_ir::{Element, Error, blocks, unsupported};

use crate::compute::Options;
use crate::target::{self, Inputs, Mode, SIGNED};

/// How a factor becomes the pieces that the multiply unit takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// It is the one piece.
    Direct,
    /// A shuffle takes the low 16 bits of each word, or the high ones.
    Halves,
    /// Bytes are widened to 16 bits in scratch memory first.
    Widened,
    /// A float is split in scratch memory first, into this many bf16 pieces. Three add up to it exactly.
    Split(usize),
    /// It lies in memory in block floating point.
    Blocks,
    /// Beside such a factor, it is converted to blocks in scratch memory first.
    Converted,
}

impl Feed {
    pub fn pieces(self) -> usize {
        match self {
            Feed::Direct | Feed::Widened | Feed::Blocks | Feed::Converted => 1,
            Feed::Halves => 2,
            Feed::Split(pieces) => pieces,
        }
    }
}

/// The product of one piece of each factor.
pub type Term = [usize; 2];

#[derive(Clone, Debug)]
pub struct Recipe {
    pub mode: &'static Mode,
    pub factors: [Factor; 2],
    pub feeds: [Feed; 2],
    /// Whether each factor's micro tile lies in memory by columns.
    pub transposed: [bool; 2],
    /// Whether the two factors are never loaded in one cycle, so that they may share a bank.
    pub alternates: bool,
    /// What a kilobyte of code costs each call.
    pub kilobyte_cycles: u32,
    pub configuration: i64,
    /// The terms of each pass over the reduction. A later pass starts by shifting the sum left by 16 bits.
    pub passes: Vec<Vec<Term>>,
}

impl Recipe {
    pub fn new(chip: Chip, product: Product, options: Options) -> Result<Recipe, Error> {
        use Element::{Bf16, F32, I8, I16, I32};
        let factors = [product.lhs, product.rhs];
        let has_blocks = product.side_in_blocks().is_some();
        let element = match (factors.map(|factor| factor.element), product.sum) {
            ([I8, Bf16] | [Bf16, I8], F32) if has_blocks => Some(Bf16),
            ([I8, I8], I32) => Some(I8),
            ([I8 | I16 | I32, I8 | I16 | I32], I32) => Some(I16),
            ([Bf16 | F32, Bf16 | F32], F32) => Some(Bf16),
            _ => None,
        };
        let is_allowed = |mode: &&Mode| if mode.inputs.are_blocks() { options.bfp16 } else { !has_blocks };
        let Some(mode) = target::of(chip).modes.iter().filter(is_allowed).rfind(|mode| Some(mode.element) == element)
        else {
            unsupported!(
                "{chip:?} has no multiplier for {} x {} into {}",
                product.lhs.element,
                product.rhs.element,
                product.sum
            );
        };
        let feeds = factors.map(|factor| match factor.element {
            _ if factor.in_blocks => Feed::Blocks,
            _ if has_blocks => Feed::Converted,
            element if element == mode.element => Feed::Direct,
            I8 => Feed::Widened,
            I32 => Feed::Halves,
            _ => Feed::Split(if mode.inputs.are_blocks() { 1 } else { 3 }),
        });
        // A low half is unsigned, and the sign of a high half only shows above bit 31.
        let is_signed =
            |side: &usize| !product.sum.is_float() && !factors[*side].unsigned && feeds[*side] != Feed::Halves;
        let configuration = mode.configuration | (0..2).filter(is_signed).map(|side| SIGNED[side]).sum::<i64>();
        let passes: &[&[Term]] = match product.sum {
            // What is left out is below 2^-21 of the product. Neighbouring terms share a piece.
            // Beside a bf16 the largest term comes last, and swallows the pieces that only stand in for zeros.
            F32 if feeds[0] == Feed::Direct => &[&[[0, 2], [0, 1], [0, 0]]],
            F32 => &[&[[2, 0], [1, 0], [0, 0], [0, 1], [1, 1], [0, 2]]],
            _ => &[&[[1, 0], [0, 1]], &[[0, 0]]],
        };
        let exists = |term: &Term| term[0] < feeds[0].pieces() && term[1] < feeds[1].pieces();
        let passes = passes.iter().map(|terms| terms.iter().copied().filter(exists).collect::<Vec<_>>());
        Ok(Recipe {
            mode,
            factors,
            feeds,
            transposed: [false; 2],
            alternates: false,
            kilobyte_cycles: options.kilobyte_cycles,
            configuration,
            passes: passes.filter(|terms| !terms.is_empty()).collect(),
        })
    }

    pub fn terms(&self) -> u32 {
        self.passes.iter().map(|terms| terms.len() as u32).sum()
    }

    /// The rows and columns of a factor's micro tile.
    pub fn tile_shape(&self, side: usize) -> [u32; 2] {
        let [m, n, k] = self.mode.micro;
        [[m, k], [k, n]][side]
    }

    pub fn tile_elements(&self, side: usize) -> i64 {
        self.tile_shape(side).iter().product::<u32>().into()
    }

    /// The bytes of one piece of a micro tile.
    pub fn piece_bytes(&self, side: usize) -> i64 {
        self.tile_elements(side) * self.mode.element.bytes()
    }

    /// The bytes from one micro tile to the next where the multiply loop reads them.
    pub fn tile_bytes(&self, side: usize) -> i64 {
        match self.feeds[side] {
            Feed::Blocks | Feed::Converted => blocks::TILE_BYTES,
            Feed::Halves => 2 * self.piece_bytes(side),
            _ => self.piece_bytes(side),
        }
    }

    /// The factor that is converted, if the other lies in blocks.
    pub fn converted_side(&self) -> Option<usize> {
        self.feeds.iter().position(|&feed| feed == Feed::Converted)
    }

    /// Whether a factor's micro tile must be transposed to make its blocks.
    pub fn needs_shuffle(&self, side: usize) -> bool {
        self.transposed[side] == (side == 0)
    }

    pub fn sum_bytes(&self) -> i64 {
        4 * i64::from(self.mode.micro[0] * self.mode.micro[1])
    }

    /// Whether the factor's tiles are transposed in scratch memory, being too large to do so in registers.
    pub fn transposes_first(&self, side: usize) -> bool {
        self.mode.inputs == Inputs::Slices && side == 1 && self.transposed[side]
    }

    /// Whether the multiply loop reads the factor from scratch memory.
    pub fn is_in_scratch(&self, side: usize) -> bool {
        self.is_staged(side) || self.feeds[side] == Feed::Converted
    }

    /// Whether it is there in planes, each of which has the factor's own layout.
    pub fn is_staged(&self, side: usize) -> bool {
        matches!(self.feeds[side], Feed::Widened | Feed::Split(_)) || self.transposes_first(side)
    }

    /// The scratch memory for one piece of a factor that spans this many micro tiles. Staging writes whole pairs of vectors.
    pub fn plane_bytes(&self, side: usize, tiles: i64) -> i64 {
        if self.is_staged(side) { (tiles * self.piece_bytes(side) + 127) & !127 } else { 0 }
    }

    pub fn staged_bytes(&self, side: usize, tiles: i64) -> i64 {
        self.plane_bytes(side, tiles) * self.feeds[side].pieces() as i64
    }

    /// The multiplies that one term of one step takes.
    pub fn slices(&self) -> u32 {
        if self.mode.inputs == Inputs::Slices { self.mode.micro[2] } else { 1 }
    }

    /// The multiplies of one step onto one sum.
    pub fn multiplies(&self) -> u32 {
        self.terms() * self.slices()
    }
}
