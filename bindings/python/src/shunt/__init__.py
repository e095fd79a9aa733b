"""Shunt, an actor and CSP runtime. Any Python object is a message, and durations are seconds or timedeltas."""

from ._agents import Agent
from ._calls import Duration
from ._children import gather, race
from ._coops import Coop, CoopEnded, EndReason, supervise
from ._coroutines import Task
from ._custom import CustomDispatcher, Demand, DemandKind, Placer
from ._dispatchers import (
    ActiveGroup,
    ActiveObject,
    Dispatcher,
    HostDispatcher,
    Lane,
    OneThread,
    Pool,
    ThreadPerPriority,
)
from ._environment import Environment, Reaction, StopGuard, explore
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
    Network,
    NoReply,
    NoResources,
    Panic,
    Timeout,
    TooLarge,
    Unsupported,
    WouldDeadlock,
    WrongContext,
)
from ._events import Dump, Event, EventKind, Stats, StatsKind, StatsRow
from ._json import json
from ._library import include_dir, library_path, version
from ._limit import Limit, Overflow
from ._mbox import Mbox, Message, Timer
from ._mchain import Mchain
from ._nats import Import, LivePage, Nats, NatsEvent, NatsEventKind, Stored, subject_token
from ._select import Select, SelectResult
from ._states import History, State
from ._topics import Binding, Broadcast, CustomMbox, FdWatch, Retained, RoundRobin, Topic, Unique
from ._types import Opaque, struct

__all__ = [
    "ActiveGroup",
    "ActiveObject",
    "Agent",
    "Binding",
    "Broadcast",
    "Closed",
    "Coop",
    "CoopEnded",
    "CustomDispatcher",
    "CustomMbox",
    "Demand",
    "DemandKind",
    "Dispatcher",
    "Dump",
    "Duration",
    "Empty",
    "EndReason",
    "Environment",
    "Error",
    "Event",
    "EventKind",
    "Exists",
    "Failed",
    "FdWatch",
    "Forked",
    "Full",
    "History",
    "HostDispatcher",
    "Import",
    "Interrupted",
    "Invalid",
    "Lane",
    "Limit",
    "LivePage",
    "Mbox",
    "Mchain",
    "Message",
    "Nats",
    "NatsEvent",
    "NatsEventKind",
    "Network",
    "NoReply",
    "NoResources",
    "OneThread",
    "Opaque",
    "Overflow",
    "Panic",
    "Placer",
    "Pool",
    "Reaction",
    "Retained",
    "RoundRobin",
    "Select",
    "SelectResult",
    "State",
    "Stats",
    "StatsKind",
    "StatsRow",
    "StopGuard",
    "Stored",
    "Task",
    "ThreadPerPriority",
    "Timeout",
    "Timer",
    "TooLarge",
    "Topic",
    "Unique",
    "Unsupported",
    "WouldDeadlock",
    "WrongContext",
    "explore",
    "gather",
    "include_dir",
    "json",
    "library_path",
    "race",
    "struct",
    "subject_token",
    "supervise",
    "version",
]
