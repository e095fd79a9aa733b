"""A thread that is asked to spin uses its processor while it waits, and leaves the GIL to the others."""

import signal
import threading
import time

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
