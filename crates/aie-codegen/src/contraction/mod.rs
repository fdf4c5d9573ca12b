//! Kernels for contractions on packed micro tiles.

mod blocking;
mod conversion;
mod factors;
mod fifo;
mod multiply;
mod recipe;
mod shape;
mod split;
mod stage;

use aie_arch::Chip;
use aie_ir::Error;
use aie_ir::blocks::{DEPTH_GRANULE, TILE_BYTES, WIDTH_GRANULE};
use aie_ir::product::Product;
use aie_ir::program::Compute;
use aie_isa::names::common::class::P;
use recipe::{Feed, Recipe};
use shape::{SCRATCH, Shape};

use crate::compute::Options;
use crate::kernel::{Builder, Source};
use crate::machine::Machine;
use crate::target::{self, Inputs, Target};

/// The cycles between two calls: two acquires, two releases and the branches.
pub const CALL_CYCLES: u64 = 18;
/// Room for spills, which contractions rarely have.
const STACK_BYTES: u32 = 256;

/// How a chip multiplies one combination of types.
#[derive(Clone, Debug)]
pub struct Multiplier {
    /// The tile `[m, n, k]` in which operands are packed.
    pub micro: [u32; 3],
    /// What a core tile `[m, n, k]` must be a multiple of.
    pub granule: [u32; 3],
    /// Multiply-adds a cycle, at best.
    pub peak: u32,
    recipe: Recipe,
    target: &'static Target,
}

/// What one call of a contraction takes, by estimate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// With its locks, and of those the ones that convert factors before the multiply loop.
    pub cycles: u64,
    pub staging_cycles: u64,
    /// The multiply loop's, to the left factor, the right one, the sums and the scratch memory.
    pub accesses: [u64; 4],
    /// Whether the factors are never loaded in one cycle.
    pub alternates: bool,
}

/// The way that `chip` computes `product`.
pub fn multiplier(chip: Chip, product: Product, options: Options) -> Result<Multiplier, Error> {
    let recipe = Recipe::new(chip, product, options)?;
    let micro = recipe.mode.micro;
    // Widening takes whole vectors, which hold up to four micro tiles of bytes.
    let depth = if recipe.feeds.contains(&Feed::Widened) { 4 } else { 1 };
    let mut granule = [micro[0], micro[1], depth * micro[2]];
    if let Some(side) = product.side_in_blocks() {
        (granule[side], granule[2]) = (WIDTH_GRANULE as u32, DEPTH_GRANULE as u32);
    }
    Ok(Multiplier {
        micro,
        granule,
        peak: micro.iter().product::<u32>() / recipe.multiplies(),
        recipe,
        target: target::of(chip),
    })
}

impl Multiplier {
    /// The estimates for factors whose micro tiles lie in memory by columns: the left one's, the right one's, or both.
    pub fn with_transposed(mut self, transposed: [bool; 2]) -> Multiplier {
        self.recipe.transposed = transposed;
        self
    }

    pub fn transposed_factors(&self) -> usize {
        self.recipe.transposed.iter().filter(|&&transposed| transposed).count()
    }

    fn shape(&self, extents: [u32; 3]) -> Shape {
        Shape::matrix([0, 1, 2].map(|index| extents[index].div_ceil(self.micro[index]).max(1)))
    }

    /// The estimate for one call on a core tile.
    pub fn load(&self, m: u32, n: u32, k: u32) -> Load {
        Load::of(&self.recipe, &self.shape([m, n, k]), self.target)
    }

    /// The scratch memory that a program with one such contraction needs.
    pub fn scratch_bytes(&self, m: u32, n: u32, k: u32) -> u32 {
        let shape = self.shape([m, n, k]);
        let bytes = |side: usize| match self.recipe.feeds[side] {
            Feed::Converted => shape.span(side).end * TILE_BYTES + fifo::SPARE_BYTES,
            _ => self.recipe.staged_bytes(side, shape.span(side).end),
        };
        (0..2).map(bytes).sum::<i64>() as u32 + STACK_BYTES
    }
}

/// With both factors of a step in one bank, the DMAs that fill the other slots are never in its way.
fn alternates(recipe: &Recipe, nests: &[blocking::Nest], target: &Target) -> bool {
    let is_plain = recipe.mode.inputs == Inputs::Tiles && recipe.feeds == [Feed::Direct; 2];
    is_plain && nests.iter().all(|nest| nest.has_time_for_both(recipe, target))
}

impl Load {
    fn of(recipe: &Recipe, shape: &Shape, target: &Target) -> Load {
        let nests = blocking::nests(recipe, shape, target);
        let mut load = Load { cycles: CALL_CYCLES, alternates: alternates(recipe, &nests, target), ..Load::default() };
        for side in 0..2 {
            load.staging_cycles += stage::cycles(recipe, side, shape.span(side).end, target);
        }
        for nest in nests {
            load.cycles += nest.cycles(recipe, target) - nest.conversion_cycles(recipe);
            load.staging_cycles += nest.conversion_cycles(recipe);
            for (operand, count) in nest.all_accesses(recipe, target).into_iter().enumerate() {
                let is_in_scratch = operand < 2 && recipe.is_in_scratch(operand);
                load.accesses[if is_in_scratch { SCRATCH.into() } else { operand }] += count;
            }
        }
        Load { cycles: load.cycles + load.staging_cycles, ..load }
    }
}

/// The estimate for a compute, if the matrix multiplier runs it.
pub fn product_load<B: PartialEq>(chip: Chip, compute: &Compute<B>, options: Options) -> Option<Load> {
    let recipe = Recipe::new(chip, Product::of(&compute.body)?, options).ok()?;
    let shape = Shape::of(&recipe, compute).ok()?;
    Some(Load::of(&Recipe { transposed: shape.transposed, ..recipe }, &shape, target::of(chip)))
}

/// Whether the matrix multiplier can run `compute`. Any other sum of products is a plain reduction.
pub fn is_in_micro_tiles(machine: &Machine, compute: &Compute<u8>, product: Product, options: Options) -> bool {
    Recipe::new(machine.isa.chip, product, options).and_then(|recipe| Shape::of(&recipe, compute)).is_ok()
}

/// The kernel of a contraction. With `from_zero` it ignores the sum's old value, if it can: otherwise there is none.
pub fn kernel(
    machine: &'static Machine,
    compute: &Compute<u8>,
    product: Product,
    from_zero: bool,
    options: Options,
) -> Result<Option<Source>, Error> {
    let recipe = Recipe::new(machine.isa.chip, product, options)?;
    let shape = Shape::of(&recipe, compute)?;
    let recipe = Recipe { transposed: shape.transposed, ..recipe };
    let nests = blocking::nests(&recipe, &shape, machine.target);
    let recipe = Recipe { alternates: alternates(&recipe, &nests, machine.target), ..recipe };
    let Some(nests) = (if from_zero { blocking::from_zero(&nests) } else { Some(nests) }) else { return Ok(None) };

    let mut builder = Builder::kernel(machine);
    let is_streamed =
        |&side: &usize| recipe.feeds[side] == Feed::Direct && !recipe.is_staged(side) && !recipe.alternates;
    (0..2).filter(is_streamed).for_each(|side| builder.share_with_dma(side as u8));
    builder.set_all(recipe.mode.sum_moves.settings.iter().copied());
    let parameters = Vec::from_iter(compute.operands().map(|access| (builder.parameter(P), access)));
    // Blocks start at their exponents, which come before the sums.
    let mut origins = [0, 1, parameters.len() - 1].map(|operand| {
        let (origin, access) = parameters[if product.side_in_blocks() == Some(operand) { 2 } else { operand }];
        builder.advance(origin, access.offset * access.element.bytes());
        origin
    });
    let (mut scratch_bytes, mut planes) = (0, [0; 2]);
    if (0..2).any(|side| recipe.is_staged(side)) {
        let scratch = builder.parameter(P);
        for side in (0..2).filter(|&side| recipe.is_staged(side)) {
            let span = shape.span(side);
            let tiles = span.end - span.start;
            builder
                .advance(origins[side], span.start * recipe.tile_elements(side) * recipe.factors[side].element.bytes());
            let staged = builder.copy(scratch);
            builder.advance(staged, scratch_bytes);
            stage::write(&mut builder, &recipe, side, tiles, origins[side], staged);
            builder.advance(staged, -span.start * recipe.tile_bytes(side));
            (origins[side], planes[side]) = (staged, recipe.plane_bytes(side, tiles));
            scratch_bytes += recipe.staged_bytes(side, tiles);
        }
    }
    let converted = recipe.converted_side().map(|side| (side, builder.parameter(P)));
    for (index, nest) in nests.iter().enumerate() {
        if let Some((side, scratch)) = converted {
            let ends = [origins[side], scratch].map(|pointer| builder.copy(pointer));
            conversion::convert(&mut builder, &recipe, nest, side, ends);
            scratch_bytes = scratch_bytes.max(nest.scratch_strides(side).1 + fifo::SPARE_BYTES);
        }
        let mut pointers = origins;
        converted.into_iter().for_each(|(side, scratch)| pointers[side] = scratch);
        // A FIFO takes only one register as its pointer.
        if index + 1 < nests.len() || converted.is_some() {
            pointers = pointers.map(|pointer| builder.copy(pointer));
        }
        multiply::write(&mut builder, &recipe, nest, planes, pointers);
    }
    Ok(Some(Source { name: "contraction", routine: builder.finish()?, scratch_bytes: scratch_bytes as u32 }))
}
