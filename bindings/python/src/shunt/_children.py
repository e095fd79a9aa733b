"""Awaiting several things at once, also where there is no asyncio loop: in a spawned coroutine, or in virtual time."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from . import _native
from ._calls import NEVER, Duration
from ._coroutines import Stepper
from ._errors import Timeout
from ._library import lib
from ._waiting import is_stepped, wait_for

R = TypeVar("R")


async def gather(*awaitables: Awaitable[R], timeout: Duration | None = None) -> list[R]:
    """What each gives, in order. The first exception, or the timeout, cancels the others and is raised."""
    results = await _Children(awaitables, len(awaitables)).run(timeout)
    return [results[index] for index in range(len(awaitables))]


async def race(*awaitables: Awaitable[R], timeout: Duration | None = None) -> tuple[int, R]:
    """The index and the result of the first to end, or its exception. The others are cancelled by then."""
    if not awaitables:
        raise ValueError("a race needs something to await")
    return next(iter((await _Children(awaitables, 1).run(timeout)).items()))


class _Children(Generic[R]):
    def __init__(self, awaitables: Sequence[Awaitable[R]], wanted: int) -> None:
        self._awaitables, self._wanted = awaitables, wanted
        self._results: dict[int, R] = {}
        self._exceptions: list[Exception] = []

    def _is_settled(self) -> bool:
        return bool(self._exceptions) or len(self._results) >= self._wanted

    async def run(self, timeout: Duration | None) -> dict[int, R]:
        try:
            limit = _native.nanoseconds(timeout)
            await (wait_for(partial(self._spawn, limit)) if is_stepped() else self._run_in_asyncio(limit))
        finally:
            # Those that never began.
            for awaitable in self._awaitables:
                if isinstance(awaitable, Coroutine):
                    awaitable.close()
        if self._exceptions:
            raise self._exceptions.pop()
        return self._results

    async def _run_child(self, index: int, cancel_siblings: Callable[[], object]) -> None:
        try:
            self._results[index] = await self._awaitables[index]
        except Exception as exception:
            if not self._is_settled():
                self._exceptions.append(exception)
        if self._is_settled():
            cancel_siblings()

    def _spawn(self, limit: int, agent: _native.Handle, then: dict[str, Any]) -> None:
        cancel_siblings = partial(lib.shunt_task_cancel_siblings, agent)
        for index in range(len(self._awaitables)):
            if not self._is_settled():
                child = Stepper.of(agent, self._run_child(index, cancel_siblings))
                lib.shunt_task_spawn(agent, {"kind": lib.SHUNT_TASK_CHILD, **child})
        lib.shunt_await_children(agent, 0, limit, then)

    async def _run_in_asyncio(self, limit: int) -> None:
        import asyncio

        tasks: list[asyncio.Task[None]] = []

        def cancel_others() -> None:
            for task in tasks:
                if task is not asyncio.current_task() and not task.cancelling():
                    task.cancel()

        try:
            for index in range(len(self._awaitables)):
                if not self._is_settled():
                    tasks.append(asyncio.create_task(self._run_child(index, cancel_others)))
            late = tasks and (await asyncio.wait(tasks, timeout=None if limit >= NEVER else limit / 1e9))[1]
        finally:
            cancel_others()
            # A child that never began has not passed its cancel on.
            given = [each for each in self._awaitables if asyncio.isfuture(each)]
            for future in given:
                if not (isinstance(future, asyncio.Task) and future.cancelling()):
                    future.cancel()
            if unended := [each for each in (*tasks, *given) if not each.done()]:
                await asyncio.wait(unended)
        if not self._is_settled():
            raise Timeout("what was awaited did not end in time") if late else asyncio.CancelledError
