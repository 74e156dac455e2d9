//! Mappings, threads and MPI handles. Their calls are few, so they are passed on and user space keeps the accounts.

use tracer_common::arch::mapping_call;
use tracer_common::calls::{Effect, HandleOp, Resource, ThreadOp};
use tracer_common::events::{
    HandleMade, HandlesPassed, MappingCall, ThreadDetached, ThreadExiting, ThreadJoined, ThreadStarted, ThreadStarting,
};
use tracer_common::probe::Probe;
use tracer_common::tally::{Context as _, Loss, Process};

use crate::arch::{Registers, THREAD_ATTRIBUTE_FLAGS};
use crate::memory::{read, read_as};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::store::Tables;
use crate::thread::Call;

/// The longest array of requests that is read.
const MAX_HANDLES: u64 = 1 << 20;

#[inline(always)]
fn handle(probe: Probe, address: u64) -> u64 {
    if probe.is_narrow() { read_as::<u32>(address) } else { read(address) }
}

/// Handles a call whose end is not watched.
#[inline(never)]
pub fn notice(process: &Process, registers: &Registers, probe: Probe) {
    let Effect::Track(resource) = probe.effect() else { return };
    let (tables, now) = (Tables::of(process), process.now());
    let (arguments, stack_pointer) = (registers.first_arguments(), registers.sp());
    match resource {
        Resource::Mapping(op) => _ = tables.send(MappingCall { now, site: 0, op: op as u64, arguments, result: 0 }),
        Resource::Thread(ThreadOp::Detach) => _ = tables.send(ThreadDetached { now, thread: arguments[0] }),
        Resource::Thread(ThreadOp::Exit) => _ = tables.send(ThreadExiting { now, stack_pointer }),
        Resource::MappingByNumber | Resource::Thread(ThreadOp::Create | ThreadOp::Join) | Resource::Handle(_) => {}
    }
}

/// Keeps what [`leave`] will need of a call's arguments.
#[inline(never)]
pub fn enter(process: &Process, registers: &Registers, call: &mut Call) {
    let Effect::Track(resource) = call.probe.effect() else { return };
    call.subject = registers.argument(call.probe.argument());
    call.arguments = registers.first_arguments();
    match resource {
        Resource::MappingByNumber => {
            call.arguments = [registers.argument(1), registers.argument(2), registers.argument(3)];
        }
        Resource::Thread(ThreadOp::Create) => starting(process),
        Resource::Handle(HandleOp::Release | HandleOp::ReleaseMany) => send_handles(process, call, false),
        Resource::Mapping(_)
        | Resource::Thread(ThreadOp::Join | ThreadOp::Detach | ThreadOp::Exit)
        | Resource::Handle(HandleOp::Make) => {}
    }
}

#[inline(never)]
fn starting(process: &Process) {
    Tables::of(process).send(ThreadStarting { now: process.now() });
}

#[inline(always)]
pub fn leave(process: &Process, call: &Call, result: u64, site: u64) {
    match call.probe.effect() {
        Effect::Track(Resource::Handle(HandleOp::Release | HandleOp::ReleaseMany)) => send_handles(process, call, true),
        _ => send_result(process, call, result, site),
    }
}

#[inline(never)]
fn send_result(process: &Process, call: &Call, result: u64, site: u64) {
    let Effect::Track(resource) = call.probe.effect() else { return };
    let (tables, now) = (Tables::of(process), process.now());
    let Call { probe, subject, arguments, .. } = *call;
    let succeeded = result as u32 == 0;
    match resource {
        Resource::Mapping(op) => _ = tables.send(MappingCall { now, site, op: op as u64, arguments, result }),
        Resource::MappingByNumber => {
            if let Some(op) = mapping_call(subject) {
                tables.send(MappingCall { now, site, op: op as u64, arguments, result });
            }
        }
        Resource::Thread(ThreadOp::Create) => {
            let [_, attributes, _] = arguments;
            let thread = if succeeded { read(subject) } else { 0 };
            let is_detached = read_as::<u32>(attributes + THREAD_ATTRIBUTE_FLAGS) & 1;
            tables.send(ThreadStarted { now, site, thread, is_detached });
        }
        Resource::Thread(ThreadOp::Join) if succeeded => _ = tables.send(ThreadJoined { now, thread: subject }),
        Resource::Handle(HandleOp::Make) if succeeded => {
            tables.send(HandleMade { now, site, handle: handle(probe, subject), probe: probe.to_bits(), unused: 0 });
        }
        Resource::Thread(ThreadOp::Join | ThreadOp::Detach | ThreadOp::Exit)
        | Resource::Handle(HandleOp::Make | HandleOp::Release | HandleOp::ReleaseMany) => {}
    }
}

/// Sends the handles that `call` was given, as they are now.
#[inline(never)]
fn send_handles(process: &Process, call: &Call, has_returned: bool) {
    struct Sending<'a> {
        process: &'a Process,
        call: &'a Call,
        total: u64,
        part: HandlesPassed,
    }
    extern "C" fn step(index: u64, sending: &mut Sending) -> u64 {
        const CAPACITY: u32 = HandlesPassed::CAPACITY as u32;
        let (index, probe) = (index as u32, sending.call.probe);
        let position = core::hint::black_box(index % CAPACITY);
        let width = if probe.is_narrow() { 4 } else { 8 };
        let Some(slot) = sending.part.handles.get_mut(position as usize) else { return STOP };
        *slot = handle(probe, sending.call.subject + u64::from(index) * width);
        sending.part.first = index - position;
        sending.part.count = position + 1;
        if position + 1 == CAPACITY || u64::from(index) + 1 == sending.total {
            Tables::of(sending.process).send(sending.part);
        }
        CONTINUE
    }
    let [count, _, _] = call.arguments;
    let is_many = matches!(call.probe.effect(), Effect::Track(Resource::Handle(HandleOp::ReleaseMany)));
    let total = if is_many { (count as i32).max(0) as u64 } else { 1 };
    if total > MAX_HANDLES {
        if !has_returned {
            process.lose(Loss::Calls);
        }
        return;
    }
    let part = HandlesPassed {
        now: process.now(),
        array: call.subject,
        probe: call.probe.to_bits(),
        has_returned: has_returned.into(),
        ..HandlesPassed::default()
    };
    repeat(total as u32, step, &mut Sending { process, call, total, part });
}
