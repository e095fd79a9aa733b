//! Work that must not run inside a handler: ending coops, joining threads, destroying dispatchers.
//!
//! Invariant: tasks run one at a time and in order, each exactly once. After `close` they run on the spot.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::threads::{Retired, Threads};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::{AtomicBool, Event, Mutex, SeqCst, Wait, context, wait};
use crate::sys::clock::Deadline;

pub type Task = Box<dyn FnOnce() + Send>;

pub struct Housekeeper {
    env: Arc<EnvShared>,
    /// `None` once closed.
    sender: Mutex<Option<Sender<Task>>>,
    tasks: Receiver<Task>,
    /// SeqCst: pairs with the fence in `Event::listen`.
    is_running: AtomicBool,
    pub has_news: Event,
    threads: Arc<Threads>,
}

impl Housekeeper {
    pub fn new(env: &Arc<EnvShared>) -> Arc<Housekeeper> {
        let (sender, tasks) = crossbeam_channel::unbounded();
        Arc::new(Housekeeper {
            env: env.clone(),
            sender: Mutex::new(Some(sender)),
            tasks,
            is_running: AtomicBool::new(false),
            has_news: Event::default(),
            threads: Threads::named(env, c"shunt-env"),
        })
    }

    pub fn start(self: &Arc<Self>) -> Result {
        let keeper = self.clone();
        self.threads.spawn(move |_| {
            while keeper.sender.lock().is_some() {
                let _ = wait([&keeper.has_news], Wait::until(Deadline::NEVER), || keeper.is_ready().then_some(()));
                keeper.poll();
            }
            Retired::default()
        })
    }

    pub fn defer(&self, task: Task) {
        let sender = self.sender.lock();
        let Some(open) = &*sender else {
            drop(sender);
            return task();
        };
        open.send(task).expect("the receiver is a field beside the sender");
        drop(sender);
        self.has_news.notify_all();
    }

    /// Whether `poll` would run something.
    pub fn is_ready(&self) -> bool {
        !self.is_running.load(SeqCst) && !self.tasks.is_empty()
    }

    /// Runs the waiting tasks, unless another thread is at it already. Returns whether it did.
    pub fn poll(&self) -> bool {
        if self.tasks.is_empty() || self.is_running.swap(true, SeqCst) {
            return false;
        }
        self.run_waiting();
        self.is_running.store(false, SeqCst);
        self.has_news.notify_all();
        true
    }

    fn run_waiting(&self) {
        context::enter(&*self.env, || {
            for task in self.tasks.try_iter() {
                self.env.survive("housekeeping", task);
            }
        });
    }

    /// For the last task.
    pub fn close(&self) {
        self.sender.lock().take();
        self.run_waiting();
    }

    /// Waits for the thread, once closed. Every caller waits.
    pub fn join(&self) {
        self.threads.join();
    }
}
