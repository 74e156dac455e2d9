//! Reads one process's blocks and registers out of the kernel's maps, for a scan.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use tracer_common::arch::SeenRegisters;
use tracer_common::brief::BriefBlocks;
use tracer_common::kernel::{BlockKey, STAMP_SHIFT, THREAD_BYTES, ThreadHead};
use tracer_common::ledger::Block;
use zerocopy::FromBytes;

use super::mapped::Mapped;
use super::syscall::Table;
use crate::capture::scan::{Deadline, LiveBlock, Memory, Source, ThreadName};
use crate::model::Skipped;

/// All the maps of blocks. More are added while a scan runs.
pub type BlockMaps = Arc<Mutex<Vec<Arc<Table<BlockKey, Block>>>>>;

/// It starts with a [`ThreadHead`].
pub type ThreadEntry = [u8; THREAD_BYTES];

pub struct Reader {
    pub tag: u64,
    pub brief: Mapped<BriefBlocks>,
    pub blocks: BlockMaps,
    pub threads: Arc<Table<u32, ThreadEntry>>,
}

impl Source for Reader {
    fn blocks(&self, _: &Memory, deadline: &Deadline, visit: &mut dyn FnMut(LiveBlock)) -> Result<(), Skipped> {
        let mut visit = |address: u64, Block { size, site }: Block| {
            visit(LiveBlock { address, size: size % (1 << STAMP_SHIFT), site, stamp: size >> STAMP_SHIFT });
        };
        self.brief.of_ledger(self.tag).for_each(|(address, block)| visit(address, block));
        let maps = self.blocks.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for map in maps {
            map.for_each_while(
                || deadline.check().is_ok(),
                |key, block| {
                    if u64::from(key.ledger) == self.tag {
                        visit(key.address(), *block);
                    }
                },
            );
        }
        deadline.check()
    }

    fn registers(&self, _: &Memory, threads: &[ThreadName]) -> Vec<SeenRegisters> {
        let mut found = HashMap::default();
        self.threads.for_each(|_, entry| {
            let head = ThreadHead::read_from_prefix(entry).ok().filter(|(head, _)| head.tag.get() == self.tag);
            found.extend(head.map(|(head, _)| (head.id.get(), head.registers)));
        });
        threads.iter().map(|thread| found.remove(&thread.id.into()).unwrap_or_default()).collect()
    }
}
