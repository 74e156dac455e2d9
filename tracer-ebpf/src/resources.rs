//! Mappings, threads and MPI handles. Their calls are few, so they are passed on and user space keeps the books.

use tracer_common::arch::MAPPING_CALLS;
use tracer_common::event::{Event, Kind, WORDS};
use tracer_common::probe::{Probe, op};
use tracer_common::tally::{Context as _, Loss, Process};

use crate::calls::Call;
use crate::stack::{CONTINUE, STOP, repeat};
use crate::store::Tables;
use crate::x86_64::{Registers, read, read_as};

/// The longest array of requests that is read.
const MAX_HANDLES: u64 = 1 << 20;

/// In glibc's `pthread_attr_t`, the offset of the flags, whose lowest bit asks for a detached thread.
const ATTRIBUTE_FLAGS: u64 = 8;

#[inline(always)]
fn send(process: &Process, probe: Probe, site: u64, words: [u64; 5]) {
    let mut event = Event::new(Kind::Call, process.tag.get(), site, [process.now(), words[0], words[1], words[2]]);
    (event.detail, event.words[4], event.words[5]) = (probe.0, words[3], words[4]);
    Tables::of(process).send(&event);
}

#[inline(always)]
fn handle(probe: Probe, address: u64) -> u64 {
    if probe.is_narrow() { read_as::<u32>(address) } else { read(address) }
}

#[inline(always)]
pub fn is_mapping_call(number: u64) -> bool {
    MAPPING_CALLS.map(|call| call.0).into_iter().any(|known| known == number)
}

#[inline(never)]
pub fn notice(process: &Process, registers: &Registers, probe: Probe) {
    let (sp, argument) = (registers.sp(), registers.argument(0));
    let first = if probe.op() == op::THREAD_END { sp } else { argument };
    send(process, probe, 0, [first, registers.argument(1), 0, 0, 0]);
}

#[inline(never)]
pub fn enter(process: &Process, registers: &Registers, call: &mut Call) {
    call.pointer = registers.argument(call.probe.argument());
    (call.request.address, call.request.size) = (registers.argument(1), registers.argument(2));
    match call.probe.op() {
        op::SYSCALL => call.request.old.size = registers.argument(3),
        op::SPAWN => send(process, call.probe, 0, [0; 5]),
        op::RELEASE | op::RELEASE_MANY => {
            let many = (registers.argument(0) as i32).max(0) as u64;
            call.request.size = if call.probe.op() == op::RELEASE { 1 } else { many };
            if call.request.size > MAX_HANDLES {
                call.request.size = 0;
                process.lose(Loss::Calls);
            }
            send_handles(process, call, Kind::HandlesBefore);
        }
        _ => {}
    }
}

#[inline(never)]
pub fn leave(process: &Process, call: &Call, result: u64, site: u64) {
    let (probe, second, third) = (call.probe, call.request.address, call.request.size);
    let succeeded = result as u32 == 0;
    let words = match probe.op() {
        op::MAP => [result, call.pointer, second, third, 0],
        op::SYSCALL => [result, second, third, call.request.old.size, call.pointer],
        op::SPAWN if succeeded => [read(call.pointer), read_as::<u32>(second + ATTRIBUTE_FLAGS) & 1, 1, 0, 0],
        op::SPAWN => [0, 0, 1, 0, 0],
        op::MAKE if succeeded => [handle(probe, call.pointer), 0, 0, 0, 0],
        op::JOIN if succeeded => [call.pointer, 0, 0, 0, 0],
        op::RELEASE | op::RELEASE_MANY => return send_handles(process, call, Kind::HandlesAfter),
        _ => return,
    };
    send(process, probe, site, words);
}

struct Handles<'a> {
    process: &'a Process,
    call: &'a Call,
    event: Event,
}

/// Sends the handles that `call` was given. Word 0 of each event is the clock, and word 1 the probe.
#[inline(never)]
fn send_handles(process: &Process, call: &Call, kind: Kind) {
    const PER_EVENT: u32 = WORDS as u32 - 2;
    extern "C" fn step(index: u64, state: &mut Handles) -> u64 {
        let (index, probe) = (index as u32, state.call.probe);
        let position = core::hint::black_box(index % PER_EVENT);
        let width = if probe.is_narrow() { 4 } else { 8 };
        let Some(word) = state.event.words.get_mut(2 + position as usize) else { return STOP };
        *word = handle(probe, state.call.pointer + u64::from(index) * width);
        (state.event.detail, state.event.count) = (index - position, position as u16 + 1);
        if position == PER_EVENT - 1 || u64::from(index) + 1 == state.call.request.size {
            Tables::of(state.process).send(&state.event);
        }
        CONTINUE
    }
    // The array's address tells apart the calls that are under way, on any thread and at any depth.
    let event = Event::new(kind, process.tag.get(), call.pointer, [process.now(), call.probe.0.into(), 0, 0]);
    repeat(call.request.size as u32, step, &mut Handles { process, call, event });
}
