"""What the tests of the network part share."""

import importlib.util
import os
import shutil
import subprocess
import time
import unittest
from collections.abc import Callable
from pathlib import Path

from nats_server import Server

BIN = Path(os.environ["SHUNT_BIN"])
WATCHDOG = 90


def run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BIN / program, *arguments], capture_output=True, text=True, timeout=WATCHDOG, check=False)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WATCHDOG
    while not condition():
        assert time.monotonic() < deadline, "the time ran out"
        time.sleep(0.02)


class NetTest(unittest.TestCase):
    def server(self, settings: str = "") -> Server:
        return self.enterContext(Server(settings))

    def start(self, program: str, *arguments: str) -> subprocess.Popen[str]:
        """It is killed at the end of the test."""
        process = subprocess.Popen(
            [BIN / program, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def need(self, *names: str) -> None:
        """Each is a program of ours or of the system, or a Python package."""
        for name in names:
            if not ((BIN / name).exists() or shutil.which(name) or importlib.util.find_spec(name)):
                (self.fail if os.environ.get("SHUNT_NO_SKIP") else self.skipTest)(f"needs {name}")


def read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    line: str = process.stdout.readline()
    return line.strip()
