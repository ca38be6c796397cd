"""A scripted model behind a socket. It speaks chat completions, and the responses that Codex needs."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
MODEL = "local-model"
# Each harness's shell tool, and the argument that takes the command.
SHELLS = {"shell_exec": "command", "bash": "command", "exec_command": "cmd", "shell_command": "command"}


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


@dataclass(frozen=True)
class Request:
    """A request that offers tools. Others, such as for a conversation's title, are not an agent's steps."""

    at: float
    role: str
    task: str
    body: Json

    @property
    def messages(self) -> list[Json]:
        return list(self.body.get("messages") or self.body["input"])

    @property
    def step(self) -> int:
        """How many calls have been answered."""
        return sum(it.get("role") == "tool" or it.get("type") == "function_call_output" for it in self.messages)

    @property
    def text(self) -> str:
        """The text of the messages, and the tools' schemas as compact JSON."""
        contents = [self.body.get("instructions"), *(message.get("content") for message in self.messages)]
        parts = [part for it in contents if it for part in ([{"text": it}] if isinstance(it, str) else it)]
        tools = json.dumps(self.body["tools"], separators=(",", ":"), ensure_ascii=False)
        return "\n".join([*(part.get("text", "") for part in parts), tools])

    def shell(self, command: str) -> Call:
        tool = next(it for it in (it.get("function", it) for it in self.body["tools"]) if it.get("name") in SHELLS)
        required = dict.fromkeys(tool["parameters"].get("required", []), "Take a step")
        return Call(tool["name"], required | {SHELLS[tool["name"]]: command})


# Gives the next call, or `None` to say that the work is done. It may block: each request has a thread.
Brain = Callable[[Request], Call | None]


def chat(call: Call | None) -> list[Json]:
    delta: Json = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        whole = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [whole]}
    chunk = {"id": "reply", "object": "chat.completion.chunk", "model": MODEL}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
    return [chunk | {"choices": [{"index": 0, "delta": delta}]}, chunk | {"choices": [end], "usage": usage}]


def responses(call: Call | None) -> list[Json]:
    name = uuid.uuid4().hex
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call:
        item = {"type": "function_call", "call_id": name, "name": call.tool, "arguments": json.dumps(call.arguments)}
    return [
        {"type": "response.created", "response": {"id": name}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": name}},
    ]


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, brain: Brain) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.brain = brain
        self.requests: list[Request] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        # Some measures kill the client.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        models = {"object": "list", "data": [{"id": MODEL, "owned_by": "vllm", "max_model_len": 131072}]}
        known = self.path == "/v1/models"
        self.answer(200 if known else 404, "application/json", json.dumps(models if known else {}))

    def do_POST(self) -> None:
        at, call = time.monotonic(), None
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("tools"):
            request = Request(at, self.headers.get("X-Agent-Role", ""), self.headers.get("X-Agent-Task", ""), body)
            self.server.requests.append(request)
            call = self.server.brain(request)
        events = [*map(json.dumps, responses(call))] if "input" in body else [*map(json.dumps, chat(call)), "[DONE]"]
        self.answer(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def answer(self, status: int, kind: str, text: str) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@contextlib.contextmanager
def serve(brain: Brain) -> Iterator[Server]:
    with Server(brain) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
