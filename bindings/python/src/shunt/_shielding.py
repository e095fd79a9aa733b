"""Spares a handler's asyncio tasks when every task is cancelled at once, as by asyncio.run() after sys.exit()."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._waiting import Turn, context_turn

if TYPE_CHECKING:
    import asyncio


# These cancel a task for a block that it has entered itself, but in the context of whoever last touched that.
_OWN_CANCELLERS = "asyncio.timeouts", "asyncio.taskgroups"


def put_off_cancels(task: "asyncio.Future[Any]", turn: Turn) -> None:
    """A cancel from outside waits for the end of the turn. For a subtask, only if the handler has had one too."""
    cancel = task.cancel
    # It is replaced already if the program's factory has wrapped ours, and been wrapped in turn.
    if not hasattr(cancel, "__self__"):
        return

    def decide(msg: object) -> None:
        if turn.is_open and turn.put_off:
            turn.put_off.append(cancel)
        else:
            cancel(msg)

    def cancel_or_put_off(msg: object = None) -> bool:
        is_own = context_turn.get() is turn or sys._getframe(1).f_globals.get("__name__") in _OWN_CANCELLERS
        if is_own or not turn.is_open or task.done():
            return cancel(msg)
        if task is turn.task:
            turn.put_off.append(cancel)
        else:
            # The handler's own task may come later in all_tasks().
            task.get_loop().call_soon(decide, msg)
        # So a task that awaits this one keeps its own cancel.
        return False

    # A subclass would not do for the tasks of a program's own factory.
    task.cancel = cancel_or_put_off  # type: ignore[method-assign]
    task.add_done_callback(lambda done: delattr(done, "cancel"))


class _Factory:
    """Shields the tasks that handlers create, such as those of gather()."""

    def __init__(self, inner: Callable[..., "asyncio.Future[Any]"] | None) -> None:
        self._inner = inner

    def __call__(self, loop: "asyncio.AbstractEventLoop", coroutine: Any, /, **options: Any) -> Any:
        import asyncio

        make, context = self._inner, options.get("context")
        task = make(loop, coroutine, **options) if make else asyncio.Task(coroutine, loop=loop, **options)
        turn = context_turn.get() if context is None else context.get(context_turn)
        if turn and turn.is_open:
            put_off_cancels(task, turn)
        return task


def shield_subtasks(loop: "asyncio.AbstractEventLoop") -> None:
    if not isinstance(loop.get_task_factory(), _Factory):
        loop.set_task_factory(_Factory(loop.get_task_factory()))


def unshield_subtasks(loop: "asyncio.AbstractEventLoop") -> None:
    if isinstance(factory := loop.get_task_factory(), _Factory):
        loop.set_task_factory(factory._inner)
