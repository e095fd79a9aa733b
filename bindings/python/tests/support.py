"""What the tests share."""

import asyncio
import faulthandler
import gc
import os
import subprocess
import sys
import textwrap
import unittest
import weakref
from pathlib import Path

import shunt

ROOT = Path(__file__).resolve().parents[3]
WATCHDOG = 60
# For the runs on further versions of Python, which have no other packages.
IS_QUICK = "SHUNT_QUICK" in os.environ


class Token:
    """A message whose life can be watched."""

    def __init__(self, number=0):
        self.number = number


class Case(unittest.TestCase):
    """Has an environment, and ends by checking that every token has been freed."""

    virtual_time = False

    def setUp(self):
        faulthandler.dump_traceback_later(5 * WATCHDOG, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)
        self.alive = weakref.WeakSet()
        self.env = shunt.Environment(virtual_time=self.virtual_time)

    def tearDown(self):
        self.env.shutdown(timeout=WATCHDOG)
        gc.collect()
        self.assertEqual([token.number for token in self.alive], [])

    def token(self, number=0):
        token = Token(number)
        self.alive.add(token)
        return token

    def dead_letters(self):
        """A list that gets the reason and the number of each."""
        seen = []
        self.env.on_dead_letter(lambda event: seen.append((event.reason, getattr(event.message, "number", None))))
        return seen

    def spawn(self, *handlers, **options):
        with shunt.Coop(self.env) as coop:
            agent = coop.agent(**options)
            for handler in handlers:
                agent.on(handler)
        return agent


def run(main):
    return asyncio.run(asyncio.wait_for(main(), WATCHDOG))


def start(script, dev_mode=True):
    command = [sys.executable, *(["-X", "dev"] if dev_mode else []), "-c", textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    """Returns the exit status, the output and the errors."""
    with process:
        try:
            output, errors = process.communicate(timeout=WATCHDOG)
        finally:
            process.kill()
    return process.returncode, output, errors
