"""Collects the start of a prompt's or a response's text for the audit record."""

from collections.abc import Callable

from adapters.formats.contract import Stretch, TextFilter

MAX_LENGTH = 2000
READ_LENGTH = 2 * MAX_LENGTH
"""The number of characters that are scrubbed. Fewer are kept, so half a value cannot show at the cut."""


def shortened(text: str, scrub: Callable[[str], str]) -> str:
    """Returns the start of the text, scrubbed and cut to MAX_LENGTH characters."""
    scrubbed = scrub(text[:READ_LENGTH].encode(errors="replace").decode())
    return scrubbed if len(text) <= MAX_LENGTH else f"{scrubbed[:MAX_LENGTH]}…"


class Transcript:
    """The text of one response, collected part by part.

    The parts of a stream may interleave. Each is kept apart, so that a value in it stays whole for the
    scrubber.
    """

    def __init__(self) -> None:
        self._parts: list[list[str]] = []
        self._room = READ_LENGTH

    @property
    def text(self) -> str:
        return "\n".join(filter(None, map("".join, self._parts)))

    def add(self, text: str) -> None:
        """Adds a complete part."""
        self._begin_part()(text)

    def listening_to(self, edit: TextFilter) -> TextFilter:
        """Starts a part, and returns a filter that copies its input there before passing it to `edit`."""
        return _RecordingFilter(edit, self._begin_part())

    def _begin_part(self) -> Callable[[str], None]:
        pieces: list[str] = []
        if self._room > 0:
            self._parts.append(pieces)
        room = READ_LENGTH

        def append(text: str) -> None:
            nonlocal room
            if room > 0:
                pieces.append(text[:room])
                room, self._room = room - len(text), self._room - len(text)

        return append


class _RecordingFilter:
    def __init__(self, edit: TextFilter, append: Callable[[str], None]) -> None:
        self._edit = edit
        self._append = append

    def feed(self, text: str) -> list[Stretch]:
        self._append(text)
        return self._edit.feed(text)

    def finish(self) -> list[Stretch]:
        return self._edit.finish()
