//! The descriptors of one move that fills or drains several shares, which take turns on its stream.
//!
//! Each share has its own locks, and a descriptor takes one lock and frees one. So each share's first turn and its last
//! have descriptors of their own, and all that lies between moves at once.

use std::ops::Range;

use aie_image::payload::pattern::{Pattern, Span, coalesce, volume};

/// The pieces of the move in order, each with the share whose lock it concerns. `pattern` is the first share's words.
pub fn pieces(pattern: &Pattern, turn_words: i64, shares: Span) -> Vec<(Option<usize>, Pattern)> {
    if shares.size == 1 {
        return vec![(Some(0), pattern.clone())];
    }
    let (turns, within) = split_turns(&pattern.spans, turn_words);
    let last = volume(&turns) - 1;
    let one_turn = |turn: i64| {
        let (start, within) = (pattern.offset + stretch(&turns, 0, turn..turn + 1)[0].offset, &within);
        (0..shares.size).map(move |share| {
            (Some(share as usize), Pattern { offset: start + share * shares.stride, spans: within.clone() })
        })
    };
    let middle = stretch(&turns, pattern.offset, 1..last).into_iter().map(|Pattern { offset, spans }| {
        (None, Pattern { offset, spans: coalesce(spans.into_iter().chain([shares]).chain(within.iter().copied())) })
    });
    one_turn(0).chain(middle).chain(one_turn(last).filter(|_| last > 0)).collect()
}

/// The spans that count the turns, and those within one.
fn split_turns(spans: &[Span], turn_words: i64) -> (Vec<Span>, Vec<Span>) {
    let (mut turns, mut within) = (spans.to_vec(), Vec::new());
    while volume(&within) < turn_words
        && let Some(span) = turns.pop()
    {
        let size = span.size.min(turn_words / volume(&within));
        turns.extend((size < span.size).then(|| Span { size: span.size / size, stride: span.stride * size }));
        within.insert(0, Span { size, ..span });
    }
    (turns, within)
}

/// The steps `range` of a walk over `spans`, as the fewest patterns.
fn stretch(spans: &[Span], offset: i64, range: Range<i64>) -> Vec<Pattern> {
    let (first, rest) = match spans {
        _ if range.is_empty() => return Vec::new(),
        [] => return vec![Pattern { offset, spans: Vec::new() }],
        [first, rest @ ..] => (first, rest),
    };
    let each = volume(rest);
    let within = |step: i64| {
        let start = step * each;
        stretch(rest, offset + step * first.stride, (range.start - start).max(0)..(range.end - start).min(each))
    };
    let whole = (range.start + each - 1) / each..range.end / each;
    if whole.start > whole.end {
        return within(whole.end);
    }
    let spans = [Span { size: whole.end - whole.start, ..*first }].into_iter().chain(rest.iter().copied()).collect();
    let middle = Some(Pattern { offset: offset + whole.start * first.stride, spans }).filter(|_| !whole.is_empty());
    within(whole.start - 1).into_iter().chain(middle).chain(within(whole.end)).collect()
}

#[cfg(test)]
mod tests {
    use aie_image::payload::pattern::offsets;

    use super::*;

    #[test]
    fn the_pieces_visit_each_share_in_turn_and_guard_its_first_and_last_words() {
        for sizes in [[1, 1, 4], [1, 2, 4], [3, 5, 2], [2, 1, 6]] {
            let spans =
                [(sizes[0], 100), (sizes[1], sizes[2]), (sizes[2], 1)].map(|(size, stride)| Span { size, stride });
            let shares = Span { size: 3, stride: 1000 };
            let expected: Vec<i64> = offsets(&[spans[0], spans[1], shares, spans[2]]).map(|word| 7 + word).collect();
            let pieces = pieces(&Pattern { offset: 7, spans: coalesce(spans) }, sizes[2], shares);
            let words = |(share, own): &(Option<usize>, Pattern)| {
                offsets(&own.spans).map(|word| (*share, own.offset + word)).collect::<Vec<_>>()
            };
            let visited: Vec<_> = pieces.iter().flat_map(words).collect();
            assert_eq!(visited.iter().map(|&(_, word)| word).collect::<Vec<_>>(), expected);
            for share in 0..3 {
                let own: Vec<_> = visited.iter().filter(|(_, word)| word / 1000 == share as i64).collect();
                assert_eq!((own[0].0, own[own.len() - 1].0), (Some(share), Some(share)));
            }
        }
    }
}
