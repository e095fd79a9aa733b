"""Handlers that block in virtual time, and so pass the GIL between threads."""

from support import Case

import shunt
from shunt import Limit, Mchain


class Blocking(Case):
    virtual_time = True

    def test_an_ask_and_a_receive_move_the_clock(self):
        late = Mchain(self.env)

        def answer(number: int, message):
            late.send(number + 1, delay=3600)
            message.reply(late.receive())

        server = self.spawn(answer)
        self.assertEqual(server.ask(1), 2)
        self.assertEqual(self.env.now, 3600)
        self.assertRaises(shunt.Timeout, server.ask, 2, timeout=60)
        self.assertEqual(self.env.now, 3660)
        self.assertRaises(shunt.WouldDeadlock, Mchain(self.env).receive)
        self.assertEqual(self.env.now, 7200)

    def test_a_producer_waits_for_the_test_to_make_room(self):
        jobs = Mchain(self.env, limit=Limit(2, wait=3600))

        def produce(count: int):
            for job in range(count):
                jobs.send(job)

        self.spawn(produce).send(50)
        self.assertEqual([jobs.receive() for _ in range(50)], list(range(50)))
        self.assertEqual(self.env.now, 0)

    def test_an_advance_ends_on_time_while_a_handler_blocks(self):
        empty, seen = Mchain(self.env), []

        def wait(seconds: int):
            with self.assertRaises(shunt.Timeout):
                empty.receive(seconds)
            seen.append(self.env.now)

        waiter = self.spawn(wait)
        waiter.send(5)
        waiter.send(5)
        for span, now, ended in (1, 1, []), (5, 6, [5]), (5, 11, [5, 10]):
            self.env.advance(span)
            self.assertEqual((self.env.now, seen), (now, ended))

    def test_a_host_dispatcher_runs_for_virtual_time(self):
        host, ticks = shunt.HostDispatcher(self.env), []
        with shunt.Coop(self.env, dispatcher=host) as coop:
            (agent := coop.agent()).on(int)(ticks.append)
        with agent.start_timer(0, period=60):
            host.run(3630)
        self.assertEqual((self.env.now, len(ticks)), (3630, 60))
