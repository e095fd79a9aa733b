"""The installed package as a whole: the manual's code, the example, the benchmark and the types."""

import ctypes
import importlib.metadata
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import unittest
from pathlib import Path

from support import IS_QUICK, ROOT, WATCHDOG, finish, start

import shunt

SOURCES = ROOT / "bindings/python"
BLOCKS = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), flags=re.DOTALL | re.MULTILINE)

TYPED = """
from collections.abc import Mapping
import shunt
def text(value: str) -> None: ...
def request(value: str, message: shunt.Message[str]) -> None: ...
def table(value: Mapping[str, int]) -> None: ...
def anything(value: object) -> None: ...
def nothing() -> None: ...
agent = shunt.Coop(shunt.Environment()).agent()
agent.on(str)(text)
agent.on(str)(request)
agent.on(Mapping)(table)
agent.on(int | str)(anything)
agent.on(request)
agent.on(int)(text)  # wrong
agent.on(int)(request)  # wrong
agent.on(int | str)(text)  # wrong
agent.on(nothing)  # wrong
agent.state("idle").on(int)(text)  # wrong
agent.on_start(text)  # wrong
shunt.Mchain[int](shunt.Environment()).send("one")  # wrong
"""


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300)


class Programs(unittest.TestCase):
    def test_each_block_of_the_manual_prints_what_its_comments_say(self):
        self.assertTrue(BLOCKS)
        for block in BLOCKS:
            with self.subTest(block):
                promised = "".join(re.findall(r"print\(.*  # (.*\n)", block))
                # In development mode asyncio complains of a slow machine.
                self.assertEqual(finish(start(block, dev_mode="asyncio" not in block)), (0, promised, ""))

    def test_the_placer_runs_a_handler_on_its_own_thread(self):
        self.assertEqual(finish(start((SOURCES / "examples/placer.py").read_text())), (0, "hello from a worker\n", ""))

    @unittest.skipIf(IS_QUICK, "it needs mypy")
    def test_a_type_checker_accepts_the_manual_and_finds_wrong_messages_and_handlers(self):
        with tempfile.TemporaryDirectory() as folder:
            for index, block in enumerate(BLOCKS):
                Path(folder, f"block_{index}.py").write_text(block)
            Path(folder, "wrong.py").write_text(TYPED)
            report = python("-m", "mypy", "--strict", "--no-error-summary", ".", cwd=folder)
        wrong = [f"wrong.py:{number}" for number, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line]
        self.assertEqual(re.findall(r"^(.*): error", report.stdout, re.MULTILINE), wrong, report.stdout + report.stderr)

    @unittest.skipIf(IS_QUICK, "compiling takes long")
    def test_python_and_cpp_agents_exchange_structs(self):
        done = python(SOURCES / "examples/thermostat.py")
        self.assertEqual(done.stdout, "room 0: heating on\nroom 0: heating off\nroom 1: heating on\n", done.stderr)

    def test_ctrl_c_loses_no_line_of_the_labs_log(self):
        with tempfile.NamedTemporaryFile("r") as log:
            script = f"""
                import runpy, signal
                signal.signal(signal.SIGINT, signal.default_int_handler)
                runpy.run_path({str(SOURCES / "examples/lab.py")!r})["main"]({log.name!r}, "{WATCHDOG}")
            """
            process = start(script, dev_mode=False)
            while process.poll() is None and Path(log.name).stat().st_size < 5000:
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            status, output, errors = finish(process)
            readings = {line.rpartition(",")[0] for line in log}
        self.assertEqual((status, output), (-signal.SIGINT, f"{len(readings)} readings\n"), errors)

    def test_a_type_of_another_language_arrives_opaque(self):
        library, handle, c_type = ctypes.CDLL(str(shunt.library_path())), ctypes.c_void_p, ctypes.c_void_p()
        none = ctypes.c_size_t(0)
        self.assertEqual(library.shunt_type_register(b"foreign", none, none, 0, None, ctypes.byref(c_type)), 0)
        with shunt.Environment() as env:
            chain = shunt.Mchain(env)
            self.assertEqual(library.shunt_send(handle(chain.address), c_type, None, none), 0)
        self.assertEqual(chain.receive_many(2), [shunt.Opaque("foreign")])

    @unittest.skipIf(IS_QUICK, "it needs Pykka")
    def test_every_workload_of_the_benchmark_runs_and_is_published(self):
        def titles(text):
            return [line.split("|")[1] for line in text[text.index("| workload") :].split("\n\n")[0].splitlines()]

        done = python(SOURCES / "benchmark.py", "--quick", "--runs=1")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertEqual(titles(done.stdout), titles((ROOT / "docs/python.md").read_text()))

    def test_the_version_is_the_crates(self):
        crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
        self.assertEqual({importlib.metadata.version("shunt"), shunt.version()}, {crate["version"]})
