//! The self-test's programs. All but the first come from the compiler itself.

use std::sync::Arc;

use aie_arch::Device;
use aie_image::payload::{Address, Chain, Library, Link, Payload, Role};
use aie_ir::dispatch::{Dispatch, Origin, Place, Store, Value, ValueId, dense_strides};
use aie_ir::product::{Factor, Product};
use aie_ir::{Element, Expr, Generic, LoopKind, Operand, Scalar, Subscript};
use anyhow::Result;

/// A library of one chain, and the size of each of its bindings.
pub struct Program {
    pub library: Library,
    pub bindings: Vec<usize>,
}

fn at(binding: u32, offset: i64) -> Address {
    Address { binding, offset: offset.into() }
}

fn program(device: Device, payloads: Vec<Payload>, links: Vec<Link>, bindings: &[(Role, i64)]) -> Program {
    let chain = Chain {
        name: "the self-test".to_owned(),
        device,
        bindings: bindings.iter().map(|(role, _)| role.clone()).collect(),
        links,
        is_setup: false,
        has_only_design: true,
        ends_call: true,
    };
    let library = Library { payloads: payloads.into_iter().map(Arc::new).collect(), chains: vec![chain] };
    Program { library, bindings: bindings.iter().map(|&(_, bytes)| bytes as usize).collect() }
}

fn dispatch<const N: usize>(payload: u32, bindings: [Address; N]) -> Link {
    Link::Dispatch { payload, constants: Vec::new(), bindings: bindings.into(), cycles: 0.into() }
}

/// Copies through two switches, with no tile DMA and no core. Only a constant is not copied by the host on its way.
pub fn copy(device: Device, bytes: i64) -> Program {
    let copy = |source, target| Link::Copy { source: at(source, 0), target: at(target, 0), bytes: bytes.into() };
    let bindings = [(Role::Constant, bytes), (Role::Caller, bytes), (Role::Caller, bytes)];
    program(device, Vec::new(), vec![copy(0, 1), copy(1, 2)], &bindings)
}

pub fn matmul(device: Device, element: Element, size: i64) -> Result<Program> {
    let factor = (Role::Caller, size * size * i64::from(element.bits() / 8));
    let links = vec![dispatch(0, [at(0, 0), at(1, 0), at(2, 0)])];
    Ok(program(
        device,
        vec![product(device, element, size)?],
        links,
        &[factor.clone(), factor, (Role::Caller, 4 * size * size)],
    ))
}

/// One launch of `payload`, which reads its first binding and writes its second, both of `bytes`.
pub fn of_payload(payload: Payload, bytes: i64) -> Program {
    let links = vec![dispatch(0, [at(0, 0), at(1, 0)])];
    program(payload.device, vec![payload], links, &[(Role::Caller, bytes), (Role::Caller, bytes)])
}

/// Three products in two designs, each of which reads the bytes of the one before, with a fill between them.
pub fn chain(device: Device, size: i64) -> Result<Program> {
    let (area, scratch) = (size * size, Role::Intermediate { incoming: Vec::new(), outgoing: Vec::new() });
    let links = vec![
        dispatch(0, [at(0, 0), at(1, 0), at(2, 0)]),
        Link::Fill { target: at(2, 64), bytes: (area / 4).into(), pattern: 0x5a.into(), pattern_bytes: 1 },
        dispatch(1, [at(2, 0), at(1, 0), at(2, 4 * area)]),
        dispatch(0, [at(2, 4 * area), at(1, area), at(3, 0)]),
    ];
    let payloads = vec![product(device, Element::I8, size)?, product(device, Element::I16, size)?];
    let bindings = [(Role::Caller, area), (Role::Constant, 2 * area), (scratch, 8 * area), (Role::Caller, 4 * area)];
    Ok(program(device, payloads, links, &bindings))
}

/// The product of two square matrices.
fn product(device: Device, element: Element, size: i64) -> Result<Payload> {
    let sum = if element.is_float() { Element::F32 } else { Element::I32 };
    let shape = vec![Expr::Const(size); 2];
    let place = |binding| Place { binding, byte_offset: 0.into(), strides: dense_strides(&shape) };
    let value = |element, origin| Value { element, shape: shape.clone(), origin };
    let operand = |value, loops: [usize; 2]| Operand {
        value: ValueId(value),
        subscripts: loops.map(|index| Subscript::of_loop(index, 3)).into(),
    };
    let factor = Factor::of(element);
    let dispatch = Dispatch {
        values: vec![
            value(element, Origin::Load(place(0))),
            value(element, Origin::Load(place(1))),
            value(sum, Origin::Splat(Scalar::zero(sum))),
            value(sum, Origin::Result { generic: 0, output: 0 }),
        ],
        generics: vec![Generic {
            loops: vec![LoopKind::Parallel, LoopKind::Parallel, LoopKind::Reduction],
            inputs: vec![operand(0, [0, 2]), operand(1, [2, 1])],
            outputs: vec![operand(2, [0, 1])],
            body: Product { lhs: factor, rhs: factor, sum }.body(),
        }],
        stores: vec![Store { value: ValueId(3), place: place(2) }],
    };
    let options = aie_plan::Options { device, ..Default::default() };
    Ok(aie_plan::compile(&dispatch, &aie_plan::plan(&dispatch, &options)?, &options, "matmul")?.payload)
}
