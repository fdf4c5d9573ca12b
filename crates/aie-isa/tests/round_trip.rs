//! Every form and bundle format survives encoding, decoding, printing and parsing.

use aie_isa::{Chip, Form, Inst, Isa, Operand, OperandKind};
use proptest::prelude::*;

fn tables() -> impl Iterator<Item = &'static Isa> {
    [Chip::Aie2, Chip::Aie2p].into_iter().map(Isa::of)
}

/// Operands with one role draw the same pick, so tied operands agree.
fn instance(form: &'static Form, picks: &[u32; 26]) -> Inst {
    let operands = form.operands.iter().map(|spec| {
        let pick = picks[spec.role as usize - 'a' as usize];
        match spec.kind {
            OperandKind::Reg(class) => {
                Operand::Reg(class.registers().nth(pick as usize % class.registers().count()).unwrap())
            }
            OperandKind::Imm(range) => {
                Operand::Imm(range.min + i64::from(pick) % ((range.max - range.min) / range.step + 1) * range.step)
            }
        }
    });
    Inst::new(form, operands.collect::<Vec<_>>()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_form_round_trips(picks: [u32; 26]) {
        for isa in tables() {
            for form in isa.forms().iter().filter(|form| !form.is_nop()) {
                let inst = instance(form, &picks);
                let bytes = isa.encode(std::slice::from_ref(&inst), 0).unwrap();
                prop_assert_eq!(isa.decode(&bytes).unwrap().insts, [inst.clone()]);
                prop_assert_eq!(isa.parse_inst(&inst.to_string()).unwrap(), inst);
            }
        }
    }

    #[test]
    fn bundles_round_trip_at_every_size(picks: [u32; 26], forms: [usize; 8], used: [bool; 8]) {
        for isa in tables() {
            let (mut insts, mut slots) = (Vec::new(), Vec::new());
            for ((&slot, pick), _) in isa.slots().iter().zip(forms).zip(used).filter(|choice| choice.1) {
                let forms: Vec<_> = isa.forms().iter().filter(|form| form.slot == slot && !form.is_nop()).collect();
                if !forms.is_empty() && !isa.bundle_sizes(&[&slots[..], &[slot]].concat()).is_empty() {
                    insts.push(instance(forms[pick % forms.len()], &picks));
                    slots.push(slot);
                }
            }
            for size in isa.bundle_sizes(&slots) {
                let bundle = isa.decode(&isa.encode(&insts, size).unwrap()).unwrap();
                prop_assert_eq!((bundle.bytes, &bundle.insts), (size, &insts));
            }
        }
    }

    #[test]
    fn any_bytes_give_a_listing(bytes: Vec<u8>) {
        for isa in tables() {
            let sizes = isa.disassemble(&bytes).lines().map(|line| line[7..9].trim().parse::<usize>().unwrap()).sum();
            prop_assert_eq!(bytes.len(), sizes);
        }
    }
}

#[test]
fn every_result_has_a_cycle() {
    for isa in tables() {
        for form in isa.forms() {
            let timing = instance(form, &[0; 26]).timing();
            for result in ['d', 'e'].into_iter().filter_map(|role| form.position(role)) {
                assert!(timing.writes.iter().any(|write| write.operand == Some(result)), "{}", form.name);
            }
        }
    }
}
