//! How one worker serves one lane: first come, first served, except that it keeps what its own handlers release.
//!
//! Invariant: nothing starves. The slot is served at most `MAX_STREAK` times in a row and for no longer than a turn,
//! and then the run queue and the injector are, by turns.

use super::hand_off::Advice;
use super::queues::{LaneQueue, Local, LocalLane, Queues, Remote, RemoteLane};
use super::turn_clock::TurnClock;
use super::worker_set::WorkerSet;
use crate::agent::Demand;
use crate::sys::clock::{self, MICROSECOND};

const MAX_STREAK: u32 = 16;
/// A worker takes at most this many demands from another queue at a time,
const MAX_BATCH: usize = 64;
/// and more than one from the injector only while it gets through each in this time.
const QUICK_TURN: u64 = MICROSECOND;
/// With more thread-safe demands of one agent than this, a run queue goes to the injector, where agents take turns.
const MAX_THREAD_SAFE: u8 = 32;
/// An idle worker takes a demand that is in another's slot at two looks, this far apart. Each look costs the owner a
/// cache miss.
const LOOK_INTERVAL: u64 = MICROSECOND;
const VICTIMS_PER_SEARCH: usize = 8;

/// Where a worker has seen a demand that it could take.
#[derive(Clone, Copy)]
pub enum Found<'a> {
    Injected,
    Queued(&'a RemoteLane),
    InSlot(&'a RemoteLane),
}

#[derive(Clone, Copy)]
pub struct StealingWorker<'a> {
    pub queues: &'a Queues,
    pub workers: &'a WorkerSet,
    pub remote: &'a Remote,
    pub local: &'a Local,
    lane: usize,
    shared: &'a LaneQueue,
    visible: &'a RemoteLane,
    own: &'a LocalLane,
}

impl<'a> StealingWorker<'a> {
    #[inline(always)]
    pub fn new(queues: &'a Queues, workers: &'a WorkerSet, remote: &'a Remote, local: &'a Local, lane: usize) -> Self {
        let (shared, visible, own) = (&queues.lanes[lane], &remote.lanes[lane], &local.lanes[lane]);
        StealingWorker { queues, workers, remote, local, lane, shared, visible, own }
    }

    #[inline(always)]
    pub fn in_lane(&self, lane: usize) -> StealingWorker<'a> {
        StealingWorker::new(self.queues, self.workers, self.remote, self.local, lane)
    }

    /// Takes a demand that the running handler has released. For one of several workers.
    #[inline(always)]
    pub fn hand_off(self, demand: Demand) {
        if !self.has_handed() && self.local.hand_offs.try_keep() {
            drop(self.own.slot.put(demand, self.shared.mark.is_some()));
            return self.announce_kept();
        }
        Self::hand_off_with_advice(self.queues, self.workers, self.remote, self.local, self.lane, demand);
    }

    /// It takes the worker in parts, which fit in registers.
    #[inline(never)]
    fn hand_off_with_advice(
        queues: &Queues,
        workers: &WorkerSet,
        remote: &Remote,
        local: &Local,
        lane: usize,
        demand: Demand,
    ) {
        let worker = StealingWorker::new(queues, workers, remote, local, lane);
        if demand.is_thread_safe() && worker.has_handed() {
            return worker.enqueue_thread_safe(demand);
        }
        let advice = local.hand_offs.advise();
        if advice == Advice::Share {
            return if demand.is_thread_safe() { worker.enqueue_thread_safe(demand) } else { worker.enqueue(demand) };
        }
        let expects_thief = advice == Advice::KeepAndWake || worker.shared.mark.is_some();
        if let Some(displaced) = worker.own.slot.put(demand, expects_thief) {
            return worker.enqueue(displaced);
        }
        worker.announce_kept();
        if advice == Advice::KeepAndWake && worker.shared.has_room() && workers.idle.wake_unless_searching() {
            local.hand_offs.pay_for_wake();
        }
    }

    #[inline(never)]
    fn enqueue_thread_safe(&self, demand: Demand) {
        let count = self.own.thread_safe.of(&demand);
        count.set(count.get() + 1);
        if count.get() > MAX_THREAD_SAFE { self.spill(|| Some(demand)) } else { self.enqueue(demand) }
    }

    /// Puts a demand behind those that the worker keeps, and gets an idle worker to help.
    #[inline(never)]
    pub fn enqueue(&self, demand: Demand) {
        if let Err(demand) = self.own.queue.push(demand) {
            return self.spill(|| Some(demand));
        }
        self.announce_kept();
        if self.shared.has_room() {
            self.workers.notify();
        }
    }

    /// Tells the monitor, and workers that might take from a lower lane, that this one keeps a demand.
    #[inline(always)]
    fn announce_kept(&self) {
        if let Some(mark) = &self.shared.mark {
            mark.set();
        }
        if self.remote.watch.request() {
            self.workers.monitor_alarm.notify_one();
        }
    }

    fn spill(&self, take_last: impl FnOnce() -> Option<Demand>) {
        let mut batch = self.local.batch.take();
        self.shared.spill(self.workers, &self.own.queue, take_last, &mut batch);
        self.local.batch.set(batch);
        self.own.thread_safe.clear();
    }

    /// Gives away all that the worker keeps in this lane.
    pub fn hand_over(&self) {
        if self.keeps_any() {
            self.local.hand_offs.forget();
            self.spill(|| self.own.slot.take());
        }
    }

    #[inline(always)]
    pub fn keeps_any(&self) -> bool {
        self.own.keeps_any()
    }

    #[inline(always)]
    pub fn has_handed(&self) -> bool {
        !self.own.slot.slot().is_empty()
    }

    /// Whether a demand is in the slot, and no other worker has found it worth taking.
    #[inline(always)]
    pub fn is_handed_undisturbed(&self) -> bool {
        self.own.slot.is_undisturbed()
    }

    #[inline(always)]
    pub fn has_queued(&self) -> bool {
        !self.own.queue.is_empty()
    }

    #[inline(always)]
    pub fn has_injected(&self) -> bool {
        self.shared.injector.peek().is_some()
    }

    /// What to run now, of the slot, the run queue, the injector and `again`, which the last turn left over.
    #[inline(always)]
    pub fn next(&self, again: Option<Demand>, clock: &TurnClock, may_batch: bool) -> Option<Demand> {
        let Some(handed) = self.own.slot.take() else { return self.yield_to_waiting(again, may_batch) };
        if let Some(again) = again {
            self.enqueue(again);
        }
        let length = self.own.streak.replace(self.own.streak.get() + 1);
        if length == 0 {
            self.own.streak_began.set(clock.turn_began());
        }
        // A backlog in the injector waits for the streak, which finishes work that has begun. A newcomer need not.
        let is_newcomer_waiting =
            self.has_injected() && !self.own.injector_has_backlog.get() && !self.own.last_was_injected.get();
        if length < MAX_STREAK && !clock.is_too_long_since(self.own.streak_began.get()) && !is_newcomer_waiting {
            return Some(handed);
        }
        self.yield_to_waiting(Some(handed), may_batch)
    }

    /// Takes a waiting demand in exchange for `held`, or goes on with `held` if there is none.
    #[inline(never)]
    fn yield_to_waiting(&self, held: Option<Demand>, may_batch: bool) -> Option<Demand> {
        self.own.streak.set(0);
        let Some(waiting) = self.take_waiting(held.is_none(), may_batch) else { return held };
        if let Some(held) = held {
            self.enqueue(held);
        }
        Some(waiting)
    }

    #[inline(always)]
    fn take_waiting(&self, is_idle: bool, may_batch: bool) -> Option<Demand> {
        // What is left of a batch is older than anything in the injector, and short work.
        if !self.own.last_was_injected.replace(false)
            && self.own.batch_left.get() == 0
            && let Some(injected) = self.take_injected(may_batch)
        {
            return Some(injected);
        }
        if let Some(queued) = self.take_queued() {
            return Some(queued);
        }
        if is_idle && may_batch {
            self.local.delay.wait();
        }
        self.take_injected(may_batch)
    }

    #[inline(always)]
    pub fn take_queued(&self) -> Option<Demand> {
        let own = self.own;
        let Some(queued) = own.queue.pop() else {
            own.batch_left.set(0);
            own.thread_safe.clear();
            return None;
        };
        own.batch_left.set(own.batch_left.get().saturating_sub(1));
        if queued.is_thread_safe() {
            let count = own.thread_safe.of(&queued);
            count.set(count.get().saturating_sub(1));
        }
        Some(queued)
    }

    /// Returns the injector's next demand. While turns are quick, it moves more to an empty run queue.
    #[inline(always)]
    pub fn take_injected(&self, may_batch: bool) -> Option<Demand> {
        Demand::prefetch(self.shared.injector.peek()?);
        self.take_batch(may_batch)
    }

    #[inline(never)]
    fn take_batch(&self, may_batch: bool) -> Option<Demand> {
        let (local, own) = (self.local, self.own);
        let (now, (before, count)) = (clock::now(), own.last_batch.get());
        let is_quick = may_batch && now - before < count as u64 * QUICK_TURN && own.queue.is_empty();
        let ceiling = if self.queues.has_one_worker() { usize::MAX } else { MAX_BATCH };
        let most = if is_quick { ceiling.min(2 * count).min(own.queue.spare_capacity() + 1) } else { 1 };
        let mut batch = local.batch.take();
        let is_all = self.shared.injector.take(most, &mut batch);
        if is_all {
            local.delay.took(batch.len());
        } else {
            local.delay.reset();
        }
        own.injector_has_backlog.set(!is_all);
        own.last_was_injected.set(true);
        own.last_batch.set((now, batch.len()));
        let mut taken = batch.drain(..).inspect(|demand| Demand::prefetch(demand.address()));
        let first = taken.next();
        if taken.len() != 0 {
            own.batch_left.set(taken.len());
            own.queue.extend(&mut taken);
            self.announce_kept();
        }
        drop(taken);
        local.batch.set(batch);
        first
    }

    /// For a worker that has run out of demands. If it has been draining mailboxes that another worker is filling, it
    /// lets them fill for a little, so that they change hands less often.
    #[inline(never)]
    pub fn pace_stealing(&self, clock: &TurnClock) {
        let (delay, demands) = (&self.local.stealing_delay, clock.demands());
        let hand_offs = self.remote.lanes.iter().map(|lane| lane.slot.puts.get()).sum();
        let before = self.local.ran_out_at.replace((demands, hand_offs));
        // Others may be waiting for what its handlers would send.
        if hand_offs != before.1 {
            return delay.reset();
        }
        delay.took(demands.saturating_sub(before.0) as usize);
        delay.wait();
    }

    /// The other workers with their indices, each search starting where the last one stopped.
    #[inline(always)]
    fn victims(&self, most: usize, only_watched: bool) -> impl Iterator<Item = (usize, &'a RemoteLane)> {
        let (count, worker) = (self.workers.threads.peak(), *self);
        let first = Some(self.local.next_victim.get()).filter(|&first| first < count).unwrap_or(0);
        (first..count).chain(0..first).take(most).filter_map(move |index| {
            let victim = worker.queues.remote(index).filter(|&victim| !std::ptr::eq(victim, worker.remote))?;
            (!only_watched || victim.watch.is_on()).then(|| (index, &victim.lanes[worker.lane]))
        })
    }

    /// For an idle worker: looks at the injector, and at some run queues. It writes nothing shared.
    #[inline]
    pub fn find_waiting(&self) -> Option<Found<'a>> {
        if self.has_injected() {
            return Some(Found::Injected);
        }
        let mut victims = self.victims(VICTIMS_PER_SEARCH, true);
        victims.find(|(_, victim)| victim.queued(&self.own.queue) != 0).map(|(_, victim)| Found::Queued(victim))
    }

    /// For an idle worker, after `find_waiting` has failed in every lane: finds a slot, in any lane with room, whose
    /// demand has waited since the last look. Returns it with its lane.
    pub fn find_stuck_slot(&self) -> Option<(usize, Found<'a>)> {
        let (local, now) = (self.local, clock::now());
        if now < local.next_look.get() {
            return None;
        }
        local.next_look.set(now + LOOK_INTERVAL);
        let seen_before = local.filled_slot.take();
        if let Some((index, lane, hand_offs)) = seen_before {
            let victim = &self.queues.remote(index)?.lanes[lane];
            if victim.slot.puts.get() == hand_offs && !victim.slot.is_empty() {
                return Some((lane, Found::InSlot(victim)));
            }
            local.next_victim.set(index + 1);
        }
        let mut open = (0..self.queues.lanes.len()).filter(|&lane| self.queues.lanes[lane].has_room());
        local.filled_slot.set(open.find_map(|lane| {
            let (index, victim) =
                self.in_lane(lane).victims(VICTIMS_PER_SEARCH, true).find(|(_, victim)| !victim.slot.is_empty())?;
            Some((index, lane, victim.slot.puts.get()))
        }));
        if local.filled_slot.get().is_none() {
            local.next_victim.set((local.next_victim.get() + VICTIMS_PER_SEARCH) % self.workers.threads.peak());
        }
        None
    }

    /// Any demand that another worker keeps, however briefly it has waited.
    pub fn find_kept(&self) -> Option<Found<'a>> {
        self.victims(usize::MAX, false).find_map(|(_, victim)| match victim.queued(&self.own.queue) {
            0 if victim.slot.is_empty() => None,
            0 => Some(Found::InSlot(victim)),
            _ => Some(Found::Queued(victim)),
        })
    }

    /// From a run queue it takes half if it `may_batch`, so that busy workers seldom meet.
    pub fn take(&self, found: Found, may_batch: bool) -> Option<Demand> {
        match found {
            Found::Injected => self.take_injected(may_batch),
            Found::InSlot(victim) => victim.slot.steal(),
            Found::Queued(victim) => {
                let share = |len: usize| if may_batch { len.div_ceil(2).min(MAX_BATCH) } else { 1 };
                let (demand, kept) = victim.stealer.steal_and_pop(&self.own.queue, share).ok()?;
                Demand::prefetch(demand.address());
                if kept != 0 {
                    self.announce_kept();
                }
                Some(demand)
            }
        }
    }

    /// Whether any lane has a demand that an idle worker could take.
    pub fn pool_has_work(&self) -> bool {
        let found = self.queues.find_work(self.workers, &self.own.queue);
        found.inspect(|&victim| self.local.next_victim.set(victim)).is_some()
    }

    /// For a pool with lanes: records that the worker may keep demands of this one, and how many.
    #[inline(always)]
    pub fn note_kept(&self) {
        let mut lanes = self.local.kept.get();
        lanes.insert(self.lane);
        self.local.kept.set(lanes);
        let queued = self.own.queue.capacity() - self.own.queue.spare_capacity();
        self.visible.counts.high_water.raise_to((queued + usize::from(self.has_handed())) as u64);
    }
}
