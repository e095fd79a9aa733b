//! The owned rights to a mailbox: a permit to run one job, and a pause that holds all jobs back.
//!
//! Invariant: a permit is one word, an address with its kind in the low bits.
//!
//! | kind | points to | has |
//! |---|---|---|
//! | exclusive | the leader, whose head is the job | the gate |
//! | shared | its job, in a block | a place in the count of shared permits |
//! | detached | its job, in a block | a count of its target's `Arc`, and no right to the state |

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use super::release::{Filled, Holder};
use super::{Access, Actor, CLOSED, Entry, Exclusive, Job, LAST, Mailbox, SEALED};
use crate::sync::{Context, Word, context};
use crate::sys::{blocks, cache};

const SHARED: usize = 1;
const DETACHED: usize = 2;
const KIND: usize = SHARED | DETACHED;

/// Where a job that is not in the head lies.
#[repr(C)]
struct Block<T: Actor> {
    entry: Entry<T>,
    /// For a shared permit, how many were released between the last exclusive one and it.
    place: u32,
}

/// The right to run one job, once, on any thread and at any time. Dropping it, also in a panic, discards the job and
/// moves the mailbox on.
pub struct Permit<T: Actor>(NonNull<Mailbox<T>>);

// SAFETY: a permit owns its job, and the gate makes that safe to run anywhere.
unsafe impl<T: Actor> Send for Permit<T> {}
// SAFETY: `&Permit` only reads the job.
unsafe impl<T: Actor> Sync for Permit<T> {}

impl<T: Actor> Permit<T> {
    #[inline(always)]
    pub(super) fn exclusive(leader: NonNull<Mailbox<T>>) -> Permit<T> {
        Permit(leader)
    }

    #[inline(always)]
    pub(super) fn shared(entry: Entry<T>, place: u32) -> Permit<T> {
        Permit(blocks::boxed(Block { entry, place }).map_addr(|address| address | SHARED).cast())
    }

    /// A job that passes no gate. It can wait in a queue in place of another permit.
    pub fn detached(target: Arc<Mailbox<T>>, code: u64, message: T::Message) -> Permit<T> {
        let target = NonNull::new(Arc::into_raw(target).cast_mut()).expect("an Arc is not null");
        Permit(
            blocks::boxed(Block { entry: Entry { message, target, code: code & !LAST }, place: 0 })
                .map_addr(|address| address | DETACHED)
                .cast(),
        )
    }

    #[inline(always)]
    pub fn is_exclusive(&self) -> bool {
        self.address() & KIND == 0
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.address() & SHARED != 0
    }

    #[inline(always)]
    pub fn target(&self) -> &Mailbox<T> {
        self.entry().target()
    }

    #[inline(always)]
    pub fn code(&self) -> u64 {
        self.entry().code & !LAST
    }

    #[inline(always)]
    pub fn message(&self) -> &T::Message {
        &self.entry().message
    }

    /// What `prefetch` takes.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// Fetches what running the permit at `address` writes to first. The permit need not exist any more.
    #[inline(always)]
    pub fn prefetch(address: usize) {
        let start = std::ptr::without_provenance::<u8>(address & !KIND);
        let written = match address & KIND {
            0 => std::mem::offset_of!(Mailbox<T>, batch)..size_of::<Mailbox<T>>(),
            _ => 0..size_of::<Block<T>>(),
        };
        let offsets = written.clone().step_by(cache::LINE).chain([written.end - 1]);
        offsets.for_each(|offset| cache::prefetch_for_write(start.wrapping_add(offset)));
    }

    /// Gives the permit to its target's actor, for a caller that has no reference of its own to the target.
    pub fn dispatch(self) {
        let target = self.target().retain();
        T::dispatch(&target, self);
    }

    /// Like `dispatch`, and cheaper if the target is `alive`.
    #[inline]
    pub fn dispatch_from(self, alive: &Mailbox<T>) {
        if std::ptr::eq(self.target(), alive) { T::dispatch(alive, self) } else { self.dispatch() }
    }

    /// Runs the job, and returns the exclusive permit that the mailbox releases next. A detached job, or one whose
    /// target is not sealed, is discarded.
    #[inline(always)]
    pub fn run(self, context: &Context, body: impl FnOnce(Job<T>, Access<T>)) -> Option<Permit<T>> {
        let kind = self.address() & KIND;
        // SAFETY: a shared permit owns a block, which starts with its job.
        let place = if kind == SHARED { unsafe { (*self.entry_address().cast::<Block<T>>()).place } } else { 0 };
        self.end_with(
            context,
            #[inline(always)]
            |job| {
                let target = job.target;
                match kind {
                    _ if !target.has(SEALED) => discard(job.target, job.code, job.message),
                    0 => target.enter_exclusive(
                        context,
                        #[inline(always)]
                        |access| body(job, Access::Exclusive(access)),
                    ),
                    SHARED => target.enter_shared(context, place, |access| body(job, Access::Shared(access))),
                    _ => discard(job.target, job.code, job.message),
                }
            },
        )
    }

    /// Like `run`, with no access to the state.
    #[inline(always)]
    pub fn end_with(self, context: &Context, body: impl FnOnce(Job<T>)) -> Option<Permit<T>> {
        // SAFETY: the permit owns its job, and is used up here.
        body(unsafe { &mut *self.entry_address() }.as_job());
        if !self.is_exclusive() {
            return self.end_in_block();
        }
        // SAFETY: an exclusive permit points to its leader, and has the gate.
        let keeps_gate = &unsafe { self.0.as_ref() }.keeps_gate;
        if (self.entry().code & LAST != 0) | keeps_gate.get() {
            keeps_gate.set(false);
            return self.end_last_or_keep(context);
        }
        self.into_filled().clear().advance(context)
    }

    /// Gives the permit another job for the same target. A last job stays the last.
    pub fn replace_job(&mut self, code: u64, message: T::Message) {
        // SAFETY: the permit owns its job.
        let entry = unsafe { &mut *self.entry_address() };
        entry.code = code & !LAST | entry.code & LAST;
        drop(std::mem::replace(&mut entry.message, message));
    }

    #[inline(never)]
    fn end_last_or_keep(mut self, context: &Context) -> Option<Permit<T>> {
        if self.entry().code & LAST == 0 {
            self.replace_job(T::KEPT, T::Message::default());
            return Some(self);
        }
        let (holder, entry) = self.into_filled().take();
        // SAFETY: the last job has just ended, and there is only one.
        let target = unsafe { entry.target().take_own_count() };
        drop(entry);
        let next = holder.advance(context);
        T::on_ended(target);
        next
    }

    #[inline(never)]
    fn end_in_block(self) -> Option<Permit<T>> {
        let (is_shared, target, entry) = (self.is_shared(), self.entry().target, self.entry_address());
        std::mem::forget(self);
        // SAFETY: the permit owned the block. Its count keeps the target alive until it is given up, and then the
        // inherited gate does, which was left to the shared permits with an exclusive job in the head.
        unsafe {
            blocks::destroy(NonNull::new_unchecked(entry).cast::<Block<T>>());
            if !is_shared {
                Arc::decrement_strong_count(target.as_ptr());
                return None;
            }
            let leader = target.as_ref().leader();
            leader.shared.end_one().then(|| Filled::assume(leader).into_permit())
        }
    }

    /// Turns an exclusive permit into a pause, which keeps the job as its first. It gives any other permit back, and
    /// one whose gate is biased to another thread.
    pub fn pause(self) -> Result<Paused<T>, Permit<T>> {
        if !self.is_exclusive() || !self.target().leader().try_end_bias() {
            return Err(self);
        }
        let target = self.target().retain();
        let (holder, first) = self.into_filled().take();
        Ok(Paused { holder, first: Some(Box::new(first)), leader: target.leader.clone().unwrap_or(target) })
    }

    #[inline(always)]
    fn into_filled(self) -> Filled<T> {
        // SAFETY: both callers have seen that the permit is exclusive, so it has the gate and a filled head.
        unsafe { Filled::assume(ManuallyDrop::new(self).0.as_ref()) }
    }

    #[inline(always)]
    fn entry_address(&self) -> *mut Entry<T> {
        if self.is_exclusive() {
            // SAFETY: the job's target has not ended, and is the leader or keeps it alive.
            unsafe { self.0.as_ref() }.head.for_write().cast()
        } else {
            self.0.as_ptr().map_addr(|address| address & !KIND).cast()
        }
    }

    #[inline(always)]
    fn entry(&self) -> &Entry<T> {
        // SAFETY: the permit owns its job.
        unsafe { &*self.entry_address() }
    }
}

/// It takes the job in parts, which keeps it in registers on the paths that run it.
#[cold]
#[inline(never)]
fn discard<T: Actor>(target: &Mailbox<T>, code: u64, message: &mut T::Message) {
    T::discard(Job { target, code, message });
}

impl<T: Actor> Word for Permit<T> {
    #[inline(always)]
    fn into_word(self) -> NonNull<()> {
        ManuallyDrop::new(self).0.cast()
    }

    #[inline(always)]
    unsafe fn from_word(word: NonNull<()>) -> Permit<T> {
        Permit(word.cast())
    }
}

impl<T: Actor> Drop for Permit<T> {
    #[cold]
    fn drop(&mut self) {
        let permit = Permit(self.0);
        // An executor that drops what it is given would otherwise recurse once for each job.
        context::without_deep_recursion(move || {
            if let Some(next) = Context::with(|context| permit.end_with(context, T::discard)) {
                next.dispatch();
            }
        });
    }
}

/// Holds a mailbox's gate, with no permit out and no bias. Jobs are accepted meanwhile, and wait.
#[must_use = "a mailbox whose pause is dropped never ends"]
pub struct Paused<T: Actor> {
    holder: Holder<T>,
    /// Boxed, because every new mailbox has a pause, and none of those has a job here.
    first: Option<Box<Entry<T>>>,
    leader: Arc<Mailbox<T>>,
}

impl<T: Actor> Paused<T> {
    pub(super) fn new(leader: Arc<Mailbox<T>>) -> Paused<T> {
        // SAFETY: a new mailbox's gate is held, its head is vacant, and only `Mailbox::new` calls this.
        Paused { holder: unsafe { Holder::assume(&leader) }, first: None, leader }
    }

    pub fn leader(&self) -> &Arc<Mailbox<T>> {
        &self.leader
    }

    fn check_holds(&self, member: &Mailbox<T>) {
        assert!(std::ptr::eq(member.leader(), &*self.leader), "the mailbox is behind another gate");
    }

    /// Queues a job ahead of the backlog, and behind those that were queued so before. Returns false if `member` is
    /// closed.
    pub fn push_ahead(&mut self, member: &Mailbox<T>, code: u64, message: &mut T::Message, is_message: bool) -> bool {
        self.check_holds(member);
        // A close that comes later puts the last job in the backlog, and so behind this one.
        if member.has(CLOSED) {
            return false;
        }
        self.holder.batch().push_with(|| Entry::new(member, code, message));
        if is_message {
            member.inflow.handed.bump();
        }
        true
    }

    /// Queues a job ahead of all others, and counts nothing. Returns false unless `member` is sealed.
    pub fn push_first(&mut self, member: &Mailbox<T>, code: u64, message: &mut T::Message) -> bool {
        self.check_holds(member);
        // A sealed member's last job has yet to end, and with the gate held it can only come behind this one.
        if !member.has(SEALED) {
            return false;
        }
        if let Some(first) = self.first.take() {
            self.holder.batch().push_front(*first);
        }
        self.holder.batch().push_front(Entry::new(member, code, message));
        true
    }

    /// Opens the state of a sealed member, as its exclusive job would.
    pub fn open<R>(&mut self, member: &Mailbox<T>, body: impl FnOnce(&Exclusive<T>) -> R) -> Option<R> {
        self.check_holds(member);
        member.has(SEALED).then(|| Context::with(|context| member.enter_exclusive(context, |access| body(&access))))
    }

    /// Lets `Mailbox::define` open a member's state again. Its jobs can then only be discarded.
    pub fn unseal(&mut self, member: &Mailbox<T>) {
        self.check_holds(member);
        member.lower(SEALED);
    }

    pub fn resume(self) {
        let Paused { holder, first, leader } = self;
        // With no first job nothing has run yet, so the leader has not ended.
        let kept = || Entry::new(&leader, T::KEPT, &mut T::Message::default());
        let keeps_gate = leader.keeps_gate.replace(false);
        match first.map(|first| *first).or_else(|| keeps_gate.then(kept)) {
            Some(first) => holder.fill(first).into_permit().dispatch_from(&leader),
            None => holder.schedule(&leader),
        }
    }

    /// Like `resume`, but returns the exclusive permit that the mailbox releases, if it does.
    pub fn resume_here(self, context: &Context) -> Option<Permit<T>> {
        let Paused { holder, first, leader: _leader } = self;
        match first {
            Some(first) => Some(holder.fill(*first).into_permit()),
            None => holder.advance(context),
        }
    }

    /// Ends every job on the calling thread, with no access to the state.
    pub fn drain(self, mut end: impl FnMut(Job<T>)) {
        let Paused { mut holder, mut first, leader: _leader } = self;
        Context::with(|context| {
            loop {
                let mut entry = match first.take() {
                    Some(first) => *first,
                    None => {
                        let Some(filled) = holder.fetch(context) else { return };
                        let entry;
                        (holder, entry) = filled.take();
                        entry
                    }
                };
                end(entry.as_job());
                if entry.code & LAST != 0 {
                    // SAFETY: the last job has just ended, and there is only one.
                    T::on_ended(unsafe { entry.target().take_own_count() });
                }
            }
        });
    }
}
