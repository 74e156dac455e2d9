//! What an engine tells of calls for mappings, threads and MPI handles. They are few, so the tracer keeps the accounts.

use crate::arch::{THREAD_ATTRIBUTE_FLAGS, mapping_call};
use crate::calls::{Effect, HandleOp, Resource, ThreadOp};
use crate::events::{
    HandleFreed, HandleMade, MappingCall, ThreadDetached, ThreadExiting, ThreadJoined, ThreadStarted, ThreadStarting,
};
use crate::probe::Probe;
use crate::tally::{Context, Loss};

/// The longest array of handles that is read.
const MAX_HANDLES: u64 = 1 << 20;

/// An engine's view of the program's memory. What cannot be read is zero.
pub trait Memory: Context + Sized {
    /// The 8 bytes at `address`.
    fn word(&self, address: u64) -> u64;
    /// The 4 bytes there.
    fn half_word(&self, address: u64) -> u64;

    /// The handle there, in a library like that of `probe`.
    #[inline(always)]
    fn handle(&self, probe: Probe, address: u64) -> u64 {
        if probe.is_narrow() { self.half_word(address) } else { self.word(address) }
    }
}

/// What the end of a call needs of its arguments.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Given {
    /// The argument through which the result comes back, or that names what the call is about. Before the end of a
    /// `pthread_create`, the engine puts here the thread that it has seen [prepared](ThreadOp::Prepare).
    pub subject: u64,
    /// The first three, unless [`Given::take`] says otherwise.
    pub arguments: [u64; 3],
}

/// Handles a call whose end is not watched. `in_thread` is an address on the thread's stack, or else its `pthread_t`.
#[inline(always)]
pub fn notice(engine: &impl Memory, probe: Probe, arguments: [u64; 3], in_thread: u64) {
    let Effect::Track(resource) = probe.effect() else { return };
    let now = engine.process().now();
    match resource {
        Resource::Mapping(op) => _ = engine.send(MappingCall { now, site: 0, op: op as u64, arguments, result: 0 }),
        Resource::Thread(ThreadOp::Detach) => _ = engine.send(ThreadDetached { now, thread: arguments[0] }),
        Resource::Thread(ThreadOp::Exit) => _ = engine.send(ThreadExiting { now, in_thread }),
        Resource::Handle(HandleOp::Free) => {
            let handle = engine.handle(probe, arguments[0]);
            engine.send(HandleFreed { now, handle, probe: probe.to_bits(), unused: 0 });
        }
        Resource::MappingByNumber
        | Resource::Thread(ThreadOp::Create | ThreadOp::Prepare | ThreadOp::Join)
        | Resource::Handle(
            HandleOp::Make | HandleOp::MakeWithRequest | HandleOp::MakeMany | HandleOp::Release | HandleOp::ReleaseMany,
        ) => {}
    }
}

impl Given {
    /// Handles the start of any other call. `argument` gives each by its number, from 0.
    #[inline(always)]
    pub fn take(&mut self, engine: &impl Memory, probe: Probe, argument: impl Fn(u8) -> u64) {
        let Effect::Track(resource) = probe.effect() else { return };
        self.subject = argument(probe.argument());
        self.arguments = [argument(0), argument(1), argument(2)];
        match resource {
            Resource::MappingByNumber => self.arguments = [argument(1), argument(2), argument(3)],
            // Whether it starts detached. Once the thread runs, it may free all that the arguments point to.
            Resource::Thread(ThreadOp::Create) => {
                self.arguments[1] = engine.half_word(argument(1).wrapping_add(THREAD_ATTRIBUTE_FLAGS)) & 1;
                engine.send(ThreadStarting { now: engine.process().now() });
            }
            // Where the request goes.
            Resource::Handle(HandleOp::MakeWithRequest) => self.arguments[0] = argument(probe.argument() + 1),
            // The array's length. After the datatype come the lengths of all arrays, and then the arrays, this one last.
            Resource::Handle(HandleOp::MakeMany) => self.arguments[0] = argument(probe.argument() / 2),
            // The handle as it was.
            Resource::Handle(HandleOp::Release) => self.arguments[0] = engine.handle(probe, self.subject),
            Resource::Mapping(_)
            | Resource::Thread(ThreadOp::Prepare | ThreadOp::Join | ThreadOp::Detach | ThreadOp::Exit)
            | Resource::Handle(HandleOp::Make | HandleOp::Free | HandleOp::ReleaseMany) => {}
        }
    }

    /// How many handles at `subject` the engine must send as [`HandlesPassed`](crate::events::HandlesPassed), both before
    /// the call and after it.
    #[inline(always)]
    pub fn handles_to_send(&self, engine: &impl Memory, probe: Probe) -> u32 {
        let has_array =
            matches!(probe.effect(), Effect::Track(Resource::Handle(HandleOp::MakeMany | HandleOp::ReleaseMany)));
        let count = if has_array { (self.arguments[0] as i32).max(0) as u64 } else { 0 };
        if count > MAX_HANDLES {
            engine.process().lose(Loss::Calls);
            return 0;
        }
        count as u32
    }

    /// Handles the end of the call.
    #[inline(always)]
    pub fn finish(&self, engine: &impl Memory, probe: Probe, result: u64, site: u64) {
        let Effect::Track(resource) = probe.effect() else { return };
        let (Self { subject, arguments }, now) = (*self, engine.process().now());
        let succeeded = result as u32 == 0;
        match resource {
            Resource::Mapping(op) => _ = engine.send(MappingCall { now, site, op: op as u64, arguments, result }),
            Resource::MappingByNumber => {
                if let Some(op) = mapping_call(subject) {
                    engine.send(MappingCall { now, site, op: op as u64, arguments, result });
                }
            }
            Resource::Thread(ThreadOp::Create) => {
                let (thread, is_detached) = (if succeeded { subject } else { 0 }, arguments[1]);
                engine.send(ThreadStarted { now, site, thread, is_detached });
            }
            Resource::Thread(ThreadOp::Join) if succeeded => _ = engine.send(ThreadJoined { now, thread: subject }),
            Resource::Handle(op @ (HandleOp::Make | HandleOp::MakeWithRequest)) if succeeded => {
                let handle = engine.handle(probe, subject);
                let request = if op == HandleOp::MakeWithRequest { engine.handle(probe, arguments[0]) } else { 0 };
                engine.send(HandleMade { now, site, handle, request, probe: probe.to_bits(), unused: 0 });
            }
            Resource::Handle(HandleOp::Release) => {
                if engine.handle(probe, subject) != arguments[0] {
                    engine.send(HandleFreed { now, handle: arguments[0], probe: probe.to_bits(), unused: 0 });
                }
            }
            Resource::Thread(ThreadOp::Prepare | ThreadOp::Join | ThreadOp::Detach | ThreadOp::Exit)
            | Resource::Handle(
                HandleOp::Make
                | HandleOp::MakeWithRequest
                | HandleOp::MakeMany
                | HandleOp::Free
                | HandleOp::ReleaseMany,
            ) => {}
        }
    }
}
