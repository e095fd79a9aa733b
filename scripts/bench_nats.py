"""Times Shunt beside the raw NATS clients, through one server on loopback. The runs take turns."""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import nats_server

COUNTS = {
    "stream": 300_000,
    "stream_bare": 400_000,
    "stream_packed": 1_000_000,
    "stream_codec": 300_000,
    "request": 2_000,
    "request_bare": 2_000,
}
ONLY_SHUNT = {"stream_packed", "stream_codec"}
PROGRAMS = {"Shunt": "bench_nats", "async-nats": "peer_async_nats", "C client": "peer_nats_c"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-nats", description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=COUNTS, default=list(COUNTS), metavar="WORKLOAD")
    options = parser.parse_args()
    if not nats_server.find():
        sys.exit(nats_server.HOW_TO_GET)
    programs = {name: options.bin / file for name, file in PROGRAMS.items() if (options.bin / file).exists()}
    times = defaultdict(list)
    with nats_server.Server() as server:
        for workload in options.only * options.rounds:
            for name, program in programs.items():
                if workload not in ONLY_SHUNT or name == "Shunt":
                    command = [str(program), server.url, workload, str(COUNTS[workload])]
                    times[workload, name].append(int(subprocess.check_output(command, timeout=60)))
    print(f"| median ns (range) | {' | '.join(programs)} |\n|---|{'---|' * len(programs)}")
    for workload in options.only:
        runs = (times[workload, name] for name in programs)
        cells = (f"{statistics.median(run):,.0f} ({min(run):,} to {max(run):,})" if run else "" for run in runs)
        print(f"| {workload} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
