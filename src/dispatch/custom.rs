//! A dispatcher that the user wrote.
//!
//! Invariant: the table lives as long as its dispatcher, which a bound agent keeps. The executor may live longer, so it
//! reaches the table only while an agent is held bound: by a pin, or by a handler of it that this thread is in.

use std::sync::{Arc, Weak};

use crate::agent::{Agent, Demand, Executor};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::context;

pub type PushFn = Box<dyn Fn(Demand) -> Result + Send + Sync>;
pub type BindFn = Box<dyn Fn(&Agent) -> Result + Send + Sync>;

/// Dropping it destroys the user's dispatcher.
pub struct Table {
    pub push: PushFn,
    pub bind: Option<BindFn>,
    pub unbind: Option<BindFn>,
}

pub struct Custom {
    env: Arc<EnvShared>,
    table: Weak<Table>,
}

impl Custom {
    pub fn new(env: &Arc<EnvShared>, table: &Arc<Table>) -> Arc<Custom> {
        Arc::new(Custom { env: env.clone(), table: Arc::downgrade(table) })
    }
}

impl Executor for Custom {
    fn sees_every_demand(&self) -> bool {
        true
    }

    fn push(&self, demand: Demand) {
        // Another thread may run the demand, and the agent's last one, before the callback returns.
        let is_held = Agent::is_in_handler_of(self);
        let Some(_pin) = (if is_held { Some(None) } else { demand.agent().pin().map(Some) }) else { return };
        // SAFETY: the module's invariant. Upgrading would cost two atomic writes to a line that all senders share.
        let table = unsafe { &*self.table.as_ptr() };
        let push = |demand| self.env.check("a dispatcher's push", (table.push)(demand));
        if is_held {
            return push(demand);
        }
        // SAFETY: the pin keeps the agent, also once the demand is gone.
        let agent = unsafe { &*std::ptr::from_ref(demand.agent()) };
        // The agent cannot end meanwhile, so a wait for that must be refused.
        context::enter(agent, || push(demand));
    }
}
