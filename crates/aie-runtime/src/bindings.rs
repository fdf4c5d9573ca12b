//! A dispatch's bindings, and the buffers that the array sees in their place.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use aie_image::payload::{LaunchBuffer, Source};
use aie_sim::HostBuffer;
use anyhow::Result;

/// Bindings may overlap each other, and other dispatches may be writing elsewhere in them, so they stay addresses.
/// Only a tensor's own range ever becomes a slice.
pub struct Bindings<'a> {
    addresses: Vec<Range<usize>>,
    dispatch: PhantomData<&'a mut [u8]>,
}

impl Bindings<'_> {
    /// # Safety
    /// Each pointer is valid for its length while the result lives, and for writing where the dispatch writes.
    pub unsafe fn new(pointers: &[*mut u8], lengths: &[usize]) -> Self {
        let starts = pointers.iter().map(|pointer| pointer.expose_provenance());
        let addresses = starts.zip(lengths).map(|(start, length)| start..start + length).collect();
        Bindings { addresses, dispatch: PhantomData }
    }

    pub fn addresses(&self) -> &[Range<usize>] {
        &self.addresses
    }

    /// Lends `run` the launch's buffers: tensors in place, or copies that are staged before and after.
    ///
    /// # Safety
    /// `buffers` were laid out for these bindings, so one that is used in place overlaps no other that is written.
    pub unsafe fn lend<T>(
        &self,
        buffers: &[LaunchBuffer],
        run: impl FnOnce(&mut [HostBuffer]) -> Result<T>,
    ) -> Result<T> {
        let stage = |buffer: &LaunchBuffer| {
            let staging = buffer.staging.as_ref()?;
            if buffer.written {
                return Some(staging.empty_copy());
            }
            // SAFETY: nothing is borrowed for writing yet.
            Some(staging.stage_in(unsafe { self.read(buffer) }))
        };
        let mut copies = buffers.iter().map(stage).map(Option::transpose).collect::<Result<Vec<_>, _>>()?;
        let lent = buffers.iter().zip(&mut copies).map(|(buffer, copy)| match (copy, buffer.written) {
            (Some(copy), true) => HostBuffer::Writable(copy),
            (Some(copy), false) => HostBuffer::ReadOnly(copy),
            // SAFETY: the caller's promise.
            (None, true) => HostBuffer::Writable(unsafe { self.write(buffer) }),
            // SAFETY: the caller's promise.
            (None, false) => HostBuffer::ReadOnly(unsafe { self.read(buffer) }),
        });
        let outcome = run(&mut lent.collect::<Vec<_>>())?;
        for (buffer, copy) in buffers.iter().zip(&copies).filter(|(buffer, _)| buffer.written) {
            if let Some((staging, copy)) = buffer.staging.as_ref().zip(copy.as_ref()) {
                // SAFETY: the loans are over, and this is the only borrow.
                staging.stage_out(copy, unsafe { self.write(buffer) });
            }
        }
        Ok(outcome)
    }

    fn start(&self, ordinal: u32, bytes: &Range<usize>) -> *mut u8 {
        let binding = &self.addresses[ordinal as usize];
        assert!(bytes.end <= binding.len());
        // An empty binding may be null, which not even an empty slice may be.
        if bytes.is_empty() {
            std::ptr::dangling_mut()
        } else {
            std::ptr::with_exposed_provenance_mut(binding.start + bytes.start)
        }
    }

    /// # Safety
    /// The bytes are not borrowed for writing.
    unsafe fn read<'b>(&self, buffer: &LaunchBuffer<'b>) -> &'b [u8] {
        match &buffer.source {
            Source::Constant(data) => data,
            // SAFETY: the range is within its binding, and the caller's promise.
            Source::Binding { ordinal, bytes } => unsafe {
                slice::from_raw_parts(self.start(*ordinal, bytes), bytes.len())
            },
        }
    }

    /// # Safety
    /// The bytes are not borrowed at all.
    unsafe fn write<'b>(&self, buffer: &LaunchBuffer<'b>) -> &'b mut [u8] {
        let Source::Binding { ordinal, bytes } = &buffer.source else { unreachable!("a launch writes no constant") };
        // SAFETY: the range is within its binding, and the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start(*ordinal, bytes), bytes.len()) }
    }
}
