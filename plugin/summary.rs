//! The one line that tells the user how much of a program runs where.

use aie_plan::Kind;

use crate::flags;
use crate::mlir::{Attr, Op};
use crate::report::{Entry, Placement};

/// For each function beside `executable`, the executable and the entry point of each of its dispatches.
fn dispatches(executable: Op<'_>) -> impl Iterator<Item = Vec<(&str, &str)>> {
    // Other threads are changing the executables, but not the functions beside them.
    let siblings = executable.parent().map(Op::children).unwrap_or_default();
    siblings.into_iter().filter(move |op| op.name() != executable.name()).map(|function| {
        let targets = function.walk().into_iter().filter_map(|op| op.attr("entry_points").and_then(Attr::array));
        targets.flatten().filter_map(Attr::symbol_path).collect()
    })
}

/// How many ops of the program dispatch the entry point `name` of `executable`.
pub fn calls(executable: Op, name: &str) -> usize {
    let own = executable.symbol().ok().zip(Some(name));
    dispatches(executable).flatten().filter(|&target| Some(target) == own).count()
}

/// Whether a function that dispatches the entry point dispatches another too, which then takes over the array.
pub fn takes_turns(executable: Op, name: &str) -> bool {
    let is_own = |target: &(&str, &str)| Some(*target) == executable.symbol().ok().zip(Some(name));
    dispatches(executable).any(|targets| targets.iter().any(is_own) && !targets.iter().all(is_own))
}

/// The line, once `entries` cover every executable beside `executable`.
pub fn line(entries: &[Entry], executable: Op) -> Option<String> {
    let is_decided = |op: &Op| entries.iter().any(|entry| op.symbol().is_ok_and(|name| name == entry.executable));
    let all = executable.parent()?.children_named(executable.name());
    (entries.len() >= all.len() && all.iter().all(is_decided)).then_some(())?;

    let on_npu = |entry: &&Entry| matches!(entry.placement, Placement::Npu);
    let calls = |entry: &Entry| entry.calls.max(1);
    let macs = |entry: &Entry| entry.macs.unwrap_or(0) as f64 * calls(entry) as f64;
    let (npu_calls, all_calls): (usize, usize) =
        (entries.iter().filter(on_npu).map(calls).sum(), entries.iter().map(calls).sum());
    let (npu_macs, all_macs): (f64, f64) =
        (entries.iter().filter(on_npu).map(macs).sum(), entries.iter().map(macs).sum());
    let counted = all_macs > 0.0 && entries.iter().all(|entry| entry.macs.is_some() || entry.kind != Kind::Contraction);
    // Rounding down keeps 100% for a program with none on the CPU.
    let share = format!(", with {:.1}% of the multiply-adds", (1000.0 * npu_macs / all_macs).floor() / 10.0);
    let rest = format!("; the rest run on llvm-cpu (--{}=FILE says why)", flags::REPORT);
    Some(format!(
        "amd-aie: {npu_calls} of {all_calls} dispatches run on the NPU{}{}",
        if counted { &share } else { "" },
        if npu_calls < all_calls { &rest } else { "" },
    ))
}
