"""How arguments, handles and failures cross between Python and the library."""

import math
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ClassVar, Self

from . import _native
from ._errors import BY_STATUS
from ._library import ffi, lib

Duration = float | timedelta
"""Seconds, if it is a number."""

NEVER: int = lib.SHUNT_NEVER

_thread = threading.local()


def nanoseconds(duration: Duration | None) -> int:
    """None is never. Rounds up, so that nothing happens early."""
    if duration is None:
        return NEVER
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    try:
        is_valid = seconds >= 0
    except TypeError:
        raise TypeError(f"a duration is seconds or a timedelta, not {duration!r}") from None
    if not is_valid:
        raise ValueError(f"a duration must be 0 or more, not {duration!r}")
    return math.ceil(min(seconds * 1_000_000_000, NEVER))


def optional_nanoseconds(duration: Duration | None) -> int:
    """For a field of options, where 0 stands for the default."""
    return 0 if duration is None else max(nanoseconds(duration), 1)


def c_text(text: str | None) -> Any:
    if text is None:
        return ffi.NULL
    if not isinstance(text, str):
        raise TypeError(f"a name is a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"the name {text!r} contains a NUL")
    return ffi.new("char[]", text.encode())


def python_text(text: Any) -> str:
    return str(ffi.string(text), errors="replace") if text else ""


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


class Options:
    """A C struct of options in `raw`, which keeps alive whatever its fields point to."""

    def __init__(self, c_type: str, **fields: Any) -> None:
        self._fields = fields
        self.raw = ffi.new(f"{c_type}*", {"struct_size": ffi.sizeof(c_type), **fields})

    def with_user(self, user: object) -> Any:
        """Returns the struct with `user` in it, for one call to take over."""
        self.raw.user, self.raw.destroy = lend(user), lib.shunt_python_release
        return self.raw


def lend(user: object) -> Any:
    """Makes user data, which shunt_python_release() destroys. Nothing may fail between this and the call."""
    return ffi.cast("void*", _native.lend(user))


def call(function: Any, *arguments: Any) -> None:
    """Calls a C function without the GIL, lets signals end its waits, and raises its status."""
    _native.call(function, arguments)


def create(c_type: str, function: Any, *arguments: Any) -> Any:
    """Calls a C function whose last parameter receives a `c_type`."""
    result = ffi.new(f"{c_type}*")
    call(function, *arguments, result)
    return result[0]


class Handle:
    """Owns one count of a C handle."""

    _release: ClassVar[Callable[[Any], None]]
    _raw: Any = ffi.NULL
    _address = 0

    def _adopt(self, raw: Any) -> None:
        self._raw, self._address = raw, address_of(raw)

    @classmethod
    def _adopting(cls, raw: Any) -> Self:
        handle = cls.__new__(cls)
        handle._adopt(raw)
        return handle

    @classmethod
    def _raw_of(cls, handle: object) -> Any:
        """The C handle of an argument, which must be of this class."""
        if not isinstance(handle, cls):
            raise TypeError(f"expected {cls.__name__}, not {type(handle).__name__}")
        return handle._raw

    @classmethod
    def _raw_or_null(cls, handle: object) -> Any:
        return ffi.NULL if handle is None else cls._raw_of(handle)

    @property
    def address(self) -> int:
        """The C handle, for C or C++ code to retain. It is valid while this object lives."""
        return self._address

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")

    def __del__(self) -> None:
        # Another finaliser in the same cycle may still use this object, and then finds NULL.
        if raw := self.__dict__.pop("_raw", None):
            self.__dict__.pop("_address", None)
            type(self)._release(raw)


def take_exception() -> BaseException | None:
    """The exception behind the failure that this thread is reporting."""
    exception: BaseException | None = vars(_thread).pop("exception", None)
    return exception


def _describe(exception: BaseException) -> bytes:
    _thread.exception = exception
    return f"{type(exception).__name__}: {exception}".replace("\0", "\\0").encode(errors="backslashreplace")


# Once a foreign thread has run one of its callbacks, cffi keeps a Python thread state for it until it ends. Without
# one, each handler would pay for a new state and lose its threading.local().
_keep_thread_state = ffi.callback("void(void)", lambda: None)
_native.start(BY_STATUS, _describe, threading.main_thread().ident or 0, address_of(_keep_thread_state))
