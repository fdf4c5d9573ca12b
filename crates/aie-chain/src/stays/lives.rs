//! Finds the results that only later runs read, and those runs.

use std::ops::Range;

use aie_image::payload::pattern::WORD_BYTES;
use rangemap::RangeSet;

use crate::placement::Action;
use crate::steps::{Reader, Use};
use crate::{Area, Place, Run, Tensor};

/// A smaller result takes less time to cross DRAM than its runs lose by being tied to their columns.
const LEAST_BYTES: usize = 32 << 10;
/// No array's memory tiles hold more.
const MOST_BYTES: usize = 4 << 20;

/// Bytes of [`Area::Work`].
fn in_work(place: Place, bytes: usize) -> Option<Range<usize>> {
    (place.area == Area::Work && bytes > 0).then(|| place.offset..place.offset.saturating_add(bytes))
}

fn uses(run: &Run) -> impl Iterator<Item = (usize, Range<usize>, Use)> {
    let all = run.places.iter().zip(&run.reaches).enumerate();
    all.filter_map(|(tensor, (&place, &(bytes, kind)))| Some((tensor, in_work(place, bytes)?, kind)))
}

pub fn note_readers(actions: &mut [Action]) {
    for at in 0..actions.len() {
        if let [Action::Run(run), later @ ..] = &mut actions[at..] {
            run.readers = readers(run, later).unwrap_or_default();
        }
    }
}

fn readers(run: &Run, later: &[Action]) -> Option<Vec<Reader>> {
    let tensor = run.only_result()?;
    let result = in_work(run.places[tensor], run.reaches[tensor].0)?;
    (run.dispatch.is_some() && (LEAST_BYTES..=MOST_BYTES).contains(&result.len())).then_some(())?;
    // The bytes that may still hold the result, and those that are sure to.
    let mut possible = RangeSet::from_iter([result.clone()]);
    let (mut sure, mut readers) = (possible.clone(), Vec::new());
    for (action, later) in later.iter().zip(1..) {
        match action {
            _ if possible.is_empty() => break,
            Action::Host(copy) => {
                let tensor = if let Tensor::Device(place) = copy.tensor { Some(place) } else { None };
                let tensor = tensor.and_then(|place| in_work(place, copy.layout.source_bytes()));
                let mut touched = in_work(copy.copy, copy.layout.copy_bytes).into_iter().chain(tensor);
                touched.all(|bytes| !possible.overlaps(&bytes)).then_some(())?;
            }
            Action::Run(run) => {
                for (tensor, bytes, _) in uses(run).filter(|own| own.2 == Use::Reads && possible.overlaps(&own.1)) {
                    (run.dispatch.is_some() && sure.gaps(&bytes).next().is_none()).then_some(())?;
                    readers.push(Reader {
                        later,
                        tensor,
                        first_word: (bytes.start - result.start) / WORD_BYTES as usize,
                    });
                }
                for (_, bytes, kind) in uses(run).filter(|own| own.2 != Use::Reads) {
                    if kind == Use::Overwrites {
                        possible.remove(bytes.clone());
                    }
                    sure.remove(bytes);
                }
            }
        }
    }
    Some(readers)
}
