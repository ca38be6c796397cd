#!/usr/bin/env python3
"""Times a swarm on one worker and on four: the real program and nats-server, a scripted model, simulated RTX 3090s.

Each worker has a card of its own, and so has the coordinator.

rustc --edition 2024 -O benches/gpu/main.rs -o target/gpu
benches/gpu_workers.py target/release/foxden target/gpu
"""

import argparse
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpu_swarm import Card, Work, serve


@contextmanager
def daemon(argv: list[str], ready: str) -> Iterator[None]:
    """Runs a program in a folder of its own, from when it has printed `ready`."""
    with tempfile.TemporaryDirectory() as home:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("FOXDEN_", "SELFWARE_"))}
        env["FOXDEN_HOME"] = str(Path(home, "foxden"))
        with open(Path(home, "log"), "w") as log, subprocess.Popen(argv, cwd=home, env=env, stderr=log) as process:
            try:
                while ready not in Path(log.name).read_text():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                        raise SystemExit(f"{argv[0]} did not start:\n{Path(log.name).read_text()}")
                yield
            finally:
                process.terminate()


@contextmanager
def gpu(work: Work, args: argparse.Namespace) -> Iterator[str]:
    """The address of a model server on a card."""
    card = Card(args.simulator, args.speedup)
    with card.process, serve(work, card) as server:
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            card.process.terminate()


def measure(work: Work, workers: int, args: argparse.Namespace) -> float:
    """The simulated seconds of the whole run, with its planning, judging and merging."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nats = ["--nats", f"nats://127.0.0.1:{port}"]
    with ExitStack() as stack:
        stack.enter_context(daemon(["nats-server", "-js", "-sd", ".", "-a", "127.0.0.1", "-p", str(port)], "is ready"))
        for _ in range(workers):
            endpoint = ["--endpoint", stack.enter_context(gpu(work, args))]
            worker = [str(args.foxden.resolve()), "worker", "-n", str(args.slots), *nats, *endpoint]
            stack.enter_context(daemon(worker, "is ready"))
        config = f'endpoint = "{stack.enter_context(gpu(work, args))}"'
        return work.run(args.foxden, config, "multi-chat", "-n", str(args.tasks), *nats) * float(args.speedup)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("foxden", type=Path)
    parser.add_argument("simulator", type=Path)
    parser.add_argument("--speedup", type=float, default=4, help="the harness's own time is magnified as much")
    parser.add_argument("--tasks", type=int, default=16)
    parser.add_argument("--steps", type=int, default=16, help="the notes that each task reads")
    parser.add_argument("--slots", type=int, default=2, help="each worker's -n")
    args = parser.parse_args()
    work, seconds = Work.of(0, [args.steps] * args.tasks, note=500, thought=300, written=600), []
    for workers in (1, 4):
        seconds.append(measure(work, workers, args))
        print(f"workers: {workers}, simulated seconds: {seconds[-1]:.1f}", flush=True)
    print(f"{seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main()
