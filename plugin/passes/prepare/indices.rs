//! Hands a generic its loops' indices as operands, where IREE would merge those loops into one too long for a table.
//!
//! IREE merges loops that all operands take together, as a triangle's rows and columns. An operand that runs along
//! only one of them keeps it apart.

use aie_ir::Generic;
use aie_tile::graph::MAX_INDEX_EXTENT;

use super::formula::Formula;
use super::formula::site::Size;
use super::scalars::{add_input, has_extract};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::text;
use crate::mlir::{Attr, Op, Value};

pub fn pass_as_tensors(op: Op) -> Result<()> {
    let indices = op.children_named("linalg.index");
    if op.name() != "linalg.generic" || indices.is_empty() || has_extract(op) {
        return Ok(());
    }
    let Ok(generic) = read_generic(op) else { return Ok(()) };
    for index in indices {
        let at = index.get("dim", Attr::integer)? as usize;
        let Some(extent) = extent(&generic, at).filter(|_| may_grow_too_long(&generic, at)) else { continue };
        let narrow = add_input(op, Formula::before(op).count_to(extent)?, Some(at))?;
        let widen = "%index = arith.index_cast %arg0 : i32 to index";
        index.result()?.replace_uses(text::insert(index, &[narrow], widen, "%index", "index")?);
        index.erase();
    }
    Ok(())
}

fn extent<'c>(generic: &Generic<Value<'c>>, at: usize) -> Option<Size<'c>> {
    let dims = generic.operands().flat_map(|operand| Size::all_of(operand.value).into_iter().zip(&operand.subscripts));
    let sizes = dims.filter(|(_, subscript)| subscript.as_loop() == Some(at)).map(|(size, _)| size);
    sizes.min_by_key(|size| size.fixed().is_none())
}

fn may_grow_too_long(generic: &Generic<Value>, at: usize) -> bool {
    let is_alike = |&other: &usize| {
        generic.loops[other] == generic.loops[at]
            && generic.operands().all(|operand| {
                let takes = |own: usize| operand.subscripts.iter().any(|subscript| subscript.coefficients[own] != 0);
                takes(other) == takes(at)
            })
    };
    let mut merged = (0..generic.loops.len()).filter(is_alike);
    let points = merged.try_fold(1i64, |points, own| points.checked_mul(extent(generic, own)?.fixed()?));
    points.is_none_or(|points| points > MAX_INDEX_EXTENT)
}
