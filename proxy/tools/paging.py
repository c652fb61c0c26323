"""Cuts a tool's long result into pages of rows."""

import re
from typing import Any, NamedTuple

from adapters.json_text import JsonObject
from adapters.schemas import shared_schemas
from proxy.config.validation.tool_checks import PAGE_ARGUMENT
from proxy.tools.catalog import Tool

USUAL_SIZE = 20
ARGUMENT = {
    PAGE_ARGUMENT: {"type": "string", "description": "For the next rows: `page.next` of the last result."}
}
_ROWS = frozenset({"rows", "items", "records", "results", "result", "data", "list", "entries", "hits"})
_HEADINGS = re.compile(r"column|^cols$|field|header|heading|label|schema|axis|categories", re.IGNORECASE)
_OF_A_SERIES = re.compile(r"start|begin|since|step|interval|period|label|axis|categories", re.IGNORECASE)
_MAX_VISITED = 10_000
"""The most values beside the rows. With more, the rows are not the bulk of the result, so it stays whole."""


class Page(NamedTuple):
    """One page of a result, with the number of all rows and the position after its last row."""

    data: Any
    total: int
    end: int
    member: str | None
    """The member of the data that is the list."""


def size_for(tool: Tool) -> int:
    return USUAL_SIZE if tool.settings.page_size is None else tool.settings.page_size


def cut(data: Any, start: int, size: int) -> Page | None:
    """Returns one page of the data, or None if it is short or is not clearly one list of rows."""
    if size and isinstance(data, list) and len(data) > size and _are_rows(data, {}):
        return Page(data[start : start + size], len(data), start + size, None)
    if size and isinstance(data, dict) and (key := _member_with_rows(data, size)) is not None:
        return Page(data | {key: data[key][start : start + size]}, len(data[key]), start + size, key)
    return None


def _member_with_rows(data: JsonObject, size: int) -> str | None:
    """Returns the key of the list that can be paged, or None.

    Every page repeats the other members whole, so none of them may depend on a row's position.
    """
    lists = {key: member for key, member in data.items() if isinstance(member, list)}
    key = max(lists, key=lambda each: len(lists[each]), default=None)
    if key is None or len(rows := lists[key]) <= size or _HEADINGS.search(key):
        return None
    others = {name: member for name, member in data.items() if name != key}
    are_rows = _are_rows(rows, others) if key.lower() in _ROWS else _are_the_only_records(rows, others)
    return key if are_rows and not _may_run_parallel(list(others.values()), rows, size) else None


def _are_measurements(values: list[Any]) -> bool:
    """Whether these are numbers with fractions, which make a series or a vector and not rows."""
    return any(isinstance(each, float) for each in values) and not any(
        isinstance(each, str | dict | list) for each in values
    )


def _are_rows(rows: list[Any], others: JsonObject) -> bool:
    """Whether any part of this list can be read alone. Bare numbers beside a `start` are a series."""
    if _may_be_a_header(rows[0]) and not any(
        _HEADINGS.search(name) and isinstance(each, list | dict) for name, each in others.items()
    ):
        return False
    if any(isinstance(row, str | dict | list) for row in rows):
        return True
    return not _are_measurements(rows) and not any(map(_OF_A_SERIES.search, others))


def _may_be_a_header(row: Any) -> bool:
    """Whether a first row may name the columns, as `["region", 2030]` or `[null, "Q1"]` does."""
    return isinstance(row, list) and any(cell is None or isinstance(cell, str) for cell in row[:1])


def _are_the_only_records(rows: list[Any], others: JsonObject) -> bool:
    """Whether a list under a name of its own holds records, and no other member does."""
    lists = {name: each for name, each in others.items() if isinstance(each, list)}
    headings = {name for name in lists if _HEADINGS.search(name)}
    for name in lists.keys() - headings:
        if name.lower() in _ROWS or any(isinstance(each, dict | list) for each in lists[name]):
            return False
    # Without headings, lists may be the points of one shape, or follow a first row that names the columns.
    return all(isinstance(row, dict) or (headings and isinstance(row, list)) for row in rows)


def _may_run_parallel(others: list[Any], rows: list[Any], size: int) -> bool:
    """Whether anything in `others`, at any depth, is long enough to hold a value for each row."""
    width = len(rows[0]) if isinstance(rows[0], dict | list) else None
    unvisited = list(others)
    for _ in range(_MAX_VISITED):
        if not unvisited:
            return False
        value = unvisited.pop()
        if isinstance(value, dict | list) and len(value) == len(rows):
            return True
        # A list that is as long as a row is wide describes the columns.
        if isinstance(value, list) and len(value) != width and len(value) > min(size, len(rows) // 2):
            return True
        if isinstance(value, dict | list):
            unvisited += value.values() if isinstance(value, dict) else value
    return True


def is_expected(tool: Tool) -> bool:
    """Whether a model should be shown the page argument before it has seen a page."""
    settings = tool.settings
    returns = shared_schemas.outline(settings.returns, tool.shared)
    results = [returns, *returns.get("properties", {}).values()]
    has_list = any(isinstance(each, dict) and each.get("type") == "array" for each in results)
    is_query = bool(settings.statement) and not settings.writes
    return bool(size_for(tool)) and (has_list or is_query or bool(settings.page_size))
