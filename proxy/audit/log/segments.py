"""Names, lists and opens segments, the numbered files that hold a chain's records."""

import io
import os
import re
from pathlib import Path
from typing import IO

from proxy.audit.log import frames

_COMPRESSED, _INDEX, _SUMMARY, _DRAFT = ".gz", ".index", ".summary", ".draft"
_FILE = re.compile(r"([0-9a-f]{8})(?:-([0-9]{6,})\.jsonl(?:\.gz)?|\.head)")
_DERIVED = re.compile(
    r"([0-9a-f]{8}-[0-9]{6,}\.jsonl(?:\.gz)?)(?:\.index|\.summary|(?:\.index|\.summary)?\.draft)"
)


def path_of(folder: Path, chain: str, number: int) -> Path:
    """Returns the path of a segment in its plain, uncompressed form."""
    return folder / f"{chain}-{number:06d}.jsonl"


def is_compressed(path: Path) -> bool:
    return path.name.endswith(_COMPRESSED)


def compressed(path: Path) -> Path:
    """Returns the path that the segment has once it is compressed."""
    return path if is_compressed(path) else path.with_name(path.name + _COMPRESSED)


def index_of(path: Path) -> str:
    """Returns the path of the segment's index.

    It is a string, because a search needs thousands, and making a Path costs more than opening the file.
    """
    return f"{path}{_INDEX}"


def summary_of(path: Path) -> str:
    return f"{path}{_SUMMARY}"


def draft_of(path: Path | str) -> Path:
    """Returns the temporary path under which a file is written until it is complete."""
    return Path(f"{path}{_DRAFT}")


def is_log(folder: Path) -> bool:
    """Returns whether the folder holds any segment or head."""
    return folder.is_dir() and any(map(_FILE.fullmatch, os.listdir(folder)))  # noqa: PTH208


def in_folder(folder: Path) -> dict[str, dict[int, Path]]:
    """Returns each chain's segments by number, in order. A chain that has only a head left has none."""
    # One listing can miss both names of a segment that is compressed meanwhile.
    earlier, names = os.listdir(folder), set(os.listdir(folder))  # noqa: PTH208
    names |= {each for each in earlier if each not in names and _is_still_there(folder / each)}
    chains: dict[str, dict[int, Path]] = {}
    found = [(match[1], int(match[2] or -1), match[0]) for match in map(_FILE.fullmatch, names) if match]
    for chain, number, name in sorted(found):
        own = chains.setdefault(chain, {})
        if number >= 0 and number not in own:  # The plain file is used for as long as it exists.
            own[number] = folder / name
    return chains


def _is_still_there(path: Path) -> bool:
    return not is_compressed(path) and compressed(path).exists()


def opened(path: Path) -> IO[bytes]:
    """Opens a segment to read its lines, even if it has been compressed since it was listed.

    Raises FileNotFoundError if the segment has expired.
    """
    try:
        file = path.open("rb")
    except FileNotFoundError:
        if is_compressed(path):
            raise
        return opened(compressed(path))
    return io.BufferedReader(frames.Unpacking(file), 64 * 1024) if is_compressed(path) else file


def status_of(path: Path) -> os.stat_result:
    """Returns a segment's `stat`, even if it has been compressed since it was listed.

    Raises FileNotFoundError if the segment has expired.
    """
    try:
        return path.stat()
    except FileNotFoundError:
        return compressed(path).stat()


def size_of(path: Path) -> int:
    """Returns the size of a segment's file, or zero if the segment has expired."""
    try:
        return status_of(path).st_size
    except FileNotFoundError:
        return 0


def delete(path: Path) -> None:
    """Deletes a segment and every file that was derived from it.

    The plain file goes first, which is how an archiver that is compressing it notices.
    """
    forms = path.with_name(path.name.removesuffix(_COMPRESSED)), compressed(path)
    derived = [*(Path(named(each)) for each in forms for named in (index_of, summary_of)), compressed(path)]
    for each in (*forms, *derived, *map(draft_of, derived)):
        each.unlink(missing_ok=True)


def leftovers(folder: Path) -> list[Path]:
    """Returns the drafts, and the indexes and summaries of segments that no longer exist."""
    names = set(os.listdir(folder))  # noqa: PTH208
    derived = filter(None, map(_DERIVED.fullmatch, names))
    return [folder / each[0] for each in derived if each[0].endswith(_DRAFT) or each[1] not in names]
