//! Narrows a job to some of its processes.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::who::Who;
use super::{Job, Member, Role};
use crate::analysis::Verdict;

/// The master and the workers that a job no longer has.
#[derive(Debug)]
pub struct LeftOut {
    pub who: Who,
    pub has_master: bool,
    pub has_leak: bool,
}

/// `0`, `1-3,8`, `master` or `workers`.
#[derive(Clone, Debug)]
pub struct RankList {
    text: String,
    ranges: Vec<RangeInclusive<u32>>,
    roles: Vec<Role>,
}

impl FromStr for RankList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut list = Self { text: text.to_owned(), ranges: Vec::new(), roles: Vec::new() };
        for part in text.split(',').map(str::trim) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (part, first.trim().parse(), last.trim().parse()) {
                ("master", ..) => list.roles.push(Role::Master),
                ("workers", ..) => list.roles.push(Role::Worker),
                (_, Ok(first), Ok(last)) if first <= last => list.ranges.push(first..=last),
                _ => return Err(format!("`{part}` names no ranks. Write a list like 0, 1-3,8, master or workers")),
            }
        }
        Ok(list)
    }
}

impl std::fmt::Display for RankList {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}", if self.ranges.is_empty() { "" } else { "rank " }, self.text)
    }
}

impl RankList {
    fn has(&self, member: &Member) -> bool {
        self.roles.contains(&member.role)
            || member.rank.is_some_and(|rank| self.ranges.iter().any(|range| range.contains(&rank)))
    }
}

impl Job {
    /// For each process, whether `list` names it.
    pub(crate) fn named_by(&self, list: &RankList) -> Vec<bool> {
        self.processes.iter().map(|member| list.has(member)).collect()
    }

    fn left_out_by(&self, chosen: &[bool]) -> Option<LeftOut> {
        let mut gone = self.processes_where(|member| member.role != Role::Other);
        gone.retain(|&process| !chosen[process as usize]);
        let leaks = self.sites.iter().take_while(|site| site.verdict == Verdict::Leak);
        let mut leaks = leaks.flat_map(|site| &site.entries).filter(|entry| entry.verdict() == Verdict::Leak);
        (!gone.is_empty()).then(|| LeftOut {
            has_master: gone.iter().any(|&process| self.processes[process as usize].role == Role::Master),
            has_leak: leaks.any(|entry| gone.binary_search(&entry.process).is_ok()),
            who: self.who(gone.iter().copied()),
        })
    }

    /// Keeps only the chosen processes. What the recording as a whole lacks is still said.
    pub(crate) fn keep(&mut self, chosen: &[bool]) {
        self.left_out = self.left_out_by(chosen);
        let numbers: Vec<u32> =
            chosen.iter().scan(0, |next, &kept| Some(std::mem::replace(next, *next + u32::from(kept)))).collect();
        let renumber = |process: &mut u32| chosen[std::mem::replace(process, numbers[*process as usize]) as usize];
        self.sites.iter_mut().for_each(|site| site.entries.retain_mut(|entry| renumber(&mut entry.process)));
        self.failures.retain_mut(|failure| renumber(&mut failure.process));
        let mut kept = chosen.iter();
        self.processes.retain(|_| kept.next() == Some(&true));
        self.rank_sites();
    }
}
