"""Handlers and readers share an asyncio loop with a program that cancels tasks and has work of its own."""

import asyncio
import gc
import itertools
import signal
import socket
import unittest

from support import WATCHDOG, Case, finish, run, start

import shunt
from shunt import Coop, Mchain


def agent_of(env, handler):
    with Coop(env) as coop:
        (agent := coop.agent()).on(handler)
    return agent


class Cancelling(unittest.TestCase):
    def test_cancelling_every_task_in_any_order_spares_those_that_a_handler_awaits(self):
        async def main(order):
            tasks, swept = asyncio.Queue(), asyncio.Event()

            async def measure():
                tasks.put_nowait(asyncio.current_task())
                return await swept.wait()

            async def handle(_: int):
                tasks.put_nowait(asyncio.current_task())
                return await asyncio.gather(measure(), asyncio.wait_for(measure(), WATCHDOG))

            async with shunt.Environment() as env:
                asked = asyncio.create_task(agent_of(env, handle).ask_async(0))
                found = [await tasks.get() for _ in order]
                for index in order:
                    found[index].cancel()
                await asyncio.sleep(0)
                swept.set()
                return await asked

        for order in itertools.permutations(range(3)):
            self.assertEqual(run(lambda order=order: main(order)), [True, True])

    def test_a_task_that_awaits_a_spared_one_is_still_cancelled(self):
        async def watch(job):
            await job

        async def main():
            tasks, swept = asyncio.Queue(), asyncio.Event()

            async def handle(_: int):
                tasks.put_nowait((asyncio.current_task(), job := asyncio.create_task(swept.wait())))
                await job

            async with shunt.Environment() as env:
                agent_of(env, handle).send(0)
                handler, job = await tasks.get()
                watcher = asyncio.create_task(watch(job))
                await asyncio.sleep(0)
                for task in handler, job, watcher:
                    task.cancel()
                swept.set()
                await asyncio.wait([watcher])
                return job.result(), watcher.cancelled()

        self.assertEqual(run(main), (True, True))

    def test_a_handler_fails_if_what_it_awaits_is_cancelled(self):
        async def main():
            jobs = asyncio.Queue()

            async def handle(_: int):
                jobs.put_nowait(job := asyncio.create_task(asyncio.Event().wait()))
                await job

            async with shunt.Environment() as env:
                env.on_failure(lambda event: None)
                agent_of(env, handle).send(0)
                (await jobs.get()).cancel()

        with self.assertRaisesRegex(shunt.Failed, "cancelled") as failure:
            run(main)
        self.assertIsInstance(failure.exception.__cause__.__cause__, asyncio.CancelledError)

    def test_another_task_may_set_off_a_handlers_timeout_or_task_group(self):
        async def fail():
            raise KeyError

        async def main():
            blocks = asyncio.Queue()

            async def handle(_: int):
                for block, error in (asyncio.timeout(None), TimeoutError), (asyncio.TaskGroup(), ExceptionGroup):
                    with self.assertRaises(error):
                        async with block:
                            blocks.put_nowait(block)
                            await asyncio.Event().wait()
                return "finished"

            async with shunt.Environment() as env:
                asked = asyncio.create_task(agent_of(env, handle).ask_async(0))
                (await blocks.get()).reschedule(0)
                (await blocks.get()).create_task(fail())
                return await asked

        self.assertEqual(run(main), "finished")

    def test_a_program_may_wrap_the_task_factory_meanwhile(self):
        async def handle(_: int):
            return await asyncio.gather(asyncio.sleep(0, "done"))

        async def main():
            loop, errors = asyncio.get_running_loop(), []
            loop.set_exception_handler(lambda _, context: errors.append(context))
            async with shunt.Environment() as env:
                await (agent := agent_of(env, handle)).ask_async(0)
                inner = loop.get_task_factory()
                loop.set_task_factory(lambda *arguments, **options: inner(*arguments, **options))
                return await agent.ask_async(0), errors

        self.assertEqual(run(main), (["done"], []))

    def test_a_race_cancels_a_task_that_it_has_not_begun_to_await(self):
        async def win():
            return "won"

        async def main():
            loser = asyncio.create_task(asyncio.Event().wait())
            return await shunt.race(win(), loser), loser.cancelled()

        self.assertEqual(run(main), ((0, "won"), True))

    def test_the_exit_does_not_wait_for_a_loop_that_ctrl_c_has_stopped(self):
        script = """
            import asyncio, shunt, time
            async def measure(_: int):
                asyncio.get_running_loop().call_soon(interrupt)
                await asyncio.Event().wait()
            def interrupt():
                raise KeyboardInterrupt
            def write(line: str):
                while not log.is_stopping:
                    time.sleep(0.001)
                print(line)
            async def main():
                global log
                async with shunt.Environment() as env:
                    with shunt.Coop(env, reaction=shunt.Reaction.IGNORE) as coop:
                        meter, log = coop.agent(), coop.agent(dispatcher=shunt.OneThread(env))
                        meter.on(measure)
                        log.on(write)
                    log.send_many("ab")
                    meter.send_many(range(3))
                    await asyncio.Event().wait()
            asyncio.new_event_loop().run_until_complete(main())
        """
        status, output, errors = finish(start(script, dev_mode=False))
        self.assertEqual((status, output, errors.count("shunt: failed")), (-signal.SIGINT, "a\nb\n", 3), errors)
        self.assertIn("use asyncio.run()", errors)


class Sharing(Case):
    def test_a_reader_that_never_finds_its_chain_empty_lets_the_loop_run(self):
        chain, deadline = Mchain(self.env), self.env.now + WATCHDOG

        async def main():
            chain.send(0)
            with self.assertRaises(TimeoutError):
                async with asyncio.timeout(0.05):
                    async for number in chain:
                        self.assertLess(self.env.now, deadline)
                        chain.send(number)
            # The cancel has lost nothing, and after the loop has run a ready message comes without suspending.
            await asyncio.sleep(0.05)
            async with asyncio.timeout(0):
                return await chain

        self.assertEqual(run(main), 0)

    def test_a_wait_that_is_cancelled_before_it_begins_does_not_keep_a_socket_open(self):
        near, far = socket.socketpair()
        gc.disable()
        self.addCleanup(gc.enable)

        async def wait(_: int):
            with near:
                for _ in range(20):
                    with self.assertRaises(shunt.Timeout):
                        await shunt.race(agent.readable(near), timeout=0)

        (agent := self.spawn(wait)).send(0)
        with far:
            far.settimeout(WATCHDOG)
            self.assertEqual(far.recv(1), b"")

    def test_a_spawned_coroutine_may_hand_one_to_the_loop(self):
        chain, futures = Mchain(self.env), Mchain(self.env)

        async def hand_over(loop):
            futures.send(asyncio.run_coroutine_threadsafe(shunt.gather(chain, chain.send_async(7)), loop))

        async def main():
            self.spawn().spawn(hand_over(asyncio.get_running_loop()))
            return await asyncio.wrap_future(await futures)

        self.assertEqual(run(main), [7, True])

    def test_a_blocking_ask_is_an_error_if_a_restart_would_need_the_loop(self):
        agents = []

        async def connect():
            pass

        def fill(coop):
            agents.append(agent := coop.agent())
            agent.on_start(connect)
            agent.on(int)(abs)

        async def main():
            async with shunt.Environment() as env:
                shunt.supervise(env, fill)
                self.assertEqual(await agents[0].ask_async(-1), 1)
                self.assertRaises(shunt.WouldDeadlock, agents[0].ask, -1)

        run(main)

    def test_no_python_runs_in_a_send_on_the_loop_until_a_limit_can_wait_for_ever(self):
        script = """
            import asyncio, shunt, sys
            async def handle(_: int): ...
            async def main():
                async with shunt.Environment() as env:
                    with shunt.Coop(env) as coop:
                        coop.agent().on(handle)
                    for wait in 1, None:
                        limit = shunt.Limit(1, wait=wait)
                        shunt.Mchain(env, limit, on_not_empty=lambda: print(sys._getframe(1).f_code.co_name)).send(0)
            asyncio.run(main())
        """
        status, output, errors = finish(start(script, dev_mode=False))
        self.assertEqual((status, [name == "main" for name in output.split()]), (0, [True, False]), errors)
