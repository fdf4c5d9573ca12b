//! Where a result's words lie in the memory tiles, and how the cores' channels write and read them there.

use std::collections::{BTreeMap, BTreeSet};

use aie_arch::{Channel, Descriptor, DescriptorId, Limits, LockUse, Tile, TileKind};
use aie_image::payload::pattern::{Pattern, Span, WORD_BYTES, fold};
use aie_image::payload::{Launch, Shape};

use super::replay::{Part, Replay};
use crate::Run;
use crate::memory_tiles::chains;
use crate::routes::Routes;
use crate::steps::Reader;

const KIND: TileKind = TileKind::Memory;

/// Each memory tile holds the words that its column has made, in the tensor's order and without gaps.
pub struct Store {
    /// In the fullest tile.
    pub words: i64,
    /// For each tile, where each word of the tensor is.
    places: BTreeMap<Tile, Vec<Option<u32>>>,
}

/// How a run moves one tensor without DRAM. Its addresses count from the start of the store.
#[derive(Default)]
pub struct Detour {
    pub tensor: u32,
    /// What the shims would have moved.
    pub words: usize,
    /// The descriptors that leave their chains, and those that take another's place.
    pub edits: BTreeMap<(Tile, DescriptorId), Option<Descriptor>>,
    /// For a reader: the tokens that each lock gets for a launch, in place of the shim's words.
    pub tokens: BTreeMap<(Tile, u8), u8>,
    /// For the writer: the tasks of each channel from the cores, each with its first word.
    pub tasks: BTreeMap<(Tile, Channel), Vec<(i64, Shape)>>,
}

impl Store {
    pub fn written_by(run: &Run) -> Option<(Store, Detour)> {
        let tensor = run.only_result()?;
        let (mut store, mut detour) = (Store { words: 0, places: BTreeMap::new() }, Detour::default());
        replay(run, tensor, &mut detour, |own, detour| {
            let mut writers = vec![None; *own.cores.iter().flat_map(|own| &own.words).max()? as usize + 1];
            for (part, &word) in own.cores.iter().flat_map(|part| part.words.iter().map(move |word| (part, word))) {
                // Two channels that wrote one word would race.
                writers[word as usize].replace(part.channel).is_none_or(|other| other == part.channel).then_some(())?;
            }
            let mut next = 0..;
            store.places.insert(own.tile, writers.iter().map(|writer| writer.and_then(|_| next.next())).collect());
            store.words = store.words.max(next.start.into());
            for part in &own.cores {
                detour.edits.extend(part.chain.iter().map(|&(id, _)| ((own.tile, id), None)));
                detour.tasks.insert((own.tile, part.channel), tasks(&store.turns(own.tile, part, 0)?)?);
            }
            Some(())
        })?;
        Some((store, detour))
    }

    /// A reader's chains keep their form, since other tensors may share them.
    pub fn read_by(&self, run: &Run, reader: &Reader) -> Option<Detour> {
        let mut detour = Detour::default();
        replay(run, reader.tensor, &mut detour, |Replay { tile, cores, .. }, detour| {
            for part in cores {
                let turns = self.turns(*tile, part, reader.first_word)?;
                for (position, &(id, _)) in part.chain.iter().enumerate() {
                    detour.edits.insert((*tile, id), Some(rereading(part, position, &turns)?));
                }
                for lock in (0..turns.len()).filter_map(|turn| part.descriptor(turn).acquire) {
                    let tokens = detour.tokens.entry((*tile, lock.selector)).or_default();
                    *tokens = Some(*tokens + 1).filter(|&tokens| tokens <= Limits::MAX_LOCK_VALUE)?;
                }
            }
            Some(())
        })?;
        Some(detour)
    }

    /// The places that each turn of a channel moves, if its own tile has them all.
    fn turns(&self, tile: Tile, part: &Part, first_word: usize) -> Option<Vec<Pattern>> {
        let held = self.places.get(&tile)?;
        let place = |&word: &u32| held.get(first_word + word as usize)?.map(i64::from);
        let places = part.words.iter().map(place).collect::<Option<Vec<_>>>()?;
        let starts = [0].into_iter().chain(part.ends.iter().copied());
        starts.zip(&part.ends).map(|(start, &end)| Pattern::of_addresses(&places[start..end])).collect()
    }
}

/// They are all queued at once.
fn tasks(turns: &[Pattern]) -> Option<Vec<(i64, Shape)>> {
    let is_one_task = |own: &Pattern| Shape::tasks(own, KIND).nth(1).is_none();
    let folded = fold(turns.iter().map(|own| ((), own.clone())).collect(), |_, _| true, is_one_task);
    let all = Vec::from_iter(folded.iter().flat_map(|(_, own)| Shape::tasks(own, KIND)).take(Limits::QUEUE_DEPTH + 1));
    (all.len() <= Limits::QUEUE_DEPTH).then_some(all)
}

/// The descriptor at a position of a reader's chain, as it reads the store. A chain may go on in the next launch.
fn rereading(part: &Part, position: usize, turns: &[Pattern]) -> Option<Descriptor> {
    let own = Vec::from_iter((0..turns.len()).map(|round| &turns[(position + round * part.chain.len()) % turns.len()]));
    let starts = Pattern::of_addresses(&Vec::from_iter(own.iter().map(|own| own.offset)))?;
    let iteration = match starts.spans[..] {
        [] | [Span { stride: 0, .. }] => None,
        [span] | [Span { stride: 0, .. }, span] => Some(span),
        _ => return None,
    };
    let (outer, spans) = own[0].split(KIND);
    (outer.is_empty() && own.iter().all(|other| other.spans == own[0].spans)).then_some(())?;
    let old = part.descriptor(position);
    Some(Descriptor {
        acquire: old.acquire.map(|lock| LockUse { value: -1, ..lock }),
        packet: old.packet,
        ..Shape { spans, iteration, runs: 1 }.descriptor(KIND, (starts.offset * WORD_BYTES) as u64)
    })
}

/// Follows a tensor through each memory tile that it passes, and takes it off the shims.
fn replay(
    run: &Run,
    tensor: usize,
    detour: &mut Detour,
    mut each: impl FnMut(&Replay, &mut Detour) -> Option<()>,
) -> Option<()> {
    let design = &run.design;
    let (moves, chains, routes) = (Launch::moves(design, &run.constants)?, chains(design), Routes::of(design));
    let mut tiles = BTreeSet::new();
    detour.tensor = tensor as u32;
    for (index, &shim) in design.channels.iter().enumerate() {
        let own = Vec::from_iter(moves.iter().filter(|own| own.channel == index));
        if own.iter().any(|own| own.buffer == detour.tensor) {
            let tile = Some(Tile::memory(shim.column)).filter(|&tile| tiles.insert(tile))?;
            let replay = Replay::of(design, &chains, (tile, routes.partner(shim)?), &own, detour.tensor)?;
            detour.words += replay.shim.ends.last()?;
            detour.edits.extend(replay.shim.chain.iter().map(|&(id, _)| ((tile, id), None)));
            each(&replay, detour)?;
        }
    }
    (!tiles.is_empty()).then_some(())
}
