"""An audit record while it is being put together."""

import re
from typing import NamedTuple

from adapters.json_text import JsonObject

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


class Record(NamedTuple):
    """The fields of one record, sorted by whether they must be scrubbed."""

    trusted: JsonObject
    """The fields that are Sidegate's own words, or that have been scrubbed already."""
    untrusted: JsonObject
    """The fields that may hold what a caller, a model, a tool or a rule wrote. The writer scrubs them."""


def trace_id_of(traceparent: str) -> str | None:
    found = _TRACEPARENT.match(traceparent) if traceparent else None
    return found[1] if found else None
