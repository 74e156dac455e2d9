//! Memory for the tables that grow. It is taken from the ledger's file, which no descriptor is open for.

use tracer_common::arch::PAGE;

use crate::sys;

/// Zeroes, which a forked child does not get. The supervisor may make them zeroes again at any time after the window has closed.
#[derive(Clone, Copy)]
pub struct Table {
    pub address: u64,
    /// In the ledger's file.
    pub offset: u64,
}

pub trait Room {
    /// `bytes` are whole pages. They stay mapped unless they are given to [`unmap`].
    fn map(&self, bytes: u64) -> Option<Table>;
    /// So many bytes of those have come into use. The sum wraps round, for those that have gone.
    fn count_resident(&self, bytes: u64);
    /// The sum of those.
    fn resident(&self) -> u64;
}

/// The first page of the file that no table has. It is mapped, and making that mapping longer reaches the pages after it.
pub struct Frontier(Table);

impl Frontier {
    /// # Safety
    /// The page must be mapped for this alone.
    pub unsafe fn start_at(&mut self, page: Table) {
        // SAFETY: the advice concerns that page alone, and the mappings that are made from it.
        unsafe {
            sys::call(libc::SYS_madvise, [page.address, PAGE, libc::MADV_DONTFORK as u64]);
            sys::call(libc::SYS_madvise, [page.address, PAGE, libc::MADV_DONTDUMP as u64]);
        }
        self.0 = page;
    }

    /// Takes the next `bytes` of a file of `file_bytes`.
    #[inline(always)]
    pub fn take(&mut self, bytes: u64, file_bytes: u64) -> Option<Table> {
        let Table { address, offset } = self.0;
        if address == 0 || offset + bytes > file_bytes {
            return None;
        }
        // SAFETY: the page is this value's own, and the kernel moves it only to addresses that are free.
        let moved = unsafe { sys::call(libc::SYS_mremap, [address, PAGE, bytes + PAGE, libc::MREMAP_MAYMOVE as u64]) };
        let address = u64::try_from(moved).ok()?;
        self.0 = Table { address: address + bytes, offset: offset + bytes };
        Some(Table { address, offset })
    }
}

/// Has the kernel find memory for a table at once. Returns false if it has none, in which case a write would be fatal.
#[inline(always)]
pub fn populate(table: Table, bytes: u64) -> bool {
    // SAFETY: the advice changes no contents.
    let outcome = unsafe { sys::call(libc::SYS_madvise, [table.address, bytes, libc::MADV_POPULATE_WRITE as u64]) };
    // Kernels before 5.14 do not know the advice.
    outcome == 0 || outcome == -i64::from(libc::EINVAL)
}

/// Gives a table's memory back, and leaves zeroes in its place.
///
/// # Safety
/// It must come from [`Room::map`] with this size, and whatever reads it must be ready for that.
#[inline(always)]
pub unsafe fn wipe(address: u64, bytes: u64) {
    // SAFETY: passed on to the caller.
    unsafe { sys::call(libc::SYS_madvise, [address, bytes, libc::MADV_REMOVE as u64]) };
}

/// Gives its addresses back too.
///
/// # Safety
/// It must come from [`Room::map`] with this size, and nothing may refer to it any more.
#[inline(always)]
pub unsafe fn unmap(address: u64, bytes: u64) {
    // SAFETY: passed on to the caller.
    unsafe {
        wipe(address, bytes);
        sys::call(libc::SYS_munmap, [address, bytes]);
    }
}

/// Room that belongs to no ledger.
#[cfg(test)]
pub struct Unaccounted;

#[cfg(test)]
impl Room for Unaccounted {
    fn map(&self, bytes: u64) -> Option<Table> {
        // SAFETY: the kernel picks the address.
        let address = unsafe { sys::map(0, bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) }?;
        Some(Table { address, offset: 0 })
    }

    fn count_resident(&self, _: u64) {}

    fn resident(&self) -> u64 {
        0
    }
}
