//! Housekeeping that calls the callbacks of a host dispatcher's agents, and so belongs on the host's thread.
//!
//! Invariant: no task waits for a thread that has exited. The housekeeper takes those over.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::housekeeper::Housekeeper;
use super::tasks::Task;
use crate::sync::SpinLock;
use crate::sync::context::thread_number;
use crate::sys::fork::Generation;

#[derive(Default)]
struct State {
    /// The thread that is to run them, unless it has exited.
    thread: Option<usize>,
    waiting: VecDeque<(Arc<dyn Task>, Arc<Housekeeper>)>,
}

#[derive(Default)]
pub struct HostTasks(SpinLock<State>);

/// A thread's hold on the tasks of one dispatcher.
struct Claim {
    tasks: Weak<HostTasks>,
    thread: usize,
    generation: Generation,
}

thread_local! {
    static CLAIMS: RefCell<Vec<Claim>> = const { RefCell::new(Vec::new()) };
}

impl HostTasks {
    /// Makes them the calling thread's, until it exits or another claims them.
    pub fn claim(self: &Arc<Self>) {
        let thread = thread_number();
        let remember = |claims: &RefCell<Vec<Claim>>| {
            let (mut claims, tasks) = (claims.borrow_mut(), Arc::downgrade(self));
            claims.retain(|claim| claim.tasks.strong_count() != 0);
            if !claims.iter().any(|claim| claim.tasks.ptr_eq(&tasks)) {
                claims.push(Claim { tasks, thread, generation: Generation::current() });
            }
        };
        if CLAIMS.try_with(remember).is_ok() {
            self.0.lock().thread = Some(thread);
        }
    }

    /// The caller then tells the host's thread.
    pub fn push(&self, task: Arc<dyn Task>, housekeeper: &Arc<Housekeeper>) {
        let mut state = self.0.lock();
        if state.thread.is_some() {
            return state.waiting.push_back((task, housekeeper.clone()));
        }
        drop(state);
        housekeeper.defer(task);
    }

    pub fn pop(&self) -> Option<Arc<dyn Task>> {
        let first = self.0.lock().waiting.pop_front();
        first.map(|(task, _)| task)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().waiting.is_empty()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // After `fork`, the lock may be held by a thread that is gone.
        let Some(tasks) = self.tasks.upgrade().filter(|_| !self.generation.is_inherited()) else { return };
        let mut state = tasks.0.lock();
        if state.thread == Some(self.thread) {
            let State { waiting, .. } = std::mem::take(&mut *state);
            drop(state);
            waiting.into_iter().for_each(|(task, housekeeper)| housekeeper.defer(task));
        }
    }
}
