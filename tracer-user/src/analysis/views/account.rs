//! The answer to "why does my job grow?": by how much each process does, and which causes have which share.

use std::collections::BTreeMap;

use super::findings::Finding;
use super::forecast::{self, Forecast};
use super::shares::{Demand, Gain, Uncharged, divide};
use crate::analysis::job::footprint::Part;
use crate::analysis::job::rise::{NOISE_BYTES, Rise};
use crate::analysis::{Job, Member, Role, Site, Verdict};
use crate::model::Kind;

/// Steady growth that no leak explains is a climb from this many bytes on...
const CLIMB_BYTES: f64 = (2 << 20) as f64;
/// ...and this share of the process. Clean runs of real applications stay below one or the other.
const CLIMB_SHARE: f64 = 0.03;
/// What is left beside leaks is named if it is as large as a climb and has this share of the growth. Less is their noise.
pub const NAMED_SHARE: f64 = 0.1;
/// Leaks that have more than this share of a climb are its story: they also strand free memory beside them.
const FEW_LEAKS: f64 = 0.2;
/// A smaller climb than this beside leaks can be the pages that they push a step's scratch memory into. A baseline that
/// excuses those leaks must pass.
const BESIDE_LEAKS: f64 = (16 << 20) as f64;
/// A smaller share would be shown as nothing.
const ROUNDING: f64 = 0.005;

/// What resident growth is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// An index into the findings.
    Leak(usize),
    SuppressedLeaks,
    /// Free space in the allocator's arenas.
    Fragmentation,
    /// Pages of blocks that were allocated earlier.
    FirstTouch,
    /// Heap sites that are no leaks, each by itself.
    OtherSites,
    /// It is in this part, and no site is known for it.
    Unseen(Part),
    Unknown,
}

impl Source {
    pub fn is_leak(self) -> bool {
        matches!(self, Self::Leak(_) | Self::SuppressedLeaks)
    }

    /// Where growth that is no leak lies, if that is known.
    pub fn part(self) -> Option<Part> {
        match self {
            Self::Fragmentation => Some(Part::Allocator),
            Self::FirstTouch | Self::OtherSites => Some(Part::LiveHeap),
            Self::Unseen(part) => Some(part),
            Self::Leak(_) | Self::SuppressedLeaks | Self::Unknown => None,
        }
    }
}

/// One source, in all the processes that have it.
#[derive(Clone, Debug)]
pub struct Cause {
    pub source: Source,
    /// Of the growth that goes on, summed over the job.
    pub share: f64,
    /// By process.
    pub gains: BTreeMap<u32, Gain>,
    /// How fast it uses up what the job needs: its bytes in a second, or as many as would end the job as soon as it does.
    urgency: f64,
}

/// One process's resident growth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// What goes on: its leaks, and any climb beside them.
    pub ongoing: Gain,
    /// The bytes of that which the findings account for.
    pub in_findings: f64,
    /// Growth that no leak explains, for each step of its clock, if that is a climb and nearly all of its growth.
    pub climb: Option<f64>,
}

pub struct Account<'a> {
    /// The leaks, the most urgent first.
    pub findings: Vec<Finding<'a>>,
    /// The findings and all else, the most urgent first.
    pub causes: Vec<Cause>,
    /// One for each process.
    pub balances: Vec<Balance>,
}

impl<'a> Account<'a> {
    pub fn of(job: &'a Job) -> Self {
        let findings = job.grouped(Verdict::Leak);
        let mut demands: Vec<BTreeMap<Source, Demand>> = vec![BTreeMap::new(); job.processes.len()];
        let mut add = |source: Source, site: &Site| {
            for entry in site.entries.iter().filter(|entry| entry.verdict() == Verdict::Leak) {
                demands[entry.process as usize].entry(source).or_default().add(job, site, entry);
            }
        };
        for (index, finding) in findings.iter().enumerate() {
            finding.sites.iter().for_each(|site| add(Source::Leak(index), site));
        }
        let leaks = job.sites.iter().take_while(|site| site.verdict == Verdict::Leak);
        leaks.filter(|site| site.suppressed_by.is_some()).for_each(|site| add(Source::SuppressedLeaks, site));

        let mut by_source: BTreeMap<Source, BTreeMap<u32, Gain>> = BTreeMap::new();
        let mut balances = Vec::new();
        for ((process, member), demands) in (0..).zip(&job.processes).zip(demands) {
            let (balance, gains) = balance(member, &demands);
            gains.into_iter().for_each(|(source, gain)| _ = by_source.entry(source).or_default().insert(process, gain));
            balances.push(balance);
        }
        Self { findings, causes: causes(job, by_source), balances }.ranked(job)
    }

    fn ranked(mut self, job: &Job) -> Self {
        for cause in &mut self.causes {
            if let Source::Leak(index) = cause.source {
                let finding = &mut self.findings[index];
                (finding.share, finding.resident) = (cause.share, cause.gains.clone());
                if let Some(shortage) = finding.shortage(job) {
                    let room = forecast::room(job, job.member(finding.lead().worst()));
                    cause.urgency = cause.urgency.max(room / shortage.seconds);
                }
            }
        }
        let is_noise = |cause: &Cause| cause.source == Source::Unknown && cause.share < NAMED_SHARE;
        self.causes.sort_by(|a, b| is_noise(a).cmp(&is_noise(b)).then(b.urgency.total_cmp(&a.urgency)));
        let mut unranked: Vec<Option<Finding<'a>>> = self.findings.drain(..).map(Some).collect();
        for cause in &mut self.causes {
            if let Source::Leak(index) = &mut cause.source {
                self.findings.extend(unranked[*index].take());
                *index = self.findings.len() - 1;
            }
        }
        self
    }

    /// The share of the growth that goes on which leaks explain, suppressed or not.
    pub fn leaks_share(&self) -> f64 {
        self.causes.iter().filter(|cause| cause.source.is_leak()).fold(0.0, |sum, cause| sum + cause.share)
    }

    /// The processes in which growth that no leak explains is a climb.
    pub fn climbing(&self) -> impl Iterator<Item = (u32, f64)> {
        (0..).zip(&self.balances).filter_map(|(process, balance)| Some((process, balance.climb?)))
    }

    /// The processes that grow, each with its bytes for a step of its clock, the fastest first.
    pub fn growing(&self, job: &Job) -> Vec<(u32, f64)> {
        let rates = (0..).zip(&self.balances).map(|(process, balance)| (process, balance.ongoing.rate));
        let mut growing: Vec<(u32, f64)> = rates.filter(|&(_, rate)| rate > 0.0).collect();
        let per_second = |&(process, rate): &(u32, f64)| rate * job.processes[process as usize].pace();
        growing.sort_by(|a, b| per_second(b).total_cmp(&per_second(a)));
        growing
    }

    /// When the job, untraced, will have used all that a host allows.
    pub fn forecast(&self, job: &Job) -> Option<Forecast> {
        let first_touch = self.causes.iter().find(|cause| cause.source == Source::FirstTouch);
        let lasting = self.growing(job).into_iter().map(|(process, rate)| {
            let member = &job.processes[process as usize];
            let Some(rise) = &member.rise else { return (member, rate) };
            // Touching ends with the heap that is there.
            let ends = first_touch.and_then(|cause| cause.gains.get(&process));
            let ends = ends.filter(|_| (rise.untouched as f64) < forecast::room(job, member));
            (member, (rate - ends.map_or(0.0, |gain| gain.rate)) * rise.unshared)
        });
        forecast::untraced(job, lasting)
    }
}

fn causes(job: &Job, by_source: BTreeMap<Source, BTreeMap<u32, Gain>>) -> Vec<Cause> {
    let cause = |(source, gains): (Source, BTreeMap<u32, Gain>)| {
        let per_second = gains.iter().map(|(&process, gain)| gain.rate * job.processes[process as usize].pace());
        Cause { source, share: 0.0, urgency: per_second.sum(), gains }
    };
    let mut causes: Vec<Cause> = by_source.into_iter().map(cause).collect();
    let total: f64 = causes.iter().map(|cause| cause.urgency).sum();
    causes.iter_mut().filter(|_| total > 0.0).for_each(|cause| cause.share = cause.urgency / total);
    causes
}

fn balance(member: &Member, demands: &BTreeMap<Source, Demand>) -> (Balance, Vec<(Source, Gain)>) {
    let (resident, left) = divide(member, &demands.values().copied().collect::<Vec<_>>());
    let mut gains: Vec<(Source, Gain)> = demands.keys().copied().zip(resident).collect();
    let mut balance = Balance::default();
    for &(source, gain) in &gains {
        balance.ongoing += gain;
        balance.in_findings += if source == Source::SuppressedLeaks { 0.0 } else { gain.bytes };
    }
    let Some(rise) = member.rise.as_ref().filter(|_| member.role != Role::Other) else { return (balance, gains) };
    let of_leaks = balance.ongoing.rate * rise.ticks;
    let rest = rise.steady - of_leaks;
    let is_climb = rest >= CLIMB_BYTES.max(CLIMB_SHARE * rise.start);
    if rest <= 0.0 || (!is_climb && rest > of_leaks) {
        return (balance, gains);
    }
    let gain = |bytes: f64| Gain::even(bytes, rise.ticks);
    let requested = demands.values().map(|demand| demand.heap.bytes).sum();
    let is_named = |bytes: f64| is_climb && bytes >= NAMED_SHARE * rise.steady;
    let named: Vec<_> =
        sources(rise, &left, requested, rest).into_iter().filter(|&(_, bytes)| is_named(bytes)).collect();
    let unknown = rest - named.iter().map(|(_, bytes)| bytes).sum::<f64>();
    gains.extend(named.into_iter().map(|(source, bytes)| (source, gain(bytes))));
    // The sum and its parts are read at different moments, so they differ by the readings' noise even if all is explained.
    let least = NOISE_BYTES.clamp(ROUNDING * rise.steady, NAMED_SHARE * rise.steady);
    gains.extend((unknown >= least).then(|| (Source::Unknown, gain(unknown))));
    balance.ongoing += gain(rest);
    let outweighs_leaks = demands.is_empty() || (of_leaks < FEW_LEAKS * rise.steady && rest >= BESIDE_LEAKS);
    balance.climb = (is_climb && outweighs_leaks).then(|| gain(rest).rate);
    (balance, gains)
}

/// Divides `rest` by the parts that grew. `requested` is what the leaks asked of the heap.
fn sources(rise: &Rise, left: &Uncharged, requested: f64, rest: f64) -> Vec<(Source, f64)> {
    let other_sites = (rise.heap - requested).clamp(0.0, left.bytes(Part::LiveHeap));
    let mut weights = vec![
        (Source::OtherSites, other_sites),
        (Source::FirstTouch, left.bytes(Part::LiveHeap) - other_sites),
        (Source::Fragmentation, left.bytes(Part::Allocator)),
    ];
    let outside = [Part::OtherAnonymous, Part::Shared, Part::Files, Part::Stacks];
    weights.extend(outside.map(|part| (Source::Unseen(part), left.bytes(part))));
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    weights
        .into_iter()
        .filter(|(_, weight)| *weight > 0.0)
        .map(|(source, weight)| (source, rest * weight / total))
        .collect()
}

impl Job {
    /// The sites that have `verdict` and are not suppressed, in groups, the worst first.
    pub(crate) fn findings(&self, verdict: Verdict) -> Vec<Finding<'_>> {
        if verdict == Verdict::Leak {
            return Account::of(self).findings;
        }
        let mut findings = self.grouped(verdict);
        findings
            .sort_by_cached_key(|finding| std::cmp::Reverse((finding.lead().stack.kind == Kind::Heap, finding.kept())));
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::check::{Outcome, Rules, check, names};
    use crate::analysis::fixtures::History;
    use crate::analysis::fixtures::{MIB, job, rank, site, with_resident};
    use crate::model::{Process, Regions};

    /// A site that gains `blocks` blocks of `size` bytes in each iteration.
    fn piling(name: &str, kind: Kind, blocks: u64, size: u64) -> History {
        let mut history = site(&[name], |at| blocks * at);
        for reading in history.readings.iter_mut().chain([&mut history.totals.live]) {
            (reading.blocks, reading.bytes, reading.floor) =
                (reading.bytes, reading.bytes * size, reading.bytes * size);
        }
        history.stack.kind = kind;
        history
    }

    /// One rank whose heap gains `heap` bytes in each iteration, and `region` gains `resident`.
    fn growing(sites: Vec<History>, heap: u64, resident: u64, region: fn(&mut Regions) -> &mut u64) -> Process {
        let mut process = with_resident(rank(0, 1, sites), |at| (heap * at, resident * at), region);
        process.identity.host_memory = 10_000 * MIB;
        process
    }

    fn shares(process: Process) -> Vec<(Source, f64)> {
        Account::of(&job([process])).causes.iter().map(|cause| (cause.source, (100.0 * cause.share).round())).collect()
    }

    fn arenas(regions: &mut Regions) -> &mut u64 {
        &mut regions.arenas
    }

    #[test]
    fn fragmentation_comes_before_a_small_leak_and_sets_the_forecast() {
        let process = || growing(vec![piling("result", Kind::Heap, 4, 48)], 192, MIB, arenas);
        assert_eq!(shares(process()), [(Source::Fragmentation, 100.0), (Source::Leak(0), 0.0)]);
        let job = job([process()]);
        assert_eq!(
            Account::of(&job).forecast(&job).unwrap().iterations.map(|count| (count / 100.0).round()),
            Some(99.0)
        );
    }

    #[test]
    fn the_overhead_of_empty_blocks_is_their_leaks() {
        let process = growing(vec![piling("empty", Kind::Heap, 10_000, 0)], 0, 320_000, arenas);
        assert_eq!(shares(process), [(Source::Leak(0), 100.0)]);
    }

    #[test]
    fn a_remainder_is_unexplained_unless_it_is_within_the_noise_of_the_readings() {
        let unexplained = |leaked: u64, more: u64| {
            let shares = shares(growing(vec![piling("table", Kind::Heap, 1, leaked)], leaked, leaked + more, arenas));
            shares.into_iter().find(|(source, _)| *source == Source::Unknown).map(|(_, share)| share)
        };
        assert_eq!(unexplained(32 << 10, 1 << 10), None);
        assert_eq!([unexplained(24 << 10, 8 << 10), unexplained(MIB, MIB / 32)], [Some(25.0), Some(3.0)]);
    }

    #[test]
    fn a_leak_costs_only_the_pages_that_are_touched() {
        let job = job([growing(vec![piling("table", Kind::Heap, 1, MIB)], MIB, MIB / 8, arenas)]);
        assert_eq!(Account::of(&job).balances[0].ongoing.rate.round(), (MIB / 8) as f64);
    }

    #[test]
    fn neither_swapping_nor_few_readings_of_a_late_leak_make_it_look_untouched() {
        let rate = |process| Account::of(&job([process])).balances[0].ongoing.rate / MIB as f64;
        let mut swapped = growing(vec![piling("table", Kind::Heap, 1, MIB)], MIB, 0, arenas);
        swapped.memory.iter_mut().for_each(|sample| sample.swap = sample.heap);
        let late = |at: u64| at.saturating_sub(60) * MIB;
        let mut seldom_read = with_resident(rank(0, 1, [site(&["late"], late)]), |at| (late(at), late(at)), arenas);
        seldom_read.memory.truncate(75);
        assert_eq!([rate(swapped), rate(seldom_read)].map(|rate| (10.0 * rate).round()), [10.0; 2]);
    }

    #[test]
    fn threads_have_the_stacks_and_windows_the_shared_memory() {
        let beside_heap = |kind| vec![piling("handle", kind, 1, 0), piling("note", Kind::Heap, 1, MIB / 64)];
        let stacks = growing(beside_heap(Kind::Thread), 0, MIB, |regions| &mut regions.stacks);
        let shared = growing(beside_heap(Kind::MpiWin), 0, MIB, |regions| &mut regions.shared);
        for process in [stacks, shared] {
            assert_eq!(shares(process), [(Source::Leak(0), 98.0), (Source::Leak(1), 2.0)]);
        }
    }

    #[test]
    fn handles_come_first_only_if_they_run_out_before_memory_does() {
        let first = |kind, size| {
            let job = job([growing(
                vec![piling("handle", kind, 1, 0), piling("data", Kind::Heap, 1, size)],
                size,
                size,
                arenas,
            )]);
            job.findings(Verdict::Leak)[0].lead().stack.kind
        };
        let cases = [first(Kind::MpiComm, 1000), first(Kind::MpiComm, MIB), first(Kind::MpiGroup, 1000)];
        assert_eq!(cases, [Kind::MpiComm, Kind::Heap, Kind::Heap]);
    }

    #[test]
    fn a_climb_that_no_site_explains_does_not_pass() {
        let outcome = |resident, rules: Rules| {
            let process = growing(vec![site(&["pool"], |_| 8)], 0, resident, |regions| &mut regions.anonymous);
            check(&job([process]), &rules, &[]).outcome
        };
        let limit = |text: &str| Rules { max_growth: text.parse().ok(), ..Rules::default() };
        assert_eq!([outcome(MIB, Rules::default()), outcome(MIB, limit("512KiB"))], [Outcome::Inconclusive; 2]);
        assert_eq!([outcome(1000, Rules::default()), outcome(MIB, limit("2MiB"))], [Outcome::Clean; 2]);
    }

    #[test]
    fn a_baseline_passes_beside_a_small_climb_and_not_beside_a_large_one() {
        let outcome = |resident| {
            let job = job([growing(vec![piling("known", Kind::Heap, 1, 48)], 48, resident, arenas)]);
            check(&job, &Rules { baseline: names::rates(&job), ..Rules::default() }, &[]).outcome
        };
        assert_eq!([outcome(MIB / 16), outcome(MIB)], [Outcome::Clean, Outcome::Inconclusive]);
    }

    #[test]
    fn touching_a_block_that_was_allocated_once_never_reaches_the_limit() {
        let mut process = growing(vec![site(&["history"], |_| 500 * MIB)], 0, MIB, arenas);
        process.memory.iter_mut().for_each(|sample| sample.heap = 500 * MIB);
        let job = job([process]);
        let account = Account::of(&job);
        assert_eq!((account.causes[0].source, account.forecast(&job).is_none()), (Source::FirstTouch, true));
    }
}
