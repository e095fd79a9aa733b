"""Writing a dispatcher: the library orders the demands, and yours only places them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum

from . import _native
from ._agents import Agent
from ._coroutines import Coroutines
from ._dispatchers import Dispatcher
from ._environment import Environment
from ._errors import Invalid
from ._library import lib
from ._types import meet_type


class DemandKind(Enum):
    """What a demand will do."""

    MESSAGE = lib.SHUNT_DEMAND_MESSAGE
    START = lib.SHUNT_DEMAND_START
    FINISH = lib.SHUNT_DEMAND_FINISH
    INTERNAL = lib.SHUNT_DEMAND_INTERNAL


_KINDS = {kind.value: kind for kind in DemandKind}


class Demand:
    """The right to run one handler once, on any thread and at any time. Dropping it discards it."""

    __slots__ = ("_keeps_gil", "_raw", "agent", "is_thread_safe", "kind", "message_type", "priority")

    def __init__(self, table: "_Table", raw: _native.Handle) -> None:
        self._raw, self._keeps_gil = raw, table.keeps_gil
        self.kind = _KINDS[lib.shunt_demand_kind(raw)]
        kind = lib.shunt_demand_message_type(raw)
        self.message_type = None if kind is None else meet_type(kind).cls
        self.agent = table.agents[lib.shunt_demand_agent(raw).address]
        self.priority = self.agent.priority
        self.is_thread_safe: bool = lib.shunt_demand_is_thread_safe(raw)

    def run(self) -> None:
        """Runs the handler on this thread. Its failure goes to the environment, not to the caller."""
        if not _native.run_demand(self._raw, bool(self._keeps_gil)):
            raise Invalid("the demand has been run or discarded")

    def discard(self) -> None:
        """Makes its message a dead letter, unless it has been run."""
        self._raw.close()


class Placer(ABC):
    """The code of a CustomDispatcher."""

    @abstractmethod
    def push(self, demand: Demand) -> None:
        """Gets each demand, from any thread. An exception discards the demand."""

    def bind(self, agent: Agent) -> None:  # noqa: B027
        """Hears of a new agent, and may refuse it by raising."""

    def unbind(self, agent: Agent) -> None:  # noqa: B027
        """Hears that an agent has gone."""


class _Table:
    """The user data of the C callbacks."""

    def __init__(self, placer: Placer, keeps_gil: list[bool], wrap: Callable[[_native.Handle], Dispatcher]) -> None:
        self._placer, self.keeps_gil, self._wrap_dispatcher = placer, keeps_gil, wrap
        self.agents: dict[int, Agent] = {}

    def push(self, demand: _native.Handle) -> None:
        try:
            self._placer.push(Demand(self, demand))
        except BaseException:
            # The traceback holds it, perhaps for long, and a lost demand would hold its agent up.
            demand.close()
            raise

    def bind(self, raw: _native.Handle) -> None:
        agent = Agent._around(raw, Coroutines(), self._wrap_dispatcher)
        self._placer.bind(agent)
        self.agents[raw.address] = agent

    def unbind(self, raw: _native.Handle) -> None:
        self._placer.unbind(self.agents.pop(raw.address))


class CustomDispatcher(Dispatcher):
    """A dispatcher that gives its demands to `placer`."""

    def __init__(self, env: Environment, placer: Placer, *, name: str | None = None) -> None:
        if not isinstance(placer, Placer):
            raise TypeError(f"expected Placer, not {type(placer).__name__}")
        super().__init__()
        table = _Table(placer, self._keeps_gil, self._wrapper())
        callbacks = {"push": table.push, "bind": table.bind, "unbind": table.unbind}
        self._raw = lib.shunt_dispatcher_create_custom(Environment._raw_of(env), name, callbacks)
