//! Mappings, threads and MPI handles.
//!
//! Their functions are hooked, and not stood in for by name. MPI libraries look `munmap` up by name to overwrite it, and if
//! they found ours, they would miss what the C library unmaps and go on sending from stale pages.

use tracer_common::arch::{PAGE, mapping_call};
use tracer_common::calls::{Effect, Exit, Op, Resource};
use tracer_common::events::HandlesPassed;
use tracer_common::pause::Point;
use tracer_common::resources::{self, Memory};
use tracer_common::tally::Context as _;

use crate::arch::{Tracked, define_pause, define_tracking_gate};
use crate::ledger::Ledger;
use crate::local::{IN_ALLOCATOR, local};
use crate::{mapping, pause, session, site, sys};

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

extern "C" fn end_session(saved_registers: u64, _: u64) {
    let Some(process) = mapping::current().map(|shared| &shared.process) else { return };
    if process.end_session() && process.pauses.is_due(Point::End, 1) {
        pause::wait(saved_registers, process.pauses.due(Point::End));
    }
}

/// The called function reads or writes the same memory, unless the pointer is null.
impl Memory for Ledger {
    fn word(&self, address: u64) -> u64 {
        // SAFETY: see above.
        if address < PAGE { 0 } else { unsafe { (address as *const u64).read_unaligned() } }
    }

    fn half_word(&self, address: u64) -> u64 {
        // SAFETY: see above.
        if address < PAGE { 0 } else { unsafe { (address as *const u32).read_unaligned() }.into() }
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

/// Returns whether the end of the call matters.
extern "C" fn before(call: &mut Tracked) -> bool {
    // Any other system call is left alone: it may be a `clone`, and return twice.
    if call.probe.op == Op::Syscall && mapping_call(call.argument(0)).is_none() {
        return false;
    }
    let mut is_watched = false;
    if call.probe.exit() == Exit::Unwatched {
        let arguments = [0, 1, 2].map(|index| call.argument(index));
        // SAFETY: it has no preconditions.
        session::if_open(|ledger| resources::notice(ledger, call.probe, arguments, unsafe { libc::pthread_self() }));
    } else if !is_nested(call) {
        session::if_open(|ledger| {
            let mut given = resources::Given::default();
            given.take(ledger, call.probe, |index| call.argument(index));
            call.given = given;
            call.pass_on_stack_arguments();
            send_handles(ledger, call, false, 0);
            is_watched = true;
        });
    }
    is_watched
}

extern "C" fn after(call: &mut Tracked, result: u64) {
    if call.probe.effect().makes_handles() {
        local().maker.take();
    }
    session::if_open(|ledger| {
        let site = if call.probe.op.meaning().has_site { site_of(ledger, call) } else { 0 };
        call.given.finish(ledger, call.probe, result, site);
        send_handles(ledger, call, true, site);
    });
}

#[inline(never)]
fn site_of(ledger: &Ledger, call: &Tracked) -> u64 {
    site::of_call(ledger, call.probe, call.caller)
}

/// Sends the array of handles that `call` was given, as it is now.
#[inline(never)]
fn send_handles(ledger: &Ledger, call: &Tracked, has_returned: bool, site: u64) {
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
