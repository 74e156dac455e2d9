//! Which pages of a process are in memory, which the kernel tells without touching them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::FileExt as _;

use tracer_common::arch::PAGE;
use zerocopy::IntoBytes as _;

use super::Proc;

/// Bits of an entry.
pub const PRESENT: u64 = 1 << 63;
/// A guard page, which glibc 2.42 puts below each thread's stack, has this one too.
pub const SWAPPED: u64 = 1 << 62;
pub const OF_FILE: u64 = 1 << 61;
pub const EXCLUSIVE: u64 = 1 << 56;

/// Ranges that the kernel is asked for at a time.
const BATCH: usize = 512;
/// Without the kernel's help, entries are read for so many pages at a time.
const SLOW_BATCH: usize = 1 << 16;

pub struct Pagemap(File);

impl Pagemap {
    pub fn open(process: &Proc) -> io::Result<Self> {
        File::open(process.path("pagemap")).map(Self)
    }

    /// The entries of the pages from `start` on.
    pub fn read(&self, start: u64, entries: &mut [u64]) -> io::Result<()> {
        self.0.read_exact_at(entries.as_mut_bytes(), start / PAGE * size_of::<u64>() as u64)
    }

    /// The entry of one page, or zero.
    pub fn entry(&self, address: u64) -> u64 {
        let mut entry = [0];
        _ = self.read(address, &mut entry);
        entry[0]
    }

    /// The parts of `range` that have been touched, in order. Address space that has not been costs nothing (Linux 6.7).
    pub fn touched(&self, mut range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        const IS_PRESENT_OR_SWAPPED: u64 = 1 << 3 | 1 << 4;
        // Each is a start, an end, and the properties that were asked about.
        let (mut found, mut batch) = (Vec::new(), [[0u64; 3]; BATCH]);
        while !range.is_empty() {
            // SAFETY: the structure is integers, for which zero is a value.
            let mut request: libc::pm_scan_arg = unsafe { std::mem::zeroed() };
            request.size = size_of_val(&request) as u64;
            (request.start, request.end) = (range.start, range.end);
            (request.vec, request.vec_len) = (batch.as_mut_ptr() as u64, BATCH as u64);
            request.category_anyof_mask = IS_PRESENT_OR_SWAPPED;
            // SAFETY: the structure has the size that it states, and the batch is live and as long as it says.
            let count = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PAGEMAP_SCAN, &raw mut request) };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
            found.extend(batch[..count].iter().map(|&[start, end, _]| start..end));
            range.start = if count < BATCH { range.end } else { request.walk_end };
        }
        Ok(found)
    }

    /// The same on any kernel, by reading entries until `bytes` have been found, or until `may_go_on` refuses.
    pub fn first_touched(&self, range: Range<u64>, bytes: u64, may_go_on: impl Fn() -> bool) -> Vec<Range<u64>> {
        let (mut found, mut missing, mut entries) = (Vec::new(), bytes / PAGE, vec![0; SLOW_BATCH]);
        for start in range.clone().step_by(SLOW_BATCH * PAGE as usize) {
            let entries = &mut entries[..SLOW_BATCH.min(((range.end - start) / PAGE) as usize)];
            if missing == 0 || !may_go_on() || self.read(start, entries).is_err() {
                break;
            }
            let count = entries.iter().filter(|&&entry| entry & (PRESENT | SWAPPED) != 0).count() as u64;
            found.extend((count != 0).then(|| start..start + entries.len() as u64 * PAGE));
            missing = missing.saturating_sub(count);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_touched_pages_of_a_large_mapping() {
        let mut memory = memmap2::MmapOptions::new().len(1 << 30).no_reserve_swap().map_anon().unwrap();
        let (start, offsets) = (memory.as_ptr() as u64, [0, 700 << 20]);
        offsets.iter().for_each(|&offset| memory[offset] = 1);
        let (pagemap, range) = (Pagemap::open(&Proc::own()).unwrap(), start..start + memory.len() as u64);
        let slowly = pagemap.first_touched(range.clone(), 16 << 20, || true);
        for found in [pagemap.touched(range).unwrap_or(slowly.clone()), slowly] {
            let has = |offset: usize| found.iter().any(|range| range.contains(&(start + offset as u64)));
            assert_eq!((found.len(), offsets.map(has), has(400 << 20)), (2, [true; 2], false));
        }
    }
}
