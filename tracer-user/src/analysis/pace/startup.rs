//! Tells start-up by its new sites: a program that is starting takes new paths all the time, and one in its loop does not.

use super::span::Span;
use crate::model::{Moment, Process};

/// Start-up lasts while new sites keep coming in crowds of at least this many...
const CROWD_SITES: usize = 20;
/// ...within this many ticks...
const CROWD_TICKS: u64 = 2;
/// ...with pauses shorter than this share of the run.
const STARTUP_PAUSE: f64 = 0.1;

/// What is known of a site before its process is judged.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    pub in_mpi_init: bool,
    /// It is part of importing an installed module of Python's.
    pub in_import: bool,
    /// It paces another process of the job.
    pub paces: bool,
}

/// The ticks in which a process's sites first ran.
pub struct Births {
    /// In order.
    ticks: Vec<u64>,
    /// The tick after the last of those under `MPI_Init`.
    initialised: u64,
    /// Those of the sites under an import, in order.
    imports: Vec<u64>,
}

impl Births {
    /// `hints` has one for each site.
    pub fn of(file: &Process, hints: &[Hint]) -> Self {
        let tick = |born: Moment| if let Moment::Tick(tick) = born { tick } else { 0 };
        let mut ticks: Vec<u64> = file.sites.iter().map(|site| tick(site.born)).collect();
        let those = |test: fn(&Hint) -> bool| {
            ticks.iter().zip(hints).filter(move |(_, hint)| test(hint)).map(|(&born, _)| born)
        };
        let initialised = those(|hint| hint.in_mpi_init).map(|born| born.saturating_add(1)).max().unwrap_or(0);
        let mut imports: Vec<u64> = those(|hint| hint.in_import).collect();
        ticks.sort_unstable();
        imports.sort_unstable();
        Self { ticks, initialised, imports }
    }

    /// The tick at which start-up ended, in a run of `length` ticks that has no loop to tell.
    pub fn end_of_startup(&self, length: u64) -> u64 {
        let pause = (length as f64 * STARTUP_PAUSE) as u64;
        let follows = |end: u64, &born: &u64| {
            if born <= end.saturating_add(pause) { end.max(born.saturating_add(1)) } else { end }
        };
        let mut end = self.imports.iter().fold(self.initialised, follows);
        // A program that finds new paths all the time has no start-up that could be told from the rest.
        let latest = end.max(length / 2);
        for &[first, .., last] in self.ticks.array_windows::<CROWD_SITES>() {
            if last - first <= CROWD_TICKS && first <= end.saturating_add(pause) && first <= latest {
                end = end.max(last.saturating_add(1));
            }
        }
        end
    }

    /// Whether new sites keep coming through `span`, in greater numbers than its `recurring` ones. Importing one module
    /// after another repeats too, but is no loop of the program's.
    pub fn go_on_through(&self, span: Span, recurring: usize) -> bool {
        /// The first and the last repetitions take new paths, so only these tenths of the span are looked at.
        const TENTHS: std::ops::Range<u32> = 2..9;
        /// One burst is a feature that is switched on. Bursts in so many tenths are start-up.
        const CROWDED_TENTHS: usize = 3;
        let born_by = |tenth: u32| self.ticks.partition_point(|&tick| tick < span.part_way(f64::from(tenth) / 10.0));
        let is_crowded = |&tenth: &u32| born_by(tenth + 1) - born_by(tenth) > CROWD_SITES.max(recurring);
        span.part_way(0.5) < self.initialised || TENTHS.filter(is_crowded).count() >= CROWDED_TENTHS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn births(ticks: &[u64], initialised: u64) -> Births {
        Births { ticks: ticks.to_vec(), initialised, imports: Vec::new() }
    }

    #[test]
    fn imports_are_start_up_however_much_of_the_run_they_take_until_they_pause() {
        let imports = (0..800).step_by(50).chain([990]).collect();
        assert_eq!(Births { imports, ..births(&[], 0) }.end_of_startup(1000), 751);
    }

    #[test]
    fn start_up_lasts_through_mpi_init_and_the_crowds_soon_after() {
        assert_eq!(births(&[5, 30, 400], 31).end_of_startup(1000), 31);
        assert_eq!(births(&[&[30][..], &[90; 20], &[400; 20]].concat(), 31).end_of_startup(1000), 91);
        assert_eq!(births(&[90; 19], 0).end_of_startup(1000), 0);
    }

    #[test]
    fn what_repeats_amid_crowds_of_new_sites_is_start_up() {
        let (span, crowds) = (Span { start: 0, end: 100 }, [[25; 30], [45; 30], [85; 30]].concat());
        assert!(births(&crowds, 0).go_on_through(span, 5));
        assert!(!births(&crowds, 0).go_on_through(span, 50));
        assert!(!births(&crowds[..60], 0).go_on_through(span, 5));
    }
}
