"""The files that hold a chain's records."""

import io
import os
import re
from pathlib import Path
from typing import IO

from proxy.audit import frames

_COMPRESSED, _INDEX, _SUMMARY, _DRAFT = ".gz", ".index", ".summary", ".draft"
_FILE = re.compile(r"([0-9a-f]{8})(?:-([0-9]{6,})\.jsonl(?:\.gz)?|\.head)")
_DERIVED = re.compile(
    r"([0-9a-f]{8}-[0-9]{6,}\.jsonl(?:\.gz)?)(?:\.index|\.summary|(?:\.index|\.summary)?\.draft)"
)


def path_of(folder: Path, chain: str, number: int) -> Path:
    """While it is being written."""
    return folder / f"{chain}-{number:06d}.jsonl"


def is_compressed(path: Path) -> bool:
    return path.name.endswith(_COMPRESSED)


def compressed(path: Path) -> Path:
    return path if is_compressed(path) else path.with_name(path.name + _COMPRESSED)


def index_of(path: Path) -> str:
    """A string, since a search makes thousands, and a Path costs more than to open one."""
    return f"{path}{_INDEX}"


def summary_of(path: Path) -> str:
    return f"{path}{_SUMMARY}"


def draft_of(path: Path | str) -> Path:
    """Where a file is written until it is whole."""
    return Path(f"{path}{_DRAFT}")


def is_log(folder: Path) -> bool:
    return folder.is_dir() and any(map(_FILE.fullmatch, os.listdir(folder)))  # noqa: PTH208


def in_folder(folder: Path) -> dict[str, dict[int, Path]]:
    """Each chain's segments, in order. A chain of which only the head is left has none."""
    # One listing can miss both names of a segment that is compressed meanwhile.
    earlier, names = os.listdir(folder), set(os.listdir(folder))  # noqa: PTH208
    names |= {each for each in earlier if each not in names and _is_still_there(folder / each)}
    chains: dict[str, dict[int, Path]] = {}
    found = [(match[1], int(match[2] or -1), match[0]) for match in map(_FILE.fullmatch, names) if match]
    for chain, number, name in sorted(found):
        own = chains.setdefault(chain, {})
        if number >= 0 and number not in own:  # The plain one counts for as long as it is there.
            own[number] = folder / name
    return chains


def _is_still_there(path: Path) -> bool:
    return not is_compressed(path) and compressed(path).exists()


def opened(path: Path) -> IO[bytes]:
    """To read its lines, even if it has been compressed since. Raises FileNotFoundError if it expired."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        if is_compressed(path):
            raise
        return opened(compressed(path))
    return io.BufferedReader(frames.Unpacking(file), 64 * 1024) if is_compressed(path) else file


def status_of(path: Path) -> os.stat_result:
    """Even if it has been compressed since. Raises FileNotFoundError if it expired."""
    try:
        return path.stat()
    except FileNotFoundError:
        return compressed(path).stat()


def size_of(path: Path) -> int:
    """Zero if it expired."""
    try:
        return status_of(path).st_size
    except FileNotFoundError:
        return 0


def delete(path: Path) -> None:
    """With all that was made from it. The plain one goes first, which is how an archiver notices."""
    forms = path.with_name(path.name.removesuffix(_COMPRESSED)), compressed(path)
    derived = [*(Path(named(each)) for each in forms for named in (index_of, summary_of)), compressed(path)]
    for each in (*forms, *derived, *map(draft_of, derived)):
        each.unlink(missing_ok=True)


def leftovers(folder: Path) -> list[Path]:
    """Drafts, and the indexes and summaries of what is gone."""
    names = set(os.listdir(folder))  # noqa: PTH208
    derived = filter(None, map(_DERIVED.fullmatch, names))
    return [folder / each[0] for each in derived if each[0].endswith(_DRAFT) or each[1] not in names]
