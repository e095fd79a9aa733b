"""What can be sent to, and the handles of messages and timers."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self

from . import _native
from ._calls import Duration, Handle, Options, c_text, call, create, nanoseconds, optional_nanoseconds, python_text
from ._environment import Environment
from ._errors import Closed
from ._library import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")


class Timer(Handle):
    """A delayed or periodic send that can be cancelled, also by a `with` block. It needs no reference to go on."""

    _release = lib.shunt_timer_detach

    def cancel(self) -> None:
        """No tick is handled after this returns, even one that is already queued."""
        lib.shunt_timer_cancel(self._raw)

    @property
    def is_active(self) -> bool:
        return bool(lib.shunt_timer_is_active(self._raw))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.cancel()


class Mbox(Handle, Generic[T]):
    """Anything that can be sent to: a Broadcast, an Mchain or an Agent. A message's type is its exact class."""

    _release = lib.shunt_mbox_release

    def __init__(self, address: int) -> None:
        """Retains a `shunt_mbox*` from C or C++."""
        if not address:
            raise ValueError("the address of an mbox is NULL")
        self._adopt(lib.shunt_mbox_retain(ffi.cast("shunt_mbox*", address)))

    @property
    def name(self) -> str:
        return python_text(lib.shunt_mbox_name(self._raw))

    def send(self, message: T, *, delay: Duration | None = None, max_age: Duration | None = None) -> bool:
        """Raises Full if a limit refuses it. Returns False if the receiver has stopped, which makes a dead letter."""
        if delay is None and max_age is None:
            return _native.send(self._address, message)
        return _native.send(self._address, message, nanoseconds(delay or 0), optional_nanoseconds(max_age))

    def send_many(self, messages: Iterable[T]) -> int:
        """Sends each in turn, and returns how many were accepted. An exception has that number in `sent`."""
        return _native.send_many(self._address, tuple(messages))

    def ask(self, request: T, timeout: Duration | None = None) -> Any:
        """Sends a request and waits for the reply. Raises NoReply as soon as there can be none."""
        return _native.ask(self._address, request, nanoseconds(timeout))

    def start_timer(self, message: T, *, delay: Duration | None = None, period: Duration | None = None) -> Timer:
        """Sends the message after `delay`, which is one period by default, and then once in each `period`."""
        if delay is None and period is None:
            raise TypeError("a timer needs a delay or a period")
        times = nanoseconds(period if delay is None else delay), 0 if period is None else nanoseconds(period)
        if period is not None and times[1] == 0:
            raise ValueError("a period must be more than 0")
        tick = Message._of(message)
        call(lib.shunt_message_share, tick._raw)
        try:
            return Timer._adopting(create("shunt_timer*", lib.shunt_timer_start, self._raw, tick._raw, *times, 0))
        except Closed:
            # As for a send, a receiver that has stopped is no error.
            return Timer()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mbox) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

    def __repr__(self) -> str:
        return f"<shunt.{type(self).__name__} {self.name!r}>"


class Broadcast(Mbox[T]):
    """Delivers each message to every agent that subscribes to its type. The same name gives the same mbox."""

    def __init__(self, env: Environment, name: str | None = None) -> None:
        options = Options("shunt_mbox_options", name=c_text(name))
        self._adopt(create("shunt_mbox*", lib.shunt_mbox_create, Environment._raw_of(env), options.raw))


class Message(Handle, Generic[T]):
    """A received message with what travels beside its value. A request stays open as long as this lives."""

    _release = lib.shunt_message_release

    def __init__(self, raw: Any) -> None:
        self._adopt(raw)
        # One thread at a time may use the C handle.
        self._lock = threading.RLock()
        self.value: T = _native.decode(self._address)
        self.missed_ticks: int = lib.shunt_message_missed_ticks(raw)
        """How many more ticks of a periodic timer it stands for."""

    @staticmethod
    def _of(value: object) -> "Message[Any]":
        return Message._adopting(ffi.cast("shunt_message*", _native.encode(value)))

    def reply(self, value: object) -> None:
        """Answers a request. It does nothing if nobody asked or still waits."""
        reply = Message._of(value)
        with self._lock, suppress(Closed):
            call(lib.shunt_message_reply, self._raw, reply._raw)

    def forward(self, to: Mbox[Any]) -> None:
        """Sends the message on, and with it the duty to reply. A shared one can be forwarded many times."""
        options = Options("shunt_send_options", flags=lib.SHUNT_SEND_MAY_SHARE | lib.SHUNT_SEND_KEEP_SHARED)
        with self._lock, suppress(Closed):
            call(lib.shunt_message_send, Mbox._raw_of(to), self._raw, options.raw)
