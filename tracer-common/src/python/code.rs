//! Reads a code object while it lives: its address will be another's later, and the tracer would come too late.
//!
//! A first pass hashes its names and its table of lines, so that code which is compiled again and again stays the same
//! code. If the hash is new, a second pass sends them.

use zerocopy::TryFromBytes;

use super::objects::{Contents, Host, mix_chunk};
use crate::events::{CodeBytes, NewCode};
use crate::hash::mix;
use crate::interpreter::Offsets;

/// No more of a part is read, which is what the probes' ring can take at once. A table of this size covers some 3,000 lines.
pub const MOST_BYTES: u64 = 128 << 10;

/// What is sent of a code object, in order.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Part {
    Name,
    File,
    Lines,
}

const IDLE: u64 = 0;
const HASHING: u64 = 1;
const SENDING: u64 = 2;

#[repr(C)]
#[derive(Default)]
pub struct Reader {
    /// What the cache knows the code object by.
    key: u64,
    pass: u64,
    object: u64,
    /// How many parts this pass has begun.
    parts: u64,
    contents: Contents,
    /// How many of their bytes have been read.
    done: u64,
    /// Its `code` is the hash so far, and zero after a failure.
    event: CodeBytes,
}

impl Reader {
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.pass != IDLE
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        self.key = 0;
        self.pass = IDLE;
    }

    /// The hash of the code object that it has just read, if that is the one. Zero if it could not be read or sent.
    #[inline(always)]
    pub fn result_for(&self, key: u64) -> Option<u64> {
        (self.key == key).then_some(self.event.code)
    }

    #[inline(always)]
    pub fn start(&mut self, key: u64, object: u64) {
        self.key = key;
        self.object = object;
        self.event.code = 0;
        self.begin_pass(HASHING);
    }

    #[inline(always)]
    fn begin_pass(&mut self, pass: u64) {
        self.pass = pass;
        self.parts = 0;
        self.contents.bytes = 0;
    }

    #[inline(always)]
    pub fn step(&mut self, host: &impl Host, offsets: &Offsets) {
        let is_sound = if self.done < self.contents.bytes {
            self.read_chunk(host)
        } else if self.parts <= Part::Lines as u64 {
            self.begin_part(host, offsets)
        } else {
            self.end_pass(host, offsets)
        };
        if !is_sound {
            self.event.code = 0;
            self.pass = IDLE;
        }
    }

    #[inline(always)]
    fn begin_part(&mut self, host: &impl Host, offsets: &Offsets) -> bool {
        let part = self.parts;
        let contents = if part == Part::Lines as u64 {
            Contents::of_bytes(host, host.field(self.object, offsets.lines))
        } else {
            let field = if part == Part::Name as u64 { offsets.name } else { offsets.file };
            Contents::of_string(host, offsets, host.field(self.object, field))
        };
        self.contents = Contents { bytes: contents.bytes.min(MOST_BYTES), ..contents };
        self.done = 0;
        self.parts += 1;
        self.event.part = part as u8;
        self.event.width = contents.width as u8;
        if self.pass == HASHING {
            self.event.code = mix(self.event.code, contents.bytes << 8 | contents.width);
        }
        contents.width != 0
    }

    #[inline(always)]
    fn read_chunk(&mut self, host: &impl Host) -> bool {
        let count = self.contents.read(host, self.done, &mut self.event.words);
        self.event.first = self.done as u32;
        self.event.count = count as u16;
        self.done += count;
        if self.pass == HASHING {
            self.event.code = mix_chunk(self.event.code, &self.event.words);
        }
        count != 0 && (self.pass == HASHING || send_bytes(host, &self.event))
    }

    #[inline(always)]
    fn end_pass(&mut self, host: &impl Host, offsets: &Offsets) -> bool {
        let Some(cache) = host.codes() else { return false };
        let first_line = host.field(self.object, offsets.first_line) as u32;
        if self.pass == HASHING {
            self.event.code = mix(self.event.code, first_line.into()) | 1;
        }
        let (code, salted) = (self.event.code, self.event.code ^ host.process().salt.get());
        if self.pass == SENDING {
            let has_prologue = offsets.prologue != Offsets::NONE;
            let prologue = if has_prologue { host.field(self.object, offsets.prologue) as u32 } else { 0 };
            if !send_code(host, &NewCode { code, first_line, prologue }) {
                return false;
            }
            cache.mark_sent(salted);
        } else if !cache.is_sent(salted) {
            self.begin_pass(SENDING);
            return true;
        }
        cache.remember(self.key, code);
        self.pass = IDLE;
        true
    }
}

// An event is made in a function of its own, since a probe's chain of calls has only 512 bytes of stack in all.
#[inline(never)]
fn send_bytes(host: &impl Host, event: &CodeBytes) -> bool {
    host.send(*event)
}

#[inline(never)]
fn send_code(host: &impl Host, event: &NewCode) -> bool {
    host.send(*event)
}
