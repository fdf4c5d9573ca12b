//! Where the array meets the code generator: a core's scratch memory, its use of banks, and its code.

use std::cell::RefCell;
use std::collections::HashMap;

use aie_arch::Tile;
use aie_array::Design;
use aie_array::banks::Usage;
use aie_codegen::{Code, Load};
use aie_ir::{Error, bug};
use aie_schedule::Schedule;
use aie_tile::Options;

/// The cycles and the accesses of the part of a contraction in which banks matter.
pub fn multiply_loop(load: Load) -> Usage {
    let accesses = load.accesses.map(|count| count as f64).to_vec();
    Usage { cycles: (load.cycles - load.staging_cycles) as f64, accesses, alternates: load.alternates }
}

/// The schedule as a design, whose cores have the scratch memory that their code needs.
pub fn lower(schedule: &Schedule, options: &Options) -> Result<Design, Error> {
    aie_array::lower(schedule, |steps| {
        Ok(aie_codegen::scratch_bytes(schedule.device.chip(), steps, options.codegen())?.max(options.stack_size))
    })
}

/// Places a design's buffers by its kernels' use of them. Gives the bank stalls expected in one pass of a core.
pub fn assign_resources(design: &mut Design, options: &Options) -> Result<f64, Error> {
    let (chip, known) = (design.device.chip(), RefCell::new(HashMap::new()));
    aie_array::assign_resources(design, &|compute| {
        let key = (
            compute.loops.clone(),
            compute.body.clone(),
            Vec::from_iter(compute.operands().map(|own| own.strides.clone())),
        );
        let load = || {
            let mut usage = multiply_loop(aie_codegen::product_load(chip, compute, options.codegen())?);
            // Exponents are loaded with their mantissas.
            usage.accesses.splice(2..2, compute.inputs[2..].iter().map(|_| 0.0));
            Some(usage)
        };
        known.borrow_mut().entry(key).or_insert_with(load).clone()
    })
}

/// Gives each core its machine code, and returns each distinct program with the first core that runs it.
pub fn compile_cores(design: &mut Design, options: &Options) -> Result<Vec<(Tile, Code)>, Error> {
    aie_array::verify(design)?;
    if design.device.chip() != options.device.chip() {
        bug!("the design is for {}, but the target is {}", design.device, options.device);
    }
    let (mut positions, mut distinct) = (HashMap::new(), Vec::new());
    for index in 0..design.cores.len() {
        let program = design.program(&design.cores[index])?;
        if !positions.contains_key(&program) {
            distinct.push((
                design.cores[index].tile,
                aie_codegen::compile(&program, design.device.chip(), options.codegen())?,
            ));
            positions.insert(program.clone(), distinct.len() - 1);
        }
        design.cores[index].code = Some(distinct[positions[&program]].1.text.clone());
    }
    Ok(distinct)
}
