//! The traced calls that a thread is inside, which pair each return with its entry.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_task;
use aya_ebpf::macros::btf_map;
use tracer_common::calls::{Effect, Exit, Resource};
use tracer_common::interpreter::Offsets;
use tracer_common::kernel::{THREAD_BYTES, ThreadHead};
use tracer_common::ledger::Request;
use tracer_common::probe::{Phase, Probe};
use tracer_common::python::{Entry, Walk};
use tracer_common::resources::Given;
use tracer_common::tally::{Loss, Process};

use crate::arch::is_trampoline;
use crate::memory::read;
use crate::stack_copy::StackCopy;
use crate::{maps, tasks};

/// The deepest nest in practice is an MPI call, within it another, and under that `realloc`, `malloc` and `mmap`.
const NEST: u64 = 7;

/// An allocator that calls itself does so from nearer than this. A signal handler runs further down the stack,
/// beyond the red zone and the saved registers, and its allocations are its own.
const NESTED_BYTES: u64 = 1024;

#[repr(C)]
pub struct Call {
    pub probe: Probe,
    /// Not zero if the call is part of the work of the one around it.
    pub ignored: u32,
    /// The stack pointer on entry, where the return address lies.
    pub sp: u64,
    pub return_address: u64,
    /// For the allocator, only its subject is kept.
    pub given: Given,
    /// For the allocator.
    pub request: Request,
}

/// Where a call that has returned came from.
pub struct Caller {
    pub probe: Probe,
    /// The stack pointer on entry to the call.
    pub sp: u64,
    pub return_address: u64,
    pub bp: u64,
}

/// What the loops over Python's frames work on. In a map it takes no stack, and the verifier knows none of its values.
#[repr(C)]
pub struct PythonScratch {
    pub offsets: Offsets,
    /// The thread's id, as its process knows it.
    pub id: u64,
    /// The next state to look at, in the search for the thread's own.
    pub state: u64,
    /// The thread's innermost frame, or zero.
    pub frame: u64,
    pub walk: Walk,
    pub entry: Entry,
}

#[repr(C)]
pub struct Thread {
    pub head: ThreadHead,
    depth: u64,
    calls: [Call; NEST as usize],
    pub stack: StackCopy,
    pub python: PythonScratch,
    /// The hash of the native frames that would be shown beside Python's. Zero if the stack can have none of those.
    pub hash_beside_python: u64,
    /// The size of the arena that Python is mapping, or zero.
    pub arena_bytes: u64,
    /// The thread that its running call of `pthread_create` has prepared, or zero.
    pub prepared: u64,
}

// If the two differ, the compiler says what the size is.
const _: [(); THREAD_BYTES] = [(); size_of::<Thread>()];

/// By thread id. Entries of threads that have ended are pushed out. User space sets its size.
#[btf_map]
static THREADS: LruHashMap<u32, Thread, 1024> = LruHashMap::new();

/// Says that the calling thread no longer waits for a scan.
#[inline(always)]
pub fn end_pause() {
    if let Some(thread) = THREADS.get_ptr(bpf_get_current_pid_tgid() as u32) {
        // SAFETY: the entry stays for as long as the program runs, and only a word in it is touched.
        unsafe { (*thread).head.registers.is_paused.set(0) };
    }
}

/// Runs `work` on the calling thread's entry, which no other thread uses. Returns what that does, or zero if there is no room.
///
/// # Safety
/// No other call of this may be running in the same probe. A thread's probes do not nest.
#[inline(always)]
pub unsafe fn with_current(process: &Process, work: impl FnOnce(&mut Thread) -> u64) -> u64 {
    let id = bpf_get_current_pid_tgid() as u32;
    let found = THREADS.get_ptr_mut(id).or_else(|| {
        // SAFETY: all zeroes is a thread with no calls, and the zeroes are never written.
        _ = THREADS.insert(id, unsafe { &*maps::zeroed::<Thread>()? }, BPF_NOEXIST.into());
        THREADS.get_ptr_mut(id)
    });
    let Some(found) = found else {
        process.lose(Loss::Calls);
        return 0;
    };
    // SAFETY: the entry stays for as long as the program runs, and the caller has no other reference to it.
    let thread = unsafe { &mut *found };
    thread.join_ledger(process.tag.get());
    work(thread)
}

impl Call {
    #[inline(always)]
    fn ends_at_ret(&self) -> bool {
        self.probe.exit() == Exit::RetInstructions
    }

    /// Whether a call of `probe` inside this one, with the stack pointer at `sp`, is only part of this one's work.
    #[inline(always)]
    fn includes(&self, probe: Probe, sp: u64) -> bool {
        match probe.effect() {
            Effect::Allocate(_) => self.probe.effect().allocates() && self.sp.wrapping_sub(sp) < NESTED_BYTES,
            Effect::Track(Resource::Mapping(_) | Resource::MappingByNumber) => self.probe.effect().allocates(),
            effect => effect.makes_handles() && self.probe.effect().makes_handles(),
        }
    }

    /// Whether the call is still running when its thread enters another with the stack pointer at `sp`.
    /// `longjmp` and exceptions leave calls without a return.
    #[inline(always)]
    fn encloses(&self, sp: u64) -> bool {
        let word = read(self.sp);
        if self.ends_at_ret() {
            // At the same depth, `new` has thrown or has jumped to another function, which takes its place.
            self.sp > sp && word == self.return_address
        } else {
            // At the same depth it has jumped, perhaps to its own start: so does the first `malloc` before glibc 2.34.
            self.sp >= sp && is_trampoline(word)
        }
    }
}

impl Thread {
    /// Forgets the calls of an earlier program, or of an earlier thread that had this one's id.
    #[inline(always)]
    fn join_ledger(&mut self, tag: u64) {
        if self.head.tag.get() != tag {
            self.head.tag.set(tag);
            // SAFETY: it has no preconditions.
            self.head.id.set(tasks::id_of(unsafe { bpf_get_current_task() }));
            self.depth = 0;
            self.arena_bytes = 0;
        }
    }

    /// The call at `index`, which is below [`NEST`].
    #[inline(always)]
    pub fn call(&self, index: u64) -> &Call {
        &self.calls[bounded(index)]
    }

    /// Makes the new thread the subject of the `pthread_create` at `index`. Only another C library prepares none.
    #[inline(never)]
    pub fn name_new_thread(&mut self, index: u64) {
        let (prepared, given) = (core::mem::take(&mut self.prepared), &mut self.calls[bounded(index)].given);
        given.subject = if prepared == 0 { read(given.subject) } else { prepared };
    }

    #[inline(always)]
    fn top(&self) -> Option<&Call> {
        // Read afresh, so that the verifier does not follow each possible depth as a case of its own.
        // SAFETY: it is a reference.
        let depth = unsafe { (&raw const self.depth).read_volatile() };
        (depth != 0).then(|| self.call(depth - 1))
    }

    /// Forgets the innermost call, which will never return. For one that ends at a `ret` that is an exception, and nothing is lost.
    #[inline(always)]
    fn abandon(&mut self, process: &Process) {
        if self.top().is_some_and(|call| !call.ends_at_ret() && call.ignored == 0) {
            process.lose(Loss::Calls);
        }
        self.depth -= 1;
    }

    /// The room for a call inside all those that are running, and its index.
    #[inline(always)]
    pub fn next_call(&mut self, process: &Process) -> Option<(u64, &mut Call)> {
        if self.depth >= NEST {
            process.lose(Loss::Calls);
            return None;
        }
        Some((self.depth, &mut self.calls[bounded(self.depth)]))
    }

    #[inline(always)]
    pub fn push(&mut self, process: &Process, probe: Probe, sp: u64) -> Option<&mut Call> {
        for _ in 0..2 {
            match self.top() {
                Some(call) if !call.encloses(sp) => self.abandon(process),
                _ => break,
            }
        }
        let ignored = self.top().is_some_and(|outer| outer.includes(probe, sp));
        let (index, _) = self.next_call(process)?;
        self.depth += 1;
        let call = &mut self.calls[bounded(index)];
        call.probe = probe;
        call.ignored = ignored.into();
        call.sp = sp;
        call.return_address = read(sp);
        Some(call)
    }

    /// Ends the call that was entered with the stack pointer at `sp`, and returns its index.
    #[inline(always)]
    pub fn pop(&mut self, process: &Process, probe: Probe, sp: u64) -> Option<u64> {
        let returned = probe.phase() == Phase::Returned;
        if returned && self.top().is_some_and(|call| call.sp < sp) {
            self.abandon(process);
        }
        if self.top().is_some_and(|call| call.sp == sp && returned != call.ends_at_ret()) {
            self.depth -= 1;
            return Some(self.depth);
        }
        // Other functions share `new`'s last instructions, and an attach can come in the middle of a call.
        if returned && process.holds.get() != 0 {
            process.lose(Loss::Calls);
        }
        None
    }

    /// The return address that a return probe has replaced at `sp`, or zero.
    #[inline(always)]
    pub fn replaced_return_address(&self, sp: u64) -> u64 {
        let found =
            (0..NEST).take_while(|&index| index < self.depth).map(|index| self.call(index)).find(|call| call.sp == sp);
        found.map_or(0, |call| call.return_address)
    }
}

/// Clamps an index in a way that LLVM cannot remove as needless: the verifier does not know that it is.
#[inline(always)]
fn bounded(index: u64) -> usize {
    core::hint::black_box(index).min(NEST - 1) as usize
}
