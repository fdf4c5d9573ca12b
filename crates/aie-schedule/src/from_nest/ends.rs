//! A FIFO's two ends, from the moves into and out of its memory-tile buffer.

use aie_image::payload::pattern::{Pattern, Span, coalesce};
use aie_ir::nest::{BufferId, Home, Loop, Nest, View};
use aie_ir::{Dim, Element, Error, bug, does_not_fit, require};

use super::views::{Sides, Strided, core_dimensions, static_count, tile_elements};
use super::walks::{self, Site, Starts};
use crate::schedule::{Coalescing, Cores, End, Fifo, FifoId, StageId};

/// A slice of a memory-tile buffer, by its two leading dimensions: the column, and the position there.
type SliceName = [u8; 2];

/// The buffers that make one FIFO, and what their moves have said so far.
pub struct Path {
    pub core: BufferId,
    pub memory: BufferId,
    pub host_end: Option<HostEnd>,
    pub core_end: Option<CoreEnd>,
}

#[derive(PartialEq)]
pub struct HostEnd {
    inbound: bool,
    /// In the order of the transfers.
    slices: Vec<SliceName>,
    coalescing: Coalescing,
    /// In elements, as is the distance from a pair's first half to its second.
    spans: Vec<Span>,
    half_stride: i64,
}

#[derive(PartialEq)]
pub struct CoreEnd {
    inbound: bool,
    /// One for each core.
    slices: Vec<SliceName>,
    spans: Vec<Span>,
}

fn words(elements: i64, element_bits: i64) -> Result<i64, Error> {
    match elements.checked_mul(element_bits).filter(|bits| bits % 32 == 0) {
        Some(bits) => Ok(bits / 32),
        None => does_not_fit!("a move takes part of a 32-bit word, and a DMA moves only whole ones"),
    }
}

/// The slice at which a view starts, for each iteration of `loops` in row-major order.
fn slices(view: &View, loops: &[Loop]) -> Result<Vec<SliceName>, Error> {
    let counts = loops.iter().map(|own| static_count(own).map(i64::from)).collect::<Result<Vec<_>, _>>()?;
    let total = counts.iter().fold(1i64, |total, &count| total.saturating_mul(count));
    require!(total <= 1024, "a loop over tiles has more iterations than any device has tiles");
    let mut counters: Vec<_> = loops.iter().map(|own| (own.counter, 0)).collect();
    let slice = |mut iteration: i64| {
        for ((_, value), count) in counters.iter_mut().zip(&counts).rev() {
            (*value, iteration) = (iteration % count, iteration / count);
        }
        let index =
            |dim: usize| i8::try_from(view.intervals.get(dim)?.offset.evaluate(&[], &counters)?).ok()?.try_into().ok();
        Some([index(0)?, index(1)?])
    };
    let Some(slices) = (0..total).map(slice).collect() else {
        bug!("a memory-tile buffer's two leading indices must be chosen by the tile's or core's id alone");
    };
    Ok(slices)
}

impl HostEnd {
    pub fn of(nest: &Nest, sides: &Sides, host: &Strided, loops: &[Loop]) -> Result<(HostEnd, Starts), Error> {
        require!(
            sides.inner.window.is_none(),
            "only a move to the cores may see its memory-tile buffer through a window"
        );
        // A range of columns or of positions is a coalesced transfer. Its level alone does not step within a slice.
        let mut inner = sides.inner.clone();
        let range = inner.intervals.iter_mut().take(2).enumerate().find_map(|(dim, own)| Some((dim, own.size.take()?)));
        let mut within = Strided::of(nest, &inner, 2)?;
        if let Some((_, count)) = &range {
            within.dims.insert(0, Dim { size: count.clone(), stride: 0.into() });
        }
        // The stream keeps the host's order, which gives the DRAM its longest runs.
        let levels = sides.levels(host, &within)?;
        let spans = || levels.iter().map(|level| Span { size: level.size, stride: level.inner_stride });
        let turn = spans().rev().take_while(|span| span.stride != 0).map(|span| span.size).product();

        let (dim, count) = range.map_or((1, 1), |(dim, count)| (dim, count.constant().unwrap_or(0)));
        require!(
            (1..=[2, 8][dim]).contains(&count),
            "a move covers some slices of one memory tile, or two neighbours'"
        );
        let (mut start, mut firsts) = (Starts::at(&within.offset)?, slices(&inner, loops)?);
        // A last loop whose two iterations reach the same slices takes their halves.
        let is_over_halves =
            |own: &&Loop| own.count.constant() == Some(2) && firsts.chunks(2).all(|two| two[0] == two[1]);
        let (halves, mut half_stride) = (loops.last().filter(is_over_halves), 0);
        let paired = halves.is_some();
        require!(paired || (dim, count) != (0, 2), "a move to a pair of columns needs a last loop over its two halves");
        if let Some(halves) = halves {
            half_stride = start.take_stride(halves.counter);
            firsts = firsts.into_iter().step_by(2).collect();
        }
        let covered = |first: SliceName| {
            (0..count as u8)
                .map(move |step| if dim == 0 { [first[0] + step, first[1]] } else { [first[0], first[1] + step] })
        };
        let coalescing = match count {
            1 => Coalescing { paired, ..Coalescing::NONE },
            _ => Coalescing {
                slices: count as usize,
                turn_words: words(turn, nest.buffer(inner.buffer).element.stored_bits())?,
                paired,
            },
        };
        let (slices, spans) =
            (firsts.into_iter().flat_map(covered).collect(), coalesce(spans().filter(|span| span.stride != 0)));
        Ok((HostEnd { inbound: sides.inbound, slices, coalescing, spans, half_stride }, start))
    }
}

impl CoreEnd {
    pub fn of(nest: &Nest, sides: &Sides, loops: &[Loop]) -> Result<(CoreEnd, Starts), Error> {
        require!(
            matches!(nest.buffer(sides.inner.buffer).home, Home::Core { .. }),
            "a move to or from host memory must be inside a loop over the memory tiles"
        );
        require!(sides.inner.window.is_none(), "only a generic may see a core's buffer through a window");
        let skipped = core_dimensions(sides.inner, loops);
        let (outer, inner) = (Strided::of(nest, sides.outer, 2)?, Strided::of(nest, sides.inner, skipped)?);
        // The stream keeps the core's order, so a core's descriptors are linear and any buffer can share its channel.
        let mut levels = sides.levels(&outer, &inner)?;
        levels.sort_by_key(|level| std::cmp::Reverse(level.inner_stride));
        require!(
            levels.iter().map(|level| level.size).product::<i64>() == tile_elements(nest, sides.inner.buffer, skipped)?,
            "a move must fill or drain a core's whole buffer"
        );
        let spans =
            coalesce(levels.iter().map(|level| Span { size: level.size, stride: level.outer_stride.unwrap_or(0) }));
        Ok((CoreEnd { inbound: sides.inbound, slices: slices(sides.outer, loops)?, spans }, Starts::at(&outer.offset)?))
    }
}

impl Path {
    pub fn into_fifo(self, nest: &Nest, id: FifoId, sites: &[Site]) -> Result<Fifo, Error> {
        let (Some(host), Some(core)) = (self.host_end, self.core_end) else {
            bug!("a memory-tile buffer is never moved to or from host memory");
        };
        require!(
            host.inbound == core.inbound,
            "a memory-tile buffer must be filled from one side and emptied to the other"
        );
        let (&Home::MemoryTile { depth }, &Home::Core { depth: core_depth, channel: Some(channel) }) =
            (&nest.buffer(self.memory).home, &nest.buffer(self.core).home)
        else {
            bug!("a core's buffer that is moved needs `amdaie.dma_channel`");
        };
        let position = |name: &SliceName| host.slices.iter().position(|own| own == name);
        let Some(slices) = core.slices.iter().map(position).collect() else {
            bug!("each slice of a memory-tile buffer needs a move to or from host memory");
        };
        let (multiplexed, packets) = (channel.multiplexed, channel.packets);
        let cores = Cores { stage: StageId(0), slices, depth: core_depth, multiplexed, packets };

        let element = nest.buffer(self.memory).element;
        let in_words = |elements: i64| words(elements, element.stored_bits());
        let end = |cores: Option<Cores>, spans: &[Span], starts: Starts| {
            let pattern = Pattern::of_elements(starts.offset, spans, element.bytes());
            // That gathers 4-bit elements in fours, which are two bytes.
            let in_pairs = |fours: Pattern| Pattern::of_elements(fours.offset, &fours.spans, 2);
            let Some(pattern) = (if element == Element::I4 { pattern.and_then(in_pairs) } else { pattern }) else {
                does_not_fit!("a move takes part of a 32-bit word, and a DMA moves only whole ones");
            };
            let walk = starts.spans.iter().map(|span| Ok(Span { stride: in_words(span.stride)?, ..*span }));
            let channel = if cores.is_some() { channel.index } else { channel.shim };
            Ok::<_, Error>(End { cores, channel, pattern, walk: walk.collect::<Result<_, Error>>()? })
        };
        let [core_starts, host_starts] = walks::of(sites, id, host.inbound)?;
        let (host_end, core_end) = (end(None, &host.spans, host_starts)?, end(Some(cores), &core.spans, core_starts)?);
        let slot_words = in_words(tile_elements(nest, self.memory, 2)?)?;
        let parts = match host_end.walk[..] {
            [parts] if host.inbound => parts,
            _ => Span { size: 1, stride: slot_words },
        };
        require!(
            !host.coalescing.paired || 2 * in_words(host.half_stride)? == parts.stride,
            "each of a pair of memory tiles must move its own half of each part"
        );
        let (producer, consumer) = if host.inbound { (host_end, core_end) } else { (core_end, host_end) };
        let columns = host.slices.iter().map(|&[column, _]| column).collect();
        Ok(Fifo { columns, slot_words, depth, parts, coalescing: host.coalescing, producer, consumer })
    }
}
