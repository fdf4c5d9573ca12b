//! Copies and fills by the shims alone: each sends its words up to its memory tile's switch, which returns them.

use std::sync::Arc;

use aie_arch::{
    Bundle, Channel, ChannelControl, Device, Limits, MasterConfig, Port, Register, ShimMux, SlaveConfig, SlotConfig,
    Tile, TileKind,
};
use aie_image::payload::pattern::{Pattern, Span, WORD_BYTES, offsets, volume};
use aie_image::payload::{
    Block, Dim, Launch, Payload, Sequence, ShimChannel, Staging, Step, Storage, Tensor, Transfer, task_count,
};

use crate::steps::Use;
use crate::{Place, Run};

/// A fill repeats this many words, which is a run long enough for DRAM's full rate.
pub const PATTERN_WORDS: i64 = 128;
/// Below this, another column's set-up takes longer than its share of the words would.
const WORDS_FOR_A_COLUMN: i64 = 4096;
/// With more, the instruction stream would take longer than the host.
const MAX_PIECES: i64 = 512;
/// The packet id by which the firmware knows a shim's tokens.
const TOKEN_ID: u8 = 15;
const CHANNELS: [Channel; 2] = [Channel::mm2s(0), Channel::s2mm(0)];

/// The words to read and the words to write. Each is one task, so neither channel waits for what is not yet queued.
type Piece = [Pattern; 2];

/// A design that does nothing, for a context whose commands bring their own.
pub fn idle_design(device: Device) -> Payload {
    Payload { routes: Vec::new(), ..design(device, 1) }
}

fn design(device: Device, columns: u8) -> Payload {
    let word = |tile: Tile, register: Register, value: u32| Block {
        address: register.address(tile).expect("each shim and memory tile has these registers"),
        words: vec![value],
    };
    let [sender, receiver] = CHANNELS.map(|channel| TileKind::Shim.dma_port(channel));
    let [south, north, control] = [Bundle::South, Bundle::North, Bundle::Control].map(|bundle| Port::new(bundle, 0));
    let (arbiter, select) = (Limits::ARBITERS - 1, Limits::SELECTS - 1);
    let (mut configuration, mut routes) = (Vec::new(), Vec::new());
    for shim in (0..columns).map(Tile::shim) {
        let controller = ChannelControl::CONTROLLER_ID.bits(TOKEN_ID.into());
        configuration.extend(CHANNELS.map(|channel| word(shim, Register::ChannelControl(channel), controller)));
        routes.extend(CHANNELS.map(ShimMux::of).map(|mux| word(shim, mux.register, mux.dma_bits())));
        for (tile, from, to) in
            [(shim, sender, north), (Tile::memory(shim.column), south, south), (shim, north, receiver)]
        {
            let slave = tile.kind().slave_position(from).expect("each switch has these ports");
            routes.push(word(tile, Register::Slave(from), SlaveConfig::Circuit.encode()));
            routes.push(word(tile, Register::Master(to), MasterConfig::Circuit { slave }.encode()));
        }
        let rule = SlotConfig { id: TOKEN_ID, mask: Limits::PACKET_IDS - 1, arbiter, select };
        let to_firmware = MasterConfig::Packet { arbiter, selects: 1 << select, drop_header: false };
        routes.push(word(shim, Register::Slave(control), SlaveConfig::Packet.encode()));
        routes.push(word(shim, Register::Slot(control, 0), rule.encode()));
        routes.push(word(shim, Register::Master(south), to_firmware.encode()));
    }
    Payload {
        name: "copy".to_owned(),
        device,
        configuration,
        routes,
        start: Vec::new(),
        stop: Vec::new(),
        channels: (0..columns).flat_map(|column| CHANNELS.map(|channel| ShimChannel { column, channel })).collect(),
        sequence: Sequence { tensors: Vec::new(), steps: Vec::new(), macs: 0.into() },
    }
}

fn columns_for(device: Device, words: i64) -> i64 {
    (words / WORDS_FOR_A_COLUMN).clamp(1, device.columns().into())
}

fn run(device: Device, places: [Place; 2], pieces: &[Piece]) -> Option<Run> {
    let words: i64 = pieces.iter().map(|[_, target]| target.words()).sum();
    let columns = columns_for(device, words).min(pieces.len() as i64);
    let mut payload = design(device, columns as u8);
    let end = |side: usize| pieces.iter().map(|piece| piece[side].end()).max()?;
    let ends = [end(0)?, end(1)?];
    for (side, end) in ends.into_iter().enumerate() {
        payload.sequence.tensors.push(Tensor {
            storage: Storage::Binding { ordinal: side as u32, byte_offset: 0.into() },
            element_bytes: WORD_BYTES as u8,
            written: side == 1,
            dims: vec![Dim { size: end.into(), stride: 1.into() }],
            staged_shape: None,
        });
    }
    for (piece, column) in pieces.iter().zip((0..columns as u32).cycle()) {
        payload.sequence.steps.extend([1, 0].map(|side| {
            let Pattern { offset, spans } = &piece[side as usize];
            let dims = spans.iter().map(|span| Dim { size: span.size.into(), stride: span.stride.into() }).collect();
            Step::Transfer(Transfer { channel: 2 * column + side, tensor: side, offset: (*offset).into(), dims })
        }));
    }
    let transfers: Arc<[_]> = Launch::new(&payload, &[]).ok()?.transfers.into();
    let cycles = crate::cost::mover_cycles(device, columns, pieces, &transfers);
    let [read, written] = [0, 1].map(|side| ends[side] as usize * WORD_BYTES as usize);
    Some(Run {
        reaches: vec![(read, Use::Reads), (written, if words == ends[1] { Use::Overwrites } else { Use::Writes })],
        constants: Arc::new([]),
        readers: Vec::new(),
        is_tied: false,
        design: Arc::new(payload),
        transfers,
        places: places.into(),
        cycles,
        sent_bytes: [1, 0],
        dispatch: None,
    })
}

fn in_words(bytes: usize) -> Option<i64> {
    bytes.is_multiple_of(WORD_BYTES as usize).then_some(bytes as i64 / WORD_BYTES)
}

/// `words` in pieces of at most `most`, each as its start and its length.
fn cut(words: i64, most: i64) -> impl Iterator<Item = (i64, i64)> {
    (0..words).step_by(most as usize).map(move |start| (start, most.min(words - start)))
}

/// Copies between a tensor and its copy, unless that takes parts of words or too many tasks.
pub fn copy(device: Device, tensor: Place, copy: Place, layout: &Staging, returns: bool) -> Option<Run> {
    in_words(tensor.offset).and(in_words(copy.offset))?;
    let run_words = in_words(layout.run_bytes)?;
    let pieces: Vec<Piece> = if layout.source.is_empty() {
        let share = (run_words as u64).div_ceil(columns_for(device, run_words) as u64).next_multiple_of(16);
        let piece = |(start, words)| [Pattern::linear(start, words), Pattern::linear(start, words)];
        cut(run_words, share as i64).map(piece).collect()
    } else {
        strided_pieces(layout, columns_for(device, layout.moved_bytes() as i64 / WORD_BYTES))?
    };
    let (mut places, mut pieces) = ([tensor, copy], pieces);
    if returns {
        places.reverse();
        pieces.iter_mut().for_each(|piece| piece.reverse());
    }
    run(device, places, &pieces)
}

/// There are at least enough for each of `columns` to have one, if the outermost dimension can be cut.
fn strided_pieces(layout: &Staging, columns: i64) -> Option<Vec<Piece>> {
    let pattern = |offset: i64, spans: &[Span]| {
        let run = Span { size: layout.run_bytes as i64, stride: 1 };
        Pattern::of_elements(offset, &[spans, &[run]].concat(), 1)
    };
    let is_one_task = |spans: &[Span]| pattern(0, spans).is_some_and(|own| task_count(&own) == 1);
    let (source, copy) = (&layout.source, &layout.copy);
    let outer = (0..=source.len()).find(|&outer| is_one_task(&source[outer..]) && is_one_task(&copy[outer..]))?;
    (volume(&source[..outer]) <= MAX_PIECES).then_some(())?;
    let share = |(start, size): (i64, i64)| {
        let part = |spans: &[Span]| {
            let own = pattern(start * spans[0].stride, &[&[Span { size, ..spans[0] }], &spans[1..]].concat());
            own.filter(|own| task_count(own) == 1)
        };
        Some([part(source)?, part(copy)?])
    };
    let shares = || cut(source[0].size, (source[0].size + columns - 1) / columns).map(share).collect();
    let starts = offsets(&source[..outer]).zip(offsets(&copy[..outer]));
    let whole = starts.map(|(from, to)| Some([pattern(from, &source[outer..])?, pattern(to, &copy[outer..])?]));
    (outer == 0).then(shares).flatten().or_else(|| whole.collect())
}

/// Repeats the [`PATTERN_WORDS`] at `pattern` over `target`, unless that takes parts of words.
pub fn fill(device: Device, pattern: impl FnOnce() -> Place, target: Place, bytes: usize) -> Option<Run> {
    let words = in_words(target.offset).and(in_words(bytes))?;
    let (repeats, rest) = (words / PATTERN_WORDS, words % PATTERN_WORDS);
    let share = (repeats as u64).div_ceil(columns_for(device, words) as u64).clamp(1, Limits::MAX_RUNS.into());
    let whole = cut(repeats, share as i64).map(|(first, count)| {
        let spans = vec![Span { size: count, stride: 0 }, Span { size: PATTERN_WORDS, stride: 1 }];
        [Pattern { offset: 0, spans }, Pattern::linear(first * PATTERN_WORDS, count * PATTERN_WORDS)]
    });
    let last = (rest > 0).then(|| [Pattern::linear(0, rest), Pattern::linear(words - rest, rest)]);
    run(device, [pattern(), target], &whole.chain(last).collect::<Vec<_>>())
}
