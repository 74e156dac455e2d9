//! Builds a [`Job`] one process at a time, keeping little of each.

use std::cmp::Reverse;
use std::mem::take;

use foldhash::HashMap;

use super::job::{Detail, Entry, Failure, Job, Member, Settings, Site};
use super::memory::Footprint;
use super::process::{Judged, judge_all};
use super::{Origin, Series, Shape, Verdict, Window, roles, warnings};
use crate::recording::{History, Kind, Process, ProcessFile, Recording, StackEnd};

/// The points in a curve.
pub const CURVE: usize = 64;
/// So many of each process's largest sites keep their curve whatever their verdict.
const LARGEST: usize = 16;
/// A site that has outgrown itself so often, with one or two blocks live, is a buffer that doubles.
const DOUBLINGS: usize = 4;

struct Builder {
    job: Job,
    /// By the stack's id: the site's index, and whether it lies under `MPI_Init`.
    known: HashMap<u64, (usize, bool)>,
}

impl Job {
    /// Reads and judges a recording. `progress` is told how many files have been read.
    pub fn of(recording: &Recording, settings: &Settings, mut progress: impl FnMut(usize)) -> Self {
        let mut builder = Builder::new(settings);
        recording.lend(|file| {
            builder.add(file);
            progress(builder.job.processes.len());
        });
        builder.finish()
    }

    /// Judges processes that are already in memory.
    pub fn from_processes(processes: impl IntoIterator<Item = Process>, settings: &Settings) -> Self {
        let mut builder = Builder::new(settings);
        processes.into_iter().for_each(|process| builder.add(&mut process.into()));
        builder.finish()
    }
}

impl Builder {
    fn new(settings: &Settings) -> Self {
        Self { job: Job { settings: settings.clone(), ..Job::default() }, known: HashMap::default() }
    }

    fn site(&mut self, history: &History) -> (usize, bool) {
        let found = *self.known.entry(history.stack.id).or_insert_with(|| {
            let (stack, origin) = (history.stack.clone(), Origin::of(&history.stack));
            let site =
                Site { stack, origin, verdict: Verdict::Transient, entries: Vec::new(), suppressed_by: None, worst: 0 };
            let in_init = site.mpi_call().is_some_and(|call| {
                ["mpi_init", "mpi_init_thread"].contains(&call.to_lowercase().trim_end_matches('_'))
            });
            self.job.sites.push(site);
            (self.job.sites.len() - 1, in_init)
        });
        // The first process to have it may have had a damaged copy.
        let site = &mut self.job.sites[found.0];
        if !std::sync::Arc::ptr_eq(&site.stack, &history.stack)
            && site.stack.frames.iter().any(|frame| &*frame.module_path == "[unknown]")
        {
            (site.stack, site.origin) = (history.stack.clone(), Origin::of(&history.stack));
        }
        found
    }

    fn add(&mut self, file: &mut ProcessFile) {
        let ProcessFile { header, process, modules, unread } = file;
        self.job.modules.extend(take(modules));
        let number = self.job.processes.len() as u32;
        let places: Vec<(usize, bool)> = process.sites.iter().map(|history| self.site(history)).collect();
        let origins: Vec<Origin> = places.iter().map(|&(index, _)| self.job.sites[index].origin).collect();
        let window = Window::of(process, header.clock, |index| places[index].1, &self.job.settings);
        let mut member = Member { window, progress: process.progress, ending: process.ending, ..Member::default() };

        let mut sizes: Vec<u64> = process.sites.iter().map(|history| history.totals.live.bytes).collect();
        let large =
            if sizes.len() > LARGEST { *sizes.select_nth_unstable_by_key(LARGEST, |&size| Reverse(size)).1 } else { 0 };
        let judged = judge_all(process, &origins, window, header.clock.boundaries(window.is_time));
        let heap = process
            .sites
            .iter()
            .zip(&judged)
            .filter(|(history, _)| history.stack.kind == Kind::Heap)
            .map(|(_, judged)| &judged.series);
        member.heap_curve = Series::sum(window.start, window.end, heap).thinned(4 * CURVE);
        for ((history, judged), (index, _)) in process.sites.iter().zip(judged).zip(places) {
            let (site, totals) = (&mut self.job.sites[index], &history.totals);
            for &(size, count) in &history.failures {
                self.job.failures.push(Failure {
                    process: number,
                    size,
                    count,
                    stack: site.stack.clone(),
                    origin: site.origin,
                });
            }
            if history.stack.kind == Kind::Heap {
                member.allocations = member.allocations.saturating_add(totals.allocations);
                member.live_heap = member.live_heap.saturating_add(totals.live.bytes);
            }
            if history.stack.end != StackEnd::Complete {
                member.truncated_stacks = member.truncated_stacks.saturating_add(totals.allocations);
            }
            if totals.allocations != 0 {
                site.entries.push(entry(number, history, &judged, window, totals.live.bytes > large));
            }
        }
        member.footprint = Footprint::of(process, window);
        self.job.processes.push(Member {
            file: take(&mut process.file),
            identity: take(&mut process.identity),
            header: take(header),
            unread: *unread,
            notes: take(&mut process.notes),
            ..member
        });
    }

    fn finish(self) -> Job {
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
            site.worst = site.entries.iter().enumerate().max_by_key(badness).map_or(0, |(index, _)| index);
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

fn entry(process: u32, history: &History, judged: &Judged, window: Window, is_large: bool) -> Entry {
    let (totals, shape, series) = (&history.totals, judged.judgement.shape, &judged.series);
    let doubles = history.sizes.len() >= DOUBLINGS
        && totals.peak_bytes <= history.sizes[history.sizes.len() - 1].saturating_mul(2)
        && totals.peak_bytes >= 4096;
    let is_plain = series.points().len() == 1
        && (shape != Shape::Flat || judged.judgement.figures.0 == totals.live.bytes as f64)
        && shape.verdict() != Verdict::Leak;
    let has_curve = shape.verdict() == Verdict::Leak
        || (series.points().len() > 1 && (is_large || matches!(shape, Shape::Sparse | Shape::Unclear)));
    let detail = (!is_plain || doubles || totals.ended != 0).then(|| Detail {
        judgement: judged.judgement,
        is_counted: judged.is_counted,
        byte_rate: judged.byte_rate,
        block_rate: judged.block_rate,
        growth: if history.stack.kind.has_size() { series.rise(series.start, series.end) as u64 } else { 0 },
        curve: if has_curve { series.sketch(CURVE) } else { Vec::new() },
        sizes: if doubles { history.sizes.clone() } else { Vec::new() },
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
