"""The benchmark's figures, as Markdown tables and as an SVG chart."""

import math
from collections.abc import Callable, Iterator
from html import escape
from typing import NamedTuple

from runtimes import BASELINE, RUNTIMES

TIMES = "\N{MULTIPLICATION SIGN}"
COLOURS = dict(
    zip(
        [r for r in RUNTIMES if r != BASELINE],
        ["#a8adb5", "#4f86c6", "#6fb3a0", "#f2b05e", "#d1461f"],
    )
)
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 160, 710, 76, 13, 14  # pixels


class Figures(NamedTuple):
    seconds: float  # of a warm call
    speed: float  # the baseline's time over this runtime's
    slowest_call: float
    peak_memory: int
    agrees: bool


Row = dict[str, Figures]  # by runtime


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{rounded(seconds * scale)} {unit}"


def warm_call(runtime: str, figures: Figures) -> str:
    if not figures.agrees:
        return "**wrong result**"
    ratio = "" if runtime == BASELINE else f" ({rounded(figures.speed)}{TIMES})"
    return duration(figures.seconds) + ratio


def table(rows: dict[str, Row], cell: Callable[[str, Figures], str]) -> str:
    lines = [["Workload", *RUNTIMES], ["---", *["--:"] * len(RUNTIMES)]]
    for name, row in rows.items():
        lines.append([name, *(cell(r, row[r]) if r in row else "" for r in RUNTIMES)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(rows: dict[str, Row]) -> str:
    cells: dict[str, Callable[[str, Figures], str]] = {
        f"The time of a warm call, and the speed over {BASELINE}": warm_call,
        "The peak memory of the process": lambda _, figures: f"{figures.peak_memory >> 20} MB",
        "The slowest of the first calls": lambda _, figures: duration(figures.slowest_call),
    }
    return "\n\n".join(f"{title}:\n\n{table(rows, cell)}" for title, cell in cells.items())


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def legend() -> Iterator[str]:
    for place, (runtime, colour) in enumerate(COLOURS.items()):
        x = 16 + place * 148
        yield box(x, 42, 12, 12, colour)
        yield text(x + 18, 52, runtime)


def chart(rows: dict[str, Row], setting: str) -> str:
    """Bars on a logarithmic axis that start at the baseline, so that a loss points left."""
    powers = [math.log2(figures.speed) for row in rows.values() for figures in row.values()]
    low, high = math.floor(min(powers) - 0.1), math.ceil(max(powers) + 0.1)

    def x_of(speed: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(speed) - low) / (high - low)

    bars, y = [], TOP
    for name, row in rows.items():
        speeds = {runtime: row[runtime].speed for runtime in COLOURS if runtime in row}
        bars.append(text(LEFT - 12, y + len(speeds) * BAR / 2 + 4, name, "end", 13))
        for runtime, speed in speeds.items():
            start, end = sorted((x_of(1), x_of(speed)))
            bars.append(box(start, y, max(end - start, 1), BAR - 2, COLOURS[runtime]))
            bars.append(text(end + 5, y + BAR - 4, rounded(speed) + TIMES, size=10))
            y += BAR
        y += GAP

    axis = []
    for speed in (2.0**power for power in range(low, high + 1)):
        colour = "#24292f" if speed == 1 else "#e6e8eb"
        axis.append(box(x_of(speed) - 0.5, TOP - 8, 1, y - TOP + 4, colour))
        axis.append(text(x_of(speed), y + 12, f"{speed:g}{TIMES}", "middle", 11))
    title, height = f"Speed over {BASELINE}, {setting} (higher is faster)", y + 26
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" fill="#24292f">',
        f"<title>{escape(title)}</title>",
        box(0, 0, WIDTH, height, "white"),
        text(16, 26, title, size=15),
        *legend(),
        *axis,
        *bars,
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
