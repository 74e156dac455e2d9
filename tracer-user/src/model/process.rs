//! A process: who it is, how far it got, and all that was recorded of it.

use serde::Serialize;

use super::{
    Clock, Kind, Loss, MILLIS_PER_TICK, MemorySample, ModuleCode, Moment, Rhythm, Scans, SharedMapping, Sites, Track,
    last_part,
};

/// All that is known of one process.
#[derive(Debug, Default)]
pub struct Process {
    /// The name of its file.
    pub name: String,
    pub(crate) header: Header,
    /// Who it is.
    pub identity: Identity,
    /// The process's last counters.
    pub(crate) progress: Progress,
    /// `None` if the file ends early.
    pub(crate) ending: Option<Ending>,
    /// The places at which it allocated.
    pub sites: Sites,
    pub(crate) rhythm: Rhythm,
    pub(crate) scans: Scans,
    /// Those that are in its stacks, in no order.
    pub(crate) modules: Vec<ModuleCode>,
    /// The kernel's accounts, in order.
    pub(crate) memory: Vec<MemorySample>,
    /// The mappings that it shares most memory through.
    pub(crate) shared: Vec<SharedMapping>,
    /// What the tracer and the reader have to say about it.
    pub(crate) notes: Vec<Note>,
    pub(crate) unread: Unread,
    /// Some of its file could not be used, so its stacks may have holes.
    pub(crate) is_damaged: bool,
    /// The pids of processes whose files must be beside this one.
    pub(crate) children: Vec<u32>,
    /// The resident bytes of leakrank's own tables inside the process, which `memory` leaves out.
    pub(crate) tracer_memory: u64,
    /// How long it took traced, in percent of untraced, when the tracer last measured that. Zero if it never did.
    pub(crate) slowdown_percent: u32,
}

impl Process {
    /// A file that holds nothing yet, and so has the rules of version 1.
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), header: Header::of_version_1(name), ..Self::default() }
    }

    /// Puts a file whose named function ran only a few times on the time clock. `None` if it has no readings by time.
    pub(crate) fn by_time(&self) -> Option<Self> {
        if self.rhythm.timed.is_empty() || self.progress.iterations > tracer_common::clock::EARLY_ITERATIONS {
            return None;
        }
        let in_time = |sample: &MemorySample| {
            let tick = sample.uptime.saturating_sub(self.identity.started) / MILLIS_PER_TICK;
            MemorySample { at: sample.at.min(Moment::Tick(tick)), ..*sample }
        };
        Some(Self {
            header: self.header.clone(),
            identity: self.identity.clone(),
            progress: self.progress,
            ending: self.ending,
            sites: self.sites.by_time(&self.rhythm.timed),
            rhythm: Rhythm { beats: self.rhythm.beats.clone(), idle: self.rhythm.idle.clone(), ..Rhythm::default() },
            memory: self.memory.iter().map(in_time).collect(),
            ..Self::named(&self.name)
        })
    }
}

/// Who a process is, and how it was traced.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The same for all files of one job.
    pub(crate) job: u32,
    /// The host's name.
    pub host: String,
    /// As the tracer saw it.
    pub pid: u32,
    /// Milliseconds since the host booted, when tracing of this program began.
    pub(crate) started: u64,
    /// The executable's path.
    pub executable: String,
    /// What the launcher's environment says.
    pub rank: Option<RankClaim>,
    /// A shell or a launcher, whose allocations are not traced.
    pub(crate) is_launcher: bool,
    /// It was running before tracing began.
    pub(crate) attached: bool,
    /// The engine.
    pub(crate) engine: Engine,
    /// The function that starts an iteration, if one was named.
    pub(crate) iteration_function: Option<String>,
    /// The mean bytes between samples, or zero if every block is counted.
    pub(crate) sample: u64,
    /// What one probe costs on this host, in nanoseconds.
    pub(crate) probe_nanos: u32,
    /// The kinds that were tracked beside the heap.
    pub(crate) tracked: Vec<Track>,
    /// The host's memory in bytes.
    pub(crate) host_memory: u64,
}

impl Identity {
    /// The executable's file name.
    pub(crate) fn program(&self) -> &str {
        last_part(&self.executable)
    }

    /// Whether the sites of `kind` were looked for.
    pub(crate) fn tracks(&self, kind: Kind) -> bool {
        kind == Kind::Heap || self.tracked.iter().any(|track| track.covers(kind))
    }
}

/// A rank, as a launcher's environment gives it. Wrappers and helpers inherit it too.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// By probes in the kernel.
    #[default]
    Ebpf,
    /// By a library in the process.
    Preload,
}

/// Who wrote a file, and by which rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The version of leakrank.
    pub writer: Option<String>,
    pub architecture: String,
    pub clock: Clock,
    /// Stacks were cut after this many frames.
    pub max_depth: u32,
    pub tracer: Tracer,
    pub parent_pid: Option<u32>,
    /// When the tracer started, in milliseconds since 1970.
    pub unix_millis: Option<u64>,
}

impl Header {
    /// What version 1 left unsaid, for the file called `name`. It also stands in for a header that damage has taken.
    fn of_version_1(name: &str) -> Self {
        // A tracer's files share all of their name but the last part.
        let tracer = name.rsplit_once('-').map_or("", |(tracer, _)| tracer);
        Self {
            writer: None,
            architecture: "x86_64".to_owned(),
            clock: Clock { tick_micros: 10_000, exact_steps: 1024 },
            max_depth: 256,
            tracer: Tracer(xxhash_rust::xxh3::xxh3_64(tracer.as_bytes())),
            parent_pid: None,
            unix_millis: None,
        }
    }
}

impl Default for Header {
    fn default() -> Self {
        Self::of_version_1("")
    }
}

/// Tells the files of one tracer from those of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tracer(pub u64);

/// What a newer leakrank wrote, and this one does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unread {
    /// Records that may be skipped, and were.
    pub records: u64,
    /// Reading stopped at a record that may not be.
    pub stopped: bool,
}

/// A process's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// Events that are missing from the ledger, by [`Loss`].
    pub lost: [u64; Loss::ALL.len()],
    /// It has called `MPI_Init`.
    pub in_mpi: bool,
    /// It has entered `MPI_Finalize`.
    pub finalized: bool,
}

impl Progress {
    pub fn lost_to(&self, cause: Loss) -> u64 {
        self.lost[cause as usize]
    }
}

/// Something that the reader should be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What it is about.
    pub topic: Topic,
    /// A sentence or two.
    pub text: String,
}

/// What a [`Note`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The ledger is whole, but there is something to know.
    Advice,
    /// The iteration function did not work. That matters only for the job's main processes.
    Iteration,
    /// Something is missing from the ledger.
    Gap,
}

/// How tracing of a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
