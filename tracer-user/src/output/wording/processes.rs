//! Ranks and processes by name.

use std::fmt::{self, Display, Formatter};

use crate::analysis::job::who::{ProcessName, Who};
use crate::analysis::{Job, Member};
use crate::units;

/// `rank 3` or `ranks 1-3`, for ranks in rising order.
pub fn ranks(ranks: &[u32]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, units::ranks(ranks))
}

impl Display for ProcessName {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(out, "rank {rank}"),
            Self::Program { name, pid } => write!(out, "{name} (pid {pid})"),
        }
    }
}

impl Display for Who {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if !self.ranks.is_empty() {
            parts.push(ranks(&self.ranks));
        }
        parts.extend(self.others.first().map(ProcessName::to_string));
        if self.others.len() > 1 {
            parts.push(format!("{} more", self.others.len() - 1));
        }
        out.write_str(&parts.join(" and "))
    }
}

impl Job {
    /// `ranks 1-3`, or the programs' names, for these indexes into [`Job::processes`].
    pub fn describe(&self, processes: impl IntoIterator<Item = u32>) -> String {
        self.who(processes).to_string()
    }
}

impl Member {
    /// `rank 3`, or `python3 (pid 4711)`.
    pub fn label(&self) -> String {
        self.name().to_string()
    }
}

/// Tells someone who asked for another rank which there are.
pub fn ranks_present(job: &Job) -> String {
    match job.who_is(|member| member.rank.is_some()) {
        Some(who) => format!("It has {who}"),
        None => "It is not of a parallel job".to_owned(),
    }
}
