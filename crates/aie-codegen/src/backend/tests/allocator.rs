//! The register allocator alone. The checker knows no live ranges: it runs the routine, noting in each physical unit
//! which value it holds, and every read must find its own.

use std::collections::{HashMap, HashSet};

use aie_isa::Reg;
use proptest::prelude::*;

use super::super::{allocate_with_spills, dead_code, spill};
use super::{CHIPS, Step, routine, seeded, steps};
use crate::kernel::footprint::Cell;
use crate::kernel::{Item, Op, Routine};
use crate::machine::Machine;

struct Checker<'a> {
    registers: &'a [Reg],
    holders: HashMap<usize, Cell>,
    written: HashSet<Cell>,
}

impl Checker<'_> {
    fn unit(&self, cell: Cell) -> usize {
        match cell {
            Cell::Unit(unit) => unit.into(),
            Cell::Leaf(variable, leaf) => self.registers[variable.index()].units()[usize::from(leaf)],
        }
    }

    fn write(&mut self, cell: Cell) {
        self.holders.insert(self.unit(cell), cell);
        self.written.insert(cell);
    }

    fn issue(&mut self, op: &Op) -> Result<(), String> {
        for read in op.footprint.reads.iter().filter(|read| self.written.contains(&read.cell)) {
            let holder = self.holders[&self.unit(read.cell)];
            if holder != read.cell {
                return Err(format!("{:?} reads {:?}, and finds {holder:?}", op.operands, read.cell));
            }
        }
        op.footprint.writes.iter().for_each(|write| self.write(write.cell));
        Ok(())
    }

    fn run(&mut self, items: &[Item]) -> Result<(), String> {
        items.iter().try_for_each(|item| match item {
            Item::Op(op) | Item::Call(op, _) | Item::Skip(op) => self.issue(op),
            Item::Loop { count, body, branch } => {
                (0..count.unwrap_or(3)).try_for_each(|_| self.run(body).and_then(|()| self.issue(branch)))
            }
            Item::Pipeline { count, ops, .. } => (0..*count).flat_map(|_| ops).try_for_each(|op| self.issue(op)),
        })
    }
}

fn check(routine: &Routine, registers: &[Reg]) -> Result<(), String> {
    if let Some(info) =
        routine.variables.iter().find(|info| !info.candidates.contains(&registers[info.variable.index()]))
    {
        return Err(format!("{:?} has a register that its operations do not take", info.variable));
    }
    let mut checker = Checker { registers, holders: HashMap::new(), written: HashSet::new() };
    for &parameter in &routine.parameters {
        (0..parameter.leaves()).for_each(|leaf| checker.write(Cell::Leaf(parameter, leaf)));
    }
    checker.run(&routine.items)
}

fn allocated(chip: aie_arch::Chip, steps: &[Step]) -> (Routine, Vec<Reg>) {
    let mut routine = routine(Machine::of(chip), steps);
    dead_code::remove(&mut routine);
    let (_, registers) = allocate_with_spills(&mut routine, &mut spill::Frame::of_kernel()).unwrap();
    (routine, registers)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_value_is_overwritten_before_its_last_read(chip in prop::sample::select(&CHIPS[..]), steps in steps()) {
        let (routine, registers) = allocated(chip, &steps);
        check(&routine, &registers).map_err(TestCaseError::fail)?;
    }
}

#[test]
fn the_checker_sees_two_values_in_one_register() {
    let (routine, _) = allocated(CHIPS[0], &[Step::Load(1), Step::Store(0)]);
    let first_choices: Vec<Reg> = routine.variables.iter().map(|info| info.candidates[0]).collect();
    assert!(check(&routine, &first_choices).unwrap_err().contains("finds"));
}
