//! Judges the sites of one process that only make sense together.

use foldhash::HashMap;

use super::{Judged, Pattern, Series, SiteJudge, Trend, Verdict};
use crate::model::{Kind, SiteLog, Sites};

/// A program in phases takes new paths to one allocator, so their sum must rise at least this often.
const JOINT_STEPS: u32 = 4;
/// Growth that is matched this closely by what other sites give up is replacement...
const REPLACED: f64 = 0.1;
/// ...if their total never strays by more than this share of the growth.
const STRAYING: f64 = 5.0 * REPLACED;

/// A site that changed during the window, judged by itself.
pub struct MovingSite {
    /// Its index in its process.
    pub index: u32,
    /// Which of its frames called the allocator.
    pub caller: u32,
    pub judged: Judged,
}

struct Group<'a> {
    judge: &'a SiteJudge<'a>,
    sites: &'a Sites,
    all: &'a mut [MovingSite],
}

/// Changes the verdicts that the other sites show to be wrong.
pub fn judge_together(judge: &SiteJudge<'_>, sites: &Sites, all: &mut [MovingSite]) {
    let mut group = Group { judge, sites, all };
    for paths in group.paths_to_one_allocation() {
        group.join_paths(&paths);
    }
    // Sites are compared first with those of the same block size, so that a true leak beside them is not excused.
    for by_size in [true, false] {
        for peers in group.possible_replacements(by_size) {
            group.excuse_replacement(&peers);
        }
    }
}

impl<'a> Group<'a> {
    fn log(&self, member: usize) -> SiteLog<'a> {
        self.sites.get(self.all[member].index as usize)
    }

    fn series(&self, member: usize) -> &Series {
        &self.all[member].judged.series
    }

    fn sum(&self, members: &[usize]) -> Series {
        self.judge.sum(members.iter().map(|&member| self.series(member)))
    }

    fn paths_to_one_allocation(&self) -> Vec<Vec<usize>> {
        let mut paths: HashMap<(Kind, &str, u32), Vec<usize>> = HashMap::default();
        for (member, site) in self.all.iter().enumerate().filter(|(_, site)| !site.judged.trend.is_leak()) {
            let stack = self.log(member).stack;
            if let Some(frame) = stack.frame(site.caller as usize) {
                paths.entry((stack.kind, &frame.module_path, frame.offset)).or_default().push(member);
            }
        }
        paths.into_values().filter(|members| members.len() > 1).collect()
    }

    /// A leak can be charged to a different path each time, so that no one site shows it.
    fn join_paths(&mut self, paths: &[usize]) {
        let together = self.judge.trend_of_sum(paths.iter().map(|&path| (self.log(path), self.series(path))));
        // Paths that are each taken once make a noisy floor in any program with phases.
        let repeats = paths.iter().filter(|&&path| self.series(path).changes().count() > 1).count() * 2 >= paths.len();
        let is_phases = matches!(together.pattern, Pattern::RisingFloor(_)) && !repeats;
        if !together.is_leak() || is_phases || together.steps < JOINT_STEPS {
            return;
        }
        let Trend { from, to, .. } = together;
        let span = (to - from) as f64;
        let growing: Vec<usize> =
            paths.iter().copied().filter(|&path| self.series(path).rise(from, to) > 0.0).collect();
        let pattern = Pattern::Spread { joint_rate: together.rate };
        // A doubling buffer's size rises faster than what is in it.
        let gained: f64 = growing.iter().map(|&path| self.series(path).rise(from, to)).sum();
        let filled = if together.pattern == Pattern::Doubling { together.rate * span / gained } else { 1.0 };
        for &path in &growing {
            let log = self.log(path);
            let found = &mut self.all[path].judged;
            let rate = filled * found.series.rise(from, to) / span;
            found.trend = Trend { pattern, rate, steps: growing.len() as u32, ..together };
            found.byte_rate = if log.stack.kind.has_size() { rate } else { 0.0 };
            found.block_rate = self.judge.axis.blocks(log).rise(from, to).max(0.0) / span;
        }
    }

    fn possible_replacements(&self, by_size: bool) -> Vec<Vec<usize>> {
        let mut groups: HashMap<(Kind, Option<u64>), Vec<usize>> = HashMap::default();
        for (member, site) in self.all.iter().enumerate() {
            let SiteLog { stack, totals, .. } = self.log(member);
            // Sampled totals are estimates, but the smallest size is a real one.
            let is_sampled = self.judge.ruler.quantum != 0.0;
            let usual_size =
                if is_sampled { totals.smallest } else { totals.allocated_bytes / totals.allocations.max(1) };
            if !matches!(site.judged.trend.pattern, Pattern::Replaced { .. }) {
                groups.entry((stack.kind, by_size.then_some(usual_size))).or_default().push(member);
            }
        }
        groups.into_values().collect()
    }

    /// When a table's blocks are replaced from other call sites, the new sites grow exactly as the old ones shrink.
    fn excuse_replacement(&mut self, peers: &[usize]) {
        let (start, end) = (self.judge.axis.first_step(), self.judge.axis.last_step());
        let grows = |&peer: &usize| {
            self.all[peer].judged.trend.verdict() >= Verdict::Undecided && self.series(peer).rise(start, end) > 0.0
        };
        let growing: Vec<usize> = peers.iter().copied().filter(grows).collect();
        let Some(from) = growing.iter().map(|&peer| self.all[peer].judged.trend.from).max() else { return };
        // The first quarter is left out, since the table may be filled in it.
        let quarter = (end - start) / 4;
        let from = from.min(end - quarter).max(start + quarter);
        let gained: f64 = growing.iter().map(|&peer| self.series(peer).rise(from, end)).sum();
        let total = self.sum(peers);
        let left_over = total.rise(from, end);
        let range = total.extremes(from, end);
        if gained <= 0.0 || left_over.abs() > REPLACED * gained || range.most - range.least > STRAYING * gained {
            return;
        }
        for peer in growing {
            let found = &mut self.all[peer].judged;
            let rise = found.series.rise(from, end);
            // A site whose growth is just what is left over is the leak beside the table.
            if rise > 0.0 && (rise - left_over).abs() > REPLACED * rise {
                found.trend = Trend::of(Pattern::Replaced { gained: rise, given_up: gained - left_over });
                found.byte_rate = 0.0;
                found.block_rate = 0.0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::Pattern;
    use crate::analysis::fixtures::{job, named, rank, site};

    #[test]
    fn a_leak_charged_to_a_new_path_each_time_is_found_in_their_sum() {
        let path =
            |number: u64| site(&["grow", &format!("path{number}")], move |at| if at > 4 * number { 4096 } else { 0 });
        let job = job([rank(0, 1, (1..25).map(path))]);
        assert_eq!(
            job.sites.iter().filter(|site| matches!(site.worst().pattern(), Pattern::Spread { .. })).count(),
            23
        );
    }

    #[test]
    fn a_buffer_that_two_paths_enlarge_in_turn_leaks_at_its_true_rate() {
        let path = |parity: u32| {
            let capacity = |at: u64| at.next_power_of_two();
            site(&["grow", &format!("path{parity}")], move |at| {
                1024 * capacity(at) * u64::from(capacity(at).ilog2() % 2 == parity)
            })
        };
        let job = job([rank(0, 1, [path(0), path(1)])]);
        assert!(matches!(job.sites[0].worst().pattern(), Pattern::Spread { .. }));
        assert_eq!(job.sites[0].worst().detail().byte_rate, 1024.0);
    }

    #[test]
    fn replacement_is_excused_and_the_leak_beside_it_is_not() {
        let sites = [site(&["old"], |at| 64 * (200 - at)), site(&["new"], |at| 64 * at), site(&["leak"], |at| 3 * at)];
        let job = job([rank(0, 1, sites)]);
        let patterns = ["new", "leak"].map(|name| named(&job, name).worst().pattern());
        assert!(matches!(patterns, [Pattern::Replaced { .. }, Pattern::Steady]), "{patterns:?}");
    }
}
