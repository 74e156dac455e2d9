//! Writes the hooks that the supervisor has prepared into the program's code.
//!
//! This runs before the program starts or while the loader is adding the library, so no thread is in that code.

use tracer_common::arch::{PAGE, PATCH_BYTES};
use tracer_common::preload::{HookState, Patch, Shared};

use crate::sys;

pub fn place_all(shared: &Shared) {
    let mut mapped_page = 0;
    for hook in shared.hooks.iter().take(shared.hook_count.get() as usize) {
        if hook.is(HookState::Wanted) {
            hook.mark(if place(&hook.patch.get(), &mut mapped_page).is_some() {
                HookState::Placed
            } else {
                HookState::Failed
            });
        }
    }
}

const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;

/// # Safety
/// The pages must hold code, and `protection` must keep them readable and executable.
unsafe fn protect(start: u64, bytes: usize, protection: i32) -> Option<()> {
    let page = start & !(PAGE - 1);
    // SAFETY: passed on to the caller.
    (unsafe { sys::call(libc::SYS_mprotect, [page, start + bytes as u64 - page, protection as u64]) } == 0)
        .then_some(())
}

/// # Safety
/// `target` must be code that no thread is in, and `jump` must lead to code that can stand in for it.
pub unsafe fn overwrite(target: u64, jump: [u8; PATCH_BYTES]) -> Option<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        protect(target, PATCH_BYTES, CODE | libc::PROT_WRITE)?;
        *(target as *mut [u8; PATCH_BYTES]) = jump;
        _ = protect(target, PATCH_BYTES, CODE);
    }
    Some(())
}

/// `mapped_page` is the last that was mapped for stubs.
fn place(patch: &Patch, mapped_page: &mut u64) -> Option<()> {
    // SAFETY: the supervisor found the function in this process's mappings, and it is patched only if it holds
    // the instructions that the stub was made for. The stub's page is one that this batch of hooks has mapped.
    unsafe {
        if !sys::is_readable(patch.target) || *(patch.target as *const [u8; PATCH_BYTES]) != patch.original {
            return None;
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let (stub, page) = (patch.stub_address, patch.stub_address & !(PAGE - 1));
        if page == *mapped_page {
            protect(stub, patch.stub.len(), CODE | libc::PROT_WRITE)?;
        } else {
            *mapped_page = sys::map(page, PAGE, flags, -1, 0).filter(|&address| address == page)?;
        }
        core::ptr::copy_nonoverlapping(patch.stub.as_ptr(), stub as *mut u8, patch.stub.len());
        protect(stub, patch.stub.len(), CODE)?;
        overwrite(patch.target, patch.jump)
    }
}
