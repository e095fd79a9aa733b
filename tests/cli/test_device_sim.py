"""device_sim as a user runs it: options, outputs and Ctrl-C."""

import csv
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

PROGRAM = str(Path(os.environ["SHUNT_BIN"], "device_sim").resolve())
DISPATCHERS = ["fifo", "tricky", "lanes", "elastic"]
WORK = ["init", "reinit", "io"]
WATCHDOG = 120
# Devices that live for a few milliseconds, and inits that outlast any test.
BRISK = ["-d", "6", "-i", "3", "-o", "1", "-m", "1", "-M", "2", "-I", "2", "-R", "2", "-t", "4", "--max-threads", "8"]
STUCK = ["-i", "3600000"]


class DeviceSim(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, *arguments: str, status: int = 0) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run([PROGRAM, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=WATCHDOG)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def runs(self, *arguments: str) -> Any:
        return json.loads(self.call("--json", "-", *arguments).stdout)["runs"]

    @contextmanager
    def running(self, *arguments: str, until: str) -> Iterator["subprocess.Popen[str]"]:
        """Yields the process once it has printed a line that matches `until`."""
        command = [PROGRAM, "--duration", "3600", *arguments]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            watchdog = threading.Timer(WATCHDOG, process.kill)
            watchdog.start()
            try:
                assert process.stdout is not None
                self.assertTrue(any(re.search(until, line) for line in process.stdout))
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def test_every_output_tells_the_same_story(self) -> None:
        done = self.call(*BRISK, "--duration=1.5", "--json", "-", "--csv", "a.csv", "--html", "a.html", "--svg=a.svg")
        runs = json.loads(done.stdout)["runs"]
        rows = list(csv.DictReader((self.folder / "a.csv").read_text().splitlines()))
        page, chart = (self.folder / "a.html").read_text(), (self.folder / "a.svg").read_text()

        self.assertEqual([run["dispatcher"] for run in runs], DISPATCHERS)
        for run in runs:
            with self.subTest(run["dispatcher"]):
                self.check_life_cycle(run)
                own = [row for row in rows if row["dispatcher"] == run["dispatcher"]]
                self.assertEqual([float(row["time_s"]) for row in own], [1, 1.5])
                for work in WORK:
                    self.assertEqual(sum(int(row[f"{work}_count"]) for row in own), run[work]["count"])
                    self.assertEqual(max(float(row[f"{work}_max_ms"]) for row in own), run[work]["max_ms"])

        counts = [f"{run['io']['count']:,}" for run in runs]
        self.assertRegex(done.stderr, "I/O operations +" + " +".join(counts))
        self.assertIn("".join(f"<td>{count}</td>" for count in counts), page)
        self.assertIn(chart, page)
        self.assertNotRegex(page, r"src=|href=|url\(|@import|\b(nan|inf)\b")
        self.assertEqual(len(ElementTree.fromstring(chart).findall(".//*[@class='series']")), 4 * len(runs))

    def check_life_cycle(self, run: Any) -> None:
        totals = ["dispatcher", "peak_threads", "all_up_ms", "devices_created", "devices_destroyed"]
        self.assertEqual(list(run), totals + WORK)
        self.assertIn(run["peak_threads"], range(2, 9) if run["dispatcher"] == "elastic" else [4])
        self.assertGreaterEqual(run["all_up_ms"], 3)
        self.assertGreater(run["devices_created"], 6)
        self.assertEqual(run["devices_created"], run["devices_destroyed"])
        for work in WORK:
            waits = run[work]
            self.assertEqual(list(waits), ["count", "mean_ms", "p50_ms", "p99_ms", "max_ms"])
            self.assertTrue(0 <= waits["p50_ms"] <= waits["p99_ms"] <= waits["max_ms"], waits)
            self.assertTrue(0 < waits["mean_ms"] <= waits["max_ms"], waits)

    def test_virtual_time_is_exact_and_the_same_each_time(self) -> None:
        arguments = ["--virtual", "--devices", "30", "--threads", "5", "--max-threads", "20", "--duration", "12s"]
        runs = self.runs(*arguments)
        self.assertEqual(runs, self.runs(*arguments, "--dispatcher", "all"))
        # Inits of 1,250 ms, five, three and twelve at a time. A worker takes a millisecond to be added.
        all_up = {run["dispatcher"]: run["all_up_ms"] for run in runs}
        self.assertEqual(all_up, {"fifo": 7500, "lanes": None, "elastic": 3754})
        self.assertEqual([run["devices_created"] - run["devices_destroyed"] for run in runs], [0] * 3)

    def test_work_that_waits_shows_before_it_starts(self) -> None:
        stalled = ["--virtual", "--dispatcher=fifo", "-d8", "-t2", "-i1s", "-m100", "-M100", "--duration=3.5"]
        done = self.call(*stalled, "--csv", "-", "--svg", "a.svg")
        rows = list(csv.DictReader(done.stdout.splitlines()))
        self.assertEqual([int(row["io_count"]) for row in rows], [0] * 4)
        self.assertEqual([float(row["io_oldest_ms"]) for row in rows], [0, 900, 1900, 2400])
        self.assertRegex(done.stderr, r"3\.0 s +0 +1\.9 s")
        self.assertRegex(done.stderr, r"age of its oldest work +2\.4 s")
        chart = ElementTree.parse(self.folder / "a.svg")
        self.assertEqual(chart.findall(".//*[@class='series']")[0].attrib["d"].count("H"), 3)

    def test_times_take_units(self) -> None:
        done = self.call("--virtual", "-d1", "-i", "1.5s", "-o", "7ms", "-m", "1m", "-M", "0.5h", "--duration", "2min")
        self.assertIn("init blocks for 1500 ms, I/O for 7 ms with pauses of 60000 to 1800000 ms", done.stdout)
        self.assertIn("120.0 s of virtual time", done.stdout)

    def test_an_unknown_option_gets_a_suggestion_if_one_is_near(self) -> None:
        for typed, said in [
            ("--durtion=5", "unknown option --durtion; did you mean --duration?"),
            ("--thraeds", "unknown option --thraeds; did you mean --threads?"),
            ("--reinits-before-recreation", "did you mean --reinits-before-recreate?"),
            ("--pool", "did you mean --thread-pool?"),
            ("--v", "it may be --virtual, --version"),
            ("--bananas", "unknown option --bananas\n"),
        ]:
            self.assertIn(said, self.call(typed, status=2).stderr)

    def test_the_version_is_the_library_s(self) -> None:
        self.assertRegex(self.call("--version").stdout, r"^device_sim \(Shunt\) \d+\.\d+\.\d+\n$")

    def test_a_trace_has_a_slice_for_each_handler_of_the_first_dispatcher(self) -> None:
        for clock in ([], ["--virtual"]):
            run = self.runs(*BRISK, *clock, "--duration", "100ms", "--trace", "trace.json")[0]
            events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
            slices = [event for event in events if event["ph"] == "X" and event.get("cat") == "handler"]
            self.assertEqual(sum(event["name"] == "manager: Io" for event in slices), run["io"]["count"])

    def test_a_life_is_init_io_reinit_io(self) -> None:
        for run in self.runs(*BRISK, "-d", "1", "-I", "1", "-R", "1", "--duration", "0.3"):
            inits, reinits, ios = (run[work]["count"] for work in WORK)
            self.assertIn(inits - reinits, (0, 1))
            self.assertIn(inits + reinits - ios, (0, 1))

    def test_a_stop_skips_the_backlog_of_ten_thousand_devices(self) -> None:
        for run in self.runs(*STUCK, "-d", "10000", "--duration", "0.3"):
            self.assertIsNone(run["all_up_ms"])
            self.assertLessEqual(run["init"]["count"], run["peak_threads"])
            self.assertEqual((run["devices_created"], run["io"]["count"]), (0, 0))

    def test_devices_that_wait_in_timers_are_destroyed(self) -> None:
        for run in self.runs("-d", "10000", "-i", "0", "-m", "3600000", "-M", "3600000", "--duration", "1"):
            self.assertGreater(run["devices_created"], 0)
            self.assertEqual(run["devices_created"], run["devices_destroyed"])

    def test_slow_work_gets_its_share_of_each_pool_size(self) -> None:
        for size in (2, 3, 4, 5, 8, 20):
            shares = {"fifo": size, "tricky": size * 3 // 4, "lanes": size * 3 // 5, "elastic": size * 3 // 5}
            for run in self.runs(*STUCK, "-t", str(size), "--max-threads", str(size), "--duration", "0.1"):
                with self.subTest(size=size, dispatcher=run["dispatcher"]):
                    self.assertLessEqual(run["init"]["count"], shares[run["dispatcher"]])
                    self.assertIn(run["peak_threads"], range(2 if run["dispatcher"] == "elastic" else size, size + 1))

    def test_a_signal_ends_the_run_and_the_results_are_written(self) -> None:
        for number, devices in ((signal.SIGINT, BRISK), (signal.SIGTERM, STUCK)):
            with self.subTest(number.name), self.running(*devices, "--json", "a.json", until="fifo") as process:
                process.send_signal(number)
                self.assertIn("I/O wait, worst", process.communicate()[0])
                self.assertEqual(process.returncode, 0)
                runs = json.loads((self.folder / "a.json").read_text())["runs"]
                self.assertEqual([run["devices_created"] - run["devices_destroyed"] for run in runs], [0] * 4)

    def test_progress_shows_as_it_runs_and_a_closed_pipe_loses_no_file(self) -> None:
        with self.running(*BRISK, "--csv", "a.csv", until=r"^ +1\.0 s( +\d+ +\S+ m?s){4}$") as process:
            assert process.stdout is not None
            process.stdout.close()
            process.send_signal(signal.SIGINT)
            self.assertEqual(process.wait(), 0)
        self.assertIn("elastic,1.000,", (self.folder / "a.csv").read_text())

    def test_dispatchers_as_people_type_them(self) -> None:
        for typed, meant in [
            (["--dispatcher=Lanes, FIFO,lanes,"], ["lanes", "fifo"]),
            (["--dispatcher", "tricky,", "fifo"], ["tricky", "fifo"]),
            (["--dispatcher", "elastic", "--dispatcher", "fifo"], ["elastic", "fifo"]),
            (["--dispatcher", "all"], DISPATCHERS),
        ]:
            self.assertEqual([run["dispatcher"] for run in self.runs(*typed, "--duration=0.01", "-t2")], meant)

    def test_a_bad_value_names_its_option_and_touches_no_file(self) -> None:
        (self.folder / "old.csv").write_text("kept")
        bad = {
            "--device-count": ["0", "-1", "ten", "1.5", "", "10,000", "99999999999999999999"],
            "--thread-pool": ["1", "4097"],
            "--max-threads": ["1"],
            "--io-ops-before-reinit": ["0"],
            "--reinits-before-recreate": ["0"],
            "--io-ops-time-min": ["301"],
            "--io-ops-time-max": ["99"],
            "--init-time": ["-5", "1.5", "0.5ms", "1x", "s", "2h"],
            "--io-op-time": ["3600001"],
            "--duration": ["0", "-1", "nan", "inf", "5 parsecs", "169h", ""],
            "--seed": ["x"],
            "--dispatcher": ["fifo,fast", "", ","],
            "--json": ["missing/a.json", ".", "", "./old.csv", "--html"],
            "--svg": ["old.csv/a.svg"],
            "--trace": ["missing/a.json"],
        }
        cases = [([option, value], option) for option, values in bad.items() for value in values]
        cases += [(["-d", "0"], "-d"), (["-t"], "--thread-pool"), (["--seed"], "--seed"), (["--help=1"], "--help")]
        cases += [([word], word) for word in ("--fast", "--io", "-x", "stray")]
        cases += [(["--json", "-", "--svg", "-"], "--svg")]
        cases += [(["--virtual", "--dispatcher", "fifo,tricky"], "tricky")]
        cases += [(["--dispatcher=tricky", "--virtual"], "tricky")]
        cases += [(["--virtual", "-i0", "-o0", "-m0", "-M0"], "--virtual")]
        for arguments, named in cases:
            with self.subTest(arguments):
                done = self.call("--csv", "old.csv", "--html", "new.html", *arguments, status=2)
                self.assertIn(named, done.stderr.splitlines()[0])
                self.assertEqual(done.stdout, "")
        self.assertEqual({file.name: file.read_text() for file in self.folder.iterdir()}, {"old.csv": "kept"})

    @unittest.skipUnless(os.path.exists("/dev/full"), "needs /dev/full")
    def test_a_full_disk_is_an_error_that_spares_the_other_files(self) -> None:
        done = self.call("--duration", "0.01", "--csv", "/dev/full", "--json", "a.json", status=1)
        self.assertIn("--csv", done.stderr)
        self.assertEqual(len(json.loads((self.folder / "a.json").read_text())["runs"]), 4)

    def test_the_manual_lists_the_options_that_help_does(self) -> None:
        manual = (Path(__file__).parents[2] / "docs" / "device-sim.md").read_text()
        option = r"--[a-z][a-z-]+"
        self.assertEqual(set(re.findall(option, self.call("--help").stdout)), set(re.findall(option, manual)))
