"""Measures foxden beside its peers, prints the table, and rewrites it and the chart in docs/.

Needs Linux with user namespaces, Python 3.11, git, cargo, and Node 22 or micromamba.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

from . import report
from .arena import CACHE, Arena, seal
from .commands import commands
from .sections import SECTIONS, Row

ROOT = Path(__file__).resolve().parents[2]
RESULTS = Path(__file__).with_name("results.json")
PAGE = ROOT / "docs/performance.md"


def publish(fresh: dict[str, list[Row]]) -> str:
    """Replaces these sections' rows in the results, the page and the chart, and gives the whole table."""
    known: dict[str, list[Row]] = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | fresh
    RESULTS.write_text(json.dumps(known, indent=1) + "\n")
    rows = [row for name in SECTIONS for row in known.get(name, [])]
    table = report.table(rows)
    PAGE.write_text(re.sub(r"(?m)^\| Measure \| foxden \| Against .*(\n\|.*)*", table, PAGE.read_text(), count=1))
    PAGE.with_name("harness.svg").write_text(report.chart(rows))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benches.harness", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; else all")
    parser.add_argument("--foxden", type=Path, default=ROOT / "target/release/foxden", help="the program to measure")
    parser.add_argument("--commands", type=Path, metavar="DIR", help="only time each command, on a copy of DIR")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if not args.foxden.is_file():
        parser.error(f"{args.foxden} is missing; run `cargo build --release`")
    seal()
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        arena, fresh = Arena(args.foxden.resolve(), Path(scratch)), {}
        if args.commands:
            for command, milliseconds in commands(arena, args.commands):
                print(f"| `{command}` | {milliseconds:,.0f} |", flush=True)
            return
        for name in args.sections or SECTIONS:
            began = time.monotonic()
            fresh[name] = list(SECTIONS[name](arena))
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
            table = publish(fresh)
        print(table)


main()
