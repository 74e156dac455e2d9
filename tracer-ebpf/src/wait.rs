//! Makes a thread [wait for the tracer](tracer_common::waiting).
//!
//! A BPF program has no way to sleep, so the thread polls its ticket, and lets any other thread have its core meanwhile.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, task_struct};
use aya_ebpf::helpers::generated::{
    bpf_copy_from_user_task, bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_task_pt_regs,
};
use tracer_common::waiting::{Request, Tickets};

use crate::arch::Registers;
use crate::repeat::{CONTINUE, STOP, hidden_zero, repeat};
use crate::{maps, tasks};

/// A tracer whose pulse has stood still for so long has died or been stopped. A host that is merely overloaded takes less.
const PATIENCE_NANOS: u64 = 2_000_000_000;
/// Where the thread cannot give up its core, it waits only this long for the tracer to stop it by other means.
const PATIENCE_WITHOUT_YIELDING_NANOS: u64 = 50_000_000;
/// The most that the kernel allows. With the polls below, no wait lasts longer than about half a minute.
const ROUNDS: u32 = 1 << 23;
/// Between two offers of its core, a thread looks at its ticket so often, which takes a few microseconds.
const POLLS: u32 = 1024;

/// Tells the tracer that `thread` is going to wait. Returns its ticket, or zero if it cannot wait.
#[inline(never)]
pub fn ask(reason: u64, ledger: u64, thread: u64) -> u64 {
    let Some(tickets) = maps::tickets() else { return 0 };
    let request = Request { ticket: tickets.take(), reason, ledger: ledger as u32, thread: thread as u32 };
    if maps::REQUESTS.output(request, BPF_RB_FORCE_WAKEUP.into()).is_ok() {
        return request.ticket;
    }
    tickets.close(request.ticket);
    tickets.served.add(1);
    tickets.missed.add(u64::from(ledger == 0));
    0
}

/// Makes the calling thread wait inside its probe.
#[inline(always)]
pub fn in_probe(reason: u64, ledger: u64) {
    // SAFETY: it has no preconditions.
    let task = unsafe { bpf_get_current_task() };
    until_answered::<true>(ask(reason, ledger, tasks::id_of(task)));
}

struct Waiting<'a> {
    tickets: &'a Tickets,
    ticket: u64,
    pulse: u64,
    /// When that last changed.
    since: u64,
    /// Not zero if the thread has been killed.
    is_killed: u64,
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// `CAN_YIELD` is for programs that may sleep.
#[inline(never)]
pub fn until_answered<const CAN_YIELD: bool>(ticket: u64) {
    extern "C" fn poll(_: u64, waiting: &mut Waiting) -> u64 {
        u64::from(!waiting.tickets.is_open(waiting.ticket))
    }
    extern "C" fn round<const CAN_YIELD: bool>(_: u64, waiting: &mut Waiting) -> u64 {
        repeat(POLLS, poll, waiting);
        let (tickets, pulse) = (waiting.tickets, waiting.tickets.pulse.get());
        if !tickets.is_open(waiting.ticket) {
            return STOP;
        }
        if CAN_YIELD && core::mem::replace(&mut waiting.pulse, pulse) != pulse {
            waiting.since = now();
        }
        let patience = if CAN_YIELD { PATIENCE_NANOS } else { PATIENCE_WITHOUT_YIELDING_NANOS };
        let waited = now() - waiting.since;
        if waited > PATIENCE_NANOS {
            tickets.is_deserted.set(1);
            return STOP;
        }
        if (waited > patience || tickets.is_deserted.get() != 0) && tickets.close(waiting.ticket) {
            return STOP;
        }
        waiting.is_killed = u64::from(CAN_YIELD && !offer_core());
        if waiting.is_killed == 0 { CONTINUE } else { STOP }
    }
    let (Some(tickets), Some(zero)) = (maps::tickets(), hidden_zero()) else { return };
    let mut waiting = Waiting { tickets, ticket, pulse: tickets.pulse.get(), since: now(), is_killed: zero };
    repeat(ROUNDS, round::<CAN_YIELD>, &mut waiting);
    // A killed thread runs no more of the program, so for the tracer it has waited long enough.
    if waiting.is_killed == 0 {
        tickets.close(ticket);
    }
}

/// Reading a task's memory is a point at which even a kernel without preemption runs another thread. Returns false if
/// neither its code nor its stack can be read, as is the case once it has been killed.
#[inline(always)]
fn offer_core() -> bool {
    let read = |task: *mut task_struct, address: u64| {
        let mut byte = 0u8;
        // SAFETY: the helper checks the address, and writes one byte.
        unsafe { bpf_copy_from_user_task((&raw mut byte).cast(), 1, address as *const _, task, 0) == 0 }
    };
    // SAFETY: the task is the current one, and its registers stay as they are while it is in the kernel.
    let (task, registers) = unsafe {
        let task = bpf_get_current_task_btf();
        (task, &*(bpf_task_pt_regs(task) as *const Registers))
    };
    read(task, registers.instruction()) || read(task, registers.sp())
}
