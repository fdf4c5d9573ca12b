//! A dispatch tiled for the array: loops, buffers at three levels, the copies between them, and generics on tiles.
//!
//! A nest means what running it in order on a CPU means. Where a buffer is allocated is not part of it: a buffer in a
//! memory tile has a leading `[column]` dimension, and one in a core belongs to whichever core uses it.

use crate::dispatch::Place;
use crate::{Counter, Dim, Element, Expr, Generic, Scalar};

/// The position of a buffer in its nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Nest {
    /// Bindings and constants come first, in the order in which a launch takes them.
    pub buffers: Vec<Buffer>,
    pub body: Vec<Statement>,
    /// The useful multiply-adds of one launch, for the profile.
    pub macs: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub element: Element,
    /// Static in a memory tile or a core.
    pub shape: Vec<Expr>,
    pub home: Home,
}

/// Every buffer but a binding is dense and row-major.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    Binding(Place),
    Constant(Vec<u8>),
    /// The host's padded copy of a tensor that a DMA cannot address: memory space 0.
    Staged,
    /// Memory space 1. `depth` copies take turns, so that a DMA can run ahead.
    MemoryTile {
        depth: u32,
    },
    /// Memory space 2, with `depth` as above.
    Core {
        depth: u32,
        /// For a buffer that is moved.
        channel: Option<Channel>,
    },
}

/// How a core's buffer is moved to or from its memory tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    /// Which of the core's two DMA channels in that direction it takes.
    pub index: u8,
    /// Whether it passes in chunks through the buffers that own the channel, and the core copies it out.
    pub multiplexed: bool,
    /// Whether one channel of the memory tile sends every slice, in packets.
    pub packets: bool,
    /// The channel of the shims, which is usually `index` too.
    pub shim: u8,
}

/// A `memref.subview`.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: BufferId,
    /// A `memref.reinterpret_cast` first gives the buffer these dimensions, which may overlap as a convolution's do.
    pub window: Option<Vec<Dim>>,
    /// One for each of the buffer's dimensions, or of its window's.
    pub intervals: Vec<Interval>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interval {
    pub offset: Expr,
    /// `None` takes one index and drops the dimension.
    pub size: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub counter: Counter,
    pub count: Expr,
}

/// What the iterations of an `scf.forall` stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Independent outer tiles of the result, which the array takes one after another.
    OuterTiles,
    /// Memory tiles, or intervals of them, all at once.
    MemoryTiles,
    /// Cores, all at once: the loops are the row and the column.
    Cores,
}

/// The attributes of a `linalg.pack` or `linalg.unpack`, which never pads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub inner_dims_pos: Vec<usize>,
    pub inner_tiles: Vec<i64>,
    /// Always a whole permutation.
    pub outer_dims_perm: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Copy,
    Pack(Packing),
    Unpack(Packing),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub source: View,
    pub target: View,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    For(Loop, Vec<Statement>),
    Forall(Spread, Vec<Loop>, Vec<Statement>),
    Move(Move),
    Fill(View, Scalar),
    Generic(Generic<View>),
}

impl Nest {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}

impl Interval {
    pub fn at(index: impl Into<Expr>) -> Interval {
        Interval { offset: index.into(), size: None }
    }

    pub fn range(offset: impl Into<Expr>, size: impl Into<Expr>) -> Interval {
        Interval { offset: offset.into(), size: Some(size.into()) }
    }
}

impl View {
    pub fn new(buffer: BufferId, intervals: impl IntoIterator<Item = Interval>) -> View {
        View { buffer, window: None, intervals: intervals.into_iter().collect() }
    }

    /// The sizes of the dimensions that remain.
    pub fn shape(&self) -> impl Iterator<Item = &Expr> {
        self.intervals.iter().filter_map(|interval| interval.size.as_ref())
    }
}
