//! The few facts that the probes need of the kernel's own types.
//!
//! aya would parse all 150,000 of those, which takes longer than loading the probes, and does not show a structure's members.

use std::fs;

use aya_obj::generated::{
    BTF_KIND_ARRAY, BTF_KIND_DATASEC, BTF_KIND_DECL_TAG, BTF_KIND_ENUM, BTF_KIND_ENUM64, BTF_KIND_FUNC,
    BTF_KIND_FUNC_PROTO, BTF_KIND_INT, BTF_KIND_STRUCT, BTF_KIND_TYPEDEF, BTF_KIND_UNION, BTF_KIND_VAR,
};
use tracer_common::kernel::PidLayout;
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// Each id is that of a type or a function. What the kernel lacks, or does not describe, is `None`.
#[derive(Default)]
pub struct KernelTypes {
    pub new_task_tracepoint: Option<u32>,
    pub exec_tracepoint: Option<u32>,
    pub call_exit_tracepoint: Option<u32>,
    /// It runs a BPF function in a task before that returns to user space.
    pub schedule_task_work: Option<u32>,
    pid_in_task: Option<u32>,
    level_in_pid: Option<u32>,
    numbers_in_pid: Option<u32>,
    number_bytes: Option<u32>,
}

#[repr(C)]
#[derive(FromBytes)]
struct Header {
    magic_and_version: u32,
    header_bytes: u32,
    types_start: u32,
    types_bytes: u32,
    names_start: u32,
}

#[repr(C)]
#[derive(FromBytes)]
struct Type {
    name: u32,
    /// Its kind, and how many parts follow.
    info: u32,
    size: u32,
}

#[repr(C, packed)]
#[derive(FromBytes, Immutable, KnownLayout)]
struct Member {
    name: u32,
    type_id: u32,
    bit_offset: u32,
}

impl Type {
    fn kind(&self) -> u32 {
        self.info >> 24 & 0x1f
    }

    /// The size of what follows it.
    fn extra_bytes(&self) -> usize {
        let parts = (self.info & 0xffff) as usize;
        match self.kind() {
            BTF_KIND_INT | BTF_KIND_VAR | BTF_KIND_DECL_TAG => 4,
            BTF_KIND_ARRAY => 12,
            BTF_KIND_ENUM | BTF_KIND_FUNC_PROTO => 8 * parts,
            BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_DATASEC | BTF_KIND_ENUM64 => 12 * parts,
            _ => 0,
        }
    }
}

impl KernelTypes {
    pub fn read() -> Self {
        fs::read("/sys/kernel/btf/vmlinux").ok().and_then(|btf| Self::find_in(&btf)).unwrap_or_default()
    }

    fn find_in(btf: &[u8]) -> Option<Self> {
        let (header, _) = Header::read_from_prefix(btf).ok()?;
        let body = btf.get(header.header_bytes as usize..)?;
        let mut types = body.get(header.types_start as usize..)?.get(..header.types_bytes as usize)?;
        let names = body.get(header.names_start as usize..)?;
        let name =
            |offset: u32| Some(std::ffi::CStr::from_bytes_until_nul(names.get(offset as usize..)?).ok()?.to_bytes());
        let (mut found, mut id) = (Self::default(), 0);
        while let Ok((entry, rest)) = Type::read_from_prefix(types) {
            let extra;
            ((extra, types), id) = (rest.split_at_checked(entry.extra_bytes())?, id + 1);
            let offset_of = |wanted: &[u8]| {
                let members = <[Member]>::ref_from_bytes(extra).ok()?;
                Some(members.iter().find(|member| name(member.name) == Some(wanted))?.bit_offset / 8)
            };
            match (entry.kind(), name(entry.name)?) {
                (BTF_KIND_TYPEDEF, b"btf_trace_task_newtask") => found.new_task_tracepoint = Some(id),
                (BTF_KIND_TYPEDEF, b"btf_trace_sched_process_exec") => found.exec_tracepoint = Some(id),
                (BTF_KIND_TYPEDEF, b"btf_trace_sys_exit") => found.call_exit_tracepoint = Some(id),
                (BTF_KIND_FUNC, b"bpf_task_work_schedule_resume") => found.schedule_task_work = Some(id),
                (BTF_KIND_STRUCT, b"task_struct") => found.pid_in_task = offset_of(b"thread_pid"),
                (BTF_KIND_STRUCT, b"pid") => {
                    (found.level_in_pid, found.numbers_in_pid) = (offset_of(b"level"), offset_of(b"numbers"))
                }
                (BTF_KIND_STRUCT, b"upid") => found.number_bytes = Some(entry.size),
                _ => {}
            }
        }
        Some(found)
    }

    /// Tells the probes where a task's ids are. Returns false if that is not known.
    pub fn describe_pids(&self, layout: &PidLayout) -> bool {
        let (Some(in_task), Some(level), Some(numbers), Some(stride)) =
            (self.pid_in_task, self.level_in_pid, self.numbers_in_pid, self.number_bytes)
        else {
            return false;
        };
        layout.in_task.set(in_task.into());
        layout.level.set(level.into());
        layout.numbers.set(numbers.into());
        layout.stride.set(stride.into());
        true
    }
}
