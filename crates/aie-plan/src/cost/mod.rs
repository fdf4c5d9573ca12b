//! The cost model: a plan's cycles on its chip's default machine.
//!
//! [`cores`] prices one core's work and [`traffic`] each FIFO's moves through DRAM. From those, a closed form ranks
//! the thousands of plans that the search tries, and [`timeline`] estimates the best few dozen.

mod actors;
pub mod cores;
pub mod rates;
pub mod switch;
mod timeline;
mod traffic;
mod transfers;

use self::cores::CoreCost;
pub use self::timeline::Detail;
use self::timeline::Launch;
use self::traffic::Timing;
pub use self::traffic::Traffic;
use aie_tile::Options;
use aie_tile::geometry::Geometry;
use aie_tile::layout::Operand;
use aie_tile::plan::Bottleneck;
use aie_tile::usual::{NOMINAL_EXTENT, USUAL_POINTS};

/// The host's time for a staged byte, in the array's cycles. It is not part of a launch's modelled time.
const STAGED_BYTE_PENALTY: f64 = 1.0;
/// The same where it copies one element at a time.
const GATHERED_BYTE_PENALTY: f64 = 8.0;
/// Of two plans that are about as fast, the one that keeps DRAM and the cores less busy is better: it loses less on a
/// machine of another balance, or when DRAM has other users.
const DRAM_WEIGHT: f64 = 0.1;
const CORE_WEIGHT: f64 = 0.25;
const SHORT_RUN_WEIGHT: f64 = 0.25;
/// The shortest run of all takes one outer tile.
const SHORTEST_RUN_WEIGHT: f64 = 0.25;
/// A factor that needs a shuffle is as fast as one that does not, but in longer code with less outside evidence.
const SHUFFLE_WEIGHT: f64 = 0.02;
/// From this share of a launch on, a shim's channel makes the cores wait.
const BUSY_SHIM: f64 = 0.7;

pub struct Cost<'a> {
    geometry: Geometry<'a>,
    options: &'a Options,
    core: CoreCost,
    traffic: &'a [Traffic],
}

/// The time of resources that work at once, given each one's. Those that are nearly as busy hold one another up.
pub fn overlapped(cycles: &[f64]) -> f64 {
    cycles.iter().map(|own| own.powi(8)).sum::<f64>().powf(0.125)
}

/// What the search adds to a plan's cycles: for the bytes that the host must stage, and for loading the design.
pub fn overhead(geometry: Geometry, options: &Options) -> f64 {
    let Geometry { layout, plan } = geometry;
    let staged = geometry.moved().filter(|operand| geometry.is_always_staged(operand));
    let penalty = |operand: &Operand| {
        let bytes = geometry.supply(operand).bytes(|index| geometry.padded(index)) as f64;
        let is_gathered = operand.relaid && operand.strides.last() != Some(&Some(1));
        bytes * if is_gathered { GATHERED_BYTE_PENALTY } else { STAGED_BYTE_PENALTY }
    };
    let switch = || switch::cycles(layout, options.device.chip(), plan.rows.count, plan.columns.count);
    staged.map(penalty).sum::<f64>() + if options.switches { switch() } else { 0.0 }
}

/// A plan is priced at a usual length of each dynamic extent. This counts against it the work that it would do in vain
/// at a short one: half that length, or less where each step is much work, down to a batch of one.
pub fn short_run_factor(geometry: Geometry) -> f64 {
    let layout = geometry.layout;
    let is_dynamic = |&index: &usize| layout.parallel[index] && layout.work.graph.extents[index].constant().is_none();
    // Beside the pixels of a picture, a dynamic extent counts pictures.
    let windows = || layout.operands.iter().flat_map(|own| own.windows.iter().flatten());
    let pixels = || windows().filter(|own| own.loops.len() > 1).flat_map(|own| &own.loops);
    let is_batch = |index: usize| {
        pixels().count() > 0 && pixels().all(|&(own, _)| own != index) && layout.loops().find(is_dynamic) == Some(index)
    };
    let half = |index: usize| layout.extents[index] as f64 / 2.0;
    let inside = |index: usize| {
        let extent = |own: usize| layout.work.graph.extents[own].constant().map_or(half(own), |extent| extent as f64);
        layout.loops().skip(index + 1).map(extent).product::<f64>()
    };
    let short = |index: usize| match layout.multiplier {
        _ if is_batch(index) => 1.0,
        Some(_) => half(index),
        None => (USUAL_POINTS as f64 / inside(index)).min(half(index)).max(1.0),
    };
    let excess = |index: usize| (geometry.stretch(index) as f64 / short(index)).max(1.0);
    let merged = layout.loops().filter(is_dynamic).filter(|&index| layout.extents[index] > NOMINAL_EXTENT);
    let one_tile = merged.map(|index| geometry.stretch(index) as f64 / half(index)).sum::<f64>();
    1.0 + SHORT_RUN_WEIGHT * (layout.loops().filter(is_dynamic).map(excess).product::<f64>() - 1.0)
        + SHORTEST_RUN_WEIGHT * one_tile
}

impl<'a> Cost<'a> {
    pub fn new(geometry: Geometry<'a>, options: &'a Options, core: CoreCost, traffic: &'a [Traffic]) -> Cost<'a> {
        Cost { geometry, options, core, traffic }
    }

    /// How long each resource is busy.
    fn loads(&self) -> [(Bottleneck, f64); 4] {
        let total = |of: fn(&Traffic) -> f64| self.traffic.iter().map(of).sum::<f64>();
        let on_channel = |channel: usize| {
            self.traffic.iter().filter(|own| own.channel == channel).map(|own| own.moves * own.shim).sum::<f64>()
        };
        let cores = if self.core.feed() > self.core.compute { Bottleneck::Stream } else { Bottleneck::Cores };
        [
            (cores, self.core.total(self.geometry)),
            (Bottleneck::Dram, total(|own| own.moves * own.dram)),
            (Bottleneck::Stream, (0..traffic::CHANNELS).map(on_channel).fold(0.0, f64::max)),
            (
                Bottleneck::InstructionStream,
                self.traffic.iter().map(|own| own.instructions(self.options.device.chip())).sum(),
            ),
        ]
    }

    pub fn bottleneck(&self) -> Bottleneck {
        self.loads()
            .into_iter()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(Bottleneck::Cores, |(bottleneck, _)| bottleneck)
    }

    /// The slowest resource, plus what the cores must wait for: first moves, last moves and single buffers' refills.
    pub fn rough_cycles(&self) -> f64 {
        let waited = |own: &Traffic| {
            (if own.depth == 1 && own.timing == Timing::EachStep { own.moves } else { 1.0 }) / (own.parts as f64).sqrt()
        };
        let exposed: f64 = self.traffic.iter().map(|own| waited(own) * own.dram.max(own.shim * 0.75)).sum();
        let hidden_dram: f64 = self.traffic.iter().map(|own| (own.moves - waited(own)) * own.dram).sum();
        let [(_, cores), _, (_, shim), (_, instructions)] = self.loads();
        (exposed + overlapped(&[cores, hidden_dram])).max(shim).max(instructions) + self.core.feed() + self.core.drain
    }

    /// Whether the shims take most of `cycles` over a factor that crosses the columns, which few of them fetch.
    pub fn is_held_up_by_broadcast(&self, cycles: f64) -> bool {
        self.traffic.iter().any(|own| own.crosses && own.moves * own.shim > BUSY_SHIM * cycles)
    }

    /// What plans are compared by, given this one's cycles.
    pub fn rank(&self, cycles: f64) -> f64 {
        let [_, (_, dram), ..] = self.loads();
        let shuffled = self.geometry.layout.multiplier.as_ref().map_or(0.0, |own| own.transposed_factors() as f64);
        cycles * short_run_factor(self.geometry)
            + DRAM_WEIGHT * dram
            + (CORE_WEIGHT + SHUFFLE_WEIGHT * shuffled) * self.core.busy(self.geometry)
            + overhead(self.geometry, self.options)
    }

    /// The modelled cycles of a launch.
    pub fn cycles(&self, detail: Detail) -> f64 {
        let launch = Launch {
            geometry: self.geometry,
            chip: self.options.device.chip(),
            polls: self.options.switches,
            core: self.core,
            traffic: self.traffic,
        };
        timeline::cycles(&launch, detail).unwrap_or_else(|| self.rough_cycles())
    }
}
