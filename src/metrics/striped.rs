//! A statistic that any number of threads can add to without slowing each other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;

use crate::sync::{Counter, context};

const STRIPES: usize = 64;

/// It is one word until two threads first collide on it, and from then on each adds on a cache line of its own. It
/// orders nothing, so every access is relaxed.
#[derive(Default)]
pub struct StripedCounter {
    base: AtomicU64,
    stripes: OnceBox<[CachePadded<Counter>; STRIPES]>,
}

impl StripedCounter {
    pub fn add(&self, amount: u64) {
        if self.stripes.get().is_none() {
            let seen = self.base.load(Relaxed);
            if self.base.compare_exchange(seen, seen + amount, Relaxed, Relaxed).is_ok() {
                return;
            }
        }
        let stripes = self.stripes.get_or_init(|| Box::new(std::array::from_fn(|_| CachePadded::default())));
        stripes[context::thread_number() % STRIPES].add(amount);
    }

    pub fn get(&self) -> u64 {
        self.base.load(Relaxed) + self.stripes.get().into_iter().flatten().map(|stripe| stripe.get()).sum::<u64>()
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    #[test]
    fn no_addition_is_lost() {
        let counter = super::StripedCounter::default();
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..200_000).for_each(|_| counter.add(3)))))
        });
        assert_eq!(counter.get(), 4 * 200_000 * 3);
    }
}
