"""The built-in dispatchers, which decide on which threads handlers run."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from ._calls import Duration, Handle, Options, c_text, create, nanoseconds, optional_nanoseconds
from ._environment import Environment
from ._errors import Closed
from ._library import ffi, lib
from ._types import c_type_of

_SIGNAL_PERIOD_NS = 50_000_000


class Dispatcher(Handle):
    """Runs the handlers of the agents that are bound to it, and lives as long as they do.

    With `spin`, a thread that has no work polls that long before it sleeps: a processor, for a lower latency.
    """

    _release = lib.shunt_dispatcher_release

    def __init__(self) -> None:
        # A flag that the workers share, and true while it is not empty.
        self._keeps_gil = [True]

    @property
    def address(self) -> int:
        """The C handle. Foreign agents may then be bound here, so the workers stop keeping the GIL between handlers."""
        self._keeps_gil.clear()
        return self._address

    def _create(self, function: Any, env: Environment, name: str | None, spin: Duration, **fields: Any) -> None:
        Dispatcher.__init__(self)
        fields.update(spin_ns=nanoseconds(spin))
        if function != lib.shunt_dispatcher_create_host:
            fields.update(on_thread_start=lib.shunt_python_worker_start, on_thread_stop=lib.shunt_python_worker_stop)
        owner, options = Environment._raw_of(env), Options("shunt_dispatcher_options", name=c_text(name), **fields)
        self._adopt(create("shunt_dispatcher*", function, owner, options.with_user(self._keeps_gil)))


class OneThread(Dispatcher):
    """One thread for all its agents. With `by_priority`, it always serves the one with the highest priority."""

    def __init__(
        self, env: Environment, *, name: str | None = None, by_priority: bool = False, spin: Duration = 0
    ) -> None:
        kind = lib.shunt_dispatcher_create_strict_priority if by_priority else lib.shunt_dispatcher_create_one_thread
        self._create(kind, env, name, spin)


def default_dispatcher(env: Environment) -> Dispatcher:
    """Python's agents have a thread of their own, so that those of other languages never wait for the GIL."""
    if "python" not in env._dispatchers:
        env._dispatchers.setdefault("python", OneThread(env, name="python"))
    return cast(Dispatcher, env._dispatchers["python"])


class ActiveObject(Dispatcher):
    """A thread for each agent."""

    def __init__(self, env: Environment, *, name: str | None = None, spin: Duration = 0) -> None:
        self._create(lib.shunt_dispatcher_create_active_object, env, name, spin)


@dataclass(frozen=True)
class Lane:
    """Message types that share a priority and a cap on workers in a Pool. Types in no lane have priority 0."""

    name: str
    types: Sequence[type]
    _: KW_ONLY
    priority: int = 0
    max_workers: int | None = None

    def _to_c(self) -> Options:
        types = ffi.new("shunt_type*[]", [c_type_of(cls) for cls in self.types])
        rank = {"priority": self.priority, "max_workers": _count("max_workers", self.max_workers)}
        return Options("shunt_lane", name=c_text(self.name), types=types, type_count=len(types), **rank)


def _count(name: str, count: int | None) -> int:
    if count is not None and count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return count or 0


class Pool(Dispatcher):
    """A pool of `threads` workers, by default one for each processor. It runs thread-safe handlers in parallel.

    With `max_threads` it grows while its handlers block, and retires a worker that has been `idle` that long.
    """

    def __init__(
        self,
        env: Environment,
        threads: int | None = None,
        *,
        name: str | None = None,
        lanes: Iterable[Lane] = (),
        max_threads: int | None = None,
        idle: Duration | None = None,
        spin: Duration = 0,
    ) -> None:
        c_lanes = [lane._to_c() for lane in lanes]
        self._create(
            lib.shunt_dispatcher_create_pool,
            env,
            name,
            spin,
            threads=_count("threads", threads),
            max_threads=_count("max_threads", max_threads),
            idle_ns=optional_nanoseconds(idle),
            lanes=ffi.new("shunt_lane*[]", [lane.raw for lane in c_lanes]),
            lane_count=len(c_lanes),
        )


class HostDispatcher(Dispatcher):
    """Has no thread: handlers run on the one that calls poll() or run(), or waits for the environment."""

    def __init__(self, env: Environment, *, name: str | None = None, spin: Duration = 0) -> None:
        self._create(lib.shunt_dispatcher_create_host, env, name, spin)

    def poll(self) -> int:
        """Runs the handlers that are ready, and returns how many."""
        return self.run(0)

    def run(self, duration: Duration | None = None) -> int:
        """Runs handlers for a time, or until the environment ends, and returns how many."""
        left = nanoseconds(duration)
        end, ran = time.monotonic_ns() + left, 0
        # In slices, between which Python handles signals: a busy dispatcher never waits.
        with suppress(Closed):
            while left >= 0:
                ran += create("size_t", lib.shunt_dispatcher_run, self._raw, min(left, _SIGNAL_PERIOD_NS))
                left = end - time.monotonic_ns() - 1
        return ran

    def fileno(self) -> int:
        """A descriptor for an event loop, readable while poll() has work or the environment has ended."""
        return int(create("int", lib.shunt_dispatcher_descriptor, self._raw))
