//! Ops that pack weights in block floating point when the module is loaded, for those that come from an archive.
//!
//! No DMA can write blocks of nine bytes. So a product with a matrix of zeros and ones puts the bytes in their places.

use aie_ir::Element::{self, Bf16, F32, I8, I16, I32};
use aie_ir::blocks::{BYTES, TERMS, WIDTH_GRANULE};
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain};

use super::weights;
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, from_float};

/// A mantissa counts steps of two to the power of its exponent less this.
const STEP_BIAS: i64 = 133;
const FLOAT_BIAS: i64 = 127;

/// The blocks of a matrix with these extents, in which the reduced one comes last if it `has_deep_rows`.
pub fn blocks<'c>(matrix: Value<'c>, [depth, width]: [i64; 2], has_deep_rows: bool, user: Op<'c>) -> Result<Value<'c>> {
    let f = Formula::before(user);
    let (steps, sums) = ([depth / TERMS, TERMS], [width / WIDTH_GRANULE, WIDTH_GRANULE]);
    let parts = if has_deep_rows { [sums, steps] } else { [steps, sums] }.map(|own| own.map(Size::Fixed).to_vec());
    // The ops here round too, which spares a dispatch and a copy.
    let matrix = weights::before_rounding(matrix);
    let flat = f.site.collapse(matrix, &[Size::all_of(matrix)])?;
    let matrix = f.site.expand(flat, &[parts.concat()])?;
    let loops = f.loops_over(matrix);
    let term = loops[if has_deep_rows { 3 } else { 1 }];
    let cast = |element: Element, op: Plain, id: NodeId| f.typed(element, Apply::Plain(op), &[id]);
    let mut weight = f.read(matrix, &f.indices(&loops));
    if f.element(weight) != Bf16 {
        let wide = if f.element(weight) == F32 { weight } else { cast(F32, Plain::ExtF, weight) };
        weight = cast(Bf16, Plain::TruncF, wide);
    }

    // Only the largest positive mantissa rounds up to 128, and then it needs the next exponent.
    let bits = f.bits_as(weight, I32);
    let is_positive = f.compare(IntPredicate::Slt, bits, f.integer(I32, 0x7fff));
    let raised = f.apply_by(Plain::ShRU, f.select(is_positive, f.apply_by(Plain::AddI, bits, 1), bits), 7);
    let needed = f.apply_by(Plain::MaxSI, f.apply_by(Plain::And, raised, 0xff), STEP_BIAS - FLOAT_BIAS);
    let block_loops = Vec::from_iter(loops.iter().copied().filter(|&at| at != term));
    let exponent = f.reduce(&block_loops, Plain::MaxSI, needed, &[term])?;
    let inverse = f.apply(Plain::SubI, f.integer(I32, STEP_BIAS + FLOAT_BIAS), exponent);
    let scaled =
        f.apply(Plain::MulF, cast(F32, Plain::ExtF, weight), f.bits_as(f.apply_by(Plain::ShL, inverse, 23), F32));
    let bounded = [(Plain::MinNumF, 127.0), (Plain::MaxNumF, -128.0)]
        .into_iter()
        .fold(scaled, |value, (op, bound)| f.apply(op, value, f.constant(from_float(F32, bound))));
    let mantissa = f.apply_by(Plain::And, cast(I32, Plain::FPToSI, cast(F32, Plain::RoundEven, bounded)), 0xff);
    let pairs = f.map(&loops, f.cast(f.apply(Plain::Or, mantissa, f.apply_by(Plain::ShL, exponent, 8)), I16))?;
    let pairs = f.site.bitcast(pairs, 2 * if has_deep_rows { TERMS } else { WIDTH_GRANULE }, I8)?;

    let (loops, byte) = (f.loops_over(pairs), f.add_loop(Size::Fixed(WIDTH_GRANULE * BYTES)));
    let ([step, group], over) =
        (if has_deep_rows { [2, 0] } else { [0, 2] }.map(|dim| loops[dim]), [loops[1], loops[3]]);
    let table = [over[0], over[1], byte];
    let ones = weights::constant(&placing(has_deep_rows), &f.extents(&table), I8, user)?;
    let [pairs, ones] = [(pairs, &loops[..]), (ones, &table)].map(|(own, at)| f.cast(f.read(own, &f.indices(at)), I32));
    let bytes = f.reduce(&[step, group, byte], Plain::AddI, f.apply(Plain::MulI, pairs, ones), &over)?;
    let bytes = f.map(&[step, group, byte], f.cast(bytes, I8))?;
    let flat = f.site.collapse(bytes, &[Size::all_of(bytes)])?;
    f.site.expand(flat, &[[depth / TERMS, width, BYTES].map(Size::Fixed).to_vec()])
}

/// A row for each byte of a group's pairs of a mantissa and an exponent, with a one at its place among the blocks.
fn placing(has_deep_rows: bool) -> Vec<u8> {
    let row = |at: i64| {
        let (pair, is_exponent) = (at / 2, at % 2 == 1);
        let (own, term) =
            if has_deep_rows { (pair / TERMS, pair % TERMS) } else { (pair % WIDTH_GRANULE, pair / WIDTH_GRANULE) };
        let place = if is_exponent { (term == 0).then_some(own * BYTES) } else { Some(own * BYTES + 1 + term) };
        (0..WIDTH_GRANULE * BYTES).map(move |byte| u8::from(Some(byte) == place))
    };
    (0..2 * TERMS * WIDTH_GRANULE).flat_map(row).collect()
}
