//! All that a select does with one chain.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Chain, Progress, Side};
use crate::error::{Result, Status};
use crate::mbox::FullQueue;
use crate::message::{Envelope, Tag, Type};
use crate::metrics::timeline::Mark;
use crate::metrics::{Callback, Reason};
use crate::sync::mpmc::Exit;

pub type HandlerFn = dyn Fn(&mut Envelope) -> Result + Send + Sync;

pub struct Handler {
    pub mutable: bool,
    pub call: Box<HandlerFn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Send,
    Receive,
}

/// A message that has left its chain.
#[derive(Clone, Copy)]
pub struct Taken {
    exit: Exit,
    /// Its handler's index, or why it is a dead letter.
    handler: std::result::Result<u32, Reason>,
}

/// What a case has found to do, without running user code.
#[derive(Clone, Copy)]
pub enum Found {
    Room,
    Message(Taken),
    Drained,
}

pub struct Case {
    pub chain: Arc<Chain>,
    /// The one under `None` takes any other type.
    pub handlers: IndexMap<Option<&'static Type>, Handler, RandomState>,
    /// It takes messages, even if it has no handler for them.
    pub reads: bool,
    pub sends: VecDeque<(Envelope, Option<Callback>)>,
    pub on_close: Option<Callback>,
    /// The select has found the chain closed, and has stopped looking at it.
    pub is_retired: bool,
    /// The last look found nothing. Only a second one registers, so a stream or a select used once pays for none.
    pub was_idle: bool,
    /// The select was told of a message or of room here, and has not simply found one since.
    pub is_contested: bool,
}

impl Case {
    pub fn new(chain: Arc<Chain>) -> Case {
        let (handlers, sends) = Default::default();
        Case {
            chain,
            handlers,
            reads: false,
            sends,
            on_close: None,
            is_retired: false,
            was_idle: false,
            is_contested: false,
        }
    }

    pub fn has_work(&self) -> bool {
        self.wants(Action::Send) || self.wants(Action::Receive)
    }

    #[inline(always)]
    pub fn wants(&self, action: Action) -> bool {
        if action == Action::Send { !self.sends.is_empty() } else { self.reads }
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> {
        [Action::Send, Action::Receive].into_iter().filter(|&action| self.wants(action))
    }

    pub fn side(&self, action: Action) -> &Side {
        if action == Action::Send { &self.chain.writers } else { &self.chain.readers }
    }

    pub fn is_ready(&self, action: Action) -> bool {
        if action == Action::Send { self.chain.has_room() } else { self.chain.is_readable() }
    }

    /// Takes a message into the empty `message`, or sees room. With `gives_way`, it leaves the last message or place to
    /// a waiter that has been passed over for too long.
    #[inline]
    pub fn poll(&self, action: Action, gives_way: bool, message: &mut Envelope) -> Option<Found> {
        if gives_way && self.side(action).sleepers.has_overdue() && self.is_last(action) {
            return None;
        }
        if action == Action::Send {
            return self.chain.has_room().then_some(Found::Room);
        }
        Some(self.chain.poll(|| self.take(message))?.map_or(Found::Drained, Found::Message))
    }

    /// The usual outcome of `poll`, more quickly. `None` says nothing.
    #[inline(always)]
    pub fn take_quickly(&self, message: &mut Envelope) -> Option<Taken> {
        if self.sends.is_empty() && !self.chain.readers.sleepers.has_overdue() { self.take(message) } else { None }
    }

    #[cold]
    fn is_last(&self, action: Action) -> bool {
        let queue = &self.chain.queue;
        !queue.is_closed() && 1 >= if action == Action::Send { queue.capacity() - queue.len() } else { queue.len() }
    }

    #[inline(always)]
    fn take(&self, message: &mut Envelope) -> Option<Taken> {
        let mut handler = Err(Reason::NoHandler);
        let exit = self.chain.take(
            message,
            #[inline(always)]
            |tag| {
                handler = self.handler_for(tag);
                handler.is_ok()
            },
        )?;
        Some(Taken { exit, handler })
    }

    #[inline(always)]
    fn handler_for(&self, tag: Tag) -> std::result::Result<u32, Reason> {
        let index = match self.handlers.first() {
            Some((&ty, _)) if ty == tag.ty() => 0,
            _ => self.find_handler(tag).ok_or(Reason::NoHandler)?,
        };
        if self.handlers[index].mutable && !tag.is_ownable() { Err(Reason::NotMutable) } else { Ok(index as u32) }
    }

    #[inline(never)]
    fn find_handler(&self, tag: Tag) -> Option<usize> {
        let by_type = tag.ty().and_then(|ty| ty.and_bases().find_map(|ty| self.handlers.get_index_of(&Some(ty))));
        by_type.or_else(|| self.handlers.get_index_of(&None))
    }

    /// Does what `poll` has found. Returns false if that came to nothing: the message was stale, or the room is taken.
    pub fn serve(&mut self, found: Found, message: &mut Envelope, progress: &mut Progress) -> Result<bool> {
        match found {
            Found::Message(taken) => self.deliver(taken, message, progress),
            Found::Room => self.send(progress),
            Found::Drained => self.retire(progress),
        }
    }

    #[inline(always)]
    pub fn deliver(&self, taken: Taken, message: &mut Envelope, progress: &mut Progress) -> Result<bool> {
        let chain = &*self.chain;
        chain.after_take();
        match taken.handler {
            Ok(index) if chain.hand_out(message, taken.exit) => {
                progress.extracted += 1;
                progress.handled += 1;
                // Its message has been recorded as received, so it is the end of no arrow.
                let _slice =
                    (taken.exit == Exit::SetAside).then(|| chain.header.begin_slice(Mark::Handler, Some(message)));
                let mut run = None;
                let outcome = chain.header.timed(&mut run, message, &self.handlers[index as usize].call);
                run.into_iter().for_each(|run| chain.header.end_run(&chain.header, run));
                outcome?;
            }
            Err(reason) if chain.on_dequeue(message) => {
                progress.extracted += 1;
                if let Some(ty) = message.ty().filter(|_| reason == Reason::NoHandler && !self.handlers.is_empty()) {
                    let describe = || Some(format!("a select on {} has no handler for it", chain.header.subject()));
                    chain.header.env.warn_of_unhandled(ty, describe);
                }
                chain.header.drop_message(message, reason);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn send(&mut self, progress: &mut Progress) -> Result<bool> {
        match self.chain.offer(&mut self.sends[0].0) {
            Ok(()) => {
                progress.sent += 1;
                if let Some((_, Some(on_sent))) = self.sends.pop_front() {
                    on_sent()?;
                }
                Ok(true)
            }
            Err(Status::Full) => Ok(false),
            Err(Status::NoResources) => Err(super::send::no_memory()),
            Err(_) => {
                self.drop_sends(Reason::Closed);
                // A case that also receives retires when it has drained the chain.
                if self.reads { Ok(true) } else { self.retire(progress) }
            }
        }
    }

    fn drop_sends(&mut self, reason: Reason) {
        self.sends.drain(..).for_each(|(mut message, _)| self.chain.header.drop_message(&mut message, reason));
    }

    #[cold]
    fn retire(&mut self, progress: &mut Progress) -> Result<bool> {
        self.drop_sends(Reason::Closed);
        self.is_retired = true;
        progress.closed += 1;
        self.on_close.as_ref().map_or(Ok(()), |on_close| on_close())?;
        Ok(true)
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        self.drop_sends(Reason::Discarded);
    }
}
