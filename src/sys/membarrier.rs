//! A pair of fences, of which the one on a hot path costs nothing, and the rare one a few microseconds.
//!
//! A `light` and a `heavy` fence order memory as two SeqCst fences do. On Linux the heavy one has the kernel run a fence
//! on each processor that is in this process. Elsewhere, and until `register` has succeeded, both are real fences.

use std::sync::atomic::{AtomicBool, compiler_fence};

use crate::sync::{SeqCst, fence};

/// SeqCst: a heavy fence that finds it false comes before any light one that finds it true.
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// The first call takes about 10 ms if the process has other threads, and else next to nothing.
pub fn register() {
    #[cfg(all(target_os = "linux", not(feature = "loom")))]
    if !IS_REGISTERED.load(SeqCst) && call(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) {
        IS_REGISTERED.store(true, SeqCst);
    }
}

#[inline(always)]
pub fn light() {
    compiler_fence(SeqCst);
    if !IS_REGISTERED.load(SeqCst) {
        fence(SeqCst);
    }
}

/// Returns false if it has ordered nothing, because the host has since forbidden the system call.
#[must_use]
pub fn heavy() -> bool {
    fence(SeqCst);
    #[cfg(target_os = "linux")]
    if IS_REGISTERED.load(SeqCst) {
        return call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    }
    true
}

#[cfg(target_os = "linux")]
fn call(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}
