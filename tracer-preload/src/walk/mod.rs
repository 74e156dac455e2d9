//! Walking a stack inside the process.

mod memo;
mod readable;
mod rules;

pub use memo::{Memo, Walked};
pub use readable::{Readable, note_main_thread};
pub use rules::look_up;

/// Stands for a frame of this library, which is left out of stacks.
const OURS: u64 = u64::MAX;
