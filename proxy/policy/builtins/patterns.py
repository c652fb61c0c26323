"""Rego's `regex` built-ins. RE2 has the syntax of Go's patterns, and the loops here follow Go's rules."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from proxy.detection import linear
from proxy.policy.builtins import Builtins, deadline
from proxy.policy.builtins.values import as_bytes, as_string, integer, string

_GROUP = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
_compiled = lru_cache(32)(linear.compiled)


def _matches(pattern: linear.Pattern, raw: bytes) -> Iterator[Any]:
    """Yields each match. As in Go, an empty one counts neither right after another nor inside a character."""
    at, last_end = 0, -1
    while at <= len(raw) and (match := pattern.search(raw, at)):
        deadline.check()
        start, end = match.span()
        if end > start or not (start == last_end or b"\x80" <= raw[start : start + 1] < b"\xc0"):
            yield match
        at, last_end = max(end, start + 1), end


def _find_n(pattern: Any, text: Any, most: Any) -> list[str]:
    matches = _matches(_compiled(string(pattern)), as_bytes(text))
    return [as_string(each.group()) for each in islice(matches, None if integer(most) < 0 else integer(most))]


def _split(pattern: Any, text: Any) -> list[str]:
    compiled, raw = _compiled(string(pattern)), as_bytes(text)
    if pattern and not raw:
        return [""]
    parts, rest, start = [], 0, 0
    for match in _matches(compiled, raw):
        start = match.start()
        if match.end():
            parts.append(raw[rest:start])
        rest = match.end()
    return [as_string(each) for each in (parts if start == len(raw) else [*parts, raw[rest:]])]


def _replace(text: Any, pattern: Any, replacement: Any) -> str:
    compiled, raw = _compiled(string(pattern)), as_bytes(text)
    template = list(_template(string(replacement), compiled))
    parts, rest = [], 0
    for match in _matches(compiled, raw):
        parts.append(raw[rest : match.start()])
        parts += (each if isinstance(each, bytes) else match.group(each) or b"" for each in template)
        rest = match.end()
    return as_string(b"".join([*parts, raw[rest:]]))


def _template(replacement: str, pattern: linear.Pattern) -> Iterator[bytes | int]:
    """Yields a replacement's texts and the numbers of its groups. A group that does not exist is empty."""
    groups = {str(number): number for number in range(pattern.groups + 1)}
    groups = {as_string(name): number for name, number in pattern.groupindex.items()} | groups
    rest = 0
    for found in _GROUP.finditer(replacement):
        yield as_bytes(replacement[rest : found.start()])
        yield b"$" if found[0] == "$$" else groups.get(found[1] or found[2], b"")
        rest = found.end()
    yield as_bytes(replacement[rest:])


def _template_match(template: Any, text: Any, opening: Any, closing: Any) -> bool:
    if len(as_bytes(opening)) != 1 or len(as_bytes(closing)) != 1:
        raise ValueError("a delimiter is one character")
    parts, depth, start = [], 0, 0
    for at, character in enumerate(string(template)):
        if character == opening:
            depth += 1
            if depth == 1:
                parts.append(linear.escaped(template[start:at]))
                start = at + 1
        elif character == closing:
            depth -= 1
            if depth < 0:
                break
            if depth == 0:
                _compiled(f"^{template[start:at]}$")  # Its brackets must balance on their own.
                parts.append(f"({template[start:at]})")
                start = at + 1
    if depth:
        raise ValueError("the delimiters do not balance")
    return (
        _compiled(f"^{''.join(parts)}{linear.escaped(template[start:])}$").search(as_bytes(text)) is not None
    )


BUILTINS: Builtins = {
    "regex.find_n": _find_n,
    "regex.replace": _replace,
    "regex.split": _split,
    "regex.template_match": _template_match,
}
