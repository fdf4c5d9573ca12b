//! Builds products as dispatches, runs their plans on the simulator, and checks them against plain loops.

use aie_image::Transaction;
use aie_image::payload::{Launch, Library, Payload, Source};
use aie_ir::dispatch::{Dispatch, Origin, Place, Store, Value, ValueId, dense_strides};
use aie_ir::product::{Factor, Product};
use aie_ir::{Element, Expr, Generic, LoopKind, Operand, Scalar, Subscript};
use aie_plan::{Options, Plan};
use aie_sim::{HostBuffer, Run, Simulator};

/// What a result's buffer holds beforehand. As a float it is too small to matter.
const RESULT_FILL: u8 = 0xa5;

#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    pub element: Element,
    /// `[m, n, k]`.
    pub extents: [usize; 3],
    /// Whether each operand lies the other way round.
    pub transposed: [bool; 2],
    /// Whether the product is added onto what the result's buffer holds.
    pub accumulates: bool,
}

/// A simulator that keeps its state between launches, as the runtime does.
pub struct Array {
    pub simulator: Simulator,
    state: Option<aie_chain::Array>,
}

pub struct Outcome {
    pub run: Run,
    pub staged_bytes: u64,
}

pub fn payload(dispatch: &Dispatch, plan: &Plan, options: &Options) -> Payload {
    let bytes = Library::lone(aie_plan::compile(dispatch, plan, options, "test").unwrap().payload).to_bytes();
    Payload::clone(&Library::from_bytes(&bytes).unwrap().payloads[0])
}

impl Array {
    pub fn new(options: &Options, simulation: aie_sim::Options) -> Array {
        Array { simulator: Simulator::new(options.device, simulation).unwrap(), state: None }
    }

    fn launch(&mut self, payload: &Payload, bindings: &mut [Vec<u8>]) -> Outcome {
        let (launch, design) = (Launch::new(payload, &[]).unwrap(), std::sync::Arc::new(payload.clone()));
        let state = self.state.get_or_insert_with(|| {
            self.simulator.load(&payload.cold_image()).unwrap();
            aie_chain::Array::running(&design)
        });
        let mut ops = state.change_to(&design);
        ops.extend(launch.transfers);
        let copy = |buffer: &aie_image::payload::LaunchBuffer| {
            let source = match &buffer.source {
                Source::Binding { ordinal, bytes } => &bindings[*ordinal as usize][bytes.clone()],
                Source::Constant(data) => data,
            };
            let Some(staging) = &buffer.staging else { return source.to_vec() };
            let mut copy = vec![0; staging.copy_bytes];
            staging.stage_in(source, &mut copy);
            copy
        };
        let mut copies: Vec<Vec<u8>> = launch.buffers.iter().map(copy).collect();
        let mut buffers: Vec<HostBuffer> = copies.iter_mut().map(|copy| HostBuffer::Writable(copy)).collect();
        let stream = Transaction::new(payload.device, ops).to_bytes();
        let run = self.simulator.run(&stream, &mut buffers).unwrap_or_else(|error| panic!("{error}"));
        if cfg!(test) {
            aie_grounding::emitted_images(payload.device.chip(), &self.simulator);
        }
        for (buffer, copy) in launch.buffers.iter().zip(&copies).filter(|(buffer, _)| buffer.written) {
            let Source::Binding { ordinal, bytes } = &buffer.source else { unreachable!() };
            let target = &mut bindings[*ordinal as usize][bytes.clone()];
            match &buffer.staging {
                Some(staging) => staging.stage_out(copy, target),
                None => target.copy_from_slice(copy),
            }
        }
        Outcome { run, staged_bytes: launch.host_staged_bytes }
    }
}

impl Matmul {
    pub fn new(element: Element, extents: [usize; 3]) -> Matmul {
        Matmul { element, extents, transposed: [false; 2], accumulates: false }
    }

    fn sum(&self) -> Element {
        if self.element.is_float() { Element::F32 } else { Element::I32 }
    }

    /// The loops of the left operand, the right one and the result.
    fn axes(&self) -> [[usize; 2]; 3] {
        let turned = |[a, b]: [usize; 2], transposed: bool| if transposed { [b, a] } else { [a, b] };
        [turned([0, 2], self.transposed[0]), turned([2, 1], self.transposed[1]), [0, 1]]
    }

    pub fn dispatch(&self) -> Dispatch {
        let axes = self.axes();
        let shape = |index: usize| axes[index].map(|axis| Expr::Const(self.extents[axis] as i64)).to_vec();
        let place = |index: usize| Place {
            binding: index as u32,
            byte_offset: 0.into(),
            strides: dense_strides(&shape(index)),
        };
        let input = |index| Value { element: self.element, shape: shape(index), origin: Origin::Load(place(index)) };
        let result = |origin| Value { element: self.sum(), shape: shape(2), origin };
        let operand = |index: usize| Operand {
            value: ValueId(index),
            subscripts: axes[index].map(|axis| Subscript::of_loop(axis, 3)).to_vec(),
        };
        let factor = Factor::of(self.element);
        Dispatch {
            values: vec![
                input(0),
                input(1),
                result(if self.accumulates { Origin::Load(place(2)) } else { Origin::Splat(Scalar::zero(self.sum())) }),
                result(Origin::Result { generic: 0, output: 0 }),
            ],
            generics: vec![Generic {
                loops: vec![LoopKind::Parallel, LoopKind::Parallel, LoopKind::Reduction],
                inputs: vec![operand(0), operand(1)],
                outputs: vec![operand(2)],
                body: Product { lhs: factor, rhs: factor, sum: self.sum() }.body(),
            }],
            stores: vec![Store { value: ValueId(3), place: place(2) }],
        }
    }

    /// Signed values over the type's whole range, or reals around zero, with their bytes.
    fn random(&self, count: usize, random: &mut fastrand::Rng) -> (Vec<f64>, Vec<u8>) {
        let bytes = self.element.bytes() as usize;
        let unused = 32 - 8 * bytes as u32;
        let (mut values, mut data) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let bits =
                if self.element.is_float() { (random.f32() * 4.0 - 2.0).to_bits() } else { random.u32(..) } >> unused;
            let wide = bits << unused;
            values.push(if self.element.is_float() {
                f32::from_bits(wide).into()
            } else {
                (wide as i32 >> unused).into()
            });
            data.extend(&bits.to_le_bytes()[..bytes]);
        }
        (values, data)
    }

    /// Launches on fresh operands, and checks up to `samples` elements of the result.
    pub fn check(&self, array: &mut Array, payload: &Payload, random: &mut fastrand::Rng, samples: usize) -> Outcome {
        let [m, n, k] = self.extents;
        let ((lhs, lhs_bytes), (rhs, rhs_bytes)) = (self.random(m * k, random), self.random(k * n, random));
        let mut bindings = [lhs_bytes, rhs_bytes, vec![RESULT_FILL; m * n * 4]];
        let outcome = array.launch(payload, &mut bindings);
        let axes = self.axes();
        for sample in 0..samples.min(m * n) {
            let at = if samples < m * n { random.usize(..m * n) } else { sample };
            let pairs = (0..k).map(|step| {
                let point = [at / n, at % n, step];
                let index = |[outer, inner]: [usize; 2]| point[outer] * self.extents[inner] + point[inner];
                (lhs[index(axes[0])], rhs[index(axes[1])])
            });
            let got = u32::from_le_bytes(bindings[2][at * 4..][..4].try_into().unwrap());
            if self.element.is_float() {
                let (want, got) = (pairs.map(|(a, b)| a * b).sum::<f64>(), f64::from(f32::from_bits(got)));
                assert!((got - want).abs() < 4e-5 * (k as f64).sqrt(), "{self:?}: element {at} is {got}, not {want}");
            } else {
                let want = pairs
                    .fold(if self.accumulates { i32::from_le_bytes([RESULT_FILL; 4]) } else { 0 }, |sum, (a, b)| {
                        sum.wrapping_add((a as i32).wrapping_mul(b as i32))
                    });
                assert_eq!(got as i32, want, "{self:?}: element {at}");
            }
        }
        outcome
    }
}
