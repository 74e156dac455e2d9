//! The layout of the eBPF engine's maps.

use core::cell::UnsafeCell;

use zerocopy::FromBytes;

use crate::arch::{Rule, SeenRegisters};
use crate::hash::MIX;
use crate::probe::Probe;
use crate::waiting::Tickets;
use crate::word::Word;

/// How many processes one tracer can follow at a time.
pub const SLOTS: usize = 4096;

/// How many maps may be added behind the first, for blocks and for sites each.
pub const TIERS: usize = 10;

/// The capacity of the first map of blocks. An empty map costs 16 bytes for each entry that it could hold.
pub const FIRST_BLOCKS: usize = 1 << 17;

/// The capacity of the first map of sites.
pub const FIRST_SITES: usize = 1 << 17;

/// One block in this many, chosen by address, is counted in [`Control::crowd`].
pub const CROWD_SAMPLE: u64 = 64;

/// So many rows and a map entry's header fill the kernel's largest allocation class, 4096 bytes.
pub const PAGE_ROWS: usize = 500;

/// The most pages of unwind rows.
pub const PAGES: usize = 1 << 16;

/// The size of a thread's entry in its map, which starts with a [`ThreadHead`].
pub const THREAD_BYTES: usize = 2256;

/// The probes call a helper of this number, which no kernel has, to run code in a task before it returns to user space. The
/// tracer puts the kernel's own function in its place.
pub const SCHEDULE_TASK_WORK: i32 = 0x6c72_7477;

/// A map keeps a block's [stamp](crate::tally::Process::scan_stamp) in the bits of its size from this one up.
pub const STAMP_SHIFT: u32 = 56;

/// What the tracer reads of a thread's entry.
#[repr(C)]
#[derive(FromBytes)]
pub struct ThreadHead {
    /// The tag of its ledger.
    pub tag: Word,
    /// Its id, as the tracer's pid namespace counts it.
    pub id: Word,
    /// What the probes last saw of its registers.
    pub registers: SeenRegisters,
}

/// Where the kernel keeps a task's ids. All are zero if it does not describe its types.
#[repr(C)]
#[derive(FromBytes)]
pub struct PidLayout {
    /// The offset of the pointer to a task's `struct pid`.
    pub in_task: Word,
    /// In that, the offset of the depth of its namespace.
    pub level: Word,
    /// The offset of its number in the outermost namespace, and the distance to that in the next.
    pub numbers: Word,
    /// See `numbers`.
    pub stride: Word,
    /// The depth of the tracer's own namespace, which the probes find out from its trial.
    pub own_level: Word,
}

/// A ledger's tag and a block's address, in halves: twelve bytes hash as fast as eight.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes)]
pub struct BlockKey {
    /// The tag.
    pub ledger: u32,
    low: u32,
    high: u32,
}

impl BlockKey {
    /// The key of the block at `address` in the ledger that has this tag.
    #[inline(always)]
    pub fn new(tag: u64, address: u64) -> Self {
        Self { ledger: tag as u32, low: address as u32, high: (address >> 32) as u32 }
    }

    /// The block's address.
    pub fn address(self) -> u64 {
        u64::from(self.high) << 32 | u64::from(self.low)
    }
}

/// The key of a module, by its ledger's tag and its index in the process.
#[inline(always)]
pub fn module_key(tag: u64, index: u32) -> u64 {
    (tag % SLOTS as u64) << 32 | u64::from(index)
}

/// What tells the program which probe has fired, and for which ledger.
#[derive(Clone, Copy)]
pub struct Cookie {
    /// The ledger's tag.
    pub tag: u64,
    /// The probe.
    pub probe: Probe,
}

impl Cookie {
    /// As the kernel keeps it.
    pub fn to_bits(self) -> u64 {
        self.tag << 32 | u64::from(self.probe.to_bits())
    }

    /// `None` if the bits are no cookie's.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Some(Self { tag: bits >> 32, probe: Probe::from_bits(bits as u32)? })
    }
}

/// Whether the block at `address` is one of those counted in [`Control::crowd`].
#[inline(always)]
pub fn is_in_crowd(address: u64) -> bool {
    address.wrapping_mul(MIX) < u64::MAX / CROWD_SAMPLE
}

/// The unwind rule from `offset` in an object up to the next row.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes)]
pub struct Row {
    /// An address as the object's own headers count them.
    pub offset: u32,
    /// The rule.
    pub rule: Rule,
}

/// What all of a tracer's processes share.
#[repr(C)]
#[derive(FromBytes)]
pub struct Control {
    /// The value of `crowd` at which the tracer wants to be told.
    pub crowd_limit: Word,
    /// The value beyond which threads wait for it to make room.
    pub crowd_stop: Word,
    /// How full the ring may get before the tracer is woken. It also looks on a timer.
    pub wake_at: Word,
    /// Live blocks, divided by about [`CROWD_SAMPLE`].
    pub crowd: Word,
    /// How to find a thread's id.
    pub pids: PidLayout,
    /// The threads that wait for the tracer.
    pub tickets: Tickets,
    /// Which sites the probes have used since the tracer last looked.
    pub touched: Marks,
}

/// One mark for each of many groups of sites. A byte each, so that setting one cannot undo another.
#[repr(transparent)]
#[derive(FromBytes)]
pub struct Marks([UnsafeCell<u8>; Marks::GROUPS]);

// SAFETY: every access is the load or the store of one byte.
unsafe impl Sync for Marks {}

impl Marks {
    /// How many groups there are.
    pub const GROUPS: usize = 1 << 18;

    /// The group of a site, whose key is a hash.
    #[inline(always)]
    pub fn group(site: u64) -> usize {
        (site >> (64 - Self::GROUPS.ilog2())) as usize
    }

    /// Sets or clears a mark, and returns what it was. A mark that is right already is not written, which keeps its
    /// cache line shared among the cores.
    #[inline(always)]
    pub fn replace(&self, group: usize, is_set: bool) -> bool {
        let mark = self.0[group].get();
        // SAFETY: the cell is live.
        unsafe {
            let was_set = mark.read_volatile() != 0;
            if was_set != is_set {
                mark.write_volatile(is_set.into());
            }
            was_set
        }
    }
}
