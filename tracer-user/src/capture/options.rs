//! What the user asks of a capture.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::model::{Kind, Skipped, Track};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EngineChoice {
    /// eBPF if it can attach, else preload.
    #[default]
    Auto,
    Ebpf,
    Preload,
}

/// When to scan the job's memory for pointers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScanChoice {
    /// As far as the budget allows.
    Auto,
    Always,
    /// One scan after another, for tests of what the job can notice.
    Nonstop,
    #[default]
    Never,
}

/// Probes that do nothing, by which the benchmark measures what the kernel's traps alone cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmptyProbes {
    /// Where leakrank puts them.
    Placed,
    /// At each function's first instruction.
    Symbols,
}

/// `FUNC` or `FUNC:N`: every `N`th entry to the function starts an iteration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Iteration {
    pub function: String,
    pub every: u64,
}

impl FromStr for Iteration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (function, every) = match text.rsplit_once(':').filter(|(function, _)| !function.ends_with(':')) {
            Some((function, every)) => (
                function,
                every.parse::<u32>().ok().filter(|&every| every > 0).ok_or("in FUNC:N, N is a whole number from 1")?,
            ),
            None => (text, 1),
        };
        let function = function.trim().trim_end_matches("()");
        if function.is_empty() {
            return Err("name a function, such as step or Solver::advance".to_owned());
        }
        Ok(Self { function: function.to_owned(), every: every.into() })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub directory: Option<PathBuf>,
    pub iteration: Option<Iteration>,
    pub engine: EngineChoice,
    /// What the user has asked for beside the heap...
    pub track: Vec<Track>,
    /// ...and what is tracked unasked, once the engine has been chosen.
    pub track_by_default: Vec<Track>,
    /// What is not to be among that.
    pub no_track: Vec<Track>,
    /// The end of MPI's last session does not close the window.
    pub ignore_sessions: bool,
    pub scan: ScanChoice,
    /// The mean bytes between samples, or zero to count every block.
    pub sample: u64,
    /// The most live blocks, over all processes of the tracer.
    pub max_blocks: u64,
    /// The most sites: over all processes with eBPF, and for each with preload.
    pub max_sites: Option<u64>,
    /// The size of the kernel's ring of events.
    pub buffer: Option<u64>,
    pub trace_launchers: bool,
    /// Have Python take each object from `malloc`.
    pub python_objects: bool,
    pub release_after: Option<Duration>,
    pub empty_probes: Option<EmptyProbes>,
    /// Attach even where return probes could get the job killed.
    pub risk_seccomp: bool,
    /// Attach as on kernels before 6.6.
    pub legacy_links: bool,
    pub verbose: bool,
}

impl Options {
    /// `safe` is what the engine can track at next to no cost or risk.
    pub fn set_defaults(&mut self, safe: &[Track]) {
        let is_refused = |track: Track| {
            self.no_track.contains(&track) || (track == Track::MpiObjects && self.no_track.contains(&Track::MpiHandles))
        };
        // Sampled figures are estimates, which exact counts would be judged as.
        let is_wanted = |track: &Track| self.sample == 0 && !is_refused(*track) && !self.track.contains(track);
        self.track_by_default = safe.iter().copied().filter(is_wanted).collect();
    }

    pub fn tracked(&self) -> impl Iterator<Item = Track> {
        self.track.iter().chain(&self.track_by_default).copied()
    }

    pub fn tracks(&self, kind: Kind) -> bool {
        self.tracked().any(|track| track.covers(kind))
    }

    pub fn asks_for(&self, kind: Kind) -> bool {
        self.track.iter().any(|track| track.covers(kind))
    }

    /// `None` if there are to be scans.
    pub fn why_no_scans(&self) -> Option<Skipped> {
        (self.scan == ScanChoice::Never).then_some(Skipped::Off).or((self.sample != 0).then_some(Skipped::Sampled))
    }

    pub fn calls_per_iteration(&self) -> u64 {
        self.iteration.as_ref().map_or(1, |iteration| iteration.every)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_told_from_a_scope() {
        let parse = |text: &str| text.parse::<Iteration>().map(|found| (found.function, found.every));
        assert_eq!(parse("Solver::advance"), Ok(("Solver::advance".into(), 1)));
        assert_eq!(parse("Solver::advance:10"), Ok(("Solver::advance".into(), 10)));
        assert!(parse("step:0").is_err() && parse("step:x").is_err() && parse("").is_err());
    }
}
