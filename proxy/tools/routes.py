"""Matches an HTTP request to the tool that describes it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from adapters.errors import Malformed
from adapters.http_requests import PARAMETER
from proxy.tools.catalog import Tool


@dataclass(frozen=True, slots=True)
class _Route:
    tool: Tool
    method: str
    template: str
    exact: re.Pattern[str]
    loose: re.Pattern[str]
    """As lenient routers read it: in any case, with or without a final slash or a format suffix."""


def _route(tool: Tool, method: str, template: str) -> _Route:
    def pattern(path: str) -> str:
        return "([^/]+)".join(map(re.escape, PARAMETER.split(path)[::2]))

    loose = re.compile(pattern(template.rstrip("/")) + r"(?:\.\w{1,8})?/?", re.IGNORECASE)
    return _Route(tool, method, template, re.compile(pattern(template)), loose)


def _literal_first(route: _Route) -> list[tuple[bool, int]]:
    return [("{" in segment, -len(PARAMETER.sub("", segment))) for segment in route.template.split("/")]


def _up_to_each_sensitive_value(route: _Route) -> Iterator[re.Pattern[str]]:
    sensitive, pieces = set(map(str.casefold, route.tool.settings.sensitive)), PARAMETER.split(route.template)
    for at in range(1, len(pieces), 2):
        if pieces[at].casefold() in sensitive:
            yield re.compile(f"^({'[^/]+'.join(map(re.escape, pieces[:at:2]))})[^/]+", re.IGNORECASE)


class Routes:
    def __init__(self, tools: Iterable[Tool]) -> None:
        routes = [_route(tool, *tool.settings.request) for tool in tools if tool.settings.request]
        self._routes = sorted(routes, key=_literal_first)
        self._sensitive = [pattern for route in routes for pattern in _up_to_each_sensitive_value(route)]
        self.has_sensitive_paths = bool(self._sensitive)

    def without_sensitive(self, path: str, mark: str) -> str:
        """For a path that is no tool's, but starts like one: another method may take the same value."""
        for pattern in self._sensitive:
            path = pattern.sub(lambda found: found[1] + mark, path)
        return path

    def match(self, method: str, path: str) -> tuple[Tool, dict[str, str]] | None:
        """The tool, and the values in its path. `path` is percent-decoded."""
        nearest = None
        for route in self._routes:
            # Most frameworks answer HEAD by running the GET handler.
            if route.method != method and (route.method, method) != ("GET", "HEAD"):
                continue
            if nearest is None and (match := route.exact.fullmatch(path)):
                return route.tool, dict(zip(route.tool.in_path, match.groups(), strict=True))
            if route.loose.fullmatch(path):
                nearest = nearest or route
        if nearest:
            raise Malformed(f"the service might read this path as {nearest.template}; write it exactly so")
        return None
