//! Hides from the job that ptrace lets even an ignored signal interrupt a wait.
//!
//! A few calls, such as `epoll_wait`, then fail with `EINTR`. They are started again, and so is their timeout. Lest signals
//! that keep coming put that off for ever, a wait that has lasted long enough is ended as its timeout would have.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use zerocopy::IntoBytes as _;

use crate::capture::arch::registers::InterruptedCall;
use crate::capture::os::procfs::{Proc, field};
use crate::capture::os::ptrace::pid;

struct Restarted {
    arguments: [u64; 6],
    first_interrupted: Instant,
    /// How often the thread had given up its core at its last stop.
    switches: u64,
}

/// By thread.
#[derive(Default)]
pub struct Waits(HashMap<u32, Restarted>);

/// The call's timeout, and what it returns after that.
fn timeout(thread: &Proc, call: &InterruptedCall) -> Option<(Duration, i64)> {
    let time_at = |argument: usize| {
        let mut time = [0u64; 2];
        File::open(thread.path("mem")).ok()?.read_exact_at(time.as_mut_bytes(), call.arguments()[argument]).ok()?;
        Duration::from_secs(time[0]).checked_add(Duration::from_nanos(time[1]))
    };
    let try_again = -i64::from(libc::EAGAIN);
    match call.number() {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            Some((Duration::from_millis(u64::try_from(call.arguments()[3] as i32).ok()?), 0))
        }
        libc::SYS_epoll_pwait2 => Some((time_at(3)?, 0)),
        libc::SYS_io_getevents => Some((time_at(4)?, 0)),
        libc::SYS_rt_sigtimedwait => Some((time_at(2)?, try_again)),
        libc::SYS_semtimedop => Some((time_at(3)?, try_again)),
        _ => None,
    }
}

impl Waits {
    /// Takes a thread that is stopped and about to get `signal`. If that has a handler, the call fails as it should.
    pub fn go_on(&mut self, id: u32, signal: i32) {
        // Job control interrupts these calls without ptrace too.
        if [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT].contains(&signal) {
            return;
        }
        let Some(call) = InterruptedCall::of(pid(id)) else { return };
        let (thread, arguments) = (Proc::of(id), call.arguments());
        let status = thread.text("status");
        let switches = field(&status, "voluntary_ctxt_switches:").and_then(|count| count.parse().ok()).unwrap_or(0);
        let is_caught = field(&status, "SigCgt:")
            .and_then(|mask| u64::from_str_radix(mask, 16).ok())
            .is_some_and(|mask| mask >> (signal - 1) & 1 != 0);
        // In the same wait, it has slept once since then, and has now stopped.
        let same = self.0.remove(&id).filter(|last| last.arguments == arguments && switches <= last.switches + 2);
        let first_interrupted = same.map_or_else(Instant::now, |last| last.first_interrupted);
        match timeout(&thread, &call) {
            _ if is_caught => {}
            Some((timeout, result)) if first_interrupted.elapsed() >= timeout => _ = call.end_with(result),
            _ => {
                self.0.insert(id, Restarted { arguments, first_interrupted, switches });
                call.start_again();
            }
        }
    }

    pub fn forget(&mut self, thread: u32) {
        self.0.remove(&thread);
    }
}
