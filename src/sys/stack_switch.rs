//! What other runtimes in the process must be told when a thread switches stacks: an AddressSanitizer, and C++'s record
//! of the exceptions that are being thrown or handled.

use std::ffi::c_void;
use std::ptr::null_mut;

/// Elsewhere the two runtimes could not be found.
pub const IS_SUPPORTED: bool = cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")));

/// Where a stack lies.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    bottom: usize,
    size: usize,
}

impl Bounds {
    pub fn new(lowest: usize, end: usize) -> Bounds {
        Bounds { bottom: lowest, size: end - lowest }
    }
}

/// What the sanitizer keeps of a stack that the thread has left.
#[must_use]
pub struct Switch(*mut c_void);

impl Switch {
    /// For a stack that is entered for the first time.
    pub const FIRST: Switch = Switch(null_mut());

    /// Call it just before the switch.
    #[inline(always)]
    pub fn begin(to: Bounds) -> Switch {
        let mut saved = null_mut();
        runtime().start_switch.inspect(|start| start(Some(&mut saved), to.bottom, to.size));
        Switch(saved)
    }

    /// The same, for a stack that is left for good.
    #[inline(always)]
    pub fn begin_last(to: Bounds) {
        runtime().start_switch.inspect(|start| start(None, to.bottom, to.size));
    }

    /// Call it as soon as the thread is back. Returns the stack that it has come from.
    #[inline(always)]
    pub fn finish(self) -> Bounds {
        let mut from = Bounds::default();
        if let Some(finish) = runtime().finish_switch {
            finish(self.0, &mut from.bottom, &mut from.size);
        }
        from
    }
}

/// `__cxa_eh_globals` of the Itanium C++ ABI.
#[derive(Default)]
#[repr(C)]
pub struct Exceptions {
    caught: usize,
    uncaught: u32,
}

impl Exceptions {
    /// Swaps this record with the calling thread's.
    ///
    /// # Safety
    /// The thread is about to switch to the stack whose record this is, or has just come back from it.
    pub unsafe fn exchange(&mut self) {
        if let Some(of_this_thread) = runtime().exceptions {
            // SAFETY: the record lasts as long as the thread, has this layout, and is used by no other thread.
            unsafe { std::ptr::swap(self, of_this_thread()) };
        }
    }
}

#[repr(C)]
struct Runtime {
    start_switch: Option<extern "C" fn(saved: Option<&mut *mut c_void>, bottom: usize, size: usize)>,
    finish_switch: Option<extern "C" fn(saved: *mut c_void, bottom: &mut usize, size: &mut usize)>,
    exceptions: Option<extern "C" fn() -> *mut Exceptions>,
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(always)]
fn runtime() -> &'static Runtime {
    mod weak {
        // As in `sanitizer`: the loader leaves null what the process does not have.
        std::arch::global_asm!(
            ".pushsection .data.rel.ro.shunt_stack_switch, \"aw\"",
            ".balign 8",
            ".globl shunt_stack_switch",
            ".hidden shunt_stack_switch",
            "shunt_stack_switch:",
            ".irp name, __sanitizer_start_switch_fiber, __sanitizer_finish_switch_fiber, __cxa_get_globals",
            ".weak \\name",
            ".quad \\name",
            ".endr",
            ".popsection",
        );
    }
    // SAFETY: the table above has this layout, and nothing writes to it once the library is loaded.
    unsafe extern "C" {
        safe static shunt_stack_switch: Runtime;
    }
    &shunt_stack_switch
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn runtime() -> &'static Runtime {
    &Runtime { start_switch: None, finish_switch: None, exceptions: None }
}
