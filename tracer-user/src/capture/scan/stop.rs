//! Stops all threads of a process, in a way that it cannot notice.
//!
//! These are stops of ptrace, which the kernel ends by itself if the tracer dies. Their wait statuses are left for the
//! session's loop, which lets each thread go as it comes to it.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};

use crate::capture::arch::registers::{Registers, undo_interruption};
use crate::capture::os::procfs::{self, Proc, field};
use crate::capture::os::ptrace::{Restart, pid, restart};
use crate::recording::Skipped;

/// A thread needs a core to stop on. One that takes longer than this is stuck in the kernel.
const PATIENCE: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_micros(20);
/// A thread that has not been seen in a transfer for so many tries has moved on to other work.
const WARY_TRIES: u32 = 12;

/// The thread that waits for the scan.
#[derive(Clone, Copy)]
pub enum Paused {
    /// This one, at a probe.
    AtProbe(u32),
    /// The one in a hook, which has left its registers at this address.
    InHook(u64),
}

/// What earlier tries have shown of a process's sleeping threads.
#[derive(Default)]
pub struct Sleepers {
    /// Those whose wait was started again by a scan, and so lasts longer than they asked. They are not woken a second
    /// time in the same wait: their registers are known.
    woken: HashMap<u32, Sleeper>,
    /// Those that have lately slept in a transfer, and for how many more tries that counts.
    in_transfers: HashMap<u32, u32>,
}

impl Sleepers {
    /// Whether a stop could make the thread's call return with only part of its work done.
    fn may_be_in_transfer(&mut self, id: u32, thread: &Proc, state: char) -> bool {
        if state == 'S' && is_in_transfer(&thread.text("syscall")) {
            self.in_transfers.insert(id, WARY_TRIES);
            return true;
        }
        // Between two sleeps in one call it runs, and cannot be told from a thread that has left the kernel.
        let Some(tries) = self.in_transfers.get_mut(&id).filter(|tries| **tries != 0) else { return false };
        *tries -= 1;
        state == 'R'
    }
}

struct Sleeper {
    registers: Registers,
    /// How often it will have given up its core, for as long as that wait lasts.
    switches: u64,
}

/// The threads of a process, while none of them runs.
pub struct Stopped {
    pub threads: Vec<Registers>,
    /// Those that were left asleep.
    asleep: Vec<(Proc, u64)>,
    /// The id of one.
    pub any: u32,
}

impl Stopped {
    /// Whether none has run since it was made.
    pub fn has_held(&self) -> bool {
        self.asleep.iter().all(|(thread, switches)| Status::of(thread).is_asleep_after(*switches))
    }
}

struct Status {
    /// The letter that `ps` shows.
    state: char,
    switches: u64,
}

impl Status {
    fn of(thread: &Proc) -> Self {
        let text = thread.text("status");
        Self {
            state: field(&text, "State:").and_then(|state| state.chars().next()).unwrap_or('X'),
            switches: field(&text, "voluntary_ctxt_switches:").and_then(|count| count.parse().ok()).unwrap_or(0),
        }
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    fn is_asleep_after(&self, switches: u64) -> bool {
        self.state == 'S' && self.switches == switches
    }

    /// Job control has stopped it, or it cannot be woken.
    fn is_stuck(&self) -> bool {
        matches!(self.state, 'T' | 'D')
    }
}

/// `call` is a system call's number, and then its arguments.
fn is_in_transfer(call: &str) -> bool {
    let mut words = call.split(' ');
    let number = words.next().and_then(|number| number.parse().ok());
    let mut waits_for_all = |argument: usize| {
        let flags = words.nth(argument).and_then(|flags| u64::from_str_radix(flags.trim_start_matches("0x"), 16).ok());
        flags.is_some_and(|flags| flags & libc::MSG_WAITALL as u64 != 0)
    };
    match number {
        Some(libc::SYS_write | libc::SYS_writev | libc::SYS_pwritev2 | libc::SYS_sendfile | libc::SYS_splice) => true,
        Some(libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg | libc::SYS_recvmmsg) => true,
        Some(libc::SYS_recvfrom) => waits_for_all(3),
        Some(libc::SYS_recvmsg) => waits_for_all(2),
        _ => false,
    }
}

/// Knows the threads that have been asked to stop, until the session's loop has seen them do so.
#[derive(Default)]
pub struct Stopper {
    /// Whether each was seized for the scan, and is not followed otherwise.
    asked: HashMap<u32, bool>,
}

impl Stopper {
    pub fn stop(
        &mut self,
        process: &Proc,
        paused: Option<Paused>,
        sleepers: &mut Sleepers,
    ) -> Result<Stopped, Skipped> {
        if !procfs::is_ours() {
            return Err(Skipped::NotAllowed);
        }
        let give_up_at = Instant::now() + PATIENCE;
        let (mut stopped, mut seen) = (Stopped { threads: Vec::new(), asleep: Vec::new(), any: 0 }, Vec::new());
        // Until all have stopped, one can start another.
        loop {
            let new: Vec<u32> = process.threads().into_iter().filter(|thread| !seen.contains(thread)).collect();
            if new.is_empty() {
                sleepers.woken.retain(|thread, _| seen.contains(thread));
                return if stopped.threads.is_empty() { Err(Skipped::Busy) } else { Ok(stopped) };
            }
            let mut running = Vec::new();
            for &id in &new {
                let (thread, status) = (Proc::of(id), Status::of(&Proc::of(id)));
                if status.has_ended() {
                    continue;
                }
                stopped.any = id;
                if let Some(sleeper) =
                    sleepers.woken.get(&id).filter(|sleeper| status.is_asleep_after(sleeper.switches))
                {
                    stopped.threads.push(sleeper.registers.clone());
                    stopped.asleep.push((thread, sleeper.switches));
                } else if status.is_stuck() || sleepers.may_be_in_transfer(id, &thread, status.state) {
                    return Err(Skipped::Busy);
                } else {
                    running.push(id);
                }
            }
            seen.extend(new);
            running.iter().try_for_each(|&thread| self.ask(thread))?;
            for thread in running {
                stopped.threads.extend(wait_for(thread, paused, sleepers, give_up_at)?);
            }
        }
    }

    fn ask(&mut self, thread: u32) -> Result<(), Skipped> {
        if ptrace::getregs(pid(thread)).is_ok() {
            return Ok(());
        }
        if ptrace::interrupt(pid(thread)).is_ok() {
            self.asked.entry(thread).or_insert(false);
            return Ok(());
        }
        match ptrace::seize(pid(thread), Options::empty()) {
            Ok(()) => {
                self.asked.insert(thread, true);
                _ = ptrace::interrupt(pid(thread));
                Ok(())
            }
            Err(error) if error == Errno::ESRCH || Status::of(&Proc::of(thread)).has_ended() => Ok(()),
            Err(_) => Err(Skipped::NotAllowed),
        }
    }

    /// Takes the wait status of a stop. Returns true if the thread has been let go, and no engine need hear of it.
    pub fn release(&mut self, thread: u32, status: i32) -> bool {
        let Some(was_seized) = self.asked.remove(&thread) else { return false };
        // It may have stopped only after the scan was given up.
        undo_interruption(pid(thread));
        if was_seized {
            let is_event = status >> 16 != 0;
            restart(Restart::Detach, thread, if is_event { 0 } else { libc::WSTOPSIG(status) });
        }
        was_seized
    }

    pub fn forget(&mut self, thread: u32) {
        self.asked.remove(&thread);
    }
}

/// `None` if the thread has ended instead.
fn wait_for(
    thread: u32,
    paused: Option<Paused>,
    sleepers: &mut Sleepers,
    give_up_at: Instant,
) -> Result<Option<Registers>, Skipped> {
    let is_at_a_call = matches!(paused, Some(Paused::AtProbe(waiting)) if waiting == thread);
    loop {
        if let Some(registers) = Registers::of(pid(thread), is_at_a_call) {
            if undo_interruption(pid(thread)) {
                let switches = Status::of(&Proc::of(thread)).switches + 1;
                sleepers.woken.insert(thread, Sleeper { registers: registers.clone(), switches });
            }
            return Ok(Some(registers));
        }
        if Status::of(&Proc::of(thread)).has_ended() {
            return Ok(None);
        }
        if Instant::now() > give_up_at {
            return Err(Skipped::Busy);
        }
        std::thread::sleep(POLL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_a_stop_would_cut_short_is_told_from_one_that_it_would_not() {
        let call = |number: i64, flags: i32| format!("{number} 0x3 0x7f00 0x40 {flags:#x} 0x0 0x0 0x7ffc 0x7f11");
        assert!(is_in_transfer(&call(libc::SYS_write, 0)));
        assert!(is_in_transfer(&call(libc::SYS_recvfrom, libc::MSG_WAITALL)));
        assert!(!is_in_transfer(&call(libc::SYS_recvfrom, libc::MSG_PEEK)));
        assert!(!is_in_transfer(&call(libc::SYS_read, 0)) && !is_in_transfer("running"));
    }

    #[test]
    fn a_thread_that_has_slept_in_a_write_is_not_stopped_while_it_runs_until_it_has_moved_on() {
        use std::io::Write as _;
        let (reader, mut writer) = std::io::pipe().unwrap();
        let (tell, told) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            tell.send(nix::unistd::gettid().as_raw() as u32).unwrap();
            writer.write_all(&vec![0; 1 << 20])
        });
        let (id, mut sleepers) = (told.recv().unwrap(), Sleepers::default());
        assert!(!sleepers.may_be_in_transfer(id, &Proc::of(id), 'R'));
        let is_seen = |_| {
            std::thread::sleep(Duration::from_millis(10));
            sleepers.may_be_in_transfer(id, &Proc::of(id), 'S')
        };
        assert!((0..1000).any(is_seen));
        let wary = (0..100).take_while(|_| sleepers.may_be_in_transfer(id, &Proc::of(id), 'R')).count();
        assert_eq!(wary, WARY_TRIES as usize);
        drop(reader);
        assert!(thread.join().unwrap().is_err());
    }
}
