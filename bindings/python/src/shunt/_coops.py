"""The coops in which agents start and end together, and their supervisors."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self, TypeVar

from . import _native
from ._agents import Agent, Draft
from ._calls import Duration, Handle, positive, stop_flags
from ._dispatchers import Dispatcher, default_dispatcher
from ._environment import Environment, Reaction
from ._errors import Closed, WouldDeadlock
from ._handlers import check_is_plain
from ._library import lib
from ._native import nanoseconds, optional_nanoseconds
from ._states import Hooks
from ._types import read_as
from ._waiting import wait_for


class EndReason(Enum):
    """Why a coop has ended, unless Coop.deregister() was given a number."""

    NORMAL = lib.SHUNT_END_NORMAL
    SHUTDOWN = lib.SHUNT_END_SHUTDOWN
    PARENT = lib.SHUNT_END_PARENT
    FAILURE = lib.SHUNT_END_FAILURE


def _reason(code: int) -> EndReason | int:
    return EndReason(code) if code < lib.SHUNT_END_USER else code - int(lib.SHUNT_END_USER)


@dataclass(frozen=True)
class CoopEnded:
    """Tells a watcher of a coop's end."""

    name: str
    reason: EndReason | int
    failure: str
    """The text of its first failure, or ""."""
    tag: int
    """What was given to Agent.watch()."""


read_as(
    CoopEnded,
    "shunt_coop_end",
    lambda raw: CoopEnded(raw["name"], _reason(raw["reason"]), raw["failure"], raw["tag"]),
)

EndHook = TypeVar("EndHook", bound=Callable[[EndReason | int], object])


class Coop(Handle):
    """Agents that are registered and deregistered together. It is a draft until start(), and then needs no reference.

    A `with` block defines it: the end of the block starts it, and an exception discards it.
    """

    def __init__(
        self,
        env: Environment,
        name: str | None = None,
        *,
        dispatcher: Dispatcher | None = None,
        parent: "Coop | None" = None,
        reaction: Reaction = Reaction.INHERIT,
    ) -> None:
        options, dispatcher = _options(env, name, dispatcher, parent, reaction)
        self._define(lib.shunt_coop_create(env._raw, options), env, dispatcher)
        env._drafts[self._raw.address] = self

    def _define(self, raw: _native.Handle, env: Environment, dispatcher: Dispatcher) -> Self:
        self._raw, self._draft, self._keeps_gil = raw, Draft(), dispatcher._keeps_gil
        self._drafts, self._coroutines = env._drafts, env._coroutines
        self._wrap_dispatcher = dispatcher._wrapper()
        return self

    @property
    def address(self) -> int:
        """The C handle, which also gives away the coop's dispatcher."""
        self._keeps_gil.clear()
        return self._raw.address

    def agent(
        self,
        name: str | None = None,
        *,
        dispatcher: Dispatcher | None = None,
        priority: int = 0,
        reaction: Reaction = Reaction.INHERIT,
    ) -> Agent:
        """Adds an agent to the draft. By default it has the coop's dispatcher and reaction."""
        hooks = Hooks()
        options = {
            "name": name,
            "dispatcher": Dispatcher._raw_or_none(dispatcher),
            "priority": priority,
            "reaction": Reaction(reaction).value,
            "on_start": hooks.first,
            "on_finish": hooks.last,
        }
        wrap = self._wrap_dispatcher if dispatcher is None else dispatcher._wrapper()
        agent = Agent._around(lib.shunt_agent_create(self._raw, options), self._coroutines, wrap)
        agent._hooks, agent._draft = weakref.ref(hooks), self._draft
        return agent

    def on_ended(self, hook: EndHook) -> EndHook:
        """Has a draft tell `hook` why it has ended, once its agents are gone."""
        check_is_plain(hook)
        lib.shunt_coop_attach(self._raw, None, lambda reason: hook(_reason(reason)))
        return hook

    def start(self) -> None:
        """Registers the coop: all its agents start, or none does."""
        self._draft.end()
        self._drafts.pop(self._raw.address, None)
        lib.shunt_coop_register(self._raw)

    def deregister(self, *, discard: bool = False, reason: int | None = None) -> None:
        """Begins to end the coop and its children. Waiting messages are handled first, unless `discard`.

        Watchers and end hooks are told `reason`, a number of your own from 0 up, in place of EndReason.NORMAL.
        """
        if reason is not None and not 0 <= reason < 2**32 - lib.SHUNT_END_USER:
            raise ValueError(f"a reason is from 0 to {2**32 - lib.SHUNT_END_USER - 1}, not {reason}")
        code = lib.SHUNT_END_NORMAL if reason is None else lib.SHUNT_END_USER + reason
        self._draft.end()
        with suppress(Closed):
            lib.shunt_coop_deregister(self._raw, code, stop_flags(discard))

    def wait(self, timeout: Duration | None = None) -> None:
        """Waits until it has ended, after which none of its handlers runs."""
        if self._coroutines.is_here():
            raise WouldDeadlock("the environment's `async def` handlers need this loop: await wait_async()")
        lib.shunt_coop_wait(self._raw, nanoseconds(timeout))

    async def wait_async(self, timeout: Duration | None = None) -> CoopEnded:
        """Waits until it has ended. That deals with its failure, as for a watcher."""
        limit = nanoseconds(timeout)
        ended: CoopEnded = await wait_for(lambda agent, then: lib.shunt_await_coop(agent, self._raw, limit, then))
        return ended

    def __enter__(self) -> Self:
        self._draft.is_in_block = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.start()
        else:
            self.deregister(discard=True)


def _options(
    env: Environment, name: str | None, dispatcher: Dispatcher | None, parent: Coop | None, reaction: Reaction
) -> tuple[dict[str, Any], Dispatcher]:
    Environment._raw_of(env)
    dispatcher = default_dispatcher(env) if dispatcher is None else dispatcher
    handles = {"parent": Coop._raw_or_none(parent), "dispatcher": Dispatcher._raw_of(dispatcher)}
    return {"name": name, "reaction": Reaction(reaction).value, **handles}, dispatcher


def supervise(
    env: Environment,
    factory: Callable[[Coop], object],
    name: str | None = None,
    *,
    dispatcher: Dispatcher | None = None,
    parent: Coop | None = None,
    max_restarts: int | None = 3,
    backoff: Duration | None = None,
    max_backoff: Duration | None = None,
    reset_after: Duration | None = None,
    jitter: float = 0,
) -> Coop:
    """Starts a coop that `factory` fills with agents, and a new one each time that fails. Returns their supervisor.

    An agent keeps its mbox and its backlog from one life to the next. With `max_restarts` at None there is no limit.
    """
    check_is_plain(factory)
    options, chosen = _options(env, name, dispatcher, parent, Reaction.INHERIT)
    restart = {
        "max_restarts": positive("max_restarts", max_restarts) or 2**64 - 1,
        "backoff_ns": optional_nanoseconds(backoff),
        "max_backoff_ns": optional_nanoseconds(max_backoff),
        "reset_after_ns": optional_nanoseconds(reset_after),
        "jitter": jitter,
    }

    def fill(raw: _native.Handle) -> None:
        draft = Coop.__new__(Coop)._define(raw, env, chosen).__enter__()
        draft._draft.is_supervised = True
        try:
            factory(draft)
        finally:
            draft._draft.end()

    supervisor = Coop.__new__(Coop)._define(lib.shunt_coop_supervise(env._raw, options, restart, fill), env, chosen)
    supervisor._draft.end()
    return supervisor
