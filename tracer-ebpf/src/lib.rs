//! The probes of leakrank: one program, attached to every traced function and told apart by its [`Cookie`], and those that see
//! the job's new processes.

#![no_std]

mod arch;
mod births;
mod calls;
mod delay;
mod maps;
mod memory;
mod python;
mod repeat;
mod resources;
mod rules;
mod site;
mod stack_copy;
mod store;
mod tasks;
mod thread;
mod wait;

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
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
use tracer_common::probe::{Phase, Probe};
use tracer_common::tally::Process;
use tracer_common::waiting::Reason;

use crate::arch::Registers;
use crate::store::Tables;
use crate::thread::Thread;

/// In place of a [`Reason::number`], for a thread that need not wait.
const GO_ON: u64 = 0;

#[uprobe]
pub fn with_delays(context: ProbeContext) -> u32 {
    on_probe::<true>(context)
}

/// For kernels that have no delays, and for `attach`.
#[uprobe]
pub fn without_delays(context: ProbeContext) -> u32 {
    on_probe::<false>(context)
}

#[inline(always)]
fn on_probe<const HAS_DELAYS: bool>(context: ProbeContext) -> u32 {
    // SAFETY: the context is the one that the kernel passed.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    if let Some(Cookie { tag, probe }) = Cookie::from_bits(cookie)
        && let Some(process) = maps::PROCESSES.get(tag as u32 % SLOTS as u32)
        && process.tag.get() == tag
        && (process.closed.get() == 0 || probe.op == Op::MpiInit)
    {
        let reason = match handle(&context, process, probe) {
            GO_ON if process.is_ahead.get() != 0 => Reason::Turn.number(),
            reason => reason,
        };
        if reason != GO_ON && process.holds.get() != 0 {
            wait_for_tracer::<HAS_DELAYS>(process, Registers::of(&context), reason);
        }
    }
    0
}

/// Returns why the thread must then wait, if it must.
#[inline(always)]
fn handle(context: &ProbeContext, process: &Process, probe: Probe) -> u64 {
    let registers = Registers::of(context);
    match probe.effect() {
        Effect::Free => free(process, registers.argument(0)),
        // Only the tracer's own trial has this tag.
        Effect::StartIteration if process.tag.get() == 0 && process.calls.get() == 0 => {
            tasks::note_own_namespace();
            process.calls.add(1);
        }
        Effect::StartIteration => return pause_if_due(process, Point::Boundary, process.calls.add(1)),
        Effect::StartMpi => _ = process.inits.add(1),
        Effect::CloseWindow => return close(context, process),
        // The probes stay, to see whether MPI is started again.
        Effect::EndSession if process.end_session() => return pause_if_due(process, Point::End, 1),
        Effect::EndSession | Effect::ChangeSignals | Effect::Restrict => {}
        Effect::BeginExit => return pause_if_due(process, Point::Exit, 1),
        Effect::QuitThread => quit_thread(process),
        // Scan or no scan, the tracer reads the peak of its resident memory here.
        Effect::EndProcess => return Reason::Pause(Point::End).number(),
        Effect::ChangeLibraries if process.holds.get() != 0 => return Reason::Libraries.number(),
        Effect::ChangeLibraries => libraries_changed(process),
        Effect::Track(_) if probe.exit() == Exit::Unwatched && probe.op != Op::ThreadPrepare => {
            resources::notice(process, registers, probe)
        }
        Effect::Track(Resource::MappingByNumber)
            if probe.phase() == Phase::Enter && mapping_call(registers.argument(0)).is_none() => {}
        Effect::Python(PythonOp::FreeCode) => _ = process.python.freed_codes.add(1),
        Effect::Python(PythonOp::UnmapArena) if !is_arena_size(registers.argument(1)) => {}
        Effect::Python(PythonOp::UnmapArena) => free(process, registers.argument(0)),
        Effect::Allocate(_) | Effect::Track(_) | Effect::Python(_) => {
            // SAFETY: the only other call comes after this one has returned.
            return unsafe {
                thread::with_current(
                    process,
                    #[inline(always)]
                    |thread| in_thread(process, registers, probe, thread),
                )
            };
        }
    }
    GO_ON
}

/// Handles the calls that need the thread's own state.
#[inline(always)]
fn in_thread(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> u64 {
    match probe.op {
        Op::ThreadPrepare => thread.prepared = registers.argument(0),
        Op::Evaluate => return enter_python(process, registers.argument(1), thread),
        Op::Resume => return enter_python(process, 0, thread),
        _ if calls::enter_or_leave(process, registers, probe, thread) => {
            return pause_if_due(process, Point::Allocation, 1);
        }
        _ => {}
    }
    GO_ON
}

#[inline(never)]
fn wait_for_tracer<const HAS_DELAYS: bool>(process: &Process, registers: &Registers, reason: u64) {
    let is_pause = reason <= Reason::Pause(Point::End).number();
    let has_block = reason == Reason::Pause(Point::Allocation).number();
    let show = |thread: &mut Thread| {
        registers.show(has_block, &thread.head.registers);
        GO_ON
    };
    // SAFETY: the call in `handle` has returned.
    is_pause.then(|| unsafe { thread::with_current(process, show) });
    let ticket = wait::ask_for_self(reason, process.tag.get());
    if HAS_DELAYS {
        delay::begin(ticket);
    } else {
        wait::in_place::<true>(ticket);
        thread::end_pause();
    }
}

#[inline(always)]
fn free(process: &Process, address: u64) {
    if address != 0 {
        ledger::free(Tables::of(process), address);
    }
}

/// `frame` is the one that starts, or zero if that is the thread's innermost already.
#[inline(never)]
fn enter_python(process: &Process, frame: u64, thread: &mut Thread) -> u64 {
    if !process.python.exists() {
        return GO_ON;
    }
    let scratch = &mut thread.python;
    scratch.frame = frame;
    if frame == 0 {
        python::find_frame(process, scratch);
    }
    if !python::starts_iteration(process, scratch) {
        return GO_ON;
    }
    process.python.entries.add(1);
    pause_if_due(process, Point::Boundary, process.calls.add(1))
}

#[inline(never)]
fn close(context: &ProbeContext, process: &Process) -> u64 {
    process.closed.set(1);
    Tables::of(process).wake(WindowClosed {});
    aya_log_ebpf::debug!(context, "ledger {} closed with {} bytes live", process.tag.get(), process.heap.get());
    pause_if_due(process, Point::End, 1)
}

#[inline(always)]
fn pause_if_due(process: &Process, point: Point, count: u64) -> u64 {
    if process.pauses.take(point, count) { Reason::Pause(point).number() } else { GO_ON }
}

#[inline(always)]
fn quit_thread(process: &Process) {
    let ids = bpf_get_current_pid_tgid();
    if ids >> 32 == u64::from(ids as u32) {
        process.is_headless.set(1);
    }
}

#[inline(never)]
fn libraries_changed(process: &Process) {
    Tables::of(process).wake(LibrariesChanged {});
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
