//! Strided address patterns: folding runs of them into one, and cutting one to what a descriptor can hold.

use aie_arch::{Descriptor, Dimension, Padding, TileKind, Words};
use serde::{Deserialize, Serialize};

/// `size` steps of `stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub size: i64,
    pub stride: i64,
}

/// The words at `offset + sum(i * stride)`, with the first span outermost.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub offset: i64,
    pub spans: Vec<Span>,
}

/// In the type of a pattern's numbers.
pub const WORD_BYTES: i64 = aie_arch::WORD_BYTES as i64;

/// The same addresses in the fewest spans.
pub fn coalesce(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut result: Vec<Span> = Vec::new();
    for span in spans.into_iter().filter(|span| span.size != 1) {
        match result.last_mut() {
            Some(outer) if Some(outer.stride) == span.size.checked_mul(span.stride) => {
                *outer = Span { size: outer.size.saturating_mul(span.size), stride: span.stride };
            }
            _ => result.push(span),
        }
    }
    result
}

/// How many addresses `spans` visit.
pub fn volume(spans: &[Span]) -> i64 {
    spans.iter().fold(1, |volume, span| volume.saturating_mul(span.size))
}

/// Every offset that `spans` visit, in order.
pub fn offsets(spans: &[Span]) -> impl Iterator<Item = i64> + use<'_> {
    (0..volume(spans)).map(|index| offset_at(spans, index))
}

fn offset_at(spans: &[Span], mut index: i64) -> i64 {
    let steps = spans.iter().rev().map(|span| {
        let step = index % span.size;
        index /= span.size;
        step * span.stride
    });
    steps.sum()
}

impl Pattern {
    pub fn linear(offset: i64, words: i64) -> Pattern {
        Pattern { offset, spans: coalesce([Span { size: words, stride: 1 }]) }
    }

    /// The words of a pattern given in elements, or `None` if it takes part of a word.
    pub fn of_elements(offset: i64, spans: &[Span], element_bytes: i64) -> Option<Pattern> {
        let in_words = |bytes: i64| (bytes % WORD_BYTES == 0).then_some(bytes / WORD_BYTES);
        let in_bytes = spans.iter().map(|span| Span { stride: span.stride.saturating_mul(element_bytes), ..*span });
        let mut spans = coalesce(in_bytes.chain([Span { size: element_bytes, stride: 1 }]));
        let run = spans.pop().filter(|run| run.stride == 1)?;
        let outer = spans.iter().map(|span| Some(Span { stride: in_words(span.stride)?, ..*span }));
        let spans: Option<Vec<Span>> = outer.chain([in_words(run.size).map(|size| Span { size, stride: 1 })]).collect();
        Some(Pattern { offset: in_words(offset.checked_mul(element_bytes)?)?, spans: coalesce(spans?) })
    }

    /// The one pattern that visits these addresses, if there is one.
    pub fn of_addresses(addresses: &[i64]) -> Option<Pattern> {
        let (offset, mut spans, mut inner) = (*addresses.first()?, Vec::new(), 1);
        while inner < addresses.len() {
            let stride = addresses[inner] - offset;
            let steps = addresses.iter().step_by(inner).zip(0..);
            let size = steps.take_while(|&(&own, step)| own == offset + step * stride).count();
            spans.insert(0, Span { size: size as i64, stride });
            inner *= size;
        }
        let pattern = Pattern { offset, spans };
        (pattern.end().is_some() && pattern.addresses().eq(addresses.iter().copied())).then_some(pattern)
    }

    /// The words of a descriptor's first run, unless it pads them or ends within a dimension.
    pub fn of_descriptor(descriptor: &Descriptor) -> Option<Pattern> {
        let (mut spans, mut left) = (Vec::new(), i64::from(descriptor.length.0));
        for Dimension { step, wrap } in descriptor.dimensions {
            let size = if wrap == 0 { left } else { left.min(wrap.into()) };
            left = (left.checked_rem(size)? == 0).then(|| left / size)?;
            spans.insert(0, Span { size, stride: step.0.into() });
        }
        let is_whole = left == 1 && descriptor.padding == <[Padding; 3]>::default();
        is_whole.then(|| Pattern { offset: descriptor.address as i64 / WORD_BYTES, spans: coalesce(spans) })
    }

    pub fn addresses(&self) -> impl Iterator<Item = i64> + use<> {
        let Pattern { offset, mut spans } = self.clone();
        let Span { size, stride } = spans.pop().unwrap_or(Span { size: 1, stride: 0 });
        let firsts = (0..volume(&spans)).map(move |index| offset + offset_at(&spans, index));
        firsts.flat_map(move |first| (0..size).map(move |step| first + step * stride))
    }

    pub fn words(&self) -> i64 {
        volume(&self.spans)
    }

    /// One past the highest address, or `None` if an address is negative or too large to represent.
    pub fn end(&self) -> Option<i64> {
        let reach = |end: i64, span: &Span| {
            (span.size > 0 && span.stride >= 0).then_some(())?;
            end.checked_add((span.size - 1).checked_mul(span.stride)?)
        };
        self.spans.iter().try_fold(self.offset.checked_add(1).filter(|&end| end > 0)?, reach)
    }

    /// The longest inner part that one descriptor of `kind` can address, after the spans that must repeat it.
    pub fn split(&self, kind: TileKind) -> (Vec<Span>, Vec<Span>) {
        split_from(self.spans.clone(), Vec::new(), kind)
    }
}

fn largest_divisor(number: i64, limit: i64) -> i64 {
    if number <= limit {
        return number;
    }
    let smaller = (1..=number.isqrt().min(limit)).filter(|small| number % small == 0);
    let pairs = smaller.flat_map(|small| [small, number / small]);
    pairs.filter(|&divisor| divisor <= limit).max().unwrap_or(1)
}

fn split_from(outer: Vec<Span>, inner: Vec<Span>, kind: TileKind) -> (Vec<Span>, Vec<Span>) {
    let limits = kind.limits();
    let steppable = |span: &&Span| (1..=i64::from(limits.max_step.0)).contains(&span.stride);
    let Some(&next) = outer.last().filter(steppable) else { return (outer, inner) };
    let take = |size: i64| {
        let rest = Span { size: next.size / size, stride: next.stride * size };
        let outer = outer[..outer.len() - 1].iter().copied().chain([rest]).filter(|span| span.size > 1);
        let inner = [Span { size, ..next }].into_iter().filter(|span| span.size > 1).chain(inner.iter().copied());
        (outer.collect::<Vec<_>>(), inner.collect::<Vec<_>>())
    };
    // A descriptor's outermost dimension has no wrap: only the length limits it.
    let room = i64::from(limits.max_length.0) / volume(&inner);
    let closed = take(largest_divisor(next.size, room));
    if closed.0.is_empty() || inner.len() + 1 == limits.dimensions {
        return closed;
    }
    match largest_divisor(next.size, room.min(limits.max_wrap.into())) {
        1 => closed,
        wrap => {
            let (outer, inner) = take(wrap);
            let deeper = split_from(outer, inner, kind);
            if volume(&deeper.1) > volume(&closed.1) { deeper } else { closed }
        }
    }
}

/// A descriptor for spans that [`Pattern::split`] left as the inner part. Encoding it checks the limits.
pub fn descriptor(kind: TileKind, address: u64, spans: &[Span]) -> Descriptor {
    let saturated = |value: i64| u32::try_from(value).unwrap_or(u32::MAX);
    let mut descriptor = Descriptor::linear(address, Words(saturated(volume(spans))));
    if let [] | [Span { stride: 1, .. }] = spans {
        return descriptor;
    }
    let limits = kind.limits();
    let last = limits.dimensions - 1;
    for (index, span) in spans.iter().rev().enumerate().take(limits.dimensions) {
        let step = Words(saturated(span.stride));
        if index + 1 == spans.len() && (index == last || span.size > limits.max_wrap.into()) {
            descriptor.dimensions[index..last].fill(Dimension { step: Words(1), wrap: 1 });
            descriptor.dimensions[last] = Dimension { step, wrap: 0 };
        } else {
            descriptor.dimensions[index] = Dimension { step, wrap: saturated(span.size) };
        }
    }
    descriptor
}

/// Merges neighbours that step evenly into one pattern with a span more, again and again, as far as `fits` allows.
///
/// Only items whose tags are `alike` merge, and a merged item keeps its first tag. This recovers the loops around a
/// transfer from the addresses alone, so peeled steps and clamped edges need no cases of their own.
pub fn fold<T: Clone>(
    mut items: Vec<(T, Pattern)>,
    alike: impl Fn(&T, &T) -> bool,
    fits: impl Fn(&Pattern) -> bool,
) -> Vec<(T, Pattern)> {
    loop {
        let mut folded = Vec::new();
        let mut rest = items.as_slice();
        while let [(tag, first), others @ ..] = rest {
            let stride = others.first().map_or(0, |(_, second)| second.offset - first.offset);
            let continues = |&(index, (other_tag, other)): &(usize, &(T, Pattern))| {
                let offset = first.offset + (index as i64 + 1) * stride;
                stride >= 0 && other.offset == offset && other.spans == first.spans && alike(tag, other_tag)
            };
            let repeated = |count: usize| Pattern {
                offset: first.offset,
                spans: coalesce([Span { size: count as i64, stride }].into_iter().chain(first.spans.iter().copied())),
            };
            let mut count = 1;
            if others.iter().enumerate().next().is_some_and(|second| continues(&second)) && fits(&repeated(2)) {
                count += others.iter().enumerate().take_while(continues).count();
                if !fits(&repeated(count)) {
                    count = (2..count).take_while(|&count| fits(&repeated(count))).last().unwrap_or(2);
                }
            }
            folded.push((tag.clone(), repeated(count)));
            rest = &rest[count..];
        }
        if folded.len() == items.len() {
            return folded;
        }
        items = folded;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Counts as the hardware does, from the descriptor's fields alone.
    fn walk(descriptor: &Descriptor) -> Vec<i64> {
        let address = |mut index: u32| {
            let mut address = 0;
            for dimension in descriptor.dimensions {
                let step = if dimension.wrap == 0 { index } else { index % dimension.wrap };
                index = index.checked_div(dimension.wrap).unwrap_or(0);
                address += i64::from(step) * i64::from(dimension.step.0);
            }
            address
        };
        (0..descriptor.length.0).map(address).collect()
    }

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        let size = prop_oneof![4 => 1..6i64, 1 => 250..2100i64];
        let stride = prop_oneof![3 => 0..3i64, 3 => 0..300i64, 1 => 8000..2_000_000i64];
        let span = (size, stride).prop_map(|(size, stride)| Span { size, stride });
        prop::collection::vec(span, 0..6).prop_filter("small enough to list", |spans| volume(spans) < 200_000)
    }

    proptest! {
        #[test]
        fn split_descriptors_are_legal_and_visit_the_same_words(spans in spans(), kind in 0..3usize) {
            let (kind, pattern) = (TileKind::ALL[kind], Pattern { offset: 0, spans: coalesce(spans.clone()) });
            let (outer, inner) = pattern.split(kind);
            let descriptor = descriptor(kind, 0, &inner);
            prop_assert!(descriptor.encode(kind).is_ok(), "{descriptor:?}");
            let once = walk(&descriptor);
            prop_assert_eq!(Pattern::of_descriptor(&descriptor), Pattern::of_addresses(&once));
            let visited: Vec<i64> = offsets(&outer).flat_map(|base| once.iter().map(move |word| base + word)).collect();
            prop_assert!(visited == offsets(&spans).collect::<Vec<_>>());
        }

        #[test]
        fn folding_keeps_the_order_of_the_words(starts in prop::collection::vec(0..4i64, 0..40), limit in 2..40i64) {
            let items: Vec<_> = starts.iter().map(|&start| ((), Pattern::linear(start * 2, 2))).collect();
            let listed = |items: &[((), Pattern)]| items.iter().flat_map(|(_, p)| p.addresses()).collect::<Vec<_>>();
            let folded = fold(items.clone(), |_, _| true, |pattern| pattern.words() <= limit);
            prop_assert_eq!(listed(&folded), listed(&items));
            prop_assert!(folded.iter().all(|(_, pattern)| pattern.words() <= limit));
        }
    }

    #[test]
    fn folding_recovers_nested_loops() {
        let loops = [Span { size: 3, stride: 0 }, Span { size: 5, stride: 100 }];
        let items = offsets(&loops).map(|offset| ((), Pattern::linear(offset, 8))).collect();
        let spans = vec![loops[0], loops[1], Span { size: 8, stride: 1 }];
        assert_eq!(fold(items, |_, _| true, |_| true), [((), Pattern { offset: 0, spans })]);
    }

    #[test]
    fn part_of_a_word_cannot_be_addressed() {
        let rows = |size, stride| [Span { size: 2, stride }, Span { size, stride: 1 }];
        assert_eq!(Pattern::of_elements(0, &rows(3, 4), 2), None);
        assert_eq!(Pattern::of_elements(0, &rows(2, 3), 2), None);
        assert_eq!(Pattern::of_elements(2, &rows(3, 3), 2), Some(Pattern::linear(1, 3)));
    }
}
