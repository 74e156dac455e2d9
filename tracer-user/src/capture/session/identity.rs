//! What the start of a process's file says: who it is, and by which rules it is traced.

use tracer_common::clock::{EXACT_STEPS, TICK_MILLIS};
use tracer_common::stack::MAX_DEPTH;

use crate::capture::launch::privilege::Caller;
use crate::capture::launch::{launchers, ranks};
use crate::capture::options::Options;
use crate::capture::os::procfs::{self, Proc};
use crate::model::{Clock, Engine, Header, Identity, Tracer};

/// All that the files of one tracer have in common.
pub struct Identifier {
    common: Identity,
    tracer: Tracer,
    unix_millis: Option<u64>,
    caller: Caller,
    trace_launchers: bool,
}

/// A program that has just been met.
pub struct Newcomer {
    pub header: Header,
    pub identity: Identity,
    /// The caller may trace it.
    pub is_ours: bool,
}

impl Identifier {
    /// `probe_nanos` is what one probe costs, or zero for an engine that has none.
    pub fn new(options: &Options, caller: Caller, job: u32, host: String, engine: Engine, probe_nanos: u32) -> Self {
        let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let common = Identity {
            job,
            host,
            engine,
            probe_nanos,
            sample: options.sample,
            iteration_function: options.iteration.as_ref().map(|iteration| iteration.function.clone()),
            tracked: options.tracked().collect(),
            host_memory: procfs::field(&memory, "MemTotal:").map_or(0, procfs::kilobytes),
            ..Identity::default()
        };
        let unix_millis = std::time::UNIX_EPOCH.elapsed().ok().map(|time| time.as_millis() as u64);
        Self { common, tracer: Tracer(crate::random()), unix_millis, caller, trace_launchers: options.trace_launchers }
    }

    pub fn identify(&self, pid: u32, proc: &Proc, attached: bool) -> Newcomer {
        let executable = proc.executable().unwrap_or_else(|| proc.text("comm").trim().to_owned());
        let is_ours = self.caller.may_trace(proc);
        let identity = Identity {
            pid,
            started: procfs::uptime(),
            is_launcher: !self.trace_launchers && launchers::is_launcher(executable.as_ref()),
            executable,
            rank: if is_ours { ranks::rank(&proc.living()) } else { None },
            attached,
            ..self.common.clone()
        };
        let header = Header {
            writer: Some(env!("CARGO_PKG_VERSION").to_owned()),
            architecture: std::env::consts::ARCH.to_owned(),
            clock: Clock { tick_micros: TICK_MILLIS as u32 * 1000, exact_steps: EXACT_STEPS as u32 },
            max_depth: MAX_DEPTH as u32,
            tracer: self.tracer,
            unix_millis: self.unix_millis,
            // The `/proc` of another namespace would give a pid that matches none in the recording.
            parent_pid: if procfs::is_ours() { proc.parent().map(|(pid, _)| pid) } else { None },
        };
        Newcomer { header, identity, is_ours }
    }
}
