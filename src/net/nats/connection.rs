//! The life of a connection's thread: connecting, serving, flushing and closing.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectOptions, Event, ServerAddr, Subscriber};
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::dial::{self, DialOptions};
use super::inflow::next_at_hand;
use super::link::{Command, Connection, Link, Phase};
use super::replies::Inbox;
use super::session::{ChangeFn, Session};
use super::writer::Writer;
use crate::env::{Env, Service};
use crate::error::{Result, Status, at_most};
use crate::mbox::{Limit, MboxImpl, Overflow};
use crate::mchain::ChainOptions;
use crate::message::{DrainHold, Envelope};
use crate::metrics::Reason;
use crate::net::runtime::{Promise, promise};
use crate::sync::{Mutex, Relaxed, StopLevel};
use crate::sys::clock::{NEVER, SECOND};

const DEFAULT_TIMEOUT: u64 = 5 * SECOND;
const MAX_TIMEOUT: u64 = 3600 * SECOND;
const DEFAULT_CAPACITY: usize = 16_384;
const TICK: Duration = Duration::from_secs(1);
/// A discarding stop still gives the acknowledgements of finished handlers this long to get out.
const GRACE_OF_A_DISCARD: Duration = Duration::from_millis(100);

pub struct ConnectionOptions {
    pub dial: DialOptions,
    pub name: CString,
    pub limit: Option<Limit>,
    pub timeout: Option<u64>,
    pub on_change: Box<ChangeFn>,
    pub make_stored: fn(u64) -> Envelope,
}

/// Blocks until it is connected, unless it is to connect in the background.
pub fn connect(env: &Arc<Env>, options: ConnectionOptions) -> Result<Arc<Connection>> {
    let ConnectionOptions { dial, name, limit, timeout, on_change, make_stored } = options;
    let wait = timeout.unwrap_or(DEFAULT_TIMEOUT);
    at_most("a connection's timeout in seconds", wait.div_ceil(SECOND) as usize, (MAX_TIMEOUT / SECOND) as usize)?;
    let timeout = Duration::from_nanos(wait);
    let (servers, client_options) = dial.prepare(&name.to_string_lossy(), timeout)?;
    // A queue that need not grow is quicker, and at the default capacity it takes a megabyte.
    let preallocate = limit.is_none();
    let limit = limit.unwrap_or(Limit {
        capacity: DEFAULT_CAPACITY,
        wait,
        max_age: None,
        overflow: Overflow::Refuse,
        key: None,
    });
    let outbox = env.chain(ChainOptions { name, limit: Some(limit), preallocate, ..ChainOptions::default() })?;
    let link = Arc::new(Link::new(outbox, env.shared.clone(), timeout));
    let (connection, (ready, is_ready)) = (Arc::new(Connection(link.clone())), promise());
    let start = Start { link: link.clone(), servers, client_options, on_change, make_stored, ready };
    env.add_service(link.clone(), || {
        let (ended, listening) = (link.clone(), env.shared.stop.event.listen(link.clone(), None));
        let started = link.thread.start(
            &env.shared,
            "shunt-nats",
            || start.serve(),
            move || {
                ended.env.stop.event.unlisten(listening);
                ended.clean_up();
            },
        );
        started.inspect_err(|_| _ = env.shared.stop.event.unlisten(listening))
    })?;
    is_ready.wait(NEVER, "connecting").map(|()| connection)
}

/// Blocks until the server has all that was sent before, and has stored what is durable.
pub fn flush(connection: &Connection, timeout: u64) -> Result {
    let link = &connection.0;
    link.call(timeout, "flushing a connection", |session| {
        let confirmed = confirm(session);
        async {
            confirmed.await;
            Ok(())
        }
    })?;
    match link.in_doubt.swap(0, Relaxed) {
        0 => Ok(()),
        count => Err(Status::Network.because(format_args!(
            "since the last flush, {count} of the messages were refused, or were on their way when the connection broke"
        ))),
    }
}

/// Ends when the server has confirmed all that has left the outbox by the time of this call.
fn confirm(session: Arc<Session>) -> impl Future<Output = ()> {
    let last = session.unstored.borrow().last().copied();
    async move {
        if let Some(last) = last {
            drop(session.unstored.subscribe().wait_for(|unstored| unstored.first().is_none_or(|&it| it > last)).await);
        }
        session.round_trip().await;
    }
}

struct Start {
    link: Arc<Link>,
    servers: Vec<ServerAddr>,
    client_options: ConnectOptions,
    on_change: Box<ChangeFn>,
    make_stored: fn(u64) -> Envelope,
    ready: Promise<()>,
}

impl Start {
    async fn serve(self) {
        let Start { link, servers, client_options, on_change, make_stored, ready } = self;
        let (tell, events) = mpsc::unbounded_channel();
        let client_options = client_options.event_callback(move |event| {
            drop(tell.send(event));
            async {}
        });
        let connected = tokio::select! {
            connected = client_options.connect(&servers[..]) => connected,
            () = link.reaches(Phase::Flushing) => return,
        };
        let client = match connected {
            Ok(client) => client,
            Err(error) => return ready.keep(Err(dial::describe_failure(&servers, &error))),
        };
        let inbox = Inbox::new(&client.new_inbox());
        let Ok(answers) = client.subscribe(inbox.wildcard()).await else { return };
        let (state, unstored, notes) = (watch::Sender::new(None), watch::Sender::default(), Mutex::default());
        let session = Arc::new(Session { link, client, inbox, state, unstored, make_stored, on_change, notes });
        session.follow_state();
        ready.keep(Ok(()));
        session.spawn(Writer::new(session.clone()).run());
        session.spawn(hear_answers(session.clone(), answers));
        session.spawn(hear_events(session.clone(), events));
        session.spawn(confirm_now_and_then(session.clone()));
        session.link.reaches(Phase::Flushing).await;
        close(&session).await;
    }
}

async fn hear_answers(session: Arc<Session>, mut answers: Subscriber) {
    while let Some(first) = answers.next().await {
        session.inbox.hear(&session.link, first);
        while let Some(answer) = next_at_hand(&mut answers) {
            session.inbox.hear(&session.link, answer);
        }
    }
}

async fn hear_events(session: Arc<Session>, mut events: mpsc::UnboundedReceiver<Event>) {
    let mut tick = tokio::time::interval(TICK);
    loop {
        tokio::select! {
            Some(event) = events.recv() => session.hear(&event),
            _ = tick.tick() => {
                session.follow_state();
                session.inbox.forget_abandoned();
            }
        }
    }
}

/// So that a broken connection leaves only the last second's messages in doubt.
async fn confirm_now_and_then(session: Arc<Session>) {
    loop {
        tokio::time::sleep(TICK).await;
        let is_due = {
            let notes = session.notes.lock();
            notes.published != notes.confirmed && !notes.is_echo_forbidden
        };
        if is_due {
            session.round_trip().await;
        }
    }
}

/// Flushes for as long as that makes progress.
async fn close(session: &Arc<Session>) {
    let link = &session.link;
    let is_discard = *link.phase.borrow() == Phase::Discarding;
    let progress = || (link.outbox.positions().start, session.unstored.borrow().first().copied());
    let mut flushed = std::pin::pin!(flush_everything(session));
    loop {
        let before = progress();
        let patience = if is_discard { GRACE_OF_A_DISCARD } else { link.timeout };
        if tokio::time::timeout(patience, &mut flushed).await.is_ok() || is_discard || progress() == before {
            return;
        }
    }
}

async fn flush_everything(session: &Arc<Session>) {
    let is_idle = || !session.link.has_unsent() && session.unstored.borrow().is_empty();
    let mut state = session.state.subscribe();
    let nothing_to_wait_for = async {
        while state.borrow_and_update().is_some() || !is_idle() {
            drop(state.changed().await);
        }
    };
    let flushes = async {
        // A stored message may be the end of a delivery, whose acknowledgement is then new work.
        loop {
            let (tell, written) = oneshot::channel();
            session.link.give(Command::Run(Box::new(|_| Box::pin(async move { _ = tell.send(()) }))));
            drop(written.await);
            let was_idle = is_idle();
            confirm(session.clone()).await;
            if was_idle {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = nothing_to_wait_for => {}
        () = flushes => {}
    }
}

impl Link {
    /// The thread's tasks are gone.
    fn clean_up(&self) {
        self.is_connected.store(false, Relaxed);
        self.outbox.close(false);
        self.outbox.drop_content(Reason::Closed);
        self.outbox.shut_down();
        self.drop_commands();
        self.types.close();
    }
}

impl Service for Link {
    fn hold_drain(&self, hold: DrainHold) {
        let shared = self.drain_hold.lock().upgrade();
        if let Some(shared) = shared {
            drop(shared.set(hold));
        }
    }

    fn begin_closing(&self) {
        let discards = self.env.stop.level() == StopLevel::Discarding;
        self.outbox.close(discards);
        self.advance(if discards { Phase::Discarding } else { Phase::Flushing });
    }

    fn has_ended(&self) -> bool {
        self.thread.has_ended()
    }

    fn join(&self) {
        self.thread.join();
    }
}
