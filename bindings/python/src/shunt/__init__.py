"""Shunt, an actor and CSP runtime. Any Python object is a message, and durations are seconds or timedeltas."""

from ._agents import Agent, Coop
from ._calls import Duration
from ._custom import CustomDispatcher, Demand, DemandKind, Placer
from ._dispatchers import ActiveObject, Dispatcher, HostDispatcher, Lane, OneThread, Pool
from ._environment import Environment, Reaction
from ._errors import (
    Closed,
    Empty,
    Error,
    Exists,
    Failed,
    Forked,
    Full,
    Interrupted,
    Invalid,
    NoReply,
    NoResources,
    Panic,
    Timeout,
    TooLarge,
    WouldDeadlock,
    WrongContext,
)
from ._events import Event, Stats, StatsKind, StatsRow
from ._library import include_dir, library_path
from ._limit import Limit, Overflow
from ._mbox import Broadcast, Mbox, Message, Timer
from ._mchain import Mchain
from ._types import Opaque, struct

__all__ = [
    "ActiveObject",
    "Agent",
    "Broadcast",
    "Closed",
    "Coop",
    "CustomDispatcher",
    "Demand",
    "DemandKind",
    "Dispatcher",
    "Duration",
    "Empty",
    "Environment",
    "Error",
    "Event",
    "Exists",
    "Failed",
    "Forked",
    "Full",
    "HostDispatcher",
    "Interrupted",
    "Invalid",
    "Lane",
    "Limit",
    "Mbox",
    "Mchain",
    "Message",
    "NoReply",
    "NoResources",
    "OneThread",
    "Opaque",
    "Overflow",
    "Panic",
    "Placer",
    "Pool",
    "Reaction",
    "Stats",
    "StatsKind",
    "StatsRow",
    "Timeout",
    "Timer",
    "TooLarge",
    "WouldDeadlock",
    "WrongContext",
    "include_dir",
    "library_path",
    "struct",
]
