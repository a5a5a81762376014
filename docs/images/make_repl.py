"""Record a session of the real REPL as repl.svg: python docs/images/make_repl.py"""

import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "support"))

from pseudo_terminal import Terminal

SESSION = [
    ("model(torch.tensor([0.0, 0.0, 0.1, 0.0]))", ">>>"),
    ("def rms(x: Tensor) -> Tensor:", "..."),
    ("return (x * x).mean().sqrt()", "..."),
    ("", ">>>"),
    ("rms(model.hidden.weight)", ">>>"),
    (":dis rms", ">>>"),
    (":debug rms(torch.zeros(0))", "(debug)"),
    ("nan", "(debug)"),
]
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 92, 8.4, 19, 20
COLOURS = {
    "default": "#e6e1dc",
    "red": "#ff7a59",
    "green": "#a5d6a7",
    "brown": "#ffcc66",
    "blue": "#82aaff",
    "magenta": "#d7a3f5",
    "cyan": "#7fd8d8",
    "brightblack": "#9a948e",
}


def spans(row):
    """Each run of one style is pinned to its columns, whatever font the viewer has."""
    cells = [(x, row[x]) for x in range(COLUMNS)]
    for (colour, is_bold), run in groupby(cells, lambda cell: (cell[1].fg, cell[1].bold)):
        columns, characters = zip(*run)
        padded = "".join(character.data for character in characters)
        if text := padded.strip():
            x = MARGIN + (columns[0] + padded.index(text)) * CELL_WIDTH
            style = f'fill="{COLOURS[colour]}"' + ' font-weight="bold"' * is_bold
            yield f'x="{x:.1f}" textLength="{len(text) * CELL_WIDTH:.1f}" {style}', escape(text)


def picture(screen):
    rows = screen.cursor.y + 1
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, rows * LINE_HEIGHT + 2 * MARGIN
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="14" xml:space="preserve" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">'
    )
    yield "<title>A session of the embervm REPL</title>"
    yield '<rect width="100%" height="100%" rx="8" fill="#1f1b1a"/>'
    for y in range(rows):
        for attributes, text in spans(screen.buffer[y]):
            yield f'<text y="{MARGIN + 14 + y * LINE_HEIGHT}" {attributes}>{text}</text>'
    yield "</svg>\n"


with tempfile.TemporaryDirectory() as cache:
    terminal = Terminal("repl", "examples/policy.pt", cache=cache, columns=COLUMNS)
    terminal.stream.feed(b"$ embervm repl examples/policy.pt\r\n")
    terminal.wait_for_line(">>>")
    for keys, prompt in SESSION:
        terminal.enter(keys, prompt)
    terminal.close()
Path(__file__).with_name("repl.svg").write_text("\n".join(picture(terminal.screen)), "utf-8")
