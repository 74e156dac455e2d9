//! What each traced call means, as a table of named properties. Both engines and the tracer go by it.

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

/// The operation of a traced function. Each variant shows the arguments that matter. Their order means nothing.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
pub enum Op {
    /// `f(size)`
    Malloc,
    /// `f(count, size)`
    Calloc,
    /// `f(alignment, size)`
    Memalign,
    /// `f(&block, alignment, size)`
    PosixMemalign,
    /// `f(block, size)`
    Realloc,
    /// `f(block, count, size)`
    Reallocarray,
    /// `f(size)`, which may throw.
    New,
    /// `f(block)`
    Free,
    /// The iteration function.
    Iteration,
    /// `MPI_Init` and its kin.
    MpiInit,
    /// `MPI_Finalize`
    MpiFinalize,
    /// `MPI_Session_finalize`
    SessionFinalize,
    /// `exit`
    BeginExit,
    /// `pthread_exit`
    QuitThread,
    /// `_exit`, in which `exit` ends too.
    Exit,
    /// `sigaction`, in which `signal` ends too.
    SignalAction,
    /// `mprotect`.
    Protect,
    /// `pkey_mprotect`.
    ProtectWithKey,
    /// `madvise`.
    Advise,
    /// `prctl`.
    ProcessControl,
    /// `syscall(number, ...)`, while mappings are not tracked.
    UntrackedSyscall,
    /// What the loader calls to tell a debugger of new libraries.
    LoaderNotice,
    /// `f(hint, size)`
    Mmap,
    /// `f(address, size, new_size)`
    Mremap,
    /// `f(segment)`
    Shmat,
    /// `f(address, size)`
    Munmap,
    /// `f(address)`
    Shmdt,
    /// `syscall(number, ...)`, by which MPI libraries map memory once they have overwritten `mmap` and its kin.
    Syscall,
    /// `f(&thread, attributes)`
    ThreadCreate,
    /// `f(thread)`, by which `pthread_create` prepares the new thread's variables before that can run.
    ThreadPrepare,
    /// `f(thread)`
    ThreadJoin,
    /// `f(thread)`
    ThreadDetach,
    /// What glibc calls as each thread ends.
    ThreadExit,
    /// `f(..., &request)`
    MakeRequest,
    /// `f(&request)`
    ReleaseRequest,
    /// `f(count, requests)`
    ReleaseRequests,
    /// `f(..., &handle)`, for any other kind of MPI's handles.
    MakeObject,
    /// `f(..., &handle, &request)`
    MakeObjectAndRequest,
    /// `f(datatype, lengths..., arrays...)`, whose last array takes handles.
    MakeObjects,
    /// `f(&handle)`
    FreeObject,
    /// An instruction of Python's interpreter that calls `mmap`.
    MapArena,
    /// One that calls `munmap`, or jumps to it.
    UnmapArena,
    /// `f(code)`, which frees one of Python's code objects.
    FreeCode,
    /// `f(thread, frame)`, the evaluator, which before Python 3.11 is called for each frame.
    Evaluate,
    /// The place in the evaluator at which, from then on, each frame starts or resumes.
    Resume,
}

/// The properties of an [`Op`].
#[derive(Clone, Copy)]
pub struct Meaning {
    /// What it does.
    pub effect: Effect,
    /// How the probes see it end.
    pub exit: Exit,
    /// It takes something, which is charged to its stack.
    pub has_site: bool,
}

/// What a call does. An engine matches on this with no wildcard, so that a new effect cannot go unhandled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Hands out a heap block.
    Allocate(Allocation),
    /// Takes back the heap block in its first argument.
    Free,
    /// Starts an iteration.
    StartIteration,
    /// Makes the process a rank.
    StartMpi,
    /// Ends the observed window.
    CloseWindow,
    /// Does the same, if it ends MPI's last session.
    EndSession,
    /// Runs the process's destructors, and then ends it.
    BeginExit,
    /// Ends the calling thread, which may be the main one.
    QuitThread,
    /// Ends the process.
    EndProcess,
    /// May give a signal a handler, or take it away. Only the preload engine needs to know.
    ChangeSignals,
    /// May forbid what the preload library relies on.
    Restrict,
    /// Tells that the list of libraries has changed.
    ChangeLibraries,
    /// Takes or gives back something that is not a heap block.
    Track(Resource),
    /// Tells something of Python's interpreter.
    Python(PythonOp),
}

/// What Python's interpreter is seen to do. Each is the [`Op`] of its name.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are described there")]
pub enum PythonOp {
    MapArena,
    UnmapArena,
    FreeCode,
    Evaluate,
    Resume,
}

/// How an allocating function is called, and how it answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Allocation {
    /// Which arguments give the size.
    pub size: Size,
    /// Its first argument is a block to be resized, or null.
    pub resizes: bool,
    /// It returns 0 and stores the block through its first argument. Any other returns the block.
    pub answers_through_pointer: bool,
    /// It throws where others would return null.
    pub throws: bool,
}

/// The arguments that give a request's size.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Size {
    First,
    Second,
    Third,
    FirstTimesSecond,
    SecondTimesThird,
}

/// What can be tracked beside the heap, with what a call does to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    /// Mappings, by a function that does one thing.
    Mapping(MappingOp),
    /// Mappings, if the first argument is the number of a system call that makes or ends them.
    MappingByNumber,
    /// Threads.
    Thread(ThreadOp),
    /// MPI's handles.
    Handle(HandleOp),
}

/// What is done to mappings. Each is the system call of its name.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum MappingOp {
    Mmap,
    Mremap,
    Shmat,
    Munmap,
    Shmdt,
}

/// What is done to a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum ThreadOp {
    Create,
    Prepare,
    Join,
    Detach,
    Exit,
}

/// What is done to handles. The probe says which argument points to them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HandleOp {
    /// Stores a new one, and returns 0.
    Make,
    /// The same, and stores a request through the next argument.
    MakeWithRequest,
    /// Overwrites entries of an array with new ones.
    MakeMany,
    /// Frees one.
    Free,
    /// Overwrites one if it frees it.
    Release,
    /// Overwrites those that it frees, of as many as its first argument says.
    ReleaseMany,
}

/// How the probes see the end of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// Its entry tells all.
    Unwatched,
    /// By a return probe.
    ReturnProbe,
    /// At its `ret` instructions. A return probe would break a throw, or a switch of stacks.
    RetInstructions,
    /// At the instruction after the one that makes the call.
    NextInstruction,
}

impl Op {
    /// Whether a thread may pause for a scan once this has given it `block`. After a `realloc` it may not: the variable that holds
    /// the block still has its old address.
    #[inline(always)]
    pub fn may_pause_with(self, block: u64) -> bool {
        block != 0 && !matches!(self, Self::Realloc | Self::Reallocarray)
    }

    /// Its row of the table.
    #[inline(always)]
    pub const fn meaning(self) -> Meaning {
        use Effect::{Allocate, Python, Track};
        use Exit::{NextInstruction, RetInstructions, ReturnProbe, Unwatched};
        use Resource::{Handle, Mapping, MappingByNumber, Thread};

        const PLAIN: Allocation =
            Allocation { size: Size::First, resizes: false, answers_through_pointer: false, throws: false };
        match self {
            Self::Malloc => takes(Allocate(PLAIN), ReturnProbe),
            Self::Calloc => takes(Allocate(Allocation { size: Size::FirstTimesSecond, ..PLAIN }), ReturnProbe),
            Self::Memalign => takes(Allocate(Allocation { size: Size::Second, ..PLAIN }), ReturnProbe),
            Self::PosixMemalign => {
                takes(Allocate(Allocation { size: Size::Third, answers_through_pointer: true, ..PLAIN }), ReturnProbe)
            }
            Self::Realloc => takes(Allocate(Allocation { size: Size::Second, resizes: true, ..PLAIN }), ReturnProbe),
            Self::Reallocarray => {
                takes(Allocate(Allocation { size: Size::SecondTimesThird, resizes: true, ..PLAIN }), ReturnProbe)
            }
            Self::New => takes(Allocate(Allocation { throws: true, ..PLAIN }), RetInstructions),
            Self::Free => tells(Effect::Free, Unwatched),

            Self::Iteration => tells(Effect::StartIteration, Unwatched),
            Self::MpiInit => tells(Effect::StartMpi, Unwatched),
            Self::MpiFinalize => tells(Effect::CloseWindow, Unwatched),
            Self::SessionFinalize => tells(Effect::EndSession, Unwatched),
            Self::BeginExit => tells(Effect::BeginExit, Unwatched),
            Self::QuitThread => tells(Effect::QuitThread, Unwatched),
            Self::Exit => tells(Effect::EndProcess, Unwatched),
            Self::SignalAction => tells(Effect::ChangeSignals, Unwatched),
            Self::Protect | Self::ProtectWithKey | Self::Advise | Self::ProcessControl | Self::UntrackedSyscall => {
                tells(Effect::Restrict, Unwatched)
            }
            Self::LoaderNotice => tells(Effect::ChangeLibraries, Unwatched),

            Self::Mmap => takes(Track(Mapping(MappingOp::Mmap)), ReturnProbe),
            Self::Mremap => takes(Track(Mapping(MappingOp::Mremap)), ReturnProbe),
            Self::Shmat => takes(Track(Mapping(MappingOp::Shmat)), ReturnProbe),
            Self::Munmap => tells(Track(Mapping(MappingOp::Munmap)), Unwatched),
            Self::Shmdt => tells(Track(Mapping(MappingOp::Shmdt)), Unwatched),
            Self::Syscall => takes(Track(MappingByNumber), RetInstructions),

            // What is tracked by default has no return probe: a join can be cancelled, and an error handler can throw.
            Self::ThreadCreate => takes(Track(Thread(ThreadOp::Create)), RetInstructions),
            Self::ThreadPrepare => tells(Track(Thread(ThreadOp::Prepare)), Unwatched),
            Self::ThreadJoin => tells(Track(Thread(ThreadOp::Join)), RetInstructions),
            Self::ThreadDetach => tells(Track(Thread(ThreadOp::Detach)), Unwatched),
            Self::ThreadExit => tells(Track(Thread(ThreadOp::Exit)), Unwatched),

            Self::MakeObject => takes(Track(Handle(HandleOp::Make)), RetInstructions),
            Self::MakeObjectAndRequest => takes(Track(Handle(HandleOp::MakeWithRequest)), RetInstructions),
            Self::MakeObjects => takes(Track(Handle(HandleOp::MakeMany)), RetInstructions),
            Self::FreeObject => tells(Track(Handle(HandleOp::Free)), Unwatched),

            // These often end by jumping through a pointer, to a `ret` that cannot be found.
            Self::MakeRequest => takes(Track(Handle(HandleOp::Make)), ReturnProbe),
            Self::ReleaseRequest => tells(Track(Handle(HandleOp::Release)), ReturnProbe),
            Self::ReleaseRequests => tells(Track(Handle(HandleOp::ReleaseMany)), ReturnProbe),

            Self::MapArena => takes(Python(PythonOp::MapArena), NextInstruction),
            Self::UnmapArena => tells(Python(PythonOp::UnmapArena), Unwatched),
            Self::FreeCode => tells(Python(PythonOp::FreeCode), Unwatched),
            Self::Evaluate => tells(Python(PythonOp::Evaluate), Unwatched),
            Self::Resume => tells(Python(PythonOp::Resume), Unwatched),
        }
    }
}

/// A call that has a site.
#[inline(always)]
const fn takes(effect: Effect, exit: Exit) -> Meaning {
    Meaning { effect, exit, has_site: true }
}

/// A call that has none.
#[inline(always)]
const fn tells(effect: Effect, exit: Exit) -> Meaning {
    Meaning { effect, exit, has_site: false }
}

impl Effect {
    /// Whether it hands out heap blocks.
    #[inline(always)]
    pub const fn allocates(self) -> bool {
        matches!(self, Self::Allocate(_))
    }

    /// Whether it hands out heap blocks or takes them back.
    #[inline(always)]
    pub const fn is_heap(self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free)
    }

    /// Whether it hands out MPI's handles.
    #[inline(always)]
    pub const fn makes_handles(self) -> bool {
        matches!(self, Self::Track(Resource::Handle(HandleOp::Make | HandleOp::MakeWithRequest | HandleOp::MakeMany)))
    }

    /// Whether it is the start or the end of one of Python's arenas.
    pub const fn is_arena(self) -> bool {
        matches!(self, Self::Python(PythonOp::MapArena | PythonOp::UnmapArena))
    }

    /// Whether it is the start of any Python function.
    pub const fn enters_python(self) -> bool {
        matches!(self, Self::Python(PythonOp::Evaluate | PythonOp::Resume))
    }

    /// Whether it throws when it has no block to hand out.
    #[inline(always)]
    pub const fn throws(self) -> bool {
        matches!(self, Self::Allocate(Allocation { throws: true, .. }))
    }
}
