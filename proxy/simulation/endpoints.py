"""Infers tool descriptors from recorded HTTP requests that matched no tool."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from adapters.json_text import JsonObject
from adapters.openapi.names import snake_case, unused
from proxy.simulation.recorded_decisions import OTHER_ARGUMENTS, chain_of, is_masked

MAX_SHAPES = 5000
_MAX_SIBLINGS = 20
"""The most distinct words at one position in a path. More are taken for values, such as user names."""
_MAX_PROPERTIES = 128
_VALUE = "{}"
_WORD = re.compile(r"v[0-9]+(?:(?:alpha|beta)[0-9]*)?|oauth2|(?!:)(?:[^\W\d]|[.~:-]){0,40}")
_VERSION = re.compile(r"v[0-9]\w*|api|")
_VERBS = {"GET": "get", "POST": "create", "PUT": "put", "PATCH": "update", "DELETE": "delete"}

Segments = tuple[str, ...]


@dataclass
class Shape:
    """The names and types of the arguments of several calls, from which a JSON Schema is inferred."""

    calls: int = 0
    unread: int = 0
    """The number of calls whose arguments could not be read."""
    is_open: bool = False
    """Whether some argument names are unknown, so that the schema must allow additional properties."""
    given: Counter[str] = field(default_factory=Counter)
    types: dict[str, set[str]] = field(default_factory=dict)

    def add(self, types: dict[str, str] | None) -> None:
        self.calls += 1
        if types is None:
            self.unread += 1
            return
        is_unnamed = any(name == OTHER_ARGUMENTS or is_masked(name) for name in types)
        if is_unnamed or len(self.types.keys() | types.keys()) > _MAX_PROPERTIES:
            self.is_open = True
            return
        self.given.update(types.keys())
        for name, kind in types.items():
            self.types.setdefault(name, set()).add(kind)

    def merge(self, other: "Shape") -> None:
        self.calls, self.unread = self.calls + other.calls, self.unread + other.unread
        self.is_open |= other.is_open
        self.given.update(other.given)
        for name, kinds in other.types.items():
            self.types.setdefault(name, set()).update(kinds)

    def schema(self, in_path: list[str]) -> JsonObject:
        properties = {name: {"type": ["string", "number"]} for name in in_path} | {
            name: _of_types(kinds) for name, kinds in sorted(self.types.items()) if name not in in_path
        }
        always = [name for name in properties if name in in_path or self.given[name] == self.calls]
        optional = {"required": always, "additionalProperties": self.is_open}
        return {"type": "object", "properties": properties} | {
            key: each for key, each in optional.items() if each
        }


def _of_types(kinds: set[str]) -> JsonObject:
    """Returns the schema for these JSON types. An empty name stands for a masked value, of any type."""
    return {} if "" in kinds else {"type": sorted(kinds) if len(kinds) > 1 else min(kinds)}


@dataclass
class Endpoint:
    """A method and a path template on one upstream, with the calls that were made to it."""

    upstream: str
    method: str
    segments: Segments
    shape: Shape = field(default_factory=Shape)
    chains: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """The number of calls by each agent, together with those that delegated to it."""

    @property
    def in_path(self) -> list[str]:
        """The names given to the path's parameters, such as `order_id`."""
        names: list[str] = []
        for before, segment in zip(("", *self.segments), self.segments, strict=False):
            if segment == _VALUE:
                name = f"{_singular(snake_case(before))}_id".lstrip("_")
                names.append(unused(name, [*names, *self.shape.types]))
        return names

    @property
    def template(self) -> str:
        names = iter(self.in_path)
        return "/" + "/".join(f"{{{next(names)}}}" if each == _VALUE else each for each in self.segments)

    @property
    def lenient_route(self) -> tuple[str, str, str]:
        """The route as a server sees it if it ignores letter case and a final slash."""
        return self.upstream, self.method, "/".join(self.segments).casefold().rstrip("/")

    @property
    def action(self) -> str:
        """A tool name, such as get_order for `GET /orders/{id}` or cancel_order for its `/cancel`."""
        words: list[str] = []
        for segment in self.segments:
            if segment == _VALUE:
                words[-1:] = map(_singular, words[-1:])
            elif not _VERSION.fullmatch(segment):
                words.append(snake_case(segment))
        ends_in_a_verb = (
            self.method == "POST" and words and self.segments[-1] != _VALUE and words[-1][-1:] != "s"
        )
        verb = words.pop() if ends_in_a_verb else _VERBS.get(self.method, self.method.lower())
        return "_".join(filter(None, [verb, *words]))[:48]

    def accepts(self, other: Shape) -> bool:
        """Returns whether all calls of the other shape would pass this endpoint's schema."""
        schema, own = self.shape.schema(self.in_path), self.shape.types
        return (
            other.types.keys() <= schema["properties"].keys()
            and all(other.given[name] == other.calls for name in schema.get("required", ()))
            and all(kinds <= own[name] for name, kinds in other.types.items() if name in own)
        )


class Endpoints:
    """Groups requests into endpoints, with each segment that looks like a value as a parameter."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, Segments], Endpoint] = {}

    def add(self, record: JsonObject, action: JsonObject) -> bool:
        """Counts a request. Returns False if there are already too many endpoints to add its own."""
        segments = tuple(each if _WORD.fullmatch(each) else _VALUE for each in action["path"].split("/")[1:])
        key = action["upstream"], "GET" if action["method"] == "HEAD" else action["method"], segments
        if key not in self._found and len(self._found) >= MAX_SHAPES:
            self._merge_siblings()
            if len(self._found) >= MAX_SHAPES:
                return False
        endpoint = self._found.setdefault(key, Endpoint(*key))
        endpoint.shape.add(record.get("argument_types"))
        endpoint.chains[chain_of(record)] += 1
        return True

    def __iter__(self) -> Iterator[Endpoint]:
        """Yields the endpoints, the most used first."""
        self._merge_siblings()
        return iter(
            sorted(self._found.values(), key=lambda each: (-each.shape.calls, each.template, each.method))
        )

    def _merge_siblings(self) -> None:
        """Merges many endpoints that differ in only one segment, which becomes a parameter.

        The first segment after a version or the root is never merged, because a service lists its many
        resources there.
        """
        for depth in range(1, max((len(key[2]) for key in self._found), default=0)):
            families: dict[tuple[str, str, Segments], list[Endpoint]] = {}
            for (upstream, method, segments), endpoint in self._found.items():
                may_be_a_value = len(segments) > depth and not _VERSION.fullmatch(segments[depth - 1])
                widened = (*segments[:depth], _VALUE, *segments[depth + 1 :]) if may_be_a_value else segments
                families.setdefault((upstream, method, widened), []).append(endpoint)
            for key, family in families.items():
                if len(family) > _MAX_SIBLINGS:
                    merged = Endpoint(*key)
                    for each in family:
                        merged.shape.merge(each.shape)
                        merged.chains.update(each.chains)
                        del self._found[each.upstream, each.method, each.segments]
                    self._found[key] = merged


def _singular(word: str) -> str:
    return re.sub(r"ies$", "y", word) if word.endswith("ies") else re.sub(r"(?<=[^su])s$", "", word)
