//! Loading a program and its types.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use aya_obj::generated::{BPF_F_SLEEPABLE, bpf_attach_type, bpf_cmd, bpf_func_info, bpf_insn, bpf_prog_type};

use super::{attributes, label, number, open};

pub fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = attributes!(__bindgen_anon_7, |load| {
        load.btf = btf.as_ptr() as u64;
        load.btf_size = btf.len() as u32;
    });
    // SAFETY: the bytes are live, and only read.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

/// A program's instructions, and the descriptions of its functions that callbacks need.
pub struct Program<'a> {
    pub instructions: &'a [bpf_insn],
    pub types: BorrowedFd<'a>,
    /// The bytes of an array of [`bpf_func_info`].
    pub functions: &'a [u8],
}

/// What a program is to be attached to.
#[derive(Clone, Copy)]
pub enum Hook {
    /// Uprobes, through perf events.
    Uprobe,
    /// Uprobes, many to a link.
    UprobeMulti,
    /// The tracepoint that has this id among the kernel's types.
    Tracepoint { id: u32, may_sleep: bool },
}

/// The verifier writes to `log` unless it is empty.
pub fn load_program(program: &Program<'_>, hook: Hook, log: &mut [u8]) -> io::Result<OwnedFd> {
    let mut attributes = attributes!(__bindgen_anon_3, |load| {
        load.prog_name = label("leakrank");
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        load.insns = program.instructions.as_ptr() as u64;
        load.insn_cnt = program.instructions.len() as u32;
        load.prog_btf_fd = number(program.types);
        load.func_info = program.functions.as_ptr() as u64;
        load.func_info_rec_size = size_of::<bpf_func_info>() as u32;
        load.func_info_cnt = (program.functions.len() / size_of::<bpf_func_info>()) as u32;
        // A uprobe's program may give up its core, which a thread that waits for the tracer does.
        (load.prog_type, load.prog_flags) = (bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32, BPF_F_SLEEPABLE);
        match hook {
            Hook::Uprobe => {}
            Hook::UprobeMulti => load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
            Hook::Tracepoint { id, may_sleep } => {
                (load.prog_type, load.prog_flags) =
                    (bpf_prog_type::BPF_PROG_TYPE_TRACING as u32, if may_sleep { BPF_F_SLEEPABLE } else { 0 });
                (load.expected_attach_type, load.attach_btf_id) = (bpf_attach_type::BPF_TRACE_RAW_TP as u32, id);
            }
        }
        if !log.is_empty() {
            load.log_level = 1;
            load.log_buf = log.as_mut_ptr() as u64;
            load.log_size = log.len() as u32;
        }
    });
    // SAFETY: every address is of a live slice, whose length goes with it.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
}
