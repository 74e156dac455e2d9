//! The library's private data.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

use tracer_common::preload::Shared;
use tracer_common::python::CodeCache;
use tracer_common::site::{Site, WideTally};
use tracer_common::unwind::Cache;
use tracer_common::word::Word;

use crate::blocks::Blocks;
use crate::buckets::Buckets;
use crate::chunks::Chunks;
use crate::lock::Lock;
use crate::newest_stack::NewestStack;
use crate::own_stack::Stacks;
use crate::room::Frontier;
use crate::sampling::Filter;
use crate::walk::{Memo, Shortcuts};
use crate::{bell, sys};

/// How many walks are kept. Threads pick one by a hash, and any is safe to use.
pub const MEMOS: usize = 128;

/// The kernel zeroes all of it in a forked child, however the child was made, so that the child starts a ledger of
/// its own and inherits no held lock.
#[repr(C, align(4096))]
pub struct State {
    status: AtomicU8,
    /// A child of `vfork` has all this too, and another pid.
    pub pid: AtomicU32,
    /// Where the loader's code lies.
    pub loader_start: AtomicU64,
    pub loader_bytes: AtomicU64,
    /// How many threads are reading their Python frames.
    pub python_readers: AtomicU32,
    pub filter: Filter,
    /// A hash of the loader's list of objects, when the supervisor last looked.
    pub loader_changes: Lock<u64>,
    pub ring: Lock<()>,
    pub new_site: Lock<NewestStack>,
    pub frontier: Lock<Frontier>,
    pub blocks: Blocks,
    pub sites: Chunks<Site>,
    pub tallies: Chunks<WideTally>,
    /// How many of those are in use.
    pub tally_count: Lock<usize>,
    pub buckets: Buckets,
    /// CP2K has some 30,000 return addresses in its stacks.
    pub cache: Cache<{ 1 << 13 }, 4>,
    pub shortcuts: Shortcuts,
    pub python_codes: CodeCache,
    pub memos: [Lock<Memo>; MEMOS],
    pub stacks: Stacks,
}

// SAFETY: it is made of integers and flags, for which zero is a value.
pub static STATE: State = unsafe { core::mem::zeroed() };

/// How far the process has got with its ledger.
#[derive(Clone, Copy)]
pub enum Status {
    /// It must be zero, which is what a fork leaves.
    New = 0,
    Starting,
    On,
    /// It has no supervisor, or no longer.
    Off,
}

impl State {
    #[inline(always)]
    pub fn is(&self, status: Status) -> bool {
        self.status.load(Acquire) == status as u8
    }

    /// Returns false, and changes nothing, if the status is not `from`.
    ///
    /// # Safety
    /// Before it becomes [`Status::On`], the process's ledger must be mapped.
    pub unsafe fn advance(&self, from: Status, to: Status) -> bool {
        self.status.compare_exchange(from as u8, to as u8, AcqRel, Acquire).is_ok()
    }

    /// Has the kernel zero the state at each fork. Returns false if it cannot.
    pub fn wipe_on_fork(&'static self) -> bool {
        let arguments = [self as *const Self as u64, size_of::<Self>() as u64, libc::MADV_WIPEONFORK as u64];
        // SAFETY: the state is whole pages, and all zeroes is a value for it.
        unsafe { sys::call(libc::SYS_madvise, arguments) == 0 }
    }

    /// Asks the supervisor for an odd `amount` of what the word `wish` stands for. Without an answer, the library steps aside for good.
    #[inline(always)]
    pub fn ask(&self, shared: &Shared, wish: &Word, amount: u64) -> bool {
        wish.set(amount);
        let is_answered = bell::insist_while(wish, amount);
        if !is_answered {
            shared.has_given_up.set(1);
            // SAFETY: it is not being turned on.
            unsafe { self.advance(Status::On, Status::Off) };
        }
        is_answered
    }
}
