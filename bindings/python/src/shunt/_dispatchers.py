"""The built-in dispatchers, which decide on which threads handlers run."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict, Unpack, cast

from . import _native
from ._calls import Duration, Handle, positive
from ._environment import Environment
from ._errors import Closed
from ._library import for_native, lib
from ._native import nanoseconds, optional_nanoseconds
from ._types import type_with_subclasses

_SIGNAL_PERIOD_NS = 50_000_000
_thread = threading.local()


class _Listing:
    """Takes a thread of the library's off threading.enumerate() when it ends, as Python 3.13 does by itself."""

    def __init__(self, thread: threading.Thread) -> None:
        self._thread, self._listed = thread, getattr(threading, "_active", {})

    def __del__(self) -> None:
        if self._listed.get(self._thread.ident) is self._thread:
            del self._listed[self._thread.ident]


@for_native
def name_thread(name: str) -> None:
    """Gives a thread that is new to Python the name that the system knows it by."""
    thread = threading.current_thread()
    thread.name, _thread.listing = name or thread.name, _Listing(thread)


class DispatcherOptions(TypedDict, total=False):
    """What every built-in dispatcher takes."""

    name: str | None
    """Names it in statistics, and its threads."""
    spin: Duration
    """How long a thread that has no work polls before it sleeps: a processor, for a lower latency."""
    coop_fifo: bool
    """The agents of a coop share one mailbox."""
    fifo: bool
    """On a single thread: messages run in the order in which they were queued, across all its agents."""
    demands_per_turn: int | None
    """How many of one agent's messages run before another's turn."""
    stack_size: int | None
    cpus: Sequence[int] | None
    """Keeps its threads on these processors. Linux only."""


class Dispatcher(Handle):
    """Runs the handlers of the agents that are bound to it, and lives as long as they do."""

    def __init__(self) -> None:
        # A flag that the workers share, and true while it is not empty.
        self._keeps_gil = [True]

    @property
    def address(self) -> int:
        """The C handle. Foreign agents may then be bound here, so the workers stop keeping the GIL between handlers."""
        self._keeps_gil.clear()
        return self._raw.address

    def _wrapper(self) -> Callable[[_native.Handle], "Dispatcher"]:
        """Makes an equal object from another C handle. Unlike this object, it does not keep the threads alive."""
        cls, fields = type(self), {**vars(self), "_raw": None}

        def wrap(raw: _native.Handle) -> Dispatcher:
            made = cls.__new__(cls)
            vars(made).update(fields, _raw=raw)
            return made

        return wrap

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dispatcher) and self._raw.address == other._raw.address

    def __hash__(self) -> int:
        return hash(self._raw.address)

    def _create(self, kind: str, env: Environment, options: DispatcherOptions, **fields: Any) -> None:
        if unknown := options.keys() - DispatcherOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}")
        Dispatcher.__init__(self)
        name, keeps_gil = options.get("name"), self._keeps_gil

        def on_thread_start() -> None:
            _native.keep_gil_while(keeps_gil)
            # The system may have cut the name short.
            if name and name not in threading.current_thread().name:
                threading.current_thread().name = name

        fields.update(
            name=name,
            spin_ns=nanoseconds(options.get("spin", 0)),
            flags=(lib.SHUNT_DISPATCHER_COOP_FIFO if options.get("coop_fifo") else 0)
            | (lib.SHUNT_DISPATCHER_FIFO if options.get("fifo") else 0),
            demands_per_turn=positive("demands_per_turn", options.get("demands_per_turn")),
            stack_size=positive("stack_size", options.get("stack_size")),
            cpus=options.get("cpus"),
        )
        if kind != "host":
            fields.update(on_thread_start=on_thread_start, on_thread_stop=lambda: _native.keep_gil_while(None))
        self._raw = getattr(lib, f"shunt_dispatcher_create_{kind}")(Environment._raw_of(env), fields)


class OneThread(Dispatcher):
    """One thread for all its agents. With `by_priority`, it always serves the one with the highest priority.

    With `quotas`, it serves each priority in turn, up to its quota. They are listed from priority 0 up.
    """

    def __init__(
        self,
        env: Environment,
        *,
        by_priority: bool = False,
        quotas: Sequence[int] | None = None,
        **options: Unpack[DispatcherOptions],
    ) -> None:
        if quotas is None:
            self._create("strict_priority" if by_priority else "one_thread", env, options)
        elif by_priority or len(quotas) > lib.SHUNT_MAX_PRIORITY + 1:
            raise ValueError("there is at most one quota for each priority, and none with by_priority")
        else:
            self._create("round_robin_priority", env, options, quotas=quotas)


def default_dispatcher(env: Environment) -> Dispatcher:
    """Python's agents have a thread of their own, so that those of other languages never wait for the GIL."""
    if "python" not in env._dispatchers:
        env._dispatchers.setdefault("python", OneThread(env, name="python"))
    return cast(Dispatcher, env._dispatchers["python"])


class ActiveObject(Dispatcher):
    """A thread for each agent."""

    def __init__(self, env: Environment, **options: Unpack[DispatcherOptions]) -> None:
        self._create("active_object", env, options)


class ActiveGroup(Dispatcher):
    """One thread, which all the groups with the same name share."""

    def __init__(self, env: Environment, **options: Unpack[DispatcherOptions]) -> None:
        self._create("active_group", env, options)
        # Agents of any language can find it.
        self._keeps_gil.clear()


class ThreadPerPriority(Dispatcher):
    """A thread for each priority."""

    def __init__(self, env: Environment, **options: Unpack[DispatcherOptions]) -> None:
        self._create("thread_per_priority", env, options)


@dataclass(frozen=True)
class Lane:
    """Message types that share a priority and a cap on workers in a Pool. Types in no lane have priority 0."""

    name: str
    types: Sequence[type]
    _: KW_ONLY
    priority: int = 0
    max_workers: int | None = None

    def _options(self) -> dict[str, Any]:
        types, most = (
            [type_with_subclasses(cls).handle for cls in self.types],
            positive("max_workers", self.max_workers),
        )
        return {"name": self.name, "types": types, "priority": self.priority, "max_workers": most}


class Pool(Dispatcher):
    """A pool of `threads` workers, by default one for each processor. It runs thread-safe handlers in parallel.

    With `max_threads` it grows while its handlers block, and retires a worker that has been `idle` that long. An
    `exclusive` one runs one handler of an agent at a time, thread-safe or not.
    """

    def __init__(
        self,
        env: Environment,
        threads: int | None = None,
        *,
        lanes: Iterable[Lane] = (),
        max_threads: int | None = None,
        idle: Duration | None = None,
        exclusive: bool = False,
        **options: Unpack[DispatcherOptions],
    ) -> None:
        self._create(
            "thread_pool" if exclusive else "pool",
            env,
            options,
            threads=positive("threads", threads),
            max_threads=positive("max_threads", max_threads),
            idle_ns=optional_nanoseconds(idle),
            lanes=[lane._options() for lane in lanes],
        )


class HostDispatcher(Dispatcher):
    """Has no thread: handlers run on the one that calls poll() or run(), or waits for the environment."""

    def __init__(self, env: Environment, **options: Unpack[DispatcherOptions]) -> None:
        self._create("host", env, options)
        self._is_virtual = env._coroutines.is_virtual

    def poll(self) -> int:
        """Runs the handlers that are ready, and returns how many."""
        return self.run(0)

    def run(self, duration: Duration | None = None) -> int:
        """Runs handlers for a time, or until the environment ends, and returns how many."""
        left = nanoseconds(duration)
        end, ran = time.monotonic_ns() + left, 0
        # In slices, between which Python handles signals: a busy dispatcher never waits.
        with suppress(Closed):
            if self._is_virtual:
                return int(lib.shunt_dispatcher_run(self._raw, left))
            while left >= 0:
                ran += lib.shunt_dispatcher_run(self._raw, min(left, _SIGNAL_PERIOD_NS))
                left = end - time.monotonic_ns() - 1
        return ran

    def fileno(self) -> int:
        """A descriptor for an event loop, readable while poll() has work or the environment has ended."""
        return int(lib.shunt_dispatcher_descriptor(self._raw))
