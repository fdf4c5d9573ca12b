//! The search over plans: how the cores share and tile the work, and then what the memory tiles hold.
//!
//! Closed forms put both choices in order. A plan that promises well is then written as a schedule, which says whether
//! the memory tiles have the descriptors for it and what its transfers cost.

mod cores;
mod grids;
mod memory;
mod refine;
mod refusals;
mod tilings;

use std::collections::VecDeque;
use std::rc::Rc;

use aie_arch::TileKind;
use aie_ir::{Error, does_not_fit};
use aie_schedule::links::Shortage;
use aie_tile::geometry::Geometry;
use aie_tile::layout::Layout;
use aie_tile::{Analysis, Plan};

use self::refusals::Refusals;
use crate::cost::cores::CoreCost;
use crate::cost::{Cost, Detail, Traffic};

/// A round ends when so many tilings could be fed, or with fewer after so many schedules.
const TILINGS_FED: usize = 48;
const LEAST_TILINGS_FED: usize = 12;
const ROUND_SCHEDULES: usize = 600;
/// Bounds the time for work that no plan fits.
const MAX_SCHEDULES: usize = 12_000;
/// The ways of feeding one tiling that may be refused, that are priced, and that are kept.
const HOLDINGS_REFUSED: usize = 24;
const HOLDINGS_PRICED: usize = 8;
const HOLDINGS_KEPT: usize = 4;
/// A plan gets no schedule if it is guessed to take this many times as long as one that has.
const HOPELESS: f64 = 1.3;
/// The plans of a round, whose launches the cost model estimates, and those for which it tells the columns apart.
const ESTIMATED: usize = 64;
const ESTIMATED_IN_DETAIL: usize = 12;

/// A plan that the memory tiles have room for, with what it is ranked by so far.
pub struct Candidate {
    pub rank: f64,
    pub plan: Plan,
    pub layout: Rc<Layout>,
    pub core: CoreCost,
    pub traffic: Vec<Traffic>,
}

pub struct Search<'a> {
    analysis: &'a Analysis,
    /// Best first.
    tilings: VecDeque<(Rc<Layout>, Plan)>,
    /// Whether any tile of the work fits a core.
    has_tiles: bool,
    schedules: usize,
    refusals: Refusals,
    /// Why the best plan that was refused was.
    first_refusal: Option<String>,
}

impl<'a> Search<'a> {
    pub fn new(analysis: &'a Analysis) -> Result<Search<'a>, Error> {
        let mut tilings = tilings::all(analysis)?;
        let has_tiles = !tilings.is_empty();
        tilings.retain(|(layout, plan)| memory::has_few_turns(Geometry { layout, plan }, 1));
        let tilings = tilings::best_first(tilings, &analysis.options);
        Ok(Search { analysis, tilings, has_tiles, schedules: 0, refusals: Refusals::default(), first_refusal: None })
    }

    /// The best plans of the next tilings, best first. There are none once the search is over.
    pub fn next_round(&mut self) -> Result<Vec<Candidate>, Error> {
        let (mut found, mut passed_over, mut fed, start) = (Vec::<Candidate>::new(), Vec::new(), 0, self.schedules);
        while fed < TILINGS_FED
            && (fed < LEAST_TILINGS_FED || self.schedules - start < ROUND_SCHEDULES)
            && self.schedules < MAX_SCHEDULES
            && let Some((layout, tiling)) = self.tilings.pop_front()
        {
            let rank = |position: usize| found.get(position).map_or(f64::INFINITY, |own| own.rank);
            let Some(own) = self.feed(&layout, &tiling, rank(ESTIMATED - 1).min(HOPELESS * rank(0)))? else {
                passed_over.push((layout, tiling));
                fed += 1;
                continue;
            };
            fed += usize::from(!own.is_empty());
            found.extend(own);
            sort(&mut found);
        }
        passed_over.into_iter().rev().for_each(|tiling| self.tilings.push_front(tiling));

        found.truncate(ESTIMATED);
        for (count, detail) in [(ESTIMATED, Detail::OneColumn), (ESTIMATED_IN_DETAIL, Detail::EachColumn)] {
            found.iter_mut().take(count).for_each(|own| own.estimate(self.analysis, detail));
            sort(&mut found);
        }
        Ok(found)
    }

    /// The best ways to feed a tiling, or `None` if none is guessed to rank below `bound`.
    fn feed(&mut self, layout: &Rc<Layout>, tiling: &Plan, bound: f64) -> Result<Option<Vec<Candidate>>, Error> {
        let options = &self.analysis.options;
        let (mut guessed, mut core) = (Vec::new(), None);
        for mut plan in memory::holdings(layout, tiling, options)? {
            refine::share_windows(layout, &mut plan, options);
            let geometry = Geometry { layout, plan: &plan };
            if geometry.fits_memory_tile() {
                let core = *core.get_or_insert_with(|| {
                    CoreCost::new(Geometry { layout, plan: tiling }, options.device.chip(), true)
                });
                let mut next = Some(plan);
                while let Some(plan) = next {
                    let geometry = Geometry { layout, plan: &plan };
                    let traffic = Traffic::guess(geometry, options);
                    let cost = Cost::new(geometry, options, core, &traffic);
                    let cycles = cost.rough_cycles();
                    next = cost.is_held_up_by_broadcast(cycles).then(|| refine::halved(geometry, options)).flatten();
                    guessed.push((cost.rank(cycles), plan, core));
                }
            }
        }
        guessed.sort_by(|a, b| a.0.total_cmp(&b.0));
        if guessed.first().is_some_and(|&(rank, ..)| rank > bound) {
            return Ok(None);
        }

        let (mut own, mut refused) = (Vec::<Candidate>::new(), 0);
        for (guess, plan, core) in guessed {
            let kept = own.get(HOLDINGS_KEPT - 1).map_or(bound, |last| last.rank.min(bound));
            if guess > kept || own.len() >= HOLDINGS_PRICED || refused == HOLDINGS_REFUSED {
                break;
            }
            let versions = refine::fitting(layout, plan, options, |plan| self.candidate(layout, plan, core))?;
            refused += usize::from(versions.is_empty());
            own.extend(versions);
            sort(&mut own);
        }
        own.truncate(HOLDINGS_KEPT);
        Ok(Some(own))
    }

    /// Writes a plan's schedule, and prices it if it fits.
    fn candidate(&mut self, layout: &Rc<Layout>, plan: &Plan, core: CoreCost) -> Result<Option<Candidate>, Error> {
        let (analysis, geometry) = (self.analysis, Geometry { layout, plan });
        if self.refusals.cover(plan) || !geometry.fits_memory_tile() {
            return Ok(None);
        }
        self.schedules += 1;
        let schedule = match aie_compile::outline(analysis, geometry) {
            Ok(schedule) => schedule,
            Err(Shortage { port, error: Error::DoesNotFit(reason) }) => {
                self.refusals.add(geometry, port);
                log::debug!("rejected {plan}: {reason}");
                self.first_refusal.get_or_insert(reason);
                return Ok(None);
            }
            Err(Shortage { error, .. }) => return Err(error),
        };
        let traffic = Traffic::of(&schedule, &analysis.usual);
        let masked = analysis.layout(&plan.vector_loops, geometry.padded_reductions())?;
        let geometry = Geometry { layout: &masked, plan };
        let has_masks = masked.operands.len() > layout.operands.len();
        if has_masks && geometry.core_bytes() > TileKind::Core.limits().data_memory.0.into() {
            return Ok(None);
        }
        let core = if has_masks { CoreCost::new(geometry, analysis.options.device.chip(), false) } else { core };
        let cost = Cost::new(geometry, &analysis.options, core, &traffic);
        let rank = cost.rank(cost.rough_cycles());
        Ok(Some(Candidate { rank, plan: plan.clone(), layout: masked, core, traffic }))
    }

    /// Says why there is no plan, and which flag is in the way if one is.
    pub fn failure<T>(self) -> Result<T, Error> {
        let (options, device) = (&self.analysis.options, self.analysis.options.device);
        match (options.memory_tile.filter(|_| self.analysis.contraction.is_some()), self.first_refusal) {
            (Some([m, n, k]), _) => does_not_fit!(
                "L2 tile {m}x{n}x{k} does not fit a memory tile of {device}; drop --iree-amdaie-memory-tile to let the planner choose"
            ),
            (None, Some(reason)) => does_not_fit!("no plan fits the array: {reason}"),
            _ if options.stack_size > 0 => does_not_fit!(
                "no tile of the work fits a core of {device} beside a stack of {} bytes; lower --iree-amdaie-stack-size",
                options.stack_size
            ),
            _ if self.has_tiles => {
                does_not_fit!("its operands cannot share the two channels of a core and the memory of a memory tile")
            }
            _ => does_not_fit!("no tile of the work fits the memory of a core of {device}"),
        }
    }
}

fn sort(candidates: &mut [Candidate]) {
    candidates.sort_by(|a, b| a.rank.total_cmp(&b.rank));
}

impl Candidate {
    pub fn geometry(&self) -> Geometry<'_> {
        Geometry { layout: &self.layout, plan: &self.plan }
    }

    /// Ranks it by its estimated launch, and notes that in its plan.
    pub fn estimate(&mut self, analysis: &Analysis, detail: Detail) {
        let cost = Cost::new(self.geometry(), &analysis.options, self.core, &self.traffic);
        let cycles = cost.cycles(detail);
        (self.rank, self.plan.predicted_cycles, self.plan.bottleneck) =
            (cost.rank(cycles), cycles as u64, cost.bottleneck());
    }
}
