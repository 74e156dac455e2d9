//! The ledger's sites, which are mapped as they are needed.

use core::sync::atomic::{AtomicPtr, Ordering};

use tracer_common::arch::PAGE;
use tracer_common::preload::{CHUNK_SITES, MOST_SITES, Shared, Site};

use crate::sys;

type Chunk = [Site; CHUNK_SITES];

pub struct Chunks([AtomicPtr<Chunk>; MOST_SITES / CHUNK_SITES]);

impl Chunks {
    /// `None` if its chunk is not mapped.
    #[inline(always)]
    pub fn site(&self, index: usize) -> Option<&Site> {
        // SAFETY: `reach` stores only whole mappings, which stay for the life of the process.
        let chunk = unsafe { self.0.get(index / CHUNK_SITES)?.load(Ordering::Acquire).as_ref() }?;
        Some(&chunk[index % CHUNK_SITES])
    }

    /// The site after the last in use. One thread at a time may call this.
    pub fn reach(&self, shared: &Shared, index: usize) -> Option<&Site> {
        if index as u64 >= shared.site_capacity.get() {
            return None;
        }
        let slot = self.0.get(index / CHUNK_SITES)?;
        if slot.load(Ordering::Relaxed).is_null() {
            let end_of_mapped = match index.checked_sub(1) {
                Some(last) => core::ptr::from_ref(self.site(last)?).wrapping_add(1) as u64,
                None => core::ptr::from_ref(shared).wrapping_add(1) as u64,
            };
            slot.store(map_after(end_of_mapped)? as *mut Chunk, Ordering::Release);
        }
        self.site(index)
    }
}

/// Maps the chunk that follows the mapped part of the ledger's file. That takes no descriptor: with an old size of zero,
/// `mremap` maps a shared page a second time, and as much of the file after it as is asked for.
fn map_after(end_of_mapped: u64) -> Option<u64> {
    let bytes = PAGE + size_of::<Chunk>() as u64;
    // SAFETY: the kernel picks the address, and leaves the old mapping as it is. The rest concerns the new one alone.
    unsafe {
        let start = sys::call(libc::SYS_mremap, [end_of_mapped - PAGE, 0, bytes, libc::MREMAP_MAYMOVE as u64]);
        let start = u64::try_from(start).ok()?;
        sys::call(libc::SYS_madvise, [start, bytes, libc::MADV_DONTFORK as u64]);
        Some(start + PAGE)
    }
}
