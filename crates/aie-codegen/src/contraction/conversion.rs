//! Beside a factor that lies in blocks, the other is converted into scratch memory, in the order in which a nest reads it.

use aie_isa::names::aie2p::class::{R, R26, SF};
use aie_isa::names::aie2p::mnemonic::{VST, VST_FLUSH_512_CONV, VST_PUSH_576_CONV_BFP16EBS8_FP32};

use super::blocking::Nest;
use super::factors::Factors;
use super::fifo::{LINE, SPARE_BYTES, emptied};
use super::recipe::Recipe;
use super::shape::SCRATCH;
use crate::kernel::{Address, Builder, Level, Touch, Variable};
use crate::vector_op::Common;

/// Converts the tiles of one factor that a nest reads. Both pointers are used up.
pub fn convert(builder: &mut Builder, recipe: &Recipe, nest: &Nest, side: usize, [from, to]: [Variable; 2]) {
    let (own, touch) = ([nest.rows, nest.columns][side], Touch::anywhere(SCRATCH));
    let bytes = |tiles: u32, stride: i64| i64::from(tiles) * stride * recipe.piece_bytes(side);
    let moving = || nest.stretches().filter(|stretch| stretch.axis.strides[side] != 0);
    builder.advance(from, moving().map(|stretch| bytes(stretch.start, stretch.axis.strides[side])).sum());
    let outer = moving().map(|stretch| (stretch.count, bytes(stretch.unrolled, stretch.axis.strides[side])));
    let steps = nest.reductions.iter().map(|stretch| (stretch.unrolled, bytes(1, stretch.axis.strides[side])));
    let levels = Vec::from_iter(outer.chain(steps).map(|(count, stride)| Level { count, strides: vec![stride; 2] }));

    if !nest.run(recipe, side).is_whole_lines() {
        // The last run reads whole lines, and none may be unwritten.
        let (end, zero) = (nest.scratch_strides(side).1 / LINE * LINE, builder.constant(R, 0));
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
