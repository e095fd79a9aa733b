//! Runs or discards one job. The gate has already made that safe.

use smallvec::SmallVec;

use super::behaviour::Lifecycle;
use super::code::{Code, Kind};
use super::data::{
    AWAITS_MESSAGES, Access, Agent, DISCARDING, Exclusive, HAS_BATCHES, HAS_STATES, HAS_TASKS, HAS_TRANSFERS, Job,
    PAUSING, UNSTARTED,
};
use super::job::{run_system_job, take_message};
use super::state_tree::DEFAULT;
use super::table::{Key, Transition};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, SourceId, TimedRun};
use crate::message::{Envelope, Type};
use crate::metrics::timeline::Mark;
use crate::metrics::{Event, EventKind, Reason};
use crate::sync::running::Work;
use crate::sync::{Context, context};

#[inline(always)]
pub fn run(job: Job, access: Access) {
    let (agent, code) = (job.target, Code(job.code));
    if let Some(exclusive) = access.exclusive()
        && code.is_plain()
        && exclusive.try_handle_plain(
            code.source(),
            job.message,
            #[inline(always)]
            || agent.count_taken(true),
        )
    {
        return;
    }
    run_any(agent, code, job.message, access);
}

#[inline(never)]
fn run_any(agent: &Agent, code: Code, message: &mut Envelope, access: Access) {
    if let Some(exclusive) = access.exclusive().filter(|_| code.is_plain() && message.is_plain_request()) {
        let mut attendance = None;
        let before_call = |message: &mut Envelope| {
            agent.count_taken(true);
            attendance = message.metadata_mut().claims.attendance.take();
        };
        if exclusive.try_call_handler(code.source(), message, before_call) {
            return;
        }
    }
    let job = Job { target: agent, code: code.0, message };
    let Some(exclusive) = access.exclusive().filter(|_| code.kind() != Kind::Message) else {
        let Some(ty) = job.message.ty() else { return };
        agent.claim(code, ty, access.exclusive().is_some());
        return agent.handle(code, job.message, &access);
    };
    if let Some(key) = code.resumed() {
        exclusive.run_resumption(key);
        return exclusive.end_callback();
    }
    agent.progress.running.store(None);
    match code.kind() {
        Kind::Start => {
            exclusive.start();
            // It may carry the starts of the other agents on this thread.
            run_system_job(job, Some(exclusive));
        }
        Kind::Finish => exclusive.finish(),
        _ => run_system_job(job, if agent.is(DISCARDING) { None } else { Some(exclusive) }),
    }
    exclusive.end_callback();
}

/// For any job but a proxy.
#[cold]
pub fn discard(job: Job) {
    let agent = job.target;
    // A life that was restarted has ended before its jobs.
    let Ok(keep_alive) = agent.keep_alive() else { return run_system_job(job, None) };
    context::enter(&keep_alive, || match Code(job.code).kind() {
        Kind::Start => {
            agent.set(UNSTARTED);
            agent.give_up(&agent.report(None, &Status::Failed.because("the dispatcher discarded the agent's start")));
        }
        Kind::System if Code(job.code).resumed().is_some() => agent.on_resumption_discarded(),
        Kind::System => run_system_job(job, None),
        _ => {
            if let Some((_, mut message)) = take_message(job) {
                agent.header.drop_message(&mut message, Reason::Discarded);
            }
        }
    });
}

impl Agent {
    /// Deals with a message that has been claimed.
    pub(super) fn handle(&self, code: Code, message: &mut Envelope, access: &Access) {
        if !code.is_carried()
            && access.exclusive().is_some_and(|exclusive| exclusive.try_handle_plain(code.source(), message, || {}))
        {
            return;
        }
        if self.is(DISCARDING) {
            if self.is(PAUSING) {
                return self.set_aside(code, message, access);
            }
            self.header.drop_message(message, Reason::Discarded);
        } else if code.is_carried() && !self.passes_filter(code.source(), message) {
            self.header.drop_message(message, Reason::NoSubscriber);
        } else if self.is(HAS_BATCHES) && access.exclusive().is_some_and(|own| own.try_collect(code.source(), message))
        {
            // It is handled with the others of its batch.
        } else if self.header.on_dequeue(message) {
            let count_handled = || self.progress.handled.add_one(access.exclusive().is_some());
            self.invoke(&self.header, code.source(), message, access, count_handled);
        }
    }

    /// Finds and runs the handler of a message that waited at `header`, and destroys the message. It is counted as
    /// handled before the handler runs, so that whoever the handler wakes finds the counts complete.
    pub(super) fn invoke(
        &self,
        header: &MboxHeader,
        source: SourceId,
        message: &mut Envelope,
        access: &Access,
        count_handled: impl FnOnce(),
    ) {
        let Some(claims) = message.take_claims() else {
            return self.call_handler(header, source, message, access, count_handled);
        };
        let count_handled = || {
            count_handled();
            claims.receipt.iter().for_each(|receipt| receipt.on_handled());
        };
        let invoke = || self.call_handler(header, source, message, access, count_handled);
        match &claims.cause {
            Some(cause) => context::enter(cause, invoke),
            None => invoke(),
        }
    }

    fn call_handler(
        &self,
        header: &MboxHeader,
        source: SourceId,
        message: &mut Envelope,
        access: &Access,
        count_handled: impl FnOnce(),
    ) {
        let Some(ty) = message.ty() else { return };
        let mut run = None;
        if let Some(exclusive) = access.exclusive()
            && let Some(wait) = exclusive.receiver_of(source, ty)
        {
            count_handled();
            header.trace(EventKind::Handled, message);
            self.progress.running.store(Some(ty));
            let _slice = self.header.begin_slice(Mark::Handler, Some(message));
            // The task reports its own failure.
            let _ = header.timed(&mut run, message, |message| {
                exclusive.receive(wait, message);
                Ok(())
            });
            self.on_handler_returned(header, ty, run, access);
            return exclusive.end_callback();
        }
        if self.is(AWAITS_MESSAGES) && access.exclusive().is_some_and(|exclusive| exclusive.try_keep(source, message)) {
            return;
        }
        if self.is(HAS_TRANSFERS)
            && access.exclusive().is_some_and(|exclusive| exclusive.follow_transfers(source, ty).is_err())
        {
            return header.drop_message(message, Reason::NoHandler);
        }
        let state_name = || access.read(|behaviour| behaviour.states().current_name());
        access.handlers(|table| {
            let found = access.read(|behaviour| behaviour.find(table, source, ty));
            let Some(found) = found.filter(|found| !found.mutable || message.is_ownable()) else {
                let reason = if found.is_some() { Reason::NotMutable } else { Reason::NoHandler };
                if found.is_none() {
                    self.warn_if_never_handled(table, header, source, ty);
                }
                return header.count_dropped(message, reason, &state_name());
            };
            if access.exclusive().is_none() && !found.thread_safe {
                // It has replaced a message from another mbox, whose handler is thread-safe and whose permit this is.
                return self.store_past_stop(Code(source.0), message);
            }
            count_handled();
            if header.env.is_tracing() {
                header.env.publish(&Event { detail: &state_name(), ..header.event(EventKind::Handled, Some(message)) });
            }
            if access.exclusive().is_some() {
                self.progress.running.store(Some(ty));
            }
            let _slice = self.header.begin_slice(Mark::Handler, Some(message));
            let mut call = || {
                header.timed(&mut run, message, |message| {
                    found.handler.as_ref().map_or(Ok(()), |handler| handler.call(message))
                })
            };
            let outcome = match access.exclusive() {
                Some(exclusive) if found.thread_safe => exclusive.as_shared(call),
                Some(exclusive) if found.transition == Transition::Switch => {
                    exclusive.call_and_switch(call, found.next_state)
                }
                _ => call(),
            };
            self.on_handler_returned(header, ty, run.take(), access);
            self.check(Some(ty), outcome);
        });
        message.clear();
        access.exclusive().into_iter().for_each(Exclusive::end_callback);
    }

    /// A handler that has kept the turn ends only when it gives that up.
    #[inline]
    fn on_handler_returned(&self, header: &MboxHeader, ty: &'static Type, run: Option<TimedRun>, access: &Access) {
        if let Some(exclusive) = access.exclusive().filter(|exclusive| exclusive.is_turn_held()) {
            return exclusive.on_handler_suspended(header, run);
        }
        if let Some(run) = run {
            header.end_run(&self.header, run);
        }
        self.header.env.note_handled(|| self.direct_mbox().address(), ty);
    }
}

impl Exclusive<'_> {
    /// Returns false, having done nothing, unless the message needs only a call of its handler.
    #[inline(always)]
    fn try_handle_plain(&self, source: SourceId, message: &mut Envelope, before_call: impl FnOnce()) -> bool {
        !message.has_metadata()
            && self.try_call_handler(
                source,
                message,
                #[inline(always)]
                |_| before_call(),
            )
    }

    /// The same for a message whose metadata, if it has any, ask for nothing.
    #[inline(always)]
    fn try_call_handler(
        &self,
        source: SourceId,
        message: &mut Envelope,
        before_call: impl FnOnce(&mut Envelope),
    ) -> bool {
        let agent = self.mailbox();
        if agent.header.env.follows_each_message() {
            return false;
        }
        let Some(ty) = message.ty() else { return false };
        let mut key = Key { ty: Some(ty), source, state: DEFAULT };
        if agent.is(DISCARDING | HAS_BATCHES | AWAITS_MESSAGES | HAS_STATES) {
            if agent.is(DISCARDING | HAS_BATCHES | AWAITS_MESSAGES) {
                return false;
            }
            key = self.with(|behaviour| behaviour.key_in_current_state(source, ty));
        }
        let is_handled = self.handlers(
            #[inline(always)]
            |table| {
                let Some(handler) = table.get(key).and_then(|found| found.plain_handler(message.is_shared())) else {
                    return false;
                };
                before_call(message);
                agent.progress.handled.bump();
                agent.progress.running.store(Some(ty));
                agent.check(Some(ty), handler.call(message));
                message.clear();
                true
            },
        );
        if is_handled {
            self.end_callback();
        }
        is_handled
    }

    pub(super) fn start(&self) {
        self.call_lifecycle(Work::Start, |lifecycle| lifecycle.start());
        if self.mailbox().is(HAS_TASKS) {
            self.end_start();
        }
        self.end_callback();
    }

    pub(super) fn finish(&self) {
        self.close_tasks();
        if !self.mailbox().is(UNSTARTED) {
            self.call_lifecycle(Work::Finish, |lifecycle| lifecycle.finish());
            self.leave_states();
            self.end_callback();
        }
    }

    pub(super) fn has_handler(&self, source: SourceId, ty: &'static Type) -> bool {
        self.handlers(|table| self.with(|behaviour| behaviour.find(table, source, ty).is_some()))
    }

    #[inline(always)]
    fn end_callback(&self) {
        self.mailbox().progress.running.store(None);
        self.apply_pending();
    }

    /// Switches for as long as the subscription for a message is a transfer. An error has been reported.
    fn follow_transfers(&self, source: SourceId, ty: &'static Type) -> Result {
        let follow = || {
            let mut followed = SmallVec::<[_; 8]>::new();
            loop {
                let next = self.handlers(|table| {
                    let found = self.with(|behaviour| behaviour.find(table, source, ty))?;
                    (found.transition == Transition::Transfer).then_some(found.next_state)
                });
                let Some(next) = next else { return Ok(()) };
                let step = (self.with(|behaviour| behaviour.states().current), next);
                if followed.contains(&step) {
                    return Err(Status::Invalid.because("the states transfer this message in a loop"));
                }
                followed.push(step);
                self.switch(next)?;
                // The new state's enter hook may have subscribed to it.
                self.apply_pending();
            }
        };
        follow().inspect_err(|error| self.mailbox().fail(Some(ty), error))
    }

    fn call_lifecycle(&self, work: Work, call: impl FnOnce(&dyn Lifecycle) -> Result) {
        if let Some(lifecycle) = self.with(|behaviour| behaviour.lifecycle.take()) {
            let _job = Context::with(|context| self.mailbox().begin_job(context, work, None));
            let (has_hook, mark, name) = match work {
                Work::Start => (lifecycle.has_start(), Mark::Start, "start"),
                _ => (lifecycle.has_finish(), Mark::Finish, "finish"),
            };
            let _slice = has_hook.then(|| self.mailbox().header.begin_slice(mark, None));
            self.mailbox().check(None, call(&*lifecycle).map_err(|error| error.within(name)));
            self.with(|behaviour| behaviour.lifecycle = Some(lifecycle));
        }
    }
}
