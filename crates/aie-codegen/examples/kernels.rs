//! Measures contraction kernels on a simulated core, with their locks and bank stalls, and checks their results.
//!
//! With no arguments it prints the table of docs/codegen.md. `CHIP LHS RHS M N K [bfp16] [at] [bt] [zero] [asm]`
//! measures one kernel, such as `aie2 i8 i8 64 64 64 bt`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use aie_arch::Chip;
use aie_codegen::Options;
use support::{Case, product};

const TABLE: &[&str] = &[
    "aie2 i8 i8 64 64 64",
    "aie2 i8 i8 64 64 64 bt",
    "aie2 i8 i8 64 64 128",
    "aie2 bf16 bf16 64 64 64",
    "aie2 bf16 bf16 64 64 64 bt",
    "aie2 i16 i16 64 64 64",
    "aie2 i32 i32 32 32 32",
    "aie2 f32 f32 32 32 32",
    "aie2p i8 i8 64 64 64",
    "aie2p i8 i8 64 64 64 bt",
    "aie2p i8 i8 64 64 128",
    "aie2p bf16 bf16 64 64 64 bfp16",
    "aie2p bf16 bf16 64 64 64 bfp16 bt",
    "aie2p bf16 blocks 64 64 64 bfp16",
    "aie2p bf16 blocks 64 128 64 bfp16",
    "aie2p bf16 bf16 64 64 64",
    "aie2p bf16 bf16 64 64 64 bt",
    "aie2p i16 i16 64 64 64",
    "aie2p i32 i32 32 32 32",
    "aie2p f32 f32 32 64 32",
];

fn measure(words: &[&str]) -> Option<()> {
    let [chip, lhs, rhs, m, n, k, flags @ ..] = words else { return None };
    let chip = [("aie2", Chip::Aie2), ("aie2p", Chip::Aie2p)].into_iter().find(|known| known.0 == *chip)?.1;
    let [m, n, k]: [u32; 3] = [m.parse().ok()?, n.parse().ok()?, k.parse().ok()?];
    let has = |flag| flags.contains(&flag);
    let case =
        Case::new(chip, Options { bfp16: has("bfp16"), ..Options::default() }, product(lhs, rhs)).matrix([m, n, k]);
    let case = Case { transposed: [has("at"), has("bt")], from_zero: has("zero"), ..case };
    let start = Instant::now();
    aie_codegen::compile(&case.program().0, chip, case.options).inspect_err(|error| eprintln!("{error}")).ok()?;
    let compile_time = start.elapsed();
    // The difference between two runs leaves out the program's start.
    let [short, long] = [3, 5].map(|calls| Case { calls, ..case.clone() }.run());
    let (cycles, multiplier) = ((long.cycles - short.cycles) / 2, case.multiplier());
    if has("asm") {
        println!("{}", long.code.assembly);
    }
    let share = 100.0 * f64::from(m * n * k) / f64::from(multiplier.peak) / cycles as f64;
    println!(
        "{:36} {cycles:7} {:9} {:5} {share:5.1}% {:6} {:8.1e} {:7}",
        words.join(" "),
        multiplier.load(m, n, k).cycles,
        multiplier.peak,
        long.code.text.len(),
        long.error,
        compile_time.as_millis()
    );
    Some(())
}

fn main() -> Result<(), String> {
    let arguments = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    println!("{:36}  cycles estimated  peak  share  bytes    error  compile ms", "kernel");
    for row in if arguments.is_empty() { TABLE.to_vec() } else { arguments.split(',').collect() } {
        measure(&row.split_whitespace().collect::<Vec<_>>()).ok_or(format!("`{row}` is not a kernel that compiles"))?;
    }
    Ok(())
}
