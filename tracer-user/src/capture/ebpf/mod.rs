//! The eBPF engine: uprobes on the allocator, and the ledger in kernel maps.

mod follow;
mod headless;
mod links;
mod load;
pub mod ptrace;
mod sites;
mod sys;
mod tables;
mod tiers;
mod unwind;

use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use foldhash::{HashMap, HashSet};
use tracer_common::arch::Module;
use tracer_common::event::{Event, Kind};
use tracer_common::probe::op;

use self::links::{Attached, Closer};
use self::load::{Linker, Loaded};
use self::ptrace::Follower;
use self::sites::EVENTS_BETWEEN_CHECKS;
use self::tables::{Tables, module_key};
use super::engine::Engine;
use super::job::Job;
use super::options::Options;
use super::traced::Counters;
use crate::recording::{Ending, Topic};

/// What to do when probes are not allowed.
pub const REMEDY: &str =
    "For eBPF, run as root (sudo leakrank ...) or see `leakrank doctor` for the capabilities to ask for";

/// The ring's size for a tracer of one rank. A tracer of a whole job has twice as much.
const RING_BYTES: u64 = 2 << 20;

/// One program's probes.
#[derive(Default)]
struct Probed {
    tag: u64,
    /// By the module's index.
    attached: HashMap<usize, Attached>,
    /// The inodes of probed objects that it has unloaded. Their links may still be closing.
    unloaded: HashSet<u64>,
    /// How many of its hold signals have been seen.
    holds_seen: u64,
    /// Its main thread has ended, or is about to, and others may go on.
    is_headless: bool,
}

impl Probed {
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
    probed: HashMap<u32, Probed>,
    pid_of_tag: HashMap<u64, u32>,
    closer: Closer,
    /// What one probe costs here.
    pub probe_nanos: u32,
}

impl Ebpf {
    pub fn load(options: &Options, is_one_rank: bool) -> Result<Self> {
        let ring_bytes = options.buffer.unwrap_or(if is_one_rank { RING_BYTES } else { 2 * RING_BYTES });
        let ring_bytes = ring_bytes.clamp(4096, 1 << 30).next_power_of_two() as u32;
        let loaded = Loaded::new(ring_bytes, options.verbose)?;
        let tables = Tables::new(&loaded, options, ring_bytes)?;
        let attempt = |multi| -> Result<_> {
            let linker = loaded.program(multi, options.empty_probes.is_some())?;
            linker.try_out(&tables.trial).map(|trial| (linker, trial))
        };
        let (linker, (trial, probe_nanos)) = attempt(!options.legacy_links).or_else(|error| {
            log::debug!("no uprobe-multi links: {error:#}");
            attempt(false)
        })?;
        let mut closer = Closer::default();
        closer.close(trial);
        Ok(Self {
            logger: options.verbose.then(|| linker.logger()).flatten(),
            linker,
            tables,
            ring: loaded.ring()?,
            follower: None,
            roots: Vec::new(),
            started: Instant::now(),
            probed: HashMap::default(),
            pid_of_tag: HashMap::default(),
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
    fn begin(&mut self, job: &mut Job, pid: u32, attached: bool) {
        self.close(job, pid);
        let (tables, mut tag) = (&mut self.tables, 0);
        let open = |_: &Options| -> Result<Counters, String> {
            let counters =
                tables.open().ok_or("one tracer follows 4,095 processes at most. Start one for each rank")?;
            counters.holds.set((!attached).into());
            tag = counters.tag.get();
            Ok(Rc::new(counters))
        };
        if job.begin(pid, attached, open) {
            self.probed.insert(pid, Probed { tag, ..Probed::default() });
            self.pid_of_tag.insert(tag, pid);
            self.tables.make_room();
            follow::warn_of_seccomp(job, pid);
            self.refresh(job, pid, attached);
        }
    }

    /// Gives the probes the rows of each new object, and attaches to its functions.
    fn refresh(&mut self, job: &mut Job, pid: u32, is_running: bool) {
        let Some(((traced, changes, plans, options), probed)) = job.refresh(pid).zip(self.probed.get_mut(&pid)) else {
            return;
        };
        let Some(counters) = traced.counters.clone() else { return };
        for index in &changes.removed {
            self.tables.modules.remove(&module_key(probed.tag, *index));
            if let Some(attached) = probed.attached.remove(index) {
                probed.unloaded.insert(attached.inode);
                self.closer.close(attached.links);
            }
        }
        let added: Vec<_> =
            changes.added.iter().filter_map(|&index| Some((index, traced.modules.0[index].clone()?))).collect();
        for (index, loaded) in &added {
            let entry = Module::default();
            loaded.publish(&entry, self.tables.rows.place(&loaded.object));
            _ = self.tables.modules.set(&module_key(probed.tag, *index), &entry);
        }
        counters.modules.set(counters.modules.get().max(traced.modules.0.len() as u64));
        for ((index, loaded), plan) in added.iter().zip(&plans) {
            traced.progress.in_mpi |= is_running && plan.is_mpi;
            let targets = traced.targets(loaded, plan, options.iteration.is_some());
            if !targets.is_empty() {
                // Links that are still open fire in the file's new mapping too, and each call would count twice.
                if probed.unloaded.remove(&loaded.inode) {
                    self.closer.wait();
                }
                let request = links::Request {
                    pid,
                    process: &traced.process,
                    tag: probed.tag,
                    loaded,
                    empty: options.empty_probes,
                };
                match links::attach(&self.linker, &request, &targets, probed.attached.entry(*index).or_default()) {
                    // Whoever overwrites the functions that map memory calls `syscall`, which is traced too.
                    Ok(skipped) => skipped
                        .iter()
                        .filter(|target| ![op::MAP, op::NOTICE].contains(&target.probe.op()))
                        .for_each(|target| {
                            traced.note(
                                Topic::Gap,
                                format!("{} was not traced, because the program has overwritten it", target.name),
                            );
                        }),
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => traced
                        .note(Topic::Gap, format!("probes could not be attached to {}: {error}", loaded.object.path)),
                }
                if traced.process.is_headless() {
                    traced.note(
                        Topic::Gap,
                        format!(
                            "{} was loaded after the main thread had ended, when probes can no longer be added",
                            loaded.object.path
                        ),
                    );
                }
            }
            loaded.object.release_pages();
        }
    }

    fn drain(&mut self, job: &mut Job) {
        let mut loaded = Vec::new();
        // The limit keeps a flood of events from starving the processes that are being held.
        for count in 1..=1 << 18 {
            let Some(item) = self.ring.next() else { break };
            let Some(bytes) = item.first_chunk::<{ size_of::<Event>() }>() else { continue };
            // SAFETY: there are enough bytes, and any are valid for an event.
            let event = unsafe { bytes.as_ptr().cast::<Event>().read_unaligned() };
            drop(item);
            let Some((kind, &pid)) = Kind::from_code(event.kind).zip(self.pid_of_tag.get(&event.ledger)) else {
                continue;
            };
            match kind {
                Kind::Site => self.tables.sites.add(event.site, pid),
                Kind::Loaded if !loaded.contains(&pid) => loaded.push(pid),
                // Detaching now spares the job the traps of its last frees, and hides the wait for the kernel.
                Kind::Closed => self.closer.close(self.probed.get_mut(&pid).into_iter().flat_map(Probed::take_links)),
                _ => {}
            }
            if let Some(traced) = job.processes.get_mut(&pid) {
                traced.event(kind, &event);
            }
            if count % EVENTS_BETWEEN_CHECKS == 0 {
                self.tables.make_room();
            }
        }
        self.tables.make_room();
        loaded.into_iter().for_each(|pid| self.libraries_changed(job, pid));
    }

    /// Takes the last counters of the program in `pid`, and frees all that it had in the kernel.
    fn close(&mut self, job: &mut Job, pid: u32) {
        let Some(mut probed) = self.probed.remove(&pid) else { return };
        self.tables.close(probed.tag);
        self.closer.close(probed.take_links());
        self.drain(job);
        self.pid_of_tag.remove(&probed.tag);
        let Some(traced) = job.processes.get_mut(&pid) else { return };
        traced.begin_survey(true);
        let peak = traced.heap_peak();
        self.tables.sites.bury(traced.books.keys(), |key, tally| {
            traced.books.update_heap(key, tally, peak);
            self.tables.dead_blocks = self.tables.dead_blocks.saturating_add(tally.live_blocks());
        });
    }
}

impl Engine for Ebpf {
    fn descriptor(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    fn service(&mut self, job: &mut Job) {
        self.drain(job);
        self.release_if_due(job);
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }

    fn stopped(&mut self, job: &mut Job, thread: u32, status: i32) -> bool {
        self.follow(job, thread, status)
    }

    fn survey(&mut self, job: &mut Job) {
        self.tables.sites.survey(&self.tables.control.touched, |pid, key, tally| {
            if let Some(traced) = job.processes.get_mut(&pid) {
                traced.books.update_heap(key, tally, traced.heap_peak());
            }
        });
        self.look_for_headless(job);
        self.look_for_newcomers(job);
    }

    fn end(&mut self, job: &mut Job, pid: u32, ending: Ending) {
        self.follower.iter_mut().for_each(|follower| follower.forget(pid));
        if ending == Ending::Left {
            self.look_for_headless(job);
        }
        self.roots.retain(|&root| root != pid);
        self.close(job, pid);
        job.end(pid, ending);
    }
}
