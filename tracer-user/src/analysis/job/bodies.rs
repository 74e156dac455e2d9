//! Finds the functions that a loop calls in each repetition, in the stacks of the sites that keep its pace.
//!
//! A stack does not say which of its functions holds the loop, and those above that one ran only once. A function is
//! known to have been called again and again in two cases: the loop left it for another site between any two
//! allocations, or the machine code has no loop from its entry down to the allocation.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::origin::Origin;
use super::owners::{Owners, is_in_runtime};
use super::traits::is_wrapper;
use crate::analysis::Window;
use crate::analysis::judge::Steps;
use crate::analysis::pace::is_on_main_thread;
use crate::model::{Call, Frame, SiteLog, StackEnd};

/// So many are kept for each loop, which is enough for ranks with different duties to have one in common.
const KEPT: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Body {
    /// As `--iteration` takes it, if it is sure.
    pub function: String,
    /// It was called at least this often, if it is sure.
    pub calls: u64,
    /// If not, it only names the place of a site that allocated so often.
    pub is_sure: bool,
}

impl Body {
    /// Whether it ran once in each of a loop's repetitions, the first and the last aside.
    pub fn keeps_step(&self, repetitions: u64) -> bool {
        self.calls.abs_diff(repetitions) <= 1
    }
}

/// One call of a function from one place.
#[derive(Default)]
struct Path {
    /// How many sites under it have each count of allocations.
    counts: BTreeMap<u64, usize>,
}

impl Path {
    fn commonest_count(&self) -> u64 {
        self.counts.iter().max_by_key(|(_, sites)| **sites).map_or(0, |(count, _)| *count)
    }
}

#[derive(Default)]
struct Candidate<'a> {
    /// By the frame that calls it.
    paths: HashMap<(&'a str, u32), Path>,
    /// The fewest frames above it.
    depth: usize,
    sites: usize,
    is_named: bool,
}

/// Where no loop was found: the most sites that allocated equally often, all through the middle of the window. They may
/// all be leaks, so nothing is judged against them, but they can point at a function to name.
pub fn likely_pacers<'a>(sites: impl Iterator<Item = SiteLog<'a>>, window: Window) -> Vec<SiteLog<'a>> {
    let middle = window.start.midpoint(window.end);
    let recurs = |site: &SiteLog<'_>| {
        let life = window.position(site.born)..window.position(site.totals.live.at);
        life.contains(&middle) && site.totals.allocations > Steps::Iterations.min_length()
    };
    let mut by_count: BTreeMap<u64, Vec<SiteLog<'a>>> = BTreeMap::new();
    sites.filter(recurs).for_each(|site| by_count.entry(site.totals.allocations).or_default().push(site));
    by_count.into_values().max_by_key(Vec::len).unwrap_or_default()
}

/// The best first. `pacers` took turns, each allocating once in a repetition.
pub fn bodies(pacers: &[SiteLog<'_>], outside_loops: &HashSet<Call>, owners: &Arc<Owners>) -> Vec<Body> {
    let whole: Vec<SiteLog<'_>> = pacers.iter().copied().filter(|site| site.stack.end == StackEnd::Complete).collect();
    let parting = depth_of_parting(&whole);
    let mut candidates: HashMap<String, Candidate<'_>> = HashMap::default();
    for site in &whole {
        let frames = site.stack.to_vec();
        let straight = frames.iter().take_while(|frame| outside_loops.contains(&Call::of(frame))).count();
        let left = parting.map_or(0, |depth| frames.len().saturating_sub(depth + 1));
        // Beside Python's names, an offset in an extension is no help.
        let has_python = site.stack.has_python();
        let is_helpful = |frame: &&Frame| can_be_named(frame) && (frame.names.is_some() || !has_python);
        let Some(index) = frames[..straight.max(left)].iter().rposition(is_helpful) else { continue };
        let (frame, depth) = (&frames[index], frames.len() - index);
        let candidate =
            candidates.entry(frame.name().into_owned()).or_insert(Candidate { depth, ..Candidate::default() });
        candidate.depth = candidate.depth.min(depth);
        candidate.sites += 1;
        candidate.is_named = frame.names.is_some();
        let caller = frames.get(index + 1).map_or(("", 0), |caller| (&*caller.module_path, caller.offset));
        *candidate.paths.entry(caller).or_default().counts.entry(site.totals.allocations).or_default() += 1;
    }
    let mut candidates: Vec<(String, Candidate<'_>)> = candidates.into_iter().collect();
    candidates.sort_by_cached_key(|(name, each)| {
        (each.paths.len() > 1, !each.is_named, each.depth, Reverse(each.sites), name.clone())
    });
    let sure = candidates.into_iter().take(KEPT).map(|(function, candidate)| Body {
        function,
        calls: candidate.paths.values().map(Path::commonest_count).sum(),
        is_sure: true,
    });
    let place = pacers.first().and_then(|site| {
        let function = Origin::of(site.stack, owners).place(site.stack)?.name().into_owned();
        Some(Body { function, calls: site.totals.allocations, is_sure: false })
    });
    let mut bodies: Vec<Body> = sure.collect();
    bodies.extend(place.filter(|place| bodies.iter().all(|body| body.function != place.function)));
    bodies
}

/// A probe can go on it, and the user can be expected to know it for a part of the program.
fn can_be_named(frame: &Frame) -> bool {
    let is_anonymous = frame.is_python() && frame.name().starts_with('<');
    !is_anonymous && !frame.inlined && !frame.is_in_unknown_module() && !is_wrapper(frame) && !is_in_runtime(frame)
}

/// How many outer frames the main thread's stacks all share. `None` if they never part. Other threads each have their
/// own loop, so where their stacks part says nothing.
fn depth_of_parting(sites: &[SiteLog<'_>]) -> Option<usize> {
    if !sites.iter().all(|site| is_on_main_thread(site.stack)) {
        return None;
    }
    let first = sites.first()?.stack.outermost_first();
    let parting = |site: &SiteLog<'_>| {
        let mut pairs = first.clone().zip(site.stack.outermost_first());
        pairs.position(|(a, b)| (a.offset, &a.module_path) != (b.offset, &b.module_path))
    };
    sites.iter().filter_map(parting).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{History, frame, rank, site, stack_of};

    /// Each frame is a function and the offset of its call.
    fn found(stacks: &[&[(&str, u32)]], outside_loops: &[u32]) -> Vec<(String, bool)> {
        let history = |frames: &&[(&str, u32)]| {
            let frame = |&(name, offset): &(&str, u32)| Frame { offset, ..frame(name) };
            History { stack: stack_of(0, frames.iter().map(frame), "malloc"), ..site(&[], |_| 0) }
        };
        let file = rank(0, 1, stacks.iter().map(history));
        let calls = outside_loops.iter().map(|&offset| Call { module_path: "/work/app".into(), offset }).collect();
        let all = bodies(&file.sites.iter().collect::<Vec<_>>(), &calls, &Arc::default());
        all.into_iter().map(|body| (body.function, body.is_sure)).collect()
    }

    #[test]
    fn what_the_loop_leaves_for_another_site_is_called_again() {
        let stacks: [&[_]; 2] = [&[("assemble", 1), ("run", 2), ("main", 9)], &[("solve", 3), ("run", 4), ("main", 9)]];
        assert_eq!(found(&stacks, &[]), [("assemble".to_owned(), true), ("solve".to_owned(), true)]);
    }

    #[test]
    fn one_site_shows_only_what_the_machine_code_does() {
        let stacks: [&[_]; 1] = [&[("scratch", 1), ("step", 2), ("run", 3), ("main", 9)]];
        assert_eq!(found(&stacks, &[1, 2, 9])[0], ("step".to_owned(), true));
        assert_eq!(found(&stacks, &[]), [("scratch".to_owned(), false)]);
    }
}
