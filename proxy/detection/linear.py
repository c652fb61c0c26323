"""Patterns on RE2, whose time is linear in the text whatever the pattern. They match UTF-8 bytes."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import re2

Pattern = Any
IN_EVERY_TEXT = r"\z"

_TOKEN = re.compile(
    r"(?P<syntax>\(\?P?<\w+>|\(\?[a-zA-Z-]*[:)]|\{\d+(?:,\d*)?\}|[()|*+?])"
    r"|\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\\[pPx]\{.*?\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\.|.",
    re.DOTALL,
)


class BadPattern(ValueError):
    """RE2 cannot compile a pattern. The message does not quote it."""


def utf8(text: str) -> bytes:
    """Returns the text in UTF-8. A lone surrogate becomes `?`, so the number of characters stays the same."""
    return text.encode(errors="replace")


def _options(length: int) -> Any:
    options = re2.Options()
    options.log_errors = False  # It would print the pattern, which may be a list of values.
    # RE2's state cache grows to fill all the memory that it may use. Only a long list of words needs much.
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
    """Returns a function that says whether the pattern occurs in a text."""
    search = compiled(source).search
    return lambda raw: search(raw) is not None


class Locator:
    """Finds where a pattern matches."""

    def __init__(self, source: str) -> None:
        self.pattern = compiled(source)
        self._search = self.pattern.search
        self._groups = range(self.pattern.groups + 1)

    def search(self, raw: bytes, position: int = 0) -> list[tuple[int, int]]:
        """Returns the byte spans of the next match and of each of its groups. An absent one is (-1, -1)."""
        match = self._search(raw, position)
        return list(map(match.span, self._groups)) if match else [(-1, -1)] * len(self._groups)

    def is_in(self, raw: bytes) -> bool:
        return self._search(raw) is not None

    def spans_in(self, text: str, *, overlapping: bool) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each match, in characters."""
        raw, position, counted, characters = utf8(text), 0, 0, 0
        is_ascii = len(raw) == len(text)
        while position <= len(raw) and (match := self._search(raw, position)):
            start, end = match.span()
            if is_ascii:
                yield start, end
            else:
                characters, counted = characters + len(raw[counted:start].decode()), start
                yield characters, characters + len(raw[start:end].decode())
            position = start + 1 if overlapping else max(end, start + 1)


class PatternSet:
    """Finds in one pass which of several patterns occur in a text."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._all = range(len(sources))
        self._set = re2.Set.SearchSet(_options(sum(map(len, sources))))
        for source in (*sources, IN_EVERY_TEXT):
            self._set.Add(utf8(source))
        self._set.Compile()

    def found_in(self, raw: bytes) -> Container[int]:
        """Returns the indexes of the patterns that occur, or of all patterns if RE2 gave up.

        One extra pattern matches every text, so an empty result means that RE2 did not reach the end.
        """
        found: Container[int] = self._set.Match(raw) or self._all
        return found


def escaped(text: str) -> str:
    return re.sub(r"[\x00-/:-@\[-^`{-\x7f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def any_of(sources: list[str]) -> str:
    """Returns a pattern that matches any of these. It drops group names, since two may share one."""
    return "|".join(f"(?:{_TOKEN.sub(_unnamed, each)})" for each in sources) or r"\z."


def unfinished(source: str) -> str:
    """Returns a pattern for the longest end of a text that more text could make a match, or a longer one."""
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
