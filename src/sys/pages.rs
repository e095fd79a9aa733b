//! Memory straight from the system, which gets it back at once.

use std::ptr::{NonNull, null_mut};

/// One call that provides all the pages is cheaper than a fault for each.
#[cfg(target_os = "linux")]
const AT_ONCE: libc::c_int = libc::MAP_POPULATE;
#[cfg(not(target_os = "linux"))]
const AT_ONCE: libc::c_int = 0;

/// `None` if the system has no memory.
pub fn map(size: usize) -> Option<NonNull<u8>> {
    map_with(size, AT_ONCE)
}

/// Like `map`, but each page is provided when it is first used.
pub fn map_lazily(size: usize) -> Option<NonNull<u8>> {
    map_with(size, 0)
}

fn map_with(size: usize, flag: libc::c_int) -> Option<NonNull<u8>> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flag);
    // SAFETY: the mapping is new.
    let start = unsafe { libc::mmap(null_mut(), size, access, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// # Safety
/// `start` came from `map` with `size`, and is not used again.
pub unsafe fn unmap(start: NonNull<u8>, size: usize) {
    // SAFETY: the range is one whole mapping of ours, and nothing points into it any more.
    unsafe { libc::munmap(start.as_ptr().cast(), size) };
}
