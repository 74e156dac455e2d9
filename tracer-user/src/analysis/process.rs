//! Judges all sites of one process: each by itself, and then those that only make sense together.

use foldhash::HashMap;

use super::verdict::{Judgement, Measure, Shape, Verdict, judge};
use super::{Origin, Series, Settings};
use crate::recording::{Boundaries, Clock, History, Kind, Moment, Process, Reading, TICKS_PER_SECOND};

/// On the time clock, start-up lasts while new sites keep coming at least this many at a time...
const STARTUP_SITES: usize = 20;
/// ...with pauses shorter than this share of the run.
const STARTUP_PAUSE: f64 = 0.1;
/// Growth that is matched this closely by what other sites give up is replacement.
const REPLACED: f64 = 0.1;

/// The part of a process's run that is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// Boundaries are ticks of time and not iterations.
    pub is_time: bool,
    /// The first boundary.
    pub start: u64,
    /// The last boundary.
    pub end: u64,
}

impl Window {
    pub(super) fn of(
        process: &Process,
        clock: Clock,
        in_mpi_init: impl Fn(usize) -> bool,
        settings: &Settings,
    ) -> Self {
        let progress = &process.progress;
        let (is_time, end) =
            if progress.iterations == 0 { (true, progress.ticks) } else { (false, progress.iterations) };
        let start = match settings.warmup {
            Some(seconds) if is_time => (seconds * 1e3) as u64 / (1000 / TICKS_PER_SECOND),
            Some(iterations) => (iterations as u64).saturating_add(1),
            None if is_time && !process.identity.attached => startup(process, in_mpi_init),
            None => 1,
        };
        let boundaries = clock.boundaries(is_time);
        let end = boundaries.at_or_before(end);
        Self { is_time, start: boundaries.after(start.saturating_sub(1).min(end)).min(end), end }
    }

    /// Whether it is too short to show any trend.
    pub fn is_short(&self) -> bool {
        self.end - self.start < Measure { is_time: self.is_time, quantum: 0.0 }.min_length()
    }

    /// Where a moment falls on this clock. All that came before the first iteration is at its start.
    pub fn position(&self, moment: Moment) -> u64 {
        match moment {
            Moment::Tick(tick) if self.is_time => tick,
            Moment::Iteration(iteration) if !self.is_time => iteration,
            Moment::Tick(_) => 0,
            Moment::Iteration(_) => u64::MAX,
        }
    }

    /// One field of a site's readings, over this window.
    pub fn series(&self, site: &History, field: fn(&Reading) -> u64) -> Series {
        Series::new(
            self.start,
            self.end,
            site.readings.iter().map(|reading| (self.position(reading.at), field(reading) as f64)),
        )
    }

    /// The fewest bytes between boundaries, which shows a leak beneath blocks that come and go.
    fn floors(&self, site: &History, boundaries: Boundaries) -> Series {
        let points = site.readings.iter().flat_map(|reading| {
            let at = self.position(reading.at).min(self.end + 1);
            [(at, reading.floor as f64), (boundaries.after(at), reading.bytes as f64)]
        });
        Series::new(self.start, self.end, points)
    }
}

/// The tick at which start-up ended.
fn startup(process: &Process, in_mpi_init: impl Fn(usize) -> bool) -> u64 {
    let born = |site: &History| if let Moment::Tick(tick) = site.born { tick } else { 0 };
    let mut births: Vec<u64> = process.sites.iter().map(born).collect();
    let initialised =
        (0..births.len()).filter(|&index| in_mpi_init(index)).map(|index| births[index] + 1).max().unwrap_or(0);
    births.sort_unstable();
    let pause = (process.progress.ticks as f64 * STARTUP_PAUSE) as u64;
    let mut end = initialised;
    for crowd in births.windows(STARTUP_SITES).filter(|crowd| crowd[STARTUP_SITES - 1] - crowd[0] <= 2) {
        // A program that finds new paths all the time has no start-up that could be told from the rest.
        if crowd[0] <= end + pause && crowd[0] <= initialised.max(process.progress.ticks / 2) {
            end = end.max(crowd[STARTUP_SITES - 1] + 1);
        }
    }
    end
}

/// A site's verdict in one process.
pub struct Judged {
    pub judgement: Judgement,
    /// The judgement is of blocks, and not of bytes.
    pub is_counted: bool,
    /// Growth for each iteration or tick.
    pub byte_rate: f64,
    pub block_rate: f64,
    /// Bytes, or blocks for a kind with no size.
    pub series: Series,
}

impl Judged {
    fn verdict(&self) -> Verdict {
        self.judgement.shape.verdict()
    }

    fn rise(&self) -> f64 {
        self.series.rise(self.series.start, self.series.end)
    }
}

pub fn judge_all(process: &Process, origins: &[Origin], window: Window, boundaries: Boundaries) -> Vec<Judged> {
    let measure = Measure { is_time: window.is_time, quantum: process.identity.sample as f64 };
    let mut all: Vec<Judged> = process.sites.iter().map(|site| judge_site(site, window, boundaries, measure)).collect();
    join_paths(process, origins, &mut all, window, measure);
    excuse_replacement(process, &mut all);
    all
}

fn judge_site(site: &History, window: Window, boundaries: Boundaries, measure: Measure) -> Judged {
    let has_size = site.stack.kind.has_size();
    let series = window.series(site, if has_size { |reading| reading.bytes } else { |reading| reading.blocks });
    let mut judgement = judge(&series, measure);
    if judgement.shape == Shape::Flat {
        judgement.figures.0 = series.at(series.end);
    }
    if judgement.shape == Shape::Empty && site.totals.live.blocks != 0 {
        // Nothing at the boundaries is no sign of giving back, if the run had few or the site has never freed.
        let has_freed = site.totals.allocations > site.totals.live.blocks;
        judgement.shape = if window.is_short() {
            Shape::Short
        } else if has_freed {
            Shape::Empty
        } else {
            Shape::Afterwards
        };
    }
    let mut found = Judged { judgement, is_counted: !has_size, byte_rate: 0.0, block_rate: judgement.rate, series };
    if !has_size || (found.series.points().len() == 1 && site.readings.len() <= 2) {
        return found;
    }
    let is_leak = |judgement: &Judgement| judgement.shape.verdict() == Verdict::Leak;
    let (falls, blocks) =
        (found.series.changes().any(|(_, change)| change < 0.0), window.series(site, |reading| reading.blocks));
    if falls && !is_leak(&found.judgement) {
        found.judgement = Some(judge(&window.floors(site, boundaries), measure))
            .filter(|floors| floors.shape == Shape::RisingFloor || (is_leak(floors) && floors.steps > 16))
            .unwrap_or(judgement);
    }
    // Sampled counts of blocks are too coarse to stand alone.
    let by_blocks = Some(judge(&blocks, measure)).filter(|found| is_leak(found) && measure.quantum == 0.0);
    let (from, to) = found.judgement.span;
    found.byte_rate = found.judgement.rate;
    found.block_rate = by_blocks.map_or(
        if found.byte_rate > 0.0 { blocks.rise(from, to).max(0.0) / (to - from).max(1) as f64 } else { 0.0 },
        |found| found.rate,
    );
    // Small blocks that pile up beneath large ones of changing size show in the count alone.
    let is_hidden = !is_leak(&found.judgement) && (falls || found.series.points().len() == 1);
    if let Some(by_blocks) = by_blocks.filter(|_| is_hidden) {
        (found.judgement, found.is_counted, found.byte_rate) =
            (by_blocks, true, by_blocks.rate * site.totals.smallest as f64);
    }
    found
}

/// A leak can be charged to a different path each time, so that no one site shows it.
fn join_paths(process: &Process, origins: &[Origin], all: &mut [Judged], window: Window, measure: Measure) {
    let mut paths: HashMap<(Kind, &str, u32), Vec<usize>> = HashMap::default();
    for (index, site) in process
        .sites
        .iter()
        .enumerate()
        .filter(|(index, _)| all[*index].series.points().len() > 1 && all[*index].verdict() != Verdict::Leak)
    {
        if let Some(frame) = site.stack.frames.get(origins[index].caller) {
            paths.entry((site.stack.kind, &frame.module_path, frame.offset)).or_default().push(index);
        }
    }
    for members in paths.into_values().filter(|members| members.len() > 1) {
        let together =
            judge(&Series::sum(window.start, window.end, members.iter().map(|&index| &all[index].series)), measure);
        // A program in phases takes new paths to the same allocator, so a few steps or a noisy floor are not enough.
        let repeats =
            members.iter().filter(|&&index| all[index].series.points().len() > 2).count() * 2 >= members.len();
        if together.shape.verdict() != Verdict::Leak
            || (together.shape == Shape::RisingFloor && !repeats)
            || together.steps < 4
        {
            continue;
        }
        let (from, to) = together.span;
        let growing: Vec<usize> = members.into_iter().filter(|&index| all[index].series.rise(from, to) > 0.0).collect();
        for &index in &growing {
            let (found, site, span) = (&mut all[index], &process.sites[index], (to - from) as f64);
            let rate = found.series.rise(from, to) / span;
            found.judgement = Judgement {
                shape: Shape::Spread,
                rate,
                steps: growing.len() as u32,
                figures: (together.rate, 0.0),
                ..together
            };
            found.byte_rate = if site.stack.kind.has_size() { rate } else { 0.0 };
            found.block_rate = window.series(site, |reading| reading.blocks).rise(from, to).max(0.0) / span;
        }
    }
}

/// When a table's blocks are replaced from other call sites, the new sites grow exactly as the old ones shrink.
/// Sites are compared first with those of the same block size, so that a true leak beside them is not excused.
fn excuse_replacement(process: &Process, all: &mut [Judged]) {
    // Sampled totals are estimates, but the smallest size is a real one.
    let usual_size = |site: &History| match process.identity.sample {
        0 => site.totals.allocated_bytes / site.totals.allocations.max(1),
        _ => site.totals.smallest,
    };
    for by_size in [true, false] {
        let mut groups: HashMap<(Kind, u64), Vec<usize>> = HashMap::default();
        for (index, found) in all.iter().enumerate().filter(|(_, found)| found.series.points().len() > 1) {
            let site = &process.sites[index];
            if found.judgement.shape != Shape::Replaced {
                groups.entry((site.stack.kind, if by_size { usual_size(site) } else { 0 })).or_default().push(index);
            }
        }
        for members in groups.into_values() {
            let growing: Vec<usize> = members
                .iter()
                .copied()
                .filter(|&index| all[index].verdict() >= Verdict::Undecided && all[index].rise() > 0.0)
                .collect();
            let Some(from) = growing.iter().map(|&index| all[index].judgement.span.0).max() else { continue };
            let (start, end) = (all[members[0]].series.start, all[members[0]].series.end);
            // The first quarter is left out, since the table may be filled in it.
            let from = from.min(end - (end - start) / 4).max(start + (end - start) / 4);
            let total = Series::sum(start, end, members.iter().map(|&index| &all[index].series));
            let gained: f64 = growing.iter().map(|&index| all[index].series.rise(from, end)).sum();
            let (least, most) = total.extremes(from, end);
            if gained <= 0.0
                || total.rise(from, end).abs() > REPLACED * gained
                || most - least > 5.0 * REPLACED * gained
            {
                continue;
            }
            let left_over = total.rise(from, end);
            for index in growing {
                let (rise, found) = (all[index].series.rise(from, end), &mut all[index]);
                // A site whose growth is just what is left over is the leak beside the table.
                if rise > 0.0 && (rise - left_over).abs() > REPLACED * rise {
                    found.judgement =
                        Judgement { figures: (rise, gained - left_over), ..Judgement::of(Shape::Replaced) };
                    (found.byte_rate, found.block_rate) = (0.0, 0.0);
                }
            }
        }
    }
}
