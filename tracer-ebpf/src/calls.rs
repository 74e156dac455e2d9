//! Both ends of a call whose result matters.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use tracer_common::calls::{Effect, Exit};
use tracer_common::interpreter::{arena_of, maps_an_arena};
use tracer_common::ledger::Request;
use tracer_common::probe::{Phase, Probe};
use tracer_common::tally::{Loss, Process};

use crate::arch::Registers;
use crate::memory::read;
use crate::store::Tables;
use crate::thread::{Caller, Thread};
use crate::{maps, resources, site};

#[inline(always)]
pub fn enter_or_leave(process: &Process, registers: &Registers, probe: Probe) {
    let Some(thread) = current_thread(process) else { return };
    // All ways lead to one `leave`, since the verifier follows each call of it apart, which takes long.
    let ended = match probe.phase() {
        _ if probe.exit() == Exit::NextInstruction => around_arena(process, registers, probe, thread),
        Phase::Enter if !enter(process, registers, probe, thread) => None,
        Phase::Returned => thread.pop(process, probe, registers.sp_before_return()),
        Phase::Enter | Phase::AtRet => thread.pop(process, probe, registers.sp()),
    };
    if let Some(index) = ended {
        leave(process, registers, probe, thread, index);
    }
}

#[inline(always)]
pub fn current_thread(process: &Process) -> Option<&'static mut Thread> {
    let id = bpf_get_current_pid_tgid() as u32;
    let found = maps::THREADS.get_ptr_mut(id).or_else(|| {
        // SAFETY: all zeroes is a thread with no calls, and the zeroes are never written.
        _ = maps::THREADS.insert(id, unsafe { &*maps::zeroed::<Thread>()? }, BPF_NOEXIST.into());
        maps::THREADS.get_ptr_mut(id)
    });
    let Some(found) = found else {
        process.lose(Loss::Calls);
        return None;
    };
    // SAFETY: only this thread uses its entry, and its probes do not nest.
    let thread = unsafe { &mut *found };
    thread.join_ledger(process.tag.get());
    Some(thread)
}

/// Returns true if the call is sure to throw, and so must be counted now.
#[inline(never)]
fn enter(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> bool {
    let Some(call) = thread.push(process, probe, registers.sp()) else { return false };
    if call.ignored != 0 {
        return false;
    }
    let Effect::Allocate(allocation) = probe.effect() else {
        resources::enter(process, registers, call);
        return false;
    };
    call.given.subject = registers.argument(0);
    call.request = Request::new(allocation, registers.first_arguments());
    call.request.begin(Tables::of(process));
    call.request.is_sure_to_throw(allocation)
}

/// `index` is that of the call that has ended.
#[inline(always)]
fn leave(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread, index: u64) {
    let call = thread.call(index);
    if call.ignored != 0 {
        return;
    }
    let caller = Caller { probe: call.probe, sp: call.sp, return_address: call.return_address, bp: registers.bp() };
    let site = if caller.probe.op.meaning().has_site { site::site(process, thread, &caller) } else { 0 };
    let call = thread.call(index);
    let block = match call.probe.effect() {
        Effect::Allocate(_) if probe.phase() == Phase::Enter => 0,
        Effect::Allocate(allocation) if !allocation.answers_through_pointer => registers.result(),
        Effect::Allocate(_) if registers.result() as u32 == 0 => read(call.given.subject),
        Effect::Allocate(_) => 0,
        Effect::Python(_) => arena_of(registers.result()),
        _ => return resources::leave(process, call, registers.result(), site),
    };
    finish(process, &call.request, block, site);
}

/// Before an instruction of Python's that calls `mmap`, and after it. Returns the index of the call, once that has ended.
#[inline(always)]
fn around_arena(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> Option<u64> {
    if probe.phase() == Phase::Enter {
        let is_arena = maps_an_arena(registers.argument(1), registers.argument(4));
        thread.arena_bytes = if is_arena { registers.argument(1) } else { 0 };
        return None;
    }
    // Other paths may lead to the instruction after the call.
    let size = Some(core::mem::take(&mut thread.arena_bytes)).filter(|&size| size != 0)?;
    let (index, call) = thread.next_call(process)?;
    (call.probe, call.ignored) = (probe.at(Phase::Enter), 0);
    (call.sp, call.return_address) = (registers.sp_before_return(), registers.instruction());
    call.request = Request { size, ..Request::default() };
    Some(index)
}

#[inline(never)]
fn finish(process: &Process, request: &Request, block: u64, site: u64) {
    request.finish(Tables::of(process), block, site);
}
