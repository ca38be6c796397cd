"""The measures. Each section gives rows whose figures all come from one run of this script."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import TypedDict

from . import projects, tokens
from .arena import HARNESSES, MERGES, PATIENCE_SECONDS, Arena, Ran, output
from .model import Brain, Call, Request

STEPS = 30
ROUNDS = 3


class Row(TypedDict):
    """Figures of which less is better. The first is foxden's, and the others are what it is held against."""

    measure: str
    unit: str
    figures: dict[str, float]


def row(measure: str, unit: str, figures: dict[str, float]) -> Row:
    return Row(measure=measure, unit=unit, figures={name: round(it, 2) for name, it in figures.items()})


def small(arena: Arena) -> Path:
    return projects.commit(arena.folder(projects.CALC))


def script(*commands: str) -> Brain:
    return lambda request: request.shell(commands[request.step]) if request.step < len(commands) else None


def notes(count: int, name: str = "note") -> list[str]:
    """Commands that write a file and read it back, in turn."""
    return [f"cat {name}{n - 1}.txt" if n % 2 else f"echo {n} > {name}{n}.txt" for n in range(count)]


def team(tasks: list[str], writer: Brain, in_turn: bool = False) -> Brain:
    def brain(request: Request) -> Call | None:
        if request.role == "architect":
            after = [tasks[:n] if in_turn else [] for n in range(len(tasks))]
            plan = [
                {"id": it, "role": "coder", "goal": f"Be {it}.", "files": [f"{it}_*"], "depends_on": needs}
                for it, needs in zip(tasks, after, strict=True)
            ]
            return Call("plan_submit", {"tasks": plan})
        return writer(request) if request.role == "coder" else Call("vote", {"approve": True, "reason": "Fine."})

    return brain


def gaps(ran: Ran, task: str = "main") -> list[float]:
    """The milliseconds that each of a writer's calls took, from one request to the next."""
    times = [request.at for request in ran.requests if request.task == task and request.role == "coder"]
    return [(later - earlier) * 1000 for earlier, later in itertools.pairwise(times)]


def timed(arena: Arena, root: Path, *command: str | Path, home: Path | None = None) -> float:
    env, began = {**os.environ, "HOME": str(home or arena.scratch)}, time.monotonic()
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return (time.monotonic() - began) * 1000


def start(arena: Arena) -> Iterator[Row]:
    root, runs = small(arena), dict[str, list[Ran]]()
    for name in HARNESSES:
        # The first run, which sets up the harness's home and fills the page cache, does not count.
        home = arena.folder()
        arena.run(name, root, script(), home=home)
        runs[name] = [arena.run(name, root, None, home=home) for _ in range(ROUNDS)]
    measures: list[tuple[str, str, Callable[[Ran], float]]] = [
        ("First request", "tokens", lambda ran: tokens.count(ran.requests[0].text, MERGES)),
        ("Time to first request", "ms", lambda ran: ran.first_request * 1000),
        ("CPU to first request", "ms", lambda ran: ran.cpu * 1000),
    ]
    for measure, unit, of in measures:
        yield row(measure, unit, {name: median(map(of, ran)) for name, ran in runs.items()})


def steps(arena: Arena) -> Iterator[Row]:
    runs = {}
    for name in HARNESSES:
        root, home = small(arena), arena.folder()
        arena.run(name, root, script(), home=home)
        runs[name] = arena.run(name, root, script(*notes(STEPS)), home=home)
        if len(list(root.glob("note*"))) != STEPS // 2:
            sys.exit(f"{name} did not run its commands")
    yield row(f"CPU for {STEPS} steps", "ms", {name: ran.cpu * 1000 for name, ran in runs.items()})
    yield row("Peak memory, one agent", "MiB", {name: ran.peak_mib for name, ran in runs.items()})
    for agents in (16, 64):
        everyone = threading.Barrier(agents, timeout=PATIENCE_SECONDS)

        def writer(request: Request, everyone: threading.Barrier = everyone) -> Call | None:
            everyone.wait()
            return script(*notes(4, f"{request.task}_"))(request)

        ran = arena.run(f"foxden multi-chat -n {agents}", small(arena), team([f"t{n}" for n in range(agents)], writer))
        yield row(f"Peak memory, {agents} agents", "MiB", {"foxden": ran.peak_mib, "one pi": runs["pi"].peak_mib})


def writers(arena: Arena) -> Iterator[Row]:
    """Two writers read a file, and once both have, each replaces it with what it read and one line changed."""
    lines, names, lost = [f"line {n}" for n in range(20)], {"first_writer": 0, "second_writer": 19}, {}
    for harness in HARNESSES:
        root, both = (
            arena.folder({"shared.txt": "\n".join([*lines, ""])}),
            threading.Barrier(2, timeout=PATIENCE_SECONDS),
        )

        def writer(request: Request, both: threading.Barrier = both) -> Call | None:
            name = request.task or next(name for name in names if name in request.text)
            mine = " ".join(f"'{name if n == names[name] else line}'" for n, line in enumerate(lines))
            if request.step == 1:
                both.wait()
            return script("cat shared.txt", f"printf '%s\\n' {mine} > shared.txt")(request)

        if harness == "foxden":
            arena.run("foxden multi-chat", projects.commit(root), team(list(names), writer))
        else:
            arena.run(harness, projects.commit(root), writer, tasks=tuple(f"Be {name}." for name in names))
        lost[harness] = float(sum(name not in (root / "shared.txt").read_text() for name in names))
    yield row("Two writers on one file", "changes lost", lost)


def warm(arena: Arena) -> Iterator[Row]:
    for language, project in projects.BUILT.items():
        root, home = arena.folder(project.files), arena.folder()
        timed(arena, root, "bash", "-ec", f"{project.build}; {project.check}", home=home)
        step, tasks = f"{project.edit} && {project.check}", [f"t{n}" for n in range(ROUNDS)]
        own = median(timed(arena, root, "bash", "-c", step, home=home) for _ in range(ROUNDS))
        # The first command has the worktree made, so that the second is the check alone.
        brain = team(tasks, script("touch .made", f"{step} && echo PASSED$((1 + 1))"), in_turn=True)
        ran = arena.run("foxden --check true multi-chat", projects.commit(root), brain, home=home)
        firsts = [gaps(ran, task)[1] for task in tasks]
        if sum("PASSED2" in request.text for request in ran.requests) < ROUNDS:
            sys.exit(f"the {language} check failed in a worktree")
        yield row(f"First check in a worktree, {language}", "ms", {"foxden": median(firsts), "incremental": own})


def large(arena: Arena) -> Iterator[Row]:
    root, size = projects.large(), f"{projects.LARGE_FILES:,} files"
    status = {"`git status`": median(timed(arena, root, "git", "status") for _ in range(ROUNDS))}
    for command in ("run", "multi-chat"):
        first = median(arena.run(f"foxden {command}", root, None).first_request for _ in range(ROUNDS))
        yield row(f"{size}: first request of `{command}`", "ms", {"foxden": first * 1000} | status)
    home, writes = arena.folder(), script(*notes(STEPS)[::2])
    here, there = gaps(arena.run("foxden", root, writes, home=home)), gaps(arena.run("foxden", small(arena), writes))
    yield row(f"{size}: first step that writes", "ms", {"foxden": here[0]} | status)
    yield row(f"{size}: later steps that write", "ms", {"foxden": median(here), "in one file": median(there)})
    brain = team(["new", "reused"], lambda request: script(f"touch {request.task}_file")(request), in_turn=True)
    ran, copy = arena.run("foxden multi-chat", projects.large(), brain, home=home), arena.folder()
    checkout = {"`git clone`": timed(arena, copy, "git", "clone", "-q", "--shared", root, ".")}
    shutil.rmtree(copy)
    for task in ("new", "reused"):
        yield row(f"{size}: a {task} worktree", "ms", {"foxden": gaps(ran, task)[0]} | checkout)
    with contextlib.suppress(subprocess.CalledProcessError):
        output("git", "branch", "-qD", *output("git", "branch", "--list", "foxden/*", cwd=root).split(), cwd=root)


SECTIONS: dict[str, Callable[[Arena], Iterator[Row]]] = {it.__name__: it for it in (start, steps, writers, warm, large)}
