"""Matches an HTTP request to the tool that describes it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from adapters.errors import Malformed
from adapters.schemas import shared_schemas
from adapters.tools.http_requests import PARAMETER
from proxy.detection import sensitive
from proxy.tools import secret_members
from proxy.tools.catalog import Tool

_ESCAPED_PUNCTUATION = re.compile(r"%(?=2[1-46-9A-E]|3[AD]|40|5F|7E)", re.IGNORECASE)
"""The escapes of the characters that a path may also hold unescaped."""


@dataclass(frozen=True, slots=True)
class _Route:
    tool: Tool
    method: str
    template: str
    exact: re.Pattern[str]
    loose: re.Pattern[str]
    """The path as lenient routers read it: in any case, with or without a final slash or a format suffix."""
    rank: list[tuple[bool, int]]
    """The key by which routes are sorted. The most literal route comes first."""
    split_segments: dict[int, list[str]]
    """The literal texts around the parameters of each segment that has several, by its position."""


def _pattern(literals: list[str], value: str = "([^/]+{})") -> str:
    """Returns a pattern for these texts with a value between each two.

    A value that another follows in its segment ends at the first separator. Without backtracking into
    it, matching takes linear time.
    """
    pattern = re.escape(literals[0])
    for position, literal in enumerate(literals[1:], 2):
        is_separator = position < len(literals) and "/" not in literal
        text = re.escape(literal)
        pattern += f"(?>{value.format('?')}{text})" if is_separator else value.format("") + text
    return pattern


def _literals(template: str) -> list[str]:
    return PARAMETER.split(template)[::2]


def _route(tool: Tool, method: str, template: str) -> _Route:
    exact = re.compile(_pattern(_literals(template)))
    loose = re.compile(_pattern(_literals(template.rstrip("/"))) + r"(?:\.\w{1,8})?/?", re.IGNORECASE)
    segments = list(map(_literals, template.split("/")))
    rank = [(len(literals) > 1, -len("".join(literals))) for literals in segments]
    split = {position: literals for position, literals in enumerate(segments) if len(literals) > 2}
    return _Route(tool, method, template, exact, loose, rank, split)


def _up_to_each_sensitive_value(route: _Route) -> Iterator[re.Pattern[str]]:
    pieces = PARAMETER.split(route.template)
    for at in range(1, len(pieces), 2):
        if _is_secret(route.tool, pieces[at]):
            before = _pattern([*pieces[:at:2], ""], "[^/]+{}").removesuffix("[^/]+")
            yield re.compile(f"^({before})[^/]+", re.IGNORECASE)


def _is_secret(tool: Tool, name: str) -> bool:
    """Whether a path parameter is secret. Only its schema is read, as this runs for all tools at load."""
    root = tool.settings.parameters
    schema = shared_schemas.outline(root, tool.shared).get("properties", {}).get(name)
    marks = secret_members.marks_in({**root, "properties": {name: schema}}, tool.shared)
    return any(sensitive.members_in({name: ""}, *marks.with_secret(tool.settings.sensitive)))


def _has_one_split(segment: str, literals: list[str]) -> bool:
    """Whether each separator is at the same place when sought from the left and from the right."""
    start, *separators, end = map(str.casefold, literals)
    text = segment.casefold().removeprefix(start).removesuffix(end)
    ends, at = [], 0
    for separator in separators:
        at = text.find(separator, at) + len(separator)
        ends.append(at)
    at = len(text)
    for separator in reversed(separators):
        at = text.rfind(separator, 0, at)
        if at + len(separator) != ends.pop():
            return False
    return True


def _require_one_split(route: _Route, path: str, as_sent: str) -> None:
    """Raises Malformed if a segment could be split into its parameters in two ways.

    Routers split `a.b.c` for `{id}.{format}` at either dot, and some do so before they decode `%2E`.
    """
    segments = path.split("/")
    undecoded = unquote(_ESCAPED_PUNCTUATION.sub("%25", as_sent)).split("/") if as_sent else segments
    for position, literals in route.split_segments.items():
        template = route.template.split("/")[position]
        if not _has_one_split(segments[position], literals):
            raise Malformed(
                f"a value in {template} holds the text that separates them, so it has two readings"
            )
        if not re.fullmatch(_pattern(literals), undecoded[position]):
            raise Malformed(f"the text that separates the values in {template} must not be percent-encoded")


class Routes:
    """The routes of one HTTP upstream's tools."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        routes = [_route(tool, *tool.settings.request) for tool in tools if tool.settings.request]
        self._routes = sorted(routes, key=lambda route: route.rank)
        self._split = [route for route in routes if route.split_segments]
        self._sensitive = [pattern for route in routes for pattern in _up_to_each_sensitive_value(route)]
        self.has_sensitive_paths = bool(self._sensitive)

    def without_sensitive(self, path: str, mark: str) -> str:
        """Returns the path with `mark` in place of each secret value.

        It is for a path that is no tool's but starts like one, since another method may take the same value.
        """
        for pattern in self._sensitive:
            path = pattern.sub(lambda found: found[1] + mark, path)
        return path

    def match(self, method: str, path: str, as_sent: str = "") -> tuple[Tool, dict[str, str]] | None:
        """Returns the tool, and the values in its path. `path` is `as_sent`, percent-decoded."""
        nearest = None
        for route in self._routes:
            # Most frameworks serve HEAD by running the GET handler.
            if route.method != method and (route.method, method) != ("GET", "HEAD"):
                continue
            if nearest is None and (match := route.exact.fullmatch(path)):
                if route.split_segments:
                    _require_one_split(route, path, as_sent)
                self._require_no_rival(route, path)
                return route.tool, dict(zip(route.tool.in_path, match.groups(), strict=True))
            if route.loose.fullmatch(path):
                nearest = nearest or route
        if nearest:
            raise Malformed(f"the service might read this path as {nearest.template}; write it exactly so")
        return None

    def _require_no_rival(self, route: _Route, path: str) -> None:
        """Refuses `a.b-c` where `{x}.{y}` and `{x}-{y}` are both routes, since neither is more literal."""
        for other in self._routes if route.split_segments else self._split:
            is_equal = (other.method, other.rank) == (route.method, route.rank)
            if is_equal and other.exact.pattern != route.exact.pattern and other.exact.fullmatch(path):
                raise Malformed(f"the service might read this path as {route.template} or {other.template}")
