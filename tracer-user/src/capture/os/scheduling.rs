//! Where the tracer's own threads run, and how urgently.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, getpriority_process, setpriority_process};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

/// The highest priority that is not a real-time one.
const URGENT: i32 = -20;

/// One thread's. Raising it takes privilege, and without that it stays as it is.
pub struct Priority {
    thread: Pid,
    usual: i32,
    is_urgent: AtomicBool,
}

impl Priority {
    pub fn of_this_thread() -> Self {
        let thread = gettid();
        Self { thread, usual: getpriority_process(Some(thread)).unwrap_or(0), is_urgent: AtomicBool::new(false) }
    }

    pub fn set_urgent(&self, is_urgent: bool) {
        if self.is_urgent.swap(is_urgent, Ordering::SeqCst) != is_urgent {
            _ = setpriority_process(Some(self.thread), if is_urgent { URGENT } else { self.usual });
        }
    }
}

/// Up to `count` cores that this process's threads may move to, its own first.
pub fn some_cores(count: usize) -> Vec<usize> {
    let own = sched_getaffinity(None).unwrap_or_default();
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
    // The kernel leaves out those that the cgroup forbids.
    let allowed = sched_setaffinity(None, &all).and_then(|()| sched_getaffinity(None)).unwrap_or(own);
    _ = sched_setaffinity(None, &own);
    let mut cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    cores.sort_by_key(|&core| !own.is_set(core));
    cores.truncate(count);
    cores
}

/// Binds the calling thread.
pub fn stay_on(core: usize) {
    let mut one = CpuSet::new();
    one.set(core);
    _ = sched_setaffinity(None, &one);
}
