//! The eBPF engine: uprobes on the allocator, and the ledger in kernel maps.

mod births;
mod closer;
mod doorman;
mod follow;
mod headless;
mod kernel_types;
mod libraries;
mod links;
mod load;
mod mapped;
mod reader;
mod rows;
mod seccomp;
mod sites;
mod syscall;
mod tables;
mod tiers;

use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use foldhash::{HashMap, HashSet};
use tracer_common::events::{Event, Message, Notice, SiteEvent};
use tracer_common::tally::Process;
use zerocopy::FromBytes as _;

use self::births::{Births, Holding};
use self::closer::Closer;
use self::doorman::{Doormen, Waiter};
use self::kernel_types::KernelTypes;
use self::libraries::ProbeSet;
use self::links::Attached;
use self::load::{Linker, ProbeObject};
use self::mapped::Mapped;
pub use self::seccomp::is_kernel_at_risk;
use self::sites::EVENTS_BETWEEN_CHECKS;
use self::tables::Tables;
use super::{Engine, Pause, Processes};
use crate::capture::options::{EmptyProbes, Options};
use crate::capture::os::Proc;
use crate::capture::room::Room;
use crate::capture::scan::Source;
use crate::model::{Ending, Track};

/// What to do when probes are not allowed.
pub const REMEDY: &str =
    "For eBPF, run as root (sudo leakrank ...) or see `leakrank doctor` for the capabilities to ask for";

/// The ring's size for a tracer of one rank. A tracer of a whole job has twice as much.
const RING_BYTES: u64 = 2 << 20;

/// One program's probes.
struct Probed {
    proc: Proc,
    tag: u64,
    counters: Arc<Mapped<Process>>,
    attached: HashMap<ProbeSet, Attached>,
    /// The probes that each module needs, by its index.
    sets: HashMap<usize, ProbeSet>,
    /// The inodes of probed objects that it has unloaded. Their links may still be closing.
    unloaded: HashSet<u64>,
    /// A thread has waited at `_exit` or `MPI_Finalize`.
    has_reached_its_end: bool,
    /// Its last events are being read, and what it has loaded no longer matters.
    is_closing: bool,
}

impl Probed {
    fn new(pid: u32, counters: Arc<Mapped<Process>>) -> Self {
        Self {
            proc: Proc::of(pid),
            tag: counters.tag.get(),
            counters,
            attached: HashMap::default(),
            sets: HashMap::default(),
            unloaded: HashSet::default(),
            has_reached_its_end: false,
            is_closing: false,
        }
    }

    fn take_links(&mut self) -> impl Iterator<Item = OwnedFd> {
        self.attached.drain().flat_map(|(_, attached)| attached.links)
    }
}

/// What the engine is loaded for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To follow a job from its start, and only where nothing in the job can tell.
    RunUnasked,
    /// The same on any kernel, since the user has chosen this engine.
    Run,
    Attach,
}

pub struct Ebpf {
    linker: Linker,
    tables: Tables,
    ring: RingBuf<MapData>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// `None` after an attach.
    births: Option<Births>,
    /// The kernel takes no work from a map that nobody has open.
    _delays: OwnedFd,
    doormen: Doormen,
    /// Processes whose new descendants have to be looked for, since nothing holds them.
    roots: Vec<u32>,
    started: Instant,
    release_after: Option<Duration>,
    empty_probes: Option<EmptyProbes>,
    probed: HashMap<u32, Probed>,
    pid_of_tag: HashMap<u64, u32>,
    /// Threads that wait for a scan, in the order in which they came.
    paused: Vec<(Pause, Waiter)>,
    closer: Closer,
    /// What one probe costs here.
    pub probe_nanos: u32,
}

impl Ebpf {
    pub fn load(options: &Options, is_one_rank: bool, purpose: Purpose, room: Arc<Room>) -> Result<Self> {
        ensure!(
            purpose != Purpose::RunUnasked || room.is_ample_for_kernel(),
            "less than 2 GiB of memory is free, and the kernel is slow to give back what eBPF takes"
        );
        let ring_bytes = options.buffer.unwrap_or(if is_one_rank { RING_BYTES } else { 2 * RING_BYTES });
        let ring_bytes = ring_bytes.clamp(4096, 1 << 30).next_power_of_two() as u32;
        let probes = ProbeObject::new(ring_bytes, options.verbose)?;
        let (tables, types) = (Tables::new(&probes, options, ring_bytes, room)?, KernelTypes::read());
        let knows_pids = types.describe_pids(&tables.control.pids);
        let births =
            (purpose != Purpose::Attach).then(|| Births::attach(&probes, &types, !options.legacy_links)).transpose()?;
        let holding = births.as_ref().map_or(Holding::ByItself, |births| births.holding);
        ensure!(knows_pids || births.is_none(), "this kernel keeps its pids in a way that the eBPF probes do not know");
        if purpose == Purpose::RunUnasked {
            ensure!(!is_kernel_at_risk(), "on this kernel a seccomp filter can kill a job at an eBPF probe");
            ensure!(
                holding == Holding::ByItself,
                "on this kernel eBPF follows a job with ptrace, which the job can notice"
            );
        }
        let task_work = types.schedule_task_work.filter(|_| births.is_some() && holding == Holding::ByItself);
        let attempt = |multi| -> Result<_> {
            let linker = probes.program(multi, options.empty_probes.is_some(), task_work)?;
            linker.try_out(&tables.trial).map(|trial| (linker, trial))
        };
        let (linker, (trial, probe_nanos)) = attempt(!options.legacy_links).or_else(|error| {
            log::debug!("no uprobe-multi links: {error:#}");
            attempt(false)
        })?;
        let doormen = Doormen::start(probes.ring("REQUESTS")?, tables.control.at(0), holding)?;
        let mut closer = Closer::default();
        closer.close(trial);
        Ok(Self {
            logger: options.verbose.then(|| linker.logger()).flatten(),
            linker,
            tables,
            ring: probes.ring("EVENTS")?,
            births,
            _delays: probes.map("DELAYS")?,
            doormen,
            roots: Vec::new(),
            started: Instant::now(),
            release_after: options.release_after,
            empty_probes: options.empty_probes,
            probed: HashMap::default(),
            pid_of_tag: HashMap::default(),
            paused: Vec::new(),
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
            if seccomp::is_at_risk(&Proc::of(pid)) {
                return Err(seccomp::REFUSAL.to_owned());
            }
            let counters =
                self.tables.open().ok_or("one tracer follows 4,095 processes at most. Start one for each rank")?;
            counters.holds.set((!attached).into());
            let counters = Arc::new(counters);
            self.pid_of_tag.insert(counters.tag.get(), pid);
            self.probed.insert(pid, Probed::new(pid, counters.clone()));
            Ok(counters)
        });
        if has_ledger {
            self.tables.make_room();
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
                Message::Site(SiteEvent::NewSite(new)) => self.tables.sites.add(new.site, pid),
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
        self.end_pauses(|pause| pause.pid == pid);
        self.drain(processes);
        let Some(probed) = self.probed.remove(&pid) else { return };
        self.pid_of_tag.remove(&probed.tag);
        processes.begin_last_survey(pid);
        self.tables.sites.bury(pid, |key, tally| {
            processes.take_tally(pid, key, tally);
            self.tables.dead_blocks = self.tables.dead_blocks.saturating_add(tally.live_blocks());
        });
    }
}

impl Drop for Ebpf {
    fn drop(&mut self) {
        self.end_pauses(|_| true);
        for probed in self.probed.values_mut() {
            probed.counters.closed.set(1);
            probed.counters.holds.set(0);
            self.closer.close(probed.take_links());
        }
    }
}

impl Engine for Ebpf {
    /// MPI libraries save and restore the start of `mmap`, where a probe would be. And with the older kind of link, each
    /// probe takes a tenth of a second to remove.
    fn default_tracks(&self) -> &'static [Track] {
        if self.linker.multi { &[Track::MpiObjects, Track::Threads] } else { &[] }
    }

    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.ring.as_raw_fd(), self.doormen.descriptor()]
    }

    fn service(&mut self, processes: &mut dyn Processes) {
        self.drain(processes);
        self.serve_waiters(processes);
        self.release_if_due(processes);
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }

    fn survey(&mut self, processes: &mut dyn Processes) {
        self.tables.sites.survey(&self.tables.control.touched, |pid, key, tally| processes.take_tally(pid, key, tally));
        self.probed.keys().for_each(|&pid| self.check_if_headless(processes, pid));
        self.look_for_newcomers(processes);
        self.drop_needless_python_probes();
    }

    /// A new process has asked to wait before its parent's `fork` returns.
    fn expects_newcomers(&self) -> bool {
        self.doormen.has_queue()
    }

    fn leave(&mut self, _: &mut dyn Processes) {
        self.births = None;
        for waiter in self.doormen.take_waiters() {
            self.doormen.release(waiter);
        }
    }

    fn pauses(&self) -> Vec<Pause> {
        self.paused.iter().map(|&(pause, _)| pause).collect()
    }

    fn resume(&mut self, pause: Pause) {
        self.end_pauses(|other| other == pause);
    }

    fn source(&self, pid: u32) -> Option<Box<dyn Source>> {
        Some(Box::new(self.tables.reader(self.probed.get(&pid)?.tag)))
    }

    fn end(&mut self, processes: &mut dyn Processes, pid: u32, ending: Ending) {
        match ending {
            Ending::Left => self.check_if_headless(processes, pid),
            _ => self.check_headless_end(processes, pid, ending),
        }
        self.roots.retain(|&root| root != pid);
        self.close(processes, pid);
    }
}
