//! What the cores do between the memory tiles' moves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use aie_ir::body::Body;
use aie_ir::dispatch::dense_strides;
use aie_ir::nest::{BufferId, Home, Interval, Loop, Nest, Spread, Statement, View};
use aie_ir::{Dim, Expr, Generic, LoopKind, Subscript};

use super::buffers::{core_packing, core_windows};
use super::{Position, Tiler};
use crate::layout::Operand;
use crate::work::{Action, Class, Operation, Phase};

/// A loop of a generic: a loop of the work, outside or inside the micro tile.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Outer(usize),
    Micro(usize),
}

/// The sum of `terms`, each of which has a factor, in a generic whose loops are `parts`.
fn subscript(parts: &[Part], terms: &[(Part, i64)]) -> Subscript {
    let coefficient = |part: &Part| terms.iter().find(|term| term.0 == *part).map_or(0, |term| term.1);
    Subscript { coefficients: parts.iter().map(coefficient).collect(), constant: 0 }
}

impl Tiler<'_> {
    /// A loop over the cores that runs the operations of `phases`, after the memory tiles get the epilogue's operands.
    pub(super) fn on_cores(&mut self, at: &Position, phases: RangeInclusive<Phase>) -> Vec<Statement> {
        let geometry = self.geometry;
        let is_late = |class: Class| class == Class::Side(Phase::After) && phases.contains(&Phase::After);
        let mut statements = self.host_moves(geometry.plan.tile_level(), at, is_late);
        let loops = vec![self.new_loop(geometry.plan.rows.count), self.new_loop(geometry.plan.columns.count)];
        let (row, column) = (Expr::from(loops[0].counter), Expr::from(loops[1].counter));
        let moves = |chosen: &dyn Fn(Class) -> bool| {
            let operands = geometry.moved().filter(|operand| chosen(operand.class));
            operands.map(|operand| self.core_move(operand, at, &row, &column)).collect::<Vec<_>>()
        };
        let mut body = Vec::new();
        for phase in [Phase::Before, Phase::During, Phase::After].into_iter().filter(|phase| phases.contains(phase)) {
            let streams = |class: Class| class.arrives_each_step() && phase == Phase::During;
            body.extend(moves(&|class| class == Class::Side(phase) || streams(class)));
            let operations = geometry.layout.work.operations.iter().filter(|operation| operation.phase == phase);
            body.extend(operations.map(|operation| self.operation(operation)));
            body.extend(moves(&|class| class == Class::Output && phase == Phase::After));
        }
        statements.push(Statement::Forall(Spread::Cores, loops, body));
        statements
    }

    fn operand(&self, value: usize) -> &Operand {
        let operands = &self.geometry.layout.operands;
        operands.iter().find(|operand| operand.value == value).expect("every value of an operation is an operand")
    }

    fn operation(&self, operation: &Operation) -> Statement {
        let layout = self.geometry.layout;
        let result = self.operand(operation.outputs[0]);
        let (body, micro) = match &operation.action {
            Action::Fill(scalar) => return Statement::Fill(self.core_view(result), *scalar),
            Action::Multiply(body) => (body, layout.vector_loops.clone()),
            Action::Compute(body) => (body, result.micro.iter().map(|&(index, _)| index).collect()),
        };
        let operands = || operation.inputs.iter().chain(&operation.outputs).map(|&value| self.operand(value));
        if self.geometry.core_box(result).is_some() {
            return self.on_boxes(operation, body);
        }
        let mut outer: Vec<usize> =
            layout.loops().filter(|index| operands().any(|own| own.axes.contains(index))).collect();
        // A map follows its result's order; a sum has its vector loops innermost.
        let is_map = outer.len() == result.axes.len();
        let last = if is_map { &result.core_order } else { &layout.vector_loops };
        outer.sort_by_key(|index| last.iter().position(|own| own == index));

        let parts: Vec<Part> = outer.into_iter().map(Part::Outer).chain(micro.into_iter().map(Part::Micro)).collect();
        let kind = |&(Part::Outer(index) | Part::Micro(index)): &Part| {
            if result.axes.contains(&index) { LoopKind::Parallel } else { LoopKind::Reduction }
        };
        let access = |&value: &usize| self.access(self.operand(value), &parts);
        let exponents = operands().filter(|own| own.in_blocks).map(|own| {
            let mut bytes = self.access(own, &parts);
            bytes.subscripts[2] = subscript(&parts, &[]);
            bytes
        });
        Statement::Generic(Generic {
            loops: parts.iter().map(kind).collect(),
            inputs: operation.inputs.iter().map(access).chain(exponents).collect(),
            outputs: operation.outputs.iter().map(access).collect(),
            body: body.clone(),
        })
    }

    /// A core's tile as an operand of a generic whose loops are `parts`. Of blocks, it takes the mantissas.
    fn access(&self, operand: &Operand, parts: &[Part]) -> aie_ir::Operand<View> {
        let only = |part: Part| subscript(parts, &[(part, 1)]);
        if let Some(window) = core_windows(self.geometry, operand) {
            let intervals = window.iter().map(|dim| Interval::range(0, dim.size.clone())).collect();
            let subscripts = operand.axes.iter().map(|&index| only(Part::Outer(index))).collect();
            let value = View { window: Some(window), intervals, ..self.core_view(operand) };
            return aie_ir::Operand { value, subscripts };
        }
        let depth = operand.in_blocks.then(|| operand.axes[0]);
        let outer = |&index: &usize| match operand.micro.is_empty() && depth != Some(index) {
            true => subscript(
                parts,
                &[(Part::Outer(index), self.geometry.layout.micro_size(index)), (Part::Micro(index), 1)],
            ),
            false => only(Part::Outer(index)),
        };
        let mut subscripts = Vec::from_iter(operand.core_order.iter().map(outer));
        subscripts.extend(operand.widened.then(|| subscript(parts, &[])));
        subscripts.extend(depth.map(|depth| Subscript { constant: 1, ..only(Part::Micro(depth)) }));
        subscripts.extend(operand.micro.iter().map(|&(index, _)| only(Part::Micro(index))));
        // A transposed tile's last dimension is its inner tile, with an outer dimension of one.
        if operand.micro.is_empty() && core_packing(self.geometry, operand).is_some() {
            subscripts.insert(subscripts.len() - 1, subscript(parts, &[]));
        }
        aie_ir::Operand { value: self.core_view(operand), subscripts }
    }

    /// A map between boxes of one shape, which takes each element once and not once for each window.
    fn on_boxes(&self, operation: &Operation, body: &Body) -> Statement {
        let rank = self.core_view(self.operand(operation.outputs[0])).intervals.len();
        let access = |&value: &usize| aie_ir::Operand {
            value: self.core_view(self.operand(value)),
            subscripts: (0..rank).map(|index| Subscript::of_loop(index, rank)).collect(),
        };
        Statement::Generic(Generic {
            loops: vec![LoopKind::Parallel; rank],
            inputs: operation.inputs.iter().map(access).collect(),
            outputs: operation.outputs.iter().map(access).collect(),
            body: body.clone(),
        })
    }
}

/// Calls `visit` with each view in each loop over the cores, and that loop's row and column.
fn for_each_core_view(statements: &mut [Statement], cores: &[Loop], visit: &mut impl FnMut(&mut View, &[Loop])) {
    for statement in statements {
        let views: Vec<&mut View> = match statement {
            Statement::Forall(Spread::Cores, loops, body) => {
                for_each_core_view(body, loops, visit);
                continue;
            }
            Statement::For(_, body) | Statement::Forall(_, _, body) => {
                for_each_core_view(body, cores, visit);
                continue;
            }
            Statement::Move(own) => vec![&mut own.source, &mut own.target],
            Statement::Fill(view, _) => vec![view],
            Statement::Generic(own) => {
                own.inputs.iter_mut().chain(&mut own.outputs).map(|operand| &mut operand.value).collect()
            }
        };
        for view in views.into_iter().filter(|_| !cores.is_empty()) {
            visit(view, cores);
        }
    }
}

/// Gives leading `[row, column]` dimensions to each core buffer that outlives a loop over the cores.
pub fn index_shared_buffers(nest: &mut Nest) {
    let mut users: BTreeMap<BufferId, (BTreeSet<_>, Vec<Expr>)> = BTreeMap::new();
    for_each_core_view(&mut nest.body, &[], &mut |view, cores| {
        let (loops, counts) = users.entry(view.buffer).or_default();
        loops.insert(cores[0].counter);
        *counts = cores.iter().map(|own| own.count.clone()).collect();
    });
    users.retain(|id, (loops, _)| loops.len() > 1 && matches!(nest.buffers[id.0].home, Home::Core { .. }));
    for (id, (_, counts)) in &users {
        nest.buffers[id.0].shape.splice(..0, counts.iter().cloned());
    }
    for_each_core_view(&mut nest.body, &[], &mut |view, cores| {
        if users.contains_key(&view.buffer) {
            view.intervals.splice(..0, cores.iter().map(|own| Interval::at(own.counter)));
            if let Some(window) = &mut view.window {
                let strides = dense_strides(&nest.buffers[view.buffer.0].shape);
                window.splice(
                    ..0,
                    cores.iter().zip(strides).map(|(own, stride)| Dim { size: own.count.clone(), stride }),
                );
            }
        }
    });
}
