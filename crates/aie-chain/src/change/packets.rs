//! One column's part of a change, as control packets in transfers of equal length.
//!
//! A switch routes a whole transfer by its first packet, and npu1 takes only one packet in a transfer. So a shim's
//! descriptor must end a transfer every few words, which it can do only at even steps.

use std::collections::BTreeMap;

use aie_arch::{Bundle, Chip, ControlWrite, Direction, Limits, Port, Register, Tile, TileKind};
use aie_image::payload::Block;

use super::array::Setting;
use super::overlay::{MEMORY_ID, id_of};

const HEADER_WORDS: usize = 2;
const SHORTEST: usize = HEADER_WORDS + 1;
const LONGEST: usize = HEADER_WORDS + ControlWrite::MAX_WORDS;
/// The lengths of transfers where packets can be joined. Longer ones need fewer descriptors, and more words to fill them.
const JOINED_WORDS: [usize; 5] = [2 * LONGEST, 3 * LONGEST, 4 * LONGEST, 6 * LONGEST, 8 * LONGEST];
/// The words that take as long as writing one more descriptor for each of a few columns.
const DESCRIPTOR_WORDS: usize = 256;
/// A task has at most half of a shim's descriptors.
const MAX_TRANSFERS: usize = 8 * Limits::MAX_ITERATION_WRAP as usize;

/// A rule of a port that is off. The last packet writes it, for the instruction stream to wait for.
pub const SENTINEL: Register = Register::Slot(Port::new(Bundle::Trace, 1), 0);
/// Its bits, which leave the rule off.
pub const COLUMN_IS_READY: u32 = 1 << 16;
pub const MEMORY_TILE_IS_READY: u32 = 1 << 17;
/// More such rules, to which zeros are written to fill a transfer up.
const FILLER: Register = Register::Slot(Port::new(Bundle::Trace, 0), 0);

/// Up to four words, for each tile that `id` has a bit for.
struct Packet {
    id: u8,
    offset: u32,
    words: Vec<u32>,
}

/// What one task of the shim sends: `descriptors` chained descriptors in turn, each for one transfer at a time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Batch {
    pub words: Vec<u32>,
    pub transfer_words: usize,
    pub descriptors: usize,
}

/// A column's writes but for its shim's, each list in its order.
#[derive(Default)]
pub struct Column<'a> {
    pub stop: Vec<&'a Block>,
    pub settings: Vec<&'a Setting>,
    pub start: Vec<&'a Block>,
}

impl Packet {
    fn encode(&self) -> Vec<u32> {
        ControlWrite::packets(self.id, self.offset, &self.words).flatten().collect()
    }

    fn filler(id: u8, length: usize) -> Packet {
        let offset = FILLER.offset(if id == MEMORY_ID { TileKind::Memory } else { TileKind::Core });
        Packet { id, offset: offset.expect("both kinds have a trace port"), words: vec![0; length - HEADER_WORDS] }
    }
}

/// Single words in their order. Tiles with the same list get it together.
fn in_order<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<Packet> {
    let mut lists = BTreeMap::<u8, Vec<(u32, u32)>>::new();
    for (address, word) in blocks.flat_map(Block::addressed) {
        let (tile, offset) = Tile::split_address(address);
        lists.entry(id_of(tile)).or_default().push((offset, word));
    }
    let mut shared = BTreeMap::<_, u8>::new();
    lists.into_iter().for_each(|(id, list)| *shared.entry((id == MEMORY_ID, list)).or_default() |= id);
    let packets = |((_, list), id): ((bool, Vec<_>), u8)| {
        list.into_iter().map(move |(offset, word)| Packet { id, offset, words: vec![word] })
    };
    shared.into_iter().flat_map(packets).collect()
}

/// Packets of one word or of four that cover the words that differ, in any order.
fn in_any_order<'a>(settings: impl Iterator<Item = (&'a Block, Option<&'a [bool]>)>) -> Vec<Packet> {
    let mut shared = BTreeMap::<(bool, u32, &[u32]), u8>::new();
    for (block, differs) in settings {
        let ((tile, offset), length, line) =
            (Tile::split_address(block.address), block.words.len(), block.line_words());
        let differs = |index: &usize| differs.is_none_or(|differs| differs[*index]);
        let mut next = 0;
        while let Some(first) = (next..length).find(differs) {
            let start = (first / line * line).min(length.saturating_sub(ControlWrite::MAX_WORDS));
            let window = start..start + ControlWrite::MAX_WORDS;
            let is_whole = window.end <= length && (line > 1 || (first + 1..window.end).any(|index| differs(&index)));
            let range = if is_whole { window } else { first..first + 1 };
            let key = (id_of(tile) == MEMORY_ID, offset + 4 * range.start as u32, &block.words[range.clone()]);
            *shared.entry(key).or_default() |= id_of(tile);
            next = range.end;
        }
    }
    let packet = |((_, offset, words), id): ((bool, u32, &[u32]), u8)| Packet { id, offset, words: words.to_vec() };
    let mut packets: Vec<Packet> = shared.into_iter().map(packet).collect();
    packets.sort_by_key(|packet| (std::cmp::Reverse(packet.words.len()), packet.id));
    packets
}

impl Column<'_> {
    pub fn is_empty(&self) -> bool {
        self.stop.is_empty() && self.settings.is_empty() && self.start.is_empty()
    }

    /// `top` is the column's highest core, which the last packet takes the longest to reach.
    ///
    /// If the memory tile `is_filled` meanwhile, it comes first. This also gives the number of words that follow it.
    pub fn batches(&self, chip: Chip, top: Tile, is_filled: bool) -> (Vec<Batch>, usize) {
        let offset = SENTINEL.offset(TileKind::Core).expect("a core has two trace ports");
        let sentinel = |value: u32| Packet { id: id_of(top), offset, words: vec![value] };
        // It must not send until the cores' switches are set.
        let is_early = |block: &Block| {
            let sends =
                matches!(block.register(), Some(Register::ChannelQueue(own)) if own.direction == Direction::Mm2s);
            is_filled && block.tile().kind() == TileKind::Memory && !sends
        };
        let mut early = in_order(self.stop.iter().copied());
        early.extend(self.loading(chip, is_early));
        early.extend(is_filled.then(|| sentinel(MEMORY_TILE_IS_READY)));
        let mut late = self.loading(chip, |block| !is_early(block));
        late.push(sentinel(MEMORY_TILE_IS_READY | COLUMN_IS_READY));
        let late_words = late.iter().filter(|_| is_filled).map(|packet| HEADER_WORDS + packet.words.len()).sum();
        let packets = Vec::from_iter(early.into_iter().chain(late));

        let batches = |transfers: Vec<Vec<u32>>| {
            let alike = transfers.chunk_by(|a, b| a.len() == b.len()).flat_map(|alike| alike.chunks(MAX_TRANSFERS));
            Vec::from_iter(alike.map(|transfers| batch(transfers, id_of(top))))
        };
        if !chip.joins_control_packets() {
            return (batches(packets.iter().map(Packet::encode).collect()), late_words);
        }
        let runs = Vec::from_iter(packets.chunk_by(|a, b| a.id == b.id));
        let cost = |&length: &usize| {
            let words = |run: &&[Packet]| run.iter().map(|own| HEADER_WORDS + own.words.len()).sum::<usize>();
            let transfers: usize = runs.iter().map(|run| words(run).div_ceil(length - SHORTEST / 2)).sum();
            transfers * length + transfers.div_ceil(Limits::MAX_ITERATION_WRAP as usize) * DESCRIPTOR_WORDS
        };
        let length = JOINED_WORDS.into_iter().min_by_key(cost).unwrap_or(LONGEST);
        (batches(runs.into_iter().flat_map(|run| joined(run, length)).collect()), late_words)
    }

    /// The chosen settings, and then the chosen starts.
    fn loading(&self, chip: Chip, is_chosen: impl Fn(&Block) -> bool) -> Vec<Packet> {
        // What a start writes in bulk is a buffer's zeros or a descriptor, which only has to come before the rest.
        let (bulk, single): (Vec<&Block>, _) =
            self.start.iter().filter(|block| is_chosen(block)).partition(|block| block.words.len() > 1);
        let settings = self.settings.iter().filter(|own| is_chosen(&own.block));
        let settings = settings.map(|own| (&own.block, Some(&own.differs[..])));
        let mut packets = in_any_order(settings.chain(bulk.into_iter().map(|block| (block, None))));
        if chip.joins_control_packets() {
            packets.sort_by_key(|packet| packet.id);
        }
        packets.extend(in_order(single.into_iter()));
        packets
    }
}

/// `count` words of packets that change nothing.
fn filling(id: u8, mut count: usize) -> Vec<u32> {
    let mut words = Vec::new();
    while count > 0 {
        let length = if count <= LONGEST { count } else { LONGEST.min(count - SHORTEST) };
        words.extend(Packet::filler(id, length).encode());
        count -= length;
    }
    words
}

/// Packets with one id, in transfers of `length` words. The filling comes first, so that the sentinel stays last.
fn joined(packets: &[Packet], length: usize) -> Vec<Vec<u32>> {
    let mut transfers = vec![Vec::new()];
    for words in packets.iter().map(Packet::encode) {
        let left = length.checked_sub(transfers[transfers.len() - 1].len() + words.len());
        match transfers.last_mut().filter(|_| left.is_some_and(|left| left == 0 || left >= SHORTEST)) {
            Some(transfer) => transfer.extend(words),
            None => transfers.push(words),
        }
    }
    transfers.into_iter().map(|words| [filling(packets[0].id, length - words.len()), words].concat()).collect()
}

fn batch(transfers: &[Vec<u32>], filler_id: u8) -> Batch {
    let (transfer_words, descriptors) =
        (transfers[0].len(), transfers.len().div_ceil(Limits::MAX_ITERATION_WRAP as usize));
    let spare = transfers.len().next_multiple_of(descriptors) - transfers.len();
    Batch {
        words: [filling(filler_id, transfer_words).repeat(spare), transfers.concat()].concat(),
        transfer_words,
        descriptors,
    }
}
