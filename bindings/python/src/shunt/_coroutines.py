"""Runs an agent's coroutines as tasks of the library, which keeps their order and unwinds them."""

import contextvars
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

from . import _native
from ._calls import NEVER, Duration, Handle
from ._errors import Error, Interrupted, WrongContext
from ._library import lib
from ._shielding import put_off_cancels, shield_subtasks, unshield_subtasks
from ._waiting import Bridge, Outcome, Read, Step, Turn, context_turn, stepping, wait_for

if TYPE_CHECKING:
    import asyncio

Body = Callable[[], Awaitable[object]]
Prepare = Callable[[Any], Body]
"""Is given the task's message, or None, at its first step."""

_SPAWN_POLL_NS = 1_000_000
_LOOP_IS_GONE = "the program left the handler's loop inside `async with Environment()`: use asyncio.run()"


class Task(Handle):
    """A coroutine that an agent runs between its handlers. It needs no reference to go on."""

    # An `async def` handler leaves the spawning to its agent, a moment later.
    _is_spawned = _is_cancelled = False
    _spawning: Callable[[], object]

    def _spawner(self, agent: _native.Handle, options: dict[str, Any]) -> Callable[[], None]:
        """If the function is dropped uncalled, the task has been unwound."""

        def spawn() -> None:
            self._raw, self._is_spawned = lib.shunt_task_spawn(agent, options), True
            if self._is_cancelled:
                self.cancel()

        self._spawning = ref(spawn)
        return spawn

    def cancel(self) -> None:
        """Closes the coroutine at its next wait, which runs its `finally` blocks."""
        self._is_cancelled = True
        if self._is_spawned:
            lib.shunt_task_cancel(self._raw)

    @property
    def has_ended(self) -> bool:
        is_dropped = self._spawning() is None
        return bool(lib.shunt_task_has_ended(self._raw)) if self._is_spawned else is_dropped

    async def wait_async(self, timeout: Duration | None = None) -> None:
        """Raises Failed if it has failed, and Interrupted if it was cancelled."""
        limit = _native.nanoseconds(timeout)
        while self._spawning() and not self._is_spawned:
            await wait_for(lambda agent, then: lib.shunt_await_time(agent, _SPAWN_POLL_NS, then))
        if not self._is_spawned:
            raise Interrupted("the task was unwound before it began")
        await wait_for(lambda agent, then: lib.shunt_await_task(agent, self._raw, limit, then))


async def _run(body: Body, turn: Turn | None = None) -> None:
    context_turn.set(turn)
    await body()


class Stepper:
    """Runs a coroutine on the agent's own dispatcher, one step for each of the library's waits."""

    def __init__(self, agent: _native.Handle, prepare: Prepare) -> None:
        self._agent, self._prepare, self._context = agent, prepare, contextvars.Context()
        self._coroutine: Coroutine[Any, Any, None] | None = None

    @classmethod
    def of(cls, agent: _native.Handle, coroutine: Coroutine[Any, Any, object]) -> dict[str, Any]:
        """The callbacks of a task that runs `coroutine`."""
        stepper = cls(agent, lambda _: lambda: coroutine)

        def end() -> None:
            stepper.end()
            coroutine.close()

        return {"start": stepper.start, "destroy": end}

    def start(self, message: _native.Handle | None) -> None:
        self._coroutine = _run(self._prepare(message))
        self._step(None)

    def _resume(self, read: Read, status: int, message: _native.Handle | None) -> None:
        self._step(Outcome.of(status, message, read))

    def _enter(self, method: Callable[..., object], *arguments: object) -> object:
        was_on, stepping.is_on = stepping.is_on, True
        try:
            return self._context.run(method, *arguments)
        finally:
            stepping.is_on = was_on

    def _step(self, outcome: Outcome | None) -> None:
        assert self._coroutine
        with suppress(StopIteration):
            while True:
                step = self._enter(self._coroutine.send, outcome)
                if not isinstance(step, Step):
                    raise TypeError("a spawned coroutine, or one in virtual time, can await only Shunt's own waits")
                try:
                    step.begin(self._agent, {"resume": partial(self._resume, step.read)})
                    return
                except Error as error:
                    outcome = Outcome(error=error)

    def end(self) -> None:
        if self._coroutine:
            self._enter(self._coroutine.close)


class _LoopTurn(Turn):
    """The library's task waits, and so keeps the turn, until the coroutine has work for it or has ended."""

    def __init__(
        self, agent: _native.Handle, prepare: Prepare, loop: "asyncio.AbstractEventLoop", unended: "set[_LoopTurn]"
    ) -> None:
        self.agent, self.is_open, self.put_off = agent, True, []
        self._prepare, self.loop, self._unended = prepare, loop, unended
        self._bodies: list[Body] = []
        self.task: asyncio.Task[None] | None = None
        self._posted: deque[Callable[[], object]] = deque()
        # Whoever pops it ends the wait.
        self._wakers: list[Callable[[], None]] = []
        self._has_ended = False

    def start(self, message: _native.Handle | None) -> None:
        self._unended.add(self)
        self._bodies.append(self._prepare(message))
        self._serve(lib.SHUNT_OK, None)

    def launch(self, raw: _native.Handle) -> None:
        """Follows start(), because the coroutine needs the handle of its task."""
        self.raw = raw

        def create_task() -> None:
            if not self._has_ended:
                _native.divert_sends(True)
                if self.loop in _borrowers:
                    shield_subtasks(self.loop)
                self.task = self.loop.create_task(_run(self._bodies.pop(), self))
                self.task.add_done_callback(self._on_done)
                put_off_cancels(self.task, self)

        try:
            self.loop.call_soon_threadsafe(create_task, context=contextvars.Context())
        except RuntimeError:
            lib.shunt_task_cancel(raw)
            raise

    def cancel(self) -> None:
        """For the loop's thread."""
        self.is_open = False
        if self.task and not self.task.cancelling():
            self.task.cancel()

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        was_open, self.is_open, self.task = self.is_open, False, None
        while self.put_off:
            self.put_off.pop()()
        exception = None
        try:
            exception = task.exception()
        except BaseException as cancellation:
            if was_open:
                exception = Interrupted("the handler ended early, as something that it awaited was cancelled")
                exception.__cause__ = cancellation
        self.conclude(exception)

    def conclude(self, exception: BaseException | None) -> None:
        """Gives the turn back. With an exception, the handler has failed."""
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
        self._unended.discard(self)
        self._posted.clear()
        self._wake()
        if was_unwound:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self.cancel)


def running_loop() -> "asyncio.AbstractEventLoop | None":
    try:
        loop: asyncio.AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None
    return loop


_borrowers: "Counter[asyncio.AbstractEventLoop]" = Counter()
"""How many environments use each of the program's own loops."""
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
        self.is_virtual = is_virtual
        self.agents: WeakSet[_native.Handle] = WeakSet()
        """Those that have such handlers."""
        self.starting: WeakSet[_native.Handle] = WeakSet()
        """Those whose `async def` start hooks have not ended, or may run again after a restart."""
        self._handling: WeakSet[_native.Handle] = WeakSet()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turns: set[_LoopTurn] = set()
        self._is_loop_gone = False

    def borrow(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        _borrowers[loop] += 1

    def give_back(self, loop: "asyncio.AbstractEventLoop") -> None:
        """Leaves the running loop and its thread as they were."""
        # Only a stop that was given up leaves any, and asyncio.run() would wait for them.
        for turn in self._turns.copy():
            if turn.loop is loop:
                turn.cancel()
        _borrowers[loop] -= 1
        if not _borrowers[loop]:
            del _borrowers[loop]
            if Turn.is_in_use:
                _native.divert_sends(loop in _own_loops.values())
                unshield_subtasks(loop)

    def fail_if_loop_is_gone(self) -> None:
        """For the exit, as after Ctrl-C in run_until_complete(). Nothing will run a loop of the program's again."""
        if self._loop in _borrowers and self._loop and not self._loop.is_running():
            self._is_loop_gone = True
            for turn in self._turns.copy():
                turn.conclude(WrongContext(_LOOP_IS_GONE))

    def prepare(self, agent: _native.Handle, *, is_start: bool = False) -> None:
        """Starts the threads now, because Python starts none while it exits."""
        if not self.is_virtual:
            Turn.is_in_use = True
            self.agents.add(agent)
            (self.starting if is_start else self._handling).add(agent)
            self._loop = self._loop or _own_loop()
            if self.is_here():
                _native.divert_sends(True)
            Bridge.get()

    def is_here(self) -> bool:
        """Whether blocking this thread would hold them up."""
        return bool(self.agents) and self._loop is running_loop()

    def holds_up(self, agent: _native.Handle) -> bool:
        """Whether blocking this thread may keep the agent from its next message."""
        return (agent in self._handling or agent in self.starting) and self.is_here()

    def keep_turn(self, agent: _native.Handle, prepare: Prepare, message: _native.Handle | None = None) -> None:
        loop = None if self.is_virtual else self._loop
        task = _LoopTurn(agent, prepare, loop, self._turns) if loop else Stepper(agent, prepare)
        options = {"kind": lib.SHUNT_TASK_KEEP_TURN, "message": message, "start": task.start, "destroy": task.end}
        raw = lib.shunt_task_spawn(agent, options)
        if isinstance(task, _LoopTurn):
            task.launch(raw)
            if self._is_loop_gone:
                task.conclude(WrongContext(_LOOP_IS_GONE))
