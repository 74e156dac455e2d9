//! Processes as a message names them. It stays true when the job is later narrowed to some of its ranks.

use super::{Job, Member};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessName {
    Rank(u32),
    Program { name: String, pid: u32 },
}

/// Some of a job's processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Who {
    /// In order, each once.
    pub ranks: Vec<u32>,
    /// Those that are no rank, in the job's order.
    pub others: Vec<ProcessName>,
}

impl Member {
    pub(crate) fn name(&self) -> ProcessName {
        match self.rank {
            Some(rank) => ProcessName::Rank(rank),
            None => ProcessName::Program { name: self.program().to_owned(), pid: self.identity.pid },
        }
    }
}

impl Job {
    /// `processes` are indexes into [`Job::processes`], in any order.
    pub(crate) fn who(&self, processes: impl IntoIterator<Item = u32>) -> Who {
        let mut processes: Vec<u32> = processes.into_iter().collect();
        processes.sort_unstable();
        processes.dedup();
        let mut who = Who::default();
        for process in processes {
            match self.processes[process as usize].name() {
                ProcessName::Rank(rank) => who.ranks.push(rank),
                other @ ProcessName::Program { .. } => who.others.push(other),
            }
        }
        who.ranks.sort_unstable();
        who.ranks.dedup();
        who
    }

    /// The processes that `test` accepts, if there are any.
    pub(crate) fn who_is(&self, test: impl Fn(&Member) -> bool) -> Option<Who> {
        let found = self.processes_where(test);
        (!found.is_empty()).then(|| self.who(found))
    }
}
