"""Draws the benchmark's ratios as an SVG: a bar for each peer, which grows from 1 on a logarithmic axis."""

import math
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

TITLE = "How many times better Shunt is than each peer"
WIDTH, MARGIN, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP = 760, 20, 210, 690, 96
BAR_PITCH, ROW_GAP = 14, 10
TICKS = [step * 10.0**power for power in range(-4, 5) for step in (1, 2, 5)]

# The chart brings its own background, so it is readable even where the page and the system disagree on the theme.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .note { fill: #59636e } .value { font-size: 11px }
.sheet { fill: #fff; stroke: #d1d9e0 } .band { fill: #f3f5f8 } .tick { stroke: #d1d9e0 } .level { stroke: #1f2328 }
.peer0 { fill: #0072b2 } .peer1 { fill: #d55e00 } .peer2 { fill: #009e73 } .peer3 { fill: #8c8c99 }
.peer4 { fill: #cc79a7 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .sheet { fill: #0d1117; stroke: #3d444d } .band { fill: #161c25 }
  .tick { stroke: #3d444d } .level { stroke: #f0f6fc } .peer0 { fill: #56b4e9 } .peer1 { fill: #f08a3c }
}
"""


class Bar(NamedTuple):
    peer: str
    ratio: float
    label: str


def text(x: float, y: float, content: str, style: str = "label", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="2" class="{style}"/>'


class Axis:
    def __init__(self, ratios: list[float]) -> None:
        self.low, self.high = min(1.0, *ratios), max(2.0, *ratios)

    def x(self, ratio: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * math.log(ratio / self.low) / math.log(self.high / self.low)

    def grid(self, bottom: float) -> Iterator[str]:
        for tick in (tick for tick in TICKS if self.low <= tick <= self.high):
            style = "level" if tick == 1 else "tick"
            yield f'<path d="M{self.x(tick):.1f} {PLOT_TOP}V{bottom}" class="{style}"/>'
            yield text(self.x(tick), bottom + 16, f"{tick:g}\N{MULTIPLICATION SIGN}", "note", "middle")

    def bar(self, bar: Bar, top: float, style: str) -> Iterator[str]:
        level, end = self.x(1), self.x(bar.ratio)
        yield box(min(level, end), top + 2, max(abs(end - level), 1), BAR_PITCH - 3, style)
        offset, anchor = (-5, "end") if bar.ratio < 1 else (5, "start")
        yield text(end + offset, top + BAR_PITCH - 3, bar.label, "value", anchor)


def heading(peers: list[str], has_marks: bool) -> Iterator[str]:
    yield text(MARGIN, 32, TITLE, "title")
    note = "The peer's figure divided by Shunt's. A bar to the left is a loss."
    yield text(MARGIN, 52, note + (" \N{DAGGER} The peer has no batch calls." if has_marks else ""), "note")
    x = MARGIN
    for index, peer in enumerate(peers):
        yield box(x, 69, 12, 12, f"peer{index}")
        yield text(x + 18, 79, peer)
        x += 44 + 7 * len(peer)


def draw(workloads: dict[str, list[Bar]], peers: list[str]) -> str:
    rows = {name: bars for name, bars in workloads.items() if bars}
    every_bar = [bar for bars in rows.values() for bar in bars]
    axis = Axis([bar.ratio for bar in every_bar])
    behind, in_front = [], []
    top = PLOT_TOP
    for index, (name, bars) in enumerate(rows.items()):
        height = len(bars) * BAR_PITCH + ROW_GAP
        if index % 2 == 0:
            behind.append(box(MARGIN / 2, top, WIDTH - MARGIN, height, "band"))
        in_front.append(text(MARGIN, top + height / 2 + 4, name))
        for place, bar in enumerate(bars):
            in_front += axis.bar(bar, top + ROW_GAP / 2 + place * BAR_PITCH, f"peer{peers.index(bar.peer)}")
        top += height
    bottom = top + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom}" role="img">',
        f"<title>{TITLE}</title><style>{STYLE}</style>",
        box(0.5, 0.5, WIDTH - 1, bottom - 1, "sheet"),
        *heading(peers, any("\N{DAGGER}" in bar.label for bar in every_bar)),
        *behind,
        *axis.grid(top),
        *in_front,
        "</svg>\n",
    ]
    return "\n".join(parts)
