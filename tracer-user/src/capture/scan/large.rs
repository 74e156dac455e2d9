//! What makes the scan of a large heap faster: idle cores, and huge pages.

use std::sync::{Mutex, PoisonError};

use tracer_common::arch::PAGE;

/// More threads than this would only wait for memory.
const MOST_THREADS: usize = 8;

/// How many threads to use for so many `parts`, of which each is worth starting one.
pub fn threads_for(parts: usize) -> usize {
    if parts < 2 { 1 } else { std::thread::available_parallelism().map_or(1, usize::from).min(parts).min(MOST_THREADS) }
}

/// Does `work` on each item, on the calling thread and on up to `threads - 1` more, each with a state of its own.
/// The results are in the order of the items.
pub fn in_parallel<T: Send, S, R: Send>(
    items: impl Iterator<Item = T> + Send,
    threads: usize,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> R + Sync,
) -> Vec<R> {
    let items = Mutex::new(items.enumerate());
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        let mut state = state();
        std::iter::from_fn(next).map(|(index, item)| (index, work(&mut state, item))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // Without room for more threads, those that there are do it all.
        let others: Vec<_> =
            (1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, worker).ok()).collect();
        let mut results = worker();
        results.extend(others.into_iter().flat_map(|other| other.join().expect("a scan does not panic")));
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// An empty vector for a table that is read at random, which with small pages would miss the TLB each time.
pub fn table<T>(capacity: usize) -> Vec<T> {
    const HUGE_PAGE: usize = 2 << 20;
    let (table, bytes) = (Vec::<T>::with_capacity(capacity), capacity * size_of::<T>());
    if bytes >= 2 * HUGE_PAGE {
        let start = table.as_ptr().cast_mut().cast::<libc::c_void>().map_addr(|start| start & !(PAGE as usize - 1));
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
    }
    table
}

pub fn filled<T: Clone>(value: T, length: usize) -> Vec<T> {
    let mut table = table(length);
    table.resize(length, value);
    table
}
