//! The supervisor of the preload engine: gives each process its ledger, its list of objects and its hooks.

mod hooks;
mod ledger;
mod library;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Read as _};
use std::os::fd::{AsRawFd as _, RawFd};
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use nix::unistd::{getgid, getuid};
use tracer_common::preload::{FORKED, HELLO, LOADED, SOCKET_VARIABLE};

use self::hooks::Hooks;
use self::ledger::Ledger;
use self::library::Library;
use super::engine::Engine;
use super::job::Job;
use super::launch;
use super::object::Object;
use super::options::Options;
use super::traced::Counters;
use crate::recording::{Ending, Topic};

/// Refuses what this engine cannot do, before anything runs.
pub fn check(options: &Options, command: &[OsString]) -> Result<()> {
    if let Some(kind) = options.track.first() {
        bail!("--track {} needs the ebpf engine", kind.name());
    }
    let path = launch::locate(&command[launch::program_index(command).unwrap_or(0)])?;
    let found = path.metadata()?;
    let changes_user = found.mode() & libc::S_ISUID != 0 && found.uid() != getuid().as_raw();
    let changes_group = found.mode() & libc::S_ISGID != 0 && found.gid() != getgid().as_raw();
    ensure!(
        !changes_user && !changes_group,
        "{} is setuid or setgid, so the loader would not preload a library into it",
        path.display()
    );
    // The loader itself can be run as a program, and it does preload.
    let is_static =
        File::open(&path).ok().and_then(|file| Object::new(file, "", 0)).is_some_and(|object| object.is_static());
    let is_loader = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-"));
    ensure!(!is_static || is_loader, "{} is a static program, into which no library can be preloaded", path.display());
    Ok(())
}

struct Served {
    ledger: Rc<Ledger>,
    hooks: Hooks,
    /// It is a forked child that has yet to be given its first list of objects, which are hooked already.
    inherits_hooks: bool,
}

pub struct Preload {
    listener: UnixListener,
    /// Connections whose request has yet to arrive.
    waiting: Vec<UnixStream>,
    ready: Epoll,
    served: HashMap<u32, Served>,
    _library: Library,
}

impl Preload {
    /// Returns the variables that the job must be given.
    pub fn start() -> Result<(Self, Vec<OsString>)> {
        let library = library::install().context(
            "the preload library cannot be put anywhere that programs may run from. Set TMPDIR to such a place",
        )?;
        let name = format!("leakrank-{:016x}", crate::random());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let variables =
            [format!("LD_PRELOAD={}", library.0.display()), format!("{}={name}", SOCKET_VARIABLE.to_string_lossy())];
        Ok((
            Self { listener, waiting: Vec::new(), ready, served: HashMap::new(), _library: library },
            variables.map(Into::into).into(),
        ))
    }

    fn answer(&mut self, job: &mut Job, stream: &UnixStream, request: u8) -> io::Result<()> {
        let peer = getsockopt(stream, PeerCredentials)?;
        if peer.pid() == 0 || (peer.uid() != getuid().as_raw() && !getuid().is_root()) {
            return Ok(());
        }
        let pid = peer.pid() as u32;
        let file = if request == HELLO || request == FORKED { self.begin(job, pid, request == FORKED) } else { None };
        if let Some((served, traced)) = self.served.get(&pid).zip(job.processes.get_mut(&pid)) {
            served.ledger.drain(traced);
        }
        if request == LOADED {
            self.refresh(job, pid);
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

    fn begin(&mut self, job: &mut Job, pid: u32, inherits_hooks: bool) -> Option<File> {
        self.served.remove(&pid);
        job.watch(pid);
        let mut made = None;
        job.begin(pid, false, |options| -> Result<Counters, String> {
            let (ledger, file) =
                Ledger::new(options).map_err(|error| format!("its ledger could not be made: {error}"))?;
            let ledger = Rc::new(ledger);
            self.served.insert(pid, Served { ledger: ledger.clone(), hooks: Hooks::default(), inherits_hooks });
            made = Some(file);
            Ok(ledger)
        });
        made
    }

    fn refresh(&mut self, job: &mut Job, pid: u32) {
        let Some(((traced, changes, plans, options), served)) = job.refresh(pid).zip(self.served.get_mut(&pid)) else {
            return;
        };
        let (ledger, shared) = (&served.ledger, served.ledger.shared());
        served.hooks.review(ledger, traced, true);
        changes.removed.iter().for_each(|&index| shared.modules[index].end.set(0));
        for (&index, plan) in changes.added.iter().zip(&plans) {
            let Some(loaded) = traced.modules.0[index].clone() else { continue };
            let header = loaded
                .object
                .unwind_header()
                .map(|range| [range.start, range.end].map(|address| address.wrapping_add(loaded.bias)));
            loaded.publish(&shared.modules[index], header.unwrap_or_default());
            if !loaded.contains(shared.gate.get()) {
                let targets = traced.targets(&loaded, plan, options.iteration.is_some());
                if !served.inherits_hooks && !targets.is_empty() {
                    served.hooks.add(ledger, traced, (&loaded, plan), &targets);
                }
            }
            loaded.object.release_pages();
        }
        served.inherits_hooks = false;
        ledger.modules.set(traced.modules.0.len() as u64);
    }

    fn read(&mut self, job: &mut Job, pid: u32) {
        if let Some((served, traced)) = self.served.get_mut(&pid).zip(job.processes.get_mut(&pid)) {
            served.ledger.read(traced);
            served.hooks.review(&served.ledger, traced, false);
        }
    }
}

impl Engine for Preload {
    fn descriptor(&self) -> RawFd {
        self.ready.0.as_raw_fd()
    }

    fn service(&mut self, job: &mut Job) {
        // An `accept` that finds nobody has made a socket all the same, which costs far more than asking first.
        let is_called = self.ready.wait(&mut [EpollEvent::empty()], 0u8) != Ok(0);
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
                Ok(1) => _ = self.answer(job, &stream, request[0]),
                _ => {}
            }
        }
        for (pid, served) in &self.served {
            job.processes.get_mut(pid).into_iter().for_each(|traced| served.ledger.drain(traced));
        }
    }

    fn stopped(&mut self, _: &mut Job, _: u32, _: i32) -> bool {
        true
    }

    fn survey(&mut self, job: &mut Job) {
        for pid in job.processes.keys().copied().collect::<Vec<_>>() {
            self.read(job, pid);
            // If the new program has the library after all, it will say so, and start its file afresh.
            if job.processes.get(&pid).is_some_and(|traced| traced.has_new_program()) {
                self.served.remove(&pid);
                let reason = "it is static or setuid, or was started without LD_PRELOAD. Use --engine ebpf";
                job.begin(pid, false, |_| Err(reason.to_owned()));
            }
        }
    }

    fn end(&mut self, job: &mut Job, pid: u32, ending: Ending) {
        job.processes.get_mut(&pid).into_iter().for_each(|traced| traced.begin_survey(true));
        self.read(job, pid);
        if let Some((served, traced)) = self.served.remove(&pid).zip(job.processes.get_mut(&pid))
            && served.ledger.shared().address.get() == 0
        {
            traced.note(
                Topic::Gap,
                format!("{} could not map its ledger. Raise `ulimit -v`, or lower --max-sites", traced.executable),
            );
        }
        job.end(pid, ending);
    }
}
