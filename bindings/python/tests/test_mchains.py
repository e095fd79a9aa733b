import asyncio
import ctypes
import inspect
import math
import os
import random
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from datetime import timedelta
from itertools import chain as chained

from support import WATCHDOG, Case, finish, start

import shunt
from shunt import Limit, Mchain, Overflow


@shunt.struct("test.Point")
class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int32), ("y", ctypes.c_double))


@shunt.struct("test.Signal")
class Signal(ctypes.Structure):
    _fields_ = ()


def struct_of(size, **members):
    fields = [("data", ctypes.c_uint8 * size)]
    return shunt.struct(f"test.{size}")(type(f"Of{size}", (ctypes.Structure,), {"_fields_": fields, **members}))


class Mchains(Case):
    def test_any_object_arrives_itself_and_in_order(self):
        sent = [None, 0, "text", b"\0", [1], self.token(), int, StopIteration(), (1, 2)]
        with Mchain(self.env) as chain:
            self.assertEqual(chain.send_many(sent), len(sent))
        self.assertEqual([id(value) for value in chain], [id(value) for value in sent])

    def test_a_round_trip_keeps_the_reference_count(self):
        chain, token = Mchain(self.env), self.token()
        before = sys.getrefcount(token)
        chain.send_many([token] * 3)
        self.assertEqual(sys.getrefcount(token), before + 3)
        chain.receive()
        chain.receive_message()
        chain.receive_many(5)
        self.assertEqual(sys.getrefcount(token), before)

    def test_batches_of_mixed_types_keep_their_order_and_their_references(self):
        makers = [self.token, str, lambda number: Point(number, 0)]
        for seed in range(20):
            dice, sent, received = random.Random(seed), [], []
            for _ in range(8):
                sent += map(dice.choice(makers), range(dice.choice([1, 2, 255, 256, 257, 600])))
            with Mchain(self.env) as chain:
                self.assertEqual(chain.send_many(sent), len(sent))
            self.assertEqual(chain.send_many(sent), 0)
            while left := chain.size:
                most = dice.choice([1, 2, 256, 1000])
                received.append(chain.receive_many(most))
                self.assertEqual(len(received[-1]), min(most, left))
            labels = [[getattr(value, "x", value) for value in values] for values in (sent, chained(*received))]
            self.assertEqual(*labels)

    def test_a_struct_is_copied(self):
        chain, point = Mchain(self.env), Point(1, 2.5)
        chain.send_many([point, Signal()])
        point.x = 9
        received = chain.receive()
        self.assertEqual((type(received), received.x, received.y), (Point, 1, 2.5))
        self.assertIsInstance(chain.receive(), Signal)

    def test_runs_of_structs_of_any_size_keep_their_bytes(self):
        dice, chain = random.Random(0), Mchain(self.env)
        sent = []
        for cls in dice.choices([struct_of(size) for size in (0, 1, 17, 255, 256, 257, 4096, 4097)], k=60):
            sent += [cls.from_buffer_copy(dice.randbytes(ctypes.sizeof(cls))) for _ in range(dice.choice([1, 3, 300]))]
        for receive in [lambda: [chain.receive()], lambda: chain.receive_many(1000)]:
            chain.send_many(sent)
            received = []
            while chain.size:
                received += receive()
            self.assertTrue([(type(it), bytes(it)) for it in received] == [(type(it), bytes(it)) for it in sent])

    def test_a_struct_arrives_as_its_latest_class_and_runs_no_constructor(self):
        chain = Mchain(self.env)
        chain.send_many([struct_of(3)((1, 2, 3))] * 4)
        for _ in range(3):
            chain.receive()
        latest = struct_of(3, __new__=self.fail, __init__=self.fail)
        received = chain.receive()
        self.assertEqual((type(received), bytes(received)), (latest, b"\1\2\3"))

    def test_more_classes_than_a_cache_holds(self):
        chain = Mchain(self.env)
        sent = [type("Kind", (), {})() for _ in range(1500)] * 2
        chain.send_many(sent)
        self.assertEqual(chain.receive_many(len(sent)), sent)

    def test_send_and_receive_take_arguments_as_their_signatures_say(self):
        chain = Mchain(self.env)
        self.assertEqual(str(inspect.signature(chain.send)), "(message, *, delay=None, max_age=None)")
        self.assertEqual(str(inspect.signature(chain.receive)), "(timeout=None)")
        chain.send(max_age=None, message=None, delay=None)
        chain.send(max_age=WATCHDOG, message=1)
        self.assertEqual((chain.receive(None), chain.receive(timeout=0)), (None, 1))
        for text, attempt in [
            ("missing the argument 'message'", lambda: chain.send(delay=1)),
            ("at most 1 positional", lambda: chain.send(1, 2)),
            ("at most 1 positional", lambda: chain.receive(1, 2, 3, 4)),
            ("multiple values for argument 'message'", lambda: chain.send(1, message=2)),
            ("unexpected keyword argument 'wait'", lambda: chain.receive(wait=1)),
            ("seconds or a timedelta", lambda: chain.receive("1")),
            ("doesn't apply", lambda: Mchain.send(self.env, 1)),
            ("has not run", lambda: Mchain.__new__(Mchain).receive()),
        ]:
            with self.subTest(text):
                self.assertRaisesRegex(TypeError, text, attempt)
        self.assertEqual(chain.size, 0)

    def test_a_timedelta_leaves_nothing_behind(self):
        chain, timeout = Mchain(self.env), timedelta(seconds=1)
        chain.send_many(range(10_000))
        before = sys.getallocatedblocks()
        for _ in range(10_000):
            chain.receive(timeout)
        self.assertLess(sys.getallocatedblocks(), before)

    def test_ctrl_c_ends_a_loop_in_c_whose_waits_are_all_short(self):
        script = """
            import signal, threading, time, shunt
            signal.signal(signal.SIGINT, signal.default_int_handler)

            def produce():
                for number in range(10_000):
                    time.sleep(0.002)
                    if not chain.send(number):
                        return
                    if number == 5:
                        signal.raise_signal(signal.SIGINT)
                print("ran to the end")
                chain.close()

            with shunt.Environment() as env, shunt.Mchain(env) as chain:
                threading.Thread(target=produce).start()
                list(chain)
        """
        _, output, errors = finish(start(script))
        self.assertEqual((output, errors.splitlines()[-1]), ("", "KeyboardInterrupt"))

    def test_a_struct_that_cannot_travel_is_refused(self):
        def define(name, field):
            shunt.struct(name)(type("Other", (ctypes.Structure,), {"_fields_": [("field", field)]}))

        self.assertRaisesRegex(shunt.Exists, "size 16", define, "test.Point", ctypes.c_char)
        for field in [ctypes.py_object, ctypes.c_char_p * 2, ctypes.POINTER(Point)]:
            self.assertRaisesRegex(TypeError, "pointer", define, "test.Pointer", field)

    def test_statuses_are_exceptions(self):
        chain = Mchain(self.env, Limit(2))
        self.assertRaises(shunt.Empty, chain.receive, 0)
        self.assertRaises(TimeoutError, chain.receive, 1e-12)
        self.assertRaises(shunt.Timeout, chain.receive_many, 3, timedelta(milliseconds=1))
        with self.assertRaises(shunt.Full) as refusal:
            chain.send_many(map(self.token, range(5)))
        self.assertEqual((refusal.exception.sent, chain.size), (2, 2))
        chain.close()
        self.assertIs(chain.send(self.token()), False)
        self.assertEqual([chain.receive(huge).number for huge in (math.inf, 10**30)], [0, 1])
        self.assertRaises(shunt.Closed, chain.receive)

    def test_bad_arguments_name_their_cause_and_leak_nothing(self):
        chain = Mchain(self.env)
        for error, text, attempt in [
            (ValueError, "0 or more", lambda: chain.receive(-1)),
            (ValueError, "nan", lambda: chain.send(self.token(), delay=math.nan)),
            (ValueError, "at least 1", lambda: chain.receive_many(0)),
            (ValueError, "NUL", lambda: Mchain(self.env, name="a\0b")),
            (ValueError, "period", lambda: chain.start_timer(self.token(), period=0)),
            (ValueError, "key", lambda: Mchain(self.env, Limit(1, key=id))),
            (shunt.Invalid, "capacity", lambda: Mchain(self.env, Limit(0), on_empty=self.token().__init__)),
            (shunt.TooLarge, "capacity", lambda: Mchain(self.env, Limit(2**40))),
            (TypeError, "Limit", lambda: Mchain(self.env, 10)),
            (TypeError, "Environment", lambda: Mchain(chain)),
            (TypeError, "copied", lambda: copy(chain)),
        ]:
            with self.subTest(text):
                self.assertRaisesRegex(error, text, attempt)

    def test_overflow_matches_a_model_and_frees_what_it_drops(self):
        dead = self.dead_letters()
        for seed in range(30):
            dice = random.Random(seed)
            capacity, overflow = dice.randint(1, 5), dice.choice([Overflow.DROP_NEWEST, Overflow.DROP_OLDEST])
            chain = Mchain(self.env, Limit(capacity, overflow=overflow), preallocate=seed % 2 == 0)
            model, dropped = deque(), []
            for number in range(100):
                if model and dice.random() < 0.3:
                    most = dice.randint(1, 3)
                    expected = [model.popleft() for _ in range(min(most, len(model)))]
                    self.assertEqual([token.number for token in chain.receive_many(most)], expected)
                chain.send(self.token(number))
                model.append(number)
                if len(model) > capacity:
                    is_oldest = overflow is Overflow.DROP_OLDEST
                    dropped.append(("evicted", model.popleft()) if is_oldest else ("full", model.pop()))
                self.assertEqual(sorted(token.number for token in self.alive), list(model))
            chain.close(discard=True)
            self.assertEqual(dead, dropped + [("discarded", number) for number in model])
            dead.clear()

    def test_redirect_with_and_without_a_transform(self):
        spill = Mchain(self.env)
        for transform in [None, lambda token: -token.number]:
            Mchain(self.env, Limit(1, overflow=spill, transform=transform)).send_many(map(self.token, [1, 2]))
        self.assertEqual((spill.receive(0).number, spill.receive(0)), (2, -2))

    def test_notificators_mark_edges_and_may_use_the_chain(self):
        edges = []
        chain = Mchain(self.env, on_not_empty=lambda: edges.append(chain.size), on_empty=lambda: edges.append("empty"))
        for _ in range(2):
            chain.send("a")
            chain.send("b")
            chain.receive_many(2)
        self.assertEqual(edges, [1, "empty", 1, "empty"])

    def test_a_destructor_may_send(self):
        chain = Mchain(self.env, Limit(1, overflow=Overflow.DROP_OLDEST))
        farewells = Mchain(self.env)

        class Polite:
            def __del__(self):
                farewells.send("bye")

        chain.send(Polite())
        chain.send(0)
        self.assertEqual(farewells.receive(0), "bye")

    def test_waiting_writers_and_readers_release_the_gil_and_lose_nothing(self):
        chain = Mchain(self.env, Limit(3, wait=None))
        with ThreadPoolExecutor(6) as threads:
            readers = [threads.submit(list, chain) for _ in range(3)]
            writers = [threads.submit(chain.send_many, [(who, n) for n in range(1000)]) for who in range(3)]
            self.assertEqual([writer.result() for writer in writers], [1000] * 3)
            chain.close()
        shares = [reader.result() for reader in readers]
        self.assertEqual(sorted(chained(*shares)), [(who, n) for who in range(3) for n in range(1000)])
        for share in shares:
            self.assertEqual(sorted(share, key=lambda pair: pair[0]), sorted(share))

    def test_a_thread_answers_requests(self):
        chain = Mchain(self.env)
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(chain.ask, 20)
            request = chain.receive_message()
            request.reply(request.value + 1)
            self.assertEqual(answer.result(), 21)
            unanswered = threads.submit(chain.ask, 0)
            chain.receive()
            self.assertRaises(shunt.NoReply, unanswered.result)
        self.assertRaises(shunt.Timeout, chain.ask, self.token(), 0.001)


class Asyncio(Case):
    def test_tasks_share_a_chain_that_a_thread_fills(self):
        chain = Mchain(self.env, Limit(4, wait=None))

        def produce():
            with chain:
                chain.send_many(range(500))

        async def collect():
            return [number async for number in chain]

        async def main():
            *shares, _ = await asyncio.gather(collect(), collect(), collect(), asyncio.to_thread(produce))
            return sorted(number for share in shares for number in share)

        self.assertEqual(asyncio.run(main()), list(range(500)))

    def test_a_cancelled_wait_keeps_neither_a_message_nor_a_descriptor(self):
        chain = Mchain(self.env)
        chain.fileno()

        async def main():
            descriptors = os.listdir("/dev/fd")
            for turns in range(4):
                task = asyncio.create_task(chain.receive_async())
                await asyncio.sleep(0)
                chain.send(turns)
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                self.assertEqual(chain.receive(0) if task.cancelled() else task.result(), turns)
            self.assertEqual(os.listdir("/dev/fd"), descriptors)
            chain.send("late", delay=0.001)
            self.assertEqual(await asyncio.wait_for(chain, WATCHDOG), "late")

        asyncio.run(main())

    def test_a_host_dispatcher_runs_handlers_in_the_loop(self):
        host, threads = shunt.HostDispatcher(self.env), Mchain(self.env)

        def note(_: int):
            threads.send(threading.get_ident())

        async def main():
            asyncio.get_running_loop().add_reader(host, host.poll)
            self.spawn(note, dispatcher=host).send(0, delay=0.001)
            return await threads

        self.assertEqual(asyncio.run(main()), threading.get_ident())


class Timers(Case):
    virtual_time = True

    def test_a_timer_needs_no_reference_and_is_never_early(self):
        chain = Mchain(self.env)
        chain.start_timer("timer", delay=2)
        chain.send("delayed", delay=timedelta(seconds=1))
        self.env.advance(0.999)
        self.assertEqual(chain.size, 0)
        self.env.advance(1.001)
        self.assertEqual(chain.receive_many(9), ["delayed", "timer"])

    def test_ticks_coalesce_and_a_cancel_takes_back_a_queued_one(self):
        chain = Mchain(self.env)
        with chain.start_timer(self.token(), period=1) as timer:
            self.env.advance(5)
            self.assertEqual(chain.receive_message(0).missed_ticks, 4)
            self.env.advance(1)
            self.assertTrue(timer.is_active)
        self.assertFalse(timer.is_active)
        self.assertRaises(shunt.Empty, chain.receive, 0)

    def test_stale_and_pending_messages_are_freed(self):
        chain, dead = Mchain(self.env), self.dead_letters()
        chain.send(self.token(1), max_age=1)
        chain.send(self.token(2), delay=3600)
        kept = chain.start_timer(self.token(3), period=3600)
        self.env.advance(2)
        self.assertRaises(shunt.Empty, chain.receive, 0)
        self.assertEqual(dead, [("expired", 1)])
        self.env.shutdown()
        self.assertEqual((len(self.alive), kept.is_active), (0, False))
        self.assertFalse(chain.start_timer(self.token(4), delay=1).is_active)
