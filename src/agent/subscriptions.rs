//! Which handler runs for a message, and the links to the mboxes that messages come from.

use std::sync::Arc;

use foldhash::HashMap;

use super::behaviour::Behaviour;
use super::feed::Feed;
use super::handler::{Entrance, Handler};
use super::states::{ANY, DEFAULT, Index, StateId};
use super::{Agent, Editor, OVERLAPS};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, MboxImpl, SourceId, Topic};
use crate::mchain::Chain;
use crate::message::{Envelope, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Transition<State = StateId> {
    Stay,
    /// After the handler, if there is one.
    Switch(State),
    /// Switches, and looks the message up again.
    Transfer(State),
}

pub struct Action<State = StateId> {
    /// With none, the message is only consumed.
    pub handler: Option<Handler>,
    pub transition: Transition<State>,
    pub thread_safe: bool,
    /// The handler writes to the payload.
    pub mutable: bool,
}

/// An action, free of the table that holds it.
#[derive(Clone, Copy)]
pub(super) struct Call {
    handler: Option<Entrance>,
    pub transition: Transition<Index>,
    pub thread_safe: bool,
    pub mutable: bool,
}

impl Action<Index> {
    #[inline]
    pub(super) fn call(&self) -> Call {
        let Action { transition, thread_safe, mutable, .. } = *self;
        Call { handler: self.handler.as_ref().map(|handler| handler.entrance), transition, thread_safe, mutable }
    }
}

impl Call {
    /// # Safety
    /// The handler has not been destroyed.
    #[inline]
    pub unsafe fn run(&self, message: &mut Envelope) -> Result {
        // SAFETY: as the caller promises.
        self.handler.map_or(Ok(()), |handler| unsafe { handler.call(message) })
    }

    #[inline]
    pub fn switch_after(&self, editor: Option<&Editor>) -> Result {
        match (self.transition, editor) {
            (Transition::Switch(state), Some(editor)) => editor.switch(state),
            _ => Ok(()),
        }
    }
}

/// With no type, the catch-all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    ty: Option<&'static Type>,
    source: SourceId,
    state: Index,
}

const FEW: usize = 8;

type Entry = (Key, Action<Index>);

#[allow(private_interfaces, clippy::box_collection, reason = "the box keeps every agent small")]
pub(super) enum Table {
    /// Needs no allocation.
    One(Entry),
    Few(Vec<Entry>),
    Many(Box<HashMap<Key, Action<Index>>>),
}

impl Default for Table {
    fn default() -> Table {
        Table::Few(Vec::new())
    }
}

impl Table {
    #[inline(always)]
    fn get(&self, key: Key) -> Option<&Action<Index>> {
        #[inline(never)]
        fn look_up(entries: &HashMap<Key, Action<Index>>, key: Key) -> Option<&Action<Index>> {
            entries.get(&key)
        }
        match self {
            Table::One((only, action)) => (*only == key).then_some(action),
            Table::Few(entries) => entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1),
            Table::Many(entries) => look_up(entries, key),
        }
    }

    /// The key must be new.
    fn insert(&mut self, key: Key, action: Action<Index>) {
        *self = match std::mem::take(self) {
            Table::One(only) => Table::Few(vec![only, (key, action)]),
            Table::Few(entries) if entries.is_empty() => Table::One((key, action)),
            Table::Few(mut entries) if entries.len() < FEW => {
                entries.reserve_exact(1);
                entries.push((key, action));
                Table::Few(entries)
            }
            Table::Few(entries) => Table::Many(Box::new(entries.into_iter().chain([(key, action)]).collect())),
            Table::Many(mut entries) => {
                entries.insert(key, action);
                Table::Many(entries)
            }
        };
    }

    fn remove(&mut self, key: Key) -> Option<Action<Index>> {
        match self {
            Table::One((only, _)) if *only != key => None,
            Table::One(_) => match std::mem::take(self) {
                Table::One((_, action)) => Some(action),
                _ => None,
            },
            Table::Few(entries) => entries.iter().position(|entry| entry.0 == key).map(|at| entries.swap_remove(at).1),
            Table::Many(entries) => entries.remove(&key),
        }
    }
}

impl Behaviour {
    /// Looks in the current state, its ancestors and the fallback; first for the type, then for a catch-all.
    #[inline]
    pub fn find(&self, source: SourceId, ty: &'static Type) -> Option<&Action<Index>> {
        self.find_own(source, ty).or_else(|| self.find_inherited(source, ty))
    }

    /// The handler, if the current state has one that needs nothing but a call.
    #[inline(always)]
    pub fn find_plain(&self, source: SourceId, ty: &'static Type, is_shared: bool) -> Option<Entrance> {
        let action = self.find_own(source, ty)?;
        let is_plain = action.transition == Transition::Stay && !action.thread_safe && !(action.mutable && is_shared);
        action.handler.as_ref().filter(|_| is_plain).map(|handler| handler.entrance)
    }

    #[inline(always)]
    fn find_own(&self, source: SourceId, ty: &'static Type) -> Option<&Action<Index>> {
        let state = self.more.as_ref().map_or(DEFAULT, |more| more.states.current());
        self.table.get(Key { ty: Some(ty), source, state })
    }

    #[inline(never)]
    fn find_inherited(&self, source: SourceId, ty: &'static Type) -> Option<&Action<Index>> {
        let in_any_state =
            |ty, source| self.active_states().chain([ANY]).find_map(|state| self.table.get(Key { ty, source, state }));
        in_any_state(Some(ty), source).or_else(|| in_any_state(None, SourceId::DIRECT))
    }

    pub fn is_thread_safe(&self, source: SourceId, ty: Option<&'static Type>) -> bool {
        ty.and_then(|ty| self.find(source, ty)).is_some_and(|action| action.thread_safe)
    }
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

    pub fn chain(&self) -> Option<&Arc<Chain>> {
        if let Source::Chain(chain) = self { Some(chain) } else { None }
    }

    /// A topic is joined for each type, and an mchain once for all.
    fn link_key(&self, ty: Option<&'static Type>) -> LinkKey {
        (self.id(), ty.filter(|_| self.chain().is_none()))
    }
}

type LinkKey = (SourceId, Option<&'static Type>);

#[derive(Clone)]
enum Link {
    Topic(Arc<Topic>, &'static Type),
    Feed(Arc<Feed>),
}

impl Link {
    fn cut(&self, agent: &Agent) {
        match self {
            Link::Topic(topic, ty) => topic.unsubscribe(ty, agent),
            Link::Feed(feed) => feed.cut(),
        }
    }
}

/// Each link, with the number of subscriptions that need it.
#[derive(Default)]
pub(super) struct Links(HashMap<LinkKey, (Link, usize)>);

impl Links {
    pub fn cut_all(&self, agent: &Agent) {
        self.0.values().for_each(|(link, _)| link.cut(agent));
    }
}

impl Editor<'_> {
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
        let transition = self.with(|behaviour| match action.transition {
            Transition::Stay => Ok(Transition::Stay),
            Transition::Switch(next) => behaviour.index(next).map(Transition::Switch),
            Transition::Transfer(next) => behaviour.index(next).map(Transition::Transfer),
        })?;
        check(&source, ty, &action)?;
        if self.with(|behaviour| behaviour.table.get(key).is_some()) {
            let what = ty.map_or("a catch-all".into(), |ty| format!("a handler of {ty}"));
            return Err(Status::Exists.because(format_args!("the agent has {what} for this mbox and state already")));
        }
        let thread_safe = action.thread_safe || (action.handler.is_none() && transition == Transition::Stay);
        if action.thread_safe && self.agent.parallel {
            self.agent.raise(OVERLAPS);
        }
        let action = Action { handler: action.handler, transition, thread_safe, mutable: action.mutable };
        // The handler goes in first, because joining a topic runs user code that may subscribe again.
        self.with(|behaviour| behaviour.table.insert(key, action));
        self.link(&source, ty).inspect_err(|_| self.remove(&source, key))
    }

    /// With no `state`, in all of them. Dropping a subscription that is not there does nothing.
    pub fn unsubscribe(&self, from: Option<&MboxHeader>, ty: Option<&'static Type>, state: Option<StateId>) -> Result {
        let source = self.source(from)?;
        let states: Vec<Index> = self.with(|behaviour| match state {
            Some(state) => behaviour.index_or_any(state).map(|index| vec![index]),
            None => Ok(behaviour.all_states().chain([ANY]).collect()),
        })?;
        states.into_iter().for_each(|state| self.remove(&source, Key { ty, source: source.id(), state }));
        Ok(())
    }

    pub(super) fn unsubscribe_from_all(&self) {
        let links = self.with(|behaviour| {
            let actions: Vec<_> = match std::mem::take(&mut behaviour.table) {
                Table::Few(entries) => entries,
                Table::One(only) => vec![only],
                Table::Many(entries) => entries.into_iter().collect(),
            };
            let more = behaviour.more();
            more.retired.extend(actions.into_iter().filter_map(|(_, action)| action.handler));
            std::mem::take(&mut more.links)
        });
        links.cut_all(self.agent);
    }

    /// Follows transfers from the current state, and returns the action at their end.
    #[cold]
    pub(super) fn transfer(&self, source: SourceId, ty: &'static Type) -> Result<Option<Call>> {
        for _ in self.with(|behaviour| behaviour.all_states()).chain([ANY]) {
            match self.with(|behaviour| behaviour.find(source, ty).map(Action::call)) {
                Some(Call { transition: Transition::Transfer(state), .. }) => self.switch(state)?,
                found => return Ok(found),
            }
        }
        Err(Status::Invalid.because("the states transfer this message in a loop"))
    }

    pub(super) fn source(&self, from: Option<&MboxHeader>) -> Result<Source> {
        let Some(header) = from.filter(|&header| !std::ptr::eq(header, &self.agent.header)) else {
            return Ok(Source::Direct);
        };
        let source = header.retain_as().map(Source::Topic).or_else(|| header.retain_as().map(Source::Chain));
        source.ok_or_else(|| Status::Invalid.because("only its owner can subscribe to a direct mbox"))
    }

    fn link(&self, source: &Source, ty: Option<&'static Type>) -> Result {
        let link = match (source, ty) {
            (Source::Topic(topic), Some(ty)) => Link::Topic(topic.clone(), ty),
            (Source::Chain(chain), _) => Link::Feed(Feed::new(self.agent, chain)),
            _ => return Ok(()),
        };
        let is_first = self.with(|behaviour| {
            let users = &mut behaviour.more().links.0.entry(source.link_key(ty)).or_insert_with(|| (link.clone(), 0)).1;
            *users += 1;
            *users == 1
        });
        match link {
            Link::Topic(topic, ty) if is_first => return topic.subscribe(ty, self.agent.retain()),
            Link::Feed(feed) if is_first => feed.schedule(),
            _ => {}
        }
        Ok(())
    }

    fn remove(&self, source: &Source, key: Key) {
        let unused = self.with(|behaviour| {
            let action = behaviour.table.remove(key)?;
            let (more, link_key) = (behaviour.more(), source.link_key(key.ty));
            more.retired.extend(action.handler);
            let users = &mut more.links.0.get_mut(&link_key)?.1;
            *users -= 1;
            if *users == 0 { more.links.0.remove(&link_key) } else { None }
        });
        if let Some((link, _)) = unused {
            link.cut(self.agent);
        }
    }
}

fn check(source: &Source, ty: Option<&Type>, action: &Action) -> Result {
    let mistake = match (source, action.transition) {
        (Source::Topic(_) | Source::Chain(_), _) if ty.is_none() => "a catch-all is for every mbox, and names none",
        (Source::Topic(topic), _) if action.mutable && topic.shares() && ty.is_some_and(|ty| ty.size != 0) => {
            "this mbox shares its messages, so a handler cannot take them as mutable: use a unique mbox or an mchain"
        }
        (_, Transition::Switch(_) | Transition::Transfer(_)) if action.thread_safe => {
            "a thread-safe handler cannot change the state"
        }
        (_, Transition::Transfer(_)) if action.handler.is_some() => "a transfer takes no handler",
        _ => return Ok(()),
    };
    Err(Status::Invalid.because(mistake))
}
