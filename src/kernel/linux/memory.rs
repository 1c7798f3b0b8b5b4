//! An array of the program's, mapped into this process. Writing to it takes no system call.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

pub struct Memory {
    start: NonNull<c_void>,
    bytes: NonZeroUsize,
}

// SAFETY: the mapping belongs to no thread, and is reached only through atomics.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// The kernel refuses more `words` than the array has.
    pub fn map(array: BorrowedFd<'_>, words: usize) -> Result<Self, Errno> {
        let bytes = NonZeroUsize::new(words * size_of::<u64>()).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        let start = unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, array, 0) }?;
        Ok(Self { start, bytes })
    }
}

impl AsRef<[AtomicU64]> for Memory {
    fn as_ref(&self) -> &[AtomicU64] {
        let words = self.bytes.get() / size_of::<u64>();
        // SAFETY: the mapping is aligned to a page, has this size, and lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), words) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows it any more.
        let _ = unsafe { munmap(self.start, self.bytes.get()) };
    }
}
