//! The programs at the kernel's tracepoints, which hold each new process and program of the job until it has its probes.

use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};

use anyhow::{Context as _, Result};

use super::kernel_types::KernelTypes;
use super::load::ProbeObject;
use super::syscall::{self, Hook, Table};
use crate::capture::os::procfs;

/// How a thread is kept from running while the tracer works for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// It waits in the kernel by itself. Nothing else in the job can tell.
    ByItself,
    /// It waits only until the tracer has stopped it with ptrace. A kernel whose tracepoints' programs cannot sleep has
    /// no other way. While a main thread is stopped so, a signal that the job ignores wakes another of its threads.
    ByPtrace,
}

/// Dropping this detaches them.
pub struct Births {
    pub holding: Holding,
    job: Table<i32, u64>,
    _links: Vec<OwnedFd>,
}

impl Births {
    pub fn attach(probes: &ProbeObject, types: &KernelTypes, may_use_task_work: bool) -> Result<Self> {
        const NO_TYPES: &str = "following a job takes the kernel's type information, /sys/kernel/btf/vmlinux";
        let (new_task, exec) = types.new_task_tracepoint.zip(types.exec_tracepoint).context(NO_TYPES)?;
        let [new_task, exec] = [new_task, exec].map(|id| Hook::Tracepoint { id, may_sleep: false });
        let attach = |holding, programs: &[(&str, Hook)]| -> Result<Self> {
            let link = |&(name, hook): &(&str, Hook)| -> Result<OwnedFd> {
                let program = probes.load(name, hook, types.schedule_task_work)?;
                syscall::link_tracepoint(program.as_fd()).context("the kernel's tracepoints cannot be used")
            };
            Ok(Self { holding, job: probes.table("JOB")?, _links: programs.iter().map(link).collect::<Result<_>>()? })
        };
        if let Some(id) = types.call_exit_tracepoint.filter(|_| may_use_task_work && types.schedule_task_work.is_some())
        {
            let call_exit = Hook::Tracepoint { id, may_sleep: true };
            match attach(Holding::ByItself, &[("hold", call_exit), ("mark_child", new_task), ("mark_program", exec)]) {
                Ok(births) => return Ok(births),
                Err(error) => log::debug!("a new process cannot be made to wait by itself: {error:#}"),
            }
        }
        attach(Holding::ByPtrace, &[("catch_child", new_task), ("catch_program", exec)])
    }

    /// Makes a process that has one thread the job's, with all that it starts.
    pub fn follow(&self, pid: u32) -> Result<()> {
        let handle = procfs::pidfd(pid).context("the command's process has gone")?;
        self.job.set(&handle.as_raw_fd(), &0).context("the command's process cannot be followed")
    }
}
