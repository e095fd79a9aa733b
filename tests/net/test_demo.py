"""The device simulation in several processes, and with its live pages."""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any

from programs import BIN, WATCHDOG, NetTest, read_line, run

WITH_SERVER = [sys.executable, "-B", str(Path(__file__).resolve().parents[2] / "scripts/demo_nodes.py")]
# No device is created anew within a test, so the counts of inits are exact.
QUICK = ["-d", "5", "-t", "4", "-i", "1", "-o", "1", "-m", "20", "-M", "20", "-I", "1000000", "--json", "-"]


def form_of(value: Any) -> Any:
    return {key: form_of(member) for key, member in value.items()} if isinstance(value, dict) else None


class DemoTest(NetTest):
    def test_three_nodes_give_the_usual_json_with_their_totals(self) -> None:
        command = [*WITH_SERVER, str(BIN / "device_sim"), *QUICK, "--nodes", "3", "--duration", "2"]
        runs = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=WATCHDOG))["runs"]
        alone = json.loads(run("device_sim", *QUICK, "--duration", "0.1").stdout)["runs"]
        self.assertEqual(list(map(form_of, runs)), list(map(form_of, alone)))
        for result in runs:
            counts = [result["init"]["count"], result["devices_created"], result["devices_destroyed"]]
            self.assertEqual(counts, [15, 15, 15])
            self.assertIsNotNone(result["all_up_ms"])
        self.assertEqual(runs[0]["peak_threads"], 12)

    def test_a_missing_or_dead_server_is_named(self) -> None:
        self.assertIn("--nodes needs --nats", run("device_sim", "--nodes", "2").stderr)
        server = self.server()
        server.kill()
        done = run("device_sim", "--nodes", "2", "--nats", server.url)
        self.assertEqual(done.returncode, 1)
        self.assertIn(f"cannot connect to 127.0.0.1:{server.port}", done.stderr)

    def test_live_pages(self) -> None:
        line = read_line(self.start("device_sim", "--live", "--dispatcher", "lanes"))
        [url] = re.findall(r"http://127\.0\.0\.1:\d+/", line)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}metrics") as response:
            self.assertIn('kind="lane"', response.read().decode())
