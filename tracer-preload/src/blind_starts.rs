//! Counts the calls that may start a program, where the system forbids changing code and so `execve` cannot be hooked.
//!
//! The C library calls its own `execve` directly, so each of its ways to run a program is stood in for by name.

use crate::arch::export_and_pass_on;
use crate::next::{self, Next};
use crate::{bell, newcomers};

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
