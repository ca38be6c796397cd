//! The programs that foxden, and the projects that it checks, depend on.

use Install::{Command, Package};

/// A name, the shell text that shows it to work, the feature that needs it, and how to get it.
pub struct Program(pub &'static str, pub &'static str, pub &'static str, pub Install);

pub enum Install {
    /// Its names in Debian and in Homebrew.
    Package(&'static str, &'static str),
    Command(&'static str),
}

impl Install {
    pub fn advice(&self) -> String {
        match self {
            Package(_, name) if cfg!(target_os = "macos") => format!("brew install {name}"),
            Package(name, _) => format!("apt install {name}"),
            Command(text) => (*text).into(),
        }
    }
}

const RUSTUP: Install = Command("install Rust from https://rustup.rs");
const LLAMA_CPP: Install = Command("run scripts/quickstart.sh, or `brew install llama.cpp`");
const NPM: Install = Package("npm", "node");

/// No probe may open a connection, which `ollama --version` does.
#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program("git", "git --version", "snapshots of a repository, and the swarm's branch", Package("git", "git")),
    Program("bash", "bash --version", "commands and checks, which otherwise run in sh", Package("bash", "bash")),
    Program("ssh", "ssh -V", "pushing to an SSH remote", Package("openssh-client", "openssh")),
    Program("git-lfs", "git-lfs version", "agents' git commands where LFS is used", Package("git-lfs", "git-lfs")),
    Program("docker", "docker --version", "the container sandbox", Package("docker.io", "--cask docker")),
    Program("podman", "podman --version", "the container sandbox", Package("podman", "podman")),

    Program("llama-server", r#""$ENGINE" --version"#, "foxden's own model server", LLAMA_CPP),
    Program("llama-quantize", r#"command -v "${ENGINE%/*}/llama-quantize" || command -v llama-quantize"#, "converting the SmolLM2 models", LLAMA_CPP),
    Program("nvidia-smi", "nvidia-smi -L", "fitting the model to an NVIDIA GPU", Command("install NVIDIA's driver")),
    Program("ollama", "command -v ollama", "the Ollama backend", Command("see https://ollama.com/download")),
    Program("micromamba", "micromamba --version", "installing llama.cpp in quickstart.sh", Command("run scripts/quickstart.sh")),
    Program("curl", "curl --version", "fetching micromamba in quickstart.sh", Package("curl", "curl")),
    Program("c++", "c++ --version", "tuning llama.cpp to the processor in quickstart.sh", Package("g++", "gcc")),

    Program("cargo", "cargo --version", "Rust checks and their dependencies", RUSTUP),
    Program("rustc", "rustc --version", "Rust checks", RUSTUP),
    Program("clippy", "cargo clippy --version", "Rust checks that lint", Command("rustup component add clippy")),
    Program("cc", "cc --version", "linking in Rust checks, and cgo in Go checks", Package("gcc", "gcc")),
    Program("pkg-config", "pkg-config --version", "Rust and Go checks that link system libraries", Package("pkgconf", "pkgconf")),
    Program("go", "go version", "Go checks and their dependencies", Package("golang-go", "go")),
    Program("make", "make --version", "checks from a Makefile", Package("make", "make")),
    Program("cmake", "cmake --version", "checks that build C libraries", Package("cmake", "cmake")),

    Program("python3", "python3 --version", "Python checks", Package("python3", "python")),
    Program("pytest", "python3 -I -c 'import importlib.metadata as m; print(m.version(\"pytest\"))' || pytest --version", "Python checks outside a virtual environment", Command("python3 -m pip install pytest")),
    Program("pip", "python3 -I -m pip --version", "fetching Python dependencies", Package("python3-pip", "python")),
    Program("venv", "python3 -I -c 'import venv; print(venv.__file__)'", "a place for Python dependencies", Package("python3-venv", "python")),
    Program("sed", "command -v sed", "fetching Python dependencies", Package("sed", "gnu-sed")),
    Program("tox", "command -v tox", "Python checks whose Makefile runs tox", Command("python3 -m pip install tox")),

    Program("node", "node --version", "JavaScript and TypeScript checks", Package("nodejs", "node")),
    Program("npm", "npm --version", "Node checks and their dependencies", NPM),
    Program("npx", "command -v npx", "Node checks whose script uses it", NPM),
    Program("pnpm", "pnpm --version", "Node projects with a pnpm-lock.yaml", Command("npm install -g pnpm")),
    Program("yarn", "yarn --version", "Node projects with a yarn.lock", Command("npm install -g yarn")),

    Program("rust-analyzer", "rust-analyzer --version", "the lsp tools in Rust", Command("rustup component add rust-analyzer rust-src")),
    Program("pyright", "command -v pyright-langserver", "the lsp tools in Python", Command("npm install -g pyright")),
    Program("tsserver", "command -v typescript-language-server", "the lsp tools in JavaScript and TypeScript", Command("npm install -g typescript-language-server typescript@5")),
    Program("gopls", "command -v gopls", "the lsp tools in Go", Command("go install golang.org/x/tools/gopls@latest")),
];
