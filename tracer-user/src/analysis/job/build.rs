//! Builds a [`Job`] one process at a time, keeping little of each.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::backlog::{self, Stopped, Timetable};
use super::bodies::{bodies, likely_pacers};
use super::entry::{Detail, Span};
use super::fate::ScanSummary;
use super::footprint::Footprint;
use super::killed::LastGrowth;
use super::owners::Owners;
use super::phases::{JudgedPhase, agree_on_pacers};
use super::rise::Rise;
use super::slowdown::{self, Slowdown};
use super::stacks::SiteIndex;
use super::verdicts::Verdicts;
use super::witness::Witness;
use super::{Course, Entry, Failure, Job, Member, Owner, Settings, helpers, roles, scripts, warnings};
use crate::analysis::Verdict;
use crate::analysis::judge::{Axis, Judged, Pattern, SeriesSum, Steps, Trend, without_copies};
use crate::analysis::pace::{Hint, Limits, Phase, Phases};
use crate::model::{Amount, Call, FailedRequests, Kind, Process, Reading, SiteLog, Sites, StackEnd, Ways};

/// The points in a curve.
pub const CURVE: usize = 64;
/// So many of each process's largest sites keep their curve whatever their verdict.
const LARGEST: usize = 16;
/// A site that has outgrown itself so often, with one or two blocks live, is a buffer that doubles.
const DOUBLINGS: usize = 4;
/// A buffer that has never reached this size is too small for its doubling to matter.
const DOUBLING_BYTES: u64 = 4096;
/// A file's memory is given back as its sites are judged, after so many each time. They come to a megabyte.
const RELEASE_EVERY: usize = 16_384;

pub struct Builder {
    job: Job,
    index: SiteIndex,
    /// The indexes of the sites that pace some process.
    pacers: HashSet<u32>,
    outside_loops: HashSet<Call>,
    stopped: Vec<Stopped>,
    timetables: Vec<Timetable>,
}

impl Builder {
    pub fn new(settings: &Settings) -> Self {
        Self {
            job: Job { settings: settings.clone(), ..Job::default() },
            index: SiteIndex::default(),
            pacers: HashSet::default(),
            outside_loops: HashSet::default(),
            stopped: Vec::new(),
            timetables: Vec::new(),
        }
    }

    pub fn process_count(&self) -> usize {
        self.job.processes.len()
    }

    pub fn add(&mut self, mut file: Process) {
        Owners::learn(&mut self.job.owners, &file.modules, &file.identity.executable, &self.job.settings.owner_rules);
        if file.ending.is_none() {
            file.sites.catch_up_totals();
        }
        let indexes = self.index.add(&mut self.job, &mut file);
        let sites = || indexes.iter().map(|&index| (index, &self.job.sites[index as usize]));
        let hints = sites().map(|(index, site)| Hint {
            in_mpi_init: site.origin.in_mpi_init,
            in_import: site.origin.in_import,
            paces: self.pacers.contains(&index),
        });
        let hints: Vec<Hint> = hints.collect();
        let script = scripts::script(sites().filter_map(|(_, site)| site.stack.frame(site.origin.script?)));
        self.outside_loops.extend(file.rhythm.outside_loops.drain(..));
        self.timetables.push(Timetable::of(&file));
        let phases = self.phases(&mut file, &hints);
        self.pacers.extend(phases.main().pacers.iter().map(|&pacer| indexes[pacer as usize]));
        let window = phases.main().axis.window;
        let mut member = Member {
            rise: Rise::of(&file, &phases.main().axis),
            footprint: Footprint::of(&mut file, window),
            phases: phases.all.iter().map(|phase| self.summary(phase, &file.sites, &hints)).collect(),
            main_phase: phases.main,
            script,
            window,
            scans: ScanSummary::of(&file.scans),
            ..Member::default()
        };
        self.add_sites(&mut member, &mut file, &indexes, &hints, &phases);
        for &FailedRequests { site, size, count } in &file.sites.failures {
            let site = &self.job.sites[indexes[site as usize] as usize];
            let (process, stack, origin) = (self.process_count() as u32, site.stack.clone(), site.origin.clone());
            self.job.failures.push(Failure { process, size, count, stack, origin });
        }
        let slowdown = Slowdown::of(&file, window, member.allocations);
        self.job.modules.extend(file.modules.into_iter().map(|code| code.module));
        self.job.processes.push(Member {
            file: file.name,
            identity: file.identity,
            progress: file.progress,
            ending: file.ending,
            children: file.children,
            tracer_memory: file.tracer_memory,
            slowdown,
            header: file.header,
            unread: file.unread,
            notes: file.notes,
            ..member
        });
    }

    /// Puts a process whose named function ran too seldom on the time clock, if that tells more.
    fn phases(&self, file: &mut Process, hints: &[Hint]) -> Phases {
        let limits = Limits { warmup: self.job.settings.warmup, until: self.job.settings.until };
        let in_time = |file: &Process| Phases::in_time(file, hints, limits);
        if file.progress.iterations == 0 {
            return in_time(file);
        }
        if let Some(by_time) = file.by_time() {
            let phases = in_time(&by_time);
            if !phases.main().axis.is_short() {
                file.sites = by_time.sites;
                file.memory = by_time.memory;
                return phases;
            }
        }
        Phases::of_iterations(file, limits)
    }

    fn summary(&self, phase: &Phase, sites: &Sites, hints: &[Hint]) -> JudgedPhase {
        let bodies = match phase.axis.steps {
            Steps::Iterations => Vec::new(),
            Steps::Repetitions => {
                let pacers: Vec<SiteLog<'_>> = phase.pacers.iter().map(|&index| sites.get(index as usize)).collect();
                bodies(&pacers, &self.outside_loops, &self.job.owners)
            }
            Steps::Ticks => {
                let after_init = sites.iter().zip(hints).filter(|(_, hint)| !hint.in_mpi_init);
                bodies(
                    &likely_pacers(after_init.map(|(site, _)| site), phase.axis.window),
                    &self.outside_loops,
                    &self.job.owners,
                )
            }
        };
        JudgedPhase::of(phase, bodies)
    }

    /// `indexes` and `hints` have one for each of the file's sites.
    fn add_sites(&mut self, member: &mut Member, file: &mut Process, indexes: &[u32], hints: &[Hint], phases: &Phases) {
        let (process, main_axis) = (self.job.processes.len() as u32, &phases.main().axis);
        let mut last_growth = LastGrowth::of(file, phases.last_work()).filter(|_| self.job.settings.until.is_none());
        let large_bytes = size_of_the_largest(&file.sites);
        let caller = |index: usize| self.job.sites[indexes[index] as usize].origin.caller;
        let mut verdicts = Verdicts::new(phases, &file.sites, file.identity.sample, caller);
        let (mut heap, mut ways) = (SeriesSum::default(), Ways::default());
        for index in (0..file.sites.len()).rev() {
            if (index + 1).is_multiple_of(RELEASE_EVERY) {
                file.sites.truncate(index + 1);
                file.scans.truncate(index as u32 + 1);
            }
            let (log, sites) = (file.sites.get(index), &self.job.sites);
            let stack_of = |index: u32| &sites[indexes[index as usize] as usize].stack;
            let mut witness = Witness::new(file.scans.of_site(index as u32), log.stack, &stack_of, &mut ways);
            let by_curve = verdicts.in_main_phase(index, log);
            let in_main_phase = witness.rising_loss(log, main_axis, &by_curve).unwrap_or(by_curve);
            let (site, totals) = (&sites[indexes[index] as usize], log.totals);
            if log.stack.kind == Kind::Heap {
                heap.add(&in_main_phase.series);
                member.allocations = member.allocations.saturating_add(totals.allocations);
                member.live_heap = member.live_heap.saturating_add(totals.live.bytes);
            }
            if log.stack.end != StackEnd::Complete {
                member.truncated_stacks = member.truncated_stacks.saturating_add(totals.allocations);
            }
            if (site.origin.owner == Owner::Mpi || site.origin.mpi_call.is_some())
                && let Some((judged, course)) = verdicts.while_growing(log, &in_main_phase)
            {
                let detail = detail(log, &judged, course, main_axis, true);
                let entry =
                    Entry::new(process, totals, judged.trend.pattern, detail, witness.of_entry(main_axis, &judged));
                self.stopped.push(Stopped { site: indexes[index], entry });
            }
            let (judged, course) = verdicts.over_all_phases(log, hints[index], in_main_phase);
            if let Some(growth) = &mut last_growth
                && !judged.trend.is_leak()
            {
                growth.add(log);
            }
            if totals.allocations != 0 {
                let axis = &phases.all[course.phase].axis;
                let is_pool = judged.trend.verdict() == Verdict::Pool;
                let pool_fate = is_pool.then(|| witness.larger_pool(axis, site.pool_fate.as_deref())).flatten();
                let detail = detail(log, &judged, course, axis, totals.live.bytes > large_bytes);
                let entry = Entry::new(process, totals, judged.trend.pattern, detail, witness.of_entry(axis, &judged));
                let site = &mut self.job.sites[indexes[index] as usize];
                site.entries.push(entry);
                site.pool_fate = pool_fate.or(site.pool_fate.take());
            }
        }
        let axis = &phases.main().axis;
        member.heap_curve = axis.in_ticks(&heap.finish(axis.first_step(), axis.last_step())).thinned(4 * CURVE);
        member.growth_when_killed = last_growth.and_then(LastGrowth::finish);
    }

    pub fn finish(self) -> Job {
        drop(self.index);
        let mut job = self.job;
        roles::assign(&mut job.processes, job.settings.master.unwrap_or(0));
        agree_on_pacers(&mut job.processes);
        slowdown::share_measurements(&mut job.processes);
        backlog::confirm(&mut job, self.stopped, &self.timetables);
        helpers::excuse_brief_ones(&mut job);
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
                (entry.verdict(), site.rate(entry).to_bits(), entry.totals().live.bytes, Reverse(*index))
            };
            site.worst = site.entries.iter().enumerate().max_by_key(badness).map_or(0, |(index, _)| index as u32);
            site.verdict = site.worst().verdict();
        }
        self.sites.sort_by_cached_key(|site| {
            // Rates are not negative, so their bits are in the same order. Handles run out long before bytes do.
            let rate = site.entries.iter().map(|entry| site.rate(entry)).fold(0.0, |sum, rate| sum + rate).to_bits();
            let is_scarce = site.verdict == Verdict::Leak && !site.stack.kind.has_size();
            let sizes = (site.total(|entry| entry.totals().live.bytes), site.total(|entry| entry.totals().peak_bytes));
            (Reverse((site.verdict, is_scarce, rate, sizes)), site.stack.id)
        });
    }
}

/// The [`LARGEST`] sites hold more bytes than this.
fn size_of_the_largest(sites: &Sites) -> u64 {
    let mut sizes: Vec<u64> = sites.iter().map(|site| site.totals.live.bytes).collect();
    if sizes.len() > LARGEST { *sizes.select_nth_unstable_by_key(LARGEST, |&size| Reverse(size)).1 } else { 0 }
}

/// What a leak held when its loop ended, if much of that was freed afterwards.
fn before_shutdown(log: SiteLog<'_>, judged: &Judged, axis: &Axis) -> Option<Amount> {
    /// One that rises and falls has had a trough within this last share of its growth. Shutdown goes well below that.
    const LATELY: f64 = 0.15;
    const WELL_BELOW: f64 = 0.9;
    let Trend { from, to, pattern, .. } = Some(judged.trend).filter(Trend::is_leak)?;
    let amount = |reading: &Reading| if judged.is_counted { reading.blocks } else { reading.bytes };
    let [lately, loop_end] = [to - (LATELY * (to - from) as f64) as u64, to].map(|step| axis.tick_at(step));
    let readings: Vec<Reading> = without_copies(log).collect();
    let held_at = |tick| readings.partition_point(|reading| axis.window.position(reading.at) <= tick).checked_sub(1);
    let last = held_at(loop_end)?;
    let trough = readings.get(held_at(lately).unwrap_or(0)..=last)?.iter().min_by_key(|reading| amount(reading))?;
    // The loop goes on for a moment after the last step that was judged.
    let highest = readings[last..].iter().max_by_key(|reading| amount(reading))?;
    let kept = if matches!(pattern, Pattern::RisingFloor(_)) { trough } else { highest };
    ((amount(&log.totals.live) as f64) < WELL_BELOW * amount(trough) as f64)
        .then_some(Amount { bytes: kept.bytes, blocks: kept.blocks })
}

/// `None` for a site that never changed.
fn detail(log: SiteLog<'_>, judged: &Judged, course: Course, axis: &Axis, is_large: bool) -> Option<Detail> {
    let (Judged { trend, series, .. }, totals) = (judged, log.totals);
    let doubles = log.sizes().len() >= DOUBLINGS
        && log
            .sizes()
            .last()
            .is_some_and(|last| (DOUBLING_BYTES..=last.saturating_mul(2)).contains(&totals.peak_bytes));
    let is_plain = series.is_constant() && !trend.is_leak() && course.earlier.is_none() && !judged.has_twins;
    if is_plain && !doubles {
        return None;
    }
    let is_open = matches!(trend.pattern, Pattern::Sparse(_) | Pattern::FewSamples { .. } | Pattern::Unclear(_));
    let has_curve = trend.is_leak() || (!series.is_constant() && (is_large || is_open));
    let before_shutdown = before_shutdown(log, judged, axis);
    // What shutdown frees of a leak has grown all the same.
    let growth =
        before_shutdown.map_or(0.0, |_| series.rise(series.start, trend.to)).max(series.rise(series.start, series.end));
    let Trend { from, to, since, .. } = trend.in_ticks(axis);
    Some(Detail {
        span: Span { from, to, since },
        course,
        is_counted: judged.is_counted,
        byte_rate: judged.byte_rate * axis.steps_per_tick(),
        block_rate: judged.block_rate * axis.steps_per_tick(),
        growth: if log.stack.kind.has_size() { growth as u64 } else { 0 },
        before_shutdown,
        curve: match axis.steps {
            _ if !has_curve => Vec::new(),
            Steps::Ticks => axis.in_ticks(series).sketch(CURVE),
            Steps::Iterations | Steps::Repetitions => series.sketch(CURVE),
        },
        sizes: if doubles { log.sizes().to_vec() } else { Vec::new() },
    })
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{job, rank, site};
    use crate::model::Process;

    #[test]
    fn a_file_that_ends_early_has_what_was_last_read_and_not_its_last_counters() {
        let mut leak = site(&["leak"], |at| 100 * at);
        leak.totals.live = leak.readings[20];
        let job = job([Process { ending: None, ..rank(0, 1, [leak]) }]);
        let entry = job.sites[0].worst();
        assert_eq!([entry.totals().live.bytes, entry.kept().bytes, job.processes[0].live_heap], [10_100; 3]);
    }

    #[test]
    fn a_leak_that_shutdown_frees_keeps_its_size_and_its_live_bytes_are_still_none() {
        let job = job([rank(0, 1, [site(&["leak"], |at| if at <= 100 { 100 * at } else { 0 })])]);
        let entry = job.sites[0].worst();
        assert_eq!((entry.totals().live.bytes, entry.kept().bytes, entry.detail().growth), (0, 10_000, 9900));
    }
}
