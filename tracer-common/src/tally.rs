//! The counters of one process and of one site, and how an allocation or a free changes them.

use crate::clock;
use crate::events::{Beat, Event, LargerRequest, Payload, Reading};
use crate::interpreter::Interpreter;
use crate::pause::Pauses;
use crate::watch::{SEATS, Seats};
use crate::word::Word;

/// Why something went unrecorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The ring of events was full.
    Ring,
    /// The table of blocks was full.
    Blocks,
    /// The table of sites was full.
    Sites,
    /// A call's entry and return could not be paired, or it interrupted the engine itself.
    Calls,
}

impl Loss {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Ring, Self::Blocks, Self::Sites, Self::Calls];
}

/// The state of one process, which the tracer and the engine both write.
#[repr(C, align(64))]
#[derive(Default, zerocopy::FromBytes)]
pub struct Process {
    /// Names this ledger among all that the tracer has opened. A probe that carries another tag is stale.
    pub tag: Word,
    /// Not zero outside the observed window.
    pub closed: Word,
    /// Calls of the iteration function.
    pub calls: Word,
    /// Ticks since the start. The tracer keeps it.
    pub tick: Word,
    /// Calls per iteration.
    pub every: Word,
    /// Changes when a library is unloaded, which makes cached unwind rules stale.
    pub salt: Word,
    /// How many entries of the module table are in use.
    pub modules: Word,
    /// Not zero if a thread can be made to wait for the tracer: for a scan, and under eBPF for a library or the ring.
    pub holds: Word,
    /// Live bytes. It starts a cache line, apart from the words above, which are mostly read.
    pub heap: Word,
    /// The most that `heap` has been.
    pub peak: Word,
    /// Blocks that are out of the table while `realloc` works on them, and threads that are away from their own stack.
    /// A scan would miss what they point to.
    pub resizing: Word,
    /// Counts by [`Loss`].
    lost: [Word; 4],
    /// The sites that send their beats.
    pub watched: Seats,
    /// From 1 to [`Process::STAMPS`] while the process is being scanned, and else zero. Each new block is stamped with it, so that
    /// the scan can tell it from an older block that had the same address.
    pub scan_stamp: Word,
    /// Under eBPF, not zero if its next thread to leave a probe must wait for the tracer to make room.
    pub is_ahead: Word,
    /// Under eBPF, not zero once its main thread has called `pthread_exit`.
    pub is_headless: Word,
    /// Calls of `MPI_Init` and `MPI_Session_init`.
    pub inits: Word,
    /// Calls of `MPI_Session_finalize`.
    session_ends: Word,
    /// What `inits` was when one of those closed the window, or zero.
    pub inits_at_close: Word,
    /// Calls of `exit` and `_exit`.
    pub exits: Word,
    /// The resident bytes of the engine's tables in the process: those that the tracer has mapped too...
    pub shared_tables: Word,
    /// ...and those that it only reads.
    pub own_tables: Word,
    /// Under preload, a thread whose large block takes `heap` above this waits until the tracer has looked at the free memory.
    pub heap_ceiling: Word,
    /// Where it waits for a scan.
    pub pauses: Pauses,
    /// Its Python interpreter.
    pub python: Interpreter,
}

impl Process {
    /// How many stamps there are. They fit in six bits.
    pub const STAMPS: u64 = 63;

    /// The clock's value.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        match self.calls.get() {
            0 => self.tick.get(),
            calls => clock::value(self.tick.get(), calls, self.every.get()),
        }
    }

    /// Makes every word zero, for the next process that is given this place.
    pub fn clear(&self) {
        let Self {
            tag,
            closed,
            calls,
            tick,
            every,
            salt,
            modules,
            holds,
            heap,
            peak,
            resizing,
            lost,
            watched,
            scan_stamp,
            is_ahead,
            is_headless,
            inits,
            session_ends,
            inits_at_close,
            exits,
            shared_tables,
            own_tables,
            heap_ceiling,
            pauses,
            python,
        } = self;
        let words = [tag, closed, calls, tick, every, salt, modules, holds, heap, peak, resizing, scan_stamp, is_ahead];
        let more = [is_headless, inits, session_ends, inits_at_close, exits, shared_tables, own_tables, heap_ceiling];
        words.into_iter().chain(more).chain(lost).chain(pauses.words()).for_each(|word| word.set(0));
        (0..SEATS).for_each(|seat| watched.free(seat));
        python.clear();
    }

    /// Counts the end of an MPI session. Closes the window, and returns true, if MPI is then no longer in use.
    #[inline(always)]
    pub fn end_session(&self) -> bool {
        let is_last = self.session_ends.add(1) == self.inits.get() && self.closed.get() == 0;
        if is_last {
            self.inits_at_close.set(self.inits.get());
            self.closed.set(1);
        }
        is_last
    }

    /// Counts one loss.
    #[inline(always)]
    pub fn lose(&self, loss: Loss) {
        self.lost[loss as usize].add(1);
    }

    /// How many events have been lost in this way.
    pub fn lost(&self, loss: Loss) -> u64 {
        self.lost[loss as usize].get()
    }
}

/// Where a tally finds its process and sends its events.
pub trait Context {
    /// The process.
    fn process(&self) -> &Process;
    /// Sends an event, or counts it as lost and returns false.
    fn send_event(&self, event: &Event) -> bool;
    /// The same for an event of this process.
    #[inline(always)]
    fn send(&self, payload: impl Payload) -> bool {
        self.send_event(&Event::new(self.process().tag.get(), payload))
    }
}

/// An amount of memory.
#[derive(Clone, Copy, Debug)]
pub struct Amount {
    /// Requested bytes.
    pub bytes: u64,
    /// Blocks.
    pub blocks: u64,
}

/// The counters of one site in one process. All zeroes is a site that has done nothing.
#[repr(C)]
#[derive(Default, zerocopy::FromBytes)]
pub struct Tally {
    /// Bytes ever allocated.
    pub allocated: Word,
    /// Blocks ever allocated.
    pub allocations: Word,
    /// Bytes ever freed.
    pub freed: Word,
    /// Blocks ever freed.
    pub frees: Word,
    /// The most bytes live at once.
    pub peak: Word,
    /// The clock value that ends the stretch in which the site was last touched.
    pub until: Word,
    /// The fewest bytes live in that stretch.
    pub floor: Word,
    /// The same as `until`, for the stretch in which it last allocated.
    pub allocated_until: Word,
    /// The process's peak when the site was last touched.
    seen_peak: Word,
    /// The bytes live when the process reached `seen_peak`.
    at_peak: Word,
    /// The size in the last [`LargerRequest`].
    grew_to: Word,
    /// One more than the smallest request, so that zero means none.
    smallest: Word,
    /// What the last [`Reading`] said.
    sent_bytes: Word,
    sent_blocks: Word,
}

impl Tally {
    /// How many counters it has.
    pub const WORDS: usize = size_of::<Self>() / size_of::<Word>();

    /// The counters in the order of their fields.
    #[inline(always)]
    pub fn words(&self) -> &[Word; Self::WORDS] {
        // SAFETY: the structure is that many words, in order and with no padding.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }

    /// Bytes live now.
    #[inline(always)]
    pub fn live_bytes(&self) -> u64 {
        // Frees are read first: a block that comes and goes between the two reads must not make this negative.
        let freed = self.freed.get();
        self.allocated.get().wrapping_sub(freed)
    }

    /// Blocks live now.
    #[inline(always)]
    pub fn live_blocks(&self) -> u64 {
        let frees = self.frees.get();
        self.allocations.get().wrapping_sub(frees)
    }

    /// Bytes that were live when the process's heap reached `peak`, its highest so far.
    pub fn share_of_peak(&self, peak: u64) -> u64 {
        if self.seen_peak.get() == peak { self.at_peak.get() } else { self.live_bytes() }
    }

    /// The smallest request.
    pub fn smallest(&self) -> u64 {
        self.smallest.get().saturating_sub(1)
    }

    /// Counts a request of `size` bytes, which stands for `amount` (more than itself when sampling).
    #[inline(always)]
    pub fn add(&self, context: &impl Context, site: u64, size: u64, amount: Amount) {
        let process = context.process();
        self.catch_up(context, site);
        if self.allocated_until.get() != self.until.get() {
            self.beat(context, site);
        }
        let freed = self.freed.get();
        self.allocated.add(amount.bytes);
        self.allocations.add(amount.blocks);
        if self.allocated.get().wrapping_sub(freed) > self.peak.get() {
            self.raise_peak();
        }
        let heap = process.heap.add(amount.bytes);
        if heap > process.peak.get() {
            process.peak.set(heap);
        }
        if size < self.smallest.get().wrapping_sub(1) {
            self.smallest.set(size + 1);
        }
        // Steps of two fifths catch buffers that grow by half, and bound the events of a site to about a hundred.
        let last = self.grew_to.get();
        if size > last + last / 5 * 2 {
            self.grew_to.set(size);
            context.send(LargerRequest { site, size });
        }
    }

    /// Notes the first allocation of a stretch, and tells of it if the site is watched.
    #[inline(always)]
    fn beat(&self, context: &impl Context, site: u64) {
        let (before, until) = (self.allocated_until.get(), self.until.get());
        self.allocated_until.set(until);
        // Most sites run once, and must not take a seat.
        let (Some(before @ 1..), Some(_)) = (clock::tick_of(before), clock::tick_of(until)) else { return };
        let tick = context.process().tick.get();
        let pause = (tick + 1).saturating_sub(before);
        if let Some(seat) = context.process().watched.find_or_take(site, pause) {
            context.send(Beat { site, tick, allocations: self.allocations.get(), pause, seat: seat as u64 });
        }
    }

    /// Reads the frees last, so that other threads' traffic between the reads cannot inflate the peak.
    #[inline(always)]
    fn raise_peak(&self) {
        let allocated = self.allocated.get();
        let live = allocated.wrapping_sub(self.freed.get());
        if live as i64 > self.peak.get() as i64 {
            self.peak.set(live);
        }
    }

    /// Counts a free. `replaced_by` are the bytes of the block that it has been resized to, if that is this site's too.
    #[inline(always)]
    pub fn remove(&self, context: &impl Context, site: u64, amount: Amount, replaced_by: u64) {
        self.catch_up(context, site);
        let freed = self.freed.add(amount.bytes);
        self.frees.add(amount.blocks);
        context.process().heap.add(amount.bytes.wrapping_neg());
        let live = self.allocated.get().wrapping_sub(freed).wrapping_add(replaced_by);
        if live < self.floor.get() {
            self.floor.set(live);
        }
    }

    /// Notes what the site held at the boundary and at the heap's peak that have passed since its last touch.
    #[inline(always)]
    fn catch_up(&self, context: &impl Context, site: u64) {
        let process = context.process();
        let (now, until, peak) = (process.now(), self.until.get(), process.peak.get());
        if peak != self.seen_peak.get() {
            self.seen_peak.set(peak);
            self.at_peak.set(self.live_bytes());
        }
        if now >= until {
            let (bytes, blocks) = (self.live_bytes(), self.live_blocks());
            self.until.set(clock::stretch_end(now, process.every.get()));
            if (bytes ^ self.sent_bytes.get()) | (blocks ^ self.sent_blocks.get()) != 0 {
                self.sent_bytes.set(bytes);
                self.sent_blocks.set(blocks);
                context.send(Reading { site, at: until, bytes, blocks, floor: self.floor.get() });
            }
            self.floor.set(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::cell::RefCell;
    use std::vec::Vec;

    use super::*;
    use crate::events::{Message, SiteEvent};

    /// A process that keeps what its sites send.
    #[derive(Default)]
    struct Rig {
        process: Process,
        sent: RefCell<Vec<SiteEvent>>,
    }

    impl Context for Rig {
        fn process(&self) -> &Process {
            &self.process
        }

        fn send_event(&self, event: &Event) -> bool {
            let Some(Message::Site(event)) = event.message() else { panic!("{event:?}") };
            self.sent.borrow_mut().push(event);
            true
        }
    }

    impl Rig {
        fn allocate(&self, tally: &Tally, bytes: u64) {
            tally.add(self, 1, bytes, Amount { bytes, blocks: 1 });
        }

        fn free(&self, tally: &Tally, bytes: u64) {
            tally.remove(self, 1, Amount { bytes, blocks: 1 }, 0);
        }

        fn next_iteration(&self) {
            self.process.calls.add(1);
        }

        fn readings(&self) -> Vec<Reading> {
            let reading =
                |event: &SiteEvent| if let SiteEvent::Reading(reading) = event { Some(*reading) } else { None };
            self.sent.borrow().iter().filter_map(reading).collect()
        }
    }

    #[test]
    fn balanced_allocation_sends_no_reading() {
        let (rig, tally) = (Rig::default(), Tally::default());
        for size in [30, 10, 20] {
            rig.next_iteration();
            rig.allocate(&tally, size);
            rig.free(&tally, size);
        }
        assert_eq!(rig.readings(), []);
        assert_eq!((tally.live_bytes(), tally.live_blocks(), tally.allocated.get()), (0, 0, 60));
        assert_eq!((tally.peak.get(), tally.smallest()), (30, 10));
    }

    #[test]
    fn the_first_touch_after_a_boundary_tells_what_was_held_there_and_the_floor_before_it() {
        let (rig, tally) = (Rig::default(), Tally::default());
        rig.next_iteration();
        rig.allocate(&tally, 100);
        rig.allocate(&tally, 8);
        (0..5).for_each(|_| rig.next_iteration());
        rig.free(&tally, 100);
        rig.allocate(&tally, 50);
        rig.next_iteration();
        rig.allocate(&tally, 1);
        let expected = [
            Reading { site: 1, at: clock::CALLS + 2, bytes: 108, blocks: 2, floor: 0 },
            Reading { site: 1, at: clock::CALLS + 7, bytes: 58, blocks: 2, floor: 8 },
        ];
        assert_eq!(rig.readings(), expected);
    }

    #[test]
    fn a_block_that_is_resized_is_never_gone() {
        let (rig, tally) = (Rig::default(), Tally::default());
        rig.allocate(&tally, 100);
        rig.next_iteration();
        for (old, new) in [(100, 120), (120, 90), (90, 200)] {
            tally.remove(&rig, 1, Amount { bytes: old, blocks: 1 }, new);
            rig.allocate(&tally, new);
        }
        assert_eq!((tally.floor.get(), tally.peak.get()), (90, 200));
    }

    #[test]
    fn a_site_that_recurs_tells_once_a_tick_how_often_it_has_allocated() {
        let (rig, tally) = (Rig::default(), Tally::default());
        for tick in [2, 2, 2, 5, 5, 6] {
            rig.process.tick.set(tick);
            rig.allocate(&tally, 0);
            rig.free(&tally, 0);
        }
        let beats = [
            Beat { site: 1, tick: 5, allocations: 3, pause: 3, seat: 10 },
            Beat { site: 1, tick: 6, allocations: 5, pause: 1, seat: 10 },
        ];
        assert_eq!(*rig.sent.borrow(), beats.map(SiteEvent::Beat));
    }

    #[test]
    fn each_site_remembers_its_share_of_the_heaps_peak() {
        let (rig, pool, scratch) = (Rig::default(), Tally::default(), Tally::default());
        rig.allocate(&pool, 10);
        rig.allocate(&scratch, 1000);
        rig.free(&scratch, 1000);
        assert_eq!([&pool, &scratch].map(|tally| tally.share_of_peak(1010)), [10, 1000]);
        rig.allocate(&pool, 500);
        assert_eq!((rig.process.peak.get(), rig.process.heap.get(), pool.share_of_peak(1010)), (1010, 510, 10));
    }

    #[test]
    fn only_a_much_larger_request_is_news() {
        let (rig, tally) = (Rig::default(), Tally::default());
        [100, 100, 140, 150, 20].into_iter().for_each(|size| rig.allocate(&tally, size));
        assert_eq!(
            *rig.sent.borrow(),
            [100, 150].map(|size| SiteEvent::LargerRequest(LargerRequest { site: 1, size }))
        );
    }
}
