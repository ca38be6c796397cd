"""Installs the harnesses, and runs them where they can reach nothing but the scripted model."""

import contextlib
import fcntl
import json
import os
import re
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from .model import MODEL, Brain, Request, serve
from .tokens import MERGES_URL

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foxden/bench"
MERGES = CACHE / "merges.txt"
MODULES = CACHE / "peers/node_modules"
PACKAGES = {"@openai/codex": "0.177.4", "@earendil-works/pi-coding-agent": "1.11.0", "opencode-ai": "1.19.5"}
HARNESSES = ("foxden", "pi", "Codex", "opencode")
TASK = "Fix the bug in calc.py."
PATIENCE_SECONDS = 300
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

CODEX_CONFIG = """model = "{model}"
model_provider = "local"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
web_search = "disabled"
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
otel = {{ metrics_exporter = "none" }}
features = {{ plugins = false, apps = false }}
model_providers.local = {{ name = "local", base_url = "{url}", wire_api = "responses" }}
"""
OFFLINE = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "npm_config_offline": "true"} | {
    f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
}


def output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def install() -> None:
    """Fills the cache and puts its Node on the path. No peer's code runs here, not even an install script."""
    CACHE.mkdir(parents=True, exist_ok=True)
    os.environ["PATH"] = f"{CACHE}/node/bin:{os.environ['PATH']}"
    if not shutil.which("node") or int(output("node", "--version")[1:].split(".")[0]) < 22:
        conda = shutil.which("micromamba") or sys.exit("pi needs Node 22: install it, or micromamba to fetch it")
        output(conda, "create", "-y", "-q", "-p", CACHE / "node", "-c", "conda-forge", "nodejs=22")
    for name, version in PACKAGES.items():
        manifest = MODULES / name / "package.json"
        if not manifest.exists() or json.loads(manifest.read_text())["version"] != version:
            flags = ("--ignore-scripts", "--save-exact", "--no-audit", "--no-fund")
            output("npm", "install", "--prefix", MODULES.parent, *flags, f"{name}@{version}")
    if not MERGES.exists():
        with urllib.request.urlopen(MERGES_URL, timeout=60) as answer:
            MERGES.write_bytes(answer.read())


def is_sealed() -> bool:
    return os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]


def seal() -> None:
    """Starts this program again with a clean environment, as the first process of a machine with only loopback."""
    if is_sealed():
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        return
    install()
    # The version managers' shims would look for their files in the scratch home.
    tools = [Path(output("rustc", "--print", "sysroot")) / "bin", Path(output("node", "-p", "process.execPath")).parent]
    path = [*tools, Path(sys.executable).resolve().parent, "/usr/local/bin", "/usr/bin", "/bin"]
    environment = {"PATH": ":".join(map(str, path)), "XDG_CACHE_HOME": str(CACHE.parents[1]), "LANG": "C.UTF-8"}
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    os.execvpe(unshare[0], [*unshare, sys.executable, "-B", *sys.orig_argv[1:]], environment)


@dataclass(frozen=True)
class Ran:
    requests: list[Request]
    began: float
    ended: float
    cpu: float
    peak_mib: float

    @property
    def first_request(self) -> float:
        return self.requests[0].at - self.began


@dataclass(frozen=True)
class Arena:
    foxden: Path
    scratch: Path

    def folder(self, files: dict[str, str] | None = None) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        write(root, files or {})
        return root

    def prepare(self, harness: str, home: Path, url: str) -> list[str | Path]:
        """Writes a harness's config, and gives its command. Native programs start without their npm launchers."""
        if harness == "pi":
            local = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": [{"id": MODEL}]}
            write(home, {".pi/agent/models.json": json.dumps({"providers": {"local": local}})})
            return [MODULES / ".bin/pi", "--provider", "local", "--model", MODEL, "-p"]
        if harness == "Codex":
            write(home, {".codex/config.toml": CODEX_CONFIG.format(model=MODEL, url=url)})
            return [next(it for it in MODULES.glob("@openai/codex-linux-*/**/codex") if it.is_file()), "exec"]
        if harness == "opencode":
            models = {MODEL: {"limit": {"context": 131072, "output": 8192}}}
            provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": models}
            config = {"model": f"local/{MODEL}", "provider": {"local": provider}, "permission": "allow"}
            quiet = {"enabled_providers": ["local"], "autoupdate": False, "share": "disabled"}
            write(home, {".config/opencode/opencode.json": json.dumps(config | quiet)})
            return [min(MODULES.glob("opencode-linux-*/bin/opencode")), "run"]
        return [self.foxden, "--endpoint", url, "-y", *(harness.split()[1:] or ["run"])]

    def run(
        self, harness: str, root: Path, brain: Brain | None, tasks: tuple[str, ...] = (TASK,), home: Path | None = None
    ) -> Ran:
        """Runs one process for each task, all at once. With no `brain`, they are killed at the first request.

        `harness` is one of HARNESSES, or `foxden` and its arguments.
        """
        if not is_sealed():
            sys.exit("the peers call their makers, so they run only in a namespace with nothing but loopback")
        children: list[subprocess.Popen[bytes]] = []

        def halt(_: Request | None = None) -> None:
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

        with serve(brain or halt) as server, tempfile.TemporaryFile(dir=self.scratch) as log:
            homes = [home or self.folder() for _ in tasks]
            commands = [[*self.prepare(harness, it, server.url), task] for it, task in zip(homes, tasks, strict=True)]
            cpu, began, peak = children_cpu(), time.monotonic(), 0.0
            for command, own in zip(commands, homes, strict=True):
                env = {**os.environ, **OFFLINE, "HOME": str(own), "PWD": str(root), "XDG_CACHE_HOME": f"{own}/.cache"}
                children.append(
                    subprocess.Popen(
                        command,
                        cwd=root,
                        env=env,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
                )
            timer = threading.Timer(PATIENCE_SECONDS, halt)
            timer.start()
            while any(child.poll() is None for child in children):
                peak = max(peak, peak_mib(children[0].pid))
                time.sleep(0.005)
            ended = time.monotonic()
            timer.cancel()
            reap_orphans()
            if not server.requests or (brain and any(child.returncode for child in children)):
                log.seek(0)
                sys.exit(f"{harness} failed:\n{log.read().decode(errors='replace')[-3000:]}")
            return Ran(server.requests, began, ended, children_cpu() - cpu, peak)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_mib(pid: int) -> float:
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def reap_orphans() -> None:
    """Ends what a harness left behind, which has become this process's children, so that its CPU time counts."""
    while orphans := Path("/proc/1/task/1/children").read_text().split():
        for pid in map(int, orphans):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
