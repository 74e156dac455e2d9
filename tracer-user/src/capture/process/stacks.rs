//! Puts the stacks of new sites together. Each has most of its outer frames in common with the one before, so neither
//! an engine nor the writer need be told of those again.

use tracer_common::events::{Frames, NewSite};
use tracer_common::stack::MAX_DEPTH;
use tracer_common::unwind::frame_parts;

use crate::capture::parts::Parts;
use crate::model::Address;
use crate::recording::OwnFrames;

/// All its stacks are innermost first.
#[derive(Default)]
pub struct NewStacks {
    /// Those whose last event is still to come.
    partial: Parts<u64>,
    last_received: Vec<Address>,
    last_written: Vec<Address>,
}

impl NewStacks {
    pub fn add_frames(&mut self, part: &Frames) {
        self.partial.add(part.site, (part.first as usize).min(MAX_DEPTH), &part.frames);
    }

    /// The stack that `site` completes.
    pub fn complete(&mut self, site: &NewSite) -> &[Address] {
        let depth = usize::from(site.depth).min(MAX_DEPTH);
        let shared = (site.shared as usize).min(depth).min(self.last_received.len());
        let own = self.partial.take(site.site).iter().take(depth - shared).map(|&frame| frame_parts(frame));
        let replaced = ..self.last_received.len() - shared;
        self.last_received.splice(replaced, own.map(|(module, offset)| Address { module, offset }));
        &self.last_received
    }

    /// Splits the next stack for the writer into the frames that are its own, and the count of the rest.
    pub fn split(&mut self, frames: &[Address]) -> (OwnFrames, usize) {
        let shared =
            frames.iter().rev().zip(self.last_written.iter().rev()).take_while(|(new, old)| new == old).count();
        frames.clone_into(&mut self.last_written);
        (OwnFrames::from_slice(&frames[..frames.len() - shared]), shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_takes_its_outer_frames_from_the_one_before_and_no_more_than_that_had() {
        let mut stacks = NewStacks::default();
        let mut complete = |own: &[u64], shared: usize| {
            let frames = std::array::from_fn(|index| own.get(index).copied().unwrap_or(0));
            stacks.add_frames(&Frames { site: 1, first: 0, count: own.len() as u32, frames });
            let site =
                NewSite { site: 1, depth: (own.len() + shared) as u16, shared: shared as u64, ..NewSite::default() };
            let whole = stacks.complete(&site).to_vec();
            (whole.iter().map(|frame| frame.offset).collect::<Vec<_>>(), stacks.split(&whole).1)
        };
        assert_eq!(complete(&[3, 2, 1], 0), (vec![3, 2, 1], 0));
        assert_eq!(complete(&[5, 4], 2), (vec![5, 4, 2, 1], 2));
        assert_eq!(complete(&[6, 4, 2, 1], 0), (vec![6, 4, 2, 1], 3));
        assert_eq!(complete(&[], 1), (vec![1], 1));
        assert!(complete(&[7], 900).0.len() <= Frames::CAPACITY + 1);
    }
}
