"""The origin file of a collected chain, which says where the collector's copy begins.

The collector cannot record that in the chain itself, because only the chain's sidecar may extend it.
"""

import re
from pathlib import Path
from typing import NamedTuple

from proxy.audit.log import durable
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.keys import SIGNATURE, Key, Signed

_ORIGIN = re.compile(
    rb"(1 ([0-9]{1,20}) ([0-9]{1,20}) ([0-9a-f]{64}) ([0-9T:.Z-]{24}))(?: (%b))?\n" % SIGNATURE
)


class Origin(NamedTuple):
    """The content of an origin file."""

    joined_after: int
    """The number of records that the chain had before the first one that was collected."""
    start: ChainEntry
    """The record before the oldest one that retention has left."""
    since: str
    """The time at which the origin was first signed, or was written if it is unsigned."""
    signed: Signed | None = None


def path_of(folder: Path, chain: str) -> Path:
    return folder / f"{chain}.collected"


def is_collected(folder: Path, chain: str) -> bool:
    """Returns whether the chain is a collector's copy, and not a sidecar's own."""
    return path_of(folder, chain).exists()


def read(folder: Path, chain: str) -> Origin | None:
    """Returns the chain's origin, or None if it is missing or damaged."""
    try:
        with path_of(folder, chain).open("rb") as file:
            match = _ORIGIN.fullmatch(file.read(512))
    except FileNotFoundError:
        return None
    if match is None:
        return None
    signed = Signed(_message(chain, match[1]), match[6]) if match[6] else None
    return Origin(int(match[2]), ChainEntry(int(match[3]), match[4].decode()), match[5].decode(), signed)


def write(folder: Path, chain: str, origin: Origin, key: Key | None) -> None:
    text = f"1 {origin.joined_after} {origin.start.seq} {origin.start.hash} {origin.since}".encode()
    signature = b" " + key.sign(_message(chain, text)) if key else b""
    durable.replace(path_of(folder, chain), text + signature + b"\n")


def _message(chain: str, text: bytes) -> bytes:
    return b"origin %b %b" % (chain.encode(), text)
