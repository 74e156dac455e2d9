//! How much a process's resident memory gained over the part of its run that was judged, and whether that goes on.

use std::ops::Range;

use super::footprint::{Part, Parts};
use crate::analysis::judge::Axis;
use crate::model::{MemorySample, Process};

/// The run is cut into so many stretches. The middle one by growth gives the rate, so one or two jumps do not.
const STRETCHES: usize = 5;
/// The last readings within this share of the run may come after shutdown has begun.
const TEARDOWN: f64 = 0.15;
/// Less than this comes and goes with the pages that libraries touch late.
pub const NOISE_BYTES: f64 = (1 << 20) as f64;
/// Readings that span less than this share of the run say nothing of the whole.
const LEAST_SPAN: f64 = 0.25;

/// What the parts of resident memory gained. They are read less often than their sum.
#[derive(Clone, Copy, Debug)]
pub struct PartGains {
    /// In the order of [`Part::ALL`], had the whole window gone as the stretch that was read. A part can also shrink.
    pub bytes: [f64; 6],
    /// That stretch, as shares of the window.
    pub from: f64,
    pub to: f64,
}

/// All amounts are bytes, gained over the whole window. What was swapped out counts as resident.
#[derive(Clone, Debug, Default)]
pub struct Rise {
    pub bytes: f64,
    /// How much of that came at a pace that goes on. Zero unless it climbs steadily.
    pub steady: f64,
    /// Resident memory at the start.
    pub start: f64,
    /// The live heap, as requested.
    pub heap: f64,
    pub parts: Option<PartGains>,
    /// The share of `bytes` that the host loses. Pages that several processes map are lost only once.
    pub unshared: f64,
    /// The least heap that had been requested and not touched, at the end.
    pub untouched: u64,
    /// The window's length on the process's clock, idle stretches aside.
    pub ticks: f64,
}

/// A reading, and how far through the window it was taken.
type Placed<'a> = (f64, &'a MemorySample);

impl Rise {
    /// `None` if too few readings fall in the window.
    pub(super) fn of(file: &Process, axis: &Axis) -> Option<Self> {
        let window = axis.window;
        let (first_step, last_step) = (axis.step_at(window.start), axis.step_at(window.end));
        let steps = last_step.saturating_sub(first_step).max(1) as f64;
        // The reading that follows the window is the only one of its end, if it comes soon.
        let end = window.end.saturating_add((TEARDOWN * (window.end - window.start) as f64) as u64);
        let position = |sample: &MemorySample| window.position(sample.at);
        let after =
            file.memory.iter().find(|sample| position(sample) > window.end).filter(|next| position(next) <= end);
        let inside = file.memory.iter().filter(|sample| (window.start..=window.end).contains(&position(sample)));
        let share = |sample: &MemorySample| axis.step_at(position(sample)).saturating_sub(first_step) as f64 / steps;
        let inside = without_teardown(inside.chain(after).map(|sample| (share(sample), sample)).collect());
        let (&(from, first), &(to, last)) = (inside.first()?, inside.last()?);
        let span = Some(to - from).filter(|&span| span >= LEAST_SPAN)?;
        let seen = in_use(last).saturating_sub(in_use(first)) as f64;
        let resident = floor(&inside, in_use);
        let climbs = !axis.is_short()
            && seen >= NOISE_BYTES
            && is_steady(&resident)
            && bulk_rises(&inside, usual_gain(&resident));
        let bytes = if climbs { seen / span } else { seen };
        let parts = part_gains(&inside);
        let shared = parts.map_or(0.0, |parts| parts.bytes[Part::Shared as usize] + parts.bytes[Part::Files as usize]);
        // A share of common pages jumps when another process ends.
        let by_pss = usual_gain(&floor(&inside, |sample| sample.pss)) / usual_gain(&resident);
        Some(Self {
            bytes,
            steady: if climbs { (usual_gain(&resident) / span).min(bytes) } else { 0.0 },
            start: first.rss as f64,
            heap: usual_gain(&floor(&inside, |sample| sample.heap)) / span,
            parts,
            unshared: if climbs { by_pss.max(1.0 - shared / bytes).min(1.0) } else { 1.0 },
            untouched: last.heap.saturating_sub(in_use(last)),
            ticks: steps / axis.steps_per_tick(),
        })
    }
}

fn in_use(sample: &MemorySample) -> u64 {
    sample.rss.saturating_add(sample.swap)
}

/// The readings up to the highest of the last ones.
fn without_teardown(mut inside: Vec<Placed<'_>>) -> Vec<Placed<'_>> {
    let late = inside.iter().rposition(|&(at, _)| at < 1.0 - TEARDOWN).unwrap_or(0);
    let highest = (late..inside.len()).max_by_key(|&index| in_use(inside[index].1));
    inside.truncate(highest.map_or(0, |index| index + 1));
    inside
}

/// At each reading, what is never given back from there on. A step's scratch memory is not in it.
fn floor(inside: &[Placed<'_>], figure: fn(&MemorySample) -> u64) -> Vec<(f64, f64)> {
    let mut points: Vec<(f64, f64)> = inside.iter().map(|&(at, sample)| (at, figure(sample) as f64)).collect();
    for index in (1..points.len()).rev() {
        points[index - 1].1 = points[index - 1].1.min(points[index].1);
    }
    points
}

/// What each of the [`STRETCHES`] gained. Between two points the curve is taken to be straight.
fn gains(points: &[(f64, f64)]) -> [f64; STRETCHES] {
    let (first, last) = (points[0], points[points.len() - 1]);
    let value = |cut: usize| {
        let at = first.0 + (last.0 - first.0) * cut as f64 / STRETCHES as f64;
        let around = points.array_windows().find(|[before, after]| before.0 <= at && at < after.0);
        match around {
            _ if cut == 0 => first.1,
            Some([before, after]) => before.1 + (after.1 - before.1) * (at - before.0) / (after.0 - before.0),
            None => last.1,
        }
    };
    std::array::from_fn(|stretch| value(stretch + 1) - value(stretch))
}

/// What the whole would have gained at the pace of its middle stretch.
fn usual_gain(points: &[(f64, f64)]) -> f64 {
    let mut gains = gains(points);
    gains.sort_by(f64::total_cmp);
    gains[STRETCHES / 2] * STRETCHES as f64
}

/// One jump is a phase of the program. A climb takes several, which may be uneven, and goes on to the end.
fn is_steady(points: &[(f64, f64)]) -> bool {
    /// Between few readings one or two jumps look like a slope. So all others must have this share of the usual gain.
    const BESIDE_JUMPS: f64 = 0.15;
    /// An even climb gains as much in the last two stretches as in the two before. A cache that fills has less than this.
    const LATE_SHARE: f64 = 0.45;
    let (usual, gains) = (usual_gain(points), gains(points));
    let mut jumps: Vec<f64> = points.array_windows().map(|[before, after]| after.1 - before.1).collect();
    jumps.sort_by(|a, b| b.total_cmp(a));
    let beside_jumps: f64 = jumps.iter().skip(2).sum();
    // The loop touches its pages in the first stretch, and a jump in any other counts only as a fast one.
    let [_, second, third, fourth, last] = gains.map(|gain| gain.min(2.0 * usual / STRETCHES as f64));
    usual >= NOISE_BYTES && beside_jumps >= BESIDE_JUMPS * usual && fourth + last >= LATE_SHARE * (second + third)
}

/// A level with a late dip has a floor that climbs too. In a climb that gains `usual` in all, most readings rise with the floor.
fn bulk_rises(inside: &[Placed<'_>], usual: f64) -> bool {
    /// The medians of an even climb are two fifths of it apart.
    const APART: f64 = 0.2;
    let (from, to) = (inside[0].0, inside[inside.len() - 1].0);
    let median = |shares: Range<f64>| {
        let within = inside.iter().filter(|(at, _)| shares.contains(&((at - from) / (to - from))));
        let mut bytes: Vec<u64> = within.map(|(_, sample)| in_use(sample)).collect();
        bytes.sort_unstable();
        Some(bytes.get(bytes.len() / 2)?.midpoint(bytes[(bytes.len() - 1) / 2]) as f64)
    };
    median(0.2..0.6).zip(median(0.6..f64::INFINITY)).is_some_and(|(early, late)| late - early >= APART * usual)
}

fn part_gains(inside: &[Placed<'_>]) -> Option<PartGains> {
    let read = |&(at, sample): &Placed<'_>| {
        let parts = Parts::at(sample)?;
        Some((at, Parts { other_anonymous: parts.other_anonymous.saturating_add(sample.swap), ..parts }))
    };
    let mut detailed = inside.iter().filter_map(read);
    let ((from, first), (to, last)) = (detailed.next()?, detailed.next_back()?);
    let span = Some(to - from).filter(|&span| span >= LEAST_SPAN)?;
    Some(PartGains {
        bytes: Part::ALL.map(|part| (last.bytes(part) as f64 - first.bytes(part) as f64) / span),
        from,
        to,
    })
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{MIB, job, rank, with_resident};

    /// The MiB gained, and those of them that came steadily.
    fn rise(mebibytes: impl Fn(u64) -> u64) -> [f64; 2] {
        let job = job([with_resident(rank(0, 1, []), |at| (0, mebibytes(at) * MIB), |regions| &mut regions.arenas)]);
        let rise = job.processes[0].rise.as_ref().unwrap();
        [rise.bytes, rise.steady].map(|bytes| (bytes / MIB as f64).round())
    }

    #[test]
    fn a_climb_goes_on_and_a_jump_a_saw_or_a_cache_does_not() {
        assert_eq!(rise(|at| at), [99.0, 99.0]);
        assert_eq!(rise(|at| if at > 50 { 80 } else { 0 }), [80.0, 0.0]);
        assert_eq!(rise(|at| at.min(55))[1], 0.0);
        assert_eq!(rise(|at| 100 - 100 / (at + 1))[1], 0.0);
        assert_eq!(rise(|at| 40 + at % 7 * 9)[1], 0.0);
        // A level whose dips get shallower, as garbage that is collected now and then makes it.
        assert_eq!(rise(|at| if at % 10 == 1 { 50 + at / 10 } else { 60 })[1], 0.0);
    }

    #[test]
    fn neither_a_jump_nor_shutdown_changes_the_pace() {
        assert_eq!(rise(|at| at + if at > 50 { 500 } else { 0 }), [599.0, 99.0]);
        assert_eq!(rise(|at| if at > 95 { 1 } else { at }), [99.0, 99.0]);
    }
}
