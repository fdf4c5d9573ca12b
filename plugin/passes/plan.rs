//! `iree-amdaie-plan`: decides where each entry point runs, and reports it.

use aie_ir::Expr;
use aie_plan::{Kind, Plan};

use super::Unit;
use crate::error::{Error, Result};
use crate::ir::{self, json};
use crate::mlir::Op;
use crate::report::{Entry, Placement};
use crate::target::ExecutableTarget;
use crate::uses::Use;
use crate::{cpu, dialect, flags};

pub const ATTRIBUTE: &str = "amdaie.plan";
/// Holds [`aie_plan::Options::passes`], against which the code generator weighs the size of the code.
pub const PASSES: &str = "amdaie.passes";
/// Holds [`aie_plan::Options::usual_sizes`], without which the plan would be read in other layouts.
pub const USUAL_SIZES: &str = "amdaie.usual_sizes";

const WORTHWHILE_GAIN: f64 = 1.1;

struct Decision<'c> {
    function: Op<'c>,
    calls: usize,
    kind: Kind,
    macs: Option<i64>,
    /// The error is the reason for the CPU.
    plan: Result<Plan>,
    passes: Option<u32>,
    usual_sizes: Vec<i64>,
    bfp16_cycles: Option<u64>,
}

pub fn keep_source(unit: &Unit) -> Result<()> {
    if let Some(variant) = unit.variant {
        unit.session.keep_source(variant, unit.module);
    }
    Ok(())
}

pub fn run(unit: &Unit) -> Result<()> {
    let source = unit.variant.and_then(|variant| unit.session.take_source(variant));
    unit.variant.map_or(Ok(()), cpu::refuse_sibling)?;
    let is_lowered =
        |op: &Op| [dialect::SCHEDULE, dialect::DEVICE].contains(&op.name()) || op.attr("amdaie.depth").is_some();
    if let Some(lowered) = unit.module.walk().into_iter().find(is_lowered) {
        return Err(lowered.error("this dispatch is tiled already; iree-amdaie-plan comes before that"));
    }

    let uses =
        unit.variant.and_then(Op::parent).map(|executable| unit.session.uses.take(executable)).unwrap_or_default();
    let use_of = |function: Op| function.symbol().ok().and_then(|name| uses.get(name)).cloned().unwrap_or_default();
    let decisions: Vec<_> =
        unit.functions().into_iter().map(|function| decide(function, use_of(function), unit)).collect::<Result<_>>()?;
    let refused = decisions.iter().find(|decision| decision.plan.is_err()).map(|decision| decision.function);
    let entries = decisions.iter().map(|decision| entry(unit, decision, refused)).collect::<Result<_>>()?;
    let program = unit.variant.and_then(|variant| variant.parent()?.parent()).filter(|_| unit.session.is_active());
    unit.session.report.record(entries, unit.variant, program, &unit.settings)?;

    if let (Some(variant), true) = (unit.variant, refused.is_some() && unit.options.cpu_fallback) {
        return cpu::fall_back(unit, variant, source);
    }
    for Decision { function, plan, passes, usual_sizes, .. } in decisions {
        let name = function.symbol()?;
        let plan = plan.map_err(|mut reason| {
            reason.message = format!("{name} cannot run on the NPU: {}", reason.message);
            reason.at(function)
        })?;
        json::set(function, ATTRIBUTE, &plan)?;
        passes.map_or(Ok(()), |passes| json::set(function, PASSES, &passes))?;
        if !usual_sizes.is_empty() {
            json::set(function, USUAL_SIZES, &usual_sizes)?;
        }
    }
    unit.variant.map_or(Ok(()), |variant| record_flags(unit, variant))
}

fn decide<'c>(function: Op<'c>, used: Use, unit: &Unit) -> Result<Decision<'c>> {
    Ok(match ir::read_dispatch(function) {
        Ok(dispatch) => {
            let summary = aie_plan::summarize(&dispatch);
            let usual = |size: &Expr| size.evaluate(&used.usual_constants, &[]);
            let usual_sizes = aie_plan::dynamic_sizes(&dispatch).map(usual).collect::<Option<_>>().unwrap_or_default();
            let options = aie_plan::Options { switches: used.takes_turns, usual_sizes, ..unit.options.plan.clone() };
            let plan = aie_plan::plan(&dispatch, &options).and_then(|plan| match unit.options.only_profitable {
                true => aie_plan::require_profit(&dispatch, &plan, &options).map(|()| plan),
                false => Ok(plan),
            });
            if let Err(aie_ir::Error::Bug(cause)) = &plan {
                return Err(Error::internal(cause).at(function));
            }
            let passes = plan.as_ref().ok().and_then(|plan| aie_plan::passes(&dispatch, plan, &options));
            let plan = plan.map_err(Into::into);
            // This is a second search, which only the report needs.
            let is_reported = !unit.settings.get(flags::REPORT).is_empty();
            let bfp16_cycles = is_reported.then(|| aie_plan::cycles_with_bfp16(&dispatch, &options)).transpose();
            let bfp16_cycles = bfp16_cycles.map_err(|cause| Error::internal(cause).at(function))?.flatten();
            Decision {
                function,
                calls: used.calls,
                kind: summary.kind,
                macs: summary.macs.constant(),
                plan,
                passes,
                usual_sizes: options.usual_sizes,
                bfp16_cycles,
            }
        }
        Err(reason) => Decision {
            function,
            calls: used.calls,
            kind: unread_kind(function),
            macs: None,
            plan: Err(reason),
            passes: None,
            usual_sizes: Vec::new(),
            bfp16_cycles: None,
        },
    })
}

/// The kind of a dispatch that the reader refuses, from the operations in it.
fn unread_kind(function: Op) -> Kind {
    let ops = function.walk();
    let has = |names: &[&str]| ops.iter().any(|op| names.contains(&op.name()));
    let generics = || ops.iter().filter(|op| op.name() == "linalg.generic");
    let reductions = || {
        generics().filter(|op| op.attr("iterator_types").is_some_and(|kinds| kinds.to_string().contains("reduction")))
    };
    let multiplies = |op: &Op| op.children().iter().any(|op| ["arith.mulf", "arith.muli"].contains(&op.name()));
    let is_opaque = |op: &Op| op.name().starts_with("iree_linalg_ext.") || op.name().starts_with("scf.");
    if reductions().any(|op| op.operands().len() > 2 && multiplies(op)) {
        Kind::Contraction
    } else if has(&["tensor.extract", "iree_linalg_ext.gather"]) {
        Kind::Gather
    } else if ops.iter().any(is_opaque) {
        Kind::Other
    } else if reductions().next().is_some() {
        Kind::Reduction
    } else if generics().any(|op| op.children().len() > 1) {
        Kind::Map
    } else {
        Kind::Copy
    }
}

/// One entry point that is `refused` takes the others of its executable to the CPU with it.
fn entry(unit: &Unit, decision: &Decision, refused: Option<Op>) -> Result<Entry> {
    let (plan, reason) = match (&decision.plan, refused) {
        (Err(reason), _) => (None, Some(reason.message.clone())),
        (Ok(_), Some(other)) => (None, Some(format!("it shares an executable with {}", other.symbol()?))),
        (Ok(plan), None) => (Some(plan.clone()), None),
    };
    let name = decision.function.symbol()?;
    let gain =
        plan.as_ref().zip(decision.bfp16_cycles).map(|(plan, lossy)| plan.predicted_cycles as f64 / lossy as f64);
    let hint = |gain: f64| {
        format!("--iree-amdaie-precision=bfp16 would make this {gain:.1} times as fast (modelled), with errors near 1%")
    };
    Ok(Entry {
        name: name.into(),
        kind: decision.kind,
        placement: if plan.is_some() { Placement::Npu } else { Placement::Cpu },
        reason,
        macs: decision.macs,
        calls: decision.calls,
        predicted_cycles: plan.as_ref().map(|plan| plan.predicted_cycles),
        bfp16_predicted_cycles: decision.bfp16_cycles,
        hint: gain.filter(|&gain| gain >= WORTHWHILE_GAIN).map(hint),
        device: unit.options.plan.device.to_string(),
        plan,
        staged_bytes: None,
        executable: unit.variant.and_then(Op::parent).map_or(Ok(""), Op::symbol)?.into(),
    })
}

/// A plan holds only under the flags that it was made with, so the later stages find them in the target.
fn record_flags(unit: &Unit, variant: Op) -> Result<()> {
    let mut target = ExecutableTarget::of(variant)?;
    target.configuration.extend(unit.settings.recorded());
    variant.set_attr("target", target.to_attr(variant.context())?);
    Ok(())
}
