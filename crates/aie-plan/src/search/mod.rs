//! The search over plans, in two rounds: how the cores share and tile the work, then what the memory tiles hold.

mod chains;
mod cores;
mod grids;
mod memory;
mod refine;

use aie_ir::{Unsupported, unsupported};

use self::chains::{Allowance, have_room};
use crate::cost::cores::CoreCost;
use crate::cost::{Cost, overhead};
use crate::geometry::Geometry;
use crate::graph::contraction::Contraction;
use crate::graph::{Graph, LoopSet};
use crate::layout::Layout;
use crate::{Options, Plan};

/// Three measures take turns to send this many tilings on to the second round, until enough of them can be fed.
const TILINGS_EACH: usize = 16;
const TURNS: usize = 16;
const TILINGS_FED: usize = 48;
/// The ways of feeding one tiling that are kept.
const HOLDINGS_EACH: usize = 4;
const REFINEMENTS_EACH: usize = 2;
/// The plans whose launches the cost model plays out.
const PLAYED: usize = 80;

/// Plans for the work, best first.
pub fn search(graph: &Graph, contraction: Option<&Contraction>, options: &Options) -> Result<Vec<Plan>, Unsupported> {
    let layouts = vector_loop_choices(graph, contraction)
        .iter()
        .map(|vector_loops| Layout::new(graph, contraction, vector_loops, &LoopSet::new(), options))
        .collect::<Result<Vec<_>, _>>()?;
    let mut plans = Vec::new();
    for allowance in chains::ALLOWANCES {
        if plans.is_empty() {
            plans = ranked(&layouts, options, allowance)?;
        }
    }
    if plans.is_empty() {
        match options.memory_tile.filter(|_| contraction.is_some()) {
            Some([m, n, k]) => unsupported!(
                "block {m}x{n}x{k} does not fit a memory tile of {}; drop --iree-amdaie-memory-tile to let the planner choose",
                options.device
            ),
            None if options.stack_size > 0 => unsupported!(
                "no tile of the work fits a core of {} beside a stack of {} bytes; lower --iree-amdaie-stack-size",
                options.device,
                options.stack_size
            ),
            None => unsupported!("no tile of the work fits the memory of a core of {}", options.device),
        }
    }
    Ok(plans)
}

fn ranked(layouts: &[Layout], options: &Options, allowance: Allowance) -> Result<Vec<Plan>, Unsupported> {
    let chip = options.device.chip();
    let (mut held, mut fed) = (Vec::new(), 0);
    for (layout, tiling) in best_tilings(layouts, options, allowance)? {
        let fits = |plan: &Plan| {
            let geometry = Geometry { layout, plan };
            let refills = layout.reduced_loops().map(|index| geometry.rounds(index)).product();
            geometry.fits_memory_tile() && have_room(geometry, refills, allowance)
        };
        let mut holdings = memory::holdings(layout, &tiling, options)?.into_iter().peekable();
        let mut plans = Vec::from_iter(holdings.peek().cloned().filter(fits));
        for holding in holdings {
            plans.extend(refine::refinements(layout, holding, options).into_iter().filter(fits).take(REFINEMENTS_EACH));
        }
        if plans.is_empty() {
            continue;
        }
        fed += 1;
        if fed > TILINGS_FED {
            break;
        }
        let core = CoreCost::new(Geometry { layout, plan: &tiling }, chip, true);
        let priced = |plan: Plan| {
            let geometry = Geometry { layout, plan: &plan };
            (Cost::new(geometry, chip, core).rough_cycles() + overhead(geometry, options), layout, core, plan)
        };
        let mut own: Vec<_> = plans.into_iter().map(priced).collect();
        // Near twins fail their trials alike, so the plainest way to feed each tiling stays as a last resort.
        let plainest = own.remove(0);
        own.sort_by(|a, b| a.0.total_cmp(&b.0));
        own.truncate(HOLDINGS_EACH);
        held.extend(own.into_iter().map(|own| (own, false)).chain([(plainest, true)]));
    }
    held.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));

    let mut ranked: Vec<(f64, Plan)> = Vec::new();
    for (position, ((_, layout, core, plan), is_plainest)) in held.into_iter().enumerate() {
        if position < PLAYED || is_plainest {
            let geometry = Geometry { layout, plan: &plan };
            let cost = Cost::new(geometry, chip, core);
            let (cycles, bottleneck) = (cost.cycles(), cost.bottleneck());
            ranked.push((
                cycles + overhead(geometry, options),
                Plan { predicted_cycles: cycles as u64, bottleneck, ..plan },
            ));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, plan)| plan).collect())
}

/// The cores alone say what is best if the memory tiles can hide the DRAM, and plain streaming if they cannot.
fn best_tilings<'a>(
    layouts: &'a [Layout],
    options: &Options,
    allowance: Allowance,
) -> Result<Vec<(&'a Layout, Plan)>, Unsupported> {
    let chip = options.device.chip();
    let mut tilings = Vec::new();
    for layout in layouts {
        for plan in cores::tilings(layout, options)? {
            let geometry = Geometry { layout, plan: &plan };
            if !have_room(geometry, 1, allowance) {
                continue;
            }
            let (core, mut streamed) = (CoreCost::new(geometry, chip, false), memory::streaming(layout, &plan));
            refine::share_windows(layout, &mut streamed, options);
            refine::pool(layout, &mut streamed, &refine::CLASSES, options);
            let penalty = overhead(Geometry { layout, plan: &streamed }, options);
            let streaming = Cost::new(Geometry { layout, plan: &streamed }, chip, core).rough_cycles();
            let alone = core.total(geometry);
            tilings.push(([alone, alone + streaming / 4.0, streaming].map(|rank| rank + penalty), layout, plan));
        }
    }
    let mut best = Vec::new();
    for measure in (0..3).cycle().take(3 * TURNS) {
        tilings.sort_by(|a, b| a.0[measure].total_cmp(&b.0[measure]));
        best.extend(tilings.drain(..tilings.len().min(TILINGS_EACH)).map(|(_, layout, plan)| (layout, plan)));
    }
    Ok(best)
}

fn vector_loop_choices(graph: &Graph, contraction: Option<&Contraction>) -> Vec<Vec<usize>> {
    let Some(contraction) = contraction else { return (0..graph.extents.len()).map(|index| vec![index]).collect() };
    // A loop much shorter than another of its role, such as a convolution's window, would be mostly padding.
    let long = |loops: &LoopSet| {
        let extent = |&index: &usize| graph.extents[index].constant().unwrap_or(i64::MAX).min(32);
        let longest = loops.iter().map(extent).max().unwrap_or(0);
        loops.iter().filter(|index| 2 * extent(index) > longest).copied().collect::<Vec<_>>()
    };
    let [left, right] = [long(&contraction.own_loops[0]), long(&contraction.own_loops[1])];
    let mut choices = Vec::new();
    for k in long(&contraction.depth_loops) {
        for (&m, &n) in left.iter().flat_map(|m| right.iter().map(move |n| (m, n))) {
            choices.extend([vec![m, n, k], vec![n, m, k]]);
        }
    }
    choices
}
