//! A whole job, judged.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::memory::Footprint;
use super::origin::is_users;
use super::verdict::Wording;
use super::{Judgement, Origin, Owner, Shape, Verdict, Window};
use crate::recording::{
    Boundaries, Ending, Frame, Header, Identity, Module, Note, Progress, Stack, TICKS_PER_SECOND, Unread, demangle,
};

/// How to judge.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The master's rank, if it is not 0.
    pub master: Option<u32>,
    /// Iterations to set aside at the start, or seconds on the time clock.
    pub warmup: Option<f64>,
    /// The bytes that the job may use on one host, in place of the cgroup's limit or the host's memory.
    pub memory_limit: Option<u64>,
}

/// What a process is to the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The master rank or, outside a parallel job, the main process.
    Master,
    /// Any other rank, or a forked copy of the main process.
    Worker,
    /// A launcher, a shell or a helper.
    #[default]
    Other,
}

/// One process of a job.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Member {
    /// The name of its file.
    pub file: String,
    /// Who it is.
    pub identity: Identity,
    /// Its rank, if it is one and not just a wrapper or helper of one.
    pub rank: Option<u32>,
    /// What it is to the job.
    pub role: Role,
    /// Its last counters.
    pub progress: Progress,
    /// `None` if its file ends early.
    pub ending: Option<Ending>,
    /// The part of its run that was judged.
    pub window: Window,
    /// Heap blocks that it allocated.
    pub allocations: u64,
    /// Heap bytes live at the end of the window.
    pub live_heap: u64,
    /// Allocations whose stack is not whole.
    pub truncated_stacks: u64,
    /// Its live heap over the window, thinned to a few points.
    pub(crate) heap_curve: super::Series,
    pub(crate) header: Header,
    pub(crate) unread: Unread,
    pub(crate) notes: Vec<Note>,
    pub(crate) footprint: Footprint,
}

impl Member {
    /// `rank 3`, or `python3 (pid 4711)`.
    pub fn label(&self) -> String {
        self.rank.map_or_else(
            || format!("{} (pid {})", self.identity.program(), self.identity.pid),
            |rank| format!("rank {rank}"),
        )
    }

    /// The length of its observed window.
    pub(crate) fn seconds(&self) -> f64 {
        self.progress.ticks as f64 / TICKS_PER_SECOND as f64
    }

    /// The steps of its clock at which its sites were read.
    pub(crate) fn boundaries(&self) -> Boundaries {
        self.header.clock.boundaries(self.window.is_time)
    }

    /// Events that are missing from its ledger.
    pub fn lost_events(&self) -> u64 {
        self.progress.lost.iter().sum()
    }

    /// How many iterations or ticks pass in a second.
    pub fn pace(&self) -> f64 {
        let ticks_per_second = TICKS_PER_SECOND as f64;
        let ticks = self.progress.ticks.saturating_sub(self.progress.first_iteration_tick).max(1);
        if self.window.is_time {
            ticks_per_second
        } else {
            self.progress.iterations as f64 * ticks_per_second / ticks as f64
        }
    }

    /// Turns growth for each step of its clock into growth for each iteration or, on the time clock, each second.
    pub fn shown_rate(&self, per_step: f64) -> f64 {
        if self.window.is_time { per_step * self.pace() } else { per_step }
    }
}

/// One site in one process. A job can have millions, so what most do not need is in [`Detail`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// An index into [`Job::processes`].
    pub process: u32,
    /// What its series looks like.
    pub shape: Shape,
    /// It was still being called in the last quarter of the window.
    pub(crate) is_busy: bool,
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
    pub(super) worst: usize,
}

impl Site {
    /// The entry that gives it its verdict.
    pub fn worst(&self) -> &Entry {
        &self.entries[self.worst]
    }

    /// An amount summed over its processes.
    pub fn total(&self, amount: impl Fn(&Entry) -> u64) -> u64 {
        self.entries.iter().map(amount).fold(0, u64::saturating_add)
    }

    /// An entry's growth for each step, in bytes or, for a kind with no size, in blocks.
    pub fn rate(&self, entry: &Entry) -> f64 {
        if self.stack.kind.has_size() { entry.detail().byte_rate } else { entry.detail().block_rate }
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

    /// The MPI function that it passes through.
    pub fn mpi_call(&self) -> Option<Cow<'_, str>> {
        let direct = self.stack.allocator.starts_with("PMPI_").then(|| demangle(&self.stack.allocator, false).into());
        direct.or_else(|| self.origin.mpi_call.map(|index| self.stack.frames[index].name()))
    }

    /// The names by which it is known across builds and MPI libraries: the MPI call, and the user's functions.
    pub fn signature(&self) -> Vec<String> {
        let frames = &self.stack.frames[self.origin.user.unwrap_or(0)..];
        let is_installed = frames.first().is_some_and(|first| !is_users(first));
        let kept = frames.iter().filter(|frame| {
            is_users(frame)
                || (is_installed && super::origin::owner_of(frame) != Owner::Runtime)
                || self.origin.user.is_none()
        });
        let names = kept.map(|frame| frame.function.as_deref().unwrap_or(frame.module()).to_owned());
        let mut names: Vec<String> = self.mpi_call().map(Cow::into_owned).into_iter().chain(names).collect();
        // A baseline holds them as lines of text, in which `# ` starts a comment.
        names.iter_mut().for_each(|name| *name = crate::units::printable(name.trim()).replace("# ", "#_"));
        names.dedup();
        // What calls `main` belongs to the C library, even where that is linked in.
        names.truncate(names.iter().position(|name| name == "main").map_or(usize::MAX, |main| main + 1));
        names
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

/// A recording, judged.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Job {
    /// Ranks in order, and then the rest.
    pub processes: Vec<Member>,
    /// The worst first.
    pub sites: Vec<Site>,
    /// The largest first.
    pub failures: Vec<Failure>,
    /// False if any event was lost, any rank is missing, or any file ends early.
    pub complete: bool,
    /// What the recording lacks, and what else the reader should know.
    pub warnings: Vec<String>,
    /// The executables and libraries that are in any stack.
    pub(crate) modules: BTreeSet<Module>,
    pub(crate) settings: Settings,
}

impl Job {
    /// The indexes of the processes that `test` accepts.
    pub(crate) fn processes_where(&self, test: impl Fn(&Member) -> bool) -> Vec<u32> {
        (0..).zip(&self.processes).filter(|(_, member)| test(member)).map(|(index, _)| index).collect()
    }

    /// The process that an entry belongs to.
    pub fn member(&self, entry: &Entry) -> &Member {
        &self.processes[entry.process as usize]
    }

    /// The master and the workers.
    pub fn main_processes(&self) -> impl Iterator<Item = &Member> {
        self.processes.iter().filter(|member| member.role != Role::Other)
    }

    /// Whether no allocation at all was seen, in which case nothing can be said of leaks.
    pub fn is_empty(&self) -> bool {
        self.processes.iter().all(|member| member.allocations == 0)
    }

    /// Whether any main process ran too briefly to show a trend.
    pub fn is_short(&self) -> bool {
        let mut main = self.main_processes().peekable();
        // A serial program's forked copies may be short-lived, however long it runs itself.
        main.peek().is_none()
            || main.any(|member| member.window.is_short() && (member.rank.is_some() || member.role == Role::Master))
    }

    pub(crate) fn wording(&self, site: &Site, entry: &Entry, is_counted: bool) -> Wording {
        let (window, kind) = (self.member(entry).window, site.stack.kind);
        Wording {
            is_time: window.is_time,
            counted: (is_counted || !kind.has_size()).then_some(kind.words().1),
            window: (window.start, window.end),
        }
    }

    /// One sentence of evidence for a site's verdict.
    pub fn reason(&self, site: &Site) -> String {
        let (entry, detail) = (site.worst(), site.worst().detail());
        let (member, wording) = (self.member(entry), self.wording(site, entry, detail.is_counted));
        let (live, peak) = if wording.counted.is_some() {
            (entry.live_blocks, entry.allocations)
        } else {
            (entry.live_bytes, entry.peak_bytes)
        };
        let needs = Some(detail.judgement.needs)
            .filter(|&needs| needs != 0)
            .unwrap_or(4 * member.window.end)
            .max(if member.window.is_time { 500 } else { 100 });
        let sentence =
            wording.reason(&Judgement { shape: entry.shape, needs, ..detail.judgement }, live as f64, peak as f64);
        let place = if self.processes.iter().filter(|other| other.allocations != 0).nth(1).is_some() {
            format!("On {} it", member.label())
        } else {
            "It".to_owned()
        };
        format!("{place} {sentence}{}.", if member.identity.sample == 0 { "" } else { " (estimated from samples)" })
    }

    /// `ranks 1-3`, or the programs' names, for these indexes into [`Job::processes`].
    pub fn describe(&self, processes: impl IntoIterator<Item = u32>) -> String {
        let mut processes: Vec<u32> = processes.into_iter().collect();
        processes.sort_unstable();
        processes.dedup();
        let (ranked, others): (Vec<&Member>, Vec<_>) =
            processes.iter().map(|&index| &self.processes[index as usize]).partition(|member| member.rank.is_some());
        let mut ranks: Vec<u32> = ranked.iter().filter_map(|member| member.rank).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let ranks = (!ranks.is_empty())
            .then(|| format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, crate::units::ranks(&ranks)));
        let others = others.first().map(|first| match others.len() {
            1 => first.label(),
            count => format!("{} and {} more", first.label(), count - 1),
        });
        ranks.into_iter().chain(others).collect::<Vec<_>>().join(" and ")
    }
}
