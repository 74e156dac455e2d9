//! Brings a pass up to date with the blocks that were made and freed while it ran.
//!
//! The newest block is often the way to all the others, as in a list that grows at its head or an array that has been moved.

use std::ops::Range;

use tracer_common::arch::PAGE;
use tracer_common::ledger::Slot;

use super::blocks::is_young;
use super::graph::{Pointers, Seed};
use super::index::{block_at, extent};
use super::memory::{Span, WORD};
use super::regions::{Place, Region, Regions};
use super::roots::append;

const NONE: u32 = u32::MAX;

/// How the blocks of a pass became those that are live now. Blocks are named by their indexes.
pub struct Changes<'a> {
    now: &'a [Slot],
    /// For each of the former, what it is now, or [`NONE`] if it has gone.
    to_now: Vec<u32>,
    /// The reverse.
    to_before: Vec<u32>,
}

impl<'a> Changes<'a> {
    /// Both lists are in order of address.
    pub fn between(before: &[Slot], now: &'a [Slot]) -> Self {
        let (mut to_now, mut to_before, mut index) = (vec![NONE; before.len()], vec![NONE; now.len()], 0);
        // A young block may have been freed and made again.
        for (old_index, &old) in before.iter().enumerate().filter(|&(_, &old)| !is_young(old)) {
            index += now[index..].iter().take_while(|new| new.address() < old.address()).count();
            if now.get(index).is_some_and(|new| (new.address(), new.block()) == (old.address(), old.block())) {
                (to_now[old_index], to_before[index]) = (index as u32, old_index as u32);
            }
        }
        Self { now, to_now, to_before }
    }

    /// What a block that is live now was in the pass.
    pub fn before_of(&self, block: usize) -> Option<usize> {
        Some(self.to_before[block]).filter(|&old| old != NONE).map(|old| old as usize)
    }

    fn now_of(&self, block: u32) -> Option<u32> {
        Some(self.to_now[block as usize]).filter(|&new| new != NONE)
    }

    /// The pages of `spans` that are to be read again: those of new blocks, of the frames, and of each pointer to a block that
    /// has come or gone.
    pub fn pages_to_read(&self, pass: &Pointers, regions: &Regions, spans: &[Span]) -> Vec<Span> {
        let has_gone = |block: &u32| self.now_of(*block).is_none();
        let has_changed = |&(index, _): &(usize, &Slot)| {
            self.before_of(index).is_none_or(|old| pass.targets_of(old as u32).iter().any(has_gone))
        };
        let blocks = self.now.iter().enumerate().filter(has_changed).map(|(_, &block)| extent(block));
        let to_gone = pass.seeds.iter().filter(|seed| has_gone(&seed.block)).map(|seed| seed.address);
        let to_new =
            pass.misses.iter().filter(|(_, value)| block_at(self.now, *value).is_some()).map(|(address, _)| *address);
        let frames = regions.ranges().into_iter().filter(|&(_, region)| is_frame(&regions.all[region as usize]));

        let words = to_gone.chain(to_new).map(|address| address..address + WORD);
        let mut wanted: Vec<Range<u64>> = Vec::new();
        for range in blocks.chain(words).chain(frames.map(|(range, _)| range)) {
            let pages = range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
            wanted.extend((wanted.last() != Some(&pages)).then_some(pages));
        }
        wanted.sort_unstable_by_key(|range| range.start);
        let mut found = Vec::new();
        for range in wanted {
            let later = &spans[spans.partition_point(|span| span.range.end <= range.start)..];
            for span in later.iter().take_while(|span| span.range.start < range.end) {
                let start = range.start.max(span.range.start).max(found.last().map_or(0, |last: &Span| last.range.end));
                let part = start..range.end.min(span.range.end);
                (!part.is_empty()).then(|| append(&mut found, Span { range: part, ..*span }));
            }
        }
        found
    }

    /// The pointers of `again`, which is of the blocks and the `regions` now, with those of `pass` that join live blocks. The
    /// regions of the latter's seeds are `regions_of_pass`, and are numbered after the others.
    pub fn merge(&self, pass: &Pointers, regions_of_pass: &[Region], regions: &Regions, again: Pointers) -> Pointers {
        // Unless all stood still, such a word leads by now to a still newer block, which the ledger lacks.
        let to_new = || pass.misses.iter().filter_map(|&(address, value)| Some((address, block_at(self.now, value)?)));
        let mut from_blocks =
            to_new().filter_map(|(address, target)| Some((block_at(self.now, address)?, target))).peekable();
        let mut all = Pointers::default();
        for block in 0..self.now.len() {
            let earlier = self.before_of(block).into_iter().flat_map(|old| pass.targets_of(old as u32));
            let targets =
                again.targets_of(block as u32).iter().copied().chain(earlier.filter_map(|&old| self.now_of(old)));
            targets.for_each(|target| all.add(block, target));
            while let Some((_, target)) = from_blocks.next_if(|&(source, _)| source as usize <= block) {
                all.add(block, target);
            }
        }
        let from_roots = to_new().filter_map(|(address, block)| {
            let region = regions.at(address).filter(|_| block_at(self.now, address).is_none())?;
            let is_lasting = !is_frame(&regions.all[region as usize]) && !regions.is_of_libc(region);
            is_lasting.then_some(Seed { block, region, address })
        });
        let first_region = regions.all.len() as u32;
        let carry = |seed: &Seed| {
            let region = &regions_of_pass[seed.region as usize];
            // A new block's own mapping was taken for a root.
            let is_root = region.may_be_in_a_block() || block_at(self.now, seed.address).is_none();
            let block = self.now_of(seed.block).filter(|_| is_root && !is_frame(region))?;
            Some(Seed { block, region: first_region + seed.region, ..*seed })
        };
        all.seeds = again.seeds.into_iter().chain(pass.seeds.iter().filter_map(carry)).chain(from_roots).collect();
        Pointers::join(vec![all], self.now.len())
    }
}

fn is_frame(region: &Region) -> bool {
    matches!(region.place, Place::Frame(_))
}
