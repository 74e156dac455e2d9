//! Array maps that the tracer has mapped, so that it reads and writes them with no system call.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use memmap2::{MmapOptions, MmapRaw};
use zerocopy::FromBytes;

/// An entry of an array map, which is made of atomic words.
pub struct Mapped<T> {
    memory: Arc<MmapRaw>,
    index: usize,
    kind: std::marker::PhantomData<T>,
}

impl<T> Mapped<T> {
    pub fn map(map: &OwnedFd, entries: usize) -> Result<Self> {
        let memory = MmapOptions::new().len(entries * size_of::<T>()).map_raw(map)?;
        Ok(Self { memory: Arc::new(memory), index: 0, kind: std::marker::PhantomData })
    }

    /// Another entry of the same map.
    pub fn at(&self, index: usize) -> Self {
        assert!((index + 1) * size_of::<T>() <= self.memory.len());
        Self { memory: self.memory.clone(), index, kind: self.kind }
    }
}

impl<T: FromBytes> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the index is within the mapping, which starts on a page, and any bytes are a `T`.
        unsafe { &*self.memory.as_ptr().cast::<T>().add(self.index) }
    }
}
