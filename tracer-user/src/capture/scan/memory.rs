//! Reads a process's memory without changing what it has resident, and without touching a device.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};

use foldhash::HashMap;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use tracer_common::arch::PAGE;
use zerocopy::{FromBytes, IntoBytes};

use crate::capture::os::Proc;
use crate::capture::os::maps::Mapping;
use crate::recording::Skipped;

pub const WORD: u64 = size_of::<u64>() as u64;
const PAGE_WORDS: usize = (PAGE / WORD) as usize;
/// Pages that are read at once. They fit a core's own cache.
const CHUNK_PAGES: usize = 64;

/// Bits of an entry of `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// The starts of the names of shared memory that is no device, and that no file stands for or need stand for.
const SHARED_MEMORY: [&str; 6] = ["/dev/zero", "/dev/shm/", "/dev/hugepages/", "/anon_hugepage", "/SYSV", "/memfd:"];
/// Where the kernel shows devices, some as plain files.
const DEVICES: [&str; 4] = ["/dev/", "/sys/", "/proc/", "anon_inode:"];

/// Addresses at which the program may have stored pointers.
#[derive(Clone)]
pub struct Span {
    pub range: Range<u64>,
    pub is_shared: bool,
}

impl Span {
    /// `None` for a device, and for what the program cannot have written.
    pub fn of(mapping: &Mapping<'_>, process: &Proc) -> Option<Self> {
        let is_among = |names: &[&str]| names.iter().any(|name| mapping.path.starts_with(name));
        let is_plain_file = || {
            let look_at = |path: &str| process.path(&format!("root{path}")).metadata();
            match mapping.path.strip_suffix(" (deleted)").and_then(|path| path.rsplit_once('/')) {
                // A driver's buffers look like deleted files, but in no directory.
                Some((directory, _)) => !directory.is_empty() && look_at(directory).is_ok(),
                None => look_at(mapping.path).is_ok_and(|file| file.is_file() && file.ino() == mapping.inode),
            }
        };
        let (is_shared, is_writable) = (mapping.permissions.ends_with('s'), mapping.permissions.starts_with("rw"));
        let is_memory = if mapping.inode == 0 && !is_shared {
            // The kernel's own pages have names, and are not writable.
            is_writable || (mapping.permissions.starts_with('r') && mapping.path.is_empty())
        } else {
            is_writable && (is_among(&SHARED_MEMORY) || (!is_among(&DEVICES) && (!is_shared || is_plain_file())))
        };
        is_memory.then_some(Self { range: mapping.start..mapping.end, is_shared })
    }

    fn way_to_read(&self, entry: u64) -> Option<Way> {
        if entry & PRESENT == 0 {
            return (entry & SWAPPED != 0).then_some(Way::Swapped);
        }
        // A private page that is still the file's has never been written.
        match (self.is_shared, entry & OF_FILE != 0) {
            (false, true) => None,
            (false, false) if entry & EXCLUSIVE == 0 => Some(Way::Copied),
            _ => Some(Way::Pinned),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// By `process_vm_readv`, which is faster. It would give a process its own copy of a page that a fork has shared.
    Pinned,
    /// From the file `mem`.
    Copied,
    /// The same, if it can be. `pagemap` shows a guard page as swapped out too.
    Swapped,
}

pub struct Memory {
    thread: Pid,
    pagemap: File,
    mem: File,
}

impl Memory {
    /// That of the process which has this thread.
    pub fn open(thread: u32) -> Result<Self, Skipped> {
        let open = |name| File::open(Proc::of(thread).path(name)).map_err(|_| Skipped::NotAllowed);
        Ok(Self { thread: Pid::from_raw(thread as i32), pagemap: open("pagemap")?, mem: open("mem")? })
    }

    /// Reads values that are known to be there.
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64, values: &mut [T]) -> Result<(), Skipped> {
        self.read_by(Way::Pinned, address, values.as_mut_bytes())
    }

    /// Only a process that is ending, or changing its mappings, loses a page that it had a moment before.
    fn read_by(&self, way: Way, address: u64, bytes: &mut [u8]) -> Result<(), Skipped> {
        match way {
            Way::Copied => return self.mem.read_exact_at(bytes, address).map_err(|_| Skipped::Busy),
            Way::Swapped => {
                for (page, address) in bytes.chunks_mut(PAGE as usize).zip((address..).step_by(PAGE as usize)) {
                    self.mem.read_exact_at(page, address).unwrap_or_else(|_| page.fill(0));
                }
                return Ok(());
            }
            Way::Pinned => {}
        }
        let there = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        match process_vm_readv(self.thread, &mut [IoSliceMut::new(bytes)], &there) {
            Ok(read) if read == there[0].len => Ok(()),
            Err(Errno::EPERM | Errno::ENOSYS) => Err(Skipped::NotAllowed),
            _ => Err(Skipped::Busy),
        }
    }

    fn look_up(&self, start: u64, entries: &mut [u64]) -> Result<(), Skipped> {
        self.pagemap.read_exact_at(entries.as_mut_bytes(), start / PAGE * WORD).map_err(|_| Skipped::Busy)
    }

    /// Visits, in order and with their address, the words of all pages of `span` that have been touched.
    pub fn visit(&self, span: &Span, buffer: &mut Buffer, mut visit: impl FnMut(u64, &[u64])) -> Result<(), Skipped> {
        let mut address = span.range.start;
        buffer.entries.resize(((span.range.end - address) / PAGE) as usize, 0);
        self.look_up(address, &mut buffer.entries)?;
        let alike = buffer.entries.chunk_by(|&a, &b| span.way_to_read(a) == span.way_to_read(b));
        for pages in alike.flat_map(|pages| pages.chunks(CHUNK_PAGES)) {
            if let Some(way) = span.way_to_read(pages[0]) {
                buffer.words.resize(buffer.words.len().max(pages.len() * PAGE_WORDS), 0);
                let words = &mut buffer.words[..pages.len() * PAGE_WORDS];
                self.read_by(way, address, words.as_mut_bytes())?;
                visit(address, words);
            }
            address += pages.len() as u64 * PAGE;
        }
        Ok(())
    }
}

/// Room for one thread's calls of [`Memory::visit`].
#[derive(Default)]
pub struct Buffer {
    entries: Vec<u64>,
    words: Vec<u64>,
}

/// Reads single words at addresses that may be anything, and keeps their pages.
pub struct Words<'a> {
    memory: &'a Memory,
    /// In order.
    spans: &'a [Span],
    pages: HashMap<u64, Vec<u64>>,
}

impl<'a> Words<'a> {
    pub fn new(memory: &'a Memory, spans: &'a [Span]) -> Self {
        Self { memory, spans, pages: HashMap::default() }
    }

    /// A word that the loader has written in a module, and may since have made read-only.
    pub fn relocated(&self, address: u64) -> Option<u64> {
        let mut word = 0u64;
        self.memory.read_by(Way::Copied, address, word.as_mut_bytes()).ok().map(|()| word)
    }

    /// Zero for an address that [`Memory::visit`] would pass over.
    pub fn at(&mut self, address: u64) -> u64 {
        let (memory, page) = (self.memory, address & !(PAGE - 1));
        let words = self.pages.entry(page).or_insert_with(|| {
            let read = || {
                let span = self.spans.get(self.spans.partition_point(|span| span.range.end <= page))?;
                let (mut entry, mut words) = ([0], vec![0; PAGE_WORDS]);
                span.range.contains(&page).then(|| memory.look_up(page, &mut entry))?.ok()?;
                memory.read_by(span.way_to_read(entry[0])?, page, words.as_mut_bytes()).ok()?;
                Some(words)
            };
            read().unwrap_or_default()
        });
        words.get(((address - page) / WORD) as usize).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_and_what_cannot_be_written_are_never_read() {
        let is_read = |permissions: &str, inode: u64, path: &str| {
            let line = format!("1000-2000 {permissions} 00000000 00:05 {inode} {path}");
            Span::of(&Mapping::parse(&line).unwrap(), &Proc::own()).is_some()
        };
        let null = std::fs::metadata("/dev/null").unwrap().ino();
        for (permissions, inode, path) in [
            ("rw-s", 7, "/dev/nvidia0"),
            ("rw-p", 7, "/dev/infiniband/uverbs0"),
            ("rw-s", 7, "/sys/bus/pci/devices/0000:00:01.0/resource0"),
            ("rw-s", 7, "anon_inode:[io_uring]"),
            ("rw-s", null, "/tmp/../dev/null"),
            ("rw-s", 7, "/drm mm object (deleted)"),
            ("r--p", 0, "[vvar]"),
            ("r--p", 7, "/work/app"),
            ("---p", 0, ""),
        ] {
            assert!(!is_read(permissions, inode, path), "{path}");
        }
        assert!(is_read("rw-p", 7, "/work/app") && is_read("r--p", 0, "") && is_read("rw-s", 7, "/dev/zero (deleted)"));
        assert!(is_read("rw-s", 7, "/tmp/segment (deleted)"));
    }
}
