//! The walk over a thread's Python frames. It hashes them or, for a new site, sends them.

use super::code::Reader;
use super::objects::{Host, code_of, mark_of};
use crate::events::{PythonFrame, PythonFrames};
use crate::hash::mix;
use crate::interpreter::Offsets;
use crate::stack::MAX_DEPTH;

/// A walk's state. All zeroes is one that has ended.
#[repr(C)]
#[derive(Default)]
pub struct Walk {
    /// Of the frames so far. Zero if none has run any code.
    pub hash: u64,
    /// Not zero if the ring had no room for them.
    pub is_unsent: u64,
    /// The address of the next frame, or zero.
    frame: u64,
    depth: u64,
    /// Changes when any code object is freed. Those of this stack were alive before it was read, and stay so.
    epoch: u64,
    /// Its `site` is zero unless the frames are to be sent.
    batch: PythonFrames,
    reader: Reader,
}

impl Walk {
    /// Starts at `frame`. The frames are sent as those of `site`, unless that is zero.
    #[inline(always)]
    pub fn start(&mut self, host: &impl Host, frame: u64, site: u64) {
        let process = host.process();
        self.hash = 0;
        self.is_unsent = 0;
        self.frame = frame;
        self.depth = 0;
        self.epoch = mix(process.salt.get(), process.python.freed_codes.get());
        self.batch.site = site;
        self.reader.forget();
    }

    /// Takes a frame, or a piece of its code object. Returns false once there is no more.
    #[inline(always)]
    pub fn step(&mut self, host: &impl Host, offsets: &Offsets) -> bool {
        if self.reader.is_busy() {
            self.reader.step(host, offsets);
            return true;
        }
        if self.frame == 0 {
            return false;
        }
        let mark = mark_of(host, offsets, self.frame);
        let object = code_of(host, offsets, self.frame, mark);
        let mut found = PythonFrame { code: 0, instruction: 0, mark };
        if object != 0 {
            let Some(code) = self.hash_of_code(host, offsets, object) else { return true };
            let start = if offsets.mark == Offsets::NONE { 0 } else { object };
            let instruction = host.field(self.frame, offsets.instruction).wrapping_sub(start) as u32;
            found = PythonFrame { code, instruction, mark };
        }
        if (found.code == 0 && mark < PythonFrame::SHIM) || self.depth >= MAX_DEPTH as u64 {
            found = PythonFrame { code: 0, instruction: 0, mark: PythonFrame::CUT };
            self.frame = 0;
        } else {
            self.frame = host.field(self.frame, offsets.caller);
        }
        self.take(host, found);
        true
    }

    /// `None` if the object has to be read first.
    #[inline(always)]
    fn hash_of_code(&mut self, host: &impl Host, offsets: &Offsets, object: u64) -> Option<u64> {
        // The table's address is a second guard, in case a compiler has inlined the function that frees code objects.
        let key = mix(self.epoch ^ object, host.field(object, offsets.lines) << 16) | 1;
        let known = match host.codes().map_or(0, |cache| cache.hash_of(key)) {
            0 => self.reader.result_for(key),
            hash => Some(hash),
        };
        if known.is_none() {
            self.reader.start(key, object);
        }
        known
    }

    #[inline(always)]
    fn take(&mut self, host: &impl Host, found: PythonFrame) {
        // Whether a call went through the evaluator's entry depends on how warm the code is, and says nothing of the stack.
        if found.code != 0 || (found.mark == PythonFrame::CUT && self.hash != 0) {
            self.hash = mix(self.hash, found.code.wrapping_add(u64::from(found.instruction) << 1) ^ 2);
        }
        let position = self.depth as usize % PythonFrames::CAPACITY;
        self.depth += 1;
        if self.batch.site == 0 {
            return;
        }
        self.batch.frames[position] = found;
        self.batch.count = position as u32 + 1;
        self.batch.first = self.depth as u32 - self.batch.count;
        if (self.frame == 0 || position + 1 == PythonFrames::CAPACITY) && !send_frames(host, &self.batch) {
            self.is_unsent = 1;
            self.frame = 0;
        }
    }
}

// As in `code`.
#[inline(never)]
fn send_frames(host: &impl Host, event: &PythonFrames) -> bool {
    host.send(*event)
}
