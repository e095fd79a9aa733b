"""Queues that threads and coroutines read themselves."""

import os
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any, Self

from . import _native
from ._calls import NEVER, Duration, Handle, Options, c_text, call, create, nanoseconds
from ._environment import Environment, stop_flags
from ._errors import Closed, Empty
from ._library import ffi, lib
from ._limit import CLimit, Limit
from ._mbox import Mbox, Message, T


class _Chain(Handle):
    _release = lib.shunt_mchain_release


class Mchain(Mbox[T]):
    """One FIFO for any number of writers and readers. Iteration ends once it is closed and empty; `with` closes it.

    `on_not_empty` runs after a send into an empty chain, and `on_empty` after a read that leaves it empty. A reader
    that finds it empty polls for `spin` before it sleeps.
    """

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
        options = Options(
            "shunt_mchain_options",
            name=c_text(name),
            flags=lib.SHUNT_MCHAIN_PREALLOCATE if preallocate else 0,
            spin_ns=nanoseconds(spin),
            on_not_empty=lib.shunt_python_on_not_empty if on_not_empty else ffi.NULL,
            on_empty=lib.shunt_python_on_empty if on_empty else ffi.NULL,
        )
        if limit is not None:
            options.raw.limit = CLimit(limit).hand_over()
        raw = options.with_user(SimpleNamespace(on_not_empty=on_not_empty, on_empty=on_empty))
        self._chain = _Chain._adopting(create("shunt_mchain*", lib.shunt_mchain_create, owner, raw))
        self._adopt(lib.shunt_mbox_retain(lib.shunt_mchain_mbox(self._chain._raw)))

    def receive(self, timeout: Duration | None = None) -> T:
        """Takes the next message. Raises Closed, Timeout, or Empty if the timeout is 0."""
        value: T = _native.receive(self._chain._address, NEVER if timeout is None else nanoseconds(timeout))
        return value

    def receive_many(self, most: int, timeout: Duration | None = None) -> list[T]:
        """Waits like receive() for one message, and adds those that are ready, up to `most` in all."""
        if most < 1:
            raise ValueError(f"a batch must hold at least 1 message, not {most}")
        return _native.receive_many(self._chain._address, nanoseconds(timeout), most)

    def receive_message(self, timeout: Duration | None = None) -> Message[T]:
        """Like receive(), for a message to reply to or to forward."""
        return Message(create("shunt_message*", lib.shunt_mchain_receive, self._chain._raw, nanoseconds(timeout)))

    async def receive_async(self) -> T:
        """Like receive(), without blocking the asyncio loop. Cancelling it loses no message."""
        while True:
            try:
                value: T = _native.receive(self._chain._address, 0)
                return value
            except Empty:
                pass
            await _until_readable(self.fileno())

    def close(self, *, discard: bool = False) -> None:
        """Refuses further messages. What it holds can still be read, unless `discard`."""
        call(lib.shunt_mchain_close, self._chain._raw, stop_flags(discard))

    @property
    def is_closed(self) -> bool:
        return bool(lib.shunt_mchain_is_closed(self._chain._raw))

    @property
    def size(self) -> int:
        return int(lib.shunt_mchain_size(self._chain._raw))

    def fileno(self) -> int:
        """A descriptor to poll, as by `selectors`. It is readable while the chain holds a message or is closed."""
        return int(create("int", lib.shunt_mchain_descriptor, self._chain._raw))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            value: T = _native.receive(self._chain._address, NEVER)
            return value
        except Closed:
            raise StopIteration from None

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
