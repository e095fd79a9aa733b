//! The dispatchers of one environment, and the threads that it must join before it ends.
//!
//! Invariants:
//! - A dispatcher's entry stays until its threads have been joined, so `shut_down` leaves none running.
//! - No dispatcher is dropped under the lock.

use std::ffi::CString;
use std::sync::{Arc, Weak};

use slab::Slab;

use super::chores::{Chore, Chores};
use super::custom::{Custom, Table};
use super::dispatcher::{Dispatcher, Engine};
use super::host::Host;
use super::options::{Kind, Options};
use super::placement::Placement;
use super::pool::Pool;
use super::worker::Worker;
use crate::error::{Error, Result, Status, at_most};
use crate::metrics::{EnvShared, MAX_NAME, Metrics};
use crate::sync::Mutex;
use crate::sync::{Latch, OnStop, Wait, context, wait};
use crate::sys::clock::Deadline;

struct Entry {
    dispatcher: Weak<Dispatcher>,
    placement: Option<Arc<Placement>>,
    /// The name of an active group.
    group: Option<CString>,
}

#[derive(Default)]
struct State {
    entries: Slab<Entry>,
    default: Option<Arc<Dispatcher>>,
    is_closed: bool,
}

impl State {
    fn group(&self, name: Option<&CString>) -> Option<Arc<Dispatcher>> {
        let name = name?;
        let mut named = self.entries.iter().filter(|(_, entry)| entry.group.as_ref() == Some(name));
        named.find_map(|(_, entry)| entry.dispatcher.upgrade())
    }
}

pub struct Dispatchers {
    env: Arc<EnvShared>,
    state: Mutex<State>,
    chores: Arc<Chores>,
    /// In virtual time, the one queue of all built-in dispatchers.
    virtual_pool: Option<Arc<Pool>>,
}

fn ended() -> Error {
    Status::Closed.because("the environment has ended")
}

impl Dispatchers {
    pub fn new(env: &Arc<EnvShared>) -> Arc<Dispatchers> {
        let virtual_pool = env.manual_clock.is_some().then(|| Pool::for_host(env));
        Arc::new(Dispatchers { env: env.clone(), state: Mutex::default(), chores: Chores::new(env), virtual_pool })
    }

    /// Starts the housekeeping thread, unless time is virtual.
    pub fn start(&self) -> Result {
        if self.virtual_pool.is_some() { Ok(()) } else { self.chores.start() }
    }

    pub fn create(self: &Arc<Self>, kind: Kind, options: Options) -> Result<Arc<Dispatcher>> {
        let options = options.settle(kind)?;
        let (name, coop_fifo) = (options.name.clone(), options.coop_fifo);
        let group = (kind == Kind::ActiveGroup && !name.is_empty()).then(|| name.clone());
        if let Some(existing) = self.find_group(group.as_ref())? {
            return Ok(existing);
        }
        let placement = match &self.virtual_pool {
            // The options must be as good as in real time.
            Some(pool) => Pool::new(&self.env, kind, &options).map(|_| Placement::Virtual(pool.clone()))?,
            None => Placement::start(&self.env, kind, options)?,
        };
        let mut dispatcher = self.unlisted(name, Engine::BuiltIn(Arc::new(placement)));
        dispatcher.coop_fifo = coop_fifo;
        dispatcher.parallel = kind == Kind::Pool;
        dispatcher.is_host = kind == Kind::Host;
        self.list(dispatcher, group)
    }

    pub fn create_custom(self: &Arc<Self>, name: CString, table: Table) -> Result<Arc<Dispatcher>> {
        at_most("the length of a dispatcher's name", name.count_bytes(), MAX_NAME)?;
        let table = Arc::new(table);
        self.list(self.unlisted(name, Engine::Custom(Custom::new(&self.env, &table), table)), None)
    }

    fn find_group(&self, name: Option<&CString>) -> Result<Option<Arc<Dispatcher>>> {
        let state = self.state.lock();
        if state.is_closed { Err(ended()) } else { Ok(state.group(name)) }
    }

    fn unlisted(self: &Arc<Self>, name: CString, engine: Engine) -> Dispatcher {
        Dispatcher {
            env: self.env.clone(),
            metrics: Metrics::new(CString::default(), Some(&self.env.metrics)),
            name,
            coop_fifo: false,
            parallel: true,
            is_host: false,
            engine: Some(engine),
            registry: self.clone(),
            key: None,
        }
    }

    /// An argument is dropped after the locals, so a dispatcher that is turned away goes after the lock.
    fn list(&self, mut dispatcher: Dispatcher, group: Option<CString>) -> Result<Arc<Dispatcher>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(ended());
        }
        if let Some(faster) = state.group(group.as_ref()) {
            return Ok(faster);
        }
        let placement = match &dispatcher.engine {
            Some(Engine::BuiltIn(placement)) => Some(placement.clone()),
            _ => None,
        };
        dispatcher.key = Some(state.entries.vacant_key());
        let dispatcher = Arc::new(dispatcher);
        state.entries.insert(Entry { dispatcher: Arc::downgrade(&dispatcher), placement, group });
        Ok(dispatcher)
    }

    pub(super) fn forget(&self, key: usize) {
        let _entry = self.state.lock().entries.remove(key);
    }

    pub fn live(&self) -> Vec<Arc<Dispatcher>> {
        self.state.lock().entries.iter().filter_map(|(_, entry)| entry.dispatcher.upgrade()).collect()
    }

    fn placements(&self) -> Vec<Arc<Placement>> {
        self.state.lock().entries.iter().filter_map(|(_, entry)| entry.placement.clone()).collect()
    }

    /// One thread, started at first use.
    pub fn default_dispatcher(self: &Arc<Self>) -> Result<Arc<Dispatcher>> {
        if let Some(default) = &self.state.lock().default {
            return Ok(default.clone());
        }
        let made = self.create(Kind::OneThread, Options { name: c"default".into(), ..Options::default() })?;
        let mut state = self.state.lock();
        if state.is_closed { Err(ended()) } else { Ok(state.default.get_or_insert_with(|| made.clone()).clone()) }
    }

    /// Runs `chore` after those before it, outside any handler; on the spot once shut down.
    pub fn defer(&self, chore: Chore) {
        self.chores.defer(chore);
    }

    /// Whether this thread is one of ours outside its demands: in a thread's hook, or at a chore. The housekeeper may be
    /// joining it, so it cannot wait for a coop.
    pub fn holds_up_chores(&self) -> bool {
        let is_env = |scope: &dyn context::Scope| context::address_of(scope) == context::address_of(&*self.env);
        context::find(|scope| is_env(scope).then_some(())).is_some() && !Worker::is_this_thread()
    }

    /// The pools whose demands this thread runs while it waits.
    fn pools_of_this_thread(&self) -> Vec<Arc<Pool>> {
        if let Some(pool) = &self.virtual_pool {
            return vec![pool.clone()];
        }
        let is_ours = |pool: &&Arc<Pool>| pool.host.as_ref().is_some_and(Host::is_on_this_thread);
        self.placements().iter().filter_map(|placement| placement.only_pool().filter(is_ours).cloned()).collect()
    }

    /// The chores, if they are this thread's to run.
    fn chores_of_this_thread(&self) -> Option<&Chores> {
        (self.virtual_pool.is_some() && !context::holds_up(&*self.env)).then_some(&self.chores)
    }

    /// Waits for `latch`, and meanwhile does what only this thread would. Returns whether it is set.
    pub fn wait_for(&self, latch: &Latch, deadline: Deadline) -> Result<bool> {
        let chores = self.chores_of_this_thread();
        while !latch.is_set() {
            // A handler that this loop runs may create another host dispatcher.
            let pools = self.pools_of_this_thread();
            let hosts = pools.iter().filter_map(|pool| Some((pool.host.as_ref()?, pool)));
            let lists = hosts.clone().map(|(host, _)| &host.waiters).chain(chores.map(|chores| &chores.waiters));
            let has_news = || {
                latch.is_set()
                    || hosts.clone().any(|(host, pool)| host.is_ready(pool))
                    || chores.is_some_and(Chores::is_ready)
            };
            let how = Wait::until(deadline).interruptible(OnStop::Interrupt);
            if wait(lists.chain([&latch.event]), how, || has_news().then_some(())) == Err(Status::Interrupted) {
                return Err(Status::Interrupted.into());
            }
            for (host, pool) in hosts.filter(|(host, pool)| host.is_ready(pool)) {
                host.poll(pool, || !latch.is_set() && (deadline == Deadline(0) || !deadline.has_passed()));
            }
            chores.map(Chores::poll);
            if deadline.has_passed() {
                break;
            }
        }
        Ok(latch.is_set())
    }

    /// In virtual time, runs demands and chores until none is left. Returns the number of demands.
    pub fn run_until_idle(&self) -> usize {
        let Some(pool) = &self.virtual_pool else { return 0 };
        let mut total = 0;
        loop {
            let ran = pool.host.as_ref().and_then(|host| host.poll(pool, || true)).unwrap_or(0);
            total += ran;
            if !self.chores_of_this_thread().is_some_and(Chores::poll) && ran == 0 {
                return total;
            }
        }
    }

    /// For the last chore, when no agent is bound. Joins every worker, even of dispatchers that still have handles.
    pub fn shut_down(&self) {
        let default = {
            let mut state = self.state.lock();
            state.is_closed = true;
            state.default.take()
        };
        self.placements().iter().for_each(|placement| placement.close());
        self.virtual_pool.iter().for_each(|pool| pool.close());
        drop(default);
        self.chores.close();
    }

    /// Waits for the housekeeping thread, from outside and after `shut_down`.
    pub fn join(&self) {
        self.chores.join();
    }
}
