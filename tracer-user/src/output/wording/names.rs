//! How sites and findings are named for people, the same in every format.

use crate::analysis::check::diff::{Name, Rate};
use crate::analysis::job::evidence::Scale;
use crate::analysis::job::scripts::package;
use crate::analysis::judge::Steps;
use crate::analysis::views::findings::Finding;
use crate::analysis::{Entry, Job, Site};
use crate::recording::{Frame, Kind};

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
        let inner = site.origin.user.filter(|&user| user > site.origin.caller).map(|user| {
            if frame.is_python() {
                self.called_from_python(site, user)
            } else {
                self.function(&site.stack.frames[user - 1])
            }
        });
        match site.mpi_call().map(Into::into).or(inner) {
            Some(call) => format!("{call} in {}", self.place(frame)),
            None => self.place(frame),
        }
    }

    /// `numpy's append` or, for what has no name in Python, just the package. `user` is the index of the caller.
    fn called_from_python(self, site: &Site, user: usize) -> String {
        let inner = &site.stack.frames[..user];
        match inner.iter().rev().find_map(|frame| Some((frame, package(frame)?))) {
            Some((frame, package)) if frame.is_python() && !frame.name().starts_with(['<', '_']) => {
                format!("{package}'s {}", frame.name())
            }
            Some((_, package)) => package.to_owned(),
            None => self.function(&inner[user - 1]),
        }
    }

    /// A frame in a flamegraph. One of Python's has its line, since a function there is often all of a script.
    pub fn in_graph(self, frame: &Frame) -> String {
        if frame.is_python() { self.place(frame) } else { self.function(frame) }
    }

    /// `remember_tile < send_tiles < main`.
    pub fn signature(self, Name { functions, .. }: &Name) -> String {
        functions
            .iter()
            .map(|name| if self.whole { name.clone() } else { shorten(name) })
            .collect::<Vec<_>>()
            .join(" < ")
    }
}

/// `144 B per iteration`, or a count for a kind with no size.
pub fn rate(kind: Kind, rate: Rate) -> String {
    let scale = Scale { steps: Steps::default(), counted: (!kind.has_size()).then_some(kind) };
    format!("{} per {}", scale.amount(rate.amount), if rate.per_second { "second" } else { "iteration" })
}

/// How fast a finding grows in its worst process. In a found loop, that is for each repetition and for each second.
pub fn finding_rate(job: &Job, finding: &Finding<'_>) -> String {
    let (entry, per_tick) = (finding.lead().worst(), finding.in_worst_process(Site::rate));
    let scale = job.scale(finding.lead(), entry);
    let rate = rate_in_phase(job, entry, scale, per_tick);
    match scale.steps {
        Steps::Repetitions => format!("{rate} ({})", Scale { steps: Steps::Ticks, ..scale }.rate(per_tick)),
        Steps::Iterations | Steps::Ticks => rate,
    }
}

/// One of an entry's rates, for each step of the phase that gave it its verdict.
pub fn rate_in_phase(job: &Job, entry: &Entry, scale: Scale, per_tick: f64) -> String {
    scale.rate(per_tick / job.phase(entry).steps_per_tick)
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
