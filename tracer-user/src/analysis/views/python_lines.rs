//! Which lines of Python have one cause.
//!
//! A line of Python does far more than one of C, and all that Python's objects hold seems to have one holder. So lines
//! that keep objects each need a fix of their own, however near they are.

use foldhash::HashMap;

use crate::analysis::job::scripts::package;
use crate::analysis::{Job, Site};
use crate::model::Frame;

pub fn is_at_a_python_line(site: &Site) -> bool {
    site.place().is_some_and(Frame::is_python)
}

/// `a` is the worse of two leaks at different lines. They are taken together only where arenas cannot tell them apart, or
/// where a library keeps what one function makes.
pub fn are_one_cause(a: &Site, b: &Site, are_in_step: bool) -> bool {
    let (Some(own), Some(other)) = (a.place(), b.place()) else { return false };
    let is_one_function = (&own.module_path, own.function()) == (&other.module_path, other.function());
    if a.stack.takes_arenas() && b.stack.takes_arenas() {
        // The line that keeps an object shares the arenas with the constructor that it calls.
        return is_one_function || is_called_from(a, other) || is_called_from(b, own);
    }
    // A function's objects are dropped as it returns, so what a library notes of that is charged to its caller's line.
    let is_its_return = is_called_from(a, other);
    is_kept_by_a_library(a)
        && is_kept_by_a_library(b)
        && a.package() == b.package()
        && ((is_one_function && are_in_step) || is_its_return)
}

fn is_called_from(site: &Site, line: &Frame) -> bool {
    site.callers_of_place().any(|caller| (&caller.module_path, caller.line) == (&line.module_path, line.line))
}

/// Which line of a function needs each new arena is partly chance. The one to name is that whose list or dict grows, which
/// is counted exactly. Where there is none, `sites` stay as they are.
pub fn put_keeper_first(job: &Job, sites: &mut [&Site]) {
    let process = sites[0].worst().process;
    let mut counted: HashMap<_, u64> = sites.iter().map(|site| (line(site), 0)).collect();
    for site in job.sites.iter().filter(|site| !site.stack.takes_arenas()) {
        if let Some(growth) = counted.get_mut(&line(site)) {
            let entries = site.entries.iter().filter(|entry| entry.process == process);
            *growth += entries.map(|entry| entry.detail().growth).sum::<u64>();
        }
    }
    // The interpreter's own table of arenas grows too, by a few bytes for each.
    const LEAST_BYTES: u64 = 16 << 10;
    let most = counted.values().copied().max().filter(|&most| most >= LEAST_BYTES);
    if let Some(keeper) = sites.iter().position(|site| Some(counted[&line(site)]) == most) {
        sites[..=keeper].rotate_right(1);
    }
}

fn line(site: &Site) -> Option<(&str, Option<u32>)> {
    site.place().map(|frame| (&*frame.module_path, frame.line))
}

/// Whether its blocks are a native library's own, behind its binding, and no Python object is seen to point to them.
fn is_kept_by_a_library(site: &Site) -> bool {
    let is_native_library = site.caller().is_some_and(|caller| !caller.is_python() && package(caller).is_none());
    let is_pointed_to = site.holder().is_some_and(|way| way.root.is_python_objects() && way.through.is_empty());
    is_native_library && site.package().is_some() && !is_pointed_to
}

#[cfg(test)]
mod tests {
    use crate::analysis::Verdict;
    use crate::analysis::fixtures::{arena_site, arena_stack, job, rank, site};

    const BINDING: &str = "wrap@/env/site-packages/solver/core.so";

    /// How many findings come of a leak at each of `places`, allocated by `inner` and all called from one line.
    fn findings(inner: &[&str], places: &[&str]) -> usize {
        let leak = |(place, size): (&&str, u64)| {
            site(&[inner, &[place, "<module>@/a/run.py:20"]].concat(), move |at| size * at)
        };
        job([rank(0, 1, places.iter().zip((1..100).rev()).map(leak))]).findings(Verdict::Leak).len()
    }

    #[test]
    fn lines_that_keep_objects_stay_apart_and_a_comprehension_is_its_line() {
        assert_eq!(findings(&[BINDING], &["step@/a/run.py:3", "step@/a/run.py:4"]), 2);
        assert_eq!(findings(&[], &["step@/a/run.py:3", "<listcomp>@/a/run.py:3", "step@/a/run.py:4"]), 2);
    }

    #[test]
    fn the_arenas_of_a_constructor_go_with_those_of_the_line_that_calls_it() {
        let arenas = |frames: &[&str], steps: u64| {
            let mut history = arena_site("", move |at| (at / steps) << 20);
            history.stack = arena_stack(frames);
            history
        };
        let (keep, top) = ("keep@/a/run.py:7", "<module>@/a/run.py:20");
        let sites = [
            arenas(&["__init__@/a/run.py:3", keep, top], 2),
            arenas(&[keep, top], 5),
            arenas(&["log@/a/run.py:9", top], 4),
        ];
        let sizes: Vec<_> =
            job([rank(0, 1, sites)]).findings(Verdict::Leak).iter().map(|found| found.sites.len()).collect();
        assert_eq!(sizes, [2, 1]);
    }

    #[test]
    fn what_a_library_keeps_of_one_function_is_one_finding() {
        let inner = ["create@/usr/lib/libsolver.so", BINDING];
        assert_eq!(findings(&inner, &["step@/a/run.py:3", "step@/a/run.py:4", "<module>@/a/run.py:20"]), 1);
        assert_eq!(findings(&inner, &["step@/a/run.py:3", "save@/a/run.py:9"]), 2);
    }
}
