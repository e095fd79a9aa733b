"""Awaited asks and sends, and handlers that are coroutines."""

import asyncio
import sys
import threading
import time

from support import WATCHDOG, Case, Token, run

import shunt
from shunt import Coop, Limit, Mchain


def threads():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("Threads:"))


class Awaiting(Case):
    def test_a_thousand_asks_wait_at_once_on_no_thread_of_their_own(self):
        kept = Mchain(self.env)

        def keep(_: int, message):
            kept.send(message)

        async def main():
            agent, before = self.spawn(keep), threads()
            asks = [asyncio.create_task(agent.ask_async(number)) for number in range(1000)]
            requests = [await kept for _ in asks]
            self.assertLess(threads(), before + 5)
            for request in reversed(requests):
                request.reply(-request.value)
            return await asyncio.gather(*asks)

        self.assertEqual(run(main), [-number for number in range(1000)])

    def test_sends_wait_for_room(self):
        chain = Mchain(self.env, Limit(1))

        async def main():
            sends = asyncio.gather(*(chain.send_async(self.token(number)) for number in range(50)))
            self.assertEqual(sorted([(await chain).number for _ in range(50)]), list(range(50)))
            self.assertEqual(await sends, [True] * 50)
            chain.send(0)
            with self.assertRaises(shunt.Timeout):
                await chain.send_async(self.token(), 0.001)
            chain.close()
            self.assertFalse(await chain.send_async(self.token()))
            # The thread of the waits lets go of a message after it has told the outcome, and before the next.
            await chain.send_async(0)

        run(main)

    def test_an_ask_ends_by_timeout_cancel_failure_or_stop(self):
        chain = Mchain(self.env)
        self.env.on_failure(lambda event: None)

        def fail(_: int):
            raise KeyError("gone")

        async def main():
            with self.assertRaises(shunt.Timeout):
                await Mchain(self.env).ask_async(self.token(), 0.001)
            ask = asyncio.create_task(chain.ask_async(self.token()))
            request = await asyncio.to_thread(chain.receive_message)
            self.assertTrue(request.is_awaited)
            ask.cancel()
            await asyncio.wait([ask])
            while request.is_awaited:
                await asyncio.sleep(0.001)
            with self.assertRaises(shunt.NoReply) as failure:
                await self.spawn(fail, reaction=shunt.Reaction.IGNORE).ask_async(0)
            self.assertIsInstance(failure.exception.__cause__, KeyError)
            with Coop(self.env) as coop, self.assertRaises(shunt.WouldDeadlock):
                await coop.agent().ask_async(0)
            coop.deregister()
            self.assertEqual((await coop.wait_async()).reason, shunt.EndReason.NORMAL)
            ask = asyncio.create_task(chain.ask_async(0))
            request = await asyncio.to_thread(chain.receive_message)
            self.env.stop()
            with self.assertRaises(shunt.Closed):
                await ask

        run(main)

    def test_cancelled_waits_for_the_end_leave_one_thread_at_most(self):
        async def main():
            before = threading.active_count()
            for _ in range(20):
                with self.assertRaises(TimeoutError):
                    await asyncio.wait_for(self.env.wait_async(), 0.001)
            self.assertLessEqual(threading.active_count(), before + 1)
            self.env.stop()
            await self.env.wait_async()

        run(main)


class Handlers(Case):
    def test_a_blocking_ask_is_answered_in_a_drain(self):
        answers = []

        def double(number: int):
            return 2 * number

        async def relay(number: int):
            while not agent.is_stopping:
                await asyncio.sleep(0.001)
            answers.extend([doubler.ask(number), await asyncio.to_thread(doubler.ask, -number)])

        doubler, agent = self.spawn(double), self.spawn(relay)
        agent.send_many([1, 2])
        self.env.shutdown()
        self.assertEqual(answers, [2, -2, 4, -4])

    def test_a_task_that_one_leaves_waiting_does_not_keep_the_turn(self):
        async def main():
            tasks = []

            async def handle(number: int):
                tasks.append(asyncio.create_task(agent.sleep_async(3600)))
                return number

            async with shunt.Environment() as env:
                with Coop(env) as coop:
                    (agent := coop.agent()).on(handle)
                return [await agent.ask_async(1), await agent.ask_async(2)]

        self.assertEqual(run(main), [1, 2])

    def test_a_send_that_would_block_their_loop_for_ever_is_an_error(self):
        async def main():
            handled = []

            async def handle(number: int):
                handled.append(number)

            async with shunt.Environment() as env:
                with Coop(env) as coop:
                    (agent := coop.agent()).on(handle)
                    agent.limit(Limit(2, wait=None))
                with self.assertRaises(shunt.WouldDeadlock) as refusal:
                    agent.send_many(range(10))
                for number in range(refusal.exception.sent, 10):
                    await agent.send_async(number)
            return handled

        self.assertEqual(run(main), list(range(10)))

    def test_so_is_one_that_could_through_a_topic_a_binding_or_an_mchain(self):
        async def main():
            handled = []

            async def handle(number: int):
                handled.append(number)

            async with shunt.Environment() as env:
                topic, plain, bound = shunt.Broadcast(env, "news"), shunt.RoundRobin(env), shunt.Broadcast(env)
                chain, spare = Mchain(env, Limit(1, wait=None)), Mchain(env)
                with Coop(env) as coop:
                    agent = coop.agent()
                    agent.on(int, source=plain)(handled.append)
                    for source in topic, chain, None:
                        agent.on(handle, source=source)
                    agent.on(str, source=topic)(spare.send)
                    agent.limit(Limit(1, wait=None), int)
                    agent.limit(Limit(1, wait=None, overflow=shunt.Overflow.DROP_NEWEST), float)
                    agent.on(bytes)(lambda _: agent.unsubscribe(int, source=plain) or "unsubscribed")
                with bound.bind(int, topic), bound.bind(str, agent, transform=int):
                    for mbox, message in (shunt.Broadcast(env, "news"), 0), (plain, 0), (bound, 0), (bound, "0"):
                        self.assertRaisesRegex(shunt.WouldDeadlock, "send_async", mbox.send, message)
                self.assertRaises(shunt.WouldDeadlock, agent.send, 0.5)
                for mbox in topic, chain:
                    self.assertRaisesRegex(shunt.WouldDeadlock, "ask_async", mbox.ask, 0)
                spare.send(0)
                self.assertRaises(shunt.WouldDeadlock, spare.receive_message().forward, topic)
                with self.assertRaises(shunt.WouldDeadlock) as refusal:
                    chain.send_many([-1] * 10)
                for number in range(10):
                    await topic.send_async(number)
                await agent.ask_async(b"")
                self.assertEqual([topic.send("unlimited"), plain.send(0), bound.send(0)], [True] * 3)
            self.assertEqual(sorted(handled), [-1] * refusal.exception.sent + list(range(10)))

        run(main)

    def test_a_drain_takes_what_their_threads_send_forward_and_ask(self):
        async def main():
            async def relay(number: int, message):
                while not agent.is_stopping:
                    await asyncio.sleep(0.001)
                await asyncio.to_thread(log.send, number)
                await asyncio.to_thread(topic.send_many, [await asyncio.to_thread(topic.ask, str(number))])
                await agent.blocking(lambda: log.send(100 * number))
                message.forward(log)

            async with shunt.Environment() as env:
                env.on_dead_letter(written.append)
                topic = shunt.Broadcast(env)
                with Coop(env) as coop:
                    agent, log = coop.agent(), coop.agent()
                    agent.on(relay)
                    log.on(str, source=topic)(lambda text: -int(text))
                    log.limit(Limit(1, wait=None))
                    for source in topic, None:
                        log.on(int, source=source)(written.append)
                agent.send_many(range(1, 20))

        written = []
        run(main)
        self.assertEqual(written, [each for n in range(1, 20) for each in (n, -n, 100 * n, n)])

    def test_a_send_that_waits_for_room_as_the_stop_begins_is_not_lost(self):
        topic, written, entered = shunt.Broadcast(self.env), [], threading.Event()

        def write(number: int):
            while not log.is_stopping:
                time.sleep(0.001)
            written.append(number)

        async def produce(_: str):
            topic.send_many([0, 1])
            entered.set()
            topic.send(2)

        with Coop(self.env, dispatcher=shunt.OneThread(self.env)) as coop:
            (log := coop.agent()).on(write, source=topic)
            log.limit(Limit(1, wait=None))
        self.spawn(produce).send("go")
        self.assertTrue(entered.wait(WATCHDOG))
        self.env.shutdown()
        self.assertEqual(written, [0, 1, 2])

    def test_one_spawns_in_a_state_and_in_a_drain(self):
        log, tasks = [], Mchain(self.env)

        async def note(text):
            log.append(text)

        async def handle(_: int):
            while not agent.is_stopping:
                await asyncio.sleep(0.001)
            busy.switch()
            tasks.send(busy.spawn(note("in a state")))
            agent.spawn(note("cancelled")).cancel()
            agent.spawn(note("free"))
            log.append("handled")

        with Coop(self.env) as coop:
            (agent := coop.agent()).on(handle)
            busy = agent.state("busy")
        agent.send(0)
        coop.deregister()
        task = tasks.receive(WATCHDOG)
        run(task.wait_async)
        coop.wait()
        self.assertEqual((log, task.has_ended), (["handled", "in a state", "free"], True))

    def test_a_drain_cuts_a_loop_among_them(self):
        async def pass_on(number: int):
            agents[number % 2].send(number + 1)

        agents = [self.spawn(pass_on), self.spawn(pass_on)]
        dead = self.dead_letters()
        agents[1].send(0)
        self.env.shutdown(timeout=WATCHDOG)
        self.assertEqual(dead, [("closed", None)])

    def test_cancelling_every_task_spares_one_but_its_own_timeout_does_not(self):
        async def main():
            entered, swept = asyncio.Event(), asyncio.Event()

            async def handle(_: int):
                entered.set()
                await swept.wait()
                with self.assertRaises(TimeoutError):
                    async with asyncio.timeout(0):
                        await asyncio.Event().wait()
                return "finished"

            async with shunt.Environment() as env:
                with Coop(env) as coop:
                    (agent := coop.agent()).on(handle)
                asked = asyncio.create_task(agent.ask_async(0))
                spared = asyncio.all_tasks()
                await entered.wait()
                for task in asyncio.all_tasks() - spared:
                    task.cancel()
                swept.set()
                return await asked

        self.assertEqual(run(main), "finished")

    def test_the_loop_and_its_thread_are_left_as_they_were(self):
        made, callers = [], []

        def factory(loop, coroutine, **options):
            made.append(coroutine.__name__)
            return asyncio.Task(coroutine, loop=loop, **options)

        async def handle(_: int):
            await asyncio.gather(asyncio.sleep(0))

        async def main():
            asyncio.get_running_loop().set_task_factory(factory)
            async with shunt.Environment() as env:
                with Coop(env) as coop:
                    (agent := coop.agent()).on(handle)
                agent.send(0)
            self.assertIs(asyncio.get_running_loop().get_task_factory(), factory)
            # No Python code runs in a send again.
            Mchain(self.env, on_not_empty=lambda: callers.append(sys._getframe(1).f_code.co_name)).send(0)

        run(main)
        self.assertEqual(("sleep" in made, callers), (True, ["main"]))

    def test_they_run_on_the_loop_and_keep_each_agents_order(self):
        async def main():
            log, meeting = [], asyncio.Barrier(2)

            async def handle(number: int):
                log.append(("begin", number))
                # Both agents are suspended at once, although they share a thread.
                await meeting.wait()
                log.append(("end", number))

            async def other(_: int):
                await meeting.wait()

            async with shunt.Environment() as env:
                with Coop(env) as coop:
                    first, second = coop.agent(), coop.agent()
                    first.on(handle)
                    first.on(str)(log.append)
                    second.on(other)

                    @first.on_start
                    async def start():
                        await asyncio.sleep(0)
                        log.append("started")

                first.send_many([0, "plain", 1])
                second.send_many([0, 1])
                self.assertRaises(shunt.WouldDeadlock, first.ask, 2)
                self.assertRaises(shunt.WouldDeadlock, env.wait)
            return log

        self.assertEqual(run(main), ["started", ("begin", 0), ("end", 0), "plain", ("begin", 1), ("end", 1)])

    def test_a_drain_loses_nothing_that_they_send_however_long_they_take(self):
        written = []

        def double(number: int):
            return 2 * number

        def write(token: Token):
            written.append(token.number)

        async def relay(number: int):
            # Longer than a drain waits for a time.
            await asyncio.sleep(1.3 if number == 1 else 0)
            doubles = await asyncio.gather(doubler.ask_async(number, WATCHDOG), doubler.ask_async(0, WATCHDOG))
            writer.send(self.token(number))
            await writer.send_async(self.token(sum(doubles)))

        doubler, writer = self.spawn(double), self.spawn(write)
        self.spawn(relay).send_many(range(100))
        self.env.shutdown()
        self.assertEqual(written, [each for number in range(100) for each in (number, 2 * number)])

    def test_one_replies_fails_and_switches_like_any_other(self):
        self.env.on_failure((failures := []).append)
        with Coop(self.env, reaction=shunt.Reaction.IGNORE) as coop:
            agent = coop.agent()
            done = agent.state("done")
            done.on(int)(lambda _: "done")

            @agent.on
            async def divide(number: int):
                await agent.sleep_async(0.001)
                if number == 1:
                    done.switch()
                return await agent.ask_async(0) if number < 0 else 6 // number

        self.assertEqual(agent.ask(2), 3)
        for number, cause in (0, ZeroDivisionError), (-1, shunt.WouldDeadlock):
            with self.assertRaises(shunt.NoReply) as failure:
                agent.ask(number)
            self.assertIsInstance(failure.exception.__cause__, cause)
        self.assertEqual([agent.ask(1), agent.ask(1)], [6, "done"])
        self.assertEqual([type(event.exception) for event in failures], [ZeroDivisionError, shunt.WouldDeadlock])

    def test_a_discarding_stop_cancels_one(self):
        entered, cancelled = threading.Event(), threading.Event()

        async def wait(_: int):
            try:
                entered.set()
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        self.spawn(wait).send(0)
        self.assertTrue(entered.wait(WATCHDOG))
        self.env.shutdown(discard=True, timeout=WATCHDOG)
        self.assertTrue(cancelled.wait(WATCHDOG))


class InVirtualTime(Case):
    virtual_time = True

    def test_a_handler_waits_on_the_virtual_clock(self):
        log = []

        def double(number: int):
            return 2 * number

        async def slow(number: int):
            await agent.sleep_async(3600)
            log.append((self.env.now, await doubler.ask_async(number)))

        doubler, agent = self.spawn(double), self.spawn(slow)
        agent.send_many([1, 2])
        self.env.run_until(lambda: len(log) == 2)
        self.assertEqual(log, [(3600, 2), (7200, 4)])

    def test_a_spawned_coroutine_waits_between_handlers_until_it_is_cancelled(self):
        log, chain = [], Mchain(self.env)

        async def converse(_keeps):
            try:
                log.append(await agent.next(str))
                log.append(await chain)
                log.append(await agent.blocking(lambda: "called"))
                await agent.next(str)
            finally:
                log.append("unwound")

        with Coop(self.env) as coop:
            agent = coop.agent()
            agent.on(int)(log.append)
            task = agent.spawn(converse(self.token()))
        for mbox, message in (agent, 1), (agent, "next"), (chain, "chain"):
            mbox.send(message)
            self.env.advance()
        task.cancel()
        self.env.run_until(lambda: task.has_ended)
        self.assertEqual(log, [1, "next", "chain", "called", "unwound"])
