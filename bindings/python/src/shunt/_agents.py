"""Agents, and the coops in which they start and end together."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import contains
from types import UnionType
from typing import Any, Self, TypeVar, get_origin, overload

from ._calls import Duration, Handle, Options, c_text, call, create, nanoseconds
from ._dispatchers import Dispatcher, default_dispatcher
from ._environment import Environment, Reaction, stop_flags
from ._errors import Closed, WrongContext
from ._handlers import annotated_type, callback_for, check_is_plain, classes_in
from ._library import ffi, lib
from ._limit import CLimit, Limit
from ._mbox import Mbox
from ._types import c_type_of

Handler = TypeVar("Handler", bound=Callable[..., object])
Hook = TypeVar("Hook", bound=Callable[[], object])


class _AgentHandle(Handle):
    _release = lib.shunt_agent_release


class _Hooks:
    """The library gets its callbacks when an agent is made, before the decorators have run."""

    def __init__(self, is_draft: Callable[[], bool]) -> None:
        self.is_draft = is_draft
        self.start: list[Callable[[], object]] = []
        self.finish: list[Callable[[], object]] = []

    def on_start(self) -> None:
        for hook in self.start:
            hook()

    def on_finish(self) -> None:
        for hook in self.finish:
            hook()


class Agent(Mbox[Any]):
    """Handlers behind one mailbox, from Coop.agent(). Sending to it uses its direct mbox.

    Subscriptions may change while its coop is a draft, and later from its own hooks and exclusive handlers.
    """

    _agent: _AgentHandle
    # Weak, or the hooks and what they refer to would outlive the agent.
    _hooks: Callable[[], _Hooks | None] = staticmethod(lambda: None)

    @classmethod
    def _around(cls, owned: Any) -> Self:
        agent = cls._adopting(lib.shunt_mbox_retain(lib.shunt_agent_mbox(owned)))
        agent._agent = _AgentHandle._adopting(owned)
        return agent

    @overload
    def on(
        self, handles: type | UnionType | None = None, /, *, source: Mbox[Any] | None = None, thread_safe: bool = False
    ) -> Callable[[Handler], Handler]: ...

    @overload
    def on(self, handles: Handler, /, *, source: Mbox[Any] | None = None, thread_safe: bool = False) -> Handler: ...

    def on(self, handles: Any = None, /, *, source: Mbox[Any] | None = None, thread_safe: bool = False) -> Any:
        """Subscribes a handler to the class that annotates its parameter, or to the one given: `@agent.on(Job)`.

        `object` takes whatever no other handler does. What a handler returns, unless None, answers a request. One with
        a second parameter gets a Message there instead. `source` is a Broadcast or an Mchain to subscribe to.
        """
        is_handler = callable(handles) and not isinstance(handles, type) and get_origin(handles) is None

        def subscribe(handler: Handler) -> Handler:
            callback, user = callback_for(handler)
            for cls in classes_in(annotated_type(handler) if handles is None or is_handler else handles):
                fields = {"from": Mbox._raw_or_null(source), "type": _c_type_or_any(cls), "handler": callback}
                options = Options("shunt_subscription", flags=lib.SHUNT_HANDLER_THREAD_SAFE * thread_safe, **fields)
                call(lib.shunt_agent_subscribe, self._agent._raw, options.with_user(user))
            return handler

        return subscribe(handles) if is_handler else subscribe

    def unsubscribe(self, cls: type, *, source: Mbox[Any] | None = None) -> None:
        sender = Mbox._raw_or_null(source)
        call(lib.shunt_agent_unsubscribe, self._agent._raw, sender, _c_type_or_any(cls), lib.SHUNT_STATE_ALL)

    def on_start(self, hook: Hook) -> Hook:
        """Calls `hook` before any handler."""
        self._hooks_before_start(hook).start.append(hook)
        return hook

    def on_finish(self, hook: Hook) -> Hook:
        """Calls `hook` after every handler."""
        self._hooks_before_start(hook).finish.append(hook)
        return hook

    def _hooks_before_start(self, hook: Callable[[], object]) -> _Hooks:
        check_is_plain(hook)
        hooks = self._hooks()
        if hooks is None or not hooks.is_draft():
            raise WrongContext("an agent gets its hooks while its coop is a draft")
        return hooks

    def limit(self, limit: Limit, cls: type = object) -> None:
        """Bounds the waiting messages of one class, or the whole mailbox. Only in a draft."""
        if isinstance(cls, Limit):
            raise TypeError("the limit comes first, and then the class")
        c_type = _c_type_or_any(cls)
        call(lib.shunt_agent_limit, self._agent._raw, c_type, CLimit(limit, c_type).hand_over())

    @property
    def is_stopping(self) -> bool:
        """Whether its coop is being deregistered: the sign for a long handler to give up."""
        return bool(lib.shunt_agent_is_stopping(self._agent._raw))


def _c_type_or_any(cls: type) -> Any:
    return ffi.NULL if cls is object else c_type_of(cls)


class Coop(Handle):
    """Agents that are registered and deregistered together. It is a draft until start(), and then needs no reference.

    A `with` block defines it: the end of the block starts it, and an exception discards it.
    """

    _release = lib.shunt_coop_release

    def __init__(
        self,
        env: Environment,
        name: str | None = None,
        *,
        dispatcher: Dispatcher | None = None,
        parent: "Coop | None" = None,
        reaction: Reaction = Reaction.INHERIT,
    ) -> None:
        owner = Environment._raw_of(env)
        dispatcher = default_dispatcher(env) if dispatcher is None else dispatcher
        options = Options(
            "shunt_coop_options",
            name=c_text(name),
            parent=Coop._raw_or_null(parent),
            dispatcher=Dispatcher._raw_of(dispatcher),
            reaction=Reaction(reaction).value,
        )
        self._adopt(create("shunt_coop*", lib.shunt_coop_create, owner, options.raw))
        self._keeps_gil = dispatcher._keeps_gil
        self._drafts = env._drafts
        self._drafts[self._address] = self

    @property
    def address(self) -> int:
        """The C handle, which also gives away the coop's dispatcher."""
        self._keeps_gil.clear()
        return self._address

    def agent(
        self,
        name: str | None = None,
        *,
        dispatcher: Dispatcher | None = None,
        priority: int = 0,
        reaction: Reaction = Reaction.INHERIT,
    ) -> Agent:
        """Adds an agent to the draft. By default it has the coop's dispatcher and reaction."""
        options = Options(
            "shunt_agent_options",
            name=c_text(name),
            dispatcher=Dispatcher._raw_or_null(dispatcher),
            priority=priority,
            reaction=Reaction(reaction).value,
            on_start=lib.shunt_python_on_start,
            on_finish=lib.shunt_python_on_finish,
        )
        hooks = _Hooks(partial(contains, self._drafts, self._address))
        agent = Agent._around(create("shunt_agent*", lib.shunt_agent_create, self._raw, options.with_user(hooks)))
        agent._hooks = weakref.ref(hooks)
        return agent

    def start(self) -> None:
        """Registers the coop: all its agents start, or none does."""
        self._drafts.pop(self._address, None)
        call(lib.shunt_coop_register, self._raw)

    def deregister(self, *, discard: bool = False) -> None:
        """Begins to end the coop and its children. Waiting messages are handled first, unless `discard`."""
        with suppress(Closed):
            call(lib.shunt_coop_deregister, self._raw, lib.SHUNT_END_NORMAL, stop_flags(discard))

    def wait(self, timeout: Duration | None = None) -> None:
        """Waits until it has ended, after which none of its handlers runs."""
        call(lib.shunt_coop_wait, self._raw, nanoseconds(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.start()
        else:
            self.deregister(discard=True)
