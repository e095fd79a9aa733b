//! The mailbox: keeps an agent's jobs in order, and releases each as a demand once the gate allows it.
//!
//! Invariants:
//! - Jobs come out in the order `head`, `batch`, `backlog`. The first two belong to the token's holder, who takes the
//!   lock once for a whole batch.
//! - An exclusive demand is the job in `head`, and carries the token. A thread-safe one has a block of its own.
//! - Once the token is given up or passed on, the agent may finish and be freed, so nothing here is touched again.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::bounded::{Bounded, Next};
use super::fifo::Fifo;
use super::gate::{Duty, Gate};
use super::job::{Errand, Job};
use super::{Agent, CLOSED, Demand, OVERLAPS, Runway};
use crate::error::{Result, Status};
use crate::mbox::SourceId;
use crate::message::Envelope;
use crate::sys::blocks;
use crate::sys::sync::{Mutex, MutexGuard};

#[repr(C)]
pub struct Mailbox {
    head: UnsafeCell<MaybeUninit<Job>>,
    batch: UnsafeCell<Fifo<Job>>,
    pub gate: Gate,
    /// The token is leased, and no demand has it.
    is_resting: Cell<bool>,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
pub struct Backlog {
    plain: Fifo<Job>,
    /// Takes over from `plain` once an agent has a limit.
    bounded: Option<Box<Bounded>>,
}

impl Backlog {
    #[inline]
    fn push(&mut self, job: Job) {
        match &mut self.bounded {
            None => self.plain.push(job),
            Some(bounded) => bounded.push_unlimited(job),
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
        let head = UnsafeCell::new(MaybeUninit::uninit());
        let (batch, is_resting) = (UnsafeCell::default(), Cell::new(false));
        Mailbox { head, batch, gate: Gate::held(), is_resting, backlog: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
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
            _ => self.gate.try_acquire(),
        };
        if !is_idle {
            return self.enqueue(agent, source, message);
        }
        agent.handed.bump();
        // SAFETY: this thread has the token, and the mailbox is empty. Only an agent that overlaps can have readers.
        unsafe {
            Job::write_message(self.head(), agent, source, message);
            if agent.has(OVERLAPS) {
                self.release_overlapping(agent);
            } else {
                let demand = Demand::exclusive(self.head());
                match runway {
                    Some(runway) => runway.push(demand),
                    None => agent.executor().push(demand),
                }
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
        agent.handed.bump();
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

    /// # Safety
    /// The caller holds the token, and the head is filled.
    #[inline(never)]
    unsafe fn release_overlapping(&self, agent: &Agent) {
        agent.note_depth();
        // SAFETY: as the caller promises.
        if let Some(demand) = unsafe { self.release() } {
            demand.dispatch();
        }
    }

    #[inline(never)]
    fn enqueue(&self, agent: &Agent, source: SourceId, message: &mut Envelope) -> Result {
        let mut backlog = self.lock();
        if agent.has(CLOSED) {
            drop(backlog);
            agent.port.cancel_check_in(message);
            return Err(Status::Closed.into());
        }
        match &mut backlog.bounded {
            // SAFETY: the place is filled at once.
            None => unsafe { Job::write_message(backlog.plain.push_uninit(), agent, source, message) },
            Some(bounded) => bounded.push_unlimited(Job::message(agent, source, message)),
        }
        agent.count_queued();
        self.publish(agent, backlog);
        Ok(())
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
        self.gate.close_fast_path();
        backlog.push(Job::finish(agent));
        self.publish(agent, backlog);
    }

    /// Unlocks after a push, and gets the mailbox moving if it was idle.
    #[inline(always)]
    pub fn publish(&self, agent: &Agent, backlog: MutexGuard<'_, Backlog>) {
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
            if !self.head().as_ref().agent().has(OVERLAPS) && !self.gate.has_readers() {
                return Some(Demand::exclusive(self.head()));
            }
            self.release_among_readers()
        }
    }

    /// # Safety
    /// As for `release`.
    #[inline(never)]
    unsafe fn release_among_readers(&self) -> Option<Demand> {
        // SAFETY: the token is held until `fetch` returns false or the exclusive demand takes it.
        unsafe {
            while self.head().as_ref().may_overlap() {
                self.gate.add_reader();
                Demand::overlapping(blocks::boxed(self.head().read())).dispatch();
                if !self.fetch() {
                    return None;
                }
            }
            self.gate.keep_unless_readers().then(|| Demand::exclusive(self.head()))
        }
    }

    /// Ends a thread-safe demand, and returns the exclusive one that waited for it alone.
    #[inline]
    pub fn end_reader(&self) -> Option<Demand> {
        // SAFETY: the token was parked with an exclusive job in the head.
        self.gate.end_reader().then(|| unsafe { Demand::exclusive(self.head()) })
    }

    /// Takes the message that a ticket stands for, or `None` if it was evicted.
    pub fn claim(&self, ticket: &Job) -> Option<Job> {
        let (agent, mut backlog) = (ticket.agent(), self.lock());
        let (job, inherits_token) = backlog.bounded().claim(ticket);
        agent.queued.set(agent.queued.get() - u64::from(job.is_some()));
        drop(backlog);
        agent.rare().room.wake_all();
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
        if unsafe { (*self.batch.get()).pop_into(self.head()) } {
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
                    drop(backlog);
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
