//! One site of a judged job, in each of its processes.

use std::borrow::Cow;
use std::sync::Arc;

use super::fate::{Fate, Scanned};
use super::origin::{Origin, is_program_entry};
use super::owners::{Owner, Owners};
use super::scripts::package;
use crate::analysis::judge::{Axis, Judged, Pattern, Steps, Trend};
use crate::analysis::{Judgement, Shape, Verdict};
use crate::recording::{Amount, Frame, Stack, demangle};

/// One site in one process. A job can have millions, so what most do not need is in [`Detail`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// An index into [`Job::processes`].
    pub process: u32,
    /// What its series looks like.
    pub shape: Shape,
    /// Bytes live at the end of the window.
    pub live_bytes: u64,
    /// Blocks live at the end of the window.
    pub live_blocks: u64,
    /// The most bytes live at once.
    pub peak_bytes: u64,
    /// The bytes live when the process's heap was at its highest.
    pub at_heap_peak: u64,
    /// Blocks ever allocated.
    pub allocations: u64,
    /// Bytes ever allocated.
    pub allocated_bytes: u64,
    pub(super) detail: Option<Box<Detail>>,
    pub(super) scanned: Option<Box<Scanned>>,
}

/// What is known of a site that changed during the window.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Detail {
    /// The evidence.
    pub judgement: Judgement,
    /// The evidence is in blocks, and not in bytes.
    pub is_counted: bool,
    /// Growth in bytes for each iteration or tick.
    pub byte_rate: f64,
    /// Growth in blocks for each iteration or tick.
    pub block_rate: f64,
    /// Bytes gained from the first boundary to the last.
    pub growth: u64,
    /// The series at even distances over the window. Empty for a small site that does not grow.
    pub curve: Vec<f64>,
    /// The sizes of a buffer that grew by doubling.
    pub sizes: Vec<u64>,
    /// Of the live threads, those that have ended and were neither joined nor detached.
    pub ended: u64,
    /// For a leak that shutdown freed: what it held when the loop ended.
    pub(super) before_shutdown: Option<Amount>,
    pub(super) course: Course,
}

/// What a site did in one phase.
#[derive(Clone, Debug, Default)]
pub(crate) struct Course {
    /// In repetitions, or else on the process's own clock.
    pub trend: Trend,
    /// An index into its process's phases.
    pub phase: usize,
    /// The trend is that of its sum with its twins.
    pub has_twins: bool,
    /// It grew in this phase, and not in the one that followed.
    pub has_ended: bool,
    /// It is a backlog, which grew until another rank's work ended.
    pub ended_with_sender: bool,
    /// An earlier phase in which it did grow, where it does not in this one.
    pub earlier: Option<Box<Self>>,
}

impl Course {
    pub(super) fn new(judged: &Judged, phase: usize, axis: &Axis) -> Self {
        let trend = if axis.steps == Steps::Repetitions { judged.trend } else { judged.trend.in_ticks(axis) };
        Self { trend, phase, has_twins: judged.has_twins, ..Self::default() }
    }
}

impl Entry {
    /// The site's verdict in this process.
    pub fn verdict(&self) -> Verdict {
        self.shape.verdict()
    }

    /// Its details, which are all zero for a site that never changed.
    pub fn detail(&self) -> &Detail {
        static NONE: std::sync::LazyLock<Detail> = std::sync::LazyLock::new(Detail::default);
        self.detail.as_deref().unwrap_or(&NONE)
    }

    /// What is live at the end or, for a leak that shutdown freed, what was when the loop ended.
    pub(crate) fn kept(&self) -> Amount {
        self.detail().before_shutdown.unwrap_or(Amount { bytes: self.live_bytes, blocks: self.live_blocks })
    }

    /// `None` for a site that never changed.
    pub(crate) fn course(&self) -> Option<&Course> {
        self.detail.as_ref().map(|detail| &detail.course)
    }

    pub(super) fn trend(&self) -> Trend {
        if let Some(course) = self.course() {
            return course.trend;
        }
        // Only a series that never changed has no details.
        Trend::of(match self.shape {
            Shape::Flat => Pattern::Flat { held: 0.0 },
            Shape::Short => Pattern::Short,
            Shape::Afterwards => Pattern::Afterwards,
            _ => Pattern::Empty,
        })
    }
}

/// One call stack, in all the processes that have it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Site {
    /// The stack.
    pub stack: Arc<Stack>,
    /// Whose it is.
    pub origin: Origin,
    /// The worst of its processes' verdicts.
    pub verdict: Verdict,
    /// In the order of the processes. Never empty.
    pub entries: Vec<Entry>,
    /// The name of the suppression that hides it.
    pub suppressed_by: Option<String>,
    /// A suppression matches it whose `match-leak-kinds` take in lost blocks.
    pub(crate) is_loss_suppressed: bool,
    pub(crate) owners: Arc<Owners>,
    pub(super) worst: u32,
    pub(super) pool_fate: Option<Box<Fate>>,
}

impl Site {
    /// The entry that gives it its verdict.
    pub fn worst(&self) -> &Entry {
        &self.entries[self.worst as usize]
    }

    pub(crate) fn entry_in(&self, process: u32) -> Option<&Entry> {
        self.entries.binary_search_by_key(&process, |entry| entry.process).ok().map(|index| &self.entries[index])
    }

    /// An amount summed over its processes.
    pub fn total(&self, amount: impl Fn(&Entry) -> u64) -> u64 {
        self.entries.iter().map(amount).fold(0, u64::saturating_add)
    }

    /// An entry's growth for each step, in bytes or, for a kind with no size, in blocks.
    pub fn rate(&self, entry: &Entry) -> f64 {
        if self.stack.kind.has_size() { entry.detail().byte_rate } else { entry.detail().block_rate }
    }

    /// What an entry has [kept](Entry::kept), in bytes or, for a kind with no size, in blocks.
    pub(crate) fn kept(&self, entry: &Entry) -> u64 {
        if self.stack.kind.has_size() { entry.kept().bytes } else { entry.kept().blocks }
    }

    /// The frame that called the allocator, wrappers aside.
    pub fn caller(&self) -> Option<&Frame> {
        self.stack.frames.get(self.origin.caller).map(|frame| &**frame)
    }

    /// The user's nearest frame.
    pub fn user_frame(&self) -> Option<&Frame> {
        self.origin.user.map(|index| &*self.stack.frames[index])
    }

    /// The frame that names it: the user's nearest, or else the caller.
    pub(crate) fn place(&self) -> Option<&Frame> {
        self.origin.place(&self.stack)
    }

    /// The frames that lead to its place, without the start-up code beneath every program.
    pub(crate) fn callers_of_place(&self) -> impl Iterator<Item = &Frame> {
        let outer = self.stack.frames.iter().skip(self.origin.user.unwrap_or(self.origin.caller) + 1);
        let is_python = self.place().is_some_and(Frame::is_python);
        let helps =
            move |frame: &&Frame| self.owners.of(frame) != Owner::Runtime && (frame.function.is_some() || !is_python);
        outer.map(|frame| &**frame).filter(helps).filter(|frame| !is_program_entry(frame))
    }

    /// The innermost Python package below the user's line: the one that allocated, or that called the library which did.
    pub(crate) fn package(&self) -> Option<&str> {
        let inner = &self.stack.frames[..self.origin.user.filter(|_| self.stack.has_python())?];
        let among =
            |owner: Owner| inner.iter().filter(|frame| self.owners.of(frame) == owner).find_map(|frame| package(frame));
        among(Owner::Library).or_else(|| among(Owner::Runtime))
    }

    /// The MPI function that it passes through.
    pub fn mpi_call(&self) -> Option<Cow<'_, str>> {
        let direct = self.stack.allocator.starts_with("PMPI").then(|| demangle(&self.stack.allocator, false).into());
        direct.or_else(|| self.origin.mpi_call.map(|index| self.stack.frames[index].name()))
    }
}

/// Requests of one size that failed at one site.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// An index into [`Job::processes`].
    pub process: u32,
    /// The bytes asked for.
    pub size: u64,
    /// How often.
    pub count: u64,
    /// Where.
    pub stack: Arc<Stack>,
    /// Whose code that is.
    pub origin: Origin,
}
