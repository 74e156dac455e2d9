//! The records of version 1. Fields are stored by position and the types are released, so nothing here may change.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One entry of a process's file. Modules, frames and sites are numbered from 0 within it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Record<'a> {
    /// Who the process is.
    Identity(Box<Identity>),
    /// An executable or library.
    Module { number: u32, path: Cow<'a, str> },
    /// An instruction of a module, with its functions from the innermost inlined one outwards.
    Frame {
        number: u32,
        module: u32,
        offset: u32,
        #[serde(borrow)]
        symbols: Vec<Symbol<'a>>,
    },
    /// A call stack that took memory or another resource by calling `allocator`, first seen at `born`.
    Site {
        number: u32,
        id: u64,
        kind: Kind,
        #[serde(borrow)]
        allocator: Cow<'a, str>,
        frames: Vec<u32>,
        end: StackEnd,
        born: Moment,
    },
    /// What a site held at a boundary. It holds the same at each later one, until the next reading.
    Reading { site: u32, reading: Reading },
    /// A site's counters so far. They replace any earlier ones.
    Totals { site: u32, totals: Totals },
    /// A site asked for a much larger block than before.
    Grew { site: u32, size: u64 },
    /// `count` more requests for `size` bytes failed.
    Failed { site: u32, size: u64, count: u64 },
    /// The process's counters so far. They replace any earlier ones.
    Progress(Progress),
    /// A reading of the kernel's accounts.
    Memory(Box<MemorySample>),
    /// The mappings that the process shares most memory through. They replace any earlier ones.
    Shared(Vec<SharedMapping>),
    /// Something that the reader should be told.
    Note(Note),
    /// The last record.
    End(Ending),
}

/// A function and a line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Symbol<'a> {
    /// As the linker spells it.
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    /// The source file's path. Empty if unknown.
    #[serde(borrow)]
    pub file: Cow<'a, str>,
    /// Zero if unknown.
    pub line: u32,
}

/// Who a process is, and how it was traced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The same for all files of one job.
    pub job: u32,
    /// The host's name.
    pub host: String,
    /// As the tracer saw it.
    pub pid: u32,
    /// Milliseconds since the host booted, when tracing of this program began.
    pub started: u64,
    /// The executable's path.
    pub executable: String,
    /// What the launcher's environment says.
    pub rank: Option<RankClaim>,
    /// A shell or a launcher, whose allocations are not traced.
    pub is_launcher: bool,
    /// It was running before tracing began.
    pub attached: bool,
    /// The engine.
    pub engine: Engine,
    /// The function that starts an iteration, if one was named.
    pub iteration_function: Option<String>,
    /// The mean bytes between samples, or zero if every block is counted.
    pub sample: u64,
    /// What one probe costs on this host, in nanoseconds.
    pub probe_nanos: u32,
    /// The kinds that were tracked beside the heap.
    pub tracked: Vec<String>,
    /// The host's memory in bytes.
    pub host_memory: u64,
}

/// A rank, as a launcher's environment gives it. Wrappers and helpers inherit it too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankClaim {
    /// The launcher's name.
    pub launcher: String,
    /// The rank.
    pub rank: u32,
    /// The number of ranks, if the launcher says.
    pub size: Option<u32>,
    /// Tells apart the worlds of one job, which each count from 0.
    pub world: u32,
}

/// How allocations are seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// By probes in the kernel.
    #[default]
    Ebpf,
    /// By a library in the process.
    Preload,
}

/// What a site takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the names are those of the report")]
pub enum Kind {
    #[default]
    Heap,
    Mmap,
    Thread,
    MpiRequest,
    MpiComm,
    MpiGroup,
    MpiDatatype,
    MpiWin,
    MpiFile,
    MpiInfo,
    MpiOp,
}

impl Kind {
    /// Whether it is measured in bytes, and not only counted.
    pub fn has_size(self) -> bool {
        matches!(self, Self::Heap | Self::Mmap)
    }

    /// Its name in JSON and in baselines, and what several of it are called.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Heap => ("heap", "blocks"),
            Self::Mmap => ("mmap", "mappings"),
            Self::Thread => ("thread", "threads"),
            Self::MpiRequest => ("mpi-request", "requests"),
            Self::MpiComm => ("mpi-comm", "communicators"),
            Self::MpiGroup => ("mpi-group", "groups"),
            Self::MpiDatatype => ("mpi-datatype", "datatypes"),
            Self::MpiWin => ("mpi-win", "windows"),
            Self::MpiFile => ("mpi-file", "files"),
            Self::MpiInfo => ("mpi-info", "infos"),
            Self::MpiOp => ("mpi-op", "ops"),
        }
    }
}

/// How a stack's walk ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StackEnd {
    /// At the thread's first function.
    Complete,
    /// At the most frames that are kept.
    TooDeep,
    /// At code that could not be unwound.
    #[default]
    Broken,
}

/// A value of a process's clock. All ticks come before all iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Moment {
    /// Hundredths of a second since the start.
    Tick(u64),
    /// The number of an iteration, from 1. As a boundary, the entry to it.
    Iteration(u64),
}

impl Default for Moment {
    fn default() -> Self {
        Self::Tick(0)
    }
}

/// What a site held at a boundary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// The boundary.
    pub at: Moment,
    /// Live bytes.
    pub bytes: u64,
    /// Live blocks.
    pub blocks: u64,
    /// The fewest live bytes since the boundary before.
    pub floor: u64,
}

/// A site's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// What is live now, as the reading that it will be at the next boundary after the site's last call.
    pub live: Reading,
    /// The most bytes live at once.
    pub peak_bytes: u64,
    /// The bytes live when the process's heap was at its highest.
    pub at_heap_peak: u64,
    /// Blocks ever allocated.
    pub allocations: u64,
    /// Bytes ever allocated.
    pub allocated_bytes: u64,
    /// The smallest request.
    pub smallest: u64,
    /// Of the live threads, those that have ended and were neither joined nor detached.
    pub ended: u64,
}

/// A process's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The length of the observed window so far.
    pub ticks: u64,
    /// Iterations begun.
    pub iterations: u64,
    /// The tick at which the first iteration was noticed.
    pub first_iteration_tick: u64,
    /// The most heap bytes live at once.
    pub peak_heap: u64,
    /// The kernel's high-water mark of resident memory.
    pub peak_rss: u64,
    /// Events lost to a full ring, a full table of blocks, a full table of sites, and calls that could not be paired.
    pub lost: [u64; 4],
    /// It has called `MPI_Init`.
    pub in_mpi: bool,
    /// It has entered `MPI_Finalize`.
    pub finalized: bool,
}

/// The kernel's accounts of a process, in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MemorySample {
    /// Milliseconds since the host booted.
    pub uptime: u64,
    /// The process's clock.
    pub at: Moment,
    /// Live heap, by the ledger.
    pub heap: u64,
    /// Resident memory.
    pub rss: u64,
    /// Resident memory, with each shared page divided among its users.
    pub pss: u64,
    /// Resident memory that no other process shares.
    pub uss: u64,
    /// Swapped out.
    pub swap: u64,
    /// In huge pages of either kind.
    pub huge: u64,
    /// What the resident memory is. Read less often than the rest.
    pub regions: Option<Regions>,
    /// The process's control group.
    pub cgroup: Option<Cgroup>,
}

/// Resident bytes by kind of mapping.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Regions {
    /// The main heap and glibc's arenas.
    pub arenas: u64,
    /// Other private anonymous memory, which includes very large heap blocks.
    pub anonymous: u64,
    /// Shared mappings.
    pub shared: u64,
    /// Private mappings of files.
    pub files: u64,
    /// Stacks.
    pub stacks: u64,
    /// Live heap in blocks so large that the allocator probably maps each by itself.
    pub large_blocks: u64,
}

/// A memory control group.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cgroup {
    /// Bytes charged to it.
    pub usage: u64,
    /// The lowest limit on it or above it.
    pub limit: Option<u64>,
    /// Processes that the OOM killer has ended in it since tracing began.
    pub oom_kills: u64,
}

/// Mappings of one name whose pages other processes use too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedMapping {
    /// A path, or a description.
    pub name: String,
    /// Resident bytes.
    pub rss: u64,
    /// This process's share of them.
    pub pss: u64,
}

/// Something that the reader should be told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// What it is about.
    pub topic: Topic,
    /// A sentence or two.
    pub text: String,
}

/// What a [`Note`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    /// The ledger is whole, but there is something to know.
    Advice,
    /// The iteration function did not work. That matters only for the job's main processes.
    Iteration,
    /// Something is missing from the ledger.
    Gap,
}

/// How tracing of a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited with this status.
    Exited(i32),
    /// This signal killed it.
    Killed(i32),
    /// It ended, and the kernel would not say how.
    Gone,
    /// It was still running.
    Left,
}
