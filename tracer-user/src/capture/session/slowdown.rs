//! Says early that tracing makes the job more than twice as slow, while its user can still start it again.

use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use super::table::ProcessTable;
use crate::capture::arch::samples::SampledRegisters;
use crate::capture::launch::ranks::JobName;
use crate::capture::os::perf::Profile;
use crate::capture::os::{Proc, procfs};
use crate::capture::process::{ThreadTimes, TracedProcess};
use crate::units;

/// A profile lasts this long. It then has 100 samples of a job that is left a twentieth of its time.
const PROFILE_TIME: Duration = Duration::from_millis(500);
/// Room for the samples of a second and a half. Any user may lock twice as much.
const PROFILE_BYTES: usize = 256 << 10;
const WORTH_A_LINE: f64 = 2.0;
/// Two profiles in a row that differ by less than this factor show a job that has settled, and their mean is told.
const SETTLED: f64 = 1.3;
/// A job that is slow through so many profiles is not waited for any longer.
const MOST_PROFILES: usize = 4;
/// A process is profiled when its allocations may take this share of the time. With probes, it must also spend the
/// second share in the kernel.
const SUSPECT_SHARE: f64 = 0.47;
const SUSPECT_SYSTEM_SHARE: f64 = 0.25;
/// The kernel counts system time in hundredths of a second, so a share needs this long.
const SYSTEM_TIME_EVERY: Duration = Duration::from_millis(200);

/// What slows the job, and so what would not.
#[derive(Clone, Copy)]
pub enum Cause {
    Probes { is_attached: bool },
    Library,
}

impl Cause {
    fn has_traps(self) -> bool {
        matches!(self, Self::Probes { .. })
    }

    /// The seconds that a block is taken to cost at first, which is that of a new site under Python, and the fewest that
    /// profiles may bring this down to. With probes, system time tells more.
    fn cost_of_block(self) -> (f64, f64) {
        if self.has_traps() { (200e-6, 200e-6) } else { (2e-6, 40e-9) }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Probes { is_attached: false, .. } => "`leakrank run --engine preload` costs far less",
            Self::Probes { .. } => "Ctrl-C ends that. `leakrank run --engine preload` costs far less",
            Self::Library => "`leakrank run --sample 512KiB` costs far less",
        }
    }
}

/// The slowdown, once profiles in a row have shown it. A start-up can look settled, and is not taken for that.
fn conclude(slowdowns: &[f64], is_starting_up: bool) -> Option<f64> {
    match *slowdowns {
        [.., last] if last <= WORTH_A_LINE => Some(last),
        [.., before, last] if !is_starting_up && before.max(last) < SETTLED * before.min(last) => {
            Some((before + last) / 2.0)
        }
        [.., last] if slowdowns.len() >= MOST_PROFILES => Some(last),
        _ => None,
    }
}

struct RunningProfile {
    pid: u32,
    thread: Proc,
    profile: Profile<SampledRegisters>,
    started: ThreadTimes,
}

/// The process that allocated most by the last survey.
#[derive(Clone, Copy, Default)]
struct Busiest {
    pid: u32,
    blocks_per_second: f64,
}

pub struct SlowdownWatch {
    /// `None` if there is nothing to watch for.
    cause: Option<Cause>,
    /// The most seconds that a block can cost, as far as is known.
    cost_of_block: f64,
    busiest: Busiest,
    started: Instant,
    last_survey: Instant,
    last_system_time: Instant,
    running: Option<RunningProfile>,
    /// What the last profiles have found, if that is not yet enough.
    slowdowns: Vec<f64>,
    /// Once the job has been found slow, when to measure it again for the recording.
    next_measurement: Option<Instant>,
    voice: Voice,
}

impl SlowdownWatch {
    pub fn new(cause: Option<Cause>, job: &JobName) -> Self {
        let now = Instant::now();
        Self {
            cause,
            cost_of_block: cause.map_or(0.0, |cause| cause.cost_of_block().0),
            busiest: Busiest::default(),
            started: now,
            last_survey: now,
            last_system_time: now,
            running: None,
            slowdowns: Vec::new(),
            next_measurement: None,
            voice: Voice { job: job.tag, rank: job.rank.as_ref().map(|claim| claim.rank), claim: None },
        }
    }

    pub fn after_survey(&mut self, processes: &mut ProcessTable, now: Instant) {
        let seconds = (now - std::mem::replace(&mut self.last_survey, now)).as_secs_f64();
        let (pid, blocks) = processes.with_most(TracedProcess::take_allocations).unwrap_or_default();
        self.busiest = Busiest { pid, blocks_per_second: blocks as f64 / seconds };
    }

    /// Ends a profile that is long enough, and starts one if the job may be slow.
    pub fn look(&mut self, processes: &mut ProcessTable) {
        let (Some(cause), now) = (self.cause, Instant::now()) else { return };
        if let Some(ended) = self.running.take_if(|running| now >= running.started.now + PROFILE_TIME) {
            self.take_profile(processes, ended, cause);
        }
        let is_due = self.running.is_none() && self.next_measurement.is_none_or(|next| next <= now);
        if is_due
            && let Some(pid) = self.suspect(processes, cause, now)
            && let Some(process) = processes.get_mut(pid)
        {
            let (id, thread) = busiest_thread(pid, cause);
            match Profile::start(id, cause.has_traps(), PROFILE_BYTES) {
                Ok(profile) => {
                    self.running = Some(RunningProfile { pid, started: process.times_of(&thread), thread, profile })
                }
                Err(error) => {
                    log::debug!("pid {pid} cannot be profiled: {error}");
                    self.busiest = Busiest::default();
                }
            }
        }
    }

    /// The pid to profile now.
    fn suspect(&mut self, processes: &mut ProcessTable, cause: Cause, now: Instant) -> Option<u32> {
        if self.busiest.blocks_per_second * self.cost_of_block < SUSPECT_SHARE {
            self.slowdowns.clear();
            return None;
        }
        if !cause.has_traps() {
            return Some(self.busiest.pid);
        }
        let time = Some(now - self.last_system_time).filter(|&time| time >= SYSTEM_TIME_EVERY)?;
        self.last_system_time = now;
        let (pid, millis) = processes.with_most(TracedProcess::take_system_time)?;
        (Duration::from_millis(millis).div_duration_f64(time) >= SUSPECT_SYSTEM_SHARE).then_some(pid)
    }

    fn take_profile(&mut self, processes: &mut ProcessTable, ended: RunningProfile, cause: Cause) {
        let Some(process) = processes.get_mut(ended.pid) else { return };
        let is_starting_up = process.has_many_sites_since(&ended.started);
        let shares = process.shares(
            &ended.profile.samples(),
            [ended.started, process.times_of(&ended.thread)],
            cause.has_traps(),
        );
        log::debug!("pid {} is {:.2} times as slow: {shares:.3?}", ended.pid, shares.slowdown(cause.has_traps()));
        // MPI's start says nothing of the job.
        self.slowdowns.extend((!process.is_starting_mpi()).then(|| shares.slowdown(cause.has_traps())));
        let Some(times) = conclude(&self.slowdowns, is_starting_up) else { return };
        self.slowdowns.clear();
        let (most, least) = cause.cost_of_block();
        self.cost_of_block = (shares.tracing / self.busiest.blocks_per_second).max(least).min(most);
        if times > WORTH_A_LINE && self.next_measurement.is_none() && self.voice.may_speak() {
            let (times, remedy) = (units::times_as_slow(times), cause.remedy());
            crate::say(format_args!("warning: tracing now makes the job {times}. {remedy}"));
        }
        if times > WORTH_A_LINE || self.next_measurement.is_some() {
            process.record_slowdown(times);
            self.next_measurement = Some(Instant::now() + self.started.elapsed() / 2);
        }
    }
}

/// The thread that probably allocates most, with its id. Threads that spin take as much time as the main one, so that wins
/// unless another has twice as much.
fn busiest_thread(pid: u32, cause: Cause) -> (u32, Proc) {
    let process = Proc::of(pid);
    let millis = |id: &u32| {
        let time = process.thread(*id).cpu_time().unwrap_or_default();
        let millis = time.system_millis + if cause.has_traps() { 0 } else { time.user_millis };
        if *id == pid { 2 * millis + 1 } else { millis }
    };
    match process.threads().into_iter().filter(|_| procfs::is_ours()).max_by_key(millis) {
        Some(id) => (id, process.thread(id)),
        None => (pid, process),
    }
}

/// Keeps a job that has a tracer for each rank from getting a line from each.
struct Voice {
    job: u32,
    rank: Option<u32>,
    /// A name on this host that only one can have.
    claim: Option<UnixDatagram>,
}

impl Voice {
    /// The master and one worker stand for all. Of two on one host, the first speaks.
    fn may_speak(&mut self) -> bool {
        let Some(rank) = self.rank else { return true };
        let name =
            SocketAddr::from_abstract_name(format!("leakrank-slowdown-{:08x}", self.job)).ok().filter(|_| rank <= 1);
        self.claim = name.and_then(|name| UnixDatagram::bind_addr(&name).ok());
        self.claim.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slowdown_is_told_once_it_has_settled_or_has_lasted() {
        let in_loop = |slowdowns| conclude(slowdowns, false);
        assert_eq!([&[5.0, 5.0][..], &[5.0; 4]].map(|slowdowns| conclude(slowdowns, true)), [None, Some(5.0)]);
        assert_eq!([&[][..], &[2.2], &[2.2, 20.0]].map(in_loop), [None; 3]);
        assert_eq!([&[1.5][..], &[2.2, 20.0, 22.0], &[3.0, 9.0, 3.0, 9.0]].map(in_loop), [1.5, 21.0, 9.0].map(Some));
    }
}
