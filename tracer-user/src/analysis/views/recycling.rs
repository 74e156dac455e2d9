//! A library that keeps freed blocks for reuse calls the allocator wherever its free list runs dry, which need not be
//! where it makes the objects that leak. Only the first of those came straight from the allocator.

use std::sync::Arc;

use foldhash::HashSet;

use crate::analysis::{Job, Site, Verdict};
use crate::recording::Frame;

/// A free list's own function, and the one that asks it for a block.
const INNER_FRAMES: usize = 2;
/// One call that allocates only the first time may be setting something up. So many show a free list.
const REUSING_CALLS: usize = 2;

/// The user's call, and the frames outside it.
fn call(site: &Site) -> Option<&[Arc<Frame>]> {
    Some(&site.stack.frames[site.origin.user.filter(|&user| user > site.origin.caller + INNER_FRAMES)?..])
}

fn key(frames: &[Arc<Frame>]) -> Vec<(&str, u32)> {
    frames.iter().map(|frame| (&*frame.module_path, frame.offset)).collect()
}

fn block_size(site: &Site) -> u64 {
    site.worst().allocated_bytes / site.worst().allocations.max(1)
}

fn distinct_calls<'a>(sites: impl IntoIterator<Item = &'a Site>) -> HashSet<Vec<(&'a str, u32)>> {
    sites.into_iter().filter_map(call).map(key).collect()
}

/// The library's function that the user called.
fn entry(site: &Site) -> Option<&str> {
    site.stack.frames[site.origin.user?.checked_sub(1)?].function.as_deref()
}

/// The site that made the first of the objects which pile up at `lead`, if that is another and the library reuses blocks.
pub fn first_maker<'a>(job: &'a Job, lead: &Site) -> Option<&'a Site> {
    // Nearly all that a script keeps has that one root, so sharing it shows nothing.
    let (own_call, holder) = (call(lead)?, lead.holder().filter(|way| !way.root.is_python_objects())?);
    let inner = lead.stack.frames.get(..=lead.origin.caller + INNER_FRAMES)?;
    let is_alike = |site: &&Site| {
        site.verdict == Verdict::Pool && site.stack.frames.starts_with(inner) && block_size(site) == block_size(lead)
    };
    let alike: Vec<&Site> = job.sites.iter().filter(is_alike).collect();
    let lies_with_the_rest = |site: &&Site| {
        let Some(way) = site.holder() else { return false };
        let leads_through = |id: u64| way.through.iter().any(|stack| stack.id == id);
        leads_through(lead.stack.id)
            || (way.root == holder.root && holder.through.iter().all(|stack| leads_through(stack.id)))
    };
    let is_beside_in_the_loop = |site: &&Site| call(site).is_some_and(|call| call[1..] == own_call[1..]);
    let in_loop: Vec<&Site> = alike.iter().copied().filter(is_beside_in_the_loop).collect();
    let first: Vec<&Site> =
        in_loop.iter().copied().filter(|site| entry(site) != entry(lead) && lies_with_the_rest(site)).collect();
    let is_clear = distinct_calls(first.iter().copied()).len() == 1;
    (is_clear && are_reused(job, lead, &alike, &in_loop)).then(|| first[0])
}

/// `alike` are the pools of the blocks that `lead` allocates, and `in_loop` those under calls beside its own. Either one
/// such block waits at the head of a list of the library's, or calls that are seen to recur have allocated only once.
fn are_reused(job: &Job, lead: &Site, alike: &[&Site], in_loop: &[&Site]) -> bool {
    let library = &lead.stack.frames[lead.origin.caller].module_path;
    let is_spare = |site: &&Site| {
        site.holder().is_some_and(|holder| holder.through.is_empty() && *holder.root.module == **library)
    };
    let mut calls = distinct_calls(in_loop.iter().copied());
    if !alike.iter().any(is_spare) {
        let recurs = |site: &&Site| site.worst().allocations >= lead.worst().allocations / 2;
        let recurring = distinct_calls(job.sites.iter().filter(recurs));
        calls.retain(|call| recurring.contains(call));
    }
    calls.len() >= REUSING_CALLS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Seen, job_of_files, named, scanned, site};

    /// `make`'s object is never closed. `read` and `write` each borrow a block, and `write` finds the list empty.
    fn maker(are_calls_repeated: bool) -> Option<String> {
        let of = |[a, b, c]: [&str; 3], call: &str, bytes: fn(u64) -> u64, allocations: u64| {
            let inner = [a, b, c, &format!("lib_{call}")].map(|name| format!("{name}@/usr/lib/libobjects.so"));
            let mut history = site(&[&inner[0], &inner[1], &inner[2], &inner[3], call, "main"], bytes);
            (history.totals.allocations, history.totals.allocated_bytes) = (allocations, 10 * allocations);
            history
        };
        let (listed, other) = (["take", "new_id", "register"], ["scratch", "b", "c"]);
        let repeats = if are_calls_repeated { 100 } else { 1 };
        let sites = vec![
            of(listed, "write", |at| 10 * at, 100),
            of(listed, "make", |_| 10, 1),
            of(listed, "read", |_| 10, 1),
            of(other, "make", |_| 0, repeats),
            of(other, "read", |_| 0, repeats),
        ];
        let seen = |site, at| Seen {
            held: if site == 0 { at } else { 1 },
            global: if site < 2 { "ids" } else { "free" },
            ..Seen::default()
        };
        let job = job_of_files([scanned(sites, &[2, 50], seen)]);
        first_maker(&job, named(&job, "take")).map(|site| site.user_frame().unwrap().name().into())
    }

    #[test]
    fn the_call_that_made_the_first_object_is_named_only_where_blocks_are_seen_to_be_reused() {
        assert_eq!([maker(true), maker(false)], [Some("make".to_owned()), None]);
    }
}
