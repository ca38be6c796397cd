#!/usr/bin/env bash
# Runs the tests, after installing the programs and the small model that they use. Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

require cargo cc git make node npm python3

tools=$cache/test
install_llama
# In a prefix that it shares with llama.cpp, Ollama's runner crashes.
conda_install "$tools/ollama" "ollama=0.24.0=cpu*"
has go || conda_install "$tools/go" go-nocgo
pip_install "$tools/venv" pytest pygls==3.0.0 ruff==0.17.8
export PATH=$tools/venv/bin:$tools/ollama/bin:$PATH:$cache/llama.cpp/bin:$tools/go/bin

npm_install "$tools/linters" eslint@9.39.5 prettier@3.10.3
export PATH=$PATH:$tools/linters/node_modules/.bin

# Others' clients and servers, for the protocols.
npm_install "$tools/everything" @modelcontextprotocol/server-everything@2026.8.31
pip_install "$tools/peers" mcp==2.4.1 agent-client-protocol==1.2.0 opentelemetry-proto==1.46.2
deb_unpack "$tools/prometheus" promtool prometheus
export PATH=$PATH:$tools/everything/node_modules/.bin:$tools/prometheus/usr/bin FOXDEN_TEST_PYTHON=$tools/peers/bin/python
pip_install "$tools/clients" openai==3.77.0 ollama==0.6.5
export FOXDEN_TEST_CLIENTS=$tools/clients/bin/python

# The broker for workers. Debian keeps it, and `ip`, in sbin.
deb_unpack "$tools/nats" nats-server
export PATH=$PATH:$tools/nats/usr/sbin:/usr/sbin

# Language servers.
npm_install "$tools/lsp" pyright@1.1.414 typescript-language-server@5.1.3 typescript@5.9.3
conda_install "$tools/gopls" gopls=0.20.0
export PATH=$tools/lsp/node_modules/.bin:$tools/gopls/bin:$PATH

export FOXDEN_TEST_GGUF=${FOXDEN_TEST_GGUF:-$cache/models/smollm2-135m.gguf}
if [[ ! -f $FOXDEN_TEST_GGUF ]]; then
    # With `--tests`, the dependencies get the features that `cargo test` gives them, and are built once.
    cargo build --locked --bins --tests
    FOXDEN_TEST_GGUF=$("$CARGO_TARGET_DIR/debug/foxden" engine --pull --model smollm2-135m)
fi

exec cargo test "$@"
