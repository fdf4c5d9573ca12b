//! A dispatch as one graph, what a plan for it means, and the tiled nest that follows.
//!
//! [`Analysis::of`] reads a dispatch. A [`layout::Layout`] adds the choice of vector loops, and a
//! [`geometry::Geometry`] a whole [`Plan`], from which [`tile`] builds the nest. The planner prices the same geometry.

mod analysis;
mod channels;
pub mod geometry;
pub mod graph;
pub mod layout;
mod limits;
mod options;
pub mod plan;
pub mod summary;
pub mod supply;
mod tile;
pub mod usual;
pub mod work;

pub use analysis::Analysis;
pub use options::{Options, Precision, TilePipeline};
pub use plan::Plan;
pub use tile::{outline, tile};
