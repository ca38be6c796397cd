#!/usr/bin/env python3
"""Measures `foxden serve`, and has other tools finish a job through it. Every model here is scripted.

rustc --edition 2024 -O benches/gpu/main.rs -o target/gpu
benches/gateway.py target/release/foxden target/gpu [latency] [streams] [gpu] [tools]

It installs the other programs, and then runs in a Linux namespace that has nothing but loopback.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from gpu_swarm import Card, Json, calling, prose
from harness import arena

PACKAGES = {"litellm": "litellm[proxy]==1.108.22", "aider": "aider-chat==0.86.2", "smol": "smolagents[openai]==1.26.0"}
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# LiteLLM wants a key of its clients.
KEY = f"sk-{secrets.token_hex(32)}"
USAGE = {"prompt_tokens": 500, "completion_tokens": 20, "total_tokens": 520}
MODELS = {"data": [{"id": "scripted", "owned_by": "vllm", "max_model_len": 131_072}]}
# Gives a reply's pieces. A piece with `usage` is the last.
Brain = Callable[[Json], Iterable[Json]]


def install() -> None:
    for name, package in PACKAGES.items():
        marker = arena.CACHE / name / ".installed"
        if not marker.exists() or marker.read_text() != package:
            arena.output(sys.executable, "-m", "venv", "--clear", marker.parent)
            arena.output(marker.parent / "bin/pip", "install", "--quiet", package)
            marker.write_text(package)


@contextlib.contextmanager
def model(brain: Brain, pages: Callable[[str], tuple[int, Json | str]] | None = None) -> Iterator[int]:
    """Serves `brain` on the port that it gives. `pages` answers the GET requests."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, format: str, *args: object) -> None:
            pass

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, page = pages(self.path) if pages else (200, MODELS) if self.path == "/v1/models" else (404, {})
            self.answer(status, "text/plain", [page if isinstance(page, str) else json.dumps(page)])

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if body.get("stream"):
                return self.answer(200, "text/event-stream", map(event, brain(body)))
            (piece,) = brain(body)
            choice = {"index": 0, "finish_reason": "stop", "message": piece}
            self.answer(200, "application/json", [json.dumps({"usage": piece.pop("usage"), "choices": [choice]})])

        def answer(self, status: int, kind: str, texts: Iterable[str]) -> None:
            self.wfile.write(
                f"HTTP/1.1 {status} \r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n".encode()
            )
            for data in map(str.encode, texts):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def event(piece: Json) -> str:
    usage = piece.pop("usage", None)
    chunk = {"choices": [{"index": 0, "delta": piece, "finish_reason": usage and "stop"}], "usage": usage}
    return f"data: {json.dumps(chunk)}\n\n" + ("data: [DONE]\n\n" if usage else "")


def said(text: str) -> Json:
    return {"role": "assistant", "content": text, "usage": USAGE}


@contextlib.contextmanager
def proxy(*command: str | Path) -> Iterator[tuple[int, int]]:
    """Runs a server that takes `--port`, and gives its port and its process."""
    with socket.socket() as free, tempfile.TemporaryDirectory() as home:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        env, null = {**os.environ, **QUIET, "HOME": home, "FOXDEN_HOME": home}, subprocess.DEVNULL
        with subprocess.Popen([*command, "--port", str(port)], cwd=home, env=env, stdout=null, stderr=null) as child:
            try:
                while not listens(port):
                    if child.poll() is not None:
                        sys.exit(f"{command[0]} did not start")
                    time.sleep(0.1)
                yield port, child.pid
            finally:
                child.kill()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def gateway(args: argparse.Namespace, upstream: int) -> contextlib.AbstractContextManager[tuple[int, int]]:
    return proxy(args.foxden.resolve(), "serve", "--endpoint", f"127.0.0.1:{upstream}")


class Client(http.client.HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, timeout=600)

    def chat(self, messages: list[Json], **more: object) -> str:
        body = json.dumps({"model": "scripted", "messages": messages, **more}).encode()
        self.request(
            "POST", "/v1/chat/completions", body, {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        )
        response = self.getresponse()
        text = response.read().decode()
        if response.status != 200:
            sys.exit(text)
        return text


def latency(args: argparse.Namespace) -> None:
    """Takes turns between the three routes, so that all see the same load."""
    with model(lambda _: [said("Done.")]) as direct, tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        route = {"model": "openai/scripted", "api_base": f"http://127.0.0.1:{direct}/v1", "api_key": "none"}
        models = [{"model_name": "scripted", "litellm_params": route}]
        json.dump({"model_list": models, "general_settings": {"master_key": KEY}}, config)
        config.flush()
        litellm = proxy(arena.CACHE / "litellm/bin/litellm", "--host", "127.0.0.1", "--config", config.name)
        with gateway(args, direct) as (ours, _), litellm as (theirs, _):
            clients, chance = [Client(port) for port in (direct, ours, theirs)], random.Random(0)
            for tokens, stream in ((500, False), (500, True), (10_000, True)):
                times: list[list[float]] = [[] for _ in clients]
                for _ in range(350):
                    messages = [{"role": "user", "content": prose(chance, tokens)}]
                    for client, taken in chance.sample(list(zip(clients, times, strict=True)), 3):
                        # LiteLLM goes on working after it has answered.
                        time.sleep(0.01)
                        began = time.perf_counter()
                        client.chat(messages, stream=stream)
                        taken.append((time.perf_counter() - began) * 1000)
                base, foxden, other = (statistics.median(taken[50:]) for taken in times)
                print(
                    f"{tokens} tokens, {'streamed' if stream else 'whole'}: direct {base:.2f} ms; foxden adds "
                    f"{foxden - base:.2f} ms, LiteLLM {other - base:.2f} ms ({(other - base) / (foxden - base):.0f}x)"
                )


def streams(args: argparse.Namespace, count: int = 500, pieces: int = 100) -> None:
    """No stream goes past its first piece until all are open."""
    together = threading.Barrier(count, timeout=120)

    def brain(body: Json) -> Iterator[Json]:
        name = body["messages"][0]["content"].split()[0]
        for piece in range(pieces):
            yield {"content": f"{name}.{piece} "}
            time.sleep(0.02) if piece else together.wait()
        yield said("")

    def is_whole(name: int) -> bool:
        text = Client(port).chat(
            [{"role": "user", "content": f"{name} {prose(random.Random(name), 4000)}"}], stream=True
        )
        chunks = (json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {"))
        heard = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        return heard == "".join(f"{name}.{piece} " for piece in range(pieces)) and text.endswith("[DONE]\n\n")

    with model(brain) as direct, gateway(args, direct) as (port, pid), ThreadPoolExecutor(count) as threads:
        whole = sum(threads.map(is_whole, range(count)))
        print(f"{count} streams with prompts of 4,000 tokens: {whole} whole; at most {arena.peak_mib(pid):.0f} MiB")


def gpu(args: argparse.Namespace) -> None:
    """Sixteen agents of 8 to 14 turns, which together end at about three times the size of the cache."""

    def agent(port: int, seed: int) -> None:
        chance, client = random.Random(seed), Client(port)
        messages = [{"role": "system", "content": prose(random.Random(0), 900)}]
        messages.append({"role": "user", "content": f"Task {seed}: {prose(chance, 300)}"})
        for _ in range(chance.randint(8, 14)):
            reply = json.loads(client.chat(messages, tools=tools))["choices"][0]["message"]
            time.sleep(0.3 / args.speedup)
            result = prose(chance, chance.randint(300, 1300))
            messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result}]

    def run(through: bool) -> float:
        def brain(body: Json) -> list[Json]:
            chance = random.Random(body["messages"][-1]["content"])
            reply = calling("read", prose(chance, chance.randint(40, 250)).strip(), path=str(chance.random()))
            answer = card("", body, reply)[1]
            return [reply | answer] if isinstance(answer, dict) else []

        card = Card(args.simulator, args.speedup)
        with (
            card.process,
            model(brain, lambda path: card(path, None, {})) as direct,
            gateway(args, direct) as (port, _),
        ):
            began = time.monotonic()
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(agent, [port if through else direct] * 16, range(1, 17)))
            card.process.terminate()
            return float((time.monotonic() - began) * args.speedup)

    tools = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
    direct, through = run(False), run(True)
    print(
        f"16 clients, simulated RTX 3090: {direct:.0f} s directly, {through:.0f} s through foxden ({direct / through:.1f}x)"
    )


def tools(args: argparse.Namespace) -> None:
    """Each tool must repair a file. Calls are written as text, which the tools understand only through foxden."""
    fix, fixed = "sed -i 's/a - b/a + b/' calc.py", "def add(a, b):\n    return a + b\n"

    def brain(body: Json) -> list[Json]:
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        steps: list[Json] = [{"name": "exec_command", "arguments": {"cmd": fix}}]
        if "final_answer" in names:
            steps.append({"name": "final_answer", "arguments": {"answer": "Done."}})
        step = sum(message["role"] == "assistant" for message in body["messages"])
        text = f"<tool_call>{json.dumps(steps[step])}</tool_call>" if step < len(steps) else "Done."
        return [said(text if names else f"calc.py\n```\n{fixed}```\n")]

    smolagents = '''if True:
        import subprocess, sys, smolagents
        class Shell(smolagents.Tool):
            name, description, output_type = "exec_command", "Runs a command", "string"
            inputs = {"cmd": {"type": "string", "description": "The command"}}
            def forward(self, cmd): return subprocess.getoutput(cmd)
        model = smolagents.OpenAIServerModel("foxden", api_base=sys.argv[1], api_key="none")
        assert smolagents.ToolCallingAgent([Shell()], model, max_steps=3).run(sys.argv[2]) == "Done."'''
    quiet = "--no-analytics --no-check-update --no-show-release-notes --no-show-model-warnings --no-git --yes-always"
    with model(brain) as direct, gateway(args, direct) as (port, _), tempfile.TemporaryDirectory() as scratch:
        url, place = f"http://127.0.0.1:{port}/v1", arena.Arena(args.foxden, Path(scratch))
        home = place.folder()
        commands: dict[str, list[str | Path]] = {
            "aider": [arena.CACHE / "aider/bin/aider", *quiet.split(), "--model", "openai/foxden", "calc.py", "-m"],
            "Codex": [*place.prepare("Codex", home, url), "--skip-git-repo-check", "--model", "foxden"],
            "smolagents": [arena.CACHE / "smol/bin/python", "-c", smolagents, url],
        }
        env = {**os.environ, **QUIET, "HOME": str(home), "OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"}
        for name, command in commands.items():
            root = place.folder({"calc.py": fixed.replace("+", "-")})
            ran = subprocess.run(
                [*command, arena.TASK], cwd=root, env=env, input="", capture_output=True, text=True, check=False
            )
            if ran.returncode or (root / "calc.py").read_text() != fixed:
                sys.exit(f"{name} did not finish:\n{ran.stdout}{ran.stderr}")
            print(f"{name} repaired the file")


def main() -> None:
    sections = {section.__name__: section for section in (latency, streams, gpu, tools)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("foxden", type=Path)
    parser.add_argument("simulator", type=Path)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--speedup", type=float, default=20, help="of the simulated GPU")
    args = parser.parse_args()
    if not arena.is_sealed():
        install()
    arena.seal()
    for name in args.sections:
        sections[name](args)


if __name__ == "__main__":
    main()
