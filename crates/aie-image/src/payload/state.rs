//! What an array holds between launches, and the least that must be written to run another payload on it.

use std::collections::BTreeMap;

use aie_arch::Device;

use super::{Block, Payload};
use crate::{Op, Write, pdi};

/// Unchanged words that cost less to write again than a second block write would.
const MAX_GAP: usize = 6;

/// One hardware context's array. After a launch that fails, start again from the default: nothing is loaded.
#[derive(Clone, Debug, Default)]
pub struct ArrayState {
    loaded: Option<Loaded>,
}

#[derive(Clone, Debug)]
struct Loaded {
    device: Device,
    /// The running design's configuration, routes, start and stop.
    design: [Vec<Block>; 4],
    /// Every word known to be in a program memory, a descriptor or a switch.
    words: BTreeMap<u32, u32>,
}

/// What must happen before a launch's transfers.
#[derive(Debug, PartialEq)]
pub enum Setup {
    /// Load this PDI.
    Image(Vec<u8>),
    /// Run these first, in the same instruction stream. There are none if the design is already running.
    Writes(Vec<Op>),
}

impl Block {
    fn addressed(&self) -> impl Iterator<Item = (u32, u32)> {
        self.words.iter().zip(0u32..).map(|(&word, at)| (self.address.wrapping_add(4 * at), word))
    }

    fn to_write(&self) -> Write {
        match self.words[..] {
            [value] => Write::Word { address: self.address, value },
            _ => Write::Block { address: self.address, words: self.words.clone() },
        }
    }
}

impl Payload {
    /// The PDI that starts this payload's design on an array fresh from reset.
    pub fn cold_image(&self) -> Vec<u8> {
        let blocks = self.configuration.iter().chain(&self.routes).chain(&self.start);
        pdi::write(&blocks.map(Block::to_write).collect::<Vec<_>>())
    }

    fn design(&self) -> [&Vec<Block>; 4] {
        [&self.configuration, &self.routes, &self.start, &self.stop]
    }
}

impl ArrayState {
    /// Whether `payload`'s design is the one that is running.
    pub fn runs(&self, payload: &Payload) -> bool {
        self.loaded.as_ref().is_some_and(|loaded| loaded.design.each_ref() == payload.design())
    }

    /// Allows for the array being in the `other` state instead, so that the next writes are right for both.
    pub fn allow_for(&mut self, other: &ArrayState) {
        let (Some(own), Some(other)) = (&mut self.loaded, &other.loaded) else { return };
        own.words.retain(|address, word| other.words.get(address) == Some(word));
        if own.design != other.design {
            let ([_, routes, _, stop], [_, other_routes, _, other_stop]) = (&mut own.design, &other.design);
            routes.extend_from_slice(other_routes);
            stop.extend_from_slice(other_stop);
        }
    }

    /// Notes that `payload` runs next. `whole_images` changes designs by loading an image, never by writes.
    pub fn prepare(&mut self, payload: &Payload, whole_images: bool) -> Setup {
        let same_device = self.loaded.take().filter(|loaded| loaded.device == payload.device);
        let (mut words, setup) = match same_device {
            Some(loaded) if loaded.design.each_ref() == payload.design() => {
                self.loaded = Some(loaded);
                return Setup::Writes(Vec::new());
            }
            Some(mut loaded) if !whole_images => {
                let writes = loaded.change_to(payload);
                (loaded.words, Setup::Writes(writes))
            }
            _ => (BTreeMap::new(), Setup::Image(payload.cold_image())),
        };
        let lasting = payload.configuration.iter().filter(|block| !payload.is_in_shim_descriptor(block.address));
        words.extend(lasting.chain(&payload.routes).flat_map(Block::addressed));
        for (address, _) in payload.start.iter().flat_map(Block::addressed) {
            words.remove(&address);
        }
        self.loaded = Some(Loaded { device: payload.device, design: payload.design().map(Vec::clone), words });
        setup
    }
}

impl Loaded {
    fn change_to(&mut self, payload: &Payload) -> Vec<Op> {
        let [_, routes, _, stop] = &self.design;
        let kept: BTreeMap<u32, u32> = payload.routes.iter().flat_map(Block::addressed).collect();
        let stale = routes.iter().flat_map(Block::addressed).filter(|(address, _)| !kept.contains_key(address));
        let cleared: Vec<Block> = stale.map(|(address, _)| Block { address, words: vec![0] }).collect();
        self.words.extend(cleared.iter().flat_map(Block::addressed));
        let changed = payload.configuration.iter().chain(&payload.routes).flat_map(|block| self.differences(block));
        let changed: Vec<Block> = changed.collect();
        stop.iter().chain(&cleared).chain(&changed).chain(&payload.start).map(|block| block.to_write().into()).collect()
    }

    /// The parts of a block that the array does not hold already.
    fn differences(&self, block: &Block) -> Vec<Block> {
        let differs = |(_, (address, word)): &(usize, (u32, u32))| self.words.get(address) != Some(word);
        let positions: Vec<(usize, (u32, u32))> = block.addressed().enumerate().filter(differs).collect();
        let runs = positions.chunk_by(|a, b| b.0 - a.0 <= MAX_GAP + 1);
        runs.map(|run| Block { address: run[0].1.0, words: block.words[run[0].0..=run[run.len() - 1].0].to_vec() })
            .collect()
    }
}
