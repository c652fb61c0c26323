"""Patterns on RE2, whose time is linear in the text whatever the pattern. They read UTF-8."""

import re
from typing import Any

import re2

Pattern = Any

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False  # It would print the pattern, which may be a list of values.
_OPTIONS.max_mem = 256 * 1024**2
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


def compiled(source: str) -> Pattern:
    try:
        return re2.compile(utf8(source), _OPTIONS)
    except re2.error as error:
        raise BadPattern(error.args[0].decode(errors="replace").partition(":")[0]) from None
    finally:
        re2.purge()  # Its cache would keep one caller's values.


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
