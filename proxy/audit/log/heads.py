"""A chain's head names its last record, so that removing records from the end can be detected.

The head is stored in a file beside the chain. A keyed chain's head is also published elsewhere.
"""

import os
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.keys import SIGNATURE, Key, Signed

MAX_LENGTH = 256

_HEAD = re.compile(rb"(([0-9]{20}) ([0-9a-f]{64}))(?: (%b))?\n" % SIGNATURE)
_PUBLISHED = r"\b([0-9a-f]{8,}):([0-9]{1,20}):([0-9a-f]{64})\b"
_STORED = re.compile(_PUBLISHED + r" (sidecar|collector) (.+)", re.DOTALL)


class Head(NamedTuple):
    """The content of a head file."""

    link: ChainEntry
    signed: Signed | None = None


def path_of(folder: Path, chain: str) -> Path:
    return folder / f"{chain}.head"


def content(chain: str, link: ChainEntry, key: Key | None) -> bytes:
    """Returns the bytes of a head file. They never get shorter, so one write replaces the old head."""
    text = f"{link.seq:020d} {link.hash}".encode()
    return b"%b %b\n" % (text, key.sign(_message(chain, text))) if key else text + b"\n"


def parse(chain: str, content: bytes) -> Head | None:
    """Returns the head, or None if it is damaged. An empty file is the head of an empty chain."""
    if not (match := _HEAD.fullmatch(content)):
        return None if content else Head(ChainEntry())
    signed = Signed(_message(chain, match[1]), match[4]) if match[4] else None
    return Head(ChainEntry(int(match[2]), match[3].decode()), signed)


def read(folder: Path, chain: str) -> Head | None:
    """Returns the chain's stored head, or None if it is missing or damaged."""
    try:
        with path_of(folder, chain).open("rb") as file:
            before, now = None, os.pread(file.fileno(), MAX_LENGTH, 0)
            for _ in range(100):  # A read during a write may mix the old head and the new.
                before, now = now, os.pread(file.fileno(), MAX_LENGTH, 0)
                if now == before:
                    break
    except FileNotFoundError:
        return None
    return parse(chain, now)


def is_emptied(folder: Path, chain: str) -> bool:
    """Returns whether the head file is empty, which is right only while its chain has no record."""
    try:
        return not path_of(folder, chain).stat().st_size
    except FileNotFoundError:
        return False


def _message(chain: str, text: bytes) -> bytes:
    return b"head %b %b" % (chain.encode(), text)


class PublishedHead(NamedTuple):
    """A head that was published outside the log's folder: in Redis, or in the process's own log."""

    chain: str
    link: ChainEntry
    writer: str = ""
    """The head's publisher: `sidecar` or `collector`. It is empty for a head given to `verify` by hand."""
    place: str = ""
    """The publisher's folder, as `place_of` gives it. It is empty whenever `writer` is."""

    def __str__(self) -> str:
        return f"{self.chain}:{self.link.seq}:{self.link.hash}"

    def stored(self) -> str:
        """Returns the form that is kept in Redis."""
        return f"{self} {self.writer} {self.place}"


def place_of(folder: Path) -> str:
    """Returns the host and path of a folder, which identify it without relying on its content."""
    return f"{socket.gethostname()}:{folder.resolve()}"


def from_store(text: str) -> PublishedHead | None:
    """Parses a head that was read from Redis. Returns None if it is malformed."""
    match = _STORED.fullmatch(text)
    return PublishedHead(match[1], ChainEntry(int(match[2]), match[3]), match[4], match[5]) if match else None


def mentioned_in(lines: Iterable[str]) -> Iterator[PublishedHead]:
    """Yields the heads that appear in lines of text, such as a sidecar's own log."""
    for line in lines:
        if '"chain":"' in line:  # Audit records are skipped, because a caller can put anything in them.
            continue
        for chain, seq, digest in re.findall(_PUBLISHED, line):
            yield PublishedHead(chain, ChainEntry(int(seq), digest))
