"""An agent's states, and the handlers in each."""

from collections.abc import Callable, Coroutine, Iterator
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from . import _native
from ._calls import Duration, positive
from ._coroutines import Coroutines, Stepper, Task
from ._handlers import (
    ClassOf,
    Handler,
    Hook,
    Job,
    M,
    R,
    Subscriber,
    awaiting,
    calling,
    check_is_plain,
    decorate,
    is_async,
    takes_message,
)
from ._library import lib
from ._mbox import Mbox
from ._native import nanoseconds
from ._routes import Queue, Route
from ._types import handled_types, type_with_subclasses
from ._waiting import current_turn

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class History(Enum):
    """Where entering a state again leads."""

    NONE = 0
    """To its initial substate."""
    SHALLOW = lib.SHUNT_STATE_SHALLOW_HISTORY
    DEEP = lib.SHUNT_STATE_DEEP_HISTORY


class HandlerOptions(TypedDict, total=False):
    source: Mbox[Any] | None
    """A topic or an mchain to subscribe to."""
    thread_safe: bool
    """Lets a Pool run it on several threads at once."""
    then: "State | None"
    """The agent switches there after the handler."""


def subscribed_types(cls: Any, source: Mbox[Any] | None) -> list[_native.Handle] | list[None]:
    """With no source, `object` is the library's catch-all."""
    return [None] if cls is object and source is None else handled_types(cls)


def _holding(handler: Callable[..., object], kept: object) -> Callable[..., object]:
    """The compiled subscription keeps nothing but its handler."""
    if kept is not None:
        handler = partial(handler)
        vars(handler)["kept"] = kept
    return handler


class Handlers:
    """What an agent does in one state. An Agent itself stands for its default state."""

    _agent: _native.Handle
    _state: int
    _coroutines: Coroutines
    _mailbox: Queue

    @overload
    def on(self, handles: None = None, /, **options: Unpack[HandlerOptions]) -> Callable[[Handler], Handler]: ...

    @overload
    def on(self, handles: ClassOf[M], /, **options: Unpack[HandlerOptions]) -> Subscriber[M]: ...

    @overload
    def on(self, handles: "TypeForm[M]", /, **options: Unpack[HandlerOptions]) -> Subscriber[M]: ...

    @overload
    def on(self, handles: Handler, /, **options: Unpack[HandlerOptions]) -> Handler: ...

    def on(self, handles: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Subscribes a handler to the class that annotates its parameter, or to the one given: `@agent.on(Job)`.

        It also gets the subclasses that have no more specific handler. What it returns, unless None, answers a request.
        One with a second parameter gets a Message there instead. An `async def` keeps the agent's turn until it ends.
        """
        if unknown := options.keys() - HandlerOptions.__optional_keys__:
            raise TypeError(f"on() has no option {min(unknown)!r}")
        flags = lib.SHUNT_HANDLER_THREAD_SAFE if options.get("thread_safe") else 0

        def subscribe(handler: Callable[..., Any], classes: list[type]) -> None:
            if is_async(handler):
                if flags:
                    raise TypeError("an `async def` handler keeps its agent's turn, so it cannot be thread-safe")
                callback = self._keeping_turn(handler)
            else:
                callback = calling(handler) if takes_message(handler) else None
            for cls in classes:
                for subscription in self._subscriptions(cls, options.get("source"), options.get("then"), flags):
                    if callback:
                        lib.shunt_agent_subscribe(self._agent, {**subscription, "handler": callback})
                    else:
                        _native.subscribe(self._agent, subscription, _holding(handler, subscription.get("destroy")))

        return decorate(handles, subscribe)

    def _keeping_turn(self, handler: Callable[..., Any]) -> Callable[[_native.Handle], None] | None:
        handle = awaiting(handler)
        self._coroutines.prepare(self._agent)
        return partial(self._coroutines.keep_turn, self._agent, partial(Job, handle))

    def _subscriptions(
        self, cls: Any, source: Mbox[Any] | None, then: "State | None", flags: int = 0
    ) -> Iterator[dict[str, Any]]:
        if then is not None and not flags & lib.SHUNT_HANDLER_TRANSFER:
            flags |= lib.SHUNT_HANDLER_SWITCH
        fields = {"from": Mbox._raw_or_none(source), "state": self._state, "next_state": State._id_of(then)}
        for kind in subscribed_types(cls, source):
            route = {} if source is None else {"destroy": Route(source._raw.address, cls, self._mailbox).remove}
            yield {**fields, **route, "type": kind, "flags": flags}

    def on_batch(
        self, cls: ClassOf[M], most: int, *, max_age: Duration = 0, source: Mbox[Any] | None = None
    ) -> Callable[[Callable[[list[M]], R]], Callable[[list[M]], R]]:
        """Subscribes a handler of lists: up to `most` messages that wait, or that come within `max_age`."""
        limits = positive("most", most), nanoseconds(max_age)

        def decorator(handler: Callable[[list[M]], R]) -> Callable[[list[M]], R]:
            check_is_plain(handler)

            def handle(messages: list[_native.Handle], _: int) -> None:
                handler([_native.decode(message) for message in messages])

            for subscription in self._subscriptions(cls, source, None):
                lib.shunt_agent_subscribe_batch(self._agent, subscription, *limits, handle)
            return handler

        return decorator

    def ignore(self, cls: type, *, source: Mbox[Any] | None = None, then: "State | None" = None) -> None:
        """Only consumes such messages, which hides them from the parent state, and then perhaps switches."""
        for subscription in self._subscriptions(cls, source, then):
            lib.shunt_agent_subscribe(self._agent, subscription)

    def transfer(self, cls: type, to: "State", *, source: Mbox[Any] | None = None) -> None:
        """Switches on such a message, and looks it up there."""
        for subscription in self._subscriptions(cls, source, to, lib.SHUNT_HANDLER_TRANSFER):
            lib.shunt_agent_subscribe(self._agent, subscription)

    def defer(self, cls: type) -> None:
        """Has such messages wait until the agent is in a state that does not defer them."""
        lib.shunt_state_defer(self._agent, self._state, type_with_subclasses(cls).handle)

    def is_subscribed(self, cls: type, *, source: Mbox[Any] | None = None) -> bool:
        """Whether this very state has a handler for exactly this class. Only a draft or a plain handler may ask."""
        kind = subscribed_types(cls, source)[0]
        return bool(lib.shunt_agent_is_subscribed(self._agent, Mbox._raw_or_none(source), kind, self._state))

    def _unsubscribe(self, cls: type, source: Mbox[Any] | None, state: int) -> None:
        for kind in subscribed_types(cls, source):
            lib.shunt_agent_unsubscribe(self._agent, Mbox._raw_or_none(source), kind, state)

    def _as_own_code(self, change: Callable[[], object]) -> None:
        """An `async def` handler runs on its loop, so the agent makes the change for it, before its turn ends."""
        turn = current_turn()
        if turn and turn.agent.address == self._agent.address:
            turn.post(change)
        else:
            change()

    def _spawn(self, coroutine: Coroutine[Any, Any, object], **options: int) -> Task:
        if not isinstance(coroutine, Coroutine):
            raise TypeError(f"expected a coroutine, not {coroutine!r}")
        task = Task()
        self._as_own_code(task._spawner(self._agent, {**options, **Stepper.of(self._agent, coroutine)}))
        return task


class State(Handlers):
    """One state of one agent, from Agent.state(). A substate inherits its parent's handlers."""

    def __init__(self, owner: Handlers, state: int, name: str, parent: "State | None" = None) -> None:
        self._agent, self._coroutines, self._mailbox = owner._agent, owner._coroutines, owner._mailbox
        self._state, self.name = state, name
        self.full_name: str = f"{parent.full_name}.{name}" if parent and parent._state else name
        """The names of its ancestors and its own, joined by dots."""

    @staticmethod
    def _id_of(state: "State | None") -> int:
        if state is not None and not isinstance(state, State):
            raise TypeError(f"expected State, not {type(state).__name__}")
        return 0 if state is None else state._state

    # Weak, like an agent's.
    _hooks: Callable[[], "Hooks | None"] = staticmethod(lambda: None)

    def _add_hook(self, which: int, hook: Hook) -> Hook:
        check_is_plain(hook)
        hooks = self._hooks()
        if hooks is None:
            raise TypeError("only a state from Agent.state() has hooks, and only while its agent lives")
        hooks.lists[which].append(hook)
        return hook

    def on_enter(self, hook: Hook) -> Hook:
        return self._add_hook(0, hook)

    def on_exit(self, hook: Hook) -> Hook:
        return self._add_hook(1, hook)

    def switch(self) -> None:
        """Makes this the agent's state, and runs the exit and enter hooks."""
        self._as_own_code(partial(lib.shunt_state_switch, self._agent, self._state))

    @property
    def is_active(self) -> bool:
        """Whether it or one of its substates is the current one."""
        return bool(lib.shunt_state_is_active(self._agent, self._state))

    def time_limit(self, duration: Duration | None, then: "State") -> None:
        """Has the agent switch after that long in this state. None removes the limit."""
        arguments = self._agent, self._state, nanoseconds(duration), State._id_of(then)
        self._as_own_code(partial(lib.shunt_state_time_limit, *arguments))

    def clear_history(self) -> None:
        self._as_own_code(partial(lib.shunt_state_clear_history, self._agent, self._state))

    def unsubscribe(self, cls: type, *, source: Mbox[Any] | None = None) -> None:
        self._as_own_code(partial(self._unsubscribe, cls, source, self._state))

    def spawn(self, coroutine: Coroutine[Any, Any, object]) -> Task:
        """Like Agent.spawn(), while this state is active. Leaving it cancels the task."""
        return self._spawn(coroutine, kind=lib.SHUNT_TASK_IN_STATE, state=self._state)

    def __repr__(self) -> str:
        return f"<shunt.State {self.full_name!r}>"


class Hooks:
    """For entering and leaving, or starting and finishing. The library gets its callbacks before any decorator runs."""

    def __init__(self) -> None:
        self.lists: tuple[list[Callable[[], Any]], ...] = [], []

    def first(self) -> None:
        for hook in self.lists[0]:
            hook()

    def last(self) -> None:
        for hook in self.lists[1]:
            hook()
