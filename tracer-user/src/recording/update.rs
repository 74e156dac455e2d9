//! What a tracer tells the writer of a file, and what a reader finds there.

use std::ops::Range;

use crate::model::{
    Address, Beat, Ending, Kind, MemorySample, Moment, Note, Progress, Reading, SharedMapping, Skipped, StackEnd,
    Totals,
};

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
    /// A site's counters, which replace any earlier ones.
    Totals { site: u32, totals: Totals },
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
    Memory(Box<MemorySample>),
    /// The mappings that it shares most memory through, which replace any earlier ones.
    SharedMappings(Vec<SharedMapping>),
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
            | Self::Memory(_)
            | Self::SharedMappings(_)
            | Self::SkippedScan(_)
            | Self::Children(_)
            | Self::TracerMemory(_)
            | Self::Slowdown { .. }
            | Self::Note(_)
            | Self::End(_) => None,
        }
    }
}
