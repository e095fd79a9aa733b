//! The writers' side: storing, waiting for room, and overflow.

use super::Chain;
use super::feeds::CountedSend;
use crate::error::{Error, Result, Status};
use crate::mbox::{FullQueue, MboxHeader, MboxImpl, Overflow, ParkedAt, Parking, Receiver, next_cause, wait_for_room};
use crate::message::{DrainHold, Envelope};
use crate::metrics::Reason;
use crate::sync::mpmc::Pushed;
use crate::sync::{BatchDelay, Event, Relaxed, SeqCst, WaitClock, context};

type Stored = std::result::Result<(), Status>;

impl Chain {
    #[inline]
    pub(super) fn send(&self, message: &mut Envelope) -> Result {
        let _counted = self.count_send();
        if self.feeds_a_stop() { self.send_in_stop(message, Chain::send_plainly) } else { self.send_plainly(message) }
    }

    /// Whether the rules of a stop apply to what the calling thread sends.
    #[inline]
    fn feeds_a_stop(&self) -> bool {
        self.feeds.exist() && (self.header.env.stop.is_set() || context::is_stopping())
    }

    /// Calls `send`, unless the message comes from outside the stop or is part of a loop.
    #[cold]
    fn send_in_stop<E: From<Status>>(
        &self,
        message: &mut Envelope,
        send: fn(&Chain, &mut Envelope) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        message.metadata_mut().claims.cause = Some(next_cause(self, message).map_err(|error| error.status)?);
        send(self, message)?;
        self.feeds.end_of_inside.fetch_max(self.queue.tail(), SeqCst);
        self.feeds.stopping.notify_next();
        Ok(())
    }

    /// Has every agent that is stopping take what the chain holds now.
    fn feed_the_stopping(&self) {
        self.feeds.end_of_inside.fetch_max(self.queue.tail(), SeqCst);
        self.feeds.stopping.notify_all();
    }

    /// Keeps the drain of the environment from ending until the sends that began before it have.
    pub fn begin_draining(&self, hold: impl FnOnce() -> DrainHold) {
        if self.feeds.count() != 0 {
            self.feeds.hold_until_sends_end(hold());
            self.writers.sleepers.notify_all();
        }
    }

    /// Call it before `feeds_a_stop`.
    #[inline]
    fn count_send(&self) -> Option<CountedSend<'_>> {
        (self.feeds.count() != 0 && !self.header.env.stop.is_set()).then(|| self.feeds.count_send())
    }

    #[inline(always)]
    fn send_plainly(&self, message: &mut Envelope) -> Result {
        if self.has_parked.load(Relaxed) && self.try_follow_parked(message) {
            return Ok(());
        }
        if !self.header.on_enqueue(message, self.max_age) {
            return Ok(());
        }
        self.askers.enter(message);
        if self.writers.sleepers.has_overdue() {
            return self.send_slowly(message, None);
        }
        match self.queue.push(message) {
            Ok(pushed) if pushed.count != 0 => self.after_push(pushed),
            attempt => {
                if attempt.is_ok() {
                    self.after_void();
                }
                return self.send_slowly(message, attempt.ok());
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn try_follow_parked(&self, message: &mut Envelope) -> bool {
        let receiver = || self.header.retain_as::<Chain>().expect("it is one") as _;
        Parking::try_follow(self.identity(), message, || self.max_age, receiver)
    }

    pub(super) fn send_many(&self, count: usize, fill: &mut dyn FnMut(&mut Envelope)) -> usize {
        // A message that needs `on_enqueue`, or has to wait its turn, goes by itself.
        if count == 0 || self.max_age.is_some() || self.header.env.is_observing() || self.writers.sleepers.has_overdue()
        {
            return 0;
        }
        if self.has_parked.load(Relaxed) && Parking::current(|_| ()).is_some() {
            return 0;
        }
        let (mut surplus, _counted) = (Envelope::default(), self.count_send());
        if self.feeds_a_stop() {
            return 0;
        }
        let Ok(pushed) = self.queue.push_many(count as u64, &mut surplus, fill) else { return 0 };
        if !surplus.is_empty() {
            // The caller still has its payload, and sends it again.
            surplus.disown();
            self.after_void();
        }
        self.after_push(pushed);
        pushed.count as usize
    }

    /// Sends if there is room, with no wait and no reaction. Fails with `Full`, `Closed` or `NoResources`.
    pub(super) fn offer(&self, message: &mut Envelope) -> Stored {
        if !self.has_room() {
            return Err(Status::Full);
        }
        let _counted = self.count_send();
        if self.feeds_a_stop() { self.send_in_stop(message, Chain::offer_plainly) } else { self.offer_plainly(message) }
    }

    fn offer_plainly(&self, message: &mut Envelope) -> Stored {
        if !self.header.on_enqueue(message, self.max_age) {
            return Ok(());
        }
        let mut pushed = None;
        self.askers.enter(message);
        let outcome = self.store(message, &mut pushed);
        if outcome.is_err() {
            self.askers.leave(message);
            self.header.undo_enqueue(message);
        }
        if let Some(pushed) = pushed {
            self.after_push(pushed);
        }
        outcome
    }

    /// Pushes until the message is stored or refused, and runs no user code. It sums its attempts up in `pushed`, which
    /// the caller owes to `after_push` in either case: a void position also hides the chain's emptiness from others.
    #[inline(never)]
    fn store(&self, message: &mut Envelope, pushed: &mut Option<Pushed>) -> Stored {
        while pushed.is_none_or(|pushed| pushed.count == 0) {
            let attempt = self.queue.push(message)?;
            pushed.get_or_insert(attempt).count = attempt.count;
        }
        Ok(())
    }

    #[inline(always)]
    fn after_push(&self, pushed: Pushed) {
        self.readers.notify_one();
        for _ in 0..pushed.count {
            if !self.feeds.idle.has_listeners() || !self.feeds.idle.notify_next() {
                break;
            }
        }
        // A reader may have found the chain empty just before.
        if self.has_edge_listener.load(SeqCst) && self.queue.head() >= pushed.first {
            self.announce(&self.on_not_empty);
        }
    }

    /// A stop may begin during the wait.
    fn store_when_there_is_room(&self, message: &mut Envelope, pushed: &mut Option<Pushed>) -> Stored {
        let ty = message.ty();
        let mut store = || Some(self.store(message, pushed)).filter(|&stored| stored != Err(Status::Full));
        if self.feeds.count() == 0 {
            return wait_for_room(self, ty, self.wait, store)?;
        }
        context::with_send_deadline(self.clock().deadline(self.wait), || {
            let store_unless_stopping = || if self.feeds_a_stop() { Some(None) } else { store().map(Some) };
            if let Some(stored) = wait_for_room(self, ty, self.wait, store_unless_stopping)? {
                return stored;
            }
            if !context::is_stopping() {
                return Err(Status::Closed);
            }
            // The readers may be stopping too, and would make no room.
            self.feed_the_stopping();
            wait_for_room(self, ty, self.wait, store)?.map(|()| self.feed_the_stopping())
        })
    }

    /// A reader has passed this writer's position, which made room and woke nobody. The writer may now queue up behind
    /// those who wait for that room.
    #[cold]
    fn after_void(&self) {
        self.writers.notify_one();
    }

    fn store_or_park(&self, message: &mut Envelope, mut pushed: Option<Pushed>, is_new: bool, longest: u64) -> Result {
        let must_queue = is_new && self.writers.sleepers.has_overdue();
        let stored = if must_queue { Err(Status::Full) } else { self.store(message, &mut pushed) };
        if stored.is_err() {
            self.askers.leave(message);
        }
        if let Some(pushed) = pushed {
            self.after_push(pushed);
        }
        match stored {
            Err(Status::Full) => {
                if !self.has_parked.load(Relaxed) {
                    self.has_parked.store(true, Relaxed);
                }
                Parking::park(self.header.retain_as::<Chain>().expect("it is one"), message, longest);
            }
            Err(refusal) => return Err(self.refuse(refusal, message)),
            Ok(()) => {}
        }
        Ok(())
    }

    fn refuse(&self, refusal: Status, message: &mut Envelope) -> Error {
        self.header.undo_enqueue(message);
        // Only a closed chain has let go of its limit.
        if refusal == Status::NoResources { no_memory() } else { Status::Closed.into() }
    }

    /// Waits for room if the limit says so, and then applies its reaction.
    #[cold]
    #[inline(never)]
    fn send_slowly(&self, message: &mut Envelope, mut pushed: Option<Pushed>) -> Result {
        if let Some(is_newcomer) = Parking::is_newcomer()
            && let Some(longest) = self.limit.get().map(|limit| limit.longest_parking()).filter(|&longest| longest != 0)
        {
            return self.store_or_park(message, pushed, is_newcomer, longest);
        }
        if self.wait != 0 && context::may_wait() {
            BatchDelay::before_next_look(&self.writers, self.queue.tail(), self.queue.capacity());
        }
        let mut stored = self.store_when_there_is_room(message, &mut pushed);
        let is_full = !matches!(stored, Ok(()) | Err(Status::Closed | Status::NoResources));
        let limit = if is_full { self.limit.get() } else { None };
        // These are dropped last, or a dead-letter hook that sends here would take each place that was made.
        let mut evicted = Vec::new();
        let evicts = limit.as_ref().is_some_and(|limit| matches!(limit.overflow, Overflow::DropOldest));
        if evicts {
            stored = self.store(message, &mut pushed);
            while stored == Err(Status::Full) {
                evicted.extend(self.remove_oldest());
                stored = self.store(message, &mut pushed);
            }
        }
        if stored.is_err() {
            self.askers.leave(message);
        }
        if let Some(pushed) = pushed {
            self.after_push(pushed);
        }
        evicted.iter_mut().for_each(|old| self.header.drop_message(old, Reason::Evicted));
        match (stored, limit) {
            (Ok(()), _) => Ok(()),
            (Err(refusal), Some(limit)) if !evicts => limit.overflow(&self.header, message, refusal, |error| {
                self.header.env.fail_at(self.header.name(), "an mchain's redirect", error)
            }),
            (Err(refusal), _) => Err(self.refuse(refusal, message)),
        }
    }
}

pub(super) fn no_memory() -> Error {
    Status::NoResources.because("no memory for the mchain to grow")
}

impl ParkedAt for Chain {
    fn wait(&self) -> u64 {
        self.wait
    }
}

impl Receiver for Chain {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn identity(&self) -> usize {
        self.header.address()
    }

    fn offer_again(&self, message: &mut Envelope, is_posted: bool) -> Result {
        <dyn MboxImpl>::send_or_post(self, message, is_posted)
    }
}

impl FullQueue for Chain {
    fn address(&self) -> usize {
        self.header.address()
    }

    fn room(&self) -> &Event {
        &self.writers.sleepers
    }

    fn has_room(&self) -> bool {
        self.queue.has_room() || self.is_closed()
    }

    fn clock(&self) -> WaitClock<'_> {
        self.header.env.wait_clock()
    }

    fn departures(&self) -> u64 {
        self.queue.head()
    }

    fn needs_this_thread(&self) -> bool {
        self.no_thread_reads() && self.feeds.need_this_thread()
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;
    use crate::mbox::Limit;
    use crate::mchain::ChainOptions;
    use crate::message::ValueType;
    use crate::metrics::EnvShared;
    use crate::sys::clock::{Deadline, SECOND};

    #[test]
    fn the_room_of_a_void_position_reaches_a_sender_that_waits() {
        static NUMBER: ValueType<u32> = ValueType::new(c"number");
        let limit = Limit { capacity: 1, wait: 60 * SECOND, max_age: None, overflow: Overflow::Refuse, key: None };
        let chain =
            Chain::new(&EnvShared::new(false), ChainOptions { limit: Some(limit), ..Default::default() }).unwrap();
        let watchdog = Deadline::after(30 * SECOND);
        std::thread::scope(|scope| {
            // It stands for a writer that is preempted between reserving its position and filling it.
            let mut fill_late = |place: &mut Envelope| {
                scope.spawn(|| chain.send(&mut NUMBER.wrap(2)).unwrap());
                while !chain.writers.sleepers.has_listeners() {
                    std::thread::yield_now();
                }
                assert!(!chain.queue.has_item());
                *place = NUMBER.wrap(1);
            };
            assert_eq!(chain.send_many(1, &mut fill_late), 0);
        });
        assert!(!watchdog.has_passed());
        assert_eq!(chain.len(), 1);
    }
}
