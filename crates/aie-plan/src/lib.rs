//! The search over tilings and its cost model, and the stages that need both the code generator and the array.
//!
//! [`plan`] reads a dispatch as a graph, searches its tilings, and hands on the best one that compiles. [`tile`],
//! [`lower`] and [`compile_cores`] are the stages that it tries, and that the passes then run for real.

mod cost;
mod geometry;
mod graph;
mod layout;
mod limits;
mod offload;
mod options;
mod plan;
mod search;
mod summary;
mod supply;
mod tile;
mod trial;
mod work;

use std::cell::RefCell;
use std::collections::HashMap;

use aie_arch::Tile;
use aie_array::Design;
use aie_codegen::Code;
use aie_ir::dispatch::Dispatch;
use aie_ir::nest::Nest;
use aie_ir::{Unsupported, unsupported};
pub use offload::require_profit;
pub use options::{Options, Precision, TilePipeline};
pub use plan::{Bottleneck, Buffering, Plan, Spread};
pub use summary::{Kind, Summary, summarize};

use crate::geometry::Geometry;
use crate::graph::contraction::Contraction;
use crate::graph::{Graph, LoopSet};
use crate::layout::Layout;
use crate::search::Effort;

fn analyse(dispatch: &Dispatch, options: &Options) -> Result<(Graph, Option<Contraction>), Unsupported> {
    limits::check_dispatch(dispatch)?;
    let graph = Graph::of(dispatch)?;
    let contraction = graph.as_contraction(options.precision);
    limits::check_graph(&graph, contraction.is_some())?;
    Ok(match contraction {
        Some((graph, contraction)) => (graph, Some(contraction)),
        None => (graph, None),
    })
}

/// Plans for a dispatch, best first by the cost model. Not all of them compile.
pub fn candidates(dispatch: &Dispatch, options: &Options) -> Result<Vec<Plan>, Unsupported> {
    let (graph, contraction) = analyse(dispatch, options)?;
    Ok(search::search(&graph, contraction.as_ref(), options, Effort::Quick)?
        .into_iter()
        .map(|(_, plan)| plan)
        .collect())
}

/// The best plan that compiles, with its cycles predicted from its compiled code.
pub fn plan(dispatch: &Dispatch, options: &Options) -> Result<Plan, Unsupported> {
    let choose = |effort: Effort| trial::choose(dispatch, options, effort);
    choose(Effort::Quick).or_else(|refusal| choose(Effort::Thorough).map_err(|_| refusal))
}

/// The predicted cycles of a float contraction in block floating point, if the device has that and it is not in use.
pub fn cycles_with_bfp16(dispatch: &Dispatch, options: &Options) -> Option<u64> {
    let lossy = Options { precision: Precision::Bfp16, ..options.clone() };
    let (_, contraction) = analyse(dispatch, &lossy).ok()?;
    let applies = options.device.chip().has_block_floats()
        && options.precision != Precision::Bfp16
        && contraction?.sum.is_float();
    applies.then_some(())?;
    plan(dispatch, &lossy).ok().map(|plan| plan.predicted_cycles)
}

/// The stages from tiling to routing.
pub fn place(dispatch: &Dispatch, plan: &Plan, options: &Options) -> Result<Design, Unsupported> {
    Ok(trial::Placed::new(dispatch, plan, options)?.design)
}

/// The nest that `plan` describes.
pub fn tile(dispatch: &Dispatch, plan: &Plan, options: &Options) -> Result<Nest, Unsupported> {
    let (graph, contraction) = analyse(dispatch, options)?;
    plan.check_loops(&graph, contraction.as_ref())?;
    let layout = |padded: &LoopSet| Layout::new(&graph, contraction.as_ref(), &plan.vector_loops, padded, options);
    let unmasked = layout(&LoopSet::new())?;
    plan.check_sizes(&unmasked)?;
    let layout = layout(&Geometry { layout: &unmasked, plan }.padded_reductions())?;
    Ok(tile::build(Geometry { layout: &layout, plan }, summarize(dispatch).macs))
}

/// The nest as a design, whose cores have the scratch memory that their code needs.
pub fn lower(nest: &Nest, options: &Options) -> Result<Design, Unsupported> {
    aie_array::lower(nest, options.device, |steps| {
        Ok(aie_codegen::scratch_bytes(options.device.chip(), steps, options.codegen())?.max(options.stack_size))
    })
}

/// Places a design's buffers by its kernels' use of them. Gives the bank stalls expected in one pass of a core.
pub fn assign_resources(design: &mut Design, options: &Options) -> Result<f64, Unsupported> {
    let (chip, known) = (design.device.chip(), RefCell::new(HashMap::new()));
    aie_array::assign_resources(design, &|compute| {
        let key = (
            compute.loops.clone(),
            compute.body.clone(),
            Vec::from_iter(compute.operands().map(|own| own.strides.clone())),
        );
        let load = || aie_codegen::product_load(chip, compute, options.codegen()).map(cost::cores::multiply_loop);
        known.borrow_mut().entry(key).or_insert_with(load).clone()
    })
}

/// Gives each core its machine code, and returns each distinct program with the first core that runs it.
pub fn compile_cores(design: &mut Design, options: &Options) -> Result<Vec<(Tile, Code)>, Unsupported> {
    aie_array::verify(design)?;
    if design.device.chip() != options.device.chip() {
        unsupported!("the design is for {}, but the target is {}", design.device, options.device);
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
