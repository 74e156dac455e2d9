//! Sites from runs of real applications with no loop named, each with the beats of one site of its loop. A site is labelled
//! a leak if one was planted there, or if it held several times as much in a run four times as long.

use serde::Deserialize;

use crate::analysis::Verdict;
use crate::analysis::fixtures::{Timed, job, named, timed_rank};
use crate::model::{Beat, Moment, Reading, Totals};

#[derive(Deserialize)]
struct Case {
    name: String,
    is_leak: bool,
    ticks: u64,
    born: u64,
    last_allocation: u64,
    allocations: u64,
    allocated_bytes: u64,
    peak_bytes: u64,
    /// Tick, bytes, blocks and floor.
    readings: Vec<[u64; 4]>,
    pacer: Option<Pacer>,
}

#[derive(Deserialize)]
struct Pacer {
    born: u64,
    last_allocation: u64,
    allocations: u64,
    /// Tick, and allocations before it.
    beats: Vec<[u64; 2]>,
}

impl Case {
    fn site(&self) -> Timed {
        let Self { allocations, allocated_bytes, peak_bytes, last_allocation, .. } = *self;
        let reading =
            |&[tick, bytes, blocks, floor]: &[u64; 4]| Reading { at: Moment::Tick(tick), bytes, blocks, floor };
        let mut history = Timed::scratch("judged", [self.born]).history;
        history.readings = self.readings.iter().map(reading).collect();
        let live = history.readings[history.readings.len() - 1];
        history.totals =
            Totals { live, allocations, allocated_bytes, peak_bytes, last_allocation, ..Totals::default() };
        Timed { history, beats: Vec::new() }
    }
}

impl Pacer {
    fn site(&self) -> Timed {
        let mut history = Timed::scratch("pacer", (0..self.allocations).map(|_| self.born)).history;
        history.totals.last_allocation = self.last_allocation;
        let beats = self.beats.iter().map(|&[tick, allocations]| Beat { tick, allocations }).collect();
        Timed { history, beats }
    }
}

#[test]
fn leaks_are_found_and_the_others_are_not_called_leaks() {
    for line in include_str!("real_series.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let sites = case.pacer.iter().map(Pacer::site).chain([case.site()]);
        let job = job([timed_rank(0, case.ticks, sites.collect())]);
        let entry = named(&job, "judged").worst();
        assert_eq!(job.processes[0].phase().is_found_loop(), case.pacer.is_some(), "{}", case.name);
        assert_eq!(entry.verdict() == Verdict::Leak, case.is_leak, "{}: {:?}", case.name, entry.pattern());
    }
}
