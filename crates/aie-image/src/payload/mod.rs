//! The launch payload: what a compiled module stores, and its expansion into the hardware's formats at launch.
//!
//! These are the types that the compiler and the runtime work with. The bytes are defined apart from them, in `stored`.

mod chain;
mod expr;
mod image;
mod launch;
pub mod pattern;
mod preload;
mod staging;
mod stored;
mod tasks;

use aie_arch::{Channel, Device};
pub use chain::{Address, Chain, Library, Link, Role};
pub use expr::{Counter, Expr, Operator};
pub use image::LINE_BYTES;
pub use launch::{Launch, LaunchBuffer, Source};
pub use staging::Staging;
pub use stored::{MAGIC, VERSION, version_of};
pub use tasks::{Move, Shape, shim_descriptor, task_count};

/// The function that a launch stub imports from the runtime plugin.
pub const LAUNCH_IMPORT: &str = "amdaie_launch";
/// IREE's limits for one dispatch on a local device.
pub const MAX_BINDINGS: usize = 32;
pub const MAX_PUSH_CONSTANTS: usize = 64;

/// One dispatch: its design, and the traffic of a launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Payload {
    pub name: String,
    pub device: Device,
    /// Programs and descriptors. Running leaves them as they are, so a word that is loaded need not be written again.
    /// A shim's descriptors are the exception, since other payloads' launches write them.
    pub configuration: Vec<Block>,
    /// Switch settings. They are kept likewise, and must be zeroed when the next payload does not set them.
    pub routes: Vec<Block>,
    /// In order: sets the locks, queues the chains and starts the cores, which then wait for data.
    pub start: Vec<Block>,
    /// In order: takes the waiting cores and channels back to their reset state.
    pub stop: Vec<Block>,
    /// What [`Transfer::channel`] counts in.
    pub channels: Vec<ShimChannel>,
    pub sequence: Sequence,
}

/// Words to write at consecutive array addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub address: u32,
    pub words: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShimChannel {
    pub column: u8,
    pub channel: Channel,
}

/// The traffic between host memory and the array in one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// Each is one buffer of the launch, in this order.
    pub tensors: Vec<Tensor>,
    /// In an order in which each transfer can finish once those before it have started.
    pub steps: Vec<Step>,
    /// The useful multiply-adds, for the profile.
    pub macs: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub storage: Storage,
    pub element_bytes: u8,
    /// Whether the array writes it; otherwise the array reads it.
    pub written: bool,
    /// Its elements in `storage`, which also give its byte range.
    pub dims: Vec<Dim>,
    /// If set, transfers address a dense row-major copy of this shape, with zeros beyond `dims`.
    pub staged_shape: Option<Vec<Expr>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Binding { ordinal: u32, byte_offset: Expr },
    Constant(Vec<u8>),
}

/// `size` steps of `stride` elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Dim {
    pub size: Expr,
    pub stride: Expr,
}

/// Loops are bracketed, not nested, so that a corrupt file cannot exhaust the reader's stack.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Repeats the steps up to the matching [`Step::End`].
    Loop {
        counter: Counter,
        count: Expr,
    },
    End,
    Transfer(Transfer),
    /// Writes a word of the array, such as a core's trip count, before the transfers that follow are queued.
    Write {
        address: u32,
        value: Expr,
    },
}

/// Moves elements of a tensor through a shim channel, with the first of `dims` outermost.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    /// A position in [`Payload::channels`]; in a design, a DMA's id.
    pub channel: u32,
    pub tensor: u32,
    /// In elements.
    pub offset: Expr,
    pub dims: Vec<Dim>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("this is not an amd-aie launch payload: its first bytes are not `AMDAIEPL`")]
    NotAPayload,
    #[error("the launch payload has version {0}, and this runtime reads up to {VERSION}; install a newer release")]
    Version(u32),
    #[error("the launch payload is corrupt: {0}")]
    Corrupt(String),
    #[error("cannot launch `{name}`: {cause}")]
    Launch { name: String, cause: String },
}

impl Sequence {
    /// Every expression but those that say where the tensors start.
    pub fn shaping_exprs(&self) -> impl Iterator<Item = &Expr> {
        fn of_dims(dims: &[Dim]) -> impl Iterator<Item = &Expr> {
            dims.iter().flat_map(|dim| [&dim.size, &dim.stride])
        }
        let tensors = self.tensors.iter().flat_map(|own| of_dims(&own.dims).chain(own.staged_shape.iter().flatten()));
        let steps = self.steps.iter().flat_map(|step| match step {
            Step::Loop { count: value, .. } | Step::Write { value, .. } => Some(value).into_iter().chain(of_dims(&[])),
            Step::End => None.into_iter().chain(of_dims(&[])),
            Step::Transfer(transfer) => Some(&transfer.offset).into_iter().chain(of_dims(&transfer.dims)),
        });
        tensors.chain(steps).chain([&self.macs])
    }
}
