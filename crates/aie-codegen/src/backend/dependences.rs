//! States a loop body as a modulo scheduling problem.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aie_isa::Reg;

use super::modulo::{Edge, Lifetime, Local, Moment, Problem, Task};
use super::pools::Pools;
use crate::kernel::footprint::{Cell, Effect, Ordering};
use crate::kernel::{Op, Routine, Variable};
use crate::machine::leaf_units;

/// `locals` are the variables of this loop alone, with the registers that are free for each.
pub fn problem(routine: &Routine, ops: &[Op], locals: &[(Variable, Vec<Reg>)], observed: &BTreeSet<Cell>) -> Problem {
    let pools = Pools::new(locals.iter().flat_map(|(_, candidates)| leaf_units(candidates)));
    let mut units: HashMap<usize, usize> = HashMap::new();
    let mut number = |&unit: &usize| {
        let next = units.len();
        *units.entry(unit).or_insert(next)
    };
    let local = |(_, candidates): &(Variable, Vec<Reg>)| Local {
        candidates: candidates.iter().map(|reg| reg.units().iter().map(&mut number).collect()).collect(),
        pools: leaf_units(candidates).iter().map(|units| pools.holding(units)).collect(),
    };
    let mut problem = Problem {
        locals: locals.iter().map(local).collect(),
        unit_count: units.len(),
        capacities: pools.capacities(),
        gaps: routine.dma_banks.iter().map(|&bank| routine.machine.bank_resource(bank)).collect(),
        gap_period: routine.machine.target.dma_period,
        ..Problem::default()
    };
    // An operation reads before it writes.
    let mut events: BTreeMap<Cell, Vec<(usize, Effect, bool)>> = BTreeMap::new();
    for (task, op) in ops.iter().enumerate() {
        for read in &op.footprint.reads {
            events.entry(read.cell).or_default().push((task, *read, false));
        }
        for write in &op.footprint.writes {
            if matches!(write.cell, Cell::Leaf(..)) || observed.contains(&write.cell) {
                events.entry(write.cell).or_default().push((task, *write, true));
            }
        }
    }
    let mut producers = vec![BTreeSet::new(); ops.len()];
    for (&cell, events) in &events {
        for (position, &(task, write, _)) in events.iter().enumerate().filter(|(_, event)| event.2) {
            let next = (position + 1..=position + events.len())
                .map(|index| (events[index % events.len()], (index / events.len()) as i32));
            let mut reads: Vec<(usize, Effect, i32)> = Vec::new();
            for ((to, effect, is_write), distance) in next {
                if !is_write {
                    problem.edges.push(Edge { from: task, to, distance, latency: write.latency_to(&effect) });
                    reads.push((to, effect, distance));
                    continue;
                }
                problem.edges.push(Edge { from: task, to, distance, latency: write.stage - effect.stage + 1 });
                for &(from, read, earlier) in &reads {
                    let latency = read.clearance_to(&effect);
                    problem.edges.push(Edge { from, to, distance: distance - earlier, latency });
                }
                break;
            }
            let Cell::Leaf(variable, leaf) = cell else { continue };
            if routine.info(variable).is_vector {
                reads.iter().filter(|read| read.2 == 0).for_each(|read| _ = producers[read.0].insert((variable, task)));
            }
            if let Ok(local) = locals.binary_search_by_key(&variable, |local| local.0) {
                let end =
                    |&(task, read, distance): &(usize, Effect, i32)| Moment { task, cycle: read.holds(), distance };
                let landing = Moment { task, cycle: write.lands(), distance: 0 };
                let landed = Moment { cycle: write.stage + 1, ..landing };
                let (start, ends) = match reads.as_slice() {
                    [] if is_sink(routine, ops, variable) => (landed, vec![landed]),
                    // A read that overtakes an unused result looks like a mistake to a checker, so none may.
                    [] => (Moment { cycle: 1, ..landing }, vec![landed]),
                    reads => (landing, reads.iter().map(end).collect()),
                };
                problem.lifetimes.push(Lifetime { local, leaves: vec![leaf.into()], start, ends });
            }
        }
    }
    add_memory_edges(ops, &mut problem.edges);
    // An operation on a FIFO does not wait for itself.
    problem.edges.retain(|edge| edge.from != edge.to || edge.distance > 0);

    problem.edges.sort_unstable_by_key(|edge| (edge.from, edge.to, edge.distance, -edge.latency));
    problem.edges.dedup_by_key(|edge| (edge.from, edge.to, edge.distance));
    for (op, producers) in ops.iter().zip(&producers) {
        let inputs: BTreeSet<_> = producers.iter().map(|&(variable, _)| variable).collect();
        let stores = matches!(op.footprint.ordering, Ordering::Memory { stores: true, .. });
        let feeder = !stores && inputs.len() < 2 && producers.iter().all(|&(_, task)| problem.tasks[task].feeder);
        problem.tasks.push(Task { choices: op.footprint.choices.clone(), feeder });
    }
    problem.simplify();
    problem
}

/// Whether a variable only takes unused results, in the one register that they can go to. Nothing else gets that one.
pub fn is_sink(routine: &Routine, ops: &[Op], variable: Variable) -> bool {
    let mut reads = ops.iter().flat_map(|op| &op.footprint.reads);
    routine.info(variable).candidates.len() == 1 && reads.all(|read| read.cell.variable() != Some(variable))
}

fn add_memory_edges(ops: &[Op], edges: &mut Vec<Edge>) {
    let accesses = || {
        ops.iter().enumerate().filter_map(|(task, op)| match op.footprint.ordering {
            Ordering::Memory { touch, .. } => Some((task, &op.footprint, touch)),
            _ => None,
        })
    };
    for (from, earlier, touch) in accesses() {
        for (to, later, _) in accesses() {
            let Some(latency) = earlier.wait_of(later) else { continue };
            let distance = if from < to { Some(0) } else { touch.revisit };
            edges.extend(distance.map(|distance| Edge { from, to, distance: distance.min(1 << 10) as i32, latency }));
        }
    }
}
