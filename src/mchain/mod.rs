//! Queues that threads read, and select.
//!
//! A chain is a `sync::mpmc::Queue` with waiters on both sides. `ready` spares a large select from looking at idle
//! chains.

#![forbid(unsafe_code)]

mod askers;
mod case;
mod cases;
mod feeds;
mod ready;
mod receive;
mod select;
mod send;

use std::ffi::CString;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use self::askers::Askers;
pub use self::case::HandlerFn;
use self::feeds::Feeds;
use self::ready::Selectors;
pub use self::select::{Progress, Select, Until};
use crate::error::{Result, Status};
use crate::mbox::{Limit, MboxHeader, MboxImpl, Registration, SourceId};
use crate::message::{Envelope, Type};
use crate::metrics::{Callback, EnvShared, Hook, Metrics, Owner, QueueStats, Reason};
use crate::sync::mpmc::{Queue, UNBOUNDED};
use crate::sync::{AtomicBool, Counter, Event, SeqCst, context};
use crate::sys::ReadinessFd;

#[derive(Default)]
pub struct ChainOptions {
    pub name: CString,
    pub limit: Option<Limit>,
    /// Allocates the whole capacity at once.
    pub preallocate: bool,
    /// How long a reader polls before it sleeps.
    pub spin: u64,
    pub on_not_empty: Option<Callback>,
    pub on_empty: Option<Callback>,
}

type Notificator = Hook<dyn Fn() -> Result + Send + Sync>;

/// Those who wait for a message, or for room. A close ends either wait.
#[derive(Default)]
struct Side {
    sleepers: Event,
    selectors: Selectors,
}

impl Side {
    #[inline(always)]
    fn notify_one(&self) {
        self.selectors.notify();
        self.sleepers.notify_one();
    }

    fn notify_all(&self) {
        self.selectors.notify();
        self.sleepers.notify_all();
    }
}

#[derive(Default)]
struct HandledLater {
    by_threads: Counter,
    by_agents: Counter,
}

pub struct Chain {
    pub header: MboxHeader,
    pub id: SourceId,
    registration: OnceLock<Registration>,
    pub feeds: Feeds,
    queue: Queue<Envelope>,
    readers: CachePadded<Side>,
    writers: CachePadded<Side>,
    /// Messages that were set aside and then handled after all.
    handled_later: CachePadded<HandledLater>,
    limit: CachePadded<Hook<Limit>>,
    /// These two repeat the limit's, so that senders need not lock it.
    max_age: Option<u64>,
    wait: u64,
    spin: u64,
    /// Whether anyone cares when the chain becomes empty or stops being so, which costs a look at the other side's
    /// cursor. SeqCst: it is set before the descriptor reads the cursors, and read after a cursor has moved.
    has_edge_listener: AtomicBool,
    /// Whether a message has ever been parked here. Relaxed: only the thread that parked it has to know.
    has_parked: AtomicBool,
    on_not_empty: Notificator,
    on_empty: Notificator,
    readiness: ReadinessFd,
    askers: Askers,
}

impl Chain {
    pub fn new(env: &Arc<EnvShared>, options: ChainOptions) -> Result<Arc<Chain>> {
        let ChainOptions { name, limit, preallocate, spin, on_not_empty, on_empty } = options;
        limit.as_ref().map_or(Ok(()), Limit::validate)?;
        if limit.as_ref().is_some_and(|limit| limit.key.is_some()) {
            return Err(Status::Invalid.because("an mchain's limit cannot have a key; only a mailbox's can"));
        }
        if preallocate && limit.is_none() {
            return Err(Status::Invalid.because("a preallocated mchain needs a limit"));
        }
        let capacity = limit.as_ref().map_or(UNBOUNDED, |limit| limit.capacity as u64);
        let no_memory = || Status::NoResources.because(format_args!("no memory to preallocate {capacity} messages"));
        let queue = Queue::new(capacity, preallocate).ok_or_else(no_memory)?;
        let chain = Arc::new_cyclic(|this| Chain {
            header: MboxHeader::new(this, env, Metrics::of(Owner::Chain, name, Some(&env.metrics))),
            id: SourceId::unique(),
            registration: OnceLock::new(),
            feeds: Feeds::default(),
            queue,
            readers: CachePadded::default(),
            writers: CachePadded::default(),
            handled_later: CachePadded::default(),
            limit: CachePadded::default(),
            max_age: limit.as_ref().and_then(|limit| limit.max_age),
            wait: limit.as_ref().map_or(0, |limit| limit.wait),
            spin,
            has_edge_listener: AtomicBool::new(on_not_empty.is_some() || on_empty.is_some()),
            has_parked: AtomicBool::new(false),
            on_not_empty: Hook::default(),
            on_empty: Hook::default(),
            readiness: ReadinessFd::default(),
            askers: Askers::default(),
        });
        chain.limit.set(limit.map(Arc::new));
        chain.on_not_empty.set(on_not_empty.map(Arc::from));
        chain.on_empty.set(on_empty.map(Arc::from));
        Ok(chain)
    }

    /// Only the first close counts.
    pub fn close(&self, discard: bool) {
        if self.queue.close() {
            self.readers.notify_all();
            self.writers.notify_all();
            self.update_readiness();
            if discard {
                self.drop_content(Reason::Discarded);
            }
            self.feeds.idle.notify_all();
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len() as usize
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The positions of the messages that wait. They count all that were ever stored.
    pub fn positions(&self) -> Range<u64> {
        self.queue.head()..self.queue.tail()
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    /// Whether a receive would not wait.
    fn is_readable(&self) -> bool {
        !self.is_empty() || self.is_closed()
    }

    pub fn handled_by_agents(&self) -> u64 {
        self.handled_later.by_agents.get()
    }

    /// They leave out what agents have handled.
    pub fn stats(&self) -> QueueStats {
        let handled = self.queue.handled() + self.handled_later.by_threads.get();
        QueueStats { handled, waiting: self.queue.len(), high_water: self.queue.high_water() }
    }

    /// The addresses of the agents that it feeds, unless a thread reads it too.
    pub fn only_readers(&self) -> Vec<usize> {
        if self.no_thread_reads() { self.feeds.addresses() } else { Vec::new() }
    }

    fn no_thread_reads(&self) -> bool {
        self.feeds.pulled.get() == self.queue.head() && !self.readers.sleepers.has_listeners()
    }

    /// Readable while the chain holds a message or is closed. The chain owns it.
    pub fn descriptor(&self) -> Result<RawFd> {
        let descriptor = self.readiness.descriptor()?;
        self.has_edge_listener.store(true, SeqCst);
        self.update_readiness();
        Ok(descriptor)
    }

    fn update_readiness(&self) {
        // Pairs with the store in `descriptor`: a close that finds no listener is seen by the update there.
        if self.has_edge_listener.load(SeqCst) {
            self.readiness.update(|| self.is_readable());
        }
    }

    /// The chain has become empty, or has stopped being so.
    #[cold]
    fn announce(&self, notificator: &Notificator) {
        self.update_readiness();
        if let Some(notify) = notificator.get() {
            self.header.env.check_at(self.header.name(), "an mchain's notificator", notify());
        }
    }
}

impl MboxImpl for Chain {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn kind(&self) -> &'static str {
        "mchain"
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        self.send(message)
    }

    fn accept_many(&self, count: usize, fill: &mut dyn FnMut(&mut Envelope)) -> usize {
        self.send_many(count, fill)
    }

    fn room(&self, _: &'static Type) -> Option<usize> {
        Some(self.room_for_any())
    }

    fn room_for_any(&self) -> usize {
        self.queue.capacity().saturating_sub(self.queue.len()).try_into().unwrap_or(usize::MAX)
    }

    fn is_closed(&self) -> bool {
        Chain::is_closed(self)
    }

    fn registration(&self) -> Option<&OnceLock<Registration>> {
        Some(&self.registration)
    }

    fn shut_down(&self) {
        self.close(false);
        self.askers.fail_all();
        self.limit.set(None);
        self.on_not_empty.set(None);
        self.on_empty.set(None);
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.queue.close();
        self.drop_content(Reason::Closed);
        self.header.metrics().handled.add(self.handled_by_agents());
        self.header.metrics().absorb(self.stats());
        // A redirect may hold the last handle to a chain that redirects in turn, and so on.
        context::drop_without_recursion(std::mem::take(&mut *self.limit));
    }
}
