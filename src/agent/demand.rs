//! The demand: the right to run one job, once.
//!
//! Invariants:
//! - A demand is one word: its job's address, with the low bit set if it is thread-safe.
//! - The recall of a leased token travels like a demand, but only to a runway, which takes it out at once.
//! - Running or discarding it ends it at the gate, which may release the next.
//! - Demands that a dispatcher runs or discards inside `push` nest only so deep. Past that they wait for the enclosing
//!   one, so the stack does not grow with the number of messages.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::job::{Job, Work};
use super::mailbox::Mailbox;
use super::{Agent, Runway};
use crate::message::Type;
use crate::sync::context::{self, Context, Role};
use crate::sys::{blocks, cache};

const OVERLAPPING: usize = 1;
const RECALL: usize = 2;

/// The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum DemandKind {
    Message,
    Start,
    Finish,
    Internal,
}

/// Dropping a demand discards it.
pub struct Demand(NonNull<Job>);

// SAFETY: a demand owns its job, and the gate makes it safe to run anywhere.
unsafe impl Send for Demand {}
// SAFETY: `&Demand` only reads the job.
unsafe impl Sync for Demand {}

impl Demand {
    /// # Safety
    /// `head` is a mailbox's filled head, and the caller passes its token on.
    #[inline]
    pub(super) unsafe fn exclusive(head: NonNull<Job>) -> Demand {
        Demand(head)
    }

    /// # Safety
    /// `job` came from `blocks::boxed`, and is counted as a reader at its gate.
    #[inline]
    pub(super) unsafe fn overlapping(job: NonNull<Job>) -> Demand {
        Demand(job.map_addr(|address| address | OVERLAPPING))
    }

    #[inline]
    pub fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).0.cast()
    }

    /// # Safety
    /// `raw` came from `into_raw`, and is not used again.
    #[inline]
    pub unsafe fn from_raw(raw: NonNull<()>) -> Demand {
        Demand(raw.cast())
    }

    #[inline]
    pub fn is_thread_safe(&self) -> bool {
        self.0.addr().get() & OVERLAPPING != 0
    }

    pub fn kind(&self) -> DemandKind {
        match self.job().work() {
            Work::Message | Work::Ticket => DemandKind::Message,
            Work::Start => DemandKind::Start,
            Work::Finish => DemandKind::Finish,
            Work::Errand => DemandKind::Internal,
        }
    }

    /// `None` unless it is for a message.
    #[inline]
    pub fn ty(&self) -> Option<&'static Type> {
        self.job().message.ty()
    }

    #[inline]
    pub fn agent(&self) -> &Agent {
        self.job().agent()
    }

    /// What `prefetch` takes.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// Fetches what running the demand at `address` will touch first. The demand need not exist any more.
    #[inline(always)]
    pub fn prefetch(address: usize) {
        let job = std::ptr::without_provenance::<Job>(address & !(OVERLAPPING | RECALL));
        Mailbox::prefetch_for_run(job);
        if address & OVERLAPPING == 0 {
            // The worker's counters follow the head.
            cache::prefetch_for_write(job.wrapping_byte_add(size_of::<Job>() + 40));
        }
    }

    /// Gives the demand to its agent's dispatcher.
    #[inline]
    pub fn dispatch(self) {
        let agent = self.job().agent();
        match Runway::of(agent) {
            Some(runway) => runway.push(self),
            None => agent.executor().push(self),
        }
    }

    /// # Safety
    /// The gate of the agent's own mailbox has given the caller this duty.
    #[cold]
    pub(super) unsafe fn send_recall(mailbox: NonNull<Mailbox>, agent: &Agent) {
        let recall = Demand(mailbox.map_addr(|address| address | RECALL).cast());
        match Runway::of(agent) {
            Some(runway) => runway.admit(recall),
            None => agent.executor().push(recall),
        }
    }

    /// Turns a recall into the demand that it releases, if any. The calling thread serves the agent's runway.
    #[inline]
    pub(super) fn unless_recall(self) -> Option<Demand> {
        if self.0.addr().get() & RECALL == 0 {
            return Some(self);
        }
        // SAFETY: the agent's finish is queued behind the recall, so its mailbox is alive.
        unsafe { self.into_raw().byte_sub(RECALL).cast::<Mailbox>().as_ref().recall() }
    }

    /// For the built-in dispatchers: runs this demand, and returns the exclusive one that its mailbox releases next,
    /// which is the caller's to queue or run.
    #[inline(always)]
    pub fn run_next(self, context: &Context) -> Option<Demand> {
        if self.is_thread_safe() || self.job().work() != Work::Message {
            return self.run_unusual();
        }
        // SAFETY: the demand owned the job and the token, which keeps the agent alive until it is given up.
        unsafe {
            let job = self.into_raw().cast::<Job>().as_mut();
            let agent = job.agent();
            context.enter_as(
                agent,
                Role::Exclusive,
                #[inline(always)]
                || job.run_message(true),
            );
            agent.mailbox().advance()
        }
    }

    /// Under a flood, a demand that waits for its turn is always evicted first. So a void one's successor runs at once.
    #[inline(never)]
    fn run_unusual(mut self) -> Option<Demand> {
        loop {
            let (ty, agent) = (self.ty(), std::ptr::from_ref(self.agent()));
            match self.end(true) {
                (true, Some(next)) if next.ty() == ty && std::ptr::eq(next.agent(), agent) => self = next,
                (_, next) => return next,
            }
        }
    }

    /// For custom dispatchers, which may call it from anywhere.
    pub fn run(self) {
        self.settle(true);
    }

    fn settle(self, run: bool) {
        context::without_deep_recursion(move || {
            context::with_no_hops(|| self.end(run).1.into_iter().for_each(Demand::dispatch));
        });
    }

    /// Runs or discards the job. Returns whether it was void, and the exclusive demand that may go next.
    #[inline(always)]
    fn end(self, run: bool) -> (bool, Option<Demand>) {
        let (exclusive, mut job) = (!self.is_thread_safe(), self.job_address());
        std::mem::forget(self);
        // SAFETY: the demand owned the job, and the token or a reader's count, which keep the agent alive until they
        // are given up. Finish gives up the agent's own pin.
        unsafe {
            let (agent, is_finish) = (job.as_ref().agent(), job.as_ref().work() == Work::Finish);
            let was_void = if run { !job.as_mut().run(exclusive) } else { !job.as_mut().discard() };
            if !exclusive {
                blocks::destroy(job);
                return (was_void, agent.mailbox().end_reader(&agent.owner().readers));
            }
            let next = agent.mailbox().advance();
            if is_finish {
                Agent::unpin(agent);
            }
            (was_void, next)
        }
    }

    #[inline]
    fn job_address(&self) -> NonNull<Job> {
        // SAFETY: a job's address is aligned, so it is not null without the flag.
        unsafe { NonNull::new_unchecked(self.0.as_ptr().map_addr(|address| address & !OVERLAPPING)) }
    }

    #[inline]
    fn job(&self) -> &Job {
        // SAFETY: the demand owns the job.
        unsafe { self.job_address().as_ref() }
    }
}

impl crate::sync::Word for Demand {
    #[inline]
    fn into_word(self) -> NonNull<()> {
        self.into_raw()
    }

    #[inline]
    unsafe fn from_word(word: NonNull<()>) -> Demand {
        // SAFETY: `into_word` is `into_raw`, and the trait asks what `from_raw` does.
        unsafe { Demand::from_raw(word) }
    }
}

impl Drop for Demand {
    #[cold]
    fn drop(&mut self) {
        Demand(self.0).settle(false);
    }
}
