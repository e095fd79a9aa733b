"""Limits, for mchains and mailboxes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any

from . import _native
from ._calls import Duration, Options, address_of, nanoseconds, optional_nanoseconds
from ._library import ffi, lib
from ._mbox import Mbox


class Overflow(Enum):
    """What becomes of a message that finds no room."""

    REFUSE = lib.SHUNT_OVERFLOW_REFUSE
    """The send raises Full."""
    DROP_NEWEST = lib.SHUNT_OVERFLOW_DROP_NEWEST
    DROP_OLDEST = lib.SHUNT_OVERFLOW_DROP_OLDEST
    ABORT = lib.SHUNT_OVERFLOW_ABORT


@dataclass(frozen=True)
class Limit:
    """A capacity, an optional wait for room, then one reaction."""

    capacity: int
    _: KW_ONLY
    wait: Duration | None = 0
    """How long a sender waits for room. None is for ever."""
    overflow: Overflow | Mbox[Any] = Overflow.REFUSE
    """An mbox redirects the message there."""
    transform: Callable[[Any], object] | None = None
    """Makes the message that a redirect sends instead."""
    max_age: Duration | None = None
    """A message that has waited longer becomes a dead letter."""
    key: Callable[[Any], int] | None = None
    """For one type in a mailbox: a message replaces the waiting one with the same 64-bit key."""


class CLimit(Options):
    """A limit as the library takes it. It is the user data of its own callbacks."""

    def __init__(self, limit: Limit, c_type: Any = ffi.NULL) -> None:
        if not isinstance(limit, Limit):
            raise TypeError(f"expected Limit, not {type(limit).__name__}")
        if limit.key and not c_type:
            raise ValueError("a limit with a key must be for one type of an agent's messages")
        self._limit, self._type = limit, address_of(c_type)
        overflow = limit.overflow
        super().__init__(
            "shunt_limit",
            capacity=limit.capacity,
            wait_ns=nanoseconds(limit.wait),
            max_age_ns=optional_nanoseconds(limit.max_age),
            overflow=lib.SHUNT_OVERFLOW_REDIRECT if isinstance(overflow, Mbox) else Overflow(overflow).value,
            redirect=overflow._raw if isinstance(overflow, Mbox) else ffi.NULL,
            transform=lib.shunt_python_transform if limit.transform else ffi.NULL,
            key=lib.shunt_python_key if limit.key else ffi.NULL,
        )

    def hand_over(self) -> Any:
        return self.with_user(self)

    def transform(self, message: int, to: int) -> None:
        assert self._limit.transform
        _native.send(to, self._limit.transform(_native.decode(message)))

    def key(self, payload: int, result: int) -> None:
        assert self._limit.key
        key = self._limit.key(_native.decode(payload, self._type))
        ffi.cast("int64_t*" if key < 0 else "uint64_t*", result)[0] = key
