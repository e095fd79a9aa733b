//! Seeded random programs against a plain queue.

use std::collections::VecDeque;
use std::sync::Arc;

use super::growth::{HOME_LEN, SMALL_LEN};
use super::{Exit, Item, Queue, UNBOUNDED};
use crate::error::Status;

/// A number, and a share by which leaks and double drops show.
type Number = Option<(u64, Arc<()>)>;

impl Item for Number {
    type Tag = u64;

    fn tag(&self) -> u64 {
        self.as_ref().unwrap().0
    }

    fn transfer(&mut self, place: &mut Number) {
        *place = self.take();
    }
}

/// One thread plays them all. A preempted one is a callback of the queue that takes further steps.
struct Run<'a> {
    queue: &'a Queue<Number>,
    random: fastrand::Rng,
    share: Arc<()>,
    model: VecDeque<u64>,
    made: u64,
    handled: u64,
    is_closed: bool,
    /// How many in a hundred steps write.
    bias: u32,
}

impl Run<'_> {
    fn step(&mut self) {
        match self.random.u32(..100) {
            roll if roll < self.bias => self.write(),
            _ => self.read(true),
        }
        let queue = self.queue;
        assert_eq!((queue.len(), queue.handled()), (self.model.len() as u64, self.handled));
        assert_eq!(queue.peek(), self.model.front().copied());
        assert_eq!(queue.has_room(), queue.len() < queue.capacity());
        assert!((queue.len()..=queue.capacity()).contains(&queue.high_water()));
    }

    fn write(&mut self) {
        let (queue, wanted) = (self.queue, self.random.u64(1..12));
        let is_full = self.model.len() as u64 == queue.capacity();
        let (mut surplus, mut made, mut is_overtaken) = (None, 0, false);
        let outcome = queue.push_many(wanted, &mut surplus, |place| {
            if self.random.u32(..60) == 0 {
                // A reader drains the queue, and passes this writer.
                while queue.has_item() {
                    self.read(false);
                }
                assert!(self.model.is_empty());
                is_overtaken = true;
                (0..self.random.u32(..4)).for_each(|_| self.step());
            }
            self.made += 1;
            made += 1;
            *place = Some((self.made, self.share.clone()));
            if !is_overtaken {
                self.model.push_back(self.made);
            }
        });
        match outcome {
            Err(status) if self.is_closed => assert_eq!(status, Status::Closed),
            Err(status) => assert!(status == Status::Full && is_full),
            Ok(pushed) => {
                assert!(!self.is_closed && !is_full && (1..=wanted).contains(&made));
                assert_eq!((pushed.count, surplus.is_some()), (made - u64::from(is_overtaken), is_overtaken));
            }
        }
    }

    fn read(&mut self, may_be_preempted: bool) {
        let (queue, most, was_empty) = (self.queue, self.random.u64(1..12), self.model.is_empty());
        let exit_for = |number: u64| if number.is_multiple_of(7) { Exit::SetAside } else { Exit::Handled };
        let (head, mut claimed) = (queue.head(), None);
        let consume = |item: Number, exit| {
            let claimed = claimed.get_or_insert_with(|| {
                let count = queue.head() - head;
                self.handled += if exit == Exit::Handled { count } else { 0 };
                self.model.drain(..count as usize).collect::<VecDeque<_>>()
            });
            assert_eq!((Some(item.tag()), exit), (claimed.pop_front(), exit_for(item.tag())));
            if may_be_preempted && self.random.u32(..60) == 0 {
                // Writers may come round to the cells that this reader has yet to empty.
                (0..self.random.u32(..6)).for_each(|_| self.step());
            }
        };
        let count = queue.pop(most, &mut (|number| Some(exit_for(number)), consume));
        assert!(count <= most && (count == 0) == was_empty && claimed.is_none_or(|rest| rest.is_empty()));
    }
}

#[test]
fn a_queue_agrees_with_a_plain_one() {
    for seed in 0..120 {
        println!("seed {seed}");
        let (mut random, share) = (fastrand::Rng::with_seed(seed), Arc::new(()));
        let capacity = [1, 2, 5, 8, 300, UNBOUNDED][seed as usize % 6];
        let queue = Queue::new(capacity, capacity != UNBOUNDED && random.bool()).unwrap();
        let (model, made, handled, is_closed, bias) = Default::default();
        let mut run = Run { queue: &queue, random, share: share.clone(), model, made, handled, is_closed, bias };
        for bias in [50, 90, 10, 60, 40, 30, 30, 70] {
            run.bias = bias;
            (0..200).for_each(|_| run.step());
        }
        assert!(queue.close() && !queue.close());
        run.is_closed = true;
        (0..seed % 10).for_each(|_| run.step());
        drop(run);
        drop(queue);
        assert_eq!(Arc::strong_count(&share), 1);
    }
}

#[test]
fn a_growing_queue_gives_its_slots_back_as_it_is_read() {
    for (left, kept) in [(0, HOME_LEN), (10, SMALL_LEN)] {
        let queue = Queue::<Number>::new(UNBOUNDED, false).unwrap();
        let slots = || queue.spans.as_ref().unwrap().load().iter().map(|span| queue.ring_of(span).len()).sum::<u64>();
        let push = || assert_eq!(queue.push(&mut Some((0, Arc::default()))).unwrap().count, 1);
        let pop = || assert_eq!(queue.pop(1, &mut (|_| Some(Exit::Handled), |_, _| {})), 1);
        (0..20_000).for_each(|_| push());
        assert!((20_000..80_000).contains(&slots()));
        (left..20_000).for_each(|_| pop());
        assert!(slots() <= SMALL_LEN || left != 0);
        for _ in 0..3000 {
            push();
            pop();
        }
        assert_eq!(slots(), kept);
    }
}
