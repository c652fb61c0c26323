"""The keys under which a proposed tool call is stored, whole and by its parts."""

import re
from collections.abc import Iterator
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.schemas import json_schema
from proxy.core.keys import short_digest
from proxy.features.taint import proposers
from proxy.features.taint.proposers import ProposerScope
from proxy.tools.catalog import Tool

_VALUES_COMPARED = 32
_DISTINCTIVE_LENGTH = 4
_END_LENGTH = 16
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|https?://[\w./%~-]*\w", re.ASCII)
_SOUGHT_IN_THE_FIRST = 4096


class CallKeys:
    """The keys of one call. They go by its values alone, since a path turns numbers into text."""

    def __init__(self, agent: str, tool: Tool, given: JsonObject) -> None:
        free = {name: each for name, each in given.items() if name not in tool.settings.bind}
        written = _values_in(json_schema.with_defaults(free, tool.parameters, tool.parameters))
        by_plain = {each.casefold().removesuffix(".0"): each for each in written}
        self._agent_and_tool, self._plain = (agent, tool.name), sorted(by_plain)
        self.values = [by_plain[each] for each in self._plain]
        self._whole = short_digest(*self._agent_and_tool, self._plain)
        self._of_the_tool = short_digest(*self._agent_and_tool)
        self._scoped: dict[tuple[str, ProposerScope], str] = {}

    def proposed(self, scope: ProposerScope) -> str:
        return self._key("proposed", self._whole, scope)

    def tainted(self, scope: ProposerScope) -> str:
        return self._key("tainted", self._whole, scope)

    def any_tainted(self, scope: ProposerScope) -> str:
        """Returns the key of all the tool's tainted proposals. While it is empty, no parts are compared."""
        return self._key("tainted", self._of_the_tool, scope)

    def distinctive(self, scope: ProposerScope) -> list[str]:
        """Returns the keys of the parts to store. Short values are common, so they are a last resort."""
        long = [each for each in self._plain if len(each) >= _DISTINCTIVE_LENGTH and each != "true"]
        return self._of(sorted(long or self._plain, key=len)[-_VALUES_COMPARED:] or [""], scope)

    def resembling(self, scope: ProposerScope) -> list[str]:
        """Returns the keys of the parts to look up."""
        by_length = sorted(self._plain, key=len)
        return self._of(["", *by_length[:_VALUES_COMPARED], *by_length[-_VALUES_COMPARED:]], scope)

    def _of(self, values: list[str], scope: ProposerScope) -> list[str]:
        """Returns keys for the values and their pieces. A product may use a template, or split a list."""
        ends = [
            end
            for each in values
            for end in (each[:_END_LENGTH], each[-_END_LENGTH:])
            if " " in each or not each.isascii()
        ]
        addresses = [found for each in values for found in _ADDRESS.findall(each, 0, _SOUGHT_IN_THE_FIRST)]
        pieces = {*values, *ends, *addresses[:_VALUES_COMPARED]}
        return [self._key("tainted", short_digest(*self._agent_and_tool, each), scope) for each in pieces]

    def _key(self, kind: str, digest: str, scope: ProposerScope) -> str:
        if (scoped := self._scoped.get((digest, scope))) is None:
            scoped = digest if scope == proposers.UNNAMED else short_digest(digest, *scope)
            self._scoped[digest, scope] = scoped
        return f"{kind}:{scoped}"


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values_in(member)
    elif value is not None and value is not False and value != "":
        yield (value if isinstance(value, str) else json_text.dump_plain(value).decode()).strip()
