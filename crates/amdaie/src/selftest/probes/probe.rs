//! One instruction between a load and a dump of the core's state.
//!
//! The state is a block of the core's memory: the scalar registers, some vectors and accumulators, a window for the
//! instruction's own accesses, and its pointer. Whatever the instruction does shows in the block afterwards.

use std::fmt::Write;

use aie_arch::Chip;
use aie_isa::{Form, Inst, Isa, Operand, OperandKind, Reg};
use anyhow::{Context, Result, ensure};

/// Where the parts of the state start.
const VECTORS: usize = 128;
const ACCUMULATORS: usize = VECTORS + 8 * 64;
const WINDOW: usize = ACCUMULATORS + 3 * 256;
const POINTER: usize = WINDOW + 512;
pub const STATE_BYTES: usize = POINTER + 64;
/// The state's address for the core.
pub const STATE: u32 = 0x70000;
/// The locks that hand the state to the core, and on from it.
pub const FILLED: u8 = 1;
pub const PROBED: u8 = 2;
const FIRST_OWN_LOCK: u8 = 48;
/// Each probe runs once with each setting of the control registers.
pub const SETTINGS: usize = 2;

/// Longer than any instruction takes.
const PAUSE: &str = "nop\nnop\nnop\nnop\nnop\nnop\nnop\nnop\nnop\nnop\nnop\nnop\n";
/// Beside those of the state, the registers that an operand may name.
const HELPERS: &str = "p0 p1 p2 lfl0 lfh0 lfl1 lfh1 sfl sfh sp m0 dn0 dj0 dc0 m4 dn4 dj4 dc4 s0 vaddSign0 packSign0 unpackSign0 srsSign0 upsSign0";

pub struct Probe {
    pub name: String,
    isa: &'static Isa,
    /// None checks only the way in and out.
    inst: Option<Inst>,
    /// The configuration of a multiply, or the mode of a shuffle.
    mode: Option<u32>,
}

/// The registers of the state, each with its offset.
fn state_registers(isa: &Isa) -> Vec<(Reg, usize)> {
    let (vectors, accumulators): (&[&str], &[&str]) = match isa.chip {
        Chip::Aie2 => (&["wl", "wh"], &["amll", "amlh", "amhl", "amhh"]),
        Chip::Aie2p => (&["x"], &["bmll", "bmlh", "bmhl", "bmhh"]),
    };
    let mut registers = Vec::new();
    for (kinds, count, mut offset) in [(&["r"][..], 32, 0), (vectors, 8, VECTORS), (accumulators, 3, ACCUMULATORS)] {
        for name in (0..count).flat_map(|number| kinds.iter().map(move |kind| format!("{kind}{number}"))) {
            let reg = isa.reg(&name).expect("the chip has these registers");
            registers.push((reg, offset));
            offset += reg.bits() as usize / 8;
        }
    }
    registers
}

/// Gives each operand of `form` a register of its own that the state shows, or a small number.
fn instruction(isa: &Isa, form: &'static Form) -> Result<Inst> {
    let state = state_registers(isa);
    let is_usable = |leaf: &Reg| {
        let is_exponent = leaf.name().starts_with('e');
        is_exponent
            || HELPERS.split(' ').any(|name| name == leaf.name())
            || state.iter().any(|known| known.0.overlaps(*leaf))
    };
    let operands = form.operands.iter().map(|spec| match spec.kind {
        OperandKind::Imm(range) => {
            [2, 1, -2].map(|steps| steps * range.step).into_iter().find(|&value| range.accepts(value)).map(Operand::Imm)
        }
        OperandKind::Reg(class) => {
            let mut usable = Vec::from_iter(class.registers().filter(|reg| reg.leaves().iter().all(is_usable)));
            // The state shows only the first pointer, and a FIFO may need another.
            usable.truncate(if usable.first()?.name() == "p0" { 1 } else { usable.len() });
            usable.into_iter().cycle().nth(form.position(spec.role)?).map(Operand::Reg)
        }
    });
    Ok(Inst::new(form, operands.collect::<Option<Vec<_>>>().context("no operand suits it")?)?)
}

impl Probe {
    pub fn blank(isa: &'static Isa) -> Probe {
        Probe { name: "the probes' own code".to_owned(), isa, inst: None, mode: None }
    }

    pub fn of_form(isa: &'static Isa, name: &str) -> Result<Probe> {
        let inst = instruction(isa, isa.form(name)?)?;
        let branches = inst.form().mnemonic.starts_with('j') || inst.form().mnemonic == "ret";
        ensure!(!branches && inst.timing().sync.is_none(), "it branches or waits");
        let mode = match inst.form().mnemonic {
            _ if name.contains(" ex,") && inst.form().slot.name == "vec" => Some("multiply bfp16 8x8x8"),
            "vshuffle" => Some("shuffle t16_32x2_hi"),
            mnemonic if mnemonic.contains("shfl") => Some("shuffle t16_32x2_hi"),
            _ if inst.form().slot.name != "vec" || inst.form().mnemonic == "vclr" => None,
            mnemonic => Some(match (isa.chip, mnemonic.ends_with(".f")) {
                (Chip::Aie2, true) => "multiply bf16 4x8x4",
                (Chip::Aie2, false) => "multiply 8x8 4x8x8",
                (Chip::Aie2p, true) => "multiply bf16 elementwise 64",
                (Chip::Aie2p, false) => "multiply 8x8 8x8x8",
            }),
        };
        let mode = mode.map(|mode| mode_word(isa, mode)).transpose()?;
        Ok(Probe { name: name.to_owned(), isa, inst: Some(inst), mode })
    }

    /// `name` is as the simulator's coverage has it.
    pub fn of_mode(isa: &'static Isa, name: &str) -> Result<Probe> {
        let form = match (name.split(' ').take(2).collect::<Vec<_>>().as_slice(), isa.chip) {
            (["shuffle", _], Chip::Aie2) => "vshuffle x_bm, x, x, r",
            (["shuffle", _], Chip::Aie2p) => "vshuffle x, x, x, r",
            ([_, "bf16"], Chip::Aie2) => "vmac.f bm, bm, x, x, r",
            ([_, "bf16"], Chip::Aie2p) => "vmac.f dm, dm, y, y, r",
            ([_, "bfp16"], _) => "vmac.f dm, dm, ex, ex, r",
            (_, Chip::Aie2) => "vmac cm, cm, x, x, r",
            (_, Chip::Aie2p) => "vmac dm, dm, x, x, r",
        };
        Ok(Probe { name: name.to_owned(), mode: Some(mode_word(isa, name)?), ..Probe::of_form(isa, form)? })
    }

    /// What a register that the instruction reads must hold, unless the state gives it any value.
    fn value_of(&self, inst: &Inst, reg: Reg, setting: usize) -> Option<u32> {
        let is_last_operand =
            inst.operands().iter().rev().filter_map(|operand| operand.reg()).find(|reg| !reg.name().contains("Sign"))
                == Some(reg);
        let counts_lanes = ["vext", "vshift", "lshl", "ashl"].iter().any(|stem| inst.form().mnemonic.starts_with(stem));
        match reg.name().trim_end_matches(|c: char| c.is_ascii_digit()) {
            "r" if inst.form().position('g').is_some_and(|at| inst.operands()[at].reg() == Some(reg)) => Some(0),
            "r" if is_last_operand && counts_lanes && !inst.form().mnemonic.contains("shfl") => Some(3),
            "r" if is_last_operand && self.mode.is_some() => self.mode,
            "r" if inst.form().mnemonic.starts_with("vinsert") && reg.name() == "r29" => Some(3),
            "p" | "sp" => Some(STATE + (WINDOW + POINTER) as u32 / 2),
            "m" | "dj" => Some(64),
            "dn" | "s" => Some([1, 0][setting]),
            "dc" => Some(0),
            "crRnd" => Some([12, 0][setting]),
            "crSat" => Some([0, 1][setting]),
            name if name.starts_with("cr") || name.ends_with("Sign") => Some([1, 0][setting]),
            _ => None,
        }
    }

    /// Waits for a state, runs the instruction on it, hands it on, and waits again.
    pub fn program(&self, setting: usize) -> Result<Vec<u8>> {
        let registers = state_registers(self.isa);
        let mut text = format!("movx r0, #-1\nacq #{}, r0\n{PAUSE}", FIRST_OWN_LOCK + FILLED);
        let transfer = |text: &mut String, scalar: &str, vector: &str| {
            registers.iter().try_for_each(|&(reg, offset)| {
                if [0, VECTORS, ACCUMULATORS].contains(&offset) {
                    writeln!(text, "{PAUSE}movxm p7, #{}", STATE as usize + offset)?;
                }
                writeln!(text, "{} {reg}, [p7], #{}", if offset < VECTORS { scalar } else { vector }, reg.bits() / 8)
            })
        };
        transfer(&mut text, "lda", "vlda")?;
        // The settings' programs differ, so that each starts on a fresh core, even after `done`.
        writeln!(text, "{PAUSE}movxm p0, #{setting}")?;
        let (ends, inst) = (self.name == "done", self.inst.as_ref());
        if let Some(inst) = inst.filter(|_| !ends) {
            for read in inst.timing().reads {
                if read.reg.name().starts_with("ex") {
                    writeln!(text, "vconv.bfp16ebs8.fp32 {}, dm{}\n{PAUSE}", read.reg, read.reg.index() % 3)?;
                }
                for leaf in read.reg.leaves() {
                    self.value_of(inst, leaf, setting)
                        .map(|value| writeln!(text, "movxm {leaf}, #{value}"))
                        .transpose()?;
                }
            }
            if let (true, [_, pointer, fifo, count, ..]) = (inst.form().mnemonic.contains(".pop."), inst.operands()) {
                writeln!(text, "{PAUSE}vlda.fill.512 [{pointer}, {fifo}, {count}]")?;
            }
            writeln!(text, "{PAUSE}{inst}")?;
        }
        transfer(&mut text, "st", "vst")?;
        writeln!(text, "movxm p7, #{}\nst p0, [p7], #4\n{PAUSE}movx r0, #1", STATE as usize + POINTER)?;
        write!(text, "rel #{}, r0\n{PAUSE}{}\n{PAUSE}", FIRST_OWN_LOCK + PROBED, if ends { "done" } else { "j #0" })?;
        Ok(self.isa.assemble(&text)?)
    }

    /// A state to start from.
    pub fn state(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let form = self.inst.as_ref().map(Inst::form);
        let mentions = |words: &[&str]| form.is_some_and(|form| words.iter().any(|word| form.mnemonic.contains(word)));
        let float = |value: f32| value.to_bits();
        let word = |offset: usize| {
            let is_accumulator = (ACCUMULATORS..WINDOW).contains(&offset);
            let mut small = || float(random.i8(-8..=8).into());
            match offset {
                ..VECTORS => random.u32(..),
                // Sums of small whole numbers are exact, however the adder rounds.
                _ if mentions(&[".f"]) && form.is_some_and(|form| form.slot.name == "vec") => {
                    small() | if is_accumulator { 0 } else { small() >> 16 }
                }
                _ if mentions(&["bf16", "fp32", "vexp2", "vtanh"]) => {
                    float(8.0 * random.f32() - 4.0) & 0xffff_0000 | float(8.0 * random.f32() - 4.0) >> 16
                }
                ..ACCUMULATORS if mentions(&["vldb.4x"]) => STATE + random.u32(WINDOW as u32..POINTER as u32),
                // Comparisons need some equal lanes, and saturation some that fit.
                _ => [0, random.u32(..), random.u32(..), random.i8(..) as u32][random.usize(..4)],
            }
        };
        (0..STATE_BYTES).step_by(4).map(word).flat_map(u32::to_le_bytes).collect()
    }

    /// Names the part of the state that holds byte `offset`.
    pub fn part_at(&self, offset: usize) -> String {
        let registers = state_registers(self.isa);
        match registers.iter().rfind(|register| register.1 <= offset) {
            Some((reg, start)) if offset < WINDOW => format!("word {} of {reg}", (offset - start) / 4),
            _ if offset < POINTER => {
                format!("memory at {:+} from the pointer", offset as i64 - (WINDOW + POINTER) as i64 / 2)
            }
            _ => "the pointer".to_owned(),
        }
    }
}

fn mode_word(isa: &Isa, name: &str) -> Result<u32> {
    aie_sim::core::mode_word(isa.chip, name).with_context(|| format!("the simulator has no mode `{name}`"))
}
