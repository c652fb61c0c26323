"""Patterns on RE2, whose time is linear in the text whatever the pattern. They read UTF-8."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import re2

Pattern = Any
IN_EVERY_TEXT = r"\z"

_ANYWHERE = re2._Anchor.UNANCHORED
_TOKEN = re.compile(
    r"(?P<syntax>\(\?P?<\w+>|\(\?[a-zA-Z-]*[:)]|\{\d+(?:,\d*)?\}|[()|*+?])"
    r"|\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\\[pPx]\{.*?\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\.|.",
    re.DOTALL,
)


class BadPattern(ValueError):
    pass


def utf8(text: str) -> bytes:
    """Each character stays one, even half of a pair."""
    return text.encode(errors="replace")


def _options(length: int) -> Any:
    options = re2.Options()
    options.log_errors = False  # It would print the pattern, which may be a list of values.
    # RE2 fills all that it is given with states, in time. Only a long list of words needs much.
    options.max_mem = min(8 * 1024**2 + 1024 * length, 256 * 1024**2)
    return options


def compiled(source: str) -> Pattern:
    try:
        return re2.compile(utf8(source), _options(len(source)))
    except re2.error as error:
        raise BadPattern(error.args[0].decode(errors="replace").partition(":")[0]) from None
    finally:
        re2.purge()  # Its cache would keep one caller's values.


def finder_of(source: str) -> Callable[[bytes], bool]:
    """Says whether the pattern is in a text. For a short one, `search` costs more than the search.

    This is outside the documented API, so `pyproject.toml` allows no release later than the tested one.
    """
    match = compiled(source)._regexp.Match
    return lambda raw: match(_ANYWHERE, raw, 0, len(raw))[0][0] >= 0


class Locator:
    """Finds a pattern's matches with the same undocumented call as `finder_of`, and for the same reason."""

    def __init__(self, source: str) -> None:
        self.pattern = compiled(source)
        self._match: Callable[..., list[tuple[int, int]]] = self.pattern._regexp.Match

    def search(self, raw: bytes, position: int = 0) -> list[tuple[int, int]]:
        """Returns the bytes that the next match and each of its groups span. One that is absent has -1."""
        return self._match(_ANYWHERE, raw, position, len(raw))

    def is_in(self, raw: bytes) -> bool:
        return self.search(raw)[0][0] >= 0

    def spans_in(self, text: str, *, overlapping: bool) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each match, in characters."""
        raw, position, counted, characters = utf8(text), 0, 0, 0
        is_ascii = len(raw) == len(text)
        while position <= len(raw):
            start, end = self.search(raw, position)[0]
            if start < 0:
                return
            if is_ascii:
                yield start, end
            else:
                characters, counted = characters + len(raw[counted:start].decode()), start
                yield characters, characters + len(raw[start:end].decode())
            position = start + 1 if overlapping else max(end, start + 1)


class PatternSet:
    """Tells in one pass which of several patterns are in a text."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._all = range(len(sources))
        self._set = re2.Set.SearchSet(_options(sum(map(len, sources))))
        for source in (*sources, IN_EVERY_TEXT):
            self._set.Add(utf8(source))
        self._set.Compile()

    def found_in(self, raw: bytes) -> Container[int]:
        """No match at all means that RE2 gave up before the end."""
        found: Container[int] = self._set.Match(raw) or self._all
        return found


def escaped(text: str) -> str:
    return re.sub(r"[\x00-/:-@\[-^`{-\x7f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def any_of(sources: list[str]) -> str:
    """Group names are dropped, since two patterns may share one."""
    return "|".join(f"(?:{_TOKEN.sub(_unnamed, each)})" for each in sources) or r"\z."


def unfinished(source: str) -> str:
    """Matches the longest end of a text that more text could make a match, or a longer one."""
    return rf"(?:{_TOKEN.sub(_or_the_end, source)}|)\z"


def _unnamed(token: re.Match[str]) -> str:
    if token["quoted"] is not None:
        return escaped(token["quoted"])
    return "(?:" if token["syntax"] and token[0].endswith(">") else token[0]


def _or_the_end(token: re.Match[str]) -> str:
    if token["syntax"]:
        return _unnamed(token)
    atoms = [token[0]] if token["quoted"] is None else map(escaped, token["quoted"])
    return "".join(rf"(?:{atom}|\z)" for atom in atoms)
