//! What grew between two iterations, and across each one between them.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::analysis::{Job, Member, Site};
use crate::model::{Moment, Process};

/// `A..B`: from the entry to iteration A until the entry to iteration B. Either may be left out.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    from: u64,
    to: Option<u64>,
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse::<u64>().ok().map(Some) };
        match text.split_once("..").and_then(|(from, to)| Some((number(from)?.unwrap_or(1).max(1), number(to)?))) {
            Some((from, to)) if to.is_none_or(|to| from < to) => Ok(Self { from, to }),
            _ => Err("write two iterations, the earlier first, like 10..20".to_owned()),
        }
    }
}

/// Why a recording has no such span.
#[derive(Clone, Copy, Debug)]
pub enum BadSpan {
    NoIterations,
    /// It reaches past the end of this iteration.
    Beyond {
        last: u64,
    },
}

/// A change in bytes and in blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Change {
    pub bytes: i64,
    pub blocks: i64,
}

impl std::ops::AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        *self =
            Self { bytes: self.bytes.saturating_add(other.bytes), blocks: self.blocks.saturating_add(other.blocks) };
    }
}

/// One site's changes, summed over the processes.
pub struct Growth<'a> {
    pub site: &'a Site,
    pub total: Change,
    /// By the first iteration of the stretch in which each came.
    pub steps: BTreeMap<u64, Change>,
}

pub struct Between<'a> {
    job: &'a Job,
    /// The boundaries used: those asked for, moved back to the nearest at which there are readings.
    pub from: u64,
    pub to: u64,
    changes: foldhash::HashMap<u64, BTreeMap<u64, Change>>,
}

impl<'a> Between<'a> {
    pub fn new(job: &'a Job, Span { from, to }: Span) -> Result<Self, BadSpan> {
        let longest = job.processes.iter().max_by_key(|member| member.progress.iterations);
        let Some(longest) = longest.filter(|member| member.progress.iterations != 0) else {
            return Err(BadSpan::NoIterations);
        };
        let (last, boundaries) = (longest.progress.iterations, longest.boundaries());
        if from > last || to.is_some_and(|to| to > last + 1) {
            return Err(BadSpan::Beyond { last });
        }
        let from = boundaries.at_or_before(from);
        let to =
            to.filter(|&to| to <= last).map_or(last + 1, |to| boundaries.at_or_before(to).max(boundaries.after(from)));
        Ok(Self { job, from, to, changes: Default::default() })
    }

    /// Adds a process of the recording, if it is one of the job's.
    pub fn add(&mut self, file: &Process) {
        let member = self.job.processes.iter().find(|member| member.file == file.name && !member.window.is_time);
        let Some(boundaries) = member.map(Member::boundaries) else { return };
        for site in file.sites.iter() {
            let mut held = Change::default();
            for reading in site.readings() {
                let now = Change { bytes: reading.bytes as i64, blocks: reading.blocks as i64 };
                let change = Change { bytes: now.bytes - held.bytes, blocks: now.blocks - held.blocks };
                held = now;
                if let Moment::Iteration(at @ 1..) = reading.at
                    && (self.from..self.to).contains(&boundaries.at_or_before(at - 1))
                    && change != Change::default()
                {
                    *self
                        .changes
                        .entry(site.stack.id)
                        .or_default()
                        .entry(boundaries.at_or_before(at - 1))
                        .or_default() += change;
                }
            }
        }
    }

    /// The sites that changed, those that grew most first.
    pub fn finish(mut self) -> Vec<Growth<'a>> {
        let growth = self.job.sites.iter().filter(|site| site.suppressed_by.is_none()).filter_map(|site| {
            let (steps, mut total) = (self.changes.remove(&site.stack.id)?, Change::default());
            steps.values().for_each(|step| total += *step);
            Some(Growth { site, total, steps })
        });
        let mut growth: Vec<_> = growth.collect();
        growth.sort_by_key(|growth| std::cmp::Reverse((growth.total.bytes, growth.total.blocks)));
        growth
    }
}
