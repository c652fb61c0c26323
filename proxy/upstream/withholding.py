"""Keeps a credential out of the response: a key in the URL, which links often repeat, or an OAuth token."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.errors import TooLarge
from adapters.framing.content_coding import Decoder
from proxy.detection.scrubber import SHORTEST_SECRET
from proxy.upstream.client import Exchange, Upload, UpstreamError


class WithholdingExchange(Exchange):
    """An exchange whose response has an `x` for each byte of a secret, so that every length stays right.

    A link with such a key still works through the sidecar, which replaces the parameter.
    """

    def __init__(self, secrets: Iterable[str], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._secrets = [each.encode() for each in secrets if len(each) >= SHORTEST_SECRET]
        self._tail = b""
        """The end of the last chunk, if a secret may start there."""

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> None:
        headers["Accept-Encoding"] = "identity"
        await super().send(method, target, headers, body)
        hidden = CIMultiDict(
            (name, self._hidden(value.encode(errors="surrogateescape")).decode(errors="surrogateescape"))
            for name, value in self.headers.items()
        )
        if hidden.get("Content-Encoding", "identity").lower() != "identity":
            self._expect_compressed(hidden)
        self.headers = CIMultiDictProxy(hidden)

    def _expect_compressed(self, headers: CIMultiDict[str]) -> None:
        raise UpstreamError("compressed its answer, although Sidegate must look there for its own key")

    def _decoded(self, chunk: bytes) -> bytes:
        return chunk

    async def read(self, max_wait: float | None = None) -> bytes | None:
        while chunk := await super().read(max_wait):
            data = self._hidden(self._tail + self._decoded(chunk))
            cut = min((_start_of_a_part(data, each) for each in self._secrets), default=len(data))
            self._tail = data[cut:]
            if cut:
                return data[:cut]
        if chunk is not None:
            chunk, self._tail = self._tail, b""
        return chunk

    async def read_all(self, limit: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self.read():
            self.has_started = True
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
        return b"".join(chunks)

    def _hidden(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"x" * len(secret))
        return data


class BearerExchange(WithholdingExchange):
    """An exchange whose response is without the bearer token of its request, and is never compressed."""

    def __init__(self, limit: int, *arguments: Any) -> None:
        """`limit` bounds what one chunk of a compressed body may become."""
        super().__init__((), *arguments)
        self._limit = limit
        self._decoder: Decoder | None = None

    def withhold(self, token: str) -> None:
        """Hides this token too, as it is and as a URL, JSON or HTML would have it."""
        slashes = token.replace("/", "\\/")
        forms = {token, quote(token, safe=""), quote(token), slashes}
        forms |= {token.replace("+", "\\u002B"), token.replace("=", "\\u003d"), token.replace("+", "&#43;")}
        if token.count(".") == 2:  # A JWT may be shown in parts, and the rest is of no use without this one.
            forms.add(token.rpartition(".")[2])
        new = {each.encode() for each in forms if len(each) >= SHORTEST_SECRET}
        self._secrets = sorted({*self._secrets, *new}, key=len, reverse=True)

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> None:
        self.withhold(headers.get("Authorization", "").removeprefix("Bearer "))
        await super().send(method, target, headers, body)

    def _expect_compressed(self, headers: CIMultiDict[str]) -> None:
        self._decoder = Decoder(", ".join(headers.popall("Content-Encoding")), self._limit)
        headers.popall("Content-Length", None)

    def _decoded(self, chunk: bytes) -> bytes:
        return self._decoder.feed(chunk) if self._decoder else chunk

    async def read(self, max_wait: float | None = None) -> bytes | None:
        chunk = await super().read(max_wait)
        if chunk == b"" and self._decoder:
            self._decoder.finish()
        return chunk


def _start_of_a_part(data: bytes, secret: bytes) -> int:
    """Returns where the longest end of the data starts that is a beginning of the secret, or its length."""
    start = max(len(data) - len(secret), -1)
    while (start := data.find(secret[0], start + 1)) >= 0:
        if secret.startswith(data[start:]):
            return start
    return len(data)
