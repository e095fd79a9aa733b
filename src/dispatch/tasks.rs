//! The housekeeper's waiting tasks, in a queue for each few of the threads that bring them.
//!
//! Invariant: a queue's bit in `ready` is set while it has a task, and changes only under its `incoming` lock.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, Counter, Mutex, SeqCst, Sharded, SpinLock};
use crate::sys::cache;

/// An empty queue keeps room for at most this many.
const KEPT_CAPACITY: usize = 1024;

/// It is shared, so that an object can be its own task with no allocation.
pub trait Task: Send + Sync {
    fn run(self: Arc<Self>);

    /// It is next, and has itself been fetched into the cache. It must not wait for a lock.
    fn prefetch_parts(&self) {}
}

struct Call<F>(Mutex<F>);

impl<F: FnOnce() + Send> Task for Call<F> {
    fn run(self: Arc<Self>) {
        Arc::into_inner(self).expect("a call is queued once").0.into_inner()();
    }
}

pub fn task(body: impl FnOnce() + Send + 'static) -> Arc<dyn Task> {
    Arc::new(Call(Mutex::new(body)))
}

type List = VecDeque<Arc<dyn Task>>;

/// Its two ends meet once for each batch. `outgoing` is locked first.
#[derive(Default)]
struct Queue {
    incoming: CachePadded<SpinLock<List>>,
    outgoing: SpinLock<List>,
    taken: Counter,
}

#[derive(Default)]
pub struct Tasks {
    queues: Sharded<Queue>,
    /// SeqCst: pairs with the housekeeper's other flags.
    ready: AtomicU64,
}

impl Tasks {
    pub fn push(&self, task: Arc<dyn Task>) {
        let index = self.queues.local();
        let mut incoming = self.queues[index].incoming.lock();
        incoming.push_back(task);
        if self.ready.load(SeqCst) & 1 << index == 0 {
            self.ready.fetch_or(1 << index, SeqCst);
        }
    }

    /// Takes tasks until none is left: a batch from one queue, and then from the next.
    pub fn drain(&self) -> impl Iterator<Item = Arc<dyn Task>> {
        let mut from = self.queues.local() as u32;
        std::iter::from_fn(move || {
            loop {
                let ready = self.ready.load(SeqCst);
                if ready == 0 {
                    return None;
                }
                let index = (from + ready.rotate_right(from).trailing_zeros()) % u64::BITS;
                let (task, ends_batch) = self.pop(index as usize);
                from = index + u32::from(ends_batch);
                if task.is_some() {
                    return task;
                }
            }
        })
    }

    /// Also returns whether that was the last of its batch.
    fn pop(&self, index: usize) -> (Option<Arc<dyn Task>>, bool) {
        let queue = &self.queues[index];
        let mut outgoing = queue.outgoing.lock();
        let mut task = outgoing.pop_front();
        let ends_batch = outgoing.is_empty();
        if ends_batch {
            outgoing.shrink_to(KEPT_CAPACITY);
            let mut incoming = queue.incoming.lock();
            std::mem::swap(&mut *outgoing, &mut *incoming);
            task = task.or_else(|| outgoing.pop_front());
            if outgoing.is_empty() {
                outgoing.shrink_to(KEPT_CAPACITY);
                self.ready.fetch_and(!(1 << index), SeqCst);
            }
        }
        if let Some(later) = outgoing.get(1) {
            cache::prefetch_counted(Arc::as_ptr(later), size_of_val(&**later));
        }
        if let Some(next) = outgoing.front() {
            next.prefetch_parts();
        }
        queue.taken.set(queue.taken.get() + u64::from(task.is_some()));
        (task, ends_batch)
    }

    pub fn is_empty(&self) -> bool {
        self.ready_queues() == 0
    }

    pub fn ready_queues(&self) -> usize {
        self.ready.load(SeqCst).count_ones() as usize
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(|queue| queue.outgoing.lock().len() + queue.incoming.lock().len()).sum()
    }

    /// How many have been taken so far.
    pub fn taken(&self) -> u64 {
        self.queues.iter().map(|queue| queue.taken.get()).sum()
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use std::sync::Arc;

    use super::{Tasks, task};
    use crate::sync::Mutex;

    #[test]
    fn each_thread_s_tasks_come_out_once_and_in_order() {
        let (tasks, seen) = (Tasks::default(), Arc::new(Mutex::new([0; 3])));
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let (tasks, seen) = (&tasks, &seen);
                scope.spawn(move || {
                    for (number, seen) in (0..20_000).map(|number| (number, seen.clone())) {
                        tasks.push(task(move || {
                            assert_eq!(std::mem::replace(&mut seen.lock()[thread], number + 1), number);
                        }));
                    }
                });
            }
            while tasks.taken() < 60_000 {
                tasks.drain().for_each(|task| task.run());
            }
        });
        assert_eq!((*seen.lock(), tasks.is_empty(), tasks.len()), ([20_000; 3], true, 0));
    }
}
