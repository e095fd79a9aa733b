"""The runtime: its life, clock and hooks."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakValueDictionary

from . import _exit
from ._calls import Closing, Duration, Handle, positive, stop_flags
from ._coroutines import Coroutines
from ._errors import Cause, Closed, Failed, WouldDeadlock, take_cause
from ._events import Dump, Event, Stats
from ._handlers import check_is_plain, exact_type
from ._library import lib
from ._native import nanoseconds

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ._agents import Agent

Hook = TypeVar("Hook", bound=Callable[[Event], object] | None)

# Of the failures with different texts, this many of the first and of the last are kept to be the cause of Failed.
_KEPT_CAUSES = 16


class Reaction(Enum):
    """What follows when a handler raises."""

    INHERIT = lib.SHUNT_REACTION_INHERIT
    """As the parent coop or the environment does; at the top, DEREGISTER."""
    DEREGISTER = lib.SHUNT_REACTION_DEREGISTER
    IGNORE = lib.SHUNT_REACTION_IGNORE
    STOP = lib.SHUNT_REACTION_STOP
    ABORT = lib.SHUNT_REACTION_ABORT


class StopGuard(Closing):
    """Holds a stop back until it is closed, from Environment.stop_guard()."""


def _reading(hook: Callable[[Event], object] | None) -> Callable[[dict[str, Any]], object] | None:
    check_is_plain(hook)
    return None if hook is None else lambda event: hook(Event._read(event))


class Environment(Handle):
    """One independent runtime. It runs until it is shut down, its `with` block ends, or the interpreter exits."""

    def __init__(
        self,
        *,
        reaction: Reaction = Reaction.DEREGISTER,
        virtual_time: bool = False,
        max_blocking_threads: int | None = None,
    ) -> None:
        _exit.check_is_open()
        options = {
            # A handler that blocked on the test's own thread would keep advance() from returning on time.
            "flags": lib.SHUNT_ENV_VIRTUAL_TIME | lib.SHUNT_ENV_HELPER_THREADS if virtual_time else 0,
            "reaction": Reaction(reaction).value,
            "max_blocking_threads": positive("max_blocking_threads", max_blocking_threads),
        }
        self._raw = lib.shunt_env_create(options)
        self._drafts: WeakValueDictionary[int, Handle] = WeakValueDictionary()
        self._dispatchers: dict[str, Handle] = {}
        self._kept: set[Handle] = set()
        self._causes: list[Cause] = []
        self._coroutines = Coroutines(virtual_time)
        self._ending: Future[None] | None = None
        _exit.running.add(self)
        self.on_failure(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Shuts down. An Exception discards the backlog, and is not replaced by a handler's failure."""
        if kind is not None and issubclass(kind, Exception):
            self.stop(discard=True)
        _exit.drain([self], was_interrupted=_exit.is_interruption(kind), may_fail=kind is None)

    async def __aenter__(self) -> Self:
        """Has `async def` handlers run on this loop."""
        import asyncio

        self._coroutines.borrow(asyncio.get_running_loop())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Like __exit__(). asyncio makes Ctrl-C a cancellation, so the first drains and the second discards."""
        import asyncio

        loop = asyncio.get_running_loop()
        try:
            await self._drain_async(kind)
        finally:
            self._coroutines.give_back(loop)

    async def _drain_async(self, kind: type[BaseException] | None) -> None:
        import asyncio

        try:
            self.stop(discard=kind is not None and issubclass(kind, Exception))
            with suppress(*([] if kind is None else [Failed])):
                await self.wait_async()
        except (asyncio.CancelledError, KeyboardInterrupt) as cancellation:
            if not _exit.is_interruption(kind):
                await self._drain_async(type(cancellation))
                raise
            _exit.given_up.add(self)
            self.stop(discard=True)
            with suppress(Failed, TimeoutError):
                await self.wait_async(_exit.GRACE)
            raise

    def stop(self, *, discard: bool = False) -> None:
        """Begins to deregister every coop. Waiting messages are handled first, unless `discard`."""
        with suppress(Closed):
            lib.shunt_env_stop(self._raw, stop_flags(discard))

    def wait(self, timeout: Duration | None = None) -> None:
        """Waits for the end. Raises Failed if a handler failed, or Timeout, naming what holds the stop up."""
        self._await_end(lib.shunt_env_wait, nanoseconds(timeout))

    async def wait_async(self, timeout: Duration | None = None) -> None:
        """Like wait(), without blocking the asyncio loop."""
        import asyncio

        if timeout is not None:
            return await asyncio.wrap_future(self._wait_on_thread(timeout))
        # Cancelling cannot end such a thread, so all share one.
        if self._ending is None or self._ending.done():
            self._ending = self._wait_on_thread(None)
        await asyncio.wrap_future(self._ending)

    def _wait_on_thread(self, timeout: Duration | None) -> "Future[None]":
        from concurrent.futures import Future

        ended: Future[None] = Future()

        def wait() -> None:
            try:
                ended.set_result(self.wait(timeout))  # type: ignore[func-returns-value]
            except Exception as error:
                ended.set_exception(error)

        # Not the loop's executor, whose threads asyncio.run() waits for even after Ctrl-C.
        ended.set_running_or_notify_cancel()
        threading.Thread(target=wait, name="shunt-wait", daemon=True).start()
        return ended

    def shutdown(self, *, discard: bool = False, timeout: Duration | None = None) -> None:
        """stop(), then wait()."""
        self.stop(discard=discard)
        self.wait(timeout)

    def run(self) -> None:
        """Waits until no coop is left, then shuts down."""
        self._await_end(lib.shunt_env_run)

    def _await_end(self, function: Any, *arguments: int) -> None:
        if self in _exit.running and self._coroutines.is_here():
            raise WouldDeadlock("the environment's `async def` handlers need this loop: await wait_async()")
        try:
            function(self._raw, *arguments)
        except Failed as failure:
            self._causes[:] = [cause for cause in self._causes if cause.is_told_in(str(failure))][:1]
            failure.__cause__ = self._causes[0].exception if self._causes else failure.__cause__
            self._note_end()
            raise
        self._causes.clear()
        self._note_end()

    def _note_end(self) -> None:
        _exit.running.discard(self)
        self._kept.clear()
        # A handler may refer to its own draft, in a cycle that the garbage collector cannot see.
        for draft in self._drafts.valuerefs():
            if coop := draft():
                with suppress(Closed):
                    lib.shunt_coop_deregister(coop._raw, lib.SHUNT_END_SHUTDOWN, lib.SHUNT_STOP_DISCARD)

    def stop_guard(self, name: str, on_stop: Callable[[], object] | None = None) -> StopGuard:
        """Holds a stop back, so that work can be wound up while the agents still run. `on_stop` hears of the stop."""
        check_is_plain(on_stop)
        guard = StopGuard()
        guard._keep(lib.shunt_stop_guard_create(self._raw, name, on_stop), self._kept)
        return guard

    @property
    def now(self) -> float:
        """Seconds on the environment's clock."""
        return float(lib.shunt_env_now(self._raw) / 1e9)

    def advance(self, duration: Duration = 0) -> None:
        """Moves virtual time on, running handlers and timers in order."""
        lib.shunt_env_advance(self._raw, nanoseconds(duration))

    def run_until(self, condition: Callable[[], object], timeout: Duration | None = None) -> None:
        """Moves virtual time on until `condition` holds. Raises Timeout, or WouldDeadlock if nothing can happen."""
        check_is_plain(condition)
        lib.shunt_env_run_until(self._raw, condition, nanoseconds(timeout))

    def run_until_handled(self, agent: "Agent", cls: type, timeout: Duration | None = None) -> None:
        """Like run_until(), until the agent has next handled a message of exactly this class."""
        if not hasattr(agent, "_agent"):
            raise TypeError(f"expected Agent, not {type(agent).__name__}")
        lib.shunt_env_run_until_handled(self._raw, agent._agent, exact_type(cls), nanoseconds(timeout))

    def on_dead_letter(self, hook: Hook) -> Hook:
        """Shows each dropped message to `hook`, on the thread that drops it. None removes a hook, here and below."""
        lib.shunt_env_on_dead_letter(self._raw, _reading(hook))
        return hook

    def on_failure(self, hook: Hook) -> Hook:
        """Shows each failure to `hook`, instead of printing it with its traceback."""
        check_is_plain(hook)
        causes, show = self._causes, _print_failure if hook is None else hook

        def on_event(event: dict[str, Any]) -> None:
            cause = take_cause(event["detail"])
            if cause and all(cause.text != known.text for known in causes):
                causes.append(cause)
                del causes[_KEPT_CAUSES:-_KEPT_CAUSES]
            show(Event._read(event, cause.exception if cause else None))

        lib.shunt_env_on_failure(self._raw, on_event)
        return hook

    def on_trace(self, hook: Hook) -> Hook:
        """Shows every step of every delivery to `hook`."""
        lib.shunt_env_on_trace(self._raw, _reading(hook))
        return hook

    def on_slow_handler(self, threshold: Duration, hook: Callable[[Event], object] | None) -> None:
        """Tells `hook` once of each handler that has been running that long, while it still runs."""
        lib.shunt_env_on_slow_handler(self._raw, nanoseconds(threshold), _reading(hook))

    def set_timing(self, on: bool) -> None:
        """Switches the times in the statistics on or off."""
        lib.shunt_env_set_timing(self._raw, bool(on))

    def stats(self) -> Stats:
        """A snapshot of the counters."""
        return Stats._read(lib.shunt_env_stats(self._raw))

    def dump(self) -> Dump:
        """What each agent that is busy, suspended or behind is doing, and whom it waits for."""
        return Dump._read(lib.shunt_env_dump(self._raw))

    def start_timeline(self, events: int | None = None) -> None:
        """Starts to record sends, handlers, drops and changes of state, and keeps the last `events`."""
        lib.shunt_env_start_timeline(self._raw, positive("events", events))

    def stop_timeline(self) -> None:
        lib.shunt_env_stop_timeline(self._raw)

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes the recording as JSON that Perfetto opens."""
        lib.shunt_env_write_timeline(self._raw, os.fspath(path))


def _print_failure(event: Event) -> None:
    lines = traceback.format_exception(event.exception) if event.exception is not None else []
    sys.stderr.write("".join([f"shunt: {event}\n", *lines]))


def explore(test: Callable[[], object], *, seeds: int = 1000, first_seed: int = 0, preempt: bool = False) -> None:
    """Calls `test` once for each seed, which picks the order of handlers in its environments in virtual time.

    Raises Failed, with the seed in its text, from the first exception. With `preempt`, sends interleave too.
    """
    check_is_plain(test)
    flags = lib.SHUNT_EXPLORE_PREEMPT if preempt else 0
    lib.shunt_explore(lambda _: test(), {"seeds": positive("seeds", seeds), "first_seed": first_seed, "flags": flags})
