//! The dispatchers of one environment: makes them, runs those that are the waiting thread's, and ends them.

use std::ffi::CString;
use std::sync::Arc;

use super::blocking::BlockingPool;
use super::custom::{Custom, PushFn, Table};
use super::dispatcher::{Dispatcher, DispatcherList, Engine, Entry};
use super::host::Host;
use super::housekeeper::Housekeeper;
use super::options::{Kind, Options};
use super::placement::Placement;
use super::pool::Pool;
use super::simulated::{self, Shortcut, SimulatedPlacement};
use super::tasks::Task;
use super::worker::poll_host;
use crate::error::{Result, Status, at_most};
use crate::metrics::{EnvShared, MAX_NAME, Metrics, Owner};
use crate::sync::context::{self, Context, address_of};
use crate::sync::{Latch, Mutex, OnStop, Wait, wait};
use crate::sys::clock::Deadline;

pub struct Dispatchers {
    env: Arc<EnvShared>,
    list: Arc<Mutex<DispatcherList>>,
    /// Locked before the list.
    default: Mutex<Option<Arc<Dispatcher>>>,
    housekeeper: Arc<Housekeeper>,
    pub blocking: Arc<BlockingPool>,
    /// Only in virtual time.
    shortcut: Option<Arc<Shortcut>>,
}

/// The active group with this name, if it lives. Fails once the environment has ended.
fn find_group(list: &DispatcherList, name: Option<&CString>) -> Result<Option<Arc<Dispatcher>>> {
    if list.is_closed {
        return Err(Status::Closed.because("the environment has ended"));
    }
    let Some(&key) = name.and_then(|name| list.groups.get(name)) else { return Ok(None) };
    Ok(list.entries[key].dispatcher.upgrade())
}

impl Dispatchers {
    /// Starts the housekeeping thread, unless time is virtual.
    pub fn new(env: &Arc<EnvShared>, max_blocking_threads: usize) -> Result<Dispatchers> {
        let housekeeper = Housekeeper::new(env);
        let blocking = BlockingPool::new(env, &housekeeper, max_blocking_threads)?;
        let shortcut = env.simulation.as_ref().map(|simulation| Shortcut::new(env, simulation));
        if shortcut.is_none() {
            housekeeper.add_thread()?;
        }
        Ok(Dispatchers {
            env: env.clone(),
            list: Arc::default(),
            default: Mutex::default(),
            housekeeper,
            blocking,
            shortcut,
        })
    }

    pub fn create(&self, kind: Kind, options: Options) -> Result<Arc<Dispatcher>> {
        let options = options.settle(kind)?;
        let (name, coop_fifo, fifo) = (options.name.clone(), options.coop_fifo, options.fifo);
        let group = (kind == Kind::ActiveGroup && !name.is_empty()).then(|| name.clone());
        if let Some(existing) = find_group(&self.list.lock(), group.as_ref())? {
            return Ok(existing);
        }
        // On a single worker the mailbox keeps thread-safe messages too, and so agents take turns.
        let parallel = kind == Kind::Pool && (options.max_threads > 1 || !options.lanes.is_empty());
        self.housekeeper.let_catch_up();
        let placement = match &self.shortcut {
            Some(shortcut) => Placement::Simulated(SimulatedPlacement::new(shortcut, kind, &options)?),
            None => Placement::start(&self.env, kind, options)?,
        };
        let mut dispatcher = self.unlisted(name, Engine::BuiltIn(Arc::new(placement)));
        dispatcher.coop_fifo = coop_fifo;
        dispatcher.fifo = fifo;
        dispatcher.parallel = parallel;
        dispatcher.is_host = kind == Kind::Host;
        self.enlist(dispatcher, group)
    }

    pub fn create_custom(&self, name: CString, push: PushFn, table: Table) -> Result<Arc<Dispatcher>> {
        at_most("the length of a dispatcher's name", name.count_bytes(), MAX_NAME)?;
        self.enlist(self.unlisted(name.clone(), Engine::Custom(Custom::new(&self.env, name, push), table)), None)
    }

    fn unlisted(&self, name: CString, engine: Engine) -> Dispatcher {
        Dispatcher {
            env: self.env.clone(),
            metrics: Metrics::of(Owner::Dispatcher(name.clone()), CString::default(), Some(&self.env.metrics)),
            name,
            coop_fifo: false,
            fifo: false,
            parallel: true,
            is_host: false,
            engine: Some(engine),
            housekeeper: self.housekeeper.clone(),
            listed: None,
        }
    }

    /// An argument is dropped after the locals, so a dispatcher that is turned away goes after the lock.
    fn enlist(&self, mut dispatcher: Dispatcher, group: Option<CString>) -> Result<Arc<Dispatcher>> {
        let mut list = self.list.lock();
        if let Some(faster) = find_group(&list, group.as_ref())? {
            return Ok(faster);
        }
        let key = list.entries.vacant_key();
        dispatcher.listed = Some((self.list.clone(), key));
        if let Some(name) = &group {
            list.groups.insert(name.clone(), key);
        }
        if dispatcher.is_host
            && let Some(pool) = dispatcher.only_pool()
        {
            list.hosts.insert(key, pool.clone());
        }
        let (placement, dispatcher) = (dispatcher.placement().cloned(), Arc::new(dispatcher));
        list.customs += usize::from(placement.is_none());
        list.entries.insert(Entry { dispatcher: Arc::downgrade(&dispatcher), placement, group });
        Ok(dispatcher)
    }

    pub fn live(&self) -> Vec<Arc<Dispatcher>> {
        self.list.lock().entries.iter().filter_map(|(_, entry)| entry.dispatcher.upgrade()).collect()
    }

    pub fn has_custom(&self) -> bool {
        self.list.lock().customs != 0
    }

    /// One thread, started at first use.
    pub fn default_dispatcher(&self) -> Result<Arc<Dispatcher>> {
        if let Some(default) = &*self.default.lock() {
            return Ok(default.clone());
        }
        let made = self.create(Kind::OneThread, Options { name: c"default".into(), ..Options::default() })?;
        let mut default = self.default.lock();
        find_group(&self.list.lock(), None)?;
        Ok(default.get_or_insert_with(|| made.clone()).clone())
    }

    /// Runs `task` outside any handler, perhaps beside others; on the spot once shut down.
    pub fn defer(&self, task: Arc<dyn Task>) {
        self.housekeeper.defer(task);
    }

    /// Whether this thread is one of ours outside its demands: in a thread's hook, or at a task. The housekeeper may be
    /// joining it, so it cannot wait for a coop.
    pub fn holds_up_housekeeper(&self) -> bool {
        let is_ours = context::find(|scope| (address_of(scope) == address_of(&*self.env)).then_some(())).is_some();
        (is_ours || context::holds_up(&*self.housekeeper)) && Context::with(|context| context.worker.get().is_none())
    }

    /// The pools whose demands this thread runs while it waits.
    fn pools_of_this_thread(&self) -> Vec<Arc<Pool>> {
        let is_ours = |pool: &&Arc<Pool>| pool.host.as_ref().is_some_and(Host::is_on_this_thread);
        self.list.lock().hosts.values().filter(is_ours).cloned().collect()
    }

    /// Waits for `latch`, and meanwhile does what only this thread would. Returns whether it is set.
    pub fn wait_for(&self, latch: &Latch, timeout: u64) -> Result<bool> {
        if let Some(simulation) = &self.env.simulation {
            return simulated::wait_for(&self.env, simulation, latch, timeout);
        }
        let deadline = Deadline::after(timeout);
        let is_ready = |pool: &Pool| pool.host.as_ref().is_some_and(|host| !host.is_running()) && pool.has_host_work();
        while !latch.is_set() {
            // A handler that this loop runs may create another host dispatcher.
            let pools = self.pools_of_this_thread();
            let hosts = pools.iter().flat_map(|pool| &pool.host).map(|host| &host.has_news);
            let events = hosts.chain([&latch.event]);
            let has_news = || latch.is_set() || pools.iter().any(|pool| is_ready(pool));
            let how = Wait::until(deadline).interruptible(OnStop::InterruptIfStalled(&|| 0));
            if wait(events, how, || has_news().then_some(())) == Err(Status::Interrupted) {
                return Err(Status::Interrupted.into());
            }
            for pool in pools.iter().filter(|pool| is_ready(pool)) {
                poll_host(pool, || !latch.is_set() && (deadline == Deadline(0) || !deadline.has_passed()));
            }
            if deadline.has_passed() {
                break;
            }
        }
        Ok(latch.is_set())
    }

    /// For the last task, when no agent is bound. Joins every worker, even of dispatchers that still have handles.
    pub fn shut_down(&self) {
        self.list.lock().is_closed = true;
        let default = self.default.lock().take();
        let placements: Vec<_> =
            self.list.lock().entries.iter().filter_map(|(_, entry)| entry.placement.clone()).collect();
        placements.iter().for_each(|placement| placement.close());
        self.shortcut.iter().for_each(|shortcut| shortcut.close());
        drop(default);
        self.housekeeper.close();
    }

    /// Waits for the housekeeping threads, from outside and after `shut_down`.
    pub fn join(&self) {
        self.housekeeper.join();
        self.env.simulation.iter().for_each(|simulation| simulation.join());
    }
}
