"""The library's waits as awaitables. Each is a wait of some agent's task, and so holds no thread."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from . import _native
from ._calls import NEVER
from ._errors import Error, Interrupted, Timeout
from ._library import lib, support

R = TypeVar("R")
Begin = Callable[[_native.Handle, dict[str, Any]], object]
"""Calls a shunt_await_ function with an agent and a continuation."""
Read = Callable[[_native.Handle], Any]
"""Makes a wait's result of the message that it borrows."""


class Outcome(NamedTuple):
    value: Any = None
    error: Error | None = None

    @classmethod
    def of(cls, status: int, message: _native.Handle | None, read: Read = _native.decode) -> "Outcome":
        try:
            _native.check(status)
        except Error as error:
            return cls(error=error.with_traceback(None))
        return cls(None if message is None else read(message))

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Call(Generic[R]):
    """Makes a function a callback that never fails, and keeps what it returns or raises for the caller."""

    def __init__(self, function: Callable[[], R]) -> None:
        self._function = function
        self._results: list[R] = []
        self._exceptions: list[BaseException] = []

    def __call__(self) -> None:
        try:
            self._results.append(self._function())
        except BaseException as exception:
            self._exceptions.append(exception)

    def unwrap(self) -> R:
        if self._exceptions:
            raise self._exceptions.pop()
        return self._results.pop()


@dataclass
class Step:
    """What a coroutine yields if the library itself resumes it."""

    begin: Begin
    read: Read = _native.decode

    def __await__(self) -> Generator["Step", Outcome, Outcome]:
        return (yield self)


class Turn(ABC):
    """Keeps an agent's turn for a coroutine on an asyncio loop."""

    is_in_use: ClassVar[bool] = False
    """Whether the process has ever had an agent that needs one."""
    agent: _native.Handle
    raw: _native.Handle
    """The library's task."""
    is_open: bool
    put_off: list[Callable[[], object]]
    """The cancels that wait for its end."""
    task: object
    """The handler's own asyncio task. Those that it creates inherit the turn, and may outlive it."""

    @abstractmethod
    def post(self, work: Callable[[], object]) -> None:
        """Has `work` done as the agent's own code."""


context_turn: ContextVar[Turn | None] = ContextVar("shunt.turn", default=None)
"""That of the handler that this code descends from. A function in asyncio.to_thread() inherits it."""
support.get_turn = context_turn.get


class _Stepping(threading.local):
    """A context variable would pass on to the coroutines that a step hands to an asyncio loop."""

    is_on = False


stepping = _Stepping()


def is_stepped() -> bool:
    return stepping.is_on


def current_turn() -> Turn | None:
    turn = context_turn.get()
    return turn if turn and turn.is_open else None


def within_turn(function: Callable[[], R]) -> R:
    """Calls a function that sends. A drain takes only what an agent's own code sends, and a handler's turn is that."""
    turn = current_turn()
    if turn is None:
        return function()
    call = Call(function)
    lib.shunt_task_call_within(turn.raw, call)
    return call.unwrap()


class Bridge:
    """An agent that waits for asyncio's own tasks, and holds the requests by which turns are kept.

    It has an environment to itself, so that it holds up no stop.
    """

    _only: "Bridge | None" = None
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._env = lib.shunt_env_create({"reaction": lib.SHUNT_REACTION_IGNORE})
        self._env.leak()
        options = {
            "name": "shunt-waits",
            "on_thread_start": lambda: _native.keep_gil_while(True),
            "on_thread_stop": lambda: _native.keep_gil_while(None),
        }
        coop = lib.shunt_coop_create(
            self._env, {"dispatcher": lib.shunt_dispatcher_create_one_thread(self._env, options)}
        )
        self.agent = lib.shunt_agent_create(coop, {"name": "asyncio"})
        self.mbox = lib.shunt_agent_mbox(self.agent)
        lib.shunt_agent_subscribe(self.agent, {"handler": self._hold})
        lib.shunt_coop_register(coop)

    @classmethod
    def get(cls) -> "Bridge":
        with cls._lock:
            cls._only = cls._only or cls()
            return cls._only

    @classmethod
    def _forget(cls) -> None:
        cls._only, cls._lock = None, threading.Lock()

    @classmethod
    def close(cls) -> None:
        if cls._only:
            lib.shunt_env_stop(cls._only._env, lib.SHUNT_STOP_DISCARD)
            with suppress(Timeout):
                lib.shunt_env_wait(cls._only._env, 1_000_000_000)

    def _hold(self, borrowed: _native.Handle) -> None:
        """The request is a function, which is given the means to answer it.

        A drain waits for a reply for as long as a task holds the request, while it cuts any other wait short.
        """
        give = _native.decode(borrowed)

        def start(kept: _native.Handle) -> None:
            request = lib.shunt_message_take(kept)
            lib.shunt_await_time(self.agent, NEVER, {"resume": lambda *_: None})

            def answer() -> None:
                with suppress(Error):
                    lib.shunt_message_reply(request, _native.encode(None))
                lib.shunt_task_cancel(task)

            give(answer)

        task = lib.shunt_task_spawn(self.agent, {"message": borrowed, "start": start})


os.register_at_fork(after_in_child=Bridge._forget)


async def wait_for(begin: Begin, *, sends: bool = False) -> Any:
    """Gives the value of the message that the wait ends with, or raises its status."""
    outcome = await (Step(begin) if is_stepped() else _wait_in_asyncio(begin, sends))
    return outcome.unwrap()


async def _wait_in_asyncio(begin: Begin, sends: bool) -> Outcome:
    # Importing asyncio takes longer than importing all of this package.
    import asyncio

    loop, home, turn = asyncio.get_running_loop(), threading.get_ident(), current_turn()
    # The turn lasts until its waits have ended. Only a send needs it, to be accepted in a drain.
    if turn and not sends and turn.task is not asyncio.current_task():
        turn = None
    future: asyncio.Future[Outcome] = loop.create_future()
    agent, kind = (turn.agent, lib.SHUNT_TASK_CHILD) if turn else (Bridge.get().agent, lib.SHUNT_TASK_FREE)
    tasks: list[_native.Handle] = []
    is_settled = False

    def deliver(outcome: Outcome) -> None:
        if not future.done():
            future.set_result(outcome)

    def settle(outcome: Outcome) -> None:
        nonlocal is_settled
        is_settled = True
        if threading.get_ident() == home:
            deliver(outcome)
        else:
            # The loop may have been closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(deliver, outcome)

    def start(_: None) -> None:
        try:
            if not future.cancelled():
                begin(agent, {"resume": lambda status, message: settle(Outcome.of(status, message))})
        except Error as error:
            settle(Outcome(error=error))

    def on_end() -> None:
        if not is_settled:
            settle(Outcome(error=Interrupted("a stop has ended the wait")))

    def spawn() -> None:
        tasks.append(lib.shunt_task_spawn(agent, {"kind": kind, "start": start, "destroy": on_end}))
        if future.cancelled():
            lib.shunt_task_cancel(tasks.pop())

    if turn:
        turn.post(spawn)
    else:
        spawn()
    try:
        return await future
    finally:
        if not is_settled:
            for task in tasks:
                lib.shunt_task_cancel(task)
