//! The messages that an engine sends to the tracer. Balanced allocation at a known site sends none, unless the
//! site is [watched](crate::watch).
//!
//! In a payload, `site` is the engine's key for a site, or zero if the call has none that could be kept. `now` and
//! `at` are values of the process's [clock](crate::clock). A `probe` is packed.

#![allow(missing_docs, reason = "the fields that all payloads share are described above")]

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

const PAYLOAD_WORDS: usize = 10;

/// One message. All have the same size, so that a ring of them needs no framing.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Event {
    /// A [`Code`], unless the traced process has overwritten it.
    code: u32,
    /// The tag of the ledger that it concerns.
    pub ledger: u32,
    payload: [u64; PAYLOAD_WORDS],
}

/// What an event can carry.
pub trait Payload: IntoBytes + Immutable + Sized {
    const CODE: Code;
}

impl Event {
    #[inline(always)]
    pub fn new<P: Payload>(ledger: u64, payload: P) -> Self {
        const { assert!(size_of::<P>() <= PAYLOAD_WORDS * 8) };
        let mut event = Self { code: P::CODE as u32, ledger: ledger as u32, payload: [0; PAYLOAD_WORDS] };
        event.payload.as_mut_bytes()[..size_of::<P>()].copy_from_slice(payload.as_bytes());
        event
    }
}

/// Defines the payloads, an enum for each group of them, and how an event is read back.
macro_rules! payloads {
    ($(
        $(#[$about_group:meta])*
        $variant:ident($group:ident) {$(
            $(#[$about:meta])*
            $name:ident { $($(#[$about_field:meta])* $field:ident: $type:ty,)* }
        )*}
    )*) => {
        /// Which payload an event has.
        #[repr(u32)]
        #[derive(Clone, Copy, TryFromBytes)]
        pub enum Code { $($($name,)*)* }

        /// What an event says.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message { $($variant($group),)* }

        $(
            $(#[$about_group])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $group { $($name($name),)* }

            $(
                $(#[$about])*
                #[repr(C)]
                #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
                pub struct $name { $($(#[$about_field])* pub $field: $type,)* }

                impl Payload for $name {
                    const CODE: Code = Code::$name;
                }
            )*
        )*

        impl Event {
            /// `None` if the event is garbage.
            pub fn message(&self) -> Option<Message> {
                let bytes = self.payload.as_bytes();
                Some(match Code::try_read_from_bytes(self.code.as_bytes()).ok()? {
                    $($(Code::$name => Message::$variant($group::$name($name::read_from_prefix(bytes).ok()?.0)),)*)*
                })
            }
        }
    };
}

payloads! {
    /// News of a site.
    Site(SiteEvent) {
        /// Part of a new site's stack.
        Frames {
            site: u64,
            /// How many frames of the stack come before these.
            first: u32,
            /// How many of `frames` are in use.
            count: u32,
            /// Each is a [`Place::frame`](crate::unwind::Place::frame).
            frames: [u64; Frames::CAPACITY],
        }
        /// Completes a new site, whose frames have been sent.
        NewSite {
            site: u64,
            now: u64,
            probe: u32,
            depth: u16,
            /// An [`End`](crate::stack::End).
            end: u16,
            /// How many of the outermost frames were not sent, since the process's site before it has the same.
            shared: u64,
        }
        /// What a site held at the boundary `at`.
        Reading {
            site: u64,
            at: u64,
            bytes: u64,
            blocks: u64,
            /// The fewest bytes since the boundary before.
            floor: u64,
        }
        /// A watched site is about to allocate for the first time since a boundary.
        Beat {
            site: u64,
            tick: u64,
            /// How many blocks it has allocated before.
            allocations: u64,
            /// The ticks since it last did.
            pause: u64,
            seat: u64,
        }
        /// A site asked for a much larger block than ever before.
        LargerRequest {
            site: u64,
            size: u64,
        }
        /// A request failed.
        FailedRequest {
            site: u64,
            size: u64,
        }
    }

    /// What a site's stack needs beside its native frames. It comes before the site's [`NewSite`].
    Python(PythonEvent) {
        /// Part of a new site's Python frames, innermost first.
        PythonFrames {
            site: u64,
            /// How many frames come before these.
            first: u32,
            /// How many of `frames` are in use.
            count: u32,
            frames: [PythonFrame; PythonFrames::CAPACITY],
        }
        /// Part of a name or a table of a code object.
        CodeBytes {
            /// The hash of all that is sent of it.
            code: u64,
            /// A [`Part`](crate::python::Part).
            part: u8,
            /// The bytes for each character.
            width: u8,
            /// How many bytes of `words` are in use.
            count: u16,
            /// How many bytes of the part come before these.
            first: u32,
            words: [u64; CodeBytes::WORDS],
        }
        /// Completes a code object, whose bytes have been sent.
        NewCode {
            code: u64,
            first_line: u32,
            /// How many instructions set a frame up. Python does not show it until they have run.
            prologue: u32,
        }
    }

    /// A call for something that is not the heap. These are few, so the tracer keeps their accounts.
    Resource(ResourceEvent) {
        /// A mapping was made, or is about to be ended.
        MappingCall {
            now: u64,
            site: u64,
            /// A [`MappingOp`](crate::calls::MappingOp).
            op: u64,
            /// The first three that its system call takes.
            arguments: [u64; 3],
            /// Zero if the call has yet to run.
            result: u64,
        }
        /// `pthread_create` has been entered.
        ThreadStarting {
            now: u64,
        }
        /// `pthread_create` has returned.
        ThreadStarted {
            now: u64,
            site: u64,
            /// Zero if it failed.
            thread: u64,
            /// One or zero.
            is_detached: u64,
        }
        /// A thread is ending.
        ThreadExiting {
            now: u64,
            /// An address on its stack, or else its `pthread_t`.
            in_thread: u64,
        }
        ThreadJoined {
            now: u64,
            thread: u64,
        }
        ThreadDetached {
            now: u64,
            thread: u64,
        }
        HandleMade {
            now: u64,
            site: u64,
            handle: u64,
            /// The one that came with it, or zero.
            request: u64,
            probe: u32,
            unused: u32,
        }
        HandleFreed {
            now: u64,
            handle: u64,
            probe: u32,
            unused: u32,
        }
        /// Part of an array in which a call may free handles or store new ones, before it has run or after.
        HandlesPassed {
            now: u64,
            site: u64,
            /// Their array's address, which tells apart the calls that are under way.
            array: u64,
            probe: u32,
            /// One or zero.
            has_returned: u32,
            /// How many handles of the array come before these.
            first: u32,
            /// How many of `handles` are in use.
            count: u32,
            handles: [u64; HandlesPassed::CAPACITY],
        }
    }

    /// Something that the eBPF engine must act on at once.
    Notice(Notice) {
        /// The loader has changed the libraries of a process whose threads do not wait for the tracer.
        LibrariesChanged {}
        /// The table of blocks is getting full.
        BlocksCrowded {}
        /// The observed window has closed, so the probes have nothing more to do.
        WindowClosed {}
    }
}

impl Frames {
    pub const CAPACITY: usize = 8;
}

/// A frame as the interpreter has it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct PythonFrame {
    /// As in [`NewCode`]. Zero if it runs no code.
    pub code: u64,
    /// The index of its instruction, or the distance to that from the start of the code object.
    pub instruction: u32,
    /// The byte at [`Offsets::mark`](crate::interpreter::Offsets::mark), or [`PythonFrame::CUT`].
    pub mark: u32,
}

impl PythonFrame {
    /// This is no frame: the walk could go no further.
    pub const CUT: u32 = u32::MAX;
    /// From Python 3.12 on, a frame whose mark is this or more stands for an entry to the evaluator, and has no code.
    pub const SHIM: u32 = 3;
}

impl PythonFrames {
    pub const CAPACITY: usize = 4;
}

impl CodeBytes {
    pub const WORDS: usize = 8;
}

impl HandlesPassed {
    pub const CAPACITY: usize = 5;
}

impl ResourceEvent {
    /// The process's clock at the call.
    pub fn now(&self) -> u64 {
        match *self {
            Self::MappingCall(MappingCall { now, .. })
            | Self::ThreadStarting(ThreadStarting { now })
            | Self::ThreadStarted(ThreadStarted { now, .. })
            | Self::ThreadExiting(ThreadExiting { now, .. })
            | Self::ThreadJoined(ThreadJoined { now, .. })
            | Self::ThreadDetached(ThreadDetached { now, .. })
            | Self::HandleMade(HandleMade { now, .. })
            | Self::HandleFreed(HandleFreed { now, .. })
            | Self::HandlesPassed(HandlesPassed { now, .. }) => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_comes_back_as_it_was_sent_and_garbage_as_nothing() {
        let frames = Frames { site: 1, first: 2, count: 3, frames: [u64::MAX; Frames::CAPACITY] };
        assert_eq!(Event::new(7, frames).message(), Some(Message::Site(SiteEvent::Frames(frames))));
        let closed = Event::new(7, WindowClosed {});
        assert_eq!(
            (closed.ledger, closed.message()),
            (7, Some(Message::Notice(Notice::WindowClosed(WindowClosed {}))))
        );
        assert_eq!(Event::read_from_bytes(&[0xff; size_of::<Event>()]).unwrap().message(), None);
    }
}
