#!/usr/bin/env python3
"""Counts the prompt tokens that a real llama-server reads for 8 agents of 6 turns, under each set of flags, from foxden
and from three plain clients that send the same requests.

    benches/gpu_llama.py target/release/foxden MODEL.gguf

The replies are scripted. The server runs a one-layer model of zeros with the tokenizer and template of MODEL, which
must have the Llama architecture: its cache behaves as with any other, at a fraction of the cost.
"""

import argparse
import itertools
import json
import math
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from gpu_swarm import Json, Work, serve

FLAGS = [
    "-c 16384 -np 4",
    "-c 16384 -np 4 --cache-ram 0",
    "-c 32768 -np 8",
    "-c 16384 -np 4 -kvu",
    "-c 16384 -np 4 -kvu --no-cache-idle-slots",
    "-c 16384 -np 4 -kvu --override-kv llama.context_length=int:65536",
    "",
    "engine",
]
WIDTH = 64
SHAPE = {"block_count": 1, "head_count": 1, "head_count_kv": 1} | dict.fromkeys(
    ["embedding_length", "feed_forward_length", "dimension_count", "key_length", "value_length"], WIDTH
)
STYLE = '[agent]\nstyle = "tools"\n'


def number(file: BinaryIO, size: int) -> int:
    return int.from_bytes(file.read(size), "little")


def skip(file: BinaryIO, kind: int) -> int:
    """Passes over one GGUF value, and gives its number of items."""
    if kind == 9:
        kind, count = number(file, 4), number(file, 8)
        return sum(skip(file, kind) for _ in range(count))
    file.read(number(file, 8) if kind == 8 else [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind])
    return 1


def shrink(model: Path, to: Path) -> None:
    with model.open("rb") as file:
        file.seek(16)
        places, counts = {}, {}
        for _ in range(number(file, 8)):
            key, kind = file.read(number(file, 8)).decode().rpartition(".")[2], number(file, 4)
            places[key], counts[key] = file.tell(), skip(file, kind)
        end = file.tell()
        file.seek(0)
        header = bytearray(file.read(end))
    for key in SHAPE.keys() & places.keys():
        struct.pack_into("<I", header, places[key], SHAPE[key])
    squares = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    tensors = {"token_embd": [WIDTH, counts["tokens"]]} | {f"blk.0.{name}": [WIDTH, WIDTH] for name in squares}
    tensors |= {name: [WIDTH] for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    struct.pack_into("<Q", header, 8, len(tensors))
    size = 0
    for name, shape in tensors.items():
        label = f"{name}.weight".encode()
        header += struct.pack(f"<Q{len(label)}sI{len(shape)}QIQ", len(label), label, len(shape), *shape, 0, size)
        size += 4 * math.prod(shape)
    to.write_bytes(header + bytes(-len(header) % 32 + size))


class Llama:
    """A real server, which every request passes through for its cost."""

    def __init__(self, args: list[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        argv = ["llama-server", *args, "--offline", "-t", "1", "--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.asked: list[Json] = []
        self.read: list[int] = []
        self.failures: list[Json] = []
        while self.send("/health", None)[0] != 200:
            if self.process.poll() is not None:
                raise SystemExit(f"this failed: {' '.join(argv)}")
            time.sleep(0.1)

    def send(self, path: str, body: Json | None) -> tuple[int, Json]:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", body and json.dumps(body).encode() or None
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return 200, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)
        except urllib.error.URLError:
            return 503, {}

    def __call__(self, path: str, body: Json | None, reply: Json) -> tuple[int, Json | str]:
        if body is None or "messages" not in body:
            return self.send(path, body)
        brief = {"stream": False, "stream_options": None, "max_tokens": 4, "response_format": None, "temperature": 0}
        status, answer = self.send(path, {key: value for key, value in (body | brief).items() if value is not None})
        if status == 200:
            self.asked.append(body)
            self.read.append(answer["timings"]["prompt_n"])
        else:
            self.failures.append(answer)
        return status, answer

    def distinct(self) -> int:
        """The prompt tokens that a perfect cache would have read."""
        texts = (self.send("/apply-template", {"messages": body["messages"]})[1]["prompt"] for body in self.asked)
        prompts = sorted(self.send("/tokenize", {"content": text})[1]["tokens"] for text in texts)
        return sum(map(len, prompts)) - sum(len(os.path.commonprefix(pair)) for pair in itertools.pairwise(prompts))

    def __str__(self) -> str:
        return f"{sum(self.read):,}" + (f" ({len(self.failures)} failed)" if self.failures else "")


def replay(args: list[str], asked: list[Json], capped: bool, pinned: bool) -> Llama:
    """Sends the same conversations to a fresh server: the plan, then eight at once or as many as it has slots."""
    conversations: dict[str, list[Json]] = {}
    for body in asked:
        conversations.setdefault(body["messages"][1]["content"], []).append(body)
    plan, *others = conversations.values()
    llama, rest = Llama(args), iter(others)

    def client(slot: int, work: Iterable[list[Json]]) -> None:
        for body in itertools.chain.from_iterable(work):
            llama("/v1/chat/completions", body | {"id_slot": slot if pinned else None}, {})

    try:
        client(0, [plan])
        width = llama.send("/props", None)[1]["total_slots"] if capped else 8
        with ThreadPoolExecutor(width) as clients:
            list(clients.map(client, range(width), itertools.repeat(rest)))
    finally:
        llama.process.kill()
    return llama


def measure(foxden: Path, model: Path, flags: str) -> None:
    work = Work.of(0, [4] * 8, note=200, thought=32, written=64)
    started: list[Llama] = []
    args = ["-m", str(model), *flags.split()]
    program, notice = model.with_name("engine"), model.with_name("engine.args")

    def stand_in() -> None:
        """Starts the server with the arguments that foxden gave its engine, and takes the engine's port."""
        own = notice.read_text().splitlines()
        started.append(Llama(own))
        serve(work, started[0], int(own[-1]))

    if flags == "engine":
        os.mkfifo(notice)
        program.write_text('#!/bin/sh\n[ $# -lt 4 ] && exit\nprintf "%s\\n" "$@" > "$0.args"\nexec sleep 3600\n')
        program.chmod(0o700)
        config = f'{STYLE}[engine]\ndiscover = []\nprogram = "{program}"\nmodel = "{model}"'
        threading.Thread(target=stand_in, daemon=True).start()
    else:
        started.append(Llama(args))
        config = f'endpoint = "127.0.0.1:{serve(work, started[0]).server_port}"\n{STYLE}'
    try:
        work.run(foxden, config, "multi-chat", "-n", "8")
        distinct = started[0].distinct()
    finally:
        for llama in started:
            llama.process.kill()
    ours, clients = started[0], [(False, False), (True, False), (True, True)]
    others = ["" if flags == "engine" else replay(args, ours.asked, *client) for client in clients]
    print(f"| {flags or 'none'}", f"{distinct:,}", ours, *others, sep=" | ", end=" |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("foxden", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--flags", action="append", help="one set of flags, or `engine` for foxden's own")
    args = parser.parse_args()
    if not shutil.which("llama-server"):
        raise SystemExit("llama-server is not on PATH")
    print("| Flags | Distinct | foxden | Uncapped | Capped | Capped and pinned |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        shrink(args.model, model := Path(scratch, "tiny.gguf"))
        for flags in args.flags or FLAGS:
            measure(args.foxden, model, flags)


if __name__ == "__main__":
    main()
