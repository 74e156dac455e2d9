//! One site in one process of a judged job.

use std::sync::LazyLock;

use super::fate::Scanned;
use crate::analysis::Verdict;
use crate::analysis::judge::{Axis, Judged, Pattern, Steps, Trend};
use crate::model::{Amount, Reading, Totals};

/// One site in one process.
#[derive(Debug)]
pub struct Entry {
    /// An index into the job's processes.
    pub(crate) process: u32,
    /// A job can have millions of entries, and this says all of most. The others have `whole`.
    brief: Brief,
    whole: Option<Box<Whole>>,
}

/// A site that never changed during the window, and holds nothing at the end.
#[derive(Clone, Copy, Debug, Default)]
struct Brief {
    peak_bytes: u32,
    allocated_bytes: u32,
    allocations: u16,
    /// Each says whether it held its peak then, or else nothing.
    is_held_in_window: bool,
    is_held_at_heap_peak: bool,
}

impl Brief {
    /// `None` if it would not say all.
    fn of(totals: Totals, pattern: Pattern) -> Option<Self> {
        let brief = Self {
            peak_bytes: totals.peak_bytes.try_into().ok()?,
            allocated_bytes: totals.allocated_bytes.try_into().ok()?,
            allocations: totals.allocations.try_into().ok()?,
            is_held_in_window: pattern != Pattern::Empty,
            is_held_at_heap_peak: totals.at_heap_peak != 0,
        };
        let is_freed = totals.live.bytes == 0 && totals.live.blocks == 0;
        (is_freed && brief.pattern() == pattern && brief.totals().at_heap_peak == totals.at_heap_peak).then_some(brief)
    }

    fn pattern(self) -> Pattern {
        if self.is_held_in_window { Pattern::Flat { held: self.peak_bytes.into() } } else { Pattern::Empty }
    }

    fn totals(self) -> Totals {
        Totals {
            peak_bytes: self.peak_bytes.into(),
            at_heap_peak: if self.is_held_at_heap_peak { self.peak_bytes.into() } else { 0 },
            allocations: self.allocations.into(),
            allocated_bytes: self.allocated_bytes.into(),
            ..Totals::default()
        }
    }
}

#[derive(Debug)]
struct Whole {
    totals: Totals,
    pattern: Pattern,
    detail: Option<Box<Detail>>,
    scanned: Option<Box<Scanned>>,
}

/// What is known of a site that changed during the window.
#[derive(Debug, Default)]
pub struct Detail {
    /// The course's trend, on the process's own clock.
    pub span: Span,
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
    /// For a leak that shutdown freed: what it held when the loop ended.
    pub before_shutdown: Option<Amount>,
    pub course: Course,
}

/// The iterations or ticks between which growth was measured, and the one in which it began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub from: u64,
    pub to: u64,
    pub since: u64,
}

impl Span {
    pub fn length(self) -> f64 {
        self.to.saturating_sub(self.from) as f64
    }
}

/// What a site did in one phase.
#[derive(Clone, Debug, Default)]
pub struct Course {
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
    pub(super) fn new(
        process: u32,
        totals: Totals,
        pattern: Pattern,
        detail: Option<Detail>,
        scanned: Option<Box<Scanned>>,
    ) -> Self {
        let brief = Brief::of(totals, pattern).filter(|_| detail.is_none() && scanned.is_none());
        let whole = brief.is_none().then(|| Box::new(Whole { totals, pattern, detail: detail.map(Box::new), scanned }));
        Self { process, brief: brief.unwrap_or_default(), whole }
    }

    /// Its counters at the end of the window. Their times and the smallest request are not always kept.
    pub fn totals(&self) -> Totals {
        self.whole.as_ref().map_or_else(|| self.brief.totals(), |whole| whole.totals)
    }

    /// The site's verdict in this process.
    pub fn verdict(&self) -> Verdict {
        self.pattern().verdict()
    }

    pub(crate) fn pattern(&self) -> Pattern {
        self.whole.as_ref().map_or(self.brief.pattern(), |whole| whole.pattern)
    }

    /// Its details, which are all zero for a site that never changed.
    pub(crate) fn detail(&self) -> &Detail {
        static NONE: LazyLock<Detail> = LazyLock::new(Detail::default);
        self.whole.as_ref().and_then(|whole| whole.detail.as_deref()).unwrap_or(&NONE)
    }

    /// `None` for a site that never changed.
    pub(crate) fn course(&self) -> Option<&Course> {
        Some(&self.whole.as_ref()?.detail.as_ref()?.course)
    }

    pub(super) fn scanned(&self) -> Option<&Scanned> {
        self.whole.as_ref()?.scanned.as_deref()
    }

    /// What is live at the end or, for a leak that shutdown freed, what was when the loop ended.
    pub(crate) fn kept(&self) -> Amount {
        let Reading { bytes, blocks, .. } = self.totals().live;
        self.detail().before_shutdown.unwrap_or(Amount { bytes, blocks })
    }

    pub(super) fn trend(&self) -> Trend {
        self.course().map_or_else(|| Trend::of(self.pattern()), |course| course.trend)
    }

    /// Takes back the verdict on growth that does not matter, and its rates.
    pub(super) fn excuse(&mut self, pattern: Pattern) {
        if let Some(whole) = &mut self.whole
            && let Some(detail) = &mut whole.detail
        {
            whole.pattern = pattern;
            detail.span = Span::default();
            detail.course = Course { trend: Trend::of(pattern), phase: detail.course.phase, ..Course::default() };
            detail.is_counted = false;
            detail.byte_rate = 0.0;
            detail.block_rate = 0.0;
        }
    }
}
