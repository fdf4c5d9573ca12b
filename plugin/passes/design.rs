//! The stages from the tiled nest to the launch stub.

use aie_array::Design;

use super::Unit;
use crate::dialect::{read_design, write_design};
use crate::dump::Dump;
use crate::error::{Result, fail};
use crate::mlir::Op;
use crate::{cpu, ir, native};

pub fn lower_to_aie(unit: &Unit) -> Result<()> {
    unit.each_function(|function| {
        write_design(function, &aie_plan::lower(&ir::read_nest(function)?, &unit.options.plan)?)
    })
}

pub fn assign_resources(unit: &Unit) -> Result<()> {
    update(unit, |_, design| Ok(aie_plan::assign_resources(design, &unit.options.plan).map(drop)?))
}

pub fn route_flows(unit: &Unit) -> Result<()> {
    update(unit, |_, design| Ok(aie_array::route(design)?))
}

pub fn compile_cores(unit: &Unit) -> Result<()> {
    let dump = Dump::new(&unit.session, "intermediates");
    update(unit, |function, design| {
        for (tile, code) in aie_plan::compile_cores(design, &unit.options.plan)? {
            dump.core(function.symbol()?, tile, design.device.chip(), &code.assembly, code.text)?;
        }
        Ok(())
    })
}

pub fn emit(unit: &Unit) -> Result<()> {
    let dump = Dump::new(&unit.session, "binaries");
    let mut payloads = Vec::new();
    unit.each_function(|function| {
        let name = function.symbol()?;
        let payload = aie_array::emit(&read_design(function)?, name)?;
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
    let stubs: Vec<_> = payloads.iter().map(|payload| (payload.name.clone(), payload.to_bytes())).collect();
    cpu::install_stubs(unit, variant, &stubs)
}

fn update(unit: &Unit, change: impl Fn(Op, &mut Design) -> Result<()>) -> Result<()> {
    unit.each_function(|function| {
        let mut design = read_design(function)?;
        change(function, &mut design)?;
        write_design(function, &design)
    })
}
