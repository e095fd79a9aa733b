"""What an environment tells about its messages: dead letters, failures and statistics."""

from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, Self

from . import _native
from ._calls import address_of, python_text
from ._library import ffi, lib


@dataclass(frozen=True)
class Event:
    """A dead letter or a failure. As a string it is one line for a log."""

    message: Any
    """The message, or None."""
    reason: str
    """Why a dead letter is one: a word such as "no_handler" or "evicted"."""
    receiver: str
    """The name of the agent or mbox, or ""."""
    exception: BaseException | None
    """What a failing Python callback raised."""
    text: str

    def __str__(self) -> str:
        return self.text

    @classmethod
    def _read(cls, address: int, exception: BaseException | None = None) -> Self:
        raw = ffi.cast("shunt_event*", address)
        text = ffi.new("char[]", lib.shunt_event_format(raw, ffi.NULL, 0) + 1)
        lib.shunt_event_format(raw, text, len(text))
        has_message = raw.message and lib.shunt_message_type(raw.message)
        message = _native.decode(address_of(raw.message)) if has_message else None
        return cls(message, _reason(raw.reason), python_text(raw.receiver_name), exception, python_text(text))


def _reason(code: int) -> str:
    return python_text(lib.shunt_drop_reason_name(code))


class StatsKind(Enum):
    """What a row of statistics describes."""

    ENVIRONMENT = lib.SHUNT_STATS_ENV
    DISPATCHER = lib.SHUNT_STATS_DISPATCHER
    LANE = lib.SHUNT_STATS_LANE
    MCHAIN = lib.SHUNT_STATS_MCHAIN
    AGENT = lib.SHUNT_STATS_AGENT


@dataclass(frozen=True)
class StatsRow:
    """The counters of one thing, as in shunt_stats_row."""

    kind: StatsKind
    name: str
    dispatcher: str
    """The dispatcher of a lane or an agent, or ""."""
    dropped_for: dict[str, int]
    """The parts of `dropped` that are not 0, by reason."""
    offered: int
    handled: int
    dropped: int
    refused: int
    forwarded: int
    waiting: int
    high_water: int
    workers: int
    busy_workers: int
    peak_workers: int

    @classmethod
    def _read(cls, stats: Any, index: int) -> Self:
        raw = lib.shunt_stats_at(stats, index)
        drops = {_reason(code): lib.shunt_stats_dropped(stats, index, code) for code in range(lib.SHUNT_DROP_REASONS)}
        counters = {field.name: getattr(raw, field.name) for field in fields(cls) if field.type is int}
        names = python_text(raw.name), python_text(raw.dispatcher)
        return cls(StatsKind(raw.kind), *names, {why: n for why, n in drops.items() if n}, **counters)


@dataclass(frozen=True)
class Stats:
    """A snapshot of an environment's counters."""

    rows: tuple[StatsRow, ...]
    prometheus: str
    """The same in Prometheus's text format."""

    @property
    def total(self) -> StatsRow:
        """The row of the whole environment."""
        return self.rows[0]

    def row(self, kind: StatsKind, name: str) -> StatsRow:
        """The first row of this kind and name."""
        for row in self.rows:
            if (row.kind, row.name) == (kind, name):
                return row
        raise KeyError(f"no {kind.name.lower()} is named {name!r}")

    @classmethod
    def _read(cls, stats: Any) -> Self:
        rows = tuple(StatsRow._read(stats, index) for index in range(lib.shunt_stats_count(stats)))
        return cls(rows, python_text(lib.shunt_stats_prometheus(stats)))
