//! A heap by time of which any entry can be removed, so that it can be swept a part at a time.
//!
//! Invariant: no entry comes before its parent. Equal times keep the order in which they were added.

use crate::sys::blocks;

/// Four children make the heap half as deep as two, and lie side by side in memory.
const ARITY: usize = 4;

struct Entry<T> {
    due: u64,
    number: u64,
    item: T,
}

pub struct Schedule<T> {
    heap: Vec<Entry<T>>,
    added: u64,
    /// The entries below this index are yet to be swept.
    unswept: usize,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Schedule { heap: Vec::new(), added: 0, unswept: 0 }
    }
}

impl<T> Schedule<T> {
    pub fn len(&self) -> usize {
        self.heap.len()
    }

    /// Returns false if there is no memory for another entry.
    #[inline(always)]
    pub fn make_room(&mut self) -> bool {
        self.heap.try_reserve(1).is_ok()
    }

    #[inline(always)]
    pub fn add(&mut self, due: u64, item: T) {
        self.added += 1;
        self.heap.extend([Entry { due, number: self.added, item }]);
        self.sift_up(self.heap.len() - 1);
    }

    pub fn first(&self) -> Option<(u64, &T)> {
        self.heap.first().map(|entry| (entry.due, &entry.item))
    }

    /// Takes the first item, with its time, if that is `latest` or earlier.
    pub fn take_due(&mut self, latest: u64) -> Option<(u64, T)> {
        let due = self.heap.first()?.due;
        (due <= latest).then(|| (due, self.remove(0)))
    }

    pub fn start_sweep(&mut self) {
        self.unswept = self.heap.len();
    }

    pub fn is_sweeping(&self) -> bool {
        self.unswept != 0
    }

    /// Takes that many steps of the sweep. It goes backwards, because removing an entry is cheapest near the end.
    pub fn sweep(&mut self, steps: usize, is_garbage: impl Fn(&T) -> bool, mut dispose: impl FnMut(T)) {
        for _ in 0..steps {
            self.unswept = self.unswept.min(self.heap.len());
            let Some(index) = self.unswept.checked_sub(1) else { return };
            if is_garbage(&self.heap[index].item) {
                // The next step looks here again: an unswept parent may have moved down.
                dispose(self.remove(index));
            } else {
                self.unswept = index;
            }
        }
    }

    /// Gives back the room of a burst.
    pub fn shrink(&mut self) {
        if let Some(capacity) = blocks::shrunk_capacity(self.heap.len(), self.heap.capacity()) {
            self.heap.shrink_to(capacity);
        }
    }

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.heap.into_iter().map(|entry| entry.item)
    }

    fn remove(&mut self, index: usize) -> T {
        let removed = self.heap.swap_remove(index);
        if index < self.heap.len() {
            self.sift_up(index);
            self.sift_down(index);
        }
        removed.item
    }

    #[inline(always)]
    fn precedes(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.heap[one], &self.heap[other]);
        (one.due, one.number) < (other.due, other.number)
    }

    #[inline(always)]
    fn sift_up(&mut self, mut index: usize) {
        while index != 0 && self.precedes(index, (index - 1) / ARITY) {
            self.heap.swap(index, (index - 1) / ARITY);
            index = (index - 1) / ARITY;
        }
    }

    fn sift_down(&mut self, mut index: usize) {
        while ARITY * index + 1 < self.heap.len() {
            let mut child = ARITY * index + 1;
            for sibling in child + 1..self.heap.len().min(child + ARITY) {
                if self.precedes(sibling, child) {
                    child = sibling;
                }
            }
            if !self.precedes(child, index) {
                return;
            }
            self.heap.swap(index, child);
            index = child;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Schedule;

    #[test]
    fn agrees_with_an_ordered_set_through_partial_sweeps() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut schedule, mut live, mut garbage) = (Schedule::default(), BTreeSet::new(), BTreeSet::new());
            for id in 0..1000 {
                let time = random.u64(..50);
                match random.u8(..10) {
                    0..5 => {
                        schedule.add(time, id);
                        live.insert((time, id));
                    }
                    5..7 => garbage
                        .extend(live.range((time, 0)..).next().copied().and_then(|it| live.take(&it)).map(|it| it.1)),
                    7 if schedule.is_sweeping() => schedule.sweep(random.usize(..20), |id| garbage.contains(id), drop),
                    7 => schedule.start_sweep(),
                    _ => {
                        let taken =
                            std::iter::from_fn(|| schedule.take_due(time)).find(|(_, id)| !garbage.contains(id));
                        let expected =
                            if live.first().is_some_and(|it| it.0 <= time) { live.pop_first() } else { None };
                        assert_eq!(taken, expected, "seed {seed}");
                    }
                }
            }
            schedule.start_sweep();
            schedule.sweep(usize::MAX, |id| garbage.contains(id), drop);
            assert_eq!(schedule.len(), live.len(), "seed {seed}: a whole sweep leaves no garbage");
            assert!(std::iter::from_fn(|| schedule.take_due(u64::MAX)).eq(live), "seed {seed}");
        }
    }
}
