"""Times grep_search beside ripgrep, and the code index, on a generated repository of 50,000 source files.

Run it as `python3 benches/search.py [PROGRAM]`, after `cargo build --release`. It needs git and rg.
"""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.arena import CACHE, write
from harness.model import Call, Request, serve
from harness.projects import LARGE_FILES, commit

ROUNDS = 15
PATTERNS = ["needle_in_haystack", r"fn \w+_needle\w*\("]
SHAPES = {
    "py": "def {0}_{1}_{2}({3}, {4}):\n    # {5} the {6}\n    if {3}:\n        return {7}_{8}({4})\n    return {3}\n\n",
    "rs": "/// {5} the {6}\npub fn {0}_{1}_{2}({3}: u32, {4}: u32) -> u32 {{\n    {7}_{8}({4}) + {3}\n}}\n\n",
    "ts": "// {5} the {6}\nexport function {0}_{1}_{2}({3}: number, {4}: number) {{\n  return {7}_{8}({4});\n}}\n\n",
}
WORDS = ["".join(parts) for parts in itertools.product(*["bdfgklmnprtvz", "aiou"] * 2, "bkmprtx")]
QUERIES = {
    "`symbol_search`, one match": Call("symbol_search", {"name": "needle_in_haystack"}),
    "`symbol_search`, the commonest word": Call("symbol_search", {"name": WORDS[0]}),
    "`bm25_search`, rare and common words": Call("bm25_search", {"query": f"return {WORDS[30]} {WORDS[900]} needle"}),
    "`bm25_search`, a word in every file": Call("bm25_search", {"query": "the"}),
}


def repository() -> Path:
    """Eight functions a file, named from a vocabulary with Zipf's frequencies. It is kept between runs."""
    root, draft = CACHE / "sources", CACHE / "sources.draft"
    if not root.exists():
        shutil.rmtree(draft, ignore_errors=True)
        dice, weights = random.Random(1), list(itertools.accumulate(1 / (rank + 1) for rank in range(len(WORDS))))
        for n, (ending, shape) in zip(range(LARGE_FILES), itertools.cycle(SHAPES.items())):
            text = "".join(shape.format(*dice.choices(WORDS, cum_weights=weights, k=9)) for _ in range(8))
            write(draft, {f"p{n % 50}/m{n // 50 % 50}/f{n}.{ending}": text})
        write(draft, {"p7/m7/last.rs": "fn needle_in_haystack() {}\nfn thread_needle() {}\n"})
        commit(draft).rename(root)
    return root


def timed(*command: str) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.monotonic() - began


def in_a_run(foxden: str, calls: list[Call], beside: list[list[str]]) -> list[float]:
    """The median time of each call, from a scripted model's reply to its next request, then of each command."""
    times: list[list[float]] = [[] for _ in [*calls, *beside]]
    replied = 0.0

    def brain(request: Request) -> Call | None:
        nonlocal replied
        if request.step:
            times[(request.step - 1) % len(calls)].append(request.at - replied)
        if request.step % len(calls) == 0:
            for samples, command in zip(times[len(calls) :], beside, strict=True):
                samples.append(timed(*command))
        replied, call = time.monotonic(), calls[request.step % len(calls)]
        # An agent that repeats a call exactly is stopped.
        return Call(call.tool, call.arguments | {"n": request.step}) if request.step < ROUNDS * len(calls) else None

    with serve(brain) as model:
        timed(foxden, "--endpoint", model.url, "--plan", "run", "Look around")
    return [statistics.median(samples) for samples in times]


def main() -> None:
    foxden = str(Path(sys.argv[1] if sys.argv[1:] else "target/release/foxden").resolve())
    os.chdir(repository())

    def by_hand(call: Call) -> float:
        return timed(foxden, "tools", call.tool, json.dumps(call.arguments))

    with tempfile.TemporaryDirectory(dir=CACHE) as home:
        os.environ["FOXDEN_HOME"] = home
        print(f"The first query, which builds the index: {by_hand(next(iter(QUERIES.values()))):.1f} s")
        print(f"The index: {sum(file.stat().st_size for file in Path(home).rglob('index-*')) / 1e6:.0f} MB\n")
        print("| Call | In a run | In a new process | ripgrep |\n|---|---|---|---|")
        greps = {f"`grep_search` for `{it}`": Call("grep_search", {"pattern": it}) for it in PATTERNS}
        for title, call in (greps | QUERIES).items():
            beside = [["rg", "-n", call.arguments["pattern"]]] if title in greps else []
            live, *ripgrep = in_a_run(foxden, [call], beside)
            cells = [f"{it * 1000:.0f} ms" for it in [live, statistics.median(by_hand(call) for _ in range(7)), *ripgrep]]
            print("|", title, "|", " | ".join([*cells, ""][:3]), "|", flush=True)


main()
