#!/usr/bin/env bash
# Makes docs/swarm.svg: the swarm view during `foxden demo`, after one agent was killed. It needs tmux.
# Its argument is the foxden program [default: the one on PATH].
set -euo pipefail
here=$(dirname "$0")

"$here/capture.py" --size 110x28 \
    --do 'wait:coder-7' --do 'key:Down Down x' --do 'wait:1 restart' \
    --do 'wait:(?s)(?=.*sent back)(?=.*[3-6]/8 done)(?=.*(writes.*){3})' --do "shot:$here/../docs/swarm.svg" \
    --do 'key:q' --do 'wait:scratch project is gone' \
    -- "${1:-foxden}" demo
