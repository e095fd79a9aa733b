//! The bounded store of a timeline: chunks of events, and the names that they refer to by number.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};

use super::event::{CHUNK_LEN, Chunk, Thread};

/// Relaxed: only uniqueness matters.
static NEXT_POSITION: AtomicU64 = AtomicU64::new(1);

/// A reading of a timeline's clock, and of the environment's at the same moment.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub ticks: u64,
    pub nanoseconds: u64,
}

#[derive(Clone, Default)]
pub struct Ring {
    pub began: Reading,
    most_chunks: usize,
    /// Oldest first.
    full: VecDeque<Arc<Chunk>>,
    /// Those that threads are filling, by position.
    open: HashMap<u64, Arc<Chunk>>,
    /// No event after this time has been lost.
    pub horizon: u64,
    pub names: HashMap<u64, Arc<str>>,
    last_name: u64,
    /// Events that are recorded from now on use no name below this.
    pub first_valid_name: u64,
    names_at_last_sweep: usize,
}

impl Ring {
    /// An empty ring to replace this one.
    pub fn successor(&self, capacity: usize, began: Reading) -> Ring {
        let (last_name, first_valid_name) = (self.last_name, self.last_name + 1);
        let (most_chunks, horizon) = (capacity.div_ceil(CHUNK_LEN), began.ticks);
        Ring { began, most_chunks, horizon, last_name, first_valid_name, ..Ring::default() }
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.full.iter().chain(self.open.values()).map(|chunk| &**chunk)
    }

    /// Takes a chunk back from its thread. Returns the oldest one if that makes too many.
    pub fn retire(&mut self, position: u64) -> Option<Arc<Chunk>> {
        self.full.extend(self.open.remove(&position));
        if self.full.len() <= self.most_chunks {
            return None;
        }
        let oldest = self.full.pop_front()?;
        self.horizon = self.horizon.max(oldest.events().next_back().map_or(0, |event| event.time.max(event.end)));
        Some(oldest)
    }

    /// Gives a thread an empty chunk, which is `spare` unless somebody is reading that.
    pub fn open(&mut self, thread: &Arc<Thread>, spare: Option<Arc<Chunk>>) -> Arc<Chunk> {
        let position = NEXT_POSITION.fetch_add(CHUNK_LEN as u64, Relaxed);
        let reused = spare.and_then(|mut chunk| {
            Arc::get_mut(&mut chunk)?.reuse(thread, position);
            Some(chunk)
        });
        let chunk = reused.unwrap_or_else(|| Arc::new(Chunk::new(thread.clone(), position)));
        self.open.insert(position, chunk.clone());
        chunk
    }

    pub fn add_name(&mut self, text: &str) -> u64 {
        if self.names.len() >= 2 * self.names_at_last_sweep + (self.most_chunks * CHUNK_LEN).max(1024) {
            self.sweep_names();
        }
        self.last_name += 1;
        self.names.insert(self.last_name, text.into());
        self.last_name
    }

    /// Keeps the names that events use, and those that a thread may be about to use. Live objects then get new numbers.
    fn sweep_names(&mut self) {
        let used: HashSet<_> = self.chunks().flat_map(Chunk::events).flat_map(|event| event.names()).collect();
        let first_valid = std::mem::replace(&mut self.first_valid_name, self.last_name + 1);
        self.names.retain(|number, _| *number >= first_valid || used.contains(number));
        self.names_at_last_sweep = used.len().max(self.names.len() / 2);
    }
}
