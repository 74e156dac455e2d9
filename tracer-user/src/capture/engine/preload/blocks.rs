//! Reads the live blocks out of the library's tables in a stopped process.

use tracer_common::ledger::{Block, Slot};
use tracer_common::preload::{LockedShard, SHARDS, Shard};
use zerocopy::FromZeros as _;

use super::ledger::Ledger;
use crate::capture::scan::{self, Deadline, Memory, large};
use crate::recording::Skipped;

/// Slots that are read at once.
const CHUNK: usize = 16 << 10;
/// The process can write anything in its tables, so room is not made at once for more blocks than this.
const MOST_RESERVED: usize = 1 << 27;

/// `number` gives a site's number in the file, by its key.
pub fn read(
    ledger: &Ledger,
    memory: &Memory,
    deadline: Deadline,
    number: &mut dyn FnMut(u64) -> u32,
) -> Result<scan::Ledger, Skipped> {
    let mut shards = vec![LockedShard::new_zeroed(); SHARDS];
    memory.read(ledger.shared().shards.get(), &mut shards)?;
    let used = shards.iter().map(|locked| locked.shard.used);
    let mut found = scan::Ledger {
        blocks: large::table(used.fold(0, usize::saturating_add).min(MOST_RESERVED)),
        tables: vec![ledger.in_process()],
        own_code: Some(ledger.shared().gate.get()),
    };
    found.tables.extend(
        ledger
            .shared()
            .other_tables
            .iter()
            .map(|[start, end]| start.get()..end.get())
            .filter(|table| !table.is_empty()),
    );
    let mut slots = vec![Slot::default(); CHUNK];
    for Shard { memory: start, capacity, used, .. } in shards.iter().map(|locked| locked.shard) {
        let (before, mut address) = (found.blocks.len(), start);
        for first in (0..capacity).step_by(CHUNK) {
            let slots = &mut slots[..CHUNK.min(capacity - first)];
            memory.read(address, slots)?;
            address += size_of_val(slots) as u64;
            found.blocks.extend(slots.iter().filter(|slot| !slot.is_empty()).map(|slot| {
                Slot::new(slot.address(), Block { site: number(slot.block().site).into(), ..slot.block() })
            }));
            deadline.check()?;
        }
        // One block can be on its way in or out. More means that the table was being replaced.
        if (found.blocks.len() - before).abs_diff(used) > 1 {
            return Err(Skipped::Busy);
        }
        found.tables.extend((capacity != 0).then_some(start..address));
    }
    Ok(found)
}
