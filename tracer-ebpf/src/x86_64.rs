//! The calling convention, and reading the traced process's memory.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::programs::ProbeContext;

/// The registers at a probe.
#[repr(transparent)]
pub struct Registers(pt_regs);

/// The verifier allows only fixed offsets into the context, and a volatile read keeps LLVM from computing one.
#[inline(always)]
fn load(register: &u64) -> u64 {
    // SAFETY: it is a reference.
    unsafe { (register as *const u64).read_volatile() }
}

impl Registers {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> &Self {
        // SAFETY: the context of a uprobe is a `pt_regs`, which `Self` wraps transparently.
        unsafe { &*context.regs.cast() }
    }

    /// Integer argument `index`, on entry to a function.
    #[inline(always)]
    pub fn argument(&self, index: u32) -> u64 {
        let regs = &self.0;
        let all = [load(&regs.rdi), load(&regs.rsi), load(&regs.rdx)];
        match index {
            0 => all[0],
            1 => all[1],
            2 => all[2],
            _ => self.late_argument(index),
        }
    }

    #[inline(always)]
    fn late_argument(&self, index: u32) -> u64 {
        let (fourth, fifth, sixth) = (load(&self.0.rcx), load(&self.0.r8), load(&self.0.r9));
        match index {
            3 => fourth,
            4 => fifth,
            5 => sixth,
            _ => read(self.sp() + 8 * u64::from(index - 5)),
        }
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        load(&self.0.rax)
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        load(&self.0.rsp)
    }

    #[inline(always)]
    pub fn bp(&self) -> u64 {
        load(&self.0.rbp)
    }
}

/// Whether a return address may be the kernel's trampoline for return probes, which starts a page.
#[inline(always)]
pub fn is_trampoline(return_address: u64) -> bool {
    return_address & 0xfff == 0
}

/// The integer at `address` in the traced process, or zero if it cannot be read.
#[inline(always)]
pub fn read_as<T: Into<u64>>(address: u64) -> u64 {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source and fills the whole destination, with zeroes on failure. Only unsigned
    // integers and `bool` convert to `u64`, and only integers are asked for.
    unsafe {
        bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init().into()
    }
}

/// The word at `address`, or zero.
#[inline(always)]
pub fn read(address: u64) -> u64 {
    read_as::<u64>(address)
}
