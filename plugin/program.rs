//! What the plugin does to the whole program between IREE's own passes.
//!
//! The plugin interface has no place for a pass after preprocessing, and none at all in a compilation that is resumed
//! later than that. But the context reports each pass that it is about to run.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::ir::json;
use crate::mlir::{Op, Passes};
use crate::options::Options;
use crate::passes::{self, chain};
use crate::session::Session;
use crate::{flags, report, summary, target};

/// Carries the flags of a compilation that stops before its devices have targets to record them in.
const FLAGS: &str = "amdaie.flags";

pub fn before_pass(session: &Session, pass: &str, program: Op) -> Result<()> {
    let resumed: Option<BTreeMap<String, String>> = json::get_text(program, FLAGS)?;
    session.resume_with(resumed.unwrap_or_default());
    let settings = || session.settings();
    match pass {
        "iree-sanitize-module-names" | "iree-abi-wrap-entry-points" if settings().shape_the_image() => {
            json::set_text(program, FLAGS, &settings().recorded())?;
        }
        passes::PREPARE => program.remove_attr(FLAGS),
        "iree-util-fixed-point-iterator" if has_scattered_initializers(program) && target::has_backend(program) => {
            Passes::run_apart(program, "iree-util-combine-initializers")?;
        }
        "iree-verify-input-legality" if target::has_backend(program) => {
            if settings().get(flags::PRECISION) == "fast" {
                passes::narrow_intermediates(program)?;
            }
            passes::widen_intermediates(program)?;
        }
        "iree-hal-conversion" if target::has_backend(program) => {
            chain::chain(program, settings().get(flags::CHAIN) == "true")?;
            let whole = json::take_text(program, report::ATTRIBUTE)?.expect("chaining leaves one");
            summary::line(&whole).into_iter().for_each(|line| eprintln!("{line}"));
            session.report.finish(whole, &settings())?;
        }
        "iree-vm-conversion" if !session.report.end() && !settings().get(flags::REPORT).is_empty() => {
            log::warn!("--{} writes nothing: this compilation starts after its dispatches are placed", flags::REPORT);
        }
        _ => {}
    }
    Ok(())
}

/// Each packed weight leaves a few, and each costs IREE's passes a set-up. IREE joins them once it has formed dispatches.
fn has_scattered_initializers(program: Op) -> bool {
    let has_dispatches = program.children().iter().any(|op| op.name().ends_with(".executable"));
    program.children_named("util.initializer").len() > 1 && !has_dispatches
}

pub fn before_nested_pass(session: &Session, pass: &[u8], function: Op) -> Result<()> {
    let is_ours = || function.ancestors().last().is_some_and(target::has_backend);
    match pass {
        b"iree-dispatch-creation-fusion-preprocessing" if is_ours() => passes::before_fusion(function)?,
        // IREE splits a reduction to give a GPU more workgroups. The planner takes a whole one in steps.
        b"iree-dispatch-creation-form-split-reduction-dispatches" if is_ours() => {
            function.walk().into_iter().for_each(|op| op.remove_attr("iree_linalg_ext.split_reduction"));
        }
        b"iree-dispatch-creation-form-scalar-dispatches" if is_ours() => {
            passes::after_fusion(function, &Options::parse(&session.settings())?.plan)?;
        }
        b"iree-stream-schedule-concurrency" if is_ours() => passes::keep_order(function),
        _ => {}
    }
    Ok(())
}
