"""What the classes of the package share."""

from datetime import timedelta
from typing import Any, Protocol, Self

from . import _native
from ._library import lib

Duration = float | timedelta
"""Seconds, if it is a number."""

NEVER: int = lib.SHUNT_NEVER


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


File = int | _HasDescriptor


def descriptor_of(file: File) -> int:
    return file if isinstance(file, int) else file.fileno()


def stop_flags(discard: bool) -> int:
    return lib.SHUNT_STOP_DISCARD if discard else 0


def positive(name: str, count: int | None) -> int:
    """For a field of options, where 0 stands for the default."""
    if count is not None and count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return count or 0


class Handle:
    """Owns one count of a C handle."""

    _raw: _native.Handle

    def _adopt(self, raw: _native.Handle) -> None:
        self._raw = raw

    @classmethod
    def _adopting(cls, raw: _native.Handle) -> Self:
        handle = cls.__new__(cls)
        handle._adopt(raw)
        return handle

    @classmethod
    def _raw_of(cls, handle: object) -> _native.Handle:
        """The C handle of an argument, which must be of this class."""
        if not isinstance(handle, cls):
            raise TypeError(f"expected {cls.__name__}, not {type(handle).__name__}")
        return handle._raw

    @classmethod
    def _raw_or_none(cls, handle: object) -> _native.Handle | None:
        return None if handle is None else cls._raw_of(handle)

    @property
    def address(self) -> int:
        """The C handle, for C or C++ code to retain. It is valid while this object lives."""
        return self._raw.address

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


class Closing(Handle):
    """Lasts until close(), the end of its `with` block, or the end of its environment. It needs no reference."""

    _kept_in: set[Handle]

    def _keep(self, raw: _native.Handle, kept: set[Handle]) -> None:
        self._raw, self._kept_in = raw, kept
        kept.add(self)

    def close(self) -> None:
        self._kept_in.discard(self)
        self._raw.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
