//! `iree-amdaie-normalize`: leaves loads, generics and stores, with reshapes only beside the loads and stores.

use super::generalize_pack::generalize;
use super::prepare::{odd_integers, skip_idle_results, small_floats};
use super::{Runner, Unit, complex, scalar_ops};
use crate::error::Result;
use crate::mlir::{Op, Value};

const GENERALIZE: &str = "iree-codegen-decompose-softmax,convert-elementwise-to-linalg,linalg-generalize-named-ops";
const CLEAN_UP: &str = "resolve-shaped-type-result-dims,canonicalize,cse";

pub fn run(unit: &Unit) -> Result<()> {
    unit.each_function(|function| normalize(function, unit.runner))
}

fn normalize(function: Op, runner: Runner) -> Result<()> {
    let types = function.walk().into_iter().flat_map(Op::results).map(Value::r#type);
    let encoded: Vec<String> = types.filter(|of| of.has_encoding()).map(|of| of.to_string()).collect();
    // Packed bits are no layout that could be dropped. The reader refuses them.
    if encoded.iter().any(|of| of.contains("packed_storage")) {
        return Ok(());
    }
    if !encoded.is_empty() {
        runner.run(function, "iree-codegen-materialize-device-encoding")?;
    }
    let packs = function.walk().into_iter().filter(|op| matches!(op.name(), "linalg.pack" | "linalg.unpack"));
    packs.collect::<Vec<_>>().into_iter().try_for_each(generalize)?;
    small_floats::move_as_bytes(function)?;
    runner.run(function, &format!("{GENERALIZE},{CLEAN_UP}"))?;
    let is_widened = odd_integers::widen_unpacked(function)?;
    if function.walk().into_iter().filter(|&op| skip_idle_results(op)).count() > 0 || is_widened {
        runner.run(function, CLEAN_UP)?;
    }
    complex::as_integers(function, runner)?;
    function.walk().into_iter().try_for_each(scalar_ops::expand)?;
    // No reshape moves through a generic that has a constant for a subscript.
    for first in ["", "linalg-fold-unit-extent-dims,"] {
        if function.walk().into_iter().any(reshapes_between_generics) {
            runner.run(function, &format!("{first}iree-codegen-propagate-reshapes-by-expansion,{CLEAN_UP}"))?;
        }
    }
    Ok(())
}

fn reshapes_between_generics(op: Op) -> bool {
    let is_generic = |op: Op| op.name() == "linalg.generic";
    matches!(op.name(), "tensor.expand_shape" | "tensor.collapse_shape")
        && op.operand(0).ok().and_then(Value::defining_op).is_some_and(is_generic)
        && op.results().into_iter().any(|result| result.users().into_iter().any(is_generic))
}
