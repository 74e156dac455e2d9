//! Walking an x86-64 stack without frame pointers.

mod cache;
#[cfg(feature = "cfi")]
pub mod cfi;
mod rule;
mod walk;

pub use cache::Cache;
pub use rule::{Base, Rule};
pub use walk::{Cursor, End, MAX_DEPTH, MIX, MODULES, Module, Place, frame_parts, mix};
