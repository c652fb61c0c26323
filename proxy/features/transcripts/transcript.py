"""The text of a prompt or an answer, as far as a record keeps it."""

from collections.abc import Callable

from adapters.formats.contract import Stretch, TextFilter

MAX_LENGTH = 2000
READ_LENGTH = 2 * MAX_LENGTH
"""More is scrubbed than is kept, or half a value would show at the cut."""


def shortened(text: str, scrub: Callable[[str], str]) -> str:
    scrubbed = scrub(text[:READ_LENGTH].encode(errors="replace").decode())
    return scrubbed if len(text) <= MAX_LENGTH else f"{scrubbed[:MAX_LENGTH]}…"


class Transcript:
    """The parts of a stream may take turns, and a value is recognised only within its own."""

    def __init__(self) -> None:
        self._parts: list[list[str]] = []
        self._room = READ_LENGTH

    @property
    def text(self) -> str:
        return "\n".join(filter(None, map("".join, self._parts)))

    def add(self, text: str) -> None:
        self._begin_part()(text)

    def listening_to(self, edit: TextFilter) -> TextFilter:
        return _Listener(edit, self._begin_part())

    def _begin_part(self) -> Callable[[str], None]:
        pieces: list[str] = []
        if self._room > 0:
            self._parts.append(pieces)
        room = READ_LENGTH

        def hear(text: str) -> None:
            nonlocal room
            if room > 0:
                pieces.append(text[:room])
                room, self._room = room - len(text), self._room - len(text)

        return hear


class _Listener:
    def __init__(self, edit: TextFilter, hear: Callable[[str], None]) -> None:
        self._edit = edit
        self._hear = hear

    def feed(self, text: str) -> list[Stretch]:
        self._hear(text)
        return self._edit.feed(text)

    def finish(self) -> list[Stretch]:
        return self._edit.finish()
