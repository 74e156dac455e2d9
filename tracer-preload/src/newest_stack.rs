//! The frames of the newest site. The next one has most of them too, and those are not sent again.

use tracer_common::stack::MAX_DEPTH;

pub struct NewestStack {
    depth: usize,
    /// Outermost first.
    frames: [u64; MAX_DEPTH],
}

impl NewestStack {
    /// Returns how many of the outermost frames have stayed.
    #[inline(always)]
    pub fn replace(&mut self, frames: impl Iterator<Item = u64>) -> usize {
        let (mut depth, mut shared) = (0, 0);
        for (slot, frame) in self.frames.iter_mut().zip(frames) {
            shared += usize::from(shared == depth && depth < self.depth && *slot == frame);
            (*slot, depth) = (frame, depth + 1);
        }
        self.depth = depth;
        shared
    }

    /// The supervisor has not heard of it after all.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.depth = 0;
    }

    #[inline(always)]
    pub fn frames(&self) -> &[u64] {
        &self.frames[..self.depth]
    }
}
