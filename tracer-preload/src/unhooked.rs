//! Stands in by name for what the library must know of even where the system forbids changing code, and nothing can be hooked:
//! the start of a program, and a seccomp filter.

use crate::arch::export_and_pass_on;
use crate::next::{self, Next};
use crate::{bell, newcomers, restrictions, sys};

export_and_pass_on!(syscall => before_syscall);
export_and_pass_on!(prctl => before_prctl);

/// Returns the function to go on to. None is looked up here: an allocator may call this as it starts, and `dlsym` allocates.
extern "C" fn before_syscall(number: i64, first: u64, second: u64, third: u64) -> *const () {
    if !newcomers::can_hook() {
        // SAFETY: the call is about to be made.
        unsafe { restrictions::notice(number, [first, second, third]) };
    }
    next::SYSCALL.resolved().map_or(early_syscall as *const (), |next| next as *const ())
}

extern "C" fn before_prctl(first: u64, second: u64, third: u64) -> *const () {
    before_syscall(libc::SYS_prctl, first, second, third);
    next::PRCTL.resolved().map_or(early_prctl as *const (), |next| next as *const ())
}

/// # Safety
/// As for the C library's `syscall`.
unsafe extern "C" fn early_syscall(number: i64, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 {
    // SAFETY: the call is the program's own, and `errno` is this thread's.
    unsafe {
        let result = sys::call(number, [a, b, c, d, e, f]);
        if !sys::FAILURES.contains(&result) {
            return result;
        }
        *libc::__errno_location() = -result as i32;
    }
    -1
}

/// # Safety
/// As for the C library's `prctl`.
unsafe extern "C" fn early_prctl(a: u64, b: u64, c: u64, d: u64, e: u64) -> i64 {
    // SAFETY: passed on to the caller.
    unsafe { early_syscall(libc::SYS_prctl, a, b, c, d, e, 0) }
}

/// The C library calls its own `execve` directly, so each of its ways to run a program is counted.
fn count(next: &Next) -> next::Function {
    if let Some(lobby) = bell::lobby().filter(|_| !newcomers::can_hook()) {
        lobby.blind_starts.add(1);
    }
    next.get()
}

macro_rules! count_starts {
    ($($name:ident => $next:ident,)*) => {$(
        const _: () = {
            extern "C" fn before() -> next::Function {
                count(&next::$next)
            }
            export_and_pass_on!($name => before);
        };
    )*};
}

count_starts! {
    execve => EXECVE,
    execv => EXECV,
    execvp => EXECVP,
    execvpe => EXECVPE,
    execl => EXECL,
    execlp => EXECLP,
    execle => EXECLE,
    fexecve => FEXECVE,
    posix_spawn => POSIX_SPAWN,
    posix_spawnp => POSIX_SPAWNP,
    system => SYSTEM,
    popen => POPEN,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_come_before_the_look_up_end_as_the_c_librarys_would() {
        // SAFETY: neither call takes a pointer or changes anything.
        let results = unsafe {
            [
                early_prctl(libc::PR_GET_DUMPABLE as u64, 0, 0, 0, 0),
                early_syscall(libc::SYS_close, u64::MAX, 0, 0, 0, 0, 0),
            ]
        };
        assert_eq!((results, std::io::Error::last_os_error().raw_os_error()), ([1, -1], Some(libc::EBADF)));
    }
}
