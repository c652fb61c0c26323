"""Keeps compressed the events that must wait.

An event that brings four bytes of a call's arguments is some 250 bytes long, and 2 KB once it is parsed. Its
neighbours differ from it in little else, so together they shrink to a small multiple of what they bring.
"""

import zlib
from array import array
from collections.abc import Iterator, Sequence


class PackedEvents:
    """A compressed run of events, which iteration gives back byte for byte."""

    __slots__ = ("_compressed", "_lengths")

    def __init__(self, events: Sequence[bytes]) -> None:
        self._lengths = array("I", map(len, events))
        self._compressed = zlib.compress(b"".join(events), 1)

    def __iter__(self) -> Iterator[bytes]:
        joined, start = zlib.decompress(self._compressed), 0
        for length in self._lengths:
            yield joined[start : start + length]
            start += length

    @property
    def size(self) -> int:
        """The number of bytes that the events take while they are compressed."""
        return len(self._compressed) + self._lengths.itemsize * len(self._lengths)
