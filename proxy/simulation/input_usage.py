"""Finds which parts of the policy input an operator's own Rego may read."""

import re
from collections.abc import Iterable
from typing import Any

from adapters.json_text import JsonObject
from proxy.config.sections.policy import Policy
from proxy.policy.compiler import Files
from proxy.simulation.recorded_decisions import InputPath

_COMMENT_LINE = re.compile(rb"(?m)^\s*#.*")
_MENTION = re.compile(rb"\binput\b((?:\.\w+)*)")
_TEXT = re.compile(r'"([^"\\\s]{1,128})"')
_ROLE = re.compile(r'"([^"\\]+)"\s+in\s+input\.user\.roles')


class InputUsage:
    """The input paths that the operator's rules mention.

    It overestimates: a path counts with everything below it, and a bundle or a server may read anything.
    """

    def __init__(self, settings: Policy, files: Files) -> None:
        sources = [_COMMENT_LINE.sub(b"", each) for name, each in files.items() if name.endswith(".rego")]
        self._rules = b"\n".join(sources).decode(errors="replace")
        mentioned = {
            tuple(each.decode().split(".")[1:]) for source in sources for each in _MENTION.findall(source)
        }
        self._paths: list[InputPath] = [()] if settings.bundle or settings.opa else sorted(mentioned)

    @property
    def texts(self) -> set[str]:
        """The strings in the rules that could be the name of a model or a tool."""
        return set(_TEXT.findall(self._rules))

    @property
    def roles(self) -> set[str]:
        """The roles that the rules ask for by name."""
        return set(_ROLE.findall(self._rules))

    def touches(self, path: InputPath) -> bool:
        """Returns whether the rules may read this path, or anything in it."""
        return any(path[: len(each)] == each or each[: len(path)] == path for each in self._paths)

    def among(self, paths: Iterable[InputPath]) -> list[InputPath]:
        """Returns those of the paths that the rules may read."""
        return list(filter(self.touches, paths)) if self._paths else []

    def lacks_in(self, known: JsonObject, path: InputPath) -> bool:
        """Returns whether the rules may read a member at `path` that is not among the `known` ones."""
        depth = len(path)
        below = [each for each in self._paths if each[:depth] == path or path[: len(each)] == each]
        return any(len(each) <= depth or each[depth] not in known for each in below)

    def seen_in(self, given: JsonObject) -> list[Any]:
        """Returns the values that the rules may read from this input."""
        return [_at(given, path) for path in self._paths]


def _at(value: Any, path: InputPath) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
