//! Builds the tiled nest that a plan describes.

mod buffers;
mod cores;
mod moves;

use aie_ir::nest::{Loop, Nest, Spread, Statement};
use aie_ir::{Counter, Error, Expr};

use self::buffers::Buffers;
use crate::geometry::Geometry;
use crate::graph::LoopSet;
use crate::layout::Operand;
use crate::work::{Class, Phase};
use crate::{Analysis, Plan};

/// For each loop of the work: which outer tile or refill, and which tile or step within it.
#[derive(Clone)]
struct Position {
    round: Vec<Expr>,
    tile: Vec<Expr>,
}

/// One of the loops of the reduction: the refills of a loop of the work, or the steps within a refill.
#[derive(Clone)]
struct ReductionLoop {
    index: usize,
    refills: bool,
    count: Expr,
}

struct Tiler<'a> {
    geometry: Geometry<'a>,
    buffers: Buffers,
    reduction: Vec<ReductionLoop>,
    counters: u32,
}

/// The nest that `plan` describes.
pub fn tile(analysis: &Analysis, plan: &Plan) -> Result<Nest, Error> {
    plan.check_loops(&analysis.graph, analysis.contraction.as_ref())?;
    let unmasked = analysis.layout(&plan.vector_loops, LoopSet::new())?;
    plan.check_sizes(&unmasked)?;
    let layout = analysis.layout(&plan.vector_loops, Geometry { layout: &unmasked, plan }.padded_reductions())?;
    Ok(build(Geometry { layout: &layout, plan }, analysis.macs.clone(), true))
}

/// The same for a plan of the search's own, without the data of its constants, which is slow to lay out.
pub fn outline(analysis: &Analysis, geometry: Geometry) -> Result<Nest, Error> {
    let masked = analysis.layout(&geometry.plan.vector_loops, geometry.padded_reductions())?;
    Ok(build(Geometry { layout: &masked, ..geometry }, analysis.macs.clone(), false))
}

fn build(geometry: Geometry, macs: Expr, with_constants: bool) -> Nest {
    let Geometry { layout, plan } = geometry;
    let reduction_loops = |refills: bool| {
        layout.reduced_loops().map(move |index| {
            let count = if refills { geometry.refills(index) } else { plan.tiles_per_block[index].into() };
            ReductionLoop { index, refills, count }
        })
    };
    let is_shown =
        |own: &ReductionLoop| own.count.constant() != Some(1) || layout.vector_loops.get(2) == Some(&own.index);
    let reduction = reduction_loops(true).chain(reduction_loops(false)).filter(is_shown).collect();
    let mut tiler = Tiler { geometry, buffers: Buffers::new(geometry, with_constants), reduction, counters: 0 };

    let zeros = vec![Expr::Const(0); layout.extents.len()];
    let mut position = Position { round: zeros.clone(), tile: zeros };
    let mut outer_tiles = Vec::new();
    for index in layout.loops().filter(|&index| layout.parallel[index]) {
        let outer_tile = tiler.new_loop(layout.work.graph.extents[index].clone().ceil_div(geometry.stretch(index)));
        position.round[index] = outer_tile.counter.into();
        outer_tiles.push(outer_tile);
    }
    let mut body = tiler.buffers.stage_inputs();
    body.push(Statement::Forall(Spread::OuterTiles, outer_tiles, tiler.l2_level(0, &position)));
    body.extend(tiler.buffers.unstage_outputs());
    let mut nest = Nest { buffers: tiler.buffers.all, body, macs };
    cores::index_shared_buffers(&mut nest);
    nest
}

impl Tiler<'_> {
    fn new_loop(&mut self, count: impl Into<Expr>) -> Loop {
        self.counters += 1;
        Loop { counter: Counter(self.counters - 1), count: count.into() }
    }

    /// The moves to or from host memory of the chosen operands that happen at `level`.
    fn host_moves(&mut self, level: usize, at: &Position, chosen: impl Fn(Class) -> bool) -> Vec<Statement> {
        let geometry = self.geometry;
        let is_due = |operand: &&Operand| chosen(operand.class) && geometry.buffering(operand).level == level;
        geometry.moved().filter(is_due).map(|operand| self.host_move(operand, at)).collect()
    }

    fn l2_level(&mut self, level: usize, at: &Position) -> Vec<Statement> {
        let plan = self.geometry.plan;
        let is_early = |phase: Phase| phase == Phase::Before || level < plan.tile_level();
        let mut body = self.host_moves(level, at, |class| matches!(class, Class::Side(phase) if is_early(phase)));
        body.extend(self.host_moves(level, at, Class::arrives_each_step));
        if let Some(&index) = plan.block_loops.get(level) {
            let (tiles, mut inside) = (self.new_loop(plan.tiles_per_block[index]), at.clone());
            inside.tile[index] = tiles.counter.into();
            body.push(Statement::For(tiles, self.l2_level(level + 1, &inside)));
        } else if plan.pipeline.peels() && !self.geometry.layout.has_open_end() {
            body.extend(self.reduce(0, at, Phase::Before..=Phase::After));
        } else {
            body.extend(self.on_cores(at, Phase::Before..=Phase::Before));
            body.extend(self.reduce(0, at, Phase::During..=Phase::During));
            body.extend(self.on_cores(at, Phase::After..=Phase::After));
        }
        body.extend(self.host_moves(level, at, |class| class == Class::Output));
        body
    }

    /// The reduction from its loop at `depth` inwards. Its first and last steps also run whatever else `phases` holds.
    fn reduce(&mut self, depth: usize, at: &Position, phases: std::ops::RangeInclusive<Phase>) -> Vec<Statement> {
        let mut body = Vec::new();
        if depth == self.reduction.iter().filter(|own| own.refills).count() {
            body = self.host_moves(self.geometry.plan.streamed_level(), at, |_| true);
        }
        let Some(own) = self.reduction.get(depth).cloned() else {
            body.extend(self.on_cores(at, phases));
            return body;
        };
        let moved_to = |iteration: Expr| {
            let mut position = at.clone();
            (if own.refills { &mut position.round } else { &mut position.tile })[own.index] = iteration;
            position
        };
        let (first, last) = (*phases.start() != Phase::During, *phases.end() != Phase::During);
        if own.count.constant() == Some(1) && (first || last) {
            body.extend(self.reduce(depth + 1, at, phases));
            return body;
        }
        if first {
            body.extend(self.reduce(depth + 1, at, Phase::Before..=Phase::During));
        }
        let middle_count = own.count.clone() - (i64::from(first) + i64::from(last));
        if middle_count.constant() != Some(0) {
            let middle = self.new_loop(middle_count);
            let inside = moved_to(Expr::from(middle.counter) + i64::from(first));
            body.push(Statement::For(middle, self.reduce(depth + 1, &inside, Phase::During..=Phase::During)));
        }
        if last {
            body.extend(self.reduce(depth + 1, &moved_to(own.count.clone() - 1), Phase::During..=Phase::After));
        }
        body
    }
}
