//! The mailbox: keeps an agent's jobs in order, and releases each as a demand once the gate allows it.
//!
//! Invariants:
//! - Jobs come out in the order `head`, `batch`, `backlog`. The first two belong to the token's holder, who takes the
//!   lock once for a whole batch.
//! - An exclusive demand is the job in `head`, and carries the token. A thread-safe one has a block of its own.
//! - Once the token is given up or passed on, the agent may finish and be freed, so nothing here is touched again.

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::bounded::{Bounded, Next};
use super::fifo::Fifo;
use super::gate::{Duty, Gate, Readers};
use super::job::{Errand, Job};
use super::{Agent, CLOSED, Demand, Inflow, OVERLAPS, Runway, SHARES_MAILBOX};
use crate::error::{Result, Status};
use crate::mbox::SourceId;
use crate::message::Envelope;
use crate::sync::AtomicU32;
use crate::sync::BatchDelay;
use crate::sync::{SpinGuard, SpinLock};
use crate::sys::{blocks, cache};

/// At every `YIELD_STEP` jobs within this range a sender offers its processor, which the worker may be waiting for.
const YIELD_RANGE: std::ops::Range<u32> = 1024..16384;
const YIELD_STEP: u32 = 512;
/// Once a thread has released this many thread-safe demands in a row, it takes no further batch.
const LONGEST_RUN: usize = 1024;
/// How many jobs ahead a payload is fetched.
const PAYLOAD_LOOK_AHEAD: u16 = 6;

/// The senders' fields come first and the worker's last, so far apart that no cache line holds both.
#[repr(C)]
pub struct Mailbox {
    backlog: SpinLock<Backlog>,
    pub gate: Gate,
    /// Those of the agent that contains this mailbox. They are here because a sender takes one to run a filter.
    pub pins: AtomicU32,
    /// The token is leased, and no demand has it.
    is_resting: Cell<bool>,
    apart: MaybeUninit<[u8; 43]>,
    head: UnsafeCell<MaybeUninit<Job>>,
    batch: UnsafeCell<Fifo<Job>>,
}

#[derive(Default)]
pub struct Backlog {
    plain: Fifo<Job>,
    /// Takes over from `plain` once an agent has a limit that evicts.
    bounded: Option<Box<Bounded>>,
    /// The messages that came since the last batch was taken.
    arrivals: u32,
}

thread_local! {
    /// The mailbox whose backlog this thread took last, and the pace for it.
    static STREAM: (Cell<*const Mailbox>, BatchDelay) = const { (Cell::new(std::ptr::null()), BatchDelay::new()) };
}

impl Backlog {
    #[inline]
    fn push(&mut self, job: Job) {
        match &mut self.bounded {
            None => self.plain.push(job),
            Some(bounded) => bounded.push_unlimited(job),
        }
    }

    fn next(&mut self) -> Next {
        match &mut self.bounded {
            None => self.plain.pop().map_or(Next::Empty, Next::Job),
            Some(bounded) => bounded.next(),
        }
    }

    pub fn bounded(&mut self) -> &mut Bounded {
        self.bounded.get_or_insert_with(|| {
            let mut bounded = Box::<Bounded>::default();
            std::iter::from_fn(|| self.plain.pop()).for_each(|early| bounded.push_unlimited(early));
            bounded
        })
    }
}

impl Mailbox {
    /// The coop holds the token until it launches the agent, so early messages wait.
    pub fn held() -> Mailbox {
        Mailbox {
            backlog: SpinLock::default(),
            gate: Gate::held(),
            pins: AtomicU32::new(1),
            is_resting: Cell::new(false),
            apart: MaybeUninit::uninit(),
            head: UnsafeCell::new(MaybeUninit::uninit()),
            batch: UnsafeCell::default(),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// Fetches the cache lines that a sender writes to first.
    #[inline(always)]
    fn prefetch_entrance(&self) {
        cache::prefetch_for_write(&raw const self.gate);
        cache::prefetch_for_write(std::ptr::from_ref(self).wrapping_byte_sub(size_of::<Inflow>()));
    }

    /// Fetches the cache lines that running the exclusive demand at `head` writes to.
    #[inline(always)]
    pub fn prefetch_for_run(head: *const Job) {
        cache::prefetch_for_write(head);
        cache::prefetch_for_write(head.wrapping_byte_add(size_of::<Job>() - 1));
    }

    /// Stores a message that is under no limit.
    #[inline(always)]
    pub fn store(&self, agent: &Agent, source: SourceId, message: &mut Envelope) -> Result {
        let runway = Runway::of(agent);
        let is_idle = match runway {
            Some(_) if self.gate.is_leased_and_clear() => {
                if !self.is_resting.replace(false) {
                    // SAFETY: this thread has the lease.
                    unsafe { self.store_behind_own(agent, source, message) };
                    return Ok(());
                }
                true
            }
            Some(_) if !agent.has(OVERLAPS) => self.gate.try_lease(),
            _ => {
                self.prefetch_entrance();
                self.gate.is_idle() && {
                    if !agent.has(OVERLAPS) {
                        Mailbox::prefetch_for_run(self.head().as_ptr());
                    }
                    self.gate.try_acquire()
                }
            }
        };
        if !is_idle {
            return self.enqueue(agent, source, message);
        }
        agent.inflow.handed.bump();
        // SAFETY: this thread has the token, and the mailbox is empty. Only an agent that overlaps can have readers.
        unsafe {
            if agent.has(OVERLAPS) {
                self.store_overlapping(agent, source, message);
                return Ok(());
            }
            Job::write_message(self.head(), agent, source, message);
            let demand = Demand::exclusive(self.head());
            match runway {
                Some(runway) => runway.push(demand),
                None => agent.executor().push(demand),
            }
        }
        Ok(())
    }

    /// # Safety
    /// The calling thread has the lease, and nothing is queued.
    #[inline(never)]
    unsafe fn store_behind_own(&self, agent: &Agent, source: SourceId, message: &mut Envelope) {
        // SAFETY: the batch belongs to the thread that has the token.
        unsafe { Job::write_message((*self.batch.get()).push_uninit(), agent, source, message) };
        agent.inflow.handed.bump();
        agent.note_depth();
    }

    /// Ends the lease, and returns the demand that may go now.
    ///
    /// # Safety
    /// The calling thread has the lease, and the recall.
    pub unsafe fn recall(&self) -> Option<Demand> {
        self.gate.end_lease();
        // SAFETY: a token that rests is this thread's, and the head is then vacant.
        self.is_resting.replace(false).then(|| unsafe { self.advance() }).flatten()
    }

    /// A thread-safe message goes past the head, whose cache lines the workers are writing to.
    ///
    /// # Safety
    /// The caller holds the token and gives it up. The mailbox is empty.
    #[inline(never)]
    unsafe fn store_overlapping(&self, agent: &Agent, source: SourceId, message: &mut Envelope) {
        agent.note_depth();
        // SAFETY: as the caller promises. The reader keeps the agent alive once the token is gone.
        unsafe {
            if self.gate.is_leased() || !agent.behaviour().is_thread_safe(source, message.ty()) {
                Job::write_message(self.head(), agent, source, message);
                return self.release().into_iter().for_each(Demand::dispatch);
            }
            let job = blocks::allocate(Layout::new::<Job>()).cast();
            Job::write_message(job, agent, source, message);
            self.gate.add_reader();
            let is_released = self.gate.try_release();
            Demand::overlapping(job).dispatch();
            if !is_released {
                self.pump();
            }
        }
    }

    #[inline(never)]
    fn enqueue(&self, agent: &Agent, source: SourceId, message: &mut Envelope) -> Result {
        let backlog = self.lock();
        if agent.has(CLOSED) {
            drop(backlog);
            agent.header.undo_enqueue(message);
            return Err(Status::Closed.into());
        }
        self.append(agent, backlog, source, message);
        Ok(())
    }

    /// Queues a message for an agent that is not closed, and unlocks.
    #[inline(always)]
    pub fn append(&self, agent: &Agent, mut backlog: SpinGuard<'_, Backlog>, source: SourceId, message: &mut Envelope) {
        match &mut backlog.bounded {
            // SAFETY: the place is filled at once.
            None => unsafe { Job::write_message(backlog.plain.push_uninit(), agent, source, message) },
            Some(bounded) => bounded.push_unlimited(Job::message(agent, source, message)),
        }
        agent.count_queued();
        backlog.arrivals = backlog.arrivals.wrapping_add(1);
        let is_piling_up = backlog.arrivals.is_multiple_of(YIELD_STEP) && YIELD_RANGE.contains(&backlog.arrivals);
        self.publish(agent, backlog);
        if is_piling_up {
            std::thread::yield_now();
        }
    }

    /// Gives the errand back if the agent is closed.
    pub fn enqueue_errand(&self, agent: &Agent, errand: Errand) -> Option<Errand> {
        let mut backlog = self.lock();
        if agent.has(CLOSED) {
            return Some(errand);
        }
        agent.rare().errands.lock().push_back(errand);
        backlog.push(Job::errand(agent));
        self.publish(agent, backlog);
        None
    }

    pub fn close(&self, agent: &Agent) {
        let mut backlog = self.lock();
        agent.raise(CLOSED);
        let is_idle = self.gate.try_acquire();
        self.gate.close_fast_path();
        if is_idle {
            drop(backlog);
            // SAFETY: this thread has the token, and the mailbox is empty.
            return unsafe {
                if !(agent.has(OVERLAPS) || agent.behaviour().has_finish() || agent.executor().sees_every_demand()) {
                    // There is nothing to run, and the token is never needed again.
                    return Agent::unpin(agent);
                }
                self.head().write(Job::finish(agent));
                self.release().into_iter().for_each(Demand::dispatch);
            };
        }
        backlog.push(Job::finish(agent));
        self.publish(agent, backlog);
    }

    /// Unlocks after a push, and gets the mailbox moving if it was idle.
    #[inline(always)]
    pub fn publish(&self, agent: &Agent, backlog: SpinGuard<'_, Backlog>) {
        let duty = self.gate.announce();
        drop(backlog);
        // SAFETY: the gate has given this thread the token, or the recall. Only an agent's own mailbox is leased.
        unsafe {
            match duty {
                Duty::None => {}
                Duty::Pump => self.pump(),
                Duty::Recall => Demand::send_recall(self.into(), agent),
            }
        }
    }

    /// # Safety
    /// The caller holds the token.
    pub unsafe fn push_ahead(&self, job: Job) {
        // SAFETY: the token's holder owns the batch.
        unsafe { (*self.batch.get()).push(job) };
    }

    /// Sends the dispatcher every demand that may go now.
    ///
    /// # Safety
    /// The caller holds the token and gives it up. The head is vacant.
    pub unsafe fn pump(&self) {
        // SAFETY: as the caller promises.
        if let Some(demand) = unsafe { self.advance() } {
            demand.dispatch();
        }
    }

    /// Like `pump`, but returns the exclusive demand, if one may go.
    ///
    /// # Safety
    /// As for `pump`.
    #[inline(always)]
    pub unsafe fn advance(&self) -> Option<Demand> {
        // SAFETY: as the caller promises; `fetch` keeps the token if it fills the head.
        unsafe { if self.fetch() { self.release() } else { None } }
    }

    /// # Safety
    /// The caller holds the token and gives it up. The head is filled.
    #[inline(always)]
    unsafe fn release(&self) -> Option<Demand> {
        // SAFETY: as the caller promises.
        unsafe {
            if !self.head().as_ref().agent().has(OVERLAPS | SHARES_MAILBOX) {
                return Some(Demand::exclusive(self.head()));
            }
            self.release_among_readers()
        }
    }

    /// # Safety
    /// As for `release`.
    #[inline(never)]
    unsafe fn release_among_readers(&self) -> Option<Demand> {
        // SAFETY: the token is held until a fetch returns false or the exclusive demand takes it.
        unsafe {
            let mut released = 0;
            while self.head().as_ref().may_overlap() {
                self.reader(self.head().read()).dispatch();
                released += 1;
                let has_done_enough =
                    released >= LONGEST_RUN && (*self.batch.get()).is_empty() && !self.gate.is_leased();
                let is_filled = if has_done_enough { self.fetch_past_readers() } else { self.fetch() };
                if !is_filled {
                    return None;
                }
            }
            self.gate
                .keep_unless_readers(&self.head().as_ref().agent().owner().readers)
                .then(|| Demand::exclusive(self.head()))
        }
    }

    /// # Safety
    /// The caller holds the token, and the job may overlap.
    #[inline(always)]
    unsafe fn reader(&self, job: Job) -> Demand {
        self.gate.add_reader();
        // SAFETY: it is boxed and counted.
        unsafe { Demand::overlapping(blocks::boxed(job)) }
    }

    /// Like `fetch`, but releases the thread-safe jobs on the way. Senders can refill the backlog as fast as those are
    /// dispatched, which would keep this thread for as long as they go on. So they are shut out until it is empty.
    ///
    /// # Safety
    /// As for `fetch`. The batch is empty, and the token is not leased.
    #[cold]
    unsafe fn fetch_past_readers(&self) -> bool {
        let (mut readers, mut backlog) = (Fifo::default(), self.lock());
        backlog.arrivals = 0;
        // SAFETY: as the caller promises. The mailbox outlasts the lock, which a `close` or a claim has yet to take.
        let is_filled = unsafe {
            loop {
                match backlog.next() {
                    Next::Job(job) if job.may_overlap() => readers.push(self.reader(job)),
                    Next::Job(job) => {
                        self.head().write(job);
                        break true;
                    }
                    Next::Stalled => break false,
                    Next::Empty => {
                        self.gate.queue_emptied();
                        assert!(self.gate.try_release(), "nothing is queued while the lock is held");
                        break false;
                    }
                }
            }
        };
        drop(backlog);
        std::iter::from_fn(|| readers.pop()).for_each(Demand::dispatch);
        is_filled
    }

    /// Ends a thread-safe demand, and returns the exclusive one that waited for it alone.
    #[inline]
    pub fn end_reader(&self, readers: &Readers) -> Option<Demand> {
        // SAFETY: the token was parked with an exclusive job in the head.
        readers.end_one().then(|| unsafe { Demand::exclusive(self.head()) })
    }

    /// Takes the message that a ticket stands for, or `None` if it was evicted.
    pub fn claim(&self, ticket: &Job) -> Option<Job> {
        let (agent, mut backlog) = (ticket.agent(), self.lock());
        let (job, inherits_token) = backlog.bounded().claim(ticket);
        agent.count_removed(u64::from(job.is_some()));
        drop(backlog);
        agent.limits().room.notify_all();
        if inherits_token {
            // SAFETY: `fetch` left the token to the next claim.
            unsafe { self.pump() };
        }
        job
    }

    /// Discards every job on the calling thread.
    ///
    /// # Safety
    /// As for `pump`. The caller keeps the agents alive, and no demand is out.
    pub unsafe fn drain(&self) {
        // SAFETY: as the caller promises.
        unsafe {
            while self.fetch() {
                let job = self.head().as_mut();
                job.discard();
                if job.work() == super::job::Work::Finish {
                    Agent::unpin(job.agent());
                }
            }
        }
    }

    /// Moves the next job into the head, or gives the token up, or lets a leased one rest, and returns false.
    ///
    /// # Safety
    /// The caller holds the token. The head is vacant.
    #[inline(always)]
    unsafe fn fetch(&self) -> bool {
        // SAFETY: as the caller promises.
        let batch = unsafe { &mut *self.batch.get() };
        // SAFETY: as the caller promises.
        if unsafe { batch.pop_into(self.head()) } {
            if let Some(coming) = batch.peek(PAYLOAD_LOOK_AHEAD) {
                coming.message.prefetch_payload();
            }
            return true;
        }
        if self.gate.is_leased() {
            self.is_resting.set(true);
            return false;
        }
        // SAFETY: as the caller promises.
        !self.gate.try_release() && unsafe { self.fetch_from_backlog() }
    }

    /// # Safety
    /// As for `fetch`. The batch is empty.
    #[inline(never)]
    unsafe fn fetch_from_backlog(&self) -> bool {
        // SAFETY: the pace has no destructor, so it lasts as long as this thread.
        let (last, pace) = unsafe { &*STREAM.with(std::ptr::from_ref) };
        if std::ptr::eq(last.replace(self), self) {
            pace.wait()
        } else {
            pace.reset()
        }
        loop {
            let mut backlog = self.lock();
            let job = match backlog.bounded.as_mut().map(|bounded| bounded.next()) {
                Some(Next::Job(job)) => Some(job),
                Some(Next::Stalled) => return false,
                Some(Next::Empty) | None => {
                    // SAFETY: the token's holder owns the batch.
                    let batch = unsafe { &mut *self.batch.get() };
                    std::mem::swap(batch, &mut backlog.plain);
                    self.gate.queue_emptied();
                    let arrivals = std::mem::take(&mut backlog.arrivals);
                    drop(backlog);
                    batch.prefetch();
                    pace.took(arrivals as usize);
                    batch.pop()
                }
            };
            match job {
                // SAFETY: the token's holder owns the head.
                Some(job) => unsafe { self.head().write(job) },
                None if self.gate.try_release() => return false,
                None => continue,
            }
            return true;
        }
    }

    #[inline]
    fn head(&self) -> NonNull<Job> {
        NonNull::from(&self.head).cast()
    }
}
