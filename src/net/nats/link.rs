//! What a connection's thread shares with the threads that use it.
//!
//! Invariants:
//! - A command runs after every message that was in the outbox when it was given, and before the later ones. So a reply
//!   or an acknowledgement never overtakes what its handler has sent.
//! - Whatever still needs the connection holds a `Connection`: handles, subjects, imports and messages on their way.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_nats::message::OutboundMessage;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};

use super::session::Session;
use super::turnaround::Turnaround;
use super::types::{Codec, WireTypes};
use super::verdict::Verdict;
use crate::error::{Result, Status};
use crate::mchain::Chain;
use crate::message::{DrainHold, Envelope, Type};
use crate::metrics::{EnvShared, Event, EventKind, Reason};
use crate::net::runtime::{Promise, Thread, promise};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Relaxed, Wake};
use crate::sys::clock;
use crate::sys::thread::processors;

/// What a server takes unless it is configured otherwise.
const USUAL_MAX_PAYLOAD: usize = 1 << 20;
const NO_COMMAND: u64 = u64::MAX;

/// The connection closes when the last of these is dropped.
pub struct Connection(pub(super) Arc<Link>);

impl Connection {
    pub fn env(&self) -> &EnvShared {
        &self.0.env
    }

    pub fn add_type(&self, ty: &'static Type, codec: Arc<dyn Codec>) -> Result {
        self.0.types.add(ty, codec)
    }

    pub fn is_connected(&self) -> bool {
        self.0.is_connected.load(Relaxed)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.0.env.check_not_forked().is_ok() {
            self.0.advance(Phase::Flushing);
        }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Open,
    /// The environment is stopping, so imports end.
    Stopping,
    Flushing,
    Discarding,
}

pub enum Command {
    /// With whatever must live until then.
    Publish(OutboundMessage, Box<dyn Send>),
    Settle(Box<Verdict>),
    /// The writer waits for it, so it spawns what takes long.
    Run(Box<dyn FnOnce(Arc<Session>) -> BoxFuture<'static, ()> + Send>),
}

/// The imports that are running share it, so a draining stop waits for the last of them.
pub type SharedHold = Arc<OnceLock<DrainHold>>;

pub struct Link {
    pub env: Arc<EnvShared>,
    pub outbox: Arc<Chain>,
    pub types: WireTypes,
    pub timeout: Duration,
    pub thread: Thread,
    pub phase: watch::Sender<Phase>,
    pub drain_hold: Mutex<Weak<OnceLock<DrainHold>>>,
    /// There are messages or commands for the writer.
    pub work: Arc<Work>,
    pub turnaround: Turnaround,
    /// Each with the end of the outbox at its time. `None` once the thread has ended.
    commands: Mutex<Option<VecDeque<(u64, Command)>>>,
    /// The position of the first command, or `NO_COMMAND`. Relaxed: the outbox orders it before any later message.
    first_command_at: AtomicU64,
    /// Each command that refuses a request holds it, which counts them.
    pub refusals: Arc<()>,
    /// Relaxed, like the next two: each only reports something.
    pub is_connected: AtomicBool,
    pub max_payload: AtomicUsize,
    /// The messages that have left the outbox and may not have reached the server, since a flush last told of any.
    pub in_doubt: AtomicU64,
}

#[derive(Default)]
pub struct Work(pub Notify);

impl Wake for Work {
    fn wake(&self) {
        self.0.notify_one();
    }
}

/// As a listener to the environment's stop.
impl Wake for Link {
    fn wake(&self) {
        self.advance(Phase::Stopping);
    }
}

impl Link {
    pub fn new(outbox: Arc<Chain>, env: Arc<EnvShared>, timeout: Duration) -> Link {
        Link {
            env,
            outbox,
            types: WireTypes::new(),
            timeout,
            thread: Thread::default(),
            phase: watch::Sender::new(Phase::Open),
            drain_hold: Mutex::default(),
            work: Arc::default(),
            turnaround: Turnaround::default(),
            commands: Mutex::new(Some(VecDeque::new())),
            first_command_at: AtomicU64::new(NO_COMMAND),
            refusals: Arc::default(),
            is_connected: AtomicBool::new(false),
            max_payload: AtomicUsize::new(USUAL_MAX_PAYLOAD),
            in_doubt: AtomicU64::new(0),
        }
    }

    pub fn name(&self) -> &CStr {
        self.outbox.header.name()
    }

    pub fn advance(&self, phase: Phase) {
        self.phase.send_modify(|current| *current = if phase > *current { phase } else { *current });
    }

    pub async fn reaches(&self, phase: Phase) {
        drop(self.phase.subscribe().wait_for(|current| *current >= phase).await);
    }

    pub fn share_drain_hold(&self) -> SharedHold {
        let mut known = self.drain_hold.lock();
        let shared = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&shared);
        shared
    }

    /// The command is dropped if the thread has ended.
    pub fn give(&self, command: Command) {
        let mut commands = self.commands.lock();
        let Some(queue) = commands.as_mut() else { return drop((commands, command)) };
        queue.push_back((self.outbox.positions().end, command));
        self.first_command_at.store(queue[0].0, Relaxed);
        drop(commands);
        self.work.wake();
    }

    #[inline]
    pub fn is_command_due(&self) -> bool {
        let position = self.first_command_at.load(Relaxed);
        position != NO_COMMAND && position <= self.outbox.positions().start
    }

    /// The next command, if it is due.
    pub fn next_command(&self) -> Option<Command> {
        let mut commands = self.commands.lock();
        let queue = commands.as_mut().filter(|_| self.is_command_due())?;
        let (_, command) = queue.pop_front()?;
        self.first_command_at.store(queue.front().map_or(NO_COMMAND, |(position, _)| *position), Relaxed);
        Some(command)
    }

    /// For the connection's thread, as it gives another a request or a reply.
    pub fn expect_work(&self) {
        if processors() == 1 {
            return;
        }
        let now = clock::now();
        self.turnaround.begin(now);
        if self.turnaround.is_worth_spinning(now) {
            self.work.wake();
        }
    }

    pub fn has_work(&self) -> bool {
        !self.outbox.is_empty() || self.commands.lock().as_ref().is_some_and(|queue| !queue.is_empty())
    }

    /// Whether closing now would lose a message, a reply or an acknowledgement.
    pub fn has_unsent(&self) -> bool {
        let publishes = |(_, command): &(u64, Command)| matches!(command, Command::Publish(..) | Command::Settle(_));
        !self.outbox.is_empty() || self.commands.lock().iter().flatten().any(publishes)
    }

    pub fn drop_commands(&self) {
        let commands = self.commands.lock().take();
        drop(commands);
    }

    /// Runs `job` as a task, in its turn among the commands, and blocks for its outcome. `what` completes "the time ran
    /// out while".
    pub fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        timeout: u64,
        what: &str,
        job: impl FnOnce(Arc<Session>) -> F + Send + 'static,
    ) -> Result<T> {
        self.check_may_wait()?;
        let (promise, pending) = promise();
        self.give(Command::Run(Box::new(move |session| Box::pin(async move { spawn_for(promise, session, job) }))));
        pending.wait(timeout, what)
    }

    pub fn check_may_wait(&self) -> Result {
        if self.thread.is_current() {
            return Err(Status::WouldDeadlock.because("a connection cannot be waited for on its own thread"));
        }
        Ok(())
    }

    pub fn timeout_ns(&self) -> u64 {
        self.timeout.as_nanos() as u64
    }

    /// Counts a dead letter in the connection's row. There is no message to show where none could be made.
    #[cold]
    pub fn dead_letter(&self, place: &CStr, what: Lost, reason: Reason, detail: &str) {
        self.outbox.header.metrics().lineage().for_each(|metrics| metrics.dropped[reason as usize].add(1));
        let (ty, message) = match what {
            Lost::Bytes(ty) => (ty, None),
            Lost::Message(message) => (message.ty(), Some(message)),
        };
        message.into_iter().for_each(Envelope::fail_origin);
        self.env.publish(&Event {
            reason,
            ty,
            message,
            receiver_name: place,
            detail,
            ..Event::new(EventKind::Dropped)
        });
    }
}

#[derive(Clone, Copy)]
pub enum Lost<'a> {
    Bytes(Option<&'static Type>),
    Message(&'a Envelope),
}

/// Does nothing if the caller has given up meanwhile.
fn spawn_for<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    promise: Promise<T>,
    session: Arc<Session>,
    job: impl FnOnce(Arc<Session>) -> F,
) {
    if promise.is_awaited() {
        let outcome = job(session.clone());
        session.spawn(async move { promise.keep(outcome.await) });
    }
}
