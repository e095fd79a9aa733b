"""The C library, as the compiled module shows it."""

import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from . import _native

Function = TypeVar("Function", bound=Callable[..., object])

lib: Any = _native
"""The constants and functions of shunt.h. native/generate.py says what form they take."""

support = SimpleNamespace()
"""What the compiled module uses of this package."""

_native.start(support, threading.main_thread().ident or 0)


def for_native(function: Function) -> Function:
    setattr(support, function.__name__, function)
    return function


def version() -> str:
    """That of the library, which is also the package's."""
    return str(lib.shunt_version())


def include_dir() -> Path:
    """The folder with shunt.h and shunt.hpp, for C and C++ code that shares this process."""
    return Path(_native.__file__).with_name("include")


def library_path() -> Path:
    """The shared library that such code links to."""
    return next(Path(_native.__file__).parent.glob("libshunt*"))
