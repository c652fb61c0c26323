"""Reads the data files beside the rules, so that a name or a limit there is known as one in a rule is."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import yaml

from adapters.json_text import JsonObject
from proxy.policy.analysis.values import Collection, Constant, Place, Value

_MOST_ITEMS = 1000
"""The size above which a collection counts as unknown, since each use of it goes through every item."""


def data_in(files: Mapping[str, bytes]) -> JsonObject:
    """Returns the document `data`, in which each file lies under the names of its folders."""
    whole: JsonObject = {}
    for name, content in files.items():
        if not name.endswith(".rego"):
            with suppress(ValueError, yaml.YAMLError):  # OPA has read the file, so it is only unknown here.
                own = json.loads(content) if name.endswith(".json") else yaml.safe_load(content)
                for folder in reversed(name.split("/")[:-1]):
                    own = {folder: own}
                whole = _merged(whole, own) if isinstance(own, dict) else whole
    return whole


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _merged(first.get(name), each) for name, each in second.items()}


def value_at(data: Any, path: Sequence[str], place: Place) -> Value:
    """Returns the value at a path in the data, as if it were written at the place that refers to it."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return _value_of(data, place) if path else None


def _value_of(data: Any, place: Place) -> Value:
    match data:
        case bool():
            return Constant(data, "boolean", place)
        case int() | float():
            return Constant(data, "number", place)
        case str():
            return Constant(data, "string", place)
        case list() if len(data) <= _MOST_ITEMS:
            return Collection((None,) * len(data), tuple(_value_of(each, place) for each in data))
        case dict() if len(data) <= _MOST_ITEMS:
            keys = tuple(Constant(str(each), "string", place) for each in data)
            return Collection(keys, tuple(_value_of(each, place) for each in data.values()))
    return None
