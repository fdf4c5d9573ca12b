//! Runs one of `aie-compile`'s passes between reading a function's MLIR and writing it again.

use aie_array::Design;
use aie_attention::Attention;
use aie_compile::{Action, Analysis, Notes, PASSES};
use aie_image::payload::Payload;
use aie_plan::Options;

use super::{Unit, plan};
use crate::dialect::{SCHEDULE, read_design, read_schedule, write_design, write_schedule};
use crate::dump::Dump;
use crate::error::{Result, fail};
use crate::ir::{self, json};
use crate::mlir::Op;
use crate::{cpu, native};

pub fn run(action: Action, unit: &Unit) -> Result<()> {
    let options = &unit.options.plan;
    let options_of = |function: Op| -> Result<Options> {
        let passes = function.attr(plan::PASSES).map(|_| json::get(function, plan::PASSES)).transpose()?;
        Ok(Options { passes, ..options.clone() })
    };
    match action {
        Action::Tile(tile) => unit.each_function(|function| {
            if function.attr(plan::ATTRIBUTE).is_none() {
                fail!("this function has no '{}'; run iree-amdaie-plan first", plan::ATTRIBUTE);
            }
            let plan = json::get(function, plan::ATTRIBUTE)?;
            let dispatch = ir::read_dispatch(function)?;
            function.remove_attr(plan::ATTRIBUTE);
            let usual_sizes = function.attr(plan::USUAL_SIZES).map(|_| json::get(function, plan::USUAL_SIZES));
            let options = &Options { usual_sizes: usual_sizes.transpose()?.unwrap_or_default(), ..options.clone() };
            function.remove_attr(plan::USUAL_SIZES);
            match Attention::of(&dispatch) {
                Some(attention) => write_schedule(function, &aie_attention::planned(&attention, &plan, options)?),
                None => ir::write_nest(function, &tile(&Analysis::of(&dispatch, options)?, &plan)?),
            }
        }),
        Action::Schedule(schedule) => unit.each_function(|function| {
            if !function.children_named(SCHEDULE).is_empty() {
                return Ok(());
            }
            write_schedule(function, &schedule(&ir::read_nest(function)?, options.device)?)
        }),
        Action::Lower(lower) => {
            // Tiled IR is scheduled first, so that a pipeline need not name that pass.
            let mut earlier = PASSES.iter().filter(|pass| matches!(pass.action, Action::Schedule(_)));
            earlier.try_for_each(|pass| run(pass.action, unit))?;
            unit.each_function(|function| {
                write_design(function, &lower(&read_schedule(function)?, &options_of(function)?)?)
            })
        }
        Action::Refine(refine) => unit.each_function(|function| {
            let (mut design, mut notes) = (read_design(function)?, Notes::default());
            refine(&mut design, &options_of(function)?, &mut notes)?;
            for (tile, code) in notes.programs {
                let dump = Dump::new(&unit.session, "intermediates");
                dump.core(function.symbol()?, tile, design.device.chip(), &code.assembly, code.text)?;
            }
            write_design(function, &design)
        }),
        Action::Emit(emit) => install(unit, emit),
    }
}

fn install(unit: &Unit, emit: fn(&Design, &str) -> Result<Payload, aie_ir::Error>) -> Result<()> {
    let dump = Dump::new(&unit.session, "binaries");
    let mut payloads = Vec::new();
    unit.each_function(|function| {
        let name = function.symbol()?;
        let payload = emit(&read_design(function)?, name)?;
        dump.image(&payload)?;
        payloads.push(payload);
        Ok(())
    })?;
    let Some(variant) = unit.variant else {
        fail!("iree-amdaie-emit needs a hal.executable.variant around the functions")
    };
    if let Some(hal) = unit.options.native {
        return native::install(unit, variant, hal, payloads);
    }
    cpu::install_stubs(unit, variant, payloads)
}
