//! The search over the ways to cut attention, and its cost model.

use std::collections::HashMap;
use std::sync::LazyLock;

use aie_arch::{Limits, TileKind};
use aie_attention::{Attention, Axis, Cut, Operand, Program, Tiling};
use aie_codegen::CALL_CYCLES;
use aie_ir::program::Compute;
use aie_ir::tensor::Storage;
use aie_ir::{Error, Expr, Operator, does_not_fit};
use aie_schedule::{Schedule, Step};
use aie_tile::plan::Bottleneck;
use aie_tile::{Options, Plan};
use quick_cache::sync::Cache;

use crate::cost::overlapped;

const MAX_QUERIES: i64 = 128;
const MAX_KEYS: i64 = 256;
const MAX_STEPS: i64 = 12;
/// The cuts of one core tile that are kept, in case a memory tile has no room for the best.
const CUTS_OF_A_TILE: usize = 8;
/// What a dynamic number of queries or keys is taken to be, and a dynamic batch.
const USUAL_LENGTH: i64 = 128;
const USUAL_BATCH: i64 = 1;
/// A dynamic number of keys for a fixed number of queries is a decoder's cache, which passes through every length.
const MEAN_CACHE_LENGTH: f64 = 512.0;
/// For the stack, and for what is lost between buffers.
const SPARE_CORE_BYTES: i64 = 2048;
/// What a body takes to start and to end, beside its call.
const BODY_START_CYCLES: f64 = 40.0;
/// The instructions that queue one task of a shim, and those that lend it to a change of design.
const TASK_INSTRUCTIONS: f64 = 3.2;
const CHANGE_INSTRUCTIONS: f64 = 14.0;
/// The shares of a step in which a single buffer can take in keys, and values: without shared sides, and with them.
const HIDING_SHARES: [[f64; 2]; 2] = [[0.6, 0.6], [0.6, 0.15]];
/// The core tiles that may be compiled: until one fits, and afterwards.
const MAX_FAILED: usize = 4;
const MAX_COMPILED: usize = 2;

/// The cycles of a core in one step, and those that an item takes beside its steps.
#[derive(Clone, Copy)]
struct CoreCycles {
    step: f64,
    item: f64,
}

struct Search<'a> {
    attention: &'a Attention,
    options: &'a Options,
    micro: [i64; 3],
}

pub fn plan(attention: &Attention, options: &Options) -> Result<Plan, Error> {
    static PLANS: LazyLock<Cache<(String, Options), Result<Plan, Error>>> = LazyLock::new(|| Cache::new(64));
    let mut anywhere = attention.clone();
    anywhere.operands_mut().for_each(|operand| operand.storage = Storage::Constant(Vec::new()));
    let search = || Search { attention, options, micro: Tiling::micro(attention, options)? }.best();
    let key = (format!("{anywhere:?}"), options.clone());
    let Ok(plan) = PLANS.get_or_insert_with(&key, || Ok::<_, std::convert::Infallible>(search()));
    plan
}

impl Search<'_> {
    fn tiling(&self, cut: Cut) -> Result<Tiling<'_>, Error> {
        Tiling::new(self.attention, self.options, self.micro, cut)
    }

    fn best(&self) -> Result<Plan, Error> {
        let (mut best, mut refusal) = (None::<(f64, Plan)>, None);
        let (mut failed, mut compiled, mut tiles) = (0, 0, Vec::new());
        for (_, cut) in self.ranked() {
            if failed == MAX_FAILED || compiled == MAX_COMPILED {
                break;
            }
            if tiles.contains(&(cut.queries, cut.keys)) {
                continue;
            }
            let tiling = self.tiling(cut)?;
            let schedule = aie_attention::schedule(&tiling);
            let is_compiled = schedule.is_ok();
            tiles.extend(is_compiled.then_some((cut.queries, cut.keys)));
            match schedule.and_then(|schedule| self.compiled_cycles(&tiling, schedule)) {
                Ok(core) => {
                    let ((cycles, bottleneck), rank) = (self.cycles(&tiling, core, 0.0), self.rank(&tiling, core));
                    log::debug!("compiled attention {cut:?}: {cycles:.0} cycles, {:.0} in a step", core.step);
                    best = best.filter(|best| best.0 <= rank).or(Some((rank, cut.plan(cycles as u64, bottleneck))));
                    compiled += 1;
                }
                Err(Error::DoesNotFit(reason)) => {
                    log::debug!("rejected attention {cut:?}: {reason}");
                    refusal.get_or_insert(reason);
                    failed += usize::from(is_compiled);
                }
                Err(error) => return Err(error),
            }
        }
        match best {
            Some((_, plan)) => Ok(plan),
            None => does_not_fit!("{}", refusal.as_deref().unwrap_or("no tile of this attention fits a core")),
        }
    }

    /// Best first.
    fn ranked(&self) -> Vec<(f64, Cut)> {
        let ([_, n, k], device) = (self.micro, self.options.device);
        let mut all: Vec<(f64, Cut)> = Vec::new();
        let multiples = |granule: i64, most: i64| (1..=most / granule).map(move |count| count * granule);
        for (queries, keys) in
            multiples(n, MAX_QUERIES).flat_map(|own| multiples(k, MAX_KEYS).map(move |keys| (own, keys)))
        {
            let alone = Cut { queries, keys, steps: 1, rows: 1, columns: 1, shares_keys: false, key_buffers: 2 };
            let Ok(tiling) = self.tiling(alone) else { continue };
            let program = Program::of(&tiling);
            let mut buffers = [2, 1].into_iter().map(|key_buffers| Cut { key_buffers, ..alone });
            let Some(alone) = buffers.find(|&cut| self.fits_core(cut, &program)) else { continue };
            let core = CoreCycles::of(&tiling, &program, |compute| self.estimate(compute));
            let grids = (1..=device.rows().into()).flat_map(|rows| {
                (1..=device.columns().into())
                    .flat_map(move |columns| [false, true].map(|shares| (rows, columns, shares)))
            });
            let cuts = grids.flat_map(|(rows, columns, shares_keys)| {
                (1..=MAX_STEPS).map(move |steps| Cut { steps, rows, columns, shares_keys, ..alone })
            });
            let priced = cuts.filter_map(|cut| Some((self.rank(&self.tiling(cut).ok()?, core), cut)));
            let mut priced: Vec<(f64, Cut)> = priced.collect();
            priced.sort_by(|a, b| a.0.total_cmp(&b.0));
            all.extend(priced.into_iter().take(CUTS_OF_A_TILE));
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all
    }

    /// The bytes of an operand that a core gets for so many queries and keys.
    fn bytes(&self, operand: &Operand, queries: i64, keys: i64) -> i64 {
        let sizes = [(Axis::Query, queries), (Axis::Key, keys), (Axis::Depth, self.attention.depth())];
        let sizes = sizes.into_iter().chain([(Axis::Width, self.attention.width())]);
        sizes.filter(|&(axis, _)| operand.varies_with(axis)).map(|(_, size)| size).product::<i64>()
            * operand.element.bytes()
    }

    /// Those that the cores of an item share, or those that each has for itself.
    fn inputs(&self, are_shared: bool) -> Vec<&Operand> {
        let Attention { query, key, value, sides, .. } = self.attention;
        let sides = sides.iter().filter(|side| side.varies_with(Axis::Query) != are_shared);
        if are_shared { vec![key, value] } else { vec![query] }.into_iter().chain(sides).collect()
    }

    fn fits_core(&self, cut: Cut, program: &Program) -> bool {
        let own = |operand: &Operand| self.bytes(operand, cut.queries, cut.keys);
        let rows = |operand: &Operand, length: i64| operand.element.bytes() * cut.queries * length;
        let ends =
            rows(&self.attention.query, self.attention.depth()) + rows(&self.attention.result, self.attention.width());
        let sides: i64 = self.inputs(false).into_iter().skip(1).map(own).sum();
        let shared = i64::from(cut.key_buffers) * self.inputs(true).into_iter().map(own).sum::<i64>();
        let mut scratch = 0;
        Step::walk(&program.steps, &mut |step| {
            if let Step::Compute(compute) = step {
                scratch = scratch.max(self.scratch_bytes(compute));
            }
        });
        let bytes = ends + sides + shared + scratch + 4 * program.locals.iter().sum::<i64>() + SPARE_CORE_BYTES;
        bytes <= TileKind::Core.limits().data_memory.0.into()
    }

    /// A product's last three loops are a micro tile, and its first three count those.
    fn scratch_bytes<B>(&self, compute: &Compute<B>) -> i64 {
        let (chip, options) = (self.options.device.chip(), self.options.codegen());
        let multiplier =
            aie_ir::product::Product::of(&compute.body).map(|own| aie_codegen::multiplier(chip, own, options));
        let Some(Ok(multiplier)) = multiplier else { return 0 };
        let extent = |at: usize| compute.loops[at].1;
        let moved_by =
            |operand: usize| (0..2).filter(|&at| compute.inputs[operand].strides[at] != 0).map(extent).product::<u32>();
        let is_transposed = compute.inputs[1].strides[5] == 1;
        let multiplier = multiplier.with_transposed([false, is_transposed]);
        multiplier.scratch_bytes(moved_by(0) * extent(3), moved_by(1) * extent(4), extent(2) * extent(5)).into()
    }

    fn estimate<B: PartialEq>(&self, compute: &Compute<B>) -> f64 {
        let (chip, options) = (self.options.device.chip(), self.options.codegen());
        if let Some(load) = aie_codegen::product_load(chip, compute, options) {
            return load.cycles as f64;
        }
        let vectors = compute.loops.iter().map(|level| f64::from(level.1)).product::<f64>() / 16.0;
        let each = if compute.inputs.is_empty() { 1.0 } else { aie_codegen::body_cycles(chip, &compute.body, options) };
        CALL_CYCLES as f64 + BODY_START_CYCLES + vectors * each
    }

    fn compiled_cycles(&self, tiling: &Tiling, schedule: Schedule) -> Result<CoreCycles, Error> {
        let compiled = aie_compile::compile_schedule(schedule, self.options, "trial")?;
        let (program, mut known) = (Program::of(tiling), HashMap::new());
        let mut cycles = compiled.notes.programs[0].1.compute_cycles.iter();
        Step::walk(&program.steps, &mut |step| {
            if let (Step::Compute(compute), Some(&cycles)) =
                (step, matches!(step, Step::Compute(_)).then(|| cycles.next()).flatten())
            {
                log::trace!("{cycles} cycles for {:?}", compute.loops);
                known.insert(std::ptr::from_ref(compute), if cycles > 0 { cycles + CALL_CYCLES } else { 0 });
            }
        });
        Ok(CoreCycles::of(tiling, &program, |compute| known[&std::ptr::from_ref(compute)] as f64))
    }

    fn usual(&self, expr: &Expr) -> i64 {
        let axis = self.attention.extents.iter().find(|(_, extent)| *extent == expr).map(|(axis, _)| axis);
        match (expr, axis) {
            (Expr::Const(value), _) => *value,
            (_, _) if [Axis::Query, Axis::Key].iter().any(|axis| self.attention.extents[axis] == *expr) => USUAL_LENGTH,
            (Expr::Binary(operator, a, b), _)
                if *operator != Operator::Or && (axis.is_none() || *operator == Operator::Mul) =>
            {
                operator.apply(self.usual(a), self.usual(b)).unwrap_or(1)
            }
            _ => USUAL_BATCH,
        }
    }

    fn rank(&self, tiling: &Tiling, core: CoreCycles) -> f64 {
        let device = self.options.device;
        let write = device.chip().default_machine().register_write.0 as f64;
        let change = if self.options.switches { CHANGE_INSTRUCTIONS * write } else { 0.0 };
        // The next design's change is made ready during this run, and may have every column.
        self.cycles(tiling, core, change * f64::from(device.columns())).0 + change * tiling.cut.columns as f64
    }

    /// `others` is what the instruction stream has to do meanwhile.
    fn cycles(&self, tiling: &Tiling, core: CoreCycles, others: f64) -> (f64, Bottleneck) {
        let (attention, cut, chip) = (self.attention, tiling.cut, self.options.device.chip());
        let (machine, [rounds, refills]) =
            (chip.default_machine(), [tiling.rounds(), tiling.refills()].map(|own| self.usual(&own) as f64));
        let is_fixed = |axis: Axis| attention.extent(axis).constant().is_some();
        let is_cache = is_fixed(Axis::Query) && !is_fixed(Axis::Key);
        let refills = if is_cache { MEAN_CACHE_LENGTH / cut.refill() as f64 + 0.5 } else { refills };
        let (steps, streams) = (refills * cut.steps as f64, tiling.items_in_round() as f64);
        let stream = |bytes: f64| bytes / f64::from(4 * chip.stream_words_per_cycle());
        let shim = |bytes: f64| bytes / f64::from(4 * chip.dma_words_per_cycle(TileKind::Shim));

        // For one column: a refill of what is shared and of what is not, and the results.
        let column = |operand: &Operand| self.bytes(operand, cut.rows * tiling.moved_queries, cut.refill()) as f64;
        let total = |operands: &[&Operand]| operands.iter().map(|own| column(own)).sum::<f64>();
        let in_dram = |operands: &[&Operand]| {
            let run = |own: &Operand| {
                let row =
                    self.bytes(own, 1, if own.strides.get(&Axis::Key) == Some(&1.into()) { cut.refill() } else { 1 });
                let is_dense = |axis| own.strides.get(&axis) == Some(&(row / own.element.bytes()).into());
                if is_dense(Axis::Query) || is_dense(Axis::Key) { column(own) as u64 } else { row as u64 }
            };
            let slowed = operands.iter().map(|own| column(own) / machine.dram_efficiency(run(own)));
            slowed.sum::<f64>() / machine.dram_bytes_per_cycle()
        };
        let (shared, private, result) = (self.inputs(true), self.inputs(false), [&attention.result]);
        let (sendings, columns) = (if tiling.streams_queries() { refills } else { 1.0 }, cut.columns as f64);

        let key_wait = stream(total(&shared) / cut.steps as f64);
        let query_wait = stream(total(&private) / if private.len() > 1 { 1.0 } else { cut.rows as f64 });
        let exposed = |share: f64| (key_wait / 2.0 - share * core.step).max(0.0);
        let [keys_hidden, values_hidden] = HIDING_SHARES[usize::from(tiling.has_shared_sides())];
        let waits = if cut.key_buffers == 1 { exposed(keys_hidden) + exposed(values_hidden) } else { 0.0 }
            + if tiling.streams_queries() { query_wait / cut.steps as f64 } else { 0.0 };
        let cores = steps * (core.step + waits) + core.item;
        let is_beside = tiling.has_values_beside_keys();
        let apart = if is_beside { 0.0 } else { column(&attention.value) };
        let channels = [refills * (total(&shared) - apart), refills * apart + sendings * total(&private)];
        let streaming = (steps * key_wait).max(shim(channels[0].max(channels[1])));
        let dram = streams * refills * in_dram(&shared) + columns * (sendings * in_dram(&private) + in_dram(&result));
        // A channel's transfers fold into one task unless they take turns with another's.
        let folded = if tiling.repeated_keys() > 0 { 2.0 } else { 1.0 };
        let first_channel = shared.len() - usize::from(!is_beside) + usize::from(tiling.marks_keys());
        let first_tasks = if first_channel > 1 { refills * first_channel as f64 } else { folded };
        let value_tasks = f64::from(!is_beside) * if tiling.streams_queries() { refills } else { folded };
        // Those that outnumber a queue each need a descriptor and a wait too.
        let queued = |tasks: f64| tasks + (tasks - Limits::QUEUE_DEPTH as f64).max(0.0);
        let tasks =
            streams * (queued(first_tasks) + queued(value_tasks)) + columns * (sendings * private.len() as f64 + 1.0);
        let task = TASK_INSTRUCTIONS * machine.register_write.0 as f64;

        let busy = [
            (cores, Bottleneck::Cores),
            (streaming, Bottleneck::Stream),
            (dram, Bottleneck::Dram),
            (tasks * task + others / rounds, Bottleneck::InstructionStream),
        ];
        let (_, bottleneck) = busy.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or(busy[0]);
        let round = overlapped(&busy.map(|(cycles, _)| cycles));
        let first_loads = shim((apart + total(&private)).max(total(&shared) - apart));
        let first_dram = streams * in_dram(&shared) + columns * in_dram(&private);
        let first_tasks = streams * (usize::from(!is_beside) + first_channel) as f64 + columns * private.len() as f64;
        let (first_loads, first_issue) = (first_loads.max(first_dram), first_tasks * task);
        // The rounds count the bottleneck's part in the first refill, and the cores then work off the last one.
        let last_refill = cut.steps as f64 * core.step.max(key_wait) + core.item;
        let filling = first_issue.max(first_loads) + first_loads.min(first_issue) / 2.0 + key_wait.max(query_wait);
        let edges = match bottleneck {
            Bottleneck::Cores => filling,
            Bottleneck::Dram => first_issue / 2.0 + last_refill,
            Bottleneck::InstructionStream => first_loads / 2.0 + last_refill,
            _ => filling + core.step + core.item,
        };
        let end = stream(column(&attention.result) / cut.rows as f64)
            + shim(column(&attention.result)).max(columns * in_dram(&result) / 2.0);
        let latency = (machine.shim_read_start.0 + machine.shim_write_start.0) as f64;
        (latency + edges + rounds * round + end, bottleneck)
    }
}

impl CoreCycles {
    fn of(tiling: &Tiling, program: &Program, cycles: impl Fn(&Compute<aie_schedule::Operand>) -> f64) -> CoreCycles {
        let sum = |steps: &[Step]| {
            steps.iter().map(|step| if let Step::Compute(compute) = step { cycles(compute) } else { 0.0 }).sum::<f64>()
        };
        fn inner(steps: &[Step]) -> &[Step] {
            let body =
                steps.iter().find_map(|step| if let Step::Repeat(_, body) = step { Some(&body[..]) } else { None });
            body.unwrap_or_default()
        }
        let (item, step) = (sum(inner(&program.steps)), sum(inner(inner(&program.steps))));
        // A first step that masks is written out in the item.
        CoreCycles { step, item: if tiling.repeated_keys() > 0 { item - step } else { item } }
    }
}
