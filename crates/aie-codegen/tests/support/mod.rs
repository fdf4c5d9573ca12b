//! Builds contractions, runs them on a simulated core, and checks them against plain loops.

use aie_arch::Chip;
use aie_codegen::{Code, Multiplier, Options};
use aie_ir::body::Body;
use aie_ir::product::{Factor, Product};
use aie_ir::program::{Access, Compute, Program, Slots, Step};
use aie_ir::{Element, LoopKind, Scalar};
use aie_isa::Isa;
use aie_sim::core::{Harness, Stop};

pub fn product(lhs: &str, rhs: &str) -> Product {
    let factor = |name: &str| match name {
        "blocks" => Factor::BLOCKS,
        _ => Factor {
            unsigned: name.starts_with('u'),
            ..Factor::of(Element::from_name(&name.replace('u', "i")).unwrap())
        },
    };
    let sum =
        if factor(lhs).element.is_float() || factor(rhs).element.is_float() { Element::F32 } else { Element::I32 };
    Product { lhs: factor(lhs), rhs: factor(rhs), sum }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub chip: Chip,
    pub options: Options,
    pub product: Product,
    /// The loops over micro tiles: each one's extent and its strides, in tiles, of the factors and the sum.
    pub loops: Vec<(u32, [i64; 3])>,
    pub transposed: [bool; 2],
    /// Whether the sum is filled with zeros first.
    pub from_zero: bool,
    /// How many pairs of factors are added to the sum. They alternate between two slots.
    pub calls: u32,
}

pub struct Outcome {
    pub code: Code,
    pub cycles: u64,
    /// The largest error, as a share of the largest result.
    pub error: f64,
}

impl Case {
    pub fn new(chip: Chip, options: Options, product: Product) -> Case {
        Case { chip, options, product, loops: Vec::new(), transposed: [false; 2], from_zero: false, calls: 1 }
    }

    pub fn multiplier(&self) -> Multiplier {
        aie_codegen::multiplier(self.chip, self.product, self.options).unwrap().with_transposed(self.transposed)
    }

    /// A plain matrix product.
    pub fn matrix(self, extents: [u32; 3]) -> Case {
        let micro = self.multiplier().micro;
        let [m, n, k] = [0, 1, 2].map(|index| extents[index] / micro[index]);
        Case { loops: vec![(m, [1, 0, n.into()]), (n, [0, 1, 1]), (k, [m.into(), n.into(), 0])], ..self }
    }

    fn compute(&self) -> Compute<Slots> {
        let [m, n, k] = self.multiplier().micro.map(i64::from);
        let mut inner = [
            if self.transposed[0] { [1, 0, m] } else { [k, 0, 1] },
            if self.transposed[1] { [0, k, 1] } else { [0, 1, n] },
            [n, 1, 0],
        ];
        let mut sizes = [m * k, k * n, m * n];
        if let Some(side) = self.product.side_in_blocks() {
            (inner[side], sizes[side]) = ([[9, 0, 1], [0, 9, 1]][side], 72);
        }
        let elements = [self.product.lhs.element, self.product.rhs.element, self.product.sum];
        let access = |operand: usize| {
            let outer = self.loops.iter().map(|level| level.1[operand] * sizes[operand]);
            Access {
                buffer: vec![operand as u32],
                element: elements[operand],
                offset: (self.product.side_in_blocks() == Some(operand)).into(),
                strides: outer.chain(inner[operand]).collect(),
            }
        };
        let sum = access(2);
        let extents = self.loops.iter().map(|level| level.0).chain([m, n, k].map(|extent| extent as u32));
        let kind = |stride: i64| if stride == 0 { LoopKind::Reduction } else { LoopKind::Parallel };
        let loops = sum.strides.iter().map(|&stride| kind(stride)).zip(extents).collect();
        Compute { loops, inputs: vec![access(0), access(1)], outputs: vec![sum], body: self.product.body() }
    }

    /// The compute with the exponents of a factor in blocks.
    fn whole(&self, compute: &Compute<Slots>) -> Compute<Slots> {
        let mut whole = compute.clone();
        if let Some(side) = self.product.side_in_blocks() {
            whole.inputs.push(Access { offset: 0, ..compute.inputs[side].clone() });
            *whole.inputs[2].strides.last_mut().unwrap() = 0;
        }
        whole
    }

    /// The program, its contraction and the elements in each of that one's operands.
    pub fn program(&self) -> (Program, Compute<Slots>, Vec<usize>) {
        let mut compute = self.compute();
        let length = |access: &Access<Slots>| {
            compute
                .loops
                .iter()
                .zip(&access.strides)
                .map(|(level, stride)| (level.1 as usize - 1) * *stride as usize)
                .sum::<usize>()
                + access.offset as usize
                + 1
        };
        let lengths: Vec<usize> = compute.operands().map(length).collect();
        let bytes: Vec<u32> = compute
            .operands()
            .zip(&lengths)
            .map(|(access, &length)| (length as u32 * access.element.bytes() as u32).next_multiple_of(64))
            .collect();
        // Each operand starts a bank of its own, if they all fit that way.
        let scratch =
            aie_codegen::scratch_bytes(self.chip, &[Step::<_, u8>::Compute(self.whole(&compute))], self.options)
                .unwrap()
                + 256;
        let place = |alignment: u32, copies: u32| {
            let mut end = 0u32;
            let mut slots = |bytes: u32, count: u32| -> Slots {
                let start = end.next_multiple_of(alignment);
                end = start + bytes * count;
                (0..count).map(|slot| start + slot * bytes).collect()
            };
            let placed = [slots(bytes[0], copies), slots(bytes[1], copies), slots(bytes[2], 1)];
            (end + scratch <= 0x10000).then_some(placed)
        };
        let [lhs, rhs, sum] =
            [(0x4000, 2), (0x4000, 1), (64, 1)].into_iter().find_map(|(a, c)| place(a, c)).expect("the tile fits");
        (compute.inputs[0].buffer, compute.inputs[1].buffer, compute.outputs[0].buffer) =
            (lhs.clone(), rhs.clone(), sum.clone());
        let fill = Step::Compute(Compute {
            loops: vec![(LoopKind::Parallel, lengths[2] as u32)],
            inputs: Vec::new(),
            outputs: vec![Access { buffer: sum.clone(), element: self.product.sum, offset: 0, strides: vec![1] }],
            body: Body::fill(Scalar::zero(self.product.sum)),
        });
        let step = vec![
            Step::Acquire(0),
            Step::Acquire(1),
            Step::Compute(self.whole(&compute)),
            Step::Release(2),
            Step::Advance(lhs),
            Step::Release(3),
            Step::Advance(rhs),
        ];
        let mut body = vec![Step::Acquire(4)];
        body.extend(self.from_zero.then_some(fill));
        body.extend([Step::Repeat(self.calls, step), Step::Release(5), Step::Advance(sum)]);
        let scratch = (0x10000 - scratch) / 64 * 64..0x10000;
        (Program { steps: vec![Step::Forever(body)], scratch }, compute, lengths)
    }

    /// Runs the program on random data. Integers must come out exactly.
    pub fn run(&self) -> Outcome {
        self.run_with(&[])
    }

    /// The same with some float elements of the factors replaced: each has its side, its position and its value.
    pub fn run_with(&self, planted: &[(usize, usize, f32)]) -> Outcome {
        let (program, compute, lengths) = self.program();
        let code =
            aie_codegen::compile(&program, self.chip, self.options).unwrap_or_else(|error| panic!("{error}: {self:?}"));
        let mut core = Harness::new(Isa::of(self.chip), &code.text);
        let mut seed = 1;
        let unsigned = [self.product.lhs.unsigned, self.product.rhs.unsigned, false];
        let mut values: Vec<Vec<Vec<f64>>> = Vec::new();
        for (operand, access) in compute.operands().enumerate() {
            let slot = |&address: &u32| {
                let (mut bytes, size) =
                    (random_bytes(access.element, lengths[operand], &mut seed), access.element.bytes() as usize);
                for &(_, position, value) in planted.iter().filter(|planted| planted.0 == operand) {
                    bytes[position * size..][..size].copy_from_slice(&value.to_le_bytes()[4 - size..]);
                }
                let in_blocks = self.product.side_in_blocks() == Some(operand);
                bytes.iter_mut().step_by(9).filter(|_| in_blocks).for_each(|exponent| *exponent = 124 + *exponent % 4);
                core.write(Harness::DATA + address, &bytes);
                let scale = |at: usize| if in_blocks { 2f64.powi(i32::from(bytes[at / 9 * 9]) - 133) } else { 1.0 };
                let values = decode(&bytes, access.element, unsigned[operand]).into_iter().enumerate();
                values.map(|(at, value)| value * scale(at)).skip(access.offset as usize).collect()
            };
            values.push(access.buffer.iter().map(slot).collect());
        }
        (*core.lock(48), *core.lock(49), *core.lock(52)) = (self.calls as i32, self.calls as i32, 1);
        let stop = core.run(50_000_000).unwrap_or_else(|fault| panic!("{fault}\n{self:?}\n{}", code.assembly));
        assert!(matches!(stop, Stop::Blocked(_)), "{self:?}");
        aie_grounding::emitted_program(self.chip, &code.text, &core.core);
        assert_eq!([50, 51, 53].map(|id| *core.lock(id)), [self.calls as i32, self.calls as i32, 1]);

        let mut expected = if self.from_zero { vec![0.0; lengths[2]] } else { values[2][0].clone() };
        for call in 0..self.calls as usize {
            let [lhs, rhs] = [0, 1].map(|side| &values[side][call % values[side].len()]);
            for_each_point(&compute, 0, [0; 3], &mut |[a, b, c]| {
                expected[c] = match self.product.sum {
                    Element::F32 => expected[c] + lhs[a] * rhs[b],
                    _ => (expected[c] as i32).wrapping_add((lhs[a] as i64).wrapping_mul(rhs[b] as i64) as i32).into(),
                };
            });
        }
        let found =
            decode(core.read(Harness::DATA + compute.outputs[0].buffer[0], 4 * lengths[2]), self.product.sum, false);
        let largest = expected
            .iter()
            .filter(|value| value.abs() < 1e30 || !self.product.sum.is_float())
            .fold(0.0, |largest: f64, value| largest.max(value.abs()));
        let error = |(&found, &expected): (&f64, &f64)| match expected.is_finite() {
            true => (found - expected).abs() / largest.max(expected.abs()),
            false => f64::from(u8::from(found != expected && !(found.is_nan() && expected.is_nan()))),
        };
        let error = found.iter().zip(&expected).map(error).max_by(f64::total_cmp).unwrap();
        assert!(self.product.sum.is_float() || error == 0.0, "wrong sums: {self:?}\n{}", code.assembly);
        Outcome { code, cycles: core.core.cycle(), error }
    }
}

fn for_each_point(compute: &Compute<Slots>, level: usize, at: [usize; 3], visit: &mut impl FnMut([usize; 3])) {
    let Some(&(_, extent)) = compute.loops.get(level) else { return visit(at) };
    let strides =
        [&compute.inputs[0], &compute.inputs[1], &compute.outputs[0]].map(|access| access.strides[level] as usize);
    for index in 0..extent as usize {
        for_each_point(compute, level + 1, [0, 1, 2].map(|operand| at[operand] + index * strides[operand]), visit);
    }
}

/// Integers over their whole range, and floats from -2 to 2 with every mantissa bit in use.
pub fn random_bytes(element: Element, count: usize, seed: &mut u64) -> Vec<u8> {
    let one = |_| {
        *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let bits = (*seed >> 32) as u32;
        let float = (bits as i32 as f32 / (1 << 30) as f32).to_bits();
        let bits = match element {
            Element::F32 => float,
            Element::Bf16 => float >> 16,
            _ => bits,
        };
        bits.to_le_bytes().into_iter().take(element.bytes() as usize)
    };
    (0..count).flat_map(one).collect()
}

fn decode(bytes: &[u8], element: Element, unsigned: bool) -> Vec<f64> {
    let one = |bytes: &[u8]| {
        let (bits, spare) = (bytes.iter().rfold(0u32, |bits, &byte| bits << 8 | u32::from(byte)), 32 - 8 * bytes.len());
        match element {
            Element::F32 | Element::Bf16 => f32::from_bits(bits << spare).into(),
            _ if unsigned => bits.into(),
            _ => ((bits << spare) as i32 >> spare).into(),
        }
    };
    bytes.chunks(element.bytes() as usize).map(one).collect()
}
