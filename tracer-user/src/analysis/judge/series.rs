//! A quantity read at each boundary of a stretch of the run.

use smallvec::{SmallVec, smallvec};

use super::Extremes;

/// A step function over the boundaries `start..=end`, held as the points where it changed.
#[derive(Clone, Debug)]
pub struct Series {
    /// The first boundary.
    pub start: u64,
    /// The last boundary.
    pub end: u64,
    /// In order. The first is at `start`, and most series have no other.
    points: SmallVec<[(u64, f64); 1]>,
}

impl Default for Series {
    fn default() -> Self {
        Self::new(0, 0, [])
    }
}

impl Series {
    /// `readings` are in order, and the value is zero before the first.
    pub fn new(start: u64, end: u64, readings: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut points: SmallVec<[(u64, f64); 1]> = smallvec![(start, 0.0)];
        for (at, value) in readings.into_iter().take_while(|(at, _)| *at <= end.max(start)) {
            let at = at.max(start);
            if points.last().is_some_and(|last| last.0 == at) {
                points.pop();
            }
            if points.last().is_none_or(|last| last.1 != value) {
                points.push((at, value));
            }
        }
        Self { start, end: end.max(start), points }
    }

    /// The sum of several series over one stretch.
    pub fn sum<'a>(start: u64, end: u64, all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = SeriesSum::default();
        all.into_iter().for_each(|series| sum.add(series));
        sum.finish(start, end)
    }

    /// Whether it has one value throughout.
    pub(crate) fn is_constant(&self) -> bool {
        self.points.len() == 1
    }

    pub(super) fn points(&self) -> &[(u64, f64)] {
        &self.points
    }

    /// The number of steps from the first boundary to the last.
    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    /// The boundary that lies `share` of the way through.
    pub(crate) fn part_way(&self, share: f64) -> u64 {
        self.start + (self.length() as f64 * share).round() as u64
    }

    fn index(&self, at: u64) -> usize {
        self.points.partition_point(|point| point.0 <= at).saturating_sub(1)
    }

    /// The value at a boundary.
    pub fn at(&self, at: u64) -> f64 {
        self.points[self.index(at)].1
    }

    /// How much it rose from one boundary to another.
    pub fn rise(&self, from: u64, to: u64) -> f64 {
        self.at(to) - self.at(from)
    }

    /// Each change, with the boundary at which it was first seen.
    pub(super) fn changes(&self) -> impl DoubleEndedIterator<Item = (u64, f64)> + '_ {
        self.points.windows(2).map(|pair| (pair[1].0, pair[1].1 - pair[0].1))
    }

    /// The points from `from` to `to`, starting with the value at `from`.
    pub(super) fn between(&self, from: u64, to: u64) -> impl Iterator<Item = (u64, f64)> + '_ {
        self.points[self.index(from)..=self.index(to.max(from))].iter().map(move |&(at, value)| (at.max(from), value))
    }

    /// The least and the most from `from` to `to`.
    pub(crate) fn extremes(&self, from: u64, to: u64) -> Extremes {
        let widen = |Extremes { least, most }, (_, value)| Extremes { least: least.min(value), most: most.max(value) };
        self.between(from, to).fold(Extremes { least: f64::MAX, most: 0.0 }, widen)
    }

    /// At each boundary, what is never given back from there on.
    pub(super) fn kept(&self) -> Self {
        let mut points = self.points.clone();
        for index in (1..points.len()).rev() {
            points[index - 1].1 = points[index - 1].1.min(points[index].1);
        }
        Self::new(self.start, self.end, points)
    }

    /// The same series, ending earlier.
    pub(super) fn until(&self, end: u64) -> Self {
        Self::new(self.start, end, self.points.iter().copied())
    }

    /// The series as seen at about `count` boundaries.
    pub(crate) fn thinned(&self, count: usize) -> Self {
        let boundaries = (0..=count).map(|index| self.part_way(index as f64 / count as f64));
        Self::new(self.start, self.end, boundaries.map(|at| (at, self.at(at))))
    }

    /// `count` values at even distances, the first and the last among them.
    pub fn sketch(&self, count: usize) -> Vec<f64> {
        (0..count).map(|index| self.at(self.part_way(index as f64 / (count - 1).max(1) as f64))).collect()
    }
}

/// Adds up series of one stretch, which need not all be at hand together.
#[derive(Default)]
pub(crate) struct SeriesSum {
    first: f64,
    changes: Vec<(u64, f64)>,
}

impl SeriesSum {
    pub fn add(&mut self, series: &Series) {
        self.first += series.at(series.start);
        self.changes.extend(series.changes());
    }

    pub fn finish(mut self, start: u64, end: u64) -> Series {
        self.changes.push((start, self.first));
        self.changes.sort_unstable_by_key(|(at, _)| *at);
        let running = self.changes.into_iter().scan(0.0, |total, (at, change)| {
            *total += change;
            Some((at, *total))
        });
        Series::new(start, end, running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_inside_the_stretch_are_points() {
        let series = Series::new(10, 20, [(2, 1.0), (8, 5.0), (12, 5.0), (15, 7.0), (15, 9.0), (21, 100.0)]);
        assert_eq!(series.points(), [(10, 5.0), (15, 9.0)]);
        assert_eq!([0, 14, 15, 99].map(|at| series.at(at)), [5.0, 5.0, 9.0, 9.0]);
        assert!(Series::new(10, 20, [(3, 4.0), (25, 0.0)]).is_constant());
    }

    #[test]
    fn a_rise_and_a_fall_at_one_boundary_cancel_in_a_sum() {
        let rises = Series::new(1, 9, [(1, 2.0), (4, 5.0), (6, 6.0)]);
        let falls = Series::new(1, 9, [(1, 3.0), (4, 0.0)]);
        assert_eq!(Series::sum(1, 9, [&rises, &falls]).points(), [(1, 5.0), (6, 6.0)]);
    }

    #[test]
    fn what_is_kept_leaves_out_all_that_is_given_back() {
        let series = Series::new(1, 9, [(2, 10.0), (3, 2.0), (5, 20.0), (7, 4.0), (8, 6.0)]);
        assert_eq!(series.kept().points(), [(1, 0.0), (2, 2.0), (5, 4.0), (8, 6.0)]);
        assert_eq!(series.extremes(4, 7), Extremes { least: 2.0, most: 20.0 });
        assert_eq!(series.between(4, 6).collect::<Vec<_>>(), [(4, 2.0), (5, 20.0)]);
        assert_eq!(series.until(6).sketch(2), [0.0, 20.0]);
    }
}
