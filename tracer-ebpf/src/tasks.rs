//! The ids of the kernel's tasks, as the tracer's pid namespace counts them.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_task;

use crate::maps;
use crate::memory::read_in_kernel;

/// The id of the task at this address. Without the kernel's types, it is the host's id of the current task.
#[inline(never)]
pub fn id_of(task: u64) -> u64 {
    let Some(layout) = maps::CONTROL.get(0).map(|control| &control.pids).filter(|layout| layout.in_task.get() != 0)
    else {
        return (bpf_get_current_pid_tgid() as u32).into();
    };
    let pid = read_in_kernel::<u64>(task + layout.in_task.get());
    read_in_kernel::<u32>(pid + layout.numbers.get() + layout.own_level.get() * layout.stride.get())
}

/// Notes the namespace of the current task, which is the tracer.
#[inline(never)]
pub fn note_own_namespace() {
    if let Some(layout) = maps::CONTROL.get(0).map(|control| &control.pids) {
        // SAFETY: it has no preconditions.
        let pid = read_in_kernel::<u64>(unsafe { bpf_get_current_task() } + layout.in_task.get());
        layout.own_level.set(read_in_kernel::<u32>(pid + layout.level.get()));
    }
}
