"""Which message type a Python class is, and which handlers of other classes take it."""

import abc
import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _native
from ._errors import Exists
from ._library import for_native, lib, support
from ._native import MessageType

StructClass = TypeVar("StructClass", bound=type[ctypes.Structure])


@dataclass(frozen=True)
class Opaque:
    """Stands for a message from another language whose type no `struct` describes."""

    type_name: str


class _Types(dict[type, MessageType]):
    def __missing__(self, cls: type) -> MessageType:
        with _lock:
            # A character takes up to 4 bytes.
            return self.get(cls) or _add(cls, cls.__qualname__[-lib.SHUNT_MAX_NAME // 4 :], lib.SHUNT_TYPE_PRIVATE)


_by_class = support.types_by_class = _Types()
_by_address: dict[int, MessageType] = {}
support.types_by_address = _by_address
# The classes that have a handler or a filter, and so may stand in for others. Each has the state of the abstract bases
# when its subclasses were last looked for.
_bases: dict[type, object] = {}
_from_library: dict[type, _native.Handle] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _add(cls: type, name: str, flags: int) -> MessageType:
    made = MessageType(cls, _native.register_type(name, flags, None), None)
    if _by_address.setdefault(made.handle.address, made) is not made:
        raise Exists(f"another class has the name {name!r}")
    # Other threads find it only once it has its bases.
    _set_bases(made)
    _by_class[cls] = made
    return made


def give_public_name(cls: type, name: str) -> None:
    with _lock:
        if cls in _by_class:
            raise Exists(f"{cls.__name__} is a message type already: name it before it is used")
        _add(cls, name, 0)


def _is_subclass(cls: type, base: type) -> bool:
    # A TypedDict or a Protocol may refuse to tell.
    with suppress(TypeError):
        return issubclass(cls, base)
    return False


def _set_bases(kind: MessageType) -> None:
    """The most specific comes first: an abstract base goes before the first that it derives from."""
    order = [base for base in kind.cls.__mro__[1:] if base in _bases]
    for base in list(_bases):
        if base not in kind.cls.__mro__ and _is_subclass(kind.cls, base):
            order.insert(next((at for at, other in enumerate(order) if _is_subclass(base, other)), len(order)), base)
    handles = [_by_class[base].handle for base in order if _by_class[base].holds_object]
    lib.shunt_type_set_bases(kind.handle, handles)


def type_of(cls: Any) -> MessageType:
    if not isinstance(cls, type):
        raise TypeError(f"a message type is a class, not {cls!r}")
    return _by_class[cls]


def type_with_subclasses(cls: Any) -> MessageType:
    """The type of a class, which from now on stands in for its subclasses."""
    kind = type_of(cls)
    with _lock:
        if kind.holds_object and _bases.get(cls) != abc.get_cache_token():
            _bases[cls] = abc.get_cache_token()
            for other in list(_by_class.values()):
                if other.holds_object and (cls in other.cls.__mro__ or _is_subclass(other.cls, cls)):
                    _set_bases(other)
    return kind


def handled_types(cls: Any) -> list[_native.Handle]:
    """What a handler of the class subscribes to."""
    handle = type_with_subclasses(cls).handle
    return [handle, _from_library[cls]] if cls in _from_library else [handle]


def read_as(cls: type, struct_name: str, make: Callable[[dict[str, Any]], object]) -> None:
    """Has one of the library's own messages arrive as `cls`, which can then be sent on like any object."""
    handle = _from_library[cls] = getattr(lib, f"{struct_name}_type")()
    _by_address[handle.address] = MessageType(
        cls, handle, lambda view: make(_native.read_payload(struct_name, bytes(view)))
    )


@for_native
def meet_type(handle: _native.Handle) -> MessageType:
    if handle.address not in _by_address:
        opaque = Opaque(lib.shunt_type_name(handle))
        _by_address.setdefault(handle.address, MessageType(Opaque, handle, lambda _: opaque))
    return _by_address[handle.address]


# They cross a network under these names.
for _cls, _name in (bytes, "shunt.bytes"), (dict, "shunt.json_object"), (list, "shunt.json_array"):
    give_public_name(_cls, _name)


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
        handle = _native.register_type(name, 0, (ctypes.sizeof(cls), ctypes.alignment(cls)))
        _by_class[cls] = _by_address[handle.address] = MessageType.of_struct(cls, handle)
        return cls

    return register
