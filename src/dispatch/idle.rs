//! How workers with nothing to do search, sleep and are woken.
//!
//! Invariants:
//! - No work is stranded. Whoever adds work publishes it, with a SeqCst write or under a lock that the look takes, and
//!   then calls `notify`. Whoever stops searching or sleeping, or starts to sleep, changes `state`, fences and then
//!   looks for work. One sees the other.
//! - `notify` wakes nobody while a worker searches, and a woken worker counts as searching, so one wake is in flight at
//!   a time. The last searcher passes the wake on if it sees more work.
//! - The count of sleepers equals the length of `sleepers` whenever its lock is free.
//! - A worker that starts to sleep does so in the poller, if there is one and nobody polls. It counts as searching before
//!   it wakes the waits that it has found, so their demands wake no other worker unless there are several.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use crate::io::{Poller, Polling, Ready};
use crate::sync::{AdaptiveSpin, Context, Signal, context};
use crate::sync::{AtomicBool, AtomicUsize, Counter, Mutex, SeqCst, fence};
use crate::sys::clock::{Deadline, MICROSECOND};
use crate::sys::thread::processors;

/// Long enough to look twice at the slot that the worker may have been woken for.
const SEARCH_AFTER_WAKE: u64 = 3 * MICROSECOND;

const SEARCHER: usize = 1;
const SLEEPER: usize = 1 << 16;

fn searchers(state: usize) -> usize {
    state % SLEEPER
}

#[derive(PartialEq)]
enum Woken {
    Sleeper,
    OneIsSearching,
    NobodyIsIdle,
}

#[derive(Clone, Copy)]
struct Sleeper {
    worker: usize,
    is_in_poller: bool,
}

/// Wakes them as a thread outside the pool would: their demands are no handler's hand-offs, and any worker may take them.
pub fn wake_waiters(ready: Ready) -> bool {
    !ready.is_empty() && Context::with(|context| context::with_value(&context.worker, None, || ready.wake()))
}

pub struct Idle {
    /// Searchers and sleepers. SeqCst: pairs with the write that publishes work.
    state: CachePadded<AtomicUsize>,
    /// The most recent is last, and is woken first: its caches are warm, and the others get to retire. The one in the
    /// poller is first.
    sleepers: Mutex<Vec<Sleeper>>,
    signals: Box<[Signal]>,
    most_searchers: usize,
    /// How long the user has asked workers to poll before they sleep.
    pub spin: u64,
    /// How often a sleeper has been woken.
    pub wakes: Counter,
    /// `None` inside if the pool has to do without.
    poller: OnceLock<Option<Arc<Poller>>>,
    /// Set after `poller`. SeqCst: pairs with `state`, so a worker that parks sees it or is woken to.
    has_poller: AtomicBool,
}

impl Idle {
    pub fn new(workers: usize, spin: u64) -> Idle {
        Idle {
            state: CachePadded::new(AtomicUsize::new(0)),
            sleepers: Mutex::new(Vec::with_capacity(workers)),
            signals: (0..workers).map(|_| Signal::default()).collect(),
            most_searchers: if spin == 0 { (workers.min(processors()) / 2).max(1) } else { workers },
            spin,
            wakes: Counter::default(),
            poller: OnceLock::new(),
            has_poller: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn poller(&self) -> Option<&Arc<Poller>> {
        if self.has_poller.load(SeqCst) { self.poller.get()?.as_ref() } else { None }
    }

    /// The poller, which the first call makes.
    pub fn poller_or(&self, make: impl FnOnce() -> Option<Arc<Poller>>) -> Option<&Arc<Poller>> {
        let poller = self.poller.get_or_init(make).as_ref()?;
        if !self.has_poller.load(SeqCst) {
            self.has_poller.store(true, SeqCst);
            self.notify();
        }
        Some(poller)
    }

    pub fn has_sleepers(&self) -> bool {
        self.state.load(SeqCst) >= SLEEPER
    }

    pub fn is_anyone_idle(&self) -> bool {
        self.state.load(SeqCst) != 0
    }

    /// Sees to it that an idle worker looks for work. Returns false if there is none.
    #[inline]
    pub fn notify(&self) -> bool {
        let state = self.state.load(SeqCst);
        state != 0 && (searchers(state) != 0 || self.wake_latest() != Woken::NobodyIsIdle)
    }

    /// Like `notify`, but returns whether that took a wake.
    #[inline]
    pub fn wake_unless_searching(&self) -> bool {
        let state = self.state.load(SeqCst);
        state != 0 && searchers(state) == 0 && self.wake_latest() == Woken::Sleeper
    }

    #[cold]
    fn wake_latest(&self) -> Woken {
        let mut sleepers = self.sleepers.lock();
        if searchers(self.state.load(SeqCst)) != 0 {
            return Woken::OneIsSearching;
        }
        let Some(Sleeper { worker, is_in_poller }) = sleepers.pop() else { return Woken::NobodyIsIdle };
        self.state.fetch_sub(SLEEPER - SEARCHER, SeqCst);
        self.wakes.bump();
        drop(sleepers);
        self.signals[worker].raise();
        if is_in_poller && let Some(poller) = self.poller() {
            poller.interrupt();
        }
        Woken::Sleeper
    }

    /// Waits until `take` yields, or `worker` has slept for `timeout`. `pass_on` must call `notify` if it sees work.
    pub fn find<T>(
        &self,
        worker: usize,
        timeout: u64,
        mut take: impl FnMut() -> Option<T>,
        pass_on: impl Fn(),
    ) -> Option<T> {
        let mut take_or_poll = || match take() {
            None if self.poller().is_some_and(|poller| wake_waiters(poller.poll(Deadline(0)))) => take(),
            found => found,
        };
        let mut spin = |least| AdaptiveSpin::poll(least, Deadline::NEVER, &mut take_or_poll);
        // A lone worker has nobody's wake to save, so it spins without writing to the line that senders read.
        let is_alone = self.signals.len() == 1;
        if is_alone && let Some(found) = spin(self.spin) {
            return Some(found);
        }
        // One searcher may be busy with what it has polled, which another should be there to share.
        let most_searchers = self.most_searchers + usize::from(self.poller().is_some());
        let join_search = |state| (searchers(state) < most_searchers).then_some(state + SEARCHER);
        let mut is_searching = !is_alone && self.state.fetch_update(SeqCst, SeqCst, join_search).is_ok();
        let mut least_spin = self.spin;
        loop {
            if is_searching && let Some(found) = spin(least_spin) {
                if searchers(self.state.fetch_sub(SEARCHER, SeqCst)) == 1 {
                    Self::look_again(&pass_on);
                }
                return Some(found);
            }
            let polling = self.transition_to_parked(worker, is_searching);
            Self::look_again(&pass_on);
            if !self.sleep(worker, Deadline::after(timeout), polling) {
                Self::look_again(&pass_on);
                return None;
            }
            is_searching = true;
            // A model has no clock to end a spin by.
            if !is_alone && !cfg!(feature = "loom") {
                least_spin = self.spin.max(SEARCH_AFTER_WAKE);
            }
        }
    }

    fn look_again(pass_on: &impl Fn()) {
        // Orders the change of `state` before the look; pairs with the load in `notify`.
        fence(SeqCst);
        pass_on();
    }

    /// Returns true if the worker now counts as searching, and false if it has timed out and does not count at all.
    fn sleep(&self, worker: usize, deadline: Deadline, polling: Option<Polling>) -> bool {
        let (mut ready, mut searches) = (Ready::default(), false);
        if let Some(polling) = polling {
            searches = AdaptiveSpin::time_sleep(|| {
                ready = polling.wait(deadline);
                !ready.is_empty() || !deadline.has_passed()
            });
        } else if self.signals[worker].wait(deadline) {
            return true;
        }
        if !self.transition_from_parked(worker, searches) {
            // A waker has chosen this worker, and its wake must not be left over for the next sleep.
            searches = self.signals[worker].wait(Deadline::NEVER);
        }
        wake_waiters(ready);
        searches
    }

    fn transition_to_parked(&self, worker: usize, was_searching: bool) -> Option<Polling<'_>> {
        let mut sleepers = self.sleepers.lock();
        self.state.fetch_add(if was_searching { SLEEPER - SEARCHER } else { SLEEPER }, SeqCst);
        let polling = self.poller().and_then(|poller| poller.try_begin());
        let place = if polling.is_some() { 0 } else { sleepers.len() };
        sleepers.insert(place, Sleeper { worker, is_in_poller: polling.is_some() });
        polling
    }

    /// Returns false if a waker has taken the worker off the list already.
    fn transition_from_parked(&self, worker: usize, searches: bool) -> bool {
        let mut sleepers = self.sleepers.lock();
        let Some(index) = sleepers.iter().position(|sleeper| sleeper.worker == worker) else { return false };
        sleepers.remove(index);
        self.state.fetch_sub(if searches { SLEEPER - SEARCHER } else { SLEEPER }, SeqCst);
        true
    }
}
