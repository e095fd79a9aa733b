"""Ending environments without losing their backlog: at the end of a block, on Ctrl-C, and when the process exits."""

import atexit
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from . import _native
from ._errors import Failed, Timeout, WrongContext
from ._events import Stats, StatsKind
from ._waiting import Bridge

# How long the handlers that are running get once the backlog is discarded.
GRACE = 1.0


class Running(Protocol):
    _raw: _native.Handle

    def stop(self, *, discard: bool = False) -> None: ...
    def wait(self, timeout: float | None = None) -> None: ...
    def stats(self) -> Stats: ...


# Releasing an environment would stop it.
running: set[Running] = set()
os.register_at_fork(after_in_child=running.clear)
_is_exiting = False
_finalizer: Any = None


def add(env: Running) -> None:
    running.add(env)
    if "multiprocessing.util" in sys.modules and not (_finalizer and _finalizer._pid == os.getpid()):
        _drain_with_multiprocessing(add)
        # A child forgets its finalizers as it starts, which may be after it has imported the main module.
        sys.modules["multiprocessing.util"].register_after_fork(add, _drain_with_multiprocessing)


def _drain_with_multiprocessing(_: object) -> None:
    """A child of multiprocessing skips atexit. This comes before its queues close, which handlers may still use."""
    global _finalizer
    _finalizer = sys.modules["multiprocessing.util"].Finalize(None, _drain_child, exitpriority=sys.maxsize)


def _drain_child() -> None:
    if sys.modules["multiprocessing"].parent_process():
        _drain_all()


def check_is_open() -> None:
    if _is_exiting:
        raise WrongContext("the Python interpreter is exiting")


def has_backlog(env: Running) -> bool:
    return any(row.waiting for row in env.stats().rows if row.kind is StatsKind.DISPATCHER)


def drain(envs: Sequence[Running], *, was_interrupted: bool, may_fail: bool) -> None:
    """Shuts down. The first Ctrl-C lets a backlog be handled, and the second discards it."""
    try:
        for env in envs:
            env.stop()
        for env in envs:
            with suppress(*([] if may_fail else [Failed])):
                env.wait()
    except KeyboardInterrupt:
        if not was_interrupted and any(map(has_backlog, envs)):
            drain(envs, was_interrupted=True, may_fail=False)
            raise
        for env in envs:
            env.stop(discard=True)
        for env in envs:
            with suppress(Failed, Timeout):
                env.wait(GRACE)
        raise


def _drain_all() -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    drain(list(running), was_interrupted=was_interrupted, may_fail=False)


@atexit.register
def _close() -> None:
    global _is_exiting
    _is_exiting = True
    try:
        _drain_all()
        Bridge.close()
    finally:
        # After Ctrl-C, releasing what still runs would begin the same wait again.
        for env in list(running):
            env._raw.leak()
        _native.close_interpreter()
