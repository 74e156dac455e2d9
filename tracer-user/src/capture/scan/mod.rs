//! The pointer scan, which `docs/holders.md` describes.
//!
//! While the process is stopped, [`Sweeper`] reads its memory once and keeps only which block points to which. What
//! that [`Snapshot`] means is worked out later, by [`Snapshot::search`], while the process runs on.

mod graph;
mod index;
pub mod large;
mod memory;
mod names;
mod order;
mod reach;
mod regions;
mod roots;
mod stacks;
mod stop;
mod sweep;

use std::time::Instant;

pub use self::memory::Memory;
pub use self::names::Snapshot;
pub use self::roots::{Ledger, Subject, Sweeper};
pub use self::stop::{Paused, Sleepers, Stopper};
use crate::recording::Skipped;

/// When a scan has to be given up. With none, it may take as long as it needs.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    pub fn check(self) -> Result<(), Skipped> {
        if self.0.is_some_and(|deadline| Instant::now() > deadline) { Err(Skipped::CutShort) } else { Ok(()) }
    }
}
