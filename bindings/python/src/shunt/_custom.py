"""Writing a dispatcher: the library orders the demands, and yours only places them."""

from abc import ABC, abstractmethod
from enum import Enum
from typing import Any

from . import _native
from ._agents import Agent
from ._calls import Options, c_text, create, lend
from ._dispatchers import Dispatcher
from ._environment import Environment
from ._errors import Invalid
from ._library import ffi, lib
from ._types import class_of


class DemandKind(Enum):
    """What a demand will do."""

    MESSAGE = lib.SHUNT_DEMAND_MESSAGE
    START = lib.SHUNT_DEMAND_START
    FINISH = lib.SHUNT_DEMAND_FINISH
    INTERNAL = lib.SHUNT_DEMAND_INTERNAL


_KINDS = {kind.value: kind for kind in DemandKind}


class Demand:
    """The right to run one handler once, on any thread and at any time. Dropping it discards it."""

    __slots__ = ("_capsule", "_keeps_gil", "agent", "is_thread_safe", "kind", "message_type", "priority")

    def __init__(
        self, table: "_Table", capsule: object, kind: int, c_type: int, agent: int, priority: int, safe: int
    ) -> None:
        self._capsule, self._keeps_gil = capsule, table.keeps_gil
        self.kind = _KINDS[kind]
        self.message_type = class_of(c_type)
        self.agent = table.agents[agent]
        self.priority = priority
        self.is_thread_safe = bool(safe)

    def run(self) -> None:
        """Runs the handler on this thread. Its failure goes to the environment, not to the caller."""
        if not _native.run_demand(self._capsule, bool(self._keeps_gil)):
            raise Invalid("the demand has been run or discarded")

    def discard(self) -> None:
        """Makes its message a dead letter, unless it has been run."""
        _native.discard_demand(self._capsule)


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

    def __init__(self, placer: Placer, keeps_gil: list[bool]) -> None:
        self._placer, self.keeps_gil = placer, keeps_gil
        self.agents: dict[int, Agent] = {}

    def push(self, *demand: Any) -> None:
        self._placer.push(Demand(self, *demand))

    def bind(self, address: int) -> None:
        agent = Agent._around(lib.shunt_agent_retain(ffi.cast("shunt_agent*", address)))
        self._placer.bind(agent)
        self.agents[address] = agent

    def unbind(self, address: int) -> None:
        self._placer.unbind(self.agents.pop(address))


class CustomDispatcher(Dispatcher):
    """A dispatcher that gives its demands to `placer`."""

    def __init__(self, env: Environment, placer: Placer, *, name: str | None = None) -> None:
        if not isinstance(placer, Placer):
            raise TypeError(f"expected Placer, not {type(placer).__name__}")
        super().__init__()
        table = Options(
            "shunt_dispatcher_table",
            push=lib.shunt_python_push,
            bind=lib.shunt_python_bind,
            unbind=lib.shunt_python_unbind,
            destroy=lib.shunt_python_release,
        )
        arguments = Environment._raw_of(env), c_text(name), table.raw, lend(_Table(placer, self._keeps_gil))
        self._adopt(create("shunt_dispatcher*", lib.shunt_dispatcher_create_custom, *arguments))
