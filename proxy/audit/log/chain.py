"""The format of a record: a JSON line with a hash that covers the previous record, and an optional MAC."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.audit.log.keys import SIGNATURE, SIGNATURE_LENGTH, Key, Signed

FORMAT_VERSION = 1
NAME = re.compile(r"[0-9a-f]{8}")
MAX_LINE = 128 * 1024**2

_SEALED = re.compile(rb',"hash":"([0-9a-f]{64})"\}\n')
_SEAL_LENGTH = len(',"hash":""}\n') + 64
_SIGNED = re.compile(rb',"mac":"(%b)"' % SIGNATURE)
_UNSIGNED_END = -_SEAL_LENGTH - len(',"mac":""') - SIGNATURE_LENGTH


class ChainEntry(NamedTuple):
    """One link of a hash chain: the sequence number and the hash of a record.

    The default value stands for the start of a chain, before its first record.
    """

    seq: int = 0
    hash: str = "0" * 64

    @classmethod
    def of(cls, record: JsonObject) -> "ChainEntry":
        return cls(record["seq"], record["hash"])

    @property
    def line_ending(self) -> bytes:
        """The last bytes of the record's line, which identify it without parsing."""
        return f'{self.hash}"}}\n'.encode()


def seal(
    chain: str, previous: ChainEntry, time: str, records: Iterable[bytes], key: Key | None = None
) -> tuple[bytes, ChainEntry]:
    """Returns the records as hashed lines that follow `previous`, and the link of the last one.

    Each record is given as the members of a JSON object, without the braces. A line's hash covers every
    byte in front of it on that line.
    """
    template = (
        f'{{"version":{FORMAT_VERSION},"chain":"{chain}","seq":%d,"time":"{time}",%b,"prev":"%b"'.encode()
    )
    lines, seq, digest = [], previous.seq, previous.hash.encode()
    for members in records:
        seq += 1
        covered = template % (seq, members, digest)
        hasher = hashlib.sha256(covered)
        if key:  # The key signs the digest so far, so that the line is hashed only once.
            signature = b',"mac":"%b"' % key.sign(b"record " + hasher.digest())
            hasher.update(signature)
            covered += signature
        digest = hasher.hexdigest().encode()
        lines.append(b'%b,"hash":"%b"}\n' % (covered, digest))
    return b"".join(lines), ChainEntry(seq, digest.decode())


def is_intact(line: bytes) -> bool:
    """Returns whether the line's hash matches its content."""
    match = _SEALED.fullmatch(line[-_SEAL_LENGTH:])
    return bool(match and hashlib.sha256(line[:-_SEAL_LENGTH]).hexdigest().encode() == match[1])


def signed_part(line: bytes) -> Signed | None:
    """Returns the line's signature and the message that it signs, or None for an unsigned record."""
    match = _SIGNED.fullmatch(line[_UNSIGNED_END:-_SEAL_LENGTH])
    return Signed(b"record " + hashlib.sha256(line[:_UNSIGNED_END]).digest(), match[1]) if match else None
