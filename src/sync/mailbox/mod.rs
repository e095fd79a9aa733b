//! A mailbox: keeps jobs in order, and releases a [`Permit`] for each once that is safe.
//!
//! `push` is the way in, `release` the way out, and `gate` decides between them. A permit lends an [`Access`] to the
//! state that the mailbox guards. A mailbox may *follow* another, its leader, and then puts its jobs in that one's
//! queue, behind that one's gate.
//!
//! Invariants:
//! - Jobs come out in the order `head`, `batch`, `backlog`. The first two belong to the gate's holder, who takes the
//!   lock once for a whole batch. While the gate is biased, the batch belongs to the biased thread.
//! - A mailbox keeps itself alive until its last job has ended. That job is exclusive and none follows it, so a job
//!   needs no count of its own. Once the gate is released or passed on, the mailbox may be freed at any time.
//! - While a mailbox is `SEALED` its state is opened only by its jobs, and otherwise only by the thread that is
//!   `DEFINING` it.

mod access;
mod gate;
mod local_queue;
mod permit;
mod push;
mod release;

use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};

pub use access::{Access, Exclusive};
pub use local_queue::{LocalQueue, Permits, Revocation};
pub use permit::{Paused, Permit};
pub use push::{Backlog, Pushed, Refusal};

use self::access::Borrow;
use self::gate::{Gate, SharedCount};
use super::atomic::UnsafeCell;
use super::{AcqRel, Acquire, AtomicU8, Counter, Scope, SpinLock};
use crate::sys::fifo::Fifo;

/// What a job carries.
///
/// # Safety
/// Neither method touches a mailbox, as they are called while a queue is borrowed.
pub unsafe trait Message: Default + Send + Sync {
    fn take_for_job(&mut self) -> Self;

    /// Its job will run soon.
    fn prefetch(&self);
}

/// What a mailbox belongs to. The mailbox contains it, and derefs to it.
pub trait Actor: Scope + Sized + Send + Sync + 'static {
    type Message: Message;
    /// What the gate guards. It lies between the senders' fields and the worker's, so it should start with cold ones.
    type State: Send + Sync;
    /// Guarded like the state, but borrowed apart from it, so that a job can call into this and change that.
    type Handlers: Default + Send + Sync;
    /// What the worker writes for each job.
    type Progress: Default + Send + Sync;
    type Executor: ?Sized + Send + Sync;

    /// The code of the job that follows one which keeps the gate.
    const KEPT: u64;

    /// Whether the job may run beside others. It is asked only after `Exclusive::allow_sharing`.
    fn is_shared(
        target: &Mailbox<Self>,
        state: &Self::State,
        handlers: &Self::Handlers,
        code: u64,
        message: &Self::Message,
    ) -> bool;

    /// Takes a permit that the gate has released for `target`.
    fn dispatch(target: &Mailbox<Self>, permit: Permit<Self>);

    /// Gets a revocation to the thread that holds the executor's local queue.
    fn revoke(executor: &Self::Executor, revocation: Revocation<Self>);

    /// For a mailbox that is `sequenced`, under its lock: the job is about to be queued.
    fn number(_message: &mut Self::Message) {}

    /// For such a mailbox, under its lock: the sender has found the gate idle, and has taken it.
    fn on_scheduling(_mailbox: &Mailbox<Self>) {}

    /// That sender has passed the gate on.
    fn on_scheduled(_mailbox: &Mailbox<Self>) {}

    /// Ends a job whose permit was dropped.
    fn discard(job: Job<Self>);

    /// The last job has ended.
    fn on_ended(mailbox: Arc<Mailbox<Self>>);
}

/// A job, as it is lent to whoever runs or discards it.
pub struct Job<'a, T: Actor> {
    pub target: &'a Mailbox<T>,
    /// What the actor said when it queued the job. The top bit is not the actor's.
    pub code: u64,
    pub message: &'a mut T::Message,
}

/// In an entry's code: it is its target's last.
const LAST: u64 = 1 << 63;

#[repr(C)]
struct Entry<T: Actor> {
    message: T::Message,
    target: NonNull<Mailbox<T>>,
    code: u64,
}

// SAFETY: the message is Send, and the target is Sync and outlives the entry.
unsafe impl<T: Actor> Send for Entry<T> {}

impl<T: Actor> Entry<T> {
    #[inline(always)]
    fn new(target: &Mailbox<T>, code: u64, message: &mut T::Message) -> Entry<T> {
        Entry { message: message.take_for_job(), target: target.into(), code: code & !LAST }
    }

    #[inline(always)]
    fn as_job(&mut self) -> Job<'_, T> {
        // SAFETY: as in `target`.
        Job { target: unsafe { self.target.as_ref() }, code: self.code & !LAST, message: &mut self.message }
    }

    #[inline(always)]
    fn target(&self) -> &Mailbox<T> {
        // SAFETY: an entry is queued only before its target's last job, and is gone when that has ended.
        unsafe { self.target.as_ref() }
    }
}

/// Where a mailbox's permits go. Every send reads it, so it is on another cache line than its `Arc`'s counts.
#[repr(align(64))]
pub struct ExecutorRef<T: Actor> {
    pub executor: Arc<T::Executor>,
    /// For an executor with one thread, which may then keep the gate.
    pub local: Option<Arc<LocalQueue<T>>>,
}

const SEALED: u8 = 1;
const DEFINING: u8 = 2;
/// Only pushes that ask to pass get in. Set under the lock.
const RESTRICTED: u8 = 4;
/// The last job is queued. Set under the lock.
const CLOSED: u8 = 8;
/// On a leader, for good: shared permits may be out, so each job must be asked about.
const SHARING: u8 = 16;
/// For good: every job goes through the backlog, where the actor numbers it.
const SEQUENCED: u8 = 32;

/// The fields run from those that are only read, to those that senders write, to those that the worker writes. The
/// actor's cold fields keep the three groups on different cache lines.
#[repr(C)]
pub struct Mailbox<T: Actor> {
    leader: Option<Arc<Mailbox<T>>>,
    bound: OnceLock<Arc<ExecutorRef<T>>>,
    /// AcqRel: orders the threads that define the state, and its jobs, one after the other.
    flags: AtomicU8,
    actor: T,
    /// One strong count goes with it, until the last job has ended.
    this: Weak<Mailbox<T>>,

    inflow: Inflow,
    backlog: SpinLock<Queued<T>>,
    gate: Gate,
    high_water: Counter,

    state: UnsafeCell<T::State>,
    handlers: UnsafeCell<T::Handlers>,
    batch: UnsafeCell<Fifo<Entry<T>>>,
    /// How an `Exclusive` has lent the state and the handlers out. Only the thread that has one uses these.
    state_borrow: Cell<Borrow>,
    handlers_borrow: Cell<Borrow>,
    head: UnsafeCell<MaybeUninit<Entry<T>>>,

    // Shared jobs write only to the rest. The head keeps that apart from the handlers, which their senders read.
    taken: Counter,
    pub progress: T::Progress,
    shared: SharedCount,
    /// The gate is biased, and no permit has it. Only the biased thread uses this.
    is_resting: Cell<bool>,
    /// On a leader: the running job keeps the gate. Only the gate's holder uses this.
    keeps_gate: Cell<bool>,
}

// SAFETY: the invariants above give each cell to one thread at a time, or to several that only read the state.
unsafe impl<T: Actor> Sync for Mailbox<T> {}

struct Queued<T: Actor> {
    jobs: Fifo<Entry<T>>,
    /// The jobs that came since the last batch was taken.
    arrivals: usize,
}

/// What senders count of the messages.
#[derive(Default)]
struct Inflow {
    /// Those queued under the lock, less those removed under it.
    queued: Counter,
    /// Those stored by the gate's holder.
    handed: Counter,
    /// While the two together stay at or below this, the depth sets no record. That spares most senders a look at the
    /// worker's cache line.
    next_look: Counter,
}

impl<T: Actor> Mailbox<T> {
    /// The offsets of the actor, of the senders' hot fields and their end, and of the state: for asserting a layout.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "layouts are asserted only where they were measured")
    )]
    pub const OFFSETS: [usize; 4] =
        [offset_of!(Self, actor), offset_of!(Self, inflow), offset_of!(Self, high_water), offset_of!(Self, state)];

    /// A mailbox with a gate of its own comes paused, so that early jobs wait.
    pub fn new(
        leader: Option<&Arc<Mailbox<T>>>,
        state: T::State,
        actor: impl FnOnce(&Weak<Mailbox<T>>) -> T,
    ) -> (Arc<Mailbox<T>>, Option<Paused<T>>) {
        let leader = leader.map(|given| given.leader.as_ref().unwrap_or(given).clone());
        let mailbox = Arc::new_cyclic(|this| Mailbox {
            this: this.clone(),
            leader,
            bound: OnceLock::new(),
            flags: AtomicU8::new(0),
            actor: actor(this),
            inflow: Inflow::default(),
            backlog: SpinLock::new(Queued { jobs: Fifo::default(), arrivals: 0 }),
            // A follower's own gate stays held, which sends every push to the leader's lock.
            gate: Gate::held(),
            high_water: Counter::default(),
            state: UnsafeCell::new(state),
            handlers: UnsafeCell::default(),
            batch: UnsafeCell::default(),
            head: UnsafeCell::new(MaybeUninit::uninit()),
            taken: Counter::default(),
            progress: T::Progress::default(),
            shared: SharedCount::default(),
            is_resting: Cell::new(false),
            keeps_gate: Cell::new(false),
            state_borrow: Cell::new(Borrow::None),
            handlers_borrow: Cell::new(Borrow::None),
        });
        std::mem::forget(mailbox.clone());
        let paused = mailbox.leader.is_none().then(|| Paused::new(mailbox.clone()));
        (mailbox, paused)
    }

    /// Another owner of the mailbox, which must not be in its destructor.
    #[inline]
    pub fn retain(&self) -> Arc<Mailbox<T>> {
        self.this.upgrade().expect("the mailbox is alive")
    }

    /// The mailbox whose queue and gate this one uses.
    #[inline(always)]
    pub fn leader(&self) -> &Mailbox<T> {
        self.leader.as_deref().unwrap_or(self)
    }

    pub fn is_leader(&self) -> bool {
        self.leader.is_none()
    }

    /// Only the first call counts.
    pub fn bind(&self, bound: Arc<ExecutorRef<T>>) {
        self.bound.get_or_init(|| bound);
    }

    #[inline(always)]
    pub fn executor_ref(&self) -> Option<&ExecutorRef<T>> {
        self.bound.get().map(|bound| &**bound)
    }

    /// Has the actor told of every push. Call it before the first.
    pub fn sequenced(&self) {
        let _queued = self.backlog.lock();
        self.raise(SEQUENCED);
        self.gate.close_fast_path();
    }

    #[inline(always)]
    pub fn is_sequenced(&self) -> bool {
        self.has(SEQUENCED)
    }

    pub fn is_closed(&self) -> bool {
        self.has(CLOSED)
    }

    pub fn is_restricted(&self) -> bool {
        self.has(RESTRICTED)
    }

    /// Counts a message that has left the queue. Several threads may do that at once unless `is_alone`.
    #[inline(always)]
    pub fn count_taken(&self, is_alone: bool) {
        self.taken.add_one(is_alone);
    }

    /// For the gate's holder: counts a message that waits beside the queue, and will be taken like the others.
    pub fn count_kept(&self) {
        self.inflow.handed.bump();
    }

    pub fn taken(&self) -> u64 {
        self.taken.get()
    }

    /// How many messages wait, and the most that ever have.
    pub fn depth(&self) -> (u64, u64) {
        let taken = self.taken.get();
        let waiting = self.inflow.queued.get().wrapping_add(self.inflow.handed.get()).saturating_sub(taken);
        (waiting, self.high_water.get().max(waiting).max(taken.min(1)))
    }

    #[inline(always)]
    fn note_depth(&self) {
        let (Inflow { queued, handed, next_look }, high_water) = (&self.inflow, &self.high_water);
        let stored = queued.get().wrapping_add(handed.get());
        if stored > next_look.get() {
            let taken = self.taken.get();
            high_water.raise_to(stored.saturating_sub(taken));
            // A deep queue that keeps growing is looked at in steps of a thousandth.
            next_look.set(taken + high_water.get() + high_water.get() / 1024);
        }
    }

    #[inline(always)]
    fn has(&self, flags: u8) -> bool {
        self.flags.load(Acquire) & flags != 0
    }

    /// Returns the flags as they were.
    fn raise(&self, flags: u8) -> u8 {
        self.flags.fetch_or(flags, AcqRel)
    }

    fn lower(&self, flags: u8) {
        self.flags.fetch_and(!flags, AcqRel);
    }
}

impl<T: Actor> Deref for Mailbox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.actor
    }
}
