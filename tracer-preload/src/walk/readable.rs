//! Reads the stack. Wrong unwind information must not crash the job, so the kernel is asked about any address beyond
//! the part of the stack that has been read before.

use tracer_common::arch::PAGE;

use crate::local::Local;
use crate::sys;

/// Readable addresses nearer together than this are taken to be on one stack.
const STACK_SPAN: u64 = 16 << 20;

/// The word at `address`, or zero.
#[inline(always)]
pub fn read(local: &Local, address: u64) -> u64 {
    let is_known = address > local.lowest_readable.get() && address <= local.highest_readable.get();
    if is_known || extend(local, address) {
        // SAFETY: it is on a page that the kernel could read, or between two such pages of one stack.
        unsafe { (address as *const u64).read_unaligned() }
    } else {
        0
    }
}

/// Adds the page of `address` to what is known to be readable, if it is.
#[cold]
fn extend(local: &Local, address: u64) -> bool {
    if !sys::is_readable(address) {
        return false;
    }
    let page = address & !(PAGE - 1);
    let last_word = page + PAGE - size_of::<u64>() as u64;
    let lowest = local.lowest_readable.get().min(page);
    let highest = local.highest_readable.get().max(last_word);
    let is_one_stack = highest - lowest < STACK_SPAN;
    local.lowest_readable.set(if is_one_stack { lowest } else { page });
    local.highest_readable.set(if is_one_stack { highest } else { last_word });
    true
}
