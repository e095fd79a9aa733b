//! One value for each few threads, each on cache lines of its own.

use crossbeam_utils::CachePadded;

use super::context;
use crate::sys::thread::processors;

/// A set of shards fits in one word.
pub(super) const MOST_SHARDS: usize = u64::BITS as usize;

pub struct Sharded<T>(Box<[CachePadded<T>]>);

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        let count = (4 * processors()).next_power_of_two().min(MOST_SHARDS);
        Sharded((0..count).map(|_| CachePadded::default()).collect())
    }
}

impl<T> Sharded<T> {
    /// The index of the calling thread's shard.
    pub fn local(&self) -> usize {
        context::thread_number() & (self.0.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|shard| &**shard)
    }
}

impl<T> std::ops::Index<usize> for Sharded<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index]
    }
}
