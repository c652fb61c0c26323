"""A chain's last link, without which a removed end would go unseen: beside the chain, and published."""

import os
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from proxy.audit.chain import ChainEntry
from proxy.audit.keys import SIGNATURE, Key, Signed

MAX_LENGTH = 256

_HEAD = re.compile(rb"(([0-9]{20}) ([0-9a-f]{64}))(?: (%b))?\n" % SIGNATURE)
_PUBLISHED = r"\b([0-9a-f]{8,}):([0-9]{1,20}):([0-9a-f]{64})\b"
_STORED = re.compile(_PUBLISHED + r" (sidecar|collector) (.+)", re.DOTALL)


class Head(NamedTuple):
    link: ChainEntry
    signed: Signed | None = None


def path_of(folder: Path, chain: str) -> Path:
    return folder / f"{chain}.head"


def content(chain: str, link: ChainEntry, key: Key | None) -> bytes:
    """It never gets shorter, so one write replaces it."""
    text = f"{link.seq:020d} {link.hash}".encode()
    return b"%b %b\n" % (text, key.sign(_message(chain, text))) if key else text + b"\n"


def parse(chain: str, content: bytes) -> Head | None:
    if not (match := _HEAD.fullmatch(content)):
        return None if content else Head(ChainEntry())
    signed = Signed(_message(chain, match[1]), match[4]) if match[4] else None
    return Head(ChainEntry(int(match[2]), match[3].decode()), signed)


def read(folder: Path, chain: str) -> Head | None:
    """None if it is missing or damaged."""
    try:
        with path_of(folder, chain).open("rb") as file:
            before, now = None, os.pread(file.fileno(), MAX_LENGTH, 0)
            for _ in range(100):  # A read that meets a write may get part of each.
                before, now = now, os.pread(file.fileno(), MAX_LENGTH, 0)
                if now == before:
                    break
    except FileNotFoundError:
        return None
    return parse(chain, now)


def is_emptied(folder: Path, chain: str) -> bool:
    """Whether the head's file has no bytes, which is right only while its chain has no record."""
    try:
        return not path_of(folder, chain).stat().st_size
    except FileNotFoundError:
        return False


def _message(chain: str, text: bytes) -> bytes:
    return b"head %b %b" % (chain.encode(), text)


class Published(NamedTuple):
    chain: str
    link: ChainEntry
    writer: str = ""
    """`sidecar` or `collector`. Empty, like `place`, for one that the person who verifies has named."""
    place: str = ""

    def __str__(self) -> str:
        return f"{self.chain}:{self.link.seq}:{self.link.hash}"

    def stored(self) -> str:
        return f"{self} {self.writer} {self.place}"


def place_of(folder: Path) -> str:
    """Tells a fleet's folders apart by something that is not kept in them."""
    return f"{socket.gethostname()}:{folder.resolve()}"


def from_store(text: str) -> Published | None:
    match = _STORED.fullmatch(text)
    return Published(match[1], ChainEntry(int(match[2]), match[3]), match[4], match[5]) if match else None


def mentioned_in(lines: Iterable[str]) -> Iterator[Published]:
    for line in lines:
        if '"chain":"' in line:  # A record, in which a caller may have written anything.
            continue
        for chain, seq, digest in re.findall(_PUBLISHED, line):
            yield Published(chain, ChainEntry(int(seq), digest))
