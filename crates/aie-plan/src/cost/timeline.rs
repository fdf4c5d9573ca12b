//! Models a launch as actors, so that running them shows what waits for what.
//!
//! A column has an actor for each operand's shim channel, each channel into its cores, the cores, and each row's output
//! channel. The instruction stream starts the columns one after another, which matters only in a short launch. In any
//! other, one column stands for all.

use aie_arch::{Chip, Limits};

use super::actors::{Actor, Actors, Buffer, Shim, Task};
use super::cores::CoreCost;
use super::traffic::{CHANNELS, Timing, Traffic};
use aie_tile::geometry::Geometry;

/// Longer launches are extrapolated from their first outer tiles, and their steps are taken several at a time.
const JOB_BUDGET: f64 = 160.0;
/// The most jobs of all columns' cores for which the columns are estimated apart.
const COLUMN_BUDGET: u64 = 256;
/// With one column for all, DRAM is as if they all had a task this share of the way from the last to the first.
const HEAD_START: f64 = 0.75;

/// Whether columns may be estimated apart, which takes some milliseconds.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    OneColumn,
    EachColumn,
}

pub struct Launch<'a> {
    pub geometry: Geometry<'a>,
    pub chip: Chip,
    /// Whether it runs among other designs, where the stream polls for room in a queue and awaits no token.
    pub polls: bool,
    pub core: CoreCost,
    pub traffic: &'a [Traffic],
}

/// `None` if rounding the counts of an extrapolated launch leaves its actors waiting for one another.
pub fn cycles(launch: &Launch, detail: Detail) -> Option<f64> {
    let (geometry, outer_tiles) = (launch.geometry, launch.geometry.executions(0));
    let tiles = geometry.executions(geometry.plan.tile_level());
    let transfers = launch.traffic.iter().map(|own| own.moves.max(tiles) * own.parts as f64).fold(tiles, f64::max);
    let estimated = (JOB_BUDGET * outer_tiles / transfers).floor().clamp(2.0, 8.0);
    if outer_tiles <= estimated + 2.0 {
        return Model::new(launch, outer_tiles, detail).cycles();
    }
    let [short, long] =
        [estimated, estimated + 2.0].map(|outer_tiles| Model::new(launch, outer_tiles, Detail::OneColumn).cycles());
    Some(short? + (long? - short?) / 2.0 * (outer_tiles - estimated))
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

struct Model<'a> {
    launch: &'a Launch<'a>,
    actors: Actors,
    /// The share of the launch that is estimated, and its tiles of the result.
    share: f64,
    tiles: u64,
    /// The jobs of the cores in each tile: one for each step if there are few, and else as few as the transfers allow.
    in_tile: u64,
    by_steps: bool,
    /// For each column that is estimated: its cores, and what empties a memory tile's buffer on each channel.
    cores: Vec<usize>,
    feeds: Vec<[usize; 2]>,
    /// Each with its place in the order of the nest.
    tasks: Vec<((u64, usize), Task)>,
    results: Vec<usize>,
}

impl<'a> Model<'a> {
    fn new(launch: &'a Launch<'a>, outer_tiles: f64, detail: Detail) -> Model<'a> {
        let (geometry, core) = (launch.geometry, launch.core);
        let (all_tiles, steps) = (geometry.executions(geometry.plan.tile_level()), geometry.steps() as u64);
        let share = outer_tiles / geometry.executions(0);
        let tiles = ((all_tiles * share).round() as u64).max(1);
        let by_steps = tiles as f64 * steps as f64 <= JOB_BUDGET;
        let between = |own: &Traffic| steps / (((own.moves / all_tiles).round() as u64).max(1) * own.parts).min(steps);
        let group = if by_steps { 1 } else { launch.traffic.iter().map(between).fold(steps, greatest_common_divisor) };
        let (in_tile, columns) = (steps / group, geometry.plan.columns.count as u64);
        let is_apart = detail == Detail::EachColumn && tiles * in_tile * columns <= COLUMN_BUDGET;

        let (mut actors, jobs) = (Actors::default(), tiles * in_tile);
        let cycles = if by_steps { core.compute } else { core.step() * group as f64 };
        let add_cores = |_| actors.add(Actor { jobs, cycles, period: in_tile, extra: core.finish, ..Actor::default() });
        let cores: Vec<usize> = (0..if is_apart { columns } else { 1 }).map(add_cores).collect();
        let mut feeds: Vec<[usize; 2]> = cores.iter().map(|&own| [own; 2]).collect();
        for (channel, &cycles) in core.feeds.iter().enumerate().filter(|&(_, &cycles)| by_steps && cycles > 0.0) {
            let crosses = launch.traffic.iter().any(|own| own.core_channel == channel && own.crosses);
            for column in 0..cores.len() {
                let feed = if crosses && column > 0 {
                    feeds[0][channel]
                } else {
                    actors.add(Actor { jobs, cycles, ..Actor::default() })
                };
                actors.link(Buffer::new((feed, 1), (cores[column], 1), geometry.plan.lhs.core_depth.into()));
                feeds[column][channel] = feed;
            }
        }
        Model { launch, actors, share, tiles, in_tile, by_steps, cores, feeds, tasks: Vec::new(), results: Vec::new() }
    }

    fn moves(&self, own: &Traffic) -> u64 {
        ((own.moves * self.share).round() as u64).max(1)
    }

    /// One of `count` actors that stand for an operand's channels, with its tasks.
    fn add_shim(&mut self, operand: usize, position: usize, count: usize) -> usize {
        let (own, machine) = (&self.launch.traffic[operand], self.launch.chip.default_machine());
        let (moves, is_result, jobs) = (self.moves(own), own.timing == Timing::Result, self.tiles * self.in_tile);
        let pieces = if is_result { own.turns } else { own.parts };
        let (transfers, tasks) = (moves * pieces, (own.tasks * self.share).ceil().max(1.0));
        // The stream queues all of a move's tasks on one channel before it turns to the next.
        let (bundle, in_move, stands_for) =
            ((tasks / transfers as f64).max(1.0), tasks / moves as f64, own.shims / count as f64);
        let in_turn = 1.0 + (stands_for - 1.0) * (1.0 - Limits::QUEUE_DEPTH as f64 / in_move).max(0.0);
        let delays = if is_result {
            [machine.shim_write_start; 2]
        } else {
            [machine.shim_read_start, machine.shim_read_restart]
        };
        let [start, restart] = delays.map(|delay| delay.0 as f64);
        let cycles = (own.shim / pieces as f64 + (bundle - 1.0) * restart) * in_turn;
        let shim = Shim {
            channel: position * CHANNELS + own.channel,
            dram_load: own.dram / (pieces as f64 * count as f64 * cycles),
            start,
            restart,
            token: if self.launch.polls { 0.0 } else { machine.token_latency.0 as f64 },
            head_start: HEAD_START * own.issue * (stands_for - 1.0),
        };
        let shim = self.actors.add(Actor { jobs: transfers, cycles, shim: Some(shim), ..Actor::default() });

        let tasks = (tasks as u64).min(transfers);
        for task in 0..tasks {
            let [first, end] = [task, task + 1].map(|task| task * transfers / tasks);
            // A result's move follows its work, an epilogue's operand comes just before that, and any other ahead of it.
            let place = match own.timing {
                Timing::Result => 3 * (first / pieces + 1) * jobs / moves - 1,
                Timing::After if moves == self.tiles => 3 * (first / pieces + 1) * jobs / moves - 2,
                _ => 3 * (first / pieces) * jobs / moves,
            };
            let cycles = [own.issue, machine.register_write.0 as f64].map(|each| each * stands_for * bundle);
            self.tasks.push(((place, operand), Task { shim, jobs: first..end, cycles, weight: bundle }));
        }
        shim
    }

    /// The buffers between a shim and a column's cores.
    fn link(&mut self, own: &Traffic, shim: usize, column: usize) {
        let (core, plan, moves) = (self.launch.core, self.launch.geometry.plan, self.moves(own));
        let (cores, in_tile, depth) = (self.cores[column], self.in_tile, u64::from(own.depth));
        match own.timing {
            Timing::Result => {
                self.results.push(shim);
                for turn in 0..own.turns {
                    let drain = self.actors.add(Actor { jobs: self.tiles, cycles: core.drain, ..Actor::default() });
                    let tile = Buffer::new((cores, in_tile), (drain, 1), plan.result.core_depth.into());
                    self.actors.link(Buffer { filled_last: core.sums_apart, ..tile });
                    let slice = Buffer::new((drain, (self.tiles / moves).max(1)), (shim, 1), depth);
                    self.actors.link(Buffer { turn: (turn, own.turns), ..slice });
                }
            }
            // The cores copy these out at once, which frees the slot as if there were two.
            Timing::Before | Timing::After => {
                let tiles = (self.tiles / moves).max(1);
                self.actors.link(Buffer {
                    needed_last: own.timing == Timing::After && tiles == 1,
                    ..Buffer::new((shim, 1), (cores, tiles * in_tile), if tiles == 1 { 2 } else { depth })
                });
            }
            _ => {
                let uses = (self.feeds[column][own.core_channel], (self.tiles * in_tile / moves).max(1));
                let part_jobs = (own.parts > 1).then(|| (in_tile / own.parts).max(1));
                self.actors.link(Buffer { part_jobs, ..Buffer::new((shim, own.parts), uses, depth) });
            }
        }
    }

    fn cycles(mut self) -> Option<f64> {
        let (launch, columns) = (self.launch, self.cores.len());
        for (operand, own) in launch.traffic.iter().enumerate() {
            let count = if columns > 1 { own.shims as usize } else { 1 };
            for position in 0..count {
                let shim = self.add_shim(operand, position, count);
                let serves = |&column: &usize| match own.crosses {
                    true => column == 0 || !self.by_steps,
                    false => column / own.halves == position / own.halves,
                };
                for column in (0..columns).filter(serves).collect::<Vec<_>>() {
                    self.link(own, shim, column);
                }
            }
        }
        self.tasks.sort_by_key(|&(place, _)| place);
        let stream = self.actors.add_instructions(
            self.tasks.into_iter().map(|(_, task)| task).collect(),
            Limits::QUEUE_DEPTH - usize::from(launch.polls),
        );
        let ends = self.actors.run()?;

        // At last the stream waits for each result's position in turn.
        let write = launch.chip.default_machine().register_write.0 as f64;
        let stands_for = launch.geometry.plan.columns.count as f64 / columns as f64;
        let first_feed = if self.by_steps { 0.0 } else { launch.core.feed().min(launch.core.compute) };
        let await_result = |now: f64, &shim: &usize| {
            (now + stands_for * write).max(ends[shim] + first_feed + (stands_for - 1.0) * write / 2.0)
        };
        Some(self.results.iter().fold(ends[stream], await_result))
    }
}
