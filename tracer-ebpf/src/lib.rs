//! The probes of leakrank: one program, attached to every traced function, told apart by its [`Cookie`].

#![no_std]

mod arch;
mod calls;
mod maps;
mod memory;
mod python;
mod repeat;
mod resources;
mod rules;
mod site;
mod stack_copy;
mod store;
mod thread;

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::arch::mapping_call;
use tracer_common::calls::{Effect, Exit, Op, PythonOp, Resource};
use tracer_common::events::{LibrariesChanged, WindowClosed};
use tracer_common::interpreter::is_arena_size;
use tracer_common::kernel::{Cookie, SLOTS};
use tracer_common::ledger;
use tracer_common::pause::Point;
use tracer_common::probe::Phase;
use tracer_common::tally::{Context as _, Process};

use crate::arch::Registers;
use crate::store::Tables;

#[uprobe]
pub fn leakrank(context: ProbeContext) -> u32 {
    // SAFETY: the context is the one that the kernel passed.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    if let Some(Cookie { tag, probe }) = Cookie::from_bits(cookie)
        && let Some(process) = maps::PROCESSES.get(tag as u32 % SLOTS as u32)
        && process.tag.get() == tag
        && (process.closed.get() == 0 || probe.op == Op::MpiInit)
    {
        let registers = Registers::of(&context);
        match probe.effect() {
            Effect::Free => free(process, registers.argument(0)),
            Effect::StartIteration => pause_if_due(process, Point::Boundary, process.calls.add(1)),
            Effect::StartMpi => _ = process.inits.add(1),
            Effect::CloseWindow => close(&context, process),
            // The probes stay, to see whether MPI is started again.
            Effect::EndSession if process.end_session() => pause_if_due(process, Point::End, 1),
            Effect::EndSession => {}
            Effect::EndProcess => pause_if_due(process, Point::End, 1),
            Effect::ChangeLibraries => libraries_changed(Tables::of(process)),
            Effect::Track(_) if probe.exit() == Exit::Unwatched => resources::notice(process, registers, probe),
            Effect::Track(Resource::MappingByNumber)
                if probe.phase() == Phase::Enter && mapping_call(registers.argument(0)).is_none() => {}
            Effect::Python(PythonOp::FreeCode) => _ = process.python.freed_codes.add(1),
            Effect::Python(PythonOp::UnmapArena) if !is_arena_size(registers.argument(1)) => {}
            Effect::Python(PythonOp::UnmapArena) => free(process, registers.argument(0)),
            Effect::Python(PythonOp::Evaluate) => enter_python(process, registers.argument(1)),
            Effect::Python(PythonOp::Resume) => enter_python(process, 0),
            Effect::Allocate(_) | Effect::Track(_) | Effect::Python(PythonOp::MapArena) => {
                calls::enter_or_leave(process, registers, probe)
            }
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

/// `frame` is the one that starts, or zero if that is the thread's innermost already.
#[inline(never)]
fn enter_python(process: &Process, frame: u64) {
    let Some(thread) = calls::current_thread(process).filter(|_| process.python.exists()) else { return };
    let scratch = &mut thread.python;
    scratch.frame = frame;
    if frame == 0 {
        python::find_frame(process, scratch);
    }
    if python::starts_iteration(process, scratch) {
        process.python.entries.add(1);
        pause_if_due(process, Point::Boundary, process.calls.add(1));
    }
}

#[inline(never)]
fn close(context: &ProbeContext, process: &Process) {
    process.closed.set(1);
    pause_if_due(process, Point::End, 1);
    Tables::of(process).wake(WindowClosed {});
    aya_log_ebpf::debug!(context, "ledger {} closed with {} bytes live", process.tag.get(), process.heap.get());
}

#[inline(always)]
fn pause_if_due(process: &Process, point: Point, count: u64) {
    if process.pauses.is_due(point, count) && Tables::of(process).hold() {
        process.pauses.arrive(point);
    }
}

#[inline(never)]
fn libraries_changed(tables: &Tables) {
    if !tables.hold() && tables.process().holds.get() != 0 {
        tables.process().unheld_loads.add(1);
    }
    tables.wake(LibrariesChanged {});
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
