"""Says which types, members and values a JSON Schema allows, as Sidegate validates it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from adapters.json_text import JsonObject

_OPENINGS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}

_Reader = Callable[[JsonObject], set[str] | None]


@dataclass(frozen=True)
class Shape:
    """The schemas, one of which describes a value. They are all parts of `root`."""

    schemas: tuple[Any, ...]
    root: JsonObject

    @classmethod
    def of(cls, root: JsonObject) -> "Shape":
        return cls((root,), root)

    def _parts(self) -> list[JsonObject]:
        """Returns the schemas with every other that they combine or refer to."""
        parts: dict[int, JsonObject] = {}
        waiting = list(self.schemas)
        while waiting:
            if isinstance(schema := waiting.pop(), dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                waiting += [self._referred_by(schema), schema.get("then"), schema.get("else")]
                waiting += [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
        return list(parts.values())

    def _referred_by(self, schema: JsonObject) -> Any:
        if not isinstance(reference := schema.get("$ref"), str):
            return None
        found: Any = self.root if reference.partition("/")[0] == "#" else None
        for step in reference.split("/")[1:]:
            found = found.get(step) if isinstance(found, dict) else None
        return found

    def names(self) -> set[str]:
        return {name for part in self._parts() for name in part.get("properties", ())}

    def is_open(self) -> bool:
        """Returns whether the value may have members besides its `names`."""
        if (types := self.types()) is not None and "object" not in types:
            return False
        parts = self._parts()
        is_unresolved = any("$ref" in each and self._referred_by(each) is None for each in parts)
        says_so = any(part.get(key, False) is not False for part in parts for key in _OPENINGS)
        return is_unresolved or says_so or not any("properties" in each for each in parts)

    def member(self, name: str) -> "Shape":
        parts = self._parts()
        listed = [each["properties"][name] for each in parts if name in each.get("properties", ())]
        others = [each["additionalProperties"] for each in parts if each.get("additionalProperties")]
        is_patterned = any("patternProperties" in each for each in parts)
        return Shape(tuple(listed or ([] if is_patterned else others) or [{}]), self.root)

    def element(self) -> "Shape":
        """Returns the shape of any item of an array, or of any member of an object that lists none."""
        key = "items" if self.types() == {"array"} else "additionalProperties"
        parts = self._parts()
        found = [each[key] for each in parts if key in each]
        is_uniform = self.types() in ({"array"}, {"object"}) and not any(
            name in each for each in parts for name in ("prefixItems", "properties", "patternProperties")
        )
        return Shape(tuple(found if is_uniform and found else [{}]), self.root)

    def types(self) -> set[str] | None:
        """Returns the types besides null that the value may have, or None if it may have any."""
        found = self._allowed(self.schemas, _types_in, ())
        return None if found is None else found - {"null"}

    def strings(self) -> set[str] | None:
        """Returns the strings that the value may be, or None if it may be any."""
        return self._allowed(self.schemas, _strings_in, ())

    def _allowed(
        self, choices: Iterable[Any], stated: _Reader, enclosing: tuple[int, ...]
    ) -> set[str] | None:
        """Returns what any of several schemas allows, given a function for what one itself states."""
        found: set[str] = set()
        for schema in choices:
            if not isinstance(schema, dict) or id(schema) in enclosing:
                return None
            inner = (self._allowed(each, stated, (*enclosing, id(schema))) for each in self._demands(schema))
            own = next((each for each in chain([stated(schema)], inner) if each is not None), None)
            if own is None:
                return None
            found |= own
        return found

    def _demands(self, schema: JsonObject) -> Iterator[list[Any]]:
        """Yields each list of schemas, one of which the value must also fit."""
        yield from ([each] for each in (self._referred_by(schema), *schema.get("allOf", ())))
        yield from (schema[key] for key in ("anyOf", "oneOf") if key in schema)


def _listed_in(schema: JsonObject) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _types_in(schema: JsonObject) -> set[str] | None:
    if stated := schema.get("type"):
        return {
            each.replace("integer", "number") for each in ([stated] if isinstance(stated, str) else stated)
        }
    listed = _listed_in(schema)
    return None if listed is None else {_type_of(each) for each in listed}


def _type_of(value: Any) -> str:
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "null")


def _strings_in(schema: JsonObject) -> set[str] | None:
    listed = _listed_in(schema)
    if listed is None:
        return None if "string" in (_types_in(schema) or {"string"}) else set()
    return {each for each in listed if isinstance(each, str)}
