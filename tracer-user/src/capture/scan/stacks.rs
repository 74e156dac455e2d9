//! Divides a stopped thread's stack and registers among its functions.

use std::ops::Range;

use foldhash::HashMap;
use tracer_common::arch::{Cursor, RETURN_SLOT};
use tracer_common::stack::End;

use super::memory::{WORD, Words};
use super::regions::{Place, Precedence, Regions};
use crate::capture::arch::registers::{FrameLayout, Registers};
use crate::capture::objects::LoadedModule;
use crate::recording::Address;

/// Deeper than this is a runaway recursion, whose frames need no names.
const MOST_FRAMES: usize = 1024;
/// Past code that cannot be unwound, a return address is looked for this far up the stack.
const SEARCHED_BYTES: u64 = 16 << 10;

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

impl Walker<'_, '_> {
    /// `stack` is the thread's own, if it is on that.
    pub fn add_roots(&mut self, thread: &Registers, stack: Option<Range<u64>>, regions: &mut Regions) {
        let (mut frames, stuck_at) = self.walk(thread.cursor);
        frames.extend(stuck_at.into_iter().flat_map(|cursor| self.walk_from_further_up(cursor)));

        let unknown = regions.add(Place::Frame(Address::default()), Precedence::STACK);
        let lowest = thread.cursor.sp.saturating_sub(thread.red_zone);
        if let Some(stack) = stack {
            // Unless the frames lead all the way out, this may be a coroutine's stack inside a frame of the thread's.
            let is_whole = stuck_at.is_none() && frames.is_sorted_by_key(|frame| frame.range.start);
            let below = (!is_whole).then(|| regions.add(Place::Stale, Precedence::STALE));
            regions.assign(stack.start..lowest, below);
            regions.assign(lowest..stack.end, Some(unknown));
        }

        let mut preserved = thread.preserved;
        let mut innermost = None;
        for (index, frame) in frames.iter().enumerate() {
            let region = regions.add(Place::Frame(frame.instruction), Precedence::of_frame(frames.len() - 1 - index));
            innermost.get_or_insert(region);
            // A signal's frame may lead to another stack.
            if !frame.layout.rule.is(tracer_common::arch::Base::Signal) {
                regions.assign(frame.range.clone(), Some(region));
            }
            // A function saves a register in order to use it. What it has saved is for one further out.
            for (value, offset) in preserved.iter_mut().zip(frame.layout.saved) {
                if let Some(offset) = offset {
                    let saved = self.words.at(frame.range.end.wrapping_add_signed(offset));
                    regions.registers.push((region, std::mem::replace(value, saved)));
                }
            }
        }
        regions.registers.extend(preserved.map(|value| (unknown, value)));
        regions.registers.extend(thread.scratch.iter().map(|&value| (innermost.unwrap_or(unknown), value)));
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
