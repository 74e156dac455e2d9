//! A whole job, judged.

mod backlog;
pub mod bodies;
pub mod build;
mod entry;
pub mod evidence;
pub mod fate;
pub mod footprint;
mod helpers;
mod killed;
mod member;
mod origin;
pub mod owners;
pub mod phases;
pub mod rise;
mod roles;
pub mod scripts;
pub mod selection;
mod signature;
mod site;
mod slowdown;
mod stacks;
pub mod traits;
mod verdicts;
pub mod warnings;
pub mod who;
mod witness;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use entry::Entry;
pub use member::{Member, Role};
pub use origin::Origin;
pub use owners::Owner;
pub use site::{Failure, Site};

use self::build::Builder;
use self::entry::Course;
use self::owners::{OwnerRule, Owners};
use self::phases::JudgedPhase;
use self::selection::LeftOut;
use self::warnings::{Remark, Warning};
use crate::model::Module;
use crate::recording::Recording;

/// How to judge.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The master's rank, if it is not 0.
    pub master: Option<u32>,
    /// Iterations to set aside at the start, or seconds on the time clock.
    pub warmup: Option<f64>,
    /// The last iteration to judge, or second on the time clock.
    pub until: Option<f64>,
    /// The bytes that the job may use on one host, in place of the cgroup's limit or the host's memory.
    pub memory_limit: Option<u64>,
    pub(crate) owner_rules: Vec<OwnerRule>,
}

/// A recording, judged.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Job {
    /// Ranks in order, and then the rest.
    pub(crate) processes: Vec<Member>,
    /// The worst first.
    pub sites: Vec<Site>,
    /// The largest first.
    pub(crate) failures: Vec<Failure>,
    /// False if any event was lost, any rank is missing, or any file ends early.
    pub complete: bool,
    /// What the recording lacks, and what else the reader should know.
    pub(crate) warnings: Vec<Warning>,
    /// The executables and libraries that are in any stack.
    pub(crate) modules: BTreeSet<Module>,
    pub(crate) owners: Arc<Owners>,
    pub(crate) settings: Settings,
    /// `None` unless it has been narrowed to some of its processes.
    pub(crate) left_out: Option<LeftOut>,
}

impl Job {
    /// Reads and judges a recording. `progress` is told how many files have been read.
    pub fn of(recording: &Recording, settings: &Settings, mut progress: impl FnMut(usize)) -> Self {
        let mut builder = Builder::new(settings);
        recording.read(|file| {
            builder.add(file);
            progress(builder.process_count());
        });
        let mut job = builder.finish();
        let later_runs = recording.later_runs.iter().cloned().map(Remark::LaterRun);
        let latest_run = |first| Remark::LatestRun { first, latest: recording.directory.clone() };
        let other_runs = later_runs.chain(recording.first_run.clone().map(latest_run));
        let remarks = other_runs.chain(recording.has_lost_names.then_some(Remark::LostNames));
        job.warnings.extend(remarks.map(Warning::Remark));
        job
    }

    /// The indexes of the processes that `test` accepts.
    pub(crate) fn processes_where(&self, test: impl Fn(&Member) -> bool) -> Vec<u32> {
        (0..).zip(&self.processes).filter(|(_, member)| test(member)).map(|(index, _)| index).collect()
    }

    /// The process that an entry belongs to.
    pub(crate) fn member(&self, entry: &Entry) -> &Member {
        &self.processes[entry.process as usize]
    }

    /// The phase that gave an entry its verdict.
    pub(crate) fn phase(&self, entry: &Entry) -> &JudgedPhase {
        let member = self.member(entry);
        entry.course().map_or(member.phase(), |course| &member.phases[course.phase])
    }

    /// The master and the workers.
    pub(crate) fn main_processes(&self) -> impl Iterator<Item = &Member> {
        self.processes.iter().filter(|member| member.role != Role::Other)
    }

    /// Whether no allocation at all was seen, in which case nothing can be said of leaks.
    pub(crate) fn is_empty(&self) -> bool {
        self.processes.iter().all(|member| member.allocations == 0)
    }

    /// Whether any main process ran too briefly to show a trend.
    pub(crate) fn is_short(&self) -> bool {
        let mut main = self.main_processes().peekable();
        // A serial program's forked copies may be short-lived, however long it runs itself.
        let matters =
            |member: &Member| member.rank.is_some() || (member.role == Role::Master && !self.only_waits(member));
        main.peek().is_none() || main.any(|member| member.phase().is_short && matters(member))
    }

    /// Whether it is a serial program that is idle from its start-up on, while a worker runs for long enough to be judged.
    pub(crate) fn only_waits(&self, member: &Member) -> bool {
        let is_judged = |other: &Member| other.role == Role::Worker && !other.phase().is_short;
        let is_idle = member.window.is_time && member.phase().is_short && !member.window.is_short();
        member.rank.is_none() && member.role == Role::Master && is_idle && self.processes.iter().any(is_judged)
    }
}
