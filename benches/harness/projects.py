"""The generated projects that the harnesses work on."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from .arena import CACHE, output, write

CALC = {"calc.py": "def add(a, b):\n    return a - b\n"}
LARGE_FILES = 50_000


def commit(root: Path) -> Path:
    """Makes `root` a repository whose objects are packed, as a clone's are."""
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    git += ["-c", "core.bigFileThreshold=1", "-c", "core.fsync=none"]
    for step in ("init -q -b main", "add -A", "commit -q -m Start", "repack -q -d"):
        output(*git, *step.split(), cwd=root)
    return root


def large() -> Path:
    """A repository of LARGE_FILES files of 1 KiB in 2,500 folders. It is kept between runs."""
    root, draft = CACHE / "large", CACHE / "large.draft"
    if not root.exists():
        shutil.rmtree(draft, ignore_errors=True)
        files = {f"p{n % 50}/m{n // 50 % 50}/f{n}.txt": f"line {n:010}\n" * 64 for n in range(LARGE_FILES)}
        write(draft, files)
        commit(draft).rename(root)
    output("git", "clean", "-fdq", cwd=root)
    return root


@dataclass(frozen=True)
class Built:
    """A project with dependencies, how it is first built, how it is checked, and an edit that must be checked."""

    files: dict[str, str]
    build: str
    check: str
    edit: str


def crate(name: str, more: str = "") -> str:
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'


def functions(count: int) -> str:
    return "".join(f'pub fn f{n}(x: u64) -> String {{ format!("{{:?}}", vec![x; {n}]) }}\n' for n in range(count))


PARTS = range(400)
BUILT = {
    "Rust": Built(
        {
            ".gitignore": "target\n",
            "Cargo.toml": crate("app", '[dependencies]\ndep = { path = "dep" }\n[workspace]\n'),
            "src/lib.rs": functions(100) + '#[test]\nfn works() { assert_eq!(dep::f1(1), "[1]"); }\n',
            "dep/Cargo.toml": crate("dep"),
            "dep/src/lib.rs": functions(3000),
        },
        build="true",
        check="cargo test --offline -q --lib",
        edit='echo "pub fn new$RANDOM$$() {}" >> src/lib.rs',
    ),
    "Node": Built(
        {
            ".gitignore": "node_modules\n",
            "package.json": '{"dependencies": {"dep": "1.0.0"}}',
            "app.test.js": "require('node:test')('works', () => { require('dep'); });\n",
            "node_modules/dep/index.js": "".join(f"require('./m{n}');\n" for n in PARTS),
            **{f"node_modules/dep/m{n}.js": f"module.exports = {n};\n" for n in PARTS},
        },
        build="true",
        check="node --test",
        edit="echo '// more' >> app.test.js",
    ),
    "Python": Built(
        {
            ".gitignore": ".venv\n",
            "src/app.py": "import dep\n",
            "test_app.py": "import unittest, app\nclass Test(unittest.TestCase):\n    def test(self): pass\n",
            ".venv/dep/__init__.py": "".join(f"from . import m{n}\n" for n in PARTS),
            **{f".venv/dep/m{n}.py": "".join(f"def f{k}(x): return x + {n}\n" for k in range(50)) for n in PARTS},
        },
        build="python3 -m venv --without-pip .venv; site=$(echo .venv/lib/*/site-packages); "
        "mv .venv/dep $site; echo $PWD/src > $site/__editable__.app.pth",
        check=".venv/bin/python -m unittest -q",
        edit="echo '# more' >> src/app.py",
    ),
}
