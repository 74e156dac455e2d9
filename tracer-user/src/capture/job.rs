//! The processes that one tracer follows, whichever engine it uses.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd as _, RawFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use tracer_common::clock::TICK_MILLIS;

use super::launchers;
use super::memory::Sampler;
use super::modules::{Changes, Objects};
use super::options::Options;
use super::plan::{Plan, Plans};
use super::privilege::Caller;
use super::procfs::{self, PidFd, Proc};
use super::traced::{Counters, Traced};
use super::writer::{News, ProgramId, WriterThread};
use crate::recording::{Clock, Ending, Header, Identity, Topic, Tracer, Update};

/// With every process on the function clock, events and memory are still looked at this often.
const IDLE_TICKS: u64 = 10;

pub struct Job {
    pub options: Options,
    pub processes: HashMap<u32, Traced>,
    /// What all the processes' identities have in common.
    template: Identity,
    tracer: Tracer,
    caller: Caller,
    objects: Objects,
    plans: Plans,
    programs: u64,
    programs_ticked: u64,
    sampler: Sampler,
    writer: WriterThread,
    /// Processes whose end no wait status will tell of.
    watched: HashMap<u32, PidFd>,
    exits: Epoll,
}

impl Job {
    pub fn new(options: Options, template: Identity, caller: Caller, writer: WriterThread) -> io::Result<Self> {
        Ok(Self {
            options,
            processes: HashMap::new(),
            template,
            caller,
            objects: Objects::default(),
            plans: Plans::default(),
            programs: 0,
            programs_ticked: 0,
            sampler: Sampler::start(writer.outbox.clone())?,
            writer,
            tracer: Tracer(crate::random()),
            watched: HashMap::new(),
            exits: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        })
    }

    /// Starts the books of the program that `pid` now runs, in place of any that it ran before. `open` makes its
    /// ledger, unless it is a launcher. Returns whether it has one.
    pub fn begin(&mut self, pid: u32, attached: bool, open: impl FnOnce(&Options) -> Result<Counters, String>) -> bool {
        let process = Proc::of(pid);
        let executable = process.executable().unwrap_or_else(|| process.text("comm").trim().to_owned());
        let is_launcher = !self.options.trace_launchers && launchers::is_launcher(&executable);
        let is_ours = self.caller.may_trace(&process);
        let identity = Identity {
            pid,
            started: procfs::uptime(),
            executable: executable.clone(),
            rank: if is_ours { launchers::rank(&process.living().environment()) } else { None },
            is_launcher,
            attached,
            ..self.template.clone()
        };
        let header = Header {
            writer: Some(env!("CARGO_PKG_VERSION").to_owned()),
            architecture: std::env::consts::ARCH.to_owned(),
            clock: Clock {
                tick_micros: TICK_MILLIS as u32 * 1000,
                exact_steps: tracer_common::clock::EXACT_STEPS as u32,
            },
            max_depth: tracer_common::arch::MAX_DEPTH as u32,
            tracer: self.tracer,
            parent_pid: process.parent().filter(|_| procfs::is_ours()).map(|(pid, _)| pid),
        };
        log::debug!("pid {pid} runs {executable}");
        self.programs += 1;
        let every = self.options.iteration.as_ref().map_or(1, |iteration| iteration.every);
        let mut traced = Traced::new(ProgramId(self.programs), process, executable, every);
        if !is_launcher {
            match if is_ours { open(&self.options) } else { Err("it belongs to another user".to_owned()) } {
                Ok(counters) => {
                    counters.every.set(every);
                    traced.counters = Some(counters);
                }
                Err(reason) => traced.note(Topic::Gap, format!("{} was not traced: {reason}", traced.executable)),
            }
        }
        let has_ledger = traced.counters.is_some();
        let replaces = self.processes.insert(pid, traced).map(|old| old.serial);
        self.writer.outbox.begin(ProgramId(self.programs), replaces, header, identity);
        has_ledger
    }

    /// Looks at which objects `pid` has loaded now, and plans what to trace in each new one.
    pub fn refresh(&mut self, pid: u32) -> Option<(&mut Traced, Changes, Vec<Rc<Plan>>, &Options)> {
        let traced = self.processes.get_mut(&pid).filter(|traced| traced.counters.is_some())?;
        let changes = traced.modules.refresh(&traced.process, &traced.executable, &mut self.objects);
        self.objects.fresh.drain(..).for_each(|object| self.writer.outbox.add_object(object));
        let added = changes.added.iter().filter_map(|&index| traced.modules.0[index].as_ref());
        let plans = added.map(|loaded| self.plans.of(&loaded.object, &self.options)).collect();
        if let Some(counters) =
            traced.counters.as_ref().filter(|counters| !changes.removed.is_empty() || counters.salt.get() == 0)
        {
            counters.salt.set(crate::random());
        }
        Some((traced, changes, plans, &self.options))
    }

    /// Asks to be told, through [`Job::ended`], when `pid` ends.
    pub fn watch(&mut self, pid: u32) {
        if !self.watched.contains_key(&pid)
            && let Ok(handle) = PidFd::open(pid)
            && self.exits.add(&handle.0, EpollEvent::new(EpollFlags::EPOLLIN, pid.into())).is_ok()
        {
            self.watched.insert(pid, handle);
        }
    }

    /// Becomes readable when a watched process ends.
    pub fn exit_descriptor(&self) -> RawFd {
        self.exits.0.as_raw_fd()
    }

    /// A watched process that has ended.
    pub fn ended(&mut self) -> Option<(u32, Ending)> {
        let mut event = [EpollEvent::empty()];
        self.exits.wait(&mut event, 0u8).ok().filter(|&count| count == 1)?;
        let pid = event[0].data() as u32;
        let handle = self.watched.remove(&pid)?;
        _ = self.exits.delete(&handle.0);
        Some((pid, handle.ending(&Proc::of(pid))))
    }

    /// Whether a program has begun since the last tick, whose clock cannot wait for the next.
    pub fn has_newcomer(&self) -> bool {
        self.programs_ticked != self.programs
    }

    /// Advances the clocks and reads memory if that is due. Returns how long until it should be called again.
    pub fn tick(&mut self) -> Duration {
        let now = Instant::now();
        let ticks = self.processes.values_mut().filter_map(|traced| traced.tick(now)).min();
        self.programs_ticked = self.programs;
        if !self.processes.is_empty()
            && self.sampler.is_due(now, self.processes.values().any(Traced::wants_last_sample))
        {
            self.sampler.request(self.processes.values_mut().filter_map(Traced::sample).collect());
        }
        Duration::from_millis(ticks.unwrap_or(IDLE_TICKS).min(IDLE_TICKS) * TICK_MILLIS)
    }

    /// Brings every file up to date.
    pub fn flush(&mut self) {
        for traced in self.processes.values_mut() {
            traced.read_peak_rss();
            self.writer.outbox.write(traced.serial, traced.flush(false));
        }
    }

    /// Finishes the file of `pid`, whose last counters the engine has read.
    pub fn end(&mut self, pid: u32, ending: Ending) {
        let Some(mut traced) = self.processes.remove(&pid) else { return };
        log::debug!("pid {pid} ends: {ending:?}");
        traced.note_what_is_missing(self.template.iteration_function.as_deref());
        if ending == Ending::Left {
            traced.read_peak_rss();
        }
        let mut entries = traced.flush(true);
        entries.push(News::Update(Update::End(ending)));
        self.writer.outbox.write(traced.serial, entries);
    }

    /// Waits until all is written. Returns how many programs were seen, and what could not be written.
    pub fn finish(self) -> (u64, Option<io::Error>) {
        drop(self.sampler);
        (self.programs, self.writer.finish())
    }
}
