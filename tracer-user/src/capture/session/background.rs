//! The thread that makes a scan beside the running job, one at a time.

use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tracer_common::pause::Point;

use super::sampler::thread_time;
use crate::capture::os::Bell;
use crate::capture::os::scheduling::Priority;
use crate::capture::scan::{Deadline, Scan};
use crate::model::Skipped;

/// A thread that allocates at all often has come to its pause within this time.
const PAUSE_PATIENCE: Duration = Duration::from_millis(20);

pub struct Task {
    pub scan: Scan,
    pub has_first_pass: bool,
    pub deadline: Deadline,
    /// The CPU time for passes that could be done without.
    pub spare_time: Duration,
}

pub struct Done {
    pub scan: Result<Scan, Skipped>,
    /// The CPU time of its first pass, if that was made here...
    pub first_pass: Option<Duration>,
    /// ...and of all that was.
    pub worked: Duration,
}

#[derive(Default)]
struct Shared {
    priority: OnceLock<Priority>,
    /// It has asked for a pause in which to catch up.
    wants_pause: AtomicBool,
    is_hurried: AtomicBool,
}

/// The thread's side.
struct Worker {
    shared: Arc<Shared>,
    /// Each brings a line on which to say that the pause may end.
    pauses: mpsc::Receiver<mpsc::Sender<()>>,
}

/// The thread ends when this is dropped.
pub struct Background {
    shared: Arc<Shared>,
    tasks: mpsc::Sender<Task>,
    pauses: mpsc::Sender<mpsc::Sender<()>>,
    done: mpsc::Receiver<Done>,
    bell: Arc<Bell>,
}

impl Background {
    pub fn start() -> io::Result<Self> {
        let ((tasks, to_do), (pauses, given), (finished, done)) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let (shared, bell) = (Arc::<Shared>::default(), Arc::new(Bell::new()?));
        let (worker, rung) = (Worker { shared: shared.clone(), pauses: given }, bell.clone());
        std::thread::Builder::new().name("scanner".into()).spawn(move || {
            worker.shared.priority.get_or_init(Priority::of_this_thread);
            for task in to_do {
                _ = finished.send(worker.work(task));
                rung.ring();
            }
        })?;
        Ok(Self { shared, tasks, pauses, done, bell })
    }

    /// Becomes readable when a scan is done.
    pub fn descriptor(&self) -> RawFd {
        self.bell.as_fd().as_raw_fd()
    }

    /// The last one must have been taken.
    pub fn begin(&self, task: Task) {
        self.shared.is_hurried.store(false, SeqCst);
        _ = self.tasks.send(task);
    }

    pub fn take(&self) -> Option<Done> {
        self.done.try_recv().ok().inspect(|_| self.bell.clear())
    }

    /// A thread of its process pauses. Waits up to `most` for the scan to make use of that, if it can.
    pub fn offer_pause(&self, most: Duration) {
        let (line, answer) = mpsc::channel();
        if self.shared.wants_pause.swap(false, SeqCst) && self.pauses.send(line).is_ok() {
            self.urgently(|| _ = answer.recv_timeout(most));
        }
    }

    /// Has the scan do no more than it must, and waits up to `most` for its end.
    pub fn hurry(&self, most: Duration) -> Option<Done> {
        self.shared.is_hurried.store(true, SeqCst);
        _ = self.pauses.send(mpsc::channel().0);
        self.urgently(|| self.done.recv_timeout(most).ok())
    }

    fn urgently<T>(&self, wait: impl FnOnce() -> T) -> T {
        let set_urgent = |is_urgent| self.shared.priority.get().inspect(|priority| priority.set_urgent(is_urgent));
        set_urgent(true);
        let outcome = wait();
        set_urgent(false);
        outcome
    }
}

impl Worker {
    fn work(&self, mut task: Task) -> Done {
        let (started, mut first_pass) = (thread_time(), None);
        let mut passes = || {
            if !task.has_first_pass {
                let is_exact = task.scan.first_pass(&task.deadline)?;
                first_pass = Some(thread_time() - started);
                if is_exact {
                    return Ok(());
                }
            }
            let has_time = |_| thread_time() - started < task.spare_time && !self.shared.is_hurried.load(SeqCst);
            task.scan.confirm(&task.deadline, has_time)?;
            let pause = self.ask_for_pause(&task.scan);
            task.scan.catch_up(&task.deadline, || drop(pause))
        };
        let outcome = passes();
        Done { scan: outcome.map(|()| task.scan), first_pass, worked: thread_time() - started }
    }

    /// The pause ends when the answer is dropped.
    fn ask_for_pause(&self, scan: &Scan) -> Option<mpsc::Sender<()>> {
        self.pauses.try_iter().for_each(drop);
        if scan.counters().holds.get() == 0 || self.shared.is_hurried.load(SeqCst) {
            return None;
        }
        let due = scan.counters().pauses.due(Point::Allocation);
        self.shared.wants_pause.store(true, SeqCst);
        due.set(1);
        let pause = self.pauses.recv_timeout(PAUSE_PATIENCE).ok();
        due.set(0);
        self.shared.wants_pause.store(false, SeqCst);
        pause
    }
}
