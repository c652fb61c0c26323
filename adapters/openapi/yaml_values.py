"""Builds JSON values from YAML 1.2, in which `NO`, `on`, `12:30` and `2024-01-31` are text."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from adapters.openapi.document import BadValue, number, repeated_key
from adapters.openapi.errors import BadDocument

MAX_VALUES = 5_000_000
"""The most values with every alias written out. A few lines of aliases can stand for billions."""
_MERGE = "\0<<"
"""A marker for the merge key, since a quoted `"<<"` is an ordinary key."""
_TAG = "tag:yaml.org,2002:"
_WORDS = dict.fromkeys(("~", "null", "Null", "NULL", "")) | {
    spelling: value
    for value in (True, False)
    for spelling in (f"{value}", f"{value}".lower(), f"{value}".upper())
}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TYPES_OF_TAG = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}


@dataclass(slots=True)
class _Collection:
    """A mapping or a sequence whose end has not come yet."""

    value: Any
    anchor: str | None
    line: int
    values_before: int
    key: str | None = None
    key_line: int = 0
    merged: dict[str, Any] = field(default_factory=dict)
    fault: BadValue | None = None


class Builder:
    """Builds a value from the parser's events, without recursion, so that no depth of nesting crashes it."""

    def __init__(self) -> None:
        self.lines: dict[int, tuple[object, int]] = {}
        self.faults: list[BadValue] = []
        self._open = [_Collection([], None, 1, 0)]
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def build(self, text: str) -> Any:
        """Returns the value of a YAML text. A syntax error is raised as the parser's own."""
        for event in yaml.parse(text, yaml.CSafeLoader):
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.ScalarEvent):
                self._scalar(event, line)
            elif isinstance(event, yaml.CollectionStartEvent):
                value: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
                parent = self._open[-1]
                line = line if parent.key is None else parent.key_line
                self._open.append(_Collection(value, event.anchor, line, self._values))
                self._values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                self._close(self._open.pop())
            elif isinstance(event, yaml.AliasEvent):
                self._alias(event.anchor or "", line)
            elif isinstance(event, yaml.DocumentStartEvent) and self._open[0].value:
                raise BadDocument(f"line {line}: a second YAML document starts here; import one at a time")
        return next(iter(self._open[0].value), None)

    def _bad(self, cause: str, line: int) -> BadValue:
        self.faults.append(BadValue(cause, line))
        return self.faults[-1]

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> None:
        parent, size = self._open[-1], 1 + len(event.value) // 64  # An alias can repeat a long text too.
        # A key is text as written, so that the status `200` is found as in JSON.
        is_key = parent.key is None and isinstance(parent.value, dict)
        value = event.value if is_key else self._typed(event, line)
        self._values += size
        if event.anchor:
            self._anchors[event.anchor] = value, size
        self._add(_MERGE if is_key and value == "<<" and not event.style else value, line)

    def _typed(self, event: yaml.ScalarEvent, line: int) -> Any:
        text, tag = event.value, (event.tag or "").removeprefix(_TAG)
        if tag in ("str", "timestamp", "!") or (event.style and not tag):
            return text
        value = _WORDS[text] if text in _WORDS else number(text, line) if _NUMBER.fullmatch(text) else text
        if tag and tag not in _TYPES_OF_TAG:
            return self._bad(f"a value has the tag {tag:.40}, which JSON cannot hold", line)
        if tag and type(value) not in _TYPES_OF_TAG[tag]:
            return self._bad(f"a value does not fit its tag !!{tag}", line)
        return value

    def _alias(self, anchor: str, line: int) -> None:
        if any(each.anchor == anchor for each in self._open):
            value, size = self._bad("a YAML alias contains itself", line), 1
        else:
            value, size = self._anchors.get(anchor) or (self._bad(f"*{anchor:.40} has no anchor", line), 1)
        self._values += size
        if self._values > MAX_VALUES:
            raise BadDocument(
                f"line {line}: with its aliases written out, the document has over {MAX_VALUES:,} values"
            )
        self._add(value, line)

    def _close(self, closed: _Collection) -> None:
        value = closed.fault or (closed.merged | closed.value if closed.merged else closed.value)
        self.lines[id(value)] = value, closed.line
        if closed.anchor:
            self._anchors[closed.anchor] = value, self._values - closed.values_before
        self._add(value, closed.line)

    def _add(self, value: Any, line: int) -> None:
        parent = self._open[-1]
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is None:
            if not isinstance(value, str):
                parent.fault = self._bad("a key must be a plain name", line)
            parent.key, parent.key_line = value if isinstance(value, str) else "", line
        else:
            key, parent.key = parent.key, None
            if key == _MERGE:
                self._merge(parent, value)
            else:
                parent.value[key] = repeated_key(key, parent.key_line) if key in parent.value else value

    def _merge(self, parent: _Collection, sources: Any) -> None:
        for source in sources if isinstance(sources, list) else [sources]:
            if isinstance(source, dict):
                parent.merged = source | parent.merged
            else:
                parent.fault = self._bad("<< takes a mapping, or a list of them", parent.key_line)
