//! Mappings, threads and MPI handles.
//!
//! Their functions are hooked, and not stood in for by name. MPI libraries look `munmap` up by name to overwrite it, and if
//! they found ours, they would miss what the C library unmaps and go on sending from stale pages.

use tracer_common::arch::{SavedRegisters, mapping_call};
use tracer_common::calls::{Effect, Exit, Op, Resource};
use tracer_common::events::{Event, HandlesPassed, Payload};
use tracer_common::pause::Point;
use tracer_common::resources::{self, Memory};
use tracer_common::tally::{Context, Process};

use crate::arch::{Tracked, define_pause, define_tracking_gate};
use crate::ledger::Ledger;
use crate::local::{IN_ALLOCATOR, local};
use crate::program_memory::ProgramMemory;
use crate::{mapping, pause, restrictions, session, site, sys};

define_tracking_gate!(fn gate, before: before, after: after);
define_pause!(fn end_of_session, wait: end_session);

/// Where the stubs of these functions lead.
pub fn gate_address() -> u64 {
    gate as *const () as u64
}

/// What the stub of `MPI_Session_finalize` calls.
pub fn end_of_session_address() -> u64 {
    end_of_session as *const () as u64
}

extern "C" fn end_session(saved: &SavedRegisters, _: u64) {
    let Some(process) = mapping::current().map(|shared| &shared.process) else { return };
    if process.end_session() {
        pause::in_hook(&process.pauses, Point::End, 1, saved);
    }
}

/// The ledger, with the memory that a tracked call has been given.
struct InCall<'a> {
    ledger: &'a Ledger,
    memory: ProgramMemory,
}

impl<'a> InCall<'a> {
    /// # Safety
    /// The thread must be on its way into a tracked call or out of it, and may use this for that call alone.
    #[inline(always)]
    unsafe fn new(ledger: &'a Ledger) -> Self {
        // SAFETY: the only memory that is read after a call is where an MPI function leaves its results for its caller.
        Self { ledger, memory: unsafe { ProgramMemory::of_call() } }
    }
}

impl Context for InCall<'_> {
    fn process(&self) -> &Process {
        self.ledger.process()
    }

    fn send_event(&self, event: &Event) -> bool {
        self.ledger.send_event(event)
    }

    #[inline(always)]
    fn send(&self, payload: impl Payload) -> bool {
        self.ledger.send(payload)
    }
}

impl Memory for InCall<'_> {
    fn word(&self, address: u64) -> u64 {
        self.memory.read(address).unwrap_or(0)
    }

    fn half_word(&self, address: u64) -> u64 {
        self.memory.read::<u32>(address).map_or(0, u64::from)
    }
}

/// Whether the call is only part of the work of one around it. If it is the outermost to make a handle, it is noted as that.
fn is_nested(call: &Tracked) -> bool {
    let (local, effect) = (local(), call.probe.effect());
    if matches!(effect, Effect::Track(Resource::Mapping(_) | Resource::MappingByNumber)) {
        return local.last_block.get() == IN_ALLOCATOR;
    }
    if !effect.makes_handles() {
        return false;
    }
    // An exception or a `longjmp` may have left that call, whose return address is then gone from the stack.
    let (outer, return_address) = local.maker.get();
    // SAFETY: the kernel has just read the word.
    let still_runs = || sys::is_readable(outer) && unsafe { *(outer as *const u64) } == return_address;
    let is_nested = outer > call.caller.stack_pointer() && still_runs();
    if !is_nested {
        local.maker.set((call.caller.stack_pointer(), call.caller.return_address()));
    }
    is_nested
}

/// The system call that the function is about to make, with its first arguments, if that may forbid the library something.
#[inline(always)]
fn system_call(call: &Tracked) -> Option<(i64, [u64; 3])> {
    let [first, second, third] = call.first_arguments();
    let number = match call.probe.op {
        Op::Protect => libc::SYS_mprotect,
        Op::ProtectWithKey => libc::SYS_pkey_mprotect,
        Op::Advise => libc::SYS_madvise,
        Op::ProcessControl => libc::SYS_prctl,
        Op::Mmap => libc::SYS_mmap,
        Op::Mremap => libc::SYS_mremap,
        Op::Munmap => libc::SYS_munmap,
        Op::Syscall | Op::UntrackedSyscall => {
            // SAFETY: the fourth argument is in a register.
            return Some((first as i64, [second, third, unsafe { call.argument(3) }]));
        }
        _ => return None,
    };
    Some((number, [first, second, third]))
}

/// The size of the new memory that the call asks for, unless it only reserves addresses.
#[inline(always)]
fn new_memory(call: &Tracked) -> Option<u64> {
    let (libc::SYS_mmap, [_, bytes, protection]) = system_call(call)? else { return None };
    // SAFETY: the fourth argument and the fifth are in registers.
    let flags = unsafe { call.argument(if call.probe.op == Op::Mmap { 3 } else { 4 }) } as i32;
    let is_writable = protection as i32 & libc::PROT_WRITE != 0;
    (is_writable && flags & (libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) == libc::MAP_ANONYMOUS).then_some(bytes)
}

/// Returns whether the end of the call matters.
extern "C" fn before(call: &mut Tracked) -> bool {
    if let Some((number, arguments)) = system_call(call) {
        // SAFETY: the call is about to be made.
        unsafe { restrictions::notice(number, arguments) };
        // The end of any other call is left alone: it may be a `clone`, and return twice.
        if call.probe.effect() == Effect::Restrict || mapping_call(number as u64).is_none() {
            return false;
        }
    }
    let mut is_watched = false;
    if call.probe.op == Op::ThreadPrepare {
        local().prepared.set(call.first_arguments()[0]);
    } else if call.probe.exit() == Exit::Unwatched {
        // SAFETY: the call is about to be made, and `pthread_self` has no preconditions.
        session::if_open(|ledger| unsafe {
            resources::notice(&InCall::new(ledger), call.probe, call.first_arguments(), libc::pthread_self());
        });
    } else if !is_nested(call) {
        // SAFETY: the call is about to be made, and the probe says which arguments the function has.
        session::if_open(|ledger| unsafe {
            if let Some(bytes) = new_memory(call) {
                ledger.wait_for_memory(bytes);
            }
            let (in_call, mut given) = (InCall::new(ledger), resources::Given::default());
            given.take(&in_call, call.probe, |index| call.argument(index));
            call.given = given;
            call.pass_on_stack_arguments();
            send_handles(&in_call, call, false, 0);
            is_watched = true;
        });
    }
    is_watched
}

extern "C" fn after(call: &mut Tracked, result: u64) {
    if call.probe.effect().makes_handles() {
        local().maker.take();
    }
    if call.probe.op == Op::ThreadCreate {
        call.given.subject = local().prepared.take();
    }
    session::if_open(|ledger| {
        let site = if call.probe.op.meaning().has_site { site_of(ledger, call) } else { 0 };
        // SAFETY: the call has just returned.
        let in_call = unsafe { InCall::new(ledger) };
        call.given.finish(&in_call, call.probe, result, site);
        send_handles(&in_call, call, true, site);
    });
}

#[inline(never)]
fn site_of(ledger: &Ledger, call: &Tracked) -> u64 {
    site::of_call(ledger, call.probe, call.caller)
}

/// Sends the array of handles that `call` was given, as it is now.
#[inline(never)]
fn send_handles(ledger: &InCall<'_>, call: &Tracked, has_returned: bool, site: u64) {
    let (probe, array) = (call.probe, call.given.subject);
    let total = call.given.handles_to_send(ledger, probe);
    for first in (0..total).step_by(HandlesPassed::CAPACITY).filter(|_| array != 0) {
        let count = (total - first).min(HandlesPassed::CAPACITY as u32);
        let (now, has_returned, mut handles) = (ledger.process().now(), has_returned.into(), [0; _]);
        for (slot, index) in handles.iter_mut().zip(first..first + count) {
            *slot = ledger.handle(probe, array + u64::from(index) * probe.handle_bytes());
        }
        ledger.send(HandlesPassed { now, site, array, probe: probe.to_bits(), has_returned, first, count, handles });
    }
}
