//! A quantity read at each boundary of a stretch of the run.

/// A step function over the boundaries `start..=end`, held as the points where it changed.
#[derive(Clone, Debug)]
pub struct Series {
    /// The first boundary.
    pub start: u64,
    /// The last boundary.
    pub end: u64,
    /// In order. The first is at `start`.
    points: Vec<(u64, f64)>,
}

impl Default for Series {
    fn default() -> Self {
        Self::new(0, 0, [])
    }
}

impl Series {
    /// `readings` are in order, and the value is zero before the first.
    pub fn new(start: u64, end: u64, readings: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut points = vec![(start, 0.0)];
        for (at, value) in readings.into_iter().take_while(|(at, _)| *at <= end.max(start)) {
            let at = at.max(start);
            points.pop_if(|last| last.0 == at);
            if points.last().is_none_or(|last| last.1 != value) {
                points.push((at, value));
            }
        }
        Self { start, end: end.max(start), points }
    }

    /// The sum of several series over one stretch.
    pub fn sum<'a>(start: u64, end: u64, all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut changes = vec![(start, 0.0)];
        for series in all {
            changes[0].1 += series.points[0].1;
            changes.extend(series.changes());
        }
        changes.sort_unstable_by_key(|(at, _)| *at);
        let running = changes.into_iter().scan(0.0, |total, (at, change)| {
            *total += change;
            Some((at, *total))
        });
        Self::new(start, end, running)
    }

    pub(super) fn points(&self) -> &[(u64, f64)] {
        &self.points
    }

    /// The number of steps from the first boundary to the last.
    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    /// The boundary that lies `share` of the way through.
    pub(super) fn part_way(&self, share: f64) -> u64 {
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
    pub(super) fn changes(&self) -> impl Iterator<Item = (u64, f64)> + '_ {
        self.points.windows(2).map(|pair| (pair[1].0, pair[1].1 - pair[0].1))
    }

    /// The points from `from` to `to`, starting with the value at `from`.
    pub(super) fn between(&self, from: u64, to: u64) -> impl Iterator<Item = (u64, f64)> + '_ {
        self.points[self.index(from)..=self.index(to.max(from))].iter().map(move |&(at, value)| (at.max(from), value))
    }

    /// The least and the most from `from` to `to`.
    pub(super) fn extremes(&self, from: u64, to: u64) -> (f64, f64) {
        self.between(from, to).fold((f64::MAX, 0.0), |(least, most), (_, value)| (least.min(value), most.max(value)))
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
    pub(super) fn thinned(&self, count: usize) -> Self {
        let boundaries = (0..=count).map(|index| self.part_way(index as f64 / count as f64));
        Self::new(self.start, self.end, boundaries.map(|at| (at, self.at(at))))
    }

    /// `count` values at even distances, the first and the last among them.
    pub fn sketch(&self, count: usize) -> Vec<f64> {
        (0..count).map(|index| self.at(self.part_way(index as f64 / (count - 1).max(1) as f64))).collect()
    }
}
