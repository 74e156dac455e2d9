//! How sites and findings are named for people, the same in every format.

use crate::analysis::check::names::{Name, Rate};
use crate::analysis::job::evidence::Scale;
use crate::analysis::job::phases::JudgedPhase;
use crate::analysis::job::scripts::package;
use crate::analysis::judge::Steps;
use crate::analysis::views::findings::Finding;
use crate::analysis::{Entry, Job, Owner, Site};
use crate::model::{Frame, Kind};

/// Replaces the arguments of templates by an ellipsis. Rust's `<T as Trait>` and operators stay, and so does a function's
/// one plain argument: in `create<Solver>` that is what says most.
pub fn shorten(name: &str) -> String {
    const LONGEST_ARGUMENT: usize = 40;
    let plain = name.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')).filter(|(function, argument)| {
        function.ends_with(char::is_alphanumeric)
            && argument.len() <= LONGEST_ARGUMENT
            && !argument.contains([',', '>'])
    });
    if let Some((function, argument)) = plain {
        return format!("{}<{argument}>", shorten(function));
    }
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

/// A function of the C library as its callers spell it: `fgets`, and not `_IO_fgets`.
fn public_name(name: &str) -> &str {
    const PREFIXES: [&str; 9] =
        ["__GI_", "_IO_new_", "_IO_", "__libc_", "__isoc99_", "__isoc23_", "___", "__new_", "__"];
    let name = PREFIXES.iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    // These mark a version of the symbol, a fortified call and an inner body.
    let name = name.split_once("_2_").filter(|(_, minor)| minor.parse::<u8>().is_ok()).map_or(name, |(name, _)| name);
    ["_chk", "_internal"].iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name))
}

/// `tiles.c:21`, or else the module.
pub fn source(frame: &Frame) -> String {
    frame.file().zip(frame.line).map_or_else(|| frame.module().to_owned(), |(file, line)| format!("{file}:{line}"))
}

/// How many of a site's innermost frames are a library's own business: those below the call that the user's line makes.
pub fn frames_inside_the_call(site: &Site) -> usize {
    let inner = &site.stack.to_vec()[..site.origin.user.unwrap_or(0)];
    let called = inner.iter().rposition(|frame| frame.function().is_some_and(|name| !name.starts_with('<')));
    site.origin.mpi_call.or(called).unwrap_or(inner.len().saturating_sub(1))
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
        if frame.names.is_some() {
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
                self.called(site, site.stack.to_vec()[user - 1])
            }
        });
        match site.mpi_call().map(Into::into).or(inner) {
            Some(call) => format!("{call} in {}", self.place(frame)),
            None => self.place(frame),
        }
    }

    /// A function that the user's code called.
    pub fn called(self, site: &Site, frame: &Frame) -> String {
        match frame.function() {
            Some(name) if frame.module().starts_with("libc.") && site.origin.owners.of(frame) == Owner::Runtime => {
                public_name(name).to_owned()
            }
            _ => self.function(frame),
        }
    }

    /// `numpy's append`, the function behind a binding such as `VecDuplicate`, or else just the package. `user` is the index
    /// of the caller.
    fn called_from_python(self, site: &Site, user: usize) -> String {
        let frames: Vec<&Frame> = site.stack.frames().take(user).collect();
        let inner = || frames.iter().copied().rev();
        let Some(called) = inner().find_map(package) else {
            return self.called(site, frames[user - 1]);
        };
        let is_public = |frame: &&Frame| frame.function().is_some_and(|name| !name.starts_with(['<', '_']));
        let first = inner().find(|frame| frame.is_python() && package(frame) == Some(called));
        let is_behind_binding =
            |frame: &&Frame| package(frame).is_none() && site.origin.owners.of(frame) == Owner::Library;
        match (first, inner().find(is_behind_binding)) {
            (Some(first), _) if is_public(&first) => format!("{called}'s {}", first.name()),
            (None, Some(native)) if is_public(&native) => self.function(native),
            _ => called.to_owned(),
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

/// `144 B per iteration`, or a count for a kind with no size. In a found loop, for each repetition and for each second.
pub fn rate(kind: Kind, rate: Rate) -> String {
    match rate.per_iteration.filter(|_| rate.per_second) {
        Some(_) => format!("{} ({})", compared_rate(kind, rate, true), compared_rate(kind, rate, false)),
        None => compared_rate(kind, rate, false),
    }
}

/// A rate in the one unit in which it is compared.
pub fn compared_rate(kind: Kind, rate: Rate, is_per_iteration: bool) -> String {
    let scale = Scale { steps: Steps::default(), counted: (!kind.has_size()).then_some(kind) };
    let (amount, unit) = match rate.per_iteration.filter(|_| is_per_iteration) {
        _ if !rate.per_second => (rate.amount, "iteration"),
        Some(amount) => (amount, "repetition"),
        None => (rate.amount, "second"),
    };
    format!("{} per {unit}", scale.amount(amount))
}

/// How fast a finding grows in its worst process. Blocks of no size are counted.
pub fn finding_rate(job: &Job, finding: &Finding<'_>) -> String {
    let (lead, entry) = (finding.lead(), finding.lead().worst());
    let (scale, per_tick) = (job.scale(lead, entry), finding.in_worst_process(Site::rate));
    let blocks = finding.in_worst_process(|_, entry| entry.detail().block_rate);
    if per_tick == 0.0 && blocks > 0.0 {
        return rate_and_pace(job.phase(entry), Scale { counted: Some(lead.stack.kind), ..scale }, blocks);
    }
    rate_and_pace(job.phase(entry), scale, per_tick)
}

/// A rate for each step of a phase and, in a found loop, for each second too.
pub fn rate_and_pace(phase: &JudgedPhase, scale: Scale, per_tick: f64) -> String {
    let rate = scale.rate(per_tick / phase.steps_per_tick);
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
    use crate::analysis::fixtures::{job, rank, site};

    #[test]
    fn templates_are_shortened_and_operators_are_not() {
        for (name, short) in [
            ("std::vector<std::pair<int, int>, std::allocator<int> >::push_back", "std::vector<…>::push_back"),
            ("Log::operator<<", "Log::operator<<"),
            ("Box<int>::operator->", "Box<…>::operator->"),
            ("<A as B>::run", "<A as B>::run"),
            ("odd<name", "odd<name"),
            ("Box<int, 3>::create<app::Solver>", "Box<…>::create<app::Solver>"),
            ("create<Box<int> >", "create<…>"),
            ("create<int, 3>", "create<…>"),
        ] {
            assert_eq!(super::shorten(name), short);
        }
    }

    #[test]
    fn a_site_is_named_by_the_call_that_the_user_wrote() {
        let name = |frames: &[&str]| {
            let job = job([rank(0, 1, [site(frames, |_| 8)])]);
            super::Names::default().site(&job.sites[0]).split(" in ").next().unwrap().to_owned()
        };
        for (inner, public) in [
            ("_IO_fgets", "fgets"),
            ("_IO_new_fopen", "fopen"),
            ("__GI___isoc99_fscanf", "fscanf"),
            ("__pthread_create_2_1", "pthread_create"),
            ("___printf_chk", "printf"),
        ] {
            assert_eq!(name(&[&format!("{inner}@/usr/lib/libc.so.6"), "main"]), public);
        }
        let (library, binding) = ("@/usr/lib/libsolver.so.3", "wrap@/env/site-packages/solver/core.so");
        let native = [&format!("SolverMalloc{library}"), &format!("VecDuplicate{library}"), binding];
        assert_eq!(name(&[&native[..], &["step@/a/run.py:3"]].concat()), "VecDuplicate");
        let wrapper = ["copy@/env/site-packages/solver/vec.py:9", "step@/a/run.py:3"];
        assert_eq!(name(&[&native[..], &wrapper].concat()), "solver's copy");
    }
}
