//! The host's copies of tensors that no DMA can address as they are.

use std::ops::Range;

use super::PayloadError;
use super::pattern::{Span, WORD_BYTES, offsets, volume};

/// How a tensor's bytes map to those of its copy.
#[derive(Debug)]
pub struct Staging {
    pub copy_bytes: usize,
    /// Each run of `run_bytes` starts at one of `source`'s offsets there, and at the matching one of `copy`'s here.
    run_bytes: usize,
    source: Vec<Span>,
    copy: Vec<Span>,
}

impl Staging {
    /// `source` and `copy` have the same sizes, and strides in bytes.
    pub(super) fn new(mut source: Vec<Span>, mut copy: Vec<Span>, element_bytes: i64, copy_bytes: i64) -> Staging {
        // An empty tensor's strides are held to no range.
        if volume(&source) == 0 {
            source = vec![Span { size: 0, stride: 0 }];
            copy = source.clone();
        }
        let mut run_bytes = element_bytes;
        while let Some((a, b)) = source.last().zip(copy.last())
            && (a.size == 1 || (a.stride == run_bytes && b.stride == run_bytes))
        {
            run_bytes *= a.size;
            source.pop();
            copy.pop();
        }
        Staging {
            copy_bytes: (copy_bytes as usize).next_multiple_of(WORD_BYTES as usize),
            run_bytes: run_bytes as usize,
            source,
            copy,
        }
    }

    /// The bytes of the tensor's own elements.
    pub(super) fn moved_bytes(&self) -> u64 {
        volume(&self.source) as u64 * self.run_bytes as u64
    }

    fn runs(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let run = |start: i64| start as usize..start as usize + self.run_bytes;
        offsets(&self.source).zip(offsets(&self.copy)).map(move |(source, copy)| (run(source), run(copy)))
    }

    /// A copy of zeros. Its size comes from a file, so a failure to allocate it must not end the process.
    pub fn empty_copy(&self) -> Result<Vec<u8>, PayloadError> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(self.copy_bytes).map_err(|_| PayloadError::Memory(self.copy_bytes))?;
        copy.resize(self.copy_bytes, 0);
        Ok(copy)
    }

    /// The copy of a tensor that the array reads, given the bytes of its [`Source`].
    pub fn stage_in(&self, source: &[u8]) -> Result<Vec<u8>, PayloadError> {
        let mut copy = self.empty_copy()?;
        self.runs().for_each(|(from, to)| copy[to].copy_from_slice(&source[from]));
        Ok(copy)
    }

    /// Stores a result's own elements, and leaves whatever lies between them alone.
    pub fn stage_out(&self, copy: &[u8], source: &mut [u8]) {
        self.runs().for_each(|(to, from)| source[to].copy_from_slice(&copy[from]));
    }
}
