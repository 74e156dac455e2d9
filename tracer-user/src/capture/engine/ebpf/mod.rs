//! The eBPF engine: uprobes on the allocator, and the ledger in kernel maps.

mod closer;
mod follow;
mod headless;
mod libraries;
mod links;
mod load;
mod mapped;
pub mod ptrace;
mod rows;
mod seccomp;
mod signal_mask;
mod sites;
mod syscall;
mod tables;
mod tiers;
mod waits;

use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use foldhash::{HashMap, HashSet};
use tracer_common::events::{Event, Message, Notice, SiteEvent};
use tracer_common::tally::Process;
use zerocopy::FromBytes as _;

use self::closer::Closer;
use self::libraries::ProbeSet;
use self::links::Attached;
use self::load::{Linker, ProbeObject};
use self::mapped::Mapped;
use self::ptrace::Follower;
use self::sites::EVENTS_BETWEEN_CHECKS;
use self::tables::Tables;
use super::{Engine, Pause, Processes};
use crate::capture::options::{EmptyProbes, Options};
use crate::capture::os::Proc;
use crate::capture::scan::{self, Deadline, Memory};
use crate::recording::{Ending, Skipped, Topic, Track};

/// What to do when probes are not allowed.
pub const REMEDY: &str =
    "For eBPF, run as root (sudo leakrank ...) or see `leakrank doctor` for the capabilities to ask for";

/// The ring's size for a tracer of one rank. A tracer of a whole job has twice as much.
const RING_BYTES: u64 = 2 << 20;

/// One program's probes.
struct Probed {
    proc: Proc,
    tag: u64,
    counters: Rc<Mapped<Process>>,
    /// The keys of its sites.
    sites: Vec<u64>,
    attached: HashMap<ProbeSet, Attached>,
    /// The probes that each module needs, by its index.
    sets: HashMap<usize, ProbeSet>,
    /// How many of its unheld changes of libraries have been dealt with.
    unheld_loads_seen: u64,
    /// The inodes of probed objects that it has unloaded. Their links may still be closing.
    unloaded: HashSet<u64>,
    /// How many of its hold signals have been seen.
    holds_seen: u64,
    /// Its main thread has ended, or is about to, and others may go on.
    is_headless: bool,
    /// Its last events are being read, and what it has loaded no longer matters.
    is_closing: bool,
}

impl Probed {
    fn new(pid: u32, counters: Rc<Mapped<Process>>) -> Self {
        Self {
            proc: Proc::of(pid),
            tag: counters.tag.get(),
            counters,
            sites: Vec::new(),
            attached: HashMap::default(),
            sets: HashMap::default(),
            unheld_loads_seen: 0,
            unloaded: HashSet::default(),
            holds_seen: 0,
            is_headless: false,
            is_closing: false,
        }
    }

    fn take_links(&mut self) -> impl Iterator<Item = OwnedFd> {
        self.attached.drain().flat_map(|(_, attached)| attached.links)
    }
}

pub struct Ebpf {
    linker: Linker,
    tables: Tables,
    ring: RingBuf<MapData>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// `None` after an attach.
    follower: Option<Follower>,
    /// Processes whose new descendants have to be looked for, since nothing holds them.
    roots: Vec<u32>,
    started: Instant,
    release_after: Option<Duration>,
    empty_probes: Option<EmptyProbes>,
    probed: HashMap<u32, Probed>,
    pid_of_tag: HashMap<u64, u32>,
    /// Threads that wait for a scan, in the order in which they came.
    pauses: Vec<Pause>,
    closer: Closer,
    /// What one probe costs here.
    pub probe_nanos: u32,
}

impl Ebpf {
    pub fn load(options: &Options, is_one_rank: bool) -> Result<Self> {
        let ring_bytes = options.buffer.unwrap_or(if is_one_rank { RING_BYTES } else { 2 * RING_BYTES });
        let ring_bytes = ring_bytes.clamp(4096, 1 << 30).next_power_of_two() as u32;
        let probes = ProbeObject::new(ring_bytes, options.verbose)?;
        let tables = Tables::new(&probes, options, ring_bytes)?;
        let attempt = |multi| -> Result<_> {
            let linker = probes.program(multi, options.empty_probes.is_some())?;
            linker.try_out(&tables.trial).map(|trial| (linker, trial))
        };
        let (linker, (trial, probe_nanos)) = attempt(!options.legacy_links).or_else(|error| {
            log::debug!("no uprobe-multi links: {error:#}");
            attempt(false)
        })?;
        signal_mask::find(&tables.control, &tables.trial)?;
        let mut closer = Closer::default();
        closer.close(trial);
        Ok(Self {
            logger: options.verbose.then(|| linker.logger()).flatten(),
            linker,
            tables,
            ring: probes.ring()?,
            follower: None,
            roots: Vec::new(),
            started: Instant::now(),
            release_after: options.release_after,
            empty_probes: options.empty_probes,
            probed: HashMap::default(),
            pid_of_tag: HashMap::default(),
            pauses: Vec::new(),
            closer,
            probe_nanos,
        })
    }

    /// Tries to attach to `child`, a copy of this process, and says how that went.
    pub fn try_on(&self, child: u32) -> Result<String> {
        self.linker.link_trial(child)?;
        let way = if self.linker.multi { "uprobe-multi links" } else { "perf events, which are slow to detach" };
        Ok(format!(
            "they load, attach to a child through {way}, and cost {:.1} µs a hit",
            f64::from(self.probe_nanos) / 1e3
        ))
    }

    /// Starts on the program that `pid` now runs.
    fn begin(&mut self, processes: &mut dyn Processes, pid: u32, attached: bool) {
        self.close(processes, pid);
        let has_ledger = processes.begin(pid, attached, &mut || {
            let counters =
                self.tables.open().ok_or("one tracer follows 4,095 processes at most. Start one for each rank")?;
            counters.holds.set((!attached).into());
            let counters = Rc::new(counters);
            self.pid_of_tag.insert(counters.tag.get(), pid);
            self.probed.insert(pid, Probed::new(pid, counters.clone()));
            Ok(counters)
        });
        if has_ledger {
            self.tables.make_room();
            if seccomp::is_at_risk(&self.probed[&pid].proc) {
                crate::say(format_args!("warning: {}", seccomp::WARNING));
                processes.note(pid, Topic::Advice, seccomp::WARNING.to_owned());
            }
            self.refresh(processes, pid, attached);
        }
    }

    fn drain(&mut self, processes: &mut dyn Processes) {
        /// Keeps a flood of events from starving the processes that are being held.
        const MOST_EVENTS: u64 = 1 << 18;
        let mut with_new_libraries = Vec::new();
        for count in 1..=MOST_EVENTS {
            let Some(event) = self.ring.next().map(|item| Event::read_from_bytes(&item).ok()) else { break };
            let Some(event) = event else { continue };
            let (Some(message), Some(&pid)) = (event.message(), self.pid_of_tag.get(&event.ledger.into())) else {
                continue;
            };
            let Some(probed) = self.probed.get_mut(&pid) else { continue };
            match message {
                Message::Site(SiteEvent::NewSite(new)) => {
                    self.tables.sites.add(new.site, pid);
                    probed.sites.push(new.site);
                }
                Message::Notice(Notice::LibrariesChanged(_)) if !with_new_libraries.contains(&pid) => {
                    with_new_libraries.push(pid);
                }
                // Detaching now spares the job the traps of its last frees, and hides the wait for the kernel.
                Message::Notice(Notice::WindowClosed(_)) => self.closer.close(probed.take_links()),
                _ => {}
            }
            processes.deliver(pid, message);
            if count % EVENTS_BETWEEN_CHECKS == 0 {
                self.tables.make_room();
            }
        }
        self.tables.make_room();
        with_new_libraries.into_iter().for_each(|pid| self.libraries_changed(processes, pid));
    }

    /// Hands over the last tallies of the program in `pid`, and frees all that it had in the kernel.
    fn close(&mut self, processes: &mut dyn Processes, pid: u32) {
        let Some(probed) = self.probed.get_mut(&pid) else { return };
        probed.is_closing = true;
        self.tables.close(probed.tag);
        self.closer.close(probed.take_links());
        self.drain(processes);
        let Some(probed) = self.probed.remove(&pid) else { return };
        self.pid_of_tag.remove(&probed.tag);
        processes.begin_last_survey(pid);
        self.tables.sites.bury(probed.sites, |key, tally| {
            processes.take_tally(pid, key, tally);
            self.tables.dead_blocks = self.tables.dead_blocks.saturating_add(tally.live_blocks());
        });
    }
}

impl Engine for Ebpf {
    /// MPI libraries save and restore the start of `mmap`, where a probe would be. And with the older kind of link, each
    /// probe takes a tenth of a second to remove.
    fn default_tracks(&self) -> &'static [Track] {
        if self.linker.multi { &[Track::MpiObjects, Track::Threads] } else { &[] }
    }

    fn descriptor(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    fn service(&mut self, processes: &mut dyn Processes) {
        self.drain(processes);
        self.release_if_due(processes);
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }

    fn stopped(&mut self, processes: &mut dyn Processes, thread: u32, status: i32) -> bool {
        self.follow(processes, thread, status)
    }

    fn survey(&mut self, processes: &mut dyn Processes) {
        self.tables.sites.survey(&self.tables.control.touched, |pid, key, tally| processes.take_tally(pid, key, tally));
        self.look_for_headless(processes);
        self.look_for_newcomers(processes);
        self.review_pauses(processes);
        self.drop_needless_python_probes();
    }

    /// A new process is held until it has begun, and its parent until the tracer has heard of the fork.
    fn expects_newcomers(&self) -> bool {
        self.follower.as_ref().is_some_and(Follower::expects_a_child)
    }

    fn leave(&mut self, _: &mut dyn Processes) {}

    fn pause(&self) -> Option<Pause> {
        self.pauses.first().copied()
    }

    fn resume(&mut self, pid: u32) {
        self.end_pause(pid);
    }

    fn blocks(
        &self,
        pid: u32,
        _: &Memory,
        deadline: Deadline,
        number: &mut dyn FnMut(u64) -> u32,
    ) -> Result<scan::Ledger, Skipped> {
        let counters = &self.probed.get(&pid).ok_or(Skipped::Busy)?.counters;
        Ok(scan::Ledger { blocks: self.tables.blocks_of(counters, deadline, number)?, ..scan::Ledger::default() })
    }

    fn end(&mut self, processes: &mut dyn Processes, pid: u32, ending: Ending) {
        self.follower.iter_mut().for_each(|follower| follower.forget(pid));
        if ending == Ending::Left {
            self.look_for_headless(processes);
        }
        self.roots.retain(|&root| root != pid);
        self.close(processes, pid);
    }
}
