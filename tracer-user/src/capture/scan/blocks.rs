//! The live blocks as a scan keeps them: in order of address, each with a small number for its site.

use tracer_common::ledger::{Block, Slot};

use super::index::extent;
use super::{Deadline, LiveBlock, Memory, Source, large, order};
use crate::capture::key_map::KeyMap;
use crate::model::Skipped;

/// So many blocks are worth another thread. With fewer, the index stays in the cache too.
pub const MANY_BLOCKS: usize = 100_000;

/// Marks, in its site's number, a block that has been made since the scan began.
const YOUNG: u64 = 1 << 31;
/// The site of a block that is not to be counted. It is also the file's number for a site that the file does not have.
pub const NO_SITE: u32 = YOUNG as u32 - 1;

pub fn is_young(slot: Slot) -> bool {
    slot.block().site & YOUNG != 0
}

pub fn site_of(slot: Slot) -> u32 {
    (slot.block().site & !YOUNG) as u32
}

pub fn with_site(slot: Slot, site: u32) -> Slot {
    Slot::new(slot.address(), Block { site: site.into(), ..slot.block() })
}

/// Numbers the sites that one scan meets.
#[derive(Default)]
pub struct SiteKeys {
    /// The engine's keys, by number.
    pub keys: Vec<u64>,
    numbers: KeyMap,
}

impl SiteKeys {
    fn number(&mut self, key: u64) -> u32 {
        self.numbers.get(key).unwrap_or_else(|| {
            self.numbers.insert(key, self.keys.len() as u32);
            self.keys.push(key);
            self.keys.len() as u32 - 1
        })
    }
}

#[derive(Default)]
pub struct Ledger {
    /// In order, and none overlaps another.
    pub blocks: Vec<Slot>,
    /// Python's arenas. Which objects in one are alive cannot be told, so each is a root, and no block.
    pub arenas: Vec<Slot>,
}

impl Ledger {
    /// `stamp` is the scan's own.
    pub fn read(
        (source, memory): (&dyn Source, &Memory),
        stamp: u64,
        arena_sites: &[u64],
        sites: &mut SiteKeys,
        deadline: &Deadline,
    ) -> Result<Self, Skipped> {
        let Self { mut blocks, mut arenas } = Self::default();
        // A large heap is mostly of few sites.
        let (mut last_key, mut number, mut is_arena) = (0, 0, false);
        source.blocks(memory, deadline, &mut |block: LiveBlock| {
            if std::mem::replace(&mut last_key, block.site) != block.site {
                (number, is_arena) = (sites.number(block.site), arena_sites.binary_search(&block.site).is_ok());
            }
            if (block.address | block.size) <= Slot::MOST {
                let site = u64::from(number) | if block.stamp == stamp { YOUNG } else { 0 };
                let list = if is_arena { &mut arenas } else { &mut blocks };
                list.push(Slot::new(block.address, Block { size: block.size, site }));
            }
        })?;
        let threads = large::threads_for(blocks.len() / MANY_BLOCKS);
        let mut blocks = order::by_address(blocks, threads);
        // A block may have been freed after it was read, and its memory given to a younger one.
        blocks.dedup_by(|later, earlier| {
            let overlaps = later.address() < extent(*earlier).end;
            if overlaps && is_young(*later) {
                *earlier = *later;
            }
            overlaps
        });
        deadline.check().map(|()| Self { blocks, arenas })
    }
}
