//! The supervisor's view of one process's shared ledger. The process can write anything there, so counts are checked.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use tracer_common::events::Message;
use tracer_common::preload::{self, RING, Shared, View};
use tracer_common::tally::{Process, Tally};

/// Room for a site costs address space, which `ulimit -v` counts, and no memory until it is used.
const MAX_SITES: u64 = 1 << 20;

pub struct Ledger {
    memory: MmapRaw,
    capacity: usize,
}

impl Deref for Ledger {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.shared().process
    }
}

impl Ledger {
    /// Makes a ledger, and the descriptor by which the process maps it.
    pub fn new(max_sites: Option<u64>, sample: u64) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("leakrank-ledger", MFdFlags::MFD_CLOEXEC)?);
        // A limit on the size of files applies to this one too.
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        let capacity = max_sites.unwrap_or(MAX_SITES).min(preload::site_capacity(limit)).min(u32::MAX.into());
        file.set_len(preload::bytes(capacity) as u64)?;
        let ledger = Self { memory: MmapRaw::map_raw(&file)?, capacity: capacity as usize };
        ledger.shared().sample.set(sample);
        Ok((ledger, file))
    }

    /// A second view of the ledger in `file`.
    pub fn without_sites(file: &File) -> io::Result<Self> {
        Ok(Self { memory: MmapOptions::new().len(preload::bytes(0)).map_raw(file)?, capacity: 0 })
    }

    /// Where the process has mapped it.
    pub fn in_process(&self) -> Range<u64> {
        let start = self.shared().address.get();
        start..start.saturating_add(self.memory.len() as u64)
    }

    fn view(&self) -> View<'_> {
        // SAFETY: the size for this capacity was mapped, and the mapping lives as long as `self`.
        unsafe { View::new(self.memory.as_ptr().cast(), self.capacity) }
    }

    pub fn shared(&self) -> &Shared {
        self.view().shared
    }

    /// Takes the events out of the ring.
    pub fn drain(&self, deliver: impl FnMut(Message)) {
        let shared = self.shared();
        let (tail, head) = (shared.tail.get(), shared.head.get());
        let events = (tail..head).take(RING).map(|position| shared.ring[position as usize % RING].get());
        events.filter_map(|event| event.message()).for_each(deliver);
        shared.tail.set(head);
    }

    /// The sites that there are at this call, with their keys. The events that describe them have been sent by then.
    pub fn tallies(&self) -> impl Iterator<Item = (u64, &Tally)> {
        let sites = self.view().sites.iter().take(self.shared().sites.get() as usize);
        (1..).zip(sites.map(|site| &site.tally))
    }
}
