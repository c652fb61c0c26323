"""Finds a protected field whose name is not a JSON key: a column, a name and value pair, or a text table."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

MASK = "****"

ActionOf = Callable[[str], str | None]
"""A function that returns `hide` or `mask` for a protected field's name, and records that match."""

_NAMING = ("name", "key", "field", "label", "title", "attribute", "property", "column")
_NAMING_MEMBER = re.compile(rf"(?i)\w*?(?:{'|'.join(_NAMING)})")
_VALUE_MEMBER = re.compile(r"(?i)\w*values?\w*|val|text|content")
_DELIMITER = re.compile(r"[|\t,;]| {2,}")
_LONGEST_NAME = 256


def without_columns(members: dict[str, Any], action_of: ActionOf) -> dict[str, Any]:
    """Blanks the protected cells of rows whose columns are listed beside them, as a database's are."""
    tables = {key: rows for key, rows in members.items() if _are_rows(rows)}
    if not tables:
        return members
    for columns in _lists_in({key: each for key, each in members.items() if key not in tables}):
        for key, rows in tables.items():
            if len(columns) == len(rows[0]):
                tables[key] = _without_cells(rows, columns, action_of)
    return members | tables


def without_headed_columns(rows: list[Any], action_of: ActionOf) -> list[Any]:
    """Blanks the protected cells under a header row, and in rows that are name and value pairs.

    A table of two columns may be either, so it is treated as both.
    """
    if not _are_rows(rows):
        return rows
    if len(rows) > 1 and all(isinstance(cell, str) for cell in rows[0]):
        rows = [rows[0], *_without_cells(rows[1:], rows[0], action_of)]
    return [[row[0], _blanked(row[1], _action(row[0], action_of))] if len(row) == 2 else row for row in rows]


def without_named_value(members: dict[str, Any], action_of: ActionOf) -> dict[str, Any]:
    """Blanks the value of a pair such as `{"name": "salary", "value": 9000}`."""
    values = [key for key in members if _VALUE_MEMBER.fullmatch(key)]
    for key, name in members.items() if values else ():
        if _NAMING_MEMBER.fullmatch(key) and (action := _action(name, action_of)):
            return members | {each: _blanked(members[each], action) for each in values}
    return members


def has_a_protected_column(text: str, action_of: ActionOf) -> bool:
    """Returns whether the text has a CSV, Markdown or aligned table with a protected column."""
    lines = text.split("\n")
    for line, following in pairwise(lines):
        cells = _DELIMITER.split(line)
        is_a_heading = len(cells) > 1 and _DELIMITER.search(following)
        if is_a_heading and any(_action(cell.strip(' "*`\r'), action_of) for cell in cells):
            return True
    return False


def _are_rows(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(row, list) for row in value)


def _lists_in(members: dict[str, Any], depth: int = 2) -> Iterator[list[Any]]:
    """Yields the lists that could name columns. Some services keep them under `meta` or `schema`."""
    for each in members.values():
        if isinstance(each, list):
            yield each
        elif isinstance(each, dict) and depth:
            yield from _lists_in(each, depth - 1)


def _without_cells(rows: list[list[Any]], columns: list[Any], action_of: ActionOf) -> list[list[Any]]:
    """Blanks the protected columns. A hidden cell becomes null, so that later cells do not shift."""
    actions = {index: action for index, each in enumerate(columns) if (action := _of_column(each, action_of))}
    if not actions:
        return rows
    return [[_blanked(cell, actions.get(index)) for index, cell in enumerate(row)] for row in rows]


def _of_column(column: Any, action_of: ActionOf) -> str | None:
    if not isinstance(column, dict):
        return _action(column, action_of)
    names = (name for key, name in column.items() if _NAMING_MEMBER.fullmatch(key))
    return next(filter(None, (_action(name, action_of) for name in names)), None)


def _action(name: Any, action_of: ActionOf) -> str | None:
    return action_of(name) if isinstance(name, str) and len(name) <= _LONGEST_NAME else None


def _blanked(value: Any, action: str | None) -> Any:
    if action is None:
        return value
    return None if value is None or action == "hide" else MASK
