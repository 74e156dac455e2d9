//! The ledger's tables in kernel maps.
//!
//! A hash map's size is fixed and its buckets are paid for at once. So each table starts as one small map, and
//! user space adds larger ones behind it as it fills. Most blocks need no [hash map](tracer_common::brief) at all.

use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_query;
use tracer_common::events::{BlocksCrowded, Event, Payload};
use tracer_common::kernel::{BlockKey, Marks, STAMP_SHIFT, TIERS, is_in_crowd};
use tracer_common::ledger::{self, Block, Store};
use tracer_common::tally::{Context, Loss, Process, Tally};

use crate::maps::{self, Blocks, Sites};

const EEXIST: i32 = -17;

/// The tables, as one process sees them.
#[repr(transparent)]
pub struct Tables(Process);

/// Tries `visit` on the first map and then on those added, until it gives an answer.
macro_rules! in_tiers {
    ($first:expr, $more:expr, $visit:expr) => {
        'found: {
            if let Some(answer) = $visit(&$first) {
                break 'found Some(answer);
            }
            for tier in 0..TIERS as u32 {
                let Some(map) = $more.get(tier) else { break };
                if let Some(answer) = $visit(map) {
                    break 'found Some(answer);
                }
            }
            None
        }
    };
}

impl Tables {
    #[inline(always)]
    pub fn of(process: &Process) -> &Self {
        // SAFETY: `Self` wraps `Process` transparently.
        unsafe { &*(process as *const Process).cast() }
    }

    #[inline(always)]
    fn key(&self, address: u64) -> BlockKey {
        BlockKey::new(self.0.tag.get(), address)
    }

    /// Sends an event that the tracer must see at once. If the ring is full, the tracer is awake already.
    #[inline(always)]
    pub fn wake(&self, notice: impl Payload) {
        _ = maps::EVENTS.output(Event::new(self.0.tag.get(), notice), BPF_RB_FORCE_WAKEUP.into());
    }

    /// Makes the counters of a new site. Returns false if there is no room.
    #[inline(always)]
    pub fn add_site(&self, site: u64) -> bool {
        let Some(zeroes) = maps::zeroed::<Tally>() else { return false };
        let insert = |map: &Sites| {
            // SAFETY: a tally is integers, and the zeroes are never written.
            matches!(map.insert(site, unsafe { &*zeroes }, BPF_NOEXIST.into()), Ok(()) | Err(EEXIST)).then_some(())
        };
        in_tiers!(maps::SITES, maps::MORE_SITES, insert).is_some()
    }

    #[inline(never)]
    fn count_crowd(&self, change: u64) {
        let Some(control) = maps::CONTROL.get(0) else { return };
        let crowd = control.crowd.add(change);
        if crowd == control.crowd_limit.get() {
            self.wake(BlocksCrowded {});
        } else if crowd as i64 > control.crowd_stop.get() as i64 {
            self.0.is_ahead.set(1);
        }
    }

    #[inline(never)]
    fn retire_block(&self, size: u64, site: u64, replaced_by: u64) {
        ledger::retire(self, 0, Block { size, site }, replaced_by);
    }
}

impl Context for Tables {
    #[inline(always)]
    fn process(&self) -> &Process {
        &self.0
    }

    #[inline(never)]
    fn send_event(&self, event: &Event) -> bool {
        // A wake-up costs more than the event, so the tracer is left to its timer until the ring starts to fill.
        // SAFETY: the pointer is to a ring buffer's definition.
        let waiting =
            unsafe { bpf_ringbuf_query((&raw const maps::EVENTS).cast_mut().cast(), BPF_RB_AVAIL_DATA.into()) };
        let wake_at = maps::CONTROL.get(0).map_or(0, |control| control.wake_at.get());
        let flags = if waiting.wrapping_sub(wake_at) < 4096 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        // Three quarters full: the thread waits for the tracer to catch up, once its probe is done.
        if waiting > wake_at * 6 {
            self.0.is_ahead.set(1);
        }
        let sent = maps::EVENTS.output(event, flags.into()).is_ok();
        if !sent {
            self.0.lose(Loss::Ring);
        }
        sent
    }
}

impl Store for Tables {
    type Site = Tally;

    #[inline(always)]
    fn take(&self, address: u64) -> Block {
        let unstamped = |block: Block| Block { size: block.size % (1 << STAMP_SHIFT), ..block };
        if let Some(block) = maps::BRIEF_BLOCKS.get(0).and_then(|brief| brief.take(self.0.tag.get(), address)) {
            return unstamped(block);
        }
        let key = &self.key(address);
        let take = |map: &Blocks| {
            // SAFETY: only the thread that owns a block removes it, and the value is copied at once.
            let block = *unsafe { map.get(key) }?;
            _ = map.remove(key);
            Some(block)
        };
        let Some(block) = in_tiers!(maps::BLOCKS, maps::MORE_BLOCKS, take) else { return Block::default() };
        if is_in_crowd(address) {
            self.count_crowd(u64::MAX);
        }
        unstamped(block)
    }

    #[inline(always)]
    fn put(&self, address: u64, block: Block, tally: Option<&Tally>) -> Option<Block> {
        let displaced = self.take(address);
        let block = Block { size: block.size | self.0.scan_stamp.get() << STAMP_SHIFT, ..block };
        // Blocks that stay would soon have all the slots.
        let is_brief = tally.is_some_and(|tally| tally.frees.get() > tally.live_blocks());
        if !(is_brief && maps::BRIEF_BLOCKS.get(0)?.put(self.0.tag.get(), address, block)) {
            let (key, block) = (&self.key(address), &block);
            in_tiers!(maps::BLOCKS, maps::MORE_BLOCKS, |map: &Blocks| map.insert(key, block, BPF_NOEXIST.into()).ok())?;
            if is_in_crowd(address) {
                self.count_crowd(1);
            }
        }
        Some(displaced)
    }

    #[inline(always)]
    fn site(&self, site: u64) -> Option<&Tally> {
        maps::CONTROL.get(0)?.touched.replace(Marks::group(site), true);
        // SAFETY: a site's entry is removed only after its process has ended.
        in_tiers!(maps::SITES, maps::MORE_SITES, |map: &Sites| map.get_ptr(site)).map(|tally| unsafe { &*tally })
    }

    #[inline(always)]
    fn count(&self, tally: &Tally, change: impl FnOnce(&Tally)) {
        change(tally);
    }

    #[inline(always)]
    fn retire(&self, _address: u64, block: Block, replaced_by: u64) {
        if block.site != 0 {
            self.retire_block(block.size, block.site, replaced_by);
        }
    }
}
