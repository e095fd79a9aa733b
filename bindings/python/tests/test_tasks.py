"""What a coroutine can await, whether the library steps it or asyncio does."""

import os
import socket

from support import WATCHDOG, Case

import shunt
from shunt import Coop, Mchain


class Spawned(Case):
    def complete(self, function):
        """What a coroutine function of an agent returns."""
        results = Mchain(self.env)

        async def run():
            try:
                results.send((await function(agent),))
            except Exception as error:
                results.send(error)

        with Coop(self.env) as coop:
            self.begin(agent := coop.agent(), run)
        if isinstance(result := results.receive(WATCHDOG), Exception):
            raise result
        return result[0]

    def begin(self, agent, run):
        agent.spawn(run())

    async def linger(self, agent, log):
        try:
            await agent.sleep_async(3600)
        finally:
            log.append("cancelled")

    def test_gather_awaits_all_at_once_and_keeps_their_order(self):
        chain = Mchain(self.env)

        async def both(_):
            return await shunt.gather(chain, chain.send_async("sent")), await shunt.gather()

        self.assertEqual(self.complete(both), (["sent", True], []))

    def test_an_exception_or_a_timeout_cancels_the_others_first(self):
        async def fail(agent):
            await agent.sleep_async(0.001)
            raise KeyError

        async def attempt(agent):
            log = []
            for wait in shunt.gather, shunt.race:
                with self.assertRaises(KeyError):
                    await wait(self.linger(agent, log), fail(agent))
                log.append("raised")
                with self.assertRaises(shunt.Timeout):
                    await wait(self.linger(agent, log), timeout=0.001)
                log.append("raised")
            return log

        self.assertEqual(self.complete(attempt), ["cancelled", "raised"] * 4)

    def test_the_losers_of_a_race_take_nothing(self):
        first, second = Mchain(self.env), Mchain(self.env)
        first.send("first")
        second.send("second")

        async def at_once():
            return "now"

        async def compete(agent):
            log = []
            log.append(await shunt.race(self.linger(agent, log), first, second))
            log.append(await shunt.race(at_once(), second.receive_async()))
            return log

        self.assertEqual(self.complete(compete), ["cancelled", (1, "first"), (0, "now")])
        self.assertEqual(second.receive(0), "second")

    def test_a_descriptor_is_awaited_and_not_kept_open(self):
        near, far = socket.socketpair()

        async def converse(agent):
            with near:
                with self.assertRaises(shunt.Timeout):
                    await agent.readable(near, 0.001)
                self.assertEqual((await shunt.race(agent.readable(near), agent.writable(far)))[0], 1)
                far.send(b"!")
                await agent.readable(near.fileno())
                return os.read(near.fileno(), 1)

        with far:
            self.assertEqual(self.complete(converse), b"!")
            far.settimeout(WATCHDOG)
            self.assertEqual(far.recv(1), b"")


class OnALoop(Spawned):
    def begin(self, agent, run):
        agent.on_start(run)


class InVirtualTime(Case):
    virtual_time = True

    def test_a_coroutine_answers_the_request_that_it_awaits_until_its_children_are_cancelled_with_it(self):
        async def serve(_keeps):
            while True:
                _, request = await shunt.race(agent.next_message(int), agent.sleep_async(3600))
                request.reply(-request.value)

        with Coop(self.env) as coop:
            agent = coop.agent()
            task = agent.spawn(shunt.gather(serve(self.token()), agent.next(str)))
        self.assertEqual([agent.ask(1), agent.ask(2)], [-1, -2])
        task.cancel()
        self.env.run_until(lambda: task.has_ended)
        self.assertEqual(len(self.alive), 0)
