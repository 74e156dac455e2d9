//! What a file holds, whichever version it has.
//!
//! The released types can gain no field and no variant. So all that is new goes here, where it is private, and a
//! [`Process`] is made from a [`ProcessFile`] only for the library's users.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{
    Beat, Clock, Ending, Identity, Kind, MILLIS_PER_TICK, MemorySample, Moment, Note, Process, Progress, Reading,
    Rhythm, Scan, Scans, SharedMapping, SiteScan, Sites, Skipped, StackEnd, Symbol, Totals,
};

/// One process's file, read.
#[derive(Debug, Default)]
pub struct ProcessFile {
    /// The file's name.
    pub name: String,
    pub header: Header,
    pub identity: Identity,
    /// The process's last counters.
    pub progress: Progress,
    /// `None` if the file ends early.
    pub ending: Option<Ending>,
    pub sites: Sites,
    pub rhythm: Rhythm,
    pub scans: Scans,
    /// Those that are in its stacks, in no order.
    pub modules: Vec<ModuleCode>,
    /// The kernel's accounts, in order.
    pub memory: Vec<MemorySample>,
    /// One for each of `memory`, or fewer.
    pub cpu_times: Vec<Option<CpuTime>>,
    /// The mappings that it shares most memory through.
    pub shared: Vec<SharedMapping>,
    /// What the tracer and the reader have to say about it.
    pub notes: Vec<Note>,
    pub unread: Unread,
    /// The pids of processes whose files must be beside this one.
    pub children: Vec<u32>,
    /// The resident bytes of leakrank's own tables inside the process, which `memory` leaves out.
    pub tracer_memory: u64,
    /// How long it took traced, in percent of untraced, when the tracer last measured that. Zero if it never did.
    pub slowdown_percent: u32,
}

impl ProcessFile {
    /// A file that holds nothing yet, and so has the rules of version 1.
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), header: Header::of_version_1(name), ..Self::default() }
    }

    /// Puts a file whose named function ran only a few times on the time clock. `None` if it has no readings by time.
    pub fn by_time(&self) -> Option<Self> {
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

    pub fn from_released(process: Process) -> Self {
        let Process { file, identity, progress, ending, sites, memory, shared, notes } = process;
        let sites = Sites::from_histories(sites);
        Self { identity, progress, ending, sites, memory, shared, notes, ..Self::named(&file) }
    }

    pub fn into_released(self) -> Process {
        let Self { name, identity, progress, ending, sites, memory, shared, notes, .. } = self;
        Process { file: name, identity, progress, ending, sites: sites.to_histories(), memory, shared, notes }
    }
}

/// What all of a process's threads have used so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user_millis: u64,
    pub system_millis: u64,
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

/// An executable or library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Module {
    pub path: String,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// The same for every copy of one build. Version 1 has none, which is zero.
    pub build_hash: u64,
    /// `None` for a source file, and where the tracer did not look.
    pub facts: Option<ModuleFacts>,
}

/// What a module's file says of whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleFacts {
    /// As in `libstore.so.1`: it is made to be installed, and used by many programs.
    pub has_versioned_soname: bool,
    /// It defines `PMPI_Init`.
    pub has_mpi: bool,
    /// It lies in a conda environment.
    pub is_in_environment: bool,
}

/// A module, and what one process's frames in it have in common.
#[derive(Debug)]
pub struct ModuleCode {
    pub module: Module,
    /// Of its functions, those inlined from headers aside.
    pub source_directories: BTreeSet<String>,
    /// The offsets of the frames that have no source line, and whether each has a name.
    pub without_line: BTreeMap<u32, bool>,
}

/// The functions at instructions, by the hash of their build and by their offset.
pub type AddedNames = BTreeMap<u64, BTreeMap<u32, Vec<Symbol<'static>>>>;

/// An instruction, wherever and whenever its module was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// The tracer's number for the module, or zero for none.
    pub module: u32,
    /// As the module's own headers count addresses.
    pub offset: u32,
}

/// Most sites have so few that they need no allocation.
pub type OwnFrames = smallvec::SmallVec<[Address; 6]>;

/// A site, as a tracer first meets it.
pub struct NewSite {
    pub number: u32,
    pub kind: Kind,
    /// The function that it calls, as the linker spells it.
    pub allocator: &'static str,
    /// Innermost first. Outside them it has the outermost `shared_frames` of the site before it.
    pub own_frames: OwnFrames,
    pub shared_frames: usize,
    /// Some of its frames are Python's.
    pub has_python: bool,
    pub end: StackEnd,
    pub born: Moment,
}

/// News of a process, or of one of its sites by that site's number.
pub enum Update {
    /// What a site held at a boundary.
    Reading { site: u32, reading: Reading },
    /// What a site held at a tick within the first few iterations.
    TimedReading { site: u32, reading: Reading },
    /// A site's counters, which replace any earlier ones, and the tick by which it had last allocated, or zero.
    Totals { site: u32, totals: Totals, last_allocation: u64 },
    /// A watched site allocates again.
    Beat { site: u32, beat: Beat },
    /// The process used no CPU time through these ticks. It replaces an earlier stretch with the same start.
    Idle(Range<u64>),
    /// A site asked for a much larger block than before.
    LargerRequest { site: u32, size: u64 },
    /// `count` more requests for `size` bytes failed.
    FailedRequests { site: u32, size: u64, count: u64 },
    /// The process's counters, which replace any earlier ones.
    Progress(Progress),
    /// A reading of the kernel's accounts.
    Memory { sample: Box<MemorySample>, cpu: Option<CpuTime> },
    /// The mappings that it shares most memory through, which replace any earlier ones.
    SharedMappings(Vec<SharedMapping>),
    /// A pointer scan. The writer takes each site that has a live block, and the reader gives those that have changed.
    Scan { scan: Scan, sites: Vec<(u32, SiteScan)> },
    /// A scan was due, and was not made.
    SkippedScan(Skipped),
    /// The pids of more processes whose files must be beside this one.
    Children(Vec<u32>),
    /// The resident bytes of leakrank's own tables inside the process.
    TracerMemory(u64),
    /// The tracer has measured how much it slows the process.
    Slowdown { percent: u32 },
    /// Something that the user should be told.
    Note(Note),
    /// The last news.
    End(Ending),
}

impl Update {
    /// The site that it is about.
    pub(super) fn site(&self) -> Option<u32> {
        match *self {
            Self::Reading { site, .. }
            | Self::TimedReading { site, .. }
            | Self::Totals { site, .. }
            | Self::Beat { site, .. }
            | Self::LargerRequest { site, .. }
            | Self::FailedRequests { site, .. } => Some(site),
            Self::Idle(_)
            | Self::Progress(_)
            | Self::Memory { .. }
            | Self::SharedMappings(_)
            | Self::Scan { .. }
            | Self::SkippedScan(_)
            | Self::Children(_)
            | Self::TracerMemory(_)
            | Self::Slowdown { .. }
            | Self::Note(_)
            | Self::End(_) => None,
        }
    }
}

/// Why events are missing from a ledger. The numbers are places in [`Progress::lost`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    RingFull = 0,
    BlocksFull = 1,
    SitesFull = 2,
    UnpairedCalls = 3,
}

impl Loss {
    pub const ALL: [Self; 4] = [Self::RingFull, Self::BlocksFull, Self::SitesFull, Self::UnpairedCalls];
}

impl Progress {
    pub(crate) fn lost_to(&self, cause: Loss) -> u64 {
        self.lost[cause as usize]
    }

    pub(crate) fn set_lost(&mut self, cause: Loss, events: u64) {
        self.lost[cause as usize] = events;
    }
}

/// What can be tracked beside the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    MpiHandles,
    /// Those of MPI's handles that are seldom made, and that hold much.
    MpiObjects,
    Threads,
    Mmap,
}

impl Track {
    const ALL: [Self; 4] = [Self::MpiHandles, Self::MpiObjects, Self::Threads, Self::Mmap];

    /// Its name for `--track`, and in [`Identity::tracked`].
    pub fn name(self) -> &'static str {
        match self {
            Self::MpiHandles => "mpi-handles",
            Self::MpiObjects => "mpi-objects",
            Self::Threads => "threads",
            Self::Mmap => "mmap",
        }
    }

    /// Whether it shows the sites of `kind`.
    pub fn covers(self, kind: Kind) -> bool {
        match kind {
            Kind::Heap => false,
            Kind::Mmap => self == Self::Mmap,
            Kind::Thread => self == Self::Threads,
            Kind::MpiComm | Kind::MpiGroup | Kind::MpiDatatype | Kind::MpiWin | Kind::MpiFile => {
                matches!(self, Self::MpiHandles | Self::MpiObjects)
            }
            Kind::MpiRequest | Kind::MpiInfo | Kind::MpiOp => self == Self::MpiHandles,
        }
    }
}

impl Kind {
    /// Whether it is one of MPI's handles.
    pub(crate) fn is_mpis(self) -> bool {
        Track::MpiHandles.covers(self)
    }
}

impl Identity {
    /// Whether the sites of `kind` were looked for.
    pub(crate) fn tracks(&self, kind: Kind) -> bool {
        let is_named = |track: &Track| self.tracked.iter().any(|name| name == track.name());
        kind == Kind::Heap || Track::ALL.iter().any(|track| track.covers(kind) && is_named(track))
    }
}
