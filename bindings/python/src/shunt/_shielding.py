"""Keeps a handler's asyncio tasks alive for the drain. After sys.exit(), asyncio.run() cancels every task at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._waiting import Turn, runner

if TYPE_CHECKING:
    import asyncio


def put_off_cancels(task: "asyncio.Future[Any]", turn: Turn, is_foreign: Callable[[], bool]) -> None:
    """Has a cancel wait for the end of the turn if it `is_foreign`."""
    cancel = task.cancel

    def cancel_or_put_off(msg: object = None) -> bool:
        if turn.is_open and is_foreign():
            turn.put_off.append(cancel)
            return False
        return cancel(msg)

    # A subclass would not do for the tasks of a program's own factory.
    task.cancel = cancel_or_put_off  # type: ignore[method-assign]
    task.add_done_callback(lambda done: delattr(done, "cancel"))


class _Factory:
    """Shields the tasks that handlers create, such as those of gather(), while the loop is not running."""

    def __init__(self, inner: Callable[..., "asyncio.Future[Any]"] | None) -> None:
        self._inner = inner

    def __call__(self, loop: "asyncio.AbstractEventLoop", coroutine: Any, /, **options: Any) -> Any:
        import asyncio

        make, context = self._inner, options.get("context")
        task = make(loop, coroutine, **options) if make else asyncio.Task(coroutine, loop=loop, **options)
        turn = runner.get() if context is None else context.get(runner)
        if isinstance(turn, Turn) and turn.is_open:
            put_off_cancels(task, turn, lambda: not loop.is_running())
        return task


def shield_subtasks(loop: "asyncio.AbstractEventLoop") -> None:
    if not isinstance(loop.get_task_factory(), _Factory):
        loop.set_task_factory(_Factory(loop.get_task_factory()))


def unshield_subtasks(loop: "asyncio.AbstractEventLoop") -> None:
    if isinstance(factory := loop.get_task_factory(), _Factory):
        loop.set_task_factory(factory._inner)
