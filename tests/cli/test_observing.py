"""Other programs' parsers read the dump, the timeline and the metrics that tests/c/observing.c writes."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

NAME = 'a"b\\c\n</script>\x01é'
TOOLS = Path(__file__).resolve().parents[2] / ".tools/bin"


class Formats(unittest.TestCase):
    files: dict[str, str]

    @classmethod
    def setUpClass(cls) -> None:
        program = Path(os.environ["SHUNT_BIN"]).parent / "tests/test_observing_c"
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([program, folder], timeout=120, check=True)
            cls.files = {file.name: file.read_text(encoding="utf-8") for file in Path(folder).iterdir()}

    def test_the_dump_as_text_has_a_line_for_each_thing(self) -> None:
        self.assertEqual(len(self.files["dump.txt"].splitlines()), 3)

    def test_the_dump_as_json_keeps_names(self) -> None:
        dump = json.loads(self.files["dump.json"])
        self.assertEqual((dump["agent_count"], dump["cycles"], dump["mchains"]), (1, [], []))
        [agent] = dump["agents"]
        [call] = agent["running"]
        wait = call["waits_for"]
        self.assertEqual({agent["name"], agent["coop"], agent["state"], call["type"], wait["target"]["name"]}, {NAME})
        self.assertEqual((call["callback"], wait["what"], wait["target"]["kind"]), ("handler", "message", "mchain"))

    def test_the_timeline_keeps_names_and_its_arrows_join_slices(self) -> None:
        events = json.loads(self.files["timeline.json"])["traceEvents"]
        slices = {(event["tid"], event["ts"]): event for event in events if event["ph"] == "X"}
        arrows: dict[int, list[str]] = {}
        for event in events:
            if event["ph"] in ("s", "f"):
                arrows.setdefault(event["id"], []).append(slices[event["tid"], event["ts"]]["name"])
        self.assertIn([f"send {NAME}", f"{NAME}: {NAME}"], arrows.values())
        [handler] = [event for event in slices.values() if event["cat"] == "handler"]
        self.assertTrue(9_000 < handler["dur"] < 120e6, "it ran until the hook's threshold of 10 ms")

    def test_promtool_accepts_the_metrics(self) -> None:
        promtool = shutil.which("promtool") or shutil.which("promtool", path=TOOLS)
        if promtool is None:
            give_up = self.fail if os.environ.get("SHUNT_NO_SKIP") else self.skipTest
            give_up("promtool is not installed; it comes with Prometheus")
        text = self.files["metrics.txt"]
        self.assertIn('shunt_run_seconds_count{kind="agent"', text)
        subprocess.run([str(promtool), "check", "metrics"], input=text.encode(), timeout=120, check=True)
