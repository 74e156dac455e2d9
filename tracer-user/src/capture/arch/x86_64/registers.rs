//! A stopped thread's registers, and where its callers' are saved.

use gimli::{RegisterRule, UnwindContext, X86_64};
use nix::sys::ptrace;
use nix::unistd::Pid;
use tracer_common::arch::cfi::{self, Storage};
use tracer_common::arch::{Cursor, Rule, SavedRegisters};
use zerocopy::IntoBytes as _;

use crate::capture::objects::Object;

/// The registers that a function must give back as it got them.
const PRESERVED: [gimli::Register; 6] = [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// A function that calls no other may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;

/// What a thread has outside memory.
#[derive(Clone)]
pub struct Registers {
    pub cursor: Cursor,
    /// Those that may still hold a value of one of the callers.
    pub preserved: [u64; PRESERVED.len()],
    /// All others.
    pub scratch: Vec<u64>,
    /// The address of its control block, below which its thread-locals lie.
    pub thread_pointer: u64,
    /// How much below the stack pointer is in use.
    pub red_zone: u64,
}

impl Registers {
    /// `None` unless the thread is in a stop of ours.
    pub fn of(thread: Pid, is_at_a_call: bool) -> Option<Self> {
        let all = ptrace::getregs(thread).ok()?;
        let mut scratch = vec![all.rax, all.rcx, all.rdx, all.rsi, all.rdi, all.r8, all.r9, all.r10, all.r11];
        // No vector register is kept across a call, and one that is stale would hold what is lost.
        let is_in_system_call = all.orig_rax as i64 >= 0;
        if !is_at_a_call && !is_in_system_call {
            scratch.extend(vector_words(thread));
        }
        Some(Self {
            cursor: Cursor { address: all.rip, sp: all.rsp, bp: all.rbp, bp_at: 0 },
            preserved: [all.rbx, all.rbp, all.r12, all.r13, all.r14, all.r15],
            scratch,
            thread_pointer: all.fs_base,
            red_zone: if is_at_a_call { 0 } else { RED_ZONE },
        })
    }

    /// The same thread as it was when it entered a hook, which has left `saved` at `address`.
    pub fn before_hook(&self, saved: &SavedRegisters, address: u64) -> Self {
        let [r8, r9, r10, r11, r12, r13, r14, r15] = saved.numbered;
        let entry_sp = address + std::mem::offset_of!(SavedRegisters, return_address) as u64;
        Self {
            cursor: Cursor::of_caller(saved.return_address, entry_sp, saved.rbp),
            preserved: [saved.rbx, saved.rbp, r12, r13, r14, r15],
            scratch: vec![saved.rax, saved.rcx, saved.rdx, saved.rsi, saved.rdi, r8, r9, r10, r11],
            thread_pointer: self.thread_pointer,
            red_zone: 0,
        }
    }
}

fn vector_words(thread: Pid) -> Vec<u64> {
    const NT_X86_XSTATE: usize = 0x202;
    /// The part of that set up to the last of AVX-512's registers.
    const WORDS: usize = 336;
    let mut words = vec![0u64; WORDS];
    let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: words.as_bytes().len() };
    // SAFETY: the kernel writes at most the stated length to the buffer. If it fails, the words stay zero.
    unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), NT_X86_XSTATE, &raw mut buffer) };
    words
}

/// A system call of a stopped thread that is about to fail with `EINTR`.
pub struct InterruptedCall {
    thread: Pid,
    registers: libc::user_regs_struct,
}

impl InterruptedCall {
    pub fn of(thread: Pid) -> Option<Self> {
        let call = Self { thread, registers: ptrace::getregs(thread).ok()? };
        let is_interrupted = call.number() >= 0 && call.registers.rax as i64 == -i64::from(libc::EINTR);
        // An interrupted `close` has closed its descriptor all the same.
        (is_interrupted && call.number() != libc::SYS_close).then_some(call)
    }

    pub fn number(&self) -> i64 {
        self.registers.orig_rax as i64
    }

    pub fn arguments(&self) -> [u64; 6] {
        let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = self.registers;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    /// Returns false if the thread has been killed.
    pub fn end_with(self, result: i64) -> bool {
        ptrace::setregs(self.thread, libc::user_regs_struct { rax: result as u64, ..self.registers }).is_ok()
    }

    /// Has the kernel make the call again, unless a signal's handler runs first.
    pub fn start_again(self) -> bool {
        /// The kernel's own code for that.
        const ERESTARTNOHAND: i64 = 514;
        self.end_with(-ERESTARTNOHAND)
    }
}

/// A stop makes a few system calls, such as `epoll_wait`, fail with `EINTR`. This starts the stopped thread's call again
/// instead. Returns whether there was such a call.
pub fn undo_interruption(thread: Pid) -> bool {
    InterruptedCall::of(thread).is_some_and(InterruptedCall::start_again)
}

/// How a function's frame is laid out at one instruction.
#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub rule: Rule,
    /// Where it has saved each of [`Registers::preserved`], counted from its caller's stack pointer.
    pub saved: [Option<i64>; PRESERVED.len()],
}

impl FrameLayout {
    pub fn at(object: &Object, address: u64) -> Option<Self> {
        let unwind = object.unwind_entry(address)?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = unwind.entry.unwind_info_for_address(&unwind.section, &unwind.bases, &mut context, address).ok()?;
        let saved = PRESERVED.map(|register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        });
        Some(Self { rule: cfi::rule(&unwind.section, row, unwind.entry.is_signal_trampoline()), saved })
    }
}
