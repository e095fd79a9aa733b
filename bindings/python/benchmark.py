"""Times Shunt beside the standard library's queues and Pykka, and prints a table of nanoseconds per message."""

import argparse
import asyncio
import ctypes
import queue
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pykka

import shunt

BATCH = 100
Handler = Callable[[Any], Any]


@shunt.struct("benchmark.small")
class Small(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int64), ("value", ctypes.c_double))


@shunt.struct("benchmark.large")
class Large(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 65536),)


class Channel(NamedTuple):
    put: Callable[[Any], object]
    get: Callable[[], Any]
    put_many: Callable[[list[Any]], object]
    get_many: Callable[[], list[Any]]


class Actor(NamedTuple):
    tell: Callable[[Any], object]
    ask: Handler
    tell_many: Callable[[list[Any]], object]


class NotOffered(Exception):
    """The contender has no such feature."""


class Contender:
    """One way to pass messages. It lasts for one run."""

    def __init__(self) -> None:
        self.endings: list[Callable[[], object]] = []

    def channel(self, capacity: int = 0) -> Channel:
        raise NotOffered

    def actor(self, handler: Handler) -> Actor:
        raise NotOffered

    def bridge(self) -> tuple[Callable[[Any], object], Callable[[], Any]]:
        """A put for a thread, and a get for a coroutine of the running loop."""
        raise NotOffered


class Shunt(Contender):
    def __init__(self) -> None:
        self.env = shunt.Environment()
        self.endings = [self.env.shutdown]

    def channel(self, capacity: int = 0) -> Channel:
        chain = shunt.Mchain(self.env, shunt.Limit(capacity, wait=None) if capacity else None)
        return Channel(chain.send, chain.receive, chain.send_many, partial(chain.receive_many, BATCH))

    def actor(self, handler: Handler) -> Actor:
        with shunt.Coop(self.env) as coop:
            agent = coop.agent()
            agent.on(object)(handler)
        return Actor(agent.send, agent.ask, agent.send_many)

    def bridge(self) -> tuple[Callable[[Any], object], Callable[[], Any]]:
        chain = shunt.Mchain(self.env)
        return chain.send, chain.receive_async


def one_by_one(put: Callable[[Any], object], values: list[Any]) -> None:
    for value in values:
        put(value)


class Queue(Contender):
    """A batch is one list, and an actor is a thread that reads a queue."""

    def make(self, capacity: int) -> Any:
        return queue.Queue(capacity)

    def channel(self, capacity: int = 0) -> Channel:
        made = self.make(capacity)
        return Channel(made.put, made.get, lambda values: made.put(list(values)), made.get)

    def actor(self, handler: Handler) -> Actor:
        inbox, replies = self.make(0), self.make(0)

        def serve() -> None:
            while (message := inbox.get()) is not None:
                if type(message) is tuple:
                    replies.put(handler(message[0]))
                else:
                    handler(message)

        def ask(message: Any) -> Any:
            inbox.put((message,))
            return replies.get()

        thread = threading.Thread(target=serve)
        thread.start()
        self.endings += [partial(inbox.put, None), thread.join]
        return Actor(inbox.put, ask, partial(one_by_one, inbox.put))


class SimpleQueue(Queue):
    def make(self, capacity: int) -> Any:
        if capacity:
            raise NotOffered
        return queue.SimpleQueue()


class AsyncQueue(Contender):
    def bridge(self) -> tuple[Callable[[Any], object], Callable[[], Any]]:
        made: asyncio.Queue[Any] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        return lambda value: loop.call_soon_threadsafe(made.put_nowait, value), made.get


class Pykka(Contender):
    def actor(self, handler: Handler) -> Actor:
        reference = type("Actor", (pykka.ThreadingActor,), {"on_receive": staticmethod(handler)}).start()  # type: ignore[attr-defined]
        self.endings.append(reference.stop)
        return Actor(reference.tell, reference.ask, partial(one_by_one, reference.tell))


@contextmanager
def beside(work: Callable[[], object]) -> Iterator[None]:
    with ThreadPoolExecutor(1) as thread:
        done: Future[object] = thread.submit(work)
        yield
        done.result()


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"got {got}, not {wanted}")


def same_thread(way: Contender, count: int, message: object = 1) -> None:
    put, get, *_ = way.channel()
    for _ in range(count):
        put(message)
        received = get()
    expect(type(received), type(message))


def stream(way: Contender, count: int, capacity: int = 0) -> None:
    put, get, *_ = way.channel(capacity)
    with beside(partial(one_by_one, put, [1] * count)):
        expect(sum(get() for _ in range(count)), count)


def stream_in_batches(way: Contender, count: int) -> None:
    *_, put_many, get_many = way.channel()
    with beside(partial(one_by_one, put_many, [[1] * BATCH] * (count // BATCH))):
        received = 0
        while received < count:
            received += sum(get_many())
    expect(received, count)


def round_trip(way: Contender, count: int) -> None:
    there, back = way.channel(), way.channel()
    with beside(lambda: [back.put(there.get()) for _ in range(count)]):
        for number in range(count):
            there.put(number)
            expect(back.get(), number)


def to_coroutine(way: Contender, count: int, in_step: bool = False) -> None:
    async def main() -> None:
        put, get = way.bridge()
        turns: queue.SimpleQueue[int] = queue.SimpleQueue()
        with beside(lambda: [(put(number), in_step and turns.get()) for number in range(count)]):
            for number in range(count):
                expect(await get(), number)
                turns.put(number)

    asyncio.run(main())


def tell(way: Contender, count: int, message: object = 1, batched: bool = False, busy: bool = False) -> None:
    seen: list[object] = []
    actor = way.actor(lambda value: len(seen) if value == "count" else seen.append(value))
    if batched:
        one_by_one(actor.tell_many, [[message] * BATCH] * (count // BATCH))
    else:
        one_by_one(actor.tell, [message] * count)
    while busy and len(seen) < count:
        pass
    expect(actor.ask("count"), count)


def ask(way: Contender, count: int) -> None:
    actor = way.actor(lambda number: number + 1)
    for number in range(count):
        expect(actor.ask(number), number + 1)


def ping_pong(way: Contender, count: int) -> None:
    done = threading.Event()

    def play(partner: int, left: int) -> None:
        if left:
            players[partner].tell(left - 1)
        else:
            done.set()

    players = [way.actor(partial(play, partner)) for partner in (1, 0)]
    players[0].tell(count)
    done.wait()


MEGABYTE = bytes(1 << 20)
WORKLOADS: dict[str, tuple[Callable[[Contender, int], None], int]] = {
    "Send and receive on one thread": (same_thread, 50_000),
    "The same, a 1 MiB `bytes`": (partial(same_thread, message=MEGABYTE), 50_000),
    "The same, a 16-byte struct": (partial(same_thread, message=Small()), 50_000),
    "The same, a 64 KiB struct": (partial(same_thread, message=Large()), 20_000),
    "Thread to thread": (stream, 100_000),
    "The same, capacity 100": (partial(stream, capacity=100), 50_000),
    "The same, unbounded in batches of 100": (stream_in_batches, 500_000),
    "Round trip between threads": (round_trip, 3_000),
    "Thread to coroutine": (to_coroutine, 20_000),
    "The same, one at a time": (partial(to_coroutine, in_step=True), 2_000),
    "Send to an agent": (tell, 50_000),
    "The same, a 1 MiB `bytes` ": (partial(tell, message=MEGABYTE), 50_000),
    "The same, in batches of 100": (partial(tell, batched=True), 50_000),
    "The same, while the sender computes": (partial(tell, busy=True), 50_000),
    "Ask an agent": (ask, 3_000),
    "Ping-pong between two agents": (ping_pong, 5_000),
}
CONTENDERS = {
    "Shunt": Shunt,
    "`queue.Queue`": Queue,
    "`queue.SimpleQueue`": SimpleQueue,
    "`asyncio.Queue`": AsyncQueue,
    "Pykka": Pykka,
}


def time_once(
    make: Callable[[], Contender], workload: Callable[[Contender, int], None], count: int, clock: Callable[[], int]
) -> float:
    way = make()
    try:
        started = clock()
        workload(way, count)
        return (clock() - started) / count
    finally:
        for end in way.endings:
            end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument("--quick", action="store_true", help="send few messages, only to check the workloads")
    parser.add_argument("--cpu", action="store_true", help="count the processor time of all threads, not elapsed time")
    options = parser.parse_args()
    clock = time.process_time_ns if options.cpu else time.perf_counter_ns
    print(f"| workload | {' | '.join(CONTENDERS)} |\n|---|{'--:|' * len(CONTENDERS)}")
    for title, (workload, count) in WORKLOADS.items():
        cells = []
        for make in CONTENDERS.values():
            try:
                runs = [
                    time_once(make, workload, 2 * BATCH if options.quick else count, clock) for _ in range(options.runs)
                ]
                cells.append(f"{float(f'{statistics.median(runs):.2g}'):,.0f}")
            except NotOffered:
                cells.append("")
        print(f"| {title.strip()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
