//! A structure in memory that the job's processes can map too.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tracer_common::lobby::Lobby;
use tracer_common::preload::Shared;

/// # Safety
/// The type must be made of words alone, for which any bytes are valid and which any process may change at any time.
pub unsafe trait Words: Sync {}

// SAFETY: each of its fields is a `Word`, or an array or a structure of those.
unsafe impl Words for Lobby {}
// SAFETY: each of its fields is a `Word`, or an array or a structure of those.
unsafe impl Words for Shared {}

pub struct SharedFile<T>(MmapRaw, PhantomData<T>);

impl<T: Words> SharedFile<T> {
    /// Makes a file of zeroes that has `more` bytes after the structure, and maps its start.
    pub fn new(name: &str, more: usize) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
        file.set_len((size_of::<T>() + more) as u64)?;
        Ok((Self(MmapOptions::new().len(size_of::<T>()).map_raw(&file)?, PhantomData), file))
    }
}

impl<T: Words> Deref for SharedFile<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping starts on a page, is of this size and lives as long as `self`, and any bytes are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
