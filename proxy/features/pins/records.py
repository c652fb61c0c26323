"""Writes the difference between two definitions for the audit log: scrubbed, visible and bounded."""

import os.path
from collections.abc import Mapping
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import Difference
from proxy.detection.scrubber import Scrubber
from proxy.features.pins.history import Change

MAX_DIFFERENCES = 20
MAX_VALUE_LENGTH = 2000
_MAX_PATH_LENGTH = 256
_MAX_COMPARED = 4
"""The most definitions of one name that are compared, since a list may repeat a name thousands of times."""
_CONTEXT = 200


def difference_fields(change: Change, texts: Mapping[str, JsonObject], scrubber: Scrubber) -> JsonObject:
    """Returns the members of a record that say what changed. `texts` has the definitions by digest."""
    gone = [each for each in change.before if each not in change.after] or change.before
    come = [each for each in change.after if each not in change.before] or change.after
    old, new = ([texts[each] for each in side[:_MAX_COMPARED] if each in texts] for side in (gone, come))
    found = [
        difference
        for each in new or [{}]
        for difference in definitions.differences(definitions.closest(each, old), each)
    ]
    fields: JsonObject = {"differences": [_field(each, scrubber) for each in found[:MAX_DIFFERENCES]]}
    if len(found) > MAX_DIFFERENCES:
        fields["more_differences"] = len(found) - MAX_DIFFERENCES
    return fields | ({"before_unknown": True} if gone and not old else {})


def _field(difference: Difference, scrubber: Scrubber) -> JsonObject:
    """Returns one difference. It is scrubbed before it is cut, since half a secret would not be found."""
    sides = {"before": difference.before, "after": difference.after}
    texts = {side: _as_text(values[0], scrubber) for side, values in sides.items() if values}
    shared = len(os.path.commonprefix(list(texts.values()))) if len(texts) == 2 else 0  # noqa: RUF071
    start = max(0, shared - _CONTEXT) if max(map(len, texts.values())) > MAX_VALUE_LENGTH else 0
    path = definitions.visible(scrubber.text(difference.path))[:_MAX_PATH_LENGTH]
    return {"path": path} | {side: _part(text, start) for side, text in texts.items()}


def _as_text(value: Any, scrubber: Scrubber) -> str:
    return definitions.visible(json_text.as_text(json_text.parse_own(scrubber.json([value]))[0]))


def _part(text: str, start: int) -> str:
    end = start + MAX_VALUE_LENGTH
    return "…" * bool(start) + text[start:end] + "…" * (end < len(text))
