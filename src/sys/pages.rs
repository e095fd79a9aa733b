//! Memory straight from the system, which gets it back at once.

use std::ptr::{NonNull, null_mut};

/// The size and alignment of a region: one huge page, which costs one fault where small pages cost 512.
pub const REGION: usize = 2 << 20;

/// A zeroed region, or `None` if the system has no memory.
pub fn map_region() -> Option<NonNull<u8>> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and the calls after it stay within it.
    unsafe {
        let start =
            Some(libc::mmap(null_mut(), 2 * REGION, access, flags, -1, 0)).filter(|&at| at != libc::MAP_FAILED)?;
        let lead = start.addr().next_multiple_of(REGION) - start.addr();
        let region = start.byte_add(lead);
        if lead != 0 {
            libc::munmap(start, lead);
        }
        libc::munmap(region.byte_add(REGION), REGION - lead);
        #[cfg(target_os = "linux")]
        libc::madvise(region, REGION, libc::MADV_HUGEPAGE);
        NonNull::new(region.cast())
    }
}

/// # Safety
/// `region` came from `map_region`, and is not used again.
pub unsafe fn unmap_region(region: NonNull<u8>) {
    // SAFETY: as the caller promises.
    unsafe { libc::munmap(region.as_ptr().cast(), REGION) };
}
