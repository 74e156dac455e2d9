//! Finds the site of a call, and tells the supervisor of a new one.

use core::cell::Cell;

use tracer_common::events::{Frames, NewSite};
use tracer_common::hash::{MIX, mix};
use tracer_common::ledger::Store as _;
use tracer_common::probe::Probe;
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::tally::Context as _;
use tracer_common::unwind::Place;

use crate::arch::Caller;
use crate::ledger::Ledger;
use crate::local::{Local, local};
use crate::newest_stack::NewestStack;
use crate::python::{self, Reading};
use crate::state::{MEMOS, STATE};
use crate::walk::{self, Call, Input, Memo, OwnStack, Readable, Walked};

/// A site gets a shortcut once it has allocated so often. Most run only a few times, while the program starts.
const RECURS: u64 = 16;

/// Marks the answer of a shortcut that is the hash of native frames, to which Python's must be added. Any other is a key.
const NEEDS_PYTHON: u64 = 1 << 63;

/// What a walk comes to.
#[derive(Clone, Copy, Default)]
struct Found {
    /// Zero if the site cannot be kept.
    key: u64,
    /// What a shortcut would answer. Zero if none can be had.
    answer: u64,
}

/// The key of the site of the call from `caller`. Zero if it cannot be kept.
///
/// Reading a new unwind rule takes kilobytes of stack, and so does describing Python's frames. Where the first walk comes upon
/// either, a second starts again on a stack of the library's.
#[inline(always)]
pub fn of_call(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    let key = match by_shortcut(ledger, probe, caller) {
        0 => {
            let found =
                find::<false>(ledger, probe, caller).unwrap_or_else(|| find_on_own_stack(ledger, probe, caller));
            if found.answer != 0 && recurs(ledger, found.key) {
                match learn(ledger, probe, caller, found.answer) {
                    0 => {}
                    address => read_rule_again(ledger, address),
                }
            }
            found.key
        }
        key => key,
    };
    local().last_site.set(key);
    key
}

#[inline(always)]
fn recurs(ledger: &Ledger, key: u64) -> bool {
    ledger.site(key).and_then(|site| ledger.wide_tally(site)).is_some_and(|tally| tally.allocations.get() >= RECURS)
}

/// `None` on a stack that the thread was not born with.
#[inline(always)]
fn as_call(ledger: &Ledger, probe: Probe, caller: Caller) -> Option<Call> {
    let process = ledger.process();
    let context = process.salt.get() ^ process.python.main.get() ^ u64::from(probe.to_bits()) << 32;
    let (sp, frame_pointer) = (caller.stack_pointer(), caller.frame_pointer());
    Some(Call { stack: OwnStack::above(local(), sp)?, frame_pointer, seed: sp.wrapping_mul(MIX) ^ context })
}

/// Zero if the stack must be walked.
#[inline(never)]
fn by_shortcut(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    #[inline(never)]
    fn with_python_frames(ledger: &Ledger, native_hash: u64) -> u64 {
        // SAFETY: a shortcut with this answer is made only for a native stack under which Python had frames.
        match unsafe { Reading::of_this_thread(ledger, true) }.hash() {
            0 => 0,
            hash => ledger.find_site(mix(native_hash, hash).wrapping_mul(MIX)).unwrap_or(0),
        }
    }
    let answer = as_call(ledger, probe, caller).and_then(|call| STATE.shortcuts.answer(&call, local().last_site.get()));
    match answer.unwrap_or(0) {
        key @ ..NEEDS_PYTHON => key,
        native_hash => with_python_frames(ledger, native_hash),
    }
}

/// Makes a shortcut for the call. If that fails for a rule which has left the cache, it returns that rule's address, or else
/// zero. The usual walk would not read it again, since it only compares the outer frames.
#[inline(never)]
fn learn(ledger: &Ledger, probe: Probe, caller: Caller, answer: u64) -> u64 {
    let Some(call) = as_call(ledger, probe, caller) else { return 0 };
    let without_rule = Cell::new(0);
    let walk = |note: &mut dyn FnMut(Input)| {
        let mut cursor = caller.cursor();
        note(Input::Word(caller.stack_pointer()));
        for _ in 0..MAX_DEPTH {
            let Some(Place { rule, .. }) = place::<false>(ledger, cursor.address) else {
                without_rule.set(cursor.address);
                return false;
            };
            if cursor.needs_register(rule) {
                note(Input::Register);
            }
            let read = |address| {
                note(Input::Word(address));
                call.stack.read(address)
            };
            if let Err(end) = cursor.step(rule, read) {
                return end == End::Complete;
            }
        }
        false
    };
    STATE.shortcuts.learn((&call, local().last_site.get()), answer, ledger, walk);
    without_rule.get()
}

#[cold]
#[inline(never)]
fn read_rule_again(ledger: &Ledger, address: u64) {
    ledger.on_own_stack(&mut || _ = place::<true>(ledger, address));
}

#[cold]
#[inline(never)]
fn find_on_own_stack(ledger: &Ledger, probe: Probe, caller: Caller) -> Found {
    let mut found = Found::default();
    ledger.on_own_stack(&mut || found = find::<true>(ledger, probe, caller).unwrap_or_default());
    found
}

/// `None` if it needs more stack than it has, which with `HAS_ROOM` it does not.
#[inline(always)]
fn find<const HAS_ROOM: bool>(ledger: &Ledger, probe: Probe, caller: Caller) -> Option<Found> {
    let first = ((local() as *const Local as u64).wrapping_mul(MIX) >> 40) as usize;
    let mut index = first;
    loop {
        let found = STATE.memos[index % MEMOS].try_with(
            #[inline(always)]
            |memo| site_of::<HAS_ROOM>(ledger, probe, &walk::<HAS_ROOM>(ledger, caller, memo)?),
        );
        if let Some(found) = found {
            return found;
        }
        index += 1;
        if index - first >= MEMOS {
            crate::sys::nap();
        }
    }
}

#[inline(always)]
fn place<const HAS_ROOM: bool>(ledger: &Ledger, address: u64) -> Option<Place> {
    let place = STATE.cache.place(address ^ ledger.process().salt.get(), |place| {
        if HAS_ROOM {
            walk::look_up(ledger.shared().modules_in_use(), address, place);
        }
    });
    (HAS_ROOM || place.frame != 0).then_some(place)
}

#[inline(never)]
fn walk<'a, const HAS_ROOM: bool>(ledger: &Ledger, caller: Caller, memo: &'a mut Memo) -> Option<Walked<'a>> {
    let (interpreter, salt) = (&ledger.process().python, ledger.process().salt.get());
    let readable = Readable::new(local(), caller.cursor().sp);
    let (read, hidden) = (|address| readable.word(address), |frame| interpreter.hides(frame));
    memo.walk(caller.cursor(), salt, |address| place::<HAS_ROOM>(ledger, address), read, hidden)
}

#[inline(always)]
fn site_of<const HAS_ROOM: bool>(ledger: &Ledger, probe: Probe, stack: &Walked<'_>) -> Option<Found> {
    let hash = mix(stack.hash(), probe.to_bits().into());
    if ledger.process().python.exists() {
        return with_python_frames::<HAS_ROOM>(ledger, probe, stack, hash);
    }
    let key = native_site(ledger, probe, stack, hash);
    Some(Found { key, answer: if stack.end == End::Complete { key } else { 0 } })
}

#[inline(always)]
fn native_site(ledger: &Ledger, probe: Probe, stack: &Walked<'_>, hash: u64) -> u64 {
    #[inline(never)]
    fn add(ledger: &Ledger, probe: Probe, stack: &Walked<'_>, hash: u64) -> u64 {
        ledger.add_site(hash, |key, newest| announce(ledger, key, probe, stack, newest))
    }
    let hash = hash.wrapping_mul(MIX);
    ledger.find_site(hash).unwrap_or_else(|| add(ledger, probe, stack, hash))
}

#[inline(never)]
fn with_python_frames<const HAS_ROOM: bool>(
    ledger: &Ledger,
    probe: Probe,
    stack: &Walked<'_>,
    native_hash: u64,
) -> Option<Found> {
    // SAFETY: the stack is the one that the thread has now.
    let frames = unsafe { Reading::of_this_thread(ledger, python::may_ask(ledger, stack)) };
    let (native_hash, python_hash) = (native_hash | NEEDS_PYTHON, frames.hash());
    // With no frames of Python's, the interpreter's own are all that there is to show.
    let hash = if python_hash == 0 { stack.frames().fold(native_hash, mix) } else { mix(native_hash, python_hash) };
    let hash = hash.wrapping_mul(MIX);
    let announce =
        |key, newest: &mut _| (python_hash == 0 || frames.send(key)) && announce(ledger, key, probe, stack, newest);
    let key = ledger.find_site(hash).or_else(|| HAS_ROOM.then(|| ledger.add_site(hash, announce)))?;
    Some(Found { key, answer: if python_hash != 0 && stack.end == End::Complete { native_hash } else { 0 } })
}

#[inline(always)]
fn announce(ledger: &Ledger, site: u64, probe: Probe, stack: &Walked<'_>, newest: &mut NewestStack) -> bool {
    let shared = newest.replace(stack.frames().rev());
    let frames = newest.frames();
    for (index, part) in frames[shared..].rchunks(Frames::CAPACITY).enumerate() {
        let first = (index * Frames::CAPACITY) as u32;
        let frames = core::array::from_fn(|index| part.iter().rev().nth(index).copied().unwrap_or(0));
        if !ledger.send(Frames { site, first, count: part.len() as u32, frames }) {
            return false;
        }
    }
    let (now, depth, shared) = (ledger.process().now(), frames.len() as u16, shared as u64);
    ledger.send(NewSite { site, now, probe: probe.to_bits(), depth, end: stack.end as u16, shared })
}
