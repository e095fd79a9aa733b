"""The C library, as cffi shows it."""

from pathlib import Path
from typing import Any

from . import _ffi, _native

ffi: Any = _ffi.ffi
# Looking symbols up through the compiled module finds its own callbacks, and the very library that it is linked to.
lib: Any = ffi.dlopen(_native.__file__)


def include_dir() -> Path:
    """The folder with shunt.h and shunt.hpp, for C and C++ code that shares this process."""
    return Path(_native.__file__).with_name("include")


def library_path() -> Path:
    """The shared library that such code links to."""
    return next(Path(_native.__file__).parent.glob("libshunt*"))
