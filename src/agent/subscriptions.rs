//! Subscribing, and the links to the mboxes that messages come from.

use std::sync::Arc;

use smallvec::smallvec;

use super::behaviour::{Behaviour, Link, LinkKey};
use super::data::{Access, Agent, Exclusive, HAS_PUT_OFF, HAS_TRANSFERS};
use super::edit::Intent;
use super::feed::Feed;
use super::state_tree::{ANY, Index, StateId};
use super::table::{Key, Subscription, Table, Transition};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, MboxImpl, SourceId, Subscriber, Topic};
use crate::mchain::Chain;
use crate::message::{RawCallback, Type};

/// What a subscription does.
pub struct Action {
    /// With none, the message is only consumed.
    pub handler: Option<RawCallback>,
    pub transition: Transition,
    pub next_state: StateId,
    pub thread_safe: bool,
    /// The handler writes to the payload.
    pub mutable: bool,
}

/// An mbox that an agent may subscribe to.
pub(super) enum Source {
    Direct,
    Topic(Arc<Topic>),
    Chain(Arc<Chain>),
}

impl Source {
    pub fn id(&self) -> SourceId {
        match self {
            Source::Direct => SourceId::DIRECT,
            Source::Topic(topic) => topic.id,
            Source::Chain(chain) => chain.id,
        }
    }

    fn link_key(&self, ty: Option<&'static Type>) -> LinkKey {
        (self.id(), if matches!(self, Source::Chain(_)) { None } else { ty })
    }
}

impl Link for Topic {
    fn cut(&self, (_, ty): LinkKey, agent: &dyn Subscriber) {
        self.unsubscribe(ty.expect("a topic is joined for a type"), agent);
    }
}

impl Agent {
    /// Takes what `Exclusive::unsubscribe` does. A thread-safe handler may ask too.
    pub fn has_subscription(
        &self,
        from: Option<&MboxHeader>,
        ty: Option<&'static Type>,
        state: Option<StateId>,
    ) -> Result<bool> {
        let look = |access: &Access| {
            let source = self.source(from)?.id();
            let is_in = |state| is_subscribed(access, Key { ty, source, state });
            Ok(access.read(|behaviour| states_meant(behaviour, state))?.into_iter().any(is_in))
        };
        self.with_access(|access| match access {
            Some(access) => look(&access),
            None => self.edit_draft(Intent::Change, |access| look(&access.to_access())),
        })
    }

    pub(super) fn source(&self, from: Option<&MboxHeader>) -> Result<Source> {
        match from {
            Some(header) if !std::ptr::eq(header, self.direct_mbox()) => {
                let source = header.retain_as().map(Source::Topic).or_else(|| header.retain_as().map(Source::Chain));
                source.ok_or_else(|| Status::Invalid.because("only its owner can subscribe to a direct mbox"))
            }
            _ => Ok(Source::Direct),
        }
    }

    /// What stands for the agent in a topic or an mchain.
    pub(super) fn subscriber(&self) -> Arc<dyn Subscriber> {
        match self.supervised() {
            Some(address) => address.clone(),
            None => self.retain(),
        }
    }
}

impl Exclusive<'_> {
    /// `from` is `None` for the direct mbox, and `ty` is `None` for the catch-all.
    pub fn subscribe(
        &self,
        from: Option<&MboxHeader>,
        ty: Option<&'static Type>,
        state: StateId,
        action: Action,
    ) -> Result {
        self.check_is_active()?;
        let source = self.source(from)?;
        let key = Key { ty, source: source.id(), state: self.with(|behaviour| behaviour.index_or_any(state))? };
        let next_state = self.index(action.next_state)?;
        check(&source, ty, &action)?;
        if self.is_subscribed(key) {
            let what = ty.map_or("a catch-all".into(), |ty| format!("a handler of {ty}"));
            return Err(Status::Exists.because(format_args!("the agent has {what} for this mbox and state already")));
        }
        if action.thread_safe && self.mailbox().parallel {
            self.allow_sharing();
        }
        if action.transition == Transition::Transfer {
            self.mailbox().set(HAS_TRANSFERS);
        }
        let Action { handler, transition, mutable, .. } = action;
        let thread_safe = action.thread_safe || (handler.is_none() && transition == Transition::Stay);
        let subscription = Subscription { handler, transition, next_state, thread_safe, mutable };
        // The handler goes in first, because joining a topic runs user code that may subscribe again.
        self.change_handlers(|table| match table {
            Some(table) if !self.with(|behaviour| behaviour.has_pending()) => table.insert(key, subscription),
            _ => self.put_off(key, Some(subscription)),
        });
        self.update_deferred_types();
        self.link(&source, key).inspect_err(|_| self.remove(&source, key))
    }

    /// With no `state`, in all of them. Dropping a subscription that is not there does nothing.
    pub fn unsubscribe(&self, from: Option<&MboxHeader>, ty: Option<&'static Type>, state: Option<StateId>) -> Result {
        let source = self.source(from)?;
        for state in self.with(|behaviour| states_meant(behaviour, state))? {
            self.remove(&source, Key { ty, source: source.id(), state });
            if let (Source::Direct, Some(ty)) = (&source, ty) {
                self.remove_deferral(state, ty);
            }
        }
        Ok(())
    }

    pub(super) fn unsubscribe_from_all(&self) {
        let mut keys = self.handlers(Table::keys);
        keys.extend(self.with(|behaviour| Vec::from_iter(behaviour.cold().pending.keys().copied())));
        keys.into_iter().for_each(|key| self.put_off(key, None));
        let links = self.with(|behaviour| std::mem::take(&mut behaviour.cold().links));
        links.iter().for_each(|(&key, (link, _))| link.cut(key, &*self.mailbox().subscriber()));
    }

    fn is_subscribed(&self, key: Key) -> bool {
        is_subscribed(&self.to_access(), key)
    }

    fn put_off(&self, key: Key, change: Option<Subscription>) {
        if !self.mailbox().is(HAS_PUT_OFF) {
            self.mailbox().set(HAS_PUT_OFF);
        }
        // What this replaces was added by the running callback, and has never run.
        drop(self.with(|behaviour| behaviour.cold().pending.insert(key, change)));
    }

    /// Changes the table as the callback that has just returned asked, and destroys the handlers that it removed.
    #[inline(always)]
    pub(super) fn apply_pending(&self) {
        if self.mailbox().is(HAS_PUT_OFF) && self.with(|behaviour| behaviour.has_pending()) {
            self.apply_all_pending();
        }
    }

    #[cold]
    fn apply_all_pending(&self) {
        let mut removed = Vec::new();
        self.change_handlers(|table| {
            let Some(table) = table else { return };
            for (key, added) in self.with(|behaviour| std::mem::take(&mut behaviour.cold().pending)) {
                removed.extend(table.remove(key));
                added.into_iter().for_each(|added| table.insert(key, added));
            }
        });
        self.update_deferred_types();
        if !removed.is_empty() {
            drop(removed);
            // A destructor may have changed more.
            self.apply_pending();
        }
    }

    pub(super) fn source(&self, from: Option<&MboxHeader>) -> Result<Source> {
        self.mailbox().source(from)
    }

    pub(super) fn link(&self, source: &Source, key: Key) -> Result {
        let link_key = source.link_key(key.ty);
        let is_linked = self.with(|behaviour| {
            let known = behaviour.cold.as_mut().and_then(|cold| cold.links.get_mut(&link_key));
            known.map(|(_, states)| states.push(key.state)).is_some()
        });
        let add = |link: Arc<dyn Link>| {
            self.with(|behaviour| drop(behaviour.cold().links.insert(link_key, (link, smallvec![key.state]))))
        };
        match (source, key.ty) {
            (Source::Topic(topic), Some(ty)) if !is_linked => {
                add(topic.clone());
                let subscriber = self.mailbox().subscriber();
                let inherited = self.mailbox().supervised().and_then(|address| address.take_link(link_key));
                if let Some(link) = inherited.filter(|_| topic.retains()) {
                    // Only a new subscriber is given the retained value.
                    link.cut(link_key, &*subscriber);
                }
                return topic.subscribe(ty, subscriber);
            }
            (Source::Chain(chain), Some(ty)) => {
                chain.feeds.add(self.mailbox().subscriber(), Some(ty));
                drop(self.mailbox().supervised().and_then(|address| address.take_link(link_key)));
                if is_linked {
                    self.resume_feeds();
                } else {
                    let feed = Feed::new(self.mailbox(), chain);
                    add(feed.clone());
                    feed.resume();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// For when the agent may have come to subscribe to an mchain again.
    pub(super) fn resume_feeds(&self) {
        let waiting = self.with(|behaviour| std::mem::take(&mut behaviour.cold().waiting_feeds));
        waiting.iter().for_each(|feed| feed.resume());
    }

    fn remove(&self, source: &Source, key: Key) {
        if !self.is_subscribed(key) {
            return;
        }
        self.put_off(key, None);
        self.forget_batch_rule(key);
        self.unlink(source.link_key(key.ty), key.state);
    }

    pub(super) fn unlink(&self, link_key: LinkKey, state: Index) {
        let unused = self.with(|behaviour| {
            let cold = behaviour.cold();
            let states = &mut cold.links.get_mut(&link_key)?.1;
            states.swap_remove(states.iter().rposition(|&linked| linked == state)?);
            if states.is_empty() { cold.links.remove(&link_key) } else { None }
        });
        if let Some((link, _)) = unused {
            link.cut(link_key, &*self.mailbox().subscriber());
        }
    }
}

/// Counts the changes that the running callback has asked for.
fn is_subscribed(access: &Access, key: Key) -> bool {
    let pending = access.read(|behaviour| Some(behaviour.cold.as_ref()?.pending.get(&key)?.is_some()));
    pending.unwrap_or_else(|| access.handlers(|table| table.get(key).is_some()))
}

/// `None` means all.
fn states_meant(behaviour: &Behaviour, state: Option<StateId>) -> Result<Vec<Index>> {
    match state {
        Some(state) => behaviour.index_or_any(state).map(|index| vec![index]),
        None => Ok(behaviour.all_states().chain([ANY]).collect()),
    }
}

fn check(source: &Source, ty: Option<&Type>, action: &Action) -> Result {
    let mistake = match (source, action.transition) {
        (Source::Topic(_) | Source::Chain(_), _) if ty.is_none() => "a catch-all is for every mbox, and names none",
        (Source::Topic(topic), _) if action.mutable && ty.is_some_and(|ty| !ty.is_ownable(topic.shares())) => {
            "this mbox shares its messages, so a handler cannot take them as mutable: use a unique mbox or an mchain"
        }
        (_, Transition::Switch | Transition::Transfer) if action.thread_safe => {
            "a thread-safe handler cannot change the state"
        }
        (_, Transition::Transfer) if action.handler.is_some() => "a transfer takes no handler",
        _ => return Ok(()),
    };
    Err(Status::Invalid.because(mistake))
}
