"""The stored format: lines, each sealed with a hash that covers the one before, and perhaps signed."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.audit.keys import SIGNATURE, SIGNATURE_LENGTH, Key, Signed

FORMAT_VERSION = 1
NAME = re.compile(r"[0-9a-f]{8}")
MAX_LINE = 128 * 1024**2

_SEALED = re.compile(rb',"hash":"([0-9a-f]{64})"\}\n')
_SEAL_LENGTH = len(',"hash":""}\n') + 64
_SIGNED = re.compile(rb',"mac":"(%b)"' % SIGNATURE)
_UNSIGNED_END = -_SEAL_LENGTH - len(',"mac":""') - SIGNATURE_LENGTH


class ChainEntry(NamedTuple):
    """A place in a chain: the record that has this number and this hash."""

    seq: int = 0
    hash: str = "0" * 64

    @classmethod
    def of(cls, record: JsonObject) -> "ChainEntry":
        return cls(record["seq"], record["hash"])

    @property
    def line_ending(self) -> bytes:
        """By which its line is known without parsing it."""
        return f'{self.hash}"}}\n'.encode()


def seal(
    chain: str, previous: ChainEntry, time: str, records: Iterable[bytes], key: Key | None = None
) -> tuple[bytes, ChainEntry]:
    """Each record is the inside of a JSON object. A hash covers every byte in front of it on its line."""
    form = f'{{"version":{FORMAT_VERSION},"chain":"{chain}","seq":%d,"time":"{time}",%b,"prev":"%b"'.encode()
    lines, seq, digest = [], previous.seq, previous.hash.encode()
    for members in records:
        seq += 1
        covered = form % (seq, members, digest)
        hasher = hashlib.sha256(covered)
        if key:  # It signs the digest so far, so that the line is read only once.
            signature = b',"mac":"%b"' % key.sign(b"record " + hasher.digest())
            hasher.update(signature)
            covered += signature
        digest = hasher.hexdigest().encode()
        lines.append(b'%b,"hash":"%b"}\n' % (covered, digest))
    return b"".join(lines), ChainEntry(seq, digest.decode())


def is_intact(line: bytes) -> bool:
    match = _SEALED.fullmatch(line[-_SEAL_LENGTH:])
    return bool(match and hashlib.sha256(line[:-_SEAL_LENGTH]).hexdigest().encode() == match[1])


def signed_part(line: bytes) -> Signed | None:
    """None for a record that was written without a key."""
    match = _SIGNED.fullmatch(line[_UNSIGNED_END:-_SEAL_LENGTH])
    return Signed(b"record " + hashlib.sha256(line[:_UNSIGNED_END]).digest(), match[1]) if match else None
