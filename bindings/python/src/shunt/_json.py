"""Dataclasses as JSON. What arrives is checked against the annotations, and never chooses a class."""

import dataclasses
import json as stdlib
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar

from ._types import give_public_name

Class = TypeVar("Class", bound=type)

classes: list[type] = [dict, list]
"""Those that cross as JSON."""


def json(name: str) -> Callable[[Class], Class]:
    """Lets a dataclass cross a network as a JSON object, as the type that other processes know by `name`."""

    def register(cls: Class) -> Class:
        if not dataclasses.is_dataclass(cls):
            raise TypeError(f"{cls.__name__} is not a dataclass: put @shunt.json above @dataclass")
        give_public_name(cls, name)
        classes.append(cls)
        return cls

    return register


_is_dataclass: Callable[[object], bool] = dataclasses.is_dataclass


def _plain(value: Any) -> object:
    if isinstance(value, Enum):
        return value.value
    if _is_dataclass(value):
        return {name: getattr(value, name) for name in _fields(value.__class__)}
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def encode(value: object) -> bytes:
    return stdlib.dumps(value, default=_plain, allow_nan=False, separators=(",", ":")).encode()


def decode(cls: type, data: bytes) -> object:
    return _convert(stdlib.loads(data), cls, cls.__name__)


@cache
def _fields(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def _convert(value: Any, hint: Any, path: str) -> Any:
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object) or (origin is typing.Literal and value in members):
        return value
    if origin in (UnionType, typing.Union):
        for member in members:
            try:
                return _convert(value, member, path)
            except (TypeError, ValueError):
                continue
    elif _is_dataclass(origin) and isinstance(value, dict):
        # A later version of the sender may have more fields.
        known = [(name, kind) for name, kind in _fields(origin).items() if name in value]
        return hint(**{name: _convert(value[name], kind, f"{path}.{name}") for name, kind in known})
    elif isinstance(origin, type) and issubclass(origin, Enum):
        return origin(value)
    elif origin is dict and isinstance(value, dict) and members[:1] in ((), (str,)):
        return (
            {key: _convert(item, members[1], f"{path}[{key!r}]") for key, item in value.items()} if members else value
        )
    elif origin in (list, tuple) and isinstance(value, list):
        is_fixed = origin is tuple and members and members[-1] is not ...
        kinds = members if is_fixed else (members[:1] or (Any,)) * len(value)
        if len(kinds) == len(value):
            return origin(_convert(item, kinds[at], f"{path}[{at}]") for at, item in enumerate(value))
    elif origin is float and type(value) is int:
        return float(value)
    elif origin in (bool, int, float, str, NoneType) and type(value) is origin:
        return value
    raise TypeError(f"{path} is a JSON {type(value).__name__}, which makes no {getattr(hint, '__name__', hint)}")
