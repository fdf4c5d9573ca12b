//! Parts a reduction from the ops that read its row again, where a core could not hold that row.
//!
//! IREE makes a softmax or a norm one dispatch, for which a core keeps a whole row. Apart, each reduction and the map
//! after them take the row in steps, however long it is.

use aie_ir::{Expr, Generic, LoopKind};

use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::text::{self, Text, list};
use crate::mlir::{Attr, DYNAMIC, Op, Value};

/// A core holds a row of this many bytes three times: as it comes, between two reductions, and as it leaves.
const MAX_ROW_BYTES: i64 = 16 << 10;
/// The ops between a norm's sum and its use: a mean, an epsilon, a root, and reshapes.
const MAX_DISTANCE: usize = 8;

/// Whether the op is a softmax that must be broken up for [`keep_apart`]. Its exponentials are kept in f32.
pub fn is_long_softmax(op: Op) -> bool {
    let length =
        || op.operand(0).ok()?.r#type().shape()?.get(op.attr("dimension").and_then(Attr::integer)? as usize).copied();
    op.name() == "linalg.softmax" && length().is_some_and(|length| length == DYNAMIC || length > MAX_ROW_BYTES / 4)
}

/// The results of a long reduction that a later op broadcasts.
pub fn reread_results(op: Op) -> impl Iterator<Item = Value> {
    let is_long = read_generic(op).is_ok_and(|generic| has_long_rows(&generic) && !generic.is_contraction());
    op.results().into_iter().filter(move |&result| is_long && is_broadcast(result, MAX_DISTANCE))
}

/// Puts a barrier, which IREE does not fuse across, after each of those.
pub fn keep_apart(op: Op) -> Result<()> {
    for result in reread_results(op) {
        for user in result.users().into_iter().filter(|&user| is_structured(user) || is_reshape(user)) {
            user.replace_operand(result, behind_barrier(result, user)?);
        }
    }
    Ok(())
}

pub fn is_structured(op: Op) -> bool {
    op.name().starts_with("linalg.") && op.region_count() == 1
}

fn is_reshape(op: Op) -> bool {
    matches!(op.name(), "tensor.expand_shape" | "tensor.collapse_shape" | "tensor.cast")
}

fn has_long_rows(generic: &Generic<Value>) -> bool {
    let is_reduced = |index: usize| generic.loops[index] == LoopKind::Reduction;
    generic.inputs.iter().any(|input| {
        let (of, subscripts) = (input.value.r#type(), input.subscripts.iter());
        let sizes = of.shape().unwrap_or_default().into_iter().zip(subscripts);
        let mut row = sizes.filter(|(_, subscript)| subscript.as_loop().is_some_and(is_reduced)).map(|(size, _)| size);
        let element_bytes = of.element().map_or(1, |element| element.bytes());
        let bytes = row.try_fold(element_bytes, |bytes, size| bytes.checked_mul(size).filter(|_| size != DYNAMIC));
        bytes.is_none_or(|bytes| bytes > MAX_ROW_BYTES)
    })
}

/// Whether an op reads each element many times, perhaps after some that work on it element by element.
fn is_broadcast(value: Value, distance: usize) -> bool {
    value.users().into_iter().any(|user| {
        let goes_on = || distance > 0 && user.results().into_iter().any(|result| is_broadcast(result, distance - 1));
        if is_reshape(user) {
            return goes_on();
        }
        let Some(generic) = Some(user).filter(|&user| is_structured(user)).and_then(|user| read_generic(user).ok())
        else {
            return false;
        };
        let varies = |index: usize| {
            let own = generic.inputs.iter().filter(|input| input.value == value);
            own.flat_map(|input| &input.subscripts).any(|subscript| subscript.coefficients[index] != 0)
        };
        !(0..generic.loops.len()).all(varies) || goes_on()
    })
}

pub fn behind_barrier<'c>(tensor: Value<'c>, user: Op<'c>) -> Result<Value<'c>> {
    let (mut text, of) = (Text::new(None), tensor.r#type());
    let dynamic = (0..).zip(of.shape().unwrap_or_default()).filter(|&(_, size)| size == DYNAMIC);
    let sizes = list(dynamic.map(|(dim, _)| {
        let dim = text.index(&Expr::Const(dim));
        text.define(format!("tensor.dim %arg0, {dim} : {of}"))
    }));
    let sizes = if sizes.is_empty() { sizes } else { format!("{{{sizes}}}") };
    let result = text.define(format!("iree_tensor_ext.compute_barrier.end %arg0 : {of}{sizes} -> {of}"));
    text::insert(user, &[tensor], &text.finish(), &result, of)
}
