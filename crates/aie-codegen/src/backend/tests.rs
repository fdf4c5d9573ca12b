//! Random routines must compute on the simulator what a plain interpreter says they do, and break none of its rules.

mod allocator;
mod scheduler;

use aie_arch::Chip;
use aie_isa::names::Mnemonic;
use aie_isa::names::common::class::{BM, P, R, X};
use aie_isa::names::common::mnemonic::{MUL, VADD_32, VBCST_32, VBOR, VLDA, VLDB, VMOV, VST, VSUB_32};
use aie_isa::names::common::register::SP;
use aie_sim::core::{Harness, Stop};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Compiled, Frame, compile, link};
use crate::kernel::{Address, Builder, Operand, Routine, Touch, Variable};
use crate::machine::{DATA_BASE, Machine};

type Vector = [i32; 16];

const INPUT: i64 = DATA_BASE;
const OUTPUT: i64 = DATA_BASE + 0x4000;
const STACK: i64 = DATA_BASE + 0xfc00;
/// The vectors in the input, and the most in the output.
const VECTORS: usize = 256;

/// Numbers pick among the values so far, or among the carried variables.
#[derive(Clone, Debug)]
enum Step {
    Load(usize),
    Combine(Mnemonic, usize, usize),
    /// Goes through an accumulator and back.
    Detour(usize),
    /// Multiplies a carried scalar by a constant, and broadcasts it.
    Scale(usize, i32),
    Carry(usize, usize),
    Store(usize),
    /// Writes a place in memory that later steps read back.
    Stash(usize),
    Fetch,
    Loop(u32, Vec<Step>),
    /// A loop whose count is in a register.
    LoopBy(u32, Vec<Step>),
}

const CARRIED: usize = 3;

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pick = || prop_oneof![0..3usize, 0..40usize];
    let combine = (prop::sample::select(vec![VADD_32, VSUB_32, VBOR]), pick(), pick());
    let plain = prop_oneof![
        3 => (0..VECTORS).prop_map(Step::Load),
        5 => combine.prop_map(|(mnemonic, a, b)| Step::Combine(mnemonic, a, b)),
        1 => pick().prop_map(Step::Detour),
        1 => (0..CARRIED, any::<i32>()).prop_map(|(scalar, factor)| Step::Scale(scalar, factor | 1)),
        1 => (0..CARRIED, pick()).prop_map(|(variable, value)| Step::Carry(variable, value)),
        2 => pick().prop_map(Step::Store),
        1 => prop_oneof![pick().prop_map(Step::Stash), Just(Step::Fetch)],
    ];
    let inner = (1..9u32, vec(plain.clone(), 1..45)).prop_map(|(count, body)| Step::Loop(count, body));
    let outer = (1..3u32, vec(prop_oneof![4 => plain.clone(), 1 => inner.clone()], 1..8));
    vec(prop_oneof![12 => plain, 2 => inner, 1 => outer.prop_map(|(count, body)| Step::Loop(count, body))], 1..20)
}

fn recent<T: Copy>(values: &[T], number: usize) -> T {
    values[values.len() - 1 - number % values.len()]
}

struct Interpreter<'a> {
    input: &'a [Vector],
    carried: [Vector; CARRIED],
    scalars: [i32; CARRIED],
    stash: Vector,
    output: Vec<Vector>,
}

impl Interpreter<'_> {
    fn run(&mut self, steps: &[Step], mut values: Vec<Vector>) {
        for step in steps {
            match *step {
                Step::Load(index) => values.push(self.input[index]),
                Step::Combine(mnemonic, a, b) => {
                    let (a, b) = (recent(&values, a), recent(&values, b));
                    values.push(std::array::from_fn(|lane| match mnemonic {
                        VADD_32 => a[lane].wrapping_add(b[lane]),
                        VSUB_32 => a[lane].wrapping_sub(b[lane]),
                        _ => a[lane] | b[lane],
                    }));
                }
                Step::Detour(value) => values.push(recent(&values, value)),
                Step::Scale(scalar, factor) => {
                    self.scalars[scalar] = self.scalars[scalar].wrapping_mul(factor);
                    values.push([self.scalars[scalar]; 16]);
                }
                Step::Carry(variable, value) => {
                    let (sum, value) = (&mut self.carried[variable], recent(&values, value));
                    *sum = std::array::from_fn(|lane| sum[lane].wrapping_add(value[lane]));
                }
                Step::Store(value) => self.output.push(recent(&values, value)),
                Step::Stash(value) => self.stash = recent(&values, value),
                Step::Fetch => values.push(self.stash),
                Step::Loop(count, ref body) | Step::LoopBy(count, ref body) => {
                    (0..count).for_each(|_| self.run(body, values.clone()))
                }
            }
        }
    }
}

struct Writer {
    input: Variable,
    output: Variable,
    stash: Variable,
    carried: [Variable; CARRIED],
    scalars: [Variable; CARRIED],
}

fn each_part(
    builder: &mut Builder,
    vector: Variable,
    mut access: impl FnMut(&mut Builder, Operand, i64, i64),
) -> Variable {
    let width = builder.machine().target.vector_bytes;
    (0..64 / width)
        .for_each(|part| access(builder, vector.part(part as usize, (64 / width) as usize), part * width, width));
    vector
}

impl Writer {
    fn load(builder: &mut Builder, pointer: Variable, offset: i64, region: u8) -> Variable {
        let vector = builder.variable(X);
        each_part(builder, vector, |builder, part, at, _| {
            builder.memory([VLDA, VLDB], &[part], Address::Offset(pointer, offset + at), Touch::anywhere(region));
        })
    }

    fn store(&self, builder: &mut Builder, vector: Variable) {
        each_part(builder, vector, |builder, part, _, width| {
            builder.memory(VST, &[part], Address::Step(self.output, width), Touch::anywhere(1));
        });
    }

    fn write(&self, builder: &mut Builder, steps: &[Step], mut values: Vec<Variable>) {
        for step in steps {
            match *step {
                Step::Load(index) => values.push(Self::load(builder, self.input, 64 * index as i64, 0)),
                Step::Combine(mnemonic, a, b) => {
                    values.push(builder.value(X, mnemonic, &[recent(&values, a).into(), recent(&values, b).into()]));
                }
                Step::Detour(value) => {
                    let accumulator = builder.value(BM, VMOV, &[recent(&values, value).into()]);
                    values.push(builder.value(X, VMOV, &[accumulator.into()]));
                }
                Step::Scale(scalar, factor) => {
                    let (scalar, factor) = (self.scalars[scalar].into(), builder.constant(R, factor.into()));
                    builder.op(MUL, &[scalar, scalar, factor.into()]);
                    values.push(builder.value(X, VBCST_32, &[scalar]));
                }
                Step::Carry(variable, value) => {
                    let sum = self.carried[variable].into();
                    builder.op(VADD_32, &[sum, sum, recent(&values, value).into()]);
                }
                Step::Store(value) => self.store(builder, recent(&values, value)),
                Step::Stash(value) => {
                    each_part(builder, recent(&values, value), |builder, part, at, _| {
                        builder.memory(VST, &[part], Address::Offset(self.stash, at), Touch::anywhere(2));
                    });
                }
                Step::Fetch => values.push(Self::load(builder, self.stash, 0, 2)),
                Step::LoopBy(count, ref body) => {
                    let count = builder.constant(R, count.into());
                    builder.repeat_by(count, |builder| self.write(builder, body, values.clone()))
                }
                Step::Loop(count, ref body) => {
                    builder.repeat(count, |builder| self.write(builder, body, values.clone()))
                }
            }
        }
    }
}

fn routine(machine: &'static Machine, steps: &[Step]) -> Routine {
    let mut builder = Builder::kernel(machine);
    let [input, output, stash] = [(); 3].map(|()| builder.parameter(P));
    let carried = std::array::from_fn(|index| Writer::load(&mut builder, input, 64 * index as i64, 0));
    let scalars = [(); CARRIED].map(|()| builder.variable(R));
    scalars.iter().for_each(|&scalar| builder.set(scalar, 7));
    let writer = Writer { input, output, stash, carried, scalars };
    let first = Writer::load(&mut builder, input, 0, 0);
    writer.write(&mut builder, steps, vec![first]);
    carried.iter().for_each(|&variable| writer.store(&mut builder, variable));
    builder.finish().unwrap()
}

/// Checks one routine and its count of cycles, and returns it.
fn check(chip: Chip, steps: &[Step]) -> Result<Compiled, TestCaseError> {
    let (kernel, bundles) = run(chip, steps)?;
    prop_assert!(bundles.abs_diff(kernel.cycles) <= 8);
    Ok(kernel)
}

/// Checks one routine's results. Returns it, and the bundles that ran besides its caller's.
fn run(chip: Chip, steps: &[Step]) -> Result<(Compiled, u64), TestCaseError> {
    let word = |index: usize| (index as i32 + 1).wrapping_mul(0x2545_f491).rotate_left(13);
    let input: Vec<Vector> = (0..VECTORS).map(|vector| std::array::from_fn(|lane| word(16 * vector + lane))).collect();
    let carried = std::array::from_fn(|index| input[index]);
    let mut expected =
        Interpreter { input: &input, carried, scalars: [7; CARRIED], stash: [0; 16], output: Vec::new() };
    expected.run(steps, vec![input[0]]);
    expected.output.extend(expected.carried);
    prop_assume!(expected.output.len() <= VECTORS);

    let machine = Machine::of(chip);
    let kernel = compile(routine(machine, steps), Frame::of_kernel()).unwrap();
    let mut builder = Builder::main(machine);
    let stack = builder.fixed(SP);
    builder.set(stack, STACK);
    for (&parameter, address) in kernel.parameters.iter().zip([INPUT, OUTPUT, STACK]) {
        builder.set(Operand::Fixed(parameter), address);
    }
    builder.call(1, &kernel.parameters, &kernel.clobbers);
    let main = compile(builder.finish().unwrap(), Frame::of_main(kernel.frame_bytes)).unwrap();
    let Ok((text, assembly)) = link(machine.isa, &[("main".into(), &main), ("kernel".into(), &kernel)]) else {
        return Err(TestCaseError::reject("too large"));
    };

    let bytes = |vectors: &[Vector]| vectors.iter().flatten().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let mut core = Harness::new(machine.isa, &text);
    core.write(INPUT as u32, &bytes(&input));
    let stop = core.run(1_000_000).map_err(|fault| TestCaseError::fail(format!("{fault}\n{assembly}")))?;
    prop_assert!(matches!(stop, Stop::Done));
    prop_assert!(core.read(OUTPUT as u32, 64 * expected.output.len()) == bytes(&expected.output), "{assembly}");
    Ok((kernel, core.core.counters().bundles - main.cycles))
}

const CHIPS: [Chip; 2] = [Chip::Aie2, Chip::Aie2p];

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, max_shrink_iters: 200, ..ProptestConfig::with_cases(cases) }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn random_routines_keep_their_meaning(chip in prop::sample::select(&CHIPS[..]), steps in steps()) {
        check(chip, &steps)?;
    }
}

#[test]
fn a_loop_with_more_values_than_registers_spills() {
    let body = (0..30).map(Step::Load).chain((0..30).map(Step::Store)).collect::<Vec<_>>();
    for chip in CHIPS {
        assert!(check(chip, &[Step::Loop(5, body.clone())]).unwrap().frame_bytes >= 18 * 64);
    }
}

#[test]
fn a_count_in_a_register_may_be_zero() {
    let body = vec![Step::Load(5), Step::Carry(1, 0), Step::Store(0)];
    for (chip, count) in CHIPS.into_iter().flat_map(|chip| [0, 1, 3].map(|count| (chip, count))) {
        run(chip, &[Step::LoopBy(count, body.clone()), Step::LoopBy(2, body.clone()), Step::Store(0)]).unwrap();
    }
}

#[test]
fn iterations_overlap() {
    let body: Vec<Step> =
        (0..2).flat_map(|index| [Step::Load(index), Step::Combine(VADD_32, 0, 1), Step::Store(0)]).collect();
    for chip in CHIPS {
        let cycles = check(chip, &[Step::Loop(100, body.clone())]).unwrap().cycles;
        assert!(cycles < 2 * 200 + 60, "{cycles}");
    }
}
