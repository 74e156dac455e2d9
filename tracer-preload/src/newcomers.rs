//! Takes a place in the lobby for each new process and program, so that the supervisor misses one that it never meets.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracer_common::lobby::{Lobby, Stage, Ticket};

use crate::local::local;
use crate::program_memory::ProgramMemory;
use crate::{arch, bell, environment, hooks, next, sys};

/// Keeps the supervisor from leaving before the child has run. Its parent may be about to end, as a daemon's does.
pub extern "C" fn before_fork() {
    if let Some(lobby) = bell::lobby() {
        lobby.forks.add(1);
        local().is_forking.set(true);
    }
}

pub extern "C" fn after_fork_in_parent() {
    local().is_forking.set(false);
}

/// Announces a forked child. Returns whether it may say hello.
pub fn is_admitted(lobby: &Lobby) -> bool {
    let ticket = Ticket { pid: sys::pid(), stage: Stage::Forked };
    let place = lobby.enter(ticket);
    if local().is_forking.replace(false) {
        lobby.forks.add(u64::MAX);
    }
    place.is_some_and(|place| {
        bell::insist_while(&place.ticket, ticket.to_bits())
            && place.ticket() == Some(Ticket { stage: Stage::Admitted, ..ticket })
    })
}

/// `execve` has been hooked, so the system lets code be changed. Like the hook, this outlives a fork.
static CAN_HOOK: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn can_hook() -> bool {
    CAN_HOOK.load(Relaxed)
}

/// Makes the C library's `execve`, in which all its ways to run a program end, jump to ours.
pub fn watch_execs() {
    CAN_HOOK.store(hook_execve().is_some(), Relaxed);
}

fn hook_execve() -> Option<()> {
    let start = next::EXECVE.resolved()? as usize;
    // SAFETY: a function is readable, and the C library has more code after this one.
    let target = start + arch::start_of_system_call(unsafe { &*(start as *const _) }, libc::SYS_execve)?;
    // SAFETY: ours does all that the function does. The program has yet to start, so no thread is in it.
    unsafe { hooks::overwrite(target as u64, arch::jump(target as u64, execve as *const () as u64)?) }
}

/// It may run in a child that shares its parent's memory, so it changes nothing of the library's but what is this thread's.
unsafe extern "C" fn execve(path: u64, arguments: u64, environment: u64) -> c_int {
    let entering = Ticket { pid: bell::lobby().map_or(0, |_| sys::pid()), stage: Stage::Entering };
    let executing = Ticket { stage: Stage::Executing, ..entering };
    let place = bell::lobby().and_then(|lobby| lobby.enter(entering));
    // SAFETY: the kernel is about to read the same memory for this thread, so no other may unmap it.
    let memory = unsafe { ProgramMemory::of_call() };
    if let Some(place) = place {
        place.path.set(memory.text_at(path));
        place.ticket.set(executing.to_bits());
    }
    let environment =
        bell::lobby().and_then(|lobby| environment::with_library(memory, environment, lobby)).unwrap_or(environment);
    // SAFETY: the arguments are the program's own or a copy, and `errno` is this thread's.
    unsafe { *libc::__errno_location() = -sys::call(libc::SYS_execve, [path, arguments, environment]) as c_int };
    place.inspect(|place| place.leave(executing));
    -1
}
