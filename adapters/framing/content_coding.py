"""Decompresses a body according to its Content-Encoding, piece by piece and under a size cap."""

import sys
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from adapters.errors import Malformed, TooLarge, UnsupportedEncoding

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(wbits=31),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}
# Each gzip member or zstd frame costs a new decompressor, and an empty one adds nothing to the size.
_MAX_MEMBERS_PER_READ = 1024


class Decoder:
    """Decompresses one body that arrives in pieces."""

    def __init__(self, coding: str, limit: int) -> None:
        """`limit` bounds what one call of `feed` returns."""
        self._coding = coding.strip().lower()
        if self._coding not in ("", "identity", *_DECOMPRESSORS):
            raise UnsupportedEncoding(f"Content-Encoding must be one of {', '.join(_DECOMPRESSORS)}")
        self._limit = limit
        self._member: Any = None

    def feed(self, data: bytes) -> bytes:
        if self._coding not in _DECOMPRESSORS:
            return data
        decoded = bytearray()
        for _ in range(_MAX_MEMBERS_PER_READ):
            if not data:
                return bytes(decoded)
            self._member = self._member or _DECOMPRESSORS[self._coding]()
            try:
                decoded += self._member.decompress(data, self._limit - len(decoded) + 1)
            except (zlib.error, zstd.ZstdError):
                raise Malformed(f"the body is not valid {self._coding}") from None
            if len(decoded) > self._limit:
                raise TooLarge(f"the body is over {self._limit} bytes once decompressed (bounds.body)")
            data = b""
            if self._member.eof:
                data, self._member = self._member.unused_data, None
        raise TooLarge(f"the body has more than {_MAX_MEMBERS_PER_READ} compressed parts")

    def finish(self) -> None:
        """Raises Malformed if the body ended inside a compressed part."""
        if self._member is not None:
            raise Malformed(f"the {self._coding} body is cut short")


def decode(body: bytes, coding: str, limit: int) -> bytes:
    """Returns a whole body decompressed. Raises TooLarge if that is over `limit` bytes."""
    if not coding:
        return body
    decoder = Decoder(coding, limit)
    decoded = decoder.feed(body)
    decoder.finish()
    return decoded


@lru_cache(maxsize=16)
def decodable(accept_encoding: str) -> str:
    """Returns an Accept-Encoding value without the codings that could not be inspected."""
    kept = [
        offer.strip()
        for offer in accept_encoding.split(",")
        if offer.partition(";")[0].strip().lower() in _DECOMPRESSORS
    ]
    return ", ".join(kept) or "identity"
