//! Takes a linked program apart into its routines, so that each can go anywhere in program memory.

use std::collections::{BTreeMap, BTreeSet};

use aie_arch::Chip;
use aie_isa::{Bundle, Inst, Isa, Operand};

/// A main program or a kernel.
#[derive(Clone)]
pub struct Routine {
    chip: Chip,
    /// Its bytes as they would be at address 0, by which equal kernels are known.
    pub text: Vec<u8>,
    /// Its instructions without their operands. Routines that differ only in sizes and addresses have one outline.
    pub outline: Vec<u8>,
    /// Where it was linked, and its bundles that hold addresses, each with its offset.
    origin: usize,
    references: Vec<(usize, Bundle)>,
}

/// Whether an instruction takes an address in program memory.
fn takes_address(inst: &Inst) -> bool {
    let sets_loop = inst.operand('d').and_then(Operand::reg).is_some_and(|reg| ["ls", "le"].contains(&reg.name()));
    sets_loop || ["j", "jl", "jz", "jnz", "jnzd"].contains(&inst.form().mnemonic)
}

fn address(inst: &Inst) -> Option<usize> {
    match inst.operands().last()? {
        &Operand::Imm(address) if inst.operands().len() <= 2 => address.try_into().ok(),
        _ => None,
    }
}

/// A program's routines, the main one first. There are none if it computes an address, or if a kernel leaves itself
/// but to return. Code that is written by hand may do either.
pub fn routines(chip: Chip, text: &[u8]) -> Option<Vec<Routine>> {
    let (isa, mut references, mut outlines, mut at) = (Isa::of(chip), Vec::new(), BTreeMap::new(), 0);
    while at < text.len() {
        let bundle = isa.decode(&text[at..]).ok()?;
        let next = at + bundle.bytes;
        let mnemonics = bundle.insts.iter().flat_map(|inst| inst.form().mnemonic.bytes());
        outlines.insert(at, Vec::from_iter(mnemonics.chain([bundle.bytes as u8])));
        references.extend(bundle.insts.iter().any(takes_address).then_some((at, bundle)));
        at = next;
    }
    let is_call = |inst: &Inst| inst.form().mnemonic == "jl";
    let calls = references.iter().flat_map(|(_, bundle)| &bundle.insts).filter(|inst| is_call(inst));
    let mut bounds = calls.map(address).collect::<Option<BTreeSet<_>>>()?;
    bounds.extend([0, text.len()]);
    let routine = |(&start, &end): (&usize, &usize)| {
        let own = references.iter().filter(|(at, _)| (start..end).contains(at));
        let references = Vec::from_iter(own.map(|(at, bundle)| (at - start, bundle.clone())));
        let stays = |inst: &Inst| match is_call(inst) {
            true => start == 0,
            false => address(inst).is_some_and(|target| (start..end).contains(&target)),
        };
        let mut insts = references.iter().flat_map(|(_, bundle)| &bundle.insts).filter(|inst| takes_address(inst));
        (end.is_multiple_of(isa.limits.target_alignment as usize) && insts.all(stays)).then_some(())?;
        let outline = outlines.range(start..end).flat_map(|(_, own)| own).copied().collect();
        let linked = Routine { chip, text: text.get(start..end)?.to_vec(), outline, origin: start, references };
        Some(Routine { text: linked.moved(|target| if start == 0 { target } else { target - start })?, ..linked })
    };
    bounds.iter().zip(bounds.iter().skip(1)).map(routine).collect()
}

impl Routine {
    fn moved(&self, to: impl Fn(usize) -> usize) -> Option<Vec<u8>> {
        let moved = |inst: &Inst| {
            let mut operands = inst.operands().to_vec();
            if takes_address(inst) {
                *operands.last_mut()? = Operand::Imm(to(address(inst)?) as i64);
            }
            Inst::new(inst.form(), operands).ok()
        };
        let mut text = self.text.clone();
        for (at, Bundle { insts, bytes }) in &self.references {
            let encoded = Isa::of(self.chip).encode(&insts.iter().map(moved).collect::<Option<Vec<_>>>()?, *bytes);
            text.get_mut(*at..at + bytes)?.copy_from_slice(&encoded.ok().filter(|own| own.len() == *bytes)?);
        }
        Some(text)
    }
}

/// The bytes of a program's routines when each is at its one of `starts`, after those of a jump to the first for
/// address 0, where a core starts.
pub fn relink(routines: &[Routine], starts: &[usize]) -> Option<Vec<(usize, Vec<u8>)>> {
    let isa = Isa::of(routines.first()?.chip);
    let entry = format!("j #{}\n{}", starts[0], "nop\n".repeat(isa.limits.delay_slots as usize));
    let to = |target: usize| {
        let holder = routines.partition_point(|own| own.origin <= target) - 1;
        starts[holder] + target - routines[holder].origin
    };
    let moved = routines.iter().zip(starts).map(|(routine, &start)| Some((start, routine.moved(to)?)));
    [isa.assemble(&entry).ok().map(|text| (0, text))].into_iter().chain(moved).collect()
}
