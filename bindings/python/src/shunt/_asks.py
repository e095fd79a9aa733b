"""Brings a handler's exception to the asker, as the cause of its error."""

import ctypes
from typing import NamedTuple, Self

from ._errors import Error, NoReply, explain
from ._library import for_native, lib
from ._waiting import current_turn


class _OpenAsk(NamedTuple):
    request: tuple[type, bytes]
    to: int
    exceptions: list[list[object]]
    """Equal requests share each inner list, and the asker that empties it has the exception."""


_struct_asks: dict[int, _OpenAsk] = {}


class Ask:
    """Explains the error that leaves its `with` block. A struct has no room for notes, so it is known by its bytes."""

    def __init__(self, to: int, request: object, notes: list[object] | None = None) -> None:
        self._notes = notes
        if isinstance(request, ctypes.Structure):
            _struct_asks[id(self)] = _OpenAsk((type(request), bytes(request)), to, [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ask = _struct_asks.pop(id(self), None)
        if ask and isinstance(error, NoReply):
            self._notes = self._notes or next(([shared.pop()] for shared in ask.exceptions if shared), None)
        if isinstance(error, Error):
            explain(error, self._notes)

    def __del__(self, asks: dict[int, _OpenAsk] = _struct_asks) -> None:
        asks.pop(id(self), None)


@for_native
def note_failure(request: object, notes: list[object] | None, exception: BaseException) -> None:
    """For the thread of a handler that has raised."""
    if notes is not None:
        notes.append(exception)
    elif isinstance(request, ctypes.Structure):
        key, turn = (type(request), bytes(request)), current_turn()
        shared: list[object] = [exception]
        agent = lib.shunt_agent_current() or (turn and turn.agent)
        here = agent and lib.shunt_agent_mbox(agent).address
        equal = [ask for ask in list(_struct_asks.values()) if ask.request == key]
        for ask in [ask for ask in equal if ask.to == here] or equal:
            ask.exceptions.append(shared)
