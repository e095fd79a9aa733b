//! Starts, retires and joins the threads of a pool.
//!
//! Invariants:
//! - A thread is started and pinned under the roster's lock, which it takes before it runs anything of the user's.
//! - Every thread is joined: by `join`, or by the next worker to retire, which is itself joined later.
//! - Only threads and the open roster hold the options, so the hooks' data goes when the last thread has been joined.

use std::sync::Arc;
use std::thread::JoinHandle;

use super::monitor;
use super::options::Options;
use super::pool::{Pool, Queue};
use super::worker::Worker;
use crate::error::{Result, Status};
use crate::metrics::Callback;
use crate::sync::{Acquire, AtomicUsize, Mutex, SeqCst};
use crate::sync::{Latch, context};
use crate::sys::clock::{Deadline, NEVER};
use crate::sys::thread::{self, Probe};

struct Member {
    thread: JoinHandle<()>,
    /// `None` until the worker is ready for demands.
    probe: Option<Probe>,
}

#[derive(Default)]
struct Roster {
    /// `Some` while threads may be added.
    options: Option<Arc<Options>>,
    /// By seat.
    members: Vec<Option<Member>>,
    monitor: Option<JoinHandle<()>>,
    last_retired: Option<JoinHandle<()>>,
    is_joining: bool,
}

pub struct Crew {
    pub min: usize,
    max: usize,
    idle_ns: u64,
    /// Written under the roster's lock. SeqCst: pairs with the fence that the monitor passes before it sleeps.
    size: AtomicUsize,
    /// Raised under the roster's lock, before the worker that it counts runs. Acquire: pairs with that write.
    peak: AtomicUsize,
    roster: Mutex<Roster>,
    joined: Latch,
}

fn join(thread: JoinHandle<()>) {
    // A thread reports its own panics as they happen.
    drop(thread.join());
}

fn thread_name(options: &Options) -> std::borrow::Cow<'_, str> {
    if options.name.is_empty() { "shunt".into() } else { options.name.to_string_lossy() }
}

impl Crew {
    pub fn new(options: &Options) -> Crew {
        Crew {
            min: options.threads as usize,
            max: options.max_threads as usize,
            idle_ns: options.idle_ns,
            size: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            roster: Mutex::default(),
            joined: Latch::default(),
        }
    }

    pub fn size(&self) -> usize {
        self.size.load(SeqCst)
    }

    #[inline]
    pub fn peak(&self) -> usize {
        self.peak.load(Acquire)
    }

    #[inline]
    pub fn can_grow(&self) -> bool {
        self.min < self.max && self.size() < self.max
    }

    /// How long a worker sleeps before it tries to retire.
    pub fn idle_limit(&self) -> u64 {
        if self.size() > self.min { self.idle_ns } else { NEVER }
    }

    /// The seat and probe of each worker, or `None` while one is still starting.
    pub fn probes(&self) -> Option<Vec<(usize, Probe)>> {
        let roster = self.roster.lock();
        let seated = roster.members.iter().enumerate().filter_map(|(seat, member)| Some((seat, member.as_ref()?)));
        seated.map(|(seat, member)| Some((seat, member.probe?))).collect()
    }

    /// Returns the thread to join, if the worker may go.
    fn retire(&self, seat: usize) -> Option<Option<JoinHandle<()>>> {
        let mut roster = self.roster.lock();
        if self.size() <= self.min {
            return None;
        }
        let member = roster.members.get_mut(seat)?.take()?;
        self.size.fetch_sub(1, SeqCst);
        Some(roster.last_retired.replace(member.thread))
    }

    /// Waits for the threads of a pool that is stopping. Every caller waits.
    pub fn join(&self) {
        let roster = std::mem::replace(&mut *self.roster.lock(), Roster { is_joining: true, ..Roster::default() });
        if roster.is_joining {
            self.joined.wait(Deadline::NEVER);
            return;
        }
        let workers = roster.members.into_iter().flatten().map(|member| member.thread);
        workers.chain(roster.monitor).chain(roster.last_retired).for_each(join);
        self.size.store(0, SeqCst);
        drop(roster.options);
        self.joined.set();
    }
}

/// Starts the least number of workers, and a monitor if the pool needs one. On failure no thread is left.
pub fn start(pool: &Arc<Pool>, options: &Arc<Options>) -> Result {
    let crew = &pool.crew;
    crew.roster.lock().options = Some(options.clone());
    let hands_off = matches!(&pool.queue, Queue::Plain(plain) if !plain.desks.is_empty());
    let started = (0..crew.min).try_for_each(|_| add_worker(pool)).and_then(|()| {
        if hands_off || crew.can_grow() {
            let watched = pool.clone();
            let body = move || context::enter(&*watched.env, || monitor::run(&watched));
            crew.roster.lock().monitor = Some(thread::spawn("shunt-monitor", 0, body)?);
        }
        Ok(())
    });
    started.inspect_err(|_| pool.close())
}

/// The caller has seen that the pool is below its maximum, and nobody else adds to it.
pub fn add_worker(pool: &Arc<Pool>) -> Result {
    let crew = &pool.crew;
    let mut roster = crew.roster.lock();
    let options = roster.options.clone().ok_or(Status::Closed)?;
    let seat = roster.members.iter().position(Option::is_none).unwrap_or(roster.members.len());
    if seat == roster.members.len() {
        roster.members.push(None);
    }
    let (served, shared) = (pool.clone(), options.clone());
    let body = move || context::enter(&*served.env, || live(&served, seat, shared));
    let thread = thread::spawn(&thread_name(&options), options.stack_size, body)?;
    let pinned = if options.cpus.is_empty() { Ok(()) } else { thread::pin(&thread, &options.cpus) };
    roster.members[seat] = Some(Member { thread, probe: None });
    crew.peak.fetch_max(crew.size.fetch_add(1, SeqCst) + 1, SeqCst);
    // The roster's reference outlasts this one only while it is locked.
    drop(options);
    pinned
}

/// The life of a worker's thread.
fn live(pool: &Arc<Pool>, seat: usize, options: Arc<Options>) {
    let crew = &pool.crew;
    let call = |what, hook: &Option<Callback>| pool.env.check(what, hook.as_ref().map_or(Ok(()), |hook| hook()));
    drop(crew.roster.lock());
    call("a thread's start hook", &options.on_thread_start);
    if let Some(Some(member)) = crew.roster.lock().members.get_mut(seat) {
        member.probe = Some(Probe::current());
    }
    let predecessor = loop {
        let worker = Worker::new(pool, seat);
        worker.serve();
        worker.leave();
        if pool.stopping.is_set() {
            break None;
        }
        if let Some(predecessor) = crew.retire(seat) {
            // Work that came meanwhile found the pool at its maximum, and so may have roused nobody.
            pool.pass_on();
            break predecessor;
        }
    };
    call("a thread's stop hook", &options.on_thread_stop);
    predecessor.into_iter().for_each(join);
}
