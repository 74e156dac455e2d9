//! The pointer scan, which `docs/holders.md` describes. It stops no thread.
//!
//! A [`Scan`] reads a process's memory and keeps only which block points to which. If no thread has run meanwhile, one pass is
//! enough. What the resulting [`Snapshot`] means is worked out later, by [`Snapshot::search`].

mod blocks;
mod catch_up;
mod graph;
mod heaps;
mod index;
mod large;
mod memory;
mod names;
mod order;
mod passes;
mod reach;
mod regions;
mod roots;
mod stacks;
mod sweep;
mod threads;

use std::sync::Arc;
use std::time::Instant;

use tracer_common::arch::SeenRegisters;

pub use self::memory::Memory;
pub use self::names::Snapshot;
pub use self::passes::{Counters, Scan};
pub use self::roots::{Knowledge, Subject};
use super::room::{Room, Use};
use crate::model::Skipped;

/// How a scan reads what an engine knows of one process.
pub trait Source: Send {
    /// Visits the live blocks, in any order. One that is made or freed meanwhile may be left out, or come twice.
    fn blocks(&self, memory: &Memory, deadline: &Deadline, visit: &mut dyn FnMut(LiveBlock)) -> Result<(), Skipped>;

    /// For each of `threads`, what has been seen of its registers. All zeroes if nothing has.
    fn registers(&self, memory: &Memory, threads: &[ThreadName]) -> Vec<SeenRegisters>;

    /// An address in the engine's library, whose variables are no roots.
    fn own_code(&self) -> Option<u64> {
        None
    }
}

pub struct LiveBlock {
    pub address: u64,
    pub size: u64,
    /// The engine's key.
    pub site: u64,
    /// That of the scan during which it was made, or zero.
    pub stamp: u64,
}

#[derive(Clone, Copy)]
pub struct ThreadName {
    pub id: u32,
    /// The address of its control block, below which its thread-locals lie. `None` if it is not one of glibc's.
    pub pointer: Option<u64>,
}

/// When a scan has to be given up.
#[derive(Clone)]
pub struct Deadline {
    /// With none, it may take as long as it needs.
    pub at: Option<Instant>,
    pub room: Arc<Room>,
}

impl Deadline {
    pub fn check(&self) -> Result<(), Skipped> {
        if self.room.is_short_for(Use::Scans) {
            Err(Skipped::NoRoom)
        } else if self.at.is_some_and(|at| Instant::now() > at) {
            Err(Skipped::CutShort)
        } else {
            Ok(())
        }
    }
}
