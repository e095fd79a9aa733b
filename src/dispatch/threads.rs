//! A set of an environment's threads: starts, retires and joins them.
//!
//! Invariants:
//! - A thread is started and pinned under the list's lock, which it takes before it runs anything of the user's.
//! - Every thread is joined: by `join`, or by the next thread to retire, which is itself joined later.
//! - Only the threads and the open list hold the options, so the hooks' data goes when the last thread has been joined.

use std::ffi::CStr;
use std::sync::Arc;
use std::thread::JoinHandle;

use slab::Slab;

use super::options::Options;
use crate::error::{Result, Status};
use crate::metrics::{Callback, EnvShared};
use crate::sync::{Acquire, AtomicUsize, Latch, Mutex, SeqCst};
use crate::sys::clock::Deadline;
use crate::sys::thread::{self, Probe, Signals};

#[derive(Default)]
struct ThreadList {
    /// `None` once `join` has begun.
    options: Option<Arc<Options>>,
    /// A thread has no probe until its start hook has returned.
    running: Slab<(JoinHandle<()>, Option<Probe>)>,
    last_retired: Option<JoinHandle<()>>,
}

pub struct Threads {
    env: Arc<EnvShared>,
    signals: Signals,
    pub min: usize,
    max: usize,
    /// Written under the list's lock. SeqCst: pairs with the fence that a monitor passes before it sleeps.
    len: AtomicUsize,
    /// Raised under the list's lock, before the thread that it counts runs. Acquire: pairs with that write.
    peak: AtomicUsize,
    list: Mutex<ThreadList>,
    joined: Latch,
}

impl Threads {
    pub fn new(env: &Arc<EnvShared>, options: &Arc<Options>, signals: Signals) -> Arc<Threads> {
        Arc::new(Threads {
            env: env.clone(),
            signals,
            min: options.threads as usize,
            max: options.max_threads as usize,
            len: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            list: Mutex::new(ThreadList { options: Some(options.clone()), ..ThreadList::default() }),
            joined: Latch::default(),
        })
    }

    /// For threads that have no hooks, and no maximum.
    pub fn named(env: &Arc<EnvShared>, name: &CStr, min: u32, signals: Signals) -> Arc<Threads> {
        Threads::new(env, &Arc::new(Options { name: name.into(), threads: min, ..Options::default() }), signals)
    }

    pub fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Every thread's index is below this.
    #[inline]
    pub fn peak(&self) -> usize {
        self.peak.load(Acquire)
    }

    #[inline]
    pub fn can_grow(&self) -> bool {
        self.min < self.max && self.len() < self.max
    }

    /// Starts a thread that runs `body` between its hooks. No other running thread has the index that `body` is given.
    pub fn spawn(self: &Arc<Self>, body: impl FnOnce(usize) -> Retired + Send + 'static) -> Result {
        let mut list = self.list.lock();
        let options = list.options.clone().ok_or(Status::Closed)?;
        let (threads, hooks, index) = (self.clone(), options.clone(), list.running.vacant_key());
        let name = if options.name.is_empty() { "shunt".into() } else { options.name.to_string_lossy() };
        let thread =
            self.env.spawn(&name, options.stack_size, self.signals, move || threads.run(index, &hooks, body))?;
        let pinned = if options.cpus.is_empty() { Ok(()) } else { thread::pin(&thread, &options.cpus) };
        list.running.insert((thread, None));
        self.peak.fetch_max(self.len.fetch_add(1, SeqCst) + 1, SeqCst);
        pinned
    }

    fn run(&self, index: usize, options: &Options, body: impl FnOnce(usize) -> Retired) {
        let call = |what, hook: &Option<Callback>| self.env.check(what, hook.as_ref().map_or(Ok(()), |hook| hook()));
        drop(self.list.lock());
        call("a thread's start hook", &options.on_thread_start);
        if let Some((_, probe)) = self.list.lock().running.get_mut(index) {
            *probe = Some(Probe::current());
        }
        let predecessor = body(index);
        call("a thread's stop hook", &options.on_thread_stop);
        drop(predecessor);
    }

    /// The index and probe of each thread, or `None` while one is still starting.
    pub fn probes(&self) -> Option<Vec<(usize, Probe)>> {
        self.list.lock().running.iter().map(|(index, &(_, probe))| Some((index, probe?))).collect()
    }

    /// For the thread at `index`: takes it off the list, unless that would leave too few.
    pub fn try_retire(&self, index: usize) -> Option<Retired> {
        let mut list = self.list.lock();
        if self.len() <= self.min {
            return None;
        }
        let (thread, _) = list.running.try_remove(index)?;
        self.len.fetch_sub(1, SeqCst);
        Some(Retired(list.last_retired.replace(thread)))
    }

    /// Waits for threads that have been told to end, and lets no more start. Every caller waits.
    pub fn join(&self) {
        let ThreadList { options, running, last_retired } = std::mem::take(&mut *self.list.lock());
        if options.is_none() {
            self.joined.wait(Deadline::NEVER);
            return;
        }
        running.into_iter().for_each(|(_, (thread, _))| drop(Retired(Some(thread))));
        drop(Retired(last_retired));
        self.len.store(0, SeqCst);
        drop(options);
        self.joined.set();
    }
}

/// A thread that is ending, or none. Dropping this joins it.
#[derive(Default)]
pub struct Retired(Option<JoinHandle<()>>);

impl Drop for Retired {
    fn drop(&mut self) {
        // A thread reports its own panics as they happen.
        drop(self.0.take().map(JoinHandle::join));
    }
}
