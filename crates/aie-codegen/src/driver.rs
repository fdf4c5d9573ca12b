//! Writes a core's main program: its loops, locks and slots, around calls of kernels.

use std::collections::HashMap;

use aie_ir::program::{Program, Slots};
use aie_ir::{Error, bug, does_not_fit};
use aie_isa::names::Mnemonic;
use aie_isa::names::common::class::{P, R};
use aie_isa::names::common::mnemonic::{ACQ, ADD, LDA, MOV, REL, XOR};
use aie_isa::names::common::register::SP;

use crate::backend;
use crate::calls::{Action, Calls};
use crate::compute::{ALIGNMENT, aligned_offset, reach};
use crate::kernel::{Address, Builder, Operand, Touch, Variable};
use crate::machine::{DATA_BASE, Machine, OWN_LOCKS};

/// A core's compiled program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// The bytes to load at program address 0.
    pub text: Vec<u8>,
    pub assembly: String,
    /// The cycles of one execution of each `Compute` without stalls, in program order. A fused fill has none.
    pub compute_cycles: Vec<u64>,
}

/// How a program divides its scratch memory: the stack, then what kernels ask for.
pub struct ScratchLayout {
    kernel_frame_bytes: u32,
    stack_bytes: u32,
    pub total_bytes: u32,
}

impl ScratchLayout {
    pub fn of<B, L>(calls: &Calls<B, L>) -> ScratchLayout {
        let kernels = || calls.kernels.iter().map(|known| &known.1);
        let kernel_frame_bytes = kernels().map(|kernel| kernel.code.frame_bytes).max().unwrap_or(0);
        let stack_bytes = (kernel_frame_bytes + 4 * spillable_words(&calls.actions)).next_multiple_of(ALIGNMENT as u32);
        let total_bytes = stack_bytes + kernels().map(|kernel| kernel.scratch_bytes).max().unwrap_or(0);
        ScratchLayout { kernel_frame_bytes, stack_bytes, total_bytes }
    }
}

/// The most variables that the main program can have: loop counters, slots and a temporary for each turn of them.
fn spillable_words<B, L>(actions: &[Action<B, L>]) -> u32 {
    let words = |action: &Action<B, L>| match action {
        Action::Loop(_, body) => 1 + spillable_words(body),
        Action::LoopBy(_, _, body) => 3 + spillable_words(body),
        Action::Advance(_) => MOST_SLOTS as u32,
        _ => 0,
    };
    actions.iter().map(words).sum()
}

const MOST_SLOTS: usize = 4;

struct Driver<'a> {
    calls: &'a Calls<'a, Slots, u8>,
    /// For each buffer that advances, the addresses of its slots, the current one first. A pair needs only that one.
    slots: HashMap<&'a Slots, Vec<Variable>>,
    kernel_scratch: i64,
    compute_cycles: Vec<u64>,
}

pub fn compile(machine: &'static Machine, program: &Program, calls: &Calls<Slots, u8>) -> Result<Code, Error> {
    let layout = ScratchLayout::of(calls);
    let start = i64::from(program.scratch.start);
    let stack_pointer = (start + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + i64::from(layout.stack_bytes);
    let needed = stack_pointer - start + i64::from(layout.total_bytes - layout.stack_bytes);
    if layout.total_bytes > 0 && (start + needed > program.scratch.end.min(machine.target.data_bytes()).into()) {
        does_not_fit!("a core's program needs {needed} bytes of scratch memory and has {:?}", program.scratch);
    }
    let mut builder = Builder::main(machine);
    builder.set_all(machine.target.controls.iter().copied().chain([(SP, DATA_BASE + stack_pointer)]));
    let compute_cycles = vec![0; calls.compute_count];
    let mut driver = Driver { calls, slots: HashMap::new(), kernel_scratch: DATA_BASE + stack_pointer, compute_cycles };
    driver.prepare(&mut builder, &calls.actions)?;
    driver.write(&mut builder, &calls.actions);
    let main = backend::compile(builder.finish()?, backend::Frame::of_main(layout.kernel_frame_bytes))?;
    if main.frame_bytes > layout.stack_bytes {
        does_not_fit!("a core's stack needs {} bytes and has {}", main.frame_bytes, layout.stack_bytes);
    }
    let kernels =
        calls.kernels.iter().enumerate().map(|(index, (_, kernel))| (format!("{}_{index}", kernel.name), &kernel.code));
    let routines: Vec<_> = [("main".to_owned(), &main)].into_iter().chain(kernels).collect();
    let (text, assembly) = backend::link(machine.isa, &routines)?;
    Ok(Code { text, assembly, compute_cycles: driver.compute_cycles })
}

fn address(slot: u32) -> i64 {
    DATA_BASE + i64::from(slot)
}

impl<'a> Driver<'a> {
    /// Checks addresses and locks, and starts each buffer at its first slot.
    fn prepare(&mut self, builder: &mut Builder, actions: &[Action<'a, Slots, u8>]) -> Result<(), Error> {
        let target = builder.machine().target;
        for action in actions {
            match *action {
                Action::Loop(_, ref body) => self.prepare(builder, body)?,
                Action::LoopBy(slots, word, ref body) => {
                    if slots.len() != 1 || word >= target.data_bytes().saturating_sub(slots[0]) / 4 {
                        bug!("a loop's count must lie in a buffer of one slot, within a core's memory");
                    }
                    self.prepare(builder, body)?;
                }
                Action::Acquire(&lock) | Action::Release(&lock) if lock >= target.locks() => {
                    bug!("a core has {} locks, and none is numbered {lock}", target.locks());
                }
                Action::Advance(slots) if slots.len() > MOST_SLOTS => {
                    bug!("a buffer has {} slots; the most is {MOST_SLOTS}", slots.len());
                }
                Action::Advance(slots) if slots.len() > 1 && !self.slots.contains_key(slots) => {
                    let start = |&slot: &u32| {
                        let variable = builder.variable(R);
                        builder.set(variable, address(slot));
                        variable
                    };
                    self.slots.insert(
                        slots,
                        slots[..if slots.len() == 2 { 1 } else { slots.len() }].iter().map(start).collect(),
                    );
                }
                Action::Call { compute, .. } => {
                    for access in compute.operands() {
                        let end = reach(compute, access).end;
                        let fits = |&slot: &u32| {
                            i64::from(slot) % ALIGNMENT == 0 && i128::from(slot) + end <= target.data_bytes().into()
                        };
                        if access.buffer.is_empty() || !access.buffer.iter().all(fits) {
                            bug!("slots of {end} bytes at {:?} are not aligned within a core's memory", access.buffer);
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn write(&mut self, builder: &mut Builder, actions: &[Action<'a, Slots, u8>]) {
        for action in actions {
            match *action {
                Action::Loop(Some(count), ref body) => builder.repeat(count, |builder| self.write(builder, body)),
                Action::Loop(None, ref body) => builder.forever(|builder| self.write(builder, body)),
                Action::LoopBy(slots, word, ref body) => {
                    let (pointer, count) = (builder.variable(P), builder.variable(R));
                    builder.set(pointer, address(slots[0] + 4 * word));
                    builder.memory([LDA], &[count.into()], Address::Offset(pointer, 0), Touch::anywhere(0));
                    builder.repeat_by(count, |builder| self.write(builder, body));
                }
                Action::Acquire(&lock) => request_lock(builder, ACQ, lock, -1),
                Action::Release(&lock) => request_lock(builder, REL, lock, 1),
                Action::Advance(slots) => match self.slots.get(slots).map_or(&[][..], Vec::as_slice) {
                    [] => {}
                    &[current] => {
                        let difference = builder.constant(R, (slots[0] ^ slots[1]).into());
                        builder.op(XOR, &[current.into(), current.into(), difference.into()]);
                    }
                    ring => {
                        let first = builder.value(R, MOV, &[ring[0].into()]);
                        for (&to, &from) in ring.iter().zip(ring[1..].iter().chain([&first])) {
                            builder.op(MOV, &[to.into(), from.into()]);
                        }
                    }
                },
                Action::Call { compute, number, from_zero } => {
                    let request = self.calls.request(compute, from_zero);
                    let index = self.calls.kernels.iter().position(|known| known.0 == request).unwrap_or(0);
                    let code = &self.calls.kernels[index].1.code;
                    let mut operands = compute.operands();
                    for parameter in code.parameters.iter().map(|&reg| Operand::Fixed(reg)) {
                        match operands.next() {
                            Some(access) => self.pass(builder, parameter, &access.buffer, aligned_offset(access)),
                            None => builder.set(parameter, self.kernel_scratch),
                        }
                    }
                    // Routine 0 is the main program.
                    builder.call(index + 1, &code.parameters, &code.clobbers);
                    self.compute_cycles[number] = self.compute_cycles[number].max(code.cycles);
                }
            }
        }
    }

    fn pass(&self, builder: &mut Builder, parameter: Operand, slots: &Slots, offset: i64) {
        let Some(&current) = self.slots.get(slots).and_then(|ring| ring.first()) else {
            return builder.set(parameter, address(slots[0]) + offset);
        };
        let moved = (offset != 0).then(|| {
            let offset = builder.constant(R, offset);
            builder.value(R, ADD, &[current.into(), offset.into()])
        });
        builder.op(MOV, &[parameter, moved.unwrap_or(current).into()]);
    }
}

fn request_lock(builder: &mut Builder, mnemonic: Mnemonic, lock: u8, value: i64) {
    let value = builder.constant(R, value);
    builder.op(mnemonic, &[(OWN_LOCKS + i64::from(lock)).into(), value.into()]);
}
