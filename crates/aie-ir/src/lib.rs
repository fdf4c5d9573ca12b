//! A dispatch, its scalar body and a tiled nest, as plain data.
//!
//! The three levels mirror the MLIR of the operations that hold them: a [`dispatch::Dispatch`] is what IREE sends, a
//! [`nest::Nest`] is the same work tiled for the array, and a [`program::Program`] is one core's slice of it.

pub mod blocks;
pub mod body;
pub mod dispatch;
mod element;
mod error;
mod expr;
mod generic;
pub mod nest;
pub mod product;
pub mod program;
pub mod tensor;

pub use element::{Element, Scalar};
pub use error::Error;
pub use expr::{Counter, Dim, Expr, Operator};
pub use generic::{Generic, LoopKind, Operand, Subscript};
