"""The benchmark programs give checked figures, and scripts/bench reports faithfully what programs print."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["SHUNT_BIN"])
FIGURE = r"-?\d+\.\d \S+"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=280)


class Programs(unittest.TestCase):
    def assert_figures(self, result: subprocess.CompletedProcess[str], names: list[str]) -> None:
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(re.findall(rf"^(\S+) {FIGURE}$", result.stdout, re.MULTILINE), names)

    def test_every_workload_checks_out(self) -> None:
        names = run(BIN / "shunt_bench").stdout.split()
        self.assertEqual(len(set(names)), 18)
        names.remove("spawn")  # agent_memory runs the same code.
        for name in names:
            with self.subTest(name):
                self.assert_figures(run(BIN / "shunt_bench", name), [name])

    def test_every_corner_checks_out(self) -> None:
        names = run(BIN / "shunt_corners").stdout.split()
        self.assertEqual(len(names), len(set(names)))
        self.assertIn("device_sim/10000", names)
        self.assert_figures(run(BIN / "shunt_corners", "--once", ""), names)

    def test_prefixes_choose_corners(self) -> None:
        self.assert_figures(run(BIN / "shunt_corners", "pairs", "c/select"), ["pairs/1", "pairs/2", "c/select"])

    def test_an_unknown_name_is_refused(self) -> None:
        for program in ("shunt_bench", "shunt_corners"):
            result = run(BIN / program, "nonsense")
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn("usage:", result.stderr)

    def test_the_rust_peer_has_the_same_sizes(self) -> None:
        def sizes(path: str, pattern: str) -> dict[str, list[str]]:
            found = re.findall(pattern, re.sub("['_](?=\\d{3})", "", (ROOT / "bench" / path).read_text()))
            return {name.lower(): re.findall(r"\d+", fields) for name, fields in found}

        ours = sizes("workloads.hpp", r"constexpr \w+ (\w+)\{(.*)\};")
        theirs = sizes("peers/crossbeam/src/main.rs", r"const (\w+): (?:Ring|Stream) = \w+ \{([^}]*)\}")
        self.assertEqual(len(theirs), 6)
        for name, numbers in theirs.items():
            self.assertEqual(numbers, ours[name][-len(numbers) :], name)


class Comparison(unittest.TestCase):
    """Stand-in programs print known figures, one after another, and log the order in which they ran."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.fake("shunt_bench", "fan_in chain_batch spawn", "10.0 30.0 20.0")
        self.fake("peer_mutex", "fan_in chain_spsc", "50.0 60.0 2000.0")
        self.fake("peer_crossbeam", "fan_in", "5.0 15.0 10.0")

    def fake(self, name: str, workloads: str, figures: str) -> None:
        (self.folder / name).write_text(f"""#!/bin/sh
            [ $# = 1 ] || {{ printf '%s\\n' {workloads}; exit; }}
            cd "$(dirname "$0")" && echo "{name} $1" >>log
            echo "$1 $(echo {figures} | cut -d' ' -f"$(grep -c "{name} $1" log)") ns/op"
            """)
        (self.folder / name).chmod(0o755)

    def bench(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return run(ROOT / "scripts/bench", "--bin", self.folder, "--runs", "3", *arguments)

    def test_table_and_chart(self) -> None:
        result = self.bench("--svg", self.folder / "chart.svg")
        lines = result.stdout.replace("\N{MULTIPLICATION SIGN}", "x").splitlines()
        self.assertEqual(lines[0], "| workload | unit | Shunt | crossbeam-channel | mutex |")
        self.assertEqual(
            lines[2:5],
            [
                "| `fan_in` | ns/op | 20.0 ±50% | 10.0 ±50% (**0.50x**) | 60.0 ±1625% (5.0x) |",
                "| `chain_batch` | ns/op | 20.0 ±50% |  | 60.0† ±1625% (5.0x) |",
                "| `spawn` | ns/op | 20.0 ±50% |  |  |",
            ],
        )
        self.assertRegex(lines[-1], r"^Hardware: .+ Idle CPU: .+")
        self.assertIn("SObjectizer is not installed", result.stderr)

        chart = ElementTree.parse(self.folder / "chart.svg")
        values = [part for part in chart.iter() if part.get("class") == "value"]
        labels = [(part.text or "").replace("\N{MULTIPLICATION SIGN}", "x") for part in values]
        self.assertEqual(labels, ["0.50x", "5.0x", "5.0x†"])
        self.assertLess(float(values[0].attrib["x"]), float(values[1].attrib["x"]))

    def test_runs_are_interleaved_and_can_be_chosen(self) -> None:
        self.assertEqual(self.bench("fan_in", "--peer", "mutex").returncode, 0)
        ours, theirs = "shunt_bench fan_in", "peer_mutex fan_in"
        self.assertEqual((self.folder / "log").read_text().splitlines(), [ours, theirs, theirs, ours, ours, theirs])

    def test_mistakes_are_named(self) -> None:
        self.fake("peer_mutex", "fan_in", "soon")
        for arguments, cause in [
            (["nonsense"], "no workload is named 'nonsense'"),
            (["--runs", "0"], "at least 1"),
            (["--peer", "moodycamel"], "peer_moodycamel"),
            (["--svg", str(self.folder / "missing/chart.svg")], "no folder"),
            (["spawn", "--svg", str(self.folder / "chart.svg")], "needs a peer"),
            (["fan_in"], "no figure for fan_in"),
        ]:
            with self.subTest(cause):
                result = self.bench(*arguments)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(cause, result.stderr)
                self.assertNotIn("Traceback", result.stderr)
