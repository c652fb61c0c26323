"""Hides or masks named fields of a tool's result."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from adapters import json_text
from proxy.redaction import folding
from proxy.redaction.values import MAX_DEPTH, is_json

MASK = "****"


class FieldRule(NamedTuple):
    path: str
    """Names with dots between them. It matches the end of a field's path, in any case, through lists."""
    action: Literal["hide", "mask"]


class Fields:
    def __init__(self, rules: Iterable[FieldRule], applied: set[FieldRule]) -> None:
        """`applied` gets each rule that finds its field."""
        self._rules = sorted(rules, key=lambda rule: rule.action != "hide")
        self._endings = [f".{rule.path.casefold()}" for rule in self._rules]
        self._applied = applied

    def without(self, value: Any, path: str = "", depth: int = 0) -> Any:
        if isinstance(value, list):
            return [self.without(item, path, depth) for item in value]
        if isinstance(value, str) and is_json(value):
            if depth >= MAX_DEPTH:
                return MASK
            inner = json_text.parse(value.removeprefix("\ufeff"), allow_non_finite=True)
            return (
                value
                if (kept := self.without(inner, path, depth + 1)) == inner
                else json_text.dump(kept).decode()
            )
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, member in value.items():
            here = f"{path}.{key.casefold()}"
            rule = next(
                (rule for rule, end in zip(self._rules, self._endings, strict=True) if here.endswith(end)),
                None,
            )
            if rule is None:
                kept[key] = self.without(member, here, depth)
                continue
            self._applied.add(rule)
            if rule.action == "mask":
                kept[key] = None if member is None else MASK
        return kept

    def of_text(self, text: str) -> str | None:
        """None for a text that names a field and is not JSON, such as a table: it cannot be cut out."""
        if is_json(text) and not text.lstrip().startswith('"'):
            return str(self.without(text))
        folded = folding.folded(text).casefold()
        for rule, ending in zip(self._rules, self._endings, strict=True):
            if re.search(rf"(?<![a-z0-9]){re.escape(ending.rpartition('.')[2])}(?![a-z0-9])", folded):
                self._applied.add(rule)
                return None
        return text


class NotedFields(Fields):
    """It notes which rules find their field, and changes nothing."""

    def without(self, value: Any, path: str = "", depth: int = 0) -> Any:
        super().without(value, path, depth)
        return value

    def of_text(self, text: str) -> str:
        super().of_text(text)
        return text
