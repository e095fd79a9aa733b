"""Runs an agent's coroutines as tasks of the library, which keeps their order and unwinds them."""

import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from . import _native
from ._calls import NEVER, Handle
from ._errors import Error
from ._library import lib
from ._waiting import Bridge, Outcome, Step, Turn, runner, wait_for

if TYPE_CHECKING:
    import asyncio

Body = Callable[[], Awaitable[object]]
Prepare = Callable[[Any], Body]
"""Is given the task's message, or None, at its first step."""


class Task(Handle):
    """A coroutine that an agent runs between its handlers. It needs no reference to go on."""

    def cancel(self) -> None:
        """Closes the coroutine at its next wait, which runs its `finally` blocks."""
        lib.shunt_task_cancel(self._raw)

    @property
    def has_ended(self) -> bool:
        return bool(lib.shunt_task_has_ended(self._raw))

    async def wait_async(self, timeout: float | None = None) -> None:
        """Raises Failed if it has failed, and Interrupted if it was cancelled."""
        limit = _native.nanoseconds(timeout)
        await wait_for(lambda agent, then: lib.shunt_await_task(agent, self._raw, limit, then))


async def _run(body: Body, run_by: Turn | type[Step]) -> None:
    runner.set(run_by)
    await body()


class Stepper:
    """Runs a coroutine on the agent's own dispatcher, one step for each of the library's waits."""

    def __init__(self, agent: _native.Handle, prepare: Prepare) -> None:
        self._agent, self._prepare, self._context = agent, prepare, contextvars.Context()
        self._coroutine: Coroutine[Any, Any, None] | None = None

    def start(self, message: _native.Handle | None) -> None:
        self._coroutine = _run(self._prepare(message), Step)
        self._step(None)

    def _step(self, outcome: Outcome | None) -> None:
        assert self._coroutine
        with suppress(StopIteration):
            while True:
                step = self._context.run(self._coroutine.send, outcome)
                if not isinstance(step, Step):
                    raise TypeError("a spawned coroutine, or one in virtual time, can await only Shunt's own waits")
                try:
                    step.begin(self._agent, {"resume": lambda status, message: self._step(Outcome.of(status, message))})
                    return
                except Error as error:
                    outcome = Outcome(error=error)

    def end(self) -> None:
        if self._coroutine:
            self._context.run(self._coroutine.close)


class _LoopTurn(Turn):
    """The library's task waits, and so keeps the turn, until the coroutine has work for it or has ended."""

    def __init__(self, agent: _native.Handle, prepare: Prepare, loop: "asyncio.AbstractEventLoop") -> None:
        self.agent, self.is_open = agent, True
        self._prepare, self._loop = prepare, loop
        self.task: asyncio.Task[None] | None = None
        self._posted: deque[Callable[[], object]] = deque()
        # Whoever pops it ends the wait.
        self._wakers: list[Callable[[], None]] = []
        self._has_ended = False

    def start(self, message: _native.Handle | None) -> None:
        self._loop.call_soon_threadsafe(self._launch, self._prepare(message), context=contextvars.Context())
        self._serve(lib.SHUNT_OK, None)

    def _launch(self, body: Body) -> None:
        if not self._has_ended:
            _native.divert_sends()
            self.task = self._loop.create_task(_run(body, self))
            self.task.add_done_callback(self._on_done)
            # asyncio.run() cancels every task that it knows of on sys.exit(), before the environment can drain.
            sys.modules["asyncio"].tasks._unregister_task(self.task)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self.is_open, self.task = False, None
        exception = None if task.cancelled() else task.exception()
        if not self._has_ended:
            self.post(partial(self._finish, exception))

    def _finish(self, exception: BaseException | None) -> None:
        self._has_ended = True
        if exception is not None:
            raise exception

    def post(self, work: Callable[[], object]) -> None:
        self._posted.append(work)
        self._wake()

    def _wake(self) -> None:
        with suppress(IndexError):
            self._wakers.pop()()

    def _on_waiting(self, waker: Callable[[], None]) -> None:
        self._wakers.append(waker)
        if self._posted or self._has_ended:
            self._wake()

    def _serve(self, status: int, _: object) -> None:
        _native.check(status)
        while self._posted:
            self._posted.popleft()()
        if not self._has_ended:
            # A drain would end a handler's wait that has no timeout at all.
            request = _native.encode(self._on_waiting)
            lib.shunt_await_reply(self.agent, Bridge.get().mbox, request, NEVER // 2, {"resume": self._serve})

    def end(self) -> None:
        was_unwound, self._has_ended, self.is_open = not self._has_ended, True, False
        self._posted.clear()
        self._wake()
        if was_unwound:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())


def running_loop() -> "asyncio.AbstractEventLoop | None":
    with suppress(KeyError, RuntimeError):
        loop: asyncio.AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
        return loop
    return None


_own_loops: dict[int, "asyncio.AbstractEventLoop"] = {}


def _own_loop() -> "asyncio.AbstractEventLoop":
    """One for the process, on a thread of its own."""
    import asyncio

    def serve() -> None:
        while True:
            # A handler's sys.exit() is only its failure.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    if os.getpid() not in _own_loops:
        loop = asyncio.new_event_loop()
        if _own_loops.setdefault(os.getpid(), loop) is loop:
            # The import fails while Python exits.
            with suppress(RuntimeError):
                from ._executor import Executor

                loop.set_default_executor(Executor())
            threading.Thread(target=serve, name="shunt-asyncio", daemon=True).start()
        else:
            loop.close()
    return _own_loops[os.getpid()]


class Coroutines:
    """Where an environment's `async def` handlers run."""

    def __init__(self, is_virtual: bool = False) -> None:
        self._is_virtual = is_virtual
        self.agents: WeakSet[_native.Handle] = WeakSet()
        """Those that have such handlers."""
        self.starting: WeakSet[_native.Handle] = WeakSet()
        """Those whose `async def` start hooks have not ended."""
        self._handling: WeakSet[_native.Handle] = WeakSet()
        self.loop: asyncio.AbstractEventLoop | None = None

    def prepare(self, agent: _native.Handle, *, is_start: bool = False) -> None:
        """Starts the threads now, because Python starts none while it exits."""
        if not self._is_virtual:
            self.agents.add(agent)
            (self.starting if is_start else self._handling).add(agent)
            self.loop = self.loop or _own_loop()
            if self.is_here():
                _native.divert_sends()
            Bridge.get()

    def is_here(self) -> bool:
        """Whether blocking this thread would hold them up."""
        return bool(self.agents) and self.loop is running_loop()

    def holds_up(self, agent: _native.Handle) -> bool:
        """Whether blocking this thread may keep the agent from its next message."""
        return (agent in self._handling or agent in self.starting) and self.is_here()

    def keep_turn(self, agent: _native.Handle, prepare: Prepare, message: _native.Handle | None = None) -> None:
        loop = None if self._is_virtual else self.loop
        task = _LoopTurn(agent, prepare, loop) if loop else Stepper(agent, prepare)
        options = {"kind": lib.SHUNT_TASK_KEEP_TURN, "message": message, "start": task.start, "destroy": task.end}
        lib.shunt_task_spawn(agent, options)
