"""What an environment tells about itself: events, statistics and dumps."""

import json
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, Self

from . import _native
from ._library import lib


class EventKind(Enum):
    """What has happened. A trace has the first eight."""

    OFFERED = lib.SHUNT_EVENT_OFFERED
    HANDLED = lib.SHUNT_EVENT_HANDLED
    DROPPED = lib.SHUNT_EVENT_DROPPED
    REFUSED = lib.SHUNT_EVENT_REFUSED
    FORWARDED = lib.SHUNT_EVENT_FORWARDED
    FILTERED = lib.SHUNT_EVENT_FILTERED
    STATE_CHANGED = lib.SHUNT_EVENT_STATE_CHANGED
    FAILED = lib.SHUNT_EVENT_FAILED
    SLOW_HANDLER = lib.SHUNT_EVENT_SLOW_HANDLER


@dataclass(frozen=True)
class Event:
    """A dead letter, a failure, a slow handler or a step of a trace. As a string it is one line for a log."""

    message: Any
    """The message, or None."""
    reason: str
    """Why a dead letter is one: a word such as "no_handler" or "evicted"."""
    receiver: str
    """The name of the agent or mbox, or ""."""
    exception: BaseException | None
    """What a failing Python callback raised."""
    text: str
    kind: EventKind
    detail: str
    """The text of a failure, the name of a state, what a slow handler is doing, or ""."""

    def __str__(self) -> str:
        return self.text

    @classmethod
    def _read(cls, raw: dict[str, Any], exception: BaseException | None = None) -> Self:
        message = None if raw["message"] is None else _native.decode(raw["message"])
        reason, kind = lib.shunt_drop_reason_name(raw["reason"]), EventKind(raw["kind"])
        return cls(message, reason, raw["receiver_name"], exception, raw["text"], kind, raw["detail"])


@dataclass(frozen=True)
class Dump:
    """What the agents were doing at one moment. As a string it is for people to read."""

    text: str
    data: dict[str, Any]
    """The same as parsed JSON."""
    cycles: int
    """How many cycles of agents wait for each other."""

    def __str__(self) -> str:
        return self.text

    @classmethod
    def _read(cls, raw: _native.Handle) -> Self:
        return cls(lib.shunt_dump_text(raw), json.loads(lib.shunt_dump_json(raw)), lib.shunt_dump_cycles(raw))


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
    wakes: int
    """How often its dispatchers have woken a sleeping thread."""
    rescues: int
    """How often its pools have moved demands away from a worker that was stuck in a handler."""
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
    wait_p50_ns: int
    """The times are 0 unless Environment.set_timing() is on."""
    wait_p99_ns: int
    wait_max_ns: int
    run_p50_ns: int
    run_p99_ns: int
    run_max_ns: int

    @classmethod
    def _read(cls, stats: _native.Handle, index: int) -> Self:
        raw = lib.shunt_stats_at(stats, index)
        raw.update(wakes=lib.shunt_stats_wakes(stats, index), rescues=lib.shunt_stats_rescues(stats, index))
        counts = [lib.shunt_stats_dropped(stats, index, code) for code in range(lib.SHUNT_DROP_REASONS)]
        drops = {lib.shunt_drop_reason_name(code): count for code, count in enumerate(counts) if count}
        counters = {each.name: raw[each.name] for each in fields(cls) if each.type is int}
        return cls(StatsKind(raw["kind"]), raw["name"], raw["dispatcher"], drops, **counters)


@dataclass(frozen=True)
class Stats:
    """A snapshot of an environment's counters."""

    rows: tuple[StatsRow, ...]
    prometheus: str
    """The same in Prometheus's text format."""
    _raw: _native.Handle = field(repr=False, compare=False)

    def prometheus_of(self, *kinds: StatsKind) -> str:
        """Like `prometheus`, with only some kinds of row."""
        return str(lib.shunt_stats_prometheus_of(self._raw, sum({1 << StatsKind(kind).value for kind in kinds})))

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
    def _read(cls, stats: _native.Handle) -> Self:
        rows = tuple(StatsRow._read(stats, index) for index in range(lib.shunt_stats_count(stats)))
        return cls(rows, lib.shunt_stats_prometheus(stats), stats)
