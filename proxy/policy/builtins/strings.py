"""Rego's built-ins for searching strings."""

import re
from typing import Any

from proxy.policy.builtins import Builtins, deadline
from proxy.policy.builtins.values import items_of, string


def _strings(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(string, items_of(given)))


def _any_prefix_match(search: Any, base: Any) -> bool:
    prefixes = _strings(base)
    return any(each.startswith(prefixes) for each in _strings(search))


def _any_suffix_match(search: Any, base: Any) -> bool:
    suffixes = _strings(base)
    return any(each.endswith(suffixes) for each in _strings(search))


def _indexof_n(text: Any, needle: Any) -> list[int]:
    if not string(needle):
        raise ValueError("the text to find is empty")
    found, at = [], -1
    while (at := string(text).find(needle, at + 1)) >= 0:
        deadline.check()
        found.append(at)
    return found


BUILTINS: Builtins = {
    "glob.quote_meta": lambda text: re.sub(r"[*?\\\[\]{}]", r"\\\g<0>", string(text)),
    "indexof_n": _indexof_n,
    "strings.any_prefix_match": _any_prefix_match,
    "strings.any_suffix_match": _any_suffix_match,
    "strings.count": lambda text, part: string(text).count(string(part)),
    "trace": lambda note: string(note) is note,
}
