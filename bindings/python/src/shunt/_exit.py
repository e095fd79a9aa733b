"""Ending environments without losing their backlog: at the end of a block, on Ctrl-C, and when the process exits."""

import atexit

# Its exit hook closes the files that handlers log to. Being registered first, that runs last.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakSet

from . import _native
from ._errors import Failed, Timeout, WrongContext
from ._waiting import Bridge

# How long the handlers that are running get once the backlog is discarded.
GRACE = 1.0


class Running(Protocol):
    _raw: _native.Handle

    def stop(self, *, discard: bool = False) -> None: ...
    def wait(self, timeout: float | None = None) -> None: ...


# Releasing an environment would stop it.
running: set[Running] = set()
os.register_at_fork(after_in_child=running.clear)
given_up: WeakSet[Running] = WeakSet()
"""Those that a second Ctrl-C has ended. The exit does not wait for them again."""
_is_exiting = False
_finalizer: Any = None


def add(env: Running) -> None:
    running.add(env)
    _join_multiprocessing()


def _join_multiprocessing() -> None:
    if "multiprocessing.util" in sys.modules and not (_finalizer and _finalizer._pid == os.getpid()):
        _drain_with_multiprocessing(add)
        # A child forgets its finalizers as it starts, which may be after it has imported the main module.
        sys.modules["multiprocessing.util"].register_after_fork(add, _drain_with_multiprocessing)


def _drain_with_multiprocessing(_: object) -> None:
    """This comes before its queues close, which handlers may still use. Its children also skip atexit."""
    global _finalizer
    _finalizer = sys.modules["multiprocessing.util"].Finalize(None, _drain_all, exitpriority=sys.maxsize)


# It may be imported after the last environment was made. This hook runs before those of atexit.
with suppress(AttributeError, RuntimeError):
    threading._register_atexit(_join_multiprocessing)  # type: ignore[attr-defined]


def check_is_open() -> None:
    if _is_exiting:
        raise WrongContext("the Python interpreter is exiting")


def is_interruption(kind: type[BaseException] | None) -> bool:
    """Whether it stands for Ctrl-C, which asyncio makes a cancellation."""
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
    return kind is not None and issubclass(kind, (KeyboardInterrupt, cancelled))


def drain(envs: Sequence[Running], *, was_interrupted: bool, may_fail: bool) -> None:
    """Shuts down. The first Ctrl-C lets a backlog be handled, and the second discards it."""
    try:
        for env in envs:
            env.stop()
        for env in envs:
            with suppress(*([] if may_fail else [Failed])):
                env.wait()
    except KeyboardInterrupt:
        if not was_interrupted:
            with suppress(OSError):
                os.write(2, b"shunt: finishing the backlog; another Ctrl-C discards it\n")
            drain(envs, was_interrupted=True, may_fail=False)
            raise
        given_up.update(envs)
        for env in envs:
            env.stop(discard=True)
        for env in envs:
            with suppress(Failed, Timeout):
                env.wait(GRACE)
        raise


def _drain_all() -> None:
    # In a child of multiprocessing the exception is still on its way.
    kinds = getattr(sys, "last_type", None), sys.exc_info()[0]
    envs = [env for env in list(running) if env not in given_up]
    drain(envs, was_interrupted=KeyboardInterrupt in kinds, may_fail=False)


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
