//! The messages that an engine sends to the tracer. Balanced allocation at a known site sends none.

/// How many words an event carries.
pub const WORDS: usize = 8;

/// What an event says. Each variant lists its `words`.
#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `count` frames of a new site's stack, from position `detail` on.
    Frames,
    /// Completes a new site, whose probe is `detail`: depth, [`End`](crate::arch::End), clock.
    Site,
    /// A site's state at a boundary: clock, bytes, blocks, and the fewest bytes since the last boundary.
    Reading,
    /// A site asked for a much larger block than ever before: size.
    Grew,
    /// A request failed: size.
    Failed,
    /// A tracked function other than the allocator's was called. `detail` is its probe: clock, then up to five
    /// values, as [`op`](crate::probe::op) lists them.
    Call,
    /// Part of the array of handles at `site`, from position `detail` on: clock, probe, then `count` handles.
    HandlesBefore,
    /// The same, once the call that was given them has returned.
    HandlesAfter,
    /// The loader has changed the process's libraries.
    Loaded,
    /// The table of blocks is half full.
    Crowded,
    /// The observed window has closed, so the probes have nothing more to do.
    Closed,
}

impl Kind {
    /// Reads the code in [`Event::kind`], which the traced process may have overwritten.
    pub fn from_code(code: u16) -> Option<Self> {
        use Kind::*;
        [Frames, Site, Reading, Grew, Failed, Call, HandlesBefore, HandlesAfter, Loaded, Crowded, Closed]
            .get(usize::from(code))
            .copied()
    }
}

/// One message. All have the same size, so that a ring of them needs no framing.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// A [`Kind`].
    pub kind: u16,
    /// How many of `words` are frames or handles.
    pub count: u16,
    /// See [`Kind`].
    pub detail: u32,
    /// The tag of the ledger that it concerns.
    pub ledger: u64,
    /// The engine's key for the site that it concerns.
    pub site: u64,
    /// See [`Kind`].
    pub words: [u64; WORDS],
}

impl Event {
    /// An event that holds no list.
    #[inline(always)]
    pub fn new(kind: Kind, ledger: u64, site: u64, [a, b, c, d]: [u64; 4]) -> Self {
        Self { kind: kind as u16, count: 0, detail: 0, ledger, site, words: [a, b, c, d, 0, 0, 0, 0] }
    }
}
