"""Waiting on several mchains at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

from . import _native
from ._calls import NEVER, Duration, Handle, positive
from ._errors import Closed, Failed
from ._handlers import ClassOf, Handler, M, Subscriber, calling, check_is_plain, decorate
from ._library import lib
from ._mchain import Mchain
from ._native import nanoseconds
from ._types import handled_types

if TYPE_CHECKING:
    from typing_extensions import TypeForm


@dataclass(frozen=True)
class SelectResult:
    """What one run did."""

    extracted: int
    """Messages taken. Those with no handler became dead letters."""
    handled: int
    sent: int
    closed: int
    """Chains that were found closed."""


def _chain_of(chain: Mchain[Any]) -> object:
    Mchain._raw_of(chain)
    return chain._chain


class Select(Handle):
    """Cases on mchains, prepared once and run any number of times. The end of a `with` block lets go of them.

    It serves the chains that are ready in turn, or with `in_order` the one that was added first.
    """

    def __init__(self, *, in_order: bool = False) -> None:
        self._raw = lib.shunt_select_create(lib.SHUNT_SELECT_IN_ORDER if in_order else 0)

    @overload
    def on(self, chain: Mchain[Any], handles: None = None, /) -> Callable[[Handler], Handler]: ...

    @overload
    def on(self, chain: Mchain[Any], handles: ClassOf[M], /) -> Subscriber[M]: ...

    @overload
    def on(self, chain: Mchain[Any], handles: "TypeForm[M]", /) -> Subscriber[M]: ...

    @overload
    def on(self, chain: Mchain[Any], handles: Handler, /) -> Handler: ...

    def on(self, chain: Mchain[Any], handles: Any = None, /) -> Any:
        """Adds a handler for one chain, as Agent.on() does."""

        def subscribe(handler: Callable[..., object], classes: list[type]) -> None:
            check_is_plain(handler)
            for cls in classes:
                for kind in [None] if cls is object else handled_types(cls):
                    lib.shunt_select_on(self._raw, _chain_of(chain), kind, 0, calling(handler))

        return decorate(handles, subscribe)

    def send(self, chain: Mchain[M], message: M, on_sent: Callable[[], object] | None = None) -> None:
        """Adds a case that sends the message once, when the chain has room."""
        check_is_plain(on_sent)
        lib.shunt_select_send(self._raw, _chain_of(chain), _native.encode(message), on_sent)

    def read(self, chain: Mchain[Any]) -> None:
        """Has it read a chain that has no handler, which makes dead letters."""
        lib.shunt_select_read(self._raw, _chain_of(chain))

    def remove(self, chain: Mchain[Any]) -> None:
        """Removes all the cases for a chain."""
        lib.shunt_select_remove(self._raw, _chain_of(chain))

    def on_close(self, chain: Mchain[Any], hook: Callable[[], object]) -> None:
        """Has each run call `hook` when it finds the chain closed and empty."""
        check_is_plain(hook)
        lib.shunt_select_on_close(self._raw, _chain_of(chain), hook)

    def stop_when(self, condition: Callable[[], object]) -> None:
        """Replaces the condition that is tested after each message."""
        check_is_plain(condition)
        lib.shunt_select_stop_when(self._raw, condition)

    def run(
        self, count: int | None = None, *, idle: Duration | None = None, timeout: Duration | None = None
    ) -> SelectResult:
        """Runs the cases on this thread until `count` are done, the condition holds, or every chain has ended.

        Raises Timeout after `idle` with nothing to do or `timeout` in all, Empty if `idle` is 0, and what a case does.
        """
        limits = positive("count", count) or NEVER, nanoseconds(idle), nanoseconds(timeout)
        try:
            return SelectResult(**lib.shunt_select_run(self._raw, *limits))
        except Closed as closed:
            return SelectResult(**closed._output)
        except Failed as failure:
            exception = failure.__cause__ or failure
        raise exception

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._raw.close()
