"""A long list, a few rows at a time."""

from typing import Any, NamedTuple

from adapters import shared_schemas
from adapters.json_text import JsonObject
from proxy.config.tool_checks import PAGE_ARGUMENT
from proxy.tools.catalog import Tool

USUAL_SIZE = 20
ARGUMENT = {
    PAGE_ARGUMENT: {"type": "string", "description": "For the next rows: `page.next` of the last result."}
}


class Page(NamedTuple):
    data: Any
    total: int
    end: int
    member: str | None
    """The member of the data that is the list."""


def size_for(tool: Tool) -> int:
    return USUAL_SIZE if tool.settings.page_size is None else tool.settings.page_size


def cut(data: Any, start: int, size: int) -> Page | None:
    """The list is the data itself, or the longest one among its members. None if it is short."""
    members: JsonObject = data if isinstance(data, dict) else {"": data}
    lists = [key for key, member in members.items() if isinstance(member, list)]
    key = max(lists, key=lambda each: len(members[each]), default=None)
    if key is None or not 0 < size < len(members[key]):
        return None
    rows = members[key][start : start + size]
    if isinstance(data, dict):
        return Page(data | {key: rows}, len(members[key]), start + size, key)
    return Page(rows, len(data), start + size, None)


def is_expected(tool: Tool) -> bool:
    """Whether a model should be told of the argument before it has seen a page."""
    settings = tool.settings
    returns = shared_schemas.outline(settings.returns, tool.shared)
    results = [returns, *returns.get("properties", {}).values()]
    has_list = any(isinstance(each, dict) and each.get("type") == "array" for each in results)
    is_query = bool(settings.statement) and not settings.writes
    return bool(size_for(tool)) and (has_list or is_query or bool(settings.page_size))
