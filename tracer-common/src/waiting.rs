//! How a thread of the job waits for the eBPF engine's tracer.
//!
//! The thread takes a ticket, sends a [`Request`], and stays in the kernel until the tracer has answered the ticket. It does so
//! at a probe, or on its way to a new program's first instruction, so it is in no system call. It gets no signal, and no
//! other thread is touched.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pause::Point;
use crate::word::Word;

/// So many threads can wait at once.
const TICKETS: usize = 4096;
/// Marks a ticket whose thread the tracer is about to stop by other means. The thread must then not give up.
const CLAIMED: u64 = 1 << 63;

/// Why a thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its process has just been forked, or has started a new program, and has no probes yet.
    Newborn,
    /// The loader has changed its libraries.
    Libraries,
    /// It has got ahead of the tracer, and is to wait until all earlier news has been dealt with.
    Turn,
    /// Its process is to be scanned.
    Pause(Point),
}

impl Reason {
    /// A pause has the number of its point, and these come after those.
    const NEWBORN: u64 = 16;
    const LIBRARIES: u64 = 17;
    const TURN: u64 = 18;

    /// It is never zero.
    #[inline(always)]
    pub const fn number(self) -> u64 {
        match self {
            Self::Newborn => Self::NEWBORN,
            Self::Libraries => Self::LIBRARIES,
            Self::Turn => Self::TURN,
            Self::Pause(point) => point as u64,
        }
    }
}

/// What a thread sends before it waits.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Request {
    /// Zero if none was free, so that the thread has gone on.
    pub ticket: u64,
    /// A [`Reason::number`].
    pub reason: u64,
    /// The tag of its ledger, or zero if it has none yet.
    pub ledger: u32,
    /// Its id, as the tracer's pid namespace counts it.
    pub thread: u32,
}

impl Request {
    /// Why it waits.
    pub fn reason(&self) -> Reason {
        match self.reason {
            Reason::NEWBORN => Reason::Newborn,
            Reason::LIBRARIES => Reason::Libraries,
            number => Point::from_number(number).map_or(Reason::Turn, Reason::Pause),
        }
    }
}

/// The tickets of all of a tracer's processes.
#[repr(C)]
#[derive(FromBytes)]
pub struct Tickets {
    /// How many have been given out...
    issued: Word,
    /// ...and how many of their requests the tracer has dealt with.
    pub served: Word,
    /// The tracer adds to this several times a second, for as long as it runs.
    pub pulse: Word,
    /// Not zero once a thread has waited in vain. No other waits then, until the tracer is back.
    pub is_deserted: Word,
    /// New processes that the tracer could not be told of.
    pub missed: Word,
    /// Each holds the ticket of a thread that waits, or zero.
    slots: [Word; TICKETS],
}

impl Tickets {
    #[inline(always)]
    fn slot(&self, ticket: u64) -> &Word {
        &self.slots[ticket as usize % TICKETS]
    }

    /// A new ticket, or zero if too many threads wait.
    #[inline(always)]
    pub fn take(&self) -> u64 {
        let ticket = self.issued.add(1);
        if self.slot(ticket).replace_if(0, ticket) { ticket } else { 0 }
    }

    /// About how many requests the tracer has yet to deal with.
    #[inline(always)]
    pub fn queue_length(&self) -> u64 {
        self.issued.get().wrapping_sub(self.served.get())
    }

    /// Whether the thread that has this ticket is to go on waiting.
    #[inline(always)]
    pub fn is_open(&self, ticket: u64) -> bool {
        ticket != 0 && self.slot(ticket).get() & !CLAIMED == ticket
    }

    /// Ends a wait, on either side. Returns false if the other side has ended it or claimed it first.
    #[inline(always)]
    pub fn close(&self, ticket: u64) -> bool {
        ticket != 0 && self.slot(ticket).replace_if(ticket, 0)
    }

    /// Keeps the thread from giving up. Returns false if it has.
    pub fn claim(&self, ticket: u64) -> bool {
        ticket != 0 && self.slot(ticket).replace_if(ticket, ticket | CLAIMED)
    }

    /// Ends a wait that has been claimed.
    pub fn close_claimed(&self, ticket: u64) {
        self.slot(ticket).replace_if(ticket | CLAIMED, 0);
    }
}
