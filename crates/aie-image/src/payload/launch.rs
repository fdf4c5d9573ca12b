//! A payload with its push constants known: the buffers that the array will see, and the transfers between them.

use std::ops::Range;

use super::pattern::{Pattern, Span, WORD_BYTES, coalesce, volume};
use super::tasks::{self, Move, Unrolled};
use super::{Counter, Dim, Expr, Payload, PayloadError, Staging, Step, Storage, Tensor};
use crate::{Op, Write};

/// Bounds the time and memory of an expansion. It is a hundred times what a 4096-cubed product needs.
const MAX_STEPS: usize = 1 << 24;
/// The largest buffer that a patched descriptor can address.
const MAX_BUFFER_BYTES: i64 = 1 << 40;

#[derive(Debug)]
pub struct Launch<'a> {
    /// One for each tensor, in the order that the instruction stream numbers them.
    pub buffers: Vec<LaunchBuffer<'a>>,
    /// Queues every transfer and waits for the last result.
    pub transfers: Vec<Op>,
    pub macs: u64,
    /// The bytes that the host rearranges. Plain copies do not count.
    pub host_staged_bytes: u64,
}

#[derive(Debug)]
pub struct LaunchBuffer<'a> {
    pub source: Source<'a>,
    /// Whether the array writes it.
    pub written: bool,
    /// The bytes of the source that are the tensor's own, as a copy that leaves each where it is.
    pub own: Staging,
    /// If set, the array must be given a copy.
    pub staging: Option<Staging>,
}

#[derive(Debug)]
pub enum Source<'a> {
    Binding { ordinal: u32, bytes: Range<usize> },
    Constant(&'a [u8]),
}

impl LaunchBuffer<'_> {
    /// The size of what the array sees.
    pub fn bytes(&self) -> usize {
        match (&self.staging, &self.source) {
            (Some(staging), _) => staging.copy_bytes,
            (None, Source::Binding { bytes, .. }) => bytes.len(),
            (None, Source::Constant(data)) => data.len(),
        }
    }
}

struct Expansion<'a, 'b> {
    payload: &'a Payload,
    push_constants: &'b [u32],
    counters: Vec<(Counter, i64)>,
}

impl<'a> Launch<'a> {
    pub fn new(payload: &'a Payload, push_constants: &[u32]) -> Result<Launch<'a>, PayloadError> {
        let mut expansion = Expansion { payload, push_constants, counters: Vec::new() };
        expansion.launch().map_err(|cause| PayloadError::Launch { name: payload.name.clone(), cause })
    }

    /// What the shims move, in order.
    pub fn moves(payload: &Payload, push_constants: &[u32]) -> Option<Vec<Move>> {
        let mut expansion = Expansion { payload, push_constants, counters: Vec::new() };
        Some(expansion.unroll(&expansion.buffers().ok()?).ok()?.moves)
    }

    /// The launch's buffers alone, which take no time to work out.
    pub fn buffers(payload: &'a Payload, push_constants: &[u32]) -> Result<Vec<LaunchBuffer<'a>>, PayloadError> {
        let expansion = Expansion { payload, push_constants, counters: Vec::new() };
        expansion.buffers().map_err(|cause| PayloadError::Launch { name: payload.name.clone(), cause })
    }
}

impl<'a> Expansion<'a, '_> {
    fn value(&self, expr: &Expr) -> Result<i64, String> {
        let value = expr.evaluate(self.push_constants, &self.counters).filter(|&value| value >= 0);
        value.ok_or_else(|| {
            format!(
                "an offset or a size is missing or out of range, given the push constants {:?}",
                self.push_constants
            )
        })
    }

    fn spans(&self, dims: &[Dim], scale: i64) -> Result<Vec<Span>, String> {
        dims.iter()
            .map(|dim| {
                Ok(Span { size: self.value(&dim.size)?, stride: self.value(&dim.stride)?.saturating_mul(scale) })
            })
            .collect()
    }

    fn launch(&mut self) -> Result<Launch<'a>, String> {
        let (macs, buffers) = (self.value(&self.payload.sequence.macs)? as u64, self.buffers()?);
        let host_staged_bytes = buffers.iter().flat_map(|own| &own.staging).map(Staging::moved_bytes).sum();
        let transfers = self.payload.without_preloaded(tasks::schedule(self.payload, self.unroll(&buffers)?)?);
        Ok(Launch { buffers, transfers, macs, host_staged_bytes })
    }

    fn buffers(&self) -> Result<Vec<LaunchBuffer<'a>>, String> {
        let tensors = self.payload.sequence.tensors.iter().enumerate();
        tensors.map(|(index, own)| self.buffer(own).map_err(|cause| format!("tensor {index}: {cause}"))).collect()
    }

    fn buffer(&self, tensor: &'a Tensor) -> Result<LaunchBuffer<'a>, String> {
        let element_bytes = i64::from(tensor.element_bytes);
        if element_bytes == 0 {
            return Err("its elements have no size".into());
        }
        let spans = self.spans(&tensor.dims, element_bytes)?;
        let reach = if volume(&spans) == 0 {
            Some(0)
        } else {
            Pattern { offset: element_bytes - 1, spans: spans.clone() }.end()
        };
        let reach = reach.filter(|&reach| reach <= MAX_BUFFER_BYTES).ok_or("it is too large")? as usize;
        let source = match &tensor.storage {
            Storage::Constant(data) if reach <= data.len() && !tensor.written => Source::Constant(data),
            Storage::Constant(_) => return Err("it is a constant that is too short or is written".into()),
            Storage::Binding { ordinal, byte_offset } => {
                let start = Some(self.value(byte_offset)?)
                    .filter(|&start| start <= MAX_BUFFER_BYTES)
                    .ok_or("it lies too far")? as usize;
                Source::Binding { ordinal: *ordinal, bytes: start..start + reach }
            }
        };
        let own_bytes = volume(&spans).saturating_mul(element_bytes);
        if tensor.written && own_bytes > reach as i64 {
            return Err("it is written, and its elements overlap".into());
        }
        let own = Staging::in_place(&spans, element_bytes, reach);
        let mut staging = None;
        // A copy of no elements stands for none, so that the push constants can say whether one is needed.
        let is_wanted = |shape: &&Vec<Expr>| shape.first().is_none_or(|size| self.value(size) != Ok(0));
        if let Some(shape) = tensor.staged_shape.as_ref().filter(is_wanted) {
            let (mut copy, mut bytes) = (spans.clone(), element_bytes);
            for (span, size) in copy.iter_mut().rev().zip(shape.iter().rev()) {
                let size = Some(self.value(size)?).filter(|&size| size >= span.size).ok_or("its copy is too small")?;
                span.stride = bytes;
                bytes = bytes.saturating_mul(size);
            }
            if shape.len() != spans.len() || bytes > MAX_BUFFER_BYTES {
                return Err("its copy is too large, or of another rank".into());
            }
            // Dynamic extents often turn out to need no padding.
            let is_same = bytes == reach as i64 && coalesce(copy.iter().copied()) == coalesce(spans.iter().copied());
            staging = (!is_same).then(|| Staging::new(spans, copy, element_bytes, bytes));
        }
        Ok(LaunchBuffer { source, written: tensor.written, own, staging })
    }

    /// Runs the sequence's loops.
    fn unroll(&mut self, buffers: &[LaunchBuffer]) -> Result<Unrolled, String> {
        let sequence = &self.payload.sequence;
        // For each open loop: where its body starts, and its count.
        let (mut open, mut unrolled, mut at): (Vec<(usize, i64)>, _, _) = (Vec::new(), Unrolled::default(), 0);
        for _ in 0..MAX_STEPS {
            let Some(step) = sequence.steps.get(at) else {
                return if open.is_empty() { Ok(unrolled) } else { Err("a loop has no end".into()) };
            };
            at += 1;
            let is_skipped = open.last().is_some_and(|&(_, count)| count == 0);
            match step {
                Step::Loop { counter, count } => {
                    let count = if is_skipped { 0 } else { self.value(count)? };
                    unrolled.has_empty_loop |= count == 0;
                    open.push((at, count));
                    self.counters.push((*counter, 0));
                }
                Step::End => match open.last().zip(self.counters.last_mut()).ok_or("a loop ends twice")? {
                    (&(start, count), (_, value)) if *value + 1 < count => (at, *value) = (start, *value + 1),
                    _ => drop((open.pop(), self.counters.pop())),
                },
                Step::Transfer(_) | Step::Write { .. } if is_skipped => {}
                Step::Write { address, value } => {
                    let value = u32::try_from(self.value(value)?).map_err(|_| "a count does not fit 32 bits")?;
                    unrolled.writes.push((unrolled.moves.len(), Write::Word { address: *address, value }));
                }
                Step::Transfer(transfer) => {
                    let index = transfer.tensor as usize;
                    let (tensor, buffer) =
                        sequence.tensors.get(index).zip(buffers.get(index)).ok_or("a transfer has no tensor")?;
                    let (offset, spans) = (self.value(&transfer.offset)?, self.spans(&transfer.dims, 1)?);
                    let pattern = Pattern::of_elements(offset, &spans, tensor.element_bytes.into());
                    let is_inside =
                        |pattern: &Pattern| pattern.end().is_some_and(|end| end <= buffer.bytes() as i64 / WORD_BYTES);
                    let pattern = pattern
                        .filter(is_inside)
                        .ok_or_else(|| format!("a transfer leaves tensor {index}, or takes part of a word"))?;
                    unrolled.moves.push(Move { channel: transfer.channel as usize, buffer: transfer.tensor, pattern });
                }
            }
        }
        Err(format!("it takes more than {MAX_STEPS} steps"))
    }
}
