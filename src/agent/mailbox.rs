//! The mailbox: keeps an agent's jobs in order, and releases each as a demand once the gate allows it.
//!
//! Invariants:
//! - Jobs come out in the order `head`, `batch`, `backlog`. The first two belong to the token's holder, who takes the
//!   lock once for a whole batch.
//! - An exclusive demand is the job in `head`, and carries the token. A thread-safe one has a block of its own.
//! - Once the token is given up or passed on, the agent may finish and be freed, so nothing here is touched again.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::bounded::{Bounded, Next};
use super::fifo::Fifo;
use super::gate::Gate;
use super::job::{Errand, Job};
use super::{Agent, CLOSED, Demand, OVERLAPS};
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
        Mailbox { head, batch: UnsafeCell::default(), gate: Gate::held(), backlog: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// Stores a message that is under no limit.
    #[inline]
    pub fn store(&self, agent: &Agent, source: SourceId, message: &mut Envelope) -> Result {
        if !self.gate.try_acquire() {
            return self.enqueue(agent, source, message);
        }
        agent.handed.bump();
        // SAFETY: this thread has the token, and the mailbox is empty.
        unsafe {
            self.head().write(Job::message(agent, source, message));
            if agent.has(OVERLAPS) {
                self.release_overlapping(agent);
            } else if self.gate.keep_unless_readers() {
                Demand::exclusive(self.head()).dispatch();
            }
        }
        Ok(())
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
        backlog.push(Job::message(agent, source, message));
        agent.count_queued();
        self.publish(backlog);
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
        self.publish(backlog);
        None
    }

    pub fn close(&self, agent: &Agent) {
        let mut backlog = self.lock();
        agent.raise(CLOSED);
        self.gate.close_fast_path();
        backlog.push(Job::finish(agent));
        self.publish(backlog);
    }

    /// Unlocks after a push, and gets the mailbox moving if it was idle.
    #[inline]
    pub fn publish(&self, backlog: MutexGuard<'_, Backlog>) {
        let acquired = self.gate.announce();
        drop(backlog);
        if acquired {
            // SAFETY: this thread has the token.
            unsafe { self.pump() };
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
    #[inline]
    pub unsafe fn advance(&self) -> Option<Demand> {
        // SAFETY: as the caller promises; `fetch` keeps the token if it fills the head.
        unsafe { if self.fetch() { self.release() } else { None } }
    }

    /// # Safety
    /// The caller holds the token and gives it up. The head is filled.
    #[inline]
    unsafe fn release(&self) -> Option<Demand> {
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

    /// Moves the next job into the head, or gives the token up and returns false.
    ///
    /// # Safety
    /// The caller holds the token. The head is vacant.
    #[inline]
    unsafe fn fetch(&self) -> bool {
        // SAFETY: as the caller promises.
        unsafe {
            match (*self.batch.get()).pop() {
                Some(job) => self.head().write(job),
                None => return !self.gate.try_release() && self.fetch_from_backlog(),
            }
        }
        true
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
