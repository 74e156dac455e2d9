//! Writes the hooks that the supervisor has prepared into the program's code.
//!
//! This runs before the program starts or while the loader is adding the library, so no thread is in that code.

use tracer_common::arch::{PAGE, PATCH_BYTES};
use tracer_common::preload::{HookState, Patch, Shared};

use crate::sys;

pub fn place_all(shared: &Shared) {
    for hook in shared.hooks.iter().take(shared.hook_count.get() as usize) {
        if hook.is(HookState::Wanted) {
            hook.mark(if place(&hook.patch.get()).is_some() { HookState::Placed } else { HookState::Failed });
        }
    }
}

fn place(patch: &Patch) -> Option<()> {
    const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
    let protect = |start: u64, bytes: usize, protection: i32| {
        let page = start & !(PAGE - 1);
        // SAFETY: the pages hold code, and stay readable and executable.
        (unsafe { sys::call(libc::SYS_mprotect, [page, start + bytes as u64 - page, protection as u64]) } == 0)
            .then_some(())
    };
    let target = patch.target as *mut [u8; PATCH_BYTES];
    // SAFETY: the supervisor found the function in this process's mappings, and it is patched only if it holds
    // the instructions that the stub was made for. The stub's page is new, or the mapping fails.
    unsafe {
        if !sys::is_readable(patch.target) || *target != patch.original {
            return None;
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let stub = sys::map(patch.stub_address, PAGE, flags, -1).filter(|&address| address == patch.stub_address)?;
        core::ptr::copy_nonoverlapping(patch.stub.as_ptr(), stub as *mut u8, patch.stub.len());
        protect(stub, patch.stub.len(), CODE)?;
        protect(patch.target, PATCH_BYTES, CODE | libc::PROT_WRITE)?;
        *target = patch.jump;
    }
    _ = protect(patch.target, PATCH_BYTES, CODE);
    Some(())
}
