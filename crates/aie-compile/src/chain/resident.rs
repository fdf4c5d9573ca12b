//! Links the programs of a module's designs together, so that those which run again are still in program memory.
//!
//! A change of design writes only the lines that differ. So each distinct routine gets a place of its own while there
//! is room, and after that the place where the fewest lines must be written again. Layers with the same tile share
//! their kernels. Where it saves writes, routines that differ only in their sizes share a place too, and a change writes
//! just the lines that hold those.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use aie_arch::{Chip, TileKind};
use aie_chain::overlap;
use aie_codegen::relocate::{Routine, relink, routines};
use aie_image::payload::{Block, LINE_BYTES, Payload};

const LINES: usize = TileKind::Core.limits().program_memory.0 as usize / LINE_BYTES;

/// A chip, and the words of a program for it.
type Program<'a> = (Chip, &'a [u32]);
/// What routines must have in common to share a place.
type Likeness = fn(&Routine) -> &[u8];
type Linked<'a> = HashMap<Program<'a>, Vec<Block>>;
/// For each time at which a line is needed, which copy of a routine it must then hold.
type Uses = BTreeMap<usize, usize>;

fn program<'a>(payload: &Payload, block: &'a Block) -> Option<Program<'a>> {
    block.is_program().then_some((payload.device.chip(), &block.words))
}

/// How many more times a line is written if a new routine needs it at `times`, which are in order.
fn added_writes(uses: &Uses, times: &[usize]) -> usize {
    let writes = |unbroken: &[usize]| match (uses.range(..unbroken[0]).next_back(), uses.range(unbroken[0]..).next()) {
        (Some((_, before)), Some((_, after))) if before == after => 2,
        _ => 1,
    };
    times.chunk_by(|&a, &b| uses.range(a..=b).next().is_none()).map(writes).sum()
}

fn is_clear(lines: &Range<usize>, taken: &[Range<usize>]) -> bool {
    taken.iter().all(|other| overlap(lines, other).is_none())
}

/// Program memory, in stretches of lines that are used alike, by their first lines.
struct Memory {
    stretches: BTreeMap<usize, Uses>,
    copies: usize,
}

impl Memory {
    fn new() -> Memory {
        Memory { stretches: BTreeMap::from([(0, Uses::new())]), copies: 0 }
    }

    /// The cheapest `count` lines that are clear of `taken`. Line 0 holds the jump to the main program.
    fn cheapest(&self, count: usize, times: &[usize], taken: &[Range<usize>]) -> Option<Range<usize>> {
        let (mut sums, mut cost) = (vec![0], 0);
        for line in 0..LINES {
            // Of two places that cost as much, an empty one is sure to evict nothing.
            let own =
                self.stretches.get(&line).map(|uses| 2 * added_writes(uses, times) + usize::from(!uses.is_empty()));
            cost = own.unwrap_or(cost);
            sums.push(sums[line] + cost);
        }
        let places = (1..=LINES.checked_sub(count)?).map(|first| first..first + count);
        places.filter(|own| is_clear(own, taken)).min_by_key(|own| sums[own.end] - sums[own.start])
    }

    fn add_copy(&mut self, lines: Range<usize>, times: &[usize]) {
        for bound in [lines.start, lines.end] {
            let uses = self.stretches.range(..=bound).next_back().map(|(_, uses)| uses.clone());
            self.stretches.insert(bound, uses.unwrap_or_default());
        }
        self.copies += 1;
        self.stretches.range_mut(lines).for_each(|(_, uses)| uses.extend(times.iter().map(|&at| (at, self.copies))));
    }
}

struct Linker<'a> {
    memory: Memory,
    likeness: Likeness,
    /// By a routine's likeness: when it runs, and where it has copies.
    times: HashMap<&'a [u8], Vec<usize>>,
    places: HashMap<&'a [u8], Vec<Range<usize>>>,
}

impl<'a> Linker<'a> {
    /// The addresses of a program's routines, unless those that it shares leave no room for the others.
    fn place(&mut self, routines: &'a [Routine]) -> Option<Vec<usize>> {
        let mut order = Vec::from_iter(routines.iter().map(self.likeness).enumerate());
        order.sort_by_key(|&(at, kind)| (!self.places.contains_key(kind), Reverse(routines[at].text.len())));
        let (mut taken, mut starts) = (Vec::new(), vec![0; routines.len()]);
        for (at, kind) in order {
            let (times, places) = (&self.times[kind], self.places.entry(kind).or_default());
            if !places.iter().any(|lines| is_clear(lines, &taken)) {
                let lines = self.memory.cheapest(routines[at].text.len() / LINE_BYTES, times, &taken)?;
                self.memory.add_copy(lines.clone(), times);
                places.push(lines);
            }
            let lines = places.iter().find(|lines| is_clear(lines, &taken))?.clone();
            starts[at] = lines.start * LINE_BYTES;
            taken.push(lines);
        }
        Some(starts)
    }
}

/// A distinct program, with the times at which it runs.
struct Parted<'a> {
    program: Program<'a>,
    times: Vec<usize>,
    routines: Vec<Routine>,
}

/// Those that run most often come first.
fn part<'a>(sequence: &[Program<'a>]) -> Vec<Parted<'a>> {
    let mut runs = HashMap::<Program, Vec<usize>>::new();
    sequence.iter().enumerate().for_each(|(time, &own)| runs.entry(own).or_default().push(time));
    let mut runs = Vec::from_iter(runs);
    runs.sort_by_key(|(_, times)| (Reverse(times.len()), times[0]));
    let parted = |(program, times): (Program<'a>, _)| {
        let text = Vec::from_iter(program.1.iter().flat_map(|word| word.to_le_bytes()));
        Parted { program, times, routines: routines(program.0, &text).unwrap_or_default() }
    };
    runs.into_iter().map(parted).collect()
}

/// Each program's blocks in a tile at address 0. One that cannot be moved has none.
fn link<'a>(parted: &[Parted<'a>], likeness: Likeness) -> Linked<'a> {
    let mut times = HashMap::<&[u8], Vec<usize>>::new();
    for Parted { routines, times: own, .. } in parted {
        routines.iter().for_each(|routine| times.entry(likeness(routine)).or_default().extend(own));
    }
    times.values_mut().for_each(|own| own.sort_unstable());
    if times.values().all(|own| own.len() == 1) {
        return HashMap::new();
    }

    let mut linker = Linker { memory: Memory::new(), likeness, times, places: HashMap::new() };
    let block = |(start, text): (usize, Vec<u8>)| Block {
        address: start as u32,
        words: text.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
    };
    let linked = parted.iter().filter_map(|Parted { program, routines, .. }| {
        Some((*program, relink(routines, &linker.place(routines)?)?.into_iter().map(block).collect()))
    });
    linked.collect()
}

/// How many lines of program memory the changes between these programs write.
fn written_lines(sequence: &[Program], linked: &Linked) -> usize {
    let (mut memory, mut count) = (HashMap::new(), 0);
    for own in sequence {
        let whole = linked.get(own).is_none().then_some((0, own.1));
        let parts = linked.get(own).into_iter().flatten().map(|block| (block.address as usize, &block.words[..]));
        for (address, words) in parts.chain(whole) {
            let lines = words.chunks(LINE_BYTES / 4).zip(address / LINE_BYTES..);
            count += lines.filter(|&(line, at)| memory.insert(at, line) != Some(line)).count();
        }
    }
    count
}

/// The payloads with their programs moved. `runs` are positions among them, in the order in which calls run them.
pub fn keep_resident(payloads: &[Arc<Payload>], runs: impl Iterator<Item = usize>) -> Vec<Arc<Payload>> {
    let programs = |at: usize| payloads[at].configuration.iter().filter_map(move |own| program(&payloads[at], own));
    let mut sequence = Vec::from_iter(runs.flat_map(programs));
    sequence.dedup();
    let parted = part(&sequence);
    let [exact, alike] = [link(&parted, |own| &own.text), link(&parted, |own| &own.outline)];
    let linked = std::cmp::min_by_key(exact, alike, |own| written_lines(&sequence, own));
    let moved = |payload: &Arc<Payload>| {
        let blocks = |block: &Block| match program(payload, block).and_then(|own| linked.get(&own)) {
            Some(parts) => {
                parts.iter().map(|own| Block { address: block.address + own.address, ..own.clone() }).collect()
            }
            None => vec![block.clone()],
        };
        let configuration = payload.configuration.iter().flat_map(blocks).collect();
        Arc::new(Payload { configuration, ..Payload::clone(payload) })
    };
    if linked.is_empty() { payloads.to_vec() } else { payloads.iter().map(moved).collect() }
}

#[cfg(test)]
mod tests {
    use aie_ir::program::{self, Step};

    use super::*;

    #[test]
    fn programs_that_differ_in_a_count_share_all_lines_but_one() {
        let words = [300, 500].map(|count| {
            let steps = vec![Step::Forever(vec![Step::Repeat(count, vec![Step::Acquire(0), Step::Release(1)])])];
            let code = aie_codegen::compile(&program::Program { steps, scratch: 0..64 }, Chip::ALL[0], <_>::default());
            Vec::from_iter(code.unwrap().text.as_chunks().0.iter().copied().map(u32::from_le_bytes))
        });
        let sequence = words.each_ref().map(|own| (Chip::ALL[0], &own[..]));
        let linked = link(&part(&sequence), |own| &own.outline);
        assert_eq!(written_lines(&sequence, &linked), written_lines(&sequence[..1], &linked) + 1);
    }

    #[test]
    fn routines_that_do_not_all_fit_share_as_few_lines_as_they_can() {
        let mut memory = Memory::new();
        let places = [400, 400, 200, 100, 50].into_iter().enumerate().map(|(turn, count)| {
            let times = Vec::from_iter((0..10).map(|layer| 5 * layer + turn));
            let lines = memory.cheapest(count, &times, &[]).unwrap();
            memory.add_copy(lines.clone(), &times);
            lines
        });
        assert_eq!(Vec::from_iter(places), [1..401, 401..801, 801..1001, 924..1024, 924..974]);
    }
}
