//! The memory that all processes of a job share with the supervisor of the preload engine.
//!
//! It has the bell by which they call the supervisor, and a place for each that is on its way to becoming a new process or
//! a new program. A place is given up only once the newcomer has a ledger, so one that never gets it cannot go unnoticed.

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::word::Word;

/// The environment variable that holds the name of the supervisor's abstract socket. The name ends in a `-` and the
/// supervisor's count of [seccomp filters](seccomp_filters).
pub const SOCKET_VARIABLE: &core::ffi::CStr = c"LEAKRANK_SUPERVISOR";

/// What a newcomer sends through the socket. The answer is the descriptor of the [`Lobby`] and, unless it is not to be
/// traced, that of its ledger.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Hello {
    /// As its own namespace counts it, and its [`Ticket`] has it.
    pub pid: u32,
    /// Not zero in a forked child whose functions are hooked already.
    pub inherits_hooks: u32,
}

/// How far a newcomer has got.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes)]
pub enum Stage {
    /// It is filling its place in.
    Entering = 1,
    /// It has called `execve`.
    Executing,
    /// It has been forked, and asks whether a socket is safe for it.
    Forked,
    /// It may say hello.
    Admitted,
    /// It has a seccomp filter of the job's, which might kill it for that.
    Refused,
}

/// Whose a place is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    /// As its own namespace counts it.
    pub pid: u32,
    /// How far it has got.
    pub stage: Stage,
}

impl Ticket {
    /// The stage is in the low half, which a futex watches.
    pub fn to_bits(self) -> u64 {
        u64::from(self.pid) << 32 | self.stage as u64
    }
}

/// Room for a path, which ends at a NUL or is cut short.
#[repr(transparent)]
pub struct PathSlot<const WORDS: usize>([Word; WORDS]);

impl<const WORDS: usize> PathSlot<WORDS> {
    /// The path.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|word| word.get().to_le_bytes()).take_while(|&byte| byte != 0)
    }

    /// Stores as much of a path as fits.
    pub fn set(&self, bytes: impl Iterator<Item = u8>) {
        let mut bytes = bytes.fuse();
        for word in &self.0 {
            word.set(u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))));
        }
    }
}

/// A newcomer's place.
#[repr(C)]
pub struct Place {
    /// A [`Ticket`], or zero if the place is free.
    pub ticket: Word,
    /// The start of the path that it executes.
    pub path: PathSlot<31>,
}

impl Place {
    /// `None` if it is free.
    pub fn ticket(&self) -> Option<Ticket> {
        let bits = self.ticket.get();
        Some(Ticket { pid: (bits >> 32) as u32, stage: Stage::try_read_from_bytes((bits as u32).as_bytes()).ok()? })
    }

    /// Frees the place, unless it has changed hands.
    pub fn leave(&self, ticket: Ticket) {
        self.ticket.replace_if(ticket.to_bits(), 0);
    }
}

/// So many processes can be starting at once.
const PLACES: usize = 1023;

/// It is made of words alone.
#[repr(C)]
pub struct Lobby {
    /// A futex that counts how often the bell has been rung.
    pub rings: Word,
    /// The count that the supervisor has heard last.
    pub heard: Word,
    /// Not zero once a process has rung in vain. The others then do not wait, until the supervisor is back.
    pub is_deserted: Word,
    /// Calls of `fork` whose child has yet to take a place.
    pub forks: Word,
    /// Calls that may start a program, in processes whose `execve` could not be hooked. Those take no place.
    pub blind_starts: Word,
    /// Newcomers that found no free place.
    pub turned_away: Word,
    /// The preloaded library's, as `LD_PRELOAD` has it.
    pub library: PathSlot<512>,
    /// No place from this one on has ever been taken.
    places_used: Word,
    places: [Place; PLACES],
}

impl Lobby {
    /// Those that may be taken.
    pub fn places(&self) -> &[Place] {
        &self.places[..(self.places_used.get() as usize).min(PLACES)]
    }

    /// Takes a free place, or counts that there was none.
    pub fn enter(&self, ticket: Ticket) -> Option<&Place> {
        let is_taken_now = |place: &&Place| place.ticket.get() == 0 && place.ticket.replace_if(0, ticket.to_bits());
        loop {
            if let Some(place) = self.places().iter().find(is_taken_now) {
                return Some(place);
            }
            if self.places_used.add(1) > PLACES as u64 {
                self.turned_away.add(1);
                return None;
            }
        }
    }
}

/// The value after `key` in the text of a process's `status`.
pub fn status_field<'a>(status: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key)).map(<[u8]>::trim_ascii)
}

/// How many seccomp filters the text of a `status` shows. Before Linux 5.9 it only tells whether there is any.
pub fn seccomp_filters(status: &[u8]) -> u64 {
    let count = status_field(status, b"Seccomp_filters:").or_else(|| status_field(status, b"Seccomp:"));
    count.map_or(0, decimal)
}

/// The number that `digits` spell.
pub fn decimal(digits: &[u8]) -> u64 {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}
