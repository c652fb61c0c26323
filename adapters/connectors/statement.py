"""Finds the `:name` parameters of an SQL statement. Whether it may write is for the database to say."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

Dialect = Literal["sqlite", "postgres"]

_SHARED = r"""
      (?P<comment> --[^\n]* ) | (?P<block> /\* ) | (?P<end> ; )
    | '[^']*' | "[^"]*" | :: | \w[\w$]* | (?P<unclosed> ['"] ) | \S
"""
_TOKEN: dict[Dialect, re.Pattern[str]] = {
    "sqlite": re.compile(
        r"(?P<name> :\w+ ) | (?P<foreign> \?\d* | [@$]\w+ ) | `[^`]*` | \[[^\]]*\] |" + _SHARED, re.VERBOSE
    ),
    # A colon straight after a word is an array slice, as in tags[1:size].
    "postgres": re.compile(
        r"""  (?P<name> (?<!\w):[^\W\d]\w* ) | (?P<foreign> \$\d+ )
            | [eE]'(?:[^'\\]|\\.|'')*+' | (?P<tag> \$\w*\$ ) .*? (?P=tag) |"""
        + _SHARED,
        re.VERBOSE | re.DOTALL,
    ),
}
_COMMENT_EDGE = {"sqlite": re.compile(r"\*/"), "postgres": re.compile(r"/\*|\*/")}  # Only PostgreSQL's nest.
_NULL_TEST = re.compile(r"\s+IS\s+(NOT\s+)?NULL\b", re.IGNORECASE)


class Parameter(NamedTuple):
    """One `:name` in a statement."""

    name: str
    is_null_test: bool
    """Whether the parameter is written `:name IS NULL`, which says nothing of its type."""


class Statement(NamedTuple):
    """A statement split into text and parameters, with a message for each mistake in it."""

    parts: tuple[str | Parameter, ...]
    mistakes: tuple[str, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys(part for part in self.parts if isinstance(part, Parameter)))


@lru_cache(maxsize=1024)
def scan(text: str, dialect: Dialect) -> Statement:
    parts: list[str | Parameter] = []
    mistakes = []
    copied = 0
    is_empty, has_ended = True, False
    for token in _tokens(text, dialect):
        if token["end"]:
            has_ended = True
            continue
        is_empty = False
        if has_ended:
            mistakes.append("`statement` holds several statements; give each its own tool")
        if token["name"]:
            is_null_test = bool(_NULL_TEST.match(text, token.end()))
            parts += text[copied : token.start()], Parameter(token["name"][1:], is_null_test)
            copied = token.end()
        elif token["foreign"]:
            mistakes.append(f"`statement` has the placeholder {token['foreign']}; write it as :name")
        elif token["unclosed"]:
            mistakes.append(f"`statement` opens a {token['unclosed']} quote; close it")
    if is_empty:
        mistakes.append("a tool on an SQL upstream needs a `statement`")
    return Statement((*parts, text[copied:]), tuple(dict.fromkeys(mistakes)))


def _tokens(text: str, dialect: Dialect) -> Iterator[re.Match[str]]:
    position = 0
    while token := _TOKEN[dialect].search(text, position):
        position = token.end()
        if token["block"]:
            position = _end_of_comment(text, position, dialect)
        elif not token["comment"]:
            yield token


def _end_of_comment(text: str, start: int, dialect: Dialect) -> int:
    depth = 1
    for edge in _COMMENT_EDGE[dialect].finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(text)
