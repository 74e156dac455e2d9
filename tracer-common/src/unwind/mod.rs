//! From an address to its module and its unwind rule. Only the rule itself depends on the architecture.

mod cache;
mod module;

pub use cache::Cache;
pub use module::{MODULES, Module, Place, frame_parts};
