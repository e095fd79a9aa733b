"""An exception for each status."""

from collections import defaultdict
from typing import ClassVar

from ._library import lib


class Error(Exception):
    """A call into the library failed. The text names the cause."""

    status: ClassVar[int]
    sent = 0
    """How many messages `send_many` had sent before this."""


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


BY_STATUS: dict[int, type[Error]] = defaultdict(lambda: Error, {kind.status: kind for kind in Error.__subclasses__()})
