"""Where a message can end up. A call that blocks an asyncio loop must not wait for an agent that needs that loop."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import ClassVar
from weakref import WeakValueDictionary

from . import _native


class Queue:
    """An agent's mailbox or an mchain."""

    is_any_endless: ClassVar[bool] = False
    """Whether the process has ever had a limit with an endless wait."""

    def __init__(self, is_held_up: Callable[[type | None], bool]) -> None:
        self.is_held_up = is_held_up
        """Whether a message of a class may stay in it for as long as this thread blocks."""
        self.endless: dict[type | None, bool] = {}
        """For each class whose limit has an endless wait, whether that refuses."""

    def note_limit(self, cls: type | None, *, is_endless: bool, refuses: bool) -> None:
        """A class of None stands for the default limit."""
        self.endless.pop(cls, None)
        if is_endless:
            self.endless[cls] = refuses
            Queue.is_any_endless = True
            _native.expect_endless_waits()

    def endless_limits(self, cls: type | None) -> list[bool]:
        """For each limit at which this thread could wait for ever, whether it refuses once the wait is left out."""
        found = [refuses for limited, refuses in self.endless.copy().items() if _takes(limited, cls)]
        return found if found and self.is_held_up(cls) else []


def _takes(base: type | None, cls: type | None) -> bool:
    """None stands for any class."""
    # A TypedDict or a Protocol may refuse to tell.
    with suppress(TypeError):
        return base is None or cls is None or issubclass(cls, base)
    return base is cls


class _Exits(dict[int, tuple[type, Queue | int, bool]]):
    """The routes from one mbox. A plain dict could not be referred to weakly."""


_exits: WeakValueDictionary[int, _Exits] = WeakValueDictionary()


class Route:
    """Leads from the mbox at an address to a queue or another address, until it is removed or dropped."""

    def __init__(self, source: int, cls: type, to: Queue | int, *, transforms: bool = False) -> None:
        self._exits = _exits.setdefault(source, _Exits())
        self._exits[id(self)] = cls, to, transforms

    def remove(self) -> None:
        self._exits.pop(id(self), None)

    __del__ = remove


def queues_behind(source: int, cls: type | None, passed: tuple[int, ...] = ()) -> Iterator[tuple[Queue, type | None]]:
    """Each with the class that arrives there, if that is known."""
    for taken, to, transforms in list(_exits.get(source, _Exits()).values()):
        if _takes(taken, cls):
            arriving = None if transforms else cls
            if isinstance(to, Queue):
                yield to, arriving
            elif to not in passed:
                yield from queues_behind(to, arriving, (*passed, source))


def has_held_up_reader(source: int, cls: type | None) -> bool:
    return any(queue.is_held_up(arriving) for queue, arriving in queues_behind(source, cls))
