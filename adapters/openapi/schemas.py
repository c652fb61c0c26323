"""Converts OpenAPI's schemas to JSON Schema 2020-12, of a bounded size.

The sidecar closes each object that has `properties` and no `additionalProperties`. Two closed halves
of an `allOf` would refuse each other's names, so they are merged into one object, and a schema that
only narrows another one is marked as open.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from adapters.json_text import JsonObject
from adapters.openapi import keywords, names, references
from adapters.openapi.errors import Inexpressible
from adapters.openapi.references import mapping, readable, sequence
from adapters.schemas import shared_schemas

MAX_DEPTH = 16
MAX_SCHEMAS = 1000
MAX_BYTES = 256 * 1024
SMALL_RESULT = 200
"""The most schemas in a result that is written out. A larger one refers to shared schemas."""
_MAX_SHARED = 20_000
_MAX_PARTS = 200
_MAX_NESTING = 56
"""The most levels of objects and lists. A configuration may nest 64, and uses some to reach a schema."""

_ALTERNATIVES = ("anyOf", "oneOf")
_CONDITIONS = ("not", "if", "then", "else", "dependentSchemas")
_MEMBERS = ("properties", "patternProperties", "additionalProperties", "propertyNames")
_ITEMS = ("items", "prefixItems", "contains")
_NESTING = frozenset({*_ALTERNATIVES, *_CONDITIONS, *_MEMBERS, *_ITEMS})
_CONSTRAINING = _NESTING.union(keywords.ASSERTIONS)
_NOTHING: JsonObject = {"not": {}}

_Identity = frozenset[int]
"""The places in the document that a schema is merged from."""


class _TooLarge(Exception):
    pass


@dataclass(frozen=True)
class _Place:
    depth: int = 0
    enclosing: frozenset[_Identity] = frozenset()
    applied: frozenset[int] = frozenset()
    """The parts already applied to this same value. A subtype repeats the base that lists it."""
    narrows: bool = False
    """Whether another schema says which names the value may have."""

    def of_member(self) -> "_Place":
        return replace(self, applied=frozenset())


@dataclass
class SharedResults:
    """The named schemas that large results refer to, each converted once for the whole document.

    Where objects refer to each other, as Stripe's do, every result would otherwise repeat most of them.
    """

    domain: str = ""
    schemas: JsonObject = field(default_factory=dict)
    unconverted: list[tuple[str, list[JsonObject], _Place]] = field(default_factory=list)
    _names: dict[tuple[_Identity, bool], str] = field(default_factory=dict)

    def name_of(self, identity: _Identity, title: str, parts: list[JsonObject], place: _Place) -> str:
        key = (identity, place.narrows)
        if key not in self._names:
            if len(self._names) >= _MAX_SHARED:
                raise Inexpressible(f"the document's results have over {_MAX_SHARED:,} named schemas")
            name = self._names[key] = names.schema_name(self.domain, title, self.schemas)
            self.schemas[name] = {}
            self.unconverted.append((name, parts, replace(place, depth=0, enclosing=frozenset())))
        return self._names[key]


class Schemas:
    """Converts the schemas of one tool's arguments, or of its result. They share one `$defs`."""

    def __init__(
        self, document: JsonObject, without: Literal["readOnly", "writeOnly"], note: Callable[[str], None]
    ) -> None:
        self.definitions: JsonObject = {}
        self._document, self._without, self._note = document, without, note

    def convert(self, schema: Any, what: str, *, defaults: bool = True) -> JsonObject:
        """Returns the schema whole if it fits the bounds, and otherwise as many of its levels as do."""
        return self._within_bounds(lambda conversion: conversion.of_schema(schema), what, defaults, None)

    def convert_result(self, schema: Any, shared: SharedResults) -> JsonObject:
        """Returns a small result written out, and a large one with references to `shared`."""
        trial = _Conversion(self._document, self._without, MAX_DEPTH, False, {}, max_schemas=SMALL_RESULT)
        if trial.run(lambda conversion: conversion.of_schema(schema)) and not trial.cuts:
            return self._accepted(trial, "the result")
        result = self._within_bounds(
            lambda conversion: conversion.of_schema(schema), "the result", False, shared
        )
        while shared.unconverted:
            name, parts, place = shared.unconverted.pop()
            try:
                build = partial(_Conversion.of_parts, parts=parts, place=place)
                shared.schemas[name] = self._within_bounds(build, f"the schema {name}", False, shared)
            except Inexpressible as error:
                self._note(f"the schema {name} checks nothing: {error}")
        return result

    def _within_bounds(
        self, build: "_Build", what: str, defaults: bool, shared: SharedResults | None
    ) -> JsonObject:
        def attempt(levels: int) -> _Conversion | None:
            conversion = _Conversion(
                self._document, self._without, levels, defaults, self.definitions, shared
            )
            return conversion if conversion.run(build) else None

        best = attempt(MAX_DEPTH)
        if best is None:
            for levels in range(1, MAX_DEPTH):
                if not (deeper := attempt(levels)):
                    break
                best = deeper
        if best is None:
            bounds = f"{MAX_SCHEMAS} schemas, {MAX_BYTES // 1024} KiB or {_MAX_NESTING} nested values"
            raise Inexpressible(f"{what} has over {bounds}")
        return self._accepted(best, what)

    def _accepted(self, best: "_Conversion", what: str) -> JsonObject:
        for text in best.notes:
            self._note(f"{what}: {text}")
        if best.cuts:
            self._note(f"{what} is too large to keep whole: nothing below level {best.levels} is checked")
        self.definitions = best.definitions
        return best.result

    def with_definitions(self, schema: JsonObject) -> JsonObject:
        return schema | {"$defs": self.definitions} if self.definitions else schema


class _Conversion:
    def __init__(
        self,
        document: JsonObject,
        without: str,
        levels: int,
        defaults: bool,
        definitions: JsonObject,
        shared: SharedResults | None = None,
        max_schemas: int = MAX_SCHEMAS,
    ) -> None:
        self.result: JsonObject = {}
        self.definitions = dict(definitions)
        self.notes: list[str] = []
        self.levels, self.cuts = levels, 0
        self._document, self._without, self._defaults = document, without, defaults
        self._shared, self._max_schemas = shared, max_schemas
        self._schemas = self._bytes = 0
        self._inexact = 0
        """The number of schemas that may accept more than the document's: cut, shared or simplified."""
        self._titles: dict[int, str] = {}
        self._recursive: dict[tuple[_Identity, bool], str] = {}
        self._undefined: list[tuple[str, list[JsonObject], _Place]] = []

    def run(self, build: "_Build") -> bool:
        """Sets `result`, and returns whether it fits the bounds."""
        try:
            self.result = build(self)
            while self._undefined:
                name, parts, place = self._undefined.pop()
                self.definitions[name] = self._build(parts, place)
        except _TooLarge:
            return False
        return max(map(_nesting, [self.result, *self.definitions.values()])) <= _MAX_NESTING

    def of_schema(self, schema: Any) -> JsonObject:
        return self._convert([schema], _Place())

    def of_parts(self, parts: list[JsonObject], place: _Place) -> JsonObject:
        return self._build(parts, place)

    def _parts(self, schemas: list[Any]) -> list[JsonObject]:
        """Returns everything that `$ref` and `allOf` bring together, outermost first."""
        parts: dict[int, JsonObject] = {}
        waiting = schemas[::-1]
        while waiting:
            part = waiting.pop()
            if readable(part) is None or part is True or id(part) in parts:
                continue
            if part is False:
                part = _NOTHING
            if not isinstance(part, dict):
                raise Inexpressible("a schema is not an object")
            parts[id(part)] = references.with_readable_members(part)
            if len(parts) > _MAX_PARTS:
                raise Inexpressible(f"a schema is merged from over {_MAX_PARTS} others")
            waiting += sequence(part.get("allOf"), "`allOf`")[::-1]
            if "$ref" in part:
                waiting.append(references.target(self._document, part))
                self._titles[id(waiting[-1])] = part["$ref"].rpartition("/")[2]
        return list(parts.values())

    def _convert(self, schemas: list[Any], place: _Place) -> JsonObject:
        """Returns one schema for a value that must fit all of these."""
        parts = self._parts(schemas)
        constraining = [
            part for part in parts if not _CONSTRAINING.isdisjoint(part) and id(part) not in place.applied
        ]
        identity = frozenset(map(id, constraining))
        is_recursive = identity in place.enclosing or (identity, place.narrows) in self._recursive
        # A branch that narrows is written out: the object around it has to learn its names.
        can_refer = not (place.applied and place.narrows)
        if can_refer and self._shared and (is_recursive or any(map(self._is_named_container, constraining))):
            self._inexact += 1
            name = self._shared.name_of(identity, self._title_of(constraining), constraining, place)
            schema: JsonObject = {"$ref": shared_schemas.PREFIX + name}
        elif can_refer and is_recursive:
            schema = self._reference(identity, constraining, place)
        else:
            schema = self._build(constraining, place)
        if any(part.get("nullable") is True or part.get("x-nullable") is True for part in parts):
            schema = keywords.or_null(schema)
        if any(part.get("writeOnly") is True for part in parts):  # It asserts nothing, but marks a secret.
            schema["writeOnly"] = True
        # The sidecar fills defaults in, so one that its own schema refuses would fail every call.
        default = next((part["default"] for part in parts if "default" in part), None)
        if self._defaults and default is not None and keywords.accepts(schema, default):
            schema["default"] = self._spend(default)
        # Generators make a title of the name, such as "Order Id", which tells a model nothing.
        titles = [
            each
            for each in (str(part.get("title") or "") for part in parts)
            if not (each.isascii() and each.istitle())
        ]
        texts = [part.get("description") for part in parts] + titles
        if text := next((each.strip() for each in texts if isinstance(each, str) and each.strip()), None):
            schema["description"] = self._spend(text)
        return schema

    def _is_named_container(self, part: JsonObject) -> bool:
        return id(part) in self._titles and not _NESTING.isdisjoint(part)

    def _title_of(self, parts: list[JsonObject]) -> str:
        return next((self._titles[id(part)] for part in parts if id(part) in self._titles), "")

    def _spend(self, value: Any) -> Any:
        self._bytes += len(keywords.dump(value))
        if self._bytes > MAX_BYTES or self._schemas > self._max_schemas:
            raise _TooLarge
        return value

    def _reference(self, identity: _Identity, parts: list[JsonObject], place: _Place) -> JsonObject:
        key = (identity, place.narrows)
        if key not in self._recursive:
            title = names.snake_case(self._title_of(parts)) or "item"
            name = self._recursive[key] = names.unused(title, self.definitions)
            self.definitions[name] = {}
            self._undefined.append((name, parts, replace(place, enclosing=frozenset())))
        self._schemas += 1
        return {"$ref": self._spend(f"#/$defs/{self._recursive[key]}")}

    def _note_left_out(self, text: str) -> None:
        self.notes.append(text)
        self._inexact += 1

    def _build(self, parts: list[JsonObject], place: _Place) -> JsonObject:
        self._schemas += 1
        schema: JsonObject = self._spend(keywords.merge(parts, self._note_left_out))
        if all(map(_NESTING.isdisjoint, parts)):
            return schema
        identity = frozenset(map(id, parts))
        if place.depth >= self.levels:
            self.cuts += 1
            self._inexact += 1
            return {"type": schema["type"]} if "type" in schema else {}
        inside = _Place(
            place.depth + 1, place.enclosing | {identity}, place.applied | identity, place.narrows
        )
        self._add_members(schema, parts, inside.of_member())
        self._add_items(schema, parts, inside.of_member())
        self._add_branches(schema, parts, inside)
        if place.narrows and "properties" in schema:
            schema.setdefault("additionalProperties", True)
        return schema

    def _add_members(self, schema: JsonObject, parts: list[JsonObject], place: _Place) -> None:
        for name, declared in _by_name(parts, "properties").items():
            if any(part.get(self._without) is True for part in self._parts(declared)):
                schema["required"] = [each for each in schema.get("required", []) if each != name]
            else:
                schema.setdefault("properties", {})[self._spend(name)] = self._convert(declared, place)
        if not schema.get("required"):
            schema.pop("required", None)
        for pattern, declared in _by_name(parts, "patternProperties").items():
            if not keywords.compiles({"pattern": pattern}):
                raise Inexpressible(f"the pattern {pattern:.60} of `patternProperties` cannot be checked")
            schema.setdefault("patternProperties", {})[pattern] = self._convert(declared, place)
        if declared := _all(parts, "propertyNames"):
            schema["propertyNames"] = self._convert(declared, place)
        if declared := _all(parts, "additionalProperties"):
            schema["additionalProperties"] = False not in declared and (
                self._convert(declared, place) or True
            )
        if "properties" in schema:  # Closed, it would refuse a name that it requires.
            for name in schema.get("required", []):
                schema["properties"].setdefault(name, {})

    def _add_items(self, schema: JsonObject, parts: list[JsonObject], place: _Place) -> None:
        items = _all(parts, "items")
        # Before 2020-12, a tuple was a list under `items`.
        if tuples := _all(parts, "prefixItems") + [each for each in items if isinstance(each, list)]:
            positions = sequence(tuples[0], "`prefixItems`")
            schema["prefixItems"] = [self._convert([each], place) for each in positions] or [{}]
        if declared := [each for each in items if not isinstance(each, list)]:
            schema["items"] = self._convert(declared, place)
        if declared := _all(parts, "contains"):
            schema["contains"] = self._convert(declared[:1], replace(place, narrows=True))

    def _add_branches(self, schema: JsonObject, parts: list[JsonObject], place: _Place) -> None:
        lists = sum(len(_all(parts, keyword)) for keyword in _ALTERNATIVES)
        is_shared = lists > 1 or "properties" in schema or "items" in schema
        branches = []
        for part in parts:
            branches += self._alternatives(part, replace(place, narrows=place.narrows or is_shared))
            branches += self._conditions(part, replace(place, narrows=True))
        for branch in branches:
            if schema.keys().isdisjoint(branch):
                schema |= branch
            else:
                schema.setdefault("allOf", []).append(branch)
        if "properties" in schema:  # Closed, it would refuse the names that only a branch has.
            for name in _names_in(branches):
                schema["properties"].setdefault(name, {})

    def _alternatives(self, part: JsonObject, place: _Place) -> list[JsonObject]:
        found = []
        for keyword in _ALTERNATIVES:
            inexact = self._inexact
            if options := [self._convert([each], place) for each in sequence(part.get(keyword), keyword)]:
                # Options overlap once they are cut, or without the discriminator that chose among them.
                overlap = self._inexact > inexact or "discriminator" in part
                found.append({"anyOf" if overlap else keyword: options})
        return found

    def _conditions(self, part: JsonObject, place: _Place) -> list[JsonObject]:
        inexact = self._inexact
        found = {key: self._convert([part[key]], place) for key in _CONDITIONS[:-1] if key in part}
        for name, declared in _by_name([part], "dependentSchemas").items():
            found.setdefault("dependentSchemas", {})[name] = self._convert(declared, place)
        # A condition that was cut matches too much, and would refuse what is valid.
        return [found] if found and self._inexact == inexact else []


_Build = Callable[[_Conversion], JsonObject]


def holds_a_password(schema: object) -> bool:
    """Returns whether the schema has `format: password` at any depth."""
    if isinstance(schema, dict):
        return schema.get("format") == "password" or any(map(holds_a_password, schema.values()))
    return isinstance(schema, list) and any(map(holds_a_password, schema))


def _nesting(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_nesting, value.values() if isinstance(value, dict) else value), default=0)


def _all(parts: list[JsonObject], keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if part.get(keyword) is not None]


def _by_name(parts: list[JsonObject], keyword: str) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for declared in _all(parts, keyword):
        for name, schema in mapping(declared, f"`{keyword}`").items():
            found.setdefault(name, []).append(schema)
    return found


def _names_in(branches: list[JsonObject]) -> list[str]:
    found: list[str] = []
    for branch in branches:
        inner = [each for key in ("allOf", *_ALTERNATIVES) for each in branch.get(key, [])]
        inner += [branch[key] for key in ("then", "else") if key in branch]
        inner += branch.get("dependentSchemas", {}).values()
        found += [*branch.get("properties", {}), *branch.get("required", []), *_names_in(inner)]
    return found
