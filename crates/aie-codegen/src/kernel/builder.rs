//! Writes a routine, one instruction at a time. The first mistake is kept for [`Builder::finish`] to report.

use std::collections::HashMap;

use aie_ir::Error;
use aie_isa::names::common::class::{DJ, M, P, R};
use aie_isa::names::common::mnemonic::{J, JL, JZ, MOV, PADDA, PADDB, PADDS};
use aie_isa::names::{ClassName, Mnemonic, RegisterName};
use aie_isa::{Addressing, Reg};

use super::footprint::Ordering;
use super::operand::{Operand, Touch, Variable};
use super::routine::{Item, Op, Routine};
use crate::machine::Machine;
use crate::target::{Argument, Instruction, Value};
use crate::vector_op::{Type, VectorOp};

/// Where a memory instruction goes. The first variable is a pointer, of class `p`.
#[derive(Clone, Copy, Debug)]
pub enum Address {
    /// This many bytes past the pointer.
    Offset(Variable, i64),
    /// At the pointer, which then moves by this many bytes.
    Step(Variable, i64),
    /// At the pointer, which then moves by an `m` variable.
    StepBy(Variable, Variable),
}

impl Address {
    pub fn pointer(self) -> Variable {
        let (Address::Offset(pointer, _) | Address::Step(pointer, _) | Address::StepBy(pointer, _)) = self;
        pointer
    }
}

#[derive(Clone)]
pub struct Builder {
    routine: Routine,
    /// The bodies of the loops that are open, outermost first.
    open: Vec<Vec<Item>>,
    constants: HashMap<(ClassName, i64), Variable>,
    /// Counts the starts and ends of loops.
    scope: u32,
    error: Option<Error>,
}

impl Builder {
    pub fn kernel(machine: &'static Machine) -> Builder {
        let routine = Routine {
            machine,
            is_main: false,
            variables: Vec::new(),
            parameters: Vec::new(),
            items: Vec::new(),
            dma_banks: Vec::new(),
        };
        Builder { routine, open: Vec::new(), constants: HashMap::new(), scope: 1, error: None }
    }

    pub(crate) fn main(machine: &'static Machine) -> Builder {
        let mut builder = Builder::kernel(machine);
        builder.routine.is_main = true;
        builder
    }

    pub fn finish(self) -> Result<Routine, Error> {
        self.error.map_or(Ok(self.routine), Err)
    }

    pub fn machine(&self) -> &'static Machine {
        self.routine.machine
    }

    fn check<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    fn items(&mut self) -> &mut Vec<Item> {
        self.open.last_mut().unwrap_or(&mut self.routine.items)
    }

    fn push(&mut self, op: Result<Op, Error>) {
        let op = self.check(op);
        self.items().extend(op.map(Item::Op));
    }

    /// A new variable of one of the instruction table's classes.
    pub fn variable(&mut self, class: ClassName) -> Variable {
        let candidates = self.check(self.routine.candidates(class));
        self.routine.add_variable(candidates.unwrap_or_else(|| self.machine().isa.registers()[..1].to_vec()))
    }

    /// A scalar variable that holds the kernel's next argument on entry.
    pub fn parameter(&mut self, class: ClassName) -> Variable {
        let variable = self.variable(class);
        self.routine.parameters.push(variable);
        variable
    }

    /// Asks pipelined loops to leave a bank free as often as a DMA wants it, where that costs nothing.
    ///
    /// A DMA that runs at a stream's pace comes at a fixed period. A loop with gaps at that period stalls only until
    /// the two are in step.
    pub fn share_with_dma(&mut self, bank: u8) {
        self.routine.dma_banks.push(bank);
    }

    /// A register by name, such as a control register.
    pub fn fixed(&mut self, name: RegisterName) -> Operand {
        self.check(self.routine.register(name)).map_or(Operand::Immediate(0), Operand::Fixed)
    }

    /// The one register of a class.
    pub fn only(&mut self, class: ClassName) -> Operand {
        self.check(self.routine.candidates(class)).map_or(Operand::Immediate(0), |all| Operand::Fixed(all[0]))
    }

    /// Assigns registers by name.
    pub fn set_all(&mut self, settings: impl IntoIterator<Item = (RegisterName, i64)>) {
        for (name, value) in settings {
            let register = self.fixed(name);
            self.set(register, value);
        }
    }

    /// A scalar that is set once, ahead of every open loop. It must not be assigned.
    pub fn constant(&mut self, class: ClassName, value: i64) -> Variable {
        let key = (class, value);
        if let Some(&known) = self.constants.get(&key) {
            return known;
        }
        let variable = self.variable(class);
        self.routine.variables[variable.index()].constant = Some(value);
        self.hoisted(|builder| builder.set(variable, value));
        self.constants.insert(key, variable);
        variable
    }

    /// Reloads a variable at each use, which leaves its register to a pipeline.
    pub fn keep_on_stack(&mut self, variable: Variable) {
        self.routine.variables[variable.index()].is_on_stack = true;
    }

    /// Puts what `emit` writes ahead of every open loop.
    pub fn hoisted<T>(&mut self, emit: impl FnOnce(&mut Builder) -> T) -> T {
        let open = std::mem::take(&mut self.open);
        let result = emit(self);
        self.open = open;
        result
    }

    /// Assigns a scalar.
    pub fn set(&mut self, destination: impl Into<Operand>, value: i64) {
        let op = self.routine.assignment(destination.into(), value);
        self.push(op);
    }

    /// An instruction with its operands in assembly order. The scheduler chooses among `mnemonics`.
    pub fn op(&mut self, mnemonics: impl AsRef<[Mnemonic]>, operands: &[Operand]) {
        let op = self.routine.select(mnemonics.as_ref(), None, operands, None);
        self.push(op);
    }

    /// An instruction whose first operand is a new variable of `class`.
    pub fn value(&mut self, class: ClassName, mnemonics: impl AsRef<[Mnemonic]>, sources: &[Operand]) -> Variable {
        let result = self.variable(class);
        self.op(mnemonics, &[&[result.into()], sources].concat());
        result
    }

    /// A new variable for a vector operation's result.
    pub fn typed(&mut self, of: Type) -> Variable {
        self.variable(self.machine().target.class(of))
    }

    /// A vector operation that reaches no memory and needs no control register.
    pub fn apply<T: Copy + Into<Operand>>(&mut self, op: impl Into<VectorOp>, inputs: &[T]) -> Variable {
        let op = op.into();
        let result = self.typed(op.result().unwrap_or(Type::Scalar));
        self.apply_into(op, result.into(), inputs);
        result
    }

    pub fn apply_into<T: Copy + Into<Operand>>(&mut self, op: impl Into<VectorOp>, result: Operand, inputs: &[T]) {
        for instruction in &(self.machine().target.select)(op.into()).instructions {
            let operands = self.operands(instruction, result, inputs);
            self.op(&instruction.mnemonics, &operands);
        }
    }

    /// The operands of one of a vector operation's instructions.
    pub fn operands<T: Copy + Into<Operand>>(
        &mut self,
        instruction: &Instruction,
        result: Operand,
        inputs: &[T],
    ) -> Vec<Operand> {
        let operand = |argument: &Argument| match *argument {
            Argument::Part { value: Value::Result, index, count } => result.part(index, count),
            Argument::Part { value: Value::Input(input), index, count } => inputs[input].into().part(index, count),
            Argument::Spare(class) => self.variable(class).into(),
            Argument::Constant(class, value) => self.constant(class, value).into(),
            Argument::Fixed(name) => self.fixed(name),
        };
        instruction.arguments.iter().map(operand).collect()
    }

    /// A load or a store. `operands` are those before the address. Any distance will do: a long one takes a register.
    pub fn memory(&mut self, mnemonics: impl AsRef<[Mnemonic]>, operands: &[Operand], address: Address, touch: Touch) {
        let touch = Touch { scope: self.scope, ..touch };
        self.addressed(mnemonics.as_ref(), operands, address, Some(touch));
    }

    /// A load or a store through a FIFO, whose registers are among `operands`.
    pub fn queued(&mut self, mnemonics: impl AsRef<[Mnemonic]>, operands: &[Operand], touch: Touch) {
        let op = self.routine.select(mnemonics.as_ref(), None, operands, Some(Touch { scope: self.scope, ..touch }));
        self.push(op);
    }

    /// A new pointer with the same value.
    pub fn copy(&mut self, pointer: Variable) -> Variable {
        self.value(P, MOV, &[pointer.into()])
    }

    /// Moves a pointer.
    pub fn advance(&mut self, pointer: Variable, bytes: i64) {
        if bytes != 0 {
            self.addressed(&[PADDS, PADDB, PADDA], &[], Address::Step(pointer, bytes), None);
        }
    }

    /// The same, by a modifier register.
    pub fn advance_by(&mut self, pointer: Variable, step: Variable) {
        self.addressed(&[PADDS, PADDB, PADDA], &[], Address::StepBy(pointer, step), None);
    }

    fn addressed(&mut self, mnemonics: &[Mnemonic], leading: &[Operand], address: Address, touch: Option<Touch>) {
        let (addressing, class, pointer, distance) = match address {
            Address::Offset(pointer, bytes) => (Addressing::Indexed, DJ, pointer, bytes.into()),
            Address::Step(pointer, bytes) => (Addressing::PostModify, M, pointer, bytes.into()),
            Address::StepBy(pointer, step) => (Addressing::PostModify, M, pointer, step.into()),
        };
        let mut operands = [leading, &[pointer.into(), distance]].concat();
        let lacks_form = |&mnemonic: &Mnemonic| self.routine.forms(&[mnemonic], Some(addressing), &operands).is_empty();
        if let Operand::Immediate(bytes) = distance
            && mnemonics.iter().any(lacks_form)
        {
            operands[leading.len() + 1] = self.constant(class, bytes).into();
        }
        let op = self.routine.select(mnemonics, Some(addressing), &operands, touch);
        self.push(op);
    }

    fn nested(&mut self, emit: impl FnOnce(&mut Builder)) -> Vec<Item> {
        self.scope += 1;
        self.open.push(Vec::new());
        emit(self);
        let body = self.open.pop().unwrap_or_default();
        self.scope += 1;
        if self.open.is_empty() {
            // A constant that outlives its nest would take a register from the next.
            self.constants.clear();
        }
        body
    }

    /// Runs what `emit` writes `count` times. A loop with no loop inside is software-pipelined.
    pub fn repeat(&mut self, count: u32, emit: impl FnOnce(&mut Builder)) {
        let body = self.nested(emit);
        if count == 0 || body.is_empty() {
            return;
        }
        let plain = body.iter().map(|item| match item {
            Item::Op(op) if op.footprint.ordering != Ordering::Lock => Some(op.clone()),
            _ => None,
        });
        match plain.collect::<Option<Vec<Op>>>() {
            Some(ops) if !self.routine.is_main => {
                let id = self.scope as usize;
                self.items().push(Item::Pipeline { id, count, ops });
            }
            _ => self.branch_around(count, body),
        }
    }

    /// Runs what `emit` writes `count` times, one iteration after another: a long body compiles far sooner that way.
    pub fn repeat_serially(&mut self, count: u32, emit: impl FnOnce(&mut Builder)) {
        let body = self.nested(emit);
        self.branch_around(count, body);
    }

    fn branch_around(&mut self, count: u32, body: Vec<Item>) {
        if count == 1 {
            self.items().extend(body);
        } else if count > 1 {
            let counter = self.variable(R);
            self.set(counter, count.into());
            self.count_down(counter, Some(count), body);
        }
    }

    /// Runs what `emit` writes as many times as a scalar says, which may be none. The scalar keeps its value.
    pub fn repeat_by(&mut self, count: Variable, emit: impl FnOnce(&mut Builder)) {
        let body = self.nested(emit);
        let counter = self.value(R, MOV, &[count.into()]);
        let skip = self.routine.select(&[JZ], None, &[counter.into(), 0.into()], None);
        let skip = self.check(skip);
        self.items().extend(skip.map(Item::Skip));
        self.count_down(counter, None, body);
    }

    fn count_down(&mut self, counter: Variable, count: Option<u32>, body: Vec<Item>) {
        let item = self.routine.counted_loop(counter.into(), count, body);
        let item = self.check(item);
        self.items().extend(item);
    }

    pub(crate) fn forever(&mut self, emit: impl FnOnce(&mut Builder)) {
        let body = self.nested(emit);
        let branch = self.routine.select(&[J], None, &[0.into()], None);
        let branch = self.check(branch);
        self.items().extend(branch.map(|branch| Item::Loop { count: None, body, branch }));
    }

    /// Calls routine number `index`, whose `parameters` have been set. It overwrites the units in `clobbers`.
    pub(crate) fn call(&mut self, index: usize, parameters: &[Reg], clobbers: &[u16]) {
        let op = self.routine.select(&[JL], None, &[0.into()], None);
        if let Some(mut op) = self.check(op) {
            op.footprint.add_callee(parameters, clobbers);
            self.items().push(Item::Call(op, index));
        }
    }
}
