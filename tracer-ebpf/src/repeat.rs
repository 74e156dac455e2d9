//! Loops. The verifier checks the body of one of these once, and not once for each round.
//!
//! Before Linux 6.7 it checks only the first round, and then removes each branch which that round cannot take. So
//! state that one round changes and a later one branches on must not start as a constant: add [`hidden_zero`] to it.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;
use tracer_common::word::Word;

use crate::maps;

pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;

/// Calls `step` with 0, 1, ... until it returns [`STOP`] or has run `limit` times.
#[inline(always)]
pub fn repeat<T>(limit: u32, step: extern "C" fn(u64, &mut T) -> u64, state: &mut T) {
    // SAFETY: the callback has the signature that the helper expects, and `state` outlives the call.
    unsafe { bpf_loop(limit, step as *mut c_void, (state as *mut T).cast(), 0) };
}

/// Zero, which neither the compiler nor the verifier can know.
#[inline(always)]
pub fn hidden_zero() -> Option<u64> {
    // SAFETY: it points into a map's value, which lives as long as the program, and any bits are a `Word`.
    maps::zeroed::<Word>().map(|zero| unsafe { &*zero }.get())
}
