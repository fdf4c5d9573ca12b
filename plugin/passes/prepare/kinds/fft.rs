//! The stages of an FFT. Each is a map from the two halves of a block to their sum and their difference.

use std::f64::consts::PI;

use aie_ir::Element;
use aie_ir::body::Plain::{AddF, MulF, SubF};

use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::scalar::{self, signed};
use crate::mlir::Op;
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, from_float, is_plain};

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    or_leave!((op.name() == "iree_linalg_ext.fft" && op.operands().into_iter().all(is_plain)).then_some(()));
    let [stage, ref twiddles @ .., real, imaginary] = op.operands()[..] else { return Ok(None) };
    let half = 1 << (or_leave!(scalar::constant(stage).map(signed).filter(|stage| (1..32).contains(stage))) - 1);
    let mut groups = Vec::from_iter(Size::all_of(real).into_iter().map(|size| vec![size]));
    let length = or_leave!(groups.pop().and_then(|row| row[0].fixed()).filter(|length| length % (2 * half) == 0));
    groups.push([length / (2 * half), 2, half].map(Size::Fixed).to_vec());

    let f = &Formula::before(op);
    let loops = Vec::from_iter(groups.concat().into_iter().map(|size| f.add_loop(size)));
    let (side, within) = (loops.len() - 2, loops[loops.len() - 1]);
    let halves = |tensor| -> Result<_> {
        let (blocks, mut indices) = (f.site.expand(tensor, &groups)?, f.indices(&loops));
        Ok([0, 1].map(|own| {
            indices[side] = f.integer(Element::I64, own);
            f.read(blocks, &indices)
        }))
    };
    let ([first_real, second_real], [first_imaginary, second_imaginary]) = (halves(real)?, halves(imaginary)?);
    let twiddle = |part: usize, of: fn(f64) -> f64| match twiddles.get(part) {
        Some(&given) => Ok(f.read(given, &[f.index(within)])),
        None => {
            let value = |at: i64| from_float(f.element(first_real), of(-PI * at as f64 / half as f64));
            f.stored(&Vec::from_iter((0..half).map(value)), &[within], Element::I32)
        }
    };
    let (cosine, sine) = (twiddle(0, f64::cos)?, twiddle(1, f64::sin)?);
    let turned_real = f.apply(SubF, f.apply(MulF, cosine, second_real), f.apply(MulF, sine, second_imaginary));
    let turned_imaginary = f.apply(AddF, f.apply(MulF, cosine, second_imaginary), f.apply(MulF, sine, second_real));
    let result = |first, turned| {
        let term = f.choose(f.index(loops[side]), &[AddF, SubF].map(|op| f.apply(op, first, turned)));
        f.site.collapse(f.map(&loops, term)?, &groups).map(Some)
    };
    f.site.replace(&[result(first_real, turned_real)?, result(first_imaginary, turned_imaginary)?]).map(Some)
}
