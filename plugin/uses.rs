//! How the program uses each entry point. One walk answers for all of them.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use aie_plan::NOMINAL_EXTENT;

use crate::ir::scalar;
use crate::mlir::{Attr, Op, Value};
use crate::passes::Formula;
use crate::sync::lock;

#[derive(Clone, Default)]
pub struct Use {
    /// How many ops dispatch it.
    pub calls: usize,
    /// Whether a function that dispatches it dispatches another too, which then takes over the array.
    pub takes_turns: bool,
    /// The push constants at the first of those ops, if the sizes that the host is given are all nominal.
    pub usual_constants: Vec<u32>,
}

/// By entry point.
pub type Entries = HashMap<String, Use>;

/// For each executable of the program that has not asked yet, by its address and its name.
#[derive(Default)]
pub struct Uses(Mutex<HashMap<(usize, String), Entries>>);

impl Uses {
    /// Forgets a program whose compilation failed half way.
    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    pub fn take(&self, executable: Op) -> Entries {
        let (mut waiting, key) = (lock(&self.0), key(executable));
        if !waiting.contains_key(&key) {
            *waiting = walk(executable);
        }
        waiting.remove(&key).unwrap_or_default()
    }
}

/// Zero, which the planner takes for no hint, where the arithmetic cannot be followed.
fn usual_word(value: Value) -> u32 {
    let computed = || {
        let f = Formula::before(value.owner());
        let mut term = f.spelled(value)?;
        let is_hidden = |source: Value| source.owner().name() == "util.optimization_barrier";
        while let Some((id, read)) = f.reads_of(&[term]).into_iter().find(|(_, read)| is_hidden(read.source)) {
            let (barrier, position) = read.source.definition()?;
            term = f.substitute(term, &[(id, f.spelled(barrier.operand(position).ok()?)?)]);
        }
        let given = Vec::from_iter(f.reads_of(&[term]).into_iter().map(|(id, _)| id));
        f.evaluator(term, &given)?.at(&vec![NOMINAL_EXTENT as u64; given.len()])
    };
    scalar::constant(value).or_else(computed).map_or(0, |own| own.bits as u32)
}

fn key(executable: Op) -> (usize, String) {
    (executable.address(), executable.symbol().unwrap_or_default().to_owned())
}

fn walk<'c>(executable: Op<'c>) -> HashMap<(usize, String), Entries> {
    // Other threads are changing what the executables hold, but not the functions beside them.
    let siblings = executable.parent().map(Op::children).unwrap_or_default();
    let (executables, functions): (Vec<Op>, Vec<Op>) =
        siblings.into_iter().partition(|op| op.name() == executable.name());
    let mut by_name: HashMap<&str, Entries> = HashMap::new();
    for function in functions {
        let paths = |op: Op<'c>| {
            let list = op.attr("entry_points").and_then(Attr::array).unwrap_or_default();
            list.into_iter().filter_map(Attr::symbol_path).map(move |path| (op, path))
        };
        let targets = Vec::from_iter(function.walk().into_iter().flat_map(paths));
        let has_several = targets.iter().map(|(_, path)| path).collect::<HashSet<_>>().len() > 1;
        for (op, (executable, entry_point)) in targets {
            let own = by_name.entry(executable).or_default().entry(entry_point.to_owned()).or_default();
            if own.calls == 0 {
                own.usual_constants = op.segment(1).unwrap_or_default().into_iter().map(usual_word).collect();
            }
            own.calls += 1;
            own.takes_turns |= has_several;
        }
    }
    let entries = |op: Op| {
        let key = key(op);
        let own = by_name.remove(key.1.as_str()).unwrap_or_default();
        (key, own)
    };
    executables.into_iter().map(entries).collect()
}
