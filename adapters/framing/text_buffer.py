"""A buffer for a text that arrives in many short pieces."""

_JOINED_AT_ONCE = 64


class TextBuffer:
    """Joins pieces as they come. In a list or a StringIO each would stay an object of 50 bytes or more."""

    __slots__ = ("_joined", "_length", "_recent")

    def __init__(self) -> None:
        self._joined: list[str] = []
        self._recent: list[str] = []
        self._length = 0

    def add(self, piece: str) -> None:
        self._recent.append(piece)
        self._length += len(piece)
        if len(self._recent) == _JOINED_AT_ONCE:
            self._joined.append("".join(self._recent))
            self._recent.clear()

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        return "".join(self._joined + self._recent)
