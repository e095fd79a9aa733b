//! Tells a durable queue when a task has not finished its work on a message.
//!
//! A handler's task works on its message until it ends. A family of tasks works on those that it has awaited until it
//! awaits the next, or ends.

use crate::agent::data::Exclusive;
use crate::agent::task_table::Task;
use crate::message::{Envelope, closed_callbacks};

impl Task {
    pub(super) fn fail_origins(&self) {
        let awaited = self.extras.iter().flat_map(|extras| &extras.origins);
        self.body.iter().filter_map(|body| body.origin()).chain(awaited).for_each(|origin| origin.fail());
    }
}

impl Exclusive<'_> {
    /// From the task up to its root, which it returns.
    fn climb(&self, mut key: u32, visit: impl Fn(&Task)) -> u32 {
        self.tasks(|table| {
            loop {
                visit(table.task(key));
                let Some((parent, _)) = table.task(key).parent else { return key };
                key = parent;
            }
        })
    }

    pub(super) fn keep_origin(&self, task: u32, message: &Envelope) {
        if let Some(origin) = message.origin() {
            let root = self.climb(task, |_| {});
            self.tasks(|table| table.task(root).extras().origins.push(origin.clone()));
        }
    }

    pub(super) fn release_origins(&self, task: u32) {
        let root = self.climb(task, |_| {});
        drop(self.tasks(|table| table.task(root).extras.as_mut().map(|extras| std::mem::take(&mut extras.origins))));
    }

    /// Runs a step. One that ends because something else has stopped is no failure, but has not done its work either.
    #[inline(always)]
    pub(super) fn noting_closed<R>(&self, task: u32, step: impl FnOnce() -> R) -> R {
        let before = cfg!(feature = "net").then(closed_callbacks);
        let result = step();
        if before.is_some_and(|before| closed_callbacks() != before) {
            self.climb(task, Task::fail_origins);
        }
        result
    }
}
