//! Resident memory, its parts and its limits.

use crate::analysis::job::footprint::Part;
use crate::analysis::views::forecast::{Forecast, LimitSource};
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

/// Why a part grows while the live heap does not.
pub fn cause_of_climb(part: Part, mappings_were_tracked: bool) -> &'static str {
    match part {
        Part::Allocator => {
            "Freed memory lies between live blocks, in pieces that the allocator can neither reuse nor return. No call site is to blame: reuse large or aligned buffers, or try another allocator."
        }
        Part::LiveHeap => "Blocks that were allocated earlier are being touched for the first time.",
        Part::OtherAnonymous | Part::Shared | Part::Files | Part::Stacks if mappings_were_tracked => {
            "That memory does not come from malloc, or another allocator holds it. Mappings were tracked, so any that leak are listed too."
        }
        Part::OtherAnonymous | Part::Shared | Part::Files | Part::Stacks => {
            "That memory does not come from malloc, or another allocator holds it. --track mmap finds who maps it."
        }
    }
}

pub fn forecast(forecast: &Forecast) -> String {
    let whose = match forecast.limit_from {
        LimitSource::Cgroup => "the cgroup's limit",
        LimitSource::Host => "the host's memory",
        LimitSource::Option => "the limit",
    };
    let unit = if forecast.are_repetitions { "repetitions" } else { "iterations" };
    let iterations =
        forecast.iterations.map(|count| format!("{} {unit}, about ", units::number(count))).unwrap_or_default();
    format!(
        "At this rate it reaches {whose}, {}, in {iterations}{}.",
        units::size(forecast.limit_bytes),
        units::duration(forecast.seconds)
    )
}
