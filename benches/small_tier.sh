#!/usr/bin/env bash
# Scores `run`, a swarm of four, aider and pi on the small tier, with one model on one llama-server.
# Usage: small_tier.sh FOXDEN MODEL.gguf OUT [run|swarm|aider|pi]...    Run it again to carry on.
# `llama-server`, `aider` and `pi` must be on PATH. All of it runs in a network namespace with only loopback.
set -euo pipefail
if [[ -z ${ISOLATED:-} ]]; then
    [[ $EUID == 0 ]] || as_root=--map-root-user
    ISOLATED=1 exec unshare --net ${as_root:+"$as_root"} "$0" "$@"
fi
ip link set lo up
foxden=$1 model=$2 out=$(realpath -m "$3") url=http://127.0.0.1:8080/v1
shift 3
[[ $# != 0 ]] || set -- run swarm aider pi
mkdir -p "$out/home/.pi/agent"

llama-server -m "$model" --alias local --offline --port 8080 -np 4 -c 32768 --no-kv-unified -t "${THREADS:-$(nproc)}" \
    >>"$out/server.log" 2>&1 &
server=$!
trap 'kill $server' EXIT
until curl -fs "${url%/v1}/health" >/dev/null; do kill -0 $server && sleep 1; done

echo '{"providers": {"local": {"baseUrl": "'$url'", "api": "openai-completions", "apiKey": "none",
  "models": [{"id": "local", "contextWindow": 8192, "maxTokens": 2048}]}}}' >"$out/home/.pi/agent/models.json"
pi="HOME='$out/home' PI_OFFLINE=1 PI_TELEMETRY=0 pi --provider local --model local -p {prompt} </dev/null"
# aider is given the files and the test command, and the whole-file edits that it advises for weak models.
# shellcheck disable=SC2016
aider='check="python3 -m unittest"; [ -e Cargo.toml ] && check="cargo test"; [ -e package.json ] && check="node --test"
OPENAI_API_BASE='$url' OPENAI_API_KEY=none LITELLM_LOCAL_MODEL_COST_MAP=True aider --model openai/local --edit-format whole \
  --yes-always --no-analytics --no-check-update --no-show-release-notes --no-show-model-warnings --no-detect-urls --no-pretty \
  --no-gitignore --no-auto-commits --map-tokens 0 --auto-test --test-cmd "$check" --message {prompt} \
  $(git ls-files "*.py" "*.js" "*.rs" | grep -v test) $(git ls-files | grep test | sed "s/^/--read /") </dev/null'

cpu_seconds() { awk -v hz="$(getconf CLK_TCK)" '{ print int(($14 + $15) / hz) }' /proc/$server/stat; }
for agent; do
    case $agent in
        run) args=() ;;
        swarm) args=(-n 4) ;;
        aider) args=(--agent "$aider") ;;
        pi) args=(--agent "$pi") ;;
    esac
    args+=(small --timeout "${TIMEOUT:-600}")
    [[ ! -e $out/$agent/report.json ]] || args=(--resume)
    before=$(cpu_seconds)
    echo "== $agent"
    FOXDEN_HOME=$out/home/foxden "$foxden" --endpoint $url eval --out "$out/$agent" "${args[@]}"
    echo "The server used $(($(cpu_seconds) - before)) s of CPU."
done
