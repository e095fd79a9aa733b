"""Limits, for mchains and mailboxes."""

import itertools
import threading
from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any
from weakref import WeakValueDictionary

from . import _native
from ._calls import NEVER, Duration
from ._handlers import check_is_plain
from ._library import lib
from ._mbox import Mbox, transforming
from ._native import MessageType, nanoseconds, optional_nanoseconds
from ._routes import Queue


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
    key: Callable[[Any], Hashable] | None = None
    """For one type in a mailbox: a message replaces the waiting one with the same key."""


class _Number:
    """Stands for one key, for as long as a message has that."""

    _next = itertools.count(1 << 63)

    def __init__(self) -> None:
        self.value = next(self._next)


class _Keys:
    """Gives each key 64 bits of its own. A hash would not do, because different keys may share one."""

    def __init__(self, key: Callable[[Any], Hashable], kind: MessageType) -> None:
        self._key, self._kind, self._lock = key, kind, threading.RLock()
        _native.expect_keys()
        # A struct cannot keep its number alive.
        self._numbers: MutableMapping[Hashable, _Number] = WeakValueDictionary() if kind.holds_object else {}

    def __call__(self, payload: _native.Handle | None) -> int:
        key = self._key(_native.decode(payload, self._kind))
        if (small := hash(key)) >= 0 and key == small:
            return small
        with self._lock:
            number = self._numbers.setdefault(key, _Number())
        notes = _native.notes(payload, self._kind)
        if notes is not None and not any(note is number for note in notes):
            notes.append(number)
        return number.value


def note_limit(queue: Queue, limit: Limit | None, cls: type | None) -> None:
    if limit:
        queue.note_limit(cls, is_endless=nanoseconds(limit.wait) >= NEVER, refuses=limit.overflow is Overflow.REFUSE)


def limit_options(limit: Limit, kind: MessageType | None = None) -> dict[str, Any]:
    if not isinstance(limit, Limit):
        raise TypeError(f"expected Limit, not {type(limit).__name__}")
    if limit.key and not kind:
        raise ValueError("a limit with a key must be for one type of an agent's messages")
    check_is_plain(limit.key, limit.transform)
    overflow = limit.overflow
    return {
        "capacity": limit.capacity,
        "wait_ns": nanoseconds(limit.wait),
        "max_age_ns": optional_nanoseconds(limit.max_age),
        "overflow": lib.SHUNT_OVERFLOW_REDIRECT if isinstance(overflow, Mbox) else Overflow(overflow).value,
        "redirect": overflow._raw if isinstance(overflow, Mbox) else None,
        "transform": transforming(limit.transform),
        "key": _Keys(limit.key, kind) if limit.key and kind else None,
    }
