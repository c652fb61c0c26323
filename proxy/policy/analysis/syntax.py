"""Parses Rego with `opa parse`, and finds the rules that a name or a reference stands for."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from adapters.json_text import JsonObject
from proxy.policy import opa

Term = JsonObject
"""A term of OPA's syntax tree, with a `type`, a `value` and mostly a `location`."""
Names = tuple[str, ...]

_PARSERS_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Source:
    """One Rego file, with its package and the reference that each of its imports stands for."""

    file: str
    package: Names
    imports: Mapping[str, Names]


@dataclass(frozen=True, eq=False)
class Rule:
    """One definition of a rule or a function. Each `else` branch is a definition of its own."""

    source: Source
    path: Names
    """The constant part of its reference, starting with `data`."""
    head: JsonObject
    body: list[JsonObject]
    is_default: bool

    @property
    def has_variable_key(self) -> bool:
        return len(self.source.package) + len(self.head["ref"]) > len(self.path)


class Program:
    """The rules of several files."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        """Parses the files that end in `.rego`. Raises PolicyError for one that does not parse."""
        sources = {name: content for name, content in files.items() if name.endswith(".rego")}
        with ThreadPoolExecutor(_PARSERS_AT_ONCE) as pool:
            trees = list(pool.map(_parsed, sources.values()))
        self._rules: dict[Names, list[Rule]] = defaultdict(list)
        self._found: dict[Names, list[Rule]] = {}
        self._declared: set[tuple[Names, str]] = set()
        for file, tree in zip(sources, trees, strict=True):
            for rule in _rules_in(file, json.loads(tree)):
                self._rules[rule.path].append(rule)
                self._declared.add((rule.source.package, rule.head["ref"][0]["value"]))

    def global_named(self, name: str, source: Source) -> Names | None:
        """Returns the reference that a name stands for in this file, unless it is a variable's."""
        if name in source.imports:
            return source.imports[name]
        if name in ("input", "data"):
            return (name,)
        return (*source.package, name) if (source.package, name) in self._declared else None

    def rules_at(self, path: Names) -> list[Rule]:
        """Returns every definition that a reference with this constant start may evaluate."""
        if path not in self._found:
            self._found[path] = [
                rule
                for own, rules in self._rules.items()
                if own[: len(path)] == path[: len(own)]
                for rule in rules
            ]
        return self._found[path]


def constant_start(reference: list[Term]) -> Names:
    """Returns the names in a reference, up to its first key that is not a string."""
    keys = takewhile(lambda term: term["type"] == "string", reference[1:])
    return (reference[0]["value"], *(term["value"] for term in keys))


@lru_cache(64)
def _parsed(content: bytes) -> str:
    """Returns the syntax tree as JSON. It is kept, since the compiler and the checks both read it."""
    with opa.workspace({"rules.rego": content}) as root:
        tree = opa.output(
            root, "parse", "--format", "json", "--json-include", "locations,-comments", "rules.rego"
        )
    return json.dumps(json.loads(tree, object_hook=_without_text), separators=(",", ":"))


def _without_text(node: JsonObject) -> JsonObject:
    return {"row": node["row"], "col": node["col"]} if "row" in node and "col" in node else node


def _rules_in(file: str, tree: JsonObject) -> Iterator[Rule]:
    imports = {}
    for each in tree.get("imports", ()):
        path = constant_start(each["path"]["value"])
        if path[0] in ("input", "data"):
            imports[each.get("alias", path[-1])] = path
    source = Source(file, constant_start(tree["package"]["path"]), imports)
    for first in tree.get("rules", ()):
        path, branch = (*source.package, *constant_start(first["head"]["ref"])), first
        while branch:
            yield Rule(source, path, first["head"] | branch["head"], branch["body"], "default" in branch)
            branch = branch.get("else")
