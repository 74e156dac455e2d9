//! The supervisor's view of one process's shared ledger. The process can write anything there, so counts are checked.

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use tracer_common::event::{Event, Kind};
use tracer_common::preload::{self, HOOKS, Hook, RING, Shared, Site};
use tracer_common::tally::Process;

use crate::capture::options::Options;
use crate::capture::traced::Traced;

/// Room for a site costs address space, which `ulimit -v` counts, and no memory until it is used.
const MAX_SITES: u64 = 1 << 20;

pub struct Ledger {
    memory: MmapRaw,
    capacity: u64,
}

impl Deref for Ledger {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.shared().process
    }
}

impl Ledger {
    /// Makes a ledger, and the descriptor by which the process maps it.
    pub fn new(options: &Options) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("leakrank-ledger", MFdFlags::MFD_CLOEXEC)?);
        // A limit on the size of files applies to this one too.
        let (limit, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_FSIZE)?;
        let allowed = limit.saturating_sub(preload::bytes(0) as u64) / size_of::<Site>() as u64;
        let capacity = options.max_sites.unwrap_or(MAX_SITES).min(allowed).min(u32::MAX.into());
        file.set_len(preload::bytes(capacity) as u64)?;
        let ledger = Self { memory: MmapRaw::map_raw(&file)?, capacity };
        ledger.shared().site_capacity.set(capacity);
        ledger.shared().sample.set(options.sample);
        Ok((ledger, file))
    }

    pub fn shared(&self) -> &Shared {
        // SAFETY: the mapping is large enough and aligned, and any bytes are valid for the structure.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    /// Writes a hook for the library to place. The process must be waiting for an answer.
    pub fn set_hook(&self, index: usize, hook: Hook) {
        // SAFETY: the index is within the array, and the library reads it only once it has been answered.
        unsafe { (&raw mut (*self.memory.as_mut_ptr().cast::<Shared>()).hooks[index % HOOKS]).write_volatile(hook) };
    }

    pub fn drain(&self, traced: &mut Traced) {
        let (shared, ring) = (self.shared(), self.memory.as_ptr().cast::<Shared>());
        let (tail, head) = (shared.tail.get(), shared.head.get());
        for position in (tail..head).take(RING) {
            // SAFETY: the index is within the ring, and the library does not write an entry before `tail` has passed it.
            let event: Event = unsafe { (&raw const (*ring).ring[position as usize % RING]).read_volatile() };
            Kind::from_code(event.kind).into_iter().for_each(|kind| traced.event(kind, &event));
        }
        shared.tail.set(head);
    }

    /// Takes the events and the counters of every site.
    pub fn read(&self, traced: &mut Traced) {
        let count = self.shared().sites.get().min(self.capacity) as usize;
        self.drain(traced);
        // SAFETY: `capacity` sites follow the structure, and they are made of atomic words.
        let sites =
            unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast::<Shared>().add(1).cast::<Site>(), count) };
        (1..).zip(sites).for_each(|(key, site)| traced.books.update_heap(key, &site.tally, self.peak.get()));
    }
}
