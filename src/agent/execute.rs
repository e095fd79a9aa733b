//! Runs or discards one job. The gate has already made that safe.

use std::ptr;

use super::job::{Errand, Job, Work};
use super::subscriptions::{Action, Transition};
use super::{Agent, DISCARDING, Editor, OVERLAPS, UNSTARTED};
use crate::error::{Error, Result, Status};
use crate::mbox::{MboxHeader, SourceId};
use crate::message::{Envelope, Type};
use crate::metrics::{Event, EventKind, Reason};
use crate::sync::Relaxed;
use crate::sync::context::{self, Role};

pub(super) fn enter_as<R>(agent: &Agent, role: Role, body: impl FnOnce() -> R) -> R {
    context::Context::with(|context| context.enter_as(agent, role, body))
}

impl Job {
    /// Whether its handler is thread-safe.
    ///
    /// # Safety
    /// The caller holds the gate's token.
    #[inline]
    pub(super) unsafe fn may_overlap(&self) -> bool {
        let agent = self.agent();
        // SAFETY: no exclusive demand is out, so nothing changes the behaviour.
        agent.has(OVERLAPS) && unsafe { agent.behaviour() }.is_thread_safe(self.source(), self.message.ty())
    }

    /// Returns false if the job was void.
    ///
    /// # Safety
    /// The caller has the job's demand, which is exclusive if `exclusive` says so.
    #[inline(always)]
    pub(super) unsafe fn run(&mut self, exclusive: bool) -> bool {
        // SAFETY: as the caller promises.
        enter_as(self.agent(), if exclusive { Role::Exclusive } else { Role::Shared }, || unsafe {
            if self.work() != Work::Message {
                return self.run_other(exclusive.then(|| Editor::assume(self.agent())).as_ref());
            }
            self.run_message(exclusive);
            true
        })
    }

    /// # Safety
    /// As for `run`. The job is a message, and the thread is in the agent's scope.
    #[inline(always)]
    pub(super) unsafe fn run_message(&mut self, exclusive: bool) {
        let agent = self.agent();
        agent.taken.add_one(exclusive);
        // SAFETY: as the caller promises.
        unsafe { agent.handle(self.source(), &mut self.message, exclusive.then(|| Editor::assume(agent)).as_ref()) };
    }

    /// # Safety
    /// As for `run`.
    #[inline(never)]
    unsafe fn run_other(&mut self, editor: Option<&Editor>) -> bool {
        let agent = self.agent();
        let Some(editor) = editor.filter(|_| self.work() != Work::Ticket) else {
            // SAFETY: a demand is out, and the limits stay where they are until the agent is retired.
            let Some(mut job) = self.claim(unsafe { agent.behaviour() }.limits()) else { return false };
            // SAFETY: the ticket's demand is this job's.
            unsafe { agent.handle(job.source(), &mut job.message, editor) };
            return true;
        };
        agent.running.store(ptr::null_mut(), Relaxed);
        match self.work() {
            Work::Start => editor.start(),
            Work::Finish if agent.has(UNSTARTED) => {}
            Work::Finish => editor.finish(),
            _ => agent.next_errand()(agent, Some(editor).filter(|_| !agent.has(DISCARDING))),
        }
        editor.tidy();
        true
    }

    /// Returns false if the job was void.
    #[cold]
    pub(super) fn discard(&mut self) -> bool {
        let agent = self.agent();
        context::enter(agent, || {
            match self.work() {
                Work::Ticket => {
                    let Some(mut job) = self.claim(agent.limits()) else { return false };
                    agent.header.drop_message(&mut job.message, Reason::Discarded);
                }
                Work::Message => {
                    agent.taken.add(1);
                    agent.header.drop_message(&mut self.message, Reason::Discarded);
                }
                Work::Start => {
                    agent.raise(UNSTARTED);
                    let error = Status::Failed.because("the dispatcher discarded the agent's start");
                    agent.give_up(&agent.report(None, &error));
                }
                Work::Finish => {}
                Work::Errand => agent.next_errand()(agent, None),
            }
            true
        })
    }
}

impl Agent {
    /// # Safety
    /// The caller has this message's demand, and gives an editor if that is exclusive.
    #[inline(always)]
    unsafe fn handle(&self, source: SourceId, message: &mut Envelope, editor: Option<&Editor>) {
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(editor) = editor
                && !(self.has(DISCARDING) || message.metadata().is_some() || self.header.env.is_tracing())
                && let Some(ty) = message.ty()
                && let Some(handler) = self.behaviour().find_plain(source, ty, message.is_shared())
            {
                self.handled.bump();
                return self.attend(ty, message, Some(editor), |message| handler.call(message));
            }
            self.handle_with_care(source, message, editor.is_some());
        }
    }

    /// # Safety
    /// As for `handle`.
    #[inline(never)]
    unsafe fn handle_with_care(&self, source: SourceId, message: &mut Envelope, exclusive: bool) {
        // SAFETY: as the caller promises.
        let editor = exclusive.then(|| unsafe { Editor::assume(self) });
        let editor = editor.as_ref();
        let count_handled = || self.handled.add_one(exclusive);
        if self.has(DISCARDING) {
            return self.header.drop_message(message, Reason::Discarded);
        }
        if self.header.on_dequeue(message) {
            // SAFETY: as the caller promises.
            unsafe { self.invoke(&self.header, source, message, editor, count_handled) };
        }
    }

    /// Finds and runs the handler of a message that waited at `port`, and destroys the message. It is counted as handled
    /// before the handler runs, so that whoever the handler wakes finds the counts complete.
    ///
    /// # Safety
    /// As for `handle`.
    #[inline(always)]
    pub(super) unsafe fn invoke(
        &self,
        header: &MboxHeader,
        source: SourceId,
        message: &mut Envelope,
        editor: Option<&Editor>,
        count_handled: impl FnOnce(),
    ) {
        let Some(ty) = message.ty() else { return };
        // SAFETY: a demand is out, so only its own editor can change the behaviour.
        let mut found = unsafe { self.behaviour() }.find(source, ty).map(Action::call);
        if let (Some(editor), Some(Transition::Transfer(_))) = (editor, found.map(|call| call.transition)) {
            found = editor.transfer(source, ty).inspect_err(|error| self.fail(Some(ty), error)).ok().flatten();
        }
        let is_usable = |call: &super::subscriptions::Call| !call.mutable || message.is_ownable();
        let Some(call) = found.filter(is_usable) else {
            // SAFETY: as the caller promises.
            return unsafe {
                self.reject(header, message, if found.is_some() { Reason::NotMutable } else { Reason::NoHandler })
            };
        };
        count_handled();
        if header.env.is_tracing() {
            // SAFETY: as the caller promises.
            let state = unsafe { self.behaviour() }.state_name();
            header.env.publish(&Event { detail: &state, ..header.event(EventKind::Handled, Some(message)) });
        }
        self.attend(ty, message, editor, |message| {
            // SAFETY: a handler that is unsubscribed meanwhile is kept until `tidy`.
            let mut run = || header.timed(message, |message| unsafe { call.run(message) });
            if call.thread_safe && editor.is_some() { enter_as(self, Role::Shared, run) } else { run() }?;
            call.switch_after(editor)
        });
    }

    /// Runs a handler, deals with its failure, and destroys the message.
    #[inline(always)]
    fn attend(
        &self,
        ty: &'static Type,
        message: &mut Envelope,
        editor: Option<&Editor>,
        run: impl FnOnce(&mut Envelope) -> Result,
    ) {
        // Thread-safe handlers would fight over this cache line.
        if editor.is_some() || !ptr::eq(self.running.load(Relaxed), ty) {
            self.running.store(ptr::from_ref(ty).cast_mut(), Relaxed);
        }
        self.check(Some(ty), run(message));
        message.clear();
        if let Some(editor) = editor {
            self.running.store(ptr::null_mut(), Relaxed);
            editor.tidy();
        }
    }

    /// # Safety
    /// As for `handle`.
    #[cold]
    unsafe fn reject(&self, header: &MboxHeader, message: &mut Envelope, reason: Reason) {
        // SAFETY: as the caller promises.
        let state = unsafe { self.behaviour() }.state_name();
        header.count_dropped(message, reason, &state);
        message.clear();
    }

    /// Has `errand` run as an exclusive job, or discards it at once if the agent is closed.
    pub(super) fn post_errand(&self, errand: impl FnOnce(&Agent, Option<&Editor>) + Send + 'static) {
        if let Some(refused) = self.mailbox().enqueue_errand(self, Box::new(errand)) {
            refused(self, None);
        }
    }

    fn next_errand(&self) -> Errand {
        self.rare().errands.lock().pop_front().expect("each errand job has its errand")
    }

    #[inline(always)]
    pub(super) fn check(&self, ty: Option<&'static Type>, outcome: Result) {
        if let Err(error) = outcome {
            self.fail(ty, &error);
        }
    }

    /// Reports that one of the agent's callbacks failed, and applies its coop's reaction.
    #[cold]
    pub(super) fn fail(&self, ty: Option<&'static Type>, error: &Error) {
        let text = self.report(ty, error);
        if self.reaction() != super::Reaction::Ignore {
            self.give_up(&text);
        }
    }

    fn report(&self, ty: Option<&'static Type>, error: &Error) -> String {
        let event = Event { ty, detail: error.text(), ..self.header.event(EventKind::Failed, None) };
        self.header.env.publish(&event);
        event.to_string()
    }

    fn give_up(&self, text: &str) {
        self.discard_backlog();
        self.home.clone().on_failure(self.reaction(), text);
    }
}
