"""An exception for each status, and the Python exceptions behind failures."""

import threading
from typing import Any, ClassVar, NamedTuple

from ._library import for_native, lib


class Error(Exception):
    """A call into the library failed. The text names the cause."""

    status: ClassVar[int]
    sent = 0
    """How many messages `send_many` had sent before this."""
    _output: dict[str, Any]


class Full(Error):
    """A limit refused the message, after any wait."""

    status = lib.SHUNT_FULL


class Empty(Error):
    """No message is ready, and the timeout was 0."""

    status = lib.SHUNT_EMPTY


class Timeout(Error, TimeoutError):
    """The time ran out."""

    status = lib.SHUNT_TIMEOUT


class Closed(Error):
    """The mchain is closed, or the agent, coop or environment has stopped."""

    status = lib.SHUNT_CLOSED


class Invalid(Error, ValueError):
    """An argument is wrong."""

    status = lib.SHUNT_INVALID


class TooLarge(Error, ValueError):
    """An argument is past a stated limit."""

    status = lib.SHUNT_TOO_LARGE


class NoResources(Error):
    """The system refused memory, a thread or a descriptor."""

    status = lib.SHUNT_NO_RESOURCES


class WouldDeadlock(Error):
    """Only the calling thread could end the wait."""

    status = lib.SHUNT_WOULD_DEADLOCK


class Interrupted(Error):
    """A stop ended a wait inside a handler."""

    status = lib.SHUNT_INTERRUPTED


class Failed(Error):
    """A handler or another callback failed."""

    status = lib.SHUNT_FAILED


class WrongContext(Error):
    """The call is not allowed from this thread, or at this time."""

    status = lib.SHUNT_WRONG_CONTEXT


class Exists(Error):
    """Something else has that name or place already."""

    status = lib.SHUNT_EXISTS


class NoReply(Error):
    """The request was destroyed without a reply."""

    status = lib.SHUNT_NO_REPLY


class Forked(Error):
    """The object was made before os.fork(), in the parent."""

    status = lib.SHUNT_FORKED


class Panic(Error):
    """A bug in the library."""

    status = lib.SHUNT_PANIC


class Unsupported(Error):
    """The library was built without that part."""

    status = lib.SHUNT_UNSUPPORTED


class Network(Error):
    """A server could not be reached or has refused, or what came back was not acceptable."""

    status = lib.SHUNT_NETWORK


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
_thread = threading.local()


class Cause(NamedTuple):
    """An exception that a callback has raised, and the text that the library got for it."""

    text: str
    exception: BaseException

    def is_told_in(self, report: str) -> bool:
        # The library cuts a long text short.
        return self.text[:200] in report


def take_cause(report: str) -> Cause | None:
    """What is behind the failure that this thread is reporting, if that is a Python exception."""
    cause: Cause | None = vars(_thread).pop("cause", None)
    return cause if cause and cause.is_told_in(report) else None


def _text_of(exception: BaseException) -> str:
    text = f"{type(exception).__name__}: {exception}".replace("\0", "\\0")
    return text.encode(errors="backslashreplace").decode()


@for_native
def describe(exception: BaseException, passed: int) -> tuple[int | None, bytes]:
    """The status that a callback returns if that is no failure, and its text."""
    if isinstance(exception, Closed | _BY_STATUS[passed]):
        return getattr(exception, "status", None), str(exception).encode(errors="backslashreplace")
    _thread.cause = cause = Cause(_text_of(exception), exception)
    return None, cause.text.encode()


@for_native
def error(status: int, text: str) -> Error:
    made = _BY_STATUS.get(status, Error)(text)
    if isinstance(made, Failed) and (cause := take_cause(text)):
        made.__cause__ = cause.exception
    return made


@for_native
def explain(failure: Error, notes: list[object] | None) -> Error:
    """Adds to the failure of an ask what a handler of its request has raised."""
    for note in notes or ():
        if isinstance(note, BaseException):
            failure.args, failure.__cause__ = (f"{failure}: a handler raised {_text_of(note)}",), note
            break
    return failure
