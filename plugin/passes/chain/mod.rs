//! `iree-amdaie-chain`: makes each run of NPU dispatches, fills and copies one dispatch.
//!
//! It works on the whole program once every executable is translated, while the host's code is still Stream.

mod executables;
mod read;
mod resources;
mod rewrite;
mod visits;

use std::collections::HashMap;

use aie_compile::chain::{Forecast, Formed, Former, Item, Operation, keep_resident};
use aie_image::payload::{Library, Link};
use executables::Executables;
use read::{EXECUTE, Execute};
use visits::Cost;

use super::Unit;
use crate::error::Result;
use crate::ir::json;
use crate::mlir::Op;
use crate::report::{Function, Placement, Whole};
use crate::{flags, report, stubs};

const INITIALIZER: &str = "util.initializer";

pub fn run(unit: &Unit) -> Result<()> {
    chain(unit.module, unit.settings.get(flags::CHAIN) == "true")
}

/// Without `joins` each dispatch stays a command of its own. Leaves the program's report on `program`.
pub fn chain(program: Op, joins: bool) -> Result<()> {
    if program.attr(report::ATTRIBUTE).is_some() {
        return Ok(());
    }
    let functions: Vec<Op> = program.children().into_iter().filter(|op| op.name() != executables::NAME).collect();
    let mut executables = Executables::read(program, &functions)?;
    let mut buffers = Vec::new();
    for &function in &functions {
        let own = function.walk().into_iter().filter(|op| op.name() == EXECUTE);
        buffers.push(own.map(|op| Execute::read(op, &executables)).collect::<Result<Vec<_>>>()?);
    }
    let keeps_state = resources::state_can_stay(program, &functions, buffers.iter().flatten());
    if joins {
        let called = functions.iter().zip(&buffers).filter(|(function, _)| function.name() != INITIALIZER);
        executables.payloads = keep_resident(&executables.payloads, called.flat_map(|(_, executes)| runs(executes)));
    }

    let mut library = Library { payloads: executables.payloads.clone(), chains: Vec::new() };
    let former =
        library.payloads.first().map(|own| Former { payloads: &executables.payloads, device: own.device, joins });
    let (mut costs, mut rewrites, mut staged) = (HashMap::new(), Vec::new(), HashMap::<String, u64>::new());
    for (&function, executes) in functions.iter().zip(buffers) {
        let is_setup = function.name() == INITIALIZER;
        let has_only_design = has_only_design(&library, &executes);
        let first_chain = library.chains.len();
        for mut execute in executes {
            execute.buffer.resources = resources::kinds(&execute, is_setup, keeps_state)?;
            let unchained = || (0..execute.buffer.operations.len()).map(Item::Host).collect();
            let mut items = former.as_ref().map_or_else(unchained, |former| former.form(&execute.buffer));
            let mut cost = Cost::of_dispatches(&execute, &executables);
            let first = library.chains.len();
            for item in &mut items {
                let Item::Chain(Formed { chain, values, .. }) = item else { continue };
                (chain.is_setup, chain.has_only_design) = (is_setup, has_only_design && !is_setup);
                chain.name = name(&library, &chain.links, function);
                let forecast = Forecast::of(&library, chain, values.len());
                for (name, bytes) in forecast.iter().flat_map(|own| &own.staged_bytes) {
                    staged.entry(name.clone()).and_modify(|most| *most = (*most).max(*bytes)).or_insert(*bytes);
                }
                cost.add_chain(forecast.map(|own| own.prediction));
                library.chains.push(chain.clone());
            }
            costs.insert(execute.op.address(), cost);
            rewrites.push((execute, items, first));
        }
        library.chains[first_chain..].iter_mut().rev().take(1).for_each(|chain| chain.ends_call = true);
    }

    for entry in &mut executables.entries {
        entry.staged_bytes = if entry.placement == Placement::Npu { staged.get(&entry.name).copied() } else { Some(0) };
    }
    let whole = summarize(&functions, &costs, std::mem::take(&mut executables.entries))?;
    let donor = executables.stub_variant.filter(|_| !library.chains.is_empty());
    if let Some(donor) = donor {
        let formed = rewrites.iter().flat_map(|(_, items, _)| items);
        let parts: Vec<_> = formed
            .filter_map(|item| if let Item::Chain(own) = item { Some(rewrite::parts(own)) } else { None })
            .collect();
        let executable = stubs::add_library(program, donor, &library, &parts)?;
        for (execute, items, first) in rewrites {
            rewrite::replace(execute, items, first, executable)?;
        }
    }
    executables.share_one_target(&functions)?;
    json::set_text(program, report::ATTRIBUTE, &whole)
}

/// The payload of each dispatch on the NPU.
fn runs(executes: &[Execute]) -> impl Iterator<Item = usize> {
    executes.iter().flat_map(|own| &own.buffer.operations).filter_map(|operation| match operation {
        Operation::Link(Link::Dispatch { payload, .. }) => Some(*payload as usize),
        _ => None,
    })
}

fn has_only_design(library: &Library, executes: &[Execute]) -> bool {
    let mut designs = runs(executes).map(|at| &library.payloads[at]);
    designs.next().is_some_and(|first| designs.all(|other| other.has_design_of(first)))
}

/// What an error calls a chain.
fn name(library: &Library, links: &[Link], function: Op) -> String {
    let mut names = links.iter().filter_map(|link| match link {
        Link::Dispatch { payload, .. } => Some(&library.payloads[*payload as usize].name),
        _ => None,
    });
    match (names.next(), names.next_back()) {
        (Some(first), Some(last)) => format!("the chain from {first} to {last}"),
        (Some(only), None) => only.clone(),
        _ => format!("a copy in {}", function.symbol().unwrap_or("an initializer")),
    }
}

fn summarize(functions: &[Op], costs: &HashMap<usize, Cost>, dispatches: Vec<report::Entry>) -> Result<Whole> {
    let mut counter = visits::Counter::new(functions, costs);
    let is_exported = |op: &&Op| {
        op.name() == "util.func"
            && op.region_count() == 1
            && !op.blocks().is_empty()
            && op.attr("sym_visibility").is_none_or(|is| is.string() == Some("public"))
    };
    let exported = functions.iter().filter(is_exported).map(|&op| Ok(counter.of(op).reported(op.symbol()?)));
    let exported = exported.collect::<Result<Vec<Function>>>()?;
    let (mut initializers, mut sites) = (Cost::default(), Cost::default());
    for &function in functions {
        if function.name() == INITIALIZER {
            initializers.add(&counter.of(function), 1);
        } else {
            function.walk().iter().filter_map(|op| costs.get(&op.address())).for_each(|cost| sites.add(cost, 1));
        }
    }
    Ok(Whole {
        dispatches,
        functions: exported,
        initializers: initializers.reported("initializers"),
        sites: sites.dispatches,
    })
}
