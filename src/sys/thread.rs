//! Starting threads, and what the system knows about them.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};

use super::sanitizer::TsanEdge;
use crate::error::{Result, Status};

/// Is not 0, and differs from that of every other thread that is alive.
#[inline(always)]
pub fn current_id() -> usize {
    // A thread-local variable would cost a call in a shared library.
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    {
        let id;
        // SAFETY: the ABI for thread-local storage keeps the address of the thread's control block in its first word.
        unsafe { std::arch::asm!("mov {}, fs:0", out(reg) id, options(nomem, nostack, preserves_flags, pure)) };
        id
    }
    #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
    {
        // SAFETY: it has no precondition.
        unsafe { libc::pthread_self() as usize }
    }
}

/// The usual stack of a C thread, which foreign handlers assume.
pub const DEFAULT_STACK: usize = 8 << 20;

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

/// Which signals a new thread takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signals {
    /// For a thread that runs users' code, and whose child processes would inherit any other mask.
    Inherited,
    Blocked,
}

/// What a thread would pass on to one that it starts: its signal mask, affinity and priority.
#[derive(Clone, Copy)]
pub struct Attributes {
    mask: libc::sigset_t,
    scheduling: platform::Scheduling,
}

impl Attributes {
    pub fn current() -> Attributes {
        Attributes { mask: change_mask(libc::SIG_BLOCK, None), scheduling: platform::Scheduling::current() }
    }

    /// Starts a thread with these attributes, and not the caller's. A `stack_size` of 0 is the default. `body` should
    /// begin by taking a lock that the caller holds, because its affinity is right only once this has returned.
    pub fn spawn(
        self,
        name: &str,
        stack_size: usize,
        signals: Signals,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let stack_size = if stack_size == 0 { DEFAULT_STACK } else { stack_size };
        let body = move || {
            TsanEdge::Message.enter();
            self.scheduling.set_own_priority();
            if signals == Signals::Inherited {
                change_mask(libc::SIG_SETMASK, Some(&self.mask));
            }
            body();
            TsanEdge::Message.leave();
        };
        let before = change_mask(libc::SIG_BLOCK, Some(&all_but_faults()));
        let spawned = Builder::new().name(name.into()).stack_size(stack_size).spawn(body);
        change_mask(libc::SIG_SETMASK, Some(&before));
        // The new thread cannot do this itself while the caller keeps the only processor that both may use.
        spawned
            .inspect(|thread| self.scheduling.set_affinity(thread))
            .map_err(|error| Status::NoResources.because(format_args!("cannot start thread \"{name}\": {error}")))
    }
}

/// Returns the calling thread's mask from before.
fn change_mask(how: libc::c_int, set: Option<&libc::sigset_t>) -> libc::sigset_t {
    let mut before = MaybeUninit::zeroed();
    // SAFETY: both pointers are valid or null, and any bytes are a set.
    unsafe {
        libc::pthread_sigmask(how, set.map_or(std::ptr::null(), std::ptr::from_ref), before.as_mut_ptr());
        before.assume_init()
    }
}

/// Faults are never blocked, so that the host's crash handlers still run.
fn all_but_faults() -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the pointer is valid, and any bytes are a set.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(set.as_mut_ptr(), fault);
        }
        set.assume_init()
    }
}

pub use platform::{Probe, name_of, pin, sharpen_timers, system_id};

#[cfg(target_os = "linux")]
mod platform {
    use std::io::Read;
    use std::os::unix::thread::JoinHandleExt;

    use super::{JoinHandle, Result, Status};
    use crate::error::at_most;
    use crate::sys::clock::SECOND;

    /// The calling thread's id, as debuggers and profilers show it.
    pub fn system_id() -> u32 {
        // SAFETY: gettid has no preconditions.
        unsafe { libc::syscall(libc::SYS_gettid) as u32 }
    }

    /// Empty if the thread has ended, or the system does not tell.
    pub fn name_of(system_id: u32) -> String {
        let name = std::fs::read(format!("/proc/self/task/{system_id}/comm")).unwrap_or_default();
        String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into()
    }

    /// Linux delays a timed sleep by 50 µs unless the thread asks otherwise.
    pub fn sharpen_timers() {
        // SAFETY: this option takes a number and changes only the calling thread.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
    }

    /// Setting any of it may fail, such as for lack of a privilege. The thread then keeps what its creator had.
    #[derive(Clone, Copy)]
    pub struct Scheduling {
        cpus: Option<libc::cpu_set_t>,
        policy: libc::c_int,
        parameters: libc::sched_param,
        nice: libc::c_int,
    }

    impl Scheduling {
        pub fn current() -> Scheduling {
            // SAFETY: zeroed sets and parameters are valid, and each call only fills in what it is pointed to. On Linux
            // the id 0 means the calling thread in all of them.
            unsafe {
                let (mut cpus, mut parameters) = (std::mem::zeroed(), std::mem::zeroed());
                let has_cpus = libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cpus) == 0;
                let (mut policy, mut nice) = (libc::sched_getscheduler(0), libc::getpriority(libc::PRIO_PROCESS, 0));
                if policy & libc::SCHED_RESET_ON_FORK == 0 {
                    libc::sched_getparam(0, &mut parameters);
                } else {
                    // The thread has asked that its privileges not be passed on.
                    (policy, nice) = (libc::SCHED_OTHER, nice.max(0));
                }
                Scheduling { cpus: has_cpus.then_some(cpus), policy, parameters, nice }
            }
        }

        pub fn set_own_priority(&self) {
            // SAFETY: both calls only read their arguments, and change only the calling thread.
            unsafe {
                libc::sched_setscheduler(0, self.policy, &self.parameters);
                libc::setpriority(libc::PRIO_PROCESS, 0, self.nice);
            }
        }

        pub fn set_affinity(&self, thread: &JoinHandle<()>) {
            if let Some(cpus) = &self.cpus {
                set_affinity(thread, cpus);
            }
        }
    }

    /// Returns an error number.
    fn set_affinity(thread: &JoinHandle<()>, cpus: &libc::cpu_set_t) -> libc::c_int {
        // SAFETY: the thread is not joined yet, so its id is valid.
        unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of_val(cpus), cpus) }
    }

    pub fn pin(thread: &JoinHandle<()>, cpus: &[u32]) -> Result {
        // SAFETY: a zeroed set is empty.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        for &cpu in cpus {
            at_most("a CPU number", cpu as usize, libc::CPU_SETSIZE as usize - 1)?;
            // SAFETY: the number is within the set.
            unsafe { libc::CPU_SET(cpu as usize, &mut set) };
        }
        match set_affinity(thread, &set) {
            0 => Ok(()),
            code => Err(Status::Invalid
                .because(format_args!("cannot run on CPUs {cpus:?}: {}", std::io::Error::from_raw_os_error(code)))),
        }
    }

    /// Lets another thread ask what this one is doing.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Probe {
        id: libc::pid_t,
        cpu_clock: libc::clockid_t,
    }

    impl Probe {
        pub fn current() -> Probe {
            let mut cpu_clock = 0;
            // SAFETY: the calling thread's id is valid, and gettid has no preconditions.
            unsafe {
                libc::pthread_getcpuclockid(libc::pthread_self(), &mut cpu_clock);
                Probe { id: libc::syscall(libc::SYS_gettid) as libc::pid_t, cpu_clock }
            }
        }

        /// A thread that only waits for a processor is not blocked. `None` with no `/proc`, or no free descriptor.
        pub fn is_blocked(self) -> Option<bool> {
            let mut stat = [0; 64];
            let len = std::fs::File::open(format!("/proc/self/task/{}/stat", self.id)).ok()?.read(&mut stat).ok()?;
            // The state follows the thread's name, which is in parentheses and may contain more of them.
            let name_end = stat[..len].iter().rposition(|&byte| byte == b')')?;
            Some(*stat.get(name_end + 2)? != b'R')
        }

        /// The processor time that the thread has had, or 0 if it has ended.
        pub fn cpu_time(self) -> u64 {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the call fills the time in, or fails for a clock that has gone.
            unsafe { libc::clock_gettime(self.cpu_clock, &mut time) };
            time.tv_sec as u64 * SECOND + time.tv_nsec as u64
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::{JoinHandle, Result, Status};

    pub fn sharpen_timers() {}

    /// Only a number that tells threads apart.
    pub fn system_id() -> u32 {
        (super::current_id() >> 12) as u32
    }

    pub fn name_of(_: u32) -> String {
        String::new()
    }

    #[derive(Clone, Copy)]
    pub struct Scheduling;

    impl Scheduling {
        pub fn current() -> Scheduling {
            Scheduling
        }

        pub fn set_own_priority(&self) {}

        pub fn set_affinity(&self, _: &JoinHandle<()>) {}
    }

    pub fn pin(_: &JoinHandle<()>, _: &[u32]) -> Result {
        Err(Status::Invalid.because("CPU affinity needs Linux"))
    }

    /// With no way to ask, a thread that is stuck in a handler counts as blocked.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Probe;

    impl Probe {
        pub fn current() -> Probe {
            Probe
        }

        pub fn is_blocked(self) -> Option<bool> {
            Some(true)
        }

        pub fn cpu_time(self) -> u64 {
            0
        }
    }
}
