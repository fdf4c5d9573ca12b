//! `iree-amdaie-prepare`: what must happen before dispatches are formed.
//!
//! A dispatch sees neither its weights nor the ops that IREE puts in other dispatches. Here both are in view, and what
//! is done to a constant is done once, by IREE's constant evaluation.

mod bytes;
mod empty;
mod precision;
mod scalars;
mod sum;

use aie_ir::body::{Body, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Generic, LoopKind};
use aie_plan::Precision;

use super::Unit;
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Op, Value};

type NameTest = fn(&str) -> bool;

/// Passes that break up ops, each with the test for the names that call for it.
const DECOMPOSITIONS: [(NameTest, &str); 2] = [
    // Whole, attention is one dispatch with two products, and a dispatch on the NPU has one.
    (
        |name| name == "iree_linalg_ext.attention",
        "iree-linalg-ext-convert-attention-to-online-attention, iree-linalg-ext-decompose-attention{use-exp2=false}",
    ),
    // IREE does this a little later, too late for the zero points to become tensors here.
    (
        |name| name.starts_with("linalg.quantized_") || (name.starts_with("linalg.") && name.ends_with("_q")),
        "iree-global-opt-quantized-conv-to-conv, iree-global-opt-quantized-matmul-to-matmul",
    ),
];

pub fn run(unit: &Unit) -> Result<()> {
    // Executables that the user wrote are dispatches already.
    let functions = unit.module.children().into_iter().filter(|op| !op.name().ends_with(".executable"));
    let functions: Vec<Op> = functions.collect();
    for &function in &functions {
        empty::skip_empty_loops(function);
        for (calls_for, passes) in DECOMPOSITIONS {
            if function.walk().iter().any(|op| calls_for(op.name())) {
                unit.runner.run(function, &format!("{passes}, canonicalize"))?;
            }
        }
    }
    let on_tensors = |op: &Op| op.name().starts_with("linalg.") && op.region_count() == 1 && op.result().is_ok();
    for op in functions.into_iter().flat_map(Op::walk).filter(on_tensors).collect::<Vec<_>>() {
        match read_generic(op).ok().and_then(|generic| Some((factors(&generic)?, generic))) {
            Some((factors, generic)) if generic.body.node(factors[0]).element.is_float() => {
                let input = |&factor: &NodeId| match generic.body.node(factor).source {
                    Source::Argument(position) => Some(position),
                    _ => None,
                };
                if unit.options.plan.precision != Precision::Exact {
                    precision::round_inputs(op, &Vec::from_iter(factors.iter().filter_map(input)))?;
                }
            }
            Some((_, generic)) => bytes::keep_narrow(op, generic)?,
            None => scalars::pass_as_tensors(op)?,
        }
    }
    Ok(())
}

fn operands_of(body: &Body, id: NodeId, ops: &[Plain]) -> Option<[NodeId; 2]> {
    match &body.node(id).source {
        Source::Apply(Apply::Plain(op), operands) if ops.contains(op) => operands[..].try_into().ok(),
        _ => None,
    }
}

/// The two terms that `generic` multiplies, if it sums their products onto its only output.
fn factors(generic: &Generic<Value>) -> Option<[NodeId; 2]> {
    let (body, &[result]) = (&generic.body, &generic.body.results[..]) else { return None };
    let is_sum = |id: NodeId| body.node(id).source == Source::Argument(generic.inputs.len());
    let product = match operands_of(body, result, &[Plain::AddI, Plain::AddF])? {
        [sum, product] | [product, sum] if is_sum(sum) => product,
        _ => return None,
    };
    // Inputs that are all indexed alike, as in a variance, leave a matrix multiplier nothing to reuse.
    let reuses = generic.inputs.windows(2).any(|pair| pair[0].subscripts != pair[1].subscripts);
    let factors = operands_of(body, product, &[Plain::MulI, Plain::MulF])?;
    (reuses && generic.loops.contains(&LoopKind::Reduction)).then_some(factors)
}
