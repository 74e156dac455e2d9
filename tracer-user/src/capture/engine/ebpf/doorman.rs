//! The threads that take the [requests](tracer_common::waiting) of the job's threads, and show those that the tracer is there.
//!
//! They are apart from the session's loop, which can be busy for seconds.

use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, RawFd};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use tracer_common::kernel::Control;
use tracer_common::waiting::{Reason, Request};
use zerocopy::FromBytes as _;

use super::births::Holding;
use super::mapped::Mapped;
use crate::capture::os::scheduling::{self, Priority};
use crate::capture::os::{Bell, Proc};

/// Far more often than a thread that waits needs to see it.
const PULSE_MILLIS: u16 = 200;
/// A thread at a tracepoint does not give up its core, so there is a doorman on each of several.
const CORES_FOR_PTRACE: usize = 4;
/// A thread that has been asked to stop does so as soon as it gets a core, and cannot be let go before.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// A thread that waits for the tracer.
pub struct Waiter {
    pub thread: u32,
    /// The tag of its ledger, or zero.
    pub ledger: u64,
    pub reason: Reason,
    grip: Grip,
}

enum Grip {
    Ticket(u64),
    /// Only the doorman that has stopped it can let it go.
    Ptrace(Arc<Stopped>),
    /// It has gone on.
    None,
}

/// The threads that one doorman is to let go.
struct Stopped {
    to_release: Mutex<Vec<u32>>,
    bell: Bell,
}

struct Door {
    requests: Mutex<RingBuf<MapData>>,
    control: Mapped<Control>,
    holding: Holding,
    waiters: mpsc::Sender<Waiter>,
    bell: Bell,
    /// That of the session's loop. The threads that wait for it would otherwise take its time on the cores.
    priority: Priority,
}

/// The doormen end when this is dropped.
pub struct Doormen {
    door: Arc<Door>,
    waiters: mpsc::Receiver<Waiter>,
}

impl Doormen {
    pub fn start(requests: RingBuf<MapData>, control: Mapped<Control>, holding: Holding) -> io::Result<Self> {
        let (sender, waiters) = mpsc::channel();
        let (bell, priority) = (Bell::new()?, Priority::of_this_thread());
        let door = Arc::new(Door { requests: requests.into(), control, holding, waiters: sender, bell, priority });
        let cores = match holding {
            Holding::ByItself => vec![None],
            Holding::ByPtrace => scheduling::some_cores(CORES_FOR_PTRACE).into_iter().map(Some).collect(),
        };
        if holding == Holding::ByPtrace && cores.len() < 2 {
            return Err(io::Error::other("on this kernel eBPF can follow a job only with two cores or more"));
        }
        for core in cores {
            let ring = door.requests.lock().unwrap_or_else(PoisonError::into_inner).as_fd().try_clone_to_owned()?;
            let (door, stopped) =
                (Arc::downgrade(&door), Arc::new(Stopped { to_release: Mutex::default(), bell: Bell::new()? }));
            std::thread::Builder::new().name("doorman".into()).spawn(move || {
                core.into_iter().for_each(scheduling::stay_on);
                Priority::of_this_thread().set_urgent(true);
                while serve(&door, &stopped).is_some() {
                    let mut watched = [ring.as_fd(), stopped.bell.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
                    _ = poll(&mut watched, PULSE_MILLIS);
                }
            })?;
        }
        Ok(Self { door, waiters })
    }

    /// Becomes readable when a thread has begun to wait.
    pub fn descriptor(&self) -> RawFd {
        self.door.bell.as_fd().as_raw_fd()
    }

    /// The threads that have begun to wait since the last call, in order. Each must be given to [`Doormen::release`].
    pub fn take_waiters(&self) -> Vec<Waiter> {
        self.door.bell.clear();
        self.waiters.try_iter().collect()
    }

    /// Whether a request has yet to be dealt with.
    pub fn has_queue(&self) -> bool {
        self.door.control.tickets.queue_length() != 0
    }

    /// Lets a thread go on. Returns false if it had stopped waiting.
    pub fn release(&self, waiter: Waiter) -> bool {
        let tickets = &self.door.control.tickets;
        let was_held = match waiter.grip {
            Grip::Ticket(ticket) => tickets.close(ticket),
            Grip::Ptrace(stopped) => {
                stopped.to_release.lock().unwrap_or_else(PoisonError::into_inner).push(waiter.thread);
                stopped.bell.ring();
                true
            }
            Grip::None => false,
        };
        tickets.served.add(1);
        was_held
    }

    /// Gives the session's loop its usual priority, unless a thread waits for it.
    pub fn review_priority(&self) {
        self.door.priority.set_urgent(self.has_queue());
    }
}

/// Does all that there is to do. `None` once the engine has gone.
fn serve(door: &Weak<Door>, stopped: &Arc<Stopped>) -> Option<()> {
    let door = door.upgrade()?;
    let tickets = &door.control.tickets;
    tickets.pulse.add(1);
    tickets.is_deserted.set(0);
    let next = || Request::read_from_bytes(&door.requests.lock().unwrap_or_else(PoisonError::into_inner).next()?).ok();
    while let Some(request) = next() {
        let grip = match door.holding {
            Holding::ByItself => Grip::Ticket(request.ticket),
            Holding::ByPtrace if tickets.claim(request.ticket) => {
                let thread = Pid::from_raw(request.thread as i32);
                let has_stopped =
                    ptrace::seize(thread, Options::empty()).and_then(|()| ptrace::interrupt(thread)).is_ok();
                tickets.close_claimed(request.ticket);
                if has_stopped { Grip::Ptrace(stopped.clone()) } else { Grip::None }
            }
            Holding::ByPtrace => Grip::None,
        };
        let waiter = Waiter { thread: request.thread, ledger: request.ledger.into(), reason: request.reason(), grip };
        door.waiters.send(waiter).ok()?;
        door.priority.set_urgent(true);
        door.bell.ring();
    }
    stopped.bell.clear();
    let threads = std::mem::take(&mut *stopped.to_release.lock().unwrap_or_else(PoisonError::into_inner));
    threads.into_iter().for_each(detach);
    Some(())
}

fn detach(thread: u32) {
    let started = Instant::now();
    while ptrace::detach(Pid::from_raw(thread as i32), None) == Err(Errno::ESRCH)
        && Proc::of(thread).executable().is_some()
        && started.elapsed() < STOP_PATIENCE
    {
        std::thread::sleep(Duration::from_micros(50));
    }
}
