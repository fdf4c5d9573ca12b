//! Keeps a small constant out of a dispatch that slices it at run time. A DMA can do that only to a binding.

use super::formula::site::{Site, Span};
use crate::error::Result;
use crate::mlir::Op;

/// IREE's default for `--iree-flow-inline-constants-max-byte-length`.
const INLINED_BYTES: i64 = 256;

pub fn keep_bound(op: Op) -> Result<()> {
    let is_fixed = |span: &Span| [span.offset, span.size, span.step].iter().all(|own| own.fixed().is_some());
    if op.name() != "tensor.extract_slice" || Span::read(op).is_none_or(|spans| spans.iter().all(is_fixed)) {
        return Ok(());
    }
    let (whole, of) = (op.operand(0)?, op.operand(0)?.r#type());
    let bits =
        of.shape().unwrap_or_default().into_iter().product::<i64>() * of.element().map_or(8, |own| own.stored_bits());
    if whole.owner().name() == "arith.constant" && bits <= 8 * INLINED_BYTES {
        op.set_operand(0, Site(op).op(of, |names| format!("util.optimization_barrier {}", names.typed(whole)))?);
    }
    Ok(())
}
