//! Main programs: slots, loops, fills and copies, and what is refused.

use aie_arch::Chip;
use aie_codegen::relocate::{relink, routines};
use aie_codegen::{Options, compile, scratch_bytes};
use aie_ir::body::Body;
use aie_ir::program::{Access, Compute, Program, Slots, Step};
use aie_ir::{Element, LoopKind, Scalar};
use aie_isa::Isa;
use aie_sim::core::{Harness, Stop};

const CHIPS: [Chip; 2] = [Chip::Aie2, Chip::Aie2p];

fn access(buffer: &Slots, offset: i64, strides: &[i64]) -> Access<Slots> {
    Access { buffer: buffer.clone(), element: Element::I16, offset, strides: strides.to_vec() }
}

fn compute(extents: &[u32], inputs: Vec<Access<Slots>>, output: Access<Slots>, body: Body) -> Step<Slots, u8> {
    let loops = extents.iter().map(|&extent| (LoopKind::Parallel, extent)).collect();
    Step::Compute(Compute { loops, inputs, outputs: vec![output], body })
}

fn fill(buffer: &Slots, count: u32, bits: u64) -> Step<Slots, u8> {
    compute(&[count], Vec::new(), access(buffer, 0, &[1]), Body::fill(Scalar { element: Element::I16, bits }))
}

fn program(chip: Chip, steps: Vec<Step<Slots, u8>>) -> Program {
    let bytes = scratch_bytes(chip, &steps, Options::default()).unwrap_or(0);
    Program { steps, scratch: 0xc000..0xc000 + bytes }
}

/// The first 16 KiB of memory as 16-bit words, which start as their own indices, after the steps.
fn run(chip: Chip, steps: Vec<Step<Slots, u8>>) -> Vec<u16> {
    let code = compile(&program(chip, steps), chip, Options::default()).unwrap();
    run_text(chip, &code.text)
}

fn run_text(chip: Chip, text: &[u8]) -> Vec<u16> {
    let mut core = Harness::new(Isa::of(chip), text);
    core.write(Harness::DATA, &(0..0x2000).flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    assert!(matches!(core.run(1_000_000).unwrap(), Stop::Done), "{}", Isa::of(chip).disassemble(text));
    aie_grounding::emitted_program(chip, text, &core.core);
    core.read(Harness::DATA, 0x4000).chunks(2).map(|word| u16::from_le_bytes([word[0], word[1]])).collect()
}

#[test]
fn a_fill_covers_its_elements_and_no_others() {
    for chip in CHIPS {
        for count in [32, 96, 32 * 37, 4096] {
            let expected: Vec<u16> =
                (0..0x2000).map(|index| if (64..64 + count).contains(&index) { 0xbeef } else { index }).collect();
            assert_eq!(run(chip, vec![fill(&vec![128], count.into(), 0xbeef)]), expected);
        }
    }
}

#[test]
fn a_copy_follows_its_strides() {
    for chip in CHIPS {
        let (from, to) = (access(&vec![0], 96, &[128, 1024, 1]), access(&vec![0x2000], 32, &[384, 128, 1]));
        let mut expected: Vec<u16> = (0..0x2000).collect();
        for (outer, middle, inner) in (0..5 * 3 * 128).map(|point| (point / 384, point / 128 % 3, point % 128)) {
            expected[0x1000 + 32 + outer * 384 + middle * 128 + inner] =
                (96 + outer * 128 + middle * 1024 + inner) as u16;
        }
        assert_eq!(run(chip, vec![compute(&[5, 3, 128], vec![from], to, Body::copy(Element::I16))]), expected);
    }
}

/// More slots than registers, so the main program spills.
#[test]
fn each_buffer_turns_through_its_own_slots() {
    let buffers: Vec<Slots> =
        (0..14).map(|buffer| (0..=buffer % 4).map(|slot| 64 * (buffer + 20 * (slot * 3 % 4))).collect()).collect();
    let turn = || buffers.iter().cloned().map(Step::Advance).collect();
    let fills = buffers.iter().map(|buffer| fill(buffer, 32, 0xffff)).collect();
    let steps = [vec![Step::Repeat(5, vec![Step::Repeat(7, turn()), Step::Repeat(0, turn())])], fills].concat();
    let mut expected: Vec<u16> = (0..0x2000).collect();
    buffers.iter().for_each(|slots| expected[slots[35 % slots.len()] as usize / 2..][..32].fill(0xffff));
    for chip in CHIPS {
        assert_eq!(run(chip, steps.clone()), expected);
    }
}

#[test]
fn equal_computes_share_a_kernel() {
    let steps = vec![fill(&vec![0], 256, 1), fill(&vec![0x1000], 256, 1), fill(&vec![0], 256, 2)];
    let code = compile(&program(Chip::Aie2, steps), Chip::Aie2, Options::default()).unwrap();
    assert_eq!((code.assembly.matches("fill_").count(), code.compute_cycles.len()), (2, 3));
}

#[test]
fn routines_run_wherever_they_are_put() {
    let fills = vec![fill(&vec![0], 4096, 7), fill(&vec![0x3000], 1024, 9)];
    let steps = vec![Step::Repeat(3, fills)];
    for chip in CHIPS {
        let code = compile(&program(chip, steps.clone()), chip, Options::default()).unwrap();
        let mut text = vec![0; 0x4000];
        for (start, bytes) in relink(&routines(chip, &code.text).unwrap(), &[0x3000, 0x2010, 0x10]).unwrap() {
            text[start..][..bytes.len()].copy_from_slice(&bytes);
        }
        assert_eq!(run_text(chip, &text), run(chip, steps.clone()));
    }
}

#[test]
fn code_that_computes_an_address_stays_whole() {
    for chip in CHIPS {
        let text = Isa::of(chip).assemble(&format!("jl p0\n{}.p2align 4", "nop\n".repeat(5))).unwrap();
        assert!(routines(chip, &text).is_none());
    }
}

#[test]
fn refusals_name_their_cause() {
    let copy = |strides: &[i64]| {
        compute(&[64], vec![access(&vec![0], 0, strides)], access(&vec![256], 0, &[1]), Body::copy(Element::I16))
    };
    let cases = [
        (vec![Step::Acquire(16)], "none is numbered 16"),
        (vec![fill(&vec![32], 64, 0)], "not aligned"),
        (vec![fill(&vec![0xffc0], 64, 0)], "within a core's memory"),
        (vec![fill(&Vec::new(), 64, 0)], "within a core's memory"),
        (vec![Step::Advance(vec![0, 64, 128, 192, 256])], "5 slots"),
        (vec![copy(&[])], "0 strides for 1 loops"),
        (vec![copy(&[i64::MAX])], "reaches bytes"),
        (vec![compute(&[64], Vec::new(), access(&vec![0], 0, &[1]), Body::default())], "does not match"),
        ((0..300).map(|bits| fill(&vec![0], 256, bits)).collect(), "its program memory has 16384"),
    ];
    for (steps, cause) in cases {
        let error = compile(&program(Chip::Aie2, steps), Chip::Aie2, Options::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let cramped = Program { steps: vec![Step::Advance(vec![0, 64])], scratch: 0..0 };
    assert!(compile(&cramped, Chip::Aie2, Options::default()).unwrap_err().to_string().contains("scratch memory"));
}
