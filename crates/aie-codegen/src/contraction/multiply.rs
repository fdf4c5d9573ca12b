//! Writes one nest of the multiply loop.

use aie_isa::names::common::class::{R, S};
use aie_isa::names::common::mnemonic::VADD;

use super::blocking::{FLATTENED_LEVELS, Nest, Stretch};
use super::factors::{Factors, Piece};
use super::fifo::Fifo;
use super::recipe::Recipe;
use super::shape::SUM;
use crate::kernel::{Address, Builder, Cursor, Level, Operand, Touch, Variable};
use crate::target::{LANE_MODE, SHIFT_SUM_BY_16};

/// The sums are read through pointer [`SUM`] and written through this one.
const STORE: usize = 3;

struct Iteration<'a> {
    recipe: &'a Recipe,
    nest: &'a Nest,
    planes: [i64; 2],
    builder: &'a mut Builder,
    cursor: &'a mut Cursor,
}

/// `origins` point at the first micro tile of each operand, and are used up. A staged factor's pieces are `planes` apart.
pub fn write(builder: &mut Builder, recipe: &Recipe, nest: &Nest, planes: [i64; 2], origins: [Variable; 3]) {
    let sizes = [recipe.tile_bytes(0), recipe.tile_bytes(1), recipe.sum_bytes()];
    let level = |stretch: &Stretch| Level {
        count: stretch.count,
        strides: [0, 1, SUM, SUM]
            .map(|operand| stretch.axis.strides[operand] * sizes[operand] * i64::from(stretch.unrolled))
            .into(),
    };
    let converted = recipe.converted_side();
    for (operand, &origin) in origins.iter().enumerate().filter(|(operand, _)| Some(*operand) != converted) {
        let tiles: i64 = nest.stretches().map(|stretch| stretch.axis.strides[operand] * i64::from(stretch.start)).sum();
        builder.advance(origin, tiles * sizes[operand]);
    }
    let store = if nest.fresh { origins[SUM] } else { builder.copy(origins[SUM]) };
    let mut levels: Vec<Level> = nest.stretches().map(level).collect();
    if let Some(side) = converted {
        levels.iter_mut().zip(nest.scratch_strides(side).0).for_each(|(level, by)| level.strides[side] = by);
    }
    let fifos = converted.map(|_| [0, 1].map(|side| Fifo::new(builder, recipe, nest.run(recipe, side), side)));
    let ones = (recipe.mode.inputs.are_blocks() && fifos.is_none()).then(|| Factors::ones(builder));
    builder.walk(&levels, &[origins[0], origins[1], origins[SUM], store], FLATTENED_LEVELS, |builder, cursor| {
        Iteration { recipe, nest, planes, builder, cursor }.write(Factors::new(recipe, ones, fifos));
    });
}

impl Iteration<'_> {
    /// The micro tiles from the iteration's origin to each reduction step, in both factors.
    fn steps(&self) -> Vec<[i64; 2]> {
        self.nest.reductions.iter().fold(vec![[0, 0]], |outer, Stretch { axis, unrolled, .. }| {
            let inner = |base: [i64; 2]| {
                (0..i64::from(*unrolled)).map(move |step| [0, 1].map(|side| base[side] + step * axis.strides[side]))
            };
            outer.into_iter().flat_map(inner).collect()
        })
    }

    fn write(&mut self, mut factors: Factors) {
        let (recipe, nest) = (self.recipe, self.nest);
        let (height, width) = (nest.rows.unrolled, nest.columns.unrolled);
        // The longer side goes outermost, so that its tiles arrive evenly and die soon.
        let places: Vec<[u32; 2]> = (0..height * width)
            .map(
                |index| if height >= width { [index / width, index % width] } else { [index % height, index / height] },
            )
            .collect();
        // A sum that gets shifted must meet its old value afterwards.
        let adds_last = recipe.passes.len() > 1;
        let mut sums: Vec<Option<Variable>> = vec![None; places.len()];
        for (pass, terms) in recipe.passes.iter().enumerate() {
            let mut shift = if pass > 0 { SHIFT_SUM_BY_16 } else { 0 };
            for step in self.steps() {
                factors.forget();
                for (term, slice) in terms.iter().flat_map(|term| (0..recipe.slices()).map(move |slice| (term, slice)))
                {
                    let configuration = self.builder.constant(R, recipe.configuration | std::mem::take(&mut shift));
                    for (sum, &place) in sums.iter_mut().zip(&places) {
                        if sum.is_none() && !nest.fresh && !adds_last {
                            *sum = Some(self.load_sum(place));
                        }
                        let inputs = [0, 1].map(|side| {
                            let tile = step[side]
                                + i64::from(place[side]) * [nest.rows, nest.columns][side].axis.strides[side];
                            let offset = tile * recipe.tile_bytes(side) + term[side] as i64 * self.planes[side];
                            factors.input(self.builder, self.cursor, Piece { side, offset, index: term[side] }, slice)
                        });
                        let sources: Vec<Operand> =
                            sum.iter().chain(&inputs).chain([&configuration]).map(|&source| source.into()).collect();
                        let mnemonic = recipe.mode.multiply[usize::from(sum.is_some())];
                        *sum = Some(self.builder.value(recipe.mode.accumulator, mnemonic, &sources));
                    }
                }
            }
        }
        for (mut sum, &place) in sums.into_iter().flatten().zip(&places) {
            if adds_last && !nest.fresh {
                let (old, lanes) = (self.load_sum(place), self.builder.constant(R, recipe.configuration & LANE_MODE));
                sum = self.builder.value(recipe.mode.accumulator, VADD, &[sum.into(), old.into(), lanes.into()]);
            }
            self.move_sum(sum, place, STORE);
        }
    }

    fn load_sum(&mut self, place: [u32; 2]) -> Variable {
        let sum = self.builder.variable(self.recipe.mode.accumulator);
        self.move_sum(sum, place, SUM);
        sum
    }

    fn move_sum(&mut self, sum: Variable, [row, column]: [u32; 2], stream: usize) {
        let (nest, target) = (self.nest, self.builder.machine().target);
        let count = self.recipe.sum_bytes() / target.vector_bytes;
        let tile = i64::from(row) * nest.rows.axis.strides[SUM] + i64::from(column) * nest.columns.axis.strides[SUM];
        let (moves, direction) = (&self.recipe.mode.sum_moves, usize::from(stream == STORE));
        let shift = moves.shifts.then(|| self.builder.constant(S, 0).into());
        let sign = moves.signs.map(|signs| self.builder.fixed(signs[direction]));
        for part in 0..count {
            let cell = (row * nest.columns.unrolled + column) * count as u32 + part as u32;
            let touch =
                Touch { revisit: (nest.runs() > 1).then(|| nest.blocks()), ..Touch::streaming(SUM as u8, cell) };
            let address = self.cursor.at(self.builder, stream, (tile * count + part) * target.vector_bytes);
            let operands: Vec<Operand> =
                [sum.part(part as usize, count as usize)].into_iter().chain(shift).chain(sign).collect();
            match address {
                Address::StepBy(pointer, step) if moves.steps_apart => {
                    self.builder.memory(moves.mnemonics[direction], &operands, Address::Offset(pointer, 0), touch);
                    self.builder.advance_by(pointer, step);
                }
                _ => self.builder.memory(moves.mnemonics[direction], &operands, address, touch),
            }
        }
    }
}
