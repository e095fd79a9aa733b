"""Reads from a handler's signature what it handles, and how to call it."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Any

from ._calls import create
from ._library import ffi, lib
from ._mbox import Message


def check_is_plain(function: Callable[..., object]) -> None:
    if not callable(function):
        raise TypeError(f"{function!r} is not callable")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{function!r} is a coroutine or generator function, whose body a call would not run")


def _required_parameters(handler: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(handler).parameters.values()
    except ValueError:
        # Some built-ins do not tell.
        return [inspect.Parameter("message", inspect.Parameter.POSITIONAL_ONLY)]
    positional = [each for each in parameters if each.kind <= each.VAR_POSITIONAL]
    return positional[:1] + [
        each for each in positional[1:] if each.default is each.empty and each.kind < each.VAR_POSITIONAL
    ]


def annotated_type(handler: Callable[..., object]) -> Any:
    parameters = _required_parameters(handler)
    if not parameters or parameters[0].annotation is inspect.Parameter.empty:
        raise TypeError(f"{handler!r} does not say what it handles: annotate its parameter, or use on(SomeClass)")
    # Only this annotation is evaluated, because the others may name things that exist only for a type checker.
    only_first = SimpleNamespace(__annotations__={"message": parameters[0].annotation})
    try:
        return typing.get_type_hints(only_first, getattr(inspect.unwrap(handler), "__globals__", {}))["message"]
    except NameError as error:
        raise TypeError(f"cannot tell what {handler!r} handles ({error}): use on(SomeClass)") from None


def classes_in(annotation: Any) -> list[type]:
    """`A | B` is both, and `list[int]` is `list`."""
    origin = typing.get_origin(annotation)
    if origin in (UnionType, typing.Union):
        return list(dict.fromkeys(cls for member in typing.get_args(annotation) for cls in classes_in(member)))
    return [object if annotation is Any else origin or annotation]


def callback_for(handler: Callable[..., object]) -> tuple[Any, object]:
    """Returns a C handler and its user data."""
    check_is_plain(handler)
    count = len(_required_parameters(handler))
    if count == 1:
        return lib.shunt_python_handler, handler
    if count != 2:
        raise TypeError(f"{handler!r} must take a message's value, and then optionally a Message")

    def on_message(borrowed: int) -> None:
        message = Message(create("shunt_message*", lib.shunt_message_take, ffi.cast("shunt_message*", borrowed)))
        handler(message.value, message)

    return lib.shunt_python_on_message, SimpleNamespace(on_message=on_message)
