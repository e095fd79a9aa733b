"""Which message type a Python class is."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _native
from ._calls import address_of, c_text, create, python_text
from ._library import ffi, lib

StructClass = TypeVar("StructClass", bound=type[ctypes.Structure])


@dataclass(frozen=True)
class Opaque:
    """Stands for a message from another language whose type no `struct` describes."""

    type_name: str


def _register(name: str, size: int, align: int, flags: int, destroy: Any) -> int:
    flags |= lib.SHUNT_TYPE_RELOCATABLE
    return address_of(create("shunt_type*", lib.shunt_type_register, c_text(name), size, align, flags, destroy))


class _Types(dict[type, tuple[int, bool]]):
    """Maps a class to the address of its type, and whether it is a struct."""

    def __missing__(self, cls: type) -> tuple[int, bool]:
        # A character takes up to 4 bytes.
        label = cls.__qualname__[-lib.SHUNT_MAX_NAME // 4 :]
        size = ffi.sizeof("void*")
        address = _register(label, size, size, lib.SHUNT_TYPE_PRIVATE, lib.shunt_python_destroy_payload)
        _readers[address], _classes[address] = None, cls
        # Of two threads that meet a new class at once, the first decides.
        return self.setdefault(cls, (address, False))


class _Readers(dict[int, Callable[[memoryview], object] | None]):
    """Maps the address of a type to the function that reads its bytes, or to None if it holds an object."""

    def __missing__(self, address: int) -> Callable[[memoryview], object] | None:
        opaque = Opaque(python_text(lib.shunt_type_name(ffi.cast("shunt_type*", address))))
        return self.setdefault(address, lambda _: opaque)


_types, _readers = _Types(), _Readers()
_classes: dict[int, type] = {}
_native.set_types(_types, _readers)


def c_type_of(cls: type) -> Any:
    if not isinstance(cls, type):
        raise TypeError(f"a message type is a class, not {cls!r}")
    return ffi.cast("shunt_type*", _types[cls][0])


def class_of(type_address: int) -> type | None:
    return _classes.get(type_address, Opaque) if type_address else None


def _points_into_python(field: Any) -> bool:
    if issubclass(field, ctypes.Array):
        return _points_into_python(field._type_)
    if issubclass(field, ctypes.Structure | ctypes.Union):
        members = (member for base in field.__mro__ for member in vars(base).get("_fields_", ()))
        return any(_points_into_python(member[1]) for member in members)
    return issubclass(field, ctypes.py_object | ctypes.c_char_p | ctypes.c_wchar_p | ctypes._Pointer)


def struct(name: str) -> Callable[[StructClass], StructClass]:
    """Makes a ctypes.Structure travel as a copy of its bytes, as the type that other languages know by `name`.

    Raises Exists if they have given that name another size or alignment.
    """

    def register(cls: StructClass) -> StructClass:
        if not issubclass(cls, ctypes.Structure):
            raise TypeError(f"{cls.__name__} is not a ctypes.Structure")
        if _points_into_python(cls):
            raise TypeError(f"{cls.__name__} has a pointer field, whose target a copy would not keep alive")
        address = _register(name, ctypes.sizeof(cls), ctypes.alignment(cls), 0, ffi.NULL)
        _readers[address], _classes[address], _types[cls] = cls.from_buffer_copy, cls, (address, True)
        return cls

    return register
