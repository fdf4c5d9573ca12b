//! Keeps chosen variables on the stack: each use reloads one and each assignment stores it. Constants are made again.

use std::collections::{BTreeSet, HashMap};

use aie_ir::{Error, does_not_fit};
use aie_isa::Addressing;
use aie_isa::names::common::mnemonic::{LDA, ST, VLDA, VST};
use aie_isa::names::common::register::SP;

use super::liveness::{Liveness, Range};
use super::pools::Pools;
use crate::kernel::footprint::{Cell, Effect};
use crate::kernel::{Item, Op, Operand, Routine, Touch, Variable};
use crate::machine::{UnitSet, leaf_units};

/// No kernel has this many operands.
const STACK_REGION: u8 = u8::MAX;
/// The bytes set aside for scalars, once a frame is this large.
const SCALAR_ROOM: u32 = 512;
/// A kernel and the main program share the stack pointer, so a deep frame leaves these bytes to the latter's scalars.
const MAIN_ROOM: std::ops::Range<u32> = 1536..1792;

/// For each variable that can be spilled, how much room that gains for the work that it costs.
fn merits(routine: &Routine, liveness: &Liveness) -> HashMap<Variable, u64> {
    let mut totals: HashMap<Variable, (u64, u64)> = HashMap::new();
    for range in &liveness.ranges {
        if let Cell::Leaf(variable, _) = range.cell {
            let (length, weight) = totals.entry(variable).or_default();
            *length += (range.end - range.start + 1) as u64;
            *weight += u64::from(range.weight);
        }
    }
    let merit = |(variable, (length, weight)): (Variable, (u64, u64))| {
        let info = routine.info(variable);
        let scale = if info.constant.is_some() { 1 << 12 } else { 1 << 10 };
        let leaves = info.candidates[0].leaves();
        let is_uniform = leaves.iter().all(|leaf| leaf.bits() == leaves[0].bits());
        (is_uniform && !info.is_reload).then_some((variable, length * scale / weight))
    };
    totals.into_iter().filter_map(merit).collect()
}

/// The one of `variables` that is best spilled.
pub fn victim_among(routine: &Routine, liveness: &Liveness, variables: &[Variable]) -> Option<Variable> {
    let merits = merits(routine, liveness);
    variables.iter().filter_map(|variable| Some((merits.get(variable)?, *variable))).max().map(|best| best.1)
}

/// Variables without which no pool overflows when operations run one at a time.
pub fn victims(routine: &Routine, liveness: &Liveness) -> BTreeSet<Variable> {
    let leaves: Vec<Vec<UnitSet>> = routine.variables.iter().map(|info| leaf_units(&info.candidates)).collect();
    let (pools, merits) = (Pools::new(leaves.iter().flatten().copied()), merits(routine, liveness));
    let mut ranges: Vec<&Range> = liveness.ranges.iter().collect();
    ranges.sort_by_key(|range| range.start);
    let capacities = pools.capacities();
    let mut live: Vec<Vec<&Range>> = vec![Vec::new(); capacities.len()];
    let mut victims = BTreeSet::new();
    for range in ranges {
        for pool in pools.holding(&range.cell.units(&leaves)) {
            let live = &mut live[pool];
            if live.iter().any(|other| other.cell == range.cell && other.end >= range.end) {
                continue;
            }
            live.retain(|other| other.cell != range.cell);
            live.push(range);
            live.retain(|other| {
                other.end >= range.start && other.cell.variable().is_none_or(|v| !victims.contains(&v))
            });
            if live.len() as i32 > capacities[pool] {
                let candidates = live.iter().filter_map(|other| other.cell.variable());
                victims.extend(candidates.filter_map(|v| Some((merits.get(&v)?, v))).max().map(|best| best.1));
            }
        }
    }
    victims
}

struct Spiller<'a> {
    routine: &'a mut Routine,
    /// How far below the stack pointer each spilled variable starts.
    slots: HashMap<Variable, i64>,
    written: BTreeSet<Cell>,
}

/// The part of the stack that a routine has taken so far.
pub struct Frame {
    pub bytes: u32,
    /// Room near the stack pointer, beyond which a scalar load does not reach.
    scalars: std::ops::Range<u32>,
    /// What another routine may use.
    gap: std::ops::Range<u32>,
}

impl Frame {
    pub fn of_kernel() -> Frame {
        Frame { bytes: 0, scalars: 0..0, gap: MAIN_ROOM }
    }

    /// For a main program whose kernels take this many bytes.
    pub fn of_main(kernel_bytes: u32) -> Frame {
        match kernel_bytes <= MAIN_ROOM.start {
            true => Frame { bytes: kernel_bytes, scalars: 0..0, gap: 0..0 },
            false => Frame { bytes: kernel_bytes, scalars: MAIN_ROOM, gap: 0..0 },
        }
    }

    /// How far below the stack pointer a new slot starts.
    fn slot(&mut self, bytes: u32, is_vector: bool) -> u32 {
        if is_vector && self.bytes >= SCALAR_ROOM && self.scalars.end == 0 {
            let end = self.grow(|taken| taken + SCALAR_ROOM);
            self.scalars = end - SCALAR_ROOM..end;
        }
        let after = |taken: u32| (taken + bytes).next_multiple_of(bytes.next_power_of_two().min(64));
        if is_vector || after(self.scalars.start) > self.scalars.end {
            return self.grow(after);
        }
        self.scalars.start = after(self.scalars.start);
        self.scalars.start
    }

    fn grow(&mut self, after: impl Fn(u32) -> u32) -> u32 {
        let meets_gap = self.bytes < self.gap.end && after(self.bytes) > self.gap.start;
        self.bytes = after(if meets_gap { self.gap.end } else { self.bytes });
        self.bytes
    }
}

/// Spills `victims` to new slots of the frame.
pub fn spill(routine: &mut Routine, victims: &BTreeSet<Variable>, frame: &mut Frame) -> Result<(), Error> {
    let writes = Item::ops(&routine.items).into_iter().flat_map(|op| &op.footprint.writes);
    let written: BTreeSet<Cell> =
        writes.map(|write| write.cell).chain(routine.parameters.iter().map(|&p| Cell::Leaf(p, 0))).collect();
    let mut slots = HashMap::new();
    for &victim in victims {
        let info = routine.info(victim);
        let leaves =
            (0..victim.leaves()).rfind(|&leaf| written.contains(&Cell::Leaf(victim, leaf))).map_or(1, |last| last + 1);
        let bytes = info.candidates[0].leaves()[0].bits().div_ceil(32) * 4 * u32::from(leaves);
        slots.insert(victim, if info.constant.is_none() { frame.slot(bytes, info.is_vector).into() } else { 0 });
    }
    let old_items = std::mem::take(&mut routine.items);
    let mut spiller = Spiller { routine, slots, written };
    let mut ops = Vec::new();
    for position in 0..spiller.routine.parameters.len() {
        let parameter = spiller.routine.parameters[position];
        if victims.contains(&parameter) {
            let carrier = spiller.carrier(parameter);
            spiller.routine.parameters[position] = carrier;
            spiller.transfer(parameter, carrier, &[0], true, &mut ops)?;
        }
    }
    let items = spiller.rewrite_items(old_items)?;
    routine.items = ops.into_iter().map(Item::Op).chain(items).collect();
    Ok(())
}

impl Spiller<'_> {
    fn carrier(&mut self, victim: Variable) -> Variable {
        let carrier = self.routine.add_variable(self.routine.info(victim).candidates.clone());
        self.routine.variables[carrier.index()].is_reload = true;
        carrier
    }

    /// Stores or loads those pieces of a variable that hold any of `leaves`.
    fn transfer(
        &mut self,
        victim: Variable,
        carrier: Variable,
        leaves: &[u8],
        store: bool,
        ops: &mut Vec<Op>,
    ) -> Result<(), Error> {
        let info = self.routine.info(victim);
        if let Some(value) = info.constant {
            if !store && !leaves.is_empty() {
                ops.push(self.routine.assignment(carrier.into(), value)?);
            }
            return Ok(());
        }
        let machine = self.routine.machine;
        let leaf_bytes = i64::from(info.candidates[0].leaves()[0].bits().div_ceil(32) * 4);
        let mnemonic = [[LDA, ST], [VLDA, VST]][usize::from(info.is_vector)][usize::from(store)];
        let widest = if info.is_vector { (machine.target.vector_bytes / leaf_bytes).max(1) as u8 } else { 1 };
        let stack = self.routine.register(SP)?;
        let mut first = 0;
        while first < victim.leaves() {
            let whole = first % widest == 0 && (first..first + widest).all(|leaf| leaves.contains(&leaf));
            let count = if whole { widest } else { 1 };
            if leaves.contains(&first) {
                let offset = i64::from(first) * leaf_bytes - self.slots[&victim];
                let operands =
                    [Operand::Part { variable: carrier, first, leaves: count }, Operand::Fixed(stack), offset.into()];
                let cell = victim.index() as u32 * 16 + u32::from(first / widest);
                let touch = Touch { cell: Some(cell), ..Touch::anywhere(STACK_REGION) };
                let Ok(op) = self.routine.select(&[mnemonic], Some(Addressing::Indexed), &operands, Some(touch)) else {
                    does_not_fit!(
                        "the body is too long: it spills {} bytes, more than `{}` reaches",
                        -offset,
                        mnemonic.text()
                    );
                };
                ops.push(op);
            }
            first += count;
        }
        Ok(())
    }

    /// Adds the operation to `ops` between its reloads and stores. A constant's one assignment is dropped.
    fn rewrite(&mut self, op: Op, ops: &mut Vec<Op>) -> Result<(), Error> {
        let mut carriers: Vec<(Variable, Variable)> = Vec::new();
        let mut operands = op.operands.clone();
        for operand in &mut operands {
            if let Operand::Part { variable, .. } = operand
                && self.slots.contains_key(variable)
            {
                let known = carriers.iter().find(|pair| pair.0 == *variable).map(|pair| pair.1);
                let carrier = known.unwrap_or_else(|| self.carrier(*variable));
                carriers.extend(known.is_none().then_some((*variable, carrier)));
                *variable = carrier;
            }
        }
        if carriers.is_empty() {
            ops.push(op);
            return Ok(());
        }
        let leaves = |spiller: &Self, effects: &[Effect], victim: Variable| -> Vec<u8> {
            let touched =
                |cell: Cell| effects.iter().any(|effect| effect.cell == cell) && spiller.written.contains(&cell);
            (0..victim.leaves()).filter(|&leaf| touched(Cell::Leaf(victim, leaf))).collect()
        };
        for &(victim, carrier) in &carriers {
            if self.routine.info(victim).constant.is_some() && !leaves(self, &op.footprint.writes, victim).is_empty() {
                return Ok(());
            }
            self.transfer(victim, carrier, &leaves(self, &op.footprint.reads, victim), false, ops)?;
        }
        ops.push(self.routine.bind(op.forms, &operands, op.touch)?);
        for &(victim, carrier) in &carriers {
            self.transfer(victim, carrier, &leaves(self, &op.footprint.writes, victim), true, ops)?;
        }
        Ok(())
    }

    fn rewrite_items(&mut self, old: Vec<Item>) -> Result<Vec<Item>, Error> {
        let mut items = Vec::new();
        for item in old {
            let mut new_ops = Vec::new();
            match item {
                Item::Op(op) => {
                    self.rewrite(op, &mut new_ops)?;
                    items.extend(new_ops.into_iter().map(Item::Op));
                }
                Item::Call(..) => items.push(item),
                Item::Skip(branch) => {
                    self.rewrite(branch, &mut new_ops)?;
                    let branch = new_ops.pop();
                    items.extend(new_ops.into_iter().map(Item::Op).chain(branch.map(Item::Skip)));
                }
                Item::Loop { count, body, branch } => {
                    let mut body = self.rewrite_items(body)?;
                    self.rewrite(branch.clone(), &mut new_ops)?;
                    let branch = new_ops.pop().unwrap_or(branch);
                    body.extend(new_ops.into_iter().map(Item::Op));
                    items.push(Item::Loop { count, body, branch });
                }
                Item::Pipeline { id, count, ops } => {
                    ops.into_iter().try_for_each(|op| self.rewrite(op, &mut new_ops))?;
                    items.push(Item::Pipeline { id, count, ops: new_ops });
                }
            }
        }
        Ok(items)
    }
}
