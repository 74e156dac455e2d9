//! Reads what the arguments of a call point to. They are the program's, and may point anywhere.

use tracer_common::arch::PAGE;
use zerocopy::FromBytes;

use crate::sys;

const WORD: u64 = size_of::<u64>() as u64;

/// The right to read such memory. Each page is first shown to the kernel, so a bad address reads as nothing.
#[derive(Clone, Copy)]
pub struct ProgramMemory(());

impl ProgramMemory {
    /// # Safety
    /// It may be used only for memory that a running call of this thread's has been given, and that the call itself may use at
    /// that moment. No other thread can then unmap it between the kernel's look and the read.
    pub unsafe fn of_call() -> Self {
        Self(())
    }

    /// A value of up to a word.
    #[inline(always)]
    pub fn read<T: FromBytes>(self, address: u64) -> Option<T> {
        let last = address.checked_add(size_of::<T>() as u64 - 1)?;
        let is_readable = sys::is_readable(address & !(WORD - 1))
            && (last / PAGE == address / PAGE || sys::is_readable(last & !(WORD - 1)));
        // SAFETY: the kernel has just read from each of its pages, and any bytes are a `T`.
        is_readable.then(|| unsafe { (address as *const T).read_unaligned() })
    }

    /// The values from `start` on, up to memory that cannot be read. `start` is a multiple of their size.
    fn array_at<T: FromBytes>(self, start: u64) -> impl Iterator<Item = T> {
        let is_readable = move |&address: &u64| {
            (address != start && !address.is_multiple_of(PAGE)) || sys::is_readable(address & !(WORD - 1))
        };
        let addresses = (start..u64::MAX).step_by(size_of::<T>()).take_while(is_readable);
        // SAFETY: the kernel has just read a word of the same page, and any bytes are a `T`.
        addresses.map(|address| unsafe { (address as *const T).read() })
    }

    /// The bytes of a string, up to its NUL.
    pub fn text_at(self, start: u64) -> impl Iterator<Item = u8> {
        self.array_at(start).take_while(|&byte: &u8| byte != 0)
    }

    /// The entries of an array of pointers, up to the first that is null. Empty if it is not aligned.
    pub fn pointers_at(self, start: u64) -> impl Iterator<Item = u64> {
        self.array_at(if start.is_multiple_of(WORD) { start } else { 0 }).take_while(|&entry: &u64| entry != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_cannot_be_read_is_nothing() {
        // SAFETY: the kernel picks the address, the second page is this test's to protect, and the first stays mapped.
        let (memory, end) = unsafe {
            let start = sys::map(0, 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0).unwrap();
            sys::call(libc::SYS_mprotect, [start + PAGE, PAGE, libc::PROT_NONE as u64]);
            core::ptr::write_bytes(start as *mut u8, 1, PAGE as usize);
            (ProgramMemory::of_call(), start + PAGE)
        };
        assert_eq!(
            [end - 4, end - 3, end, 0, u64::MAX].map(|at| memory.read::<u32>(at)),
            [Some(0x0101_0101), None, None, None, None]
        );
        assert_eq!([memory.text_at(end - 3).count(), memory.pointers_at(end - 16).count()], [3, 2]);
    }
}
