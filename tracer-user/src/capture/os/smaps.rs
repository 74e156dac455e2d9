//! Reads the kernel's accounts of a process's resident memory.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt as _;

use tracer_common::arch::PAGE;
use zerocopy::IntoBytes as _;

use super::maps::Mapping;
use super::pagemap::{PRESENT, Pagemap, SWAPPED};
use super::procfs::{Proc, field, kilobytes};
use crate::model::{MemorySample, Regions, SharedMapping};

/// glibc aligns each thread's arena to this.
const ARENA_ALIGNMENT: u64 = 64 << 20;
/// How the names of the files that an engine shares with a process begin.
pub const OWN_FILES: &str = "/memfd:leakrank-";
/// So many names explain most of the difference between RSS and PSS.
const SHARED_MAPPINGS: usize = 6;

/// The resident bytes of an engine's tables inside a process.
#[derive(Clone, Copy, Default)]
pub struct OwnTables {
    /// The tracer has these mapped too.
    pub shared: u64,
    /// These are in shared memory too, but the tracer only copies them.
    pub unshared: u64,
}

impl OwnTables {
    pub fn total(self) -> u64 {
        self.unshared.saturating_add(self.shared)
    }

    /// What the job would have had untraced.
    pub fn taken_from(self, mut sample: MemorySample) -> MemorySample {
        let take = |figure: &mut u64, bytes: u64| *figure = figure.saturating_sub(bytes);
        take(&mut sample.rss, self.total());
        // A new page is the process's alone until the tracer's next survey, and RSS bounds the error of that.
        take(&mut sample.pss, self.unshared.saturating_add(self.shared / 2));
        take(&mut sample.uss, self.unshared);
        sample.pss = sample.pss.min(sample.rss);
        sample.uss = sample.uss.min(sample.pss);
        if let Some(regions) = &mut sample.regions {
            take(&mut regions.shared, self.total());
        }
        sample
    }
}

/// The figures in the text of `smaps_rollup`.
pub fn sums(rollup: &str) -> MemorySample {
    let bytes = |keys: &[&str]| keys.iter().filter_map(|key| field(rollup, key)).map(kilobytes).sum();
    MemorySample {
        rss: bytes(&["Rss:"]),
        pss: bytes(&["Pss:"]),
        uss: bytes(&["Private_Clean:", "Private_Dirty:"]),
        swap: bytes(&["Swap:"]),
        huge: bytes(&["AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:", "Shared_Hugetlb:", "Private_Hugetlb:"]),
        ..MemorySample::default()
    }
}

/// The bytes in memory or in swap of the mapping that starts at this address, by the text of `smaps`.
pub fn used_at(smaps: &str, start: u64) -> u64 {
    let from_there = smaps.split_once(&format!("\n{start:08x}-")).map_or("", |(_, rest)| rest);
    ["Rss:", "Swap:"].iter().filter_map(|key| field(from_there, key)).map(kilobytes).sum()
}

/// Whether one of glibc's heaps begins at an address that is aligned like one. If its header cannot be read, it is taken to.
pub fn begins_a_heap(process: &Proc, address: u64) -> bool {
    let (Ok(pagemap), Ok(memory)) = (Pagemap::open(process), File::open(process.path("mem"))) else { return true };
    let (entry, mut header) = (pagemap.entry(address), [0u64; 4]);
    if entry & PRESENT == 0 {
        return entry & SWAPPED != 0;
    }
    let is_read = memory.read_exact_at(header.as_mut_bytes(), address).is_ok();
    let [_arena, _previous, used, writable] = header;
    !is_read || [used, writable].iter().all(|size| (PAGE..=ARENA_ALIGNMENT).contains(size) && size.is_multiple_of(PAGE))
}

/// Sorts the mappings in the text of `smaps` by kind, and finds those that share most. `is_absent` says whether the page at an
/// address has been put out of memory, and `is_heap` is [`begins_a_heap`].
pub fn regions(
    smaps: &str,
    is_absent: impl Fn(u64) -> bool,
    is_heap: impl Fn(u64) -> bool,
) -> (Regions, Vec<SharedMapping>) {
    #[derive(Default)]
    struct Resident {
        rss: u64,
        pss: u64,
    }
    let mut regions = Regions::default();
    let mut by_name: HashMap<&str, Resident> = HashMap::new();
    let mut below: Option<Mapping<'_>> = None;
    let (mut current, mut resident): (Option<Mapping<'_>>, u64) = (None, 0);
    for line in smaps.lines() {
        if !line.starts_with(|letter: char| letter.is_ascii_uppercase()) {
            below = std::mem::replace(&mut current, Mapping::parse(line));
        }
        let Some(mapping) = &current else { continue };
        let name = if mapping.inode == 0 { "anonymous memory inherited through fork" } else { mapping.path };
        if let Some(pss) = line.strip_prefix("Pss:").map(kilobytes) {
            by_name.entry(name).or_default().pss += pss;
        } else if let Some(rss) = line.strip_prefix("Rss:").map(kilobytes) {
            by_name.entry(name).or_default().rss += rss;
            resident = rss;
        } else if let Some(swap) = line.strip_prefix("Swap:").map(kilobytes) {
            // From glibc 2.42 on, a stack's guard is its first page, which looks swapped out though nothing is.
            let has_guard = || {
                below.as_ref().is_some_and(|below| below.is_guard_of(mapping))
                    || (swap == 0 && is_absent(mapping.start))
            };
            *region_of(mapping, has_guard, &is_heap, &mut regions) += resident;
        }
    }
    let shared =
        by_name.into_iter().filter(|(name, resident)| resident.rss > resident.pss && !name.starts_with(OWN_FILES));
    let mut shared: Vec<_> =
        shared.map(|(name, Resident { rss, pss })| SharedMapping { name: name.to_owned(), rss, pss }).collect();
    shared.sort_by_key(|mapping| std::cmp::Reverse(mapping.rss - mapping.pss));
    shared.truncate(SHARED_MAPPINGS);
    (regions, shared)
}

fn region_of<'a>(
    mapping: &Mapping<'_>,
    has_guard: impl Fn() -> bool,
    is_heap: impl Fn(u64) -> bool,
    regions: &'a mut Regions,
) -> &'a mut u64 {
    match mapping.path {
        _ if mapping.permissions.ends_with('s') => &mut regions.shared,
        _ if mapping.inode != 0 => &mut regions.files,
        "[heap]" => &mut regions.arenas,
        "[stack]" => &mut regions.stacks,
        _ if mapping.start.is_multiple_of(ARENA_ALIGNMENT) && is_heap(mapping.start) => &mut regions.arenas,
        _ if has_guard() => &mut regions.stacks,
        _ => &mut regions.anonymous,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_heap_is_told_from_a_mapping_that_is_aligned_by_chance() {
        let is_heap = |address: u64| begins_a_heap(&Proc::own(), address / ARENA_ALIGNMENT * ARENA_ALIGNMENT);
        // A small block could be one of the main arena's, from the thread's cache.
        let block = std::thread::spawn(|| Box::new([0u8; 5000])).join().unwrap();
        assert!(is_heap(&raw const *block as u64));
        let mut own = memmap2::MmapMut::map_anon(2 * ARENA_ALIGNMENT as usize).unwrap();
        let (inside, offset) = (own.as_ptr() as u64 + ARENA_ALIGNMENT - 1, own.as_ptr().align_offset(64 << 20));
        assert!(!is_heap(inside));
        own[offset..][..100].fill(1);
        assert!(!is_heap(inside));
    }

    #[test]
    fn each_mapping_counts_in_one_region() {
        let mappings = [
            ("1000-2000 r-xp 00000000 fe:00 12 /work/app", 1, 1),
            ("2000-3000 rw-p 00000000 00:00 0 [heap]", 2, 2),
            ("4000000-4100000 rw-p 00000000 00:00 0", 4, 4),
            ("5000000-5001000 ---p 00000000 00:00 0", 0, 0),
            ("5001000-5100000 rw-p 00000000 00:00 0", 8, 8),
            ("5100000-5200000 rw-p 00000000 00:00 0", 16, 16),
            ("5300000-5400000 rw-p 00000000 00:00 0", 64, 64),
            ("6000000-6100000 rw-s 00000000 00:01 7 /dev/shm/ring", 32, 8),
        ];
        let text: String =
            mappings.map(|(line, rss, pss)| format!("{line}\nRss: {rss} kB\nPss: {pss} kB\nSwap: 0 kB\n")).concat();
        let (Regions { files, arenas, stacks, anonymous, shared, .. }, most_shared) =
            regions(&text, |address| address == 0x530_0000, |_| true);
        assert_eq!([files, arenas, stacks, anonymous, shared].map(|bytes| bytes / 1024), [1, 6, 72, 16, 32]);
        assert_eq!(most_shared.iter().map(|mapping| &*mapping.name).collect::<Vec<_>>(), ["/dev/shm/ring"]);
    }
}
