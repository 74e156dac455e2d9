//! A library that keeps freed blocks for reuse calls the allocator wherever its free list runs dry, which need not be
//! where it makes the objects that leak. Only the first of those came straight from the allocator.

use std::cmp::Reverse;

use foldhash::HashSet;

use crate::analysis::{Job, Site, Verdict};
use crate::model::{Frame, Stack};

/// A free list's own function, and the one that asks it for a block.
const INNER_FRAMES: usize = 2;
/// One call that allocates only the first time may be setting something up. So many show a free list.
const REUSING_CALLS: usize = 2;

/// What is known of where some leaking objects are made.
#[derive(Clone, Copy)]
pub enum Maker<'a> {
    /// Nothing speaks against the call under which they are allocated.
    Lead,
    /// The site that made the first of them.
    First(&'a Site),
    /// A block from another call is among them, but that call may have given it back.
    Unclear,
}

/// The user's call, and the frames outside it.
fn call(site: &Site) -> Option<Vec<&Frame>> {
    let user = site.origin.user.filter(|&user| user > site.origin.caller + INNER_FRAMES)?;
    Some(site.stack.frames().skip(user).collect())
}

fn key(frames: Vec<&Frame>) -> Vec<(&str, u32)> {
    frames.iter().map(|frame| (&*frame.module_path, frame.offset)).collect()
}

fn block_size(site: &Site) -> u64 {
    site.worst().totals().allocated_bytes / site.worst().totals().allocations.max(1)
}

fn distinct_calls<'a>(sites: impl IntoIterator<Item = &'a Site>) -> HashSet<Vec<(&'a str, u32)>> {
    sites.into_iter().filter_map(call).map(key).collect()
}

/// The library's function that the user called.
fn entry(site: &Site) -> Option<&str> {
    site.stack.frame(site.origin.user?.checked_sub(1)?)?.function()
}

/// Whether `site` is a pool of the kind of blocks that `growing` allocates.
fn is_pool_like(site: &Site, growing: &Site) -> bool {
    let depth = growing.origin.caller + INNER_FRAMES;
    site.verdict == Verdict::Pool
        && block_size(site) == block_size(growing)
        && growing.stack.frame(depth).is_some()
        && site.stack.frames().take(depth + 1).eq(growing.stack.frames().take(depth + 1))
}

/// Whether the user makes both calls in one function, from one caller.
fn are_side_by_side(a: &Site, b: &Site) -> bool {
    call(a).zip(call(b)).is_some_and(|(a, b)| a[1..] == b[1..])
}

fn is_reached_through(site: &Site, id: u64) -> bool {
    site.holder().is_some_and(|way| way.through.backwards().any(|stack| stack.id == id))
}

/// Whether the blocks of `site` are in the container in which those of `lead` pile up.
fn lies_with(site: &Site, lead: &Site) -> bool {
    let is_on_the_same_way = site.holder().zip(lead.holder()).is_some_and(|(way, leads)| {
        way.root == leads.root && leads.through.backwards().all(|stack| is_reached_through(site, stack.id))
    });
    is_on_the_same_way || is_reached_through(site, lead.stack.id)
}

/// `lead` allocates the outermost blocks of some leaking objects. `family` are all of their sites.
pub fn maker<'a>(job: &'a Job, lead: &Site, family: &[&'a Site]) -> Maker<'a> {
    // Nearly all that a script keeps has that one root, so sharing it shows nothing.
    if call(lead).is_none() || lead.holder().is_none_or(|way| way.root.is_python_objects()) {
        return Maker::Lead;
    }
    let is_in_loop = |site: &&Site| is_pool_like(site, lead) && are_side_by_side(site, lead);
    let in_loop: Vec<&Site> = job.sites.iter().filter(is_in_loop).collect();
    if !are_reused(job, lead, family, &in_loop) {
        return Maker::Lead;
    }
    let others: Vec<&Site> = in_loop.into_iter().filter(|site| entry(site) != entry(lead)).collect();
    let among: Vec<&Site> = others.iter().copied().filter(|site| lies_with(site, lead)).collect();
    let parts: Vec<&Site> = family.iter().copied().filter(|site| site.stack.id != lead.stack.id).collect();
    let first = match parts[..] {
        [] => of_one_call(&among),
        _ => with_most_parts(job, &others, &parts).or_else(|| never_reused(job, lead, &parts)),
    };
    first.map_or(if among.is_empty() { Maker::Lead } else { Maker::Unclear }, Maker::First)
}

fn of_one_call<'a>(sites: &[&'a Site]) -> Option<&'a Site> {
    (distinct_calls(sites.iter().copied()).len() == 1).then(|| sites[0])
}

/// Whether a scan has seen the blocks of `pool` at the head of a list of the library that allocated them.
fn was_spare(pool: &Site) -> bool {
    let root = pool.fate().and_then(|fate| fate.direct_root.as_ref());
    root.zip(pool.stack.frame(pool.origin.caller)).is_some_and(|(root, caller)| *root.module == *caller.module_path)
}

/// Whether `site` is reached from `pool`, and the call that made that also made it and all blocks in between.
fn is_made_with(site: &Site, pool: &Site) -> bool {
    let Some(way) = site.holder().filter(|_| is_reached_through(site, pool.stack.id)) else { return false };
    let Some(own_call) = call(pool) else { return false };
    let mut outwards = way.through.backwards().take_while(|stack| stack.to_vec().ends_with(&own_call));
    outwards.any(|stack| stack.id == pool.stack.id) && site.stack.to_vec().ends_with(&own_call)
}

/// The pool that is most like a whole leaking object. A block that was given back and taken again has its parts from
/// other calls. An object that a scan catches in mid-step is whole too, but other scans see it on the free lists.
fn with_most_parts<'a>(job: &Job, pools: &[&'a Site], parts: &[&Site]) -> Option<&'a Site> {
    let count = |pool: &Site| {
        let own: Vec<&Site> = job.sites.iter().filter(|site| is_made_with(site, pool)).collect();
        let is_of_the_pools = |stack: &Stack| pools.iter().any(|other| other.stack.id == stack.id);
        let is_behind_spares =
            pool.holder().is_some_and(|way| !way.through.is_empty() && way.through.backwards().all(is_of_the_pools));
        if is_behind_spares || was_spare(pool) || own.iter().copied().any(was_spare) {
            return 0;
        }
        parts.iter().filter(|part| own.iter().any(|site| is_pool_like(site, part))).count()
    };
    let mut counted: Vec<(usize, &Site)> = pools.iter().map(|&pool| (count(pool), pool)).collect();
    counted.sort_by_key(|&(count, _)| Reverse(count));
    let most = counted.chunk_by(|a, b| a.0 == b.0).next().filter(|most| most[0].0 > 0)?;
    of_one_call(&most.iter().map(|&(_, pool)| pool).collect::<Vec<_>>())
}

/// The one call that allocates all of `parts`, if no call beside it has ever taken such blocks.
fn never_reused<'a>(job: &Job, lead: &Site, parts: &[&'a Site]) -> Option<&'a Site> {
    let first = of_one_call(parts).filter(|first| entry(first) != entry(lead) && are_side_by_side(first, lead))?;
    let mut beside = job.sites.iter().filter(|site| are_side_by_side(site, first) && call(site) != call(first));
    (!beside.any(|site| parts.iter().any(|part| is_pool_like(site, part)))).then_some(first)
}

/// `in_loop` are the pools of the blocks that `lead` allocates, under calls beside its own. Either a block like one of
/// the family's has been on a free list, or calls that are seen to recur have allocated only once.
fn are_reused(job: &Job, lead: &Site, family: &[&Site], in_loop: &[&Site]) -> bool {
    let mut calls = distinct_calls(in_loop.iter().copied());
    if calls.len() < REUSING_CALLS {
        return false;
    }
    let is_spare = |site: &Site| was_spare(site) && family.iter().any(|growing| is_pool_like(site, growing));
    if !job.sites.iter().any(is_spare) {
        let recurs = |site: &&Site| site.worst().totals().allocations >= lead.worst().totals().allocations / 2;
        let recurring = distinct_calls(job.sites.iter().filter(recurs));
        calls.retain(|call| recurring.contains(call));
    }
    calls.len() >= REUSING_CALLS
}

impl<'a> Maker<'a> {
    pub fn first(self) -> Option<&'a Site> {
        match self {
            Self::First(site) => Some(site),
            Self::Lead | Self::Unclear => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::History;
    use crate::analysis::fixtures::{Seen, job, scanned, site};

    const ID: [&str; 3] = ["take", "new_id", "register"];
    const BODY: [&str; 3] = ["take", "new_body", "fill"];
    const SCRATCH: [&str; 3] = ["scratch", "b", "c"];

    fn under(call: &str, [a, b, c]: [&str; 3], bytes: fn(u64) -> u64, allocations: u64) -> History {
        let inner = [a, b, c, &format!("lib_{call}")].map(|name| format!("{name}@/usr/lib/libobjects.so"));
        let mut history = site(&[&inner[0], &inner[1], &inner[2], &inner[3], call, "main"], bytes);
        history.readings.iter_mut().for_each(|reading| reading.blocks = reading.bytes / 10);
        (history.totals.allocations, history.totals.allocated_bytes) = (allocations, 10 * allocations);
        history
    }

    /// `write` finds the list of ids empty in each step. `make` and `read` got one from the allocator in the first, and
    /// that of `make` lies among those that pile up. Each of `bodies` has a call, whether it grows, and its id's site.
    fn title(repeats: u64, bodies: &[(&str, bool, u32)]) -> (String, bool) {
        let mut sites = vec![
            under("write", ID, |at| 10 * at, 100),
            under("make", ID, |_| 10, 1),
            under("read", ID, |_| 10, 1),
            under("make", SCRATCH, |_| 0, repeats),
            under("read", SCRATCH, |_| 0, repeats),
            // A pool whose stack could not be read.
            site(&[], |_| 10),
        ];
        let first_body = sites.len();
        sites.extend(bodies.iter().map(|&(call, grows, _)| {
            if grows { under(call, BODY, |at| 10 * at, 100) } else { under(call, BODY, |_| 10, 1) }
        }));
        let seen = |site: u32, at| {
            let body = (site as usize).checked_sub(first_body).map(|index| bodies[index]);
            Seen {
                held: if site == 0 || body.is_some_and(|(_, grows, _)| grows) { at } else { 1 },
                global: if site < 2 || body.is_some() { "ids" } else { "free" },
                through: body.map(|(_, _, id)| id).into_iter().collect(),
                ..Seen::default()
            }
        };
        let job = job([scanned(sites, &[2, 50], seen)]);
        let findings = job.findings(Verdict::Leak);
        assert_eq!(findings.len(), 1);
        (findings[0].title().user_frame().unwrap().name().into(), matches!(findings[0].maker, Maker::Unclear))
    }

    #[test]
    fn the_call_that_made_the_first_object_is_named_only_where_blocks_are_seen_to_be_reused() {
        assert_eq!([title(100, &[]), title(1, &[])], [("make".into(), false), ("write".into(), false)]);
    }

    #[test]
    fn a_first_object_needs_its_parts_from_the_same_call() {
        assert_eq!(title(100, &[("write", true, 0), ("make", false, 1)]), ("make".into(), false));
        assert_eq!(title(100, &[("write", true, 0), ("read", false, 1)]), ("write".into(), true));
    }

    #[test]
    fn parts_that_no_other_call_takes_name_the_maker_whoever_had_the_first_id() {
        assert_eq!(title(100, &[("copy", true, 0)]), ("copy".into(), false));
    }
}
