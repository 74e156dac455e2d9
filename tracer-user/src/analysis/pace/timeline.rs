//! Works out when each repetition of a loop began, from the beats of a site that was watched.

use super::cohorts::{Cohort, Witness};
use super::span::Span;
use crate::analysis::judge::Cut;
use crate::model::{Beat, Boundaries, Process};

/// A beat that stands for this many times the usual allocations is followed by a time in which the site had no seat.
const UNWATCHED: u64 = 4;
/// A site that was watched for less than this share of its allocations is used only if there is no other.
const WELL_WATCHED: f64 = 0.5;

/// How far a site had got at each of its beats, from its first allocation to the boundary after its last.
pub struct Timeline {
    beats: Vec<Beat>,
    /// More allocations than this between two beats were not all made at the first.
    most_in_a_beat: u64,
}

impl Timeline {
    /// That of the watched site which keeps best in step with `cohort`. `None` if none ran with it.
    pub fn of(cohort: &Cohort, file: &Process) -> Option<Self> {
        let watched = file.rhythm.beats.iter().filter_map(|(&index, beats)| {
            let witness = Witness::of(index, file.sites.get(index as usize))?;
            let runs_with = witness.is_on_main_thread == cohort.is_on_main_thread
                && witness.count + 1 >= cohort.count
                && witness.span.matches(cohort.span, cohort.count);
            runs_with.then(|| Self::new(witness.span, witness.count, beats))
        });
        watched.min_by_key(|timeline| {
            let times = (timeline.total() + cohort.count / 2) / cohort.count;
            let is_multiple = timeline.total().abs_diff(times * cohort.count) <= times.min(cohort.count / 10);
            (timeline.watched_share() < WELL_WATCHED, !is_multiple, times, timeline.total() != cohort.count)
        })
    }

    /// One that takes the repetitions to be equally long.
    pub fn even(cohort: &Cohort) -> Self {
        Self { most_in_a_beat: 0, ..Self::new(cohort.span, cohort.count, &[]) }
    }

    fn new(span: Span, total: u64, heard: &[Beat]) -> Self {
        let inside = |beat: &&Beat| span.start < beat.tick && beat.tick < span.end && beat.allocations < total;
        let mut beats = vec![Beat { tick: span.start, allocations: 0 }];
        beats.extend(heard.iter().filter(inside));
        beats.push(Beat { tick: span.end, allocations: total });
        let mut sizes: Vec<u64> =
            beats.array_windows().map(|[beat, next]| next.allocations - beat.allocations).collect();
        let middle = (sizes.len() - 1) / 2;
        Self { most_in_a_beat: UNWATCHED * *sizes.select_nth_unstable(middle).1, beats }
    }

    fn total(&self) -> u64 {
        self.beats[self.beats.len() - 1].allocations
    }

    fn watched_share(&self) -> f64 {
        let sizes = self.beats.array_windows().map(|[beat, next]| next.allocations - beat.allocations);
        sizes.filter(|&size| size <= self.most_in_a_beat).sum::<u64>() as f64 / self.total() as f64
    }

    /// The share of its allocations that it made within `span`, as far as its beats tell.
    pub fn share_within(&self, span: Span) -> f64 {
        let by =
            |tick: u64| self.beats.iter().find(|beat| beat.tick >= tick).map_or(self.total(), |beat| beat.allocations);
        (by(span.end) - by(span.start)) as f64 / self.total() as f64
    }

    /// Whether it slows as the misses of a filling cache do: steadily, and at the end without bound. A loop whose steps
    /// take ever longer does not slow that much, and one that stalls does so all at once.
    pub fn dies_away(&self) -> bool {
        /// The last tenth of a cache's misses takes a third of the time once the cache is nine tenths full. That of a loop
        /// takes 27% even if the time of its step grows as a square.
        const LAST_TENTH: f64 = 1.0 / 3.0;
        /// By then the misses from 50% to 90% take this many times as long as the first 40%.
        const SLOWED: f64 = 2.0;
        /// A cache also slows within its first half and within its last tenth: by over 2, taken together. A loop whose
        /// host has become busy keeps one pace in each.
        const SLOWED_WITHIN: f64 = 1.6;
        /// With fewer allocations, chance blurs that.
        const MANY: u64 = 5000;
        let reached = |share: f64| {
            let beat = self.beats.iter().rfind(|beat| beat.allocations as f64 <= share * self.total() as f64);
            beat.map_or(0.0, |beat| beat.tick as f64)
        };
        let ticks = |from: f64, to: f64| reached(to) - reached(from);
        let has_two_paces = self.total() >= MANY
            && ticks(0.3, 0.5) * ticks(0.95, 1.0) < SLOWED_WITHIN * ticks(0.0, 0.2) * ticks(0.9, 0.95);
        ticks(0.9, 1.0) > LAST_TENTH * ticks(0.0, 1.0) && ticks(0.5, 0.9) > SLOWED * ticks(0.0, 0.4) && !has_two_paces
    }

    /// A cut for each stretch in which any of `count` repetitions began, with the number of the first that did.
    pub fn cuts(&self, count: u64, boundaries: Boundaries) -> Vec<Cut> {
        let begun = |allocations: f64| (allocations * count as f64 / self.total() as f64).ceil() as u64;
        let mut cuts = Vec::new();
        for [beat, next] in self.beats.array_windows() {
            let size = next.allocations - beat.allocations;
            // Where the site was not watched, its allocations are spread evenly.
            let last_tick = if size <= self.most_in_a_beat { beat.tick + 1 } else { next.tick };
            let begun_by = |tick: u64| {
                let share = ((tick - beat.tick) as f64 / (last_tick - beat.tick) as f64).min(1.0);
                begun(beat.allocations as f64 + share * size as f64)
            };
            let mut tick = beat.tick;
            while tick < last_tick {
                let end = boundaries.after(tick);
                if begun_by(end) > begun_by(tick) {
                    cuts.push(Cut { tick: boundaries.at_or_before(tick), step: begun_by(tick) + 1 });
                }
                tick = end;
            }
        }
        cuts.dedup_by_key(|cut| cut.tick);
        cuts
    }
}
