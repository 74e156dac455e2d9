//! Keeps the lobby: admits forked children, and tells of each new process or program that never got a ledger.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tracer_common::lobby::{Lobby, Place, Stage, Ticket, decimal, seccomp_filters, status_field};

use super::bell::wake;
use super::shared::SharedFile;
use crate::capture::launch::launchers::is_of_the_system;
use crate::capture::objects::Object;
use crate::capture::os::procfs::{self, Proc};
use crate::model::{Note, Topic};

/// A program that so many surveys have found running is no passing command.
const LASTING: u32 = 2;

pub struct Newcomers {
    pub lobby: Arc<SharedFile<Lobby>>,
    /// The lobby's, by which a new program maps it.
    pub file: File,
    /// The seccomp filters that the job has inherited, and that allow the supervisor its own socket.
    pub filters: u64,
    /// For each place that was taken at the last survey, how many have found its process alive.
    seen: HashMap<Ticket, u32>,
    /// How many programs have said hello without having had a place. The command itself is the first.
    unannounced: u64,
}

fn is_alive(ticket: Ticket) -> bool {
    Proc::of(ticket.pid).executable().is_some()
}

/// The seccomp filters of a new child that knows itself as `pid`.
fn filters_of_child(pid: u32, is_known: impl Fn(u32) -> bool) -> u64 {
    let child = Proc::of(pid);
    if !is_known(pid) && child.parent().is_some_and(|(parent, _)| is_known(parent)) {
        return seccomp_filters(&child.bytes("status"));
    }
    // It is an orphan or in another pid namespace, so any process that knows itself by that number may be it.
    let own_pid = |status: &[u8]| status_field(status, b"NSpid:")?.rsplit(|&byte| byte == b'\t').next().map(decimal);
    let all = procfs::all_pids().map(|pid| Proc::as_listed(pid).bytes("status"));
    all.filter(|status| own_pid(status) == Some(pid.into())).map(|status| seccomp_filters(&status)).max().unwrap_or(0)
}

impl Newcomers {
    pub fn new() -> io::Result<Self> {
        let (lobby, file) = SharedFile::new("leakrank-lobby", 0)?;
        let filters = seccomp_filters(&Proc::own().bytes("status"));
        Ok(Self { lobby: Arc::new(lobby), file, filters, seen: HashMap::new(), unannounced: 0 })
    }

    fn taken(&self) -> impl Iterator<Item = (&Place, Ticket)> {
        self.lobby.places().iter().filter_map(|place| Some((place, place.ticket()?)))
    }

    /// Tells each forked child that waits whether it may make a socket. `is_known` says whether a pid is one of the job's.
    pub fn admit(&self, is_known: impl Fn(u32) -> bool) {
        for (place, ticket) in self.taken().filter(|(_, ticket)| ticket.stage == Stage::Forked) {
            let stage =
                if filters_of_child(ticket.pid, &is_known) > self.filters { Stage::Refused } else { Stage::Admitted };
            place.ticket.replace_if(ticket.to_bits(), Ticket { stage, ..ticket }.to_bits());
            wake(&place.ticket);
        }
    }

    /// Takes the hello of a process that now has a file.
    pub fn greet(&mut self, pid: u32) {
        let is_unannounced = self.taken().all(|(_, ticket)| ticket.pid != pid);
        self.unannounced += u64::from(is_unannounced);
        self.meet(pid);
    }

    /// How many programs have been started where `execve` is not hooked, and have not said hello.
    fn blind_starts_missed(&self) -> u64 {
        (self.lobby.blind_starts.get() + 1).saturating_sub(self.unannounced.max(1))
    }

    /// Frees the places of a process that now has a file, which says what became of it.
    pub fn meet(&self, pid: u32) {
        self.taken().filter(|(_, ticket)| ticket.pid == pid).for_each(|(place, ticket)| place.leave(ticket));
    }

    /// Whether one may yet say hello.
    pub fn are_expected(&self) -> bool {
        self.lobby.forks.get() != 0
            || self.blind_starts_missed() != 0
            || self.taken().any(|(_, ticket)| is_alive(ticket))
    }

    /// Notes on those that have ended without a ledger, or at the end on all that are left.
    pub fn missed(&mut self, is_last: bool) -> Vec<Note> {
        let (before, mut seen, mut notes) = (std::mem::take(&mut self.seen), HashMap::new(), Vec::new());
        for (place, ticket) in self.taken() {
            let (earlier, is_alive) = (before.get(&ticket), is_alive(ticket));
            let sightings = earlier.copied().unwrap_or(0) + u32::from(is_alive);
            // A pid of another namespace says nothing here, so even one that seems to have ended gets a second look.
            if is_last || (!is_alive && earlier.is_some()) {
                notes.extend(note(place, ticket.stage, is_alive || sightings >= LASTING));
                place.leave(ticket);
            } else {
                seen.insert(ticket, sightings);
            }
        }
        self.seen = seen;
        if is_last && self.lobby.turned_away.get() != 0 {
            let text = "too many processes started at once to keep track of. Use --engine ebpf".to_owned();
            notes.push(Note { topic: Topic::Gap, text });
        }
        if is_last && self.blind_starts_missed() != 0 {
            let text = format!(
                "the job started a program that may have run untraced: {WHY_NOT_TRACED}. This system forbids changing code, \
                 so leakrank cannot tell which, or whether it did start. Use --engine ebpf"
            );
            notes.push(Note { topic: Topic::Gap, text });
        }
        notes
    }
}

/// `None` if the newcomer has run no code of its own.
fn note(place: &Place, stage: Stage, has_lasted: bool) -> Option<Note> {
    let gap = |text: String| Some(Note { topic: Topic::Gap, text: format!("{text}. Use --engine ebpf") });
    match stage {
        Stage::Entering => None,
        Stage::Refused => gap("a process was not traced, since the job's seccomp filter might have killed it".into()),
        Stage::Forked | Stage::Admitted => gap(
            "a forked child was not traced: it had no free descriptor or was in another network namespace, or leakrank was stopped"
                .into(),
        ),
        Stage::Executing => {
            let path = String::from_utf8_lossy(&place.path.bytes().collect::<Vec<u8>>()).into_owned();
            // Such as `ldconfig`, which Python runs to look for a library.
            if !has_lasted && is_static_tool(path.as_ref()) {
                log::debug!("{path} ran untraced");
                return None;
            }
            gap(format!("{path} was not traced: {WHY_NOT_TRACED}"))
        }
    }
}

/// Why a program may never have said hello.
pub const WHY_NOT_TRACED: &str = "it is static or setuid, or was started without LD_PRELOAD, in another network namespace, \
                                  under a seccomp filter of the job's or while leakrank was stopped";

fn is_static_tool(path: &Path) -> bool {
    is_of_the_system(path)
        && File::open(path).ok().and_then(|file| Object::new(file, "", 0)).is_some_and(|it| it.is_static())
}
