//! Reads one process's blocks and registers out of the library's tables, for a scan. The process may be changing them.

use std::sync::Arc;

use tracer_common::arch::SeenRegisters;
use tracer_common::ledger::Slot;
use tracer_common::preload::{LockedShard, SHARDS, STAMP_SHIFT, Shard};
use zerocopy::{FromBytes as _, FromZeros as _, IntoBytes as _};

use super::ledger::Ledger;
use crate::capture::scan::{Deadline, LiveBlock, Memory, Source, ThreadName};
use crate::model::Skipped;

/// Slots that are read at once.
const CHUNK: usize = 16 << 10;

pub struct Reader(pub Arc<Ledger>);

impl Reader {
    fn shards(&self, memory: &Memory) -> Result<Vec<Shard>, Skipped> {
        let mut shards = vec![LockedShard::new_zeroed(); SHARDS];
        memory.read(self.0.shared().shards.get(), &mut shards)?;
        Ok(shards.iter().map(|locked| locked.shard).collect())
    }

    fn visit_table(&self, shard: Shard, deadline: &Deadline, visit: &mut dyn FnMut(LiveBlock)) -> Result<(), Skipped> {
        let mut slots = vec![Slot::default(); CHUNK.min(shard.capacity)];
        for first in (0..shard.capacity).step_by(CHUNK) {
            let offset = shard.offset.saturating_add((first * size_of::<Slot>()) as u64);
            self.0.read(offset, slots.as_mut_bytes()).map_err(|_| Skipped::Busy)?;
            for slot in slots.iter().filter(|slot| !slot.is_empty()) {
                let (size, site) = (slot.block().size, slot.block().site);
                visit(LiveBlock {
                    address: slot.address(),
                    size,
                    site: site % (1 << STAMP_SHIFT),
                    stamp: site >> STAMP_SHIFT,
                });
            }
            deadline.check()?;
        }
        Ok(())
    }
}

impl Source for Reader {
    /// A table that is replaced meanwhile turns to zeroes, so its successor is read too.
    fn blocks(&self, memory: &Memory, deadline: &Deadline, visit: &mut dyn FnMut(LiveBlock)) -> Result<(), Skipped> {
        /// A table doubles each time, so even a job that does nothing but allocate is soon caught up with.
        const MOST_ROUNDS: usize = 16;
        let mut read = vec![Shard::new_zeroed(); SHARDS];
        for _ in 0..MOST_ROUNDS {
            let shards = self.shards(memory)?;
            let is_new =
                |(now, before): &(&Shard, &Shard)| (now.offset, now.capacity) != (before.offset, before.capacity);
            let mut new = shards.iter().zip(&read).filter(is_new).peekable();
            if new.peek().is_none() {
                return Ok(());
            }
            new.try_for_each(|(&shard, _)| self.visit_table(shard, deadline, visit))?;
            read = shards;
        }
        Err(Skipped::Busy)
    }

    fn registers(&self, memory: &Memory, threads: &[ThreadName]) -> Vec<SeenRegisters> {
        let read = |thread: &ThreadName| {
            let mut bytes = [0u8; size_of::<SeenRegisters>()];
            memory.read(thread.pointer?.wrapping_add(self.0.shared().registers_offset.get()), &mut bytes).ok()?;
            SeenRegisters::read_from_bytes(&bytes).ok()
        };
        threads.iter().map(|thread| read(thread).unwrap_or_default()).collect()
    }

    fn own_code(&self) -> Option<u64> {
        Some(self.0.shared().gate.get())
    }
}
