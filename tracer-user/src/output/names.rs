//! How sites and findings are named for people, the same in every format.

use crate::analysis::diff::{Name, Rate};
use crate::analysis::findings::{Finding, Forecast};
use crate::analysis::{Job, Site, Verdict};
use crate::recording::{Frame, Kind};
use crate::units;

/// Replaces the arguments of templates by an ellipsis. Rust's `<T as Trait>` and operators stay.
pub fn shorten(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for letter in name.chars() {
        let is_operator = || short.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match letter {
            '<' if depth > 0 => depth += 1,
            '<' if short.ends_with(|last: char| last.is_alphanumeric() || last == '_') && !is_operator() => {
                short.push_str("<…>");
                depth = 1;
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    if depth == 0 { short } else { name.to_owned() }
}

/// `tiles.c:21`, or else the module.
pub fn source(frame: &Frame) -> String {
    frame.file().zip(frame.line).map_or_else(|| frame.module().to_owned(), |(file, line)| format!("{file}:{line}"))
}

/// Chooses between whole and shortened names.
#[derive(Clone, Copy, Default)]
pub struct Names {
    pub whole: bool,
}

impl Names {
    pub fn function(self, frame: &Frame) -> String {
        if self.whole { frame.name().into_owned() } else { shorten(&frame.name()) }
    }

    /// `remember_tile (tiles.c:21)`.
    pub fn place(self, frame: &Frame) -> String {
        if frame.function.is_some() {
            format!("{} ({})", self.function(frame), source(frame))
        } else {
            self.function(frame)
        }
    }

    /// The user's nearest line, and what it called if that is not the allocator itself.
    pub fn site(self, site: &Site) -> String {
        let Some(frame) = site.place() else { return "[no stack]".to_owned() };
        let inner = site
            .origin
            .user
            .filter(|&user| user > site.origin.caller)
            .map(|user| self.function(&site.stack.frames[user - 1]));
        match site.mpi_call().map(Into::into).or(inner) {
            Some(call) => format!("{call} in {}", self.place(frame)),
            None => self.place(frame),
        }
    }

    /// `remember_tile < send_tiles < main`.
    pub fn signature(self, (_, functions): &Name) -> String {
        functions
            .iter()
            .map(|name| if self.whole { name.clone() } else { shorten(name) })
            .collect::<Vec<_>>()
            .join(" < ")
    }
}

/// Bytes, or a count for a kind with no size.
pub fn amount(kind: Kind, value: f64) -> String {
    if kind.has_size() {
        units::bytes(value)
    } else if value == 1.0 {
        units::counted(1, kind.words().1)
    } else {
        format!("{} {}", units::number(value), kind.words().1)
    }
}

pub fn rate(kind: Kind, rate: Rate) -> String {
    format!("{} per {}", amount(kind, rate.amount), if rate.per_second { "second" } else { "iteration" })
}

/// How fast a finding grows in its worst process.
pub fn finding_rate(job: &Job, finding: &Finding<'_>) -> String {
    job.wording(finding.lead(), finding.lead().worst(), false).rate(finding.in_worst_process(Site::rate))
}

pub fn forecast(forecast: &Forecast) -> String {
    let whose = match forecast.limit_from {
        "cgroup" => "the cgroup's limit",
        "host" => "the host's memory",
        _ => "the limit",
    };
    let iterations =
        forecast.iterations.map(|count| format!("{} iterations, about ", units::number(count))).unwrap_or_default();
    format!(
        "At this rate it reaches {whose}, {}, in {iterations}{}.",
        units::size(forecast.limit_bytes),
        units::duration(forecast.seconds)
    )
}

/// The answer in a sentence.
pub fn headline(job: &Job) -> String {
    let leaks = job.findings(Verdict::Leak).len() as u64;
    let hidden = job.sites.iter().any(|site| site.verdict == Verdict::Leak && site.suppressed_by.is_some());
    let answer = match leaks {
        0 if job.is_empty() => return "No verdict: no allocations were seen.".to_owned(),
        0 if hidden => "Growth is hidden by a suppression".to_owned(),
        0 if job.is_short() => "No verdict: the run is too short to tell a pool from steady growth".to_owned(),
        0 if !job.complete => return "Nothing grows in what was recorded, but the recording is incomplete.".to_owned(),
        0 => "No leak found".to_owned(),
        _ => format!("{} found", units::counted(leaks, "leaks")),
    };
    format!("{answer}{}.", if job.complete { "" } else { ", and the recording is incomplete" })
}

/// What was traced, in a line.
pub fn subject(job: &Job) -> String {
    let main: Vec<_> = job.main_processes().collect();
    let Some(first) = main.first().copied().or(job.processes.first()) else { return String::new() };
    let distinct = |name: fn(&crate::analysis::Member) -> &str| {
        main.iter().map(|member| name(member)).collect::<std::collections::BTreeSet<_>>()
    };
    let programs = distinct(|member| member.identity.program()).into_iter().take(3).collect::<Vec<_>>().join(" and ");
    let size = units::counted(main.len().max(1) as u64, if first.rank.is_some() { "ranks" } else { "processes" });
    let hosts = match distinct(|member| &member.identity.host).len() {
        0 | 1 => String::new(),
        count => format!(" on {count} hosts"),
    };
    let seconds = units::duration(first.seconds());
    let length = match first.progress.iterations {
        0 => format!("{seconds} on the time clock"),
        count => format!(
            "{} of {} in {seconds}",
            units::counted(count, "iterations"),
            first.identity.iteration_function.as_deref().unwrap_or("the marker")
        ),
    };
    format!("{}: {size}{hosts}, {length}", if programs.is_empty() { first.identity.program() } else { &programs })
}

/// A curve as a row of bars.
pub fn sparkline(curve: &[f64], width: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = curve.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |index: usize| {
        curve
            .get(index * curve.len().saturating_sub(1) / (width - 1))
            .map(|value| BARS[((value / most * 7.0).round() as usize).min(7)])
    };
    (0..width).filter_map(bar).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn templates_are_shortened_and_operators_are_not() {
        for (name, short) in [
            ("std::vector<std::pair<int, int>, std::allocator<int> >::push_back", "std::vector<…>::push_back"),
            ("Log::operator<<", "Log::operator<<"),
            ("Box<int>::operator->", "Box<…>::operator->"),
            ("<A as B>::run", "<A as B>::run"),
            ("odd<name", "odd<name"),
        ] {
            assert_eq!(super::shorten(name), short);
        }
    }
}
