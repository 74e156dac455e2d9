//! Builds a [`Job`] one process at a time, keeping little of each.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use super::footprint::Footprint;
use super::{Detail, Entry, Failure, Job, Member, Origin, Settings, Site, roles, warnings};
use crate::analysis::judge::{Judged, MovingSite, Pattern, SeriesSum, SiteJudge, judge_together};
use crate::analysis::{Shape, Verdict, Window};
use crate::recording::{FailedRequests, Kind, ProcessFile, SiteLog, Sites, Stack, StackEnd};

/// The points in a curve.
pub const CURVE: usize = 64;
/// So many of each process's largest sites keep their curve whatever their verdict.
const LARGEST: usize = 16;
/// A site that has outgrown itself so often, with one or two blocks live, is a buffer that doubles.
const DOUBLINGS: usize = 4;
/// A buffer that has never reached this size is too small for its doubling to matter.
const DOUBLING_BYTES: u64 = 4096;

pub struct Builder {
    job: Job,
    /// By the stack's id.
    known: HashMap<u64, KnownSite>,
}

#[derive(Clone, Copy)]
struct KnownSite {
    /// Into the job's sites.
    index: u32,
    in_mpi_init: bool,
}

impl Builder {
    pub fn new(settings: &Settings) -> Self {
        Self { job: Job { settings: settings.clone(), ..Job::default() }, known: HashMap::default() }
    }

    pub fn process_count(&self) -> usize {
        self.job.processes.len()
    }

    /// The job's site for a stack, which is made if it is new.
    fn site_for(&mut self, stack: &Arc<Stack>) -> KnownSite {
        let known = *self.known.entry(stack.id).or_insert_with(|| {
            let index = self.job.sites.len() as u32;
            let site = self.job.sites.push_mut(Site {
                stack: stack.clone(),
                origin: Origin::of(stack),
                verdict: Verdict::Transient,
                entries: Vec::new(),
                suppressed_by: None,
                worst: 0,
            });
            let in_mpi_init = site.mpi_call().is_some_and(|call| {
                ["mpi_init", "mpi_init_thread"].contains(&call.to_lowercase().trim_end_matches('_'))
            });
            KnownSite { index, in_mpi_init }
        });
        // The first process to have it may have had a damaged copy.
        let site = &mut self.job.sites[known.index as usize];
        if !Arc::ptr_eq(&site.stack, stack) && site.stack.frames.iter().any(|frame| frame.is_in_unknown_module()) {
            site.stack = stack.clone();
            site.origin = Origin::of(stack);
        }
        known
    }

    pub fn add(&mut self, mut file: ProcessFile) {
        let known: Vec<KnownSite> = file.sites.iter().map(|site| self.site_for(site.stack)).collect();
        let window = Window::of(&file, |index| known[index].in_mpi_init, self.job.settings.warmup);
        let judge = SiteJudge::new(&file, window);
        let mut member = Member {
            footprint: Footprint::of(&mut file, window),
            file: file.name,
            identity: file.identity,
            progress: file.progress,
            ending: file.ending,
            window,
            header: file.header,
            unread: file.unread,
            notes: file.notes,
            ..Member::default()
        };
        self.add_sites(&mut member, file.sites, &known, &judge);
        self.job.modules.extend(file.modules);
        self.job.processes.push(member);
    }

    fn add_sites(&mut self, member: &mut Member, sites: Sites, known: &[KnownSite], judge: &SiteJudge) {
        let process = self.job.processes.len() as u32;
        let large_bytes = size_of_the_largest(&sites);
        // Only the verdicts of sites that move depend on each other, so only theirs are held at once.
        let moving = sites.iter().enumerate().filter(|(_, log)| judge.may_move(*log)).map(|(index, log)| MovingSite {
            index: index as u32,
            caller: self.job.sites[known[index].index as usize].origin.caller as u32,
            judged: judge.judge(log),
        });
        let mut moving: Vec<MovingSite> = moving.filter(|site| !site.judged.series.is_constant()).collect();
        judge_together(judge, &sites, &mut moving);

        let mut heap = SeriesSum::default();
        sites.consume(|index, log| {
            let judged = match moving.pop_if(|last| last.index as usize == index) {
                Some(site) => site.judged,
                None => judge.judge(log),
            };
            let (site, totals) = (&mut self.job.sites[known[index].index as usize], log.totals);
            for FailedRequests { size, count } in log.failures() {
                self.job.failures.push(Failure {
                    process,
                    size,
                    count,
                    stack: site.stack.clone(),
                    origin: site.origin,
                });
            }
            if log.stack.kind == Kind::Heap {
                member.allocations = member.allocations.saturating_add(totals.allocations);
                member.live_heap = member.live_heap.saturating_add(totals.live.bytes);
                heap.add(&judged.series);
            }
            if log.stack.end != StackEnd::Complete {
                member.truncated_stacks = member.truncated_stacks.saturating_add(totals.allocations);
            }
            if totals.allocations != 0 {
                // A plain `push` would make room for four at once, in each of a serial job's million sites.
                if site.entries.len() < 4 {
                    site.entries.reserve_exact(1);
                }
                site.entries.push(entry(process, log, &judged, member.window, totals.live.bytes > large_bytes));
            }
        });
        member.heap_curve = heap.finish(member.window.start, member.window.end).thinned(4 * CURVE);
    }

    pub fn finish(self) -> Job {
        drop(self.known);
        let mut job = self.job;
        roles::assign(&mut job.processes, job.settings.master.unwrap_or(0));
        let mut numbered: Vec<(usize, Member)> = job.processes.drain(..).enumerate().collect();
        numbered.sort_by(|(_, a), (_, b)| {
            let order = |member: &Member| {
                (member.rank.is_none(), member.rank, member.role, member.identity.started, member.identity.pid)
            };
            order(a).cmp(&order(b))
        });
        let mut new_number = vec![0; numbered.len()];
        for (old, member) in numbered {
            new_number[old] = job.processes.len() as u32;
            job.processes.push(member);
        }

        job.failures.iter_mut().for_each(|failure| failure.process = new_number[failure.process as usize]);
        job.failures.sort_by_key(|failure| (Reverse(failure.size), failure.process, failure.stack.id));
        job.failures.dedup_by(|later, earlier| {
            let same = (later.size, later.process, later.stack.id) == (earlier.size, earlier.process, earlier.stack.id);
            earlier.count = earlier.count.saturating_add(if same { later.count } else { 0 });
            same
        });
        for site in &mut job.sites {
            site.entries.iter_mut().for_each(|entry| entry.process = new_number[entry.process as usize]);
            site.entries.sort_unstable_by_key(|entry| entry.process);
        }
        job.rank_sites();
        warnings::add(&mut job);
        job
    }
}

impl Job {
    /// Gives each site its verdict, drops those that no process has, and puts the worst first.
    pub(super) fn rank_sites(&mut self) {
        self.sites.retain(|site| !site.entries.is_empty());
        for site in &mut self.sites {
            let badness = |(index, entry): &(usize, &Entry)| {
                (entry.verdict(), site.rate(entry).to_bits(), entry.live_bytes, Reverse(*index))
            };
            site.worst = site.entries.iter().enumerate().max_by_key(badness).map_or(0, |(index, _)| index as u32);
            site.verdict = site.worst().verdict();
        }
        self.sites.sort_by_cached_key(|site| {
            // Rates are not negative, so their bits are in the same order. Handles run out long before bytes do.
            let rate = site.entries.iter().map(|entry| site.rate(entry)).fold(0.0, |sum, rate| sum + rate).to_bits();
            let is_scarce = site.verdict == Verdict::Leak && !site.stack.kind.has_size();
            let sizes = (site.total(|entry| entry.live_bytes), site.total(|entry| entry.peak_bytes));
            (Reverse((site.verdict, is_scarce, rate, sizes)), site.stack.id)
        });
    }
}

/// The [`LARGEST`] sites hold more bytes than this.
fn size_of_the_largest(sites: &Sites) -> u64 {
    let mut sizes: Vec<u64> = sites.iter().map(|site| site.totals.live.bytes).collect();
    if sizes.len() > LARGEST { *sizes.select_nth_unstable_by_key(LARGEST, |&size| Reverse(size)).1 } else { 0 }
}

fn entry(process: u32, log: SiteLog<'_>, judged: &Judged, window: Window, is_large: bool) -> Entry {
    let Judged { trend, series, .. } = judged;
    let (totals, shape) = (log.totals, trend.pattern.shape());
    let doubles = log.sizes().len() >= DOUBLINGS
        && log
            .sizes()
            .last()
            .is_some_and(|last| (DOUBLING_BYTES..=last.saturating_mul(2)).contains(&totals.peak_bytes));
    let differs_at_the_end = matches!(trend.pattern, Pattern::Flat { held } if held != totals.live.bytes as f64);
    let is_plain = series.is_constant() && !differs_at_the_end && !trend.is_leak();
    let is_open = matches!(shape, Shape::Sparse | Shape::Unclear);
    let has_curve = trend.is_leak() || (!series.is_constant() && (is_large || is_open));
    let detail = (!is_plain || doubles || totals.ended != 0).then(|| Detail {
        judgement: trend.to_judgement(),
        pattern: trend.pattern,
        is_counted: judged.is_counted,
        byte_rate: judged.byte_rate,
        block_rate: judged.block_rate,
        growth: if log.stack.kind.has_size() { series.rise(series.start, series.end) as u64 } else { 0 },
        curve: if has_curve { series.sketch(CURVE) } else { Vec::new() },
        sizes: if doubles { log.sizes().collect() } else { Vec::new() },
        ended: totals.ended,
    });
    Entry {
        process,
        shape,
        is_busy: window.position(totals.live.at) > series.part_way(0.75),
        live_bytes: totals.live.bytes,
        live_blocks: totals.live.blocks,
        peak_bytes: totals.peak_bytes,
        at_heap_peak: totals.at_heap_peak,
        allocations: totals.allocations,
        allocated_bytes: totals.allocated_bytes,
        detail: detail.map(Box::new),
    }
}
