#!/usr/bin/env python3
"""Runs a command in a private tmux server, and saves pictures of its pane as SVG, PNG or text.

    scripts/capture.py --size 80x24 --do 'wait:Timeline' --do 'key:Enter' --do 'shot:agent.png' -- foxden demo

The steps run in order:

    wait:REGEX   until the pane shows it           sleep:SECONDS
    type:TEXT    types it                          key:NAME ...   presses keys, by tmux's names (Enter, Escape, C-c)
    size:80x24   resizes the window                shot:FILE      saves .svg, .png (needs Chromium) or .txt; - prints

A picture whose name holds "light" gets a light background, as all do with --light.
"""

import argparse
import dataclasses
import html
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path

CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 8.4, 16, 14, 12
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', monospace"
ESCAPE = re.compile(r"\x1b\[([\d;:]*)m|\x1b\][^\x1b\x07]*(?:\x1b\\|\x07)|(.)")
SWITCHES = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse", 9: "struck"}


@dataclasses.dataclass(frozen=True)
class Palette:
    """A terminal's own colours: its text, its background and the sixteen named ones."""

    ink: str
    paper: str
    named: str

    def colour(self, index: int) -> str:
        if index < 16:
            return "#" + self.named.split()[index]
        if index >= 232:
            return "#" + f"{8 + 10 * (index - 232):02x}" * 3
        levels = ((index - 16) // step % 6 for step in (36, 6, 1))
        return "#" + "".join(f"{level and 55 + 40 * level:02x}" for level in levels)


DARK = Palette(
    "#d8d8d8",
    "#1b1b1d",
    "000000 e05555 3fbf6f d7b23f 5a8fe6 c06ac0 35b0c0 d8d8d8 767676 f47070 5fdf8f f5e36b 7aaaff df8adf 5fd7e7 ffffff",
)
LIGHT = Palette(
    "#202020",
    "#ffffff",
    "000000 c01c28 1a7f37 946800 1450b8 a030a0 0a7f8f bbbbbb 666666 e03030 20a040 b08800 2a70e0 c050c0 10a0b0 ffffff",
)


@dataclasses.dataclass(frozen=True)
class Pen:
    """How a cell is drawn."""

    ink: str | None = None
    paper: str | None = None
    switches: frozenset[str] = frozenset()

    def after(self, parameters: str, palette: Palette) -> "Pen":
        """The pen after the SGR sequence with these parameters."""
        ink, paper, switches = self.ink, self.paper, set(self.switches)
        codes = (int(code.split(":")[0] or 0) for code in parameters.split(";"))
        for code in codes:
            if code == 0:
                ink, paper, switches = None, None, set()
            elif code in SWITCHES:
                switches.add(SWITCHES[code])
            elif code - 20 in SWITCHES:
                switches -= {"bold", "dim"} if code == 22 else {SWITCHES[code - 20]}
            elif code // 10 in (3, 9):
                ink = read_colour(code, codes, palette)
            elif code // 10 in (4, 10):
                paper = read_colour(code, codes, palette)
        return Pen(ink, paper, frozenset(switches))


def read_colour(code: int, rest: Iterator[int], palette: Palette) -> str | None:
    if code % 10 == 9:
        return None
    if code % 10 < 8:
        return palette.colour(code % 10 + (8 if code >= 90 else 0))
    if next(rest) == 5:
        return palette.colour(next(rest))
    return "#" + "".join(f"{part:02x}" for part in itertools.islice(rest, 3))


def width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def runs(pane: str, palette: Palette) -> Iterator[tuple[int, int, Pen, str]]:
    """The row, column, pen and text of each stretch of cells that look alike."""
    pen = Pen()
    for row, line in enumerate(pane.split("\n")):
        cells = []
        for match in ESCAPE.finditer(line):
            if match[1] is not None:
                pen = pen.after(match[1], palette)
            elif match[2]:
                cells.append((pen, match[2]))
        column = 0
        # What is not ASCII may come from another font, with other widths, so it is placed apart.
        for (look, _), group in itertools.groupby(cells, lambda cell: (cell[0], cell[1].isascii() or cell[1])):
            text = "".join(character for _, character in group)
            yield row, column, look, text
            column += width(text)


def extent(columns: int, rows: int) -> tuple[int, int]:
    return round(columns * CELL_WIDTH) + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN


def svg(pane: str, columns: int, rows: int, palette: Palette) -> str:
    styles = {
        "bold": ' font-weight="bold"',
        "dim": ' opacity=".6"',
        "italic": ' font-style="italic"',
        "underline": ' text-decoration="underline"',
        "struck": ' text-decoration="line-through"',
    }
    papers, texts = [], []
    for row, column, pen, text in runs(pane, palette):
        ink, paper = pen.ink or palette.ink, pen.paper or palette.paper
        if "reverse" in pen.switches:
            ink, paper = paper, ink
        x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
        if paper != palette.paper:
            size = f'width="{width(text) * CELL_WIDTH:.1f}" height="{CELL_HEIGHT}"'
            papers.append(f'<rect x="{x:.1f}" y="{y}" {size} fill="{paper}" shape-rendering="crispEdges"/>')
        if words := text.strip(" "):
            x += text.index(words) * CELL_WIDTH
            style = "".join(styles.get(switch, "") for switch in sorted(pen.switches))
            place = f'x="{x:.1f}" y="{y + CELL_HEIGHT - 4}" textLength="{width(words) * CELL_WIDTH:.1f}"'
            texts.append(f'<text {place} fill="{ink}"{style}>{html.escape(words, quote=False)}</text>')
    across, down = extent(columns, rows)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{across}" height="{down}" viewBox="0 0 {across} {down}" '
        f'font-family="{FONTS}" font-size="{FONT_SIZE}" xml:space="preserve">'
    )
    ground = f'<rect width="100%" height="100%" rx="8" fill="{palette.paper}"/>'
    return "\n".join([head, "<style>text{white-space:pre}</style>", ground, *papers, *texts, "</svg>\n"])


class Terminal:
    """The one pane of a tmux server that nothing else uses."""

    def __init__(self, scratch: Path, light: bool) -> None:
        self.scratch, self.light = scratch, light

    def tmux(self, *words: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self.scratch / "tmux"), *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    def start(self, command: list[str], size: str) -> None:
        columns, rows = size.split("x")
        # The pane outlives the command, so that what that leaves behind can be pictured too.
        script = f"export TERM=xterm-256color COLORTERM=truecolor; trap : INT; {shlex.join(command)}; exec sleep 3600"
        self.tmux("set", "-g", "status", "off", ";", "new-session", "-d", "-x", columns, "-y", rows, "sh", "-c", script)

    def do(self, step: str, patience: float) -> None:
        match step.split(":", 1):
            case ["wait", pattern]:
                deadline = time.monotonic() + patience
                while not re.search(pattern, pane := self.tmux("capture-pane", "-p")):
                    if time.monotonic() > deadline:
                        sys.exit(f"The pane never showed {pattern!r}:\n{pane}")
                    time.sleep(0.05)
            case ["sleep", seconds]:
                time.sleep(float(seconds))
            case ["type", text]:
                self.tmux("send-keys", "-l", "--", text)
            case ["key", names]:
                self.tmux("send-keys", *names.split())
            case ["size", size]:
                self.tmux("resize-window", "-x", size.split("x")[0], "-y", size.split("x")[1])
            case ["shot", "-"]:
                print(self.tmux("capture-pane", "-p"), end="")
            case ["shot", file]:
                self.shoot(Path(file))
            case _:
                sys.exit(f"{step!r} is not a step; see --help")

    def shoot(self, file: Path) -> None:
        if file.suffix == ".txt":
            file.write_text(self.tmux("capture-pane", "-p"), encoding="utf-8")
            return
        columns, rows = map(int, self.tmux("display", "-p", "#{pane_width} #{pane_height}").split())
        palette = LIGHT if self.light or "light" in file.name else DARK
        drawing = self.scratch / "pane.svg" if file.suffix == ".png" else file
        drawing.write_text(svg(self.tmux("capture-pane", "-peN"), columns, rows, palette), encoding="utf-8")
        if file.suffix == ".png":
            browser = shutil.which("chromium") or shutil.which("google-chrome") or sys.exit("A PNG needs Chromium")
            across, down = extent(columns, rows)
            flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars"]
            flags += ["--disable-background-networking", f"--user-data-dir={self.scratch / 'browser'}"]
            # The window's size includes bars, in whose place the picture is blank.
            flags += [f"--window-size={across},{down + 90}", f"--screenshot={file.resolve()}"]
            subprocess.run([browser, *flags, drawing.as_uri()], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", default="100x30", metavar="COLUMNSxROWS")
    parser.add_argument("--light", action="store_true", help="picture a terminal with a light background")
    parser.add_argument("--patience", type=float, default=60, metavar="SECONDS", help="how long a wait may take")
    parser.add_argument("--do", action="append", required=True, metavar="STEP")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        terminal = Terminal(Path(scratch), args.light)
        terminal.start(args.command, args.size)
        try:
            for step in args.do:
                terminal.do(step, args.patience)
        finally:
            terminal.tmux("kill-server")


if __name__ == "__main__":
    main()
