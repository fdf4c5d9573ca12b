//! Positions that the caller gives, which the host reads and checks before the chain.

use std::collections::HashSet;

use aie_ir::Element;
use aie_ir::body::NodeId;

use super::or_leave;
use super::sources::is_given;
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Site, Size};
use crate::passes::prepare::formula::{Formula, is_arithmetic};

/// `IREE_STATUS_OUT_OF_RANGE`.
const OUT_OF_RANGE: i32 = 11;

/// Whether an op is a step towards a position. One that computes with floats is work of its own.
pub fn leads_to_position(op: Op) -> bool {
    let is_float = |value: &Value| value.r#type().element().is_none_or(Element::is_float);
    op.results().len() > 1 || !op.operands().iter().any(is_float)
}

/// The position as an `index` of the host's, if the caller's tensors alone give it.
pub fn given_position<'c>(formula: &Formula<'c>, position: NodeId) -> Result<Option<Size<'c>>> {
    let position = or_leave!(formula.on_host(formula.inlined(position, leads_to_position), is_given)?);
    let index = formula.site.op("index", |names| format!("arith.index_cast {} to index", names.typed(position)))?;
    Ok(Some(Size::Computed(index)))
}

/// The `tensor.extract`s that the scalars among `values` are computed from.
pub fn fetches<'c>(values: &[Value<'c>]) -> Vec<Op<'c>> {
    let (mut pending, mut seen, mut found) = (values.to_vec(), HashSet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        match value.defining_op().filter(|_| value.r#type().shape().is_none() && seen.insert(value)) {
            Some(op) if op.name() == "tensor.extract" => found.push(op),
            Some(op) if is_arithmetic(op) => pending.extend(op.operands()),
            _ => {}
        }
    }
    found
}

/// What a `tensor.extract` gives, as the host's own arithmetic, if sizes and the caller's tensors are all that it needs.
pub fn worked_out(fetch: Op) -> Result<Option<Value>> {
    let formula = Formula::before(fetch);
    let term = formula.inlined(or_leave!(formula.scalar(fetch.result()?)), leads_to_position);
    match formula.table(term, &[]).as_deref() {
        Some(&[known]) => formula.site.constant(known).map(Some),
        _ => formula.on_host(term, is_given),
    }
}

/// Makes a size that has passed through tensors one of the host's again, where it can be.
pub fn size_on_host(size: Size) -> Result<()> {
    let Size::Computed(size) = size.traced() else { return Ok(()) };
    for fetch in fetches(&[size]) {
        let old = fetch.result()?;
        worked_out(fetch)?.into_iter().for_each(|new| old.replace_uses(new));
    }
    Ok(())
}

/// The same offset, once the host has failed the call unless `size` elements from there lie within `extent`.
///
/// The size is hidden from IREE, whose VM refuses a check that it finds only late to be needless.
pub fn checked<'c>(site: Site<'c>, offset: Size<'c>, size: Size<'c>, extent: Size<'c>) -> Result<Size<'c>> {
    let offset = site.ops("index", |names| {
        let [offset, size, extent] = [offset, size, extent].map(|size| names.index(size));
        format!(
            "%count = util.optimization_barrier {size} : index
             %last = arith.subi {extent}, %count : index
             %fits = arith.cmpi ule, %count, {extent} : index
             %starts = arith.cmpi ule, {offset}, %last : index
             %inside = arith.andi %fits, %starts : i1
             %ok = arith.constant 0 : i32
             %error = arith.constant {OUT_OF_RANGE} : i32
             %status = arith.select %inside, %ok, %error : i32
             util.status.check_ok %status, \"a position lies outside the tensor that is read or written there\"
             %result = util.optimization_barrier {offset} : index"
        )
    })?;
    Ok(Size::Computed(offset))
}
