//! Makes a thread [wait for the tracer](tracer_common::waiting).
//!
//! A BPF program has no way to sleep, so the thread polls its ticket. Where the kernel allows a [delay](crate::delay), it does
//! so there, and elsewhere in place.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, task_struct};
use aya_ebpf::helpers::generated::{
    bpf_copy_from_user_task, bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_task_pt_regs,
};
use tracer_common::waiting::{Request, Tickets};
use tracer_common::word::Word;

use crate::arch::Registers;
use crate::repeat::{CONTINUE, STOP, hidden_zero, repeat};
use crate::{maps, tasks};

/// A tracer whose pulse has stood still for so long has died or been stopped. A host that is merely overloaded takes less.
pub const PATIENCE_NANOS: u64 = 2_000_000_000;
/// Where the thread cannot give up its core, it waits only this long for the tracer to stop it by other means.
const PATIENCE_WITHOUT_YIELDING_NANOS: u64 = 50_000_000;
/// The most that the kernel allows. With the polls below, no wait lasts longer than about two minutes.
const ROUNDS: u32 = 1 << 23;
/// Between two offers of its core, a thread looks at its ticket so often, which takes some microseconds.
const POLLS: u32 = 4096;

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

/// The same for the current thread.
#[inline(always)]
pub fn ask_for_self(reason: u64, ledger: u64) -> u64 {
    // SAFETY: it has no preconditions.
    ask(reason, ledger, tasks::id_of(unsafe { bpf_get_current_task() }))
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// One thread's.
#[repr(C)]
#[derive(Default)]
pub struct Wait {
    pub ticket: Word,
    /// The tracer's...
    pulse: Word,
    /// ...and when that last changed.
    since: Word,
}

impl Wait {
    #[inline(always)]
    pub fn begin(&self, tickets: &Tickets, ticket: u64) {
        self.ticket.set(ticket);
        self.pulse.set(tickets.pulse.get());
        self.since.set(now());
    }

    #[inline(always)]
    pub fn take_over(&self, other: &Self) {
        self.ticket.set(other.ticket.get());
        self.pulse.set(other.pulse.get());
        self.since.set(other.since.get());
    }

    /// Returns after a moment, or sooner if the ticket has been answered.
    #[inline(always)]
    pub fn poll(&self, tickets: &Tickets) {
        extern "C" fn look(_: u64, (tickets, ticket): &mut (&Tickets, u64)) -> u64 {
            u64::from(!tickets.is_open(*ticket))
        }
        repeat(POLLS, look, &mut (tickets, self.ticket.get()));
    }

    /// `patience` is how long the tracer's pulse may stand still, unless it has claimed the ticket.
    #[inline(always)]
    pub fn goes_on(&self, tickets: &Tickets, patience: u64) -> bool {
        let (ticket, pulse) = (self.ticket.get(), tickets.pulse.get());
        if patience == PATIENCE_NANOS && pulse != self.pulse.get() {
            self.begin(tickets, ticket);
        }
        let waited = now() - self.since.get();
        if !tickets.is_open(ticket) {
            return false;
        }
        if waited > PATIENCE_NANOS {
            tickets.is_deserted.set(1);
            return false;
        }
        !((waited > patience || tickets.is_deserted.get() != 0) && tickets.close(ticket))
    }
}

/// Waits in the running program. `CAN_YIELD` is for those that may sleep.
#[inline(never)]
pub fn in_place<const CAN_YIELD: bool>(ticket: u64) {
    struct Rounds<'a> {
        tickets: &'a Tickets,
        wait: Wait,
        /// Not zero if the thread has been killed.
        is_killed: u64,
    }
    extern "C" fn round<const CAN_YIELD: bool>(_: u64, rounds: &mut Rounds) -> u64 {
        rounds.wait.poll(rounds.tickets);
        if !rounds
            .wait
            .goes_on(rounds.tickets, if CAN_YIELD { PATIENCE_NANOS } else { PATIENCE_WITHOUT_YIELDING_NANOS })
        {
            return STOP;
        }
        rounds.is_killed = u64::from(CAN_YIELD && !offer_core());
        if rounds.is_killed == 0 { CONTINUE } else { STOP }
    }
    let (Some(tickets), Some(zero)) = (maps::tickets(), hidden_zero()) else { return };
    let mut rounds = Rounds { tickets, wait: Wait::default(), is_killed: zero };
    rounds.wait.begin(tickets, ticket);
    repeat(ROUNDS, round::<CAN_YIELD>, &mut rounds);
    // A killed thread runs no more of the program, so for the tracer it has waited long enough.
    if rounds.is_killed == 0 {
        tickets.close(ticket);
    }
}

/// Reading a task's memory is a point at which even a kernel without preemption runs another thread. It then holds the lock
/// on its mappings, which attaching a probe needs, so this is for brief waits. Returns false if neither its code nor its stack can be read, as is the case once it has been killed.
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
