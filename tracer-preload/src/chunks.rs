//! An array that is mapped a chunk at a time, as it is needed.

use core::sync::atomic::{AtomicPtr, Ordering};

use tracer_common::site::{CHUNK_SITES, CHUNKS};
use tracer_common::word::Word;
use zerocopy::FromBytes;

use crate::room::Room;

pub struct Chunks<T>([AtomicPtr<[T; CHUNK_SITES]>; CHUNKS]);

impl<T: FromBytes> Chunks<T> {
    /// `None` if its chunk is not mapped.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        // SAFETY: `reach` stores only whole mappings, which stay for the life of the process, and any bytes are a `T`.
        let chunk = unsafe { self.0.get(index / CHUNK_SITES)?.load(Ordering::Acquire).as_ref() }?;
        Some(&chunk[index % CHUNK_SITES])
    }

    /// The entry after the last in use. `offsets` tells the supervisor where the chunks are. One thread at a time may call this.
    #[inline(always)]
    pub fn reach(&self, index: usize, room: &impl Room, offsets: &[Word; CHUNKS]) -> Option<&T> {
        let (slot, offset) = self.0.get(index / CHUNK_SITES).zip(offsets.get(index / CHUNK_SITES))?;
        if slot.load(Ordering::Relaxed).is_null() {
            let chunk = room.map(size_of::<[T; CHUNK_SITES]>() as u64)?;
            offset.set(chunk.offset);
            slot.store(chunk.address as *mut _, Ordering::Release);
        }
        room.count_resident(size_of::<T>() as u64);
        self.get(index)
    }
}
