//! The host's transfers of one FIFO, read from the schedule: how many there are, their tasks, and their runs in DRAM.

use aie_image::payload::pattern::{Pattern, Span, coalesce};
use aie_image::payload::task_count;
use aie_ir::Counter;
use aie_schedule::{FifoId, HostStep, Schedule, Transfer};
use aie_tile::usual::{USUAL_POINTS, Usual};

/// A loop around a transfer. A `drawn_back` one takes a shorter last step, and a `ragged` one would at most other sizes.
#[derive(Clone, Copy)]
pub struct Repetition {
    pub span: Span,
    pub drawn_back: bool,
    pub ragged: bool,
}

/// A transfer, with the counter and the count of each loop around it.
type Site<'a> = (&'a Transfer, Vec<(Counter, i64)>);

/// In elements of the tensor.
pub struct Transfers {
    pub tensor: usize,
    /// In a launch, for each slice or each group of them.
    pub count: f64,
    /// Outermost first. The last is over the transfers that one shim makes in turn.
    pub loops: Vec<Repetition>,
    spans: Vec<Span>,
    element_bytes: i64,
}

/// The transfers of one FIFO, and the loops whose counts are known only at launch.
#[derive(Default)]
struct Found<'s> {
    sites: Vec<Site<'s>>,
    dynamic: Vec<Counter>,
}

fn find<'s>(
    steps: &'s [HostStep],
    fifo: FifoId,
    usual: &Usual,
    loops: &mut Vec<(Counter, i64)>,
    found: &mut Found<'s>,
) {
    for step in steps {
        match step {
            HostStep::Repeat { counter, count, body } => {
                found.dynamic.extend(count.constant().is_none().then_some(*counter));
                loops.push((*counter, usual.value(count, &[])));
                find(body, fifo, usual, loops, found);
                loops.pop();
            }
            HostStep::Transfer(own) => found.sites.extend((own.fifo == fifo).then(|| (own, loops.clone()))),
        }
    }
}

fn executions(loops: &[(Counter, i64)]) -> f64 {
    loops.iter().map(|&(_, count)| count as f64).product()
}

impl Transfers {
    /// `turns` is how many of each move's transfers one shim makes. `None` if the host is at neither end.
    pub fn of(schedule: &Schedule, fifo: FifoId, turns: i64, usual: &Usual) -> Option<Transfers> {
        let mut found = Found::default();
        find(&schedule.host, fifo, usual, &mut Vec::new(), &mut found);
        let Found { sites, dynamic } = found;
        let count: f64 = sites.iter().map(|(_, loops)| executions(loops)).sum();
        let (first, around) = sites.first()?;
        let first_offset = usual.value(&first.offset, &[]);

        // The last tiles of the last slice are the ones that are drawn back.
        let last_index = (Transfer::INDEX, schedule.fifo(fifo).transfers().count() as i64 - 1);
        let last: Vec<_> = around.iter().map(|&(counter, count)| (counter, count - 1)).chain([last_index]).collect();
        let far = |counter: Counter, times: i64| usual.value(&first.offset, &[(counter, times * USUAL_POINTS)]);
        let repetition = |&(counter, size): &(Counter, i64)| {
            let stride = usual.value(&first.offset, &[(counter, 1)]) - first_offset;
            let back = |steps: i64| {
                let moved = last.iter().map(|&(own, at)| (own, if own == counter { at - steps } else { at }));
                usual.value(&first.offset, &moved.collect::<Vec<_>>())
            };
            Repetition {
                span: Span { size, stride },
                drawn_back: size > 1 && back(0) - back(size - 1) != (size - 1) * stride,
                ragged: dynamic.contains(&counter) && far(counter, 1) == far(counter, 2) && first.offset.uses(counter),
            }
        };
        let mut loops: Vec<_> = around.iter().map(repetition).collect();
        // Further sites are the rest of a loop whose first trip was peeled.
        loops.extend(sites.get(1).map(|(second, _)| Repetition {
            span: Span {
                size: (count / executions(around)) as i64,
                stride: usual.value(&second.offset, &[]) - first_offset,
            },
            drawn_back: false,
            ragged: false,
        }));
        loops.push(repetition(&(Transfer::INDEX, turns)));

        let span =
            |dim: &aie_ir::Dim| Span { size: usual.value(&dim.size, &[]), stride: usual.value(&dim.stride, &[]) };
        let (spans, element_bytes) =
            (first.dims.iter().map(span).collect(), schedule.tensors[first.tensor].element_bits / 8);
        Some(Transfers { tensor: first.tensor, count, loops, spans, element_bytes })
    }

    /// The tasks into which the runtime folds the transfers of these loops.
    pub fn tasks(&self, loops: &[Repetition]) -> f64 {
        let count = |around: &mut dyn Iterator<Item = Span>| {
            let spans: Vec<Span> = around.chain(self.spans.iter().copied()).collect();
            Pattern::of_elements(0, &spans, self.element_bytes).map_or(1, |own| task_count(&own)) as f64
        };
        // Any two steps make a loop, but not one that continues another.
        let span = |own: &Repetition| Span {
            stride: own.span.stride - 4 * i64::from(own.drawn_back && own.span.stride > 4),
            ..own.span
        };
        let Some(uneven) = loops.iter().rposition(|own| own.ragged || (own.drawn_back && own.span.size > 2)) else {
            return count(&mut loops.iter().map(span));
        };
        let (even, inner) =
            (Span { size: (loops[uneven].span.size - 1).max(1), ..loops[uneven].span }, &loops[uneven + 1..]);
        let each = count(&mut [even].into_iter().chain(inner.iter().map(span))) + count(&mut inner.iter().map(span));
        each * loops[..uneven].iter().map(|own| own.span.size as f64).product::<f64>()
    }

    /// The bytes at consecutive addresses.
    pub fn run_bytes(&self, loops: &[Repetition]) -> i64 {
        let spans = loops.iter().map(|own| own.span).chain(self.spans.iter().copied());
        let in_bytes = spans.map(|span| Span { stride: span.stride.saturating_mul(self.element_bytes), ..span });
        coalesce(in_bytes.chain([Span { size: self.element_bytes, stride: 1 }])).last().map_or(1, |run| run.size)
    }
}
