//! The supervisor of the preload engine: gives each process its ledger, its list of objects and its hooks.

mod bell;
mod blocks;
mod hooks;
mod ledger;
mod library;
mod requirements;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Read as _};
use std::os::fd::{AsRawFd as _, RawFd};
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use nix::unistd::getuid;
use tracer_common::preload::{Request, SOCKET_VARIABLE};
use zerocopy::TryFromBytes as _;

use self::bell::Listener;
use self::hooks::Hooks;
use self::ledger::Ledger;
use self::library::Library;
pub use self::requirements::check;
use super::{Engine, Pause, Processes};
use crate::capture::options::Options;
use crate::capture::os::Proc;
use crate::capture::scan::{self, Deadline, Memory, Paused};
use crate::recording::{Ending, Note, Skipped, Topic};

/// A process that has been given a ledger.
struct Served {
    proc: Proc,
    ledger: Rc<Ledger>,
    hooks: Hooks,
    /// It is a forked child that has yet to be given its first list of objects, which are hooked already.
    inherits_hooks: bool,
    /// `None` if it is not to pause for scans.
    _listener: Option<Listener>,
}

pub struct Preload {
    listener: UnixListener,
    /// Connections whose request has yet to arrive.
    waiting: Vec<UnixStream>,
    ready: Epoll,
    /// Readable once a process has paused. `None` if there are no scans.
    rung: Option<Arc<EventFd>>,
    served: HashMap<u32, Served>,
    max_sites: Option<u64>,
    sample: u64,
    _library: Library,
}

impl Preload {
    /// Returns the variables that the job must be given.
    pub fn start(options: &Options) -> Result<(Self, Vec<OsString>)> {
        let library = library::install().context(
            "the preload library cannot be put anywhere that programs may run from. Set TMPDIR to such a place",
        )?;
        let name = format!("leakrank-{:016x}", crate::random());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let rung = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        ready.add(&*rung, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let variables =
            [format!("LD_PRELOAD={}", library.0.display()), format!("{}={name}", SOCKET_VARIABLE.to_string_lossy())];
        Ok((
            Self {
                listener,
                waiting: Vec::new(),
                ready,
                rung: options.why_no_scans().is_none().then_some(rung),
                served: HashMap::new(),
                max_sites: options.max_sites,
                sample: options.sample,
                _library: library,
            },
            variables.map(Into::into).into(),
        ))
    }

    fn answer(&mut self, processes: &mut dyn Processes, stream: &UnixStream, request: Request) -> io::Result<()> {
        let peer = getsockopt(stream, PeerCredentials)?;
        if peer.pid() == 0 || (peer.uid() != getuid().as_raw() && !getuid().is_root()) {
            return Ok(());
        }
        let pid = peer.pid() as u32;
        let file = match request {
            Request::Hello | Request::Forked => self.begin(processes, pid, request == Request::Forked),
            Request::LibrariesChanged | Request::Drain => None,
        };
        if let Some(served) = self.served.get_mut(&pid) {
            served.ledger.drain(|message| processes.deliver(pid, message));
            if request == Request::LibrariesChanged {
                served.refresh(processes, pid);
            }
        }
        let descriptors: Vec<RawFd> = file.iter().map(File::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        sendmsg::<()>(
            stream.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights[..descriptors.len()],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    fn begin(&mut self, processes: &mut dyn Processes, pid: u32, inherits_hooks: bool) -> Option<File> {
        self.served.remove(&pid);
        processes.watch(pid);
        let mut made = None;
        processes.begin(pid, false, &mut || {
            let (ledger, file) = Ledger::new(self.max_sites, self.sample)
                .map_err(|error| format!("its ledger could not be made: {error}"))?;
            let ledger = Rc::new(ledger);
            let listener = self.rung.clone().and_then(|rung| Listener::start(&file, rung).ok());
            ledger.holds.set(listener.is_some().into());
            let hooks = Hooks::default();
            let served =
                Served { proc: Proc::of(pid), ledger: ledger.clone(), hooks, inherits_hooks, _listener: listener };
            self.served.insert(pid, served);
            made = Some(file);
            Ok(ledger)
        });
        made
    }
}

fn write_down(processes: &mut dyn Processes, pid: u32, notes: Vec<Note>) {
    notes.into_iter().for_each(|Note { topic, text }| processes.note(pid, topic, text));
}

impl Served {
    /// Tells the library of the process's objects, and gives it the hooks for the new ones.
    fn refresh(&mut self, processes: &mut dyn Processes, pid: u32) {
        let shared = self.ledger.shared();
        let Some(changes) = processes.look_at_libraries(pid, Some(shared.gate.get())) else { return };
        write_down(processes, pid, self.hooks.failures(shared));
        self.hooks.clear(shared);
        changes.removed.iter().for_each(|&index| shared.modules[index].end.set(0));
        for module in &changes.added {
            let loaded = &module.loaded;
            let header = loaded.object.unwind_header().map(|range| loaded.in_process(range));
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
        let tallies = self.ledger.tallies();
        self.ledger.drain(|message| processes.deliver(pid, message));
        tallies.for_each(|(key, tally)| processes.take_tally(pid, key, tally));
        write_down(processes, pid, self.hooks.failures(self.ledger.shared()));
    }
}

impl Engine for Preload {
    fn descriptor(&self) -> RawFd {
        self.ready.0.as_raw_fd()
    }

    fn service(&mut self, processes: &mut dyn Processes) {
        // An `accept` that finds nobody has made a socket all the same, which costs far more than asking first.
        let is_called = self.ready.wait(&mut [EpollEvent::empty()], 0u8) != Ok(0);
        if let Some(rung) = self.rung.as_ref().filter(|_| is_called) {
            _ = rung.read();
        }
        while is_called && let Ok((stream, _)) = self.listener.accept() {
            if stream.set_nonblocking(true).is_ok()
                && self.ready.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, 0)).is_ok()
            {
                self.waiting.push(stream);
            }
        }
        for mut stream in std::mem::take(&mut self.waiting) {
            let mut request = [0];
            match stream.read(&mut request) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.waiting.push(stream),
                Ok(1) => {
                    if let Ok(request) = Request::try_read_from_bytes(&request) {
                        _ = self.answer(processes, &stream, request);
                    }
                }
                _ => {}
            }
        }
        for (&pid, served) in &self.served {
            served.ledger.drain(|message| processes.deliver(pid, message));
        }
    }

    fn stopped(&mut self, _: &mut dyn Processes, _: u32, _: i32) -> bool {
        true
    }

    fn survey(&mut self, processes: &mut dyn Processes) {
        for pid in processes.pids() {
            if let Some(served) = self.served.get(&pid) {
                served.read(processes, pid);
            }
            // If the new program has the library after all, it will say so, and start its file afresh.
            if processes.has_new_program(pid) {
                self.served.remove(&pid);
                let reason = "it is static or setuid, or was started without LD_PRELOAD. Use --engine ebpf";
                processes.begin(pid, false, &mut || Err(reason.to_owned()));
            }
        }
    }

    fn pause(&self) -> Option<Pause> {
        self.served.iter().find_map(|(&pid, Served { ledger, .. })| {
            let point = ledger.pauses.waiting()?;
            Some(Pause { pid, point, thread: Paused::InHook(ledger.shared().saved_registers.get()) })
        })
    }

    fn resume(&mut self, pid: u32) {
        if let Some(served) = self.served.get(&pid) {
            bell::announce(&served.ledger.pauses.reached, 0);
        }
    }

    fn blocks(
        &self,
        pid: u32,
        memory: &Memory,
        deadline: Deadline,
        number: &mut dyn FnMut(u64) -> u32,
    ) -> Result<scan::Ledger, Skipped> {
        blocks::read(&self.served.get(&pid).ok_or(Skipped::Busy)?.ledger, memory, deadline, number)
    }

    fn end(&mut self, processes: &mut dyn Processes, pid: u32, _: Ending) {
        let Some(served) = self.served.remove(&pid) else { return };
        processes.begin_last_survey(pid);
        served.read(processes, pid);
        if served.ledger.shared().address.get() == 0 {
            let program = processes.executable(pid).unwrap_or_default();
            let text = format!("{program} could not map its ledger. Raise `ulimit -v`, or lower --max-sites");
            processes.note(pid, Topic::Gap, text);
        }
    }
}
