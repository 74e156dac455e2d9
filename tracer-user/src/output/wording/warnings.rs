//! What a recording lacks, and what else its reader should know.

use nix::sys::signal::Signal;

use super::evidence;
use super::processes::ranks;
use crate::analysis::Job;
use crate::analysis::job::warnings::{CutStacks, Death, Gap, Remark, Warning};
use crate::analysis::job::who::Who;
use crate::model::Loss;
use crate::units;

/// More warnings than this, from damaged files or the like, are only counted. A hidden leak is always shown.
const MOST: usize = 40;

impl Job {
    /// What the recording lacks, and what else the reader should know.
    pub fn warnings(&self) -> Vec<String> {
        let mut hidden = Vec::new();
        let mut others = Vec::new();
        for warning in &self.warnings {
            match warning {
                Warning::HiddenLeak { suppression, function, evidence } => hidden.push(format!(
                    "the suppression `{suppression}` HIDES A LEAK that keeps growing, in {function}. {}",
                    evidence::sentence(evidence)
                )),
                Warning::Gap(found) => others.push(gap(found)),
                Warning::Remark(found) => others.extend(remark(found)),
            }
        }
        if others.len() > MOST {
            let more = others.split_off(MOST).len();
            others.push(format!("{more} more warnings are left out"));
        }
        [hidden, others].concat()
    }
}

fn gap(gap: &Gap) -> String {
    match gap {
        Gap::MissingRanks { ranks: missing, size } => format!(
            "missing from the recording: {} of {size}, not traced or not copied here from other hosts",
            ranks(missing)
        ),
        Gap::DuplicateRanks(twice) => {
            format!("duplicate {}: more than one process claims it, so the directory may mix two runs", ranks(twice))
        }
        Gap::MissingChildren { pids, parents } => format!(
            "missing from the recording: {} started by {parents}, the first with pid {}. \
             A file could not be made, or was not copied here",
            units::counted(pids.len() as u64, "processes"),
            pids[0]
        ),
        Gap::LostEvents { cause, events, who } => {
            format!("{} lost on {who}: {}", units::counted(*events, "events"), loss(*cause))
        }
        Gap::EndsEarly(who) => format!(
            "the recording of {who} ends early: it is still being written, or the tracer was killed, or the disk filled"
        ),
        Gap::UnknownProcess => "a file is empty or has lost its start, so its process is unknown".to_owned(),
        Gap::Noted { text, who } => format!("{text} (on {who})"),
    }
}

fn loss(cause: Loss) -> &'static str {
    match cause {
        Loss::Ring => "the ring of events overflowed. Raise --buffer",
        Loss::Blocks => "the table of live blocks was full. Raise --max-blocks",
        Loss::Sites => "the table of stacks was full. Raise --max-sites",
        Loss::Calls => "calls of the allocator were left by longjmp, or interrupted by a signal handler that allocated",
    }
}

fn remark(remark: &Remark) -> Vec<String> {
    let stacks = |cut: &CutStacks| {
        format!("the stacks of {}, with {} live,", units::counted(cut.sites, "sites"), units::size(cut.live_bytes))
    };
    vec![match remark {
        Remark::Deaths(all) => return deaths(all),
        Remark::NoAllocations => "no allocations were seen at all, so nothing can be said about leaks. \
            The program may have an allocator of its own, or may not have run here"
            .to_owned(),
        Remark::SeparateRuns(count) => format!(
            "the directory holds files of {count} separate runs of leakrank. If they are not one job, keep them apart"
        ),
        Remark::LaterRun(directory) => format!(
            "this is the first run that was recorded here. A later one, such as after a requeue, is in {}",
            directory.display()
        ),
        Remark::LatestRun { first, latest } => format!(
            "the first run in {} is left out, and --first-run shows it. A later one, such as after a requeue, is shown here: \
             the latest, in {}",
            first.display(),
            latest.display()
        ),
        Remark::Noted { text, who } => format!("{text} (on {who})"),
        Remark::Attached => {
            "tracing began after the job had started: blocks older than the attach are out of scope".to_owned()
        }
        Remark::Sampled { bytes } => {
            format!("all sizes and counts are estimates, from one sample in about {}", units::size(*bytes))
        }
        Remark::SkippedRecords { count, writer } => format!(
            "this leakrank skipped {} that it does not know. {} may show more",
            units::counted(*count, "records"),
            writer
                .as_ref()
                .map_or("A newer one".to_owned(), |version| format!("Version {version}, which wrote the recording,"))
        ),
        Remark::Outlived(who) => format!("{who} outlived the command, and was traced no further"),
        Remark::DeepStacks { sites, depth } => format!("{} were cut at {depth} frames", stacks(sites)),
        Remark::BrokenStacks(sites) => format!(
            "{} stop early, at code with no unwind information or in a library that was only just loaded",
            stacks(sites)
        ),
        Remark::LostNames => {
            "some of the names that `leakrank symbolize` added cannot be read. Run it again".to_owned()
        }
        Remark::Unnamed(modules) => unnamed(modules),
        Remark::UnusedOwnerRule(place) => {
            format!(
                "--own or --not-own names {place}, where no module of this job is. `report --format json` lists them"
            )
        }
        Remark::Slowed(times) => format!(
            "eBPF made the job {}. `leakrank run --engine preload` costs far less",
            units::times_as_slow(*times)
        ),
        Remark::SeldomIteration { function, iterations, who } => format!(
            "the iteration function `{}` is not the loop, or the run is too short for it: it began only {} on {who}. \
             So it was set aside, and the run was judged as if none were named",
            function.as_deref().unwrap_or("leakrank_mark_iteration"),
            units::counted(*iterations, "iterations")
        ),
        Remark::InlinedIteration { function, caller } => format!(
            "the iteration function `{function}` was inlined into `{caller}`, where its calls are not counted. Mark it noinline"
        ),
    }]
}

fn unnamed(modules: &[String]) -> String {
    const LISTED: usize = 4;
    let more = modules.len().saturating_sub(LISTED);
    format!(
        "names are missing for {}{}. `leakrank symbolize DIR` adds them, from --debug-dir or DEBUGINFOD_URLS",
        modules[..modules.len() - more].join(", "),
        if more == 0 { String::new() } else { format!(" and {more} more") }
    )
}

/// A warning for each way of ending, in alphabetical order.
fn deaths(deaths: &[(Death, Who)]) -> Vec<String> {
    let killed = |signal: i32| {
        format!("killed by signal {signal} ({})", Signal::try_from(signal).map_or("real-time", Signal::as_str))
    };
    let how = |death: Death| match death {
        Death::Exited(status) => format!("exited with status {status}"),
        Death::Killed(signal) => killed(signal),
        Death::OutOfMemory => format!("{}, and the OOM killer has struck in its cgroup", killed(libc::SIGKILL)),
    };
    let mut worded: Vec<(String, &Who)> = deaths.iter().map(|(death, who)| (how(*death), who)).collect();
    worded.sort_by(|a, b| a.0.cmp(&b.0));
    worded.into_iter().map(|(how, who)| format!("{who}: {how}")).collect()
}
