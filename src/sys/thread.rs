//! Starting threads, and what the system knows about them.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};

use super::sanitizer::TsanEdge;
use crate::error::{Result, Status};

/// The usual stack of a C thread, which foreign handlers assume.
const DEFAULT_STACK: usize = 8 << 20;

pub fn processors() -> usize {
    if cfg!(feature = "loom") {
        // A model must not spin for a time.
        return 1;
    }
    // Not a `OnceLock`, which a `fork` during the slow first call would leave locked. Relaxed: it guards nothing.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(std::thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    COUNT.load(Relaxed)
}

/// Starts a thread that takes none of the host's signals. A `stack_size` of 0 is the default.
pub fn spawn(name: &str, stack_size: usize, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.into()).stack_size(if stack_size == 0 { DEFAULT_STACK } else { stack_size });
    let body = || {
        TsanEdge::Message.enter();
        body();
        TsanEdge::Message.leave();
    };
    with_signals_blocked(|| builder.spawn(body))
        .map_err(|error| Status::NoResources.because(format_args!("cannot start thread \"{name}\": {error}")))
}

/// A new thread inherits the mask. Faults stay unblocked, so that the host's crash handlers still run.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: sigfillset and pthread_sigmask initialise each set before it is read.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        result
    }
}

/// Identifies a running thread. Unlike std's id, it can be read while a thread exits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(usize);

impl ThreadId {
    pub fn current() -> ThreadId {
        // SAFETY: pthread_self has no preconditions.
        ThreadId(unsafe { libc::pthread_self() } as usize)
    }
}

pub use platform::{Probe, pin, sharpen_timers};

#[cfg(target_os = "linux")]
mod platform {
    use std::os::unix::thread::JoinHandleExt;

    use super::{JoinHandle, Result, Status};
    use crate::error::at_most;

    /// Linux delays a timed sleep by 50 µs unless the thread asks otherwise.
    pub fn sharpen_timers() {
        // SAFETY: this option takes a number and changes only the calling thread.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
    }

    pub fn pin(thread: &JoinHandle<()>, cpus: &[u32]) -> Result {
        // SAFETY: a zeroed set is empty.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        for &cpu in cpus {
            at_most("a CPU number", cpu as usize, libc::CPU_SETSIZE as usize - 1)?;
            // SAFETY: the number is within the set.
            unsafe { libc::CPU_SET(cpu as usize, &mut set) };
        }
        // SAFETY: the thread is not joined yet, so its id is valid.
        match unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of_val(&set), &set) } {
            0 => Ok(()),
            code => Err(Status::Invalid
                .because(format_args!("cannot run on CPUs {cpus:?}: {}", std::io::Error::from_raw_os_error(code)))),
        }
    }

    /// Lets another thread ask whether this one is blocked.
    #[derive(Clone, Copy)]
    pub struct Probe(libc::pid_t);

    impl Probe {
        pub fn current() -> Probe {
            // SAFETY: gettid has no preconditions.
            Probe(unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t)
        }

        /// A thread that only waits for a processor is not blocked.
        pub fn is_blocked(self) -> bool {
            let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.0)).unwrap_or_default();
            // The state follows the thread's name, which is in parentheses and may contain more of them.
            stat.iter().rposition(|&byte| byte == b')').and_then(|end| stat.get(end + 2)) != Some(&b'R')
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::{JoinHandle, Result, Status};

    pub fn sharpen_timers() {}

    pub fn pin(_: &JoinHandle<()>, _: &[u32]) -> Result {
        Err(Status::Invalid.because("CPU affinity needs Linux"))
    }

    /// With no way to ask, a thread that is stuck in a handler counts as blocked.
    #[derive(Clone, Copy)]
    pub struct Probe;

    impl Probe {
        pub fn current() -> Probe {
            Probe
        }

        pub fn is_blocked(self) -> bool {
            true
        }
    }
}
