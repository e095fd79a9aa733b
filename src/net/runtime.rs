//! A thread that runs futures for an environment, and the way for other threads to wait for one of them.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::error::{Result, Status};
use crate::metrics::EnvShared;
use crate::sync::{Latch, Mutex, OnStop, Scope, Wait, context, wait};
use crate::sys::clock::{self, Deadline};
use crate::sys::thread::Signals;

/// Tokio looks names up and reads files on threads of its own. The end of ours waits this long for those.
const HELPER_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Thread(Mutex<Option<JoinHandle<()>>>);

impl Thread {
    /// Runs the future that `main` makes, and then `after`, once every task is gone. No send waits on this thread.
    pub fn start<F: Future<Output = ()>>(
        &self,
        env: &Arc<EnvShared>,
        name: &'static str,
        main: impl FnOnce() -> F + Send + 'static,
        after: impl FnOnce() + Send + 'static,
    ) -> Result {
        Thread::check_has_real_time(env)?;
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().thread_name(name).thread_keep_alive(HELPER_GRACE);
        let runtime = builder.build().map_err(|error| Status::NoResources.because(format_args!("{name}: {error}")))?;
        let (owner, identity) = (env.clone(), Identity { thread: context::address_of(self), env: env.clone() });
        let serve = move || {
            owner.survive(name, || runtime.block_on(main()));
            runtime.shutdown_timeout(HELPER_GRACE);
            after();
        };
        // A write to a broken socket raises SIGPIPE, which must not reach the host.
        let body = move || context::enter(&identity, || context::without_waiting(serve));
        let mut thread = self.0.lock();
        *thread = Some(env.spawn(name, 0, Signals::Blocked, body)?);
        Ok(())
    }

    pub fn check_has_real_time(env: &EnvShared) -> Result {
        if env.simulation.is_some() {
            return Err(Status::WrongContext.because("an environment in virtual time cannot use the network"));
        }
        Ok(())
    }

    pub fn is_current(&self) -> bool {
        context::holds_up(self)
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// A second caller waits for the first.
    pub fn join(&self) {
        let mut thread = self.0.lock();
        // A panic has been reported.
        drop(thread.take().map(JoinHandle::join));
    }
}

/// Lets a callback on a `Thread` find out that waiting for that thread would deadlock.
struct Identity {
    thread: usize,
    env: Arc<EnvShared>,
}

impl Scope for Identity {
    fn holds_up(&self, address: usize) -> bool {
        address == self.thread
    }

    /// What an import has been sent is work that the environment has accepted.
    fn is_stopping(&self) -> Option<bool> {
        Some(self.env.stop.is_set())
    }
}

struct Outcome<T> {
    value: Mutex<Option<Result<T>>>,
    is_known: Latch,
}

/// The end of an outcome that a future keeps. Dropping it tells the other end `Closed`.
pub struct Promise<T>(Arc<Outcome<T>>);

/// The end that a thread waits on.
pub struct Pending<T>(Arc<Outcome<T>>);

pub fn promise<T>() -> (Promise<T>, Pending<T>) {
    let outcome = Arc::new(Outcome { value: Mutex::new(None), is_known: Latch::default() });
    (Promise(outcome.clone()), Pending(outcome))
}

impl<T> Promise<T> {
    pub fn keep(self, value: Result<T>) {
        *self.0.value.lock() = Some(value);
    }

    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.is_known.set();
    }
}

impl<T> Pending<T> {
    /// `what` completes "the time ran out while".
    pub fn wait(self, timeout: u64, what: &str) -> Result<T> {
        // A draining stop lets a wait with a timeout take its course.
        let progress = || if timeout < clock::NEVER { clock::now() } else { 0 };
        let how = Wait::until(Deadline::after(timeout)).interruptible(OnStop::InterruptIfStalled(&progress));
        match wait([&self.0.is_known.event], how, || self.0.is_known.is_set().then_some(())) {
            Ok(()) => {}
            Err(Status::Timeout) => return Err(Status::Timeout.because(format_args!("the time ran out while {what}"))),
            Err(status) => return Err(status.into()),
        }
        let value = self.0.value.lock().take();
        value.unwrap_or_else(|| Err(Status::Closed.because(format_args!("the connection closed while {what}"))))
    }
}
