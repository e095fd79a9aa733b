"""The runtime: its life, clock and hooks."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from . import _native
from ._calls import Duration, Handle, Options, call, create, lend, nanoseconds, take_exception
from ._errors import Closed, Failed, WrongContext
from ._events import Event, Stats
from ._library import lib

Hook = TypeVar("Hook", bound=Callable[[Event], object])


class Reaction(Enum):
    """What follows when a handler raises."""

    INHERIT = lib.SHUNT_REACTION_INHERIT
    """As the parent coop or the environment does; at the top, DEREGISTER."""
    DEREGISTER = lib.SHUNT_REACTION_DEREGISTER
    IGNORE = lib.SHUNT_REACTION_IGNORE
    STOP = lib.SHUNT_REACTION_STOP
    ABORT = lib.SHUNT_REACTION_ABORT


def stop_flags(discard: bool) -> int:
    return lib.SHUNT_STOP_DISCARD if discard else 0


class Environment(Handle):
    """One independent runtime. It runs until it is shut down, its `with` block ends, or the interpreter exits."""

    _release = lib.shunt_env_release

    def __init__(self, *, reaction: Reaction = Reaction.DEREGISTER, virtual_time: bool = False) -> None:
        if _is_exiting:
            raise WrongContext("the Python interpreter is exiting")
        flags = lib.SHUNT_ENV_VIRTUAL_TIME if virtual_time else 0
        options = Options("shunt_env_options", flags=flags, reaction=Reaction(reaction).value)
        self._adopt(create("shunt_env*", lib.shunt_env_create, options.raw))
        self._drafts: WeakValueDictionary[int, Handle] = WeakValueDictionary()
        self._dispatchers: dict[str, Handle] = {}
        _running.add(self)
        self.on_failure(_print_failure)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Shuts down. An exception discards the backlog, and is not replaced by a handler's failure."""
        with suppress(*(() if kind is None else (Failed,))):
            self.shutdown(discard=kind is not None)

    def stop(self, *, discard: bool = False) -> None:
        """Begins to deregister every coop. Waiting messages are handled first, unless `discard`."""
        with suppress(Closed):
            call(lib.shunt_env_stop, self._raw, stop_flags(discard))

    def wait(self, timeout: Duration | None = None) -> None:
        """Waits for the end. Raises Failed if a handler failed, or Timeout, naming what holds the stop up."""
        self._await_end(lib.shunt_env_wait, nanoseconds(timeout))

    def shutdown(self, *, discard: bool = False, timeout: Duration | None = None) -> None:
        """stop(), then wait()."""
        self.stop(discard=discard)
        self.wait(timeout)

    def run(self) -> None:
        """Waits until no coop is left, then shuts down."""
        self._await_end(lib.shunt_env_run)

    def _await_end(self, function: Any, *arguments: int) -> None:
        try:
            call(function, self._raw, *arguments)
        except Failed:
            self._note_end()
            raise
        self._note_end()

    def _note_end(self) -> None:
        _running.discard(self)
        # A handler may refer to its own draft, in a cycle that the garbage collector cannot see.
        for draft in self._drafts.valuerefs():
            if coop := draft():
                lib.shunt_coop_deregister(coop._raw, lib.SHUNT_END_SHUTDOWN, lib.SHUNT_STOP_DISCARD)

    @property
    def now(self) -> float:
        """Seconds on the environment's clock."""
        return float(lib.shunt_env_now(self._raw) / 1e9)

    def advance(self, duration: Duration = 0) -> None:
        """Moves virtual time on, running handlers and timers in order."""
        call(lib.shunt_env_advance, self._raw, nanoseconds(duration))

    def on_dead_letter(self, hook: Hook) -> Hook:
        """Shows each dropped message to `hook`, on the thread that drops it."""
        self._set_hook(lib.shunt_env_on_dead_letter, lambda event: hook(Event._read(event)))
        return hook

    def on_failure(self, hook: Hook) -> Hook:
        """Shows each failure to `hook`, instead of printing it with its traceback."""
        self._set_hook(lib.shunt_env_on_failure, lambda event: hook(Event._read(event, take_exception())))
        return hook

    def _set_hook(self, function: Any, on_event: Callable[[int], object]) -> None:
        user = lend(SimpleNamespace(on_event=on_event))
        call(function, self._raw, lib.shunt_python_on_event, user, lib.shunt_python_release)

    def stats(self) -> Stats:
        """A snapshot of the counters."""
        raw = create("shunt_stats*", lib.shunt_env_stats, self._raw)
        try:
            return Stats._read(raw)
        finally:
            lib.shunt_stats_release(raw)


def _print_failure(event: Event) -> None:
    lines = traceback.format_exception(event.exception) if event.exception is not None else []
    sys.stderr.write("".join([f"shunt: {event}\n", *lines]))


# Releasing an environment waits for its handlers, which the garbage collector must never do.
_running: set[Environment] = set()
_is_exiting = False


@atexit.register
def _shut_down_all() -> None:
    global _is_exiting
    _is_exiting = True
    try:
        for env in list(_running):
            env.stop()
        for env in list(_running):
            with suppress(Failed):
                env.wait()
    finally:
        # After Ctrl-C, releasing what still runs would begin the same wait again.
        for env in list(_running):
            lib.shunt_env_retain(env._raw)
        _native.close()


os.register_at_fork(after_in_child=_running.clear)
