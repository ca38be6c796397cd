"""Times each command, and each server's first useful answer, on a copy of a project."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from . import projects
from .arena import Arena, write
from .sections import ROUNDS, notes, script, team, timed

FLOW = "steps: [{type: shell, command: echo a}, {type: shell, command: echo b}]"
# In order: the first `analyze` builds the index.
COMMANDS = (
    *("--help", "completions bash", "config", "trust", "status", "journal", "memory", "tools", "eval --list"),
    *("resume", "undo", "analyze", "analyze .", "garden", "tools grep_search main", "-y workflow .flow.yml"),
    *("--check true evolve --dry-run", "journal --prune 0"),
)


def commands(arena: Arena, project: Path) -> Iterator[tuple[str, float]]:
    """The milliseconds of each, after a swarm and a single agent have changed the copy."""
    root, home = arena.folder(), arena.folder()
    shutil.copytree(project, root, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", "target"))
    write(root, {".flow.yml": FLOW})
    projects.commit(root)
    yield "git status", median(timed(arena, root, "git", "status") for _ in range(ROUNDS))
    brain = team(["t0", "t1"], lambda request: script(*notes(2, f"{request.task}_"))(request))
    for name, model in (("multi-chat", brain), ("run", script(*notes(4)))):
        ran = arena.run(f"foxden --check true {name}", root, model, home=home)
        yield name, (ran.ended - ran.began) * 1000
    for command in COMMANDS:
        yield command, timed(arena, root, arena.foxden, *command.split(), home=home)
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    for server, greeting, then, method, params in (
        ("mcp-server", client, "notifications/initialized", "tools/list", {}),
        ("acp", {"protocolVersion": 1}, None, "session/new", {"cwd": str(root), "mcpServers": []}),
        ("lsp", {"capabilities": {}, "rootUri": root.as_uri()}, "initialized", "workspace/symbol", {"query": "main"}),
    ):
        messages: list[dict[str, object]] = [{"id": 1, "method": "initialize", "params": greeting}]
        messages += [{"method": then, "params": {}}] if then else []
        messages += [{"id": "last", "method": method, "params": params}]
        yield f"{server}: {method}", answered(arena, root, home, server, messages)


def answered(arena: Arena, root: Path, home: Path, server: str, messages: list[dict[str, object]]) -> float:
    """The milliseconds from a server's start until it begins to answer the last of `messages`."""
    texts = [json.dumps({"jsonrpc": "2.0"} | message) for message in messages]
    framed = [f"Content-Length: {len(text)}\r\n\r\n{text}" if server == "lsp" else f"{text}\n" for text in texts]
    env, began, heard = {**os.environ, "HOME": str(home)}, time.monotonic(), b""
    pipe = subprocess.PIPE
    with subprocess.Popen([arena.foxden, server], cwd=root, env=env, stdin=pipe, stdout=pipe, bufsize=0) as child:
        assert child.stdin and child.stdout
        child.stdin.write("".join(framed).encode())
        while b'"id":"last"' not in heard:
            heard += child.stdout.read(1 << 20) or sys.exit(f"{server} ended:\n{heard.decode()}")
        took = time.monotonic() - began
        child.kill()
    if b'"error":{"code"' in heard:
        sys.exit(f"{server} failed:\n{heard.decode()}")
    return took * 1000
