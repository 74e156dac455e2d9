//! The probes of leakrank: one program, attached to every traced function, told apart by its cookie.
//!
//! The upper half of the cookie is the ledger's tag and the lower half is a [`Probe`].

#![no_std]

mod calls;
mod maps;
mod resources;
mod stack;
mod store;
mod window;
mod x86_64;

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::Kind;
use tracer_common::kernel::SLOTS;
use tracer_common::ledger::{self, ADDRESS_SPACE, Request};
use tracer_common::probe::{Probe, op, phase};
use tracer_common::tally::Process;

use crate::calls::Thread;
use crate::store::Tables;
use crate::x86_64::{Registers, read};

#[uprobe]
pub fn leakrank(context: ProbeContext) -> u32 {
    // SAFETY: the context is the one that the kernel passed.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let (tag, probe) = (cookie >> 32, Probe(cookie as u32));
    if let Some(process) = maps::PROCESSES.get(tag as u32 % SLOTS as u32)
        && process.tag.get() == tag
        && process.closed.get() == 0
    {
        let registers = Registers::of(&context);
        match probe.op() {
            op::FREE => free(process, registers.argument(0)),
            op::MARK => _ = process.calls.add(1),
            op::MPI_INIT => _ = process.inits.add(1),
            op::MPI_FINALIZE => close(&context, process),
            op::LOADER => libraries_changed(Tables::of(process)),
            op::NOTICE | op::THREAD_END => resources::notice(process, registers, probe),
            op::SYSCALL if probe.phase() == phase::ENTER && !resources::is_mapping_call(registers.argument(0)) => {}
            _ => call(process, registers, probe),
        }
    }
    0
}

#[inline(always)]
fn free(process: &Process, address: u64) {
    if address != 0 {
        ledger::free(Tables::of(process), address);
    }
}

#[inline(never)]
fn close(context: &ProbeContext, process: &Process) {
    process.closed.set(1);
    Tables::of(process).wake(Kind::Closed);
    aya_log_ebpf::debug!(context, "ledger {} closed with {} bytes live", process.tag.get(), process.heap.get());
}

#[inline(never)]
fn libraries_changed(tables: &Tables) {
    tables.hold();
    tables.wake(Kind::Loaded);
}

/// Handles either end of a function whose result matters.
#[inline(always)]
fn call(process: &Process, registers: &Registers, probe: Probe) {
    let Some(thread) = Thread::current(process) else { return };
    let sp = match probe.phase() {
        phase::ENTER if enter(process, registers, probe, thread) => registers.sp(),
        phase::ENTER => return,
        phase::RETURNED => registers.sp() - 8,
        _ => registers.sp(),
    };
    leave(process, registers, probe, thread, sp);
}

/// Returns true if the call is sure to throw, and so must be counted now.
#[inline(never)]
fn enter(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> bool {
    let Some(call) = thread.push(process, probe, registers.sp()) else { return false };
    if call.ignored != 0 {
        return false;
    }
    if !probe.allocates() {
        resources::enter(process, registers, call);
        return false;
    }
    let arguments = [registers.argument(0), registers.argument(1), registers.argument(2)];
    call.request = Request::new(probe.op(), arguments);
    call.request.begin(Tables::of(process));
    call.pointer = arguments[0];
    probe.op() == op::NEW && arguments[0] >= ADDRESS_SPACE
}

#[inline(always)]
fn leave(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread, sp: u64) {
    let Some(index) = thread.pop(process, probe, sp) else { return };
    let call = thread.call(index);
    if call.ignored != 0 {
        return;
    }
    let mut site = 0;
    if call.probe.op() <= op::SYSCALL {
        site = stack::site(process, thread, call, registers.bp());
    }
    if !call.probe.allocates() {
        return resources::leave(process, call, registers.result(), site);
    }
    let result = match call.probe.op() {
        op::POSIX_MEMALIGN if registers.result() as u32 == 0 => read(call.pointer),
        op::POSIX_MEMALIGN => 0,
        _ if probe.phase() == phase::ENTER => 0,
        _ => registers.result(),
    };
    finish(process, &call.request, result, site);
}

#[inline(never)]
fn finish(process: &Process, request: &Request, result: u64, site: u64) {
    request.finish(Tables::of(process), result, site);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
