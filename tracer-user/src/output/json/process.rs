//! One process.

use serde::Serialize;

use super::growth::{Climb, ProcessGrowth};
use crate::analysis::job::footprint::Parts;
use crate::analysis::job::phases::JudgedPhase;
use crate::analysis::views::account::Account;
use crate::analysis::{Job, Member, Role};
use crate::model::{Ending, Engine};
use crate::output::wording::holders;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Process<'a> {
    id: u32,
    /// Null outside a parallel job, and for launchers and helpers.
    rank: Option<u32>,
    role: Role,
    host: &'a str,
    pid: u32,
    /// Null if unknown, as in recordings of format 1.
    parent_pid: Option<u32>,
    /// As `uname -m` spells it.
    architecture: &'a str,
    /// The version of leakrank. Null in recordings of format 1.
    recorded_by: Option<&'a str>,
    executable: &'a str,
    /// The file name of the Python script that it runs.
    script: Option<&'a str>,
    engine: Engine,
    attached: bool,
    /// If not null, this process's figures are estimates.
    sample_bytes: Option<u64>,
    clock: Clock,
    iterations: u64,
    seconds: f64,
    r#loop: Option<Loop<'a>>,
    /// The stretches that were judged, in order. The main one gives the verdicts. Null on the function clock.
    phases: Option<Vec<Phase<'a>>>,
    /// Null if too few readings of its memory fall in the judged window.
    growth: Option<ProcessGrowth>,
    exit: Exit,
    allocations: u64,
    lost_events: u64,
    /// Allocations whose stack is not whole.
    truncated_stacks: u64,
    scans: Scans,
    memory: Memory,
}

impl<'a> Process<'a> {
    pub fn of(job: &'a Job, account: &Account<'_>, id: u32) -> Self {
        let member = &job.processes[id as usize];
        let (identity, header) = (&member.identity, &member.header);
        Self {
            id,
            rank: member.rank,
            role: member.role,
            host: &identity.host,
            pid: identity.pid,
            parent_pid: header.parent_pid,
            architecture: &header.architecture,
            recorded_by: header.writer.as_deref(),
            executable: &identity.executable,
            script: member.script.as_deref(),
            engine: identity.engine,
            attached: identity.attached,
            sample_bytes: (identity.sample != 0).then_some(identity.sample),
            clock: if member.window.is_time { Clock::Time } else { Clock::Function },
            iterations: member.progress.iterations,
            seconds: member.seconds(),
            r#loop: Loop::of(member),
            phases: member.window.is_time.then(|| Phase::all_of(member)),
            growth: ProcessGrowth::of(job, account, id),
            exit: Exit::of(member.ending),
            allocations: member.allocations,
            lost_events: member.lost_events(),
            truncated_stacks: member.truncated_stacks,
            scans: Scans::of(member),
            memory: Memory::of(member, Climb::of(job, account, id)),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum Clock {
    Function,
    Time,
}

/// The repetition that verdicts were judged on.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Loop<'a> {
    iterations: u64,
    function: Option<&'a str>,
    /// False if it was named or marked.
    found: bool,
}

impl<'a> Loop<'a> {
    fn of(member: &'a Member) -> Option<Self> {
        if member.window.is_time {
            return Self::found_in(member.phase());
        }
        let function = member.identity.iteration_function.as_deref();
        Some(Self { iterations: member.progress.iterations, function, found: false })
    }

    fn found_in(phase: &'a JudgedPhase) -> Option<Self> {
        phase.is_found_loop().then(|| Self { iterations: phase.repetitions, function: phase.pacer(), found: true })
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Phase<'a> {
    from_second: f64,
    to_second: f64,
    r#loop: Option<Loop<'a>>,
    main: bool,
}

impl<'a> Phase<'a> {
    fn all_of(member: &'a Member) -> Vec<Self> {
        let phase = |(index, phase): (usize, &'a JudgedPhase)| Self {
            from_second: phase.window.start as f64 / member.pace(),
            to_second: phase.end_in_seconds(),
            r#loop: Loop::found_in(phase),
            main: index == member.main_phase,
        };
        member.phases.iter().enumerate().map(phase).collect()
    }
}

/// Both are null if it was still running, or if how it ended is not known.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Exit {
    code: Option<i32>,
    signal: Option<i32>,
}

impl Exit {
    fn of(ending: Option<Ending>) -> Self {
        match ending {
            Some(Ending::Exited(code)) => Self { code: Some(code), signal: None },
            Some(Ending::Killed(signal)) => Self { code: None, signal: Some(signal) },
            Some(Ending::Gone | Ending::Left) | None => Self { code: None, signal: None },
        }
    }
}

/// Its pointer scans.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Scans {
    count: usize,
    at_end: bool,
    stopped_seconds: f64,
    /// This includes the search that follows a stop.
    longest_seconds: f64,
    /// Why the last that was due was not made.
    skipped: Option<&'static str>,
}

impl Scans {
    fn of(Member { scans, .. }: &Member) -> Self {
        Self {
            count: scans.count,
            at_end: scans.has_last,
            stopped_seconds: scans.stopped.as_secs_f64(),
            longest_seconds: scans.longest.as_secs_f64(),
            skipped: scans.skipped.map(holders::skipped),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Memory {
    live_heap: u64,
    peak_heap: u64,
    peak_rss: u64,
    peak_pss: u64,
    peak_uss: u64,
    peak_swap: u64,
    peak_huge: u64,
    /// What leakrank's own tables took inside the process. The other figures leave it out.
    tracer_bytes: u64,
    parts: Option<Parts>,
    climb: Option<Climb>,
}

impl Memory {
    fn of(member: &Member, climb: Option<Climb>) -> Self {
        let most = &member.footprint.most;
        Self {
            live_heap: member.live_heap,
            peak_heap: member.progress.peak_heap,
            peak_rss: most.rss,
            peak_pss: most.pss,
            peak_uss: most.uss,
            peak_swap: most.swap,
            peak_huge: most.huge,
            tracer_bytes: member.tracer_memory,
            parts: member.footprint.parts,
            climb,
        }
    }
}
