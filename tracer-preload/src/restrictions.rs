//! Notices when the job forbids itself what the library relies on: reading a page of its stack, or making a system call.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracer_common::arch::AUDIT_ARCH;
use tracer_common::lobby::{Stage, Ticket};
use tracer_common::preload::GAVE_UP_FOR_A_FILTER;
use zerocopy::FromBytes;

use crate::program_memory::ProgramMemory;
use crate::state::{STATE, Status};
use crate::{bell, mapping, sys, walk};

/// All that the library calls once it has its ledger.
const NEEDED: [i64; 10] = [
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_sigaltstack,
];

/// Makes pages inaccessible, from Linux 6.13 on.
const MADV_GUARD_INSTALL: i32 = 102;

/// A filter outlives a fork, and so does this.
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Whether the library must make no system call.
#[inline(always)]
pub fn is_forbidden() -> bool {
    IS_FORBIDDEN.load(Relaxed)
}

/// Takes the number of a system call that is about to be made, and its first arguments.
///
/// # Safety
/// They must be those of a running call of this thread's.
#[inline(always)]
pub unsafe fn notice(number: i64, [first, second, third]: [u64; 3]) {
    let mode = match (number, first as u32) {
        (libc::SYS_mprotect, _) if third as i32 & (libc::PROT_READ | libc::PROT_WRITE) == 0 => {
            return walk::doubt_stacks();
        }
        (libc::SYS_madvise, _) if third as i32 == MADV_GUARD_INSTALL => return walk::doubt_stacks(),
        (libc::SYS_pkey_mprotect, _) => return walk::doubt_stacks(),
        (libc::SYS_mmap | libc::SYS_mremap | libc::SYS_munmap, _) if walk::overlaps_own_stack(first, second) => {
            return walk::doubt_stacks();
        }
        (libc::SYS_prctl, option) if option == libc::PR_SET_SECCOMP as u32 => second as u32,
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if second == 0 => libc::SECCOMP_MODE_STRICT,
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) => libc::SECCOMP_MODE_FILTER,
        _ => return,
    };
    // SAFETY: passed on to the caller.
    before_seccomp(mode, third, unsafe { ProgramMemory::of_call() });
}

/// `program` is the address of a `sock_fprog`.
#[cold]
#[inline(never)]
fn before_seccomp(mode: u32, program: u64, memory: ProgramMemory) {
    if is_forbidden() {
        return;
    }
    let is_harmless = match memory.read::<u64>(program.wrapping_add(8)) {
        _ if mode == libc::SECCOMP_MODE_STRICT => false,
        // Programs pass a null pointer to see whether the kernel has filters.
        None => true,
        Some(first) => {
            NEEDED.iter().all(|&call| allows(call, |index| memory.read(first.wrapping_add(8 * index))) == Some(true))
        }
    };
    if is_harmless {
        return;
    }
    match (mapping::current(), bell::lobby()) {
        (Some(shared), _) => shared.has_given_up.set(GAVE_UP_FOR_A_FILTER),
        // It is a launcher, or has yet to ask for a ledger. What it runs from now on goes unseen.
        (None, Some(lobby)) => _ = lobby.enter(Ticket { pid: sys::pid(), stage: Stage::Refused }),
        (None, None) => {}
    }
    // A child of `vfork` shares this memory, and so ends its parent's counting too.
    IS_FORBIDDEN.store(true, Relaxed);
    bell::leave();
    // SAFETY: it is not being turned on.
    unsafe { STATE.advance(Status::On, Status::Off) };
}

/// One of classic BPF.
#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    value: u32,
}

/// Runs a filter on a call. `None` if the answer depends on the call's arguments, or on more than comparisons.
fn allows(call: i64, instruction: impl Fn(u64) -> Option<Instruction>) -> Option<bool> {
    use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
    const LOAD: u32 = BPF_LD | BPF_ABS;
    let (mut index, mut loaded) = (0, 0);
    while index < libc::BPF_MAXINSNS as u64 {
        let Instruction { code, if_true, if_false, value } = instruction(index)?;
        let branch = |holds: bool| u64::from(if holds { if_true } else { if_false });
        index += 1;
        match (u32::from(code), u32::from(code) ^ BPF_JMP) {
            (LOAD, _) if value == 0 => loaded = call as u32,
            (LOAD, _) if value == 4 => loaded = AUDIT_ARCH,
            (BPF_RET, _) => return Some(matches!(value, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG)),
            (_, BPF_JA) => index += u64::from(value),
            (_, BPF_JEQ) => index += branch(loaded == value),
            (_, BPF_JGT) => index += branch(loaded > value),
            (_, BPF_JGE) => index += branch(loaded >= value),
            (_, BPF_JSET) => index += branch(loaded & value != 0),
            _ => return None,
        }
    }
    None
}
