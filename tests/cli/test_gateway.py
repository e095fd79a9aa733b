"""The gateway polls its own mock devices, and writes every sample that it has read, however it ends."""

import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

GATEWAY = Path(os.environ["SHUNT_BIN"], "gateway")
KEYS = ["devices", "ever_online", "samples_read", "samples_written", "peak_threads", "poll_p99_ms"]
WATCHDOG = 120
HARD_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def command(*arguments: str | Path, ulimit: str = "") -> list[str | Path]:
    limited: list[str | Path] = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh"] if ulimit else []
    return [*limited, GATEWAY, *arguments]


def run(*arguments: str | Path, ulimit: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(*arguments, ulimit=ulimit), capture_output=True, text=True, timeout=WATCHDOG)


def readings_in(text: str) -> dict[int, list[int]]:
    readings = defaultdict(list)
    for line in text[: text.rfind("\n") + 1].splitlines():
        device, reading = map(int, line.split(","))
        readings[device].append(reading)
    return readings


@unittest.skipUnless(GATEWAY.exists() or os.environ.get("SHUNT_NO_SKIP"), "it needs a compiler with C++20")
class Gateway(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.samples, self.totals = Path(folder.name, "samples"), Path(folder.name, "totals")

    def start(self, devices: int, ulimit: str = "") -> subprocess.Popen[str]:
        arguments = ["--devices", str(devices), "--duration", "600", "--output", str(self.samples), "--json", "-"]
        process = subprocess.Popen(
            command(*arguments, ulimit=ulimit), stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def wait_for(self, process: subprocess.Popen[str], condition: Callable[[dict[int, list[int]]], bool]) -> None:
        deadline = time.monotonic() + WATCHDOG
        while not (self.samples.exists() and condition(readings_in(self.samples.read_text()))):
            self.assertIsNone(process.poll())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.2)

    def finish(self, process: subprocess.Popen[str], samples: str | None = None) -> dict[str, float]:
        # The child shares the pipe, so this also waits for that to end.
        totals: dict[str, float] = json.loads(process.communicate(timeout=WATCHDOG)[0])
        readings = readings_in(self.samples.read_text() if samples is None else samples)
        self.assertEqual(process.returncode, 0)
        self.assertEqual(totals["samples_read"], totals["samples_written"])
        self.assertEqual(totals["samples_read"], sum(map(len, readings.values())))
        for device, values in readings.items():
            for before, value in zip([0, *values], values, strict=False):
                self.assertIn(value, (before + 1, 1), f"device {device}")
        return totals

    def test_the_totals_go_to_a_file_after_the_duration(self) -> None:
        result = run("--devices=3", "--duration=500ms", "--json", self.totals)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        totals = json.loads(self.totals.read_text())
        self.assertEqual(list(totals), KEYS)
        self.assertEqual(totals["devices"], 3)
        self.assertIn(f"{totals['samples_read']} samples were read and {totals['samples_read']} written", result.stdout)

    def test_devices_that_hang_up_or_fall_silent_are_connected_again(self) -> None:
        process = self.start(10)
        self.wait_for(process, lambda readings: readings[7].count(1) > 1 and readings[9].count(1) > 1)
        os.killpg(process.pid, signal.SIGINT)  # As Ctrl-C does. The group is the gateway and its child.
        totals = self.finish(process)
        self.assertEqual(totals["ever_online"], 10)
        self.assertGreaterEqual(totals["poll_p99_ms"], 250)  # One device in ten is slow.

    @unittest.skipIf(0 <= HARD_LIMIT < 5100, "the hard limit on descriptors is too low")
    def test_5000_devices_take_few_threads_and_sigterm_loses_nothing(self) -> None:
        process = self.start(5000, ulimit="-Sn 256")
        self.wait_for(process, lambda readings: len(readings) == 5000)
        process.terminate()
        totals = self.finish(process)
        self.assertEqual(totals["ever_online"], 5000)
        self.assertIn(totals["peak_threads"], range(4, 9) if sys.platform == "linux" else [0])

    @unittest.skipUnless(sys.platform == "linux", "it sets the size of a pipe")
    def test_a_stuck_disk_holds_the_devices_back_and_loses_nothing(self) -> None:
        os.mkfifo(self.samples)
        process = self.start(900)
        with self.samples.open() as disk:
            fcntl.fcntl(disk, fcntl.F_SETPIPE_SZ, 4096)
            self.assertTrue(select.select([disk], [], [], WATCHDOG)[0])
            # Long enough to fill the writer's queue, and then for a stop to give up on it.
            time.sleep(1.5)
            process.terminate()
            time.sleep(1.5)
            totals = self.finish(process, disk.read())
        in_pipe, in_batch, in_queue, in_devices = 1024, 1024, 4096, 900
        self.assertLessEqual(totals["samples_read"], in_pipe + in_batch + in_queue + in_devices)

    def test_the_mock_devices_end_with_a_gateway_that_is_killed(self) -> None:
        process = self.start(1)
        self.wait_for(process, bool)
        process.kill()
        self.assertEqual(process.communicate(timeout=WATCHDOG)[0], "")

    @unittest.skipUnless(Path("/dev/full").exists(), "there is no /dev/full")
    def test_a_full_disk_is_an_error(self) -> None:
        for option, duration in [("--output", "600"), ("--json", "0.01")]:
            result = run("--devices", "2", "--duration", duration, option, "/dev/full")
            self.assertEqual(result.returncode, 1)
            self.assertIn("No space left on device", result.stderr)

    def test_a_hard_limit_that_is_too_low_is_named(self) -> None:
        result = run("--devices", "500", ulimit="-n 100")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("500 devices need 564 descriptors, and the hard limit (ulimit -Hn) is 100", result.stderr)

    def test_mistakes_are_named(self) -> None:
        for arguments, cause in [
            *((["--devices", bad], "--devices takes a whole number") for bad in ("0", "-1", "1.5", "x", "", "1e9")),
            *((["--duration", bad], "--duration takes a time") for bad in ("0", "nan", "inf", "2x")),
            (["--devices"], "--devices needs a value"),
            (["--json", "--devices"], "--json takes a file name"),
            (["--json", str(self.totals / "missing")], "--json cannot write"),
            (["--output", str(self.totals.parent)], "--output cannot write"),
            (["--d", "1"], "ambiguous option --d: it may be --devices, --duration"),
            (["-xy"], "unknown option -x"),
            (["12"], "unexpected argument '12'"),
        ]:
            with self.subTest(arguments):
                result = run(*arguments)
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(cause, result.stderr)

    def test_help(self) -> None:
        result = run("--help")
        self.assertEqual(result.returncode, 0)
        self.assertIn("--devices N", result.stdout)
