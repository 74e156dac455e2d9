//! Writes the hooks that the supervisor has prepared into the program's code.
//!
//! This runs before the program starts or while the loader is adding the library, so no thread is in that code.

use tracer_common::preload::{Hook, hook_state};

use crate::arch::sys::{self, PAGE};
use crate::store::Ledger;

pub fn place_all(ledger: &Ledger) {
    let shared = ledger.shared();
    for hook in shared.hooks.iter().take(shared.hook_count.get() as usize) {
        if hook.state.get() == hook_state::WANTED {
            hook.state.set(place(hook).map_or(hook_state::FAILED, |()| hook_state::PLACED));
        }
    }
}

fn place(hook: &Hook) -> Option<()> {
    const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
    let protect = |start: u64, bytes: usize, protection: i32| {
        let page = start & !(PAGE - 1);
        // SAFETY: the pages hold code, and stay readable and executable.
        (unsafe { sys::call(libc::SYS_mprotect, [page, start + bytes as u64 - page, protection as u64]) } == 0)
            .then_some(())
    };
    let target = hook.target as *mut [u8; tracer_common::preload::PATCH_BYTES];
    // SAFETY: the supervisor found the function in this process's mappings, and it is patched only if it holds
    // the instructions that the stub was made for. The stub's page is new, or the mapping fails.
    unsafe {
        if !sys::is_readable(hook.target) || *target != hook.original {
            return None;
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let stub = sys::map(hook.stub_address, PAGE, flags, -1).filter(|&address| address == hook.stub_address)?;
        core::ptr::copy_nonoverlapping(hook.stub.as_ptr(), stub as *mut u8, hook.stub.len());
        protect(stub, hook.stub.len(), CODE)?;
        protect(hook.target, hook.patch.len(), CODE | libc::PROT_WRITE)?;
        *target = hook.patch;
    }
    _ = protect(hook.target, hook.patch.len(), CODE);
    Some(())
}
