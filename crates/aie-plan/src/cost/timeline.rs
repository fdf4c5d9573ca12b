//! Casts a launch as a few actors, so that playing it shows what waits for what.
//!
//! All columns are alike, so one actor stands for each operand's shims, one for each lane into the cores, one for the
//! cores, one for each row's output channel, and one for the instruction stream.

use aie_arch::Limits;

use super::Cost;
use super::play::{Actor, Buffer, Play, Shim, Task};
use super::traffic::Traffic;
use crate::work::{Class, Phase};

/// Longer launches are extrapolated from their first panels, and their steps are taken several at a time.
const JOB_BUDGET: f64 = 160.0;
/// Channels get a task one after another. DRAM is as if they all had it this share of that time before the last.
const HEAD_START: f64 = 0.75;

pub fn cycles(cost: &Cost) -> f64 {
    let panels = cost.geometry.executions(0);
    let played = (JOB_BUDGET / transfers_in_panel(cost)).floor().clamp(2.0, 8.0);
    if panels <= played + 2.0 {
        return play(cost, panels);
    }
    let (short, long) = (play(cost, played), play(cost, played + 2.0));
    short + (long - short) / 2.0 * (panels - played)
}

/// Of the operand that has the most, and at least one for each tile of the result.
fn transfers_in_panel(cost: &Cost) -> f64 {
    let (geometry, tiles) = (cost.geometry, cost.geometry.executions(cost.geometry.plan.tile_level()));
    let transfers = cost.traffic.iter().map(|own| own.moves.max(tiles) * own.parts as f64);
    transfers.fold(tiles, f64::max) / geometry.executions(0)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn play(cost: &Cost, panels: f64) -> f64 {
    let (geometry, core, machine) = (cost.geometry, cost.core, cost.chip.default_machine());
    let share = panels / geometry.executions(0);
    let count = |total: f64| ((total * share).round() as u64).max(1);
    let (tiles, steps) = (count(geometry.executions(geometry.plan.tile_level())), geometry.steps() as u64);
    // A job of the cores is one step if there are few, and else as many as no transfer comes between.
    let by_steps = (tiles * steps) as f64 <= JOB_BUDGET;
    let between = |own: &Traffic| steps / ((count(own.moves) / tiles).max(1) * own.parts).min(steps);
    let group = if by_steps { 1 } else { cost.traffic.iter().map(between).fold(steps, greatest_common_divisor) };
    let (jobs, in_tile) = (tiles * steps / group, steps / group);

    let mut play = Play::default();
    let step = if by_steps { core.compute } else { core.step() * group as f64 };
    let cores = play.add(Actor { jobs, cycles: step, period: in_tile, extra: core.finish, ..Actor::default() });
    let feeds = core.feeds.map(|cycles| {
        let feed = (by_steps && cycles > 0.0).then(|| play.add(Actor { jobs, cycles, ..Actor::default() }));
        let depth = geometry.plan.lhs.core_depth.into();
        play.buffers.extend(feed.map(|feed| Buffer::new((feed, 1), (cores, 1), depth)));
        feed.unwrap_or(cores)
    });

    let (mut tasks, mut result_channels) = (Vec::new(), 0.0);
    for own in &cost.traffic {
        let (moves, is_result, depth) = (count(own.moves), own.class == Class::Output, u64::from(own.depth));
        let pieces = if is_result { own.turns } else { own.parts };
        let (transfers, own_tasks) = (moves * pieces, (own.tasks * share).ceil().max(1.0));
        // The stream queues all of a move's tasks on one channel before it turns to the next.
        let (bundle, in_move) = ((own_tasks / transfers as f64).max(1.0), own_tasks / moves as f64);
        let in_turn = 1.0 + (own.channels - 1.0) * (1.0 - Limits::QUEUE_DEPTH as f64 / in_move).max(0.0);
        let [start, restart] = if is_result {
            [machine.shim_write_start; 2]
        } else {
            [machine.shim_read_start, machine.shim_read_restart]
        }
        .map(|delay| delay.0 as f64);
        let cycles = (own.shim / pieces as f64 + (bundle - 1.0) * restart) * in_turn;
        let head_start = HEAD_START * own.issue * (1.0 - 1.0 / own.channels);
        let shim = Shim { lane: own.lane, dram_load: own.dram / pieces as f64 / cycles, start, restart, head_start };
        let shim = play.add(Actor { jobs: transfers, cycles, shim: Some(shim), ..Actor::default() });

        let own_tasks = (own_tasks as u64).min(transfers);
        for task in 0..own_tasks {
            let [first, end] = [task, task + 1].map(|task| task * transfers / own_tasks);
            // In the order of the nest, a result's move follows its work and an operand's precedes it.
            let place = match own.class {
                Class::Output => 2 * (first / pieces + 1) * jobs / moves - 1,
                Class::Side(Phase::After) => 2 * (first / pieces + 1) * jobs / moves - 2,
                _ => 2 * (first / pieces) * jobs / moves,
            };
            let cycles = [own.issue * bundle, own.sync * bundle];
            tasks.push((place, Task { shim, jobs: first..end, cycles, weight: bundle }));
        }
        match own.class {
            Class::Output => {
                result_channels = own.channels;
                for turn in 0..pieces {
                    let drain = play.add(Actor { jobs: tiles, cycles: core.drain, ..Actor::default() });
                    let tile = Buffer::new((cores, in_tile), (drain, 1), geometry.plan.result.core_depth.into());
                    let share = Buffer::new((drain, tiles / moves), (shim, 1), depth);
                    play.buffers.extend([
                        Buffer { filled_last: core.sums_apart, ..tile },
                        Buffer { turn: (turn, pieces), ..share },
                    ]);
                }
            }
            // The cores copy these out at once, which frees the slot as if there were two.
            Class::Side(phase) => {
                let buffer = Buffer::new((shim, 1), (cores, in_tile), 2);
                play.buffers.push(Buffer { needed_last: phase == Phase::After, ..buffer });
            }
            _ => {
                let buffer = Buffer::new((shim, own.parts), (feeds[own.lane], jobs / moves), depth);
                play.buffers.push(Buffer { part_jobs: (own.parts > 1).then(|| in_tile / own.parts), ..buffer });
            }
        }
    }
    tasks.sort_by_key(|&(place, _)| place);
    play.add_instructions(tasks.into_iter().map(|(_, task)| task).collect());
    let first_feed = if by_steps { 0.0 } else { core.feed().min(core.compute) };
    play.run() + first_feed + result_channels * machine.register_write.0 as f64 / 2.0
}
