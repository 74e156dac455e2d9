//! Makes a thread wait between the kernel and its next instruction.
//!
//! The wait is a chain of short pieces of *task work*, each of which asks for the next. Between two, the kernel can run another
//! thread, and this one holds no lock. If the tracer dies, its map takes no more work, and the chain ends.

use core::ffi::c_void;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::btf_map;
use tracer_common::kernel::SCHEDULE_TASK_WORK;
use tracer_common::word::Word;

use crate::wait::{PATIENCE_NANOS, Wait};
use crate::{maps, thread};

/// Two for each thread that can wait: a piece of work cannot ask for itself.
const DELAY_COUNT: u32 = 8192;

#[repr(C)]
struct Delay {
    work: bpf_task_work,
    wait: Wait,
}

/// The kernel knows this type by its name, and keeps its own state in it.
#[repr(C)]
#[allow(non_camel_case_types)]
struct bpf_task_work(Word);

#[btf_map]
static DELAYS: Array<Delay, { DELAY_COUNT as usize }> = Array::new();

/// Makes the current thread wait for the answer to `ticket`. Only a program that can sleep may do that.
#[inline(always)]
pub fn begin(ticket: u64) {
    let first = DELAYS.get(2 * ticket as u32 % DELAY_COUNT).filter(|_| ticket != 0);
    let is_waiting = first.zip(maps::tickets()).is_some_and(|(delay, tickets)| {
        delay.wait.begin(tickets, ticket);
        schedule(delay)
    });
    if !is_waiting {
        end(ticket);
    }
}

extern "C" fn piece(_: *mut c_void, index: &u32, delay: &Delay) -> u64 {
    let (Some(tickets), Some(next)) = (maps::tickets(), DELAYS.get(*index ^ 1)) else { return 0 };
    next.wait.take_over(&delay.wait);
    if next.wait.goes_on(tickets, PATIENCE_NANOS) && schedule(next) {
        // The request travels by an interrupt, which arrives meanwhile.
        next.wait.poll(tickets);
    } else {
        end(delay.wait.ticket.get());
    }
    0
}

#[inline(always)]
fn end(ticket: u64) {
    maps::tickets().map(|tickets| tickets.close(ticket));
    thread::end_pause();
}

#[inline(always)]
fn schedule(delay: &Delay) -> bool {
    type Piece = extern "C" fn(*mut c_void, &u32, &Delay) -> u64;
    type Schedule = unsafe extern "C" fn(*mut task_struct, *const c_void, *const c_void, Piece, u64) -> i32;
    // SAFETY: the tracer makes this a call of the kernel's function of that signature. The work lies in the map that is named.
    unsafe {
        let schedule = core::mem::transmute::<usize, Schedule>(SCHEDULE_TASK_WORK as usize);
        schedule(bpf_get_current_task_btf(), (&raw const delay.work).cast(), (&raw const DELAYS).cast(), piece, 0) == 0
    }
}
