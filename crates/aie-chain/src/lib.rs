//! Expands a chain for a call: where its tensors lie, what the host copies, and its instruction streams.
//!
//! It touches no memory and no device. The runtime carries a [`Call`] out, and the compiler prices one.
//!
//! ```text
//! chain + arguments ─ tasks ─ placement ─ stays ─ commands ─► Call ─ stream ─► the bytes of one submission
//! ```

mod arguments;
mod call;
mod change;
mod command;
mod cost;
mod memory;
mod memory_tiles;
mod mover;
mod overrun;
mod placement;
mod repeats;
mod routes;
mod stays;
mod steps;
mod stream;
mod tasks;

pub use arguments::Arguments;
pub use call::{Call, Step};
pub use change::Array;
pub use command::{Command, Cuts};
pub use cost::{HostWork, Prediction};
pub use mover::idle_design;
pub use steps::{Area, Dispatch, HostAddress, HostCopy, Kept, Literal, Place, Run, Tensor, overlap};
pub use stream::{Start, Stream, Stretch};
