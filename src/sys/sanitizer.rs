//! Tells a host's ThreadSanitizer about the order that the library provides, which it cannot see in code that is not
//! instrumented. In any other process, each function here is a load and a branch.
//!
//! Invariants:
//! - While a thread is inside the library, the sanitizer ignores what it does through `malloc`, `memcpy` and the like.
//! - Every way into or out of the host's code is a [`TsanEdge`], which acquires and releases vector clocks. A plain
//!   call or callback is ordered after everything, so it is never reported falsely. Only sends and agents' handlers
//!   claim less, which is what leaves races between agents visible.

use std::cell::Cell;
use std::ffi::c_void;

/// A vector clock of the sanitizer's.
#[derive(Clone, Copy)]
pub enum Clock {
    /// All that any thread had done when it last entered the library.
    Everything,
    /// The same, less sends, handlers and payloads' destructors.
    Control,
    /// That of one object: the senders of a message type, or the handlers of a mailbox.
    Of(usize),
}

impl Clock {
    pub fn of<T>(object: *const T) -> Clock {
        Clock::Of(object.addr())
    }

    /// The sanitizer names a clock by an address.
    fn address(self) -> *const c_void {
        static NAMES: [u8; 2] = [0; 2];
        match self {
            Clock::Everything => (&raw const NAMES[0]).cast(),
            Clock::Control => (&raw const NAMES[1]).cast(),
            Clock::Of(address) => std::ptr::without_provenance(address),
        }
    }

    #[inline(always)]
    pub fn acquire(self) {
        if has_host_tsan() {
            self.tell(runtime().acquire);
        }
    }

    #[inline(always)]
    pub fn release(self) {
        if has_host_tsan() {
            self.tell(runtime().release);
        }
    }

    #[cold]
    #[inline(never)]
    fn tell(self, annotation: Option<extern "C" fn(*const c_void)>) {
        annotation.inspect(|annotate| annotate(self.address()));
    }
}

/// The order that a crossing claims. Whoever enters the library also releases `Everything`.
#[derive(Clone, Copy, PartialEq)]
pub enum TsanEdge {
    /// Releases `Control` on the way in, and acquires `Everything` on the way out.
    Plain,
    /// For a message on its way. Acquires only `Control`.
    Message,
    /// For a payload's destructor, which follows all its readers and precedes nothing but waits.
    Disposal,
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl TsanEdge {
    #[inline(always)]
    pub fn enter(self) {
        if has_host_tsan() {
            self.cross(true);
        }
    }

    #[inline(always)]
    pub fn leave(self) {
        if has_host_tsan() {
            self.cross(false);
        }
    }

    /// Runs the host's code.
    #[inline(always)]
    pub fn call_out<R>(self, callback: impl FnOnce() -> R) -> R {
        let was_inside = has_host_tsan() && self.cross(false);
        let result = callback();
        if was_inside {
            self.cross(true);
        }
        result
    }

    /// Returns whether the thread was on the other side.
    #[cold]
    #[inline(never)]
    fn cross(self, inwards: bool) -> bool {
        match (inwards, self) {
            (true, TsanEdge::Plain) => [Clock::Everything, Clock::Control].into_iter().for_each(Clock::release),
            (true, _) => Clock::Everything.release(),
            (false, TsanEdge::Message) => Clock::Control.acquire(),
            (false, _) => Clock::Everything.acquire(),
        }
        let has_crossed = IS_INSIDE.replace(inwards) != inwards;
        let switch = if inwards { runtime().begin_ignoring } else { runtime().end_ignoring };
        switch.filter(|_| has_crossed).map(|switch| switch(c"".as_ptr(), 0)).is_some()
    }
}

/// Whether the process has a ThreadSanitizer that cannot see into the library.
#[inline(always)]
pub fn has_host_tsan() -> bool {
    !cfg!(instrumented_for_threads) && runtime().acquire.is_some()
}

/// Tells an instrumented build of an acquire fence that follows an access to the atomic at `address`. The sanitizer does
/// not understand fences.
#[inline(always)]
pub fn note_acquire_fence(address: usize) {
    if cfg!(instrumented_for_threads) {
        Clock::Of(address).tell(runtime().acquire);
    }
}

/// Whether a sanitizer needs to see each block of memory being allocated and freed.
#[inline(always)]
pub fn tracks_allocations() -> bool {
    has_host_tsan() || cfg!(instrumented_for_addresses)
}

#[repr(C)]
struct Runtime {
    acquire: Option<extern "C" fn(*const c_void)>,
    release: Option<extern "C" fn(*const c_void)>,
    begin_ignoring: Option<extern "C" fn(file: *const std::ffi::c_char, line: i32)>,
    end_ignoring: Option<extern "C" fn(file: *const std::ffi::c_char, line: i32)>,
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(always)]
fn runtime() -> &'static Runtime {
    mod weak {
        // Stable Rust has no weak symbols. The loader leaves these null in a process without the sanitizer.
        std::arch::global_asm!(
            ".pushsection .data.rel.ro.shunt_sanitizer, \"aw\"",
            ".balign 8",
            ".globl shunt_sanitizer",
            ".hidden shunt_sanitizer",
            "shunt_sanitizer:",
            ".irp name, __tsan_acquire, __tsan_release, AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd",
            ".weak \\name",
            ".quad \\name",
            ".endr",
            ".popsection",
        );
    }
    // SAFETY: the table above has this layout, and nothing writes to it once the library is loaded.
    unsafe extern "C" {
        safe static shunt_sanitizer: Runtime;
    }
    &shunt_sanitizer
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn runtime() -> &'static Runtime {
    &Runtime { acquire: None, release: None, begin_ignoring: None, end_ignoring: None }
}
