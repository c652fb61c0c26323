"""The files that hold a chain's records."""

import re
from pathlib import Path
from typing import IO

_SEGMENT = re.compile(r"([0-9a-f]{8})-([0-9]{6,})\.jsonl")


def path_of(folder: Path, chain: str, number: int) -> Path:
    """While it is being written."""
    return folder / f"{chain}-{number:06d}.jsonl"


def in_folder(folder: Path) -> dict[str, dict[int, Path]]:
    """Each chain's segments, in order. A chain of which only the head is left has none."""
    chains: dict[str, dict[int, Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name)):
        if match := _SEGMENT.fullmatch(path.name):
            chains.setdefault(match[1], {})[int(match[2])] = path
        elif re.fullmatch(r"[0-9a-f]{8}\.head", path.name):
            chains.setdefault(path.stem, {})
    return chains


def opened(path: Path) -> IO[bytes]:
    """To read its lines."""
    return path.open("rb")


def delete(path: Path) -> None:
    path.unlink()
