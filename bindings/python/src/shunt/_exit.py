"""Ending environments without losing their backlog: at the end of a block, on Ctrl-C, and when the process exits."""

import atexit

# Their exit hooks close the files and queues that handlers write to. Being registered first, those run last.
import logging  # noqa: F401
import multiprocessing.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

from . import _native
from ._coroutines import Coroutines
from ._errors import Failed, Timeout, WrongContext
from ._waiting import Bridge

# How long the handlers that are running get once the backlog is discarded.
GRACE = 1.0


class Running(Protocol):
    _raw: _native.Handle
    _coroutines: Coroutines

    def stop(self, *, discard: bool = False) -> None: ...
    def wait(self, timeout: float | None = None) -> None: ...


# Releasing an environment would stop it.
running: set[Running] = set()
os.register_at_fork(after_in_child=running.clear)
given_up: WeakSet[Running] = WeakSet()
"""Those that a second Ctrl-C has ended. The exit does not wait for them again."""
_is_exiting = False


def check_is_open() -> None:
    if _is_exiting:
        raise WrongContext("the Python interpreter is exiting")


def is_interruption(kind: type[BaseException] | None) -> bool:
    """Whether it stands for Ctrl-C, which asyncio makes a cancellation."""
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
    return kind is not None and issubclass(kind, (KeyboardInterrupt, cancelled))


def drain(envs: Sequence[Running], *, was_interrupted: bool, may_fail: bool, notice: bytes = b"") -> None:
    """Shuts down. The first Ctrl-C lets a backlog be handled, and the second discards it."""
    try:
        # In here, because the second Ctrl-C may answer it at once.
        if notice:
            with suppress(OSError):
                os.write(2, notice)
        for env in envs:
            env.stop()
        for env in envs:
            with suppress(*([] if may_fail else [Failed])):
                env.wait()
    except KeyboardInterrupt:
        if not was_interrupted:
            notice = b"shunt: finishing the backlog; another Ctrl-C discards it\n"
            drain(envs, was_interrupted=True, may_fail=False, notice=notice)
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
    for env in envs:
        env._coroutines.fail_if_loop_is_gone()
    drain(envs, was_interrupted=KeyboardInterrupt in kinds, may_fail=False)


def _drain_when_child_ends(_: object = None) -> None:
    """A child of multiprocessing may skip atexit, and closes its queues before that."""
    multiprocessing.util.Finalize(None, _drain_all, exitpriority=sys.maxsize)


_drain_when_child_ends()
# A child forgets its finalizers as it starts, which may be after it has imported this.
multiprocessing.util.register_after_fork(_drain_all, _drain_when_child_ends)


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
            given_up.add(env)
            env._raw.leak()
        _native.close_interpreter()
