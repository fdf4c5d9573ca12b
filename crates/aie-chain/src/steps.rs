//! What a call is made of: places in the device's memory, the host's copies, and the array's runs.

use std::ops::{Add, Range};
use std::sync::Arc;

use aie_image::Op;
use aie_image::payload::{Payload, Staging};

/// Each region has this many bits of one address space, so that a set of ranges can hold bytes of them all.
const REGION_BITS: u32 = 44;

/// A byte of the host's memory: a region of the [`crate::Arguments`], and an offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostAddress(usize);

impl HostAddress {
    pub(crate) const REGION_BYTES: usize = 1 << (REGION_BITS - 1);

    pub(crate) fn new(region: usize, offset: usize) -> HostAddress {
        HostAddress(region << REGION_BITS) + offset
    }

    pub fn region(self) -> usize {
        self.0 >> REGION_BITS
    }

    pub fn offset(self) -> usize {
        self.0 % (1 << REGION_BITS)
    }

    pub(crate) fn bytes_after(self, earlier: HostAddress) -> usize {
        self.0 - earlier.0
    }
}

impl Add<usize> for HostAddress {
    type Output = HostAddress;
    fn add(self, bytes: usize) -> HostAddress {
        HostAddress(self.0 + bytes)
    }
}

pub fn overlap<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> Option<Range<T>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|common| !common.is_empty())
}

/// Memory that the NPU reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The caller's tensors and the intermediates. It holds nothing from one call to the next.
    Work,
    /// A position in [`crate::Call::kept`].
    Kept(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub area: Area,
    pub offset: usize,
}

impl Add<usize> for Place {
    type Output = Place;
    fn add(self, bytes: usize) -> Place {
        Place { offset: self.offset + bytes, ..self }
    }
}

/// Names bytes that the library holds, so that they need no comparing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    Tensor {
        payload: u32,
        tensor: usize,
    },
    Pattern(u32),
    /// Control packets, by a hash of theirs.
    Packets(u64),
}

/// What stays on the device from one call to the next.
#[derive(Clone, Debug)]
pub enum Kept {
    Constant {
        start: HostAddress,
        layout: Staging,
    },
    Literal {
        name: Literal,
        bytes: Arc<[u8]>,
        layout: Staging,
    },
    /// A whole region.
    State {
        start: HostAddress,
        bytes: usize,
        is_new: bool,
    },
}

impl Kept {
    pub fn device_bytes(&self) -> usize {
        match self {
            Kept::Constant { layout, .. } | Kept::Literal { layout, .. } => layout.copy_bytes,
            Kept::State { bytes, .. } => *bytes,
        }
    }
}

/// Where a tensor is in the layout that the program gives it.
#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    Host(HostAddress),
    Device(Place),
    Bytes(Arc<[u8]>),
}

/// The host copies between a tensor and a copy of it that the array uses.
#[derive(Clone, Debug, PartialEq)]
pub struct HostCopy {
    pub tensor: Tensor,
    pub copy: Place,
    pub layout: Staging,
    /// Whether it goes from the copy to the tensor.
    pub returns: bool,
    /// Whether the copy's other bytes must be zeros. Otherwise they stay as they are.
    pub zeroes_rest: bool,
}

impl HostCopy {
    /// Whether the runs lie so far apart in the copy that each is flushed by itself.
    pub fn is_sparse(&self) -> bool {
        !self.zeroes_rest && self.layout.moved_bytes() < self.layout.copy_bytes as u64 / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Reads,
    Writes,
    /// It is sure to write them all.
    Overwrites,
}

/// A tensor that lies wholly in an earlier run's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reader {
    /// How many runs later it is read.
    pub later: usize,
    pub tensor: usize,
    /// Of the result.
    pub first_word: usize,
}

/// One launch of a design: a dispatch, or a copy by the shims.
#[derive(Clone, Debug)]
pub struct Run {
    pub design: Arc<Payload>,
    /// Their patches count in `places`.
    pub transfers: Arc<[Op]>,
    pub places: Vec<Place>,
    /// For each place: how many bytes from there it uses, and how.
    pub(crate) reaches: Vec<(usize, Use)>,
    /// The push constants that shaped its transfers.
    pub(crate) constants: Arc<[u32]>,
    /// Those of its one result, if nothing else needs that.
    pub(crate) readers: Vec<Reader>,
    /// Whether it shares a memory tile's words with another run, and so cannot move to other columns.
    pub(crate) is_tied: bool,
    /// An estimate.
    pub cycles: u64,
    /// The size of the tensors that the shims send on each of their two channels.
    pub sent_bytes: [u64; 2],
    pub dispatch: Option<Dispatch>,
}

impl Run {
    /// The tensor that it writes, if there is just one.
    pub(crate) fn only_result(&self) -> Option<usize> {
        let mut results = (0..self.reaches.len()).filter(|&tensor| self.reaches[tensor].1 != Use::Reads);
        results.next().filter(|_| results.next().is_none())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub macs: u64,
    /// The bytes that the host rearranges for it at each call. Plain copies do not count.
    pub host_staged_bytes: u64,
}
