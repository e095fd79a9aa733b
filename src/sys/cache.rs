//! Hints that fetch a cache line from another core early, so that several such waits overlap.

/// The usual size of a cache line.
pub const LINE: usize = 64;

/// Any address will do.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Any address will do.
#[inline(always)]
pub fn prefetch_for_write<T>(_address: *const T) {
    // SAFETY: as in `prefetch`. Processors that lack this instruction skip it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Fetches all of an `Arc`'s block at once, which is quicker than missing line after line. It need not exist any more.
#[inline]
pub fn prefetch_counted<T: ?Sized>(object: *const T, size: usize) {
    let counts = 2 * size_of::<usize>();
    let start = object.cast::<u8>().wrapping_sub(counts);
    let offsets = (0..counts + size).step_by(LINE).chain([counts + size - 1]);
    offsets.for_each(|offset| prefetch_for_write(start.wrapping_add(offset)));
}
