//! Letting go of a thread that ptrace has stopped.

use nix::unistd::Pid;

/// A thread's id, as nix takes it.
pub fn pid(thread: u32) -> Pid {
    Pid::from_raw(thread as i32)
}

/// The ways to let go.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Restart {
    Continue = libc::PTRACE_CONT,
    /// It stays stopped, as job control wants.
    Listen = libc::PTRACE_LISTEN,
    Detach = libc::PTRACE_DETACH,
}

/// nix has no real-time signals, and no `PTRACE_LISTEN`. This fails only if the thread has been killed meanwhile.
pub fn restart(how: Restart, thread: u32, signal: libc::c_int) {
    // SAFETY: each of these requests takes a signal's number, and no address.
    unsafe { libc::ptrace(how as u32, thread, 0usize, signal as usize) };
}
