"""Agents."""

import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Self

from . import _native
from ._calls import NEVER, Duration, Handle
from ._coroutines import Coroutines, Task, running_loop
from ._errors import Closed, Error, Full, WouldDeadlock, WrongContext, explain
from ._handlers import ClassOf, Hook, M, R, check_is_plain, is_async
from ._library import lib
from ._limit import Limit, Overflow, limit_options
from ._mbox import Mbox
from ._native import MessageType, nanoseconds
from ._states import Handlers, History, Hooks, State
from ._types import type_of, type_with_subclasses
from ._waiting import Begin, Turn, block_on, current_turn, is_stepped, wait_for


def _current_task() -> object:
    return sys.modules["asyncio"].current_task() if running_loop() else None


class Draft:
    """Who is defining a coop, until it starts or is abandoned."""

    def __init__(self) -> None:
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
    _waits_for_ever: frozenset[type | None] = frozenset()
    """The classes whose limit makes senders do that. None stands for the default limit."""
    # Weak, or the hooks and what they refer to would outlive the agent.
    _hooks: Callable[[], Hooks | None] = staticmethod(lambda: None)

    @classmethod
    def _around(cls, raw: _native.Handle, coroutines: Coroutines | None = None) -> Self:
        agent = cls._adopting(lib.shunt_agent_mbox(raw))
        agent._agent, agent._coroutines = raw, coroutines or Coroutines()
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
        if self._coroutines.loop and self._agent in self._coroutines.agents and self._coroutines.is_here():
            raise WouldDeadlock("the agent's `async def` handlers need this loop: await ask_async()")
        turn = current_turn()
        if turn is None:
            return _native.Sender.ask(self, request, timeout)
        if not lib.shunt_agent_is_stopping(turn.agent):
            try:
                return _native.Sender.ask(self, request, timeout)
            except Closed:
                if not lib.shunt_agent_is_stopping(turn.agent):
                    raise
        return self._ask_in_drain(turn, request, timeout)

    def _ask_in_drain(self, turn: Turn, request: Any, timeout: Duration | None) -> Any:
        """A drain takes only what an agent's own code sends."""
        raw, limit = _native.encode(request), nanoseconds(timeout)
        notes = _native.notes(raw)
        try:
            return block_on(turn, lambda agent, then: lib.shunt_await_reply(agent, self._raw, raw, limit, then))
        except Error as error:
            explain(error, notes)
            raise

    def _send_diverted(self, message: Any, delay_ns: int, max_age_ns: int) -> bool:
        may_wait = self._waits_for_ever and not delay_ns and self._waits_for_ever & {object, type(message), None}
        if not (may_wait and self._coroutines.holds_up(self._agent)):
            return self._send(message, delay_ns, max_age_ns)
        options = {"flags": lib.SHUNT_SEND_NO_WAIT, "max_age_ns": max_age_ns}
        try:
            lib.shunt_message_send(self._raw, _native.encode(message), options)
        except Closed:
            return False
        except Full as full:
            raise WouldDeadlock(
                "the agent is full, and its `async def` handlers need this loop: await send_async()"
            ) from full
        return True

    def _note_limit(self, limit: Limit, cls: type | None) -> None:
        self._waits_for_ever -= {cls}
        if nanoseconds(limit.wait) >= NEVER and limit.overflow is Overflow.REFUSE:
            self._waits_for_ever |= {cls}

    async def ask_async(self, request: Any, timeout: Duration | None = None) -> Any:
        if self._draft and self._draft.task and self._draft.task is _current_task():
            self._draft.check_ask(timeout)
        return await super().ask_async(request, timeout)

    def unsubscribe(self, cls: type, *, source: Mbox[Any] | None = None) -> None:
        """Removes the handlers of a class, in every state."""
        self._as_own_code(partial(self._unsubscribe, cls, source, lib.SHUNT_STATE_ALL))

    def filter(self, cls: ClassOf[M], passes: Callable[[M], object] | None, *, source: Mbox[Any] | None = None) -> None:
        """Lets in only the messages of a class that pass. It runs on the senders' threads. None removes it."""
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
        last = starts[-1] if starts else None
        if not is_async(hook):
            starts.insert(-1 if isinstance(last, _AsyncStart) else len(starts), hook)
        elif isinstance(last, _AsyncStart):
            last.hooks.append(hook)
        else:
            starts.append(_AsyncStart(self._agent, self._coroutines, hook))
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
        state = State(self, lib.shunt_state_create(self._agent, {**options, "flags": flags}), name)
        state._hooks = weakref.ref(hooks)
        self._states[state._state] = state
        return state

    @property
    def current_state(self) -> State:
        """The innermost active state. Only its draft and its own plain handlers may ask."""
        return self._states[lib.shunt_state_current(self._agent)]

    def on_switch(self, listener: Callable[[State], R]) -> Callable[[State], R]:
        """Tells `listener` the new state after each switch."""
        states = self._states
        lib.shunt_state_listen(self._agent, lambda state, _: listener(states[state]))
        return listener

    def limit(self, limit: Limit, cls: type = object) -> None:
        """Bounds the waiting messages of exactly one class, or the whole mailbox. Only in a draft."""
        lib.shunt_agent_limit(self._agent, *_limit_on(limit, cls))
        self._note_limit(limit, cls)

    def change_limit(self, limit: Limit, cls: type = object) -> None:
        """Replaces what limit() has set, from any thread and at any time."""
        lib.shunt_agent_change_limit(self._agent, *_limit_on(limit, cls))
        self._note_limit(limit, cls)

    def default_limit(self, limit: Limit) -> None:
        """Bounds each class that has no limit of its own, counted apart. Only in a draft."""
        lib.shunt_agent_default_limit(self._agent, limit_options(limit))
        self._note_limit(limit, None)

    def change_default_limit(self, limit: Limit) -> None:
        lib.shunt_agent_change_default_limit(self._agent, limit_options(limit))
        self._note_limit(limit, None)

    def urgent(self, cls: type) -> None:
        """Has messages of exactly this class pass those that wait. Only in a draft."""
        lib.shunt_agent_urgent(self._agent, type_of(cls).handle)

    def watch(self, coop: Handle, tag: int = 0) -> None:
        """Has a CoopEnded sent to this agent once the coop has ended. Handling it deals with the coop's failure."""
        lib.shunt_agent_watch(self._agent, Handle._raw_of(coop), tag)

    def unwatch(self, coop: Handle) -> None:
        lib.shunt_agent_unwatch(self._agent, Handle._raw_of(coop))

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
        arguments = Mbox._raw_or_none(source), type_of(cls).handle, nanoseconds(timeout)
        value: M = await self._wait_as_task(lambda agent, then: lib.shunt_await_message(agent, *arguments, then))
        return value

    async def blocking(self, function: Callable[[], R], timeout: Duration | None = None) -> R:
        """For a spawned coroutine: calls a function on an elastic pool, and gives what it returns or raises."""
        results: list[R] = []
        exceptions: list[BaseException] = []

        def call() -> None:
            try:
                results.append(function())
            except BaseException as exception:
                exceptions.append(exception)

        limit = nanoseconds(timeout)
        await wait_for(lambda agent, then: lib.shunt_await_blocking(agent, call, limit, then))
        if exceptions:
            raise exceptions.pop()
        return results.pop()

    async def _wait_as_task(self, begin: Begin) -> Any:
        if not is_stepped():
            raise WrongContext("only a coroutine from spawn() can await this")
        return await wait_for(begin)


class _AsyncStart:
    """The last start hook, which awaits those that are coroutine functions."""

    def __init__(self, agent: _native.Handle, coroutines: Coroutines, first: Callable[[], Any]) -> None:
        self._agent, self._coroutines, self.hooks = agent, coroutines, [first]
        coroutines.prepare(agent, is_start=True)

    def __call__(self) -> None:
        self._coroutines.keep_turn(self._agent, lambda _: self._run)

    async def _run(self) -> None:
        for hook in self.hooks:
            await hook()
        self._coroutines.starting.discard(self._agent)


def _limit_on(limit: Limit, cls: type) -> tuple[_native.Handle | None, dict[str, Any]]:
    if isinstance(cls, Limit):
        raise TypeError("the limit comes first, and then the class")
    kind: MessageType | None = None if cls is object else type_of(cls)
    return kind.handle if kind else None, limit_options(limit, kind)
