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
FIGURE = r"-?\d+\.\d+ \S+"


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

    def test_every_program_checks_out_at_other_sizes(self) -> None:
        names = run(BIN / "shunt_programs").stdout.split()
        usage = run(BIN / "shunt_programs", "--help").stderr
        self.assertEqual(len(set(names)), 20)
        for name, defaults in zip(names, re.findall(r"^  \S+ (.+)$", usage, re.MULTILINE), strict=True):
            sizes = {size: int(value) for size, value in (setting.split("=") for setting in defaults.split())}
            small = [f"{size}={3 if size == 'workers' else min(value, 11)}" for size, value in sizes.items()]
            for settings in (small, [f"{size}=1" for size in sizes]):
                with self.subTest(name, settings=settings):
                    self.assert_figures(run(BIN / "shunt_programs", name, *settings), [name])

    @unittest.skipUnless((BIN / "shunt_coroutines").exists(), "it needs a compiler with C++20")
    def test_coroutines_check_out(self) -> None:
        # The others run the same code, and need 10,000 descriptors.
        for name in ("awaited_request", "tcp_10", "tcp_10_two_threads"):
            self.assert_figures(run(BIN / "shunt_coroutines", name), [name])

    def test_a_wrong_size_is_refused(self) -> None:
        for setting in ("rank", "rank=", "rank=0", "rank=-1", "rank=3x", "depth=3"):
            result = run(BIN / "shunt_programs", "fib_tree", setting)
            self.assertEqual((result.returncode, result.stdout), (2, ""), setting)
            self.assertIn("fib_tree rank=25", result.stderr)

    def test_every_corner_checks_out(self) -> None:
        names = run(BIN / "shunt_corners").stdout.split()
        self.assertEqual(len(names), len(set(names)))
        self.assertIn("device_sim/10000", names)
        self.assert_figures(run(BIN / "shunt_corners", "--once", ""), names)

    def test_prefixes_choose_corners(self) -> None:
        self.assert_figures(run(BIN / "shunt_corners", "pairs", "c/select"), ["pairs/1", "pairs/2", "c/select"])

    def test_an_unknown_name_is_refused(self) -> None:
        for program in ("shunt_bench", "shunt_programs", "shunt_corners"):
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
        self.fake("shunt_programs", "split plain_pool lanes", "1234.5 1240.0 1210.0")
        self.fake("peer_sobjectizer_programs", "split", "1233.0 1239.0 1209.0")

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
        self.assertEqual(
            [line for line in lines if line.startswith(("| `", "| w"))],
            [
                "| workload | unit | Shunt | crossbeam-channel | mutex |",
                "| `fan_in` | ns/op | 20 ±50% | 10 ±50% (**0.50x**) | 60 [50 to 2,000] (5x) |",
                "| `chain_batch` | ns/op | 20 ±50% |  | 60† [50 to 2,000] (5x) |",
                "| `spawn` | ns/op | 20 ±50% |  |  |",
                "| workload | unit | Shunt | SObjectizer |",
                "| `split` | ns/op | 1,230 ±1% | 1,230 ±1% (**0.99x**) |",
                "| workload | unit | Shunt | without the option | cost |",
                "| `lanes` | ns/op | 1,230 ±1% | 1,230 ±1% | 1.0x |",
            ],
        )
        lost = "Shunt lost 2 of 4 comparisons: `fan_in` to crossbeam-channel (0.50x), `split` to SObjectizer (0.99x)."
        self.assertIn(lost, lines)
        self.assertRegex(lines[-1], r"^Hardware: .+ Idle CPU: .+")
        self.assertIn("SObjectizer is not installed", result.stderr)

        chart = ElementTree.parse(self.folder / "chart.svg")
        values = [part for part in chart.iter() if part.get("class") == "value"]
        labels = [(part.text or "").replace("\N{MULTIPLICATION SIGN}", "x") for part in values]
        self.assertEqual(labels, ["0.50x", "5x", "5x†", "0.99x"])
        self.assertLess(float(values[0].attrib["x"]), float(values[1].attrib["x"]))

    def test_the_manual_gets_the_tables_and_keeps_its_prose(self) -> None:
        def prose(text: str) -> str:
            return re.sub(r"<!-- scripts/bench.*?<!-- end -->", "", text, flags=re.DOTALL)

        before = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
        page = self.folder / "page.md"
        page.write_text(before, encoding="utf-8")
        printed = self.bench("--write", page).stdout
        after = page.read_text(encoding="utf-8")
        self.assertEqual(prose(after), prose(before))
        not_run = before[before.index("### Coroutines") :]
        self.assertTrue(after.endswith(not_run))
        self.assertEqual(after.removesuffix(not_run).count("| ns/op |"), 5)
        for paragraph in printed.split("\n\n"):
            self.assertIn(paragraph, after)

    def test_runs_are_interleaved_and_can_be_chosen(self) -> None:
        self.assertEqual(self.bench("fan_in", "--peer", "mutex").returncode, 0)
        ours, theirs = "shunt_bench fan_in", "peer_mutex fan_in"
        self.assertEqual((self.folder / "log").read_text().splitlines(), [ours, theirs, theirs, ours, ours, theirs])

    def test_asio_is_held_against_the_coroutines(self) -> None:
        self.fake("shunt_coroutines", "tcp_10", "10.0 10.0 10.0")
        self.assertIn("peer_asio_coroutines", self.bench("tcp_10", "--peer", "asio").stderr)
        self.fake("peer_asio_coroutines", "tcp_10", "20.0 20.0 20.0")
        printed = self.bench("tcp_10", "--peer", "asio").stdout
        self.assertIn("| workload | unit | Shunt | Asio |", printed)
        self.assertIn("(2.0\N{MULTIPLICATION SIGN})", printed)

    def test_mistakes_are_named(self) -> None:
        self.fake("peer_mutex", "fan_in", "soon")
        for arguments, cause in [
            (["nonsense"], "no workload is named 'nonsense'"),
            (["--runs", "0"], "at least 1"),
            (["--peer", "moodycamel"], "peer_moodycamel"),
            (["--svg", str(self.folder / "missing/chart.svg")], "no folder"),
            (["spawn", "--svg", str(self.folder / "chart.svg")], "needs a peer"),
            (["--write", str(self.folder / "shunt_bench")], "the page has no <!-- scripts/bench: summary -->"),
            (["spawn", "--write", "page.md"], "takes every workload"),
            (["fan_in"], "no figure for fan_in"),
        ]:
            with self.subTest(cause):
                result = self.bench(*arguments)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(cause, result.stderr)
                self.assertNotIn("Traceback", result.stderr)
