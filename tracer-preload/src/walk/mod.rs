//! Walking a stack inside the process.

mod memo;
mod readable;
mod rules;
mod shortcut;
mod shortcuts;

pub use memo::{Memo, Walked};
pub use readable::{OwnStack, Readable, doubt_stacks, note_main_thread, overlaps_own_stack};
pub use rules::look_up;
pub use shortcut::{Call, Input};
pub use shortcuts::Shortcuts;

/// Stands for a frame of this library, which is left out of stacks.
const OURS: u64 = u64::MAX;
