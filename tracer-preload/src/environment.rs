//! Keeps this library in the `LD_PRELOAD` of a new program, where a script or `mpirun -x` has set that to one of its own.

use tracer_common::arch::PAGE;
use tracer_common::lobby::{Lobby, SOCKET_VARIABLE};

use crate::local::local;
use crate::program_memory::ProgramMemory;
use crate::sys;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// A copy of `environment` that has the library too. `None` if it has it, or asks for no library or no supervisor.
pub fn with_library(memory: ProgramMemory, environment: u64, lobby: &Lobby) -> Option<u64> {
    let entries = || memory.pointers_at(environment);
    let starts_with = |entry: u64, name: &[u8]| memory.text_at(entry).take(name.len()).eq(name.iter().copied());
    // The loader takes the last.
    let theirs = entries().filter(|&entry| starts_with(entry, PRELOAD)).last()?;
    let (list, library) = (|| memory.text_at(theirs + PRELOAD.len() as u64), || lobby.library.bytes());
    // SAFETY: so many bytes have just been read there.
    let listed = unsafe { core::slice::from_raw_parts((theirs + PRELOAD.len() as u64) as *const u8, list().count()) };
    let has_ours = listed.split(|byte| b": ".contains(byte)).any(|path| path.iter().copied().eq(library()));
    if listed.is_empty() || has_ours || !entries().any(|entry| starts_with(entry, SOCKET_VARIABLE.to_bytes())) {
        return None;
    }
    let merged = || PRELOAD.iter().copied().chain(library()).chain([b':']).chain(listed.iter().copied()).chain([0]);
    let (count, length) = (entries().count(), merged().count());
    let copy = room((count + 1) * 8 + length)?;
    let text = copy + (count as u64 + 1) * 8;
    // SAFETY: both lie in the room, one after the other, and only this thread has it.
    let (pointers, bytes) = unsafe {
        (
            core::slice::from_raw_parts_mut(copy as *mut u64, count + 1),
            core::slice::from_raw_parts_mut(text as *mut u8, length),
        )
    };
    bytes.iter_mut().zip(merged()).for_each(|(slot, byte)| *slot = byte);
    let changed = entries().take(count).map(|entry| if entry == theirs { text } else { entry });
    pointers.iter_mut().zip(changed.chain([0])).for_each(|(slot, entry)| *slot = entry);
    Some(copy)
}

/// What a child of `vfork` maps stays with its parent. So each thread keeps its room, and uses it again for its next child.
fn room(bytes: usize) -> Option<u64> {
    let (start, size) = local().exec_room.get();
    if size >= bytes as u64 {
        return Some(start);
    }
    let size = (bytes as u64).next_power_of_two().max(PAGE);
    // SAFETY: the mapping is new.
    let start = unsafe { sys::map(0, size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) }?;
    local().exec_room.set((start, size));
    Some(start)
}
