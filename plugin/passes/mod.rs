//! The table of passes, and the order in which the backend runs them.

pub mod chain;
mod compile;
mod complex;
mod generalize_pack;
mod hazards;
mod normalize;
mod plan;
mod prepare;
mod scalar_ops;
mod sink_allocations;
mod test;
mod unit;

use std::sync::{Arc, LazyLock};

use aie_compile::Action;
pub use hazards::keep_order;
use melior::ContextRef;
use melior::ir::OperationRef;
use melior::ir::r#type::TypeId;
use melior::pass::{ExternalPass, RunExternalPass, create_external};
pub use prepare::formula::Formula;
pub use prepare::precision::narrow_intermediates;
pub use prepare::widen::widen_intermediates;
pub use prepare::{after_fusion, before_fusion};
pub use unit::{Runner, Unit};

use crate::error::Result;
use crate::ir;
use crate::mlir::{Context, Op, diagnosed};
use crate::outputs::Journal;
use crate::session::Session;

pub const PIPELINE: &str = "iree-amdaie-pipeline";

/// Runs on the whole program, before dispatches are formed.
pub const PREPARE: &str = "iree-amdaie-prepare";

/// Runs on the whole program, once its executables are translated.
const CHAIN: &str = "iree-amdaie-chain";

/// Decides where each dispatch runs. One that goes to the CPU leaves the backend here.
pub const CONFIGURATION: &str =
    "iree-amdaie-generalize-pack, iree-amdaie-keep-source, iree-amdaie-normalize, iree-amdaie-plan";

const SINK_ALLOCATIONS: &str = "iree-amdaie-sink-allocations";

/// `aie-compile`'s passes. Sinking the tiled IR's allocations changes nothing that they read.
pub static TRANSLATION: LazyLock<String> = LazyLock::new(|| {
    let names = aie_compile::PASSES
        .iter()
        .flat_map(|pass| [Some(pass.name), matches!(pass.action, Action::Tile(_)).then_some(SINK_ALLOCATIONS)]);
    ir::text::list(names.flatten())
});

#[derive(Clone, Copy)]
enum Run {
    Here(fn(&Unit) -> Result<()>),
    Compile(Action),
}

#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    description: &'static str,
    run: Run,
}

pub static PASSES: LazyLock<Vec<Pass>> = LazyLock::new(|| {
    let compile = |pass: &aie_compile::Pass| Pass {
        name: pass.name,
        description: pass.description,
        run: Run::Compile(pass.action),
    };
    OWN_PASSES.iter().copied().chain(aie_compile::PASSES.iter().map(compile)).collect()
});

/// The passes that need MLIR itself.
const OWN_PASSES: &[Pass] = &[
    Pass {
        name: PREPARE,
        description: "Applies the precision and keeps widened bytes narrow, before dispatches are formed",
        run: Run::Here(prepare::run),
    },
    Pass {
        name: "iree-amdaie-keep-source",
        description: "Remembers each dispatch as IREE formed it, for iree-amdaie-plan to fall back with",
        run: Run::Here(plan::keep_source),
    },
    Pass {
        name: "iree-amdaie-generalize-pack",
        description: "Turns a pack that does not pad and is only stored into a reshape and a transpose",
        run: Run::Here(generalize_pack::run),
    },
    Pass {
        name: "iree-amdaie-normalize",
        description: "Leaves a dispatch as loads, generics and stores",
        run: Run::Here(normalize::run),
    },
    Pass {
        name: "iree-amdaie-plan",
        description: "Chooses how each dispatch is tiled, or moves it to llvm-cpu",
        run: Run::Here(plan::run),
    },
    Pass {
        name: SINK_ALLOCATIONS,
        description: "Moves each allocation into the innermost parallel loop that holds all its uses",
        run: Run::Here(sink_allocations::run),
    },
    Pass {
        name: CHAIN,
        description: "Makes each run of NPU dispatches, fills and copies in Stream IR one dispatch",
        run: Run::Here(chain::run),
    },
    Pass {
        name: "iree-amdaie-test-read-dispatch",
        description: "Prints what the planner is given for each dispatch",
        run: Run::Here(test::read_dispatch),
    },
    Pass {
        name: "iree-amdaie-test-rewrite-nest",
        description: "Reads tiled IR as the later stages do, and writes what they would be given",
        run: Run::Here(|unit| unit.each_function(|function| ir::write_nest(function, &ir::read_nest(function)?))),
    },
    Pass {
        name: "iree-amdaie-test-panic",
        description: "Panics, to test that a bug in the plugin ends in a diagnostic",
        run: Run::Here(|_| panic!("this pass always panics")),
    },
];

impl Pass {
    /// A pass that runs on any operation, so that it needs no nesting on a command line.
    pub fn create(&'static self) -> melior::pass::Pass {
        // SAFETY: a type id is any unique address that is 8-aligned, as each row of the table is.
        let id = unsafe { TypeId::from_raw(mlir_sys::mlirTypeIDCreate(std::ptr::from_ref(self).cast())) };
        create_external(Instance { pass: self, journal: None }, id, self.name, self.name, self.description, "", &[])
    }
}

/// A pass in one of the host's pipelines.
#[derive(Clone)]
struct Instance {
    pass: &'static Pass,
    /// Held for as long as the pipeline exists.
    journal: Option<Arc<Journal>>,
}

impl<'c> RunExternalPass<'c> for Instance {
    fn initialize(&mut self, context: ContextRef<'c>) {
        let context = Context::from(context);
        let Ok(session) = Session::of(context) else { return };
        self.journal = Some(session.outputs.journal(context));
        // `iree-compile` loads what its backends depend on. `iree-opt` loads only what its input mentions.
        if !session.is_active() {
            context.get().load_all_available_dialects();
        }
    }

    fn run(&mut self, root: OperationRef<'c, '_>, pass: ExternalPass<'_>) {
        // SAFETY: the root is live while the pass runs.
        let root = unsafe { Op::at(root.to_raw().ptr as usize) };
        let mut place = root;
        let outcome = crate::error::guard(|| {
            let units = if [PREPARE, CHAIN].contains(&self.pass.name) { Unit::program } else { Unit::all };
            units(root, Runner::new(pass))?.iter().try_for_each(|unit| {
                place = unit.module;
                match self.pass.run {
                    Run::Here(run) => run(unit),
                    Run::Compile(action) => compile::run(action, unit),
                }
            })
        });
        if diagnosed(root.context(), || outcome.map_err(|error| error.at(place))).is_none() {
            pass.signal_failure();
        }
    }
}
