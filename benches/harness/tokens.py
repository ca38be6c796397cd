"""Counts tokens as SmolLM2 does, from its list of merges."""

import itertools
import re
from pathlib import Path

MERGES_URL = "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/merges.txt"
WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?(?:[^\s\w]|_)+|\d|\s+(?!\S)|\s+")
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# The merges spell every byte as a printable character.
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + index) for index, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def count(text: str, merges: Path) -> int:
    ranks = {tuple(line.split()): rank for rank, line in enumerate(merges.read_text("utf-8").splitlines())}
    total = 0
    for word in (word for part in re.split(r"(\d)", text) for word in WORD.findall(part)):
        parts = [SPELLING[byte] for byte in word.encode()]
        while known := [(ranks[pair], at) for at, pair in enumerate(itertools.pairwise(parts)) if pair in ranks]:
            _, at = min(known)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        total += len(parts)
    return total
