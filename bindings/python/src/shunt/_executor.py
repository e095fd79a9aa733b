"""What runs asyncio.to_thread() on the package's own loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ._calls import NEVER
from ._library import lib
from ._waiting import Bridge

R = TypeVar("R")


class Executor(ThreadPoolExecutor):
    """Also works during the drain at exit, which comes after Python has shut its executors down."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="shunt-to-thread")

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError as error:
            # After any other error the call is already queued.
            if "cannot schedule" not in str(error):
                raise
        future: Future[R] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as exception:
                    future.set_exception(exception)

        def start(_: None) -> None:
            lib.shunt_await_blocking(agent, call, NEVER, {"resume": lambda *_: None})

        agent = Bridge.get().agent
        lib.shunt_task_spawn(agent, {"kind": lib.SHUNT_TASK_FREE, "start": start})
        return future
