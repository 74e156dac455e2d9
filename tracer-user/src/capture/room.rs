//! Keeps the tracer from being the reason for an OOM kill.
//!
//! Nobody knows how much the job will yet take. So a guard watches the memory that is free, and has the tracer give back its own
//! while the job can still not use up the rest. What the job has just allocated counts as taken: many threads may fill it at once.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd as _, AsRawFd as _, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tracer_common::tally::Process;

use super::os::cgroup::Limits;
use super::os::scheduling::Priority;
use super::os::{Bell, Proc, procfs};
use super::scan::Counters;

/// The tracers of a job keep this much, whatever happens. It leaves a margin in the 64 MiB that a job is asked to spare.
const ALLOWANCE: u64 = 44 << 20;
/// What one core can fill in a second, with huge pages.
const FILL_RATE: u64 = 8 << 30;
/// What one core can fill before the guard has had its turn and has acted, which takes a few milliseconds.
const REACTION_BYTES: u64 = 16 << 20;
/// While the tracer frees a byte of its own, the job can fill about this many...
const FILLED_PER_OWN_BYTE: u64 = 2;
/// ...and while the kernel frees one of its tables, this many.
const FILLED_PER_KERNEL_BYTE: u64 = 8;
/// The kernel also takes a quarter of a second to begin, in which the job can fill this much. That counts in full once the
/// kernel has a part in this many of it to give back.
const FILLED_BEFORE_KERNEL: u64 = 512 << 20;
const KERNEL_RAMP: u64 = 24;
/// Each busy thread of the job fills about a byte while the tracer frees one. So many are reckoned with, for blocks that the job
/// has allocated and not yet touched.
const MOST_FILLERS: u64 = 128;
/// A process's heap may always rise by this much before it waits for a look, which takes far less time than filling it does.
const LEAST_RISE: u64 = 16 << 20;
/// So much is left free for each use that outranks the one in question.
const STEP_BYTES: u64 = 8 << 20;
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// What the tracer needs memory for. The last is given up first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Counting,
    Scans,
    Names,
}

/// A process's tables, which any thread can take from it at any moment.
pub trait Ballast: Send + Sync {
    fn bytes(&self) -> u64;

    /// Ends its counting.
    fn drop_at_once(&self);
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    /// Under the tightest limit.
    free: u64,
    /// What the tracer is the cause of, from what is slowest to give back to what is quickest.
    kernel: u64,
    own: u64,
    ballast: u64,
    /// The job's live bytes, and about how many of those it has yet to touch.
    heap: u64,
    untouched: u64,
}

impl Reading {
    fn held(self) -> u64 {
        self.kernel + self.own + self.ballast
    }

    /// The same with `untouched` carried on from an `earlier` one: it rises with the heap, and falls as the job takes memory.
    fn after(self, earlier: Self) -> Self {
        let taken = earlier.free.saturating_add(earlier.held()).saturating_sub(self.free.saturating_add(self.held()));
        let untouched = earlier.untouched.saturating_add(self.heap).saturating_sub(earlier.heap).saturating_sub(taken);
        Self { untouched, ..self }
    }
}

#[derive(Clone, Copy)]
struct Rules {
    allowance: u64,
    cores: u64,
}

impl Rules {
    /// By how much the free memory exceeds what has to stay free, once `bytes` more are taken for `purpose`.
    fn slack(self, reading: Reading, purpose: Use, bytes: u64) -> Option<u64> {
        let beyond = |held: u64| held.saturating_sub(self.allowance);
        let Reading { free, kernel, untouched, .. } = reading;
        // Names and scans take the tracer's own memory. If that had no margin, they would end the counting.
        let own = reading.own + if purpose == Use::Counting { 0 } else { bytes };
        let (held, kernel_excess) = (reading.held() + bytes, beyond(kernel + own).min(kernel));
        if purpose == Use::Counting && held <= self.allowance {
            return Some(free.max(self.allowance - held));
        }
        let reaction = beyond(held).min(self.cores * REACTION_BYTES);
        let for_own = (beyond(kernel + own) - kernel_excess) * FILLED_PER_OWN_BYTE;
        let for_kernel = kernel_excess * FILLED_PER_KERNEL_BYTE + FILLED_BEFORE_KERNEL.min(kernel_excess * KERNEL_RAMP);
        let for_others = purpose as u64 * (reaction / 2 + STEP_BYTES);
        let for_untouched = untouched.min(beyond(held).saturating_mul(MOST_FILLERS));
        free.checked_sub(bytes + reaction + for_own + for_kernel + for_others)?.checked_sub(for_untouched)
    }
}

#[derive(Default)]
struct Watched {
    limits: Limits,
    ballast: Vec<Weak<dyn Ballast>>,
    counters: Vec<Weak<dyn Deref<Target = Process> + Send + Sync>>,
    last_reading: Reading,
    /// By how much each process's heap may rise before the next look.
    rise: u64,
    /// What to do in place of all else, once the job has ended.
    last_resort: Option<Box<dyn FnOnce() + Send>>,
}

pub struct Room {
    rules: Rules,
    watched: Mutex<Watched>,
    kernel_bytes: AtomicU64,
    /// For each [`Use`]. That for counting stays set.
    is_short: [AtomicBool; 3],
    bell: Bell,
}

impl Room {
    /// `tracers` is how many may share the job's limit. The guard ends when the room is dropped.
    pub fn start(tracers: u32) -> io::Result<Arc<Self>> {
        // The allocator would otherwise keep the tables of a scan, once it has seen some come and go.
        for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 2 << 20)] {
            // SAFETY: it takes no pointers.
            unsafe { libc::mallopt(setting, bytes) };
        }
        let cores = aya::util::online_cpus().map_or(1, |cores| cores.len() as u64);
        let rules = Rules { allowance: ALLOWANCE / u64::from(tracers.max(1)), cores };
        let (watched, kernel_bytes, is_short) = Default::default();
        let room = Arc::new(Self { rules, watched, kernel_bytes, is_short, bell: Bell::new()? });
        room.watched().limits.add(&Proc::own().text("cgroup"));
        let guarded = Arc::downgrade(&room);
        std::thread::Builder::new().name("guard".into()).spawn(move || {
            Priority::of_this_thread().set_urgent(true);
            while let Some(wait) = guarded.upgrade().map(|room| room.look(0)) {
                std::thread::sleep(wait);
            }
        })?;
        Ok(room)
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Becomes readable once counting has to end.
    pub fn descriptor(&self) -> RawFd {
        self.bell.as_fd().as_raw_fd()
    }

    /// It is charged to `process`, whose limits then count too.
    pub fn add_ballast(&self, ballast: &Arc<impl Ballast + 'static>, process: &Proc) {
        let (membership, mut watched) = (process.text("cgroup"), self.watched());
        watched.limits.add(&membership);
        watched.ballast.push(Arc::<_>::downgrade(ballast) as _);
    }

    /// Reckons with a process's heap from now on.
    pub fn add_heap(&self, counters: &Counters) {
        let mut watched = self.watched();
        counters.heap_ceiling.set(watched.rise.max(LEAST_RISE));
        watched.counters.push(Arc::downgrade(counters));
    }

    pub fn set_kernel_bytes(&self, bytes: u64) {
        self.kernel_bytes.store(bytes, SeqCst);
    }

    /// From now on `give_up` is called if the room runs short.
    pub fn set_last_resort(&self, give_up: impl FnOnce() + Send + 'static) {
        self.set_kernel_bytes(0);
        self.watched().last_resort = Some(Box::new(give_up));
    }

    /// As of the guard's last look.
    pub fn is_short_for(&self, purpose: Use) -> bool {
        self.is_short[purpose as usize].load(SeqCst)
    }

    /// Looks whether `bytes` more can be taken. If they are for counting and cannot, counting ends.
    pub fn allows(&self, purpose: Use, bytes: u64) -> bool {
        let is_allowed = self.rules.slack(self.read(), purpose, bytes).is_some();
        if !is_allowed && purpose == Use::Counting {
            self.end_counting();
        }
        is_allowed
    }

    /// Whether tables in the kernel could grow to a million blocks, with the margin that they need.
    pub fn is_ample_for_kernel(&self) -> bool {
        self.read().free >= 4 * FILLED_BEFORE_KERNEL
    }

    fn read(&self) -> Reading {
        let mut watched = self.watched();
        watched.ballast.retain(|ballast| ballast.strong_count() != 0);
        let ballast: u64 = watched.ballast.iter().filter_map(Weak::upgrade).map(|ballast| ballast.bytes()).sum();
        let (kernel, own) = (self.kernel_bytes.load(SeqCst), Proc::own().anonymous_bytes());
        // In the last resort the process ends, which gives all back at once.
        let (own, ballast) = if watched.last_resort.is_some() { (0, own) } else { (own, ballast) };
        let heaps = watched.counters.iter().filter_map(Weak::upgrade).map(|counters| counters.heap.get());
        let heap = heaps.fold(0, u64::saturating_add);
        let free = watched.limits.free_bytes(procfs::available_bytes());
        watched.last_reading = Reading { free, kernel, own, ballast, heap, untouched: 0 }.after(watched.last_reading);
        watched.last_reading
    }

    /// Divides `slack` among the processes' heaps.
    fn set_ceilings(&self, slack: u64) {
        let mut watched = self.watched();
        watched.counters.retain(|counters| counters.strong_count() != 0);
        watched.rise = (slack / watched.counters.len().max(1) as u64).max(LEAST_RISE);
        for counters in watched.counters.iter().filter_map(Weak::upgrade) {
            counters.heap_ceiling.set(counters.heap.get().saturating_add(watched.rise));
        }
    }

    fn end_counting(&self) {
        if !self.is_short[Use::Counting as usize].swap(true, SeqCst) {
            let ballast = self.watched().ballast.clone();
            self.bell.ring();
            ballast.iter().filter_map(Weak::upgrade).for_each(|ballast| ballast.drop_at_once());
        }
    }

    /// Gives up what there is no room for, if the job is about to map `mapped` bytes. Returns how long it can be until the next look.
    pub fn look(&self, mapped: u64) -> Duration {
        let mut reading = self.read();
        reading.untouched = reading.untouched.saturating_add(mapped);
        let [counting, scans, names] =
            [Use::Counting, Use::Scans, Use::Names].map(|it| self.rules.slack(reading, it, 0));
        self.set_ceilings(counting.unwrap_or(0));
        self.is_short[Use::Names as usize].store(names.is_none(), SeqCst);
        self.is_short[Use::Scans as usize].store(scans.is_none(), SeqCst);
        let (is_reporting, give_up) = {
            let last_resort = &mut self.watched().last_resort;
            (last_resort.is_some(), last_resort.take_if(|_| scans.is_none()))
        };
        give_up.into_iter().for_each(|give_up| give_up());
        if counting.is_none() && !self.is_short_for(Use::Counting) {
            log::debug!("counting ends: {reading:?}");
            self.end_counting();
        }
        if self.is_short_for(Use::Counting) && !is_reporting {
            return LONGEST_WAIT;
        }
        let slack = names.or(scans).or(counting).unwrap_or(0);
        Duration::from_secs_f64(slack as f64 / (self.rules.cores * FILL_RATE) as f64).clamp(SHORTEST_WAIT, LONGEST_WAIT)
    }
}

/// Gives the kernel what this process has freed.
pub fn trim_heap() {
    // SAFETY: it has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which uses are allowed, from counting on.
    fn allowed(free_mebibytes: u64, held_mebibytes: u64) -> [bool; 3] {
        let reading = Reading { free: free_mebibytes << 20, own: held_mebibytes << 20, ..Reading::default() };
        [Use::Counting, Use::Scans, Use::Names]
            .map(|it| Rules { allowance: ALLOWANCE, cores: 2 }.slack(reading, it, 0).is_some())
    }

    #[test]
    fn a_block_counts_as_taken_from_its_allocation_until_it_is_touched_or_freed() {
        // Each step is the free memory and the heap, in MiB.
        let may_count = |steps: &[(u64, u64)], ballast: u64| {
            let reading = steps.iter().fold(Reading::default(), |earlier, &(free, heap)| {
                Reading { free: free << 20, heap: heap << 20, ballast: ballast << 20, ..Reading::default() }
                    .after(earlier)
            });
            Rules { allowance: ALLOWANCE, cores: 2 }.slack(reading, Use::Counting, 0).is_some()
        };
        assert!(!may_count(&[(600, 0), (600, 590)], 100));
        assert!(may_count(&[(600, 0), (600, 590)], 40));
        assert!(may_count(&[(600, 0), (600, 500), (100, 500)], 100));
        assert!(may_count(&[(600, 0), (600, 500), (600, 0), (600, 500)], 100));
        assert!(may_count(&[(20_000, 0), (20_000, 1 << 20)], 100));
    }

    #[test]
    fn a_scan_that_is_allowed_leaves_room_for_counting() {
        let (rules, bytes) = (Rules { allowance: ALLOWANCE, cores: 2 }, 200 << 20);
        let before = (0..1000).map(|free| Reading { free: free << 20, own: 30 << 20, ..Reading::default() });
        let allowed: Vec<Reading> =
            before.filter(|&reading| rules.slack(reading, Use::Scans, bytes).is_some()).collect();
        let during = |reading: &Reading| Reading { free: reading.free - bytes, own: reading.own + bytes, ..*reading };
        assert!(!allowed.is_empty());
        assert!(allowed.iter().all(|reading| rules.slack(during(reading), Use::Counting, 0).is_some()));
    }

    #[test]
    fn names_go_first_and_counting_last_and_never_for_the_sake_of_a_little() {
        let mut seen: Vec<[bool; 3]> = (0..1000).rev().map(|free| allowed(free, 150)).collect();
        seen.dedup();
        assert_eq!(seen, [[true; 3], [true, true, false], [true, false, false], [false; 3]]);
        assert_eq!([allowed(40, 24), allowed(0, 24)], [[true; 3], [true, false, false]]);
    }
}
