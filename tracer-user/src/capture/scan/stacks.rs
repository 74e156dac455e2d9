//! Divides a thread's stack and registers among its functions.

use std::ops::Range;

use foldhash::HashMap;
use tracer_common::arch::{Base, Cursor, RETURN_SLOT};
use tracer_common::stack::End;

use super::memory::{WORD, Words};
use super::regions::{Place, Precedence, Regions};
use super::threads::{Activity, Thread};
use crate::capture::arch::registers::{FrameLayout, RED_ZONE};
use crate::capture::arch::thread_locals::CONTROL_BLOCK_BYTES;
use crate::capture::objects::LoadedModule;
use crate::capture::os::maps::Mapping;
use crate::model::Address;

/// Deeper than this is a runaway recursion, whose frames need no names.
const MOST_FRAMES: usize = 1024;
/// Past code that cannot be unwound, a return address is looked for this far up the stack.
const SEARCHED_BYTES: u64 = 16 << 10;
/// A frame whose size only an unseen frame pointer tells is taken to be no larger than this.
const LARGEST_FRAME: u64 = 256 << 10;

/// The layouts of all frames met so far.
pub type Layouts = HashMap<Address, Option<FrameLayout>>;

struct Frame {
    instruction: Address,
    /// From its own stack pointer to its caller's.
    range: Range<u64>,
    layout: FrameLayout,
}

pub struct Walker<'a, 'b> {
    /// With the addresses of their code, in order.
    pub modules: &'a [(Range<u64>, &'a LoadedModule)],
    pub layouts: &'a mut Layouts,
    pub words: &'a mut Words<'b>,
}

/// The stack that a thread was started on. `main` is the id of the process's first thread.
pub fn own_stack(
    thread: &Thread,
    main: Option<u32>,
    mappings: &[Mapping<'_>],
    words: &mut Words<'_>,
) -> Option<Range<u64>> {
    let sp = thread.registers.cursor.sp;
    let first = mappings.iter().rfind(|mapping| mapping.path == "[stack]").map(|mapping| mapping.start..mapping.end);
    // A thread that has forked is the first in the child, and is still on its old stack.
    let in_control_block = thread.name.pointer.and_then(|pointer| stack_in_control_block(pointer, words));
    in_control_block.or(first.filter(|first| first.contains(&sp) || Some(thread.name.id) == main))
}

/// glibc keeps the start and the size of a thread's stack side by side in its control block, which is at the top of that stack.
/// The mappings do not show where it starts: from glibc 2.42 on, the guard page is no mapping of its own.
fn stack_in_control_block(pointer: u64, words: &mut Words<'_>) -> Option<Range<u64>> {
    /// With the strictest alignment of a thread-local.
    const MOST_ABOVE: u64 = CONTROL_BLOCK_BYTES + (8 << 10);
    (pointer..pointer + CONTROL_BLOCK_BYTES).step_by(WORD as usize).find_map(|address| {
        let (start, size) = (words.at(address), words.at(address + WORD));
        let above = start.checked_add(size)?.checked_sub(pointer)?;
        let is_stack = (libc::PTHREAD_STACK_MIN as u64..start).contains(&size)
            && (CONTROL_BLOCK_BYTES / 2..MOST_ABOVE).contains(&above);
        is_stack.then_some(start..pointer)
    })
}

impl Walker<'_, '_> {
    /// `stack` is the thread's own.
    pub fn add_roots(&mut self, thread: &Thread, stack: Option<Range<u64>>, regions: &mut Regions) {
        let (mut frames, stuck_at) = self.walk_guessing(thread.registers.cursor);
        frames.extend(stuck_at.into_iter().flat_map(|cursor| self.walk_from_further_up(cursor)));
        // Unless the frames lead all the way out, this may be a coroutine's stack inside a frame of the thread's.
        let is_whole = stuck_at.is_none() && frames.is_sorted_by_key(|frame| frame.range.start);

        let unknown = regions.add(Place::Frame(Address::default()), Precedence::STACK);
        if let Some(stack) = stack {
            let red_zone = if thread.activity == Activity::Paused { 0 } else { RED_ZONE };
            let lowest = thread.registers.cursor.sp.saturating_sub(red_zone);
            let lowest = if stack.contains(&lowest) { lowest } else { stack.start };
            let may_be_in_use = !is_whole || thread.activity == Activity::Running;
            let below = may_be_in_use.then(|| regions.add(Place::Stale, Precedence::STALE));
            regions.assign(stack.start..lowest, below);
            regions.assign(lowest..stack.end, Some(unknown));
        }

        let mut add_frame = |(index, frame): (usize, &Frame)| {
            let region = regions.add(Place::Frame(frame.instruction), Precedence::of_frame(frames.len() - 1 - index));
            // A signal's frame may lead to another stack.
            if !frame.layout.rule.is(Base::Signal) {
                regions.assign(frame.range.clone(), Some(region));
            }
            region
        };
        let of_frames: Vec<u32> = frames.iter().enumerate().map(&mut add_frame).collect();
        let innermost = of_frames.first().copied().unwrap_or(unknown);
        regions.registers.extend(thread.registers.scratch.iter().map(|&value| (innermost, value)));
        let frames: Vec<(&Frame, u32)> = frames.iter().zip(of_frames).collect();
        self.add_preserved(thread, &frames, (!is_whole).then_some(unknown), regions);
    }

    /// A function saves a register in order to use it, and what it has saved is for one further out. `beyond` is the region of
    /// the frames that the walk did not find, if there are any.
    fn add_preserved(&mut self, thread: &Thread, frames: &[(&Frame, u32)], beyond: Option<u32>, regions: &mut Regions) {
        let mut may_hide = (thread.activity == Activity::Running)
            .then(|| beyond.or(frames.first().map(|(_, region)| *region)))
            .flatten();
        for (index, mut value) in thread.registers.preserved.into_iter().enumerate() {
            let mut is_guess = thread.activity == Activity::Asleep;
            let users = frames.iter().filter_map(|&(frame, region)| {
                Some((region, Some(frame.range.end.wrapping_add_signed(frame.layout.saved[index]?))))
            });
            for (region, saved_at) in users.chain(beyond.map(|region| (region, None))) {
                // While the C library waits, it has none of the program's pointers but the call's arguments.
                if !(is_guess && regions.is_of_libc(region)) {
                    regions.registers.push((region, value));
                    may_hide = may_hide.or(is_guess.then_some(region));
                }
                (value, is_guess) = (saved_at.map_or(0, |address| self.words.at(address)), false);
            }
        }
        regions.clues.extend(may_hide.map(|region| (region, thread.last_block)));
    }

    fn layout(&mut self, address: u64) -> Option<(Address, FrameLayout)> {
        let (code, module) = self.modules.get(self.modules.partition_point(|(code, _)| code.end <= address))?;
        let offset = code.contains(&address).then_some(address.wrapping_sub(module.bias))?;
        let instruction = Address { module: module.object.number, offset: offset as u32 };
        let layout = self.layouts.entry(instruction).or_insert_with(|| FrameLayout::at(&module.object, offset));
        Some((instruction, (*layout)?))
    }

    /// Also returns where the walk got stuck, if it did not reach the thread's first function.
    fn walk(&mut self, mut cursor: Cursor) -> (Vec<Frame>, Option<Cursor>) {
        let mut frames = Vec::new();
        while frames.len() < MOST_FRAMES
            && let Some((instruction, layout)) = self.layout(cursor.address)
        {
            let mut caller = cursor;
            let step = caller.step(layout.rule, |address| self.words.at(address));
            if step == Err(End::Broken) {
                break;
            }
            frames.push(Frame { instruction, range: cursor.sp..caller.sp, layout });
            if step.is_err() {
                return (frames, None);
            }
            cursor = caller;
        }
        (frames, Some(cursor))
    }

    /// The same for a thread whose frame pointer may be unknown, and so zero. If a frame needs it, each word above is tried.
    fn walk_guessing(&mut self, cursor: Cursor) -> (Vec<Frame>, Option<Cursor>) {
        let (mut frames, stuck_at) = self.walk(cursor);
        let mut lacks_it = |stuck: &Cursor| {
            stuck.bp == 0 && self.layout(stuck.address).is_some_and(|(_, layout)| stuck.needs_register(layout.rule))
        };
        if let Some(stuck) = stuck_at.filter(&mut lacks_it) {
            for bp in (stuck.sp..stuck.sp.saturating_add(LARGEST_FRAME)).step_by(WORD as usize) {
                if let (outer, None) = self.walk(Cursor { bp, ..stuck }) {
                    frames.extend(outer);
                    return (frames, None);
                }
            }
        }
        (frames, stuck_at)
    }

    /// Hand-written code has no unwind rules, and a return probe hides a return address. The frames beyond either start
    /// at the first word from which a walk does lead out.
    fn walk_from_further_up(&mut self, stuck: Cursor) -> Vec<Frame> {
        for slot in
            (stuck.sp.saturating_sub(RETURN_SLOT)..stuck.sp.saturating_add(SEARCHED_BYTES)).step_by(WORD as usize)
        {
            let cursor = Cursor { bp_at: stuck.bp_at, ..Cursor::of_caller(self.words.at(slot), slot, stuck.bp) };
            if let (frames, None) = self.walk(cursor) {
                return frames;
            }
        }
        Vec::new()
    }
}
