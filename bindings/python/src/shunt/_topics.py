"""Mboxes that pass messages on to subscribers, and the other sources of messages."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from . import _native
from ._calls import Closing, File, descriptor_of
from ._environment import Environment
from ._errors import Closed
from ._handlers import ClassOf, M, check_is_plain
from ._library import lib
from ._mbox import Mbox, Message, T, transforming
from ._routes import Route
from ._types import meet_type, type_of, type_with_subclasses


class Binding(Closing):
    """A standing order to pass messages on, from Topic.bind()."""

    _route: Route

    def close(self) -> None:
        self._route.remove()
        super().close()


class Topic(Mbox[T]):
    """An mbox that agents and bindings subscribe to. The same name gives the same mbox."""

    _kind: ClassVar[int]

    def __init__(self, env: Environment, name: str | None = None) -> None:
        self._adopt(lib.shunt_mbox_create(Environment._raw_of(env), {"name": name, "kind": self._kind}))
        self._kept = env._kept

    def subscribers(self, cls: type) -> int:
        """How many would get a message of this class."""
        return int(lib.shunt_mbox_subscribers(self._raw, type_of(cls).handle))

    def bind(
        self,
        cls: ClassOf[M],
        to: Mbox[Any],
        *,
        where: Callable[[M], object] | None = None,
        transform: Callable[[M], object] | None = None,
    ) -> Binding:
        """Passes each message of a class on, on the sender's thread, or what `transform` makes of it."""
        check_is_plain(where, transform)
        kind, binding = type_with_subclasses(cls), Binding()
        options = {
            "filter": None if where is None else lambda payload: where(_native.decode(payload, kind)),
            "transform": transforming(transform),
        }
        binding._keep(lib.shunt_binding_create(self._raw, kind.handle, Mbox._raw_of(to), options), self._kept)
        target = to._queue or to._raw.address
        binding._route = Route(self._raw.address, kind.cls, target, transforms=transform is not None)
        return binding


@_native.with_own_methods
class Broadcast(Topic[T]):
    """Delivers each message to every subscriber."""

    _kind = lib.SHUNT_MBOX_BROADCAST


class RoundRobin(Topic[T]):
    """Delivers each message to one subscriber, each in turn."""

    _kind = lib.SHUNT_MBOX_ROUND_ROBIN


class Retained(Topic[T]):
    """A broadcast that gives a new subscriber the last message of exactly its class at once."""

    _kind = lib.SHUNT_MBOX_RETAINED


class Unique(Topic[T]):
    """Each class has at most one subscriber."""

    _kind = lib.SHUNT_MBOX_UNIQUE


class CustomMbox(Topic[T]):
    """Gives each message to `route` on the sender's thread, with this mbox. That may forward it, or deliver() it.

    `on_subscribers` is told a class and how many subscribe to it, after that has changed.
    """

    def __init__(
        self,
        env: Environment,
        route: Callable[[Message[T], "CustomMbox[T]"], object],
        name: str | None = None,
        *,
        on_subscribers: Callable[[type, int], object] | None = None,
    ) -> None:
        check_is_plain(route, on_subscribers)
        kept = self._kept = env._kept

        def deliver(borrowed: _native.Handle, to: _native.Handle) -> None:
            mbox: CustomMbox[T] = CustomMbox._adopting(to)
            mbox._kept = kept
            route(Message(borrowed), mbox)

        table: dict[str, object] = {"deliver": deliver}
        if on_subscribers:
            table["on_subscribers"] = lambda kind, count: on_subscribers(meet_type(kind).cls, count)
        self._adopt(lib.shunt_mbox_create_custom(Environment._raw_of(env), name, table))

    def deliver(self, message: Message[T], index: int | None = None) -> None:
        """Hands the message to one subscriber, or to all."""
        with message._lock, suppress(Closed):
            lib.shunt_mbox_deliver(self._raw, message._raw, lib.SHUNT_ALL_SUBSCRIBERS if index is None else index)


class FdWatch(Closing):
    """Sends `message` whenever a descriptor is readable, or `writable`, and the last one has been handled.

    Close it before the descriptor.
    """

    def __init__(self, env: Environment, file: File, to: Mbox[T], message: T, *, writable: bool = False) -> None:
        Environment._raw_of(env)
        events = lib.SHUNT_FD_WRITABLE if writable else lib.SHUNT_FD_READABLE
        arguments = Mbox._raw_of(to), _native.encode(message), descriptor_of(file), events, lib.SHUNT_SEND_MAY_SHARE
        self._keep(lib.shunt_fd_watch_start(*arguments), env._kept)

    @property
    def is_active(self) -> bool:
        """Whether it may still send."""
        return not self._raw.is_closed and bool(lib.shunt_fd_watch_is_active(self._raw))
