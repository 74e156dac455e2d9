//! Sees each new process and program of the job at the kernel's tracepoints, and holds it until it has its probes.
//!
//! The tracepoints fire for the whole host. A task is the job's if it has an entry in [`maps::JOB`], which it gets from the task
//! that made it, and any other is dropped before anything of it is read.

use aya_ebpf::bindings::{BPF_LOCAL_STORAGE_GET_F_CREATE, task_struct};
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs, bpf_task_storage_get};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::waiting::Reason;
use tracer_common::word::Word;

use crate::arch::Registers;
use crate::memory::read_in_kernel;
use crate::{delay, maps, tasks, wait};

/// The flag of a thread, and of a child that borrows its parent's memory until it starts a program.
const CLONE_VM: u64 = 0x100;
/// A parent waits with its child once the tracer is so many requests behind. Each thread that waits takes time on a core.
const LONG_QUEUE: u64 = 4;

/// These two leave a ticket with the task, for [`hold`] to find.
#[btf_tracepoint(function = "task_newtask")]
pub fn mark_child(context: BtfTracePointContext) -> u32 {
    if let Some(child) = new_process(&context) {
        mark(child, Reason::Newborn);
        if maps::tickets().is_some_and(|tickets| tickets.queue_length() > LONG_QUEUE) {
            mark(current_task(), Reason::Turn);
        }
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn mark_program(_: BtfTracePointContext) -> u32 {
    mark(current_task(), Reason::Newborn);
    0
}

/// A new process or program comes by here before its first instruction. Unlike those above, this tracepoint may have a program
/// that can sleep, and only such a program may make a task wait.
#[btf_tracepoint(function = "sys_exit")]
pub fn hold(_: BtfTracePointContext) -> u32 {
    if let Some(mark) = entry_of(current_task(), 0).filter(|mark| mark.get() != 0) {
        // SAFETY: the task is the current one, and its registers stay as they are while it is in the kernel.
        let registers = unsafe { &*(bpf_task_pt_regs(current_task()) as *const Registers) };
        // The kernel skips a program that is running on the same core, as one that has been preempted is.
        maps::tickets().map(|tickets| tickets.missed.add(u64::from(!registers.ends_fork_or_exec())));
        delay::begin(mark.get());
        mark.set(0);
    }
    0
}

/// On older kernels the tracepoint itself waits, until the tracer has stopped the newcomer from another core.
#[btf_tracepoint(function = "task_newtask")]
pub fn catch_child(context: BtfTracePointContext) -> u32 {
    if let Some(child) = new_process(&context) {
        wait::in_place::<false>(ask_for(child, Reason::Newborn));
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn catch_program(_: BtfTracePointContext) -> u32 {
    if entry_of(current_task(), 0).is_some() {
        wait::in_place::<false>(ask_for(current_task(), Reason::Newborn));
    }
    0
}

#[inline(always)]
fn current_task() -> *mut task_struct {
    // SAFETY: it has no preconditions.
    unsafe { bpf_get_current_task_btf() }
}

/// With the flag to create an entry, this makes the task the job's.
#[inline(always)]
fn entry_of<'a>(task: *mut task_struct, flags: u64) -> Option<&'a Word> {
    // SAFETY: the map is one of tasks' storage, and the verifier checks that the pointer is a task's. An entry is a word, and
    // outlasts the program's run.
    unsafe {
        bpf_task_storage_get((&raw const maps::JOB).cast_mut().cast(), task, core::ptr::null_mut(), flags)
            .cast::<Word>()
            .as_ref()
    }
}

/// Adds a task that the job has made to the job. Returns it if it has memory of its own.
#[inline(always)]
fn new_process(context: &BtfTracePointContext) -> Option<*mut task_struct> {
    entry_of(current_task(), 0)?;
    let (child, flags) = (context.arg::<*const task_struct>(0).cast_mut(), context.arg::<u64>(1));
    if entry_of(child, BPF_LOCAL_STORAGE_GET_F_CREATE.into()).is_none() {
        maps::tickets()?.missed.add(1);
    }
    (flags & CLONE_VM == 0).then_some(child)
}

#[inline(always)]
fn ask_for(task: *mut task_struct, reason: Reason) -> u64 {
    // The verifier allows no sums with a task's pointer, but does with a copy that a helper has made.
    let address = read_in_kernel::<u64>(&raw const task as u64);
    wait::ask(reason.number(), 0, tasks::id_of(address))
}

#[inline(always)]
fn mark(task: *mut task_struct, reason: Reason) {
    if let Some(mark) = entry_of(task, 0) {
        mark.set(ask_for(task, reason));
    }
}
