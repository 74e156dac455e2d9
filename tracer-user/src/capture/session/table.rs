//! The processes that one tracer follows, whichever engine it uses.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tracer_common::clock::TICK_MILLIS;
use tracer_common::events::Message;
use tracer_common::tally::Tally;

use super::identity::{Identifier, Newcomer};
use super::sampler::{self, Sampler};
use crate::capture::engine::Processes;
use crate::capture::objects::Objects;
use crate::capture::options::Options;
use crate::capture::os::Proc;
use crate::capture::os::exits::ExitWatch;
use crate::capture::plan::Plans;
use crate::capture::process::{LibraryChanges, NO_ROOM, TracedProcess};
use crate::capture::room::{Room, Use};
use crate::capture::scan::Counters;
use crate::capture::writer::{Outbox, ProgramId};
use crate::model::{Ending, Note, Topic};

/// With every process on the function clock, events and memory are still looked at this often.
const IDLE_TICKS: u64 = 10;

/// How many processes there are.
pub struct Company {
    pub all: usize,
    /// Those that have scans to come.
    pub scanned: u32,
    /// Those of them that grow steadily.
    pub growing: u32,
}

pub struct ProcessTable {
    processes: HashMap<u32, TracedProcess>,
    options: Options,
    identifier: Identifier,
    objects: Objects,
    plans: Plans,
    outbox: Outbox,
    room: Arc<Room>,
    /// How many programs have begun.
    pub programs: u64,
    /// One has begun since the last tick, and its clock cannot wait for the next.
    pub has_newcomer: bool,
    pub exits: ExitWatch,
}

impl ProcessTable {
    pub fn new(options: Options, identifier: Identifier, outbox: Outbox, room: Arc<Room>) -> io::Result<Self> {
        Ok(Self {
            processes: HashMap::default(),
            options,
            identifier,
            objects: Objects::new(room.clone()),
            plans: Plans::default(),
            outbox,
            room,
            programs: 0,
            has_newcomer: false,
            exits: ExitWatch::new()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Advances the clocks. Returns how long until it should be called again.
    pub fn tick(&mut self, now: Instant) -> Duration {
        self.has_newcomer = false;
        let ticks = self.processes.values_mut().filter_map(|process| process.tick(now)).fold(IDLE_TICKS, u64::min);
        Duration::from_millis(ticks * TICK_MILLIS)
    }

    /// Has the kernel's accounts of all processes read, if that is due.
    pub fn sample_memory(&mut self, sampler: &Sampler, now: Instant) {
        if !self.is_empty() && sampler.is_due(now, self.processes.values().any(TracedProcess::wants_sample)) {
            let request = |process: &mut TracedProcess| {
                let heap = process.sample_heap()?;
                Some(sampler::Request { program: process.program, proc: process.proc.clone(), heap })
            };
            sampler.request(self.processes.values_mut().filter_map(request).collect());
        }
    }

    /// Must come before the engine's survey.
    pub fn begin_survey(&mut self) {
        self.processes.values_mut().for_each(|process| process.begin_survey(false));
    }

    /// Brings every file up to date.
    pub fn flush(&mut self) {
        for process in self.processes.values_mut() {
            process.read_peak_rss();
            process.flush();
        }
        for number in self.objects.forget_unloaded(self.processes.values().flat_map(TracedProcess::object_numbers)) {
            self.plans.forget(number);
            self.outbox.forget_object(number);
        }
    }

    /// Finishes the file of `pid`, whose last tallies the engine has handed over.
    pub fn end(&mut self, pid: u32, ending: Ending) {
        if let Some(process) = self.processes.remove(&pid) {
            log::debug!("pid {pid} ends: {ending:?}");
            process.finish(ending, &self.options);
        }
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut TracedProcess> {
        self.processes.get_mut(&pid)
    }

    /// The pid of the process for which `take` gives most, and that amount.
    pub fn with_most(&mut self, take: impl Fn(&mut TracedProcess) -> u64) -> Option<(u32, u64)> {
        self.processes.iter_mut().map(|(&pid, process)| (pid, take(process))).max_by_key(|&(_, amount)| amount)
    }

    pub fn company(&self) -> Company {
        let scanned =
            || self.processes.values().map(|process| &process.schedule).filter(|schedule| !schedule.is_over());
        let growing = scanned().filter(|schedule| schedule.grows_steadily()).count() as u32;
        Company { all: self.processes.len(), scanned: scanned().count() as u32, growing }
    }

    /// One whose time for a scan has come, `except` that which has one running.
    pub fn due_for_a_scan(&self, except: Option<u32>) -> Option<u32> {
        self.processes
            .iter()
            .find(|&(&pid, process)| Some(pid) != except && process.is_due_for_a_scan())
            .map(|(&pid, _)| pid)
    }

    /// The time from which it is owed one, and its pid.
    pub fn first_owed_a_scan(&self) -> Option<(Instant, u32)> {
        self.processes.iter().filter_map(|(&pid, process)| Some((process.schedule.owed_from?, pid))).min()
    }

    /// No clock ticks while a thread waits for a scan, and most of the job waits for that thread.
    pub fn stop_clocks_for(&mut self, time: Duration) {
        self.processes.values_mut().for_each(|process| process.stop_clock_for(time));
    }

    pub fn stop_counting(&mut self) {
        self.processes.values_mut().for_each(TracedProcess::stop_counting);
    }

    pub fn with(&mut self, pid: u32, work: impl FnOnce(&mut TracedProcess)) {
        if let Some(process) = self.processes.get_mut(&pid) {
            work(process);
        }
    }
}

impl Processes for ProcessTable {
    fn begin(&mut self, pid: u32, attached: bool, open: &mut dyn FnMut() -> Result<Counters, String>) -> bool {
        let proc = Proc::of(pid);
        let Newcomer { header, identity, is_ours } = self.identifier.identify(pid, &proc, attached);
        log::debug!("pid {pid} runs {}", identity.executable);
        let ledger = if identity.is_launcher {
            Ok(None)
        } else if self.room.is_short_for(Use::Counting) {
            Err(NO_ROOM.to_owned())
        } else if is_ours {
            open().map(Some)
        } else {
            Err("it belongs to another user".to_owned())
        };
        let counters = ledger.clone().unwrap_or_default();
        let has_ledger = counters.is_some();
        counters.iter().for_each(|counters| self.room.add_heap(counters));

        self.programs += 1;
        self.has_newcomer = true;
        let program = ProgramId(self.programs);
        let mut process = TracedProcess::new(
            self.outbox.feed(program),
            pid,
            identity.executable.clone(),
            counters,
            attached,
            &self.options,
        );
        if let Err(reason) = ledger {
            process.note(Topic::Gap, format!("{} was not traced: {reason}", identity.executable));
        }
        let replaces = self.processes.insert(pid, process).map(|old| old.program);
        self.outbox.begin(program, replaces, header, identity);
        has_ledger
    }

    fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    fn executable(&self, pid: u32) -> Option<&str> {
        Some(&self.processes.get(&pid)?.executable)
    }

    fn has_new_program(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(TracedProcess::has_new_program)
    }

    fn watch(&mut self, pid: u32) {
        self.exits.add(pid);
    }

    fn look_at_libraries(&mut self, pid: u32, own_code: Option<u64>) -> Option<LibraryChanges> {
        let process = self.processes.get_mut(&pid)?;
        let changes = process.look_at_libraries(&mut self.objects, &mut self.plans, &self.options, own_code);
        self.objects.fresh.drain(..).for_each(|object| self.outbox.add_object(object));
        changes
    }

    fn assume_in_mpi(&mut self, pid: u32) {
        self.with(pid, TracedProcess::assume_in_mpi);
    }

    fn deliver(&mut self, pid: u32, message: Message) {
        self.with(pid, |process| process.receive(message));
    }

    fn begin_last_survey(&mut self, pid: u32) {
        self.with(pid, |process| process.begin_survey(true));
    }

    fn take_tally(&mut self, pid: u32, site: u64, tally: &Tally) {
        // The tables are then being wiped.
        if !self.room.is_short_for(Use::Counting) {
            self.with(pid, |process| process.take_tally(site, tally));
        }
    }

    fn read_peak_rss(&mut self, pid: u32) {
        self.with(pid, TracedProcess::read_peak_rss);
    }

    fn note(&mut self, pid: u32, topic: Topic, text: String) {
        self.with(pid, |process| process.note(topic, text));
    }

    fn note_on_job(&mut self, note: Note) {
        self.outbox.note_on_job(note);
    }
}
