#!/usr/bin/env python3
"""Runs foxden on the small repairs in repairs/ and grades each with tests that it never saw.

The repairs are model-written and held out: tuning prompts or code against them spoils the measure.
Needs Python 3.11, git, node and cargo.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

MODES = {"swarm": ["multi-chat", "-n", "4"], "run": ["run"]}
# By a repair's prefix: the command that runs one file of tests, or for Rust all of them.
RUNNERS = {
    "py": [sys.executable, "-B", "-m", "unittest"],
    "js": ["node", "--test"],
    "rs": ["cargo", "test", "--offline", "--target-dir", "target", "--"],
}
GRADING_SECONDS = 120
GRACE_SECONDS = 10


@dataclass(frozen=True)
class Repair:
    """A tiny project with one fault."""

    name: str
    task: str
    kind: str
    files: dict[str, str]
    hidden: dict[str, str]
    reference: dict[str, str]

    def lay_out(self, root: Path) -> None:
        """Makes `root` a git repository that holds the faulty project."""
        write(root, self.files)
        settings = ["user.name=bench", "user.email=bench@example.com", "commit.gpgsign=false", "core.hooksPath="]
        git = ["git", *(word for setting in settings for word in ("-c", setting))]
        for step in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            subprocess.run([*git, *step], cwd=root, check=True)

    def visible(self) -> dict[str, str]:
        """The files of tests that the project comes with."""
        return {path: text for path, text in self.files.items() if "test" in path}

    def passes(self, root: Path, tests: dict[str, str]) -> bool:
        """Whether a copy of `root` passes `tests`, which replace any edited version of them."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "project")
            shutil.copytree(root, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", "target", "__pycache__"))
            write(copy, tests)
            language = self.name.split("-")[0]
            command = RUNNERS[language] + ([] if language == "rs" else list(tests))
            return execute(command, copy, GRADING_SECONDS, Path(os.devnull), {}) == 0

    def is_solved(self, root: Path) -> bool:
        """Whether `root` passes the visible tests and the hidden ones."""
        return self.passes(root, self.visible() | self.hidden)


def write(root: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")


def execute(command: list[str], cwd: Path, seconds: float, log: Path, env: dict[str, str]) -> int | None:
    """The exit code of `command`, or None if it ran out of time. Nothing that it started is left running."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def verify(repair: Repair, root: Path) -> tuple[bool, str]:
    """Proves that a repair fails both sets of tests as given, and passes them with its reference."""
    if repair.passes(root, repair.visible()) or repair.passes(root, repair.hidden):
        return False, "passes as given"
    path, old, new = (repair.reference[key] for key in ("path", "old", "new"))
    write(root, {path: repair.files[path].replace(old, new)})
    return (True, "sound") if repair.is_solved(root) else (False, "fails with its reference")


def attempt(repair: Repair, root: Path, args: argparse.Namespace) -> tuple[bool, str]:
    """Gives a repair to foxden, with a home of its own, and grades the tree that it leaves."""
    command = [args.foxden, "-C", str(root), "-y", "--endpoint", args.endpoint, *MODES[args.mode], repair.task]
    log = args.logs / f"{repair.name}.{args.mode}.log" if args.logs else Path(os.devnull)
    started = time.monotonic()
    code = execute(command, root, args.timeout, log, {"FOXDEN_HOME": str(root.parent / "home")})
    seconds = time.monotonic() - started
    solved = repair.is_solved(root)
    ending = "timed out" if code is None else f"exit {code}"
    return solved, f"{'solved' if solved else 'unsolved':9} {ending:9} {seconds:6.1f} s"


def main() -> int:
    sources = {path.stem: path for path in sorted(Path(__file__).with_suffix("").glob("*.toml"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the repairs to run (default: all)")
    parser.add_argument("--foxden", default="foxden", metavar="PATH", help="the program to measure")
    parser.add_argument("--endpoint", metavar="URL", help="the model server")
    parser.add_argument("--mode", choices=MODES, default="swarm")
    parser.add_argument("--timeout", type=float, default=600, metavar="S", help="for each repair (default: 600)")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep foxden's output there")
    parser.add_argument("--verify", action="store_true", help="check the repairs themselves, with no model")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in sources]:
        parser.error(f"no repair is named {unknown[0]}; there are {', '.join(sources)}")
    names = args.names or list(sources)
    programs = {"git", *(RUNNERS[name.split("-")[0]][0] for name in names), *([] if args.verify else [args.foxden])}
    if missing := [program for program in sorted(programs) if not shutil.which(program)]:
        parser.error(f"cannot find {', '.join(missing)}")
    if not args.verify and not args.endpoint:
        parser.error("give --endpoint, or --verify")
    args.foxden = os.path.abspath(shutil.which(args.foxden) or args.foxden)
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)

    good = 0
    for name in names:
        repair = Repair(name, **tomllib.loads(sources[name].read_text(encoding="utf-8")))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            root = Path(scratch, "project")
            repair.lay_out(root)
            ok, outcome = verify(repair, root) if args.verify else attempt(repair, root, args)
        good += ok
        print(f"{name:16} {repair.kind:20} {outcome}", flush=True)
    print(f"{good} of {len(names)} {'sound' if args.verify else 'solved'} ({good / len(names):.0%})")
    return int(args.verify and good < len(names))


if __name__ == "__main__":
    sys.exit(main())
