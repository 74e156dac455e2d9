//! What the user asks of a capture.

use std::path::PathBuf;
use std::time::Duration;

use super::iteration::Iteration;
use crate::recording::Track;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EngineChoice {
    /// eBPF if it can attach, else preload.
    #[default]
    Auto,
    Ebpf,
    Preload,
}

/// Probes that do nothing, by which the benchmark measures what the kernel's traps alone cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmptyProbes {
    /// Where leakrank puts them.
    Placed,
    /// At each function's first instruction.
    Symbols,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub directory: Option<PathBuf>,
    pub iteration: Option<Iteration>,
    pub engine: EngineChoice,
    pub track: Vec<Track>,
    /// The mean bytes between samples, or zero to count every block.
    pub sample: u64,
    /// The most live blocks, over all processes of the tracer.
    pub max_blocks: u64,
    /// The most sites: over all processes with eBPF, and for each with preload.
    pub max_sites: Option<u64>,
    /// The size of the kernel's ring of events.
    pub buffer: Option<u64>,
    pub trace_launchers: bool,
    pub release_after: Option<Duration>,
    pub empty_probes: Option<EmptyProbes>,
    /// Attach as on kernels before 6.6.
    pub legacy_links: bool,
    pub verbose: bool,
}

impl Options {
    pub fn tracks(&self, kind: Track) -> bool {
        self.track.contains(&kind)
    }
}
