//! Walking an x86-64 stack without frame pointers.

mod cache;
#[cfg(feature = "cfi")]
pub mod cfi;
mod rule;
mod walk;

pub use cache::Cache;
pub use rule::{Base, Rule};
pub use walk::{Cursor, End, MAX_DEPTH, MIX, MODULES, Module, Place, frame_parts, mix};

/// The numbers of the system calls that make and end mappings.
pub const MAPPING_CALLS: [(u64, &str); 5] = [(9, "mmap"), (11, "munmap"), (25, "mremap"), (30, "shmat"), (67, "shmdt")];
