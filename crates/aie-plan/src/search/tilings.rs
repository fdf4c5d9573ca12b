//! Every way to share and tile the work among the cores, in the order in which the search tries to feed them.

use std::collections::VecDeque;
use std::rc::Rc;

use aie_ir::{Error, Expr};
use aie_tile::geometry::Geometry;
use aie_tile::graph::contraction::Contraction;
use aie_tile::graph::{Graph, LoopSet};
use aie_tile::layout::Layout;
use aie_tile::{Analysis, Options, Plan};

use super::{cores, memory, refine};
use crate::cost::cores::CoreCost;
use crate::cost::{Cost, Traffic, overhead, short_run_factor};

pub fn all(analysis: &Analysis) -> Result<Vec<(Rc<Layout>, Plan)>, Error> {
    let choices = vector_loop_choices(&analysis.graph, analysis.contraction.as_ref());
    let mut layouts =
        choices.iter().map(|loops| analysis.layout(loops, LoopSet::new())).collect::<Result<Vec<_>, _>>()?;
    // Nothing rearranges elements within a byte.
    layouts.retain(|layout| layout.operands.iter().all(|own| own.element_bits >= 8 || !(own.relaid || own.crosswise)));
    // Vectors along a window's loops bring each element to a core once for each tap.
    let has_boxes = |layout: &Rc<Layout>| {
        let along = layout.vector_loops[0];
        layout.operands.iter().any(|own| own.boxed) && 4 * layout.extents[along] >= layout.granule[along]
    };
    if layouts.iter().any(has_boxes) {
        layouts.retain(has_boxes);
    }
    let mut tilings = Vec::new();
    for layout in layouts {
        tilings.extend(cores::tilings(&layout, &analysis.options)?.into_iter().map(|plan| (layout.clone(), plan)));
    }
    Ok(tilings)
}

/// Three measures take turns. The cores alone say what is best if the memory tiles can hide the DRAM, and plain
/// streaming if they cannot.
pub fn best_first(tilings: Vec<(Rc<Layout>, Plan)>, options: &Options) -> VecDeque<(Rc<Layout>, Plan)> {
    let measures = |(layout, plan): &(Rc<Layout>, Plan)| {
        let mut streamed = memory::streaming(layout, plan);
        refine::share_windows(layout, &mut streamed, options);
        let geometry = Geometry { layout, plan: &streamed };
        let (core, overhead) = (CoreCost::new(geometry, options.device.chip(), false), overhead(geometry, options));
        let streaming = Cost::new(geometry, options, core, &Traffic::guess(geometry, options)).rough_cycles();
        let alone = core.total(geometry);
        [alone, alone + streaming / 4.0, streaming].map(|rank| rank * short_run_factor(geometry) + overhead)
    };
    let ranks: Vec<[f64; 3]> = tilings.iter().map(measures).collect();
    let orders = [0, 1, 2].map(|measure| {
        let mut order: Vec<usize> = (0..ranks.len()).collect();
        order.sort_by(|&a, &b| ranks[a][measure].total_cmp(&ranks[b][measure]));
        order
    });
    let mut tilings: Vec<_> = tilings.into_iter().map(Some).collect();
    let in_turn = (0..ranks.len()).flat_map(|position| orders.iter().map(move |order| order[position]));
    in_turn.filter_map(|at| tilings[at].take()).collect()
}

fn vector_loop_choices(graph: &Graph, contraction: Option<&Contraction>) -> Vec<Vec<usize>> {
    let Some(contraction) = contraction else { return (0..graph.extents.len()).map(|index| vec![index]).collect() };
    // Packed codes can be cut only along their own rows, however short those are.
    let is_row_of_codes = |index: &usize| {
        let mut packed = graph.values.iter().filter(|value| value.element.stored_bits() < 8);
        packed.any(|value| value.strides.get(index).and_then(Expr::constant) == Some(1))
    };
    // A loop much shorter than another of its role, such as a convolution's window, would be mostly padding.
    let long = |loops: &LoopSet| {
        // A dynamic extent beside a static one may well be a batch of one.
        let fixed = loops.iter().filter_map(|&index| graph.extents[index].constant()).max().filter(|&most| most >= 4);
        let extent = |&index: &usize| graph.extents[index].constant().or(fixed).unwrap_or(i64::MAX).min(32);
        let longest = loops.iter().map(extent).max().unwrap_or(0);
        loops.iter().filter(|index| 2 * extent(index) > longest || is_row_of_codes(index)).copied().collect::<Vec<_>>()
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
