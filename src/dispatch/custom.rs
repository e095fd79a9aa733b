//! A dispatcher that the user wrote.
//!
//! Invariant: the table lives as long as its dispatcher, which a bound agent keeps. A push keeps its agent from ending,
//! so the table is never destroyed by a push, nor while one runs.

use std::ffi::CString;
use std::sync::Arc;

use crate::agent::{Agent, Demand, Executor};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::context::{self, Context, Role, address_of};

pub type PushFn = Box<dyn Fn(Demand) -> Result + Send + Sync>;
pub type BindFn = Box<dyn Fn(&Agent) -> Result + Send + Sync>;

/// Dropping it destroys the user's dispatcher.
pub struct Table {
    pub bind: Option<BindFn>,
    pub unbind: Option<BindFn>,
    #[expect(dead_code, reason = "it is only kept")]
    pub user: Arc<dyn Send + Sync>,
}

pub struct Custom {
    env: Arc<EnvShared>,
    name: CString,
    /// It owns nothing, because an agent that has ended may keep the executor for longer than the dispatcher.
    push: PushFn,
}

impl Custom {
    pub fn new(env: &Arc<EnvShared>, name: CString, push: PushFn) -> Arc<Custom> {
        Arc::new(Custom { env: env.clone(), name, push })
    }
}

impl Executor for Custom {
    fn sees_every_demand(&self) -> bool {
        true
    }

    fn push(&self, agent: &Agent, demand: Demand) {
        let push = || self.env.check_at(&self.name, "a dispatcher's push", (self.push)(demand));
        // A handler of this dispatcher keeps it alive too, and at no cost.
        let is_own_handler =
            |scope: &dyn context::Scope, role| Some(role != Role::Serving && scope.holds_up(address_of(self)));
        if Context::with(|context| context.find_frame(is_own_handler)) == Some(true) {
            push();
        } else if let Ok(keep_alive) = agent.keep_alive() {
            // Another thread may run the demand, and the agent's last one, before the callback returns.
            context::enter(&keep_alive, push);
        }
    }
}
