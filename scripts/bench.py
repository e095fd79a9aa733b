"""Runs Shunt's workloads and the peers' in turn, and prints Markdown tables of medians, spread and ratios.

The peers are crossbeam-channel, a mutex with condition variables, and, where CMake finds them, moodycamel's queue,
SObjectizer and Asio. Set CMAKE_PREFIX_PATH for one that is installed in an unusual place.
"""

import argparse
import math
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
PEERS = {
    "sobjectizer": "SObjectizer",
    "crossbeam": "crossbeam-channel",
    "moodycamel": "moodycamel",
    "mutex": "mutex",
    "asio": "Asio",
}
# The suite that a peer is sure to have, if that is not the primitives.
MAIN_SUITES = {"asio": "coroutines"}
# A peer with no batch calls moves the same messages one at a time.
STAND_INS = {"chain_batch": "chain_spsc"}
STAND_IN_MARK = "\N{DAGGER}"
TIMEOUT_SECONDS = 300
# Unless --runs says otherwise, a row is repeated until it has taken this long, within these bounds.
ROW_SECONDS, MIN_RUNS, MAX_RUNS = 3, 3, 9
# Each table has one of Shunt's programs, and the peers' programs whose names end in this way.
SUITES = {
    "primitives": ("shunt_bench", ""),
    "coroutines": ("shunt_coroutines", "_coroutines"),
    "programs": ("shunt_programs", "_programs"),
}
# Workloads that are held against another of Shunt's own, which differs in one option.
BASELINES = {"lanes": "plain_pool", "thread_safe_handlers": "plain_pool", "evicting_limit": "plain_limit"}
WITHOUT = "without the option"


class BenchError(Exception):
    """A program is missing or failed, or was asked for something that it does not have."""


@dataclass(frozen=True)
class Program:
    label: str
    path: Path
    workloads: list[str]

    def counterpart(self, workload: str) -> str | None:
        names = [BASELINES.get(workload)] if self.label == WITHOUT else [workload, STAND_INS.get(workload)]
        return next((name for name in names if name in self.workloads), None)


@dataclass(frozen=True)
class Table:
    name: str
    workloads: list[str]
    programs: list[Program]  # Shunt's comes first.


@dataclass
class Row:
    workload: str
    unit: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)
    stand_ins: set[str] = field(default_factory=set)

    def ratios(self, peer: str) -> list[float]:
        """Each run is held against its neighbour in time, so that a drifting machine cancels out."""
        return [theirs / ours for ours, theirs in zip(self.samples[SHUNT], self.samples[peer], strict=True)]

    def bar(self, peer: str) -> bench_chart.Bar:
        ratios = self.ratios(peer)
        return bench_chart.Bar(peer, statistics.median(ratios), times(ratios) + self.mark(peer))

    def mark(self, label: str) -> str:
        return STAND_IN_MARK if label in self.stand_ins else ""


def output_of(path: Path, *arguments: str) -> str:
    try:
        command = [str(path), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchError(error) from error


def find_programs(folder: Path, suite: str, peers: list[str] | None) -> list[Program]:
    own, ending = SUITES[suite]
    paths = {SHUNT: folder / own}
    for peer in PEERS if peers is None else peers:
        path = folder / f"peer_{peer}{ending}"
        is_expected = suite == MAIN_SUITES.get(peer, "primitives")
        if path.exists() or (peers and is_expected):
            paths[PEERS[peer]] = path
        elif is_expected:
            print(f"{PEERS[peer]} is not installed", file=sys.stderr)
    return [Program(label, path, output_of(path).split()) for label, path in paths.items()]


def plan_tables(options: argparse.Namespace) -> list[Table]:
    tables = []
    for suite in SUITES:
        if suite == "coroutines" and not (options.bin / SUITES[suite][0]).exists():
            print("The compiler has no C++20, so coroutines are left out", file=sys.stderr)
            continue
        programs = find_programs(options.bin, suite, options.peer)
        paired = {*BASELINES, *BASELINES.values()}
        tables.append(Table(suite, [name for name in programs[0].workloads if name not in paired], programs))
    own = tables[-1].programs[0]
    with_options = [name for name in own.workloads if name in BASELINES]
    tables.append(Table("options", with_options, [own, Program(WITHOUT, own.path, own.workloads)]))

    known = [name for table in tables for name in table.workloads]
    if unknown := [name for name in options.names if name not in known]:
        raise BenchError(f"no workload is named {unknown[0]!r}; there are {', '.join(known)}")
    chosen = []
    for table in tables:
        if workloads := [name for name in table.workloads if name in (options.names or known)]:
            programs = [program for program in table.programs if any(map(program.counterpart, workloads))]
            chosen.append(Table(table.name, workloads, programs))
    return chosen


def sample(program: Program, workload: str) -> tuple[float, str]:
    output = output_of(program.path, workload)
    match = re.fullmatch(rf"{re.escape(workload)} (\d+\.\d+) (\S+)\n", output)
    if not match or float(match[1]) == 0:
        raise BenchError(f"{program.path} printed {output!r}, which is no figure for {workload}")
    return float(match[1]), match[2]


def measure(workload: str, programs: list[Program], runs: int | None) -> Row:
    print(workload, file=sys.stderr)
    entrants = [(program, name) for program in programs if (name := program.counterpart(workload))]
    row = Row(workload, stand_ins={program.label for program, name in entrants if name == STAND_INS.get(workload)})
    enough = time.monotonic() + ROW_SECONDS
    for done in range(runs or MAX_RUNS):
        # An odd number of runs has one that is the median.
        if runs is None and done >= MIN_RUNS and done % 2 == 1 and time.monotonic() > enough:
            break
        for program, name in entrants:
            value, row.unit = sample(program, name)
            row.samples.setdefault(program.label, []).append(value)
        entrants.append(entrants.pop(0))  # Nobody always goes first.
    return row


def half_range(samples: list[float]) -> float:
    return (max(samples) - min(samples)) / 2


def rounded(samples: list[float], most_digits: int = 3) -> str:
    """The median, up to the first digit that the spread makes uncertain. A lone sample gets two digits."""
    median = statistics.median(samples)
    first = math.floor(math.log10(median))
    last = first - (most_digits if len(samples) > 1 else 2) + 1
    if half_range(samples) > 0:
        last = min(max(last, math.floor(math.log10(half_range(samples)))), first)
    return f"{round(median, -last):,.{max(-last, 0)}f}"


def times(ratios: list[float]) -> str:
    """A loss is rounded down where it would otherwise read as a draw."""
    text = rounded(ratios, most_digits=2)
    if statistics.median(ratios) < 1 <= float(text.replace(",", "")):
        text = "0.99" if text == "1.00" else "0.9"
    return text + "\N{MULTIPLICATION SIGN}"


def cell(row: Row, label: str) -> str:
    if label not in row.samples:
        return ""
    samples = row.samples[label]
    text = rounded(samples) + row.mark(label)
    if half_range(samples) > statistics.median(samples):
        # The runs fall into modes, and a percentage would say nothing.
        text += f" [{rounded([min(samples)])} to {rounded([max(samples)])}]"
    elif len(samples) > 1:
        text += f" \N{PLUS-MINUS SIGN}{half_range(samples) / statistics.median(samples):.0%}"
    if label in (SHUNT, WITHOUT):
        return text
    emphasis = "**" if statistics.median(row.ratios(label)) < 1 else ""
    return f"{text} ({emphasis}{times(row.ratios(label))}{emphasis})"


def markdown(table: Table, rows: list[Row]) -> str:
    labels = [program.label for program in table.programs]
    lines = [["workload", "unit", *labels]]
    lines += [[f"`{row.workload}`", row.unit, *(cell(row, label) for label in labels)] for row in rows]
    if WITHOUT in labels:
        costs = ["cost", *(times([1 / ratio for ratio in row.ratios(WITHOUT)]) for row in rows)]
        lines = [[*line, cost] for line, cost in zip(lines, costs, strict=True)]
    lines.insert(1, ["---", "---", *("--:" for _ in lines[0][2:])])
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


def peers_in(row: Row) -> list[str]:
    return [label for label in PEERS.values() if label in row.samples]


def legend(rows: list[Row]) -> str:
    counts = sorted({len(row.samples[SHUNT]) for row in rows})
    runs = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    spread = "with half their range, or its ends if it is very wide"
    method = f"the median of {runs} interleaved runs, {spread}" if runs != 1 else "from one run"
    lines = [
        f"Lower is better. Each figure is {method}.",
        "In parentheses is the median ratio of the peer's figure to Shunt's, in bold where Shunt loses.",
    ]
    if any(row.stand_ins for row in rows):
        lines.append(f"{STAND_IN_MARK} One message at a time: the peer has no batch calls.")
    return "\n".join(lines)


def losses(rows: list[Row]) -> str:
    bars = [(row.workload, row.bar(peer)) for row in rows for peer in peers_in(row)]
    lost = [f"`{workload}` to {bar.peer} ({bar.label})" for workload, bar in bars if bar.ratio < 1]
    return f"Shunt lost {len(lost)} of {len(bars)} comparisons{': ' if lost else ''}{', '.join(lost)}."


def replace_section(page: str, name: str, content: str) -> str:
    opening, closing = f"<!-- scripts/bench: {name} -->", "<!-- end -->"
    before, _, rest = page.partition(opening)
    if closing not in rest:
        raise BenchError(f"the page has no {opening} with a {closing} after it")
    return f"{before}{opening}\n\n{content}\n\n{rest[rest.index(closing) :]}"


def compare(options: argparse.Namespace) -> None:
    tables = plan_tables(options)
    peers = [peer for peer in PEERS.values() if any(peer == one.label for table in tables for one in table.programs)]
    if options.svg and not peers:
        raise BenchError("a chart needs a peer that has one of these workloads")
    if options.write:  # Before minutes of measuring are lost to it.
        for name in ["summary", *(table.name for table in tables)]:
            replace_section(options.write.read_text(encoding="utf-8"), name, "")

    idle_before = idle_share()
    sections, every_row = {}, []
    for table in tables:
        rows = [measure(workload, table.programs, options.runs) for workload in table.workloads]
        sections[table.name] = markdown(table, rows)
        every_row += rows
    machine = f"Hardware: {hardware()}. Idle CPU: {idle_before} before, {idle_share()} after."
    sections["summary"] = f"{losses(every_row)}\n\n{legend(every_row)}\n{machine}"
    print(*sections.values(), sep="\n\n")

    if options.write:
        page = options.write.read_text(encoding="utf-8")
        for name, content in sections.items():
            page = replace_section(page, name, content)
        options.write.write_text(page, encoding="utf-8")
    if options.svg:
        bars = {row.workload: [row.bar(peer) for peer in peers_in(row)] for row in every_row}
        options.svg.write_text(bench_chart.draw(bars, peers), encoding="utf-8")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="which to run (all)")
    parser.add_argument("--runs", type=int, metavar="N", help=f"how often to run each ({MIN_RUNS} to {MAX_RUNS})")
    parser.add_argument("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write a chart of the ratios")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="also replace the marked tables of this page")
    parser.add_argument("--corners", action="store_true", help="run shunt_corners instead; the names are prefixes")
    parser.add_argument(
        "--bin", type=Path, default=Path(), metavar="FOLDER", help="build nothing: run the programs there"
    )
    options = parser.parse_intermixed_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.svg and not options.svg.parent.is_dir():
        parser.error(f"--svg: there is no folder {options.svg.parent}")
    if options.corners and (options.svg or options.peer or options.write):
        parser.error("--corners has no peers, no chart and no tables")
    if options.write and options.names:
        parser.error("--write takes every workload, so that a page holds the figures of one run")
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
