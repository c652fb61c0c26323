"""Frames an MCP subscription that a server streams as JSON lines, where the protocol asks for events."""

from collections.abc import Iterator

from adapters.errors import TooLarge
from adapters.framing import sse


class JsonLines:
    """Makes events of JSON lines, in which the conformance suite's own server streams a subscription.

    Such a response would never end if it were read whole.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = bytearray()
        self._is_one_document = False

    def feed(self, chunk: bytes) -> Iterator[sse.Event]:
        for piece in chunk.splitlines(keepends=True):
            self._held += piece
            if len(self._held) > self._limit:
                raise TooLarge(f"one message of the stream is over {self._limit} bytes (bounds.event)")
            if piece.endswith((b"\r", b"\n")) and not self._is_one_document:
                # An indented response, such as an error, is whole only when the body ends.
                self._is_one_document = bytes(self._held.rstrip()[-1:]) not in (b"", b"}")
                if not self._is_one_document and (event := self.finish()):
                    yield event

    def finish(self) -> sse.Event | None:
        """Returns the event for the bytes that are still held, or None if they are blank."""
        data = b" ".join(self._held.strip().splitlines())
        self._held.clear()
        return sse.Event(sse.encode(data), data=data) if data else None
