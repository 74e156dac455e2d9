//! Resident memory, its parts and its limits.

use crate::analysis::Job;
use crate::analysis::job::footprint::Part;
use crate::analysis::views::findings::Finding;
use crate::analysis::views::forecast::{Forecast, LimitSource};
use crate::analysis::views::shortage::Shortage;
use crate::units;

/// Why summed RSS and summed PSS differ, and the settings that change which one a batch system sees.
pub const SUMS_EXPLAINED: &str = "Summed RSS counts a shared page once for every process that maps it, and is what a MaxRSS gathered from /proc \
    gives; summed PSS splits each such page among its users, and is the memory really in use. In Slurm, JobAcctGatherParams=UsePss or \
    JobAcctGatherType=jobacct_gather/cgroup stops the double counting.";

/// The JSON has these names too.
pub fn part(part: Part) -> &'static str {
    match part {
        Part::LiveHeap => "live heap",
        Part::Allocator => "held by the allocator",
        Part::OtherAnonymous => "other anonymous mappings",
        Part::Shared => "shared memory",
        Part::Files => "files",
        Part::Stacks => "stacks",
    }
}

/// `1,200 iterations, about 5 minutes`.
fn time_left(seconds: f64, iterations: Option<f64>, are_repetitions: bool) -> String {
    let unit = if are_repetitions { "repetitions" } else { "iterations" };
    let iterations = iterations.map(|count| format!("{} {unit}, ", units::number(count))).unwrap_or_default();
    format!("{iterations}about {}", units::duration(seconds))
}

pub fn forecast(forecast: &Forecast) -> String {
    /// A smaller slowdown is within what any forecast is off by.
    const NOTABLE: f64 = 1.25;
    let whose = match forecast.limit_from {
        LimitSource::Cgroup => "the cgroup's limit",
        LimitSource::Host => "the host's memory",
        LimitSource::Option => "the limit",
    };
    let untraced = match (forecast.slowdown, forecast.may_be_sooner) {
        (..NOTABLE, false) => String::new(),
        (..NOTABLE, true) => ", or sooner untraced".to_owned(),
        (slowdown, false) => format!(" untraced (tracing made this run some {slowdown:.1} times as slow)"),
        (slowdown, true) => {
            format!(" or sooner untraced (tracing made this run some {slowdown:.1} times as slow, or more)")
        }
    };
    let left = time_left(forecast.seconds, forecast.iterations, forecast.are_repetitions);
    format!("At this rate it reaches {whose}, {}, in {left}{untraced}.", units::size(forecast.limit_bytes))
}

/// When the handles or threads that a finding leaks will run out.
pub fn shortage(job: &Job, finding: &Finding<'_>) -> Option<String> {
    let Shortage { kind, limit, seconds, iterations } = finding.shortage(job)?;
    let (lead, limit) = (finding.lead(), units::count(limit));
    let left = time_left(seconds, iterations, job.phase(lead.worst()).is_found_loop());
    Some(format!("A process can usually have {limit} {}, and they run out in {left}.", kind.words().1))
}
