"""What can be sent to, and the handles of messages and timers."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self

from . import _native
from ._asks import Ask, note_failure
from ._calls import NEVER, Duration, Handle
from ._errors import Closed, Full, WouldDeadlock
from ._library import for_native, lib
from ._native import nanoseconds
from ._routes import Queue, has_held_up_reader, queues_behind
from ._waiting import Turn, wait_for, within_turn

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")


_NEEDS_LOOP = "its `async def` handlers need this loop"


class Timer:
    """A delayed or periodic send that can be cancelled, also by a `with` block. It needs no reference to go on."""

    def __init__(self, raw: _native.Handle | None = None) -> None:
        self._raw = raw

    @property
    def address(self) -> int:
        """The C handle, or 0 if it never started."""
        return self._raw.address if self._raw else 0

    def cancel(self) -> None:
        """No tick is handled after this returns, even one that is already queued."""
        if self._raw:
            lib.shunt_timer_cancel(self._raw)

    @property
    def is_active(self) -> bool:
        return bool(self._raw and lib.shunt_timer_is_active(self._raw))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.cancel()


class Mbox(_native.Sender[T], Handle, Generic[T]):
    """Anything that can be sent to, such as an Agent, an Mchain or a Broadcast."""

    _queue: Queue | None = None

    def __init__(self, address: int) -> None:
        """Retains a `shunt_mbox*` from C or C++."""
        if not address:
            raise ValueError("the address of an mbox is NULL")
        self._adopt(_native.foreign_mbox(address))

    def _adopt(self, raw: _native.Handle) -> None:
        self._set_mbox(raw)
        self._raw = raw

    @property
    def name(self) -> str:
        return str(lib.shunt_mbox_name(self._raw))

    def _needs_this_loop(self, cls: type) -> bool:
        return self._queue.is_held_up(cls) if self._queue else has_held_up_reader(self._raw.address, cls)

    def _must_not_wait(self, cls: type) -> bool:
        """Whether a wait for room could last for ever, as it blocks the loop. Raises if a refusal would be a loss."""
        if not Queue.is_any_endless or (self._queue and not self._queue.endless):
            return False
        queues = [(self._queue, cls)] if self._queue else queues_behind(self._raw.address, cls)
        refusals = [refuses for queue, arriving in queues for refuses in queue.endless_limits(arriving)]
        if refusals and not (self._queue and all(refusals)):
            raise WouldDeadlock(f"a receiver can make this send wait for ever, and {_NEEDS_LOOP}: await send_async()")
        return bool(refusals)

    def _send_raw(self, raw: _native.Handle, must_not_wait: bool, flags: int, max_age_ns: int = 0) -> bool:
        options = {"flags": flags | (lib.SHUNT_SEND_NO_WAIT if must_not_wait else 0), "max_age_ns": max_age_ns}
        try:
            within_turn(partial(lib.shunt_message_send, self._raw, raw, options))
        except Closed:
            return False
        except Full as full:
            if must_not_wait:
                raise WouldDeadlock(f"the receiver is full, and {_NEEDS_LOOP}: await send_async()") from full
            raise
        return True

    def ask(self, request: T, timeout: Duration | None = None) -> Any:
        """Sends a request and waits for the reply. Raises NoReply as soon as there can be none."""
        if not (Turn.is_in_use or isinstance(request, ctypes.Structure)):
            return _native.Sender.ask(self, request, timeout)
        if self._needs_this_loop(type(request)):
            raise WouldDeadlock(f"the receiver cannot answer, as {_NEEDS_LOOP}: await ask_async()")
        with Ask(self._raw.address, request):
            return within_turn(partial(_native.Sender.ask, self, request, timeout))

    def send_many(self, messages: Iterable[T]) -> int:
        """Sends each in turn, and returns how many were accepted. An exception has that number in `sent`."""
        return self._send_many(tuple(messages))

    async def send_async(self, message: T, timeout: Duration | None = None) -> bool:
        """Waits for room where a limit would refuse the message. Returns False if the receiver has stopped."""
        raw, limit = _native.encode(message), nanoseconds(timeout)
        try:
            await wait_for(lambda agent, then: lib.shunt_await_send(agent, self._raw, raw, limit, then), sends=True)
        except Closed:
            return False
        return True

    async def ask_async(self, request: T, timeout: Duration | None = None) -> Any:
        """Like ask(). It also waits for room, and cancelling it cancels the request."""
        raw, limit = _native.encode(request), nanoseconds(timeout)
        with Ask(self._raw.address, request, _native.notes(raw)):
            return await wait_for(
                lambda agent, then: lib.shunt_await_reply(agent, self._raw, raw, limit, then), sends=True
            )

    def start_timer(self, message: T, *, delay: Duration | None = None, period: Duration | None = None) -> Timer:
        """Sends the message after `delay`, which is one period by default, and then once in each `period`."""
        if delay is None and period is None:
            raise TypeError("a timer needs a delay or a period")
        times = nanoseconds(period if delay is None else delay), 0 if period is None else nanoseconds(period)
        if period is not None and times[1] == 0:
            raise ValueError("a period must be more than 0")
        try:
            return Timer(lib.shunt_timer_start(self._raw, _native.encode(message), *times, lib.SHUNT_SEND_MAY_SHARE))
        except Closed:
            # As for a send, a receiver that has stopped is no error.
            return Timer()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mbox) and self._raw.address == other._raw.address

    def __hash__(self) -> int:
        return hash(self._raw.address)

    def __repr__(self) -> str:
        return f"<shunt.{type(self).__name__} {self.name!r}>"


@for_native
def divert(mbox: Mbox[Any], message: object, delay_ns: int, max_age_ns: int) -> bool:
    """A send by an `async def` handler, or one that might block the loop of such handlers."""
    if not delay_ns and mbox._must_not_wait(type(message)):
        return mbox._send_raw(_native.encode(message), True, 0, max_age_ns)
    return within_turn(partial(mbox._send, message, delay_ns, max_age_ns))


def transforming(transform: Callable[[Any], object] | None) -> Callable[[_native.Handle, _native.Handle], bool] | None:
    """A C callback that sends what `transform` makes of a message."""
    if transform is None:
        return None
    return lambda message, to: Mbox._adopting(to)._send(transform(_native.decode(message)), 0, 0)


class Message(Handle, Generic[T]):
    """A received message with what travels beside its value. A request stays open as long as this lives."""

    def __init__(self, raw: _native.Handle) -> None:
        self._raw = raw
        # One thread at a time may use the C handle.
        self._lock = threading.RLock()
        self.value: T = _native.decode(raw)
        self.missed_ticks: int = lib.shunt_message_missed_ticks(raw)
        """How many more ticks of a periodic timer it stands for."""

    def _read(self, getter: Callable[[_native.Handle], Any], otherwise: object) -> Any:
        with self._lock:
            return otherwise if self._raw.is_closed else getter(self._raw)

    @property
    def is_request(self) -> bool:
        return bool(self._read(lib.shunt_message_is_request, False))

    @property
    def is_awaited(self) -> bool:
        """Whether it is a request whose asker still waits."""
        return bool(self._read(lib.shunt_message_is_awaited, False))

    @property
    def deadline(self) -> float | None:
        """When the asker gives up, by Environment.now."""
        deadline: int = self._read(lib.shunt_message_deadline, NEVER)
        return None if deadline >= NEVER else deadline / 1e9

    @property
    def subject(self) -> str:
        """The NATS subject that it was imported from, or ""."""
        return str(self._read(lib.shunt_nats_subject_of, ""))

    @property
    def deliveries(self) -> int:
        """How often an imported message has been delivered, this time included."""
        return int(self._read(lib.shunt_nats_deliveries, 0))

    def redeliver(self) -> None:
        """Has a message from a durable queue come again."""
        if self.deliveries:
            self._read(lib.shunt_nats_redeliver, None)

    def reply(self, value: object) -> None:
        """Answers a request. It does nothing if nobody asked or still waits."""
        with self._lock, suppress(Closed):
            if not self._raw.is_closed:
                lib.shunt_message_reply(self._raw, _native.encode(value))

    def forward(self, to: Mbox[Any]) -> None:
        """Sends the message on, and with it the duty to reply. A shared one can be forwarded many times."""
        Mbox._raw_of(to)
        flags = lib.SHUNT_SEND_MAY_SHARE | lib.SHUNT_SEND_KEEP_SHARED
        with self._lock:
            to._send_raw(self._raw, to._must_not_wait(type(self.value)), flags)

    def _fail(self, exception: BaseException) -> None:
        """Its handler has raised. The traceback keeps this object, which must not keep the asker waiting."""
        with self._lock:
            if self.is_request:
                # The handler may have changed its copy of a struct.
                note_failure(_native.decode(self._raw), _native.notes(self._raw), exception)
            self.redeliver()
            self._raw.close()
