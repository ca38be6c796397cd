#!/usr/bin/env python3
"""Times a whole swarm against `run` on the same work: the real program, a scripted model, a simulated RTX 3090.

rustc --edition 2024 -O benches/gpu/main.rs -o target/gpu
benches/gpu_swarm.py target/release/foxden target/gpu
"""

import argparse
import hashlib
import itertools
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# Answers a path and its body, if it has one, given the scripted reply.
Backend = Callable[[str, Json | None, Json], tuple[int, Json | str]]

SENTENCE = "the value of each item is read from its table and kept until a later step needs that one again"
TOKEN_BYTES = 4
PAGE_TOKENS = 128


def prose(chance: random.Random, tokens: int) -> str:
    """About so many tokens."""
    lines = (" ".join(chance.choices(SENTENCE.split(), k=15)) + "\n" for _ in range(max(1, tokens // 16)))
    return "".join(lines)


def calling(name: str, text: str = "", **arguments: Any) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": hashlib.sha1(repr(function).encode()).hexdigest()[:9], "function": function}
    return {"role": "assistant", "content": text, "tool_calls": [call]}


@dataclass
class Work:
    """Independent tasks. Each reads notes, one a step, and then writes a file."""

    files: dict[str, str]
    steps: dict[str, list[Json]]

    @classmethod
    def of(cls, seed: int, reads: Sequence[int], note: int, thought: int, written: int) -> "Work":
        """A task for each count of `reads`. The sizes are mean tokens."""
        chance, work = random.Random(seed), cls({}, {})

        def about(tokens: int) -> str:
            return prose(chance, int(tokens * chance.uniform(0.5, 1.5)))

        for number, count in enumerate(reads):
            notes = {f"notes/t{number}-{step}.txt": about(note) for step in range(count)}
            write = calling("file_write", about(thought), path=f"t{number}.txt", content=about(written))
            work.files |= notes
            work.steps[f"t{number}"] = [*(calling("file_read", about(thought), path=path) for path in notes), write]
        return work

    def reply(self, role: str, task: str, messages: list[Json]) -> Json:
        if role == "architect":
            goal = "Read the notes of {0} in order, then write what they call for into {0}.txt."
            tasks = [
                {"id": id, "role": "coder", "goal": goal.format(id), "files": [f"{id}.txt"], "depends_on": []}
                for id in self.steps
            ]
            return calling("plan_submit", tasks=tasks)
        if role in ("reviewer", "security"):
            return calling("vote", approve=True, reason="It writes what the notes call for, and changes nothing else.")
        steps = list(itertools.chain(*self.steps.values())) if task == "main" else self.steps.get(task, [])
        step = sum(message["role"] == "assistant" for message in messages)
        return steps[step] if step < len(steps) else {"role": "assistant", "content": "Done."}

    def run(self, foxden: Path, config: str, *command: str) -> float:
        """The seconds that foxden takes, in a fresh repository."""
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "project")
            (root / "notes").mkdir(parents=True)
            Path(scratch, "config.toml").write_text(config)
            for path, text in self.files.items():
                (root / path).write_text(text)
            for git in ("init -q", "add -A", "-c user.name=Bench -c user.email=bench@example.invalid commit -qm Start"):
                subprocess.run(["git", *git.split()], cwd=root, check=True)
            env = {name: value for name, value in os.environ.items() if not name.startswith(("FOXDEN_", "SELFWARE_"))}
            env["FOXDEN_HOME"] = scratch
            argv = [str(foxden.resolve()), "-y", "--check", "test -d notes", *command, "Do what the notes ask"]
            started = time.monotonic()
            ran = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True, check=False)
            seconds = time.monotonic() - started
            if ran.returncode or not all((root / f"{id}.txt").exists() for id in self.steps):
                raise SystemExit(f"foxden did not finish the work:\n{ran.stderr}{ran.stdout}")
            return seconds


def serve(work: Work, backend: Backend, port: int = 0) -> ThreadingHTTPServer:
    """Serves the script of `work` on loopback. `backend` takes the time and counts the tokens."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, format: str, *args: Any) -> None:
            pass

        def do_GET(self) -> None:
            self.answer(*backend(self.path, None, {}))

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            role, task = (self.headers.get(f"x-agent-{name}", "") for name in ("role", "task"))
            reply = work.reply(role, task, body.get("messages", []))
            status, answer = backend(self.path, body, reply)
            if status == 200 and isinstance(answer, dict) and "usage" in answer:
                chunk = {"choices": [{"delta": reply, "finish_reason": "stop"}], "usage": answer["usage"]}
                answer = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
            self.answer(status, answer)

        def answer(self, status: int, body: Json | str) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request: Any, client_address: Any) -> None:
            """foxden hangs up on the probes that it turns out not to need."""

    server = Server(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def laid_out(message: Json) -> str:
    calls = (call["function"] for call in message.get("tool_calls") or [])
    return f"<{message['role']}>{message.get('content') or ''}" + "".join(
        f"{call['name']}{json.dumps(json.loads(call['arguments']))}" for call in calls
    )


class Card:
    """The simulator, passing for vLLM."""

    def __init__(self, program: Path, speedup: float) -> None:
        argv = [str(program.resolve()), "serve", str(speedup)]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.pages = int(self.output.readline())
        self.answers: list[Future[int]] = []
        self.lock = threading.Lock()
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        for id, cached in map(str.split, self.output):
            self.answers[int(id)].set_result(int(cached))

    def __call__(self, path: str, body: Json | None, reply: Json) -> tuple[int, Json | str]:
        if path == "/v1/models":
            return 200, {"data": [{"id": "scripted", "owned_by": "vllm", "max_model_len": 65_536}]}
        if path == "/metrics":
            return 200, f'vllm:cache_config_info{{block_size="{PAGE_TOKENS}",num_gpu_blocks="{self.pages}"}} 1\n'
        if body is None:
            return 404, {}
        asked = json.dumps(body.get("tools")) + "".join(map(laid_out, body["messages"]))
        text, size = (asked + laid_out(reply)).encode(), PAGE_TOKENS * TOKEN_BYTES
        pages = [hash(text[:end]) % 2**64 for end in range(size, len(text) + 1, size)]
        prompt = len(asked.encode()) // TOKEN_BYTES
        completion = len(text) // TOKEN_BYTES - prompt
        with self.lock:
            print(len(self.answers), prompt, completion, *pages, file=self.input)
            self.answers.append(answer := Future[int]())
        details = {"cached_tokens": answer.result()}
        return 200, {
            "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "prompt_tokens_details": details}
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("foxden", type=Path)
    parser.add_argument("simulator", type=Path)
    parser.add_argument("--speedup", type=float, default=1, help="the harness's own time is magnified as much")
    args = parser.parse_args()
    work, seconds = Work.of(0, [4] * 8, note=500, thought=150, written=600), []
    for command in (["run"], ["multi-chat", "-n", "8"]):
        card = Card(args.simulator, args.speedup)
        with card.process, serve(work, card) as server:
            config = f'endpoint = "127.0.0.1:{server.server_port}"'
            seconds.append(work.run(args.foxden, config, *command) * args.speedup)
            server.shutdown()
            card.process.terminate()
        print(f"{command[0]}: {seconds[-1]:.1f} simulated seconds, {len(card.answers)} requests")
    print(f"{seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main()
