//! One process of a judged job.

use std::sync::LazyLock;

use super::fate::ScanSummary;
use super::footprint::Footprint;
use super::phases::JudgedPhase;
use super::rise::Rise;
use super::slowdown::Slowdown;
use crate::analysis::{Series, Window};
use crate::model::{Boundaries, Ending, Header, Identity, Note, Progress, TICKS_PER_SECOND, Unread};

/// What a process is to the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    pub(crate) heap_curve: Series,
    /// In the order in which they ran.
    pub(crate) phases: Vec<JudgedPhase>,
    /// Which of them `window` is.
    pub(crate) main_phase: usize,
    /// It was killed, and sites that are no leaks had lately gained this many bytes.
    pub(crate) growth_when_killed: Option<u64>,
    /// The name of the Python script that it runs.
    pub(crate) script: Option<String>,
    /// The pids of processes that the recording must have too.
    pub(crate) children: Vec<u32>,
    /// The resident bytes of leakrank's own tables inside it, which its footprint leaves out.
    pub(crate) tracer_memory: u64,
    pub(super) slowdown: Slowdown,
    pub(crate) header: Header,
    pub(crate) unread: Unread,
    pub(crate) notes: Vec<Note>,
    pub(crate) footprint: Footprint,
    /// `None` if too few readings of its memory fall in the window.
    pub(crate) rise: Option<Rise>,
    pub(crate) scans: ScanSummary,
}

impl Member {
    /// What it is called: after its script, or else its executable.
    pub(crate) fn program(&self) -> &str {
        self.script.as_deref().unwrap_or(self.identity.program())
    }

    /// Its main phase.
    pub(crate) fn phase(&self) -> &JudgedPhase {
        static NONE: LazyLock<JudgedPhase> = LazyLock::new(JudgedPhase::default);
        self.phases.get(self.main_phase).unwrap_or(&NONE)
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
