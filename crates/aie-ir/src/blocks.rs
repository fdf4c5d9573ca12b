//! Block floating point (bfp16) as it lies in memory: a byte for an exponent, then a byte for each of eight mantissas.
//!
//! A generic reads a tensor of such blocks twice, once for the mantissas and once for the exponents. Its body says what
//! they mean, so the same IR runs on a CPU.

use crate::body::{Body, NodeId, Op, Plain, Source};
use crate::{Element, Scalar};

pub const TERMS: i64 = 8;
pub const BYTES: i64 = TERMS + 1;
/// A micro tile has as many blocks as a block has terms.
pub const TILE_BYTES: i64 = TERMS * BYTES;
/// What a tile of blocks must be a multiple of, along its reduced loop and along its own. It is then whole lines of a
/// core's memory, and a pair of micro tiles spans three.
pub const DEPTH_GRANULE: i64 = 32;
pub const WIDTH_GRANULE: i64 = 16;

const FRACTION_BITS: u64 = 23;
/// A mantissa has six bits after the point.
const MANTISSA_STEP: f32 = 1.0 / 64.0;

/// The f32 that two bytes stand for.
pub fn decode(body: &mut Body, [mantissa, exponent]: [NodeId; 2]) -> NodeId {
    use Element::{F32, I32};
    let shift = body.constant(Scalar { element: I32, bits: FRACTION_BITS });
    let step = body.constant(Scalar { element: F32, bits: MANTISSA_STEP.to_bits().into() });
    let mut apply = |element, op, operands: &[NodeId]| body.apply(element, Op::Plain(op), operands);
    let wide = apply(I32, Plain::ExtUI, &[exponent]);
    let field = apply(I32, Plain::ShL, &[wide, shift]);
    let power = apply(F32, Plain::Bitcast, &[field]);
    let steps = apply(F32, Plain::SIToFP, &[mantissa]);
    let fraction = apply(F32, Plain::MulF, &[steps, step]);
    apply(F32, Plain::MulF, &[fraction, power])
}

/// The operands that hold the mantissa and the exponent, if a node is their [`decode`]d value, as it is or cast.
pub fn operands(body: &Body, id: NodeId) -> Option<[usize; 2]> {
    let of = |id: NodeId, wanted: Plain| match &body.node(id).source {
        Source::Apply(Op::Plain(op), operands) if *op == wanted => Some(operands.as_slice()),
        _ => None,
    };
    if let Some(&[cast]) = of(id, Plain::ExtF).or(of(id, Plain::TruncF)) {
        return operands(body, cast);
    }
    let &[fraction, power] = of(id, Plain::MulF)? else { return None };
    let (&[steps, step], &[field]) = (of(fraction, Plain::MulF)?, of(power, Plain::Bitcast)?) else { return None };
    let &[wide, shift] = of(field, Plain::ShL)? else { return None };
    let byte = |id: NodeId, cast: Plain| match body.node(*of(id, cast)?.first()?) {
        &crate::body::Node { element: Element::I8, source: Source::Argument(position) } => Some(position),
        _ => None,
    };
    let are_constants = body.node(shift).source == Source::Constant(FRACTION_BITS)
        && body.node(step).source == Source::Constant(MANTISSA_STEP.to_bits().into());
    (are_constants && body.node(id).element == Element::F32).then_some(())?;
    Some([byte(steps, Plain::SIToFP)?, byte(wide, Plain::ExtUI)?])
}

/// The block that a core makes of bf16 values, given as their bits. Denormals count as zero.
pub fn encode(values: [u16; TERMS as usize]) -> [u8; BYTES as usize] {
    let exponents = values.map(|bits| i32::from(bits >> 7 & 0xff));
    let mantissas = |shared: i32| {
        std::array::from_fn::<i32, { TERMS as usize }, _>(|at| {
            let magnitude = if exponents[at] == 0 { 0 } else { i32::from(values[at] & 0x7f | 0x80) };
            let shift = (1 + shared - exponents[at]).min(16);
            let rounded = (magnitude + (1 << (shift - 1)) - 1 + (magnitude >> shift & 1)) >> shift;
            if values[at] >> 15 == 1 { -rounded } else { rounded }
        })
    };
    let largest = exponents.into_iter().fold(0, i32::max);
    let (shared, mantissas) = match mantissas(largest) {
        overflown if overflown.contains(&128) => (largest + 1, mantissas(largest + 1)),
        fitting => (largest, fitting),
    };
    std::array::from_fn(|at| if at == 0 { shared.min(255) as u8 } else { mantissas[at - 1] as u8 })
}
