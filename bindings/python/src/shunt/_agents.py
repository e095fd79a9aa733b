"""Agents."""

import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Self

from . import _native
from ._asks import Ask
from ._calls import Duration, File, Handle, descriptor_of
from ._coroutines import Coroutines, Task, running_loop
from ._dispatchers import Dispatcher
from ._errors import Error, WouldDeadlock, WrongContext
from ._handlers import ClassOf, Hook, M, R, check_is_plain, exact_type, is_async
from ._library import lib
from ._limit import Limit, limit_options, note_limit
from ._mbox import Mbox, Message
from ._native import MessageType, nanoseconds
from ._routes import Queue
from ._states import Handlers, History, Hooks, State
from ._types import type_with_subclasses
from ._waiting import Call, Outcome, Step, is_stepped, wait_for, within_turn


def _current_task() -> object:
    return sys.modules["asyncio"].current_task() if running_loop() else None


class Draft:
    """Who is defining a coop, until it starts or is abandoned."""

    def __init__(self) -> None:
        self.is_supervised = False
        self.thread: int | None = threading.get_ident()
        self.task = _current_task()
        self.is_in_block = False

    def end(self) -> None:
        self.thread = self.task = None

    def check_ask(self, timeout: Duration | None) -> None:
        # Outside a `with` block, another thread may have been left to start it.
        if self.thread == threading.get_ident() and (self.is_in_block or timeout is None):
            raise WouldDeadlock("the agent cannot answer until this thread has started its coop")


@_native.with_own_methods
class Agent(Mbox[Any], Handlers):
    """Handlers behind one mailbox, from Coop.agent(). Sending to it uses its direct mbox.

    Its handlers, filters and states may change while its coop is a draft, and later from its own exclusive code.
    """

    _state = lib.SHUNT_STATE_DEFAULT
    _draft: Draft | None = None
    _wrap_dispatcher: Callable[[_native.Handle], Dispatcher]
    # Weak, or the hooks and what they refer to would outlive the agent.
    _hooks: Callable[[], Hooks | None] = staticmethod(lambda: None)

    @classmethod
    def _around(
        cls, raw: _native.Handle, coroutines: Coroutines, wrap_dispatcher: Callable[[_native.Handle], Dispatcher]
    ) -> Self:
        agent = cls._adopting(lib.shunt_agent_mbox(raw))
        agent._agent, agent._coroutines, agent._wrap_dispatcher = raw, coroutines, wrap_dispatcher
        agent._queue = agent._mailbox = Queue(lambda _: coroutines.holds_up(raw))
        agent.default_state = State(agent, lib.SHUNT_STATE_DEFAULT, "")
        agent.any_state = State(agent, lib.SHUNT_STATE_ANY, "any")
        agent._states = {agent._state: agent.default_state}
        return agent

    default_state: State
    """The state that it starts in, where on() subscribes."""
    any_state: State
    """Its handlers apply where no active state has one."""
    _states: dict[int, State]

    def ask(self, request: Any, timeout: Duration | None = None) -> Any:
        """Sends a request and waits for the reply. Raises NoReply as soon as there can be none."""
        if self._draft and self._draft.thread:
            self._draft.check_ask(timeout)
        return Mbox.ask(self, request, timeout)

    async def ask_async(self, request: Any, timeout: Duration | None = None) -> Any:
        if self._draft and self._draft.task and self._draft.task is _current_task():
            self._draft.check_ask(timeout)
        return await super().ask_async(request, timeout)

    def request(
        self,
        to: Mbox[M],
        request: M,
        on_reply: Callable[[Any], object],
        on_error: Callable[[Error], object] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> None:
        """Asks on this agent's behalf, and never waits. One of the callbacks then runs as its handler.

        With no `on_error`, the error is raised there. Any mbox's `send` makes the outcome a message.
        """
        check_is_plain(on_reply, on_error)
        target, raw = Mbox._raw_of(to), _native.encode(request)
        ask = Ask(target.address, request, _native.notes(raw))

        def hear(status: int, reply: _native.Handle | None) -> None:
            try:
                with ask:
                    value = Outcome.of(status, reply).unwrap()
            except Error as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                on_reply(value)

        within_turn(partial(lib.shunt_agent_ask, self._agent, target, raw, nanoseconds(timeout), hear))

    def unsubscribe(self, cls: type, *, source: Mbox[Any] | None = None) -> None:
        """Removes the handlers of a class, in every state."""
        self._as_own_code(partial(self._unsubscribe, cls, source, lib.SHUNT_STATE_ALL))

    def filter(self, cls: ClassOf[M], passes: Callable[[M], object] | None, *, source: Mbox[Any] | None = None) -> None:
        """Lets in only the messages of a class that pass. It runs on the senders' threads. None removes it."""
        check_is_plain(passes)
        kind = type_with_subclasses(cls)
        callback = None if passes is None else lambda payload: passes(_native.decode(payload, kind))
        self._as_own_code(
            partial(lib.shunt_agent_filter, self._agent, Mbox._raw_or_none(source), kind.handle, callback)
        )

    def deactivate(self) -> None:
        """Removes all its handlers and filters for good. It stays in its coop, and gets its finish."""
        self._as_own_code(partial(lib.shunt_agent_deactivate, self._agent))

    def on_start(self, hook: Hook) -> Hook:
        """Calls `hook` before any handler. An `async def` is awaited, after the plain ones."""
        starts = self._hooks_of_draft().lists[0]
        may_restart = bool(self._draft and self._draft.is_supervised)
        last = starts[-1] if starts else None
        if not is_async(hook):
            starts.insert(-1 if isinstance(last, _AsyncStart) else len(starts), hook)
        elif isinstance(last, _AsyncStart):
            last.hooks.append(hook)
        else:
            starts.append(_AsyncStart(self._agent, self._coroutines, hook, may_restart=may_restart))
        return hook

    def on_finish(self, hook: Hook) -> Hook:
        """Calls `hook` after every handler."""
        check_is_plain(hook)
        self._hooks_of_draft().lists[1].append(hook)
        return hook

    def _hooks_of_draft(self) -> Hooks:
        hooks = self._hooks()
        if hooks is None or not (self._draft and self._draft.thread):
            raise WrongContext("an agent gets its hooks while its coop is a draft")
        return hooks

    def state(
        self, name: str, *, parent: State | None = None, initial: bool = False, history: History = History.NONE
    ) -> State:
        """Adds a state. Entering its parent leads to the one that is `initial`."""
        hooks, flags = Hooks(), History(history).value | (lib.SHUNT_STATE_INITIAL if initial else 0)
        options = {"name": name, "parent": State._id_of(parent), "on_enter": hooks.first, "on_exit": hooks.last}
        state = State(self, lib.shunt_state_create(self._agent, {**options, "flags": flags}), name, parent)
        state._hooks = weakref.ref(hooks)
        self._states[state._state] = state
        return state

    @property
    def current_state(self) -> State:
        """The innermost active state. Only its draft and its own plain handlers may ask."""
        return self._states[lib.shunt_state_current(self._agent)]

    def on_switch(self, listener: Callable[[State], R]) -> Callable[[State], R]:
        """Tells `listener` the new state after each switch."""
        check_is_plain(listener)
        states = self._states
        lib.shunt_state_listen(self._agent, lambda state, _: listener(states[state]))
        return listener

    def limit(self, limit: Limit, cls: type = object) -> None:
        """Bounds the waiting messages of a class and its subclasses together, or the whole mailbox. Only in a draft."""
        lib.shunt_agent_limit(self._agent, *_limit_on(limit, cls))
        note_limit(self._mailbox, limit, cls)

    def change_limit(self, limit: Limit, cls: type = object) -> None:
        """Replaces what limit() has set, from any thread and at any time."""
        lib.shunt_agent_change_limit(self._agent, *_limit_on(limit, cls))
        note_limit(self._mailbox, limit, cls)

    def default_limit(self, limit: Limit) -> None:
        """Bounds each class that has no limit of its own, counted apart. Only in a draft."""
        lib.shunt_agent_default_limit(self._agent, limit_options(limit))
        note_limit(self._mailbox, limit, None)

    def change_default_limit(self, limit: Limit) -> None:
        lib.shunt_agent_change_default_limit(self._agent, limit_options(limit))
        note_limit(self._mailbox, limit, None)

    def urgent(self, cls: type) -> None:
        """Has such messages pass those that wait. Only in a draft."""
        lib.shunt_agent_urgent(self._agent, type_with_subclasses(cls).handle)

    def watch(self, coop: Handle, tag: int = 0) -> None:
        """Has a CoopEnded sent to this agent once the coop has ended. Handling it deals with the coop's failure."""
        lib.shunt_agent_watch(self._agent, Handle._raw_of(coop), tag)

    def unwatch(self, coop: Handle) -> None:
        lib.shunt_agent_unwatch(self._agent, Handle._raw_of(coop))

    @property
    def dispatcher(self) -> Dispatcher:
        """The one that runs it, as for a child coop to share. Raises Closed once its coop has ended."""
        return self._wrap_dispatcher(lib.shunt_agent_dispatcher(self._agent))

    @property
    def priority(self) -> int:
        return int(lib.shunt_agent_priority(self._agent))

    @property
    def is_stopping(self) -> bool:
        """Whether its coop is being deregistered: the sign for a long handler to give up."""
        return bool(lib.shunt_agent_is_stopping(self._agent))

    def sleep(self, duration: Duration) -> None:
        """Blocks for a time on the environment's clock. Raises Interrupted if the agent is stopping."""
        lib.shunt_agent_sleep(self._agent, nanoseconds(duration))

    def spawn(self, coroutine: Coroutine[Any, Any, object]) -> Task:
        """Runs a coroutine between its handlers, as its own code. That can await Shunt's waits, and not asyncio's."""
        return self._spawn(coroutine)

    async def sleep_async(self, duration: Duration) -> None:
        """Waits on the environment's clock, and so also in virtual time."""
        length = nanoseconds(duration)
        await wait_for(lambda agent, then: lib.shunt_await_time(agent, length, then))

    async def next(self, cls: ClassOf[M], timeout: Duration | None = None, *, source: Mbox[Any] | None = None) -> M:
        """For a spawned coroutine: the next message of exactly this class, in place of any handler."""
        return (await self.next_message(cls, timeout, source=source)).value

    async def next_message(
        self, cls: ClassOf[M], timeout: Duration | None = None, *, source: Mbox[Any] | None = None
    ) -> Message[M]:
        """Like next(), for a message to reply to or to forward."""
        if not is_stepped():
            raise WrongContext("only a coroutine from spawn() can await a message")
        arguments = Mbox._raw_or_none(source), exact_type(cls), nanoseconds(timeout)
        outcome = await Step(
            lambda agent, then: lib.shunt_await_message(agent, *arguments, then),
            lambda borrowed: Message(lib.shunt_message_take(borrowed)),
        )
        message: Message[M] = outcome.unwrap()
        return message

    async def readable(self, file: File, timeout: Duration | None = None) -> None:
        """Waits until a descriptor can be read from, has an error or has been hung up."""
        await _until_ready(file, lib.SHUNT_FD_READABLE, nanoseconds(timeout))

    async def writable(self, file: File, timeout: Duration | None = None) -> None:
        await _until_ready(file, lib.SHUNT_FD_WRITABLE, nanoseconds(timeout))

    async def blocking(self, function: Callable[[], R], timeout: Duration | None = None) -> R:
        """Calls a function on an elastic pool, and gives what it returns or raises."""
        check_is_plain(function)
        if not is_stepped():
            # As in asyncio.to_thread(), it shares the turn of the handler that awaits it.
            function = partial(contextvars.copy_context().run, function)
        call, limit = Call(function), nanoseconds(timeout)
        await wait_for(lambda agent, then: lib.shunt_await_blocking(agent, call, limit, then))
        return call.unwrap()


async def _until_ready(file: File, events: int, limit: int) -> None:
    # A cancelled wait ends a little later, and by then the caller may have closed its descriptor.
    unused = [os.dup(descriptor_of(file))]

    def begin(agent: _native.Handle, then: dict[str, Any]) -> None:
        # The caller's thread has taken it if the wait is cancelled.
        with suppress(IndexError):
            own = unused.pop()
            lib.shunt_await_fd(agent, own, events, limit, {**then, "destroy": partial(os.close, own)})

    try:
        await wait_for(begin)
    finally:
        with suppress(IndexError):
            os.close(unused.pop())


class _AsyncStart:
    """The last start hook, which awaits those that are coroutine functions."""

    def __init__(
        self, agent: _native.Handle, coroutines: Coroutines, first: Callable[[], Any], *, may_restart: bool
    ) -> None:
        self._agent, self._coroutines, self.hooks, self._may_restart = agent, coroutines, [first], may_restart
        coroutines.prepare(agent, is_start=True)

    def __call__(self) -> None:
        self._coroutines.keep_turn(self._agent, lambda _: self._run)

    async def _run(self) -> None:
        for hook in self.hooks:
            await hook()
        if not self._may_restart:
            self._coroutines.starting.discard(self._agent)


def _limit_on(limit: Limit, cls: type) -> tuple[_native.Handle | None, dict[str, Any]]:
    if isinstance(cls, Limit):
        raise TypeError("the limit comes first, and then the class")
    kind: MessageType | None = None if cls is object else type_with_subclasses(cls)
    return kind.handle if kind else None, limit_options(limit, kind)
