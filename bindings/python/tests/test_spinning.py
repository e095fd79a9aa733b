"""A thread that spins uses its processor while it waits, and leaves the GIL and its asyncio loop to the others."""

import asyncio
import signal
import threading
import time
from unittest import mock

from support import WATCHDOG, Case

import shunt

LONG = 10 * WATCHDOG


class Spinning(Case):
    def assert_spins(self, thread):
        clock, deadline = time.pthread_getcpuclockid(thread), time.monotonic() + WATCHDOG
        enough = time.clock_gettime(clock) + 0.05
        while time.clock_gettime(clock) < enough:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_dispatchers(self):
        def identify(_: int):
            return threading.get_ident()

        for kind, options in [(shunt.OneThread, {}), (shunt.ActiveObject, {}), (shunt.Pool, {"threads": 1})]:
            with self.subTest(kind.__name__), shunt.Environment() as env:
                with shunt.Coop(env, dispatcher=kind(env, spin=LONG, **options)) as coop:
                    agent = coop.agent()
                    agent.on(identify)
                self.assert_spins(agent.ask(0))

    def test_a_reader(self):
        chain = shunt.Mchain(self.env, spin=LONG)
        reader = threading.Thread(target=chain.receive)
        reader.start()
        self.assert_spins(reader.ident)
        chain.send(0)
        reader.join()

    def test_a_signal_handler_runs_while_the_main_thread_spins(self):
        chain = shunt.Mchain(self.env, spin=LONG)
        previous = signal.signal(signal.SIGALRM, lambda *_: chain.send("alarm"))
        self.addCleanup(signal.signal, signal.SIGALRM, previous)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        self.assertEqual(chain.receive(WATCHDOG), "alarm")


class Coroutines(Case):
    virtual_time = True

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch("shunt._mchain._spinner", shunt._mchain._Spinner()))

    def watch_spins(self, then=lambda chain: None):
        """A list that gets the chain of each slice."""
        slices, spin = [], shunt.Mchain._spin

        def watched(chain, duration_ns):
            slices.append(chain)
            then(chain)
            return spin(chain, duration_ns)

        self.enterContext(mock.patch.object(shunt.Mchain, "_spin", watched))
        return slices

    def test_tasks_of_one_loop_that_answer_each_other_neither_spin_nor_sleep(self):
        there, back, slices = shunt.Mchain(self.env), shunt.Mchain(self.env), self.watch_spins()

        async def echo():
            async for number in there:
                back.send(number)

        async def main():
            task = asyncio.create_task(echo())
            with there:
                for number in range(100):
                    there.send(number)
                    self.assertEqual(await back, number)
            await task

        with mock.patch.object(shunt.Mchain, "fileno", self.fail):
            asyncio.run(main())
        self.assertEqual(slices, [])

    def test_spinning_goes_on_while_it_finds_messages(self):
        chain, slices = shunt.Mchain(self.env), self.watch_spins(lambda chain: chain.send("quick"))

        async def main():
            return [await asyncio.wait_for(chain, WATCHDOG) for _ in range(20)]

        self.assertEqual((asyncio.run(main()), len(slices)), (["quick"] * 20, 20))

    def test_it_becomes_rare_if_messages_come_later_than_sleeping_pays(self):
        def send_in_the_last_slice(chain):
            if len(slices) % 4 == 0:
                chain.send("late")

        chain, slices = shunt.Mchain(self.env), self.watch_spins(send_in_the_last_slice)

        async def main():
            for _ in range(100):
                await chain

        with mock.patch("shunt._mchain._until_readable", mock.AsyncMock(side_effect=lambda _: chain.send("slept"))):
            asyncio.run(main())
        self.assertLess(len(slices), 4 * 10)

    def test_few_of_many_idle_readers_spin_and_the_loop_runs_meanwhile(self):
        chains, slices = [shunt.Mchain(self.env) for _ in range(100)], self.watch_spins()
        began, counts = self.env.now, []

        async def main():
            tasks = [asyncio.create_task(chain.receive_async()) for chain in chains]
            for _ in range(10):
                await asyncio.sleep(0)
                counts.append(slices.count(chains[0]))
            for number, chain in enumerate(chains):
                chain.send(number)
            return await asyncio.gather(*tasks)

        self.assertEqual(asyncio.run(main()), list(range(100)))
        self.assertEqual((sorted(set(counts)), len(set(slices)), self.env.now), ([0, 1, 2, 3, 4], 6, began))
