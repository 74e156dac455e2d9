//! Keeps this library in the `LD_PRELOAD` of a new program, where a script or `mpirun -x` has set that to one of its own.

use tracer_common::arch::PAGE;
use tracer_common::lobby::{Lobby, SOCKET_VARIABLE};

use crate::local::local;
use crate::sys;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

fn is_readable_from(start: u64) -> impl Fn(&u64) -> bool {
    move |&address| (address != start && !address.is_multiple_of(PAGE)) || sys::is_readable(address & !7)
}

/// The bytes of a string of the program's, up to its NUL or to memory that cannot be read.
pub fn text_at(start: u64) -> impl Iterator<Item = u8> {
    // SAFETY: the kernel has just read a word of the same page.
    let bytes = (start..u64::MAX).take_while(is_readable_from(start)).map(|address| unsafe { *(address as *const u8) });
    bytes.take_while(|&byte| byte != 0)
}

/// The same for an aligned array of pointers.
fn entries_at(start: u64) -> impl Iterator<Item = u64> {
    let addresses = (start..u64::MAX).step_by(8).take_while(is_readable_from(start));
    // SAFETY: the kernel has just read a word of the same page.
    addresses.map(|address| unsafe { *(address as *const u64) }).take_while(|&entry| entry != 0)
}

fn starts_with(entry: u64, name: &[u8]) -> bool {
    text_at(entry).take(name.len()).eq(name.iter().copied())
}

/// A copy of `environment` that has the library too. `None` if it has it, or asks for no library or no supervisor.
pub fn with_library(environment: u64, lobby: &Lobby) -> Option<u64> {
    let entries = || entries_at(if environment.is_multiple_of(8) { environment } else { 0 });
    // The loader takes the last.
    let theirs = entries().filter(|&entry| starts_with(entry, PRELOAD)).last()?;
    let (list, library) = (|| text_at(theirs + PRELOAD.len() as u64), || lobby.library.bytes());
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
    let start = unsafe { sys::map(0, size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1) }?;
    local().exec_room.set((start, size));
    Some(start)
}
