"""The stored format: segments of lines, each sealed with a hash that covers the one before."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 1

_SEALED = re.compile(rb',"hash":"([0-9a-f]{64})"\}\n')
_SEAL_LENGTH = len(',"hash":""}\n') + 64
_HEAD = re.compile(rb"([0-9]{20}) ([0-9a-f]{64})\n")


class Link(NamedTuple):
    """A place in a chain: the record that has this number and this hash."""

    seq: int = 0
    hash: str = "0" * 64

    def as_head(self) -> bytes:
        """Always the same length, so that one write replaces it."""
        return f"{self.seq:020d} {self.hash}\n".encode()


def read_head(content: bytes) -> Link | None:
    match = _HEAD.fullmatch(content)
    return Link(int(match[1]), match[2].decode()) if match else None


def head_path(folder: Path, chain: str) -> Path:
    """Holds the chain's last link, without which a removed last record would go unseen."""
    return folder / f"{chain}.head"


def seal(chain: str, previous: Link, time: str, records: Iterable[bytes]) -> tuple[bytes, Link]:
    """Each record is the inside of a JSON object. A hash covers every byte in front of it on its line."""
    form = f'{{"version":{FORMAT_VERSION},"chain":"{chain}","seq":%d,"time":"{time}",%b,"prev":"%b"'.encode()
    lines, seq, digest = [], previous.seq, previous.hash.encode()
    for members in records:
        seq += 1
        covered = form % (seq, members, digest)
        digest = hashlib.sha256(covered).hexdigest().encode()
        lines.append(b'%b,"hash":"%b"}\n' % (covered, digest))
    return b"".join(lines), Link(seq, digest.decode())


def is_intact(line: bytes) -> bool:
    match = _SEALED.fullmatch(line[-_SEAL_LENGTH:])
    return bool(match and hashlib.sha256(line[:-_SEAL_LENGTH]).hexdigest().encode() == match[1])
