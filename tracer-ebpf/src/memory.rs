//! Reading the traced process's memory.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;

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
