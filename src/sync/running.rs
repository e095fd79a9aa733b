//! What each thread is running and waiting for, kept where any other thread can read it.
//!
//! Invariants:
//! - A record has one writer, its thread, which uses plain stores. Nobody locks it, so a stuck program can be read.
//! - Records are never freed. A thread takes one at its first job, and gives it back when it exits.
//! - A record names objects by address, and a reader only compares those with objects that it keeps alive itself.
//! - A job that runs inside another gets the `inner` record, so both are seen.
//!
//! The atomics are not the model checker's: no decision of the library depends on them.

use std::cell::Cell;
use std::ffi::CString;
use std::iter::successors;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;

use super::{Context, Counter};
use crate::sys::thread;

/// Even the coarse clock costs a good part of a short job. So a thread earns a reading for each such span of time,
/// and while it has none saved, lets one reading stand for `STRIDE` jobs.
const TIME_PER_READING: u64 = 4096;
const MOST_READINGS_SAVED: u64 = 4096;
const STRIDE: u64 = 128;

/// The name of a message type.
pub type TypeName = Option<&'static CString>;

/// The kind of a job. It lies in the low bits of its owner's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Exclusive,
    /// It may run beside others of its owner, so its record has its type.
    Shared,
    Start,
    Finish,
    /// A blocking function. It holds neither its owner's turn nor a thread of its dispatcher.
    Blocking,
}

const WORKS: [Work; 5] = [Work::Exclusive, Work::Shared, Work::Start, Work::Finish, Work::Blocking];
pub const OWNER_ALIGNMENT: usize = 8;

/// What a thread can wait for inside the library, or a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Reply,
    Room,
    Message,
    Select,
    Time,
    CoopEnd,
    EnvEnd,
    Descriptor,
    Blocking,
    Task,
}

const AWAITED: [Awaited; 10] = {
    use Awaited::*;
    [Reply, Room, Message, Select, Time, CoopEnd, EnvEnd, Descriptor, Blocking, Task]
};

#[derive(Clone, Copy, PartialEq)]
pub struct Waiting {
    pub what: Awaited,
    /// The address of an mbox or a coop, or a descriptor, or 0.
    pub target: usize,
    pub ty: TypeName,
}

/// A job, as another thread has seen it.
#[derive(Clone, Copy, PartialEq)]
pub struct Running {
    /// Differs for any two jobs.
    pub id: (usize, u64),
    pub owner: usize,
    pub work: Work,
    pub ty: TypeName,
    /// When it began. In a stream of brief jobs, when one of the `STRIDE` before it did.
    pub since: u64,
    /// The system's id of the thread.
    pub thread: u32,
    /// Another job is running inside it.
    pub has_inner: bool,
    pub waiting: Option<Waiting>,
}

struct AtomicName(AtomicPtr<CString>);

impl AtomicName {
    #[inline(always)]
    fn store(&self, name: TypeName) {
        // Release: pairs with `load`, which so sees the text.
        self.0.store(name.map_or(ptr::null_mut(), |name| ptr::from_ref(name).cast_mut()), Release);
    }

    fn load(&self) -> TypeName {
        // SAFETY: it is null or came from a static reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

#[repr(align(128))]
pub struct Record {
    /// The job's owner and `Work`, or 0. Release, Acquire: they pair, so a reader sees what was stored for the job.
    job: AtomicUsize,
    jobs: Counter,
    /// The job at which the clock is next read.
    next_reading: Counter,
    readings_saved: Counter,
    since: Counter,
    ty: AtomicName,
    thread: AtomicU32,
    /// An `Awaited` plus one, or 0. Release, Acquire: as `job`, for the next two.
    awaited: AtomicU8,
    target: AtomicUsize,
    awaited_type: AtomicName,
    inner: OnceBox<Record>,
}

/// Stands in until a thread has a record. It looks busy, so one test finds both a first job and a nested one.
pub(super) static NO_RECORD: Record = Record::new(usize::MAX);

struct Block {
    /// A bit for each record that a thread has. Acquire, Release: they pair, and order its owners.
    taken: AtomicU64,
    records: [Record; 64],
    next: OnceBox<Block>,
}

static BLOCKS: OnceBox<Block> = OnceBox::new();

/// Gives a thread's record back when it exits.
struct Tenure(Cell<Option<(&'static Block, usize)>>);

thread_local! {
    static TENURE: Tenure = const { Tenure(Cell::new(None)) };
}

impl Drop for Tenure {
    fn drop(&mut self) {
        if let Some((block, index)) = self.0.get() {
            // A model's thread has lost its context by now.
            if !cfg!(feature = "loom") {
                Context::with(|context| context.record.set(&NO_RECORD));
            }
            block.taken.fetch_and(!(1 << index), Release);
        }
    }
}

/// A record for the jobs on a thread's second stack, which do not end in order with those on its first.
pub(super) struct SecondRecord(&'static Block, usize);

impl SecondRecord {
    pub fn take() -> SecondRecord {
        let (block, index) = Record::find_free();
        SecondRecord(block, index)
    }

    pub fn get(&self) -> &'static Record {
        &self.0.records[self.1]
    }
}

impl Drop for SecondRecord {
    fn drop(&mut self) {
        // That of a job which was never resumed stays taken.
        if !self.get().is_busy() {
            self.0.taken.fetch_and(!(1 << self.1), Release);
        }
    }
}

impl Record {
    const fn new(job: usize) -> Record {
        Record {
            job: AtomicUsize::new(job),
            jobs: Counter::new(),
            next_reading: Counter::new(),
            readings_saved: Counter::new(),
            since: Counter::new(),
            ty: AtomicName(AtomicPtr::new(ptr::null_mut())),
            thread: AtomicU32::new(0),
            awaited: AtomicU8::new(0),
            target: AtomicUsize::new(0),
            awaited_type: AtomicName(AtomicPtr::new(ptr::null_mut())),
            inner: OnceBox::new(),
        }
    }

    fn take() -> &'static Record {
        let (block, index) = Record::find_free();
        // A thread whose destructors have run keeps the record for good.
        let _ = TENURE.try_with(|tenure| tenure.0.set(Some((block, index))));
        &block.records[index]
    }

    fn find_free() -> (&'static Block, usize) {
        let mut place = &BLOCKS;
        loop {
            let block = place.get_or_init(|| {
                let records = std::array::from_fn(|_| Record::new(0));
                Box::new(Block { taken: AtomicU64::new(0), records, next: OnceBox::new() })
            });
            let take_lowest = |taken: u64| (taken != u64::MAX).then(|| taken | (taken + 1));
            if let Ok(taken) = block.taken.fetch_update(Acquire, Relaxed, take_lowest) {
                let index = taken.trailing_ones() as usize;
                block.records[index].thread.store(thread::system_id(), Relaxed);
                return (block, index);
            }
            place = &block.next;
        }
    }

    #[inline(always)]
    fn is_busy(&self) -> bool {
        self.job.load(Relaxed) != 0
    }

    /// This record and those of the jobs inside its job.
    fn nested(&self) -> impl Iterator<Item = &Record> {
        successors(Some(self), |record| record.inner.get()).take_while(|record| record.is_busy())
    }

    #[inline(never)]
    fn note_time(&self, start: Start) {
        let (Start::Coarse(now) | Start::Exact(now)) = start;
        let earned = now.saturating_sub(self.since.get()) / TIME_PER_READING;
        let saved = (self.readings_saved.get() + earned).min(MOST_READINGS_SAVED);
        self.readings_saved.set(saved.saturating_sub(1));
        self.since.set(now);
        let stride = if saved == 0 && matches!(start, Start::Coarse(_)) { STRIDE } else { 1 };
        self.next_reading.set(self.jobs.get() + stride);
    }

    fn read(&self, thread: u32) -> Option<Running> {
        let job = self.job.load(Acquire);
        let work = WORKS[job % OWNER_ALIGNMENT];
        let waiting = self.awaited.load(Acquire).checked_sub(1).map(|what| Waiting {
            what: AWAITED[usize::from(what)],
            target: self.target.load(Relaxed),
            ty: self.awaited_type.load(),
        });
        (job != 0).then(|| Running {
            id: (ptr::from_ref(self).addr(), self.jobs.get()),
            owner: job - work as usize,
            work,
            ty: self.ty.load().filter(|_| work == Work::Shared),
            since: self.since.get(),
            thread,
            has_inner: self.inner.get().is_some_and(Record::is_busy),
            waiting,
        })
    }
}

/// The time at which a job begins.
#[derive(Clone, Copy)]
pub enum Start {
    /// It may also stand for the next few jobs.
    Coarse(u64),
    Exact(u64),
}

/// Shows a job as running until it is dropped.
pub struct InProgress(&'static Record);

impl Drop for InProgress {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.job.store(0, Relaxed);
    }
}

/// `owner` is an address that is aligned to `OWNER_ALIGNMENT`. `ty` is for `Work::Shared`.
#[inline(always)]
pub fn begin(context: &Context, owner: usize, work: Work, ty: TypeName, now: impl FnOnce() -> Start) -> InProgress {
    let mut record = context.record.get();
    if record.is_busy() {
        record = free_record(context);
    }
    let jobs = record.jobs.get() + 1;
    record.jobs.set(jobs);
    if jobs >= record.next_reading.get() {
        record.note_time(now());
    }
    if work == Work::Shared {
        record.ty.store(ty);
    }
    record.job.store(owner + work as usize, Release);
    InProgress(record)
}

#[cold]
fn free_record(context: &Context) -> &'static Record {
    if ptr::eq(context.record.get(), &NO_RECORD) {
        context.record.set(Record::take());
    }
    let mut record = context.record.get();
    while record.is_busy() {
        record = record.inner.get_or_init(|| Box::new(Record::new(0)));
    }
    record.next_reading.set(0);
    record
}

/// The thread may have been idle or elsewhere, so its next job reads the clock.
#[inline(always)]
pub fn resume(context: &Context) {
    context.record.get().next_reading.set(0);
}

/// Runs `wait`, and shows meanwhile what the thread's job waits for, if it is in one.
pub fn waiting_for<R>(what: Awaited, target: usize, ty: TypeName, wait: impl FnOnce() -> R) -> R {
    struct EndOfWait(&'static Record);

    impl Drop for EndOfWait {
        fn drop(&mut self) {
            self.0.awaited.store(0, Relaxed);
            self.0.next_reading.set(0);
        }
    }

    let outermost = Context::with(|context| context.record.get());
    let _end = outermost.nested().last().filter(|record| !ptr::eq(*record, &NO_RECORD)).map(|record| {
        record.target.store(target, Relaxed);
        record.awaited_type.store(ty);
        record.awaited.store(what as u8 + 1, Release);
        EndOfWait(record)
    });
    wait()
}

/// The jobs of all threads of the process. One that begins during the call may be mixed up with the one before it.
pub fn all() -> Vec<Running> {
    let mut jobs = Vec::new();
    for outermost in successors(BLOCKS.get(), |block| block.next.get()).flat_map(|block| &block.records) {
        jobs.extend(outermost.nested().filter_map(|record| record.read(outermost.thread.load(Relaxed))));
    }
    jobs
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;

    fn own() -> Vec<Running> {
        all().into_iter().filter(|job| job.thread == thread::system_id()).collect()
    }

    #[test]
    fn a_nested_job_is_seen_beside_the_outer_one_and_owns_the_wait() {
        Context::with(|context| {
            let _outer = begin(context, 8, Work::Start, None, || Start::Exact(1));
            let inner = begin(context, 16, Work::Exclusive, None, || Start::Exact(2));
            let seen = waiting_for(Awaited::Room, 24, None, own);
            let brief = |job: &Running| (job.owner, job.work, job.since, job.waiting.map(|waiting| waiting.target));
            assert!(seen.iter().map(brief).eq([(8, Work::Start, 1, None), (16, Work::Exclusive, 2, Some(24))]));
            drop(inner);
            assert!(own().iter().map(brief).eq([(8, Work::Start, 1, None)]));
        });
        assert!(own().is_empty());
    }

    #[test]
    fn brief_jobs_share_a_reading_and_slow_ones_have_their_own() {
        let readings = |jobs: u64, start: u64, each: u64| {
            let count = Cell::new(0);
            for job in 0..jobs {
                let now = || {
                    count.set(count.get() + 1);
                    Start::Coarse(start + job * each)
                };
                Context::with(|context| drop(begin(context, 8, Work::Exclusive, None, now)));
            }
            count.get()
        };
        assert!(readings(1_000_000, 0, 10) < 16_000);
        assert!(readings(1000, 1 << 60, 10_000) > 1000 - STRIDE);
    }

    #[test]
    fn threads_that_exit_give_their_records_back() {
        let job = || Context::with(|context| drop(begin(context, 8, Work::Exclusive, None, || Start::Exact(0))));
        (0..1000).for_each(|_| std::thread::spawn(job).join().unwrap());
        assert!(successors(BLOCKS.get(), |block| block.next.get()).count() < 8);
    }
}
