//! A payload's design as an image that the firmware loads.

use aie_arch::{Register, Tile};

use super::{Block, Payload};
use crate::{Write, pdi};

/// Program memory is written in lines of 128 bits, and the loader's DMA starts on one.
pub const LINE_BYTES: usize = 16;

impl Block {
    pub fn addressed(&self) -> impl Iterator<Item = (u32, u32)> {
        self.words.iter().zip(0u32..).map(|(&word, at)| (self.address.wrapping_add(4 * at), word))
    }

    pub fn tile(&self) -> Tile {
        Tile::split_address(self.address).0
    }

    /// Its first.
    pub fn register(&self) -> Option<Register> {
        Register::at_address(self.address)
    }

    pub fn is_program(&self) -> bool {
        matches!(self.register(), Some(Register::Program(_)))
    }

    /// The words that must be written together.
    pub fn line_words(&self) -> usize {
        if self.is_program() { LINE_BYTES / 4 } else { 1 }
    }

    /// The block with its last line filled up.
    pub fn in_whole_lines(&self) -> Block {
        let mut words = self.words.clone();
        words.resize(words.len().next_multiple_of(self.line_words()), 0);
        Block { address: self.address, words }
    }

    pub fn into_write(self) -> Write {
        match self.words[..] {
            [value] => Write::Word { address: self.address, value },
            _ => Write::Block { address: self.address, words: self.words },
        }
    }

    /// Images that have run on hardware use the loader's DMA only for aligned writes to memories and descriptors.
    fn image_writes(&self) -> Vec<Write> {
        let is_memory =
            matches!(self.register(), Some(Register::Data(_) | Register::Program(_) | Register::Descriptor(..)));
        if is_memory && self.address.is_multiple_of(LINE_BYTES as u32) {
            return vec![self.in_whole_lines().into_write()];
        }
        self.addressed().map(|(address, value)| Write::Word { address, value }).collect()
    }
}

impl Payload {
    /// The PDI that starts this payload's design on an array fresh from reset.
    pub fn cold_image(&self) -> Vec<u8> {
        let blocks = self.configuration.iter().chain(&self.routes).chain(&self.start);
        pdi::write(&blocks.flat_map(Block::image_writes).collect::<Vec<_>>())
    }

    /// Whether both leave the array in the same state, whatever their traffic.
    pub fn has_design_of(&self, other: &Payload) -> bool {
        fn design(own: &Payload) -> [&Vec<Block>; 4] {
            [&own.routes, &own.start, &own.stop, &own.configuration]
        }
        std::ptr::eq(self, other) || (self.device == other.device && design(self) == design(other))
    }
}
