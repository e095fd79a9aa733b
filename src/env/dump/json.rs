//! A dump as JSON.

use std::fmt;

use nojson::{DisplayJson, JsonFormatter, JsonObjectFormatter, array, object};

use super::model::{AgentEntry, Call, Dump, Suspension, Wait};
use crate::mbox::Subject;
use crate::sync::running::{Awaited, Work};

impl Dump {
    pub fn to_json(&self) -> String {
        let chain = |(chain, waiting): &(Subject, u64), out: &mut JsonObjectFormatter| {
            identify(chain, out)?;
            out.member("waiting", waiting)
        };
        let chains = self.chains.iter().map(|entry| object(move |out| chain(entry, out)));
        let cycles = self.cycles.iter().map(|cycle| array(|out| out.elements(cycle.iter().map(subject))));
        let dump = object(|out| {
            out.member("agent_count", self.agent_count)?;
            out.member("cycles", array(|out| out.elements(cycles.clone())))?;
            out.member("agents", &self.agents)?;
            out.member("mchains", array(|out| out.elements(chains.clone())))
        });
        dump.to_string()
    }
}

/// The id is text, as JavaScript's numbers do not hold every address.
fn identify(subject: &Subject, out: &mut JsonObjectFormatter) -> fmt::Result {
    out.member("id", nojson::json(|out| out.string(format_args!("{:#x}", subject.id))))?;
    out.member("name", &subject.name)
}

fn subject(subject: &Subject) -> impl DisplayJson {
    object(|out| {
        out.member("kind", subject.kind)?;
        identify(subject, out)
    })
}

impl DisplayJson for AgentEntry {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        out.object(|out| {
            identify(&self.agent, out)?;
            out.member("coop", &self.coop.name)?;
            out.member("dispatcher", &self.dispatcher)?;
            out.member("state", &self.state)?;
            out.member("stopping", self.is_stopping)?;
            out.member("in_cycle", self.is_in_cycle)?;
            out.member("waiting", self.waiting)?;
            let deferred = self.deferred.iter().map(|(ty, count)| {
                object(move |out| {
                    out.member("type", ty)?;
                    out.member("count", count)
                })
            });
            out.member("deferred", array(|out| out.elements(deferred.clone())))?;
            out.member("running", &self.running)?;
            out.member("suspended", &self.suspended)
        })
    }
}

impl DisplayJson for Call {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        let callback = match self.work {
            Work::Start => "start",
            Work::Finish => "finish",
            Work::Blocking => "blocking",
            Work::Exclusive | Work::Shared if self.ty.is_some() => "handler",
            Work::Exclusive | Work::Shared => "other",
        };
        out.object(|out| {
            out.member("callback", callback)?;
            out.member("type", self.ty.map(|ty| ty.to_string_lossy()))?;
            out.member("duration_ns", self.duration)?;
            out.member("thread_id", self.thread_id)?;
            out.member("thread_name", &self.thread_name)?;
            out.member("waits_for", &self.wait)
        })
    }
}

impl DisplayJson for Suspension {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        out.object(|out| {
            out.member("keeps_turn", self.keeps_turn)?;
            out.member("type", self.ty.map(|ty| ty.to_string_lossy()))?;
            out.member("duration_ns", self.duration)?;
            out.member("waits_for", &self.wait)
        })
    }
}

impl DisplayJson for Wait {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        let what = match self.what {
            Awaited::Reply => "reply",
            Awaited::Room => "room",
            Awaited::Message => "message",
            Awaited::Select => "select",
            Awaited::Time => "time",
            Awaited::CoopEnd => "coop_end",
            Awaited::EnvEnd => "env_end",
            Awaited::Descriptor => "descriptor",
            Awaited::Blocking => "blocking",
            Awaited::Task => "task",
        };
        out.object(|out| {
            out.member("what", what)?;
            out.member("type", self.ty.map(|ty| ty.to_string_lossy()))?;
            out.member("descriptor", self.descriptor)?;
            out.member("target", self.target.as_ref().map(subject))
        })
    }
}
