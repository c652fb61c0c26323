"""Hides or masks named fields of a tool's result."""

import re
import unicodedata
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

from adapters import json_text
from proxy.detection import field_tables, folding
from proxy.detection.field_tables import MASK
from proxy.detection.pacing import pace
from proxy.detection.values import MAX_DEPTH, is_json

_BETWEEN_WORDS = r"(?<=[^\W_])[\s_,;、|-]+(?=[^\W_])"
_SEPARATOR = re.compile(_BETWEEN_WORDS)
_WORD_BOUNDARY = re.compile(rf"{_BETWEEN_WORDS}|(?<=[a-z])(?=[A-Z])")
_OPENS_LIKE_JSON = re.compile(r"[\ufeff\s]*+[{\[]")
_ESCAPE = re.compile(r"(?<!\\)\\++u([0-9a-fA-F]{4})")
_KEY = re.compile(r'"((?:[^"\\]|\\++u){1,1536}+)\\*+"\s*+:')


class FieldRule(NamedTuple):
    """A field of a tool's result that policy hides or masks."""

    path: str
    """Names joined by dots. The rule matches the end of a field's path, and ignores lists on the way."""
    action: Literal["hide", "mask"]


def _folded(name: str) -> str:
    """Returns one spelling for `annual_salary`, `annualSalary` and `Annual Salary`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return name if name.isalnum() else _SEPARATOR.sub("", name)


class Fields:
    """Applies field rules to JSON values and to texts."""

    def __init__(self, rules: Iterable[FieldRule], applied: set[FieldRule]) -> None:
        """Takes the rules, and a set to which each rule is added when it finds its field."""
        self._rules = sorted(rules, key=lambda rule: rule.action != "hide")
        self._applied = applied

    def without(self, value: Any) -> Any:
        """Returns the value with the fields hidden or masked.

        A path with spaces may be one name or several. Unless the whole is found, each word is a path.
        """
        found: set[FieldRule] = set()
        kept = _Editor([(rule.path, rule) for rule in self._rules], found).without(value)
        unfound = [rule for rule in self._rules if rule not in found and len(rule.path.split()) > 1]
        if unfound:
            kept = _Editor([(word, rule) for rule in unfound for word in rule.path.split()], found).without(
                kept
            )
        self._applied |= found
        return kept

    def of_text(self, text: str) -> str | None:
        """Returns the text without the fields, or None if the whole text must be withheld.

        A text is withheld if it names a field but is not JSON, as a table does, because the field cannot be
        cut out.
        """
        if is_json(text) and not text.lstrip().startswith('"'):
            return str(self.without(text))
        if _OPENS_LIKE_JSON.match(text) and self.without(text) == MASK:  # Its keys may be escaped.
            return None
        folded = folding.folded(text).casefold()
        for rule in self._rules:
            if any(_is_named_in(folded, path) for path in {rule.path, *rule.path.split()}):
                self._applied.add(rule)
                return None
        return text


def _is_named_in(text: str, path: str) -> bool:
    words = _WORD_BOUNDARY.split(folding.folded(path).rpartition(".")[2])
    name = r"[\s_,;、|-]{0,3}".join(re.escape(word.casefold()) for word in words)
    return re.search(rf"(?<![a-z0-9]){name}(?![a-z0-9])", text) is not None


class _Editor:
    """Applies each rule at the path that it is paired with."""

    def __init__(self, paths: list[tuple[str, FieldRule]], applied: set[FieldRule]) -> None:
        self._endings = [(f".{_folded(path)}", rule) for path, rule in paths]
        self._applied = applied

    def without(self, value: Any, path: str = "", depth: int = 0) -> Any:
        pace.checkpoint()
        action_of = partial(self._action_of, path)
        if isinstance(value, list):
            items = field_tables.without_headed_columns(value, action_of)
            return [self.without(item, path, depth) for item in items]
        if isinstance(value, str) and is_json(value):
            if depth >= MAX_DEPTH:
                return MASK
            inner = json_text.parse(value.removeprefix("\ufeff"), allow_non_finite=True)
            return (
                value
                if (kept := self.without(inner, path, depth + 1)) == inner
                else json_text.dump(kept).decode()
            )
        if isinstance(value, str):
            is_cut_short = _OPENS_LIKE_JSON.match(value) and self._has_a_key_in(value)
            return MASK if is_cut_short or field_tables.has_a_protected_column(value, action_of) else value
        if not isinstance(value, dict):
            return value
        value = field_tables.without_named_value(field_tables.without_columns(value, action_of), action_of)
        kept = {}
        for key, member in value.items():
            here = f"{path}.{_folded(key)}"
            rule = next((rule for ending, rule in self._endings if here.endswith(ending)), None)
            if rule is None:
                kept[key] = self.without(member, here, depth)
                continue
            self._applied.add(rule)
            if rule.action == "mask":
                kept[key] = None if member is None else MASK
        return kept

    def _action_of(self, path: str, name: str) -> str | None:
        here = f"{path}.{_folded(name)}"
        if rule := next((rule for ending, rule in self._endings if here.endswith(ending)), None):
            self._applied.add(rule)
        return rule.action if rule else None

    def _has_a_key_in(self, text: str) -> bool:
        """Returns whether a field is a key in JSON that is too large, cut short or otherwise unreadable."""
        names = {ending.rpartition(".")[2]: rule for ending, rule in self._endings}
        for key in _KEY.finditer(text):
            name = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), key[1])
            if rule := names.get(_folded(name).rpartition(".")[2]):
                self._applied.add(rule)
                return True
        return False


class ObservedFields(Fields):
    """The variant for observe mode, which records the rules that find their field and changes nothing."""

    def without(self, value: Any) -> Any:
        super().without(value)
        return value

    def of_text(self, text: str) -> str:
        super().of_text(text)
        return text
