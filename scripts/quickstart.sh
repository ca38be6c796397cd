#!/usr/bin/env bash
# Builds foxden, installs llama.cpp, and has a swarm repair a copy of examples/shop with a local model.
# Arguments go to foxden.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

require cargo cc git python3

# One mostly waits for the network and the other for the processor.
install_llama &
installing=$!
say "Building foxden"
built=0
cargo build --release --locked --bin foxden || built=$?
wait "$installing" || {
    say "llama.cpp could not be installed. Put llama-server on PATH, then run this again."
    exit 1
}
[[ $built == 0 ]] || exit "$built"
foxden=$(cd "$CARGO_TARGET_DIR" && pwd)/release/foxden

project=$(mktemp -d "${TMPDIR:-/tmp}/foxden-shop.XXXXXX")
cp -R examples/shop/. "$project"
cd "$project"
git init --quiet
git add --all
git -c user.name=foxden -c user.email=foxden@localhost -c commit.gpgsign=false \
    commit --quiet --no-verify --message "A shop with failing tests"

say "The tests in $project, before"
python3 -m unittest 2>&1 | grep -E '^(FAIL|ERROR|Ran |OK)' || true

say "foxden -y multi-chat -n 4 \"Make the failing tests pass\""
status=0
"$foxden" -C "$project" -y "$@" multi-chat -n 4 "Make the failing tests pass" || status=$?

say "What changed"
git --no-pager diff
say "The tests, after"
python3 -m unittest || [[ $status != 0 ]] || status=1

say "The project is in $project. To put foxden on PATH: cargo install --locked --path $root"
exit "$status"
