//! Reads the kernel's accounts of memory, on a thread of its own and as often as their cost allows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::capture::os::cgroup::Cgroups;
use crate::capture::os::pagemap::{Pagemap, SWAPPED};
use crate::capture::os::{Proc, procfs, smaps};
use crate::capture::process::HeapSample;
use crate::capture::writer::{Outbox, ProgramId};
use crate::model::{Cgroup, MemorySample, Regions};
use crate::recording::Update;

/// Of this many rounds, one reads each mapping. The rest read only the sums.
const DETAIL_EVERY: u32 = 2;

pub struct Request {
    pub program: ProgramId,
    pub proc: Proc,
    pub heap: HeapSample,
}

pub struct Sampler {
    requests: mpsc::Sender<Vec<Request>>,
    /// `None` while a round is being read.
    due: Arc<Mutex<Option<Instant>>>,
}

impl Sampler {
    pub fn start(outbox: Outbox) -> std::io::Result<Self> {
        let started = Instant::now();
        let (requests, rounds) = mpsc::channel::<Vec<Request>>();
        let due = Arc::new(Mutex::new(Some(started)));
        let next = due.clone();
        std::thread::Builder::new().name("sampler".into()).spawn(move || {
            let mut reader = Reader { outbox, cgroups: Cgroups::default(), most_shared: HashMap::new() };
            for (number, round) in (0..).zip(rounds) {
                let before = thread_time();
                reader.read_round(&round, number % DETAIL_EVERY == 0);
                let pause = pause(thread_time() - before, round.len(), started.elapsed());
                *next.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + pause);
            }
        })?;
        Ok(Self { requests, due })
    }

    /// If true, [`Sampler::request`] must follow.
    pub fn is_due(&self, now: Instant, is_urgent: bool) -> bool {
        self.due.lock().unwrap_or_else(PoisonError::into_inner).take_if(|due| is_urgent || *due <= now).is_some()
    }

    /// Reads these processes together, so that their shares of common pages add up.
    pub fn request(&self, round: Vec<Request>) {
        _ = self.requests.send(round);
    }
}

pub fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

/// How long to wait after a round that cost this much. A short run is read often at some cost, or it would have no
/// curve. A long one is read less and less.
fn pause(cost: Duration, processes: usize, elapsed: Duration) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(10);
    /// However young the run, the pause is this many times the cost.
    const LEAST_THRIFT: u32 = 12;
    /// But one dear round may not blind it for longer than the run has lasted, or than this.
    const BLIND_AT_FIRST: Duration = Duration::from_secs(2);
    /// In a long run, reading a process takes at most one part in this many of a core...
    const THRIFT: u32 = 1000;
    /// ...unless that would leave the run so far with fewer readings than this.
    const FEWEST_READINGS: u32 = 6;
    /// More readings than this over the run so far add nothing to its curve.
    const MOST_READINGS: u32 = 100;
    let thrifty = (cost * THRIFT / processes.max(1) as u32).min(elapsed / FEWEST_READINGS);
    let least = (cost * LEAST_THRIFT).min(elapsed.max(BLIND_AT_FIRST));
    SHORTEST.max(least).max(thrifty).max(elapsed / MOST_READINGS)
}

struct Reader {
    outbox: Outbox,
    cgroups: Cgroups,
    /// For each program, the most by which RSS has exceeded PSS when its mappings were recorded.
    most_shared: HashMap<ProgramId, u64>,
}

impl Reader {
    fn read_round(&mut self, round: &[Request], is_detailed: bool) {
        let uptime = procfs::uptime();
        let mut by_membership: HashMap<String, Option<Cgroup>> = HashMap::new();
        for request in round {
            let proc = request.proc.living();
            let sums = smaps::sums(&proc.text("smaps_rollup"));
            let cgroup = by_membership.entry(proc.text("cgroup"));
            let cgroup = *cgroup.or_insert_with_key(|membership| self.cgroups.read(membership));
            if sums.rss != 0 {
                let regions = self.read_mappings(request, &proc, sums.rss.saturating_sub(sums.pss), is_detailed);
                let (at, heap, cpu) = (request.heap.at, request.heap.live, request.proc.cpu_time());
                let sample = MemorySample { uptime, at, heap, regions, cgroup, cpu, ..sums };
                let sample = Box::new(request.heap.own_tables.taken_from(sample));
                self.outbox.queue(request.program, Update::Memory(sample));
            }
        }
        self.most_shared.retain(|program, _| round.iter().any(|request| request.program == *program));
    }

    /// Reads each mapping in a detailed round, in the last, and whenever a quarter more is shared than was recorded.
    fn read_mappings(&mut self, request: &Request, proc: &Proc, shared: u64, is_detailed: bool) -> Option<Regions> {
        let recorded = self.most_shared.entry(request.program).or_default();
        let shares_more = shared > *recorded + *recorded / 4;
        if !(is_detailed || request.heap.is_last || shares_more) {
            return None;
        }
        let text = proc.text("smaps");
        if text.is_empty() {
            return None;
        }
        let pagemap = Pagemap::open(proc).ok();
        let is_absent = |address| pagemap.as_ref().is_some_and(|pagemap| pagemap.entry(address) & SWAPPED != 0);
        let (regions, mappings) = smaps::regions(&text, is_absent, |address| smaps::begins_a_heap(proc, address));
        if shares_more {
            *recorded = shared;
            self.outbox.queue(request.program, Update::SharedMappings(mappings));
        }
        Some(Regions { large_blocks: request.heap.large_blocks, ..regions })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dear_round_while_the_job_forks_does_not_hide_the_seconds_after_it() {
        let after = |elapsed| pause(Duration::from_secs(1), 16, Duration::from_secs(elapsed)).as_secs();
        assert_eq!([1, 3, 30].map(after), [2, 3, 12]);
    }
}
