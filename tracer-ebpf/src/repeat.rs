//! Loops. The verifier checks the body of one of these once, and not once for each round.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;

pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;

/// Calls `step` with 0, 1, ... until it returns [`STOP`] or has run `limit` times.
#[inline(always)]
pub fn repeat<T>(limit: u32, step: extern "C" fn(u64, &mut T) -> u64, state: &mut T) {
    // SAFETY: the callback has the signature that the helper expects, and `state` outlives the call.
    unsafe { bpf_loop(limit, step as *mut c_void, (state as *mut T).cast(), 0) };
}
