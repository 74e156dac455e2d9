//! Narrows a job to some of its processes.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Job, Member, Role};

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

    /// Keeps only the chosen processes. What the recording as a whole lacks is still said.
    pub(crate) fn keep(&mut self, chosen: &[bool]) {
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
