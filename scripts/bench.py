"""Runs Shunt's workloads and the peers' in turn, and prints a Markdown table of medians, spread and ratios.

The peers are crossbeam-channel, a mutex with condition variables, and, where CMake finds them, moodycamel's queue and
SObjectizer. Set CMAKE_PREFIX_PATH for one that is installed in an unusual place.
"""

import argparse
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import bench_chart

SHUNT = "Shunt"
PEERS = {"sobjectizer": "SObjectizer", "crossbeam": "crossbeam-channel", "moodycamel": "moodycamel", "mutex": "mutex"}
# A peer with no batch calls moves the same messages one at a time.
STAND_INS = {"chain_batch": "chain_spsc"}
STAND_IN_MARK = "\N{DAGGER}"
TIMEOUT_SECONDS = 300


class BenchError(Exception):
    """A program is missing or failed, or was asked for something that it does not have."""


@dataclass(frozen=True)
class Program:
    label: str
    path: Path
    workloads: list[str]

    def counterpart(self, workload: str) -> str | None:
        return next((name for name in (workload, STAND_INS.get(workload)) if name in self.workloads), None)


@dataclass
class Row:
    workload: str
    unit: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)
    stand_ins: set[str] = field(default_factory=set)

    def ratio(self, peer: str) -> float:
        """Each run is held against its neighbour in time, so that a drifting machine cancels out."""
        pairs = zip(self.samples[SHUNT], self.samples[peer], strict=True)
        return statistics.median(theirs / ours for ours, theirs in pairs)

    def mark(self, label: str) -> str:
        return STAND_IN_MARK if label in self.stand_ins else ""


def output_of(path: Path, *arguments: str) -> str:
    try:
        command = [str(path), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchError(error) from error


def find_programs(folder: Path, peers: list[str] | None) -> list[Program]:
    paths = {SHUNT: folder / "shunt_bench"}
    for peer, label in PEERS.items():
        path = folder / f"peer_{peer}"
        if peers is None and not path.exists():
            print(f"{label} is not installed", file=sys.stderr)
        elif peers is None or peer in peers:
            paths[label] = path
    return [Program(label, path, output_of(path).split()) for label, path in paths.items()]


def sample(program: Program, workload: str) -> tuple[float, str]:
    output = output_of(program.path, workload)
    match = re.fullmatch(rf"{re.escape(workload)} (\d+\.\d+) (\S+)\n", output)
    if not match or float(match[1]) == 0:
        raise BenchError(f"{program.path} printed {output!r}, which is no figure for {workload}")
    return float(match[1]), match[2]


def measure(workload: str, programs: list[Program], runs: int) -> Row:
    entrants = [(program, name) for program in programs if (name := program.counterpart(workload))]
    row = Row(workload, stand_ins={program.label for program, name in entrants if name != workload})
    for _ in range(runs):
        for program, name in entrants:
            value, row.unit = sample(program, name)
            row.samples.setdefault(program.label, []).append(value)
        entrants.append(entrants.pop(0))  # Nobody always goes first.
    return row


def cell(row: Row, label: str) -> str:
    if label not in row.samples:
        return ""
    samples = row.samples[label]
    median = statistics.median(samples)
    text = f"{median:,.{1 if median < 100 else 0}f}{row.mark(label)}"
    if len(samples) > 1:
        text += f" \N{PLUS-MINUS SIGN}{(max(samples) - min(samples)) / 2 / median:.0%}"
    if label == SHUNT:
        return text
    ratio = row.ratio(label)
    emphasis = "**" if ratio < 1 else ""
    return f"{text} ({emphasis}{bench_chart.times(ratio)}{emphasis})"


def table(rows: list[Row], labels: list[str]) -> str:
    lines = [["workload", "unit", *labels], ["---", "---", *("--:" for _ in labels)]]
    lines += [[f"`{row.workload}`", row.unit, *(cell(row, label) for label in labels)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)$", info.read_text() if info.exists() else "", re.MULTILINE)
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    name = model[1] if model else platform.machine()
    return f"{name}, {processors} logical processors, {platform.system()} {platform.release()}"


def idle_share() -> str:
    """How much of the machine nobody uses over half a second."""
    stat = Path("/proc/stat")
    if not stat.exists():
        return "unknown"

    def ticks() -> list[int]:
        return [int(count) for count in stat.read_text().split()[1:9]]

    before = ticks()
    time.sleep(0.5)
    spent = [now - then for now, then in zip(ticks(), before, strict=True)]
    idle, waiting_for_io = spent[3:5]
    return f"{(idle + waiting_for_io) / sum(spent):.0%}" if any(spent) else "unknown"


def legend(rows: list[Row], runs: int) -> str:
    method = f"the median of {runs} interleaved runs, with half their range" if runs > 1 else "from one run"
    lines = [
        f"Lower is better. Each figure is {method}.",
        "In brackets is the median ratio of the peer's figure to Shunt's, in bold where Shunt loses.",
    ]
    if any(row.stand_ins for row in rows):
        lines.append(f"{STAND_IN_MARK} One message at a time: the peer has no batch calls.")
    return "\n".join(lines)


def compare(options: argparse.Namespace) -> None:
    programs = find_programs(options.bin, options.peer)
    known = programs[0].workloads
    if unknown := [name for name in options.names if name not in known]:
        raise BenchError(f"no workload is named {unknown[0]!r}; there are {', '.join(known)}")
    workloads = options.names or known
    programs = [program for program in programs if any(map(program.counterpart, workloads))]
    labels = [program.label for program in programs]
    if options.svg and len(programs) == 1:
        raise BenchError("a chart needs a peer that has one of these workloads")

    idle_before = idle_share()
    rows = []
    for number, workload in enumerate(workloads, 1):
        print(f"[{number}/{len(workloads)}] {workload}", file=sys.stderr)
        rows.append(measure(workload, programs, options.runs))
    machine = f"Hardware: {hardware()}. Idle CPU: {idle_before} before, {idle_share()} after."
    print(table(rows, labels), "", legend(rows, options.runs), machine, sep="\n")

    if options.svg:
        peers = labels[1:]
        bars = {
            row.workload: [
                bench_chart.Bar(peer, row.ratio(peer), row.mark(peer)) for peer in peers if peer in row.samples
            ]
            for row in rows
        }
        options.svg.write_text(bench_chart.draw(bars, peers), encoding="utf-8")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="which to run (all)")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="how often to run each (5)")
    parser.add_argument("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write a chart of the ratios")
    parser.add_argument("--corners", action="store_true", help="run shunt_corners instead; the names are prefixes")
    parser.add_argument(
        "--bin", type=Path, default=Path(), metavar="FOLDER", help="build nothing: run the programs there"
    )
    options = parser.parse_intermixed_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.svg and not options.svg.parent.is_dir():
        parser.error(f"--svg: there is no folder {options.svg.parent}")
    if options.corners and (options.svg or options.peer):
        parser.error("--corners has no peers and no chart")
    options.bin = options.bin.resolve()
    return options


def main() -> int:
    options = parse_options()
    try:
        if options.corners:
            return subprocess.run([options.bin / "shunt_corners", *(options.names or [""])]).returncode
        compare(options)
    except (BenchError, OSError) as error:
        print(f"scripts/bench: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
