"""Reads from a handler's signature what it handles, and how to call it."""

import inspect
import typing
from collections.abc import Awaitable, Callable
from types import SimpleNamespace, UnionType
from typing import Any, Protocol, TypeAlias, TypeVar, overload

from . import _native
from ._library import lib
from ._mbox import Message
from ._types import type_of

M = TypeVar("M")
R = TypeVar("R")
Handler = TypeVar("Handler", bound=Callable[[Any], object] | Callable[[Any, Message[Any]], object])
Hook = TypeVar("Hook", bound=Callable[[], object])


class _Unused:
    """mypy refuses an abstract class for a parameter that takes classes only."""


ClassOf: TypeAlias = type[M] | _Unused


class Subscriber(Protocol[M]):
    """A decorator that takes only handlers of one class."""

    @overload
    def __call__(self, handler: Callable[[M], R], /) -> Callable[[M], R]: ...

    @overload
    def __call__(self, handler: Callable[[M, Message[Any]], R], /) -> Callable[[M, Message[Any]], R]: ...


def is_async(function: Callable[..., object]) -> bool:
    if not callable(function):
        raise TypeError(f"{function!r} is not callable")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function!r} is a generator function, whose body a call would not run")
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def check_is_plain(*functions: Callable[..., object] | None) -> None:
    """Nothing would await a coroutine that these return."""
    for function in functions:
        if function is not None and is_async(function):
            raise TypeError(f"{function!r} is a coroutine function: only handlers and on_start may be")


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


def exact_type(cls: Any) -> _native.Handle:
    """For what does not take subclasses."""
    if cls is object or inspect.isabstract(cls):
        raise TypeError(f"only a message of exactly its class would count here, and none is of {cls.__name__}")
    return type_of(cls).handle


def decorate(handles: Any, subscribe: Callable[[Any, list[type]], None]) -> Any:
    """The three forms of `on`: with a handler, with a class, and with neither."""
    is_handler = callable(handles) and not isinstance(handles, type) and typing.get_origin(handles) is None

    def decorator(handler: Any) -> Any:
        is_async(handler)
        subscribe(handler, classes_in(annotated_type(handler) if handles is None or is_handler else handles))
        return handler

    return decorator(handles) if is_handler else decorator


def takes_message(handler: Callable[..., object]) -> bool:
    count = len(_required_parameters(handler))
    if count not in (1, 2):
        raise TypeError(f"{handler!r} must take a message's value, and then optionally a Message")
    return count == 2


def calling(handler: Callable[..., object]) -> Callable[[_native.Handle], None]:
    """A C handler for any plain function."""
    wants_message = takes_message(handler)

    def handle(borrowed: _native.Handle) -> None:
        message = Message(lib.shunt_message_take(borrowed))
        try:
            if wants_message:
                handler(message.value, message)
            elif (result := handler(message.value)) is not None:
                message.reply(result)
        except BaseException as exception:
            message._fail(exception)
            raise

    return handle


class Job:
    """A message for a coroutine. If that is unwound before it begins, a durable queue must deliver it again."""

    def __init__(self, handle: Callable[[Message[Any]], Awaitable[None]], kept: _native.Handle) -> None:
        self._handle = handle
        self._unbegun: list[Message[Any]] = []
        self._unbegun.append(Message(lib.shunt_message_take(kept)))

    def __call__(self) -> Awaitable[None]:
        return self._handle(self._unbegun.pop())

    def __del__(self) -> None:
        for message in self._unbegun:
            message.redeliver()


def awaiting(handler: Callable[..., Awaitable[object]]) -> Callable[[Message[Any]], Awaitable[None]]:
    """Like `calling`, for a coroutine function."""
    wants_message = takes_message(handler)

    async def handle(message: Message[Any]) -> None:
        try:
            if wants_message:
                await handler(message.value, message)
            elif (result := await handler(message.value)) is not None:
                message.reply(result)
        except BaseException as exception:
            message._fail(exception)
            raise

    return handle
