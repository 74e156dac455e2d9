//! One site, with its stack and its figures in each process.

use std::borrow::Cow;

use serde::Serialize;

use crate::analysis::judge::Reach;
use crate::analysis::{self, Job, Owner, Verdict};
use crate::model::{self, Holder, Kind, RootKind, Stack, StackEnd, demangle};
use crate::output::wording::advice;

/// A site's id. It is the same across ranks, hosts, engines and runs of one build.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SiteId(#[cfg_attr(test, schemars(pattern("^[0-9a-f]{16}$")))] String);

impl SiteId {
    pub fn of(stack: &Stack) -> Self {
        Self(format!("{:016x}", stack.id))
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Site<'a> {
    id: SiteId,
    kind: Kind,
    verdict: Verdict,
    /// One sentence of evidence for the verdict.
    reason: String,
    owner: Owner,
    allocator: String,
    mpi_call: Option<Cow<'a, str>>,
    /// The index in the stack of the user's nearest frame.
    user_frame: Option<usize>,
    /// The innermost Python package, or else module of the standard library, below the user's line.
    package: Option<&'a str>,
    /// Its figures come from samples, or from Python's arenas.
    estimated: bool,
    advice: Option<String>,
    /// Where nine tenths of the growth is, or of a pool's blocks. Null if no pointer scan tells.
    reach: Option<Reach>,
    /// Null unless `reach` is held or mixed.
    held_by: Option<HeldBy<'a>>,
    suppressed_by: Option<&'a str>,
    /// Innermost first, with inlined functions expanded.
    stack: Vec<Frame<'a>>,
    stack_complete: bool,
    #[cfg_attr(test, schemars(length(min = 1)))]
    per_process: Vec<Entry>,
}

impl<'a> Site<'a> {
    pub fn of(job: &Job, site: &'a analysis::Site) -> Self {
        Self {
            id: SiteId::of(&site.stack),
            kind: site.stack.kind,
            verdict: site.verdict,
            reason: job.reason(site),
            owner: site.origin.owner,
            allocator: demangle(site.stack.allocator().name(), false),
            mpi_call: site.mpi_call(),
            user_frame: site.origin.user,
            package: site.package(),
            estimated: site.stack.takes_arenas() || job.member(site.worst()).identity.sample != 0,
            advice: advice(job, site),
            reach: site.fate().map(|fate| fate.reach),
            held_by: HeldBy::of(site),
            suppressed_by: site.suppressed_by.as_ref().map(|name| name.as_str()),
            stack: Frame::all_of(&site.stack),
            stack_complete: site.stack.end == StackEnd::Complete,
            per_process: site.entries.iter().map(|entry| Entry::of(job, site, entry)).collect(),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HeldBy<'a> {
    root: RootKind,
    /// The variable, for a stack the function, and for a mapping its file, or `[Python objects]`.
    name: Option<String>,
    module: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    /// The sites of the blocks on the way, from the root on.
    through: Vec<SiteId>,
}

impl<'a> HeldBy<'a> {
    pub fn of(site: &'a analysis::Site) -> Option<Self> {
        let Holder { root, through } = site.holder()?;
        let known = |text: &'a str| (!text.is_empty()).then_some(text);
        Some(Self {
            root: root.kind,
            name: root.display_name(),
            module: known(root.module_name()),
            file: known(root.file_name()),
            line: (root.line != 0).then_some(root.line),
            through: through.to_vec().into_iter().map(SiteId::of).collect(),
        })
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Frame<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: &'a str,
    offset: u32,
    /// Only there, as `python`, for a frame of Python's, whose module is its source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<&'static str>,
    /// Only there if it is true.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
}

impl<'a> Frame<'a> {
    pub fn of(frame: &'a model::Frame) -> Self {
        Self {
            function: frame.function(),
            file: frame.file(),
            line: frame.line,
            module: frame.module(),
            offset: frame.offset,
            language: frame.is_python().then_some("python"),
            inlined: frame.inlined,
        }
    }

    pub fn all_of(stack: &'a Stack) -> Vec<Self> {
        stack.frames().map(Self::of).collect()
    }
}

/// How fast something grows. A named function gives no rate for each second, and a run with no loop none for each iteration.
pub struct Rates {
    pub per_iteration: Option<f64>,
    pub per_second: Option<f64>,
}

impl Rates {
    /// `per_step` is for each step of the clock of the entry's process.
    pub fn of(job: &Job, entry: &analysis::Entry, per_step: f64) -> Self {
        let member = job.member(entry);
        let per_second = member.window.is_time.then(|| member.shown_rate(per_step));
        Self { per_iteration: job.phase(entry).per_iteration(per_step), per_second }
    }
}

/// One site in one process.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Entry {
    /// An index into `processes`.
    process: u32,
    rank: Option<u32>,
    verdict: Verdict,
    live_bytes: u64,
    live_blocks: u64,
    /// `live_bytes` or, for a leak that shutdown freed, those when the loop ended.
    kept_bytes: u64,
    kept_blocks: u64,
    peak_bytes: u64,
    allocations: u64,
    allocated_bytes: u64,
    growth_bytes: u64,
    bytes_at_heap_peak: u64,
    /// As of the process's last pointer scan. Null if it had none, for kinds other than the heap, and for Python's arenas.
    lost_blocks: Option<u64>,
    lost_bytes: Option<u64>,
    /// Null with no loop, named or found.
    bytes_per_iteration: Option<f64>,
    /// Null on the function clock.
    bytes_per_second: Option<f64>,
    blocks_per_iteration: Option<f64>,
    blocks_per_second: Option<f64>,
    /// Only there if the site grew in a phase that then ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    growth_ended_at_second: Option<f64>,
}

impl Entry {
    fn of(job: &Job, site: &analysis::Site, entry: &analysis::Entry) -> Self {
        let (totals, detail, lost) = (entry.totals(), entry.detail(), job.lost(site, entry));
        let [bytes, blocks] = [detail.byte_rate, detail.block_rate].map(|rate| Rates::of(job, entry, rate));
        Self {
            process: entry.process,
            rank: job.member(entry).rank,
            verdict: entry.verdict(),
            live_bytes: totals.live.bytes,
            live_blocks: totals.live.blocks,
            kept_bytes: entry.kept().bytes,
            kept_blocks: entry.kept().blocks,
            peak_bytes: totals.peak_bytes,
            allocations: totals.allocations,
            allocated_bytes: totals.allocated_bytes,
            growth_bytes: detail.growth,
            bytes_at_heap_peak: totals.at_heap_peak,
            lost_blocks: lost.map(|lost| lost.blocks),
            lost_bytes: lost.map(|lost| lost.bytes),
            bytes_per_iteration: bytes.per_iteration,
            bytes_per_second: bytes.per_second,
            blocks_per_iteration: blocks.per_iteration,
            blocks_per_second: blocks.per_second,
            growth_ended_at_second: job.ended_growth(entry).map(|ended| ended.phase.end_in_seconds()),
        }
    }
}
