//! Keeps the files that the tracer reads from swelling its resident memory. A library can have 300 MB of code and symbols.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use memmap2::{Mmap, UncheckedAdvice};

use super::maps::Mapping;
use super::procfs::Proc;

/// Up to this much of files stays resident, since a page that is given back must be faulted in again.
const MOST_RESIDENT: u64 = 18 << 20;
/// Listing the views takes a millisecond, which is not spent on less than this.
const WORTH_RELEASING: u64 = 4 << 20;

/// What the last release left resident: the tracer's own code, and under eBPF the ring, which can be over the limit by itself.
static LEFT: AtomicU64 = AtomicU64::new(0);

/// Held while a mapping is removed, and while they are listed and given back.
static UNMAPPING: Mutex<()> = Mutex::new(());

pub struct MappedFile(ManuallyDrop<Mmap>);

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the file is only read, by parsers that check all bounds. If it is cut short, the rest reads as zeroes.
        unsafe { Mmap::map(file) }.map(ManuallyDrop::new).map(Self)
    }

    /// Gives back the pages that reading has brought into this process.
    pub fn release(&self) {
        // SAFETY: the mapping is a read-only view of a file, so dropped pages come back the same.
        _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        let _locked = UNMAPPING.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Gives back the pages of all read-only views of files, if they are many. Those that a crate has made are among them.
///
/// # Safety
/// Meanwhile no other thread may remove such a view, except by dropping a [`MappedFile`].
pub unsafe fn release_if_many() {
    let resident = || Proc::own().status().and_then(|status| status.rssfile).unwrap_or(0) * 1024;
    if resident() <= MOST_RESIDENT.max(LEFT.load(Relaxed) + WORTH_RELEASING) {
        return;
    }
    let _locked = UNMAPPING.lock().unwrap_or_else(PoisonError::into_inner);
    let maps = Proc::own().text("maps");
    for view in
        maps.lines().filter_map(Mapping::parse).filter(|it| it.permissions == "r--s" && it.path.starts_with('/'))
    {
        // SAFETY: the addresses are still that view's, whose pages come back the same.
        unsafe { libc::madvise(view.start as *mut _, (view.end - view.start) as usize, libc::MADV_DONTNEED) };
    }
    LEFT.store(resident(), Relaxed);
}
