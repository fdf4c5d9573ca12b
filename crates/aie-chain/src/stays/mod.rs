//! Lets a result stay in the memory tiles that made it, if its readers want each word in that same column.
//!
//! The cores' channels then write it to the top of those tiles, and the readers' channels send it from there. Neither
//! needs a shim or a lock, since the instruction stream starts a reader only when the writer is done.

mod detour;
mod lives;
mod replay;
mod variant;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use aie_image::payload::Payload;
use detour::{Detour, Store};
pub use lives::note_readers;
use replay::TILE_WORDS;
use variant::{Placed, Variant};

use crate::Run;
use crate::steps::{Reader, overlap};

/// Stores start on a multiple of this, so that equal layers beside slightly different neighbours get the same design.
const ALIGNMENT_WORDS: i64 = 1024;

/// A design with its sizes. The runs of equal layers have the same.
type Layer = (*const Payload, *const u32);

fn layer(run: &Run) -> Layer {
    (Arc::as_ptr(&run.design), run.constants.as_ptr())
}

/// A result's words in the fullest memory tile, and the detours of its writer and of each reader.
struct Stay {
    words: i64,
    detours: Vec<Rc<Detour>>,
}

/// What is worked out once for a layer and a list, and may not exist.
type Known<Item, T> = HashMap<(Layer, Vec<Item>), Option<T>>;

#[derive(Default)]
struct Keeper {
    /// By each reader's layer, tensor and first word.
    stays: Known<(Layer, usize, usize), Rc<Stay>>,
    variants: Known<(*const Detour, i64), Variant>,
    footprints: HashMap<*const Payload, i64>,
    /// The runs for which a store lives, and its words.
    stores: Vec<(Range<usize>, Range<i64>)>,
}

/// The runs of one command, changed so that every result that can stay does.
pub fn keep(runs: &[Run]) -> Vec<Run> {
    let (mut keeper, mut kept, mut detours) = (Keeper::default(), runs.to_vec(), vec![Vec::new(); runs.len()]);
    for writer in 0..runs.len() {
        for (at, placed, variant) in keeper.keep(runs, writer, &detours).into_iter().flatten() {
            (kept[at], detours[at]) = (variant.run(&runs[at]), placed);
        }
    }
    kept
}

/// The runs with the stores of an `earlier` call's, if it has any and its layers are the same.
pub fn keep_as(runs: &[Run], earlier: &[Run]) -> Option<Vec<Run>> {
    (runs.len() == earlier.len() && earlier.iter().any(|own| own.is_tied)).then_some(())?;
    let kept = |(run, own): (&Run, &Run)| match own.is_tied {
        // No two layers share their constants.
        true => (Arc::ptr_eq(&run.constants, &own.constants) && run.readers == own.readers).then(|| Run {
            places: run.places.clone(),
            reaches: run.reaches.clone(),
            dispatch: run.dispatch,
            ..own.clone()
        }),
        false => run.design.has_design_of(&own.design).then(|| run.clone()),
    };
    runs.iter().zip(earlier).map(kept).collect()
}

impl Keeper {
    /// Each run that changes if the result of one stays, with all its detours.
    fn keep(
        &mut self,
        runs: &[Run],
        writer: usize,
        detours: &[Vec<Placed>],
    ) -> Option<Vec<(usize, Vec<Placed>, Variant)>> {
        let readers = &runs[writer].readers;
        let life = writer..writer + readers.last()?.later + 1;
        // A design that would otherwise stay loaded would have to change.
        let own = runs.get(life.clone()).filter(|own| !own[0].design.has_design_of(&own[readers[0].later].design))?;
        let stay = self.stay(own, readers)?;
        let first = self.room(own, &life, stay.words)?;

        let mut changed: Vec<(usize, Vec<Placed>, Variant)> = Vec::new();
        let users = [0].into_iter().chain(readers.iter().map(|reader| reader.later));
        for (at, detour) in users.map(|later| writer + later).zip(&stay.detours) {
            let earlier = changed.pop_if(|(last, ..)| *last == at).map(|(_, placed, _)| placed);
            let mut placed = earlier.unwrap_or_else(|| detours[at].clone());
            placed.push((detour.clone(), first));
            let key = (layer(&runs[at]), placed.iter().map(|(own, first)| (Rc::as_ptr(own), *first)).collect());
            let variant = self.variants.entry(key).or_insert_with(|| Variant::new(&runs[at], &placed)).clone()?;
            changed.push((at, placed, variant));
        }
        self.stores.push((life, first..first + stay.words));
        Some(changed)
    }

    /// `runs` start with the writer.
    fn stay(&mut self, runs: &[Run], readers: &[Reader]) -> Option<Rc<Stay>> {
        let identity = |reader: &Reader| (layer(&runs[reader.later]), reader.tensor, reader.first_word);
        let new = || {
            let (store, written) = Store::written_by(&runs[0])?;
            let (mut detours, mut known) = (vec![Rc::new(written)], HashMap::new());
            for reader in readers {
                let read = || store.read_by(&runs[reader.later], reader).map(Rc::new);
                detours.push(known.entry(identity(reader)).or_insert_with(read).clone()?);
            }
            Some(Rc::new(Stay { words: store.words, detours }))
        };
        self.stays.entry((layer(&runs[0]), readers.iter().map(identity).collect())).or_insert_with(new).clone()
    }

    /// The highest place for a store that no other store and no design of its life is in the way of.
    fn room(&mut self, runs: &[Run], life: &Range<usize>, words: i64) -> Option<i64> {
        let footprint = |run: &Run| {
            *self.footprints.entry(Arc::as_ptr(&run.design)).or_insert_with(|| replay::footprint(&run.design))
        };
        let floor = runs.iter().map(footprint).max()?;
        self.stores.retain(|(other, _)| other.end > life.start);
        let ends = self.stores.iter().map(|(_, taken)| taken.start).chain([TILE_WORDS]);
        let is_free = |&first: &i64| self.stores.iter().all(|(_, own)| overlap(own, &(first..first + words)).is_none());
        let firsts = ends.map(|end| (end - words).div_euclid(ALIGNMENT_WORDS) * ALIGNMENT_WORDS);
        firsts.filter(is_free).max().filter(|&first| first >= floor)
    }
}
