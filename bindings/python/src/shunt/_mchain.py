"""Queues that threads and coroutines read themselves."""

import os
import time
import types
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Self

from . import _native
from ._calls import NEVER, Duration, stop_flags
from ._coroutines import running_loop
from ._environment import Environment
from ._errors import Closed
from ._library import lib
from ._limit import Limit, limit_options, note_limit
from ._mbox import Mbox, Message, T
from ._native import nanoseconds
from ._routes import Queue, has_held_up_reader
from ._waiting import is_stepped, wait_for

_NOTHING: Any = object()
# Reading what is ready never suspends. Like a thread with the GIL, a reader makes way after this many seconds.
_LONGEST_STREAK = 0.005


@_native.with_own_methods
class Mchain(_native.Receiver[T], Mbox[T]):
    """One FIFO for any number of writers and readers. Iteration ends once it is closed and empty; `with` closes it.

    `on_not_empty` runs after a send into an empty chain, and `on_empty` after a read that leaves it empty. A reader
    that finds it empty polls for `spin` before it sleeps.
    """

    _streak_ends: float | None = None
    """Set while a coroutine has been reading since its loop last ran."""

    def __init__(
        self,
        env: Environment,
        limit: Limit | None = None,
        *,
        name: str | None = None,
        preallocate: bool = False,
        spin: Duration = 0,
        on_not_empty: Callable[[], object] | None = None,
        on_empty: Callable[[], object] | None = None,
    ) -> None:
        owner = Environment._raw_of(env)
        options = {
            "name": name,
            "limit": None if limit is None else limit_options(limit),
            "flags": lib.SHUNT_MCHAIN_PREALLOCATE if preallocate else 0,
            "spin_ns": nanoseconds(spin),
            "on_not_empty": on_not_empty,
            "on_empty": on_empty,
        }
        self._chain = lib.shunt_mchain_create(owner, options)
        self._set_mchain(self._chain)
        self._adopt(lib.shunt_mchain_mbox(self._chain))
        self._queue = Queue(partial(has_held_up_reader, self._raw.address))
        note_limit(self._queue, limit, object)

    def receive_message(self, timeout: Duration | None = None) -> Message[T]:
        """Like receive(), for a message to reply to or to forward."""
        return Message(lib.shunt_mchain_receive(self._chain, nanoseconds(timeout)))

    async def receive_async(self) -> T:
        """Like receive(), without blocking the asyncio loop. Cancelling it loses no message."""
        value: T
        if is_stepped():
            value = await wait_for(lambda agent, then: lib.shunt_await_mchain(agent, self._chain, NEVER, then))
            return value
        if (ends := self._streak_ends) and time.monotonic() > ends:
            self._end_streak()
            await _next_turn()
        if (value := self._poll(_NOTHING)) is not _NOTHING:
            if not self._streak_ends and (loop := running_loop()):
                self._streak_ends = time.monotonic() + _LONGEST_STREAK
                loop.call_soon(self._end_streak)
            return value
        while value is _NOTHING:
            if not await _spinner.finds_readable(self):
                await _until_readable(self.fileno())
            value = self._poll(_NOTHING)
        return value

    def _end_streak(self) -> None:
        self._streak_ends = None

    def close(self, *, discard: bool = False) -> None:
        """Refuses further messages. What it holds can still be read, unless `discard`."""
        lib.shunt_mchain_close(self._chain, stop_flags(discard))

    @property
    def is_closed(self) -> bool:
        return bool(lib.shunt_mchain_is_closed(self._chain))

    @property
    def size(self) -> int:
        return int(lib.shunt_mchain_size(self._chain))

    def fileno(self) -> int:
        """A descriptor to poll, as by `selectors`. It is readable while the chain holds a message or is closed."""
        return int(lib.shunt_mchain_descriptor(self._chain))

    def __iter__(self) -> Self:
        return self

    def __await__(self) -> Generator[Any, None, T]:
        return self.receive_async().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.receive_async()
        except Closed:
            raise StopAsyncIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


class _Spinner:
    """Spares a loop from sleeping for a message that comes sooner than it would wake up.

    It spins in slices, between which the loop runs, and ever more rarely while that is in vain. All chains share one,
    or each new one would begin by spinning.
    """

    SLICES = 4
    SLICE_NS = 10_000
    CHEAP_SLICES = 2
    """About what sleeping costs. The rest is only for a sender that has itself gone to sleep."""
    MOST_SKIPS = 1023

    def __init__(self) -> None:
        self._skips = self._skipped = 0
        self._has_retried = False

    async def finds_readable(self, chain: Mchain[Any]) -> bool:
        # Another task of this loop may be about to send.
        await _next_turn()
        if chain._is_readable():
            return True
        if self._skipped < self._skips:
            self._skipped += 1
            return False
        # It counts as in vain from the start, so that the other tasks of this turn do not all spin too.
        self._skips, self._skipped = min(2 * self._skips + 1, self.MOST_SKIPS), 0
        may_retry, self._has_retried = not self._has_retried, False
        for index in range(self.SLICES):
            if chain._spin(self.SLICE_NS):
                if index < self.CHEAP_SLICES:
                    self._skips = 0
                elif may_retry:
                    self._skipped, self._has_retried = self._skips, True
                return True
            await _next_turn()
            if chain._is_readable():
                return True
        return False


_spinner = _Spinner()


@types.coroutine
def _next_turn() -> Generator[None, None, None]:
    """What asyncio.sleep(0) does."""
    yield


async def _until_readable(descriptor: int) -> None:
    # Importing asyncio takes longer than importing all of this package.
    import asyncio

    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    # A loop keeps one reader for each descriptor, and several tasks may wait for one chain.
    own = os.dup(descriptor)
    try:
        loop.add_reader(own, readable.set)
        await readable.wait()
    finally:
        loop.remove_reader(own)
        os.close(own)
