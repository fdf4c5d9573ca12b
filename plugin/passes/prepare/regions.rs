//! Opens each dispatch of the user's that none on the NPU could hold, so that it can be rewritten.

use std::collections::HashSet;

use aie_plan::Options;

use super::formula::site::{Site, Size};
use super::formula::{Formula, Statement};
use super::oversize::{MAX_CYCLES, MAX_OPERANDS, cycles};
use super::{rows, subbyte, workgroups};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Op, Value};
use crate::passes::Unit;
use crate::target::{BACKEND, count_in};

const AFFINITY: &str = "stream.affinity";

pub fn open_unfit(function: Op, unit: &Unit) -> Result<()> {
    let is_formed = |op: &Op| op.name().starts_with("flow.dispatch") && may_run_here(*op);
    let (options, mut has_slices) = (&unit.options.plan, false);
    // Those within another come first.
    for dispatch in Vec::from_iter(function.walk().into_iter().filter(is_formed)).into_iter().rev() {
        if dispatch.name() == "flow.dispatch.region" && is_unfit(dispatch, dispatch, options) {
            keep_on_device(dispatch)?;
            open(dispatch);
        } else if let Some(body) = workgroups::body_of(dispatch).filter(|&body| is_unfit(dispatch, body, options)) {
            keep_on_device(dispatch)?;
            workgroups::open(dispatch, body)?;
            has_slices = true;
        }
    }
    if has_slices { unit.runner.run(function, "resolve-shaped-type-result-dims, canonicalize, cse") } else { Ok(()) }
}

fn may_run_here(dispatch: Op) -> bool {
    let Some(affinity) = dispatch.attr(AFFINITY).map(|own| own.to_string()) else { return true };
    let is_chosen = |device: &Op| device.symbol().is_ok_and(|name| affinity.contains(&format!("<@{name}>")));
    let mut globals = dispatch.ancestors().flat_map(|around| around.children_named("util.global"));
    let targets = globals.find(is_chosen).and_then(|device| device.attr("initial_value"));
    targets.is_some_and(|own| count_in(&own.to_string(), BACKEND) > 0)
}

/// Ops without an affinity run where their inputs are.
fn keep_on_device(dispatch: Op) -> Result<()> {
    let Some(affinity) = dispatch.attr(AFFINITY) else { return Ok(()) };
    for input in inputs(dispatch) {
        let moved = Site(dispatch).op(input.r#type(), |names| {
            format!("flow.tensor.transfer {} : {} to {affinity}", names.of(input), names.shaped(input))
        })?;
        dispatch.walk().into_iter().for_each(|op| op.replace_operand(input, moved));
    }
    Ok(())
}

fn inputs<'c>(dispatch: Op<'c>) -> Vec<Value<'c>> {
    let (inside, mut seen) = (dispatch.walk(), HashSet::new());
    let tensors = inside.iter().flat_map(|op| op.operands()).filter(is_tensor);
    tensors.filter(|own| !inside.contains(&own.owner()) && seen.insert(*own)).collect()
}

fn is_unfit(dispatch: Op, body: Op, options: &Options) -> bool {
    let ops = body.children();
    let structured = ops.iter().copied().filter(|&op| rows::is_structured(op));
    let (products, others): (Vec<_>, Vec<_>) =
        structured.filter_map(|op| read_generic(op).ok()).partition(|own| own.is_contraction());
    let is_attention = products.len() > 1 && !body.children_named("linalg.softmax").is_empty();
    inputs(dispatch).len() + dispatch.results().len() > MAX_OPERANDS
        || others.iter().map(|own| cycles(&own.body, options)).sum::<f64>() > MAX_CYCLES
        || is_attention
        || ops.into_iter().any(needs_rewrite)
}

fn is_tensor(value: &Value) -> bool {
    value.r#type().shape().is_some()
}

fn needs_rewrite(op: Op) -> bool {
    let is_beside = |other: Op| other.shares_block_with(op) && rows::is_structured(other);
    match op.name() {
        _ if op.results().is_empty() => false,
        "affine.apply" | "affine.min" | "affine.max" | "tensor.dim" => false,
        "tensor.empty" | "tensor.cast" | "linalg.fill" => false,
        "linalg.pack" => op.operands().len() > 2,
        "linalg.softmax" => rows::is_long_softmax(op),
        // These become strides beside a load or a store.
        "tensor.extract_slice" | "tensor.expand_shape" | "tensor.collapse_shape" => {
            let stores = |user: Op| user.results().is_empty() && op.name() != "tensor.extract_slice";
            is_beside(op.operands()[0].owner()) && !op.results()[0].users().into_iter().all(stores)
        }
        _ if rows::is_structured(op) => !is_plain(op),
        name => !["arith.", "math.", "flow.dispatch.", "stream.binding.", "iree_tensor_ext."]
            .iter()
            .any(|own| name.starts_with(own)),
    }
}

/// Whether DMAs can follow a structured op's operands, and lanes can take its terms in any order.
fn is_plain(op: Op) -> bool {
    if read_generic(op).is_err() || rows::reread_results(op).next().is_some() || subbyte::needs_bytes(op) {
        return false;
    }
    let f = Formula::before(op);
    let is_plain = |own: &Statement| {
        let is_busy = |at: &usize| f.loops_of(&[own.term]).contains(at) || f.extent(*at) == Size::Fixed(1);
        (own.over.is_empty() || f.fold(own).is_some())
            && own.over.iter().all(is_busy)
            && f.only_walks(&[own.term])
            && f.counted_loops(own.term).is_empty()
    };
    f.statements(op).is_none_or(|all| all.iter().all(is_plain))
}

fn open(region: Op) {
    // Any later block counts the workgroups.
    let mut ops = region.blocks().first().map(|block| block.ops()).unwrap_or_default();
    let Some(ends) = ops.pop().filter(|end| end.name() == "flow.return").map(Op::operands) else { return };
    ops.into_iter().for_each(|op| op.move_before(region));
    region.results().into_iter().zip(ends).for_each(|(result, end)| result.replace_uses(end));
    region.erase();
}
