"""Turns the parameters of the console's requests into checked queries, pages and described calls."""

from dataclasses import fields

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin.reading.lookups import Cursor, OneTenant, Page
from proxy.audit import times
from proxy.audit.query.search import Query
from proxy.identity.caller import checked
from proxy.simulation.hypothetical import HypotheticalCall

FILTERS = ("user", "agent", "tenant", "session", "tool", "model", "outcome", "code", "since", "until")
PAGING = ("limit", "cursor")
MAX_PAGE = 200
_USUAL_PAGE = 50
_LISTS = ("roles", "labels", "flags", "data_labels")
_MAX_LISTED = 64


def query_of(values: dict[str, str], tenant: str | None) -> Query:
    """Returns the query for these filters, confined to the reader's tenant if there is one."""
    filters: dict[str, str | None] = {key: values[key] for key in FILTERS if key in values}
    try:
        filters["since"] = times.bound(values.get("since"))
        filters["until"] = times.bound(values.get("until"), is_end=True)
        return OneTenant(**filters | {"tenant": tenant}) if tenant else Query(**filters)
    except ValueError as error:
        raise Malformed(str(error)) from None


def page_of(values: dict[str, str]) -> Page:
    limit = values.get("limit", str(_USUAL_PAGE))
    if not (limit.isascii() and limit.isdigit() and 1 <= int(limit) <= MAX_PAGE):
        raise Malformed(f"`limit` must be from 1 to {MAX_PAGE}")
    try:
        return Page(int(limit), Cursor.read(values["cursor"]) if "cursor" in values else None)
    except (ValueError, OverflowError):
        raise Malformed("`cursor` must be the `next` of the page before") from None


def imagined_in(body: JsonObject) -> HypotheticalCall:
    """Returns the call that the body of `POST /api/explain` describes. Raises Malformed."""
    known = [each.name for each in fields(HypotheticalCall)]
    call: JsonObject = {}
    for key, value in body.items():
        if key not in known:
            raise Malformed(f"{json_text.quote(key)} is not one of {', '.join(known)}")
        if value is None:
            continue
        if key == "arguments":
            call[key] = json_text.object_at(body, key)
        elif key not in _LISTS:
            call[key] = checked(json_text.text_at(body, key), f"`{key}`")
        elif isinstance(value, list) and len(value) <= _MAX_LISTED and all(isinstance(e, str) for e in value):
            call[key] = [each for each in value if checked(each, f"each of `{key}`")]
        else:
            raise Malformed(f"`{key}` must be a list of at most {_MAX_LISTED} strings")
    return HypotheticalCall(**call)
