//! Host memory: the launch's buffers at addresses of their own.

use aie_arch::SHIM_HOST_OFFSET;

use super::memory::Word;
use crate::SimError;

/// An argument of a launch. DMAs move whole words, so they cannot reach up to three last bytes of an odd size.
pub enum HostBuffer<'a> {
    ReadOnly(&'a [u8]),
    Writable(&'a mut [u8]),
}

/// Each buffer has an address range of this many bits, so that no descriptor strays from one into another.
const SLOT_BITS: u32 = 36;
/// The ranges that a shim's 48 address bits hold. The first stays empty to catch descriptors that were never patched.
const SLOTS: usize = (1 << (48 - SLOT_BITS)) - 1;

pub struct Host<'a, 'b> {
    buffers: &'a mut [HostBuffer<'b>],
    first_slot: usize,
    /// When a shim last moved a word, and when one last finished a write.
    pub last_access: u64,
    pub last_write: u64,
}

impl<'a, 'b> Host<'a, 'b> {
    pub fn new(buffers: &'a mut [HostBuffer<'b>], buffers_seen: usize) -> Result<Host<'a, 'b>, SimError> {
        if buffers.len() > SLOTS {
            return Err(SimError::Setting(format!("a launch has {} buffers; the limit is {SLOTS}", buffers.len())));
        }
        Ok(Host { buffers, first_slot: buffers_seen % SLOTS, last_access: 0, last_write: 0 })
    }

    pub fn count(&self) -> usize {
        self.buffers.len()
    }

    /// The address of buffer `index` as the driver knows it.
    pub fn driver_address(&self, index: usize) -> Option<u64> {
        (index < self.buffers.len()).then(|| (1 + (self.first_slot + index) as u64 % SLOTS as u64) << SLOT_BITS)
    }

    /// The buffer that a shim's `address` is in or beyond, and the offset from its start.
    pub fn resolve(&self, address: u64) -> Result<(usize, u64), String> {
        let slot = (address >> SLOT_BITS) as usize;
        let index = (slot + SLOTS - 1 - self.first_slot) % SLOTS;
        if slot == 0 || index >= self.buffers.len() {
            return Err(format!("host address {address:#x} is in no buffer of this launch; is its patch missing?"));
        }
        let offset = (address % (1 << SLOT_BITS)).checked_sub(SHIM_HOST_OFFSET);
        let short = || format!("the address of buffer {index} lacks {SHIM_HOST_OFFSET:#x}, which its patch must add");
        Ok((index, offset.ok_or_else(short)?))
    }

    pub fn words(&self, index: usize) -> &[Word] {
        match self.buffers.get(index) {
            Some(HostBuffer::ReadOnly(bytes)) => bytes.as_chunks().0,
            Some(HostBuffer::Writable(bytes)) => bytes.as_chunks().0,
            None => &[],
        }
    }

    pub fn words_mut(&mut self, index: usize) -> Option<&mut [Word]> {
        match self.buffers.get_mut(index)? {
            HostBuffer::ReadOnly(_) => None,
            HostBuffer::Writable(bytes) => Some(bytes.as_chunks_mut().0),
        }
    }
}
