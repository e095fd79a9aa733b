//! A dump as text. Names are quoted and escaped, so none can forge a line.

use std::fmt::{self, Display, Formatter};

use super::model::{AgentEntry, Call, Dump, Suspension, Wait};
use crate::sync::running::{Awaited, Work};
use crate::sys::clock::{MILLISECOND, SECOND};

impl Display for Dump {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{} of {} agents are busy, suspended or have a backlog", self.agents.len(), self.agent_count)?;
        for cycle in &self.cycles {
            out.write_str("cycle: ")?;
            cycle.iter().try_for_each(|agent| write!(out, "{agent} -> "))?;
            cycle.first().map_or(Ok(()), |first| writeln!(out, "{first}"))?;
        }
        for entry in &self.agents {
            writeln!(out, "{entry}")?;
            entry.running.iter().try_for_each(|call| writeln!(out, "  {call}"))?;
            entry.suspended.iter().try_for_each(|suspension| writeln!(out, "  {suspension}"))?;
        }
        self.chains.iter().try_for_each(|(chain, waiting)| writeln!(out, "{chain}: {waiting} waiting"))
    }
}

impl Display for AgentEntry {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{} of {}", self.agent, self.coop)?;
        if !self.dispatcher.is_empty() {
            write!(out, " on dispatcher {:?}", self.dispatcher)?;
        }
        if let Some(state) = &self.state {
            write!(out, " in state {state:?}")?;
        }
        write!(out, ": {}{} waiting", if self.is_stopping { "stopping, " } else { "" }, self.waiting)?;
        for (at, (ty, count)) in self.deferred.iter().enumerate() {
            write!(out, "{} {count} {ty:?}", if at == 0 { ", of which deferred:" } else { "," })?;
        }
        Ok(())
    }
}

impl Display for Call {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (self.work, self.ty) {
            (Work::Start, _) => out.write_str("in its start")?,
            (Work::Finish, _) => out.write_str("in its finish")?,
            (Work::Blocking, _) => out.write_str("in a blocking function")?,
            (_, Some(ty)) => write!(out, "in its handler of {:?}", ty.to_string_lossy())?,
            (_, None) => out.write_str("in a callback")?,
        }
        write!(out, " for {} on thread {}", Span(self.duration), self.thread_id)?;
        if !self.thread_name.is_empty() {
            write!(out, " {:?}", self.thread_name)?;
        }
        self.wait.as_ref().map_or(Ok(()), |wait| write!(out, ", waiting for {wait}"))
    }
}

impl Display for Suspension {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (self.keeps_turn, self.ty) {
            (true, Some(ty)) => write!(out, "suspended in its handler of {:?}", ty.to_string_lossy())?,
            (true, None) => out.write_str("suspended in a callback")?,
            (false, _) => out.write_str("suspended in a task")?,
        }
        write!(out, " for {}, waiting for {}", Span(self.duration), self.wait)
    }
}

impl Display for Wait {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (what, before_type, before_target) = match self.what {
            Awaited::Reply => ("a reply", "to", "from"),
            Awaited::Room => ("room", "for", "in"),
            Awaited::Message => ("a message", "of", "from"),
            Awaited::Select => ("a select", "of", "on"),
            Awaited::Time => ("the time", "", ""),
            Awaited::CoopEnd if self.target.is_some() => ("the end", "", "of"),
            Awaited::CoopEnd => ("the end of a coop", "", ""),
            Awaited::EnvEnd => ("the end of an environment", "", ""),
            Awaited::Descriptor => return write!(out, "descriptor {}", self.descriptor.unwrap_or_default()),
            Awaited::Blocking => ("a blocking function", "", ""),
            Awaited::Task => ("the end of a task", "", "of"),
        };
        out.write_str(what)?;
        if let Some(ty) = self.ty {
            write!(out, " {before_type} {:?}", ty.to_string_lossy())?;
        }
        self.target.as_ref().map_or(Ok(()), |target| write!(out, " {before_target} {target}"))
    }
}

/// Nanoseconds, to the precision that a dump has.
pub struct Span(pub u64);

impl Display for Span {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        if self.0 < SECOND {
            write!(out, "{} ms", self.0 / MILLISECOND)
        } else {
            write!(out, "{:.1} s", self.0 as f64 / SECOND as f64)
        }
    }
}
