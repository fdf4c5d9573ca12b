//! `iree-amdaie-prepare`: what must happen before dispatches are formed.
//!
//! A dispatch sees neither its weights nor the ops that IREE puts in other dispatches. Here both are in view, and what
//! is done to a constant is done once, by IREE's constant evaluation.

mod bytes;
mod constants;
mod empty;
mod flatten;
pub mod formula;
mod fusion;
mod indices;
mod kinds;
mod layout;
mod named;
mod narrow;
pub mod odd_integers;
mod oversize;
pub mod precision;
mod regions;
mod rows;
mod scalars;
pub mod small_floats;
mod split;
mod storage;
mod subbyte;
mod sum;
pub mod widen;
mod workgroups;

use aie_ir::Generic;
use aie_ir::body::{NodeId, Source};
use aie_plan::{Options, Precision};
pub use kinds::{loose_ops, skip_idle_results};

use super::{Unit, complex, scalar_ops};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Op, Passes, Value};

type Test = fn(Op) -> bool;

/// Passes that break up ops, each with the test for the ops that call for it.
const DECOMPOSITIONS: [(Test, &str); 2] = [
    // IREE does this a little later, too late for the zero points to become tensors here.
    (
        |op| {
            op.name().strip_prefix("linalg.").is_some_and(|name| name.starts_with("quantized_") || name.ends_with("_q"))
        },
        "iree-global-opt-quantized-conv-to-conv, iree-global-opt-quantized-matmul-to-matmul",
    ),
    (rows::is_long_softmax, "iree-codegen-decompose-softmax"),
];

pub fn run(unit: &Unit) -> Result<()> {
    // Executables that the user wrote are dispatches already.
    let functions = unit.module.children().into_iter().filter(|op| !op.name().ends_with(".executable"));
    let functions: Vec<Op> = functions.collect();
    let fast = unit.options.plan.precision == Precision::Fast;
    for &function in &functions {
        regions::open_unfit(function, unit)?;
        empty::skip_empty_loops(function);
        subbyte::unpack_bits(function)?;
        complex::gather_integers(function, unit.runner)?;
        fusion::join_attention(unit, function)?;
        for (calls_for, passes) in DECOMPOSITIONS {
            if function.walk().into_iter().any(calls_for) {
                unit.runner.run(function, &format!("{passes}, canonicalize"))?;
            }
        }
        narrow::keep_weights_narrow(function, fast)?;
        layout::run(unit, function)?;
        kinds::rewrite(function, unit)?;
        scalars::round_sizes_on_host(function)?;
    }
    let structured: Vec<Op> = functions.iter().copied().flat_map(Op::walk).filter(is_open).collect();
    functions.iter().copied().flat_map(open).try_for_each(scalars::pass_as_tensors)?;
    structured.iter().copied().try_for_each(rows::keep_apart)?;
    for op in structured.into_iter().filter(|op| op.result().is_ok()) {
        match read_generic(op).ok().and_then(|generic| Some((factors(&generic)?, generic))) {
            Some((factors, generic)) if generic.body.node(factors[0]).element.is_float() => {
                let input = |&factor: &NodeId| match generic.body.node(factor).source {
                    Source::Argument(position) => Some(position),
                    _ => None,
                };
                if unit.options.plan.precision != Precision::Exact {
                    precision::round_inputs(op, &generic, &Vec::from_iter(factors.iter().filter_map(input)), fast)?;
                }
            }
            Some((factors, generic)) => bytes::keep_narrow(op, generic, factors)?,
            None => {}
        }
    }
    functions.iter().try_for_each(|&function| fusion::join_norms(unit, function))?;
    let cores = cores(&unit.options.plan);
    if precision::may_pack(&unit.options.plan) {
        for &function in &functions {
            let (is_alone, is_whole) = (kinds::is_alone(function), |op: &Op| !split::is_due(*op, cores));
            open(function).into_iter().filter(is_whole).try_for_each(|op| precision::pack_weights(op, is_alone))?;
        }
    }
    functions.iter().copied().try_for_each(kinds::turn_weights)?;
    functions.into_iter().flat_map(open).try_for_each(|op| split::split(op, cores))
}

/// IREE does this itself, unless a flag has it keep pads for its dispatches. The host's one copy or the shims then make
/// the border, which no DMA could while it reads windows.
pub fn before_fusion(function: Op) -> Result<()> {
    match loose_ops(function).into_iter().any(|op| op.name() == "tensor.pad") {
        true => Passes::run_apart(function, "iree-dispatch-creation-tensor-pad-to-tensor-insert-slice, canonicalize"),
        false => Ok(()),
    }
}

/// What must wait until IREE has made generics of all ops, and has fused its maps.
pub fn after_fusion(function: Op, options: &Options) -> Result<()> {
    named::generalize_small_types(function)?;
    small_floats::as_integers(function)?;
    loose_ops(function).into_iter().try_for_each(subbyte::compute_on_bytes)?;
    loose_ops(function).into_iter().try_for_each(subbyte::widen_odd_bytes)?;
    // A reduction can be read only with the ops that a body has, and its rewrite may bring others.
    let expand = || open(function).into_iter().flat_map(Op::children).try_for_each(scalar_ops::expand);
    expand()?;
    loose_ops(function).into_iter().try_for_each(kinds::spell_reduction)?;
    expand()?;
    loose_ops(function).into_iter().try_for_each(scalars::generalize_wide_fill)?;
    loose_ops(function).into_iter().try_for_each(kinds::spell_elements)?;
    loose_ops(function).into_iter().try_for_each(constants::keep_bound)?;
    open(function).into_iter().try_for_each(scalars::pass_as_tensors)?;
    open(function).into_iter().try_for_each(|op| flatten::split_merged(op, cores(options)))?;
    function
        .walk()
        .into_iter()
        .filter(is_open)
        .collect::<Vec<_>>()
        .into_iter()
        .try_for_each(indices::pass_as_tensors)?;
    open(function).into_iter().try_for_each(|op| oversize::part(op, options))
}

fn cores(options: &Options) -> i64 {
    i64::from(options.device.rows() * options.device.columns())
}

fn is_open(&op: &Op) -> bool {
    rows::is_structured(op) && !layout::is_in_dispatch(op)
}

/// The structured ops with one result that are in no dispatch yet.
fn open(function: Op) -> Vec<Op> {
    function.walk().into_iter().filter(|op| is_open(op) && op.result().is_ok()).collect()
}

/// The factors of a contraction that is worth a matrix multiplier.
fn factors(generic: &Generic<Value>) -> Option<[NodeId; 2]> {
    // Inputs that are all indexed alike, as in a covariance, leave it nothing to reuse.
    let reuses = generic.inputs.windows(2).any(|pair| pair[0].subscripts != pair[1].subscripts);
    generic.factors(0).filter(|_| reuses && generic.outputs.len() == 1)
}
