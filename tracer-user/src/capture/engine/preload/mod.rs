//! The supervisor of the preload engine: gives each process its ledger, its list of objects and its hooks.

mod bell;
mod hooks;
mod ledger;
mod library;
mod newcomers;
mod reader;
mod requirements;
mod shared;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, IoSlice, Read as _};
use std::os::fd::{AsRawFd as _, RawFd};
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use nix::unistd::getuid;
use tracer_common::lobby::{Hello, SOCKET_VARIABLE};
use tracer_common::pause::Point;
use tracer_common::preload::GAVE_UP_FOR_A_FILTER;
use tracer_common::word::Word;
use zerocopy::IntoBytes as _;

use self::bell::{Listener, announce, wake};
use self::hooks::Hooks;
use self::ledger::Ledger;
use self::newcomers::{Newcomers, WHY_NOT_TRACED};
use self::reader::Reader;
pub use self::requirements::check;
use super::{Engine, Pause, Processes};
use crate::capture::options::Options;
use crate::capture::os::{Bell, Proc, descriptors};
use crate::capture::room::{Room, Use};
use crate::capture::scan::Source;
use crate::model::{Ending, Note, Topic, Track};

/// A process that has been given a ledger.
struct Served {
    proc: Proc,
    ledger: Arc<Ledger>,
    hooks: Hooks,
    /// It is a forked child that has yet to be given its first list of objects, which are hooked already.
    inherits_hooks: bool,
}

pub struct Preload {
    /// `None` once the descriptors have run out. Callers are then turned away, and not kept waiting.
    listener: Option<UnixListener>,
    /// Connections whose greeting has yet to arrive.
    waiting: Vec<UnixStream>,
    ready: Epoll,
    /// Readable once a process has rung the bell.
    rung: Arc<Bell>,
    newcomers: Newcomers,
    has_scans: bool,
    served: HashMap<u32, Served>,
    max_sites: Option<u64>,
    sample: u64,
    room: Arc<Room>,
    _bell: Listener,
}

impl Preload {
    /// Returns the variables that the job must be given.
    pub fn start(options: &Options, room: Arc<Room>) -> Result<(Self, Vec<OsString>)> {
        let library = library::install().context(
            "the preload library cannot be put anywhere that programs may run from. Set TMPDIR to such a place",
        )?;
        let newcomers = Newcomers::new().context("no memory can be shared with the job. Raise `ulimit -f`")?;
        newcomers.lobby.library.set(library.as_os_str().as_encoded_bytes().iter().copied());
        let name = format!("leakrank-{:016x}-{}", crate::random(), newcomers.filters);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let rung = Arc::new(Bell::new()?);
        ready.add(&*rung, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let variables = [
            format!("LD_PRELOAD={}", library.display()),
            format!("{}={name}", SOCKET_VARIABLE.to_string_lossy()),
            "ASAN_OPTIONS=verify_asan_link_order=0".to_owned(),
        ];
        Ok((
            Self {
                listener: Some(listener),
                waiting: Vec::new(),
                ready,
                _bell: Listener::start(newcomers.lobby.clone(), rung.clone())?,
                rung,
                newcomers,
                has_scans: options.why_no_scans().is_none(),
                served: HashMap::new(),
                max_sites: options.max_sites,
                sample: options.sample,
                room,
            },
            variables.map(Into::into).into(),
        ))
    }

    fn accept(&mut self, processes: &mut dyn Processes) {
        while let Some(listener) = &self.listener {
            match listener.accept() {
                Ok((stream, _)) => {
                    let event = EpollEvent::new(EpollFlags::EPOLLIN, 0);
                    if stream.set_nonblocking(true).is_ok() && self.ready.add(&stream, event).is_ok() {
                        self.waiting.push(stream);
                    }
                }
                Err(error) if descriptors::have_run_out(&error) => {
                    self.listener = None;
                    let text = format!("no more processes were taken on: {}", descriptors::explain(&error));
                    processes.note_on_job(Note { topic: Topic::Gap, text });
                }
                Err(_) => return,
            }
        }
    }

    fn answer(&mut self, processes: &mut dyn Processes, stream: &UnixStream, hello: Hello) -> io::Result<()> {
        let peer = getsockopt(stream, PeerCredentials)?;
        if peer.pid() == 0 || (peer.uid() != getuid().as_raw() && !getuid().is_root()) {
            return Ok(());
        }
        let ledger = self.begin(processes, peer.pid() as u32, hello.inherits_hooks != 0);
        self.newcomers.greet(hello.pid);
        let files = [&self.newcomers.file].into_iter().chain(ledger.iter().map(|ledger| &ledger.file));
        let descriptors: Vec<RawFd> = files.map(|file| file.as_raw_fd()).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok(())
    }

    fn wishes_for_memory(&self) -> impl Iterator<Item = &Word> {
        self.served.values().map(|served| &served.ledger.shared().wants_memory).filter(|wish| wish.get() != 0)
    }

    /// If counting has to end, the threads that have asked go on once the engine has gone, and its memory with it.
    fn make_room_for_large_blocks(&self) {
        let wishes: Vec<&Word> = self.wishes_for_memory().collect();
        if !wishes.is_empty() {
            self.room.look(wishes.iter().fold(0, |sum, wish| wish.get().saturating_add(sum)));
        }
        if !self.room.is_short_for(Use::Counting) {
            wishes.into_iter().for_each(|wish| announce(wish, 0));
        }
    }

    fn begin(&mut self, processes: &mut dyn Processes, pid: u32, inherits_hooks: bool) -> Option<Arc<Ledger>> {
        self.served.remove(&pid);
        processes.watch(pid);
        let mut made = None;
        processes.begin(pid, false, &mut || {
            let ledger = Ledger::new(self.max_sites, self.sample)
                .map_err(|error| format!("its ledger could not be made: {}", descriptors::explain(&error)))?;
            let ledger = Arc::new(ledger);
            self.room.add_ballast(&ledger, &Proc::of(pid));
            ledger.shared().signal_changes.set(inherits_hooks.into());
            ledger.holds.set(self.has_scans.into());
            let served =
                Served { proc: Proc::of(pid), ledger: ledger.clone(), hooks: Hooks::default(), inherits_hooks };
            self.served.insert(pid, served);
            made = Some(ledger.clone());
            Ok(ledger)
        });
        made
    }
}

fn write_down(processes: &mut dyn Processes, pid: u32, notes: Vec<Note>) {
    notes.into_iter().for_each(|Note { topic, text }| processes.note(pid, topic, text));
}

impl Served {
    /// Takes the process's events, and gives it what it waits for.
    fn serve(&mut self, processes: &mut dyn Processes, pid: u32) {
        let ledger = self.ledger.clone();
        let shared = ledger.shared();
        let (wants_room, wants_libraries) = (shared.wants_room.get() != 0, shared.wants_libraries.get() != 0);
        ledger.drain(|message| processes.deliver(pid, message));
        if wants_room {
            announce(&shared.wants_room, 0);
        }
        if wants_libraries {
            self.refresh(processes, pid);
            announce(&shared.wants_libraries, 0);
        }
    }

    /// Tells the library of the process's objects, and gives it the hooks for the new ones.
    fn refresh(&mut self, processes: &mut dyn Processes, pid: u32) {
        let shared = self.ledger.shared();
        let Some(changes) = processes.look_at_libraries(pid, Some(shared.gate.get())) else { return };
        write_down(processes, pid, self.hooks.failures(shared));
        self.hooks.clear(shared);
        changes.removed.iter().for_each(|&index| shared.modules[index].end.set(0));
        for module in &changes.added {
            let loaded = &module.loaded;
            let header = loaded.object.mapped_unwind_header().map(|range| loaded.in_process(range));
            loaded.publish(&shared.modules[module.index], header.unwrap_or_default());
            if !self.inherits_hooks && !module.targets.is_empty() {
                write_down(processes, pid, self.hooks.add(shared, &self.proc, module));
            }
            loaded.object.release_pages();
        }
        self.inherits_hooks = false;
        shared.process.modules.set(changes.table_length as u64);
    }

    /// Hands over the events, and the tally of every site.
    fn read(&self, processes: &mut dyn Processes, pid: u32) {
        let sites = self.ledger.site_count();
        self.ledger.drain(|message| processes.deliver(pid, message));
        self.ledger.visit_tallies(sites, |key, tally| processes.take_tally(pid, key, tally));
        let why = match self.ledger.shared().has_given_up.get() {
            0 => None,
            GAVE_UP_FOR_A_FILTER => {
                Some("the job set a seccomp filter that forbids what the library needs. Use --engine ebpf")
            }
            _ => Some("leakrank was stopped or stalled, and the job went on without it"),
        };
        why.into_iter().for_each(|why| processes.note(pid, Topic::Gap, format!("counting ended early: {why}")));
        write_down(processes, pid, self.hooks.failures(self.ledger.shared()));
    }
}

impl Engine for Preload {
    fn default_tracks(&self) -> &'static [Track] {
        &[Track::MpiObjects, Track::Threads, Track::Mmap]
    }

    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.ready.0.as_raw_fd()]
    }

    fn service(&mut self, processes: &mut dyn Processes) {
        // An `accept` that finds nobody has made a socket all the same, which costs far more than asking first.
        let is_called = self.ready.wait(&mut [EpollEvent::empty()], 0u8) != Ok(0);
        if is_called {
            self.rung.clear();
            self.accept(processes);
        }
        for mut stream in std::mem::take(&mut self.waiting) {
            let mut hello = Hello::default();
            match stream.read(hello.as_mut_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.waiting.push(stream),
                Ok(bytes) if bytes == size_of::<Hello>() => _ = self.answer(processes, &stream, hello),
                _ => {}
            }
        }
        self.newcomers.admit(|pid| processes.executable(pid).is_some());
        self.served.iter_mut().for_each(|(&pid, served)| served.serve(processes, pid));
        self.make_room_for_large_blocks();
    }

    fn survey(&mut self, processes: &mut dyn Processes) {
        for pid in processes.pids() {
            if let Some(served) = self.served.get(&pid) {
                served.read(processes, pid);
            }
            // If the new program has the library after all, it will say so, and start its file afresh.
            if processes.has_new_program(pid) {
                self.served.remove(&pid);
                processes.begin(pid, false, &mut || Err(format!("{WHY_NOT_TRACED}. Use --engine ebpf")));
                self.newcomers.meet(pid);
            }
        }
        self.newcomers.missed(false).into_iter().for_each(|note| processes.note_on_job(note));
    }

    fn has_threads_waiting_for_memory(&self) -> bool {
        self.wishes_for_memory().next().is_some()
    }

    fn expects_newcomers(&self) -> bool {
        !self.waiting.is_empty() || self.newcomers.are_expected()
    }

    fn leave(&mut self, processes: &mut dyn Processes) {
        self.newcomers.missed(true).into_iter().for_each(|note| processes.note_on_job(note));
    }

    fn pauses(&self) -> Vec<Pause> {
        let pause = |(&pid, served): (&u32, &Served)| {
            Some(Pause { pid, point: Point::from_number(served.ledger.pauses.reached.get())? })
        };
        self.served.iter().filter_map(pause).collect()
    }

    fn resume(&mut self, pause: Pause) {
        if let Some(reached) = self.served.get(&pause.pid).map(|served| &served.ledger.pauses.reached) {
            reached.replace_if(pause.point as u64, 0);
            wake(reached);
        }
    }

    fn source(&self, pid: u32) -> Option<Box<dyn Source>> {
        Some(Box::new(Reader(self.served.get(&pid)?.ledger.clone())))
    }

    fn end(&mut self, processes: &mut dyn Processes, pid: u32, _: Ending) {
        let Some(served) = self.served.remove(&pid) else { return };
        processes.begin_last_survey(pid);
        served.read(processes, pid);
        if served.ledger.shared().address.get() == 0 {
            let program = processes.executable(pid).unwrap_or_default();
            let text = format!(
                "{program} did not take its ledger: it had too few descriptors (`ulimit -n`) or too little address space \
                 (`ulimit -v`), or leakrank was stopped"
            );
            processes.note(pid, Topic::Gap, text);
        }
    }
}
